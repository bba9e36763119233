"""A broken node is never called healthy."""

import pytest

from gpumend.kube.resources import HEALTHS, NODES
from tests.plan.helpers import allocate, cordoned, needs_person, ran, verdict, waiting
from tests.plan.world import GPUS, Pod, World

PLUGIN = {"name": "nvidia-device-plugin-ds"}


def withdraw(world, left=1):
    """Starts a device plugin that withdraws a GPU. Returns its pod."""
    plugin = Pod(f"plugin-{world.now:%j%H%M%S}", None, owner="DaemonSet/plugin", labels=PLUGIN)
    world.boxes["n0"].pods.append(plugin)
    allocate(world, left)
    return plugin


def test_a_withdrawn_gpu_is_checked_and_comes_back_with_no_cordon_and_no_eviction():
    world = World()
    (job,) = world.boxes["n0"].pods = [Pod("job", GPUS[0])]
    plugin = withdraw(world)
    world.calm_down()
    assert verdict(world) == ("False", "GpuWithdrawn") and not plugin.dies_at
    world.run(1, 2)
    assert plugin.dies_at and not job.dies_at and not cordoned(world)
    allocate(world, 2)
    world.run(1)
    assert (world.status("n0")["reason"], verdict(world)) == ("DevicePluginRestarted", ("True", "NoFault"))


def test_a_tenant_that_keeps_getting_a_gpu_withdrawn_meets_the_limit():
    world, plugins = World(), []
    for _ in range(4):
        allocate(world, 2)
        world.run(1)
        plugins.append(withdraw(world))
        world.run(1)
    assert [bool(plugin.dies_at) for plugin in plugins] == [True, True, True, False]
    assert (waiting(world), needs_person(world)) == ("RestartLimit", True)


def test_a_withdrawn_gpu_that_fails_its_check_is_not_offered_again():
    world = World()
    world.boxes["n0"].broken[GPUS[1]] = "Nothing"
    plugin = withdraw(world)
    world.run(10)
    assert (waiting(world), needs_person(world), plugin.dies_at, ran(world)) == ("DevicePlugin", True, None, [])


@pytest.mark.parametrize("policy", [{"mode": "Observe"}, {"mode": "Approve"}, {"rules": [{"steps": []}]}])
def test_the_device_plugin_is_restarted_only_as_the_policy_allows(policy):
    world = World(**policy)
    plugin = withdraw(world)
    world.run(10)
    world.restart_operator()
    world.run(10)
    assert verdict(world) == ("False", "GpuWithdrawn") and not plugin.dies_at and len(world.records("n0")) <= 1


def test_a_catch_all_rule_gives_no_step_to_a_withdrawn_gpu():
    world = World(rules=[{"steps": ["RebootNode"]}])
    plugin = withdraw(world)
    world.run(10)
    assert plugin.dies_at and (ran(world), cordoned(world)) == ([], False)


def test_a_plugin_that_offers_nothing_is_unknown_while_it_may_be_starting_and_then_restarted():
    world = World()
    plugin = withdraw(world, left=0)
    world.run(4)
    assert (verdict(world), plugin.dies_at) == (("Unknown", "NoGpuAllocatable"), None)
    world.run(3)
    assert verdict(world) == ("False", "GpuWithdrawn") and plugin.dies_at


def test_a_stuck_workload_that_may_not_be_touched_does_not_keep_a_withdrawn_gpu_away():
    world = World()
    world.boxes["n0"].pods = [Pod("job", GPUS[0], annotation="never")]
    world.fault("n0", cure="RestartWorkload")
    world.run(1)
    plugin = withdraw(world)
    world.run(1)
    assert plugin.dies_at


@pytest.mark.parametrize(
    ("rule", "fault", "expected"),
    [
        ({"severity": "Info"}, {}, ("True", "NoFault")),
        ({"steps": []}, {}, ("False", "GspTimeout")),
        ({"match": {"xids": [94]}, "severity": "Critical", "steps": []}, {"xid": 94, "severity": "Info"}, None),
    ],
)
def test_the_verdict_goes_by_the_severity_that_the_rules_give(rule, fault, expected):
    world = World(rules=[rule])
    world.fault("n0", **fault)
    world.run(1)
    assert verdict(world) == (expected or ("False", "GspTimeout"))


@pytest.mark.parametrize(("lost", "phase"), [(True, "Quarantined"), (False, "Succeeded")])
def test_a_quarantined_machine_that_registers_again_much_later_is_checked_first(lost, phase):
    world = World()
    world.fault("n0", GPUS[1], cure="Nothing", kind="Lost", remedy="Quarantine")
    world.run(5)
    assert world.status("n0")["phase"] == "Quarantined"
    world.delete(NODES, "n0")
    world.delete(HEALTHS, "n0")
    box = world.boxes["n0"]
    box.agent_alive = False
    world.run(60)
    assert world.status("n0")["reason"] == "NodeGone"

    box.agent_alive, box.broken, box.boot, box.readings = True, {}, "reimaged", {GPUS[1]: None} if lost else {}
    world.register("n0")
    world.calm_down()
    assert cordoned(world)
    world.run(3)
    assert (world.status("n0")["phase"], cordoned(world), ran(world)) == (phase, lost, [])
