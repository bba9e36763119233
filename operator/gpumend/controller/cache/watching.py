"""kopf's part: raw events into the Fleet.

Only `on.event` is used. kopf's indexes do not start up at thousands of objects, and its timers and change handlers
write finalizers and annotations, which on a Node would let a dead operator block the node's deletion.
"""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, cast

import aiohttp
import kopf

from gpumend.api import keys
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.cache.kopf_session import SERVER, KopfSession
from gpumend.controller.cache.reflector import Reflectors
from gpumend.kube.client import Api
from gpumend.kube.login import Credentials
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, POLICIES, REMEDIATIONS, Collection

log = logging.getLogger(__name__)


def watched(namespace: str) -> tuple[Collection, ...]:
    return POLICIES, CONFIG_MAPS.within(namespace), NODES, HEALTHS, REMEDIATIONS, MAINTENANCES


class _NoDiffs(kopf.DiffBaseStorage):
    """Turns off kopf's diffs. They copy every object twice, and no `on.event` handler is given them."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.queueing.idle_timeout = 0.1
    settings.queueing.worker_limit = None
    settings.watching.inactivity_timeout = 3600  # The reflectors have deadlines of their own.
    return settings


async def deliver_events(api: Api, fleet: Fleet, reflectors: Reflectors, stopping: Callable[[], object]) -> None:
    """Runs kopf until SIGTERM or SIGINT. `stopping` is called as soon as the watches have ended."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        session = cast(aiohttp.ClientSession, KopfSession(api, reflectors))
        return kopf.AiohttpSession(server=SERVER, aiohttp_session=session)

    @kopf.on.cleanup(registry=registry)
    async def clean_up(**_: Any) -> None:
        stopping()

    def feed(where: Collection) -> Any:
        async def handle(event: Any, **_: Any) -> None:
            body = event["object"]
            fleet.put(where, body["metadata"]["name"], None if event["type"] == "DELETED" else body)

        return handle

    for where in watched(fleet.namespace):
        group, _, version = where.api_version.rpartition("/")
        kopf.on.event(group, version, where.plural, id=where.plural, registry=registry)(feed(where))
    await kopf.operator(
        registry=registry,
        settings=_settings(),
        standalone=True,
        namespaces=[fleet.namespace],
        identity=cast(Any, keys.APP_NAME),  # Or kopf looks up the user's name, and a pod's user may have none.
    )


async def watch(fleet: Fleet, login: Callable[[], Credentials]) -> None:
    """Keeps the Fleet up to date over a connection of its own, until SIGTERM or SIGINT."""
    async with Api(login) as api:
        await deliver_events(api, fleet, Reflectors(api, fleet, watched(fleet.namespace)), lambda: None)


async def catch_up(api: Api, fleet: Fleet) -> None:
    """Returns once the Fleet has every object that exists now, and none that does not.

    A cheap check by name, in case a watch has lost an event without failing.
    """
    for where in watched(fleet.namespace):
        before = fleet.names(where)
        listed = await api.names(where)
        if where.plural == CONFIG_MAPS.plural:
            listed &= {keys.PAUSE_CONFIG_MAP}
        for name in before - listed:
            await fleet.reread(api, where, name)
        idle = 0
        while (missing := listed - fleet.names(where)) and idle < 20:
            await asyncio.sleep(0.1)
            idle = idle + 1 if listed - fleet.names(where) == missing else 0
        for name in missing:  # Deleted since the listing, most likely.
            if name not in fleet.names(where):
                await fleet.reread(api, where, name)
