"""One pass over one node: read, decide, reserve, act."""

import asyncio
import heapq
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime

from gpumend.api import keys
from gpumend.controller.details import DetailReader
from gpumend.controller.execute import Executor
from gpumend.controller.external import Remediators
from gpumend.controller.fleet import Fleet
from gpumend.controller.queue import Priority, WorkQueue
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import expiry
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES, NODES, POLICIES, REMEDIATIONS
from gpumend.observe.events import Events
from gpumend.plan import records, story
from gpumend.plan.actions import Action, Decision, Evict, PatchNode, WriteStatus
from gpumend.plan.budget import Claim
from gpumend.plan.decide import decide
from gpumend.plan.facts import Presence, View
from gpumend.plan.story import Notice

log = logging.getLogger(__name__)

SMALL_TALK_SECONDS = 2.0
"""How long a change that only names a routine wait is held back."""
LONGEST_BACKOFF = 15.0
WOKEN_AT_ONCE = 3


class Reconciler:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        queue: WorkQueue,
        events: Events,
        tell: Callable[[Notice], None],
        may_act: Callable[[], bool],
    ) -> None:
        self._api, self._fleet, self._queue, self._events, self._may_act = api, fleet, queue, events, may_act
        remediators = Remediators(api)
        self._details = DetailReader(api, remediators, queue.add)
        self._executor = Executor(api, fleet, self._details, remediators, events, tell)
        self._failures: dict[str, int] = {}
        self._held_back: dict[str, float] = {}
        self.errors = 0

    async def reconcile(self, name: str) -> None:
        """Never raises: whatever is wrong with one node's objects stays with that node."""
        try:
            if self._may_act():
                await self._pass(name)
            else:
                self._details.watch_pods(name, False)
            self._failures.pop(name, None)
        except Exception as error:
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            raced = isinstance(error, ApiError) and error.stale and failures < 5
            self.errors += not raced
            level = logging.DEBUG if raced else logging.WARNING
            log.log(level, "%s: %s", name, error, exc_info=not isinstance(error, ApiError), extra={"node": name})
            self._queue.wake(name, min(0.01 * 2 ** min(failures, 12), LONGEST_BACKOFF))

    async def _read_lease(self, name: str) -> None:
        if lease := await self._api.get(LEASES.within(self._fleet.namespace), name):
            self._fleet.put_lease(name, expiry(lease), datetime.now(UTC))

    async def _read_policies(self) -> None:
        known = set(self._fleet.policies)
        listed = {body["metadata"]["name"]: body for body in await self._api.list(POLICIES)}
        for name in known | listed.keys():
            self._fleet.put(POLICIES, name, listed.get(name))

    async def _refresh(self, view: View) -> None:
        names = {record.name for record in records.open_records(view)} | {records.draft(view).name}
        await asyncio.gather(
            self._fleet.reread(self._api, NODES, view.name),
            self._fleet.reread(self._api, HEALTHS, view.name),
            self._fleet.reread(self._api, CONFIG_MAPS.within(view.namespace), keys.PAUSE_CONFIG_MAP),
            self._read_policies(),
            *(self._fleet.reread(self._api, REMEDIATIONS, name) for name in names),
        )

    async def _decide(self, name: str) -> tuple[View, Decision]:
        """There is no await between the last view and the return, so the budget in that view still stands."""
        fleet = self._fleet
        view = fleet.view(name, datetime.now(UTC))
        # The periodic listing may be behind, but a cordon does not wait to find out.
        urgent = fleet.priority(name) is Priority.CORDON and not fleet.has_open_record(name)
        if view.agent is not Presence.LIVE and view.health and not urgent:
            await self._read_lease(name)
            view = fleet.view(name, datetime.now(UTC))
        # After a failure it is not known what was written.
        decision = Decision(needs_fresh=True) if name in self._failures else None
        decision = decision or (Decision(needs_details=True) if self._details.watching(name) else decide(view))
        while decision.needs_details or decision.needs_fresh:
            fresh = view.fresh or decision.needs_fresh
            if decision.needs_fresh:
                await self._refresh(view)
                view = fleet.view(name, datetime.now(UTC))
            details = await self._details.read(view, fresh=fresh) if decision.needs_details or view.records else None
            view = fleet.view(name, datetime.now(UTC), details, fresh=fresh)
            decision = decide(view)
        return view, decision

    def _claim(self, name: str, claim: Claim | None) -> None:
        ledger = self._fleet.ledger
        earlier = ledger.claims.get(name)
        policy = self._fleet.policies.get(earlier.policy) if earlier else None
        if not ledger.enter(name, claim) or policy is None or not ledger.queued(policy.name):
            return
        room = self._fleet.room(policy, datetime.now(UTC))
        cordon, repair = room.cordoned < room.allowed.cordoned, room.repairing < room.allowed.repairing
        for wants in filter(None, (cordon and "wants_cordon", repair and "wants_repair")):
            waiting = (
                (node, c) for node, c in ledger.claims.items() if c.policy == policy.name and getattr(c, str(wants))
            )
            for node, _ in heapq.nsmallest(WOKEN_AT_ONCE, waiting, key=lambda entry: entry[1].urgency):
                self._fleet.touch(node)

    def _can_wait(self, name: str, action: Action) -> bool:
        if not isinstance(action, WriteStatus):
            return False
        since = self._held_back.pop(name, time.monotonic())
        if story.can_wait(action.record.status, action.status) and time.monotonic() - since < SMALL_TALK_SECONDS:
            self._held_back[name] = since
        return name in self._held_back

    async def _pass(self, name: str) -> None:
        view, decision = await self._decide(name)
        earlier = self._fleet.ledger.claims.get(name)
        self._claim(name, (decision.claim or Claim()).covering(earlier) if earlier else decision.claim)
        if decision.admitted and decision.claim:
            self._fleet.ledger.begin(decision.claim.policy, *decision.admitted)
        self._details.watch_pods(name, decision.watch_pods)
        todo = [action for action in decision.actions if not self._can_wait(name, action)]
        for action in todo:
            if not self._may_act():
                return
            await self._executor.run(view, action)
        self._claim(name, decision.claim)

        if view.node and not view.node.hold and any(isinstance(action, PatchNode) for action in todo):
            self._queue.cordoned()
        if todo:
            done = [type(action).__name__ for action in todo]
            log.debug("%s: %s", name, ", ".join(done), extra={"node": name, "actions": done})
        if view.health and view.policy:
            self._events.on_slow_pods(name, view.health.status)
        if not self._fleet.has_open_record(name):
            self._details.forget(name)
        waits = [(decision.wake_at - datetime.now(UTC)).total_seconds()] if decision.wake_at else []
        if len(todo) < len(decision.actions):
            waits.append(self._held_back.get(name, 0) + SMALL_TALK_SECONDS - time.monotonic())
        else:
            self._held_back.pop(name, None)
        # A write comes back as an event, but a refusal does not, and nor does the work of an errand.
        if todo:
            waits.append(0.1 if any(isinstance(action, Evict) for action in todo) else 1)
        self._queue.wake(name, min(waits, default=None))
