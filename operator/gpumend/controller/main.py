"""The operator: watches, leader election, workers, and the few things done for the fleet as a whole."""

import asyncio
import gc
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from gpumend.api.base import Json, merge_diff
from gpumend.api.policy import PolicyStatus
from gpumend.api.vocabulary import Phase
from gpumend.controller import watching
from gpumend.controller.fleet import Fleet
from gpumend.controller.leader import Leader
from gpumend.controller.queue import Priority, WorkQueue
from gpumend.controller.reconcile import Reconciler
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import expiry
from gpumend.kube.login import Credentials
from gpumend.kube.resources import LEASES, POLICIES, REMEDIATIONS
from gpumend.observe.events import Events
from gpumend.plan import policies
from gpumend.plan.story import Notice

log = logging.getLogger(__name__)

WORKERS = 16
LIST_LEASES_EVERY = 60.0
CATCH_UP_EVERY = 600.0
COUNTS_EVERY = 10.0
"""How often a policy's status is written when only its numbers change."""
_OPEN = ",".join(f"status.phase!={phase}" for phase in Phase if phase.closed)


class Operator:
    def __init__(self, login: Callable[[], Credentials], namespace: str, identity: str, lease_seconds: float) -> None:
        self._login = login
        self._api = Api(login, manager="gpumend-operator")
        self._events = Events(self._api)
        self._term = 0
        self._policy_written: dict[str, float] = {}
        self._leases_listed = self._api.now()
        self.queue = WorkQueue()
        self.fleet = Fleet(namespace, self._changed, self._api.now)
        self.leader = Leader(self._api, namespace, identity, lease_seconds)
        self.listeners: list[Callable[[Notice], None]] = [self._events.on_repair]
        """Called for each notice, in the event loop. They must not block."""
        self.reconciler = Reconciler(self._api, self.fleet, self.queue, self._events, self._tell, lambda: self.acting)
        self.ready = False

    @property
    def acting(self) -> bool:
        return self.leader.leading and self._term == self.leader.term

    def _changed(self, node: str, priority: Priority) -> None:
        if self._term:  # Until then, taking over will queue every node anyway.
            self.queue.add(node, priority)

    def _tell(self, notice: Notice) -> None:
        record = notice.record
        extra = {
            "node": record.spec.node_name,
            "remediation": record.name,
            "phase": record.status.phase,
            "reason": notice.reason,
        }
        level = logging.WARNING if notice.needs_person else logging.INFO
        log.log(level, "%s: %s: %s", record.spec.node_name, notice.reason, notice.message, extra=extra)
        for listener in self.listeners:
            try:
                listener(notice)
            except Exception:
                log.exception("a listener failed")

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        async with self._api:
            # Fails at once, and with the server's own words, if the CRDs or the rights are missing.
            for where in watching.watched(self.fleet.namespace):
                await self._api.request("GET", where.path(), params={"limit": "1"})
            try:
                async with asyncio.TaskGroup() as tasks:
                    work = tasks.create_task(self._work())
                    await watching.watch(self.fleet, self._login)
                    work.cancel()
            finally:
                await self.leader.resign()

    async def _work(self) -> None:
        with _loading():
            await _until_done(self._list_leases)
            await _until_done(lambda: watching.catch_up(self._api, self.fleet))
        self.ready = True
        log.info("ready: %d nodes, %d policies", len(self.fleet.nodes), len(self.fleet.policies))
        async with asyncio.TaskGroup() as tasks:
            for job in (self.leader.campaign, self._events.run, self._lead, *[self._worker] * WORKERS):
                tasks.create_task(job())
            tasks.create_task(_every(LIST_LEASES_EVERY, self._list_leases))
            tasks.create_task(_every(CATCH_UP_EVERY, lambda: watching.catch_up(self._api, self.fleet)))

    async def _worker(self) -> None:
        while True:
            name = await self.queue.take()
            try:
                await self.reconciler.reconcile(name)
            finally:
                self.queue.done(name)
            await asyncio.sleep(0)  # A pass that needs no call would otherwise never let an event in.

    async def _list_leases(self) -> None:
        fleet = self.fleet
        async for page in self._api.pages(LEASES.within(fleet.namespace), resourceVersion="0"):
            now = self._api.now()
            for lease in page["items"]:
                fleet.put_lease(lease["metadata"]["name"], expiry(lease), now)
        before, self._leases_listed = self._leases_listed, self._api.now()
        for name, expires in list(fleet.leases.items()):
            if name not in fleet.nodes and expires < before:
                del fleet.leases[name]
            elif name in fleet.nodes and before <= expires < self._leases_listed:
                fleet.touch(name)

    async def _open_records(self) -> list[Json]:
        """As new as a consistent list, but from the cache: from an old etcd, 10,000 records take seconds."""
        latest = await self._api.request("GET", REMEDIATIONS.path(), params={"limit": "1"})
        since = {"resourceVersion": latest["metadata"]["resourceVersion"], "resourceVersionMatch": "NotOlderThan"}
        try:
            listed = await self._api.request("GET", REMEDIATIONS.path(), params={"fieldSelector": _OPEN, **since})
        except ApiError:  # The cache is behind, or the server knows no such selector.
            return await self._api.at_least(REMEDIATIONS, _OPEN)
        return list(listed["items"])

    async def _take_over(self) -> None:
        """The budget is counted again from what is stored: the last leader's final writes may not have come yet."""
        term, fleet = self.leader.term, self.fleet
        for body in await self._open_records():
            fleet.put(REMEDIATIONS, body["metadata"]["name"], body)
        fleet.recount(self._api.now())
        self._term = term
        fleet.touch_all()

    async def _lead(self) -> None:
        while True:
            try:
                if self.leader.leading and not self.acting:
                    await self._take_over()
                for name in list(self.fleet.policies):
                    await self._report_policy(name)
            except ApiError as error:
                log.log(logging.DEBUG if error.stale else logging.WARNING, "%s", error)
            await asyncio.sleep(0.5 if self.acting else 0.05)

    async def _report_policy(self, name: str) -> None:
        fleet, now = self.fleet, self._api.now()
        if not self.acting or name not in fleet.policies:
            return
        policy, body = fleet.policies[name], fleet.policy_bodies[name]
        stored = PolicyStatus.model_validate(body.get("status") or {})
        base = stored.but(
            observed_generation=body["metadata"]["generation"],
            nodes=fleet.covered[name],
            queued=fleet.ledger.queued(name),
            operator_namespace=fleet.namespace,
        )
        status = policies.status_of(policy, base, fleet.room(policy, now), fleet.pause, now)
        pressing = (status.conditions, status.nodes) != (stored.conditions, stored.nodes)
        if status != stored and (pressing or time.monotonic() > self._policy_written.get(name, 0) + COUNTS_EVERY):
            patch = {"status": merge_diff(body.get("status") or {}, status.wire())}
            version = body["metadata"]["resourceVersion"]
            fleet.put(
                POLICIES, name, await self._api.patch(POLICIES, name, patch, subresource="status", if_version=version)
            )
            self._policy_written[name] = time.monotonic()


@contextmanager
def _loading() -> Iterator[None]:
    """Collects rarely during the first listing, and only then: each closed watch leaves large buffers in a cycle."""
    usual = gc.get_threshold()
    gc.set_threshold(50000, 20, 100)
    try:
        yield
        gc.collect()
        gc.freeze()
    finally:
        gc.set_threshold(*usual)


async def _until_done(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await job()
        except ApiError as error:
            log.warning("%s", error)
            await asyncio.sleep(1)


async def _every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(seconds)
        await _until_done(job)
