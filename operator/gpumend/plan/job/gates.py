"""Everything that can say "not now" to a job's restart. Among the members, the most cautious setting applies."""

from gpumend.api import keys
from gpumend.api.base import span, timestamp
from gpumend.api.incident import GpuJobIncident, IncidentPhase
from gpumend.api.policy import PolicySpec
from gpumend.api.ranks import Verdict
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.plan import windows
from gpumend.plan.job import timers
from gpumend.plan.job.evidence import Finding
from gpumend.plan.job.members import Membership, is_for_dead_hardware
from gpumend.plan.job.snapshot import Member


def _members(job: Membership) -> list[Member]:
    """The members that a restart would evict, but for those whose Node is gone."""
    replacements = {member.pod.uid for member in job.replacements}
    return [m for m in job.judged if m.pod.uid not in replacements and job.snapshot.node_of(m).exists]


def policies(job: Membership) -> list[PolicySpec]:
    """The policies of the members' nodes; or the defaults, if there is none."""
    found = (job.snapshot.node_of(member).policy for member in job.with_gpus)
    return list({policy.name: policy.spec for policy in found if policy}.values()) or [PolicySpec()]


def mode(job: Membership) -> Mode:
    """The weakest mode among the members. A node that only reports a stuck GPU counts as Observe."""
    modes = [job.snapshot.node_of(member).stuck_mode for member in _members(job)]
    modes += [gpu.mode for gpus in job.stuck.values() for gpu in gpus]
    return min((each or Mode.OBSERVE for each in modes), key=lambda each: each.rank, default=Mode.OBSERVE)


def _member_blocks(job: Membership, member: Member) -> Wait | None:
    node, pod = job.snapshot.node_of(member), member.pod
    if pod.stuck_after == "never":
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.name} has {keys.STUCK_AFTER}: never")
    if member.hosts and not pod.stuck_after:
        return Wait(
            reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.name} is {member.hosts}, so it is only reported"
        )
    if node.policy is None:
        return Wait(reason=WaitReason.NO_POLICY, message=f"no policy selects node {node.name}, so it is only reported")
    if node.policy.problem:
        message = f"policy {node.policy.name} is invalid: {node.policy.problem}"
        return Wait(reason=WaitReason.NO_POLICY, message=message, needs_person=True)
    if node.pause and node.pause.holds(job.snapshot.now):
        return Wait(reason=WaitReason.PAUSED, message=f"node {node.name} is paused", until=node.pause.until)
    if node.policy.spec.suspend:
        return Wait(reason=WaitReason.PAUSED, message=f"policy {node.policy.name} is suspended")
    if node.in_shared_incident:
        # New pods would hang for the same cause, and use up the job's restarts.
        message = f"node {node.name} shares a fault with other nodes, and the restart waits until that has gone"
        return Wait(reason=WaitReason.SHARED_INCIDENT, message=message)
    if pod.owner is None:
        message = f"{pod.name} has no owner that would start it again"
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=message, needs_person=True)
    return None


def blocking_reason(job: Membership) -> Wait | None:
    """Whatever forbids evicting the job's pods, however long it has hung."""
    for member in _members(job):
        if wait := _member_blocks(job, member):
            return wait
    if job.snapshot.pause.reasons:
        message = "the fleet is paused: " + "; ".join(job.snapshot.pause.reasons)[:1000]
        return Wait(reason=WaitReason.PAUSED, message=message, until=job.snapshot.pause.until)
    return None


def _over_limit(job: Membership) -> Wait | None:
    """A restart for dead hardware is not the job's doing, so it is neither counted nor refused."""
    snapshot = job.snapshot
    if job.has_dead_hardware and all(policy.limits.restarts for policy in policies(job)):
        return None
    done = (each.status for each in snapshot.job_incidents if each.status.phase is not IncidentPhase.ENDED)
    restarts = [status.restart.started_at for status in done if status.restart and not is_for_dead_hardware(status)]
    for limits in (policy.limits for policy in policies(job)):
        count = sum(at > snapshot.now - span(limits.restarts_within) for at in restarts)
        if count >= limits.restarts:
            message = f"it was restarted {count} times in {limits.restarts_within}, and is now only reported"
            return Wait(reason=WaitReason.RESTART_LIMIT, message=message, needs_person=True)
    return None


def observing() -> Wait:
    return Wait(
        reason=WaitReason.OBSERVING, message="it is only reported, since a policy of its nodes does not act on it"
    )


def _window(job: Membership) -> Wait | None:
    listed = [policy.maintenance_windows for policy in policies(job)]
    openings = [windows.closed_until(each, StepKind.RESTART_WORKLOAD, job.snapshot.now) for each in listed]
    opens = max(filter(None, openings), default=None)
    if opens is None:
        return None
    message = f"the restart waits for the maintenance window at {timestamp(opens)}"
    return Wait(reason=WaitReason.MAINTENANCE_WINDOW, message=message, until=opens)


def not_due(job: Membership, finding: Finding) -> Wait | None:
    """The wait for the timer of a verdict that ends in a restart, if it is still running."""
    try:
        due = timers.due_at(job, finding)
    except ValueError as error:
        annotation = keys.IDLE_AFTER if finding.verdict is Verdict.IDLE else keys.STUCK_AFTER
        message = f"{annotation} on one of its pods: {str(error)[:300]}"
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=message, needs_person=True)
    if due > job.snapshot.now:
        at = timestamp(due.replace(microsecond=0))
        why = "nothing outside it could end this wait" if finding.judgement.proven else "it may yet go on by itself"
        message = f"{why}, and it is due for a restart at {at}"
        return Wait(reason=WaitReason.OWN_TIMEOUTS, message=message, until=due)
    return None


def before_restart(job: Membership, incident: GpuJobIncident | None, finding: Finding) -> Wait | None:
    """Why a hung job is not restarted now, or None if it may be."""
    snapshot = job.snapshot
    if wait := blocking_reason(job):
        return wait
    if mode(job) is Mode.OBSERVE:
        return observing()
    if wait := _over_limit(job):
        return wait
    if wait := not_due(job, finding):
        return wait
    if mode(job) is Mode.APPROVE and not (incident and incident.spec.approval):
        summary = "the restart needs approval"
        command = f"kubectl gpumend approve job/{snapshot.job.workload.name} -n {snapshot.job.namespace}"
        return Wait(reason=WaitReason.APPROVAL, message=f"{summary}: `{command}`", summary=summary, needs_person=True)
    return _window(job)


def may_ask_nccl(job: Membership, *, before_a_restart: bool) -> bool:
    """Whether NCCL's status port may be asked now. Asking can crash a job."""
    settings = {policy.jobs.ask_nccl for policy in policies(job)}
    annotations = {member.ask_nccl for member in job.running}
    if "Never" in settings or "never" in annotations or mode(job) is Mode.OBSERVE or blocking_reason(job):
        return False
    return before_a_restart or "WhenHung" in settings or "when-hung" in annotations


def shows_stacks(job: Membership) -> bool:
    """Whether the job's Python stacks may leave its nodes."""
    forbidden = any(member.stacks not in (None, "always") for member in job.running)
    return not forbidden and all(policy.jobs.stacks != "Never" for policy in policies(job))
