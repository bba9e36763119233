"""What is worth telling about a change in a repair's status. Events, notifications and logs all tell the same."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gpumend.api.health import Fault
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan.waits import wait_type

FAULT_FOUND = "FaultFound"
CORDONED = "Cordoned"
TAINTED = "GpuTainted"
TAKEN_OUT = (CORDONED, TAINTED)


@dataclass(frozen=True)
class Notice:
    record: GpuRemediation
    """With the status after the change."""
    reason: str
    message: str
    """May hold text from the node."""
    warning: bool = False
    needs_person: bool = False
    fault: Fault | None = None
    """The fault that was found, if that is what this tells of."""


def _of_hold(before: RemediationStatus, record: GpuRemediation) -> Iterator[Notice]:
    after = record.status
    card, was_cordoned = after.isolation, bool(before.isolation and before.isolation.cordoned_at)
    if after.cordoned_at and not before.cordoned_at:
        if card:
            yield Notice(record, TAINTED, f"GPU {card.pci} is tainted for {after.summary}")
        else:
            yield Notice(record, CORDONED, f"cordoned for {after.summary}")
    if card and card.cordoned_at and not was_cordoned:
        yield Notice(record, "NodeCordoned", f"the node is cordoned too, because {card.cordoned_for}")
    elif card and was_cordoned and not card.cordoned_at and not after.phase.closed:
        yield Notice(record, "NodeUncordoned", f"the node takes pods again, and GPU {card.pci} stays out")


def notices(before: RemediationStatus, record: GpuRemediation) -> list[Notice]:
    after = record.status
    told: list[Notice] = []
    known, episodes = {fault.key for fault in before.faults}, Counter(fault.id for fault in before.faults)
    # A fault that comes back is told of once more, and not each time that its probe renews it.
    for fault in (fault for fault in after.faults if fault.key not in known and episodes[fault.id] < 2):
        told.append(Notice(record, FAULT_FOUND, f"{fault.title}: {fault.message}", warning=True, fault=fault))
    told += _of_hold(before, record)

    for index, step in enumerate(after.steps):
        earlier = before.steps[index].outcome if index < len(before.steps) else None
        if step.outcome is earlier or step.rung is StepKind.QUARANTINE or after.phase is Phase.OBSERVED:
            continue
        if step.outcome is Outcome.RUNNING:
            approved = f", approved by {step.approved_by}" if step.approved_by else ""
            told.append(Notice(record, "StepStarted", f"{step.rung} of {', '.join(step.gpus) or 'the node'}{approved}"))
        elif step.outcome is not Outcome.SUCCEEDED:
            told.append(Notice(record, f"Step{step.outcome}", f"{step.rung}: {step.message}", warning=True))

    if after.phase is not before.phase:
        if after.phase is Phase.DRAINING:
            told.append(Notice(record, "Draining", f"evicting the pods in the way of {after.rung or after.summary}"))
        elif after.phase.closed or after.phase is Phase.QUARANTINED:
            held = after.phase is Phase.QUARANTINED
            told.append(Notice(record, after.phase, after.message or "", warning=held, needs_person=held))

    wait, was = after.waiting, before.waiting
    changed = wait and (not was or was.reason != wait.reason or (wait.needs_person and not was.needs_person))
    if (
        wait
        and changed
        and wait.reason != WaitReason.RELEASE
        and (wait.needs_person or not wait_type(wait.reason).routine)
    ):
        told.append(Notice(record, wait.reason, wait.message, wait.needs_person, wait.needs_person))
    return told


def is_routine_change(before: RemediationStatus, after: RemediationStatus) -> bool:
    """Whether a change is only a routine wait, which is often over before anyone could read of it."""

    def substance(status: RemediationStatus) -> RemediationStatus:
        pods = [pod.replace(state="Evicted") if pod.state == "Evicting" else pod for pod in status.evicted_pods]
        drain = status.drain and status.drain.replace(monitors_paused_at=None, pods_leaving_until=None)
        return status.replace(waiting=None, conditions=[], evicted_pods=pods, drain=drain)

    routine = all(
        wait and wait_type(wait.reason).routine and not wait.needs_person for wait in (before.waiting, after.waiting)
    )
    return routine and substance(before) == substance(after)
