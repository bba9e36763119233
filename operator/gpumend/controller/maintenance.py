"""Gives nodes their turn in planned work, by creating their GpuRemediation. The node's reconciler does the rest."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

from gpumend.api.base import merge_diff
from gpumend.api.maintenance import GpuMaintenance, MaintenanceStatus, PlannedStep, PlannedWork
from gpumend.api.pods import WaitingPod
from gpumend.api.policy import Budget
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.network_test import PairJobs
from gpumend.controller.node.execute import new_record
from gpumend.kube.client import Api, ApiError
from gpumend.kube.pods import jobs_on
from gpumend.kube.resources import MAINTENANCES, NODES, PODS, REMEDIATIONS
from gpumend.plan import convictions, queries
from gpumend.plan.actions import CreateRecord
from gpumend.plan.budget import allowance
from gpumend.plan.job.grouping import JobRef
from gpumend.plan.maintenance import questions, rollout, schedule
from gpumend.plan.maintenance.batches import Candidate, Nodes, in_order
from gpumend.plan.maintenance.questions import Obstacle
from gpumend.plan.maintenance.rollout import Turn
from gpumend.plan.maintenance.schedule import NodeUse
from gpumend.plan.node import records
from gpumend.plan.snapshot import Policy

log = logging.getLogger(__name__)

SHORTEST_REST = 0.2
LOOK_AGAIN = 2.0
"""Seconds between passes while no record changes. A node may have become idle or free meanwhile."""
RETRY_REFUSED_AFTER = timedelta(seconds=15)
_NO_AGENT = NodeUse()
_UNBOUND = "spec.nodeName=,status.phase=Pending"


Jobs = Mapping[str, Sequence[JobRef]]
"""By node."""


def candidates(fleet: Fleet, maintenance: GpuMaintenance, jobs: Jobs) -> list[Candidate]:
    """The nodes that the work is for."""
    if maintenance.spec.nodes:
        names = set(maintenance.spec.nodes) & fleet.nodes.keys()
    else:
        names = {name for name in fleet.policy_of if rollout.covers(maintenance, fleet.nodes[name])}

    def candidate(name: str) -> Candidate:
        use, keys = fleet.planned.uses.get(name, _NO_AGENT), tuple(job.key for job in jobs.get(name, ()))
        pool = fleet.policy_of.get(name, "")
        return Candidate(name, pool, use.busy or bool(keys), fleet.across.location(name), use.hardware, keys)

    return list(map(candidate, names))


def planned_slots(fleet: Fleet) -> dict[str, int]:
    """How many nodes of each policy planned work may drain and repair at once."""
    return {name: allowance(each.spec.budget, fleet.covered[name]).planned for name, each in fleet.policies.items()}


def _turns(fleet: Fleet, maintenance: GpuMaintenance) -> list[Turn]:
    return [
        each.turn for each in fleet.planned.records.values() if each.work.maintenance_uid == maintenance.metadata.uid
    ]


def nodes_of(
    fleet: Fleet, maintenance: GpuMaintenance, obstacle: Callable[[str], Obstacle | None], jobs: Jobs
) -> Nodes:
    """The work's nodes in this fleet."""
    nodes = Nodes(candidates(fleet, maintenance, jobs), cache(obstacle))
    if maintenance.spec.step is not PlannedStep.NETWORK_TEST:
        return nodes
    turns = {turn.node: turn for turn in _turns(fleet, maintenance) if turn.open}
    policies = {node.name: fleet.policies.get(node.pool) for node in nodes.covered}
    cannot_run = {name: why for name, policy in policies.items() if (why := questions.cannot_test_network(policy))}
    ready, usual = {name for name, turn in turns.items() if turn.ready}, dict[str, float | None]()
    for name in (name for name in policies if fleet.has_open_record(name) and name not in turns):
        snapshot = fleet.snapshot(name, fleet.now())
        for fault in (fault for fault in queries.current_faults(snapshot) if fault.id == convictions.FAULT_ID):
            usual[name] = fault.usual_speed
        if questions.awaits_new_test(snapshot) and not nodes.obstacle(name):
            ready.add(name)
    return replace(nodes, cannot_run=cannot_run, ready=ready, usual_before=usual)


def next_move(fleet: Fleet, maintenance: GpuMaintenance, nodes: Nodes) -> rollout.Rollout:
    """Whose turn has come in this fleet, and the status to store. `maintain` shows its plan by this too."""
    budgets = [fleet.policies[pool].spec.budget for pool in {each.pool for each in nodes.covered} if pool]
    failures = min(budget.max_failures_in_a_row for budget in budgets or [Budget()])
    limits = rollout.Limits(fleet.covered, failures, fleet.pause.resumed_at)
    return rollout.roll(maintenance, nodes, _turns(fleet, maintenance), limits, fleet.now())


class PlannedWorkReconciler:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        may_act: Callable[[], bool],
        tell: Callable[[GpuMaintenance, MaintenanceStatus], None],
    ) -> None:
        """`tell` gets a GpuMaintenance as it was, and the status that has just been written."""
        self._api, self._fleet, self._may_act, self._tell = api, fleet, may_act, tell
        self.deletion_listeners: list[Callable[[GpuMaintenance], None]] = []
        """Each gets a GpuMaintenance that has been deleted, as it last was."""
        self._last_seen: dict[str, GpuMaintenance] = {}
        """By UID."""
        self._listed_for: set[str] = set()
        """The UIDs of the GpuMaintenances for which the Nodes have been listed."""
        self._jobs: dict[str, dict[str, tuple[int | None, list[JobRef]]]] = {}
        """By UID and node: the pods that the agent saw there, and their jobs."""
        self._pair_jobs: dict[str, PairJobs] = {}
        self._refused: dict[str, tuple[datetime, str]] = {}
        """For each node whose record could not be created: when, and why."""
        self._pod_watch: asyncio.Task[None] | None = None
        self._pods_known = False

    def blocked(self) -> dict[str, str]:
        """For each node whose turn cannot begin because a write is refused: why."""
        since = self._api.now() - 2 * RETRY_REFUSED_AFTER
        self._refused = {name: entry for name, entry in self._refused.items() if entry[0] > since}
        return {name: message for name, (_, message) in self._refused.items()}

    async def run(self) -> None:
        """Makes a pass after each change, and now and then. It rests in proportion to the processor time of a pass.

        Waiting for the API server does not count, or a slow one would keep held nodes idle many times as long.
        """
        seen, last = -1, 0.0
        try:
            while True:
                began, used = time.monotonic(), time.thread_time()
                if self._fleet.planned.changes != seen or began >= last + LOOK_AGAIN:
                    seen, last = self._fleet.planned.changes, began
                    await self.reconcile()
                await asyncio.sleep(SHORTEST_REST + min(5 * (time.thread_time() - used), 30))
        finally:
            self._follow_waiting_pods(False)

    async def reconcile(self) -> None:
        """One pass over every GpuMaintenance and every schedule. It never raises."""
        fleet = self._fleet
        self._tell_of_deletions()
        testing = [policy for policy in fleet.policies.values() if policy.spec.load_test.every]
        self._follow_waiting_pods(bool(testing) and self._may_act())
        passes = [(f"GpuMaintenance {name}", self._roll, name) for name in sorted(fleet.planned.maintenances)]
        passes += [(f"the tests of policy {policy.name}", self._schedule, policy.name) for policy in testing]
        for what, make_pass, name in passes:
            try:
                if self._may_act():
                    await make_pass(name)
            except ApiError as error:
                log.log(logging.DEBUG if error.stale else logging.WARNING, "%s: %s", what, error)
            except Exception:
                log.exception("%s: cannot go on", what)

    def _refusal(self, node: str) -> Obstacle | None:
        at, message = self._refused.get(node, (None, ""))
        return Obstacle(message, needs_person=True) if at and self._api.now() < at + RETRY_REFUSED_AFTER else None

    def _obstacle(self, node: str, step: PlannedStep, gpu: str | None = None) -> Obstacle | None:
        if found := questions.missing_right(step, self._fleet.denied) or self._refusal(node):
            return found
        try:
            return questions.obstacle(self._fleet.snapshot(node, self._api.now()), step, gpu)
        except ValueError:
            return Obstacle("its objects cannot be read", needs_person=True)

    async def _begin(self, node: str, work: PlannedWork) -> None:
        if not self._may_act() or self._obstacle(node, work.step, work.gpu):
            return
        # The name follows from the node's records, so one that this cache lacks makes the creation a conflict.
        action = CreateRecord(records.draft(self._fleet.snapshot(node, self._api.now())).name, work)
        try:
            self._fleet.put(REMEDIATIONS, action.name, await self._api.create(REMEDIATIONS, new_record(node, action)))
        except ApiError as error:
            if not 400 <= error.status < 500 or error.stale:
                await self._fleet.reread(self._api, REMEDIATIONS, action.name)  # It may be there.
            if action.name not in self._fleet.records.get(node, ()):
                self._refused[node] = (self._api.now(), f"cannot create a GpuRemediation: {str(error)[:300]}")

    # GpuMaintenances

    def _tell_of_deletions(self) -> None:
        present = {each.metadata.uid: each for each in self._fleet.planned.maintenances.values()}
        deleted = [each for uid, each in self._last_seen.items() if uid not in present]
        self._last_seen = present
        self._listed_for &= present.keys()
        unfinished = {uid for uid, each in present.items() if not each.status.phase.finished}
        for known in (self._jobs, self._pair_jobs, self._fleet.planned.due_to_evict):
            for uid in known.keys() - unfinished:
                del known[uid]
        if not self._may_act():
            return
        for maintenance in deleted:
            for listener in self.deletion_listeners:
                listener(maintenance)

    async def _jobs_of(self, maintenance: GpuMaintenance) -> Jobs:
        """The jobs on the nodes that wait for their turn, if the work can evict them. Only changes are read."""
        uses = self._fleet.planned.uses
        if not rollout.takes_jobs_together(maintenance.spec):
            return {}
        waiting = rollout.without_turn(
            maintenance.status, (each.name for each in candidates(self._fleet, maintenance, {}))
        )
        pods = {name: uses[name].pods for name in waiting if name in uses and uses[name].busy}
        known = self._jobs.get(maintenance.metadata.uid, {})
        read = await jobs_on(self._api, [name for name, now in pods.items() if known.get(name, (None,))[0] != now])
        known = {name: (now, read[name] if name in read else known[name][1]) for name, now in pods.items()}
        self._jobs[maintenance.metadata.uid] = known
        return {name: jobs for name, (_, jobs) in known.items()}

    def _nodes(self, maintenance: GpuMaintenance, jobs: Jobs) -> Nodes:
        spec = maintenance.spec
        return nodes_of(self._fleet, maintenance, lambda node: self._obstacle(node, spec.step, spec.gpu), jobs)

    def _let_evict(self, maintenance: GpuMaintenance) -> None:
        fleet, uid = self._fleet, maintenance.metadata.uid
        earlier = fleet.planned.due_to_evict.get(uid, set())
        due = fleet.planned.due_to_evict[uid] = rollout.due_to_evict(_turns(fleet, maintenance), planned_slots(fleet))
        for node in due - earlier:
            fleet.touch(node)

    async def _roll(self, name: str) -> None:
        fleet = self._fleet
        maintenance = fleet.planned.maintenances.get(name)
        if maintenance is None or maintenance.status.phase.finished:
            return
        uid, spec = maintenance.metadata.uid, maintenance.spec
        if rollout.awaits_selection(maintenance) and uid not in self._listed_for:
            # The nodes are chosen only once, and the watch may lack labels that were set just before the work.
            await fleet.relist(self._api, NODES)
            self._listed_for.add(uid)
        self._let_evict(maintenance)
        jobs, current = await self._jobs_of(maintenance), maintenance
        nodes = self._nodes(maintenance, jobs)
        if test := maintenance.status.network_test:
            pair_jobs = self._pair_jobs.setdefault(uid, PairJobs(self._api, fleet, uid))
            test = await pair_jobs.read(test, nodes.ready)
            current = maintenance.replace(status=maintenance.status.replace(network_test=test))
        move = next_move(fleet, current, nodes)
        # Outcomes are stored before more nodes are taken, so that work whose progress cannot be kept goes no further.
        if move.status != maintenance.status:
            await self._write_status(maintenance, move.status)
        if test and move.status.network_test and self._may_act():
            await pair_jobs.write(maintenance, move.status.network_test)
        work = PlannedWork(cause="Maintenance", step=spec.step, gpu=spec.gpu, maintenance=name, maintenance_uid=uid)
        for node, batch in move.start.items():
            await self._begin(node, work.replace(batch=batch))
        # A turn that is not stored would be given again if its record were deleted, and its step would run twice.
        if move.start and (stored := fleet.planned.maintenances.get(name)) and stored.metadata.uid == uid:
            status = next_move(fleet, stored, self._nodes(stored, jobs)).status
            if status != stored.status and self._may_act():
                await self._write_status(stored, status)

    async def _write_status(self, maintenance: GpuMaintenance, status: MaintenanceStatus) -> None:
        # A new object has none of the fields stored, though the model shows their defaults.
        stored = maintenance.status.wire() if maintenance.status.conditions else {}
        patch = {"status": merge_diff(stored, status.wire())}
        name, version = maintenance.name, maintenance.metadata.resource_version
        try:
            body = await self._api.patch(MAINTENANCES, name, patch, subresource="status", if_version=version)
        except ApiError as error:
            if not error.stale:
                message = f"cannot write the status of GpuMaintenance {name}: {str(error)[:300]}"
                for candidate in in_order(candidates(self._fleet, maintenance, {}))[:1]:
                    self._refused[candidate.name] = (self._api.now() - RETRY_REFUSED_AFTER, message)
            raise
        self._fleet.put(MAINTENANCES, name, body)
        self._last_seen[maintenance.metadata.uid] = maintenance.replace(status=status)
        self._tell(maintenance, status)

    # Periodic tests

    def _is_free(self, node: str) -> bool:
        return not self._obstacle(node, PlannedStep.TEST) and schedule.is_free(
            self._fleet.snapshot(node, self._api.now())
        )

    def _may_test(self, policy: Policy) -> bool:
        usage = self._fleet.budget_usage(policy, self._api.now())
        stopped = policy.problem or policy.spec.suspend or self._fleet.pause.reasons or usage.failed_tests
        return self._pods_known and not stopped

    async def _schedule(self, name: str) -> None:
        fleet = self._fleet
        policy = fleet.policies.get(name)
        if policy is None or not self._may_test(policy):
            return
        pool = {node: fleet.planned.uses.get(node, NodeUse()) for node, of in fleet.policy_of.items() if of == name}
        ours = [each for each in fleet.planned.records.values() if each.turn.node in pool]
        turns = [each.turn for each in ours if each.work.cause == "Schedule"]
        held = Counter(each.work.cause for each in ours if each.turn.open)
        out = held["Schedule"] + held["Maintenance"]
        due = schedule.due_for_test(policy.spec, pool, turns, held=out, is_free=self._is_free, now=self._api.now())
        for node in due:
            await self._begin(node, PlannedWork(cause="Schedule", step=PlannedStep.TEST))

    def _follow_waiting_pods(self, wanted: bool) -> None:
        if wanted and (self._pod_watch is None or self._pod_watch.done()):
            self._pod_watch = asyncio.create_task(self._watch_pods())
        elif self._pod_watch and not wanted:
            self._pod_watch.cancel()
            self._pod_watch, self._pods_known, self._fleet.planned.waiting_pods = None, False, []

    async def _watch_pods(self) -> None:
        index, waiting = self._fleet.planned, dict[str, WaitingPod]()
        async with aclosing(self._api.changes(PODS, fields=_UNBOUND)) as changes:
            async for batch in changes:
                new = {uid: pod for uid, body in batch.items() if body and (pod := WaitingPod.of(body))}
                arrived = new.keys() - waiting.keys()
                for uid in batch.keys() - new.keys():
                    waiting.pop(uid, None)
                waiting |= new
                index.waiting_pods, self._pods_known = list(waiting.values()), True
                for turn in index.open_turns("Schedule") if arrived else ():
                    self._fleet.touch(turn.node)
