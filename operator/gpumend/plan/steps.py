"""The table of repair steps: what each covers, how it starts, how it ends, and what limits it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from gpumend.api.policy import Limits, PolicySpec, Timers
from gpumend.api.vocabulary import OrderAction, StepKind

ATTEMPTS = 3
"""How many tries of one step may come to nothing before it is given up. Arbitrary."""


class Scope(Enum):
    """What a step covers, and so which pods must leave before it starts."""

    FAULTY_GPUS = auto()
    RESET_GROUP = auto()
    """The faulty GPUs, and those that can only be reset together with them."""
    NODE = auto()


class Start(Enum):
    """What sets a step off once the pods in its scope are gone."""

    WAIT = auto()
    """Nothing: the cause is dealt with elsewhere, or passes."""
    EVICTION = auto()
    """Nothing more: the eviction was the step."""
    ORDER = auto()
    """An order to the node's agent."""
    EXTERNAL_OBJECT = auto()
    """An object made from the policy's remediation template."""
    NODE_DELETION = auto()
    HOLD = auto()
    """Nothing: the node stays cordoned."""


class End(Enum):
    """What shows that a step is over. The checks come next, unless the Node is gone or a person is awaited."""

    FAULT_GONE = auto()
    PODS_GONE = auto()
    ORDER_ANSWERED = auto()
    NEW_BOOT = auto()
    OBJECT_REPORTS = auto()
    NODE_GONE = auto()
    RELEASE = auto()


@dataclass(frozen=True)
class StepType:
    scope: Scope
    start: Start
    end: End
    action: OrderAction | None = None
    """What the agent is ordered to do."""
    timeout: Callable[[Timers], str] | None = None
    """How long it may take."""
    limit: Callable[[Limits], tuple[int, str]] | None = None
    """How often it may run on one machine, and within what period."""
    by_default: Callable[[PolicySpec], bool] = lambda _: True
    """Whether a policy without a rule climbs to it."""
    needs_pods_dead: bool = False
    """A pod that cannot die rules it out."""
    needs_driver_free: bool = False
    """Monitors that keep the GPU open must be stopped first."""

    @property
    def repairs_hardware(self) -> bool:
        return self.start not in (Start.WAIT, Start.EVICTION, Start.HOLD)


STEPS = {
    StepKind.WAIT_FOR_RECOVERY: StepType(Scope.FAULTY_GPUS, Start.WAIT, End.FAULT_GONE),
    StepKind.RESTART_WORKLOAD: StepType(Scope.FAULTY_GPUS, Start.EVICTION, End.PODS_GONE, needs_pods_dead=True),
    StepKind.RESET_GPU: StepType(
        Scope.RESET_GROUP,
        Start.ORDER,
        End.ORDER_ANSWERED,
        action=OrderAction.RESET_GPU,
        timeout=lambda timers: timers.reset,
        limit=lambda limits: (limits.resets, limits.resets_within),
        needs_pods_dead=True,
        needs_driver_free=True,
    ),
    StepKind.REBOOT_NODE: StepType(
        Scope.NODE,
        Start.ORDER,
        End.NEW_BOOT,
        action=OrderAction.REBOOT_NODE,
        timeout=lambda timers: timers.reboot,
        limit=lambda limits: (limits.reboots, limits.reboots_within),
    ),
    StepKind.EXTERNAL: StepType(
        Scope.NODE,
        Start.EXTERNAL_OBJECT,
        End.OBJECT_REPORTS,
        timeout=lambda timers: timers.external,
        limit=lambda limits: (limits.reboots, limits.reboots_within),
        by_default=lambda policy: policy.escalation.external is not None,
    ),
    StepKind.REPLACE_NODE: StepType(
        Scope.NODE,
        Start.NODE_DELETION,
        End.NODE_GONE,
        timeout=lambda timers: timers.external,
        # A Node that comes back with the same GPUs was not replaced, and will not be the next time.
        limit=lambda limits: (1, limits.reboots_within),
        by_default=lambda policy: policy.escalation.replace_node,
    ),
    StepKind.QUARANTINE: StepType(Scope.FAULTY_GPUS, Start.HOLD, End.RELEASE),
}

ORDERED = {kind: step.action for kind, step in STEPS.items() if step.action}
"""The steps that the agent carries out, with the action that it is ordered to take."""
