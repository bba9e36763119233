"""Repairs: for a fault, or because a person has asked."""

from collections.abc import Sequence
from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.remediation import Outcome, Step
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import NODE_SOURCES, Mode, Phase, Severity, Source, StepKind
from gpumend.plan import gates, isolation, queries, triage
from gpumend.plan.budget import Urgency
from gpumend.plan.node.purposes.base import Ending, Purpose
from gpumend.plan.triage import FaultResponse

NO_POLICY = Ending("NoPolicy", "no policy selects this node")
NOTHING_TO_REPAIR = Ending("NothingToRepair", "no fault calls for a repair any more")
FAULT_GONE = Ending("FaultGone", "the fault went away by itself")


def _weakest(modes: Sequence[Mode]) -> Mode:
    return min(modes, key=lambda mode: mode.rank, default=Mode.OBSERVE)


def _addresses(addresses: Sequence[str | None]) -> list[str]:
    return [] if None in addresses else sorted(set(filter(None, addresses)))


class FaultRepair(Purpose):
    repairs = True

    @property
    def summary(self) -> str:
        if fault := worst_fault(self.facts.status.faults):
            return ("Drill: " if fault.source == Source.DRILL else "") + fault.title
        return self.facts.status.summary or ("Requested" if self.facts.requested else "Unknown")

    @property
    def action(self) -> str:
        return "restarting the device plugin"

    def _ladders(self) -> list[tuple[StepKind, ...]]:
        return [response.ladder for response in self.faults.needing_step if response.ladder]

    @property
    def ladder(self) -> tuple[StepKind, ...]:
        if self.only_waits:
            own = (each.after_wait.ladder for each in self.faults.awaited if not self.faults.is_shared(each.fault))
            later = [ladder for ladder in own if ladder]
            return (StepKind.WAIT_FOR_RECOVERY, *(triage.joint_ladder(later) if later else ()))
        # With no fault on record, nothing says which step is allowed.
        ladders = self._ladders()
        return triage.joint_ladder(ladders) if ladders else (StepKind.QUARANTINE,)

    @property
    def only_waits(self) -> bool:
        return bool(self.faults.awaited) and not self.faults.needing_step

    @property
    def addressed(self) -> Sequence[FaultResponse]:
        faults = self.faults
        return (faults.awaited_with_drain or faults.awaited) if self.only_waits else faults.needing_step

    def _faulty_gpus(self) -> list[str | None]:
        """None stands for every GPU, which is also what a fault of another component covers."""
        faults = [response.fault for response in self.addressed] if self.only_waits else self.faults.for_step
        if not faults and (card := self.facts.status.isolation):
            return [card.pci]
        return [fault.pci if fault.is_gpu else None for fault in faults]

    @property
    def gpus(self) -> list[str]:
        return _addresses(self._faulty_gpus())

    @property
    def mode(self) -> Mode:
        """The weakest mode among the faults."""
        if not self.facts.status.faults:
            return self.facts.policy.mode
        return _weakest([response.mode for response in self.faults.responses])

    @property
    def urgency(self) -> Urgency:
        if addressed := self.addressed:
            if all(response.blames_workload for response in addressed) and not self.only_waits:
                return Urgency.WORKLOAD
            if all(response.severity is Severity.DEGRADED for response in addressed):
                return Urgency.DEGRADED
        return Urgency.CRITICAL

    @property
    def gates_before_cordon(self) -> Sequence[gates.Gate]:
        return gates.STOPS

    @property
    def finish_within(self) -> timedelta:
        drain = self.facts.policy.drain
        return span(
            drain.degraded_finish_within if self.urgency is Urgency.DEGRADED else drain.bystanders_finish_within
        )

    @property
    def is_confirmed(self) -> bool:
        """Whether a failed check or an earlier cordon shows the faults to be real, even if they have since gone."""
        status = self.facts.status
        return bool(status.checks_failed or status.cordoned_at or status.continues)

    @property
    def in_doubt(self) -> bool:
        facts = self.facts
        if facts.release:
            return True
        if facts.requested or self.is_confirmed or self.mode is Mode.OBSERVE:
            return False
        old = all(queries.needs_recheck(fault, facts.snapshot) for fault in facts.status.faults)
        return old or not self.faults.remain

    def called_off(self) -> Ending | None:
        """Once the node is cordoned, only the checks or a person end a repair."""
        if self.facts.status.phase is not Phase.PENDING:
            return None
        return NO_POLICY if self.facts.snapshot.policy is None else self._needless()

    def _needless(self) -> Ending | None:
        snapshot, status = self.facts.snapshot, self.facts.status
        if status.continues and not status.faults:
            return None
        if not self.faults.responses:
            return NOTHING_TO_REPAIR
        if all(fault.id in snapshot.job_faults for fault in status.faults):
            return Ending("PartOfJob", "its pod is part of a job, which has an incident of its own")
        # A reboot, or a GpuHealth that was deleted, hides a fault without curing it.
        rebooted = status.boot_id != snapshot.boot_id and self.urgency is not Urgency.WORKLOAD
        on_node = all(fault.source in NODE_SOURCES for fault in status.faults)
        hidden = (snapshot.health is None or rebooted) and not on_node
        return None if self.faults.remain or hidden or self.is_confirmed else FAULT_GONE

    def _needs_step(self) -> bool:
        return any(map(self.faults.is_current, self.faults.for_step)) or bool(self.facts.status.checks_failed)

    @property
    def may_be_cured(self) -> bool:
        facts, snapshot = self.facts, self.facts.snapshot
        if facts.release:
            return True
        if self.only_waits:
            return not self.faults.awaited_with_drain
        if facts.order_in_flight:
            return False
        # No GpuHealth and no reboot says anything about a fault of `nodeSignals` or `expect`.
        watches_node = not facts.requested and (facts.policy.node_signals or facts.policy.expect)
        if watches_node and all(fault.source in NODE_SOURCES for fault in self.faults.for_step):
            return not self._needs_step()
        return snapshot.health is not None and (facts.status.boot_id != snapshot.boot_id or not self._needs_step())


class RequestedRepair(FaultRepair):
    @property
    def is_open(self) -> bool:
        """Whether the node has not passed its checks since the person asked."""
        recovery = self.facts.status.recovery
        return not (recovery and recovery.cured is not None)

    @property
    def unmet(self) -> Step | None:
        unmet = (step for step in self.facts.status.steps if step.outcome in (Outcome.FAILED, Outcome.SKIPPED))
        return next(unmet, None) if self.is_open else None

    def _ladders(self) -> list[tuple[StepKind, ...]]:
        asked = [triage.default_ladder(self.facts.record.spec.step, self.facts.policy)] if self.is_open else []
        return [*super()._ladders(), *asked]

    @property
    def only_waits(self) -> bool:
        return not self.is_open and super().only_waits

    @property
    def gpus(self) -> list[str]:
        asked: Sequence[str | None] = (self.facts.record.spec.gpus or [None]) if self.is_open else []
        return _addresses([*self._faulty_gpus(), *asked])

    @property
    def mode(self) -> Mode:
        own = Mode.ENFORCE if self.facts.policy.mode is Mode.ENFORCE else Mode.APPROVE
        return _weakest([own, *(response.mode for response in self.faults.responses)])

    @property
    def urgency(self) -> Urgency:
        return Urgency.CRITICAL if self.is_open else super().urgency

    @property
    def gates_before_cordon(self) -> Sequence[gates.Gate]:
        """Observe cordons nothing unasked."""
        return (*gates.STOPS, gates.approval) if self.facts.policy.mode is Mode.OBSERVE else gates.STOPS

    def _needless(self) -> Ending | None:
        health = self.facts.snapshot.health
        known = {gpu.pci for gpu in health.status.gpus} if health else set()
        unknown = sorted(set(self.facts.record.spec.gpus) - known)
        if (aside := isolation.set_aside_address(self.facts.snapshot)) in self.facts.record.spec.gpus:
            return Ending("AlreadyActive", f"GPU {aside} is out already, and waits for its release")
        return Ending("NoSuchGPU", f"the node has no GPU at {', '.join(unknown)}") if known and unknown else None

    def _needs_step(self) -> bool:
        return (self.is_open and not self.unmet) or super()._needs_step()
