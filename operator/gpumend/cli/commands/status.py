"""`status`, once or kept up to date."""

import asyncio
import time
from functools import partial
from typing import NoReturn

from gpumend.cli.options import Output
from gpumend.cli.problems import explain_error
from gpumend.cli.reads.cluster import read_all_but_healthy
from gpumend.cli.session import Session
from gpumend.cli.views.screen import Screen
from gpumend.cli.views.status import FleetStatus, render, summarize
from gpumend.kube.client import ApiError

WATCH_SECONDS = 2.0


async def read_status(session: Session) -> FleetStatus:
    return summarize(await read_all_but_healthy(session))


async def watch(session: Session, *, everything: bool) -> NoReturn:
    """Redraws the status in a terminal. Elsewhere it prints it again whenever something has changed."""
    last: FleetStatus | None = None
    while True:
        began, screen = time.monotonic(), Screen()
        live = screen.console.is_terminal and session.flags.output is Output.TEXT
        try:
            status = await read_status(session)
        except ApiError as error:
            if last is None:
                raise
            session.tell(f"error: {explain_error(error)} Trying again.")
        else:
            if live:
                render(status, screen, everything=everything)
                screen.redraw(f"{status.time:%H:%M:%S} UTC. Ctrl-C ends it.")
            elif last is None or status != last.replace(time=status.time):
                if session.flags.output is not Output.JSON:
                    print(f"--- # {status.time:%H:%M:%S} UTC", flush=True)
                session.show(status, partial(render, everything=everything))
            last = status
        await asyncio.sleep(max(WATCH_SECONDS, 5 * (time.monotonic() - began)))  # A large fleet is read less often.
