"""A pause with an end."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.api.pause import Pause, node_pause, read_pause, stored_end
from gpumend.cli.commands.pause_store import entries
from gpumend.kube.resources import CONFIG_MAPS, NODES
from tests.plan.helpers import cordoned, waiting
from tests.plan.test_planned import finished, fleet, names, run_until
from tests.plan.world import World

NOW = datetime(2026, 3, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def on_node(pause):
    return {keys.PAUSED: pause.reason, keys.PAUSED_UNTIL: stored_end(pause)}


def test_each_partys_pause_ends_at_its_own_time():
    data = entries("pause.a", Pause("short", NOW + HOUR)) | entries("pause.b", Pause("long", NOW + 2 * HOUR))
    stored = read_pause(data)
    assert [stored.at(NOW + hours * HOUR).reasons for hours in range(3)] == [("short", "long"), ("long",), ()]
    assert stored.until == NOW + 2 * HOUR
    assert read_pause(data | {"pause.c": "by hand"}).until is None
    # 0.1.0 takes each key with this prefix for a pause, and knows no other.
    assert [key for key in data if key.startswith("pause.")] == ["pause.a", "pause.b"]


@pytest.mark.parametrize("end", [stored_end(Pause("earlier", NOW - HOUR)), "2020-01-01T00:00:00Z", "soon x", ""])
def test_an_end_that_is_not_this_pauses_own_does_not_end_it(end):
    assert read_pause({"pause.a": "by hand", "until.pause.a": end}).at(NOW).reasons == ("by hand",)
    assert node_pause({keys.PAUSED: "by hand", keys.PAUSED_UNTIL: end}, NOW) == Pause("by hand")


def test_an_end_that_was_left_behind_pauses_nothing():
    end = stored_end(Pause("lifted by hand", NOW + HOUR))
    assert read_pause({"until.pause.a": end}).at(NOW).reasons == ()
    assert node_pause({keys.PAUSED_UNTIL: end}, NOW) is None


@pytest.mark.parametrize("of_fleet", [True, False])
def test_the_operator_wakes_at_the_end_with_no_event(of_fleet):
    world = World(1)
    world.resync = False
    pause = Pause("work", world.now + timedelta(seconds=7))
    if of_fleet:
        world.create(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP, {"data": entries("pause.a", pause)})
    else:
        world.patch(NODES, "n0", {"metadata": {"annotations": on_node(pause)}})
    world.fault("n0")
    world.calm_down()
    world.now = pause.until - timedelta(seconds=1)
    world.calm_down()
    assert (waiting(world), cordoned(world)) == ("Paused", False)
    world.now = pause.until + timedelta(milliseconds=20)
    world.calm_down()
    assert cordoned(world)


def test_planned_work_takes_a_node_when_its_pause_has_ended():
    world = fleet(1)
    world.patch(NODES, "n0", {"metadata": {"annotations": on_node(Pause("work", world.now + HOUR))}})
    world.maintain("RebootNode")
    world.run(50)
    assert names(world.progress()["blocked"]) == ["n0"]
    run_until(world, finished(world))
    assert world.progress()["done"] == ["n0"]
