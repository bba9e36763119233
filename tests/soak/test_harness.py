"""The soak's own machinery, where a mistake would cost a long run its verdict."""

import asyncio
from types import SimpleNamespace

import pytest

from gpumend.kube.client import ApiError
from tests.cluster import RULES
from tests.soak import stage
from tests.soak.checks.nodes import a_refused_write_shows_on_the_node
from tests.soak.history import History
from tests.soak.run import Refusal

BACK_OFF = [0.02 * (2**n - 1) for n in range(10)]


@pytest.mark.parametrize(
    ("times", "must_show"), [(BACK_OFF, True), (BACK_OFF[:8] + [8 + at for at in BACK_OFF[:6]], False)]
)
def test_only_an_unbroken_run_of_refusals_must_show(times, must_show):
    run = SimpleNamespace(in_order=lambda _: [], refusals=[Refusal("gpu-0", 0, 1, [(1, at) for at in times])])
    assert bool(list(a_refused_write_shows_on_the_node(run))) == must_show


def test_a_wait_that_runs_out_says_what_it_waited_for(monkeypatch):
    monkeypatch.setattr(stage, "PATIENCE", 0)
    waiting = stage.Stage(None, History(None), 1, 1, 1, print).until("gpu-0 is well", lambda: False, ["gpu-0"])
    with pytest.raises(stage.GaveUp, match="until gpu-0 is well; gpu-0 has the faults"):
        asyncio.run(waiting)


class ExpiringApi:
    """Its first watch has expired, and its second ends the test."""

    def __init__(self, *listings):
        self._listings = list(listings)

    async def request(self, *_, **__):
        items = [{"metadata": {"name": name, "uid": name, "resourceVersion": "1"}} for name in self._listings.pop(0)]
        return {"metadata": {"resourceVersion": "2"}, "items": items}

    async def watch(self, *_):
        yield {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "3"}}}
        raise ApiError(410, "too old") if self._listings else EOFError


@pytest.mark.parametrize(("later", "gaps"), [("ab", 0), ("a", 1), ("abc", 1)])
def test_an_expired_watch_is_a_gap_only_if_something_changed(later, gaps):
    history = History(ExpiringApi("ab", later))
    with pytest.raises(EOFError):
        asyncio.run(history.follow(RULES))
    assert (len(history.gaps), sorted(name for _, name in history.latest)) == (gaps, list(later))
