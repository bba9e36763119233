"""Where a node and the fleet stand, and what a person should do about it. No I/O."""

from datetime import datetime
from enum import StrEnum

from gpumend.api.base import Model, Time, find_condition
from gpumend.api.health import Fault
from gpumend.api.remediation import GpuRemediation, Why
from gpumend.api.vocabulary import Kind, Mode, Phase, Rung, Severity, Source
from gpumend.cli.oncall.snapshot import GpuNode, Snapshot
from gpumend.observe.stuck import only_stuck
from gpumend.observe.text import counted
from gpumend.plan import triage

PLUGIN = "kubectl gpumend"
NODE = "NODE"


class State(StrEnum):
    """Most pressing first."""

    NEEDS_PERSON = "NeedsPerson"
    REPAIRING = "Repairing"
    WAITING = "Waiting"
    UNKNOWN = "Unknown"
    REPORTED = "Reported"
    HEALTHY = "Healthy"


class Advice(Model):
    text: str
    command: str | None = None


class Standing(Model):
    node: str
    state: State
    cordoned: bool = False
    fault: str | None = None
    reason: str = ""
    message: str = ""
    since: Time | None = None
    until: Time | None = None
    remediation: str | None = None
    phase: Phase | None = None
    rung: Rung | None = None
    advice: Advice | None = None


class Notice(Model):
    """About the fleet as a whole."""

    reason: str
    message: str
    needs_person: bool = False
    command: str | None = None


_BUDGET = "Wait for other repairs to end, or raise the policy's budget."
_ADVICE: dict[str, tuple[str, str | None]] = {
    Why.APPROVAL: ("Approve the step, or leave the node as it is.", f"{PLUGIN} approve {NODE}"),
    Why.RELEASE: (
        "Have the hardware looked at, then give the node back. After a card swap add --replaced.",
        f"{PLUGIN} release {NODE}",
    ),
    Why.FAILURE_BRAKE: ("Find what the failed repairs have in common, then lift the brake.", f"{PLUGIN} resume"),
    Why.EVICTION_REFUSED: (
        "Give the workload room elsewhere, or loosen its disruption budget.",
        "kubectl get poddisruptionbudgets --all-namespaces",
    ),
    Why.POD_KEEPS_RETURNING: ("Scale that workload down, or take away its toleration of the cordon.", None),
    Why.PODS_LEAVING: ("Look for a finalizer or a long grace period on those pods.", None),
    Why.WORKLOAD_PRESENT: ("Stop the process that is named. No eviction can reach it.", None),
    Why.AGENT_SILENT: (
        "See whether the node is up, and why its agent is not.",
        f"kubectl get pods --all-namespaces --field-selector spec.nodeName={NODE} -l app.kubernetes.io/name=gpumend",
    ),
    Why.WORKLOAD_PROTECTED: ("Ask the pod's owner whether it hangs. gpumend will not evict it.", None),
    Why.RESTART_LIMIT: ("Tell the workload's owner: restarts do not cure it.", None),
    Why.NO_POLICY: ("Let a policy cover the node again, or give it back.", f"{PLUGIN} release {NODE}"),
    Why.INVALID_POLICY: ("Correct the policy.", "kubectl get gpuremediationpolicies"),
    Why.CORDON_BUDGET: (_BUDGET, None),
    Why.REPAIR_BUDGET: (_BUDGET, None),
    Why.OTHER_CONTROLLER: ("See why the other controller has not finished.", f"kubectl describe node {NODE}"),
    Why.OLD_NEWS: ("The agent cannot run its check. See what it reports.", f"kubectl describe gpuhealth {NODE}"),
}
_UNDER_WAY = (Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING)


def _advice(reason: str, node: str) -> Advice | None:
    text, command = _ADVICE.get(reason, ("", None))
    return Advice(text=text, command=command and command.replace(NODE, node)) if text else None


def title(fault: Fault) -> str:
    return ("Drill: " if fault.source == Source.DRILL else "") + fault.title


def _in_repair(base: Standing, record: GpuRemediation) -> Standing:
    status, wait = record.status, record.status.waiting
    quarantined = status.phase is Phase.QUARANTINED
    person = quarantined or bool(wait and wait.needs_person)
    if quarantined:
        reason, message = Phase.QUARANTINED.value, status.message or ""
    elif wait:
        # The command that ends such a message is in the advice.
        reason, message = wait.reason, wait.message.partition(": `kubectl")[0]
    else:
        reason, message = status.phase, f"for {status.rung}" if status.rung else "the operator has not taken it up"
    return base.but(
        state=State.NEEDS_PERSON if person else State.REPAIRING if status.phase in _UNDER_WAY else State.WAITING,
        fault=status.summary or None,
        reason=reason,
        message=message,
        since=status.cordoned_at or status.started_at or record.metadata.creation_timestamp,
        until=wait.until if wait else None,
        remediation=record.name,
        phase=status.phase,
        rung=status.rung,
        advice=_advice(Why.RELEASE if quarantined else reason, base.node) if person else None,
    )


def _left_alone(base: Standing, node: GpuNode, fault: Fault, now: datetime) -> Standing:
    base = base.but(fault=title(fault), since=fault.first_seen)
    treatment = triage.treat(fault, node.policy.spec, now) if node.policy else None
    if treatment and treatment.mode is not Mode.OBSERVE:
        return base.but(state=State.WAITING, reason="NotTakenUp", message="the operator has not taken it up")
    if node.policy is None:
        reason, message = "NoPolicy", "still in service: no policy selects the node"
    elif treatment:
        reason, message = "Observed", f"still in service: policy {node.policy.name} only observes"
    else:
        return base.but(state=State.REPORTED, reason="ReportOnly", message=fault.message)
    if fault.source == Source.DRILL:
        advice = Advice(text="End the drill.", command=f"{PLUGIN} drill {node.name} --clear")
        return base.but(state=State.REPORTED, reason=reason, message=message, advice=advice)
    if fault.severity is Severity.INFO or fault.kind == Kind.STUCK_UTILIZATION:
        return base.but(state=State.REPORTED, reason=reason, message=fault.message)
    if treatment:
        ask = f"{PLUGIN} repair {node.name} --step {treatment.ladder[0]}" + (f" --gpu {fault.pci}" if fault.pci else "")
        advice = Advice(text="gpumend will not act unless you ask.", command=ask)
    else:
        advice = Advice(text="Take it out of service yourself.", command=f"kubectl cordon {node.name}")
    if node.facts and node.facts.cordoned:
        return base.but(state=State.REPORTED, reason=reason, message="someone else has cordoned it", advice=advice)
    return base.but(state=State.NEEDS_PERSON, reason=reason, message=message, advice=advice)


def standing(node: GpuNode, now: datetime) -> Standing:
    base = Standing(node=node.name, state=State.HEALTHY, cordoned=bool(node.facts and node.facts.cordoned))
    if node.active:
        return _in_repair(base, node.active)
    fault = triage.worst(node.faults)
    if node.held:
        message = "gpumend holds it, and its GpuRemediation is gone"
        return base.but(state=State.WAITING, fault=fault and title(fault), reason="NotTakenUp", message=message)
    if fault and (fault.severity is not Severity.INFO or not node.doubt):
        return _left_alone(base, node, fault, now)
    if node.facts is None and node.health is None:
        return base.but(state=State.UNKNOWN, reason="NodeGone", message="the Node no longer exists")
    if doubt := node.doubt:
        return base.but(state=State.UNKNOWN, reason=doubt[0], message=doubt[1], advice=_advice(doubt[0], node.name))
    return base


def _faulty_and_queued(node: GpuNode) -> bool:
    status = node.active.status if node.active else None
    return bool(status and status.waiting and status.waiting.reason == Why.CORDON_BUDGET and not only_stuck(status))


def notices(snapshot: Snapshot) -> list[Notice]:
    found, nodes = [], snapshot.present
    if snapshot.leader is None:
        message = f"No operator holds the Lease in namespace {snapshot.namespace}: nothing is repaired or released."
        command = f"kubectl -n {snapshot.namespace} get pods"
        found.append(Notice(reason="NoOperator", message=message, needs_person=True, command=command))
    if snapshot.pauses:
        message = f"The fleet is paused: {'; '.join(snapshot.pauses)}"
        found.append(Notice(reason="Paused", message=message, command=f"{PLUGIN} resume"))
    if not snapshot.policies:
        found.append(Notice(reason="NoPolicy", message="There is no GpuRemediationPolicy: faults are only reported."))
    for policy, status in snapshot.policies:
        ready = find_condition(status.conditions, "Ready")
        if ready and ready.status == "False" and ready.reason != "Paused":
            message = f"Policy {policy.name} starts no repair: {ready.message.replace('`', '')}"
            found.append(Notice(reason=ready.reason, message=message, needs_person=ready.reason != "Suspended"))
    if queued := sum(map(_faulty_and_queued, nodes)):
        message = f"The cordon budget is used up, so {counted(queued, 'faulty node')} can still be given pods."
        found.append(Notice(reason=Why.CORDON_BUDGET, message=message))
    if silent := sum(bool(node.doubt and node.doubt[0] == Why.AGENT_SILENT) for node in nodes):
        message = f"No agent reports from {counted(silent, 'node')}, so a fault there goes unseen."
        found.append(Notice(reason="AgentSilent", message=message, needs_person=silent == len(nodes)))
    if simulated := sum(bool(node.seen.agent and node.seen.agent.simulated) for node in nodes):
        found.append(Notice(reason="Simulated", message=f"The GPUs of {counted(simulated, 'node')} are simulated."))
    return found
