"""A hung job from the first look to its restart, with the real operator, agents and Job controller."""

from tests.cluster import eventually
from tests.jobs.training import Training
from tests.observe.test_many_nodes import samples, scrape


def test_on_call_sees_one_job_finds_the_rank_and_approves_its_restart(cluster, pool, cli, user):
    pool.policy(mode="Approve", timers={"stuckAfter": "1s", "jobRestart": "1s"})
    job, viewer = Training(pool, 3), user("viewer")
    sleeper = job.nodes[1]
    job.hang(sleeper)
    job.incident("Approval")

    status = cli("status", "-o", "json", viewer).json
    assert not [each for each in status["nodes"] if each["node"] in pool.nodes]
    (row,) = (each for each in status["jobs"] if each["namespace"] == pool.namespace)
    explained = cli("explain", row["job"], viewer, COLUMNS="80").out
    assert f"{job.pods[sleeper.name]} on node {sleeper.name}" in explained and "GPU 0000:07:00" in explained

    def stuck():
        return samples(scrape(cluster), "stuck_workload_nodes", "workload", workload_namespace=pool.namespace)

    eventually(lambda: stuck() == {("Job/train",): 2})

    done = cli(*row["advice"]["command"].split()[2:], "--wait", user("approver"), stdin="y\n")
    assert "evicts 3 pods on 3 nodes" in done.err and "Restarted" in done.out
    costs = cli("report", "-o", "json").json["hungJobs"]
    assert [(each["hangs"], each["restarts"]) for each in costs if each["namespace"] == pool.namespace] == [(1, 1)]
    eventually(lambda: not stuck())
