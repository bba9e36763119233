"""One job's facts in, the next writes out. The same facts always give the same decision."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpumend.api.activity import ActivityQuery
from gpumend.api.incident import GpuJobIncident, IncidentSpec, IncidentStatus, NamespacedMeta
from gpumend.plan.job import evidence, hardware, marks, nccl, restart, rounds, stacks
from gpumend.plan.job.endings import ending
from gpumend.plan.job.evidence import JobFinding, Unjudged
from gpumend.plan.job.incident import advance, ended, is_worth_telling, told_at
from gpumend.plan.job.leftovers import left_to_nodes
from gpumend.plan.job.marks import Mark
from gpumend.plan.job.members import Membership
from gpumend.plan.job.questions import Queries, wanted_queries
from gpumend.plan.job.snapshot import JobSnapshot, Member, QueryRound
from gpumend.plan.job.status import with_conditions

LOOK_AGAIN = timedelta(seconds=30)


@dataclass(frozen=True)
class JobDecision:
    """The writes for one job. They are made in the order of these fields, and a failed status write ends the pass."""

    mark: tuple[Mark, ...] = ()
    """Changes to pods' GpuFault condition."""
    incidents: tuple[tuple[GpuJobIncident, IncidentStatus], ...] = ()
    """Each open incident as it is stored, with its next status. One that has no UID is to be created."""
    evict: tuple[tuple[Member, datetime], ...] = ()
    """Each pod, with the time at which the look that its eviction rests on is too old."""
    queries: Mapping[str, Mapping[str, ActivityQuery]] = field(default_factory=dict)
    """By node, all the queries that this job should have there."""
    rounds: Mapping[str, QueryRound] = field(default_factory=dict)
    left_to_nodes: frozenset[tuple[str, str]] = frozenset()
    """The stuck faults, by node and id, that the node planner is to deal with."""
    wake_at: datetime | None = None
    """None if there is nothing more to watch."""


def draft(snapshot: JobSnapshot) -> GpuJobIncident:
    """The incident that would be opened now. Its name follows from the earlier ones, so it cannot be made twice."""
    taken = sorted(incident.name for incident in snapshot.own_incidents)
    digest = hashlib.sha256(" ".join((snapshot.key, *taken)).encode()).hexdigest()[:6]
    stem = re.sub(r"[^a-z0-9]+", "-", snapshot.job.workload.name.lower())[:200].strip("-") or "job"
    name = f"{stem}-{digest}"
    # The operator may have died between creating it and writing its status.
    created = next((incident for incident in snapshot.incidents if incident.name == name), None)
    meta = NamespacedMeta(name=name, namespace=snapshot.job.namespace)
    return created or GpuJobIncident(metadata=meta, spec=IncidentSpec(workload=snapshot.job.workload))


def _wake_at(
    job: Membership, finding: JobFinding | Unjudged, asked: QueryRound | None, status: IncidentStatus | None
) -> datetime | None:
    snapshot = job.snapshot
    if status and status.phase.closed:
        return snapshot.now
    if not (status or job.stalled or job.still_stuck_after_restart or not snapshot.settled):
        return None
    times = [snapshot.now + LOOK_AGAIN]
    if asked:
        times += [asked.started_at + rounds.SILENT_AGENT_ANSWERS_WITHIN, asked.started_at + rounds.ANSWER_WITHIN]
    if isinstance(finding, JobFinding):
        times += [told_at(job, finding) or snapshot.now]
        times += [snapshot.now + stacks.ANSWER_WITHIN] if not status or not status.verdict else []
    times += [status.waiting.until] if status and status.waiting and status.waiting.until else []
    times += [status.nccl_asked_at + nccl.ANSWER_WITHIN] if status and status.nccl_asked_at else []
    times += [snapshot.now + restart.EVICTION_RETRY] if status and status.restart else []
    return min(time for time in times if time > snapshot.now)


def _has_its_evidence(job: Membership, finding: JobFinding | Unjudged) -> bool:
    """Whether an incident that was opened now could say at once where the ranks stand."""
    return isinstance(finding, JobFinding) and stacks.groups(job, finding, []) is not None


def _decide_for(job: Membership, finding: JobFinding | Unjudged, asked: QueryRound | None) -> JobDecision:
    """The next writes for the pods that are judged together: all of the job, or one pod that is judged alone."""
    snapshot, tells = job.snapshot, is_worth_telling(job, finding)
    incident, status, evict = snapshot.incident, None, list[Member]()
    if incident or hardware.new_faults(job) or (tells and _has_its_evidence(job, finding)):
        incident = incident or draft(snapshot)
        status = incident.status
        if incident.unreadable:
            status = ended(job, status, "it holds a value that this release does not know")
        elif not status.restart:
            status, asked = advance(job, incident, finding, asked)
        if status.restart and not status.phase.closed:
            status, evict, asked = restart.carry_on(job, status, status.restart, finding, asked)
        if status.phase.closed and not incident.unreadable:
            status = status.replace(ending=ending(job, status, finding))
        status = with_conditions(job, incident, status)
    return JobDecision(
        mark=(*hardware.pods_to_mark(job, status), *marks.before_evicting(job.ranks, evict)),
        incidents=((incident, status),) if incident and status else (),
        queries=wanted_queries(job, finding, asked, status, tells=tells or bool(status and status.verdict)),
        evict=tuple((member, asked.started_at + rounds.FRESH_FOR) for member in evict if asked),
        rounds={snapshot.key: asked} if asked else {},
        wake_at=_wake_at(job, finding, asked, status),
    )


def _standalone(snapshot: JobSnapshot) -> frozenset[str]:
    """The pods that are judged alone: by their launchers' word, as replicas that hang, or as they are restarted."""
    whole, open_ones = (
        Membership(snapshot),
        (each.status for each in snapshot.job_incidents if not each.status.phase.closed),
    )
    alone = {status.pod_uid: status.restart is not None for status in open_ones if status.pod_uid}
    several = sum(member.present for member in whole.with_gpus) > 1
    listed = (uid for uid, stall in whole.stalls.items() if stall.standalone and several)
    if snapshot.is_of_replicas:
        return frozenset((*(each.pod.uid for each in whole.stalled), *(uid for uid in alone if alone[uid])))
    the_last = (member.pod.uid for member in whole.running if member.pod.uid in alone and not several)
    return frozenset((*listed, *the_last, *(uid for uid, restarting in alone.items() if restarting)))


def _joined(decisions: list[JobDecision]) -> JobDecision:
    queries: Queries = defaultdict(dict)
    for node, of_node in (item for decision in decisions for item in decision.queries.items()):
        queries[node] |= of_node
    return JobDecision(
        mark=tuple(mark for decision in decisions for mark in decision.mark),
        incidents=tuple(each for decision in decisions for each in decision.incidents),
        queries=dict(queries),
        evict=tuple(each for decision in decisions for each in decision.evict),
        rounds={key: asked for decision in decisions for key, asked in decision.rounds.items()},
        wake_at=min(filter(None, (decision.wake_at for decision in decisions)), default=None),
    )


def decide(snapshot: JobSnapshot) -> JobDecision:
    """The next writes for one job."""
    job = Membership(replace(snapshot, apart=_standalone(snapshot)))
    finding, asked = evidence.look(job)
    decisions, alone = [] if snapshot.is_of_replicas else [_decide_for(job, finding, asked)], set(job.snapshot.apart)
    alone |= {member.pod.uid for member in job.stalled} if finding is Unjudged.INDEPENDENT else set()
    had_incident = {each.status.pod_uid for each in snapshot.job_incidents if not each.status.phase.closed}
    members = {member.pod.uid: member for member in snapshot.members}
    for uid in sorted(alone.union(filter(None, had_incident))):
        only = [members[uid]] if uid in members else []
        part = Membership(replace(snapshot, alone=uid, members=only, peers=snapshot.members))
        if uid in alone:
            decisions.append(_decide_for(part, *evidence.look(part)))
        else:
            decisions.append(_decide_for(part, finding if finding is Unjudged.ASKING else Unjudged.NOT_STALLED, None))
    decision = _joined(decisions)
    expiring, next_expiry = ([], None) if decision.incidents else marks.expiring(snapshot.members, snapshot.now)
    return replace(
        decision,
        mark=(*decision.mark, *expiring),
        left_to_nodes=left_to_nodes(job),
        wake_at=min(filter(None, (decision.wake_at, next_expiry)), default=None),
    )
