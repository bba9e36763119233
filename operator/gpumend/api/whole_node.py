"""The parts of a policy that look beyond the GPUs: what a node must have, what others say of it, and shared faults."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from gpumend.api import keys
from gpumend.api.base import Duration, Model, Time, cel
from gpumend.api.nodes import CORDON_TAINT
from gpumend.api.vocabulary import Remedy, Severity

_Key = Annotated[str, Field(min_length=1, max_length=317)]
_Value = Annotated[str, Field(max_length=63)]

CORE_KERNEL_CODES = (
    *("bus", "discovery", "firmware", "heartbeat", "marked", "rate-limit", "rpc", "uvm", "watchdog"),
    *("hung-task", "soft-lockup", "task-dump"),
)
"""A kernel line with any other code is a whole-node fault. Stored policies rely on this list, so it never changes."""


class Expect(Model):
    gpus: Annotated[int, Field(ge=1)] | None = None
    """Physical GPUs that each node must have."""
    rdma_ports: Annotated[int, Field(ge=1)] | None = None
    """RDMA ports that each node must have, active or switched off. Only the agent can count them."""


class ConditionSignal(Model):
    type: _Key
    """The type of a Node condition."""
    status: Literal["True", "False", "Unknown"] = "True"
    """The status that means trouble."""
    reason: _Key | None = None
    """Only with this reason."""


class LabelSignal(Model):
    key: _Key
    """A Node label."""
    value: _Value | None = None
    """Only with this value."""


class TaintSignal(Model):
    key: _Key
    """The key of a Node taint."""
    value: _Value | None = None
    """Only with this value."""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None
    """Only with this effect."""


class NodeSignal(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (
                "[has(self.condition), has(self.label), has(self.taint)].exists_one(given, given)",
                "exactly one of condition, label and taint is required",
            ),
            (
                "!has(self.condition) || self.condition.type != 'GpuHealthy'",
                "gpumend sets GpuHealthy itself, so the node would never return",
            ),
            (
                f"!has(self.taint) || !(self.taint.key in ['{keys.TAINT}', '{CORDON_TAINT}'])",
                "gpumend's own cordon sets this taint, so the node would never return",
            ),
            ("!has(self.leadTime) || !has(self.condition)", "leadTime needs a label or a taint, whose value is a time"),
            (
                "!(has(self.evict) || has(self.untilReboot)) || self.remedy == 'WaitForRecovery'",
                "evict and untilReboot need the remedy WaitForRecovery",
            ),
        )
    )
    name: Annotated[str, Field(min_length=1, max_length=63)]
    """The code of the fault that it raises."""
    condition: ConditionSignal | None = None
    """A Node condition."""
    label: LabelSignal | None = None
    """A Node label."""
    taint: TaintSignal | None = None
    """A Node taint."""
    severity: Severity = Severity.DEGRADED
    """Critical evicts GPU pods at once. Degraded lets them finish. Info only reports."""
    remedy: Remedy = Remedy.WAIT_FOR_RECOVERY
    """The step to start at. WaitForRecovery returns the node when the signal has gone."""
    lead_time: Duration | None = None
    """The value is a Unix time in seconds, and the signal counts from this long before it until a day after.
    For GKE's scheduled-maintenance-time it is by default an hour, plus `drain.degradedFinishWithin` unless Critical."""
    evict: bool | None = None
    """With false, the node is only cordoned while it waits. That is the default for the notices of AKS, EKS and OKE,
    which can come days ahead, unless they are Critical."""
    until_reboot: bool | None = None
    """The node stays held after the signal has gone, until it reboots or is released. The default for OKE's notice."""
    needs_approval: bool | None = None
    """Its steps wait for approval even in mode Enforce."""

    @property
    def key(self) -> str:
        """The condition's type, or the key of the label or taint."""
        keyed = self.label or self.taint
        return self.condition.type if self.condition else keyed.key if keyed else ""


class SharedIncident(Model):
    id: str
    """The component and the kind of fault, such as NIC/LinkError. It is the same in every policy and record."""
    domain: str | None = None
    """The rack or the switch that its nodes share, such as `switch leaf-3`. Absent if no label names one."""
    since: Time
    """When the first of these faults began."""
    nodes: int
    """Nodes that have the fault, under any policy."""
    members: list[str] = []
    """The first 50 of them."""
    message: str = ""
    """The same for a person."""
    handled: bool | None = None
    """It needs nobody: one or two NVLinks failed and their GPUs are repaired, or the GPUs only need a check."""

    @property
    def name(self) -> str:
        """Unique among the incidents that go on."""
        return f"{self.id} in {self.domain}" if self.domain else self.id

    def may_include(self, node: str) -> bool:
        """Whether a node that has this fault waits with the others, or may be one of those that are not named."""
        return not self.handled and (node in self.members or self.nodes > len(self.members))


class PoolShortfall(Model):
    resource: str
    """The field of `expect`: gpus or rdmaPorts."""
    expected: int
    """Its value."""
    nodes: int
    """Nodes that have fewer."""
    members: list[str] = []
    """The first 50 of them."""
    message: str = ""
    """The same for a person."""
