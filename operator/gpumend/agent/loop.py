"""The loop between a Host and its GpuHealth."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime
from typing import TypeVar

import gpumend
from gpumend.agent import orders, report
from gpumend.agent.monitor import Monitor, Pace
from gpumend.api import health, keys
from gpumend.api.base import Json
from gpumend.api.health import Answer, GpuHealth, HealthStatus, Order, read_health
from gpumend.api.vocabulary import Action, Feature, OrderState
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import HEALTHS, LEASES, NODES
from gpumend.node.host import Host

log = logging.getLogger(__name__)
T = TypeVar("T")

LEASE_RENEWALS = 3
"""The agent counts as silent after missing this many."""


class Agent:
    def __init__(
        self, api: Api, host: Host, *, node: str, namespace: str, allowed: frozenset[Action], pace: Pace | None = None
    ) -> None:
        self._api, self._host, self._pace = api, host, pace or Pace()
        self._leases = LEASES.within(namespace)
        self._allowed = allowed | {Action.VERIFY} if allowed else allowed
        self._dirty, self._ordered = asyncio.Event(), asyncio.Event()
        self._writing = asyncio.Lock()
        self._last_write = float("-inf")
        self._raw: Json | None = None
        self._unreadable: list[str] = []
        self._answer: Answer | None = None
        self.node = node
        self.stored: GpuHealth | None = None
        self.monitor: Monitor | None = None

    async def run(self) -> None:
        """Until cancelled. The API server may be away at any time."""
        ran_before = not await self._persist(self._renew_lease)
        self._observe(await self._persist(lambda: self._api.get(HEALTHS, self.node)))
        stored = self.stored.status if self.stored else HealthStatus()
        self._answer = orders.after_restart(stored.order, self._host)
        monitor = self.monitor = Monitor(
            self._host, self._pace, stored, self._dirty.set, lost=ran_before and not stored.agent
        )
        self._observe(self._raw)
        async with asyncio.TaskGroup() as tasks:
            for job in (
                monitor.follow_log,
                monitor.keep_probing,
                monitor.keep_mapping_pods,
                self._keep_lease,
                self._watch,
            ):
                tasks.create_task(job())
            tasks.create_task(self._keep_publishing(monitor))
            tasks.create_task(self._take_orders(monitor))

    async def _persist(self, call: Callable[[], Awaitable[T]]) -> T:
        delay = 0.1
        while True:
            try:
                return await call()
            except ApiError as error:
                log.log(logging.DEBUG if error.status == 409 else logging.WARNING, "%s: %s", self.node, error)
                await asyncio.sleep(delay)
                delay = min(delay * 1.5, 10)

    async def _owner(self) -> list[Json]:
        node = await self._api.request("GET", NODES.path(self.node))
        return [{"apiVersion": "v1", "kind": "Node", "name": self.node, "uid": node["metadata"]["uid"]}]

    async def _renew_lease(self) -> bool:
        """Whether it had to be created."""
        duration = max(1, round(self._pace.lease * LEASE_RENEWALS))
        spec = {
            "holderIdentity": self.node,
            "leaseDurationSeconds": duration,
            "renewTime": micro_time(datetime.now(UTC)),
        }
        try:
            await self._api.patch(self._leases, self.node, {"spec": spec})
        except ApiError as error:
            if error.status != 404:
                raise
            meta = {"name": self.node, "ownerReferences": await self._owner()}
            await self._api.create(self._leases, {"metadata": meta, "spec": spec})
            return True
        return False

    async def _keep_lease(self) -> None:
        while True:
            await asyncio.sleep(self._pace.lease)
            await self._persist(self._renew_lease)

    def _observe(self, raw: Json | None) -> None:
        if (
            raw
            and self._raw
            and int(raw["metadata"]["resourceVersion"]) < int(self._raw["metadata"]["resourceVersion"])
        ):
            return  # The watch is behind our own write.
        self._raw = raw
        self.stored, self._unreadable = read_health(raw) if raw else (None, [])
        if self.stored and self.monitor:
            self.monitor.let_go = self.stored.spec.let_go
            self.monitor.was_released(self.stored.spec.fence.faults if self.stored.spec.fence else ())
        self._dirty.set()
        self._ordered.set()

    async def _watch(self) -> None:
        async with aclosing(self._api.changes(HEALTHS, fields=f"metadata.name={self.node}")) as changes:
            async for changed in changes:
                current = next(filter(None, changed.values()), None)
                if current or (self.stored and self.stored.metadata.uid in changed):
                    self._observe(current)

    async def _create(self) -> None:
        meta = {"name": self.node, "ownerReferences": await self._owner()}
        self._observe(
            await self._api.create(HEALTHS, {"apiVersion": keys.API_VERSION, "kind": GpuHealth.KIND, "metadata": meta})
        )
        await self._renew_lease()  # If the Node was deleted, the Lease went with it.

    async def _publish(self, monitor: Monitor, answer: Answer | None) -> float | None:
        """One conditional write, if one is due; or else the seconds until it is. Call with `_writing` held."""
        try:
            if self._raw is None or self.stored is None:
                await self._create()
                return 0
            own = HealthStatus(
                boot_id=monitor.boot_id,
                gpus=monitor.gpus,
                faults=monitor.faults.current(),
                order=answer,
                driver=monitor.driver,
                agent=health.Agent(
                    version=gpumend.__version__,
                    actions=sorted(self._allowed),
                    features=[Feature.SHARED_VERDICT],
                    simulated=self._host.simulated,
                ),
                log_position=monitor.position,
            )
            wanted = report.complete(own, self.stored, monitor.usage, datetime.now(UTC), self._unreadable)
            patience = report.patience(self.stored.status, wanted)
            if patience is None:
                return None
            if (wait := self._last_write + patience - time.monotonic()) > 0:
                return wait
            patch = report.patch(self._raw.get("status") or {}, self.stored.status, wanted)
            version = self.stored.metadata.resource_version
            self._observe(await self._api.patch(HEALTHS, self.node, patch, subresource="status", if_version=version))
            self._last_write = time.monotonic()
            return None
        except ApiError as error:
            if error.stale:
                self._observe(await self._api.get(HEALTHS, self.node))
            raise

    async def _keep_publishing(self, monitor: Monitor) -> None:
        async def publish() -> float | None:
            async with self._writing:
                return await self._publish(monitor, self._answer)

        while True:
            self._dirty.clear()
            wait = await self._persist(publish)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._dirty.wait()

    async def _start(self, monitor: Monitor, started: Answer) -> bool:
        """Store `Started` on the very version that holds the order, so that a withdrawn order never runs."""

        async def attempt() -> bool:
            if self.stored and self.stored.status.order and self.stored.status.order.id == started.id:
                return True  # An earlier attempt got through, though its answer did not.
            if not (self.stored and self.stored.spec.order and self.stored.spec.order.id == started.id):
                return False
            await self._publish(monitor, started)
            return True

        async with self._writing:
            if stored := await self._persist(attempt):
                self._answer = started
            return stored

    async def _carry_out(self, order: Order, monitor: Monitor) -> Answer | None:
        if refused := orders.refusal(order, self._allowed, monitor.boot_id, datetime.now(UTC)):
            return refused
        if order.action is Action.VERIFY:  # It changes nothing, so it needs no record of having begun.
            return await orders.verify(order, self._host, monitor, min(self._pace.probe, 1))
        evidence = await self._host.evidence()
        if not await self._start(
            monitor, orders.answer(order, OrderState.STARTED, order.reason).but(evidence=evidence)
        ):
            return None
        log.info("%s: %s %s for %s", self.node, order.action, " ".join(order.gpus), order.reason)
        answer = orders.refusal(order, self._allowed, monitor.boot_id, datetime.now(UTC))
        if answer is None and order.action is Action.RESET_GPU:
            answer = await orders.reset(order, self._host, monitor)
        elif answer is None:
            answer = await orders.reboot(order, self._host)
        return answer and answer.but(evidence=evidence)

    async def _take_orders(self, monitor: Monitor) -> None:
        while True:
            await self._ordered.wait()
            self._ordered.clear()
            order = self.stored.spec.order if self.stored else None
            if order is None or (self._answer and self._answer.id == order.id):
                continue
            if answer := await self._carry_out(order, monitor):
                log.info("%s: %s %s: %s", self.node, order.action, answer.state, answer.message)
                self._answer = answer
                self._dirty.set()
