"""Where a node stands, and what a person should do about it."""

import shlex
from collections.abc import Sequence
from enum import StrEnum

from pydantic import Field

from gpumend.api.base import Model, Time
from gpumend.api.health import Fault
from gpumend.api.maintenance import PlannedWork
from gpumend.api.remediation import GpuRemediation, WaitReason
from gpumend.api.verdict import CHECK_UNAVAILABLE, NO_FAULT, PREEXISTING, worst_fault
from gpumend.api.vocabulary import Kind, Mode, Phase, Severity, Source, StepKind
from gpumend.cli.nodes import exists, held_gpu, is_cordoned, is_held
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import PLUGIN
from gpumend.plan import isolation, node_faults, queries, remediations, shared
from gpumend.plan.maintenance.questions import has_startup_taint
from gpumend.plan.node.verify import confirm
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.waits import Advice, advice_for_node, wait_type

NOT_TAKEN_UP = "NotTakenUp"
OBSERVED = "Observed"


class State(StrEnum):
    """Most pressing first."""

    NEEDS_PERSON = "NeedsPerson"
    REPAIRING = "Repairing"
    WAITING = "Waiting"
    IN_MAINTENANCE = "InMaintenance"
    NEW = "NewNode"
    UNKNOWN = "Unknown"
    REPORTED = "Reported"
    HEALTHY = "Healthy"


class NodeSummary(Model):
    node: str
    state: State
    cordoned: bool = False
    cordoned_for: str | None = None
    """Why it is, though only one card is in question."""
    held_gpu: str | None = None
    """The address of the one card that is tainted."""
    fault: str | None = None
    fault_label: str | None = Field(default=None, exclude=True)
    """The fault without its place, by which nodes are grouped."""
    reason: str = ""
    message: str = ""
    since: Time | None = None
    until: Time | None = None
    remediation: str | None = None
    phase: Phase | None = None
    rung: StepKind | None = None
    advice: Advice | None = None
    shared_incident: str | None = None
    """The id of the shared incident that is all that the node waits for."""
    domain: str | None = None
    """That incident's rack or switch."""
    planned: PlannedWork | None = None
    work: str | None = None
    """The planned work and its reason, for a person. Such a node has no `fault`."""


_NOT_THE_HARDWARE = ("ChecksInconclusive", "DrainTimedOut", "Unreadable")
"""Reasons for a quarantine that say nothing against the GPU."""
_MEND_CHECK = Advice("Mend what keeps the check from running, or switch it off in the chart.")
_PART_OF_SHARED = (*shared.MEMBERS_WAIT_FOR, NOT_TAKEN_UP, OBSERVED)
_UNDER_WAY = (Phase.DRAINING, Phase.REPAIRING, Phase.VERIFYING)


def title(fault: Fault) -> str:
    return ("Drill: " if fault.source == Source.DRILL else "") + fault.title


def label(fault: Fault) -> str:
    return ("Drill: " if fault.source == Source.DRILL else "") + fault.label


def _quarantine_advice(reason: str | None, node: str) -> Advice | None:
    if reason not in _NOT_THE_HARDWARE:
        return advice_for_node(WaitReason.RELEASE, node)
    text = "The hardware may be well. Mend what is named, then give the node back."
    return Advice(text=text, command=f"{PLUGIN} release {node}")


def _budget_advice(budgets: Sequence[str]) -> Advice:
    """The command is for the first budget, and for any other in its namespace."""
    namespace = budgets[0].partition("/")[0]
    names = [name for space, _, name in (budget.partition("/") for budget in budgets) if space == namespace]
    # A budget's name may be almost any text. If it cannot be shown as it is, all of the namespace's are described.
    names = names if "".join(names).isprintable() else []
    end_of_flags = ["--"] if any(name.startswith("-") for name in names) else []
    command = shlex.join(["kubectl", "-n", namespace, "describe", "poddisruptionbudget", *end_of_flags, *names])
    return Advice(text=wait_type(WaitReason.EVICTION_REFUSED).advice.text, command=command)


def _for_card(advice: Advice, node: str, pci: str) -> Advice:
    """Advice to release a node, put right for one of which only a card is out."""
    if advice.command != (release := f"{PLUGIN} release {node}"):
        return advice
    text = "Have the card looked at, then give it back. For a swap, hold the node, and then release it with --replaced."
    return Advice(text=text, command=f"{release} --gpu {pci}")


def _in_repair(base: NodeSummary, record: GpuRemediation, blocking_budgets: Sequence[str]) -> NodeSummary:
    status, wait = record.status, record.status.waiting
    quarantined = status.phase is Phase.QUARANTINED
    person = quarantined or bool(wait and wait.needs_person)
    if quarantined:
        reason, message = Phase.QUARANTINED.value, status.message or ""
    elif wait:
        reason, message = wait.reason, wait.summary or wait.message
    else:
        reason, message = status.phase, f"for {status.rung}" if status.rung else "the operator has not taken it up"
    advice = _quarantine_advice(status.reason, base.node) if quarantined else advice_for_node(reason, base.node)
    if reason == WaitReason.RECOVERY and any(map(confirm.needs_load, status.faults)):
        text = "Mend the cooling or the power, then give the node back."
        advice = Advice(text=text, command=f"{PLUGIN} release {base.node}")
    elif reason == WaitReason.RECOVERY and any(map(node_faults.lasts_until_reboot, status.faults)):
        text = "Have the maintenance carried out. If it is called off, give the node back."
        advice = Advice(text=text, command=f"{PLUGIN} release {base.node}")
    elif reason == WaitReason.RECOVERY and any(fault.source == Source.NETWORK_TEST for fault in status.faults):
        text = "Test it with a neighbour, or vouch for it with release."
        advice = Advice(text=text, command=f"{PLUGIN} maintain {base.node} NEIGHBOUR --step NetworkTest")
    elif reason == WaitReason.SHARED_INCIDENT and wait and wait.summary:
        advice = Advice(text="Give the node back.", command=f"{PLUGIN} release {base.node}")
    elif reason == WaitReason.EVICTION_REFUSED and blocking_budgets:
        advice = _budget_advice(blocking_budgets)
    fault, card = worst_fault(status.faults), status.isolation
    if advice and card and not card.needs_node:
        advice = _for_card(advice, base.node, card.pci)
    return base.replace(
        cordoned_for=card.cordoned_for if card else None,
        fault_label=label(fault) if fault else status.summary or None,
        state=State.NEEDS_PERSON if person else State.REPAIRING if status.phase in _UNDER_WAY else State.WAITING,
        fault=status.summary or None,
        reason=reason,
        message=message,
        since=status.cordoned_at or status.started_at or record.metadata.creation_timestamp,
        until=wait.until if wait else None,
        remediation=record.name,
        phase=status.phase,
        rung=status.rung,
        advice=advice if person else None,
    )


def _in_planned_work(found: NodeSummary, work: PlannedWork) -> NodeSummary:
    """A repair's summary, put right for a node that has no fault."""
    found = found.replace(planned=work, work=found.fault, fault=None)
    if found.state is State.NEEDS_PERSON:
        return found
    advice = advice_for_node(found.reason, found.node) if found.reason == WaitReason.IN_MAINTENANCE else None
    if advice and found.held_gpu and work.gpu:
        advice = Advice(text="When the work is done, give the GPU back.", command=f"{advice.command} --gpu {work.gpu}")
    return found.replace(state=State.NEW if work.cause == "NewNode" else State.IN_MAINTENANCE, advice=advice)


def _with_fault(summary: NodeSummary, fault: Fault) -> NodeSummary:
    return summary.replace(fault=title(fault), fault_label=label(fault), since=fault.first_seen)


def _unaccepted(base: NodeSummary, fault: Fault) -> NodeSummary:
    """A node whose fault is only reported until a person accepts it."""
    advice = Advice(
        text="If the fault is real, accept it, and the policy applies. If the node is meant to be so, leave it.",
        command=f"{PLUGIN} accept {base.node}",
    )
    message = "it was there before its check first ran"
    return _with_fault(base, fault).replace(state=State.REPORTED, reason=PREEXISTING, message=message, advice=advice)


def _left_alone(base: NodeSummary, node: NodeSnapshot, fault: Fault) -> NodeSummary:
    """A node with a fault and no open repair."""
    base = _with_fault(base, fault)
    response = queries.response_to(fault, node) if node.policy else None
    if response and response.mode is not Mode.OBSERVE:
        return base.replace(state=State.WAITING, reason=NOT_TAKEN_UP, message="the operator has not taken it up")
    if node.policy is None:
        reason, message = "NoPolicy", "still in service: no policy selects the node"
    elif response:
        reason, message = OBSERVED, f"still in service: policy {node.policy.name} only observes"
    else:
        return base.replace(state=State.REPORTED, reason="ReportOnly", message=fault.message)
    if fault.source == Source.DRILL:
        advice = Advice(text="End the drill.", command=f"{PLUGIN} drill {node.name} --clear")
        return base.replace(state=State.REPORTED, reason=reason, message=message, advice=advice)
    if fault.severity is Severity.INFO or fault.kind == Kind.STUCK_UTILIZATION:
        return base.replace(state=State.REPORTED, reason=reason, message=fault.message)
    if fault.source == Source.DEVICE_PLUGIN:
        message, advice = f"{fault.message}; {message}", Advice(text="Restart the node's device plugin.")
    elif response and not response.waits_first:
        gpu = f" --gpu {fault.pci}" if fault.pci and fault.is_gpu else ""
        ask = f"{PLUGIN} repair {node.name} --step {response.ladder[0]}{gpu}"
        advice = Advice(text="gpumend will not act unless you ask.", command=ask)
    else:
        advice = Advice(text="Take it out of service yourself.", command=f"kubectl cordon {node.name}")
    if has_startup_taint(node):
        return base.replace(
            state=State.NEEDS_PERSON, reason=reason, message="it keeps its start-up taint", advice=advice
        )
    if is_cordoned(node):
        return base.replace(state=State.REPORTED, reason=reason, message="someone else has cordoned it", advice=advice)
    return base.replace(state=State.NEEDS_PERSON, reason=reason, message=message, advice=advice)


def _is_serious(fault: Fault) -> bool:
    return fault.severity is not Severity.INFO and not fault.preexisting


def main_record(node: NodeSnapshot) -> GpuRemediation | None:
    """The active record, unless that holds nothing and needs nobody, and a card is set aside."""
    active = queries.active_record(node)
    if active is None or active.status.phase is not Phase.PENDING:
        return active
    wait = active.status.waiting
    return active if wait and wait.needs_person else isolation.set_aside_record(node) or active


def _main_fault(node: NodeSnapshot) -> Fault | None:
    """The fault that the node's summary is about: its repair's worst, or else its own."""
    if record := main_record(node):
        return worst_fault(record.status.faults)
    own = [f for f in queries.current_faults(node) if f.id not in node.job_faults and not queries.names_no_gpu(f, node)]
    return worst_fault(filter(_is_serious, own)) or worst_fault(own)


def _summary(cluster: ClusterState, node: NodeSnapshot) -> NodeSummary:
    base = NodeSummary(node=node.name, state=State.HEALTHY, cordoned=is_cordoned(node), held_gpu=held_gpu(node))
    if record := main_record(node):
        found, work = (
            _in_repair(base, record, cluster.blocking_budgets.get(node.name, ())),
            remediations.planned_work(record),
        )
        return _in_planned_work(found, work) if work else found
    fault = _main_fault(node)
    if is_held(node) or base.held_gpu:
        message = "gpumend holds it, and its GpuRemediation is gone"
        base = base.replace(fault=title(fault), fault_label=label(fault)) if fault else base
        return base.replace(state=State.WAITING, reason=NOT_TAKEN_UP, message=message)
    verdict = queries.health(node)
    if fault and _is_serious(fault):
        return _left_alone(base, node, fault)
    if has_startup_taint(node):
        return base.replace(
            state=State.NEW, reason=NOT_TAKEN_UP, message="it has its start-up taint, and no test has begun"
        )
    if fault and verdict.status != "Unknown":
        unaccepted = worst_fault(queries.unaccepted_faults(node))
        return _unaccepted(base, unaccepted) if unaccepted else _left_alone(base, node, fault)
    if not exists(node):
        return base.replace(state=State.UNKNOWN, reason="NodeGone", message="the Node no longer exists")
    if verdict.status == "Unknown":
        advice = _MEND_CHECK if verdict.reason == CHECK_UNAVAILABLE else advice_for_node(verdict.reason, node.name)
        return base.replace(state=State.UNKNOWN, reason=verdict.reason, message=verdict.message, advice=advice)
    if forced := worst_fault(fault for fault, _ in queries.forced_faults(node)):
        base = _with_fault(base, forced).replace(state=State.REPORTED)
    return base if verdict.reason == NO_FAULT else base.replace(reason=verdict.reason, message=verdict.message)


def _cannot_be_done(node: NodeSnapshot) -> str | None:
    """What the operator says that it cannot do for this node, in its policy's status or on the Node."""
    _, reason, message = node.node.condition if node.node and node.node.condition else ("", "", "")
    return node.refused or (message if reason in (WaitReason.WRITE_REFUSED, queries.UNREADABLE) else None)


def summarize_node(cluster: ClusterState, node: NodeSnapshot) -> NodeSummary:
    """Where one node stands."""
    found = _summary(cluster, node)
    fault = _main_fault(node) if found.reason in _PART_OF_SHARED else None
    if fault and (incident := cluster.shared_incident(node, fault)):
        # The incident asks for a person, once. Its members do not.
        found = found.replace(state=State.WAITING, shared_incident=incident.id, domain=incident.domain, advice=None)
    if (blocked := _cannot_be_done(node)) is None:
        return found
    advice = advice_for_node(WaitReason.WRITE_REFUSED, node.name)
    found = found.replace(state=State.NEEDS_PERSON, shared_incident=None, advice=advice)
    return found.replace(reason=WaitReason.WRITE_REFUSED, message=blocked)
