"""Who has a node and the budget when two things want them, and what survives when an object comes back."""

import itertools
from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import WaitReason
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, MAINTENANCES, NODES, REMEDIATIONS
from gpumend.plan import lemons
from gpumend.plan.waits import WAITS
from tests.plan.helpers import (
    ROOMY,
    allocate,
    cordoned,
    die_after_each_write,
    hang_in,
    needs_person,
    ran,
    steps,
    verdict,
    waiting,
)
from tests.plan.jobs import Job
from tests.plan.test_planned import GATED, finished, fleet, gated, job_on, join, names, release, run_until, untouched
from tests.plan.test_queued_refusals import refuse_cordon
from tests.plan.whole_node import PORT_DOWN, SLOW, clear_on, ending, raise_on
from tests.plan.world import GPUS, Pod

HOT = SLOW | {"needsLoad": True, "source": "Probe", "check": "slowdown"}
NOTICE = {"name": "notice", "label": {"key": "maintenance"}, "severity": "Degraded", "remedy": "WaitForRecovery"}


def stuck_pod(world, node="n0", **options):
    pod = Pod(f"server-{node}", GPUS[0], **options)
    world.boxes[node].pods.append(pod)
    world.fault(node, cure="RestartWorkload")
    return pod


def ask_for(world, step, node="n0"):
    world.create(REMEDIATIONS, f"{node}-asked", {"spec": {"nodeName": node, "step": step}})


def in_quarantine(world, node="n0"):
    return cordoned(world, node) and world.status(node)["phase"] == "Quarantined"


def test_every_wait_has_advice_and_a_point_at_which_it_asks_for_a_person():
    patient = PolicySpec.model_validate({"timers": {"waiting": "100d"}})
    assert WAITS.keys() == set(WaitReason)
    assert all(row.advice.text and row.patience(patient) <= timedelta(days=8) for row in WAITS.values())


# A Hold


def _recovering(world):
    raise_on(world, HOT)


def _waiting_for_a_window(world):
    world.set_policy(maintenanceWindows=[{"schedule": "0 1 * * *", "duration": "1h", "steps": ["ResetGPU"]}])
    world.fault("n0")


def _queued(world):
    world.set_policy(budget={"maxCordoned": 0})
    world.fault("n0")


def _draining(world):
    world.boxes["n0"].pods.append(Pod("web", GPUS[0], protected=True))
    world.fault("n0")


def _quarantined(world):
    ask_for(world, "Quarantine")


def _in_a_roll(world):
    job_on(world)
    world.maintain("RebootNode", "roll", nodes=["n0"])


@pytest.mark.promise(1)
@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("state", [_recovering, _waiting_for_a_window, _queued, _draining, _quarantined, _in_a_roll])
def test_a_hold_takes_the_node_from_whatever_waits_and_no_fault_then_reboots_it(state, crashes):
    world = fleet(2)
    state(world)
    world.run(1, 2)
    held = cordoned(world)
    if crashes:
        die_after_each_write(world)

    def never_uncordoned(_):
        assert cordoned(world) or not held

    world.on_write = never_uncordoned
    world.maintain("Hold", nodes=["n0"], reason="new fan")
    world.run(1, 3)
    world.fault("n0", GPUS[1], "RebootNode", kind="Lost", remedy="RebootNode")
    world.boxes["n0"].pods.clear()
    world.run(60 * 24, 30)
    assert (waiting(world), cordoned(world), ran(world)) == ("InMaintenance", True, [])


@pytest.mark.promise(3)
@pytest.mark.parametrize("order_is", ["written", "running"])
def test_a_hold_calls_off_an_order_that_has_not_begun_and_lets_none_follow_one_that_has(order_is):
    world = fleet(2)
    world.fault("n0", cure="RebootNode")
    world.calm_down()
    assert world.store[HEALTHS]["n0"]["spec"]["order"]["action"] == "ResetGPU"
    if order_is == "running":
        world.agent("n0")
    world.maintain("Hold", nodes=["n0"])
    world.calm_down()
    assert waiting(world) == ("OtherRepair" if order_is == "running" else "InMaintenance")
    world.run(60, 20)
    assert (waiting(world), ran(world)) == ("InMaintenance", ["ResetGPU"] if order_is == "running" else [])


def test_a_second_hold_waits_without_a_record_while_the_first_is_next_in_line():
    world = fleet(2)
    world.fault("n0")
    run_until(world, lambda: ran(world))
    for name in ("first", "second"):
        world.maintain("Hold", name, nodes=["n0"])
    world.calm_down()
    assert len(world.records("n0")) == 2 and names(world.progress("second")["blocked"]) == ["n0"]


def test_a_hold_that_waits_for_a_job_on_a_dead_gpu_asks_for_a_person_at_once():
    world = fleet(2)
    job = job_on(world)
    world.maintain("Hold", nodes=["n0"])
    world.run(1)
    assert not needs_person(world)
    world.fault("n0", cure="RebootNode", remedy="RebootNode")
    world.run(1)
    assert (waiting(world), needs_person(world), job.dies_at, ran(world)) == ("JobsFinishing", True, None, [])


def test_a_hold_that_waits_for_approval_does_not_keep_a_dead_gpu_in_service():
    world = fleet(2, mode="Approve")
    world.maintain("Hold", nodes=["n0"])
    world.run(1)
    world.fault("n0")
    world.run(1)
    assert (cordoned(world), waiting(world)) == (True, "Approval")


def test_the_deadline_of_a_hold_does_not_count_from_an_earlier_cordon():
    world = fleet(2, drain={"degradedFinishWithin": "7d"})
    job = job_on(world)
    raise_on(world, HOT)
    world.run(600, 4)
    world.maintain("Hold", nodes=["n0"], deadline="1h")
    world.run(50, 5)
    assert not job.dies_at
    world.run(20, 5)
    assert job.dies_at


@pytest.mark.promise(12)
@pytest.mark.parametrize("ends_by", ["release", "deletion", "deletion of its record"])
def test_a_hold_empties_a_quarantined_node_and_only_a_release_ends_the_quarantine(ends_by):
    world, web = fleet(2), Pod("web", None)
    world.boxes["n0"].pods.append(web)
    ask_for(world, "Quarantine")
    world.run(1)
    assert in_quarantine(world) and not web.dies_at
    world.maintain("Hold", nodes=["n0"], deadline="0s")
    world.run(2)
    assert waiting(world) == "InMaintenance" and web.dies_at
    if ends_by == "release":
        release(world, replaced=True)
    elif ends_by == "deletion":
        world.delete(MAINTENANCES, "m")
    else:
        world.delete(REMEDIATIONS, world.records("n0")[-1]["metadata"]["name"])
    world.run(30)
    assert untouched(world, "n0") if ends_by == "release" else in_quarantine(world)


def test_a_fault_goes_back_to_a_repair_when_its_hold_is_deleted():
    world = fleet(2)
    _waiting_for_a_window(world)
    world.run(1)
    world.maintain("Hold", nodes=["n0"])
    world.run(1)
    world.set_policy()
    world.on_write = lambda _: ran(world) or cordoned(world) or pytest.fail("a dead GPU was in service")
    world.delete(MAINTENANCES, "m")
    world.run(10, 20)
    assert (ran(world), ending(world)) == (["ResetGPU"], ("Succeeded", "Repaired"))


def test_a_request_does_not_take_a_node_from_a_hold():
    world = fleet(2)
    job_on(world)
    world.maintain("Hold", nodes=["n0"])
    world.run(1)
    ask_for(world, "RebootNode")
    world.run(10)
    assert (ending(world), ran(world)) == (("Cancelled", "AlreadyActive"), [])


# Planned work and stuck workloads


@pytest.mark.parametrize("annotation", ["never", "3h"])
def test_a_pod_that_only_looks_stuck_does_not_block_planned_work(annotation):
    world = fleet(2)
    pod = stuck_pod(world, annotation=annotation)
    world.run(1)
    world.maintain("RebootNode", nodes=["n0"], deadline="5s")
    run_until(world, finished(world))
    assert pod.dies_at and ran(world) == ["RebootNode"] and world.progress()["done"] == ["n0"]


def test_a_barrier_does_not_take_a_node_from_planned_work():
    world = fleet(2)
    world.boxes["n0"].pods.append(Pod("server", GPUS[0]))
    world.maintain("RebootNode", nodes=["n0"], deadline="12h")
    world.run(1)
    before = world.status("n0")
    world.fault("n0", cure="RestartWorkload")
    world.run(20)
    world.boxes["n0"].broken.clear()
    world.run(60)
    assert len(world.records("n0")) == 1 and world.status("n0") == before and cordoned(world)


def test_a_stuck_pod_that_is_due_goes_before_planned_work_that_waits_for_a_slot():
    world = fleet(2, budget={"maxRepairing": 0}, timers={"stuckAfter": "1m"})
    world.maintain("RebootNode", nodes=["n0"])
    world.run(1)
    stuck_pod(world)
    world.run(5)
    assert [record["spec"]["trigger"] for record in world.records("n0")] == ["Planned", "Fault"]


@pytest.mark.promise(1)
@pytest.mark.parametrize("work", ["planned", "degraded"])
def test_a_daemon_set_that_owns_the_gpus_is_waited_for_like_a_job(work):
    world = fleet(2, drain={"degradedFinishWithin": "1h"})
    world.boxes["n0"].pods.append(Pod("slurmd", GPUS[0], owner="DaemonSet/slurmd"))
    world.report("n0")
    if work == "planned":
        world.maintain("RebootNode", nodes=["n0"], deadline="1h")
    else:
        world.fault("n0", cure="RebootNode", remedy="RebootNode", severity="Degraded")
    world.run(50)
    assert (waiting(world), ran(world)) == ("JobsFinishing", [])
    world.run(20)
    assert ran(world) == ["RebootNode"]


# Waits that have to end, or ask


@pytest.mark.promise(11)
def test_planned_work_is_skipped_when_the_agent_stays_silent_and_evicts_nothing():
    world, web = fleet(2), Pod("web", None)
    job = job_on(world)
    world.boxes["n0"].pods.append(web)
    world.maintain("RebootNode", nodes=["n0"])
    world.run(1)
    world.boxes["n0"].agent_alive = False
    world.boxes["n0"].pods.remove(job)
    world.run(20)
    assert (waiting(world), needs_person(world)) == ("AgentSilent", True)
    world.run(20)
    assert names(world.progress()["skipped"]) == ["n0"] and untouched(world, "n0") and not web.dies_at


@pytest.mark.promise(11)
def test_a_new_node_with_a_gpu_pod_asks_for_a_person():
    world = fleet(1, newNodes={**GATED["newNodes"], "readyWithin": "10m"})
    join(world).pods.append(Pod("mps", GPUS[0], owner="DaemonSet/mps"))
    world.run(9)
    assert not needs_person(world, "new")
    world.run(2)
    assert gated(world) and needs_person(world, "new")


@pytest.mark.promise(11)
def test_planned_work_that_gets_no_slot_asks_for_a_person_unless_its_own_roll_has_them():
    stalled, rolling = fleet(2, budget={"maxRepairing": 0}), fleet(2, timers={"reboot": "1d"})
    for world in (stalled, rolling):
        world.maintain("RebootNode", maxUnavailable=2)
        world.calm_down()
        world.now += timedelta(hours=2)
        world.calm_down()
    assert [(waiting(each, "n1"), needs_person(each, "n1")) for each in (stalled, rolling)] == [
        ("RepairBudget", True),
        ("RepairBudget", False),
    ]


@pytest.mark.promise(11)
def test_planned_work_that_can_take_no_node_asks_for_a_person_in_the_end():
    world = fleet(1)
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: "mine"}}})
    world.maintain("RebootNode")
    for days, asks in ((7, "False"), (2, "True")):
        world.run(60 * 24 * days, 2)
        assert {each["type"]: each["status"] for each in world.progress()["conditions"]}["NeedsPerson"] == asks


@pytest.mark.promise(11)
def test_a_pod_that_has_opted_out_asks_for_a_person_in_the_end():
    world = fleet(1)
    stuck_pod(world, annotation="never")
    world.run(60 * 24 * 7, 2)
    assert not needs_person(world)
    world.run(60 * 24 * 2, 2)
    assert (waiting(world), needs_person(world)) == ("WorkloadProtected", True)


@pytest.mark.parametrize("date", ["9999-12-31T23:59:59Z", "9999-12-31T23:59:59-12:00", "0001-01-01T00:00:00+12:00"])
def test_an_odd_date_holds_up_no_repair(date):
    world = fleet(2, rules=[{"match": {"kinds": ["Other"], "minDuration": "10m"}, "steps": []}])
    eks = {"type": "AcceleratedHardwareReady", "status": "True", "lastTransitionTime": date}
    world.patch(NODES, "n0", {"status": {"conditions": [eks]}})
    world.fault("n0", GPUS[1], None, kind="Other", severity="Info", source="my-probe", firstSeen=date, lastSeen=date)
    world.fault("n0")
    world.run(10, 20)
    assert ending(world) == ("Succeeded", "Repaired")


# The budget


@pytest.mark.parametrize("lacks", ["cordon", "hourly"])
def test_a_repair_that_waits_for_another_budget_keeps_no_slot_from_planned_work(lacks):
    budget = {"maxRepairing": 1, "maxCordoned": 1} if lacks == "cordon" else {**ROOMY, "maxRepairsPerHour": 0}
    world = fleet(4, budget=budget | {"maxRepairing": 1}, timers={"stuckAfter": "0s"})
    raise_on(world, PORT_DOWN)
    world.run(5)
    stuck_pod(world, "n1")
    world.run(1)
    assert waiting(world, "n1") == "RepairBudget"
    world.maintain("RebootNode", nodes=["n2"])
    world.run(5, 20)
    assert world.progress()["done"] == ["n2"]


def _notices(world):
    for node in ("n0", "n1"):
        world.patch(NODES, node, {"metadata": {"labels": {"maintenance": "soon"}}})


def _degraded_gpus(world):
    for node in ("n0", "n1"):
        world.fault(node, severity="Degraded")


@pytest.mark.promise(5)
@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("milder", [_notices, _degraded_gpus])
def test_one_milder_hold_makes_way_for_a_dead_gpu_and_is_cordoned_again_afterwards(milder, crashes):
    world = fleet(4, nodeSignals=[NOTICE], drain={"degradedFinishWithin": "24h"})
    world.resync = False
    jobs = [job_on(world, node) for node in ("n0", "n1")]
    milder(world)
    world.run(1)
    if crashes:
        die_after_each_write(world)

    def within_budget(_):
        assert sum(cordoned(world, node) for node in world.boxes) <= 2

    world.on_write = within_budget
    world.fault("n2")
    world.calm_down()
    assert cordoned(world, "n2") and cordoned(world, "n0") != cordoned(world, "n1")
    world.run(10, 20)
    assert ending(world, "n2") == ("Succeeded", "Repaired")
    assert cordoned(world, "n0") and cordoned(world, "n1") and not any(job.dies_at for job in jobs)


def test_a_milder_hold_makes_way_only_once_for_a_dead_gpu_whose_cordon_is_refused():
    world, cordons = fleet(3, budget={"maxCordoned": 1}, drain={"degradedFinishWithin": "24h"}), []
    world.resync = False
    job_on(world)
    world.fault("n0", severity="Degraded")
    world.run(1)
    world.intercept, world.on_write = refuse_cordon, lambda _: cordons.append(cordoned(world))
    world.fault("n1")
    world.run(30, 120)
    assert [held for held, _ in itertools.groupby(cordons)] == [True, False]
    assert (waiting(world, "n1"), needs_person(world, "n1")) == ("WriteRefused", True)
    world.intercept = lambda _: None
    world.run(15, 30)
    assert ending(world, "n1") == ("Succeeded", "Repaired") and cordoned(world)


def test_a_milder_hold_does_not_make_way_once_its_node_has_a_critical_fault_that_awaits_a_check():
    world = fleet(3, budget={"maxCordoned": 1}, drain={"degradedFinishWithin": "24h"})
    job_on(world)
    world.fault("n0", severity="Degraded")
    world.run(1)
    world.on_write = lambda _: cordoned(world) or pytest.fail("a node with a Critical fault was uncordoned")
    world.fault("n0", GPUS[1], stale=True)
    world.fault("n1")
    world.calm_down()
    assert (cordoned(world), waiting(world, "n1")) == (True, "CordonBudget")


@pytest.mark.parametrize("force", [False, True])
def test_a_hold_that_its_person_releases_is_done(force):
    world = fleet(1)
    world.maintain("Hold")
    world.run(1)
    assert waiting(world) == "InMaintenance"
    release(world, force=force)
    world.run(10, 20)
    assert (world.progress()["phase"], world.progress()["done"], cordoned(world)) == ("Succeeded", ["n0"], False)


@pytest.mark.promise(7)
@pytest.mark.parametrize(("cure", "orders"), [(None, []), ("ResetGPU", ["ResetGPU"])])
def test_an_old_fault_is_checked_first_also_on_a_node_that_is_held_already(cure, orders):
    world = fleet(1)
    world.maintain("Hold")
    world.run(1)
    world.fault("n0", cure=cure, stale=True)
    world.delete(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"])
    world.run(20, 40)
    assert (ran(world), cordoned(world), world.boxes["n0"].broken) == (orders, False, {})


def test_an_old_fault_gets_its_step_when_its_gpu_fails_the_checks_after_a_wait_for_recovery():
    world = fleet(1)
    world.set_port("n0", "Critical")
    world.fault("n0", stale=True)
    world.run(5, 10)
    assert (cordoned(world), ran(world)) == (True, [])
    world.set_port("n0", None)
    world.run(20, 40)
    assert (ran(world), cordoned(world)) == (["ResetGPU"], False)


def _refuse_the_plugins_eviction(request):
    if request.subresource == "eviction" and "plugin" in request.name:
        raise ApiError(403, "refused by the test")


@pytest.mark.promise(11)
def test_a_device_plugin_that_cannot_be_evicted_for_a_reset_is_told_of():
    world = fleet(1)
    world.start_device_plugin("n0")
    world.intercept = _refuse_the_plugins_eviction
    world.fault("n0")
    world.run(1, 6)
    assert (waiting(world), needs_person(world)) == ("EvictionRefused", True)
    assert "refused by the test" in str(world.node("n0")["status"]["conditions"])
    world.intercept = lambda _: None
    world.run(15, 30)
    assert (ending(world), ran(world)) == (("Succeeded", "Repaired"), ["ResetGPU"])


@pytest.mark.promise(11)
def test_a_gpu_that_stays_withdrawn_because_its_plugin_cannot_be_evicted_leads_to_no_reboot():
    world = fleet(1)
    world.start_device_plugin("n0")
    world.intercept = _refuse_the_plugins_eviction
    world.fault("n0")
    world.run(1)
    allocate(world, 1, "n0")
    world.run(60, 60)
    assert (waiting(world), needs_person(world), ran(world)) == ("EvictionRefused", True, ["ResetGPU"])
    world.intercept = lambda _: None
    world.run(15, 30)
    assert (ending(world), ran(world)) == (("Succeeded", "Repaired"), ["ResetGPU"])


def test_a_node_that_is_deleted_during_its_step_keeps_its_place_among_the_cordons():
    world = fleet(3, budget={"maxCordoned": 1})
    world.fault("n0")
    hang_in(world, "ResetGPU")
    world.delete(NODES, "n0")
    world.fault("n1")
    world.run(1)
    assert (waiting(world), waiting(world, "n1"), cordoned(world, "n1")) == ("NodeGone", "CordonBudget", False)
    run_until(world, lambda: cordoned(world, "n1"))


def test_a_dead_gpu_asks_for_a_person_at_once_if_the_milder_hold_cannot_make_way():
    world = fleet(3, budget={"maxCordoned": 1})
    job_on(world)
    world.fault("n0", severity="Degraded")
    world.run(1)
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: "mine"}}})
    world.run(1)
    world.fault("n1")
    world.calm_down()
    assert (cordoned(world), waiting(world, "n1"), needs_person(world, "n1")) == (True, "CordonBudget", True)


@pytest.mark.parametrize("first", ["Critical", "Degraded"])
def test_no_hold_makes_way_for_one_that_is_no_worse(first):
    world = fleet(3, budget={"maxCordoned": 1, "maxRepairing": 0})
    world.fault("n0", severity=first)
    world.run(1)
    world.fault("n1", severity=first)
    world.run(1)
    assert (cordoned(world), cordoned(world, "n1"), needs_person(world, "n1")) == (True, False, False)


@pytest.mark.promise(5)
def test_slow_drains_count_against_the_limit_and_only_a_node_with_no_working_pod_passes_them():
    world = fleet(7, budget={"maxRepairing": 2, "maxCordoned": 9}, drain={"degradedFinishWithin": "0s"})
    jobs = [job_on(world, f"n{index}", grace=timedelta(minutes=10)) for index in range(6)]
    for index in range(6):
        world.fault(f"n{index}", severity="Degraded")

    def two_at_a_time():
        assert sum(bool(pod.dies_at) for box in world.boxes.values() for pod in box.pods if pod in jobs) <= 2

    world.run(2, 8, two_at_a_time)
    world.restart_operator()
    job_on(world, "n6")
    world.fault("n6")
    world.run(4, 16, two_at_a_time)
    assert ending(world, "n6") == ("Succeeded", "Repaired") and sum(bool(job.dies_at) for job in jobs) == 2
    world.run(45, 60, two_at_a_time)
    assert all(ran(world, node) == ["ResetGPU"] for node in world.boxes)


def test_a_switch_that_fails_during_the_tests_does_not_stop_them():
    world = fleet(3, budget=ROOMY, **GATED, loadTest={"every": "1d"})
    for node in ("n0", "n1", "n2"):
        run_until(world, lambda node=node: world.boxes[node].testing)
        raise_on(world, PORT_DOWN, node)
    world.run(1)
    clear_on(world, PORT_DOWN, "n0", "n1", "n2")
    join(world)
    world.run(10, 20)
    assert not gated(world)


# What survives


@pytest.mark.promise(12)
@pytest.mark.parametrize("card", ["same", "swapped", "released as replaced"])
def test_a_wrong_result_outlives_the_gpu_health_that_listed_it(card):
    world = fleet(1)
    box = world.boxes["n0"]
    box.under_load = "WrongResult"
    world.maintain("Test")
    world.run(5)
    assert in_quarantine(world)
    world.delete(HEALTHS, "n0")
    box.under_load, box.serial = "Passed", "new" if card == "swapped" else ""
    world.run(1)
    release(world, replaced=card == "released as replaced")
    world.run(5)
    assert in_quarantine(world) if card == "same" else untouched(world, "n0")


@pytest.mark.promise(12)
def test_a_missing_nic_that_a_new_gpu_health_knows_nothing_of_is_not_cured():
    world = fleet(1)
    raise_on(world, PORT_DOWN | {"source": "Probe", "check": "rdma", "code": "nic-missing"})
    world.boxes["n0"].broken[None] = "Nothing"
    world.run(5)
    world.delete(HEALTHS, "n0")
    world.boxes["n0"].broken.clear()
    world.run(10)
    assert (cordoned(world), waiting(world), needs_person(world)) == (True, "WaitForRecovery", True)
    release(world)
    world.run(5)
    assert untouched(world, "n0")


@pytest.mark.promise(12)
@pytest.mark.parametrize("mended", [False, True])
def test_a_failed_load_test_is_run_again_when_the_machine_registers_again(mended):
    world = fleet(1)
    box = world.boxes["n0"]
    box.under_load = "Failed"
    world.maintain("Test")
    world.run(5)
    box.under_load = "Passed" if mended else "Failed"
    world.register_again("n0", timedelta(minutes=5), world.calm_down)
    world.run(5)
    assert len(box.tested) == 2 and (untouched(world, "n0") if mended else in_quarantine(world))


@pytest.mark.promise(12)
def test_a_quarantine_that_a_person_asked_for_outlives_the_node():
    world = fleet(1)
    ask_for(world, "Quarantine")
    world.run(1)
    world.register_again("n0", timedelta(minutes=5), world.calm_down)
    world.run(5)
    assert in_quarantine(world)
    release(world)
    world.run(5)
    assert untouched(world, "n0")


def test_a_hold_outlives_a_node_that_its_person_installs_anew():
    world = fleet(1)
    world.maintain("Hold")
    world.run(1)
    world.register_again("n0", timedelta(hours=5), world.calm_down)
    world.fault("n0", cure="RebootNode")
    world.run(30)
    assert (cordoned(world), waiting(world), ran(world)) == (True, "InMaintenance", [])


def test_a_node_that_is_deleted_in_a_planned_reboot_is_checked_when_it_is_back():
    world = fleet(1)
    world.maintain("RebootNode")
    run_until(world, lambda: ran(world))
    world.reboot("n0")
    world.register_again("n0", timedelta(minutes=5), world.calm_down)
    world.calm_down()
    assert cordoned(world) and world.status("n0")["phase"] == "Verifying"
    world.run(5)
    assert untouched(world, "n0") and ran(world) == ["RebootNode"]


def test_a_restart_of_the_operator_cancels_no_repair_whose_job_it_has_yet_to_judge():
    world = fleet(2, budget={"maxCordoned": 0}, timers={"stuckAfter": "1m"})
    job = world.start_job(Job("train", "team", ["n0", "n1"], GPUS[0]))
    job.ranks["n0"].unkillable = True
    world.wait_for(job, "n1", "waiting")
    run_until(world, lambda: world.records("n0"))
    before = world.records("n0")
    world.restart_operator()
    world.reconcile("n0")
    world.run(1)
    assert world.records("n0") == before and waiting(world) == "RepairBudget"


def test_a_fault_that_is_forced_back_into_service_stays_listed_as_accepted_until_it_is_logged_again():
    world = fleet(1)
    world.fault("n0", cure="Nothing", remedy="Quarantine")
    world.run(1)
    release(world, force=True, by="ada")
    world.run(10)
    assert (cordoned(world), len(world.faults("n0")), verdict(world)) == (False, 1, ("True", "FaultAccepted"))
    assert "accepted by ada" in str(world.node("n0")["status"]) and len(world.records("n0")) == 1
    world.report("n0", faults=[world.faults("n0")[0] | {"count": 2, "lastSeen": timestamp(world.now)}])
    world.run(1)
    assert in_quarantine(world)


def test_a_wrong_result_that_was_accepted_is_no_reason_for_a_reboot():
    world = fleet(1, loadTest={"afterRepair": True})
    world.boxes["n0"].under_load = "WrongResult"
    world.maintain("Test")
    world.run(5)
    release(world, force=True)
    world.run(1)
    world.fault("n0", GPUS[1])
    world.run(30, 20)
    assert steps(world) == ["ResetGPU Succeeded"] and verdict(world) == ("True", "FaultAccepted")


# Observe


def test_a_switch_makes_no_lemon_of_the_nodes_that_report_first():
    world = fleet(5, mode="Observe")
    for _ in range(3):
        for node in world.boxes:
            raise_on(world, PORT_DOWN, node)
            world.run(1 / 60, 1)
        clear_on(world, PORT_DOWN, *world.boxes)
        world.run(60, 1)
    history, slots = world.fleet.history.hardware, world.fleet.history.slots
    assert all(len(world.records(node)) == 3 for node in world.boxes)
    assert not any(history.lemons(lemons.KnownMachine(node, slots[node]), [], world.now) for node in world.boxes)


def test_observe_says_once_that_a_fault_which_comes_and_goes_would_end_in_quarantine():
    world = fleet(1, mode="Observe")
    for _ in range(12):
        world.fault("n0", kind="Hung", source="Probe")
        world.run(1, 1)
        world.boxes["n0"].broken.clear()
        world.run(1, 1)
    assert [record["status"]["rung"] for record in world.records("n0")] == [*["ResetGPU"] * 3, "Quarantine"]
    assert "quarantine the node" in world.status("n0")["message"]
