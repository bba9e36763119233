"""Planned work with a deadline takes a job's nodes together."""

from collections import defaultdict

import pytest

from gpumend.plan.maintenance import batches
from gpumend.plan.maintenance.batches import Candidate, Room
from tests.plan.helpers import cordoned, die_after_each_write, ran
from tests.plan.test_planned import finished, fleet, run_until
from tests.plan.test_racks import label
from tests.plan.world import GPUS, Pod


def with_jobs(nodes, jobs, **budget):
    """Each job has a pod on the nodes with these indexes. Also returns when each job lost a pod."""
    world, evictions = fleet(nodes, budget=budget), defaultdict(set)
    world.resync = False
    for job, indexes in jobs.items():
        for index in indexes:
            box = world.boxes[f"n{index}"]
            box.pods.append(Pod(f"{job}-{index}", GPUS[len(box.pods)], owner=f"Job/{job}"))
            world.report(f"n{index}")
    world.on_evict = lambda _, pod: evictions[pod.owner.removeprefix("Job/")].add(world.now)
    return world, evictions


def counts(evictions):
    return {job: len(times) for job, times in evictions.items()}


@pytest.mark.parametrize("crashes", [False, True], ids=["undisturbed", "crashing"])
@pytest.mark.parametrize("at_once", [4, 6, 8])
def test_each_of_two_interleaved_jobs_is_interrupted_once(at_once, crashes):
    world, evictions = with_jobs(8, {"a": range(0, 8, 2), "b": range(1, 8, 2)}, maxRepairing=5)
    if crashes:
        die_after_each_write(world)
    world.maintain("RebootNode", deadline="1m", maxUnavailable=at_once)
    run_until(world, finished(world))
    assert counts(evictions) == {"a": 1, "b": 1} and all(ran(world, name) == ["RebootNode"] for name in world.boxes)


def test_jobs_that_are_held_together_wait_out_their_deadline_together_and_take_the_slots_in_turn():
    jobs = {"a": (0, 3), "b": (1, 4), "c": (2, 5), "d": (6,), "e": (7, 8, 9)}
    world, evictions = with_jobs(10, jobs, maxRepairing=4)
    world.maintain("RebootNode", deadline="5m", maxUnavailable=10)
    world.run(1)
    assert all(cordoned(world, name) for name in world.boxes)
    run_until(world, finished(world))
    assert counts(evictions) == dict.fromkeys(jobs, 1)


def test_a_node_that_is_stuck_does_not_keep_the_next_job_waiting_for_its_room():
    world, _ = with_jobs(4, {"a": (0, 1), "b": (2, 3)}, maxRepairing=3)
    world.boxes["n0"].pods[0].protected = True
    world.maintain("RebootNode", deadline="0s", maxUnavailable=2)
    run_until(world, lambda: world.progress().get("done") == ["n1", "n2", "n3"])
    assert cordoned(world, "n0")


def test_nodes_go_rack_by_rack():
    world = fleet(4, budget={"maxRepairing": 3})
    label(world, rack={"a": (1, 3), "b": (0, 2)})
    world.maintain("RebootNode", maxUnavailable=2)
    world.calm_down()
    assert [name for name in world.boxes if cordoned(world, name)] == ["n1", "n3"]


@pytest.mark.parametrize(
    ("jobs", "room", "slots", "expected"),
    [
        ({"a": range(8)}, 8, 8, {"a": 1}),
        ({"a": range(8)}, 3, 8, {"a": 3}),
        ({"a": range(8)}, 8, 4, {"a": 2}),
        ({"a": (0, 1, 2), "b": (2, 3)}, 4, 4, {"a": 1, "b": 1}),
        ({"a": (0, 1, 2), "b": (2, 3, 4)}, 4, 4, {"a": 1, "b": 2}),
    ],
)
def test_the_plan_counts_the_interruptions_that_happen(jobs, room, slots, expected):
    indexes = range(1 + max(map(max, jobs.values())))
    nodes = [Candidate(f"n{i}", "p", True, jobs=tuple(job for job in jobs if i in jobs[job])) for i in indexes]
    assert batches.interruptions(batches.batches(nodes, Room(room, {})), {"p": slots}) == expected
    world, evictions = with_jobs(len(nodes), jobs, maxRepairing=slots + 1)
    world.maintain("RebootNode", deadline="0s", maxUnavailable=room)
    run_until(world, finished(world))
    assert counts(evictions) == expected
