"""Planned work and load tests, in the model: who goes when, what is never evicted, and what stops it."""

from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.client import ApiError
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, POLICIES, REMEDIATIONS
from tests.plan.helpers import ROOMY, cordoned, die_after_each_write, needs_person, ran, steps, verdict, waiting
from tests.plan.machines import STARTUP
from tests.plan.world import GPUS, LABELS, Box, Pod, World

GATED = {"newNodes": {"taint": STARTUP["key"]}}


def fleet(nodes=3, **policy):
    world = World(nodes, **policy)
    for name, box in world.boxes.items():
        box.can_test()
        world.report(name)
    return world


def job_on(world, node="n0", **options):
    pod = Pod(f"job-{node}", GPUS[0], owner="Job/train", **options)
    world.boxes[node].pods.append(pod)
    world.report(node)
    return pod


def run_until(world, done, check=lambda: None):
    for _ in range(200):
        if done():
            return
        world.run(0.2, 1, check)
    raise AssertionError([world.status(name) for name in world.boxes if world.records(name)])


def finished(world, name="m"):
    return lambda: "finishedAt" in world.progress(name)


def names(entries):
    return [entry["node"] for entry in entries]


def untouched(world, name):
    node = world.node(name)
    return not (node["spec"] or node["metadata"].get("annotations")) and node["metadata"]["labels"] == LABELS


def release(world, node="n0", **fields):
    name = world.records(node)[-1]["metadata"]["name"]
    world.patch(REMEDIATIONS, name, {"spec": {"release": {"id": str(next(world.versions)), **fields}}})


def resume(world):
    world.create(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP, {"data": {"resumedAt": timestamp(world.now)}})


def join(world, name="new", under_load="Passed"):
    box = world.boxes[name] = Box(under_load=under_load)
    box.can_test()
    world.register(name, [STARTUP])
    return box


def gated(world, name="new"):
    return STARTUP in world.node(name)["spec"].get("taints", [])


# Rolling a step


@pytest.mark.parametrize("step", ["RebootNode", "ResetGPU", "Test"])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_step_is_rolled_once_over_each_node_one_at_a_time(step, crashes):
    world = fleet(budget=ROOMY)
    if crashes:
        die_after_each_write(world)
    world.maintain(step)

    def one_at_a_time():
        assert sum(cordoned(world, name) for name in world.boxes) <= 1

    run_until(world, finished(world), one_at_a_time)
    assert (world.progress()["phase"], world.progress()["progress"]) == ("Succeeded", "3/3")
    for name, box in world.boxes.items():
        assert (ran(world, name), len(box.tested)) == (([], 1) if step == "Test" else ([step], 0))
        assert untouched(world, name) and verdict(world, name) == ("True", "NoFault")


@pytest.mark.promise(1)
def test_idle_nodes_go_first_and_a_job_is_never_evicted_without_a_deadline():
    world = fleet(drain={"onTimeout": "DeletePods", "degradedFinishWithin": "1s"})
    job = job_on(world)
    launcher, web = Pod("launcher", None, owner="Job/mpi"), Pod("web", None)
    world.boxes["n0"].pods += [launcher, web]
    world.maintain("RebootNode", reason="kernel update")
    world.run(60 * 24, 60)
    assert world.progress()["done"] == ["n1", "n2"] and waiting(world) == "JobsFinishing" and cordoned(world)
    assert verdict(world) == ("True", "InMaintenance") and "kernel update" in str(world.node("n0")["status"])
    assert not world.node("n0")["spec"].get("taints")

    world.boxes["n0"].pods.remove(job)
    world.run(60, 6)
    assert not (launcher.dies_at or web.dies_at or ran(world))
    world.boxes["n0"].pods.remove(launcher)
    run_until(world, finished(world))
    assert web.dies_at and ran(world) == ["RebootNode"]


@pytest.mark.promise(2)
def test_a_deadline_evicts_when_it_is_up_and_never_past_a_disruption_budget():
    world = fleet(drain={"onTimeout": "DeletePods", "timeout": "1m"})
    plain, protected = job_on(world), job_on(world, "n1", protected=True)
    world.maintain("ResetGPU", deadline="2h", maxUnavailable=3)
    world.run(110, 22)
    assert not plain.dies_at
    world.run(120, 60)
    assert plain.dies_at and ran(world) == ["ResetGPU"]
    assert not protected.dies_at and waiting(world, "n1") == "EvictionRefused"
    assert {c["type"]: c["status"] for c in world.progress()["conditions"]}["NeedsPerson"] == "True"


def test_planned_reboots_use_up_no_repeat_limit():
    world = fleet(1)
    for name in ("a", "b", "c"):
        world.maintain("RebootNode", name)
        run_until(world, finished(world, name))
    world.fault("n0", cure="RebootNode", remedy="RebootNode")
    world.run(10, 20)
    assert ran(world) == ["RebootNode"] * 4 and steps(world) == ["RebootNode Succeeded"]


def test_a_fault_is_cordoned_beside_planned_work_and_gets_the_next_slot():
    world = fleet(4, budget={"maxRepairing": 1, "maxCordoned": 1})
    job_on(world, "n2")
    world.maintain("RebootNode", nodes=["n0", "n1", "n2"], maxUnavailable=3)
    run_until(world, lambda: ran(world))
    world.fault("n3")
    world.calm_down()
    assert cordoned(world, "n3") and cordoned(world, "n2") and not cordoned(world, "n1")
    run_until(world, lambda: ran(world, "n1"))
    assert world.status("n3")["phase"] == "Succeeded"


def test_planned_work_leaves_one_of_several_slots_to_faults():
    world = fleet(5, budget={"maxRepairing": 3})
    world.maintain("RebootNode", nodes=["n0", "n1", "n2", "n3"], maxUnavailable="100%")
    world.calm_down()
    assert sum(cordoned(world, name) for name in world.boxes) == 2
    world.fault("n4")
    world.calm_down()
    assert world.status("n4")["phase"] == "Repairing"


def test_a_fault_takes_over_a_node_that_waits_for_its_job_without_an_uncordon():
    world = fleet(2, budget={"maxRepairing": 1, "maxCordoned": 1})
    job = job_on(world)
    world.fault("n1", cure="Nothing", remedy="WaitForRecovery", source="Probe")
    world.maintain("RebootNode", nodes=["n0"])
    world.run(1)
    world.fault("n0")
    world.run(5)
    assert waiting(world) == "CordonBudget" and cordoned(world) and not job.dies_at

    def stays_cordoned():
        assert cordoned(world) or ran(world)

    world.set_policy(budget={"maxRepairing": 1, "maxCordoned": 2})
    world.on_write = lambda _: stays_cordoned()
    run_until(world, finished(world))
    assert ran(world) == ["ResetGPU", "RebootNode"]
    assert [record["status"]["reason"] for record in world.records("n0")] == ["Superseded", "Repaired", "Completed"]


def test_a_stuck_job_is_restarted_though_planned_work_waits_for_it():
    world = fleet(1)
    job = job_on(world)
    world.maintain("RebootNode")
    world.run(1)
    world.fault("n0", cure="RestartWorkload")
    world.run(60, 30)
    assert job.dies_at and world.progress()["done"] == ["n0"]


def test_a_request_goes_before_planned_work_that_has_not_begun():
    world = fleet(1)
    job_on(world)
    world.maintain("RebootNode")
    world.run(1)
    world.create(REMEDIATIONS, "n0-asked", {"spec": {"nodeName": "n0", "step": "ResetGPU"}})
    run_until(world, finished(world))
    assert ran(world) == ["ResetGPU", "RebootNode"]


@pytest.mark.parametrize("moment", ["JobsFinishing", "ordered", "running"])
def test_deleting_it_cancels_what_has_not_begun_and_sees_the_rest_through(moment):
    world = fleet()
    job = job_on(world) if moment == "JobsFinishing" else None
    world.maintain("RebootNode", nodes=["n0"], deadline="10m")
    world.calm_down()
    if moment == "running":
        world.agent("n0")
    world.delete(MAINTENANCES, "m")
    world.run(30, 20)
    assert ran(world) == (["RebootNode"] if moment == "running" else [])
    assert untouched(world, "n0") and not (job and job.dies_at)


def test_a_cache_that_lacks_the_maintenance_does_not_cancel_it():
    world = fleet()
    job_on(world)
    world.maintain("RebootNode", nodes=["n0"])
    world.calm_down()
    world.fleet.put(MAINTENANCES, "m", None)
    world.reconcile("n0")
    assert waiting(world) == "JobsFinishing"


def test_a_node_whose_record_is_deleted_is_not_rebooted_twice():
    world = fleet(1)
    world.maintain("RebootNode")
    run_until(world, lambda: ran(world))
    world.delete(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"])
    world.run(30, 20)
    assert ran(world) == ["RebootNode"] and names(world.progress()["skipped"]) == ["n0"] and untouched(world, "n0")


def test_nodes_that_cannot_take_part_are_named():
    world = fleet(3)
    world.boxes["n0"].readings = {GPUS[0]: {"resettable": False, "notResettableBecause": "it is in a VM"}}
    world.report("n0")
    world.boxes["n1"].agent_alive = False
    world.maintain("ResetGPU", nodes=["n0", "n1", "n2", "typo", "cpu"])
    world.run(10, 20)
    status = world.progress()
    assert status["done"] == ["n2"] and names(status["skipped"]) == ["n0", "typo"] and "in a VM" in str(status)
    assert names(status["blocked"]) == ["cpu", "n1"] and "cordonedAt" not in world.status("n0")
    assert {c["type"]: c["status"] for c in status["conditions"]} == {"Succeeded": "Unknown", "NeedsPerson": "True"}


def test_a_node_that_joins_later_is_left_out():
    world = fleet(1)
    world.maintain("RebootNode")
    world.now += timedelta(seconds=2)
    world.boxes["late"] = Box()
    world.register("late")
    run_until(world, finished(world))
    assert world.progress()["done"] == ["n0"]


@pytest.mark.parametrize(("mode", "step"), [("Observe", "Test"), ("Approve", "RebootNode"), ("Approve", "Hold")])
def test_without_enforce_a_node_stays_in_service_until_it_is_approved(mode, step):
    world = fleet(mode=mode)
    world.maintain(step, nodes=["n0"])
    world.run(10)
    assert waiting(world) == "Approval" and untouched(world, "n0")
    approval = {"approval": {"upTo": "RebootNode", "by": "someone"}}
    world.patch(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"], {"spec": approval})
    world.run(10)
    assert world.progress()["done"] == ["n0"] or waiting(world) == "InMaintenance"


@pytest.mark.promise(11)
def test_a_record_that_cannot_be_created_shows_and_holds_up_no_other_node():
    world = fleet(2)

    def refuse(request):
        if request.method == "POST" and request.kind == REMEDIATIONS and request.body["spec"]["nodeName"] == "n0":
            raise ApiError(403, "a webhook says no")

    world.intercept = refuse
    world.maintain("Test")
    world.run(3, 30)
    assert world.progress()["done"] == ["n1"] and "a webhook says no" in world.operator.planned.blocked()["n0"]


# When it fails


def test_a_node_that_a_planned_reboot_loses_is_quarantined_and_gets_no_stronger_step():
    world = fleet(2, escalation={"replaceNode": True})
    world.maintain("RebootNode", nodes=["n0"])
    run_until(world, lambda: ran(world))
    world.boxes["n0"].agent_alive = False
    world.run(60, 20)
    assert steps(world) == ["RebootNode Failed", "Quarantine Succeeded"] and "n0" in world.store[NODES]
    assert world.progress()["phase"] == "Failed" and verdict(world)[0] == "False"
    world.boxes["n0"].agent_alive = True
    world.run(1)
    release(world)
    world.run(5)
    assert untouched(world, "n0") and ran(world) == ["RebootNode"]


def test_a_reboot_that_brings_a_fault_is_not_repeated():
    world = fleet(1)
    world.maintain("RebootNode")
    run_until(world, lambda: world.boxes["n0"].boot != "boot-0")
    world.fault("n0")
    world.run(30, 30)
    assert ran(world) == ["RebootNode", "ResetGPU"] and names(world.progress()["failed"]) == ["n0"]


def test_a_port_that_is_slow_to_come_up_after_the_reboot_is_waited_for():
    world = fleet(1)
    world.maintain("RebootNode")
    run_until(world, lambda: world.boxes["n0"].boot != "boot-0")
    world.set_port("n0", "Degraded")
    world.run(5)
    assert cordoned(world)
    world.set_port("n0", None)
    run_until(world, finished(world))
    assert world.progress()["done"] == ["n0"] and len(world.records("n0")) == 1


@pytest.mark.parametrize("outcome", ["WrongResult", "Slow", "Failed"])
def test_a_test_that_fails_everywhere_stops_after_three_nodes_until_a_person_resumes(outcome):
    world = fleet(8, budget=ROOMY)
    for box in world.boxes.values():
        box.under_load = outcome
    world.maintain("Test", maxUnavailable="100%")
    world.run(30, 20)
    assert world.progress()["phase"] == "Stopped" and names(world.progress()["failed"]) == ["n0", "n1", "n2"]
    assert [name for name, box in world.boxes.items() if box.tested] == ["n0", "n1", "n2"]
    assert world.status("n0")["phase"] == "Quarantined" and not ran(world)
    for box in world.boxes.values():
        box.under_load = "Passed"
    resume(world)
    run_until(world, finished(world))
    assert len(world.progress()["done"]) == 5


def test_an_inconclusive_test_gives_the_node_back_and_is_no_failure():
    world = fleet(1)
    world.boxes["n0"].under_load = "Inconclusive"
    world.maintain("Test")
    run_until(world, finished(world))
    assert names(world.progress()["skipped"]) == ["n0"] and untouched(world, "n0")


@pytest.mark.promise(12)
@pytest.mark.parametrize(("outcome", "phase"), [("WrongResult", "Quarantined"), ("Slow", "Succeeded")])
def test_a_release_tests_again_and_no_pass_lifts_a_wrong_result(outcome, phase):
    world = fleet(1)
    box = world.boxes["n0"]
    box.under_load = outcome
    world.maintain("Test")
    world.run(5)
    box.under_load = "Passed"
    release(world)
    world.run(5)
    assert world.status("n0")["phase"] == phase and len(box.tested) == 2


# Holding a node


@pytest.mark.parametrize("ends_by", ["release", "deletion"])
def test_a_held_node_is_left_to_its_person_and_checked_before_it_returns(ends_by):
    world = fleet(budget={"maxRepairing": 1, "maxCordoned": 1})
    web = Pod("web", None)
    world.boxes["n0"].pods.append(web)
    world.maintain("Hold", nodes=["n0"], reason="new fan")
    world.run(5)
    assert web.dies_at and waiting(world) == "InMaintenance" and verdict(world) == ("True", "InMaintenance")

    world.fault("n0", cure="RebootNode")
    world.fault("n1")
    world.run(60 * 24 * 7, 20)
    assert not ran(world) and not needs_person(world) and world.status("n1")["phase"] == "Succeeded"
    world.run(60 * 24 * 2, 2)
    assert not ran(world) and needs_person(world), "a hold that is forgotten"

    world.reboot("n0")
    release(world) if ends_by == "release" else world.delete(MAINTENANCES, "m")
    world.calm_down()
    assert world.store[HEALTHS]["n0"]["spec"]["order"]["action"] == "Verify" and cordoned(world)
    world.run(5)
    assert untouched(world, "n0") and world.status("n0")["reason"] == "Completed"


def test_a_held_node_that_is_released_broken_is_quarantined_and_not_rebooted():
    world = fleet(1)
    world.maintain("Hold")
    world.run(1)
    world.fault("n0", cure="RebootNode")
    release(world)
    world.run(30)
    assert world.status("n0")["phase"] == "Quarantined" and not ran(world)


# New nodes


def test_a_new_node_loses_its_taint_when_it_has_passed_and_no_other_node_is_touched():
    world = fleet(2, **GATED)
    box = join(world)

    def never_cordoned(_):
        assert not cordoned(world, "new") and (box.tested or gated(world))

    world.on_write = never_cordoned
    world.run(5)
    assert len(box.tested) == 1 and untouched(world, "new")
    assert not any(world.records(name) for name in ("n0", "n1"))


def test_a_startup_taint_that_no_policy_names_is_left_alone():
    world = fleet(1)
    box = join(world)
    world.run(5)
    assert gated(world) and not box.tested and not world.records("new")


@pytest.mark.parametrize("outcome", ["WrongResult", "Failed"])
def test_a_new_node_that_fails_keeps_its_taint_and_is_quarantined(outcome):
    world = fleet(1, **GATED)
    box = join(world, under_load=outcome)
    world.run(60, 30)
    assert gated(world) and world.status("new")["phase"] == "Quarantined" and len(box.tested) == 1


@pytest.mark.promise(11)
@pytest.mark.parametrize("lack", ["expect", "preexisting", "agent", "verdict"])
def test_a_new_node_that_cannot_be_proved_keeps_its_taint_and_asks_for_a_person(lack):
    world = fleet(1, **GATED, expect={"gpus": 2})
    box = join(world, under_load="Inconclusive" if lack == "verdict" else "Passed")
    if lack == "expect":
        world.report("new", gpuCount=1)
    elif lack == "preexisting":
        world.fault("new", cure=None, preexisting=True)
    elif lack == "agent":
        box.agent_alive = False
        world.delete(HEALTHS, "new")
        world.patch(NODES, "new", {"status": {"capacity": None, "allocatable": None}})
    world.run(20, 20)
    assert gated(world) and not needs_person(world, "new")
    world.run(11, 4)
    run_until(world, lambda: needs_person(world, "new"))
    for _ in range(12):
        world.run(1, 1)
        assert needs_person(world, "new")
    assert gated(world) and waiting(world, "new") == "NewNode" and bool(box.tested) == (lack == "verdict")

    box.under_load, box.agent_alive = "Passed", True
    world.report("new", gpuCount=2, faults=[])
    world.run(10)
    assert untouched(world, "new")


def test_a_person_can_let_in_a_new_node_that_cannot_be_tested():
    world = fleet(1, **GATED)
    box = join(world)
    box.readings = {GPUS[0]: {"migEnabled": True}}
    world.report("new")
    world.run(5)
    assert "MIG" in world.status("new")["waiting"]["message"]
    release(world, "new")
    world.run(5)
    assert not gated(world) and not box.tested


# Periodic tests


def test_idle_nodes_are_tested_in_turn_once_a_period_and_leave_no_records():
    world = fleet(3, loadTest={"every": "1d"})
    job = job_on(world)

    def one_at_a_time():
        assert sum(cordoned(world, name) for name in world.boxes) <= 1

    world.run(10, 20, one_at_a_time)
    world.run(60 * 20, 10)
    assert [len(box.tested) for box in world.boxes.values()] == [0, 1, 1] and not world.store[REMEDIATIONS]
    world.run(60 * 6, 60)
    assert [len(box.tested) for box in world.boxes.values()] == [0, 2, 2] and not job.dies_at


@pytest.mark.parametrize("arrival", ["unbound", "bound"])
def test_a_periodic_test_gives_way_when_work_arrives(arrival):
    world = fleet(1, loadTest={"every": "1d"})
    box = world.boxes["n0"]
    run_until(world, lambda: box.testing)
    pod = Pod("train", GPUS[0], created=world.now)
    (world.unbound if arrival == "unbound" else box.pods).append(pod)
    world.calm_down()
    assert untouched(world, "n0") and world.status("n0")["reason"] == "GaveWay" and not pod.dies_at
    assert "order" not in world.store[HEALTHS]["n0"]["spec"]


def test_a_pod_that_has_long_had_no_use_for_the_node_stops_no_test():
    world = fleet(1, loadTest={"every": "1d"})
    world.unbound.append(Pod("too-big", GPUS[0], created=world.now - timedelta(hours=1)))
    world.run(5)
    assert world.status("n0")["reason"] == "Completed"


def test_nothing_is_tested_unasked_or_in_observe():
    for world in (fleet(1), fleet(1, mode="Observe", loadTest={"every": "1h"})):
        world.run(60 * 3)
        assert not world.boxes["n0"].tested


def test_periodic_tests_that_fail_everywhere_stop_until_a_person_resumes():
    world = fleet(6, budget=ROOMY, loadTest={"every": "1d"})
    for box in world.boxes.values():
        box.under_load = "WrongResult"
    world.run(20, 20)
    world.run(60 * 48, 20)
    assert sum(len(box.tested) for box in world.boxes.values()) == 3
    assert world.fleet.budget_usage(world.fleet.policies["p"], world.now).failed_tests == ("n0", "n1", "n2")
    world.boxes["n3"].under_load = "Passed"
    resume(world)
    run_until(world, lambda: world.boxes["n3"].tested)


def test_an_order_carries_the_fleets_median_speeds():
    world = fleet(4)
    for name, tflops in zip(world.boxes, (600, 610, 620), strict=False):
        result = {"outcome": "Passed", "time": timestamp(world.now), "speeds": {"tensorTflops": tflops}}
        world.boxes[name].last_test = result
    for name, box in world.boxes.items():
        box.readings = {pci: {"model": "H100"} for pci in GPUS}
        world.report(name)
    world.maintain("Test", nodes=["n3"], testFor="10m")
    world.calm_down()
    load = world.store[HEALTHS]["n3"]["spec"]["order"]["load"]
    assert load == {"seconds": 600, "usualSpeeds": {"H100": {"tensorTflops": 610}}}


# After a repair


@pytest.mark.parametrize(("asked", "tests"), [(False, 0), (True, 1)])
def test_a_repair_is_proved_under_load_if_the_policy_asks(asked, tests):
    world = fleet(1, loadTest={"afterRepair": asked})
    world.fault("n0")
    world.run(5, 20)
    assert steps(world) == ["ResetGPU Succeeded"] and len(world.boxes["n0"].tested) == tests


def test_no_pod_is_evicted_for_the_test_after_a_repair_and_the_record_says_that_it_was_left_out():
    world = fleet(1, loadTest={"afterRepair": True})
    bystander = job_on(world)
    world.fault("n0", GPUS[1])
    world.run(5, 20)
    assert steps(world) == ["ResetGPU Succeeded"] and not bystander.dies_at
    assert "the load test was left out" in world.status("n0")["message"]


def test_a_wrong_result_after_a_reset_quarantines_without_a_reboot():
    world = fleet(1, loadTest={"afterRepair": True})
    world.boxes["n0"].under_load = "WrongResult"
    world.fault("n0")
    world.run(30, 20)
    assert world.status("n0")["phase"] == "Quarantined" and ran(world) == ["ResetGPU"]


@pytest.mark.promise(12)
def test_a_slowdown_is_cleared_by_a_load_test_once_the_node_is_idle_and_the_card_runs_well():
    world = fleet(1)
    box, neighbour = world.boxes["n0"], job_on(world)
    box.under_load = "Failed"
    slowdown = {"kind": "Slowdown", "severity": "Degraded", "remedy": "WaitForRecovery", "needsLoad": True}
    world.fault("n0", GPUS[1], None, **slowdown, source="Probe", check="slowdown")
    world.run(10)
    assert not box.tested
    box.pods.remove(neighbour)
    world.run(20, 20)
    assert len(box.tested) == 1 and cordoned(world) and needs_person(world)
    box.under_load = "Passed"
    world.run(20, 20)
    assert len(box.tested) == 2 and world.status("n0")["reason"] == "Recovered" and not ran(world)


def test_a_policy_that_is_deleted_gives_planned_nodes_back():
    world = fleet(1)
    job_on(world)
    world.maintain("RebootNode")
    world.run(1)
    world.delete(POLICIES, "p")
    world.run(1)
    assert untouched(world, "n0")
