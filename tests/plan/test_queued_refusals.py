"""A refused write of a node that gets a repair slot only now and then."""

from datetime import timedelta

from gpumend.kube.client import ApiError
from gpumend.kube.resources import NODES
from tests.plan.helpers import cordoned, hang_in, needs_person, verdict, waiting
from tests.plan.world import GPUS, Pod, World

SHORT_TURN = 1
"""Seconds. Too short for a refusal to be reported within one turn."""


def set_slots(world, count):
    world.set_policy(budget={"maxRepairing": count, "maxCordoned": 9}, timers={"stuckAfter": "0s"})


def wait(world, seconds):
    world.calm_down()
    world.now += timedelta(seconds=seconds)


def queued_world():
    """n0 has the only slot, and n1's stuck workload waits for it, uncordoned."""
    world = World(nodes=2)
    set_slots(world, 1)
    world.fault("n0")
    hang_in(world, "ResetGPU")
    world.boxes["n1"].pods.append(Pod("victim", GPUS[0]))
    world.fault("n1", cure="RestartWorkload")
    world.run(0.1, 3)
    assert (waiting(world, "n1"), cordoned(world, "n1")) == ("RepairBudget", False)
    return world


def refuse_cordon(request):
    if request.writes and (request.kind, request.name) == (NODES, "n1") and "spec" in request.body:
        raise ApiError(403, "refused by the test")


def take_a_turn(world):
    set_slots(world, 2)
    wait(world, SHORT_TURN)


def queue_for(world, seconds):
    set_slots(world, 1)
    wait(world, seconds)


def test_a_refusal_shows_though_the_node_is_queued_between_the_tries():
    world = queued_world()
    world.intercept = refuse_cordon
    take_a_turn(world)
    queue_for(world, 5)
    assert not needs_person(world, "n1")
    take_a_turn(world)
    assert (verdict(world, "n1")[1], needs_person(world, "n1")) == ("WriteRefused", True)


def test_two_failures_far_apart_ask_for_nobody():
    world = queued_world()
    world.intercept = refuse_cordon
    take_a_turn(world)
    queue_for(world, 60)
    take_a_turn(world)
    assert (waiting(world, "n1"), needs_person(world, "n1"), cordoned(world, "n1")) == ("RepairBudget", False, False)


def test_a_write_that_succeeds_ends_the_refusal():
    world = queued_world()
    world.intercept = refuse_cordon
    take_a_turn(world)
    queue_for(world, 5)
    world.intercept = lambda _: None
    take_a_turn(world)
    assert cordoned(world, "n1")

    def refuse_all(request):
        if request.writes and request.name.startswith("n1"):
            raise ApiError(500, "a hiccup")

    world.intercept = refuse_all
    world.move("n1")
    wait(world, SHORT_TURN)
    assert world.operator.nodes.errors > 1
    assert world.operator.nodes.blocked() == {}
