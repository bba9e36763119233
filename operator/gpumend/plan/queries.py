"""Questions about one node that the planner, the commands and the metrics all ask, each answered here only.

The GPUs and the pods in a step's scope are in `scope`, since they also depend on the repair.
"""

from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import Condition, span
from gpumend.api.health import Fault
from gpumend.api.remediation import GpuRemediation, RemediationStatus, WaitReason
from gpumend.api.verdict import HealthFacts, counts_against_node, faults_of_boot, health_verdict
from gpumend.api.vocabulary import AGENT_SOURCES, NODE_SOURCES, Kind, Mode, Phase, Remedy, Severity, Source
from gpumend.plan import isolation, node_faults, precedence, remediations, shared, triage, withdrawn
from gpumend.plan.remediations import began, planned_work
from gpumend.plan.snapshot import AgentLiveness, NodeSnapshot
from gpumend.plan.transitions import HOLDING
from gpumend.plan.triage import FaultResponse
from gpumend.plan.waits import wait_type

AGENT_SILENT = "AgentSilent"
UNREADABLE = "Unreadable"
# Records


def open_records(snapshot: NodeSnapshot) -> list[GpuRemediation]:
    """The node's open records, the active one first."""
    return precedence.in_order(snapshot.records, snapshot.node)


def active_record(snapshot: NodeSnapshot) -> GpuRemediation | None:
    """The one repair that may act on the node."""
    return next(iter(open_records(snapshot)), None)


# Faults


def _logged_again(fault: Fault, since: RemediationStatus, snapshot: NodeSnapshot) -> bool:
    last, ended = fault.last_seen, since.finished_at
    return fault.source == Source.KERNEL_LOG and bool(last and ended and last - snapshot.clock_skew > ended)


def _resolved_keys(snapshot: NodeSnapshot) -> set[tuple[str, datetime]]:
    """A fault that a person forced back into service counts again when the kernel logs it again."""
    resolved = set[tuple[str, datetime]]()
    for record in (record for record in snapshot.records if record.status.answered):
        listed = snapshot.health.status.faults if snapshot.health and remediations.was_forced(record) else ()
        again = {fault.key for fault in listed if _logged_again(fault, record.status, snapshot)}
        resolved |= {fault.key for fault in record.status.faults} - again
    return resolved


def forced_faults(snapshot: NodeSnapshot) -> list[tuple[Fault, str]]:
    """The listed faults that a person has accepted with `release --force`, each with that person."""
    forced = {
        fault.key: record.spec.release.by
        for record in snapshot.records
        if record.spec.release and remediations.was_forced(record)
        for fault in record.status.faults
    }
    resolved = _resolved_keys(snapshot) & forced.keys() if forced else set()
    return [(fault, forced[fault.key]) for fault in listed_faults(snapshot) if fault.key in resolved] if forced else []


def accepted_ids(snapshot: NodeSnapshot) -> set[str]:
    """The words in the Node's annotation that accepts preexisting faults."""
    text = snapshot.node.annotations.get(keys.ACCEPT, "") if snapshot.node else ""
    return {word.strip() for word in text.split(",")} - {""}


def _is_accepted(fault: Fault, snapshot: NodeSnapshot) -> bool:
    """Whether a person has accepted a preexisting fault: on the Node, or by asking for a repair that covers it."""
    if accepted_ids(snapshot) & {"all", fault.id}:
        return True
    begun = (r for r in open_records(snapshot) if r.spec.trigger == "Request" or r.status.cordoned_at)
    return any(recorded.id == fault.id for record in begun for recorded in record.status.faults)


def _reported_faults(snapshot: NodeSnapshot) -> list[Fault]:
    """The GpuHealth's faults of this boot. One that is accepted is no longer marked as preexisting."""
    reported = faults_of_boot(snapshot.health.status, snapshot.boot_id) if snapshot.health else []
    return [f.replace(preexisting=None) if f.preexisting and _is_accepted(f, snapshot) else f for f in reported]


def listed_faults(snapshot: NodeSnapshot) -> list[Fault]:
    """Every fault of the Node's current boot, also those that a repair has resolved."""
    reported = _reported_faults(snapshot)
    listed = [*reported, *node_faults.listed(snapshot)]
    fault = withdrawn.withdrawn_fault(snapshot)
    if fault is None:
        return listed
    # A GPU that is broken was rightly withdrawn, and must not be offered again.
    resolved, in_service = _resolved_keys(snapshot), isolation.without_set_aside(reported, snapshot)
    broken = any(f.key not in resolved and counts_against_node(_graded(f, snapshot)) for f in in_service)
    return listed if broken else [*listed, fault]


def current_faults(snapshot: NodeSnapshot) -> list[Fault]:
    """The faults of the Node's current boot that no repair has resolved, but for those of a card that is set aside."""
    listed = isolation.without_set_aside(listed_faults(snapshot), snapshot)
    resolved = _resolved_keys(snapshot) if listed else set()
    return [fault for fault in listed if fault.key not in resolved]


def unaccepted_faults(snapshot: NodeSnapshot) -> list[Fault]:
    """The preexisting faults that the policy would act on, if a person accepted them."""
    preexisting = (fault for fault in current_faults(snapshot) if fault.preexisting)
    return [fault for fault in preexisting if response_to(fault.replace(preexisting=None), snapshot)]


def observed(snapshot: NodeSnapshot) -> set[tuple[str, datetime]]:
    """The keys of the faults that were recorded in Observe."""
    return {f.key for record in snapshot.records if record.status.phase is Phase.OBSERVED for f in record.status.faults}


def _now_for(fault: Fault, snapshot: NodeSnapshot) -> datetime:
    """The present on the clock that dated this fault."""
    return snapshot.now + (fault.first_seen - began(fault, snapshot.now, snapshot.clock_skew))


def _graded(fault: Fault, snapshot: NodeSnapshot) -> Fault:
    """The fault with the severity that the policy gives it."""
    if snapshot.policy is None or not snapshot.policy.spec.rules:
        return fault
    return fault.replace(severity=triage.severity_of(fault, snapshot.policy.spec, _now_for(fault, snapshot)))


def severity(fault: Fault, snapshot: NodeSnapshot) -> Severity:
    """The severity that the node's policy gives a fault."""
    return _graded(fault, snapshot).severity


def names_no_gpu(fault: Fault, snapshot: NodeSnapshot) -> bool:
    """Whether another probe's fault has an address at which the node has no GPU."""
    known = snapshot.health.status.gpus if snapshot.health else []
    if not known or fault.pci is None or not fault.is_gpu or fault.source in AGENT_SOURCES:
        return False
    return all(gpu.pci != fault.pci for gpu in known)


def response_to(fault: Fault, snapshot: NodeSnapshot) -> FaultResponse | None:
    """What the node's policy prescribes for a fault, or None if it is only reported."""
    if names_no_gpu(fault, snapshot):
        return None
    return triage.choose_response(fault, snapshot.policy_spec, _now_for(fault, snapshot))


def responses(snapshot: NodeSnapshot) -> list[FaultResponse]:
    """What there is to act on; or else, what there is to record in Observe."""
    if snapshot.policy is None or snapshot.node is None:
        return []
    faults = (fault for fault in current_faults(snapshot) if fault.id not in snapshot.job_faults)
    found = [response for fault in faults if (response := response_to(fault, snapshot))]
    if acted_on := [response for response in found if response.mode is not Mode.OBSERVE]:
        return acted_on
    recorded = observed(snapshot) if found else set()
    return [response for response in found if response.fault.key not in recorded]


def needs_recheck(fault: Fault, snapshot: NodeSnapshot) -> bool:
    """Whether a fault counts only if the GPU fails a check now: it is old, or may only echo another GPU's."""
    if shared.is_echo(fault, snapshot.location):
        return True
    polled = fault.source in (Source.PROBE, Source.DEVICE_PLUGIN, *NODE_SOURCES)
    if polled or fault.kind == Kind.STUCK_UTILIZATION or fault.remedy is Remedy.WAIT_FOR_RECOVERY:
        return False  # These are listed only while they last, which is that check.
    if fault.stale or fault.key in observed(snapshot):
        return True
    # Where no agent has ever run nothing could check, so a fault that someone wrote is taken at its word.
    acting_since = snapshot.policy.acting_since if snapshot.policy else None
    if snapshot.agent is AgentLiveness.NEVER or acting_since is None:
        return False
    # The skew is known only to a second or two, and a new fault must not be dated too early by that.
    margin = timedelta(seconds=3 if snapshot.clock_skew else 0)
    return began(fault, snapshot.now, snapshot.clock_skew) + margin < acting_since


def next_rule_change(snapshot: NodeSnapshot) -> datetime | None:
    """When a fault will next be old enough for a rule's `minDuration`."""
    durations = [span(rule.match.min_duration) for rule in snapshot.policy_spec.rules]
    starts = (
        [began(fault, snapshot.now, snapshot.clock_skew) for fault in current_faults(snapshot)]
        if any(durations)
        else []
    )
    times = (start + duration for start in starts for duration in durations)
    return min((time for time in times if time > snapshot.now), default=None)


def is_dead(response: FaultResponse) -> bool:
    """Whether the fault shows that one particular GPU is unusable, and the policy agrees."""
    fault = response.fault
    critical = fault.severity is Severity.CRITICAL and response.severity is Severity.CRITICAL
    return critical and fault.is_gpu and fault.pci is not None and not response.stuck and fault.source != Source.DRILL


# Health


def _why_unknown(snapshot: NodeSnapshot, misplaced: list[Fault]) -> tuple[str, str] | None:
    if snapshot.unreadable:
        return "UnreadableFault", f"this release cannot understand fault {snapshot.unreadable[0]}"
    if not snapshot.agent_answers:
        never = snapshot.agent is AgentLiveness.NEVER
        return AGENT_SILENT, "no agent has run on this node" if never else "the agent is not reporting"
    if misplaced:
        return "NoSuchGPU", f"fault {misplaced[0].id} names {misplaced[0].pci}, where the node has no GPU"
    short = withdrawn.shortfall(snapshot)
    if short and withdrawn.withdrawn_fault(snapshot) is None:
        return withdrawn.NONE_ALLOCATABLE, short
    return None


def doubt(snapshot: NodeSnapshot) -> tuple[str, str] | None:
    """Why the node's health would be unknown if it had no fault, as reason and message."""
    driver = snapshot.health.status.driver if snapshot.health else None
    verdict = health_verdict(HealthFacts(driver=driver, unknown=_why_unknown(snapshot, [])))
    return (verdict.reason, verdict.message) if verdict.status == "Unknown" else None


def _stored_refusal(status: RemediationStatus | None) -> str | None:
    wait = status.waiting if status else None
    return wait.message if wait and wait.reason == WaitReason.WRITE_REFUSED else None


def with_refusal(verdict: Condition, refused: str) -> Condition:
    return verdict.replace(reason=WaitReason.WRITE_REFUSED, message=f"{verdict.message}; {refused}")


def health(snapshot: NodeSnapshot, status: RemediationStatus | None = None) -> Condition:
    """The node's health verdict. `status` is its active repair's, if that is newer than the stored one."""
    record = active_record(snapshot)
    if status is None and record:
        status = record.status
    holding = status if status and status.phase in HOLDING else None
    if (aside := isolation.set_aside_record(snapshot)) and aside is not record and not holding:
        record, holding = aside, aside.status
    planned = planned_work(record, holding) if holding else None
    graded = [_graded(fault, snapshot) for fault in listed_faults(snapshot)]
    resolved = _resolved_keys(snapshot) if graded else set()
    if status and status.answered:
        resolved |= {fault.key for fault in status.faults}
    current = [fault for fault in graded if fault.key not in resolved]
    misplaced = [fault for fault in current if names_no_gpu(fault, snapshot) and counts_against_node(fault)]
    verdict = health_verdict(
        HealthFacts(
            faults=[fault for fault in current if fault not in misplaced],
            driver=snapshot.health.status.driver if snapshot.health else None,
            held_for=holding.faults if holding and (holding.faults or not planned) else None,
            resolved=[fault for fault in graded if fault.key in resolved],
            forced=[(_graded(fault, snapshot), person) for fault, person in forced_faults(snapshot)],
            unknown=_why_unknown(snapshot, misplaced),
            checks=(snapshot.health.status.checks or ()) if snapshot.health else (),
        )
    )
    if holding and planned and verdict.status != "False":
        reason = WaitReason.NEW_NODE if planned.cause == "NewNode" else WaitReason.IN_MAINTENANCE
        doubt = f"; {verdict.message}" if verdict.status == "Unknown" else ""
        verdict = verdict.replace(reason=reason, message=holding.summary + doubt)
    refused = snapshot.refused or _stored_refusal(status)
    if refused:
        return with_refusal(verdict, refused)
    wait = status.waiting if status else None
    if wait and wait.needs_person and wait_type(wait.reason).shown_on_node:
        return verdict.replace(message=f"{verdict.message}; {wait.message}")
    return verdict
