"""A stuck GPU with no pod is left alone only for as long as a job's restart can explain it."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api.incident import IncidentStatus, Restart
from gpumend.plan.job.leftovers import EmptyGpu, may_be_leftover


def at(seconds):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)


def restart(began, ended=None):
    return IncidentStatus(
        restart=Restart(started_at=at(began), created_before=at(began)), finished_at=ended and at(ended)
    )


CASES = {
    "no job is near": (False, [IncidentStatus()], 101, True, False),
    "a job's pod has just left": (True, [], 129, True, True),
    "that pod left 30 seconds ago": (True, [restart(90)], 130, True, False),
    "that pod left, and there is no agent": (True, [], 9999, False, True),
    "an earlier operator's restart goes on": (False, [restart(90)], 129, True, True),
    "that restart is blocked": (False, [restart(90)], 130, True, False),
    "that restart has just ended": (False, [restart(60, 80)], 109, True, True),
    "that restart ended 30 seconds ago": (False, [restart(60, 80)], 110, True, False),
    "that restart ended, and there is no agent": (False, [restart(60, 80)], 9999, False, True),
    "a restart began before the fault": (False, [restart(-1)], 101, True, False),
    "a restart began when the GPU was empty already": (False, [restart(101)], 102, True, False),
    "the same with no agent": (False, [restart(101)], 102, False, False),
}


@pytest.mark.parametrize(("had_member", "incidents", "now", "agent", "expected"), CASES.values(), ids=CASES)
def test_a_gpu_that_is_stuck_from_second_0_and_empty_from_second_100(had_member, incidents, now, agent, expected):
    gpu = EmptyGpu(stuck_since=at(0), empty_since=at(100), had_member=had_member)
    assert may_be_leftover(gpu, incidents, at(now), agent_answers=agent) is expected
