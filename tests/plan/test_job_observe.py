"""What Observe records of a job's restart, and what is said to have ended an incident."""

from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from tests.plan.test_job_verdicts import Scene


def observed(minutes=40, **policy):
    return Scene(policy={"mode": "Observe", **policy}).wait_for("n1", "sleeping", minutes)


def test_observe_records_the_restart_when_enforce_makes_it():
    enforced, scene = Scene().wait_for("n1", "sleeping", 40), observed(30)
    assert scene.status.would_restart is None and scene.status.waiting.reason == "Observing"
    would = scene.run(10).status.would_restart
    after = enforced.status.restart.started_at - enforced.status.hung_since
    assert abs(would.at - scene.status.hung_since - after) < timedelta(minutes=2)
    assert enforced.status.would_restart is None and not scene.evicted
    assert scene.run(10).status.would_restart == would and "would have restarted it" in scene.status.waiting.message
    assert scene.status.gpus_by_node == dict.fromkeys(scene.pods, 1)


def test_no_restart_is_recorded_that_enforce_would_not_make():
    only_reported = observed(rules=[{"match": {"kinds": ["StuckUtilization"]}, "steps": []}])
    protected = Scene(policy={"mode": "Observe"})
    protected.annotate(keys.STUCK_AFTER, "never")
    protected.wait_for("n1", "sleeping", 40)
    assert [scene.status.would_restart for scene in (only_reported, protected)] == [None, None]


def test_the_restarts_that_enforce_would_have_made_count_towards_its_limit():
    scene = observed(limits={"restarts": 1})
    scene.world.resume(scene.job)
    scene.run(2).wait_for("n1", "sleeping", 40)
    by_start = sorted(scene.statuses, key=lambda status: status.started_at)
    assert [bool(status.would_restart) for status in by_start] == [True, False]


def goes_on(scene):
    scene.world.resume(scene.job)


def completes(scene):
    ended = {"state": {"terminated": {"finishedAt": timestamp(scene.world.now)}}}
    for pod in scene.pods.values():
        pod.patch = {"status": {"phase": "Succeeded", "containerStatuses": [ended]}}
    goes_on(scene)


def is_deleted(scene):
    for pod in scene.pods.values():
        pod.dies_at = scene.world.now


def loses_its_suspect(scene):
    scene.pods["n1"].dies_at = scene.world.now
    goes_on(scene)


def times_out(scene):
    for pod in scene.pods.values():
        pod.failed_at = scene.world.now


def has_a_container_restarted(scene):
    killed = {"lastState": {"terminated": {"finishedAt": timestamp(scene.world.now)}}}
    scene.pods["n1"].patch = {"status": {"containerStatuses": [killed]}}
    goes_on(scene)


def loses_its_agents(scene):
    for box in scene.world.boxes.values():
        box.agent_alive = False


@pytest.mark.parametrize(
    ("then", "ending"),
    [
        (goes_on, "Recovered"),
        (completes, "Recovered"),
        (is_deleted, "PodsEnded"),
        (loses_its_suspect, "PodsEnded"),
        (times_out, "PodsEnded"),
        (has_a_container_restarted, "PodsEnded"),
    ],
)
def test_a_job_has_recovered_only_if_the_same_containers_went_on(then, ending):
    scene = observed(3, timers={"stuckAfter": "2m"})
    then(scene)
    first = min(scene.run(4).statuses, key=lambda status: status.started_at)
    assert (first.ending, bool(first.would_restart)) == (ending, True)


def test_silence_is_no_recovery_and_nor_is_a_restart():
    scene = observed(3, timers={"stuckAfter": "2m"})
    loses_its_agents(scene)
    assert scene.run(6).status.ending == "Unknown"
    assert Scene(policy={"timers": {"stuckAfter": "2m"}}).wait_for("n1", "sleeping", 8).status.ending == "Restarted"
