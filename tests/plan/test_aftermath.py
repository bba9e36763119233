"""An Observed record notes when its faults went, and whether that took a reboot."""

from datetime import datetime, timedelta

import pytest

from gpumend.kube.resources import REMEDIATIONS
from tests.plan.whole_node import busy_world


def observed():
    world = busy_world(mode="Observe")
    world.fault("n0")
    world.run(60, 3)
    assert (world.status("n0")["phase"], world.status("n0")["aftermath"]) == ("Observed", {})
    return world


@pytest.mark.parametrize("rebooted", [False, True])
def test_the_end_is_dated_once(rebooted):
    world = observed()
    world.reboot("n0") if rebooted else world.report("n0", faults=[])
    went = world.now
    world.run(1, 3)
    found = world.status("n0")["aftermath"]
    assert found["rebooted"] is rebooted
    assert timedelta(0) <= datetime.fromisoformat(found["endedAt"]) - went <= timedelta(seconds=3)
    world.reboot("n0")
    world.run(60, 3)
    assert world.status("n0")["aftermath"] == found


def test_a_fault_that_was_only_out_of_sight_has_not_ended():
    world = observed()
    faults = world.faults("n0")
    world.report("n0", faults=[])
    world.run(1, 3)
    world.report("n0", faults=faults)
    world.run(1, 3)
    assert world.status("n0")["aftermath"] == {}


def test_an_earlier_releases_record_gets_no_date():
    world = observed()
    (name,) = world.store[REMEDIATIONS]
    world.patch(REMEDIATIONS, name, {"status": {"aftermath": None}})
    world.reboot("n0")
    world.run(1, 3)
    assert "aftermath" not in world.status("n0")
