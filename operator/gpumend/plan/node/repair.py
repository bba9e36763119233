"""One repair in the middle of a decision, and the ways in which its status can change."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from typing import Any

from gpumend.api.health import MAX_FAULTS, Fault
from gpumend.api.remediation import Aftermath, Outcome, Step, Wait, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan import node_faults, queries
from gpumend.plan.node.facts import RepairFacts
from gpumend.plan.node.faults import RecordedFaults
from gpumend.plan.node.purposes import Purpose, purpose_of
from gpumend.plan.transitions import check_transition

FAULTS_WITH_EVIDENCE = 16
"""Later faults are recorded without their evidence, so that a record always fits in etcd."""


class RepairState(Enum):
    """Where a repair stands. The stored phase Waiting covers three of these."""

    PENDING = auto()
    WAITING = auto()
    RECOVERING = auto()
    IN_MAINTENANCE = auto()
    DRAINING = auto()
    REPAIRING = auto()
    VERIFYING = auto()
    QUARANTINED = auto()
    CLOSED = auto()


def _bounded(fault: Fault, *, with_evidence: bool) -> Fault:
    evidence = [line[:500] for line in fault.evidence[:8]] if fault.evidence and with_evidence else None
    names = ("process", "source", "component", "device", "code", "check")
    short = {name: text[:253] for name in names if (text := getattr(fault, name))}
    return fault.replace(message=fault.message[:1000], evidence=evidence, **short)


@dataclass(frozen=True)
class Repair(RepairFacts):
    """Immutable. Each method that changes the status returns a new Repair."""

    passes_hold_on: bool = False
    """It has just ended, and leaves the node cordoned for the record that comes next."""

    @cached_property
    def faults(self) -> RecordedFaults:
        # Not `self`: a reference cycle would leave every snapshot to the garbage collector.
        return RecordedFaults(RepairFacts(self.snapshot, self.record, self.status))

    @cached_property
    def purpose(self) -> Purpose:
        return purpose_of(self.faults)

    @property
    def state(self) -> RepairState:
        phase = self.status.phase
        if phase is not Phase.WAITING:
            return RepairState.CLOSED if phase.closed else RepairState[phase.name]
        if self.status.in_maintenance_since and self.purpose.for_person:
            return RepairState.IN_MAINTENANCE
        return RepairState.RECOVERING if self.purpose.only_waits and not self.release else RepairState.WAITING

    @property
    def stays_uncordoned(self) -> bool:
        """Whether a start-up taint alone holds the node."""
        return not (self.purpose.cordons or self.held)

    @property
    def restarts_device_plugin(self) -> bool:
        """Whether the device plugin has been told to restart, and nothing else is under way."""
        return self.status.device_plugin is not None and self.state in (RepairState.PENDING, RepairState.RECOVERING)

    def replace(self, **changes: Any) -> "Repair":
        """The repair with these fields of its status changed. A change of phase must be one that the table allows."""
        if "phase" in changes:
            check_transition(self.status.phase, changes["phase"])
        return replace(self, status=self.status.replace(**changes))

    def enter(self, phase: Phase, **changes: Any) -> "Repair":
        """Moves to a phase, and ends the current wait."""
        return self.replace(phase=phase, waiting=None, **changes)

    def waits(self, wait: Wait) -> "Repair":
        return self.replace(waiting=wait.replace(since=self.waiting_since(wait.reason)))

    def wait(self, why: WaitReason, message: str, until: datetime | None = None, *, person: bool = False) -> "Repair":
        return self.waits(Wait(reason=why, message=message, until=until, needs_person=person))

    def end(self, phase: Phase, reason: str, message: str, **changes: Any) -> "Repair":
        """Moves to a final phase, and drops what only an open repair needs."""
        evicted = [pod for pod in self.status.evicted_pods if pod.state != "Evicting"]
        ending: dict[str, Any] = {
            "evicted_pods": evicted,
            "plan": [],
            "drain": None,
            "checks": None,
            "finished_at": self.now,
        }
        if phase is Phase.OBSERVED:
            ending["aftermath"] = Aftermath()
        if changes.get("answered"):
            ending["faults"] = node_faults.with_ends(self.snapshot, self.status.faults)
        return self.enter(phase, reason=reason, message=message, **(ending | changes))

    def add_faults(self, faults: Iterable[Fault]) -> "Repair":
        """Records faults. Of the episodes with one id, only the first and the latest are kept."""
        known = {fault.key for fault in self.status.faults}
        added = [fault for fault in faults if fault.key not in known]
        if not added:
            return self
        recorded = list(self.status.faults)
        for fault in added:
            for superseded in [earlier for earlier in recorded if earlier.id == fault.id][1:]:
                recorded.remove(superseded)
            with_evidence = sum(earlier.evidence is not None for earlier in recorded) < FAULTS_WITH_EVIDENCE
            recorded.append(_bounded(fault, with_evidence=with_evidence))
        if len(recorded) > MAX_FAULTS:
            # Those that are no longer listed go first: a listed fault that is not recorded would count as new.
            listed = {fault.key for fault in queries.listed_faults(self.snapshot)}
            recorded = sorted(recorded, key=lambda fault: fault.key in listed)[-MAX_FAULTS:]
        return self.replace(faults=recorded)

    def add_step(self, kind: StepKind, outcome: Outcome, message: str = "", **fields: Any) -> "Repair":
        finished = None if outcome is Outcome.RUNNING else self.now
        step = Step(rung=kind, outcome=outcome, message=message, started_at=self.now, finished_at=finished, **fields)
        return self.replace(steps=[*self.status.steps, step])

    def update_step(self, **changes: Any) -> "Repair":
        """Changes the last step."""
        return self.replace(steps=[*self.status.steps[:-1], self.status.steps[-1].replace(**changes)])

    def finish_step(self, outcome: Outcome, message: str) -> "Repair":
        """Gives the running step its outcome, if a step is running."""
        return self.update_step(outcome=outcome, message=message, finished_at=self.now) if self.running else self

    def wait_for_release(self, why: WaitReason, summary: str, *, person: bool = False) -> Wait:
        """A wait that ends when a person gives the node back."""
        card = self.status.isolation
        alone = f" --gpu {card.pci}" if card and not card.needs_node else ""
        message = f"{summary}. Then: `kubectl gpumend release {self.snapshot.name}{alone}`"
        return Wait(reason=why, message=message, summary=summary, needs_person=person)
