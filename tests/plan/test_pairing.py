"""Whom a network test pairs and convicts, among planted bad nodes, bad switches and flaky pairs."""

import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

import pytest

from gpumend.api.network_test import NetworkTestStatus, PairOutcome
from gpumend.plan.maintenance import pairing
from gpumend.plan.maintenance.batches import Candidate, Nodes, Room
from gpumend.plan.maintenance.pair_runs import speed_in
from gpumend.plan.topology import Location

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SIZES = (2, 3, 4, 5, 6, 7, 8, 11, 16, 18, 33, 64, 72, 127, 256, 1024)


@dataclass
class Fabric:
    nodes: list
    bad: dict = field(default_factory=dict)
    """By node or switch, the share of the usual speed that it leaves. At 0 a run fails."""
    flaky: set = field(default_factory=set)
    """Pairs that fail though both nodes are good."""
    rng: random.Random = field(default_factory=lambda: random.Random(0))

    def run(self, pair, by_name):
        first, second = (by_name[name] for name in pair.nodes)
        assert (first.location, first.hardware) == (second.location, second.hardware)
        share = min(self.bad.get(part, 1) for part in (first.name, second.name, first.location.switch))
        if not share or frozenset(pair.nodes) in self.flaky:
            return pair.replace(outcome=PairOutcome.FAILED, finished_at=NOW)
        usual = 400 if first.hardware == "new" else 100
        return pair.replace(
            outcome=PairOutcome.PASSED, speed=usual * share * self.rng.uniform(0.92, 1), finished_at=NOW
        )

    def test(self, at_once):
        """Runs the whole test, with pairs that end in any order. Returns its last move."""
        status, skipped, ready, by_name = NetworkTestStatus(), {}, set(), {node.name: node for node in self.nodes}
        for _ in range(4 * len(self.nodes) + 4):
            nodes = Nodes(self.nodes, lambda _: None, cannot_run=skipped, ready=ready)
            move = pairing.advance(status, nodes, Room(at_once, {}), failure_limit=3, resumed_at=None, now=NOW)
            status, skipped, ready = move.test, move.no_verdict | skipped, move.test.needed
            running = [pair for pair in status.pairs if pair.is_open]
            assert len(ready) <= at_once and len(ready) == 2 * len(running) + len(status.kept)
            if not running:
                self.skipped = skipped
                return move
            ending = {
                id(pair) for pair in self.rng.sample(running, self.rng.randint((len(running) + 1) // 2, len(running)))
            }
            status = status.replace(
                pairs=[self.run(each, by_name) if id(each) in ending else each for each in status.pairs]
            )
        raise AssertionError("the test never ends")


def nodes_under(switches, size, hardware=lambda _: "new"):
    where = [
        Location(switch=f"switch {index // size}") if switches else Location()
        for index in range(size * (switches or 1))
    ]
    return [Candidate(f"n{index:04}", "p", location=at, hardware=hardware(index)) for index, at in enumerate(where)]


def convicted(move):
    return {each.node for each in move.test.convicted}


def planted(seed):
    rng = random.Random(seed)
    count, size = SIZES[seed % len(SIZES)], rng.choice((2, 4, 16, 32, 0))
    mixed = rng.random() < 0.3
    nodes = nodes_under(size and count, size or count, lambda index: "old" if mixed and index % 3 == 0 else "new")[
        :count
    ]
    fabric, names = Fabric(nodes, rng=rng), [node.name for node in nodes]
    switches = sorted({node.location.switch for node in nodes} - {""})
    culprits = rng.sample(names, rng.randint(0, max(1, count // 16)))
    culprits += rng.sample(switches, rng.randint(0, (len(switches) + 3) // 8))
    fabric.bad = {part: rng.choice((0, 0.1, 0.5, 0.7)) for part in culprits}
    # No node is in two flaky pairs: that could not be told from a bad node. Neighbours are the likeliest to be paired.
    shifted = names[rng.randint(0, 1) :]
    fabric.flaky = {frozenset(pair) for pair in zip(shifted[::2], shifted[1::2], strict=False) if rng.random() < 0.15}
    return fabric, max(rng.choice((2, 3, 8, count)), count // 8)


@pytest.mark.parametrize("seed", range(20 * len(SIZES)))
def test_no_good_node_is_convicted_and_every_node_is_accounted_for(seed):
    fabric, at_once = planted(seed)
    move = fabric.test(at_once)
    assert convicted(move) <= fabric.bad.keys()
    assert move.passed | convicted(move) | fabric.skipped.keys() == {node.name for node in fabric.nodes} or move.stopped
    dead = {
        node.name for node in fabric.nodes if 0 in (fabric.bad.get(node.name), fabric.bad.get(node.location.switch))
    }
    assert not dead & move.passed
    assert max(Counter(frozenset(pair.nodes) for pair in move.test.pairs).values(), default=1) == 1


@pytest.mark.parametrize("seed", range(60))
def test_bad_nodes_are_convicted_and_a_bad_switch_is_blamed_in_their_place(seed):
    rng = random.Random(seed)
    switches, size = rng.randint(5, 16), rng.choice((8, 9, 16, 64))
    nodes, broken = nodes_under(switches, size), f"switch {rng.randrange(switches)}"
    others = [node for node in nodes if node.location.switch != broken]
    bad = {node.name for node in {node.location: node for node in rng.sample(others, 6)}.values()}
    move = Fabric(nodes, {part: rng.choice((0, 0.5)) for part in (broken, *bad)}, rng=rng).test(len(nodes) // 4)
    assert (convicted(move), [each.domain for each in move.test.blamed]) == (bad, [broken])
    assert len(move.passed) == len(others) - len(bad)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("count", [3, 4, 5, 8])
def test_one_bad_node_is_found_wherever_it_stands(count, share):
    nodes = nodes_under(0, count)
    for node in nodes:
        for at_once in (2, count):
            assert convicted(Fabric(nodes, {node.name: share}).test(at_once)) == {node.name}


def test_of_two_nodes_neither_is_convicted():
    fabric = Fabric(nodes_under(1, 2), {"n0000": 0})
    move = fabric.test(2)
    assert not (convicted(move) or move.test.blamed or move.passed)
    assert fabric.skipped["n0001"] == "it failed with n0000, but too few nodes passed to tell whose fault that is"


def test_a_good_node_that_meets_a_bad_one_and_then_a_flaky_pair_is_not_convicted():
    move = Fabric(nodes_under(1, 6), {"n0000": 0}, {frozenset(("n0001", "n0002")), frozenset(("n0003", "n0004"))}).test(
        2
    )
    assert convicted(move) == {"n0000"} and len(move.passed) == 5


@pytest.mark.parametrize("dead", [range(8), range(8, 16), range(0, 16, 2)])
def test_half_of_a_switch_is_blamed_on_the_switch_whichever_half_runs_first(dead):
    move = Fabric(nodes_under(1, 16), {f"n{index:04}": 0 for index in dead}).test(4)
    assert not convicted(move) and [each.domain for each in move.test.blamed] == ["switch 0"]


@pytest.mark.parametrize(("busy", "pairs"), [(True, 3), (False, pairing.MOST_IN_VAIN)])
def test_a_job_that_always_fails_stops_the_test_before_it_has_cost_much(busy, pairs):
    nodes = [Candidate(f"n{index:04}", "p", busy) for index in range(400)]
    move = Fabric(nodes, {"": 0}).test(40)
    assert move.stopped and len(move.test.pairs) == pairs and not convicted(move)


@pytest.mark.parametrize(
    ("message", "speed"),
    [
        *(("46.2", 46.2), (" 46.2 GB/s\n", 46.2), ("380GB/s", 380), ("1.2e+03 GB/s", 1200), ("0", 0)),
        *((text, None) for text in ("", "ok", "nan", "-3", "1e999", "46,2", "rank 0: fine", "1.2.3")),
    ],
)
def test_a_speed_is_the_number_that_the_message_begins_with(message, speed):
    assert speed_in(message) == speed
