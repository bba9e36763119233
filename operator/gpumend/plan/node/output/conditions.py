"""Conditions, and the other parts of a status that are there only for the reader."""

from datetime import timedelta
from typing import Literal

from gpumend.api import keys
from gpumend.api.base import Condition, find_condition, span, stamped
from gpumend.api.remediation import RemediationStatus, Wait, WaitReason
from gpumend.api.text import escape_unprintable
from gpumend.api.verdict import HEALTHY, NO_FAULT, agent_verdict, counts_against_node, is_operators
from gpumend.api.vocabulary import Phase, Source
from gpumend.plan import queries
from gpumend.plan.node.drain import scope
from gpumend.plan.node.phases import recovery
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.waits import LONGEST_WAIT, needs_person, wait_type

_QUEUED = (WaitReason.CORDON_BUDGET, WaitReason.REPAIR_BUDGET, WaitReason.OTHER_CONTROLLER)
_RECOVERING = (WaitReason.RECOVERY, WaitReason.SHARED_INCIDENT, WaitReason.JOBS_FINISHING)


def node_condition(snapshot: NodeSnapshot, status: RemediationStatus | None) -> Condition | None:
    """The Node's GpuHealthy condition. A node that no policy selects has none."""
    if snapshot.policy is None:
        return None
    verdict = queries.health(snapshot, status)
    if snapshot.refused_housekeeping and verdict.reason != WaitReason.WRITE_REFUSED:
        verdict = queries.with_refusal(verdict, snapshot.refused_housekeeping)
    return verdict.replace(type=keys.NODE_CONDITION, message=escape_unprintable(verdict.message))


def _same(one: Condition | None, other: Condition) -> bool:
    return one is not None and (one.status, one.reason, one.message) == (other.status, other.reason, other.message)


def health_condition(snapshot: NodeSnapshot, status: RemediationStatus | None) -> Condition | None:
    """The Healthy condition to write into the GpuHealth, or None if it is right or the agent will see to it."""
    if snapshot.health is None or snapshot.node is None:
        return None
    reported = snapshot.health.status
    verdict, stored = queries.health(snapshot, status), find_condition(reported.conditions, HEALTHY)
    if reported.agent and _same(agent_verdict(reported), verdict):
        return verdict if is_operators(stored) else None
    if _same(stored, verdict) or (stored is None and verdict.reason == NO_FAULT):
        return None
    return verdict.replace(observed_generation=snapshot.health.metadata.generation)


def _patience(repair: Repair, wait: Wait) -> timedelta:
    # A shared incident raises one alert, and its members none. A long roll is no trouble as long as it moves.
    in_turn = not repair.purpose.repairs and wait.reason == WaitReason.REPAIR_BUDGET and repair.snapshot.budget.planned
    if in_turn or (wait.reason in _QUEUED and repair.faults.in_shared_incident):
        return span(LONGEST_WAIT)
    return wait_type(wait.reason).patience(repair.policy)


def _overdue(repair: Repair, wait: Wait) -> bool:
    """Whether a wait has lasted so long that a person should look."""
    status = repair.status
    if repair.purpose.asks_for_person(wait) or (wait.reason in _RECOVERING and recovery.takes_long(repair)):
        return True
    if repair.now - (wait.since or repair.now) >= _patience(repair, wait):
        return True
    # Measured from the last step, since two waits that take turns would each stay short.
    last_step = status.steps[-1].started_at if status.steps else status.started_at
    return last_step is not None and repair.now - last_step >= span(LONGEST_WAIT)


def _wait(repair: Repair) -> Wait | None:
    wait, stored = repair.status.waiting, repair.record.status.waiting
    if (
        repair.snapshot.refused
        and stored
        and stored.reason == WaitReason.WRITE_REFUSED
        and not repair.status.phase.closed
    ):
        return stored
    return wait.replace(needs_person=True) if wait and _overdue(repair, wait) else wait


def observed_fault_in_service(repair: Repair) -> bool:
    """Whether a fault that was only observed is still there, on a node that still takes pods."""
    snapshot, status = repair.snapshot, repair.status
    if status.phase is not Phase.OBSERVED or snapshot.node is None or snapshot.node.cordoned:
        return False
    if any(record.name != repair.record.name for record in queries.open_records(snapshot)):
        return False
    serious = {f.key for f in status.faults if counts_against_node(f) and f.source != Source.DRILL}
    return any(
        fault.key in serious and queries.response_to(fault, snapshot) for fault in queries.current_faults(snapshot)
    )


def _succeeded(status: RemediationStatus, wait: Wait | None) -> Condition:
    if status.phase.closed or status.phase is Phase.QUARANTINED:
        holds: Literal["True", "False"] = "True" if status.phase is Phase.SUCCEEDED else "False"
        return Condition(
            type="Succeeded", status=holds, reason=status.reason or status.phase, message=status.message or ""
        )
    reason, message = (wait.reason, wait.message) if wait else (status.phase, "")
    return Condition(type="Succeeded", status="Unknown", reason=reason, message=message)


def _conditions(repair: Repair, wait: Wait | None) -> list[Condition]:
    if wait and wait.needs_person:
        call = needs_person(wait.reason, wait.message)
    elif observed_fault_in_service(repair):
        call = needs_person("Observed", "the node is faulty and still in service")
    else:
        call = needs_person(None)
    record = repair.record
    return stamped(
        record.status.conditions, [_succeeded(repair.status, wait), call], repair.now, record.metadata.generation
    )


def with_conditions(repair: Repair) -> Repair:
    """The repair with its summary, scope and conditions, which all follow from its other fields."""
    status, policy, wait = repair.status, repair.snapshot.policy, _wait(repair)
    ended = status.phase.closed or status.phase is Phase.QUARANTINED
    return repair.replace(
        waiting=wait,
        summary=repair.purpose.summary,
        scope=scope.step_scope(repair, status.rung) if status.rung else None,
        policy=policy.name if policy else status.policy,
        mode=repair.purpose.mode if policy else status.mode,
        reason=status.reason if ended else None,
        message=status.message if ended else None,
        observed_generation=repair.record.metadata.generation,
        conditions=_conditions(repair, wait),
    )
