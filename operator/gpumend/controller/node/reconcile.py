"""One pass over one node: read, decide, reserve budget, act."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Condition
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import Kind
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.failures import Failure, failed
from gpumend.controller.job.peers import mark_peers
from gpumend.controller.job.tracker import JobTracker
from gpumend.controller.node.execute import Executor, condition_patch
from gpumend.controller.node.external import Remediators
from gpumend.controller.node.kured import KuredLock
from gpumend.controller.node.on_demand import OnDemandReader
from gpumend.controller.queue import Priority, WorkQueue
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES, MAINTENANCES, NODES, POLICIES, REMEDIATIONS
from gpumend.observe.events import Events
from gpumend.plan import queries
from gpumend.plan.actions import Action, Decision, Evict, PatchNode, SetCondition, WriteStatus
from gpumend.plan.budget import BudgetClaim
from gpumend.plan.node import records
from gpumend.plan.node.decide import decide
from gpumend.plan.node.output import events
from gpumend.plan.node.output.events import Notice
from gpumend.plan.node.output.refusals import report_refusal
from gpumend.plan.snapshot import AgentLiveness, NodeSnapshot, OnDemandState

log = logging.getLogger(__name__)

ROUTINE_STATUS_DELAY = 2.0
"""How long a status write is put off if it only names a routine wait."""
LOOK_FOR_JOBS_AGAIN = 15.0
WOKEN_AT_ONCE = 3
"""How many queued nodes are looked at when the budget has room again."""


def _has_stuck_gpu(snapshot: NodeSnapshot) -> bool:
    return snapshot.health is not None and any(f.kind == Kind.STUCK_UTILIZATION for f in snapshot.health.status.faults)


class _WriteFailed(Exception):
    def __init__(self, action: Action, error: Exception) -> None:
        self.action, self.error = action, error


class Reconciler:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        queue: WorkQueue,
        events: Events,
        tell: Callable[[Notice], None],
        may_act: Callable[[], bool],
        jobs: JobTracker,
        kured: KuredLock | None = None,
    ) -> None:
        self._jobs = jobs
        self._api, self._fleet, self._queue, self._events = api, fleet, queue, events
        self._tell, self._may_act = tell, may_act
        remediators = Remediators(api)
        self._details = OnDemandReader(api, fleet, remediators, queue.add, kured)
        self._executor = Executor(api, fleet, self._details, remediators, events, tell)
        self._failures: dict[str, Failure] = {}
        """Of a node's repair. These hold it up."""
        self._untried: dict[str, Failure] = {}
        """Of a node that has since been queued for the budget, and so has not tried the write again."""
        self._housekeeping_failures: dict[str, Failure] = {}
        self._told: dict[str, datetime] = {}
        """The start of the last failure that was told without a record."""
        self._put_off: dict[str, datetime] = {}
        self.errors = 0

    def blocked(self) -> dict[str, str]:
        """For each node for which a call keeps failing: what cannot be done, and why."""
        failures = self._housekeeping_failures | self._failures
        return {name: failure.message for name, failure in failures.items() if failure.persistent}

    async def reconcile(self, name: str) -> None:
        """Makes one pass over a node. It never raises: whatever is wrong with one node stays with that node."""
        if not self._may_act():
            self._details.watch_pods(name, False)
            return
        try:
            await self._pass(name)
        except _WriteFailed as failure:
            await self._failed(name, failure.action, failure.error)
        except Exception as error:
            await self._failed(name, None, error)

    async def _pass(self, name: str) -> None:
        snapshot, decision = await self._decide(name)
        self._fleet.tally.look_at(snapshot, has_gpus=self._fleet.is_gpu_node(name))
        ledger = self._fleet.ledger
        earlier = ledger.claims.get(name)
        self._claim(name, (decision.claim or BudgetClaim()).covering(earlier) if earlier else decision.claim)
        if decision.admitted and decision.claim:
            ledger.begin(decision.claim.policy, *decision.admitted, decision.restarts_workload)
        self._details.watch_pods(name, decision.watch_pods)

        chores = decision.housekeeping or ()
        for_repair = decision.actions[: len(decision.actions) - len(chores)]
        todo = [action for action in for_repair if not self._puts_off(name, action)]
        if not await self._write(snapshot, todo):
            return
        self._claim(name, decision.claim)
        if not decision.still_blocked:
            self._clear_failure(name, decision.claim, todo)
        waits = [0.0] if snapshot.refused and not decision.still_blocked else []
        if decision.housekeeping is not None:
            waits += await self._keep_house(snapshot, chores)

        if snapshot.node and not snapshot.node.hold and any(isinstance(action, PatchNode) for action in todo):
            self._queue.cordoned()
        else:
            waits += await self._look_for_jobs(snapshot)
        if snapshot.health and snapshot.policy and not snapshot.job_faults:
            self._events.on_slow_pods(name, snapshot.health.status)
        if not self._fleet.has_open_record(name):
            self._details.forget(name)
        waits += self._waits(name, decision, todo, put_off=len(todo) < len(for_repair))
        self._queue.wake(name, min(waits, default=None))

    # Reading and deciding

    def _snapshot(self, name: str, details: OnDemandState | None = None, *, fresh: bool = False) -> NodeSnapshot:
        snapshot = self._fleet.snapshot(name, self._api.now(), details, fresh=fresh)
        if job_faults := self._jobs.job_faults(snapshot):
            snapshot = replace(snapshot, job_faults=job_faults, jobs_judged=self._jobs.has_judged(snapshot))
        chore = self._housekeeping_failures.get(name)
        if chore and chore.persistent and not chore.is_of(SetCondition):  # That could show only once it is over.
            snapshot = replace(snapshot, refused_housekeeping=chore.message)
        failure = self._failures.get(name)
        return replace(snapshot, refused=failure.message) if failure and failure.persistent else snapshot

    async def _read_lease(self, name: str) -> None:
        if lease := await self._api.get(LEASES.within(self._fleet.namespace), name):
            self._fleet.put_lease_body(lease, self._api.now())

    async def _read_policies(self) -> None:
        known = set(self._fleet.policies)
        listed = {body["metadata"]["name"]: body for body in await self._api.list(POLICIES)}
        for name in known | listed.keys():
            self._fleet.put(POLICIES, name, listed.get(name))

    async def _refresh(self, snapshot: NodeSnapshot) -> None:
        """Reads everything that a decision for this node rests on from the API server again."""
        names = {record.name for record in queries.open_records(snapshot)} | {records.draft(snapshot).name}
        planned = (record.spec.planned for record in queries.open_records(snapshot))
        maintenances = {work.maintenance for work in planned if work and work.maintenance}
        await asyncio.gather(
            *(self._fleet.reread(self._api, MAINTENANCES, name) for name in maintenances),
            self._fleet.reread(self._api, NODES, snapshot.name),
            self._fleet.reread(self._api, HEALTHS, snapshot.name),
            self._fleet.reread(self._api, CONFIG_MAPS.within(snapshot.namespace), keys.PAUSE_CONFIG_MAP),
            self._read_policies(),
            self._fleet.dra.reread(self._api, snapshot),
            *(self._fleet.reread(self._api, REMEDIATIONS, name) for name in names),
        )

    async def _decide(self, name: str) -> tuple[NodeSnapshot, Decision]:
        """Decides, and reads more for as long as the planner asks for it.

        There is no await between the last snapshot and the return, so the budget in that snapshot still stands.
        """
        fleet, snapshot = self._fleet, self._snapshot(name)
        # The periodic listing of Leases may be behind, but a cordon does not wait to find out.
        urgent = fleet.priority(name) is Priority.CORDON and not fleet.has_open_record(name)
        if snapshot.agent is not AgentLiveness.LIVE and snapshot.health and not urgent:
            await self._read_lease(name)
            snapshot = self._snapshot(name)
        if not urgent and _has_stuck_gpu(snapshot):
            await self._jobs.look_at(snapshot)
            snapshot = self._snapshot(name)
        if name in self._failures:
            decision = Decision(needs_fresh=True)  # It is not known what was written.
        elif self._details.watching(name):
            decision = Decision(needs_details=True)
        else:
            decision = decide(snapshot)
        while decision.needs_details or decision.needs_fresh:
            fresh = snapshot.fresh or decision.needs_fresh
            if decision.needs_fresh:
                await self._refresh(snapshot)
                snapshot = self._snapshot(name)
            wants_details = decision.needs_details or (snapshot.records and name not in self._failures)
            details = await self._details.read(snapshot, fresh=fresh) if wants_details else None
            snapshot = self._snapshot(name, details, fresh=fresh)
            decision = decide(snapshot)
        return snapshot, decision

    # Acting

    def _claim(self, name: str, claim: BudgetClaim | None) -> None:
        """Enters what the node uses of the budget, and wakes the most urgent queued nodes if that made room."""
        ledger = self._fleet.ledger
        earlier = ledger.claims.get(name)
        displaces = claim if claim and claim.waits_for and ledger.anyone_can_give_way(claim.policy) else None
        concerned = earlier or displaces
        policy = self._fleet.policies.get(concerned.policy) if concerned else None
        if self._fleet.enter_claim(name, claim) and policy and ledger.anyone_waits(policy.name):
            usage = self._fleet.budget_usage(policy, self._api.now())
            for node in ledger.next_to_move(policy.name, usage, WOKEN_AT_ONCE):
                if node not in self._failures:  # That one is woken when its back-off ends.
                    self._fleet.touch(node)

    def _puts_off(self, name: str, action: Action) -> bool:
        """Whether this is a status write for a routine wait, which is often over before anyone could read of it."""
        if not isinstance(action, WriteStatus) or name in self._failures:
            return False
        now = self._api.now()
        since = self._put_off.pop(name, now)
        if (
            events.is_routine_change(action.record.status, action.status)
            and (now - since).total_seconds() < ROUTINE_STATUS_DELAY
        ):
            self._put_off[name] = since
        return name in self._put_off

    async def _write(self, snapshot: NodeSnapshot, todo: Sequence[Action]) -> bool:
        """Runs the actions in order. Returns False if this replica stopped leading before the last."""
        for action in todo:
            if not self._may_act():
                return False
            try:
                if isinstance(action, Evict):
                    await mark_peers(self._api, self._jobs, action.pods, self._may_act)
                await self._executor.run(snapshot, action)
            except Exception as error:
                raise _WriteFailed(action, error) from error
        if todo:
            done = [type(action).__name__ for action in todo]
            log.debug("%s: %s", snapshot.name, ", ".join(done), extra={"node": snapshot.name, "actions": done})
        return True

    async def _keep_house(self, snapshot: NodeSnapshot, chores: Sequence[Action]) -> list[float]:
        """Runs each write whatever becomes of the others. Returns the seconds until they are tried again, if any."""
        earlier, failure = self._housekeeping_failures.pop(snapshot.name, None), None
        for chore in chores:
            try:
                await self._write(snapshot, [chore])
            except _WriteFailed as refused:
                failure = self._count_failure(snapshot.name, earlier, chore, refused.error)
        if failure is None:
            return [0] if snapshot.refused_housekeeping else []
        self._housekeeping_failures[snapshot.name] = failure
        if failure.persistent and not (earlier and earlier.persistent):
            self._tell_without_record(snapshot, failure)
        return [failure.backoff]

    async def _look_for_jobs(self, snapshot: NodeSnapshot) -> list[float]:
        """Finds the jobs that a fault lies under. That comes after the cordon, and never holds up a repair."""
        try:
            await self._jobs.look_at(snapshot)
        except ApiError as error:
            log.warning("%s: cannot look for jobs: %s", snapshot.name, error, extra={"node": snapshot.name})
            return [LOOK_FOR_JOBS_AGAIN]
        if self._jobs.job_faults(snapshot) != snapshot.job_faults:
            return [0]
        return [LOOK_FOR_JOBS_AGAIN] if self._jobs.needs_another_look(snapshot) else []

    def _waits(self, name: str, decision: Decision, done: Sequence[Action], *, put_off: bool) -> list[float]:
        """The seconds after which each reason to look again falls due."""
        now = self._api.now()
        waits = [(decision.wake_at - now).total_seconds()] if decision.wake_at else []
        if put_off:
            waits.append(ROUTINE_STATUS_DELAY - (now - self._put_off.get(name, now)).total_seconds())
        else:
            self._put_off.pop(name, None)
        # A write comes back as an event. A refused eviction does not, and nor does a Job or an external remediation.
        if done:
            waits.append(0.1 if any(isinstance(action, Evict) for action in done) else 1)
        return waits

    # When a pass fails

    def _count_failure(self, name: str, earlier: Failure | None, action: Action | None, error: Exception) -> Failure:
        failure = failed(earlier, action, error, self._api.now())
        self.errors += not failure.raced
        trace = None if isinstance(error, ApiError) else error
        level = logging.DEBUG if failure.raced else logging.WARNING
        log.log(level, "%s: cannot %s: %s", name, failure.doing, error, exc_info=trace, extra={"node": name})
        return failure

    def _clear_failure(self, name: str, claim: BudgetClaim | None, done: Sequence[Action]) -> None:
        """Ends a run of failures after a good pass. A queued node's run goes on if its next try fails too."""
        failure = self._failures.pop(name, None) or self._untried.pop(name, None)
        queued = claim is not None and claim.waits_for is not None
        if failure and queued and failure.still_stands(done, self._api.now()):
            self._untried[name] = failure

    async def _failed(self, name: str, action: Action | None, error: Exception) -> None:
        untried = self._untried.pop(name, None)
        earlier = untried if untried and untried.still_stands((), self._api.now()) else self._failures.get(name)
        failure = self._failures[name] = self._count_failure(name, earlier, action, error)
        self._queue.wake(name, failure.backoff)
        if not failure.persistent:
            return
        try:
            await self._report(name, failure)
        except Exception:
            log.exception("%s: cannot report that", name, extra={"node": name})
            await self._report_on_node_alone(name, failure)

    async def _report(self, name: str, failure: Failure) -> None:
        """Gives the node's budget back, and says on the Node and in its record what keeps failing."""
        snapshot = self._snapshot(name)
        decision = report_refusal(snapshot)
        self._claim(name, decision.claim)
        for action in decision.actions:
            try:
                await self._write(snapshot, [action])
            except _WriteFailed as refused:
                log.debug("%s: %s", name, refused.error, extra={"node": name})
                if (
                    isinstance(refused.error, ApiError)
                    and 400 <= refused.error.status < 500
                    and not refused.error.stale
                ):
                    self._tell_without_record(snapshot, failure)

    async def _report_on_node_alone(self, name: str, failure: Failure) -> None:
        """The last resort when the node's other objects cannot even be read."""
        node = self._fleet.nodes.get(name)
        condition = Condition(
            type=keys.NODE_CONDITION, status="Unknown", reason=queries.UNREADABLE, message=failure.message
        )
        if node and not node.shows(condition):
            patch = condition_patch(node, condition, self._api.now())
            try:
                self._fleet.put(
                    NODES, name, await self._api.patch(NODES, name, patch, subresource="status", kind="strategic")
                )
            except ApiError as error:
                log.warning("%s: %s", name, error, extra={"node": name})

    def _tell_without_record(self, snapshot: NodeSnapshot, failure: Failure) -> None:
        """Sends the Event and the notification that a status write would have sent, once for each failure."""
        if self._told.get(snapshot.name) != failure.since:
            self._told[snapshot.name] = failure.since
            record = queries.active_record(snapshot) or records.draft(snapshot)
            self._tell(Notice(record, WaitReason.WRITE_REFUSED, failure.message, warning=True, needs_person=True))
