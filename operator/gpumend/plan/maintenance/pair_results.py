"""What the runs of a network test say: which pairs are slow, which nodes are bad, and which switches."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from gpumend.api.network_test import Pair, PairOutcome
from gpumend.plan.maintenance.batches import Candidate
from gpumend.plan.shared import LEAST_NODES

SLOW_BELOW = 0.8
"""The share of the usual speed under which a pair is slow. It is the load test's margin."""
GOOD_PARTNERS = 2
"""A node is bad when it has failed with this many nodes that passed with others."""


def kind_of(node: Candidate) -> Hashable:
    """Nodes of one kind run the same Job on the same GPUs, so their speeds can be compared."""
    return node.pool, node.hardware, bool(node.location.rack)


def usual_speeds(measured: Iterable[tuple[Candidate, float | None]]) -> dict[Hashable, float]:
    """By kind, the upper quartile. Unlike the median, it stays put when one bad node is in half of the runs."""
    speeds = defaultdict(list)
    for node, speed in measured:
        if speed is not None:
            speeds[kind_of(node)].append(speed)
    return {kind: sorted(each)[math.ceil(0.75 * (len(each) - 1))] for kind, each in speeds.items()}


def missing_comparisons(pairs: Iterable[Pair], nodes: Mapping[str, Candidate]) -> set[str]:
    """Where two runs that share a node are all there is of a kind: the other two nodes, which should run together.

    If the shared node is slow, so is every speed so far.
    """
    of_kind = defaultdict(list)
    for pair in (pair for pair in pairs if not pair.is_open and pair.nodes[0] in nodes):
        of_kind[kind_of(nodes[pair.nodes[0]])].append(pair)
    both = (each for each in of_kind.values() if len(each) == 2 and all(pair.speed is not None for pair in each))
    ends = ({*first.nodes} ^ {*second.nodes} for first, second in both)
    return {name for names in ends if len(names) == 2 for name in names}


def graded(pair: Pair, usual: float | None) -> Pair:
    """A pair that ran to its end, as Passed or Slow."""
    if pair.speed is None or usual is None:
        return pair
    outcome = PairOutcome.SLOW if pair.speed < SLOW_BELOW * usual else PairOutcome.PASSED
    return pair if outcome is pair.outcome else pair.replace(outcome=outcome)


@dataclass(frozen=True)
class Results:
    passed: set[str]
    """The nodes of the pairs that passed."""
    failing: Mapping[str, Sequence[Pair]]
    """Every other node that has run, with its runs."""
    not_started: Mapping[str, Pair]
    """The nodes on which a pod did not run."""

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "Results":
        passed = {node for pair in pairs if pair.outcome is PairOutcome.PASSED for node in pair.nodes}
        failing = defaultdict(list)
        for pair in pairs:
            for node in pair.nodes if pair.outcome in (PairOutcome.SLOW, PairOutcome.FAILED) else ():
                if node not in passed:
                    failing[node].append(pair)
        return cls(passed, dict(failing), {pair.not_started_on: pair for pair in pairs if pair.not_started_on})

    def has_run(self, node: str) -> bool:
        return node in self.passed or node in self.failing

    def partners(self, node: str) -> set[str]:
        """The nodes that it has failed with."""
        return {pair.partner_of(node) for pair in self.failing.get(node, ())}

    def is_bad(self, node: str) -> bool:
        """A failure with a partner that never passed may be that partner's, and counts for nothing."""
        return len(self.partners(node) & self.passed) >= GOOD_PARTNERS

    def points_to_switch(self, nodes: Iterable[str], *, may_yet_fail: int = 0) -> bool:
        """Whether so many of one switch's nodes fail that none of them can be blamed."""
        names = set(nodes)
        return len(names & self.failing.keys()) + may_yet_fail >= max(LEAST_NODES, len(names & self.passed))

    def describe(self, node: str, usual: float | None) -> str:
        """How a failing node's runs ended."""

        def ended(pair: Pair) -> str:
            how = f"measured {pair.speed:g}" if pair.outcome is PairOutcome.SLOW else "failed"
            return f"{how} with {pair.partner_of(node)}"

        runs = self.failing[node]
        slow = usual is not None and any(pair.outcome is PairOutcome.SLOW for pair in runs)
        return f"it {' and '.join(map(ended, runs))}" + (f", where {usual:g} is usual" if slow else "")
