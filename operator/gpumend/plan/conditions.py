"""Conditions, worked out from other facts on the way out."""

from gpumend.api import keys
from gpumend.api.base import Condition, span, stamped
from gpumend.api.remediation import RemediationStatus, Why
from gpumend.api.vocabulary import Kind, Phase, Severity, Source
from gpumend.plan import triage
from gpumend.plan.facts import Presence, View
from gpumend.plan.hold import HOLDING
from gpumend.plan.repair import Repair

_OPEN_ENDED = (Why.CORDON_BUDGET, Why.REPAIR_BUDGET, Why.OTHER_CONTROLLER)


def node_condition(view: View, status: RemediationStatus | None) -> Condition | None:
    if view.policy is None:
        return None

    def healthy(verdict: str, reason: str, message: str) -> Condition:
        return Condition.model_validate(
            {"type": keys.NODE_CONDITION, "status": verdict, "reason": reason, "message": message}
        )

    # A stuck workload says nothing about the node until its time is up, and other controllers act on this condition.
    faults = [
        f for f in triage.current_faults(view) if f.severity is not Severity.INFO and f.kind != Kind.STUCK_UTILIZATION
    ]
    held = status is not None and status.phase in HOLDING
    if fault := triage.worst(status.faults if status and held else faults):
        return healthy("False", fault.kind, fault.title)
    if held:
        return healthy("False", "UnderRepair", "the node is held for a repair")
    if view.unreadable:
        return healthy("Unknown", "UnreadableFault", f"this release cannot understand fault {view.unreadable[0]}")
    if view.health is None or not view.agent_answers:
        message = "no agent has run on this node" if view.agent is Presence.NEVER else "the agent is not reporting"
        return healthy("Unknown", "AgentSilent", message)
    driver = view.health.status.driver
    if driver and driver.state != "Ready":
        return healthy("Unknown", f"Driver{driver.state}", driver.message or "")
    return healthy("True", "NoFault", "no GPU fault")


def _summary(repair: Repair) -> str:
    fault = triage.worst(repair.status.faults)
    if fault is None:
        return "Requested" if repair.requested else "Unknown"
    return ("Drill: " if fault.source == Source.DRILL else "") + fault.title


def described(repair: Repair) -> Repair:
    """With everything that is there only for the reader."""
    status, policy = repair.status, repair.view.policy
    wait = status.waiting
    if (
        wait
        and wait.since
        and wait.reason in _OPEN_ENDED
        and repair.now >= wait.since + span(repair.policy.timers.waiting)
    ):
        wait = wait.but(needs_person=True)
    ended = status.phase.closed or status.phase is Phase.QUARANTINED
    reason = (status.reason if ended else wait.reason if wait else None) or status.phase
    message = (status.message if ended else wait.message if wait else None) or ""
    verdict = "Unknown" if not ended else "True" if status.phase is Phase.SUCCEEDED else "False"
    person = wait if wait and wait.needs_person else None
    generation = repair.record.metadata.generation
    rows = [
        ("Succeeded", verdict, reason, message),
        ("NeedsPerson", "True", person.reason, person.message) if person else ("NeedsPerson", "False", "No", ""),
    ]
    conditions = [
        Condition.model_validate({"type": t, "status": s, "reason": r, "message": m, "observedGeneration": generation})
        for t, s, r, m in rows
    ]
    return repair.but(
        waiting=wait,
        summary=_summary(repair),
        policy=policy.name if policy else status.policy,
        mode=repair.mode if policy else status.mode,
        reason=status.reason if ended else None,
        message=status.message if ended else None,
        observed_generation=generation,
        conditions=stamped(repair.record.status.conditions, conditions, repair.now),
    )
