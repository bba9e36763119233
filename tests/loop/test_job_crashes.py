"""A hung job is restarted once, wherever the operator dies."""

import pytest

from tests.jobs.training import Training


@pytest.mark.promise(13)
def test_the_operator_is_killed_after_every_write_of_a_restart(cluster, pool, replace_operator):
    dying = replace_operator("dying", accident="die-after-each-write")
    pool.policy(timers={"stuckAfter": "1s", "jobRestart": "1s"})
    job = Training(pool, 3)
    job.hang(job.nodes[0])
    status = job.incident("Restarted", seconds=200).status
    assert [suspect.node for suspect in status.suspects] == [job.nodes[0].name]
    job.assert_restarted_for_free()
    job.assert_no_node_was_touched()
    assert dying.log.read_text().count("gpujobincidents") >= 4
