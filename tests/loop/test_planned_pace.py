"""How soon planned work makes its next move."""

import asyncio
from types import SimpleNamespace

from gpumend.controller import maintenance


def test_a_slow_api_server_does_not_lengthen_the_rest_after_a_pass(monkeypatch):
    planned, rests, sleep = SimpleNamespace(changes=0), [], asyncio.sleep
    reconciler = maintenance.PlannedWorkReconciler(None, SimpleNamespace(planned=planned), lambda: True, print)

    async def rest(seconds):
        rests.append(seconds)
        raise asyncio.CancelledError

    monkeypatch.setattr(reconciler, "reconcile", lambda: sleep(0.3))
    monkeypatch.setattr(reconciler, "_follow_waiting_pods", lambda _: None)
    monkeypatch.setattr(asyncio, "sleep", rest)
    asyncio.run(_until_cancelled(reconciler.run()))
    assert rests[0] < maintenance.SHORTEST_REST + 1


async def _until_cancelled(work):
    await asyncio.wait([asyncio.create_task(work)])
