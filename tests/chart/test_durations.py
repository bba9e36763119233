"""The commands, the resources and the chart take the same durations."""

import json
from datetime import UTC, datetime, timedelta

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st

from gpumend.api import keys
from gpumend.api.base import span
from gpumend.api.policy import Timers
from gpumend.api.vocabulary import DURATION_PATTERN
from gpumend.cli import durations
from gpumend.kube.client import ApiError
from gpumend.kube.resources import POLICIES
from tests.chart.helm import CHART, call, render, template

TEN_YEARS = 3653 * 86400
VALID = {
    "10800s": 10800,
    "10080m": 604800,
    "1h30m": 5400,
    "9999d" * 4: 4 * 9999 * 86400,
    **{f"{TEN_YEARS // size}{unit}": TEN_YEARS for unit, size in {"d": 86400, "h": 3600, "m": 60, "s": 1}.items()},
    f"{TEN_YEARS}000ms": TEN_YEARS,
}
INVALID = ["10000d", "1000000000s", "9" * 400 + "s", "-5s", "5y"]


def store(plane, duration):
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuRemediationPolicy", "metadata": {"name": "durations"}}
    body["spec"] = {"timers": {"stuckAfter": duration}}
    return call(plane, lambda api: api.request("POST", POLICIES.path(), body, params={"dryRun": "All"}))


@pytest.mark.parametrize("duration", VALID)
def test_a_valid_duration_is_taken_everywhere(installed, duration):
    assert durations.seconds(duration, "--flag") == VALID[duration]
    timers = Timers.model_validate(store(installed, duration)["spec"]["timers"])
    assert span(timers.stuck_after).total_seconds() == VALID[duration]
    assert duration in str(render(f"--set-string=agent.stuckAfter={duration}")["DaemonSet/gpumend-agent"])


@pytest.mark.parametrize("duration", INVALID, ids=lambda duration: duration[:12])
def test_an_invalid_duration_is_refused_everywhere(installed, duration):
    with pytest.raises(typer.BadParameter, match="up to ten years"):
        durations.seconds(duration, "--flag")
    with pytest.raises(ApiError, match=r"spec\.timers\.stuckAfter"):
        store(installed, duration)
    assert "stuckAfter" in template(f"--set-string=agent.stuckAfter={duration}").stderr


@pytest.mark.parametrize(("text", "seconds"), [("10800", 10800), ("1.5", 1.5)])
def test_a_flag_takes_a_bare_number_of_seconds(text, seconds):
    assert durations.seconds(text, "--flag") == span(durations.spelled(text, "--flag")).total_seconds() == seconds


def test_the_chart_has_the_pattern_of_the_resources():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["definitions"]["duration"]["pattern"] == DURATION_PATTERN


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.from_regex(DURATION_PATTERN, fullmatch=True).map(lambda text: text.translate(dict.fromkeys(b"012345678", "9")))
)
def test_no_duration_is_too_long_for_a_resource_or_for_a_date(duration):
    length, now = span(Timers(stuck_after=duration).stuck_after), datetime.now(UTC)
    assert length < timedelta(days=127 * 365.25)
    assert now - 10 * length < now < now + 10 * length
