"""Lists and watches on kopf's behalf, and knows whether they work.

kopf does not tell when a listing is over or a watch has failed, reports no deletion that fell between two listings,
and ends the process at a 401 or at a watch error other than 410. So its requests are answered from here. A listing goes
straight into the Fleet, and a watch's events go to kopf.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable

import aiohttp

from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.client import Api, ApiError, watch_lines
from gpumend.kube.resources import Collection

log = logging.getLogger(__name__)

WATCH_SECONDS = 10
"""Short watches are how a connection that stalls without a word gets noticed."""
TRIAL_SECONDS = 2
SHORTEST_WATCH = 1.0
LONGEST_BACKOFF = 8.0
_LIST_AGAIN = json.dumps({"type": "ERROR", "object": {"code": 410}}).encode() + b"\n"


class Reflector:
    """Keeps one collection of the Fleet up to date."""

    def __init__(self, api: Api, fleet: Fleet, where: Collection, changed: Callable[[], None]) -> None:
        self._api, self._fleet, self._where, self._changed = api, fleet, where, changed
        self.working = False
        """Everything has been listed, and a watch has followed on from there."""
        self._must_list = True
        self._failures = 0
        self._on_trial = False
        """The last watch opened and then failed, so the next one counts only once it brings an event or ends well."""
        self._just_listed = False
        self._response: aiohttp.ClientResponse | None = None

    def _set_working(self, working: bool) -> None:
        working = working and not self._must_list
        if working:
            if self._failures:
                log.info("watch %s: works again", self._where.plural)
            self._failures, self._on_trial = 0, False
        if working != self.working:
            self.working = working
            self._changed()

    def list_again(self) -> None:
        self._must_list = True
        self._set_working(False)
        if self._response:
            self._response.close()

    async def _back_off(self, error: ApiError) -> None:
        self._failures += 1
        self._set_working(False)
        log.warning("watch %s: %s", self._where.plural, error)
        # After an outage etcd may have been restored, and a watch from a version in its future stays silent.
        if self._failures > 1 and error.status != 429:
            self._must_list = True
        await asyncio.sleep(min(0.1 * 2 ** min(self._failures, 10), LONGEST_BACKOFF if error.status else 1))

    async def list(self) -> str:
        """Makes the Fleet hold what exists and nothing else. Returns the version to watch from."""
        self._set_working(False)
        while True:
            self._must_list, self._just_listed = False, True
            try:
                return await self._fleet.relist(self._api, self._where)
            except ApiError as error:
                await self._back_off(error)

    async def watch(self, since: str) -> AsyncIterator[bytes]:
        """The lines of one watch request. The only error among them is 410, at which kopf lists again."""
        try:
            if not self._must_list:
                async for line in self._events(since):
                    yield line
        except ApiError as error:
            if error.status == 410 and not self._just_listed:  # The ordinary end of a watch's history.
                self.list_again()
            elif not self._must_list:
                self._must_list = error.status == 410
                await self._back_off(error)
        if self._must_list:
            yield _LIST_AGAIN

    async def _events(self, since: str) -> AsyncIterator[bytes]:
        seconds = TRIAL_SECONDS if self._on_trial else WATCH_SECONDS
        async with self._api.open_watch(self._where, since, seconds=seconds) as response:
            if self._must_list:
                return
            self._response, opened, empty = response, time.monotonic(), True
            self._set_working(not self._on_trial)
            try:
                async for line in watch_lines(response):
                    empty = self._just_listed = False
                    self._set_working(True)
                    with self._fleet.backlog.delivering():
                        yield line + b"\n"
                if empty and time.monotonic() - opened < SHORTEST_WATCH:
                    raise ApiError(0, "the watch was closed at once")
                self._set_working(True)
            except (ApiError, TimeoutError) as error:
                expired = isinstance(error, ApiError) and error.status == 410
                self._on_trial = self._just_listed or not expired
                raise
            finally:
                self._response = None


class Reflectors:
    """All of the operator's watches."""

    def __init__(self, api: Api, fleet: Fleet, collections: tuple[Collection, ...]) -> None:
        self.by_path = {where.path(): Reflector(api, fleet, where, self._changed) for where in collections}
        self.working = asyncio.Event()
        self.outages = 0
        self._broken_since = time.monotonic()

    def _changed(self) -> None:
        if all(reflector.working for reflector in self.by_path.values()):
            self.working.set()
        elif self.working.is_set():
            self.working.clear()
            self.outages += 1
            self._broken_since = time.monotonic()

    @property
    def broken_for(self) -> float:
        """For how many seconds a watch has not worked."""
        return 0.0 if self.working.is_set() else time.monotonic() - self._broken_since

    def list_again(self) -> None:
        for reflector in self.by_path.values():
            reflector.list_again()
