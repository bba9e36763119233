"""examples/job.yaml and examples/jobset.yaml in the queues of examples/kueue, under the real Kueue."""

import json

import pytest
import yaml

from tests.cluster import eventually
from tests.jobs.recipes import GPUS, RecipeJob, apply, kubectl, nodes_of, recipe, running
from tests.neighbours.programs import needs

pytestmark = [needs("kueue"), pytest.mark.usefixtures("kueue")]
kinds = pytest.mark.parametrize("kind", ["job", pytest.param("jobset", marks=needs("jobset"))])
queues = pytest.mark.parametrize("queue", ["queue", "topology-queue"])


@pytest.fixture
def submit(pool):
    """Submits a recipe to a queue. Both are deleted afterwards, since a queue is not in the pool's namespace."""
    made = []

    def submit(kind, queue, **options):
        job = yaml.safe_load(recipe(pool, f"{kind}.yaml"))
        job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "training"}
        made.extend([yaml.safe_dump(job), recipe(pool, f"kueue/{queue}.yaml")])
        apply(pool, made[1])
        return RecipeJob(pool, made[0], **options)

    yield submit
    print(kubectl(pool, "get", "events,workloads,pods", "-o=wide"))
    kubectl(pool, "delete", "--ignore-not-found", "-f-", stdin=made[0])
    # The garbage collector can take half a minute to learn of a new kind.
    kubectl(pool, "delete", "workloads", "--all")
    kubectl(pool, "delete", "-f-", stdin=made[1])


def evictions(pool):
    """How often Kueue has taken the job's admission away, by reason."""
    (workload,) = json.loads(kubectl(pool, "get", "workloads", "-o=json"))["items"]
    counted = workload["status"].get("schedulingStats", {}).get("evictions", [])
    return {each["reason"]: each["count"] for each in counted}


def assert_nothing_spent(pool, kind):
    status = json.loads(kubectl(pool, "get", f"{kind}/train", "-o=json"))["status"]
    if kind == "jobset":
        assert (status["restarts"], status.get("restartsCountTowardsMax", 0)) == (1, 0)
    else:
        assert not (status.get("failed") or status.get("failedIndexes"))


def job_restart(kind):
    """A plain Job's controller never restarts the other pods, so there is no need to wait for it."""
    return "1s" if kind == "job" else "30s"


@queues
@kinds
def test_a_hung_job_restarts_for_free_and_keeps_its_admission(pool, submit, kind, queue):
    pool.policy(timers={"jobRestart": job_restart(kind)})
    job = submit(kind, queue)
    job.assert_recovers_from_a_hang(job.first[2])
    assert_nothing_spent(pool, kind)
    assert evictions(pool) == {}


@queues
@kinds
def test_a_job_that_loses_a_gpu_moves_to_the_spare_node_and_keeps_its_admission(pool, submit, kind, queue):
    pool.policy(timers={"stuckAfter": "35m", "jobRestart": job_restart(kind)})
    job = submit(kind, queue)
    job.assert_recovers_from_a_lost_gpu(job.first[1])
    assert_nothing_spent(pool, kind)
    assert evictions(pool) == {}


@pytest.mark.parametrize(("queue", "reason"), [("queue", "PodsReadyTimeout"), ("topology-queue", "NodeFailures")])
def test_with_no_spare_node_a_job_is_queued_again_and_runs_when_there_is_one(pool, submit, queue, reason):
    pool.policy(timers={"stuckAfter": "35m", "jobRestart": "1s"})
    job = submit("job", queue, spare=0)
    victim = job.first[1]
    job.lose_gpu(victim)
    assert list(eventually(lambda: evictions(pool), 120)) == [reason]
    eventually(lambda: not running(pool))

    pool.add(gpus=GPUS)
    assert not nodes_of([victim]) & nodes_of(job.all_running(without=job.first))
    job.only_incident("HardwareFault", victim)
    assert job.repaired_nodes() == nodes_of([victim])
    assert_nothing_spent(pool, "job")
