"""Under any valid policy, extremes included, a repair ends or asks for a person. It never waits for ever in silence."""

import os
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from gpumend.api.policy import Drain, Limits, Timers
from gpumend.api.vocabulary import DURATION_PATTERN
from tests.plan.helpers import needs_person
from tests.plan.world import CURES, GPUS, Pod, World

RUNS = int(os.environ.get("GPUMEND_MODEL_RUNS", 0))
LARGEST_DURATION, LARGEST_COUNT = "999999999999.999ms" * 4, 2**63 - 1
durations = st.sampled_from(["0s", "1ms", "45s", "2h", LARGEST_DURATION])
counts = st.sampled_from([0, 1, 3, LARGEST_COUNT])
shares = counts | st.sampled_from(["0%", "1%", "100%"])
step_lists = st.lists(
    st.sampled_from(["RestartWorkload", "ResetGPU", "RebootNode", "Quarantine"]), unique=True, min_size=1
)


def some(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def every_field_of(model, **special):
    """Each duration and each count of the model, so that a new one is drawn too."""
    schema = model.model_json_schema(by_alias=True)["properties"]
    drawn = {name: durations if field.get("pattern") == DURATION_PATTERN else counts for name, field in schema.items()}
    return some(**drawn | special)


policies = some(
    mode=st.sampled_from(["Approve", "Enforce", "Enforce"]),
    suspend=st.sampled_from([False, False, True]),
    budget=some(
        **dict.fromkeys(("maxRepairing", "maxCordoned", "maxQuarantined", "maxRepairsPerHour"), shares),
        maxFailuresInARow=st.sampled_from([1, LARGEST_COUNT]),
    ),
    rules=st.lists(some(steps=step_lists, severity=st.sampled_from(["Critical", "Degraded"])), max_size=1),
    drain=every_field_of(
        Drain,
        slurmFinishWithin=durations,
        onTimeout=st.sampled_from(["Wait", "Quarantine", "DeletePodsOnFaultyGPU", "DeletePods"]),
    ),
    timers=every_field_of(Timers, deadlockAfter=durations, idleAfter=durations),
    limits=every_field_of(Limits, hardwareEpisodes=st.sampled_from([2, LARGEST_COUNT])),
    maintenanceWindows=st.lists(
        st.fixed_dictionaries(
            {
                "schedule": st.sampled_from(["* * * * *", "0 3 * * *", "0 0 29 2 *"]),
                "duration": durations,
                "steps": step_lists,
            }
        ),
        max_size=1,
    ),
)
pods = st.sampled_from([{}, {"protected": True}, {"unkillable": True}, {"grace": timedelta(days=400)}, {"owner": None}])
troubles = st.lists(
    st.tuples(st.sampled_from(CURES), pods, st.sampled_from([True, True, False])), min_size=1, max_size=2
)


def open_and_silent(world):
    statuses = {name: world.status(name) for name in world.boxes if world.records(name)}
    still_open = (name for name, status in statuses.items() if status["phase"] not in ("Succeeded", "Cancelled"))
    return [name for name in still_open if not needs_person(world, name)]


@pytest.mark.promise(11)
@settings(
    max_examples=RUNS or 40,
    derandomize=not RUNS,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(policies, troubles)
@example({"timers": {"settle": LARGEST_DURATION}}, [("ResetGPU", {}, True)])
@example({"budget": {"maxRepairing": 0}, "timers": {"waiting": LARGEST_DURATION}}, [("ResetGPU", {}, True)])
def test_no_wait_is_both_endless_and_silent(policy, trouble):
    world = World(nodes=2, **policy)
    for name, (cure, pod, agent_alive) in zip(world.boxes, trouble, strict=False):
        world.boxes[name].pods = [Pod("victim", GPUS[0], **pod), Pod("bystander", GPUS[1], owner="Job/other")]
        world.fault(name, cure=cure)
        world.boxes[name].agent_alive = agent_alive
    world.run(minutes=2, rounds=8)
    # Each of the four steps may take its turn, on one node after the other.
    for _ in range(10):
        if not open_and_silent(world):
            return
        world.run(minutes=9 * 24 * 60, rounds=4)
    assert {name: world.status(name).get("waiting") for name in open_and_silent(world)} == {}
