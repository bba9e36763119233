"""No healthy node climbs the ladder, and no pod is evicted or deleted that was not allowed to be."""

from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.kube.resources import NODES, REMEDIATIONS
from tests.plan.helpers import allocate, cordoned, ran, steps, verdict, waiting
from tests.plan.world import GPUS, Pod, World

MIG_MANAGER = "nvidia.com/gpu.deploy.mig-manager"


def test_nvlinks_that_cannot_be_read_are_not_taken_for_down():
    world = World()
    world.boxes["n0"].readings = {pci: {"nvlinksExpected": 12} for pci in GPUS}
    world.fault("n0")
    world.run(40, 20)
    assert steps(world) == ["ResetGPU Succeeded"]


@pytest.mark.parametrize(("cure", "expected"), [("RestartWorkload", []), ("ResetGPU", ["ResetGPU"])])
@pytest.mark.parametrize("trouble", ["withdrawn", {"fabricReady": False}, {"nvlinks": 6, "nvlinksExpected": 12}])
def test_a_check_that_already_failed_on_another_gpu_does_not_climb(trouble, cure, expected):
    world = World(timers={"stuckAfter": "0s"})
    if trouble == "withdrawn":
        allocate(world, 1)
    else:
        world.boxes["n0"].readings = {GPUS[1]: trouble}
    world.boxes["n0"].pods = [Pod("job", GPUS[0])]
    world.fault("n0", cure=cure)
    world.run(60, 30)
    assert (ran(world), cordoned(world)) == (expected, False)
    assert [r["status"]["steps"][0]["outcome"] for r in world.records("n0") if "steps" in r["status"]] == ["Succeeded"]


def test_a_reading_that_a_reset_left_unchanged_holds_the_node_and_does_not_climb():
    world = World()
    world.boxes["n0"].readings = {GPUS[0]: {"fabricReady": False}}
    world.fault("n0")
    world.run(40, 20)
    assert (ran(world), world.status("n0")["reason"]) == (["ResetGPU"], "ChecksInconclusive")


def test_a_driver_that_cannot_be_asked_after_a_reset_is_no_reason_to_reboot():
    world = World()
    world.fault("n0")
    while not ran(world):
        world.run(0.1, 1)
    world.report("n0", driver={"state": "Unavailable", "message": "library and driver differ"})
    world.run(40, 20)
    assert (ran(world), world.status("n0")["reason"]) == (["ResetGPU"], "ChecksInconclusive")


def test_a_reset_is_skipped_where_it_would_lose_the_mig_layout():
    world = World()
    world.boxes["n0"].readings = {GPUS[0]: {"migEnabled": True}}
    world.fault("n0")
    world.run(10)
    assert steps(world) == ["ResetGPU Skipped", "RebootNode Succeeded"]


@pytest.mark.parametrize(
    ("labels", "paused"),
    [
        ({MIG_MANAGER: "true"}, {MIG_MANAGER: "false"}),
        ({"nvidia.com/gpu.deploy.nvsm": "true"}, {"nvidia.com/gpu.deploy.nvsm": "false"}),
        ({"nvidia.com/gpu.deploy.dra-driver": "true"}, {"nvidia.com/gpu.deploy.dra-driver": "false"}),
        ({"cloud.google.com/gke-accelerator": "h100"}, {"gke-no-default-nvidia-gpu-device-plugin": "true"}),
    ],
)
def test_each_platforms_monitors_are_paused_for_a_reset_and_put_back(labels, paused):
    world, during = World(), {}
    before = world.patch(NODES, "n0", {"metadata": {"labels": labels}})["metadata"]["labels"]
    world.boxes["n0"].readings = {GPUS[0]: {"migEnabled": MIG_MANAGER in labels}}
    world.on_run = lambda *_: during.update(world.node("n0")["metadata"]["labels"])
    world.fault("n0")
    world.run(10)
    assert ran(world) == ["ResetGPU"] and paused.items() <= during.items()
    assert world.node("n0")["metadata"]["labels"] == before


def test_a_probes_fault_at_an_address_with_no_gpu_is_only_reported():
    world = World()
    world.boxes["n0"].pods = [Pod("job", GPUS[0])]
    world.fault("n0", "0000:99:00", cure=None, source="my-probe")
    world.run(10)
    assert (world.records("n0"), verdict(world)) == ([], ("Unknown", "NoSuchGPU"))


def test_each_pod_gets_the_whole_timeout_from_its_own_first_refusal():
    drain = {"timeout": "25s", "onTimeout": "DeletePods", "bystandersFinishWithin": "30s"}
    world = World(limits={"resets": 0}, drain=drain)
    victim, bystander = Pod("victim", GPUS[0], protected=True), Pod("bystander", GPUS[1], protected=True, owner="Job/b")
    world.boxes["n0"].pods = [victim, bystander]
    world.fault("n0")
    world.run(2 / 60, 2)
    victim.protected = False
    world.run(50 / 60, 50)
    assert victim.dies_at and not bystander.dies_at
    world.run(15 / 60, 15)
    assert bystander.dies_at


def test_a_pause_stops_the_clock_of_a_refusal():
    world = World(drain={"timeout": "10m", "onTimeout": "DeletePods"})
    (pod,) = world.boxes["n0"].pods = [Pod("job", GPUS[0], protected=True)]
    world.fault("n0")
    world.run(1)
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: "wait"}}})
    world.run(30)
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: None}}})
    world.run(5)
    assert (waiting(world), pod.dies_at) == ("EvictionRefused", None)


@pytest.mark.parametrize(
    ("fault", "rules"),
    [
        ({"pci": None}, []),
        ({}, [{"severity": "Degraded"}]),
        ({"source": "Drill"}, []),
        ({"component": "NIC", "remedy": "RebootNode"}, []),
    ],
    ids=["no address", "lowered", "drill", "another component"],
)
def test_no_pod_is_deleted_past_its_budget_unless_its_own_gpu_is_dead(fault, rules):
    drain = {"timeout": "1m", "onTimeout": "DeletePodsOnFaultyGPU", "degradedFinishWithin": "0s"}
    world = World(drain=drain, rules=rules)
    pods = world.boxes["n0"].pods = [Pod(f"job-{index}", gpu, protected=True) for index, gpu in enumerate(GPUS)]
    world.fault("n0", **fault)
    world.run(30, 60)
    assert waiting(world) == "EvictionRefused" and [pod.dies_at for pod in pods] == [None, None]


@pytest.mark.parametrize(("annotation", "reason"), [("never", "WorkloadProtected"), ("9h", "StuckWorkload")])
@pytest.mark.parametrize("mode", ["Approve", "Enforce"])
def test_a_stuck_pods_annotation_is_honoured_up_to_the_eviction(mode, annotation, reason):
    world = World(mode=mode)
    (pod,) = world.boxes["n0"].pods = [Pod("job", GPUS[0], protected=True)]
    world.fault("n0", cure="RestartWorkload")
    world.run(40)
    assert cordoned(world)
    pod.annotation, pod.protected = annotation, False
    world.set_policy()
    world.run(20)
    assert (pod.dies_at, cordoned(world), waiting(world)) == (None, False, reason)


def test_an_approval_for_one_gpu_does_not_cover_a_reset_that_grows_to_another():
    world = World(mode="Approve")
    (bystander,) = world.boxes["n0"].pods = [Pod("bystander", GPUS[1])]
    world.fault("n0")
    world.run(1)
    world.fault("n0", GPUS[1])
    approval = {"upTo": "ResetGPU", "by": "someone", "gpus": [GPUS[0]]}
    world.patch(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"], {"spec": {"approval": approval}})
    world.run(5)
    assert (waiting(world), bystander.dies_at) == ("Approval", None)


def test_a_pod_that_uses_its_whole_grace_period_is_not_taken_for_one_that_cannot_die():
    world = World(drain={"terminationMargin": "0s"})
    world.boxes["n0"].pods = [Pod("job", GPUS[0], grace=timedelta(seconds=30))]
    world.fault("n0")
    world.run(3, 360)
    assert steps(world) == ["ResetGPU Succeeded"]


def test_an_order_that_is_never_taken_up_does_not_climb():
    world = World(timers={"reset": "0s"})
    world.fault("n0")
    world.run(10)
    assert (ran(world), world.status("n0")["phase"]) == ([], "Quarantined")


def test_the_gpu_operator_is_not_left_thinking_that_an_administrator_cordoned_the_node():
    noted = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable"
    world = World()
    world.on_run = lambda *_: world.patch(NODES, "n0", {"metadata": {"annotations": {noted: "true"}}})
    world.fault("n0")
    world.run(10)
    assert steps(world) == ["ResetGPU Succeeded"] and not world.node("n0")["metadata"]["annotations"]


@pytest.mark.parametrize(
    "sign",
    [
        {"spec": {"taints": [{"key": "medik8s.io/fence-agents-remediation", "effect": "NoExecute"}]}},
        {"metadata": {"annotations": {"machineconfiguration.openshift.io/state": "Working"}}},
    ],
)
def test_older_fence_agents_and_openshifts_updates_are_waited_for(sign):
    world = World()
    world.patch(NODES, "n0", sign)
    world.fault("n0")
    world.run(10)
    assert (waiting(world), ran(world)) == ("OtherController", [])


def test_self_node_remediations_agent_is_never_driven_off_a_node_that_may_need_it():
    template = {"apiVersion": "x.medik8s.io/v1", "kind": "SelfNodeRemediationTemplate", "namespace": "a", "name": "b"}
    world = World(mode="Approve", escalation={"external": template})
    world.fault("n0")
    world.run(1)
    assert cordoned(world) and not [key for key in world.node("n0")["metadata"]["labels"] if "medik8s" in key]
