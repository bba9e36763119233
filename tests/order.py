"""Which tests a worker of `make test` gets together, and which go first."""

import pytest

SLOWEST = (
    "tests/loop/test_sandbox.py",
    "tests/sandbox/test_tutorial.py",
    "tests/loop/test_refusals.py",
    "tests/sandbox/test_break.py",
    "tests/loop/test_crashes.py",
    "tests/jobs/test_hangs.py",
    "tests/soak/test_soak.py",
    "tests/cli/test_cleanup.py",
    "tests/cli/test_truthful.py",
    "tests/plan/test_model.py",
)
"""If one of these came last, the other workers would wait for it."""


def _file(item):
    return item.nodeid.partition("::")[0]


def _group(item):
    """A file stays together. So do the tests of a control plane that several files share, so that it starts once."""
    if "idle_cluster" in item.fixturenames:
        return "idle_cluster"
    return "tests/agent" if _file(item).startswith("tests/agent/") else _file(item)


def spread_over_workers(items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
    items.sort(key=lambda item: SLOWEST.index(_file(item)) if _file(item) in SLOWEST else len(SLOWEST))
