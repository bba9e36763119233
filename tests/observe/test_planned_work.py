"""Planned work in the metrics and the notifications: quiet while it goes well."""

from types import SimpleNamespace

from prometheus_client import CollectorRegistry

from gpumend.api.maintenance import GpuMaintenance, MaintenanceStatus
from gpumend.api.policy import PolicyStatus
from gpumend.kube.resources import MAINTENANCES
from gpumend.observe.metrics.operator_metrics import FleetMetrics, RepairMetrics
from gpumend.observe.notify import digest
from tests.observe.test_many_nodes import samples
from tests.plan.test_planned import GATED, finished, fleet, gated, join, run_until


def metrics(world):
    registry = CollectorRegistry()
    operator = SimpleNamespace(acting=True, fleet=world.fleet, queue=(), reconciler=SimpleNamespace(errors=0))
    registry.register(FleetMetrics(operator))
    counters = RepairMetrics(registry)
    for notice in world.notices:
        counters.on_notice(notice)
    return list(registry.collect())


def nonzero(found, name, *labels):
    return {key: value for key, value in samples(found, name, *labels).items() if value}


def told(world):
    return [(item.subject, item.reason) for notice in world.notices for item in digest.items(notice)]


def test_work_that_goes_well_is_no_repair_and_tells_nobody():
    world = fleet(1, loadTest={"every": "7d"}, **GATED)
    join(world)
    run_until(world, lambda: not gated(world) and world.records("n0") and world.status("n0")["phase"] == "Succeeded")
    world.maintain("RebootNode", "kernel")
    run_until(world, finished(world, "kernel"))
    world.maintain("Hold", "fans", nodes=["n0"])
    world.run(1)
    world.boxes["n0"].agent_alive = False  # Someone has switched it off.
    world.run(30)

    found = metrics(world)
    assert nonzero(found, "nodes", "health") == {("healthy",): 1, ("maintenance",): 1}
    assert nonzero(found, "planned_nodes", "cause", "reason") == {("Maintenance", "InMaintenance"): 1}
    assert nonzero(found, "maintenance_nodes", "maintenance", "state") == {("fans", "active"): 1}
    assert nonzero(found, "planned_turns_total", "cause", "outcome") == {
        ("Maintenance", "Completed"): 2,
        ("NewNode", "Completed"): 1,
        ("Schedule", "Completed"): 1,
    }
    for name in ("open_repairs", "held_nodes", "silent_nodes", "repairs_total", "repair_duration_seconds_count"):
        assert nonzero(found, name) == {}
    assert world.notices and told(world) == []


def stopped_work():
    world = fleet(2, budget={"maxFailuresInARow": 1})
    world.boxes["n0"].under_load = "Failed"
    world.maintain("Test", maxUnavailable=1)
    run_until(world, lambda: world.progress().get("phase") == "Stopped")
    return world


def test_a_failed_test_and_work_that_has_stopped_do_tell_someone():
    world = stopped_work()
    found = metrics(world)
    assert told(world) == [("n0", "Quarantined")]
    assert nonzero(found, "open_repairs", "phase") == {("Quarantined",): 1} and nonzero(found, "planned_nodes") == {}
    assert nonzero(found, "maintenance_nodes", "phase", "state") == {
        ("Stopped", "failed"): 1,
        ("Stopped", "waiting"): 1,
    }

    stopped = world.fleet.planned.maintenances["m"]
    running = GpuMaintenance(metadata=stopped.metadata, spec=stopped.spec, status=MaintenanceStatus(phase="Running"))
    item = digest.maintenance_item(running, stopped.status)
    assert item.needs_person and "n0 failed in a row" in item.text
    assert digest.maintenance_item(stopped, stopped.status) is None
    assert digest.maintenance_item(stopped, running.status).resolved
    assert digest.maintenance_item(running, MaintenanceStatus(phase="Succeeded")) is None


def test_deleting_work_takes_back_its_alert_once_and_only_if_it_had_stopped():
    world, deleted = stopped_work(), []
    world.operator.planned.deletion_listeners.append(deleted.append)
    world.delete(MAINTENANCES, "m")
    world.maintain("Hold", name="other", nodes=["n1"])
    run_until(world, lambda: world.progress("other").get("phase") == "Running")
    world.delete(MAINTENANCES, "other")
    world.run(1)
    world.reconcile_planned()

    taken_back, nothing = map(digest.deleted_maintenance_item, deleted)
    assert (taken_back.subject, taken_back.resolved, nothing) == ("GpuMaintenance/m", True, None)


def test_load_tests_that_stop_are_told_once_and_taken_back():
    stopped = PolicyStatus(conditions=[{"type": "Testing", "status": "False", "reason": "TestsStopped"}])
    assert digest.stopped_tests_item("p", PolicyStatus(), stopped).needs_person
    assert digest.stopped_tests_item("p", stopped, stopped) is None
    assert digest.stopped_tests_item("p", stopped, PolicyStatus()).resolved
