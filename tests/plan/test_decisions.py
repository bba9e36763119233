"""Single decisions, with the default timers and a clock that the test moves."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.nodes import CONTROL_PLANE, EKS_CONDITION
from gpumend.api.policy import Budget, Window
from gpumend.api.vocabulary import StepKind
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from gpumend.plan import budget, windows
from gpumend.plan.gates import episodes
from tests.plan.helpers import ROOMY, cordoned, hang_in, ran, steps, waiting
from tests.plan.world import GPUS, MONITOR, Pod, World


def test_the_first_write_for_a_fault_is_the_cordon_with_its_taint_and_record():
    world = World()
    world.fault("n0")
    world.deliver(HEALTHS)
    (action,) = world.decide("n0")[1].actions
    assert action.patch["spec"] == {"unschedulable": True, "taints": [{"key": keys.TAINT, "effect": "NoSchedule"}]}
    assert keys.HOLD in action.patch["metadata"]["annotations"]


@pytest.mark.promise(5)
def test_application_xids_on_every_node_start_nothing_even_under_a_catch_all_rule():
    world = World(rules=[{"steps": ["RebootNode"]}])
    for node in world.boxes:
        world.fault(node, cure=None, kind="ApplicationError", severity="Info", remedy="RestartWorkload", xid=45)
    world.run(60)
    assert world.store[REMEDIATIONS] == {}


@pytest.mark.parametrize(
    ("rule", "fault", "expected"),
    [
        ({"match": {"xids": [119]}, "steps": ["RebootNode"]}, {"xid": 119}, ["RebootNode"]),
        ({"match": {"xids": [120]}, "steps": ["RebootNode"]}, {"xid": 119}, ["ResetGPU"]),
        ({"match": {"kinds": ["GspTimeout"]}, "steps": []}, {}, []),
        ({"match": {"kinds": ["GspTimeout"]}, "severity": "Info"}, {}, []),
        ({"match": {"kinds": ["GspTimeout"]}, "mode": "Observe"}, {}, []),
        ({"match": {"xids": [94]}, "steps": ["ResetGPU"]}, {"xid": 94, "severity": "Info"}, ["ResetGPU"]),
        (
            {"match": {"xids": [94], "minCount": 3}, "steps": ["ResetGPU"]},
            {"xid": 94, "severity": "Info", "count": 2},
            [],
        ),
        (
            {"match": {"xids": [94], "minDuration": "5m"}, "steps": ["ResetGPU"]},
            {"xid": 94, "severity": "Info"},
            ["ResetGPU"],
        ),
        ({"match": {"xids": [94], "minDuration": "1h"}, "steps": ["ResetGPU"]}, {"xid": 94, "severity": "Info"}, []),
    ],
)
def test_rules_override_the_ladder(rule, fault, expected):
    world = World(rules=[rule])
    world.fault("n0", **fault)
    world.run(20, 20)
    assert ran(world) == expected


def test_a_rule_that_forbids_a_reboot_is_not_undone_by_a_second_fault():
    world = World(rules=[{"match": {"xids": [119]}, "steps": ["ResetGPU"]}])
    world.fault("n0", cure="RebootNode", xid=119)
    world.fault("n0", cure="RebootNode", kind="Hung")
    world.run(10, 20)
    assert steps(world) == ["ResetGPU Failed", "Quarantine Succeeded"]


def test_a_cordon_never_waits_for_a_window_and_a_reboot_does():
    world = World(maintenanceWindows=[{"schedule": "0 3 * * *", "duration": "1h", "timeZone": "Europe/Berlin"}])
    world.boxes["n0"].pods = [Pod("service", None)]
    world.fault("n0", cure="RebootNode")
    world.run(60)
    assert (cordoned(world), ran(world), waiting(world)) == (True, ["ResetGPU"], "MaintenanceWindow")
    assert world.status("n0")["waiting"]["until"] == "2020-01-01T02:00:00Z"
    assert world.boxes["n0"].pods[0].dies_at is None
    world.run(120, 24)
    assert steps(world)[-1] == "RebootNode Succeeded"


def test_a_window_follows_its_time_zone_through_summer_time():
    window = [Window(schedule="0 3 * * *", duration="1h", time_zone="Europe/Berlin")]
    assert windows.closed_until(window, StepKind.REBOOT_NODE, datetime(2026, 7, 1, 1, 30, tzinfo=UTC)) is None
    assert windows.closed_until(window, StepKind.REBOOT_NODE, datetime(2026, 7, 1, 2, 0, tzinfo=UTC)) == datetime(
        2026, 7, 2, 1, tzinfo=UTC
    )


@pytest.mark.promise(6)
def test_a_fourth_reset_in_a_day_and_a_third_reboot_in_a_week_are_not_tried():
    world = World()
    for _ in range(6):
        world.fault("n0")
        world.run(10, 15)
    assert ran(world) == ["ResetGPU"] * 3 + ["RebootNode"] * 2
    assert steps(world) == ["ResetGPU Skipped", "RebootNode Skipped", "Quarantine Succeeded"]


def test_the_reset_limit_is_for_one_gpu_and_one_day():
    world = World()
    for gpu, hours in ((0, 0), (0, 0), (0, 0), (1, 0), (0, 24)):
        world.now += timedelta(hours=hours)
        world.fault("n0", GPUS[gpu])
        world.run(10)
    assert ran(world) == ["ResetGPU"] * 5


def test_a_stuck_workload_waits_uncordoned_for_35_minutes_or_its_own_annotation():
    world = World(budget=ROOMY)
    for node, annotation in (("n0", None), ("n1", "10m"), ("n2", "ten minutes")):
        world.boxes[node].pods = [Pod("job", GPUS[0], annotation=annotation, owner=f"Deployment/{node}")]
        world.fault(node, cure="RestartWorkload")
    world.run(34, 34)
    assert (waiting(world), cordoned(world), steps(world, "n1")) == (
        "StuckWorkload",
        False,
        ["RestartWorkload Succeeded"],
    )
    world.run(10)
    assert steps(world) == ["RestartWorkload Succeeded"]
    assert "'ten minutes' is not a duration" in world.status("n2")["waiting"]["message"]


@pytest.mark.promise(6)
def test_a_workload_that_was_restarted_three_times_is_only_reported():
    world = World()
    for index, node in enumerate(("n0", "n1", "n2", "n0")):
        world.boxes[node].pods = [Pod(f"job-{index}", GPUS[0])]
        world.fault(node, cure="RestartWorkload")
        world.run(50, 25)
    assert (waiting(world), cordoned(world), len(world.boxes["n0"].pods)) == ("RestartLimit", False, 1)


def test_one_hang_on_many_nodes_is_one_restart():
    at = [datetime(2020, 1, 1, hour, tzinfo=UTC) for hour in range(10)]
    restarts = [(at[1], at[2]), (at[1], at[3]), (at[1], at[4]), (at[5], at[6])]
    assert episodes(restarts, since=at[0], began=at[9]) == 2


@pytest.mark.promise(5)
def test_critical_faults_go_before_degraded_ones_and_those_before_stuck_workloads():
    world = World(nodes=4, budget={"maxRepairing": 1, "maxCordoned": 0}, timers={"stuckAfter": "0s"})
    world.fault("n0", cure="RestartWorkload")
    world.fault("n1", severity="Degraded")
    world.fault("n2")
    world.run(1)
    world.set_policy(budget={"maxRepairing": 1, "maxCordoned": 1}, timers={"stuckAfter": "0s"})
    world.run(30, 40)
    assert sorted(("n0", "n1", "n2"), key=lambda node: world.status(node)["cordonedAt"]) == ["n2", "n1", "n0"]


def test_a_degraded_node_is_cordoned_and_its_jobs_get_four_hours():
    world = World()
    world.boxes["n0"].pods = [Pod("job", GPUS[0])]
    world.fault("n0", severity="Degraded")
    world.run(235)
    assert (cordoned(world), waiting(world), ran(world)) == (True, "JobsFinishing", [])
    world.run(20)
    assert ran(world) == ["ResetGPU"]


@pytest.mark.parametrize(("nodes", "repairing", "held"), [(1, 1, 1), (3, 1, 1), (11, 2, 3), (5000, 5, 1250)])
def test_default_budgets(nodes, repairing, held):
    allowed = budget.allowance(Budget(), nodes)
    assert (allowed.repairing, allowed.cordoned) == (repairing, held)


@pytest.mark.promise(5)
def test_so_many_repairs_an_hour():
    world = World(budget={**ROOMY, "maxRepairsPerHour": 2})
    for node in world.boxes:
        world.fault(node)
    world.run(55)
    assert sorted(len(ran(world, node)) for node in world.boxes) == [0, 1, 1]
    world.restart_operator()
    world.run(1)
    assert sorted(len(ran(world, node)) for node in world.boxes) == [0, 1, 1]
    world.run(15)
    assert all(ran(world, node) for node in world.boxes)


@pytest.mark.promise(5)
def test_one_control_plane_node_at_a_time():
    world = World(budget=ROOMY)
    for node in world.boxes:
        world.patch(NODES, node, {"metadata": {"labels": {CONTROL_PLANE: ""}}})
        world.fault(node)
    world.calm_down()
    assert sorted(world.status(node)["phase"] for node in world.boxes) == ["Repairing", "Waiting", "Waiting"]


@pytest.mark.promise(8)
@pytest.mark.parametrize("last", ["schedulable", "control-plane"])
def test_rebooting_the_last_node_needs_approval_unless_the_policy_allows_it(last):
    world = World(nodes=1)
    if last == "schedulable":
        world.delete(NODES, "cpu")
    else:
        world.patch(NODES, "n0", {"metadata": {"labels": {CONTROL_PLANE: ""}}})
    world.fault("n0", cure="RebootNode")
    world.run(10)
    assert (ran(world), waiting(world)) == (["ResetGPU"], "Approval")
    assert last in world.status("n0")["waiting"]["message"]
    world.set_policy(escalation={"lastNode": "Allow"})
    world.run(10)
    assert ran(world) == ["ResetGPU", "RebootNode"]


@pytest.mark.promise(5)
def test_one_dead_card_does_not_leave_a_small_cluster_unprotected():
    world = World(budget={})
    world.fault("n0", cure="Nothing")
    world.run(20, 20)
    world.fault("n1")
    world.run(10)
    assert [world.status(node)["phase"] for node in ("n0", "n1")] == ["Quarantined", "Succeeded"]


def test_a_success_between_failures_keeps_the_brake_off_and_a_later_one_does_not_lift_it():
    at = [datetime(2020, 1, day, tzinfo=UTC) for day in range(1, 6)]
    assert budget.failed_in_a_row(zip(at, "abcde", (False, False, True, False, False), strict=True), 3) == ()
    assert budget.failed_in_a_row(zip(at, "aaabb", [False] * 5, strict=True), 3) == ()
    assert budget.failed_in_a_row(zip(at, "abcde", (False, False, False, True, True), strict=True), 3) == (
        "a",
        "b",
        "c",
    )


@pytest.mark.promise(3)
def test_a_reboot_that_never_ends_frees_its_slot_and_the_node_is_not_released_without_an_answer():
    world = World()
    world.fault("n0", remedy="RebootNode")
    hang_in(world, "RebootNode")
    world.fault("n1")
    world.run(25)
    assert waiting(world, "n1") == "RepairBudget"
    world.run(20)
    assert steps(world) == ["RebootNode Failed", "Quarantine Succeeded"]
    assert world.status("n1")["phase"] == "Succeeded"

    world.patch(
        REMEDIATIONS, world.records("n0")[0]["metadata"]["name"], {"spec": {"release": {"id": "1", "force": True}}}
    )
    world.run(5)
    assert cordoned(world)
    world.reboot("n0")
    world.run(1)
    assert not cordoned(world)


@pytest.mark.promise(4)
def test_monitors_are_restored_when_a_reset_is_never_answered_and_every_wait_has_an_end():
    world = World()
    world.fault("n0")
    hang_in(world, "ResetGPU")
    assert world.node("n0")["metadata"]["labels"][MONITOR] == "false"
    world.run(12)
    assert world.node("n0")["metadata"]["labels"][MONITOR] == "true"
    assert waiting(world) == "AgentSilent"
    world.run(40)
    assert steps(world) == ["ResetGPU Failed", "RebootNode Skipped", "Quarantine Succeeded"]


@pytest.mark.promise(4)
@pytest.mark.parametrize(
    ("theirs", "after"), [("false_paused-for-mig-change", "true_paused-for-mig-change"), ("off", "off")]
)
def test_a_label_that_someone_changed_during_a_reset_is_not_overwritten(theirs, after):
    world = World()
    world.fault("n0")
    hang_in(world, "ResetGPU")
    world.patch(NODES, "n0", {"metadata": {"labels": {MONITOR: theirs}}})
    world.run(12)
    assert world.node("n0")["metadata"]["labels"][MONITOR] == after


@pytest.mark.promise(11)
def test_checks_that_stay_unknown_fail_at_their_deadline():
    world = World(limits={"reboots": 0})
    world.fault("n0")
    world.run(0.1, 1)
    world.patch(NODES, "n0", {"status": {"allocatable": {"nvidia.com/gpu": "1"}}})
    world.run(14)
    assert world.status("n0")["waiting"]["message"] == "1 of 2 nvidia.com/gpu are allocatable"
    world.run(5)
    assert steps(world)[0] == "ResetGPU Failed"


@pytest.mark.promise(12)
def test_a_fault_during_the_settling_time_climbs_only_if_it_is_on_the_repaired_gpu():
    for gpu, expected in ((GPUS[0], ["ResetGPU", "RebootNode"]), (GPUS[1], ["ResetGPU", "ResetGPU"])):
        world = World()
        world.fault("n0")
        world.run(0.5)
        assert "watching for a new fault" in world.status("n0")["waiting"]["message"]
        world.fault("n0", gpu)
        world.run(10)
        assert (ran(world), world.status("n0")["phase"]) == (expected, "Succeeded")


def test_a_fault_of_an_earlier_boot_starts_nothing():
    world = World()
    world.fault("n0", bootID="the one before")
    world.run(10)
    assert world.records("n0") == []


@pytest.mark.promise(4)
@pytest.mark.parametrize(
    "sign",
    [
        {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
        {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}},
        {"spec": {"taints": [{"key": "medik8s.io/drain", "effect": "NoSchedule"}]}},
        {"spec": {"unschedulable": True}, "metadata": {"annotations": {"weave.works/kured-reboot-in-progress": "x"}}},
        {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "drain-required"}}},
        {"metadata": {"labels": {"nvidia.com/mig.config.state": "pending"}}},
        {"metadata": {"labels": {MONITOR: "paused-for-driver-upgrade"}}},
    ],
)
def test_nothing_is_done_while_another_controller_works_on_the_node(sign):
    world = World()
    before = world.patch(NODES, "n0", sign)
    world.fault("n0")
    world.run(70)
    assert (waiting(world), ran(world)) == ("OtherController", [])
    assert world.status("n0")["waiting"]["needsPerson"]
    assert world.node("n0").get("spec") == before.get("spec")


@pytest.mark.promise(4)
def test_eks_auto_repair_gets_its_turn_but_is_not_waited_for_for_ever():
    world = World()
    world.fault("n0")
    world.deliver(HEALTHS)
    world.reconcile("n0")
    condition = {"type": EKS_CONDITION, "status": "False", "lastTransitionTime": timestamp(world.now)}
    world.patch(NODES, "n0", {"status": {"conditions": [condition]}})
    world.run(28)
    assert (cordoned(world), waiting(world)) == (True, "OtherController")
    world.run(10)
    assert ran(world) == ["ResetGPU"]


@pytest.mark.promise(6)
def test_a_requested_reset_that_cannot_be_done_does_not_reboot_a_healthy_node():
    world = World(limits={"resets": 0})
    world.create(REMEDIATIONS, "please", {"spec": {"nodeName": "n0"}})
    world.run(10)
    assert (ran(world), world.status("n0")["reason"], cordoned(world)) == ([], "RequestNotMet", False)


def test_a_quarantine_outlives_its_record_and_its_node():
    world = World()
    world.fault("n0", cure="Nothing")
    world.run(20, 20)
    world.delete(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"])
    world.run(1)
    world.delete(NODES, "n0")
    world.run(1)
    world.register("n0")
    world.run(20)
    assert (world.status("n0")["phase"], cordoned(world), ran(world)) == (
        "Quarantined",
        True,
        ["ResetGPU", "RebootNode"],
    )
