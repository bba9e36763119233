"""What a node's snapshot and one of its records say of that record, whatever its purpose."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Fault, Gpu, OrderResult
from gpumend.api.maintenance import GpuMaintenance
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, Outcome, Release, RemediationStatus, Step
from gpumend.api.vocabulary import OrderAction, OrderState
from gpumend.plan import isolation, remediations
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState
from gpumend.plan.steps import STEPS, StepType


class OnDemandStateNeeded(Exception):
    """The decision has come to a point where it needs the node's pods."""


@dataclass(frozen=True)
class RepairFacts:
    snapshot: NodeSnapshot
    record: GpuRemediation
    """As it is stored."""
    status: RemediationStatus
    """As far as this pass has worked it out."""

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
        began = remediations.began(fault, self.now, skew)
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
    def gpus(self) -> Sequence[Gpu]:
        """The node's GPUs, as its agent reports them."""
        return self.snapshot.health.status.gpus if self.snapshot.health else ()

    @property
    def held(self) -> bool:
        """Whether gpumend has taken out the node, or its card. A cordon for another record's card does not count."""
        node = self.snapshot.node
        if node is None:
            return False
        card = node.held_gpu
        if card and card.remediation == self.record.name:
            return True
        aside = isolation.set_aside(self.snapshot) if card else None
        return node.hold is not None and not (aside and node.hold.remediation == aside.remediation)

    @property
    def requested(self) -> bool:
        return self.record.spec.trigger == "Request"

    @property
    def current(self) -> GpuRemediation:
        """The record with the status of this pass."""
        return self.record.replace(status=self.status)

    @property
    def maintenance(self) -> GpuMaintenance | None:
        work = self.record.spec.planned
        return self.snapshot.maintenance_of(work) if work else None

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
        return remediations.was_quarantined(self.status)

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
