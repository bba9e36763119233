"""The agent's Lease. It says that the GpuHealth is up to date, and which of two agents on one node writes it.

Each start adds one to `leaseTransitions`. An agent that sees a higher number than its own has been superseded.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from gpumend.agent.retry import retry
from gpumend.api.base import Json
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import LEASES, NODES

log = logging.getLogger(__name__)

LEASE_RENEWALS = 3
"""The agent counts as silent after missing this many."""
EXPIRE_AFTER = 15.0
"""Seconds of failing to publish. With a request's deadline and the pause between tries, it stays within a minute."""
_SHORTEST_DURATION = 1
_TAKEOVER_MANAGER = "gpumend-agent-takeover"
"""Readers take the time of the agent's own managedFields entry for that of the last renewal."""


class Superseded(Exception):
    """A newer agent runs on this node."""


async def node_owner(api: Api, node: str) -> list[Json]:
    """The owner references of an object that is deleted with the Node."""
    body = await api.request("GET", NODES.path(node))
    return [{"apiVersion": "v1", "kind": "Node", "name": node, "uid": body["metadata"]["uid"]}]


def _spec(lease: Json | None) -> Json:
    return (lease or {}).get("spec") or {}


class AgentLease:
    def __init__(self, api: Api, node: str, namespace: str, interval: float, clock: Callable[[], datetime]) -> None:
        self._api, self._node, self._interval, self._clock = api, node, interval, clock
        self._leases = LEASES.within(namespace)
        self._duration = max(_SHORTEST_DURATION, round(interval * LEASE_RENEWALS))
        self._transitions = 0
        self._writing = asyncio.Lock()
        self._renew_now = asyncio.Event()
        self._publishing = False
        self._failing_since: float | None = None

    def _renewal(self, duration: int) -> Json:
        return {"holderIdentity": self._node, "leaseDurationSeconds": duration, "renewTime": micro_time(self._clock())}

    async def _create(self) -> None:
        meta = {"name": self._node, "ownerReferences": await node_owner(self._api, self._node)}
        spec = {**self._renewal(self._duration), "leaseTransitions": self._transitions}
        await self._api.create(self._leases, {"metadata": meta, "spec": spec})

    def _observe(self, lease: Json | None) -> None:
        if lease is None:
            return
        transitions = _spec(lease).get("leaseTransitions", 0)
        if transitions > self._transitions:
            raise Superseded
        self._transitions = transitions  # It is lower after etcd was restored from a backup.

    async def acquire(self) -> bool:
        """Takes over from any earlier agent, and returns whether there was one.

        This is no renewal, or an agent that crashes at every start would look alive.
        """
        lease = await self._api.get(self._leases, self._node)
        if lease is None:
            await self._create()
            return False
        self._transitions = _spec(lease).get("leaseTransitions", 0) + 1
        await self._api.request(
            "PATCH",
            self._leases.path(self._node),
            {
                "metadata": {"resourceVersion": lease["metadata"]["resourceVersion"]},
                "spec": {"leaseTransitions": self._transitions},
            },
            params={"fieldManager": _TAKEOVER_MANAGER},
            content_type="application/merge-patch+json",
        )
        return True

    async def check(self) -> Json | None:
        """Reads the Lease. Raises Superseded if a newer agent has it."""
        lease = await self._api.get(self._leases, self._node)
        self._observe(lease)
        return lease

    async def _renew(self) -> None:
        async with self._writing:
            if not self._publishing:
                return
            try:
                self._observe(await self._api.patch(self._leases, self._node, {"spec": self._renewal(self._duration)}))
            except ApiError as error:
                if error.status != 404:
                    raise
                await self._create()

    def renew_soon(self) -> None:
        self._renew_now.set()

    async def keep_renewing(self) -> None:
        """Renews the Lease for as long as the status can be published."""
        while True:
            self._renew_now.clear()
            await retry(self._node, self._renew)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._interval):
                    await self._renew_now.wait()

    def published(self) -> None:
        """Notes that the stored status is up to date."""
        if not self._publishing:
            self.renew_soon()
        self._publishing, self._failing_since = True, None

    async def publish_failed(self) -> None:
        """Notes a failed attempt, and expires the Lease once they have gone on for too long."""
        if self._failing_since is None:
            self._failing_since = time.monotonic()
        elif time.monotonic() - self._failing_since >= min(EXPIRE_AFTER, self._interval):
            await self.expire()

    async def expire(self) -> None:
        """Stops renewing, and cuts the Lease short so that health is Unknown now. Without an API server it runs out."""
        self._publishing = False
        with suppress(ApiError):
            async with self._writing:
                lease = await self.check()
                if lease and _spec(lease).get("leaseDurationSeconds") != _SHORTEST_DURATION:
                    log.error("%s: the GpuHealth cannot be kept up to date, so the Lease is given up", self._node)
                    await self._api.patch(self._leases, self._node, {"spec": self._renewal(_SHORTEST_DURATION)})

    async def wait_until_abandoned(self) -> None:
        """Returns once the agent that has the Lease has not renewed it for its whole duration."""
        self._publishing, self._failing_since = False, None
        renewed, seen_at = None, time.monotonic()
        while True:
            lease = await retry(self._node, lambda: self._api.get(self._leases, self._node))
            if _spec(lease).get("renewTime") != renewed:
                renewed, seen_at = _spec(lease).get("renewTime"), time.monotonic()
            elif time.monotonic() - seen_at >= self._duration:
                return
            await asyncio.sleep(self._interval / LEASE_RENEWALS)
