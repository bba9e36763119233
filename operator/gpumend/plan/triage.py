"""What a policy prescribes for one fault: its severity, its mode and its ladder of steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.policy import Match, PolicySpec, Rule
from gpumend.api.vocabulary import NODE_SOURCES, CheckName, Component, Kind, Mode, Remedy, Severity, Source, StepKind
from gpumend.api.whole_node import CORE_KERNEL_CODES
from gpumend.plan import signals
from gpumend.plan.steps import STEPS, Start

GPU_CHECKS = (None, CheckName.KERNEL_LOG, CheckName.NVML)
"""The checks that raise core GPU faults. A drill and another probe name no check."""
SOURCES_WITH_FIXED_STEPS = (Source.DEVICE_PLUGIN, Source.EXPECT)
"""No rule changes the steps for these faults."""
RESET_REACHES = (Component.GPU, Component.NVSWITCH)


@dataclass(frozen=True)
class FaultResponse:
    """A fault that calls for action, and what the policy allows for it."""

    fault: Fault
    ladder: tuple[StepKind, ...]
    """The steps to try, weakest first. Empty for a withdrawn GPU, which takes no node out of service."""
    severity: Severity
    mode: Mode

    @property
    def stuck(self) -> bool:
        return self.fault.kind == Kind.STUCK_UTILIZATION

    @property
    def withdrawn(self) -> bool:
        return self.fault.source == Source.DEVICE_PLUGIN

    @property
    def waits_first(self) -> bool:
        """Whether its first step is to wait for recovery."""
        return bool(self.ladder) and STEPS[self.ladder[0]].start is Start.WAIT

    @property
    def after_wait(self) -> "FaultResponse":
        """The same without the wait for recovery. Its ladder is empty if nothing follows the wait."""
        return replace(self, ladder=self.ladder[1:]) if self.waits_first else self

    @property
    def blames_workload(self) -> bool:
        """Restarting the workload is expected to cure it, so the hardware is not in doubt yet."""
        return self.stuck or (bool(self.ladder) and STEPS[self.ladder[0]].start is Start.EVICTION)


def default_ladder(start: StepKind, spec: PolicySpec) -> tuple[StepKind, ...]:
    """`start`, then every stronger step that the policy has switched on."""
    stronger = (kind for kind, step in STEPS.items() if kind.rank > start.rank and step.by_default(spec))
    return (start, *stronger)


def is_whole_node(fault: Fault) -> bool:
    """Whether a rule must name the fault's component to give it steps or to raise its severity.

    The others are core GPU faults: an Xid, an SXid, a kernel line with one of CORE_KERNEL_CODES, or what the nvml
    check, a drill or another probe finds in a GPU. But a slowdown, or a fault that waits for recovery, is never one.
    """
    of_gpus = fault.is_gpu or (fault.component == Component.NVSWITCH and fault.sxid is not None)
    named_line = fault.source == Source.KERNEL_LOG and fault.code and fault.xid is None and fault.sxid is None
    return (
        not of_gpus
        or (bool(named_line) and fault.code not in CORE_KERNEL_CODES)
        or fault.kind == Kind.SLOWDOWN
        or fault.remedy is Remedy.WAIT_FOR_RECOVERY
        or fault.source in NODE_SOURCES
        or fault.check not in GPU_CHECKS
    )


def takes_info(match: Match) -> bool:
    """Whether Info faults can match. A catch-all rule must not let tenants drain nodes with Xids raised at will."""
    return bool(match.kinds or match.xids or match.codes)


def selects(match: Match, fault: Fault) -> bool:
    """Whether the fault matches, once it is old and frequent enough."""
    return (
        (fault.severity is not Severity.INFO or takes_info(match))
        and (not match.kinds or fault.kind in match.kinds)
        and (not match.xids or fault.xid in match.xids)
        and (not match.components or (fault.component or Component.GPU) in match.components)
        and (not match.sources or fault.source in match.sources)
        and (not match.codes or fault.code in match.codes)
    )


def _matches(match: Match, fault: Fault, now: datetime) -> bool:
    return (
        selects(match, fault)
        and fault.count >= match.min_count
        and (not span(match.min_duration) or now - fault.first_seen >= span(match.min_duration))
    )


def _rule_for(fault: Fault, spec: PolicySpec, now: datetime) -> Rule | None:
    rule = next((rule for rule in spec.rules if _matches(rule.match, fault, now)), None)
    if rule is None:
        return None
    if fault.source not in SOURCES_WITH_FIXED_STEPS and (rule.match.components or not is_whole_node(fault)):
        return rule
    # Such a rule can hold the fault back, but cannot make more of it.
    lowered = rule.severity if rule.severity and rule.severity.rank < fault.severity.rank else None
    return rule.replace(steps=[] if rule.steps == [] else None, severity=lowered)


def severity_of(fault: Fault, spec: PolicySpec, now: datetime) -> Severity:
    """The fault's severity under the policy's rules. `now` is on the clock that dated the fault."""
    rule = _rule_for(fault, spec, now)
    if rule and rule.severity:
        return rule.severity
    promoted = rule and rule.steps and fault.severity is Severity.INFO
    return Severity.CRITICAL if promoted else fault.severity


def _ladder_of_rule(steps: list[StepKind]) -> tuple[StepKind, ...]:
    if steps == [StepKind.WAIT_FOR_RECOVERY]:
        return (StepKind.WAIT_FOR_RECOVERY,)
    return tuple(step for step in StepKind if step in steps or step is StepKind.QUARANTINE)


def _ladder_of_remedy(fault: Fault, spec: PolicySpec) -> tuple[StepKind, ...]:
    if fault.remedy is not Remedy.WAIT_FOR_RECOVERY:
        return default_ladder(StepKind(fault.remedy), spec)
    if fault.then in (None, Remedy.NONE, Remedy.WAIT_FOR_RECOVERY):
        return (StepKind.WAIT_FOR_RECOVERY,)
    return (StepKind.WAIT_FOR_RECOVERY, *default_ladder(StepKind(str(fault.then)), spec))


def reset_reaches(fault: Fault) -> bool:
    """Whether a GPU reset touches the faulty part."""
    return fault.component in (None, *RESET_REACHES)


def _for_component(ladder: tuple[StepKind, ...], fault: Fault) -> tuple[StepKind, ...]:
    """The ladder without a GPU reset, if the fault is in a part that no GPU reset touches."""
    return tuple(step for step in ladder if step is not StepKind.RESET_GPU or reset_reaches(fault))


def _mode_of(fault: Fault, rule: Rule | None, spec: PolicySpec) -> Mode:
    mode, signal = (rule.mode if rule else None) or spec.mode, signals.signal_of(fault, spec)
    return Mode.APPROVE if mode is Mode.ENFORCE and signal and signal.needs_approval else mode


def choose_response(fault: Fault, spec: PolicySpec, now: datetime) -> FaultResponse | None:
    """What to do about a fault, or None if it is only reported. `now` is on the clock that dated the fault."""
    rule = _rule_for(fault, spec, now)
    steps = rule.steps if rule else None
    severity = severity_of(fault, spec, now)
    mode = _mode_of(fault, rule, spec)
    if severity is Severity.INFO or steps == [] or fault.preexisting:
        return None
    if fault.source == Source.DEVICE_PLUGIN:
        return FaultResponse(fault, (), severity, mode)
    if not steps and fault.remedy is Remedy.NONE:
        return None
    ladder = _ladder_of_rule(steps) if steps else _ladder_of_remedy(fault, spec)
    return FaultResponse(fault, _for_component(ladder, fault), severity, mode)


def joint_ladder(ladders: Sequence[tuple[StepKind, ...]]) -> tuple[StepKind, ...]:
    """One ladder for several faults.

    It starts as high as any fault needs. Above that, a rule that forbids a step for one fault forbids it for all.
    """
    start = max((ladder[0] for ladder in ladders), key=lambda step: step.rank)
    above = (step for step in StepKind if step.rank > start.rank and all(step in ladder for ladder in ladders))
    return (start, *above)
