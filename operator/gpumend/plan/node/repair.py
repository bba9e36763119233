"""One repair in the middle of a decision: the view, the record, and the status worked out so far."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from gpumend.api.base import span
from gpumend.api.health import MAX_FAULTS, Fault, OrderResult
from gpumend.api.maintenance import GpuMaintenance, PlannedStep, PlannedWork
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, Outcome, Release, RemediationStatus, Step, Wait, WaitReason
from gpumend.api.vocabulary import CheckState, Mode, OrderAction, OrderState, Phase, Severity, Source, StepKind
from gpumend.plan import node_faults, queries, shared, triage
from gpumend.plan.budget import Urgency
from gpumend.plan.maintenance import questions
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState, shared_within
from gpumend.plan.steps import STEPS, Start, StepType
from gpumend.plan.transitions import check_transition

FAULTS_WITH_EVIDENCE = 16
"""Later faults are recorded without their evidence, so that a record always fits in etcd."""


class OnDemandStateNeeded(Exception):
    """The decision has come to a point where it needs the node's pods."""


def _bounded(fault: Fault, *, with_evidence: bool) -> Fault:
    evidence = [line[:500] for line in fault.evidence[:8]] if fault.evidence and with_evidence else None
    names = ("process", "source", "component", "device", "code", "check")
    short = {name: text[:253] for name in names if (text := getattr(fault, name))}
    return fault.replace(message=fault.message[:1000], evidence=evidence, **short)


@dataclass(frozen=True)
class Repair:
    """Immutable. Each method that changes the status returns a new Repair."""

    snapshot: NodeSnapshot
    record: GpuRemediation
    status: RemediationStatus

    # Changing the status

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

    def add_step(self, rung: StepKind, outcome: Outcome, message: str = "", **fields: Any) -> "Repair":
        finished = None if outcome is Outcome.RUNNING else self.now
        step = Step(rung=rung, outcome=outcome, message=message, started_at=self.now, finished_at=finished, **fields)
        return self.replace(steps=[*self.status.steps, step])

    def update_step(self, **changes: Any) -> "Repair":
        """Changes the last step."""
        return self.replace(steps=[*self.status.steps[:-1], self.status.steps[-1].replace(**changes)])

    def finish_step(self, outcome: Outcome, message: str) -> "Repair":
        """Gives the running step its outcome, if a step is running."""
        return self.update_step(outcome=outcome, message=message, finished_at=self.now) if self.running else self

    # Time and identity

    @property
    def now(self) -> datetime:
        return self.snapshot.now

    def after(self, duration: str) -> datetime:
        return self.now + span(duration)

    def waiting_since(self, reason: str) -> datetime:
        """When the stored wait began if it has this reason; or else now."""
        stored = self.record.status.waiting
        return stored.since if stored and stored.since and stored.reason == reason else self.now

    def began(self, fault: Fault) -> datetime:
        """When a fault began on the cluster's clock. One that is dated in the future began with this repair."""
        stored = self.status.clock_skew_seconds
        skew = self.snapshot.clock_skew if stored is None else timedelta(seconds=stored)
        began = queries.began(fault, self.now, skew)
        started = self.status.started_at or self.now
        return began if began <= self.now else started

    def new_id(self, purpose: str) -> str:
        return f"{purpose.lower()}-{self.record.metadata.uid[:8]}-{int(self.now.timestamp() * 1000):x}"

    @property
    def fence_id(self) -> str:
        """An id that is new with every stored status, and the same again after a crash."""
        return f"{self.record.metadata.uid}-{self.record.metadata.resource_version}"

    # The node and the request

    @property
    def policy(self) -> PolicySpec:
        return self.snapshot.policy_spec

    @property
    def details(self) -> OnDemandState:
        """The node's pods and locks. If they were not read, the decision is abandoned and made again with them."""
        if self.snapshot.details is None:
            raise OnDemandStateNeeded
        return self.snapshot.details

    @property
    def held(self) -> bool:
        """Whether gpumend has cordoned the node."""
        return self.snapshot.node is not None and self.snapshot.node.hold is not None

    @property
    def requested(self) -> bool:
        return self.record.spec.trigger == "Request"

    @property
    def planned(self) -> PlannedWork | None:
        """The planned work that this record is for. Once its node is quarantined, it is a repair like any other."""
        return None if self.was_quarantined else self.record.spec.planned

    @property
    def maintenance(self) -> GpuMaintenance | None:
        work = self.record.spec.planned
        return questions.maintenance_of(work, self.snapshot) if work else None

    @property
    def planned_rung(self) -> StepKind | None:
        """The rung that carries the planned work out. A test and a hold have none."""
        work = self.planned
        return StepKind(work.step) if work and work.step not in (PlannedStep.TEST, PlannedStep.HOLD) else None

    @property
    def request_is_open(self) -> bool:
        """Whether a person asked for a step, and the node has not passed its checks since."""
        return self.requested and not (self.status.recovery and self.status.recovery.cured is not None)

    @property
    def unmet_request(self) -> Step | None:
        """The step that a person asked for, if it failed or was ruled out. That alone shows nothing wrong."""
        unmet = (step for step in self.status.steps if step.outcome in (Outcome.FAILED, Outcome.SKIPPED))
        return next(unmet, None) if self.requested else None

    @property
    def release(self) -> Release | None:
        """The request to release the node, unless it has been dealt with."""
        release = self.record.spec.release
        return release if release and release.id != self.status.handled_release else None

    # Steps and orders

    @property
    def running(self) -> Step | None:
        """The step that has begun and has no outcome yet. It runs until its checks end."""
        steps = self.status.steps
        return steps[-1] if steps and steps[-1].outcome is Outcome.RUNNING else None

    @property
    def running_type(self) -> StepType | None:
        return STEPS[self.running.rung] if self.running else None

    @property
    def was_quarantined(self) -> bool:
        return bool(self.status.steps) and STEPS[self.status.steps[-1].rung].start is Start.HOLD

    def answer(self, order_id: str | None) -> OrderResult | None:
        """The agent's answer to this order, if it has given one."""
        answer = self.snapshot.health.status.order if self.snapshot.health else None
        return answer if answer and answer.id == order_id else None

    @property
    def order_in_flight(self) -> bool:
        """Whether a reset or reboot was started in this boot, and nothing more is known of it."""
        answer = self.snapshot.health.status.order if self.snapshot.health else None
        if answer is None or answer.state is not OrderState.STARTED or answer.action is OrderAction.VERIFY:
            return False
        ordered_in = next((step.boot_id for step in self.status.steps if step.order_id == answer.id), None)
        return (answer.boot_id or ordered_in) == self.snapshot.boot_id

    # Faults, and what the policy prescribes for them

    @cached_property
    def present(self) -> list[triage.FaultResponse]:
        """The node's current faults that call for action, recorded or not."""
        return queries.responses(self.snapshot)

    @cached_property
    def new_faults(self) -> list[triage.FaultResponse]:
        """Hardware faults that came after the recorded ones."""
        recorded = {fault.key for fault in self.status.faults}
        hardware = (t for t in self.present if not (t.stuck or t.withdrawn or t.mode is Mode.OBSERVE))
        return [
            t for t in hardware if t.fault.key not in recorded and not queries.needs_recheck(t.fault, self.snapshot)
        ]

    @property
    def fault_remains(self) -> bool:
        """Whether a recorded fault is still listed."""
        current = {fault.key for fault in queries.current_faults(self.snapshot)}
        return any(fault.key in current for fault in self.status.faults)

    @property
    def is_for_withdrawn_gpu(self) -> bool:
        return any(fault.source == Source.DEVICE_PLUGIN for fault in self.status.faults)

    @cached_property
    def responses(self) -> list[triage.FaultResponse]:
        """What the policy, as it is now, prescribes for the recorded faults."""
        latest = {fault.key: fault for fault in queries.current_faults(self.snapshot)}
        recorded = (latest.get(fault.key, fault) for fault in self.status.faults)
        found = [response for fault in recorded if (response := queries.response_to(fault, self.snapshot))]
        acted_on = [response for response in found if response.mode is not Mode.OBSERVE]
        return acted_on if acted_on or self.requested else found

    @property
    def mode(self) -> Mode:
        """The weakest mode among the faults. A request, or planned work, needs approval unless the policy enforces."""
        if self.planned:
            return Mode.ENFORCE if self.policy.mode is Mode.ENFORCE else Mode.APPROVE
        modes = [response.mode for response in self.responses]
        if self.requested:
            modes.append(Mode.ENFORCE if self.policy.mode is Mode.ENFORCE else Mode.APPROVE)
        elif not self.status.faults:
            modes.append(self.policy.mode)
        return min(modes, key=lambda mode: mode.rank, default=Mode.OBSERVE)

    @property
    def ladder(self) -> tuple[StepKind, ...]:
        """All the steps that this repair may take, weakest first."""
        if self.planned:
            return (self.planned_rung,) if self.planned_rung else ()
        if self.only_waits:
            own = (response.after_wait.ladder for response in self.awaited if not self.is_shared(response.fault))
            later = [ladder for ladder in own if ladder]
            return (StepKind.WAIT_FOR_RECOVERY, *(triage.joint_ladder(later) if later else ()))
        ladders = [response.ladder for response in self.needing_step if response.ladder]
        if self.request_is_open:
            ladders.append(triage.default_ladder(self.record.spec.step, self.policy))
        # With no fault on record, nothing says which step is allowed.
        return triage.joint_ladder(ladders) if ladders else (StepKind.QUARANTINE,)

    @property
    def gpus(self) -> list[str]:
        """The faulty GPUs. Empty means all, which is also what a fault of another component covers."""
        faults = [response.fault for response in self._in_hand] if self.only_waits else self.faults_for_step
        addresses = [fault.pci if fault.is_gpu else None for fault in faults]
        if self.request_is_open:
            addresses += self.record.spec.gpus or [None]
        return [] if None in addresses else sorted({address for address in addresses if address})

    @property
    def urgency(self) -> Urgency:
        if self.planned:
            return Urgency.PLANNED
        if self._in_hand and not self.request_is_open:
            if all(response.blames_workload for response in self._in_hand) and not self.only_waits:
                return Urgency.WORKLOAD
            if all(response.severity is Severity.DEGRADED for response in self._in_hand):
                return Urgency.DEGRADED
        return Urgency.CRITICAL

    # Faults that are waited out. They stand aside while another fault needs a step, and hold the node afterwards.

    def is_listed(self, fault: Fault) -> bool:
        """Whether some episode of a recorded fault is there, or its source cannot say that it has gone."""
        snapshot = self.snapshot
        if fault.source in node_faults.SOURCES:
            can_tell = snapshot.policy is not None and snapshot.policy.problem is None
            return not can_tell or any(other.id == fault.id for other in node_faults.listed(snapshot))
        # Also of an earlier boot: a probe has cleared its fault only when it has removed it.
        return snapshot.health is None or any(other.id == fault.id for other in snapshot.health.status.faults)

    @property
    def in_shared_incident(self) -> bool:
        """Whether the node is one of three or more that still have the same fault."""
        return not self.requested and bool(self.snapshot.shared_incidents & set(self.status.shared_incidents or ()))

    def is_shared(self, fault: Fault) -> bool:
        """Whether a fault is put down to a shared incident. A person's request overrules that."""
        if self.requested:
            return False
        incidents = {*(self.status.shared_incidents or ()), *self.snapshot.shared_incidents}
        return shared.may_be_shared(fault) and shared.incident_id(fault) in incidents

    def may_be_shared_until(self, fault: Fault) -> datetime | None:
        """Until when a cordoned node waits for others to show the same fault. None if it does not, or no longer."""
        if self.requested or not (self.status.cordoned_at and shared.may_be_shared(fault)):
            return None
        first = min(self.began(episode) for episode in self.status.faults if episode.id == fault.id)
        until = max(first, self.status.started_at or first) + shared_within(self.snapshot.policy)
        return until if until > self.now else None

    def _waited_in_vain(self, response: triage.FaultResponse) -> bool:
        """Whether a fault has a next remedy, and is known to have outlasted the wait for its recovery."""
        fault, since = response.fault, self.status.cordoned_at
        if since is None or not response.after_wait.ladder:
            return False
        checks = (self.snapshot.health.status.checks or ()) if self.snapshot.health else ()
        if any(check.name == fault.check and check.state is not CheckState.OK for check in checks):
            return False
        overdue = self.now >= max(since, self.began(fault)) + span(self.policy.timers.recovery)
        return overdue and any(other.key == fault.key for other in queries.current_faults(self.snapshot))

    def _is_awaited(self, response: triage.FaultResponse) -> bool:
        fault = response.fault
        if self.is_shared(fault) or (self.may_be_shared_until(fault) and self.is_listed(fault)):
            return True
        return response.waits_first and not self._waited_in_vain(response)

    @cached_property
    def _cured(self) -> set[tuple[str, datetime]]:
        return {fault.key for fault in (self.status.recovery and self.status.recovery.cured) or ()}

    @cached_property
    def awaited(self) -> list[triage.FaultResponse]:
        """The faults for which there is nothing to do now but to wait."""
        return [each for each in self.responses if each.fault.key not in self._cured and self._is_awaited(each)]

    @cached_property
    def faults_for_step(self) -> list[Fault]:
        """The recorded faults that are neither awaited nor cured."""
        aside = self._cured | {response.fault.key for response in self.awaited}
        return [fault for fault in self.status.faults if fault.key not in aside]

    @cached_property
    def needing_step(self) -> list[triage.FaultResponse]:
        """What the policy prescribes for those."""
        keys = {fault.key for fault in self.faults_for_step}
        return [response.after_wait for response in self.responses if response.fault.key in keys]

    @property
    def only_waits(self) -> bool:
        """Whether the step to take now is WaitForRecovery."""
        return bool(self.awaited) and not (self.needing_step or self.request_is_open or self.planned)

    @cached_property
    def drained_for(self) -> list[triage.FaultResponse]:
        """The awaited faults that pods must leave for."""

        def evicts(fault: Fault) -> bool:
            spared = fault.source == Source.EXPECT or self.is_shared(fault) or self.may_be_shared_until(fault)
            return not spared and self.is_listed(fault)

        return [response for response in self.awaited if evicts(response.fault)]

    @property
    def _in_hand(self) -> list[triage.FaultResponse]:
        """The faults that the current step is for."""
        return (self.drained_for or self.awaited) if self.only_waits else self.needing_step
