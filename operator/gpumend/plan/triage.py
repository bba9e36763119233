"""Which faults count, and what the policy prescribes for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.policy import Match, PolicySpec
from gpumend.api.vocabulary import Kind, Mode, Phase, Remedy, Rung, Severity, Source
from gpumend.plan.facts import Presence, View


@dataclass(frozen=True)
class Treatment:
    fault: Fault
    ladder: tuple[Rung, ...]
    severity: Severity
    mode: Mode

    @property
    def stuck(self) -> bool:
        return self.fault.kind == Kind.STUCK_UTILIZATION


def default_ladder(start: Rung, spec: PolicySpec) -> tuple[Rung, ...]:
    opted_in = {Rung.EXTERNAL: spec.escalation.external is not None, Rung.REPLACE_NODE: spec.escalation.replace_node}
    return tuple(rung for rung in Rung if rung is start or (rung.rank > start.rank and opted_in.get(rung, True)))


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


def treat(fault: Fault, spec: PolicySpec, now: datetime) -> Treatment | None:
    """None for a fault that is only reported."""
    rule = next((rule for rule in spec.rules if _matches(rule.match, fault, now)), None)
    steps = rule.steps if rule else None
    promoted = Severity.CRITICAL if steps and fault.severity is Severity.INFO else fault.severity
    severity = (rule.severity if rule else None) or promoted
    if severity is Severity.INFO or steps == [] or (steps is None and fault.remedy is Remedy.NONE):
        return None
    if steps:
        ladder = tuple(rung for rung in Rung if rung in steps or rung is Rung.QUARANTINE)
    else:
        ladder = default_ladder(Rung(fault.remedy), spec)
    return Treatment(fault, ladder, severity, (rule.mode if rule else None) or spec.mode)


def joint_ladder(ladders: Sequence[tuple[Rung, ...]]) -> tuple[Rung, ...]:
    """Starts as high as any fault needs. Above that, a rule that forbids a rung for one fault forbids it for all."""
    start = max((ladder[0] for ladder in ladders), key=lambda rung: rung.rank)
    above = (rung for rung in Rung if rung.rank > start.rank and all(rung in ladder for ladder in ladders))
    return (start, *above)


def current_faults(view: View) -> list[Fault]:
    """Those of the Node's current boot that no repair has answered."""
    if view.health is None or not view.health.status.faults:
        return []
    status = view.health.status
    answered = {fault.key for record in view.records if record.status.answered for fault in record.status.faults}
    return [
        f
        for f in status.faults
        if (f.boot_id or status.boot_id or view.boot_id) == view.boot_id and f.key not in answered
    ]


def observed(view: View) -> set[tuple[str, datetime]]:
    return {f.key for record in view.records if record.status.phase is Phase.OBSERVED for f in record.status.faults}


def treatments(view: View) -> list[Treatment]:
    """What there is to act on; or else, what there is to record in Observe."""
    if view.policy is None or view.node is None:
        return []
    found = [t for fault in current_faults(view) if (t := treat(fault, view.policy.spec, view.now))]
    seen = observed(view) if found else set()
    return [t for t in found if t.mode is not Mode.OBSERVE] or [t for t in found if t.fault.key not in seen]


def is_old_news(fault: Fault, view: View) -> bool:
    """It counts only if the GPU fails its check now."""
    if fault.source == Source.PROBE or fault.kind == Kind.STUCK_UTILIZATION:
        return False  # These are listed only while they last, which is that check.
    if fault.stale or fault.key in observed(view):
        return True
    # Where no agent has ever run nothing could check, so a fault that someone wrote is taken at its word.
    since = view.policy.acting_since if view.policy else None
    return view.agent is not Presence.NEVER and since is not None and fault.first_seen < since


def worst(faults: Iterable[Fault]) -> Fault | None:
    return min(faults, key=lambda f: (-f.severity.rank, -f.remedy.rank, f.first_seen, f.id), default=None)


def next_rule_change(view: View) -> datetime | None:
    """When a fault grows old enough for a rule."""
    rules = view.policy.spec.rules if view.policy else []
    times = (fault.first_seen + span(rule.match.min_duration) for rule in rules for fault in current_faults(view))
    return min((time for time in times if time > view.now), default=None)
