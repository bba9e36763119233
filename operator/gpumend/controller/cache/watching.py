"""The watches that keep the Fleet up to date: kopf's, and an informer for each other collection."""

import asyncio
import time
from collections.abc import Callable

from gpumend.api import keys
from gpumend.controller import permissions
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.cache.kopf_runner import run_kopf
from gpumend.kube.client import Api, ApiError
from gpumend.kube.dra import Served, discover, slices_of
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, POLICIES, REMEDIATIONS, Collection

WATCH_SECONDS = 10
"""Short watches are how a connection that stalls without a word gets noticed."""
LONGEST_LISTING = 120


def watched(namespace: str) -> tuple[Collection, ...]:
    return POLICIES, CONFIG_MAPS.within(namespace), NODES, HEALTHS, REMEDIATIONS, MAINTENANCES


def _field_selector(collection: Collection) -> str:
    return f"metadata.name={keys.PAUSE_CONFIG_MAP}" if collection.plural == CONFIG_MAPS.plural else ""


class FleetWatches:
    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        self._states = {
            collection: api.watch_state(collection, WATCH_SECONDS, self._changed)
            for collection in watched(fleet.namespace)
        }
        self.synced = asyncio.Event()
        """Set while every collection has been listed and its watch works."""
        self.outages = 0
        self._unsynced_since = time.monotonic()

    def _changed(self) -> None:
        if all(state.synced for state in self._states.values()):
            self.synced.set()
        elif self.synced.is_set():
            self.synced.clear()
            self.outages += 1
            self._unsynced_since = time.monotonic()

    @property
    def unsynced_seconds(self) -> float:
        return 0.0 if self.synced.is_set() else time.monotonic() - self._unsynced_since

    async def run(self, take_signals: Callable[[], None]) -> None:
        """Watches for ever. `take_signals` puts back the process's signal handlers, which kopf replaces."""
        async with asyncio.TaskGroup() as tasks:
            for collection, state in self._states.items():
                if collection is HEALTHS:
                    tasks.create_task(run_kopf(self._api.transport, self._fleet, state, take_signals))
                else:
                    store = self._fleet.stores[collection.plural]
                    tasks.create_task(
                        self._api.feed(collection, store, fields=_field_selector(collection), state=state)
                    )

    async def resync(self) -> None:
        """Compares the Fleet with what exists, cheaply and by name, in case a watch lost an event without failing."""
        for collection in self._states:
            await self.synced.wait()
            listed = await self._api.names(collection, fields=_field_selector(collection))
            for name in listed ^ self._fleet.stores[collection.plural].versions.keys():
                await self._fleet.reread(self._api, collection, name)


class DraWatches:
    """Watches what the cluster serves of DRA, and looks now and then whether that or the operator's rights changed."""

    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        self._feeds: list[asyncio.Task[None]] = []
        self._in_use: tuple[Served, bool] | None = None

    async def _readable(self, where: Collection | None) -> bool:
        try:
            return where is not None and bool(await self._api.request("GET", where.path(), params={"limit": "1"}))
        except ApiError as error:
            if error.status != 403:
                raise
            return False

    async def follow(self) -> None:
        """Starts the watches that are missing. It returns when everything has been listed."""
        api, cache, served = self._api, self._fleet.dra, await discover(self._api)
        has_slices, has_rules = await asyncio.gather(*map(self._readable, served))
        may_taint = has_rules and not await permissions.denied(api, self._fleet.namespace, "deviceTaints")
        wanted = served if has_slices else served._replace(slices=None), may_taint
        if wanted == self._in_use:
            return
        self.stop()
        watched = [(wanted[0].slices, cache.slices.store, slices_of())]
        watched += [(served.rules, cache.rules.store, "")] if may_taint else []
        states = []
        for where, store, fields in watched:
            if where:
                states.append(state := api.watch_state(where, WATCH_SECONDS))
                self._feeds.append(asyncio.create_task(api.feed(where, store, fields=fields, state=state)))
        async with asyncio.timeout(LONGEST_LISTING):
            while not all(state.synced for state in states):
                await asyncio.sleep(0.02)
        cache.use(wanted[0], may_taint=may_taint)
        self._in_use = wanted
        self._fleet.touch_all()

    def stop(self) -> None:
        self._in_use = None
        while self._feeds:
            self._feeds.pop().cancel()
