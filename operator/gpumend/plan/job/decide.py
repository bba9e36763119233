"""One job's facts in, the next writes out. The same facts always give the same decision."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from gpumend.api.activity import ActivityQuery
from gpumend.api.incident import (
    GpuJobIncident,
    IncidentPhase,
    IncidentSpec,
    IncidentStatus,
    JobWait,
    NamespacedMeta,
    Restart,
    SuspectEvidence,
)
from gpumend.api.remediation import Wait
from gpumend.plan.job import diagnosis, gates, hardware, nccl, restart, suspects
from gpumend.plan.job.diagnosis import Diagnosis, JobFinding
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import JobSnapshot, Member, QueryRound
from gpumend.plan.job.status import count_members, with_conditions

LOOK_AGAIN = timedelta(seconds=30)
OPEN_WITHIN = timedelta(seconds=5)
"""An incident is opened this long after the agents were asked, even if one has not answered."""
FINAL_ROUND_LASTS = timedelta(seconds=75)
FAULT_CLEARS_WITHIN = timedelta(seconds=30)
"""An agent needs a few seconds to notice that a GPU is no longer stuck."""


@dataclass(frozen=True)
class JobDecision:
    """The writes for one job. They are made in the order of these fields, and a failed status write ends the pass."""

    mark: tuple[tuple[Member, str], ...] = ()
    """Pods that get the GpuFault condition, each with its message."""
    unmark: tuple[Member, ...] = ()
    incident: GpuJobIncident | None = None
    """The open incident as it is stored; or one to be created, if it has no UID."""
    status: IncidentStatus | None = None
    queries: Mapping[str, Mapping[str, ActivityQuery]] = field(default_factory=dict)
    """By node, all the queries that this job should have there."""
    evict: tuple[Member, ...] = ()
    round: QueryRound | None = None
    left_to_nodes: frozenset[tuple[str, str]] | None = frozenset()
    """The stuck faults, by node and id, that the node planner is to deal with. None if that has not changed."""
    wake_at: datetime | None = None
    """None if there is nothing more to watch."""


def draft(view: JobSnapshot) -> GpuJobIncident:
    """The incident that would be opened now. Its name follows from the earlier ones, so it cannot be made twice."""
    taken = sorted(incident.name for incident in view.own_incidents)
    digest = hashlib.sha256(" ".join((view.job.key, *taken)).encode()).hexdigest()[:6]
    stem = re.sub(r"[^a-z0-9]+", "-", view.job.workload.name.lower())[:200].strip("-") or "job"
    name = f"{stem}-{digest}"
    # The operator may have died between creating it and writing its status.
    created = next((incident for incident in view.incidents if incident.name == name), None)
    meta = NamespacedMeta(name=name, namespace=view.job.namespace)
    return created or GpuJobIncident(metadata=meta, spec=IncidentSpec(workload=view.job.workload))


def _only_reported(finding: JobFinding) -> Wait:
    member = finding.because_of
    who = f"{member.pod.name} on node {member.node}" if member else "a member"
    reason, message = {
        Diagnosis.ASKING: (JobWait.ASKING_AGENTS, "the agents are asked what its other GPUs are doing"),
        Diagnosis.OTHERS_WORKING: (JobWait.OTHERS_WORKING, f"{who} has worked since, so it is left alone"),
        Diagnosis.CANNOT_TELL: (JobWait.CANNOT_TELL, f"the agent cannot tell whether {who} works, so it is left alone"),
        Diagnosis.NO_ANSWER: (JobWait.CANNOT_TELL, f"the agent has not answered for {who}, so it is left alone"),
        Diagnosis.FEW_STUCK: (JobWait.FEW_STUCK, "fewer than half of its GPUs are stuck, so it is left alone"),
    }[finding.diagnosis]
    return Wait(reason=reason, message=message)


def _with_hang(job: Membership, status: IncidentStatus, asked: QueryRound) -> IncidentStatus:
    """Records the hang and its suspects.

    What was found first stands, since the job's own time-out will soon make every rank look gone.
    """
    by_state = (SuspectEvidence.GONE, SuspectEvidence.NOT_WAITING)
    waiting = {member.pod.uid for member in job.ranks} - {member.pod.uid for member in job.not_stuck}
    # A member that was only late to be reported stuck is no suspect.
    kept = [
        suspect for suspect in status.suspects if suspect.evidence not in by_state or suspect.pod_uid not in waiting
    ]
    first_look = status.hung_since is None or len(job.stuck) >= status.members.stuck_pods
    kept = suspects.with_late_answers(job, asked, kept) if first_look else kept
    found = suspects.find_suspects(job, asked) if first_look and not any(s.evidence in by_state for s in kept) else []
    return status.replace(
        hung_since=status.hung_since or min(job.first_stuck or job.view.now, job.view.now),
        suspects=suspects.merged([*kept, *found]),
        members=count_members(job) if first_look else status.members,
    )


def _hung(
    job: Membership, incident: GpuJobIncident, status: IncidentStatus, asked: QueryRound
) -> tuple[IncidentStatus, QueryRound]:
    """Takes a hung job towards its restart: the gates, a last look at its GPUs, NCCL's word, and the decision."""
    now = job.view.now
    status = nccl.with_answer(job, _with_hang(job, status, asked))
    last_stuck = job.last_stuck if job.last_stuck and job.last_stuck <= now else status.started_at or now
    if wait := gates.before_restart(job, incident, last_stuck):
        return nccl.ask(job, status, before_a_restart=False).replace(waiting=wait), asked
    about_to = Wait(reason=JobWait.ASKING_AGENTS, message="its GPUs are looked at once more before the restart")
    if not (asked.final and now < asked.started_at + FINAL_ROUND_LASTS):
        asked = diagnosis.new_round(job, final=True)
        if asked.nodes:
            return status.replace(waiting=about_to), asked
    status = status if job.lost else nccl.ask(job, status, before_a_restart=True)
    created_before = restart.created_before(job)
    if nccl.awaited(job, status) or created_before > now:
        return status.replace(waiting=about_to.replace(until=created_before if created_before > now else None)), asked
    approver = incident.spec.approval.by if incident.spec.approval else None
    decided = Restart(started_at=now, created_before=created_before, approved_by=approver)
    return status.replace(phase=IncidentPhase.RESTARTING, restart=decided, waiting=None), asked


def _ended(job: Membership, status: IncidentStatus, finding: JobFinding) -> IncidentStatus:
    if finding.diagnosis is Diagnosis.POD_BY_POD:
        message = "its pods run independently, so each stuck one is dealt with on its own"
    elif any(job.was_there_at(member, status.started_at or job.view.now) for member in job.running):
        message = "the job carried on"
    else:
        message = "none of the pods that it had is running any more"
    return status.replace(phase=IncidentPhase.ENDED, message=message, waiting=None, finished_at=job.view.now)


def _advance(
    job: Membership, incident: GpuJobIncident, finding: JobFinding | None, asked: QueryRound | None
) -> tuple[IncidentStatus, QueryRound | None]:
    """The incident's next status, up to the decision to restart. `finding` is None while the faults still change."""
    stored = incident.status
    status = stored.replace(
        started_at=stored.started_at or job.view.now,
        faults=hardware.recorded_faults(job, stored),
        suspects=suspects.merged([*stored.suspects, *suspects.on_faulty_hardware(job)]),
        mode=gates.mode(job) if job.running else stored.mode,
    )
    if stored.started_at is None:
        status = status.replace(members=count_members(job), waiting=hardware.what_comes_next(job))
    if finding is None or (finding.diagnosis is Diagnosis.ASKING and stored.started_at):
        return status, asked
    if finding.diagnosis is Diagnosis.HUNG and asked:
        return _hung(job, incident, status, asked)
    if finding.diagnosis not in (Diagnosis.NOT_STUCK, Diagnosis.POD_BY_POD):
        members = status.members if status.hung_since else count_members(job)
        return status.replace(waiting=_only_reported(finding), members=members), asked
    if hardware.still_matters(job, status):
        return status.replace(waiting=hardware.what_comes_next(job)), asked
    return _ended(job, status, finding), asked


def _calls_for_incident(job: Membership, finding: JobFinding | None, asked: QueryRound | None) -> bool:
    if hardware.new_faults(job):
        return True
    if finding is None or finding.diagnosis in (Diagnosis.NOT_STUCK, Diagnosis.POD_BY_POD):
        return False
    if finding.diagnosis is Diagnosis.ASKING:
        return job.half_stuck and asked is not None and job.view.now >= asked.started_at + OPEN_WITHIN
    return True


def _left_to_nodes(job: Membership, finding: JobFinding | None) -> frozenset[tuple[str, str]] | None:
    if finding is None or finding.diagnosis is Diagnosis.ASKING:
        return None
    stuck = dict(job.stuck) if finding.diagnosis is Diagnosis.POD_BY_POD else {}
    last_end = max(
        (each.status.finished_at for each in job.view.own_incidents if each.status.finished_at), default=None
    )
    if last_end and job.view.now >= last_end + FAULT_CLEARS_WITHIN:
        # These GPUs were stuck before the job's new pods came, so the job is not to blame.
        with_agent = {member.pod.uid for member in job.running if job.view.node_of(member).has_agent}
        stuck |= {uid: gpus for uid, gpus in job.still_stuck_after_restart.items() if uid in with_agent}
    return frozenset((member.node, gpu.id) for member in job.running for gpu in stuck.get(member.pod.uid, ()))


def _queries(
    job: Membership, status: IncidentStatus | None, asked: QueryRound | None
) -> dict[str, dict[str, ActivityQuery]]:
    view = job.view
    wanted: defaultdict[str, dict[str, ActivityQuery]] = defaultdict(dict)
    if status and (status.phase.closed or status.restart):
        return {}
    if asked is None and not view.settled:
        # An earlier leader's questions stay until it is known whether they are still needed.
        return {name: dict(node.queries) for name, node in view.nodes.items() if node.queries}
    by_node: defaultdict[str, list[Member]] = defaultdict(list)
    for member in job.running:
        by_node[member.node].append(member)
    if asked:
        for node in asked.nodes & by_node.keys():
            query = diagnosis.query_for(by_node[node], asked.id)
            wanted[node][view.job.key] = query.replace(asked_at=asked.started_at, final=asked.final or None)
    if status and (question := nccl.query(job, status)):
        wanted[question[0]][nccl.key(view)] = question[1]
    return dict(wanted)


def _wake_at(job: Membership, status: IncidentStatus | None, asked: QueryRound | None) -> datetime | None:
    view = job.view
    still_open = status is not None and not status.phase.closed
    if not (still_open or job.stuck or job.still_stuck_after_restart or not view.settled):
        return None
    times = [view.now + LOOK_AGAIN]
    times += [asked.started_at + OPEN_WITHIN, asked.started_at + diagnosis.ANSWER_WITHIN] if asked else []
    times += [status.waiting.until] if status and status.waiting and status.waiting.until else []
    times += [status.nccl_asked_at + nccl.ANSWER_WITHIN] if status and status.nccl_asked_at else []
    times += [view.now + restart.EVICTION_RETRY] if status and status.restart else []
    return min(time for time in times if time > view.now)


def _look(job: Membership) -> tuple[JobFinding | None, QueryRound | None]:
    """What the job's stuck GPUs mean, and the round of questions that this rests on."""
    if not job.stuck or job.on_one_node:
        finding = JobFinding(Diagnosis.POD_BY_POD if job.stuck else Diagnosis.NOT_STUCK)
        return finding if job.view.settled or job.stuck else None, None
    if not job.view.settled:
        return None, job.view.round
    asked = diagnosis.current_round(job)
    return diagnosis.diagnose(job, asked), asked


def decide(view: JobSnapshot) -> JobDecision:
    """The next writes for one job."""
    job, incident = Membership(view), view.incident
    restarting = incident is not None and incident.status.restart is not None
    finding, asked = (None, None) if restarting else _look(job)
    left_to_nodes = frozenset[tuple[str, str]]() if restarting else _left_to_nodes(job, finding)
    if incident is None and not _calls_for_incident(job, finding, asked):
        unmark = tuple(member for member in view.members if member.marked and member.running)
        idle = JobDecision(unmark=unmark, round=asked, left_to_nodes=left_to_nodes)
        return replace(idle, queries=_queries(job, None, asked), wake_at=_wake_at(job, None, asked))

    incident = incident or draft(view)
    status, evict = incident.status, list[Member]()
    if incident.unreadable:
        message = "it holds a value that this release does not know"
        status = status.replace(phase=IncidentPhase.ENDED, message=message, waiting=None, finished_at=view.now)
    elif not restarting:
        status, asked = _advance(job, incident, finding, asked)
    if status.restart and not status.phase.closed:
        status, evict = restart.carry_on(job, status, status.restart)
    status = with_conditions(job, incident, status)
    return JobDecision(
        mark=tuple(hardware.pods_to_mark(job, status.started_at or view.now)),
        incident=incident,
        status=status,
        queries=_queries(job, status, asked),
        evict=tuple(evict),
        round=asked,
        left_to_nodes=left_to_nodes,
        wake_at=view.now if status.phase.closed else _wake_at(job, status, asked),
    )
