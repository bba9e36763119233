"""One repair in the middle of a decision: the view, the record, and the status worked out so far."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from gpumend.api.base import span
from gpumend.api.health import Answer
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, Outcome, Release, RemediationStatus, Step, Wait, Why
from gpumend.api.vocabulary import Action, Mode, OrderState, Phase, Rung, Severity
from gpumend.plan import triage
from gpumend.plan.budget import Urgency
from gpumend.plan.facts import Details, View

_DEFAULTS = PolicySpec()


class DetailsMissing(Exception):
    """The decision has come to a point where it needs the node's pods."""


@dataclass(frozen=True)
class Repair:
    view: View
    record: GpuRemediation
    status: RemediationStatus

    def but(self, **changes: Any) -> "Repair":
        return replace(self, status=self.status.but(**changes))

    def enter(self, phase: Phase, **changes: Any) -> "Repair":
        return self.but(phase=phase, waiting=None, **changes)

    def waits(self, wait: Wait) -> "Repair":
        return self.but(waiting=wait.but(since=self.waiting_since(wait.reason)))

    def wait(self, why: Why, message: str, until: datetime | None = None, *, person: bool = False) -> "Repair":
        return self.waits(Wait(reason=why, message=message, until=until, needs_person=person))

    def waiting_since(self, reason: str) -> datetime:
        stored = self.record.status.waiting
        return stored.since if stored and stored.since and stored.reason == reason else self.now

    def end(self, phase: Phase, reason: str, message: str, **changes: Any) -> "Repair":
        left = [pod for pod in self.status.evicted_pods if pod.state != "Evicting"]
        ending = {"evicted_pods": left, "plan": [], "drain": None, "checks": None, "finished_at": self.now, **changes}
        return self.enter(phase, reason=reason, message=message, **ending)

    def add_step(self, rung: Rung, outcome: Outcome, message: str = "", **fields: Any) -> "Repair":
        finished = None if outcome is Outcome.RUNNING else self.now
        step = Step(rung=rung, outcome=outcome, message=message, started_at=self.now, finished_at=finished, **fields)
        return self.but(steps=[*self.status.steps, step])

    def update_step(self, **changes: Any) -> "Repair":
        return self.but(steps=[*self.status.steps[:-1], self.status.steps[-1].but(**changes)])

    def finish_step(self, outcome: Outcome, message: str) -> "Repair":
        return self.update_step(outcome=outcome, message=message, finished_at=self.now) if self.running else self

    def new_id(self, purpose: str) -> str:
        return f"{purpose.lower()}-{self.record.metadata.uid[:8]}-{int(self.now.timestamp() * 1000):x}"

    @property
    def now(self) -> datetime:
        return self.view.now

    def after(self, duration: str) -> datetime:
        return self.now + span(duration)

    @property
    def policy(self) -> PolicySpec:
        """Default timers see a step through when its policy has been deleted."""
        return self.view.policy.spec if self.view.policy else _DEFAULTS

    @property
    def details(self) -> Details:
        if self.view.details is None:
            raise DetailsMissing
        return self.view.details

    @property
    def requested(self) -> bool:
        return self.record.spec.trigger == "Request"

    @property
    def unmet_request(self) -> Step | None:
        """The step that a person asked for, if it failed or was ruled out. That alone shows nothing wrong."""
        unmet = (step for step in self.status.steps if step.outcome in (Outcome.FAILED, Outcome.SKIPPED))
        return next(unmet, None) if self.requested else None

    @property
    def held(self) -> bool:
        return self.view.node is not None and self.view.node.hold is not None

    @property
    def running(self) -> Step | None:
        steps = self.status.steps
        return steps[-1] if steps and steps[-1].outcome is Outcome.RUNNING else None

    @property
    def was_quarantined(self) -> bool:
        return bool(self.status.steps) and self.status.steps[-1].rung is Rung.QUARANTINE

    @property
    def release(self) -> Release | None:
        """A request that has not been dealt with."""
        release = self.record.spec.release
        return release if release and release.id != self.status.handled_release else None

    @property
    def fence_id(self) -> str:
        """New with every stored status, and the same again after a crash."""
        return f"{self.record.metadata.uid}-{self.record.metadata.resource_version}"

    def answer(self, order_id: str | None) -> Answer | None:
        answer = self.view.health.status.order if self.view.health else None
        return answer if answer and answer.id == order_id else None

    @property
    def order_in_flight(self) -> bool:
        """A reset or reboot was started in this boot, and nothing more is known."""
        answer = self.view.health.status.order if self.view.health else None
        if answer is None or answer.state is not OrderState.STARTED or answer.action is Action.VERIFY:
            return False
        ordered_in = next((step.boot_id for step in self.status.steps if step.order_id == answer.id), None)
        return (answer.boot_id or ordered_in) == self.view.boot_id

    @cached_property
    def present(self) -> list[triage.Treatment]:
        return triage.treatments(self.view)

    @cached_property
    def news(self) -> list[triage.Treatment]:
        """Hardware faults that came after the recorded ones."""
        recorded = {fault.key for fault in self.status.faults}
        return [
            t
            for t in self.present
            if not (t.fault.key in recorded or t.stuck or t.mode is Mode.OBSERVE)
            and not triage.is_old_news(t.fault, self.view)
        ]

    @property
    def fault_remains(self) -> bool:
        current = {fault.key for fault in triage.current_faults(self.view)}
        return any(fault.key in current for fault in self.status.faults)

    @cached_property
    def treatments(self) -> list[triage.Treatment]:
        """For the recorded faults, by the policy as it is now."""
        latest = {fault.key: fault for fault in triage.current_faults(self.view)}
        found = [t for f in self.status.faults if (t := triage.treat(latest.get(f.key, f), self.policy, self.now))]
        return [t for t in found if t.mode is not Mode.OBSERVE] or ([] if self.requested else found)

    @property
    def mode(self) -> Mode:
        modes = [t.mode for t in self.treatments]
        if self.requested:
            modes.append(Mode.ENFORCE if self.policy.mode is Mode.ENFORCE else Mode.APPROVE)
        elif not self.status.faults:
            modes.append(self.policy.mode)
        return min(modes, key=lambda mode: mode.rank, default=Mode.OBSERVE)

    @property
    def ladder(self) -> tuple[Rung, ...]:
        ladders = [t.ladder for t in self.treatments]
        if self.requested:
            ladders.append(triage.default_ladder(self.record.spec.step, self.policy))
        # With no fault on record, nothing says which step is allowed.
        return triage.joint_ladder(ladders) if ladders else (Rung.QUARANTINE,)

    @property
    def gpus(self) -> list[str]:
        """The faulty GPUs. Empty means all."""
        addresses = [fault.pci for fault in self.status.faults]
        if self.requested:
            addresses += self.record.spec.gpus or [None]
        return [] if None in addresses else sorted({address for address in addresses if address})

    @property
    def urgency(self) -> Urgency:
        if self.treatments and not self.requested:
            if all(t.stuck or t.ladder[0] is Rung.RESTART_WORKLOAD for t in self.treatments):
                return Urgency.WORKLOAD
            if all(t.severity is Severity.DEGRADED for t in self.treatments):
                return Urgency.DEGRADED
        return Urgency.CRITICAL
