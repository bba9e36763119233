"""What ended an incident. A job that recovered by itself is a false alarm, so that is said only where it is sure."""

from datetime import datetime

from gpumend.api.incident import IncidentEnding, IncidentPhase, IncidentStatus
from gpumend.plan.job.evidence import JobFinding, Unjudged
from gpumend.plan.job.members import Membership, left_at
from gpumend.plan.job.snapshot import Member


def _carried_on(job: Membership, member: Member, since: datetime) -> bool:
    """Whether a pod still runs the containers that it had then, or has run them to their end."""
    node = job.snapshot.node_of(member)
    if member.disrupted or member.pod.dies_at or member.failed:
        return False
    if member.restarted_at and member.restarted_at - node.clock_skew >= since:
        return False
    return member.running or (member.pod.finished and (left_at(member, node) or since) >= since)


def ending(job: Membership, status: IncidentStatus, finding: JobFinding | Unjudged) -> IncidentEnding:
    """For an incident that closes now."""
    if status.phase is IncidentPhase.RESTARTED:
        return IncidentEnding.RESTARTED
    snapshot = job.snapshot
    began = status.started_at or snapshot.now
    old = (member for member in job.with_gpus if job.was_there_at(member, began))
    kept = [member for member in old if _carried_on(job, member, began)]
    if len(kept) < max(1, status.members.pods):
        return IncidentEnding.PODS_ENDED
    nodes = (snapshot.node_of(member) for member in kept if member.running)
    seen = all(node.has_agent and node.policy for node in nodes)
    judged_otherwise = finding is Unjudged.INDEPENDENT or bool(snapshot.apart) or bool(snapshot.alone and job.stalled)
    still_stalled = judged_otherwise and not isinstance(finding, JobFinding)
    return IncidentEnding.RECOVERED if seen and not still_stalled else IncidentEnding.UNKNOWN
