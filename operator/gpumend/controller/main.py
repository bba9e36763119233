"""The operator: watches, leader election, workers, and the few things done for the fleet as a whole."""

import asyncio
import logging
import signal
import time
from collections.abc import Awaitable, Callable
from functools import partial

from gpumend.api.base import Json, merge_diff
from gpumend.api.incident import GpuJobIncident
from gpumend.api.maintenance import GpuMaintenance, MaintenanceStatus
from gpumend.api.overview import Overview
from gpumend.api.policy import BlockedNode, PolicyStatus
from gpumend.api.vocabulary import Phase
from gpumend.controller import memory, permissions
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.cache.watching import DraWatches, FleetWatches, watched
from gpumend.controller.job.reconcile import JobReconciler
from gpumend.controller.leader import Leader
from gpumend.controller.maintenance import PlannedWorkReconciler
from gpumend.controller.node.kured import KuredLock
from gpumend.controller.node.reconcile import Reconciler
from gpumend.controller.queue import Priority, WorkQueue
from gpumend.controller.rejections import Rejections
from gpumend.kube import tolerant
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import Credentials
from gpumend.kube.resources import HEALTHS, INCIDENTS, LEASES, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.observe.events import Events
from gpumend.plan import policies
from gpumend.plan.job.events import JobNotice
from gpumend.plan.node.output.events import Notice
from gpumend.plan.snapshot import shared_within

log = logging.getLogger(__name__)

WORKERS = 16
JOB_WORKERS = 4
LONGEST_JOB_DELAY = 0.5
JOB_HOUSEKEEPING_EVERY = 5.0
LIST_LEASES_EVERY = 60.0
RESYNC_EVERY = 600.0
REVIEW_PERMISSIONS_AFTER = 15.0
"""Repairs that are under way come first."""
REVIEW_PERMISSIONS_EVERY = 60.0
RESIGN_WHEN_UNSYNCED_FOR = 20.0
"""Longer than listing everything takes. After that, a replica whose watches work should lead."""
RETRY_POLICY_STATUS_AFTER = 5.0
START_ATTEMPTS = 5
COUNTS_EVERY = 10.0
"""How often a policy's status is written when only its numbers change."""
_URGENT_FIELDS = ("conditions", "nodes", "blocked", "missing_permissions", "shared_incidents", "shortfalls")
MOST_BLOCKED = 20
_OPT_IN = frozenset({"deletePods", "deleteNodes", "deviceTaints", "checkJobs"})
"""A policy that needs one of these gets no status before it is known whether the operator has it."""
_OPEN = ",".join(f"status.phase!={phase}" for phase in Phase if phase.closed)


class Operator:
    """Runs the watches, the election, and the workers for nodes and for jobs."""

    def __init__(
        self, login: Callable[[], Credentials], namespace: str, identity: str, lease_seconds: float, kured: KuredLock
    ) -> None:
        self._api = Api(login, manager="gpumend-operator")
        self._events = Events(self._api)
        self._term = 0
        self._policy_written: dict[str, float] = {}
        self._leases_listed = self._api.now()
        self.queue = WorkQueue()
        self.fleet = Fleet(namespace, self._enqueue, self._api.now)
        self.fleet.on_restore = self._restored
        self._watches = FleetWatches(self._api, self.fleet)
        self._dra_watches = DraWatches(self._api, self.fleet)
        self.leader = Leader(
            self._api,
            namespace,
            identity,
            lease_seconds,
            eligible=self._may_lead,
            restored=self._restored,
            overview=self._overview,
        )
        self.policy_listeners: list[Callable[[str, PolicyStatus, PolicyStatus], None]] = []
        """Each gets a policy's name, and its status before and after a write."""
        self.listeners: list[Callable[[Notice], None]] = [self._events.on_repair]
        """Called for each notice, in the event loop. They must not block."""
        self.job_listeners: list[Callable[[JobNotice], None]] = []
        self._job_queue = WorkQueue()
        self.jobs = JobReconciler(self._api, self.fleet, self._job_queue, self._notify_job, self._may_act)
        self.reconciler = Reconciler(
            self._api, self.fleet, self.queue, self._events, self._notify, self._may_act, self.jobs.tracker, kured
        )
        self.maintenance_listeners: list[Callable[[GpuMaintenance, MaintenanceStatus], None]] = [
            self._events.on_maintenance
        ]
        """Each gets a GpuMaintenance as it was, and the status that has just been written."""
        self.planned = PlannedWorkReconciler(self._api, self.fleet, self._may_act, self._notify_maintenance)
        self._started = False
        self._must_recount = False

    @property
    def ready(self) -> bool:
        """Whether everything has been listed and every watch works."""
        return self._started and self._watches.synced.is_set()

    @property
    def acting(self) -> bool:
        return self.leader.leading and self._term == self.leader.term and not self._must_recount

    def _may_act(self) -> bool:
        return self.acting and self.ready

    def _may_lead(self) -> bool:
        return self.ready or (self.leader.leading and self._watches.unsynced_seconds < RESIGN_WHEN_UNSYNCED_FOR)

    def _overview(self) -> Overview | None:
        return self.fleet.tally.overview(self._api.now()) if self._may_act() and not self.fleet.unreadable else None

    def _restored(self) -> None:
        if not self._must_recount:
            log.warning("resource versions have gone back, as after a restore of etcd: reading everything again")
        self._must_recount = True
        self._api.relist_all()

    def _enqueue(self, node: str, priority: Priority) -> None:
        if self._term:  # Until then, taking over will queue every node anyway.
            self.queue.add(node, priority)
            self.fleet.tally.changed(node)
            self.jobs.tracker.node_changed(node)

    def _notify(self, notice: Notice) -> None:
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

    def _notify_job(self, notice: JobNotice, involved_object: Json) -> None:
        level = logging.WARNING if notice.needs_person else logging.INFO
        log.log(
            level, "%s: %s: %s", notice.incident.path, notice.reason, notice.message, extra={"reason": notice.reason}
        )
        self._events.on_job(notice, involved_object)
        for listener in self.job_listeners:
            try:
                listener(notice)
            except Exception:
                log.exception("a listener failed")

    def _notify_maintenance(self, maintenance: GpuMaintenance, status: MaintenanceStatus) -> None:
        for listener in self.maintenance_listeners:
            listener(maintenance, status)

    def open_incidents(self) -> list[GpuJobIncident]:
        return self.jobs.open_incidents()

    async def run(self) -> None:
        """Runs the operator until SIGTERM or SIGINT."""
        stop = asyncio.Event()

        def take_signals() -> None:
            for number in (signal.SIGINT, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)

        memory.map_large_buffers()
        async with self._api:
            for collection in (*watched(self.fleet.namespace), INCIDENTS):
                await self._check_access(collection)
            try:
                async with asyncio.TaskGroup() as tasks:
                    work = tasks.create_task(self._work())
                    watches = tasks.create_task(self._watches.run(take_signals))
                    await stop.wait()
                    work.cancel()
                    watches.cancel()
            finally:
                self._dra_watches.stop()
                await self.leader.resign()

    async def _check_access(self, collection: Collection) -> None:
        """Lists one object, so that a missing CRD or right fails at once and in the server's own words."""
        for attempts_left in reversed(range(START_ATTEMPTS)):
            try:
                await self._api.request("GET", collection.path(), params={"limit": "1"})
                return
            except ApiError as error:
                if error.status in (403, 404) or not attempts_left:
                    raise
                log.warning("%s", error)
                await asyncio.sleep(1)

    async def _work(self) -> None:
        with memory.loading():
            await asyncio.gather(_until_done(self._list_leases), _until_done(self._dra_watches.follow))
            await self._watches.synced.wait()
        self._started = True
        log.info("ready: %d nodes, %d policies", len(self.fleet.nodes), len(self.fleet.policies))
        async with asyncio.TaskGroup() as tasks:
            for call in (self.leader.campaign, self._events.run, self._lead, *[self._worker] * WORKERS):
                tasks.create_task(call())
            tasks.create_task(self.planned.run())
            tasks.create_task(Rejections(self._api, self.fleet).run())
            tasks.create_task(_every(REVIEW_PERMISSIONS_EVERY, self._review_permissions, REVIEW_PERMISSIONS_AFTER))
            tasks.create_task(_every(REVIEW_PERMISSIONS_EVERY, self._dra_watches.follow))
            for call in (self.jobs.follow_incidents, *[self._job_worker] * JOB_WORKERS):
                tasks.create_task(call())
            tasks.create_task(_every(JOB_HOUSEKEEPING_EVERY, self.jobs.keep_house, 0.5))
            tasks.create_task(_every(LIST_LEASES_EVERY, self._list_leases))
            tasks.create_task(_every(RESYNC_EVERY, self._watches.resync))

    async def _worker(self) -> None:
        while True:
            name = await self.queue.get()
            try:
                if self.queue.is_routine(name) or self.fleet.priority(name) is Priority.ROUTINE:
                    await self.fleet.backlog.give_way()
                await self._watches.synced.wait()
                outages = self._watches.outages
                await self.reconciler.reconcile(name)
                if self._watches.outages != outages or not self.ready:  # The pass may have been cut short.
                    self.fleet.touch(name)
            finally:
                self.queue.done(name)
            await asyncio.sleep(0)  # A pass that needs no call would otherwise never let an event in.

    async def _job_worker(self) -> None:
        while True:
            key = await self._job_queue.get()
            began = time.monotonic()
            try:
                await self.jobs.reconcile(key)
                # Each node of a large job queues it again, so the next pass waits in proportion to this one's length.
                await asyncio.sleep(min(0.02 + 2 * (time.monotonic() - began), LONGEST_JOB_DELAY))
            finally:
                self._job_queue.done(key)

    async def _review_permissions(self) -> None:
        self.fleet.denied = await permissions.denied(self._api, self.fleet.namespace)
        self.fleet.permissions_known = True

    async def _list_leases(self) -> None:
        fleet = self.fleet
        async for page in self._api.pages(LEASES.within(fleet.namespace), resourceVersion="0"):
            now = self._api.now()
            for lease in page["items"]:
                fleet.put_lease_body(lease, now)
        before, self._leases_listed = self._leases_listed, self._api.now()
        for name, expires in list(fleet.leases.items()):
            if name not in fleet.nodes and expires < before:
                fleet.forget_lease(name)
            elif name in fleet.nodes and before <= expires < self._leases_listed:
                fleet.touch(name)

    async def _open_records(self) -> list[Json]:
        """Lists the open GpuRemediations.

        The result is as new as a consistent list, but from the cache: from an old etcd, 10,000 records take seconds.
        """
        latest = await self._api.request("GET", REMEDIATIONS.path(), params={"limit": "1"})
        since = {"resourceVersion": latest["metadata"]["resourceVersion"], "resourceVersionMatch": "NotOlderThan"}
        try:
            listed = await self._api.request("GET", REMEDIATIONS.path(), params={"fieldSelector": _OPEN, **since})
        except ApiError:  # The cache is behind, or the server knows no such selector.
            return await self._api.at_least(REMEDIATIONS, _OPEN)
        return list(listed["items"])

    async def _take_over(self) -> None:
        """Begins a term as leader. The budget is counted from what is stored, with the last leader's final writes."""
        term, outages, fleet = self.leader.term, self._watches.outages, self.fleet
        for body in await self._open_records():
            fleet.put(REMEDIATIONS, body["metadata"]["name"], body)
        if self._watches.outages != outages:
            return
        fleet.recount(self._api.now())
        self.jobs.tracker.drop_all()
        self._term, self._must_recount = term, False
        fleet.touch_all()

    async def _lead(self) -> None:
        """Takes over when elected, and keeps each policy's status up to date in a task of its own."""
        updates: dict[str, asyncio.Task[bool]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                if self.leader.leading and self.ready and not self.acting:
                    await _attempt(self._take_over, "taking over", 0.5)
                updates = {name: task for name, task in updates.items() if not task.done()}
                if self._may_act():
                    for name in self.fleet.policies.keys() - updates.keys():
                        update = partial(self._update_policy_status, name)
                        what = f"status of policy {name}"
                        updates[name] = tasks.create_task(_attempt(update, what, RETRY_POLICY_STATUS_AFTER))
                await asyncio.sleep(0.5 if self.acting else 0.05)

    def _blocked_nodes(self, policy: str) -> list[BlockedNode]:
        """The policy's nodes for which a call keeps failing, and any node that could not be read at all."""
        fleet = self.fleet
        blocked = self.planned.blocked() | self.jobs.blocked() | self.reconciler.blocked()
        ours = [each for each in sorted(blocked.items()) if fleet.policy_of.get(each[0]) == policy]
        for (plural, name), problem in sorted(fleet.unreadable.items()):
            if plural in (NODES.plural, HEALTHS.plural) and fleet.policy_of.get(name, policy) == policy:
                ours.append((name, f"cannot read {plural}/{name}: {problem[:300]}"))
        return [BlockedNode(node=node, message=message) for node, message in ours[:MOST_BLOCKED]]

    async def _update_policy_status(self, name: str) -> None:
        """Writes a policy's status if it has changed."""
        fleet, now = self.fleet, self._api.now()
        if not self._may_act() or name not in fleet.policies:
            return
        if not fleet.permissions_known and policies.missing_permissions(fleet.policies[name].spec, _OPT_IN):
            await self._review_permissions()
            return
        policy, body = fleet.policies[name], fleet.policy_bodies[name]
        stored = tolerant.read_policy_status(body)
        base = stored.replace(
            observed_generation=body["metadata"]["generation"],
            nodes=fleet.covered[name],
            queued=fleet.ledger.queued(name),
            operator_namespace=fleet.namespace,
            blocked=self._blocked_nodes(name) or None,
            missing_permissions=policies.missing_permissions(policy.spec, fleet.denied) or None,
            shared_incidents=fleet.across.shared.incidents(shared_within(policy), name, fleet.policy_of) or None,
            shortfalls=fleet.across.shortfalls(policy) or None,
        )
        status = policies.status_of(policy, base, fleet.budget_usage(policy, now), fleet.pause, now)
        urgent = any(getattr(status, field) != getattr(stored, field) for field in _URGENT_FIELDS)
        if status != stored and (urgent or time.monotonic() > self._policy_written.get(name, 0) + COUNTS_EVERY):
            patch = {"status": merge_diff(body.get("status") or {}, status.wire())}
            version = body["metadata"]["resourceVersion"]
            fleet.put(
                POLICIES, name, await self._api.patch(POLICIES, name, patch, subresource="status", if_version=version)
            )
            self._policy_written[name] = time.monotonic()
            for listener in self.policy_listeners:
                listener(name, stored, status)


async def _attempt(call: Callable[[], Awaitable[None]], what: str, pause: float) -> bool:
    """Whether the call succeeded. A failure is logged and followed by a pause, unless it was only a lost race."""
    try:
        await call()
    except Exception as error:
        if isinstance(error, ApiError) and error.status == 409:
            log.debug("%s: %s", what, error)
        else:
            log.warning("%s: %s", what, error, exc_info=not isinstance(error, ApiError))
            await asyncio.sleep(pause)
        return False
    return True


async def _until_done(call: Callable[[], Awaitable[None]]) -> None:
    while not await _attempt(call, "will try again", 0):
        await asyncio.sleep(1)


async def _every(seconds: float, call: Callable[[], Awaitable[None]], first_after: float | None = None) -> None:
    await asyncio.sleep(seconds if first_after is None else first_after)
    while True:
        await _until_done(call)
        await asyncio.sleep(seconds)
