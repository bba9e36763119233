"""Planned work: a GpuMaintenance's step, hold or network test, a periodic test, and the test of a new node."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.maintenance import MaintenancePhase, PlannedEnd, PlannedStep, PlannedWork
from gpumend.api.remediation import Outcome, Wait, WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Kind, Mode, Severity, Source, StepKind
from gpumend.plan import expect, gates, isolation, precedence, queries, remediations
from gpumend.plan.budget import Urgency, brake_message, stopped_tests_message
from gpumend.plan.maintenance import questions
from gpumend.plan.node.purposes.base import Ending, Purpose
from gpumend.plan.steps import ATTEMPTS
from gpumend.plan.triage import FaultResponse

_NO_POLICY = Ending(PlannedEnd.CALLED_OFF, "no policy selects this node")
_DELETED = Ending(PlannedEnd.CALLED_OFF, "its GpuMaintenance was deleted")


@dataclass(frozen=True)
class Maintenance(Purpose):
    """A node's turn in a GpuMaintenance. The other kinds of planned work say how they differ from it."""

    work: PlannedWork
    repairs = False

    @property
    def summary(self) -> str:
        maintenance = self.facts.maintenance
        title = f"Maintenance: {self.work.step}" + (f" of {self.work.gpu}" if self.work.gpu else "")
        if maintenance is None:
            return self.facts.status.summary or title
        return f"{title} ({maintenance.spec.reason})" if maintenance.spec.reason else title

    @property
    def action(self) -> str:
        return self.work.step

    @property
    def ladder(self) -> tuple[StepKind, ...]:
        return () if self.is_test or self.tests_network or self.for_person else (StepKind(self.work.step),)

    @property
    def is_test(self) -> bool:
        return self.work.step is PlannedStep.TEST

    @property
    def needs_approval(self) -> bool:
        """Observe changes nothing unasked. Approve asks unless the work is a test that can evict nothing."""
        harmless = (self.is_test or self.tests_network) and self.finish_within is None
        return super().needs_approval and not (harmless and self.facts.policy.mode is Mode.APPROVE)

    @property
    def urgency(self) -> Urgency:
        return Urgency.PLANNED

    @property
    def gates_before_cordon(self) -> Sequence[gates.Gate]:
        """All of them, so that no healthy node stands idle for an approval or a window."""
        return gates.GATES

    @property
    def brake(self) -> str | None:
        failed = self.facts.snapshot.budget.failed_in_a_row
        return brake_message(failed) if failed and self.ladder else None

    @property
    def finish_within(self) -> timedelta | None:
        deadline = self.facts.maintenance.spec.deadline if self.facts.maintenance else None
        return span(deadline) if deadline else None

    def _withdrawn(self) -> Ending | None:
        """Why the work is no longer asked for."""
        maintenance = self.facts.maintenance
        if maintenance is None:
            return _DELETED
        stopped = maintenance.status.phase is MaintenancePhase.STOPPED and not self.facts.release
        return Ending(PlannedEnd.CALLED_OFF, "its GpuMaintenance has stopped") if stopped else None

    def _released(self) -> Ending | None:
        release = self.facts.release
        return Ending(PlannedEnd.RELEASED, f"released by {release.by or 'request'}") if release else None

    def _skipped(self) -> Ending | None:
        steps = self.facts.status.steps
        if steps and steps[-1].outcome is Outcome.SKIPPED:
            return Ending(PlannedEnd.SKIPPED, steps[-1].message)
        if len(steps) >= ATTEMPTS:
            return Ending(PlannedEnd.SKIPPED, f"it never began: {steps[-1].message}")
        return None

    def called_off(self) -> Ending | None:
        if remediations.needs_checks(self.facts.status):
            return Ending(PlannedEnd.STEP_FAILED, "it is not tried again")
        if self.facts.snapshot.policy is None:
            return _NO_POLICY
        return self._withdrawn() or self._released() or self._skipped()


class MaintenanceHold(Maintenance):
    for_person = True

    @property
    def gpus(self) -> list[str]:
        card = self.facts.status.isolation
        return [card.pci] if card else []

    @property
    def gates_before_cordon(self) -> Sequence[gates.Gate]:
        """It keeps a fault from its repair, so it must not keep it from its cordon."""
        return gates.STOPS if self.faults.new else gates.GATES

    def asks_for_person(self, wait: Wait) -> bool:
        """A job on a dead GPU will not finish."""
        dead = any(map(queries.is_dead, self.faults.present))
        return dead and wait.reason in (WaitReason.JOBS_FINISHING, WaitReason.SLURM_DRAIN) and wait.until is None

    def called_off(self) -> Ending | None:
        gpu, facts = self.work.gpu, self.facts
        if not remediations.needs_checks(facts.status):
            unknown = gpu and facts.gpus and not facts.status.cordoned_at and not isolation.card_at(facts.snapshot, gpu)
            return Ending(PlannedEnd.SKIPPED, f"the node has no GPU at {gpu}") if unknown else super().called_off()
        return self._released() or (None if self.facts.maintenance else _DELETED)

    def yields_to(self, response: FaultResponse) -> bool:
        """No fault leads to a step until the hold has ended, unless it is of another card than the one to hold."""
        elsewhere = self.work.gpu not in (None, response.fault.pci)
        return self.called_off() is not None or (elsewhere and not remediations.needs_checks(self.facts.status))


class NetworkTest(Maintenance):
    tests_network = True

    def _withdrawn(self) -> Ending | None:
        if (ending := super()._withdrawn()) or self.facts.snapshot.in_network_test:
            return ending
        wait = self.facts.record.status.waiting
        if wait and wait.reason == WaitReason.NETWORK_TEST:
            return Ending(PlannedEnd.COMPLETED, f"its runs are in GpuMaintenance {self.work.maintenance}")
        return Ending(PlannedEnd.CALLED_OFF, "its partner in the network test has dropped out")


class PeriodicTest(Maintenance):
    optional = True

    @property
    def summary(self) -> str:
        return "Periodic load test"

    def _withdrawn(self) -> Ending | None:
        snapshot, spec = self.facts.snapshot, self.facts.policy
        if spec.load_test.every is None or spec.mode is Mode.OBSERVE or snapshot.budget.failed_tests:
            return Ending(PlannedEnd.CALLED_OFF, "periodic tests have stopped")
        pod = questions.arrived_pod(snapshot, self.facts.status.started_at or snapshot.now)
        return Ending(PlannedEnd.GAVE_WAY, f"{pod.path} waits for a node") if pod else None


class NewNode(Maintenance):
    cordons = False  # An autoscaler would take a cordoned new node for lost. Its start-up taint holds it.

    @property
    def summary(self) -> str:
        return "New node: load test"

    @property
    def brake(self) -> str | None:
        failed = self.facts.snapshot.budget.failed_tests
        return stopped_tests_message(failed) if failed else None

    def called_off(self) -> Ending | None:
        snapshot = self.facts.snapshot
        if snapshot.policy is None:
            return _NO_POLICY
        gated = snapshot.policy.problem or questions.has_startup_taint(snapshot)
        return None if gated else Ending(PlannedEnd.CALLED_OFF, "the node has no start-up taint that the policy names")

    def yields_to(self, response: FaultResponse) -> bool:
        return precedence.goes_before_new_node(response)

    @property
    def may_be_cured(self) -> bool:
        return self.facts.release is not None

    @property
    def lacks(self) -> str | None:
        """No fault is taken for preexisting here."""
        snapshot = self.facts.snapshot
        for resource, each in snapshot.expectations.items():
            if each.counted is None or each.short:
                count = "an unknown number of" if each.counted is None else each.counted
                return f"it has {count} {expect.NOUNS[resource]}, and the policy expects {each.expected}"
        hardware = (
            fault
            for fault in queries.current_faults(snapshot)
            if fault.source != Source.DEVICE_PLUGIN and fault.kind != Kind.STUCK_UTILIZATION
        )
        fault = worst_fault(fault for fault in hardware if queries.severity(fault, snapshot) is not Severity.INFO)
        return f"it has {fault.title}" if fault else questions.cannot_test(snapshot)

    @property
    def _ready_by(self) -> datetime:
        new_nodes = self.facts.policy.new_nodes
        return (self.facts.status.started_at or self.facts.now) + span(new_nodes.ready_within if new_nodes else "0s")

    def wait_for_test(self, why: str) -> Wait:
        message = f"the node keeps its start-up taint: {why}"
        return Wait(reason=WaitReason.NEW_NODE, message=message, until=self._ready_by)

    def asks_for_person(self, wait: Wait) -> bool:
        # An alert would come and go if it stopped asking during each new try.
        first_test = wait.reason == WaitReason.CHECKS and self.facts.status.retest_at is None
        return not (first_test or wait.reason == WaitReason.PAUSED) and self.facts.now >= self._ready_by
