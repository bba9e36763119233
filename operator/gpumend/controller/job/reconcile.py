"""One pass over one job: read, decide, act."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident, IncidentStatus, Workload
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.failures import failed_at
from gpumend.controller.job import writes
from gpumend.controller.job.incidents import Incidents
from gpumend.controller.job.tracker import JobTracker, TrackedJob
from gpumend.controller.queue import WorkQueue
from gpumend.kube.client import Api, ApiError
from gpumend.kube.eviction import evict, refusal_message, refused_by_budget
from gpumend.kube.resources import HEALTHS, INCIDENTS, PODS
from gpumend.plan.job.decide import JobDecision, decide
from gpumend.plan.job.events import JobNotice, job_notices
from gpumend.plan.job.grouping import JobRef
from gpumend.plan.job.marks import Mark
from gpumend.plan.job.snapshot import JobSnapshot, Member
from gpumend.plan.job.status import of_generation
from gpumend.plan.snapshot import Refusal

log = logging.getLogger(__name__)

SETTLE_AFTER = timedelta(seconds=2)
"""A job is judged once its set of stalled pods and stuck GPUs has not changed for this long."""
SETTLE_AT_THE_LATEST = timedelta(seconds=45)
SUMMARIES_AT_ONCE = 5
NEWS_AT_ONCE = 64
"""Queries that ask nothing can wait, so a large job's are spread over several passes."""


class JobReconciler:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        queue: WorkQueue,
        tell: Callable[[JobNotice, Json], None],
        may_act: Callable[[], bool],
    ) -> None:
        """`tell` is given each notice, and a reference to the object that the job's owner created."""
        self._api, self._fleet, self._queue, self._tell, self._may_act = api, fleet, queue, tell, may_act
        self.incidents = Incidents(self._incident_changed, lambda: fleet.on_restore())
        self.tracker = JobTracker(api, fleet, self.incidents, queue.add)
        self.errors = 0

    # Incidents

    async def follow_incidents(self) -> None:
        """Keeps the copy of the incidents current, for ever."""
        await self._api.feed(INCIDENTS, self.incidents.store)

    def _incident_changed(self, incident: GpuJobIncident) -> None:
        # The other groups of a hung server may be waiting for this one.
        others = (
            self.incidents.of(incident.metadata.namespace, incident.spec.workload) if incident.status.server else ()
        )
        for key in {each.status.job_key for each in (incident, *others)} & self.tracker.jobs.keys():
            self._queue.add(key)

    async def keep_house(self) -> None:
        """Takes up the open incidents that an earlier leader left, and deletes those whose time is up."""
        if not self._may_act():
            self.tracker.drop_all()
            return
        for incident in self.open_incidents():
            status = incident.status
            if status.job_key not in self.tracker.jobs:
                self.tracker.track(
                    JobRef(incident.metadata.namespace, status.job_key, incident.spec.workload, status.selector)
                )
        for incident in self.incidents.expired(self._api.now()):
            meta = incident.metadata
            try:
                await self._api.delete(INCIDENTS.within(meta.namespace), incident.name, uid=meta.uid)
            except ApiError as error:  # One namespace's webhook must not keep the others' incidents.
                log.warning("cannot delete GpuJobIncident %s/%s: %s", meta.namespace, incident.name, error)
            else:
                self.incidents.put(meta.uid, None)

    def open_incidents(self) -> list[GpuJobIncident]:
        return [each for each in self.incidents.all() if each.status.job_key and not each.status.phase.closed]

    def blocked(self) -> dict[str, str]:
        """For each job for which a call keeps failing: one of its nodes, and what cannot be done."""
        failing = (each for each in self.tracker.jobs.values() if each.failure and each.failure.persistent)
        return {min(each.nodes): each.failure.message for each in failing if each.failure and each.nodes}

    # One job

    async def reconcile(self, key: str) -> None:
        """Makes one pass over a job. It never raises: whatever is wrong with one job stays with that job."""
        tracked = self.tracker.jobs.get(key)
        if tracked is None or not tracked.pods.listed:
            return
        if not (self._may_act() and self.incidents.store.listed):
            self._queue.wake(key, 1)
            return
        try:
            await self._pass(tracked)
        except Exception as error:
            doing = f"act for job {tracked.job.namespace}/{tracked.job.workload}"
            failure = tracked.failure = failed_at(tracked.failure, doing, error, self._api.now())
            self.errors += not failure.raced
            level, trace = logging.DEBUG if failure.raced else logging.WARNING, not isinstance(error, ApiError)
            log.log(level, "cannot %s: %s", doing, error, exc_info=trace)
            self._queue.wake(key, failure.backoff)

    def _settled(self, tracked: TrackedJob) -> bool:
        now = self._api.now()
        nodes, members = [node for _, node in tracked.nodes.values()], tracked.pods.members
        stuck = frozenset((node.name, gpu.id) for node in nodes for gpu in node.stuck)
        stuck |= {(n.name, uid) for n in nodes for uid, stall in n.stalls.items() if uid in members and stall.matters()}
        if stuck != tracked.stuck:
            tracked.stuck, tracked.stuck_changed_at = stuck, now
            tracked.unsettled_since = tracked.unsettled_since or now
        quiet = tracked.stuck_changed_at is None or now >= tracked.stuck_changed_at + SETTLE_AFTER
        if quiet or (tracked.unsettled_since and now >= tracked.unsettled_since + SETTLE_AT_THE_LATEST):
            tracked.unsettled_since = None
            return True
        return False

    async def snapshot(self, tracked: TrackedJob) -> JobSnapshot:
        job, failure = tracked.job, tracked.failure
        if failure:  # It is not known what was written.
            await self.incidents.relist(self._api, job.namespace)
        tracked.pods.forget_old()
        owners = [member.owner for member in tracked.pods.members.values()]
        controllers = await tracked.pods.owners.controllers(job.namespace, owners)
        for count, name in enumerate(self.tracker.stale_summaries(tracked)):
            self.tracker.summarize(tracked, name)
            if count % SUMMARIES_AT_ONCE == SUMMARIES_AT_ONCE - 1:
                await asyncio.sleep(0)  # A cordon elsewhere must not wait for a large job.
                await self._fleet.backlog.give_way()
        members = list(tracked.pods.members.values())
        # Nodes may have changed meanwhile. They queue the job again, and until then it counts as unsettled.
        complete = all(member.node in tracked.nodes for member in members if member.node)
        return JobSnapshot(
            job=job,
            now=self._api.now(),
            members=members if complete else [m for m in members if not m.node or m.node in tracked.nodes],
            nodes={name: summary for name, (_, summary) in tracked.nodes.items()},
            incidents=self.incidents.of(job.namespace, job.workload),
            pause=self._fleet.pause,
            settled=self._settled(tracked) and complete,
            rounds=tracked.rounds,
            refusals=tracked.refusals,
            controllers=controllers,
            refused=failure.message if failure and failure.persistent else None,
        )

    async def _pass(self, tracked: TrackedJob) -> None:
        snapshot = await self.snapshot(tracked)
        decision = decide(snapshot)
        # A node is cordoned for a pod that will not die, and the watch may still show one that has.
        if nodes := {node for node, _ in decision.left_to_nodes - tracked.left_to_nodes}:
            leaving = [each for each in snapshot.members if each.node in nodes and each.present and each.pod.dies_at]
            await writes.for_each(leaving, tracked.pods.drop_if_gone, self._may_act)
            snapshot = await self.snapshot(tracked)
            decision = decide(snapshot)
        tracked.rounds = decision.rounds
        self._hand_over(tracked, decision)
        # The pods' condition is in a race with their failure, but a refusal of it holds up nothing else.
        marking = await asyncio.gather(self._mark(tracked, decision), return_exceptions=True)
        for incident, status in decision.incidents:
            if not await self._write_incident(snapshot, incident, status):
                return
        await writes.for_each(decision.evict, lambda each: self._evict(tracked, *each), self._may_act)
        more = await self._write_queries(snapshot, decision)
        if isinstance(marking[0], Exception):
            raise marking[0]

        waits = [(decision.wake_at - self._api.now()).total_seconds()] if decision.wake_at else []
        waits += [0] if snapshot.refused or more else []
        waits += [] if snapshot.settled else [SETTLE_AFTER.total_seconds() / 4]
        tracked.failure = None
        if waits:
            self._queue.wake(tracked.job.key, min(waits))
        elif not (self.tracker.has_stuck_faults(tracked) or self.tracker.stale_summaries(tracked)):
            self.tracker.drop(tracked.job.key)

    def _hand_over(self, tracked: TrackedJob, decision: JobDecision) -> None:
        """Wakes the nodes whose stuck faults have passed to the node planner, or back."""
        changed, tracked.left_to_nodes = tracked.left_to_nodes ^ decision.left_to_nodes, decision.left_to_nodes
        tracked.judged = True
        for node, _ in changed:
            self._fleet.touch(node)

    async def _mark(self, tracked: TrackedJob, decision: JobDecision) -> None:
        async def write(mark: Mark) -> None:
            await writes.set_pod_condition(self._api, mark)
            # The watch will say so too, but until then the pod must not be written again.
            if latest := tracked.pods.members.get(mark.member.pod.uid):
                marked = mark.reason if mark.holds else None
                tracked.pods.members[latest.pod.uid] = replace(latest, marked=marked, marked_at=self._api.now())

        await writes.for_each(decision.mark, write, self._may_act)

    async def _write_incident(self, snapshot: JobSnapshot, incident: GpuJobIncident, status: IncidentStatus) -> bool:
        """Creates the incident if it is new, and stores its status. Returns False if this replica no longer leads."""
        if status == incident.status:
            return True
        if not self._may_act():
            return False
        if not incident.metadata.uid:
            created = await writes.create_incident(self._api, incident)
            incident = self.incidents.put(created["metadata"]["uid"], created) or incident
            status = of_generation(status, incident.metadata.generation)
        written = await writes.write_status(self._api, incident, status)
        self.incidents.put(incident.metadata.uid, written)
        for notice in job_notices(incident.status, incident.replace(status=status), snapshot.now):
            self._tell(notice, _owner_reference(snapshot))
        return True

    async def _write_queries(self, snapshot: JobSnapshot, decision: JobDecision) -> bool:
        """Brings the nodes' queries up to date. Returns whether some are left for the next pass."""

        async def write(change: tuple[str, Json]) -> None:
            name, queries = change
            self._fleet.put(HEALTHS, name, await self._api.patch(HEALTHS, name, {"spec": {"queries": queries}}))

        questions, news = list[tuple[str, Json]](), list[tuple[str, Json]]()
        for node in (node for node in snapshot.nodes.values() if node.queries or node.name in decision.queries):
            wanted = decision.queries.get(node.name, {})
            if patch := writes.queries_patch(snapshot.job.key, node.queries, wanted):
                asks = any(query.id for query in (*wanted.values(), *node.queries.values()))
                (questions if asks else news).append((node.name, patch))
        await writes.for_each([*questions, *news[:NEWS_AT_ONCE]], write, self._may_act)
        return len(news) > NEWS_AT_ONCE

    async def _evict(self, tracked: TrackedJob, member: Member, stale_at: datetime) -> None:
        pod = member.pod
        if self._api.now() >= stale_at:
            return  # A large job takes long to evict, so the next pass looks again.
        try:
            await evict(self._api, pod)
        except ApiError as error:
            current = await self._api.get(PODS.within(pod.namespace), pod.name) if error.stale else None
            if error.stale and not (current and current["metadata"]["uid"] == pod.uid):
                await tracked.pods.take(pod.uid, None)
            else:
                tracked.refusals[pod.uid] = Refusal(refusal_message(error), self._api.now(), refused_by_budget(error))
                self._queue.add(tracked.job.key)
            return
        tracked.refusals.pop(pod.uid, None)
        # The watch will say so too, but until then the pod must not be asked again.
        latest = tracked.pods.members.get(pod.uid)
        if latest and latest.pod.dies_at is None:
            tracked.pods.members[pod.uid] = replace(latest, pod=replace(latest.pod, dies_at=self._api.now()))


def _owner_reference(snapshot: JobSnapshot) -> Json:
    """The object that the job's owner created. For a job that only a label holds together, a member's owner."""
    workload = snapshot.job.workload
    if workload.uid is None and snapshot.members:
        first = min(snapshot.members, key=lambda member: member.pod.name)
        workload = first.owner or Workload(api_version="v1", kind="Pod", name=first.pod.name, uid=first.pod.uid)
    reference = {"apiVersion": workload.api_version, "kind": workload.kind, "name": workload.name, "uid": workload.uid}
    return {**reference, "namespace": snapshot.job.namespace}
