"""Puts a job's restart to the gates. Among the members, the most cautious setting applies."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from functools import partial

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentStatus
from gpumend.api.policy import PolicySpec
from gpumend.api.ranks import Verdict
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.plan import gates
from gpumend.plan.job import timers
from gpumend.plan.job.evidence import JobFinding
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


def observing_policy(job: Membership) -> str | None:
    """The policy whose mode keeps the job from a restart. None if a rule would in any mode."""
    nodes = [job.snapshot.node_of(member) for member in _members(job)]
    modes = [*(node.stuck_mode for node in nodes), *(gpu.mode for gpus in job.stuck.values() for gpu in gpus)]
    observing = [node for node in nodes if node.stuck_mode is Mode.OBSERVE] or nodes
    names = Counter(sorted(node.policy.name for node in observing if node.policy))
    return names.most_common(1)[0][0] if names and None not in modes else None


def _restarted_at(status: IncidentStatus, *, observed: bool) -> datetime | None:
    if is_for_dead_hardware(status):
        return None
    if status.restart and status.phase is not IncidentPhase.ENDED:
        return status.restart.started_at
    return status.would_restart.at if observed and status.would_restart else None


def _restarts_since(job: Membership, since: datetime, *, observed: bool = False) -> int:
    """With `observed`, also the restarts that Enforce would have made."""
    statuses = (each.status for each in job.snapshot.job_incidents)
    counted = [(each.server, at) for each in statuses if (at := _restarted_at(each, observed=observed))]
    # Replicas that hung together count once.
    of_servers = [(server.since, at) for server, at in counted if server]
    others = sum(at > since for server, at in counted if not server)
    return others + gates.episodes(of_servers, since, job.server.since if job.server else job.snapshot.now)


def _proposal(job: Membership) -> gates.Proposal:
    snapshot, members = job.snapshot, _members(job)
    nodes = {member.node: snapshot.node_of(member) for member in members}.values()
    # A restart for dead hardware is not the job's doing, so it is neither counted nor refused.
    exempt = job.has_dead_hardware and all(policy.limits.restarts for policy in policies(job))
    return gates.Proposal(
        now=snapshot.now,
        action="the restart",
        subject=f"job/{snapshot.job.workload.name} -n {snapshot.job.namespace}",
        # Under a shared incident, new pods would hang for the same cause and use up the job's restarts.
        nodes=[gates.AffectedNode(node.name, node.policy, node.pause, node.in_shared_incident) for node in nodes],
        fleet_pause=snapshot.pause,
        mode=mode(job),
        holds_node=False,
        step=StepKind.RESTART_WORKLOAD,
        stuck_pods=[gates.StuckPod(member.pod, member.hosts) for member in members],
        restarts_since=None if exempt else partial(_restarts_since, job),
    )


def blocking_reason(job: Membership) -> Wait | None:
    """Whatever forbids evicting the job's pods, however long it has hung."""
    return gates.first_closed(_proposal(job), gates.STOPS)


def not_due(job: Membership, finding: JobFinding) -> Wait | None:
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


def before_restart(job: Membership, incident: GpuJobIncident, finding: JobFinding, turn: Wait | None) -> Wait | None:
    """Why a hung job is not restarted now, or None if it may be. `turn` is its wait for other replicas."""
    proposal = _proposal(job)
    unapproved = proposal.mode is Mode.APPROVE and not incident.spec.approval
    due = not_due(job, finding) or turn
    return gates.first_closed(replace(proposal, not_due=due, unapproved="needs approval" if unapproved else None))


def in_enforce(job: Membership, finding: JobFinding, turn: Wait | None) -> Wait | None:
    """What the restart would wait for if every node were in Enforce."""
    proposal = _proposal(job)
    restarts = partial(_restarts_since, job, observed=True) if proposal.restarts_since else None
    due = not_due(job, finding) or turn
    return gates.first_closed(replace(proposal, mode=Mode.ENFORCE, restarts_since=restarts, not_due=due))


def may_ask_nccl(job: Membership, *, before_a_restart: bool) -> bool:
    """Whether NCCL's status port may be asked now. Asking can crash a job."""
    settings = {policy.jobs.ask_nccl for policy in policies(job)}
    annotations = {member.ask_nccl for member in job.running}
    if "Never" in settings or "never" in annotations or blocking_reason(job):
        return False
    return before_a_restart or "WhenHung" in settings or "when-hung" in annotations


def shows_stacks(job: Membership) -> bool:
    """Whether the job's Python stacks may leave its nodes."""
    forbidden = any(member.stacks not in (None, "always") for member in job.running)
    return not forbidden and all(policy.jobs.stacks != "Never" for policy in policies(job))
