"""What holds planned work back, at each moment at which it can still be held."""

import json

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.resources import DAEMON_SETS, HEALTHS, MAINTENANCES, NODES
from tests.plan.helpers import ROOMY, cordoned, ran, waiting
from tests.plan.test_planned import GATED, finished, fleet, gated, job_on, join, names, release, run_until, untouched
from tests.plan.world import GPUS, Pod


def pause(world, reason="mine"):
    world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: reason}}})


def close_the_window(world):
    world.set_policy(maintenanceWindows=[{"schedule": "0 3 1 6 *", "duration": "1h"}])


def lock_for_kured(world):
    lock = {"weave.works/kured-node-lock": json.dumps({"nodeID": "n0"})}
    world.create(DAEMON_SETS, "kube-system/kured", {"metadata": {"annotations": lock}})
    world.run(0.2, 1)  # The operator reuses its last look at the locks for a few seconds.


GATES = [(pause, "Paused"), (close_the_window, "MaintenanceWindow"), (lock_for_kured, "OtherController")]


def draining():
    """A planned reboot whose drain waits for a disruption budget, and the pod that the budget protects."""
    world, web = fleet(1, drain={"retryAfter": "1s"}), Pod("web", None, protected=True)
    world.boxes["n0"].pods.append(web)
    world.maintain("RebootNode")
    world.calm_down()
    assert world.status("n0")["phase"] == "Draining"
    return world, web


def checking():
    """A planned reboot after which the checks have begun."""
    world = fleet(1)
    world.maintain("RebootNode")
    run_until(world, lambda: world.records("n0") and world.status("n0")["phase"] == "Verifying")
    return world


@pytest.mark.parametrize(("close", "reason"), GATES)
def test_a_gate_that_closes_while_a_job_finishes_stops_the_drain(close, reason):
    world, web = fleet(1), Pod("web", None)
    job = job_on(world)
    world.boxes["n0"].pods.append(web)
    world.maintain("RebootNode")
    world.run(1)
    close(world)
    world.boxes["n0"].pods.remove(job)
    world.run(10)
    assert (waiting(world), web.dies_at, ran(world)) == (reason, None, [])


@pytest.mark.parametrize(("close", "reason"), GATES)
def test_a_gate_that_closes_during_the_drain_stops_it(close, reason):
    world, web = draining()
    close(world)
    web.protected = False
    world.run(10)
    assert (waiting(world), web.dies_at, ran(world)) == (reason, None, [])


def test_deleting_the_work_during_the_drain_evicts_no_more():
    world, web = draining()
    world.delete(MAINTENANCES, "m")
    web.protected = False
    world.run(10)
    assert (web.dies_at, ran(world)) == (None, []) and untouched(world, "n0")


@pytest.mark.promise(1)
def test_a_job_that_lands_during_the_drain_is_waited_for_and_so_is_the_rest():
    world, web = draining()
    job = job_on(world)
    web.protected = False
    world.run(10)
    assert (waiting(world), job.dies_at, web.dies_at, ran(world)) == ("JobsFinishing", None, None, [])


@pytest.mark.promise(5)
def test_nodes_whose_jobs_end_together_take_the_slots_in_turn():
    world = fleet(3, budget={"maxRepairing": 1})
    jobs = {name: job_on(world, name) for name in world.boxes}
    world.maintain("RebootNode", maxUnavailable=3)
    world.run(1)
    for name, job in jobs.items():
        world.boxes[name].pods.remove(job)

    def one_at_a_time():
        assert sum(world.status(name)["phase"] in ("Draining", "Repairing") for name in world.boxes) <= 1

    run_until(world, finished(world), one_at_a_time)
    assert world.progress()["done"] == list(world.boxes)


@pytest.mark.promise(5)
def test_repairs_that_fail_in_a_row_stop_planned_reboots_too():
    world = fleet(2, budget={**ROOMY, "maxFailuresInARow": 1})
    world.fault("n1", cure="Nothing")
    run_until(world, lambda: world.records("n1") and world.status("n1")["phase"] == "Quarantined")
    world.maintain("RebootNode", nodes=["n0"])
    world.run(10)
    assert (waiting(world), cordoned(world), ran(world)) == ("FailureBrake", False, [])


def test_a_paused_node_holds_up_no_other():
    world = fleet(2)
    pause(world)
    world.maintain("RebootNode")
    world.run(10, 20)
    assert (world.progress()["done"], names(world.progress()["blocked"])) == (["n1"], ["n0"])


def test_work_that_is_made_again_under_its_name_lends_the_earlier_turn_no_deadline():
    world = fleet(1)
    job = job_on(world)
    world.maintain("RebootNode")
    world.run(60)
    world.delete(MAINTENANCES, "m")
    world.maintain("Test", deadline="30m")
    world.run(10)
    assert (job.dies_at, ran(world)) == (None, [])


def test_a_reset_is_skipped_if_a_pod_cannot_die():
    world = fleet(1)
    job_on(world, unkillable=True)
    world.boxes["n0"].broken[GPUS[0]] = "RebootNode"
    world.maintain("ResetGPU", deadline="0s")
    world.run(60, 30)
    assert (names(world.progress()["skipped"]), ran(world)) == (["n0"], [])


def test_a_paused_node_is_not_returned_after_its_checks():
    world = checking()
    pause(world)
    world.run(10)
    assert (waiting(world), cordoned(world)) == ("Paused", True)
    release(world, force=True)
    world.run(1)
    assert cordoned(world)
    pause(world, None)
    world.run(10)
    assert not cordoned(world)


@pytest.mark.promise(12)
def test_a_dead_gpu_that_the_policy_only_observes_still_fails_the_checks():
    world = checking()
    world.set_policy(rules=[{"name": "watch", "match": {"kinds": ["Lost"]}, "mode": "Observe"}])
    world.fault("n0", cure=None, kind="Lost", remedy="RebootNode")
    world.run(30)
    assert (world.records("n0")[0]["status"]["phase"], cordoned(world)) == ("Quarantined", True)


def test_a_reset_that_failed_is_not_counted_as_done_though_the_node_is_well():
    world = fleet(1)
    world.maintain("ResetGPU")
    run_until(world, lambda: ran(world))
    world.boxes["n0"].running = None
    world.patch(HEALTHS, "n0", {"status": {"order": {"state": "Failed", "time": timestamp(world.now)}}})
    world.run(10)
    assert (world.status("n0")["reason"], names(world.progress()["failed"])) == ("StepFailed", ["n0"])
    assert ran(world) == ["ResetGPU"] and untouched(world, "n0")


def test_a_new_node_that_falls_short_during_its_test_keeps_its_taint():
    world = fleet(1, **GATED, expect={"gpus": 2})
    box = join(world)
    run_until(world, lambda: box.testing)
    world.set_policy(**GATED, expect={"gpus": 4})
    world.run(10)
    assert gated(world)


def test_a_node_that_someone_else_has_cordoned_gets_no_periodic_test():
    world = fleet(2, loadTest={"every": "1d"})
    world.patch(NODES, "n0", {"spec": {"unschedulable": True}})
    world.run(10, 20)
    assert [len(box.tested) for box in world.boxes.values()] == [0, 1]
