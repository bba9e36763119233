"""One move of a network test: the verdicts so far, and the pairs that run next."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.network_test import BlamedDomain, Conviction, NetworkTestStatus, Pair
from gpumend.plan.maintenance.batches import Candidate, Nodes, Room, in_order
from gpumend.plan.maintenance.pair_results import Results, graded, kind_of, missing_comparisons, usual_speeds
from gpumend.plan.maintenance.questions import Obstacle

MOST_IN_VAIN = 100
"""How many pairs of idle nodes may run before any has passed. Busy nodes get `budget.maxFailuresInARow`."""


@dataclass(frozen=True)
class Move:
    test: NetworkTestStatus
    passed: set[str]
    no_verdict: dict[str, str]
    """The nodes for which there will be none, and why."""
    blocked: dict[str, Obstacle]
    stopped: bool
    """No pair has passed, and no more may be tried."""


def group_of(node: Candidate) -> Hashable:
    """Only nodes of one group are paired, so that a run crosses no other switch and every pair has the same path."""
    return kind_of(node), node.location.rack, node.location.switch


def _switch_of(node: Candidate) -> tuple[str, str]:
    return (node.location.on_network, "") if node.location.on_network else ("", node.pool)


class _Test:
    def __init__(self, stored: NetworkTestStatus, nodes: Nodes) -> None:
        self.nodes, self.by_name = nodes, {node.name: node for node in nodes.covered}
        measured = [(self.by_name.get(pair.nodes[0]), pair.speed) for pair in stored.pairs]
        measured += [(self.by_name[name], speed) for name, speed in nodes.usual_before.items()]
        self._usual = usual_speeds((node, speed) for node, speed in measured if node)
        pairs = [graded(pair, self.usual(pair.nodes[0])) for pair in stored.pairs]
        self.results, self.convicted = Results.of(pairs), list(stored.convicted)
        self.out = {*nodes.cannot_run, *self.results.not_started, *(each.node for each in stored.convicted)}
        self.blocked: dict[str, Obstacle] = {}
        self.pairs = [pair for pair in pairs if not pair.is_open or all(map(self.is_usable, pair.nodes))]
        self._for_comparison = missing_comparisons(self.pairs, self.by_name)
        self.paired = {name for pair in self.pairs if pair.is_open for name in pair.nodes}
        self.groups: defaultdict[Hashable, list[Candidate]] = defaultdict(list)
        self.switches: defaultdict[tuple[str, str], list[Candidate]] = defaultdict(list)
        for node in in_order(nodes.covered):
            self.switches[_switch_of(node)].append(node)
            if node.name not in self.out:
                self.groups[group_of(node)].append(node)

    def usual(self, name: str) -> float | None:
        return self._usual.get(kind_of(self.by_name[name])) if name in self.by_name else None

    def is_usable(self, name: str) -> bool:
        if name in self.out or name not in self.by_name:
            return False
        if found := self.nodes.obstacle(name):
            self.blocked[name] = found
        return found is None

    def is_busy(self, node: Candidate) -> bool:
        """The agent also sees the test's own pod."""
        return node.busy and node.name not in self.nodes.ready

    def needs_run(self, node: Candidate) -> bool:
        settled = node.name in self.results.passed and node.name not in self._for_comparison
        return not (settled or node.name in self.out or self.results.is_bad(node.name))

    def partners_for(self, node: Candidate) -> Iterator[Candidate]:
        """The nodes that a run of this one would show something with, now or when they are free."""
        results, others = self.results, [each for each in self.groups[group_of(node)] if each is not node]
        if not results.has_run(node.name):
            yield from others
            return
        if node.name in results.passed:
            yield from (each for each in others if each.name in self._for_comparison)
            return
        tried = results.partners(node.name)
        hopeful = [each for each in others if each.name not in results.failing]
        yield from (each for each in hopeful if each.name not in tried)
        if not hopeful and len(tried) == 1:  # So that two pairs that failed by chance do not blame a switch.
            yield from (each for each in others if each.name not in tried and len(results.failing[each.name]) < 3)

    def best_partner(self, node: Candidate) -> Candidate | None:
        """A first run takes another node that has had none. A second one waits for a node that has passed."""
        results, first_run = self.results, not self.results.has_run(node.name)

        def rank(other: Candidate) -> tuple[bool, ...]:
            is_mixed, is_held = self.is_busy(other) != self.is_busy(node), other.name in self.nodes.ready
            return other.name in results.failing, is_mixed, results.has_run(other.name), not is_held

        options = [each for each in self.partners_for(node) if first_run or results.has_run(each.name)]
        if first_run and any(each.name not in results.failing for each in options):
            options = [each for each in options if each.name not in results.failing]
        free = sorted((each for each in options if each.name not in self.paired), key=rank)
        return next((each for each in free if self.is_usable(each.name)), None)

    def convict(self, now: datetime) -> None:
        """Convicts each bad node, as soon as its switch can no longer turn out to be the cause."""
        results = self.results
        for nodes in self.switches.values():
            bad = [node.name for node in nodes if node.name not in self.out and results.is_bad(node.name)]
            idle = (each.name for each in nodes if not (results.has_run(each.name) or self.is_busy(each)))
            if bad and not results.points_to_switch(_names(nodes), may_yet_fail=sum(map(self._will_run, idle))):
                for name in bad:
                    usual = self.usual(name)
                    message = results.describe(name, usual)
                    self.convicted.append(Conviction(node=name, time=now, message=message, usual_speed=usual))
                self.out.update(bad)

    def _will_run(self, name: str) -> bool:
        return len(self.groups[group_of(self.by_name[name])]) > 1 and self.is_usable(name)

    def goes_on(self, nodes: Sequence[Candidate]) -> bool:
        """Whether one of these nodes runs, or will."""
        return any(
            node.name in self.paired or (self.needs_run(node) and any(self.partners_for(node))) for node in nodes
        )

    def close_switch(self, domain: str, nodes: Sequence[Candidate]) -> tuple[dict[str, str], BlamedDomain | None]:
        """Says why the nodes of a switch that has had all its runs have no verdict, and whether it is to blame."""
        results, blamed = self.results, None
        left = [name for name in _names(nodes) if name not in self.out and name not in results.passed]
        reasons = dict.fromkeys(left, "no other node that is tested has its policy, its GPUs, its rack and its switch")
        failing = [name for name in left if name in results.failing]
        if failing and results.points_to_switch(_names(nodes)):
            count, ran = len(set(_names(nodes)) & results.failing.keys()), sum(map(results.has_run, _names(nodes)))
            suspect = domain or "what they share"
            suspect += "" if results.passed else ", or the test's Job"
            blamed = BlamedDomain(domain=domain or None, message=f"{count} of {ran} nodes failed: look at {suspect}")
            return reasons | dict.fromkeys(failing, f"it failed with many others, so look at {suspect}"), blamed
        too_few = ", but too few nodes passed to tell whose fault that is"
        return reasons | {name: results.describe(name, self.usual(name)) + too_few for name in failing}, None


def _names(nodes: Sequence[Candidate]) -> Iterator[str]:
    return (node.name for node in nodes)


def _pair_up(test: _Test, nodes: Sequence[Candidate], room: Room, may_try: Callable[[bool], bool]) -> None:
    """Adds a pair for each of these nodes, as far as there are partners and room."""
    for node in nodes:
        if node.name in test.paired or room.left(node) < 2 or not test.is_usable(node.name):
            continue
        partner = test.best_partner(node)
        if partner and may_try(test.is_busy(node) or test.is_busy(partner)):
            test.pairs.append(Pair(nodes=[node.name, partner.name]))
            test.paired |= {node.name, partner.name}
            room.take([node, partner])


def _keep(test: _Test, room: Room) -> set[str]:
    """The failing nodes that stay held, so that no job lands on them before their verdict. One pair always has room."""
    kept = set()
    for name in sorted(test.results.failing.keys() & set(test.nodes.ready) - test.paired - test.out):
        node = test.by_name.get(name)
        if node and room.left(node) > (0 if test.paired else 2) and test.goes_on(test.switches[_switch_of(node)]):
            kept.add(name)
            room.take([node])
    return kept


def advance(
    stored: NetworkTestStatus,
    nodes: Nodes,
    room: Room,
    *,
    failure_limit: int,
    resumed_at: datetime | None,
    now: datetime,
) -> Move:
    """`stored` has the latest outcome of every pair, and `room` has nothing taken."""
    test, refused = _Test(stored, nodes), Counter[bool]()
    test.convict(now)

    def may_try(evicts: bool) -> bool:
        if test.results.passed:
            return True
        tried = sum(not (resumed_at and pair.finished_at and pair.finished_at < resumed_at) for pair in test.pairs)
        allowed = tried < (failure_limit if evicts else MOST_IN_VAIN)
        refused[allowed] += 1
        return allowed

    room.take(test.by_name[name] for name in test.paired)
    due = [node for node in in_order(nodes.covered) if test.needs_run(node)]
    _pair_up(test, [node for node in due if node.name in test.results.failing], room, may_try)
    kept = _keep(test, room)
    _pair_up(test, [node for node in due if node.name not in test.results.failing], room, may_try)

    no_verdict = {name: pair.message or "" for name, pair in test.results.not_started.items()}
    blamed = list(stored.blamed)
    for (domain, _), of_switch in test.switches.items():
        if not test.goes_on(of_switch):
            reasons, blame = test.close_switch(domain, of_switch)
            no_verdict |= reasons
            blamed += [blame] if blame else []
    status = NetworkTestStatus(
        pairs=test.pairs, kept=sorted(kept - test.paired), convicted=test.convicted, blamed=blamed
    )
    no_verdict = {name: why for name, why in no_verdict.items() if name not in test.results.passed}
    return Move(status, test.results.passed, no_verdict, test.blocked, bool(refused[False]) and not test.paired)
