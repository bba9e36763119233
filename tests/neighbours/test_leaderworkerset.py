"""examples/leaderworkerset.yaml under the real LeaderWorkerSet controller."""

import pytest

from tests.jobs.recipes import RecipeJob, recipe, running, uids
from tests.neighbours.programs import needs

pytestmark = [needs("lws"), pytest.mark.usefixtures("lws")]
LEADER, WORKER = 0, 1


def group(job, index):
    """Its leader, then its worker."""
    return [pod for pod in job.first if pod["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/group-index"] == index]


@pytest.mark.parametrize("culprit", [LEADER, WORKER], ids=["leader", "worker"])
def test_a_hang_restarts_one_group_with_one_eviction(pool, culprit):
    pool.policy()
    job = RecipeJob(pool, recipe(pool, "leaderworkerset.yaml"))
    incident = job.assert_recovers_from_a_hang(group(job, "1")[culprit], among=group(job, "1"))
    assert (incident.spec.workload.kind, incident.spec.workload.group) == ("LeaderWorkerSet", "1")
    assert incident.status.restart.rest_evicted_at is None
    assert uids(group(job, "0")) < uids(running(pool))


@pytest.mark.parametrize("victim", [LEADER, WORKER], ids=["leader", "worker"])
def test_a_lost_gpu_moves_one_group_away_from_its_node(pool, victim):
    pool.policy(timers={"stuckAfter": "35m"})
    job = RecipeJob(pool, recipe(pool, "leaderworkerset.yaml"))
    incident = job.assert_recovers_from_a_lost_gpu(group(job, "1")[victim], among=group(job, "1"))
    assert (incident.spec.workload.kind, incident.spec.workload.group) == ("LeaderWorkerSet", "1")
    assert uids(group(job, "0")) < uids(running(pool))
