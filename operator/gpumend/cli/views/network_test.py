"""The pairs of a network test, and their speeds."""

from gpumend.api.network_test import NetworkTestStatus, Pair, PairOutcome
from gpumend.cli.views.screen import BAD, GOOD, WARN, Part, Screen

MOST = 20
_STYLES = {PairOutcome.PASSED: GOOD, PairOutcome.SLOW: BAD, PairOutcome.FAILED: BAD}


def _row(pair: Pair) -> list[Part]:
    speed = "-" if pair.speed is None else f"{pair.speed:g}"
    outcome = f"{pair.outcome}: {pair.message}" if pair.message else pair.outcome
    return [*pair.nodes, speed, (outcome, _STYLES.get(pair.outcome, WARN))]


def render(test: NetworkTestStatus, screen: Screen, *, everything: bool) -> None:
    """The pairs that did not pass come first, and then the others from the slowest on."""
    pairs = sorted(test.pairs, key=lambda pair: (pair.outcome is PairOutcome.PASSED, pair.is_open, pair.speed or 0))
    if shown := pairs[: None if everything else MOST]:
        screen.heading(f"Pairs ({len(pairs):,})")
        screen.table(("NODE", "WITH", "SPEED", "RESULT"), map(_row, shown))
        screen.more(pairs, shown)
    if sum(pair.speed is not None for pair in pairs) == 1 and pairs[-1].outcome is PairOutcome.PASSED:
        screen.say(("Only one pair has a speed, so nothing shows whether it is slow.", WARN), indent=2)
