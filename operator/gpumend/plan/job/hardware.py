"""A hardware fault under a job: what is recorded, and which pods get the GpuFault condition."""

from datetime import datetime, timedelta

from gpumend.api.incident import IncidentStatus, NodeFault
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.job.marks import HARDWARE_FAULT, Mark
from gpumend.plan.job.members import LOST_BEFORE_HANG_WITHIN, Membership
from gpumend.plan.job.snapshot import Member

MOST_FAULTS = 32
STAYS_OPEN = timedelta(minutes=15)
"""The other ranks are reported stuck minutes after the fault, and that is still the same incident."""


def _key(fault: NodeFault) -> tuple[str, str, datetime]:
    return fault.node, fault.id, fault.first_seen


def new_faults(job: Membership) -> list[NodeFault]:
    """The faults under the job that no incident has recorded.

    One failure often shows as several faults. One that comes after the pod and its incident have ended is no news.
    """
    if job.snapshot.alone:
        return []
    recorded = {_key(fault) for incident in job.snapshot.own_incidents for fault in incident.status.faults}
    closed = [incident.status for incident in job.snapshot.own_incidents if incident.status.phase.closed]
    # An incident that had no room for more faults stands for all that began before it ended.
    covered = max((s.finished_at for s in closed if s.finished_at and len(s.faults) >= MOST_FAULTS), default=None)
    named = {suspect.pod_uid for status in closed if status.faults for suspect in status.suspects}

    def dealt_with(member: Member) -> bool:
        # The agent no longer places a pod that a restart removed, so it would seem to have been on any idle GPU.
        restarted = job.last_restart is not None and member.pod.created < job.last_restart.created_before
        return not member.present and (restarted or member.pod.uid in named)

    news = (
        fault for member, fault in job.under_faults if not (dealt_with(member) or (covered and fault.began <= covered))
    )
    found = {_key(fault.record): fault.record for fault in news}
    return [fault for key, fault in found.items() if key not in recorded]


def recorded_faults(job: Membership, status: IncidentStatus) -> list[NodeFault]:
    """The incident's faults with the new ones. A later episode of a fault replaces the earlier one."""
    faults = {(fault.node, fault.id): fault for fault in (*status.faults, *new_faults(job))}
    return list(faults.values())[:MOST_FAULTS]


def pods_to_mark(job: Membership, status: IncidentStatus | None) -> list[Mark]:
    """The marks that the pods of a job with this incident lack. The nearest to the fault go first."""
    if status is None or job.snapshot.alone:
        return []
    found: dict[str, Mark] = {}
    acted_on = [(member, fault) for member, fault in job.under_faults if fault.acted_on]
    critical = next((fault for _, fault in acted_on if fault.critical), None)
    everyone = [(member, critical) for member in job.snapshot.members] if critical else []
    for member, fault in (*acted_on, *everyone):
        # A pod that came later is a replacement, and its own failure should count.
        old = job.was_there_at(member, max(status.started_at or job.snapshot.now, fault.began))
        if old and not (member.marked or member.deleted_at) and (member.present or member.failed):
            found.setdefault(
                member.pod.uid, Mark(member, HARDWARE_FAULT, f"{fault.record.title} on node {fault.record.node}")
            )
    return list(found.values())


def still_matters(job: Membership, status: IncidentStatus) -> bool:
    """Whether the incident's hardware faults are a reason to keep it open."""
    if not job.snapshot.alone and any(member.present for member, _ in job.under_faults):
        return True
    if not status.faults or status.hung_since or status.started_at is None:
        return False
    survivors = any(member.present and job.was_there_at(member, status.started_at) for member in job.with_gpus)
    return survivors and job.snapshot.now < status.started_at + STAYS_OPEN


def is_behind_it(job: Membership, status: IncidentStatus) -> bool:
    """Whether a job that stalls now had got over the incident's faults, so that the stall is another matter."""
    if not status.faults or status.started_at is None or job.began is None:
        return False
    named = {suspect.pod_uid for suspect in status.suspects}
    if named & {member.pod.uid for member in job.snapshot.members}:
        return named.isdisjoint(member.pod.uid for member in (*job.gone, *job.ranks))
    # A new leader does not know of pods that were deleted before its time.
    return job.began > status.started_at + LOST_BEFORE_HANG_WITHIN


def what_comes_next(job: Membership) -> Wait:
    """What the owner of a job that is not hung can expect."""
    faults = [fault for member, fault in job.under_faults if member.present]
    if not faults:
        message = "its pod has left the faulty hardware; if the other ranks hang, the job is restarted"
    elif not faults[0].acted_on:
        message = "the fault is only reported, and nothing is evicted for it"
    elif any(job.snapshot.node_of(member).in_shared_incident for member in job.running):
        message = "other nodes have the same fault, so nothing is evicted for it"
        return Wait(reason=WaitReason.SHARED_INCIDENT, message=message)
    elif faults[0].critical:
        message = f"node {faults[0].record.node} is repaired as its policy allows, which evicts the pod"
    else:
        message = f"the pod may finish first; then node {faults[0].record.node} is dealt with as its policy allows"
    return Wait(reason=WaitReason.NODE_REPAIR, message=message)
