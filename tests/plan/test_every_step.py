"""Each kind of step from fault to end: undisturbed, with a crash after every write, and with a write refused."""

import pytest

from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, JOBS, MAINTENANCES, NODES, REMEDIATIONS
from tests.plan.helpers import allocate, cordoned, die_after_each_write, ran
from tests.plan.machines import node_of_job
from tests.plan.other_controllers import CHECK_JOB, TEMPLATE
from tests.plan.promises import WRITES, NodePromises
from tests.plan.world import GPUS, Pod, World

CLIMBED = ["ResetGPU Failed", "RebootNode Failed"]
REPAIRS = {
    # The policy, the cure, the steps, and why the repair ends.
    "restart": ({"timers": {"stuckAfter": "0s"}}, "RestartWorkload", ["RestartWorkload Succeeded"], "Repaired"),
    "reset": ({}, "ResetGPU", ["ResetGPU Succeeded"], "Repaired"),
    "one GPU": ({"isolation": "GPU"}, "ResetGPU", ["ResetGPU Succeeded"], "Repaired"),
    "check Job": ({"checks": {"job": CHECK_JOB}}, "ResetGPU", ["ResetGPU Succeeded"], "Repaired"),
    "reboot": ({}, "RebootNode", ["ResetGPU Failed", "RebootNode Succeeded"], "Repaired"),
    "external": ({"escalation": {"external": TEMPLATE}}, "External", [*CLIMBED, "External Succeeded"], "Repaired"),
    "replace": ({"escalation": {"replaceNode": True}}, "Nothing", [*CLIMBED, "ReplaceNode Succeeded"], "Replaced"),
    "quarantine": ({}, "Nothing", [*CLIMBED, "Quarantine Succeeded"], "NoStepLeft"),
    "recovery": ({}, "port", [], "Recovered"),
    "withdrawn": ({}, None, [], "DevicePluginRestarted"),
}
NEEDS = {
    "the Node's deletion": "replace",
    "an external remediation": "external",
    "a check Job": "check Job",
    "a device's taint": "one GPU",
}
"""The repair that makes a write, if a reset does not."""


def begin(repair):
    policy, cure, _, _ = REPAIRS[repair]
    world = World(nodes=2, **policy)
    world.resync, world.autoscaler = False, True
    promises = NodePromises(world)
    if "isolation" in policy:
        world.serve_by_dra("n0")
    world.start_device_plugin("n0")
    world.boxes["n0"].pods.append(Pod("victim", GPUS[0]))
    if cure == "port":
        world.set_port("n0", "Critical")
    elif cure:
        world.fault("n0", cure=cure)
        promises.was_faulty.add("n0")
    else:
        allocate(world, 1)
    return world, promises


def assert_ends_as_planned(world, promises, repair):
    policy, _, steps, reason = REPAIRS[repair]
    promises.all_ends_well(**policy)
    (record,) = world.records("n0")
    done = [f"{step['rung']} {step['outcome']}" for step in record["status"].get("steps", [])]
    assert (done, record["status"]["reason"], cordoned(world)) == (steps, reason, repair == "quarantine")
    assert list(map(node_of_job, world.listed(JOBS))).count("n0") == (repair == "check Job")


@pytest.mark.parametrize("crashes", [False, True], ids=["undisturbed", "crashing"])
@pytest.mark.parametrize("repair", REPAIRS)
def test_each_step_runs_once(repair, crashes):
    world, promises = begin(repair)
    if crashes:
        die_after_each_write(world)
    world.run(5, 20, promises.budgets_hold)
    assert_ends_as_planned(world, promises, repair)


@pytest.mark.parametrize("write", WRITES)
def test_a_refused_write_shows_within_a_minute_and_holds_up_no_other_node(write):
    repair = NEEDS.get(write, "reset")
    world, promises = begin(repair)
    promises.refused["n0"] = write
    for _ in range(30):
        if not promises.denials:
            world.run(0.1, 1, promises.budgets_hold)
    world.run(1, 6, promises.budgets_hold)
    promises.refusal_shows("n0")

    world.fault("n1")
    promises.was_faulty.add("n1")
    world.run(4, 16, promises.budgets_hold)
    assert (ran(world, "n1"), cordoned(world, "n1"), "n0" in world.store[NODES]) == (["ResetGPU"], False, True)
    assert_ends_as_planned(world, promises, repair)


@pytest.mark.parametrize("gone", [MAINTENANCES, HEALTHS, NODES], ids=lambda kind: kind.plural)
def test_a_refused_write_is_retried_slowly_though_an_object_is_gone(gone):
    world = World(nodes=1)
    world.resync = False
    world.boxes["n0"].pods.append(Pod("job", GPUS[0]))
    world.maintain("RebootNode")
    world.run(0.1, 2)
    assert cordoned(world)
    tries = []

    def refuse(request):
        if request.writes and request.kind == REMEDIATIONS:
            tries.append(request)
            raise ApiError(403, "refused by the test")

    world.intercept = refuse
    world.delete(MAINTENANCES, "m")
    if gone is not MAINTENANCES:
        world.delete(gone, "n0")
    world.calm_down()
    assert 1 <= len(tries) <= 4
