"""Who has a node and its place in the budget when two things want them, and what passes from one to the next.

Whatever wants a node has a GpuRemediation, and one of a node's open records is active. The operator keeps nothing
else, so all of this holds across its restarts. A step that may have begun is always seen through.
"""

from collections.abc import Iterable
from enum import IntEnum

from gpumend.api.maintenance import MaintenancePhase, PlannedStep, PlannedWork
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import CarriedOver, GpuRemediation, RemediationStatus, WaitReason
from gpumend.api.vocabulary import Mode, Phase, StepKind
from gpumend.plan import remediations
from gpumend.plan.budget import Urgency
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.triage import FaultResponse

_LEFT_TO_OWNER = (WaitReason.STUCK_WORKLOAD, WaitReason.WORKLOAD_PROTECTED, WaitReason.RESTART_LIMIT)

# Who has the node


class Claimant(IntEnum):
    """What can want a node, strongest first."""

    HOLD = 0
    """A person is about to work on it, so nothing may reset or reboot it."""
    REQUEST = 1
    FAULT = 2
    PLANNED = 3


def claimant_of_step(step: PlannedStep, gpu: str | None = None) -> Claimant:
    """A Hold for one GPU must keep no other from its repair, so it waits its turn like any planned work."""
    return Claimant.HOLD if step is PlannedStep.HOLD and gpu is None else Claimant.PLANNED


def claimant(record: GpuRemediation) -> Claimant:
    if work := remediations.planned_work(record):
        return claimant_of_step(work.step, work.gpu)
    return Claimant.REQUEST if record.spec.trigger == "Request" else Claimant.FAULT


def in_order(records: Iterable[GpuRemediation], node: NodeFacts | None) -> list[GpuRemediation]:
    """A node's open records, the active one first. One that has begun stays active until it hands the node over.

    That of a card which is set aside comes last, or once it is released, after any that has the node.
    """
    holder = node.hold.remediation if node and node.hold else None
    still_open = [record for record in records if not record.status.phase.closed]
    aside = any(remediations.is_set_aside(record.status) for record in still_open)
    return sorted(
        still_open,
        key=lambda record: (
            remediations.is_set_aside(record.status) and not remediations.is_being_released(record),
            record.status.phase is Phase.PENDING and not (aside and record.name == holder),
            remediations.is_set_aside(record.status),
            record.name != holder,
            record.status.started_at is None,
            claimant(record),
            record.metadata.creation_timestamp is None,
            record.metadata.creation_timestamp,
            record.name,
        ),
    )


def _weakest_to_take_over(record: GpuRemediation) -> Claimant | None:
    """The weakest newcomer that a record ends for now. None if it ends for none."""
    status, own = record.status, claimant(record)
    if own is Claimant.HOLD or status.phase is Phase.REPAIRING:
        return None
    if own is Claimant.PLANNED and not remediations.needs_checks(status):
        return Claimant.FAULT
    if status.phase is Phase.VERIFYING or remediations.is_being_released(record):
        return None
    if own is Claimant.FAULT and status.phase is Phase.PENDING:
        return Claimant.PLANNED if status.waiting and status.waiting.reason in _LEFT_TO_OWNER else Claimant.REQUEST
    recovering = status.phase is Phase.WAITING and status.rung is StepKind.WAIT_FOR_RECOVERY
    return Claimant.REQUEST if own is Claimant.FAULT and recovering else Claimant.HOLD


def takes_over(newcomer: Claimant, active: GpuRemediation) -> bool:
    """Whether the active record, as it stands, ends for a newcomer."""
    weakest = _weakest_to_take_over(active)
    if weakest is None or remediations.is_set_aside(active.status):
        return False
    return newcomer <= weakest and newcomer is not claimant(active)


def admits(newcomer: Claimant, active: GpuRemediation) -> bool:
    """Whether a newcomer gets the node: now, or, if it is a Hold, as soon as the step under way has ended."""
    if remediations.is_set_aside(active.status):
        return True
    return takes_over(newcomer, active) or (newcomer is Claimant.HOLD and claimant(active) is not Claimant.HOLD)


def goes_before_new_node(response: FaultResponse) -> bool:
    """Whether a fault on a new node gets its own record. One that is waited out need not: the taint holds the node."""
    return response.mode is Mode.OBSERVE or not response.waits_first


def _is_still_asked_for(work: PlannedWork | None, snapshot: NodeSnapshot) -> bool:
    if work is None or work.cause != "Maintenance":
        return True
    maintenance = snapshot.maintenance_of(work)
    return maintenance is not None and maintenance.status.phase is not MaintenancePhase.STOPPED


def next_in_line(snapshot: NodeSnapshot, active: GpuRemediation) -> GpuRemediation | None:
    """The open record that gets the node after the active one. Any other is turned away."""
    still_open = in_order(snapshot.records, snapshot.node)
    others = (each for each in still_open if each.name != active.name and not remediations.is_set_aside(each.status))
    asked_for = (record for record in others if _is_still_asked_for(record.spec.planned, snapshot))
    return min((record for record in asked_for if admits(claimant(record), active)), key=claimant, default=None)


# Who has the budget


def may_give_cordon_back(status: RemediationStatus, urgency: Urgency) -> bool:
    """Whether a node can rejoin the queue so that a Critical fault gets its cordon: it works, and is as it was."""
    as_it_was = not (remediations.step_ran(status) or status.continues)
    return urgency is not Urgency.CRITICAL and status.phase is Phase.WAITING and as_it_was


# What passes on


def outlives_its_node(record: GpuRemediation) -> bool:
    """Whether it waits for a deleted Node beyond `timers.nodeReturn`. A person's work can include reinstalling it."""
    work = remediations.planned_work(record)
    return work is not None and work.step is PlannedStep.HOLD


def left_unfinished(status: RemediationStatus) -> bool:
    """Whether a record ended only because its Node went, with the machine in doubt. Another continues it."""
    harmless = remediations.only_stuck(status) or remediations.is_drill(status)
    return status.reason == WaitReason.NODE_GONE and remediations.needs_checks(status) and not harmless


def _carried_over(earlier: GpuRemediation) -> CarriedOver | None:
    status, spec = earlier.status, earlier.spec
    carried = status.carried_over or CarriedOver()
    if remediations.was_quarantined(status):
        # A machine that registers again may have been mended, so only a person's quarantine outlasts its checks.
        by_person = spec.trigger == "Request" and spec.step is StepKind.QUARANTINE
        if by_person or status.reason != WaitReason.NODE_GONE:
            carried = carried.replace(quarantine=status.steps[-1].message)
        if spec.planned and spec.planned.step is PlannedStep.TEST:
            carried = carried.replace(failed_load_test=True)
    return carried if carried != CarriedOver() else None


def inherited(earlier: GpuRemediation, successor: GpuRemediation) -> RemediationStatus:
    """The status with which a record takes a machine over from an earlier one, so that no doubt about it is lost."""
    status = earlier.status
    if not remediations.needs_checks(status):
        return successor.status
    cured = {fault.key for fault in (status.recovery and status.recovery.cured) or ()}
    faults = [fault for fault in status.faults if fault.key not in cured]
    taken = successor.status.replace(
        faults=faults,
        shared_incidents=status.shared_incidents,
        health_uid=status.health_uid,
        carried_over=_carried_over(earlier),
    )
    if claimant(successor) is Claimant.REQUEST:
        return taken.replace(cordoned_at=status.cordoned_at)
    return taken.replace(continues=earlier.name, baseline=status.baseline)
