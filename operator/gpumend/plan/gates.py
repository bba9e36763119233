"""Everything that can say "not now" to a step on a node or to a job's restart, in the order in which it is asked.

The gates are asked again before every eviction and every order. Among several nodes, the most cautious one decides.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpumend.api import keys
from gpumend.api.base import span, timestamp
from gpumend.api.pause import FleetPause, Pause
from gpumend.api.pods import PodFacts
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import Wait, WaitReason, WorkloadRef
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.plan import windows
from gpumend.plan.snapshot import Policy
from gpumend.plan.waits import wait_type


class AffectedNode(NamedTuple):
    name: str
    policy: Policy | None
    pause: Pause | None
    in_shared_incident: bool = False
    """The step would be in vain for as long as the node has a fault that others share."""


class StuckPod(NamedTuple):
    pod: PodFacts
    hosts: str | None
    """What it is, if it hosts other people's work."""


@dataclass(frozen=True)
class Proposal:
    """A step that is about to be taken, as the gates see it."""

    now: datetime
    action: str
    """What it is, for a person."""
    subject: str
    """How a command names the node or the job."""
    nodes: Sequence[AffectedNode]
    fleet_pause: FleetPause
    mode: Mode
    holds_node: bool
    """A node stays out of service for as long as the step is not allowed."""
    step: StepKind | None = None
    stuck_pods: Sequence[StuckPod] = ()
    """The pods that it evicts for no other reason than that they look stuck."""
    other_controller: Wait | None = None
    brake: str | None = None
    """Why failures elsewhere have stopped steps of this sort."""
    restarts_since: Callable[[datetime], int] | None = None
    """How often the same thing has been restarted since a time. None if no limit applies."""
    restarted: str = "it"
    """That thing, for a person."""
    workloads: list[WorkloadRef] | None = None
    not_due: Wait | None = None
    unapproved: str | None = None
    """What it lacks an approval for, as the end of a sentence that begins with the action."""

    def policies(self) -> Iterator[Policy]:
        yield from {node.policy.name: node.policy for node in self.nodes if node.policy}.values()


Gate = Callable[[Proposal], Wait | None]


def protected(proposal: Proposal) -> Wait | None:
    for pod, hosts in proposal.stuck_pods:
        if pod.stuck_after == "never":
            return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.path} has {keys.STUCK_AFTER}: never")
        if hosts and not pod.stuck_after:
            return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.path} is {hosts}, so it is only reported")
    return None


def no_policy(proposal: Proposal) -> Wait | None:
    uncovered = next((node for node in proposal.nodes if node.policy is None), None)
    if proposal.holds_node and (uncovered or proposal.mode is Mode.OBSERVE):
        message = "no policy allows a repair any more; the node stays held until `kubectl gpumend release`"
        return Wait(reason=WaitReason.NO_POLICY, message=message, needs_person=True)
    if uncovered:
        message = f"no policy selects node {uncovered.name}, so it is only reported"
        return Wait(reason=WaitReason.NO_POLICY, message=message)
    return None


def invalid_policy(proposal: Proposal) -> Wait | None:
    for policy in proposal.policies():
        if policy.problem:
            message = f"policy {policy.name} is invalid: {policy.problem}"
            return Wait(reason=WaitReason.INVALID_POLICY, message=message, needs_person=True)
    return None


def node_paused(proposal: Proposal) -> Wait | None:
    for node in proposal.nodes:
        if node.pause and node.pause.holds(proposal.now):
            message = f"node {node.name} is paused: {node.pause.reason[:500]}"
            return Wait(reason=WaitReason.PAUSED, message=message, until=node.pause.until)
    return None


def fleet_paused(proposal: Proposal) -> Wait | None:
    pause = proposal.fleet_pause
    if pause.reasons:
        message = "the fleet is paused: " + "; ".join(pause.reasons)[:1000]
        return Wait(reason=WaitReason.PAUSED, message=message, until=pause.until)
    suspended = next((policy for policy in proposal.policies() if policy.spec.suspend), None)
    return Wait(reason=WaitReason.PAUSED, message=f"policy {suspended.name} is suspended") if suspended else None


def other_controller(proposal: Proposal) -> Wait | None:
    return proposal.other_controller


def shared_incident(proposal: Proposal) -> Wait | None:
    for node in proposal.nodes:
        if node.in_shared_incident:
            message = (
                f"node {node.name} shares a fault with other nodes, and {proposal.action} waits until that has gone"
            )
            return Wait(reason=WaitReason.SHARED_INCIDENT, message=message)
    return None


def ownerless(proposal: Proposal) -> Wait | None:
    for pod, _ in proposal.stuck_pods:
        if pod.owner is None:
            message = f"{pod.path} looks stuck, and has no owner that would start it again"
            return Wait(
                reason=WaitReason.WORKLOAD_PROTECTED, message=message, needs_person=True, workloads=proposal.workloads
            )
    return None


def observing(proposal: Proposal) -> Wait | None:
    if proposal.mode is not Mode.OBSERVE:
        return None
    return Wait(
        reason=WaitReason.OBSERVING, message="it is only reported, since a policy of its nodes does not act on it"
    )


def failure_brake(proposal: Proposal) -> Wait | None:
    return Wait(reason=WaitReason.FAILURE_BRAKE, message=proposal.brake, needs_person=True) if proposal.brake else None


def episodes(restarts: Iterable[tuple[datetime, datetime]], since: datetime, began: datetime) -> int:
    """Counts restarts, given as (fault began, evicted), before a fault that `began`.

    One hang on many nodes counts once.
    """
    count, last = 0, since
    for fault_began, evicted in sorted(restarts, key=lambda restart: restart[1]):
        if since < evicted <= began and (not count or fault_began >= last):
            count, last = count + 1, evicted
    return count


def restart_limit(proposal: Proposal) -> Wait | None:
    if proposal.restarts_since is None:
        return None
    for limits in [policy.spec.limits for policy in proposal.policies()] or [PolicySpec().limits]:
        count = proposal.restarts_since(proposal.now - span(limits.restarts_within))
        if count >= limits.restarts:
            times = f"{count} times in {limits.restarts_within}"
            message = f"{proposal.restarted} was restarted {times}, and is now only reported"
            return Wait(
                reason=WaitReason.RESTART_LIMIT, message=message, needs_person=True, workloads=proposal.workloads
            )
    return None


def not_due(proposal: Proposal) -> Wait | None:
    return proposal.not_due


def approval(proposal: Proposal) -> Wait | None:
    if proposal.unapproved is None:
        return None
    summary = f"{proposal.action} {proposal.unapproved}"
    command = (wait_type(WaitReason.APPROVAL).advice.command or "").format(subject=proposal.subject)
    return Wait(reason=WaitReason.APPROVAL, message=f"{summary}: `{command}`", summary=summary, needs_person=True)


def window(proposal: Proposal) -> Wait | None:
    step = proposal.step
    if step is None:
        return None
    listed = (policy.spec.maintenance_windows for policy in proposal.policies())
    closed = [(opens, each) for each in listed if (opens := windows.closed_until(each, step, proposal.now))]
    if not closed:
        return None
    opens = max(opens for opens, _ in closed)
    never = any(windows.too_short(each, step) for _, each in closed)
    when = "a maintenance window that is never open for as long as a second"
    message = f"{proposal.action} waits for {when if never else f'the maintenance window at {timestamp(opens)}'}"
    return Wait(reason=WaitReason.MAINTENANCE_WINDOW, message=message, until=opens, needs_person=never)


STOPS: Sequence[Gate] = (
    protected,
    no_policy,
    invalid_policy,
    node_paused,
    fleet_paused,
    other_controller,
    shared_incident,
    ownerless,
    observing,
)
"""The gates that also stop a cordon, and a restart that has begun."""
GATES: Sequence[Gate] = (*STOPS, failure_brake, restart_limit, not_due, approval, window)


def first_closed(proposal: Proposal, among: Sequence[Gate] = GATES) -> Wait | None:
    """The wait at the first gate that is closed, or None if all are open."""
    return next(filter(None, (gate(proposal) for gate in GATES if gate in among)), None)
