"""kopf's part: raw events into the Fleet.

Only `on.event` is used. kopf's indexes do not start up at thousands of objects, and its timers and change handlers
write finalizers and annotations, which on a Node would let a dead operator block the node's deletion.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable
from typing import Any

import kopf

from gpumend.api import keys
from gpumend.controller.fleet import Fleet
from gpumend.kube.client import Api
from gpumend.kube.login import Credentials
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, NODES, POLICIES, REMEDIATIONS, Collection

log = logging.getLogger(__name__)


def watched(namespace: str) -> tuple[Collection, ...]:
    return POLICIES, CONFIG_MAPS.within(namespace), NODES, HEALTHS, REMEDIATIONS


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf copies every object twice over to work out a diff, which no `on.event` handler is given."""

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
    settings.watching.chunk_size = 500
    # Short watches are how a connection that stalls without a word gets noticed.
    settings.watching.server_timeout = 10
    settings.watching.client_timeout = 15
    settings.networking.error_backoffs = itertools.repeat(1)
    return settings


def _connection(who: Credentials) -> kopf.ConnectionInfo:
    scheme, _, token = (who.authorization or "").partition(" ")
    return kopf.ConnectionInfo(
        server=who.server,
        ca_path=who.ca_file,
        insecure=who.insecure,
        scheme=scheme or None,
        token=token or None,
        certificate_path=who.certificate_file,
        private_key_path=who.key_file,
        proxy_url=who.proxy,
    )


async def watch(fleet: Fleet, login: Callable[[], Credentials]) -> None:
    """Until SIGTERM or SIGINT."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        return _connection(await asyncio.to_thread(login))

    def feed(where: Collection) -> Any:
        async def handle(event: Any, **_: Any) -> None:
            body = event["object"]
            fleet.put(where, body["metadata"]["name"], None if event["type"] == "DELETED" else body)

        return handle

    for where in watched(fleet.namespace):
        group, _, version = where.api_version.rpartition("/")
        kopf.on.event(group, version, where.plural, id=where.plural, registry=registry)(feed(where))
    await kopf.operator(registry=registry, settings=_settings(), standalone=True, namespaces=[fleet.namespace])


async def catch_up(api: Api, fleet: Fleet) -> None:
    """Returns once the Fleet has every object that exists now, and none that does not.

    kopf does not say when its first listing is over, nor report a deletion that fell between two of its listings.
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
