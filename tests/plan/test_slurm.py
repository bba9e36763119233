"""A Slurm worker carries other people's jobs, so it leaves only when Slurm has drained it or a deadline has passed."""

import pytest
import yaml

from gpumend.api.nodes import SLURM_REASON
from gpumend.api.pods import PodFacts
from gpumend.kube.resources import NODES
from tests.generated import ROOT
from tests.plan.helpers import cordoned, needs_person, ran, steps, waiting
from tests.plan.neighbours import Cluster
from tests.plan.world import GPUS, Pod

A = GPUS[0]
RECIPE = yaml.safe_load((ROOT / "examples/slurm.yaml").read_text())["spec"]
WORKERS = {
    "Slinky": {"owner": "NodeSet/workers"},
    "Soperator": {"owner": "StatefulSet/worker", "labels": {"slurm.nebius.ai/worker": "true"}},
    "DaemonSet": {"owner": "DaemonSet/slurmd", "labels": {"app": "slurmd"}},
}
DAYS = 24 * 60


def cluster(kind, doing="working", **policy):
    worker = Pod("worker", A, doing=doing, **WORKERS[kind])
    world = Cluster(worker, labels={"pool": "slurm"}, escalation={"lastNode": "Allow"}, **policy)
    world.run(0.1, 1)
    return world, worker


@pytest.mark.parametrize(
    ("states", "drained"),
    [
        ("Idle Drain", True),
        ("Down", True),
        ("Idle", False),
        ("Mixed Drain", False),
        ("Idle Drain Completing", False),
        ("Idle Drain Undrain", False),
        ("", False),
    ],
)
def test_when_slinky_says_that_a_worker_is_drained(states, drained):
    conditions = [{"type": f"SlurmNodeState{state}", "status": "True"} for state in states.split()]
    conditions.append({"type": "SlurmNodeStateAllocated", "status": "False"})
    assert PodFacts.of(Pod("w", A, conditions=conditions, **WORKERS["Slinky"]).body("n0")).slurm.drained == drained


@pytest.mark.parametrize("kind", WORKERS)
def test_a_stuck_gpu_is_only_reported(kind):
    world, _ = cluster(kind)
    world.fault("n0", A, cure="RestartWorkload")
    world.run(2 * DAYS)
    assert (world.evicted, cordoned(world), waiting(world)) == ([], False, "WorkloadProtected")


@pytest.mark.parametrize("kind", WORKERS)
@pytest.mark.parametrize(
    "fault",
    [{}, {"severity": "Degraded"}, {"remedy": "RebootNode"}, {"remedy": "Quarantine"}, {"remedy": "WaitForRecovery"}],
)
def test_by_default_no_fault_ends_a_workers_jobs_and_a_person_is_asked(kind, fault):
    world, _ = cluster(kind)
    world.fault("n0", A, **fault)
    world.run(0.1, 2)
    assert needs_person(world) == (kind != "Slinky" or "severity" not in fault)
    world.run(2 * DAYS)
    assert (world.evicted, ran(world), cordoned(world)) == ([], [], True)
    assert (waiting(world), needs_person(world)) == ("SlurmDrain", True)


@pytest.mark.parametrize("severity", ["Critical", "Degraded"])
def test_the_recipe_under_slinky_tells_slurm_why_lets_jobs_finish_and_repairs_the_node(severity):
    world, worker = cluster("Slinky", **RECIPE)
    world.fault("n0", A, severity=severity)
    world.run(1 * DAYS)
    assert world.slurm_reason == f"gpumend: GspTimeout on {A}"
    assert (world.evicted, waiting(world), needs_person(world)) == ([], "SlurmDrain", severity == "Critical")
    worker.doing = "sleeping"
    world.run(5)
    assert (world.evicted, steps(world), cordoned(world)) == (["worker"], ["ResetGPU Succeeded"], False)
    assert SLURM_REASON not in world.node("n0")["metadata"]["annotations"]


def test_an_idle_worker_stays_until_slurm_can_start_nothing_on_it_and_asks_for_nobody():
    world, _ = cluster("Slinky", "sleeping")
    world.fault("n0", A)
    world.calm_down()
    assert (world.evicted, waiting(world), needs_person(world)) == ([], "SlurmDrain", False)
    world.run(5)
    assert steps(world) == ["ResetGPU Succeeded"]


def test_a_person_is_asked_if_slinky_does_not_drain():
    world, _ = cluster("Slinky", "sleeping")
    world._slinky = lambda: None
    world.maintain("RebootNode")
    world.run(5)
    assert (world.evicted, waiting(world), needs_person(world)) == ([], "SlurmDrain", True)


@pytest.mark.parametrize("step", ["RebootNode", "ResetGPU", "Test", "Hold"])
def test_planned_work_takes_a_worker_that_slinky_has_drained(step):
    world, worker = cluster("Slinky")
    world.box.can_test()
    world.report("n0")
    world.maintain(step)
    world.run(2 * DAYS)
    assert (world.evicted, waiting(world), needs_person(world)) == ([], "SlurmDrain", False)
    worker.doing = "sleeping"
    world.run(10, 20)
    assert world.evicted == ["worker"]
    assert waiting(world) == "InMaintenance" if step == "Hold" else world.status("n0")["phase"] == "Succeeded"


def test_under_soperator_the_repair_goes_on_when_a_person_has_removed_the_worker():
    world, worker = cluster("Soperator", **RECIPE)
    world.fault("n0", A)
    world.run(10)
    assert needs_person(world)
    worker.dies_at = world.now
    world.run(5)
    assert (world.evicted, steps(world)) == ([], ["ResetGPU Succeeded"])


@pytest.mark.parametrize("kind", ["Soperator", "DaemonSet"])
@pytest.mark.parametrize("planned", [False, True])
def test_a_deadline_that_someone_set_ends_the_wait(kind, planned):
    world, _ = cluster(kind, drain={} if planned else {"slurmFinishWithin": "1h"})
    if planned:
        world.maintain("RebootNode", deadline="1h")
    else:
        world.fault("n0", A, cure="RebootNode", remedy="RebootNode")
    world.run(55)
    assert (world.evicted, ran(world), needs_person(world)) == ([], [], True)
    world.run(15)
    assert ran(world) == ["RebootNode"]


def test_a_worker_without_gpus_is_waited_for_too():
    world, worker = cluster("Soperator")
    worker.gpu = None
    world.fault("n0", A, remedy="RebootNode")
    world.run(60)
    assert (world.evicted, ran(world), waiting(world)) == ([], [], "SlurmDrain")


def test_an_administrators_own_reason_is_put_back():
    world, _ = cluster("Slinky", "sleeping")
    world.patch(NODES, "n0", {"metadata": {"annotations": {SLURM_REASON: "mine"}}})
    world.fault("n0", A)
    world.run(5)
    assert steps(world) == ["ResetGPU Succeeded"]
    assert world.node("n0")["metadata"]["annotations"] == {SLURM_REASON: "mine"}


def test_observe_does_not_count_a_busy_worker_as_evicted():
    world, _ = cluster("Slinky", mode="Observe")
    world.fault("n0", A)
    world.run(1)
    assert world.status("n0")["message"] == "Enforce would cordon, wait for Slurm, evict 0 pod(s), and try ResetGPU"


def test_a_repair_gives_way_to_soperators_own_reboot():
    world, _ = cluster("Soperator")
    world.patch(NODES, "n0", {"status": {"conditions": [{"type": "SlurmNodeReboot", "status": "True"}]}})
    world.fault("n0", A)
    world.run(5)
    assert (cordoned(world), waiting(world)) == (False, "OtherController")
