"""Which scenarios `make test-node` runs, and in what order."""

import pytest

from tests.guest import __main__ as runner
from tests.guest import previous_release


@pytest.fixture(autouse=True)
def everything_is_there(monkeypatch):
    monkeypatch.setattr(runner, "DEVICE_PLUGIN", "nvidia-device-plugin")
    monkeypatch.setattr(previous_release, "why_missing", lambda: None)


@pytest.mark.parametrize(
    ("asked", "run"),
    [
        ("", "install reset withdrawn stalled server rejects reboot forced uninstall upgrade rdma"),
        ("upgrade", "upgrade"),
        ("rdma uninstall", "install rdma uninstall"),
        ("upgrade reset", "install reset uninstall upgrade"),
    ],
)
def test_a_scenario_brings_those_that_it_needs(asked, run):
    assert runner.choose(asked.split()) == (run.split(), {})


def test_what_cannot_run_is_skipped_with_a_reason(monkeypatch):
    monkeypatch.setattr(runner, "DEVICE_PLUGIN", None)
    monkeypatch.setattr(previous_release, "why_missing", lambda: "no history")
    run, skipped = runner.choose([])
    assert run == ["install", "reset", "stalled", "server", "rejects", "reboot", "forced", "rdma", "uninstall"]
    assert skipped == {
        "withdrawn": "nvidia-device-plugin is not on PATH",
        "upgrade": "no history",
    }
