"""What must let go of the GPU, or take it up again, before a reset is ordered."""

from datetime import timedelta

import pytest

from tests.plan.helpers import ran, waiting
from tests.plan.world import Pod, World


@pytest.mark.parametrize("age", [0, 1, 3600])
def test_a_device_plugin_is_evicted_even_if_it_came_in_the_same_second(age):
    world = World()
    created = world.now - timedelta(seconds=age)
    world.now += timedelta(milliseconds=300)
    plugin = Pod("plugin", None, created=created, owner="DaemonSet/plugin", labels={"name": "nvidia-device-plugin-ds"})
    world.boxes["n0"].pods.append(plugin)
    world.fault("n0")
    world.calm_down()
    assert plugin.dies_at


def test_no_reset_is_ordered_until_the_agent_has_the_driver_again():
    world = World()
    world.report("n0", driver={"state": "LetGo", "message": "a file on the host asks for it"})
    world.fault("n0")
    world.run(60)
    assert (ran(world), waiting(world)) == ([], "OtherController")
    world.report("n0", driver={"state": "Ready"})
    world.run(10)
    assert ran(world) == ["ResetGPU"]
