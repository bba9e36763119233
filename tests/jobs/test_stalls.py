"""Jobs that pause, idle or deadlock, with the real agents, operator and Job controller, and the commands for them."""

import json
import time

import pytest

from gpumend.kube.resources import DISRUPTION_BUDGETS, HEALTHS
from gpumend.sandbox import manifests
from gpumend.sandbox.breaks.effects import EFFECTS
from gpumend.sandbox.breaks.mending import mend
from gpumend.sandbox.breaks.request import BreakRequest
from gpumend.sandbox.breaks.target import Target
from gpumend.sandbox.cluster import QUICK
from tests.cluster import eventually
from tests.jobs.training import Training


def play(job, node, what=None):
    """Breaks the node as `gpumend break` does, or mends it."""
    request = BreakRequest(nodes=[node.name], what=what, mend=what is None)
    job.cluster.call(EFFECTS[request.what] if what else mend, Target(job.cluster.sandbox, node.name, request))


def probes(job, count):
    """Waits until each of the job's agents has probed its GPUs this many times more."""
    for _ in range(count):
        monitors = [job.cluster.sandbox.agents[node.name].monitor for node in job.nodes]
        before = [monitor.last_probe for monitor in monitors]
        eventually(lambda m=monitors, b=before: all(x.last_probe is not y for x, y in zip(m, b, strict=True)))


def working(pool, ranks, gpus=1):
    job = Training(pool, ranks, gpus=gpus)
    probes(job, 5)
    return job


def healths(job):
    return [job.api.get(HEALTHS, node.name) for node in job.nodes]


def test_a_deadlock_is_proven_and_its_stacks_outlive_the_restart(cluster, pool):
    pool.policy(timers={"deadlockAfter": "1s"})
    job = working(pool, 3)
    play(job, job.nodes[1], "deadlock")
    assert job.incident("Restarted").status.proven
    job.assert_restarted_for_free()
    job.assert_no_node_was_touched()
    where = f"on {job.nodes[1].name} waits in barrier at train.py:231; the other 2 wait at train.py:212"
    assert where in eventually(lambda: job.events("GpuJobHung"))[0]["message"]
    explained = cluster.gpumend("explain", "job/train", "-n", pool.namespace).stdout
    assert where in explained and "/app/train.py:231 in log" in explained and "That cost " in explained
    eventually(lambda: "train.py" not in json.dumps(healths(job)))


@pytest.mark.promise(13)
def test_a_checkpoint_is_no_fault_and_costs_no_write_when_it_recurs(cluster, pool):
    pool.policy(timers={"stuckAfter": "35m"})
    job = working(pool, 3, gpus=2)

    def told():
        return all(any(q.get("jobWorks") for q in each["spec"].get("queries", {}).values()) for each in healths(job))

    def at_rest():
        return not any(
            each["spec"].get("queries") or each["status"].keys() & {"stalls", "activity"} for each in healths(job)
        )

    began = time.monotonic()
    play(job, job.nodes[0], "busy-rank")
    eventually(lambda: all("spec" in each for each in healths(job)) and told())
    probes(job, int(2 * QUICK.stuck_after / QUICK.probe))
    assert not any(each["status"].get("faults") for each in healths(job))
    play(job, job.nodes[0])
    lasted = time.monotonic() - began
    eventually(at_rest)
    probes(job, 5)

    before = healths(job)
    play(job, job.nodes[0], "busy-rank")
    time.sleep(lasted)
    play(job, job.nodes[0])
    probes(job, 5)
    assert healths(job) == before and job.incidents() == [] and job.running() == job.pods


def test_an_idle_job_is_told_to_its_owner_who_restarts_it(cluster, pool):
    pool.policy(mode="Observe")
    job = working(pool, 2)
    play(job, job.nodes[0], "idle-job")
    assert job.incident("Idle").status.summary == "all 2 ranks are at data.py:88"
    assert eventually(lambda: job.events("GpuJobIdle"))
    explained = cluster.gpumend("explain", "job/train", "-n", pool.namespace).stdout
    assert f"kubectl gpumend restart job/train -n {pool.namespace}" in explained

    def restart(*more, name="job/train"):
        return cluster.gpumend("restart", name, "-n", pool.namespace, "--yes", *more)

    cluster.kubectl(
        "create", "rolebinding", "looks", "-n", pool.namespace, "--clusterrole=gpumend-viewer", "--user=guest"
    )
    assert "pods/eviction" in restart("--as=guest").stderr
    assert "These have some: job/train" in restart(name="job/trian").stderr
    budget = manifests.disruption_budget("train", minAvailable=2)
    budget["spec"]["selector"] = {}
    cluster.api.create(DISRUPTION_BUDGETS.within(pool.namespace), budget)
    eventually(
        lambda: cluster.api.get(DISRUPTION_BUDGETS.within(pool.namespace), "train")["status"].get("observedGeneration")
    )
    refused = restart()
    assert refused.returncode == 2 and "nothing was evicted" in refused.stderr and job.running() == job.pods

    cluster.api.delete(DISRUPTION_BUDGETS.within(pool.namespace), "train")
    done = restart()
    assert done.returncode == 0 and "Evicted 2 pods on 2 nodes" in done.stdout
    assert job.incident("Ended").status.stacks[0].stack.place == "data.py:88"
    job.assert_restarted_for_free()
