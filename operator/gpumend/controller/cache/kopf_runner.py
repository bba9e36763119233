"""Runs kopf, which lists and watches the GpuHealths, and makes up for what it gets wrong.

All of that is here, and most of it in a middleware that sees kopf's requests go by:

- It reports no deletion that fell between two listings. The store is told when a listing begins and ends.
- It does not tell whether its cache is synced. That is so when a watch follows on from a listing that has been handled.
- It resumes a watch from its last version after any outage, although etcd may have been restored, and it cannot be
  asked to list again. So it is stopped and started anew.
- It gives up at a watch error other than 410, and at a CRD that is missing for a moment. It is started anew then too.
- It loads credentials again only after a 401, and knows no tls-server-name. Its session comes from our transport.
- It takes the process's signals, and on stopping cancels tasks that are not its own. Only its tasks are run here.

Its dispatch costs 0.2 ms for each object listed, so the other collections have informers. With those on kopf too, the
operator would take two thirds longer to start at 5,000 nodes.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

import aiohttp
import kopf
from pydantic_core import from_json

from gpumend.api import keys
from gpumend.controller.cache import handlers
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.client import PAGE, ApiError
from gpumend.kube.informer import LIST_BEGINS, LIST_ENDS, WatchState
from gpumend.kube.resources import HEALTHS
from gpumend.kube.transport import Transport

REQUEST_SECONDS = 20
WATCH_DEADLINE = 15
MOST_TURNS_TO_HANDLE = 1000
"""Turns of the event loop. kopf needs a few to take an object from its listing to a handler."""


class _NoDiffs(kopf.DiffBaseStorage):
    """Turns off kopf's diffs. They copy every object twice, and no `on.event` handler is given them."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


class _ListPage(aiohttp.ClientResponse):
    """Tells how many objects a page has when kopf parses it, which saves parsing it twice."""

    parsed: Callable[[int], None]

    async def json(self, **_: Any) -> Any:
        page = from_json(await self.read())
        self.parsed(len(page["items"]))
        return page


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.finalizer = f"{keys.GROUP}/never-set"  # Or it removes that of any other kopf operator.
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.queueing.idle_timeout = 0.1
    settings.queueing.worker_limit = None
    settings.watching.chunk_size = PAGE
    settings.watching.client_timeout = WATCH_DEADLINE
    settings.watching.reconnect_backoff = 0
    settings.networking.request_timeout = REQUEST_SECONDS
    settings.networking.error_backoffs = ()
    settings.process.ultimate_exiting_timeout = None  # Or it kills the process some time after it was stopped.
    return settings


class _KopfRun:
    """One start of kopf: its discovery, one listing, and the watches that follow on from that."""

    def __init__(self, transport: Transport, fleet: Fleet, state: WatchState) -> None:
        self._transport, self._fleet, self._state = transport, fleet, state
        self._store, self._fingerprint = fleet.stores[HEALTHS.plural], transport.fingerprint
        self._tasks: set[asyncio.Task[Any]] = set()
        self._listing_began = False
        self._unhandled = 0
        """How many of the listed objects have not reached the handlers yet."""
        self._watch: aiohttp.ClientResponse | None = None

    async def run(self, take_signals: Callable[[], None]) -> None:
        """Raises whatever stops kopf."""
        registry = kopf.OperatorRegistry()
        handlers.register(registry, self._fleet, self._handled)
        async with self._transport.new_session(self._observe) as session:

            @kopf.on.login(registry=registry)
            async def log_in(**_: Any) -> kopf.AiohttpSession:
                return kopf.AiohttpSession(server=self._transport.credentials.server, aiohttp_session=session)

            roots = await kopf.spawn_tasks(
                registry=registry,
                settings=_settings(),
                standalone=True,
                clusterwide=True,
                identity=cast(Any, keys.APP_NAME),  # Or kopf looks up the user's name, and a pod's user may have none.
            )
            take_signals()
            try:
                done: set[asyncio.Task[None]] = set()
                while not done:
                    done, _ = await asyncio.wait(roots, timeout=REQUEST_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                    if not (done or self._listing_began):
                        raise ApiError(404, "the API server's discovery does not have it")
                done.pop().result()
            finally:
                for tasks in (roots, self._tasks):
                    for task in tasks:
                        task.cancel()
                    await asyncio.gather(*tasks, return_exceptions=True)

    def _listed(self, count: int) -> None:
        self._unhandled += count

    def _handled(self, event_type: str | None) -> None:
        self._fleet.backlog.note_event()
        if event_type is None:
            self._unhandled -= 1
        else:
            self._state.succeeded()

    async def _observe(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """The middleware. kopf does not know an ApiError, so one that is raised here stops it."""
        self._tasks.add(cast(asyncio.Task[Any], asyncio.current_task()))  # Its discovery leaves tasks behind.
        await self._transport.renew_credentials()
        if self._transport.fingerprint != self._fingerprint:
            self._state.relist()
        if self._state.must_list:
            raise ApiError(0, "it has to list again")
        if "watch" in request.url.query:
            return await self._open_watch(request, send)
        with self._transport.as_api_errors():
            listing = request.url.name == HEALTHS.plural
            return await (self._list_page(request, send) if listing else send(request))

    async def _list_page(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if "continue" not in request.url.query:
            if self._listing_began:
                raise ApiError(410, "the version is too old") if self._watch else ApiError(0, "the listing broke off")
            self._listing_began = True
            self._store.apply(LIST_BEGINS)
        request.response_class = _ListPage
        response = cast(_ListPage, await send(request))
        response.parsed = self._listed
        return response

    async def _open_watch(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if not self._store.listed:
            for _ in range(MOST_TURNS_TO_HANDLE):
                await asyncio.sleep(0)
                if not self._unhandled:
                    break
            else:
                raise ApiError(500, f"kopf has not handled {self._unhandled} of the listed objects")
            self._store.apply(LIST_ENDS)
        try:
            if last := self._watch:
                self._watch = None
                if not last.content.is_eof():
                    raise ApiError(0, "the watch broke off or stalled")
                self._state.ended()
            request.url = request.url.update_query(timeoutSeconds=self._state.begin_request())
            with self._transport.as_api_errors():
                async with asyncio.timeout(WATCH_DEADLINE - 1):  # kopf would keep its own time-out to itself.
                    self._watch = await send(request)
        except ApiError as error:
            await self._state.back_off(error)
            raise aiohttp.ClientConnectionError from error  # kopf asks again at once.
        self._state.opened(self._watch)
        return self._watch


async def run_kopf(transport: Transport, fleet: Fleet, state: WatchState, take_signals: Callable[[], None]) -> None:
    """Keeps the Fleet's GpuHealths up to date, for ever. `take_signals` puts the process's signal handlers back."""
    for name in ("kopf._core", "kopf._cogs"):  # They log a traceback for each failure that `state` reports.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    while True:
        await transport.renew_credentials()
        state.must_list = False
        try:
            await _KopfRun(transport, fleet, state).run(take_signals)
        except Exception as error:
            await state.back_off(error if isinstance(error, ApiError) else ApiError(500, repr(error)))
        state.relist()
