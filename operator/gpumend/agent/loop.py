"""The loop between a Host and its GpuHealth."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection
from contextlib import aclosing, suppress
from datetime import datetime, timedelta
from functools import partial

import gpumend
from gpumend.agent import actions, orders, report
from gpumend.agent.activity import QueryResponder
from gpumend.agent.fault_boots import fault_boots
from gpumend.agent.intervals import Intervals
from gpumend.agent.lease import AgentLease, Superseded, node_owner
from gpumend.agent.load_test import POLL_INTERVAL
from gpumend.agent.monitor import HostMonitor
from gpumend.agent.retry import retry
from gpumend.api import health, keys
from gpumend.api.base import Json
from gpumend.api.health import GpuHealth, HealthStatus, Order, OrderResult, read_health
from gpumend.api.vocabulary import Feature, OrderAction, OrderState
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import HEALTHS
from gpumend.node.host import Host, clock_of, order_lock

log = logging.getLogger(__name__)


class Agent:
    def __init__(
        self,
        api: Api,
        host: Host,
        *,
        node: str,
        namespace: str,
        allowed: frozenset[OrderAction],
        intervals: Intervals | None = None,
        clock: Callable[[], datetime] | None = None,
        checks_off: Collection[str] = (),
    ) -> None:
        """Makes the agent of one node.

        `clock` is the node's, for every time that the agent writes. An order's deadline goes by the API server's.
        """
        self._checks_off = checks_off
        self._api, self._host, self._intervals = api, host, intervals or Intervals()
        self._clock = clock or clock_of(host)
        self._lease = AgentLease(api, node, namespace, self._intervals.lease, self._clock)
        self._allowed = allowed | {OrderAction.VERIFY} if allowed else allowed
        self._status_changed, self._spec_changed = asyncio.Event(), asyncio.Event()
        self._queries = QueryResponder(host, self._status_changed.set, may_connect=bool(allowed))
        self._writing = asyncio.Lock()
        """Held from a read or write of the GpuHealth until its answer is noted, which keeps the answers in order."""
        self._last_write = float("-inf")
        self._raw: Json | None = None
        self._unreadable: list[str] = []
        self._answer: OrderResult | None = None
        self._current_order_id: str | None = None
        """The id of the order that this agent took up last."""
        self.node = node
        self.stored: GpuHealth | None = None
        self.monitor: HostMonitor | None = None

    async def run(self) -> None:
        """Serves the node until cancelled. The API server may be away at any time."""
        while True:
            try:
                await self._serve()
            except* Superseded:
                log.warning("%s: a newer agent runs on this node, so this one stands by", self.node)
            except* Exception:
                with suppress(Superseded):
                    await self._lease.expire()
                raise
            self._observe(None)
            await self._host.let_go()
            await self._lease.wait_until_abandoned()

    async def _serve(self) -> None:
        """Takes over the node, and reports on it until a task fails."""
        self._answer = self._current_order_id = None
        ran_before = await retry(self.node, self._acquire_lease)
        await retry(self.node, self._read_first)
        stored = self.stored.status if self.stored else HealthStatus()
        self._answer = actions.after_restart(stored.order, self._host, self._clock())
        monitor = self.monitor = HostMonitor(
            self._host,
            self._intervals,
            stored,
            self._status_changed.set,
            lost=ran_before and not stored.agent,
            clock=self._clock,
            off=self._checks_off,
        )
        self._observe(self._raw)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(monitor.follow_log())
            tasks.create_task(monitor.keep_probing())
            tasks.create_task(monitor.keep_watching_ranks())
            tasks.create_task(monitor.keep_watching_servers())
            tasks.create_task(monitor.keep_checking())
            tasks.create_task(monitor.keep_mapping_pods())
            tasks.create_task(self._lease.keep_renewing())
            tasks.create_task(self._watch())
            tasks.create_task(self._keep_publishing(monitor))
            tasks.create_task(self._take_orders(monitor))
            tasks.create_task(self._queries.keep_answering(monitor))

    async def _acquire_lease(self) -> bool:
        # An earlier agent first finishes the order that it is carrying out.
        async with order_lock(self._host):
            return await self._lease.acquire()

    async def _read_first(self) -> None:
        try:
            await self._refresh()
        except ApiError:
            await self._lease.publish_failed()
            raise

    async def _refresh(self) -> None:
        """Reads the GpuHealth again, and then the Lease, since the change may be another agent's."""
        raw = await self._api.get(HEALTHS, self.node)
        await self._lease.check()
        self._observe(raw)

    def _observe(self, raw: Json | None) -> None:
        self._raw = raw
        self.stored, self._unreadable = read_health(raw) if raw else (None, [])
        self._queries.observe(self.stored)
        if self.stored and self.monitor:
            self.monitor.let_go = self.stored.spec.let_go
            self.monitor.note_network_work(self.stored.spec.network_work)
            self.monitor.stalls.observe((self.stored.spec.queries or {}).values())
            self.monitor.was_released(self.stored.spec.fence.faults if self.stored.spec.fence else ())
            self._adopt_answer(self.stored)
        self._status_changed.set()
        self._spec_changed.set()

    def _adopt_answer(self, stored: GpuHealth) -> None:
        """Keeps the answer to an order that another agent took up, so that the order does not run again."""
        order, answer = stored.spec.order, stored.status.order
        if order and answer and answer.id == order.id and order.id not in (self._current_order_id, self._answered_id):
            self._answer = actions.after_restart(answer, self._host, self._clock())

    @property
    def _answered_id(self) -> str | None:
        return self._answer.id if self._answer else None

    async def _watch(self) -> None:
        async with aclosing(self._api.changes(HEALTHS, fields=f"metadata.name={self.node}")) as changes:
            async for changed in changes:
                await self._catch_up(next(filter(None, changed.values()), None))

    async def _catch_up(self, watched: Json | None) -> None:
        """Reads the GpuHealth again if a watch event differs from what the agent has.

        The event may be older than the agent's own last write, and resourceVersions cannot be compared.
        """

        async def attempt() -> None:
            async with self._writing:
                if _contents(watched) != _contents(self._raw):
                    await self._refresh()

        await retry(self.node, attempt)

    async def _create(self) -> None:
        meta = {"name": self.node, "ownerReferences": await node_owner(self._api, self.node)}
        body = {"apiVersion": keys.API_VERSION, "kind": GpuHealth.KIND, "metadata": meta}
        self._observe(await self._api.create(HEALTHS, body))
        self._lease.renew_soon()  # If the Node was deleted, the Lease went with it.

    def _own_status(
        self, monitor: HostMonitor, answer: OrderResult | None, raw: Json, stored: GpuHealth
    ) -> HealthStatus:
        booted_at = self._api.now() - timedelta(seconds=self._host.uptime())
        inventory = monitor.inventory
        features = [Feature.SHARED_VERDICT, Feature.ACTIVITY, Feature.VERIFY_BY_CHECK]
        features += [Feature.STALLS] if monitor.stalls.sees_processes else []
        features += [Feature.SERVERS] if monitor.stalls.sees_servers else []
        return HealthStatus(
            boot_id=monitor.boot_id,
            gpus=list(inventory.gpus),
            faults=monitor.faults.current(),
            fault_boots=fault_boots(raw, stored.status, monitor.boot_id, booted_at) or None,
            order=answer,
            driver=monitor.driver,
            agent=health.AgentStatus(
                version=gpumend.__version__,
                actions=sorted(self._allowed),
                features=[*features, Feature.LOAD_TEST] if monitor.can_load else [*features],
                simulated=self._host.simulated,
            ),
            log_position=monitor.position,
            rdma_ports=list(inventory.ports) or None,
            rdma_port_count=inventory.active_ports,
            checks=monitor.check_statuses,
            activity=self._queries.answers(stored),
            stalls=monitor.stalls.stalls or None,
        )

    async def _write_status(self, monitor: HostMonitor, answer: OrderResult | None) -> float | None:
        if self._raw is None or self.stored is None:
            await self._create()
            return 0
        own = self._own_status(monitor, answer, self._raw, self.stored)
        wanted = report.complete(own, self.stored, monitor.usage, self._clock(), self._unreadable)
        delay = report.write_delay(self.stored.status, wanted)
        if delay is None:
            return None
        if (wait := self._last_write + delay - time.monotonic()) > 0:
            return wait
        patch = report.patch(self._raw.get("status") or {}, self.stored.status, wanted)
        version = self.stored.metadata.resource_version
        self._observe(await self._api.patch(HEALTHS, self.node, patch, subresource="status", if_version=version))
        self._last_write = time.monotonic()
        return None

    async def _publish(self, monitor: HostMonitor, answer: OrderResult | None) -> float | None:
        """Writes the status if a write is due, or returns the seconds until it is. Call with `_writing` held."""
        before = self._raw
        try:
            wait = await self._write_status(monitor, answer)
        except ApiError as error:
            if error.stale:
                with suppress(ApiError):
                    await self._refresh()
            # Losing a race is no refusal. An admission webhook may deny with 409 too.
            if self._raw == before:
                await self._lease.publish_failed()
            raise
        if wait is None:
            self._lease.published()
        return wait

    async def _keep_publishing(self, monitor: HostMonitor) -> None:
        async def publish() -> float | None:
            async with self._writing:
                return await self._publish(monitor, self._answer)

        while True:
            self._status_changed.clear()
            wait = await retry(self.node, publish)
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._status_changed.wait()

    async def _start(self, monitor: HostMonitor, started: OrderResult) -> bool:
        """Stores `Started` on the very version that holds the order, so that a withdrawn order never runs."""

        async def attempt() -> bool:
            if self.stored is None:
                return False
            order, answer = self.stored.spec.order, self.stored.status.order
            if answer == started:
                return True  # An earlier attempt got through, though its answer did not.
            if answer and answer.id == started.id:
                self._answer = actions.after_restart(answer, self._host, self._clock())  # Another agent was first.
                return False
            if order is None or order.id != started.id:
                return False
            await self._publish(monitor, started)
            return True

        async with self._writing:
            if stored := await retry(self.node, attempt):
                self._answer = started
            return stored

    def _refusal(self, order: Order, monitor: HostMonitor) -> OrderResult | None:
        return orders.refusal(order, self._allowed, monitor.boot_id, self._api.now())

    def _is_withdrawn(self, order: Order) -> bool:
        current = self.stored.spec.order if self.stored else None
        return current is None or current.id != order.id

    async def _carry_out(self, order: Order, monitor: HostMonitor) -> OrderResult | None:
        if refused := self._refusal(order, monitor):
            return refused
        action, interval = actions.action_for(order.action), min(self._intervals.probe, POLL_INTERVAL)
        is_withdrawn = partial(self._is_withdrawn, order)
        context = orders.OrderContext(self._host, monitor, interval, is_withdrawn, self._clock, self._api.now)
        if not action.changes_node:
            async with order_lock(self._host):
                return await action.run(order, context)
        evidence = report.bounded_evidence(await self._host.evidence())
        started = orders.answer(order, OrderState.STARTED, order.reason).replace(evidence=evidence, time=self._clock())
        if not await self._start(monitor, started):
            return None
        log.info("%s: %s %s for %s", self.node, order.action, " ".join(order.gpus), order.reason)
        async with order_lock(self._host):
            answer = self._refusal(order, monitor) or await action.run(order, context)
        return answer and answer.replace(evidence=evidence)

    async def _take_orders(self, monitor: HostMonitor) -> None:
        while True:
            await self._spec_changed.wait()
            self._spec_changed.clear()
            order = self.stored.spec.order if self.stored else None
            if order is None or order.id == self._answered_id:
                continue
            self._current_order_id = order.id
            if answer := await self._carry_out(order, monitor):
                name = order.unknown_action or order.action
                log.info("%s: %s %s: %s", self.node, name, answer.state, answer.message)
                self._answer = answer.replace(time=self._clock())
                self._status_changed.set()


def _contents(body: Json | None) -> tuple[object, ...] | None:
    """What tells one state of a GpuHealth from another. After a restore of etcd, the resourceVersion alone does not."""
    if body is None:
        return None
    return body["metadata"]["uid"], body["metadata"]["resourceVersion"], body.get("spec"), body.get("status")
