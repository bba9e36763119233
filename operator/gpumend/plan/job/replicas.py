"""Replicas of a server that hang together may have one cause. One is restarted, and the rest only if that helps."""

from contextlib import suppress
from datetime import datetime, timedelta

from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentStatus, Restart
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.job import timers
from gpumend.plan.job.members import Membership

TOGETHER = 3
OTHERS_SHOW_WITHIN = timedelta(seconds=20)
"""Agents that find the same hang report it within this time of each other."""
LONGEST_TRIAL = timedelta(minutes=3)
OUTCOMES = {
    True: "the server was restarted, and its new pods are ready and do not hang",
    False: "the server was restarted, and hangs again",
    None: "the server was restarted, and no other replica waits for the outcome any more",
}
_ON_ITS_WAY = (WaitReason.OTHER_REPLICA, WaitReason.ASKING_AGENTS, WaitReason.APPROVAL)


def _others(job: Membership, status: IncidentStatus) -> list[GpuJobIncident]:
    """The incidents of the workload's other hung servers that are open, or were restarted during this hang."""
    own, since = job.snapshot.incident, status.server.since if status.server else None

    def overlaps(other: IncidentStatus) -> bool:
        restarted = (
            other.phase is IncidentPhase.RESTARTED and other.finished_at and since and other.finished_at >= since
        )
        return bool(since and other.server and (restarted or not other.phase.closed))

    return [each for each in job.snapshot.incidents if each is not own and overlaps(each.status)]


def _latest_trial(others: list[GpuJobIncident]) -> tuple[GpuJobIncident, Restart] | None:
    """The latest trial that is under way, or has had an outcome."""
    restarts = ((each, each.status.restart) for each in others if each.status.restart)
    trials = [(each, r) for each, r in restarts if r.trial and not (each.status.phase.closed and r.helped is None)]
    return max(trials, key=lambda pair: pair[1].started_at, default=None)


def is_trial(job: Membership, status: IncidentStatus) -> bool:
    """Whether other replicas would wait for the outcome of a restart that began now."""
    others = _others(job, status)
    trial = _latest_trial(others)
    return len(others) + 1 >= TOGETHER and not (trial and trial[1].helped)


def _others_may_show_until(job: Membership, started_at: datetime) -> datetime:
    snapshot, patience = job.snapshot, OTHERS_SHOW_WITHIN
    if snapshot.job.workload.group is None and sum(peer.running for peer in snapshot.peers) < TOGETHER:
        return started_at
    with suppress(ValueError):  # An annotation that is no duration closes another gate.
        patience = min(patience, timers.deadlock_after(job))
    return started_at + patience


def turn(job: Membership, incident: GpuJobIncident, status: IncidentStatus) -> Wait | None:
    """What a hung server's restart waits for among its replicas. None if it is its turn, or a person has chosen it."""
    now, reason = job.snapshot.now, WaitReason.OTHER_REPLICA
    if job.server is None or incident.spec.approval:
        return None
    if now < (until := _others_may_show_until(job, status.started_at or now)):
        return Wait(reason=reason, message="it waits a moment, in case other replicas hang too", until=until)
    if not is_trial(job, status):
        return None
    others, together = _others(job, status), "three or more replicas hang together"
    if trial := _latest_trial(others):
        failed = trial[1].helped is False
        outcome = "did not help, so no other is restarted" if failed else "has yet to show whether it helps"
        return Wait(
            reason=reason, message=f"{together}, and the restart of {trial[0].name} {outcome}", needs_person=failed
        )
    rivals = (each for each in others if each.status.waiting and each.status.waiting.reason in _ON_ITS_WAY)
    started = ((each.status.started_at or now, each.name) for each in rivals if not each.status.restart)
    _, first = min((*started, (status.started_at or now, incident.name)))
    return None if first == incident.name else Wait(reason=reason, message=f"{together}, and {first} goes first")


def outcome_of_trial(job: Membership, status: IncidentStatus, restart: Restart) -> bool | Wait | None:
    """Whether a restart has helped, or the wait to find out. None if that no longer matters."""
    snapshot, reason = job.snapshot, WaitReason.OTHER_REPLICA
    pods = (each for each in snapshot.peers or snapshot.members if each.present and not each.pod.dies_at)
    new = [(each, snapshot.node_of(each)) for each in pods if each.pod.created >= restart.created_before]
    if any((stall := node.stalls.get(member.pod.uid)) and stall.server for member, node in new):
        return False
    if all(each.status.phase.closed for each in _others(job, status)) or status.server is None:
        return None
    ready = [member.ready_since - node.clock_skew for member, node in new if member.ready_since]
    if not new or len(ready) < len(new):
        return Wait(reason=reason, message="other replicas hang too, and wait until its new pods are ready")
    # A new hang would take as long to show as this one did.
    until = max(ready) + min(((status.started_at or snapshot.now) - status.server.since) * 1.5, LONGEST_TRIAL)
    message = "other replicas hang too, and wait to see that its new pods do not"
    return True if snapshot.now >= until else Wait(reason=reason, message=message, until=until)
