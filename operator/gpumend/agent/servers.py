"""Asks a server that stands still for its pages, with GET on the fixed paths of the table of known servers."""

import asyncio
from collections.abc import Callable

from gpumend.detect.servers.kinds import LLAMA_CPP, METRICS_PATH, SLEEP_PATH
from gpumend.detect.servers.pages import Failure, read_flag, read_metrics
from gpumend.detect.servers.watch import Answer, ServerWatch
from gpumend.node.host import ServerPort


async def _ask(port: ServerPort, watch: ServerWatch, seconds: float) -> Answer:
    kind = None
    if LLAMA_CPP in watch.kinds and watch.kind in (None, LLAMA_CPP):
        page = await port.get(SLEEP_PATH, seconds)
        if page is Failure.NOT_HTTP:
            return Answer(failure=page)
        sleeps = read_flag(page, "is_sleeping")
        kind = None if sleeps is None else LLAMA_CPP
        if sleeps:
            return Answer(kind=kind, paused=True)
    page = await port.get(METRICS_PATH, seconds)
    if isinstance(page, Failure):
        return Answer(failure=page, kind=kind)
    metrics = await asyncio.to_thread(read_metrics, page, watch.kinds)
    if metrics is None or metrics.kind.pause_path is None or watch.can_pause is False:
        return Answer(metrics, kind=kind)
    page = await port.get(metrics.kind.pause_path, seconds)
    paused = read_flag(page, "is_paused")
    can_pause = None if page in (Failure.SILENT, Failure.OTHER, Failure.LOADING) else paused is not None
    return Answer(metrics, paused=bool(paused), can_pause=can_pause)


async def look(port: ServerPort, watch: ServerWatch, uptime: Callable[[], float], *, always: bool = False) -> None:
    """Asks the port if that is due, or `always`, and tells its watch."""
    if watch.has_given_up:
        return
    connections, t = await port.connections(), uptime()
    if always or watch.is_due(t, connections):
        if path := watch.take_prompt(t):
            await port.get(path, watch.answer_within)
        watch.feed(t, await _ask(port, watch, watch.answer_within), connections)
