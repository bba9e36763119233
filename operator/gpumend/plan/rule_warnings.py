"""Finds the rules of a policy that do less than they say: their steps are ignored, or an earlier rule hides them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.policy import Match, PolicySpec, Rule
from gpumend.api.vocabulary import Component, Severity, StepKind
from gpumend.plan import triage
from gpumend.plan.whole_node_faults import Example, examples

_MOST_NAMED = 3


@dataclass(frozen=True)
class _TriedRule:
    """A rule, and the whole-node faults that it matches once they are old and frequent enough."""

    rule: Rule
    name: str
    faults: frozenset[Example]
    matches_no_others: bool
    """It lists codes, and all are those of whole-node faults."""


def rule_warnings(spec: PolicySpec) -> tuple[str, ...]:
    """Sentences that name a rule and say how to mend it. They are about the faults that gpumend itself raises."""
    faults = examples(spec) if spec.rules else {}
    rules = [_tried(index, rule, faults) for index, rule in enumerate(spec.rules)]
    return tuple(
        warning for index, rule in enumerate(rules) for warning in _warnings(rule, rules[:index], rules[index + 1 :])
    )


def _tried(index: int, rule: Rule, faults: dict[Example, Fault]) -> _TriedRule:
    codes = set(rule.match.codes or ())
    return _TriedRule(
        rule,
        f"rules[{index}]" + (f" ({rule.name})" if rule.name else ""),
        frozenset(example for example, fault in faults.items() if triage.selects(rule.match, fault)),
        matches_no_others=bool(codes) and codes <= {example.code for example in faults},
    )


def _warnings(tried: _TriedRule, earlier: Sequence[_TriedRule], later: Sequence[_TriedRule]) -> Iterator[str]:
    rule, name, components = tried.rule, tried.name, tried.rule.match.components
    for other in earlier:
        if hidden := _hidden_faults(other, tried):
            yield f"{other.name} hides {name}: it takes {hidden} that {name} matches. Put {name} first."
            return
    if not rule.steps:
        return
    if rule.severity is Severity.INFO:
        yield f"The steps of {name} are ignored, because its severity is Info. Remove one or the other."
        return
    for source in triage.SOURCES_WITH_FIXED_STEPS:
        if source in (rule.match.sources or ()):
            yield f"The steps of {name} are ignored for the source {source}, whose steps are fixed. Remove that source."
    if not components:
        yield from _without_component(tried, earlier, later)
    elif StepKind.RESET_GPU in rule.steps and not set(components) & set(triage.RESET_REACHES):
        yield f"The step ResetGPU of {name} is ignored, because it reaches none of its components. Remove that step."


def _without_component(tried: _TriedRule, earlier: Sequence[_TriedRule], later: Sequence[_TriedRule]) -> Iterator[str]:
    """The warnings for a rule that has steps and names no component."""
    taken = (other.faults for other in earlier if _matches_as_soon(other.rule.match, tried.rule.match))
    ignored = tried.faults.difference(*taken)
    if ignored:
        yield (
            f"The steps of {tried.name} are ignored for {_named(ignored)}, because it names no component."
            " Add match.components."
        )
    for other in later:
        both = ignored & other.faults
        if both and other.rule.match.components and other.rule.steps and not _hidden_faults(tried, other):
            yield (
                f"{tried.name} hides {other.name} for {_named(both)}, so the steps of neither apply."
                f" Put {other.name} first."
            )
            return  # One for each rule keeps the status small.


def _matches_as_soon(first: Match, second: Match) -> bool:
    return first.min_count <= second.min_count and span(first.min_duration) <= span(second.min_duration)


def _hidden_faults(earlier: _TriedRule, later: _TriedRule) -> str | None:
    """Words for the faults that the earlier rule takes from the later one, if those are all, or all above Info."""
    first, second = earlier.rule.match, later.rule.match
    if not _matches_as_soon(first, second):
        return None
    if later.matches_no_others:
        if later.faults and later.faults <= earlier.faults:
            return "every fault"
        serious = {example for example in later.faults if example.severity is not Severity.INFO}
        return "every fault above Info" if serious and serious <= earlier.faults else None
    if not _includes(first, second):
        return None
    return "every fault above Info" if triage.takes_info(second) and not triage.takes_info(first) else "every fault"


def _includes(wide: Match, narrow: Match) -> bool:
    """Whether each list of the first match is empty, or holds all of the second's."""
    if narrow.xids and not narrow.components:
        narrow = narrow.replace(components=[Component.GPU])
    pairs = (
        (getattr(wide, name), getattr(narrow, name)) for name in ("kinds", "xids", "components", "sources", "codes")
    )
    return all(not allowed or (asked and set(asked) <= set(allowed)) for allowed, asked in pairs)


def _named(faults: frozenset[Example]) -> str:
    worst_first = sorted(faults, key=lambda example: (-example.severity.rank, example))
    names = list(dict.fromkeys(f"{example.code} ({example.component})" for example in worst_first))
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
