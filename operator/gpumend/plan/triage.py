"""What a policy prescribes for one fault: its severity, its mode and its ladder of steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.policy import Match, PolicySpec, Rule
from gpumend.api.vocabulary import Component, Kind, Mode, Remedy, Severity, Source, StepKind
from gpumend.plan.steps import STEPS, Start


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
    def blames_workload(self) -> bool:
        """Restarting the workload is expected to cure it, so the hardware is not in doubt yet."""
        return self.stuck or (bool(self.ladder) and STEPS[self.ladder[0]].start is Start.EVICTION)


def default_ladder(start: StepKind, spec: PolicySpec) -> tuple[StepKind, ...]:
    """`start`, then every stronger step that the policy has switched on."""
    stronger = (rung for rung, step in STEPS.items() if rung.rank > start.rank and step.by_default(spec))
    return (start, *stronger)


def _matches(match: Match, fault: Fault, now: datetime) -> bool:
    # A catch-all rule must not hand tenants a way to drain nodes with Xids that they can raise at will.
    if fault.severity is Severity.INFO and not (match.kinds or match.xids):
        return False
    return (
        (not match.kinds or fault.kind in match.kinds)
        and (not match.xids or fault.xid in match.xids)
        and fault.count >= match.min_count
        and (not span(match.min_duration) or now - fault.first_seen >= span(match.min_duration))
    )


def _rule_for(fault: Fault, spec: PolicySpec, now: datetime) -> Rule | None:
    rule = next((rule for rule in spec.rules if _matches(rule.match, fault, now)), None)
    of_gpus = fault.is_gpu or fault.component == Component.NVSWITCH
    if rule is None or (of_gpus and fault.source != Source.DEVICE_PLUGIN):
        return rule
    # A rule that was written for GPUs can hold other faults back, but not make more of them.
    lowered = rule.severity if rule.severity and rule.severity.rank < fault.severity.rank else None
    return rule.replace(steps=[] if rule.steps == [] else None, severity=lowered)


def severity_of(fault: Fault, spec: PolicySpec, now: datetime) -> Severity:
    """The fault's severity under the policy's rules. `now` is on the clock that dated the fault."""
    rule = _rule_for(fault, spec, now)
    if rule and rule.severity:
        return rule.severity
    promoted = rule and rule.steps and fault.severity is Severity.INFO
    return Severity.CRITICAL if promoted else fault.severity


def choose_response(fault: Fault, spec: PolicySpec, now: datetime) -> FaultResponse | None:
    """What to do about a fault, or None if it is only reported. `now` is on the clock that dated the fault."""
    rule = _rule_for(fault, spec, now)
    steps = rule.steps if rule else None
    severity = severity_of(fault, spec, now)
    mode = (rule.mode if rule else None) or spec.mode
    if severity is Severity.INFO or steps == []:
        return None
    if fault.source == Source.DEVICE_PLUGIN:
        return FaultResponse(fault, (), severity, mode)
    if steps:
        return FaultResponse(
            fault, tuple(r for r in StepKind if r in steps or r is StepKind.QUARANTINE), severity, mode
        )
    if fault.remedy is Remedy.NONE:
        return None
    return FaultResponse(fault, default_ladder(StepKind(fault.remedy), spec), severity, mode)


def joint_ladder(ladders: Sequence[tuple[StepKind, ...]]) -> tuple[StepKind, ...]:
    """One ladder for several faults.

    It starts as high as any fault needs. Above that, a rule that forbids a step for one fault forbids it for all.
    """
    start = max((ladder[0] for ladder in ladders), key=lambda rung: rung.rank)
    above = (rung for rung in StepKind if rung.rank > start.rank and all(rung in ladder for ladder in ladders))
    return (start, *above)
