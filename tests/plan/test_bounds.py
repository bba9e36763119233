"""Every list, retry and repeat has a bound, and slow work does not starve a dead GPU."""

import json
from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS
from tests.plan.helpers import ROOMY, cordoned, needs_person, ran, steps, waiting
from tests.plan.world import GPUS, Pod, World


def test_a_fault_that_keeps_going_away_during_the_drain_ends_in_quarantine():
    world = World()
    for index in range(7):
        if not cordoned(world):
            world.boxes["n0"].pods = [Pod(f"job-{index}", GPUS[0])]
        world.fault("n0", kind="Hung", source="Probe")
        world.calm_down()
        world.boxes["n0"].broken.clear()
        world.agent("n0")
        world.run(5)
    assert [record["status"]["reason"] for record in world.records("n0")] == [*["Recovered"] * 3, "KeepsRecurring"]


@pytest.mark.parametrize("mode", ["Approve", "Observe"])
@pytest.mark.parametrize("new_ids", [False, True])
def test_a_probe_that_keeps_rewriting_its_faults_cannot_make_a_record_too_large(mode, new_ids):
    world = World(nodes=1, mode=mode)
    world.fault("n0")
    fault = {"kind": "Other", "severity": "Critical", "remedy": "ResetGPU", "pci": GPUS[0], "source": "my-probe"}
    fault |= {"message": "m" * 4096, "evidence": ["e" * 2000] * 10}
    for index in range(50):
        world.now += timedelta(seconds=1)
        ids = (f"my-probe/{index * new_ids}/{number}" for number in range(8))
        world.report(
            "n0", faults=[world.faults("n0")[0], *({**fault, "id": i, "firstSeen": timestamp(world.now)} for i in ids)]
        )
        world.calm_down()
    assert len(world.records("n0")) == 1 and len(json.dumps(world.records("n0"))) < 500_000


def test_a_flapping_probe_leaves_a_bounded_number_of_records():
    world = World(nodes=1, mode="Observe")
    for index in range(60):
        world.now += timedelta(seconds=1)
        world.report("n0", faults=[])
        world.fault("n0", source="my-probe", id=f"my-probe/{index}")
        world.calm_down()
    assert 40 < len(world.records("n0")) <= 51


def test_restarts_of_workloads_do_not_use_up_the_hourly_budget_of_a_dead_gpu():
    world = World(budget={**ROOMY, "maxRepairsPerHour": 2}, timers={"stuckAfter": "0s"})
    for node in ("n0", "n1"):
        world.boxes[node].pods = [Pod("rank", GPUS[0])]
        world.fault(node, cure="RestartWorkload")
    world.run(5)
    assert steps(world) == steps(world, "n1") == ["RestartWorkload Succeeded"]
    world.restart_operator()
    world.fault("n2")
    world.run(5)
    assert ran(world, "n2") == ["ResetGPU"]


def test_a_pod_with_a_days_grace_frees_the_slot_within_a_minute_and_asks_for_a_person_once():
    world = World()
    world.boxes["n0"].pods = [Pod("slow", GPUS[0], grace=timedelta(days=1))]
    world.fault("n0")
    world.calm_down()
    world.fault("n1")
    world.run(1)
    assert ran(world, "n1") == ["ResetGPU"]
    asked = []
    world.run(20 * 60, 200, lambda: asked.append(needs_person(world)))
    assert asked == sorted(asked) and asked[-1] and not asked[0]
    world.now += timedelta(hours=5)
    world.kubelet("n0")
    world.run(5)
    assert steps(world) == ["ResetGPU Succeeded"]


def test_a_node_that_is_paused_during_its_checks_frees_its_slot():
    world = World()
    world.on_run = lambda name, _: (
        name == "n0" and world.patch(NODES, name, {"metadata": {"annotations": {keys.PAUSED: ""}}})
    )
    world.fault("n0")
    world.run(5)
    world.fault("n1")
    world.run(5)
    assert (waiting(world), ran(world, "n1")) == ("Paused", ["ResetGPU"])
    world.run(25 * 60)
    assert needs_person(world)


def test_a_window_that_is_never_open_asks_for_a_person():
    world = World(maintenanceWindows=[{"schedule": "0 3 * * *", "duration": "0s"}])
    world.fault("n0", remedy="RebootNode")
    world.run(1)
    assert (waiting(world), needs_person(world)) == ("MaintenanceWindow", True)


@pytest.mark.parametrize("retry_after", ["0s", "1m"])
def test_an_eviction_is_tried_again_when_blocked_after_is_zero(retry_after):
    world = World(drain={"blockedAfter": "0s", "retryAfter": retry_after})
    (pod,) = world.boxes["n0"].pods = [Pod("job", GPUS[0], protected=True)]
    world.fault("n0")
    world.run(3)
    assert needs_person(world)
    pod.protected = False
    world.run(5)
    assert steps(world) == ["ResetGPU Succeeded"]


def test_an_inconclusive_check_is_repeated_by_the_operators_clock_whatever_the_nodes_says():
    world, orders = World(), set()
    world.on_order = lambda _, order, *__: orders.add(order["id"])
    world.fault("n0", stale=True)
    for _ in range(100):
        world.calm_down()
        order = world.store[HEALTHS]["n0"]["spec"]["order"]
        slow = timestamp(world.now - timedelta(hours=3))
        world.report("n0", order={"id": order["id"], "state": "Inconclusive", "reason": "Canary", "time": slow})
        world.now += timedelta(seconds=1)
    assert len(orders) == 4


def test_a_renewed_check_still_says_why_the_last_one_was_inconclusive():
    world = World()
    world.fault("n0", stale=True)
    world.calm_down()
    first = world.store[HEALTHS]["n0"]["spec"]["order"]["id"]
    world.report("n0", order={"id": first, "state": "Inconclusive", "reason": "Canary", "message": "CUDA error 802"})
    world.now += timedelta(seconds=40)
    world.calm_down()
    assert world.store[HEALTHS]["n0"]["spec"]["order"]["id"] != first
    (record,) = world.store[REMEDIATIONS].values()
    assert "CUDA error 802" in record["status"]["waiting"]["message"]


NEWER_RECORDS = {
    "rung": {"status": {"phase": "Succeeded", "rung": "PowerCycle"}},
    "step": {"status": {"phase": "Succeeded", "steps": [{"rung": "PowerCycle", "startedAt": "2019-01-01T00:00:00Z"}]}},
    "phase": {"status": {"phase": "Archived", "finishedAt": "2020-01-01T00:00:00Z"}},
    "open phase": {"status": {"phase": "Testing"}},
    "request": {"spec": {"step": "Test"}},
}


@pytest.mark.promise(11)
@pytest.mark.parametrize("newer", NEWER_RECORDS)
def test_a_record_from_a_newer_release_starts_nothing_and_disables_nothing(newer):
    world, body = World(), NEWER_RECORDS[newer]
    world.create(REMEDIATIONS, "newer", {**body, "spec": {"nodeName": "n0", **body.get("spec", {})}})
    world.run(5)
    assert (ran(world), cordoned(world)) == ([], False)
    world.fault("n0")
    world.run(5)
    assert (ran(world), cordoned(world)) == (["ResetGPU"], False)


def test_a_node_that_a_newer_release_holds_stays_held_asks_for_a_person_and_can_be_released():
    world = World()
    change = {"set": "true"}
    hold = json.dumps({"remediation": "newer", "tried": "PowerCycle", "labels": {"theirs": change}})
    held = {
        "metadata": {"annotations": {keys.HOLD: hold}, "labels": {"theirs": "true"}},
        "spec": {"unschedulable": True},
    }
    world.patch(NODES, "n0", held)
    world.create(REMEDIATIONS, "newer", {"spec": {"nodeName": "n0", "step": "Hold"}, "status": {"phase": "Holding"}})
    world.run(5)
    assert (cordoned(world), needs_person(world), ran(world)) == (True, True, [])
    world.patch(REMEDIATIONS, "newer", {"spec": {"release": {"id": "1"}}})
    world.run(5)
    assert not cordoned(world) and "theirs" not in world.node("n0")["metadata"]["labels"]
