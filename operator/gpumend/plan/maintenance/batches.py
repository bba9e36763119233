"""Which nodes planned work takes together: idle ones first, rack by rack, and a job's nodes at once."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from gpumend.plan.maintenance.questions import Obstacle
from gpumend.plan.topology import NOWHERE, Location


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    pool: str
    """The name of its policy. Empty if it has none."""
    busy: bool = False
    """Its agent sees a pod on one of its GPUs."""
    location: Location = NOWHERE
    hardware: str = ""
    """The number and the model of its GPUs."""
    jobs: tuple[str, ...] = ()
    """The keys of the jobs on its GPUs. They are read only for work that has a deadline."""


@dataclass(frozen=True)
class Nodes:
    """The nodes of one GpuMaintenance, as they are now."""

    covered: Sequence[Candidate]
    obstacle: Callable[[str], Obstacle | None]
    cannot_run: Mapping[str, str] = field(default_factory=dict)
    """Those on which the work is known to be impossible, and why."""
    ready: Collection[str] = ()
    """Those that are held, and on which a network test can run now."""
    usual_before: Mapping[str, float | None] = field(default_factory=dict)
    """For those that an earlier network test convicted: the speed that was usual then."""


def at_once(share: int | str, pool_size: int) -> int:
    """How many nodes of a pool may be held together."""
    return share if isinstance(share, int) else math.ceil(int(share.removesuffix("%")) * pool_size / 100)


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda each: (each.busy, each.location.rack, each.location.switch, each.name))


class Room:
    """What `maxUnavailable` leaves. A count holds for all pools together, and a share for each.

    A held node whose pool is not known counts against every pool.
    """

    def __init__(self, share: int | str, pool_sizes: Mapping[str, int], *, least: int = 1, most: int | None = None):
        """A share is rounded up to `least` nodes. `most` is a further limit on all pools together."""
        self._share, self._pool_sizes, self._least, self._most = share, pool_sizes, least, most
        self._taken, self._stuck = Counter[str](), Counter[str]()

    def pool(self, node: Candidate) -> str:
        """Nodes with the same value share a limit."""
        return "" if isinstance(self._share, int) else node.pool

    def _left(self, node: Candidate, used: Counter[str]) -> int:
        size = at_once(self._share, self._pool_sizes.get(node.pool, 0))
        size = size if isinstance(self._share, int) or not size else max(size, self._least)
        left = size - sum(used[each] for each in {self.pool(node), ""})
        return left if self._most is None else min(left, self._most - used.total())

    def left(self, node: Candidate) -> int:
        """How many more nodes like this one may be taken now."""
        return self._left(node, self._taken)

    def at_best(self, node: Candidate) -> int:
        """The same once every held node has returned that will do so by itself."""
        return self._left(node, self._stuck)

    def take(self, nodes: Iterable[Candidate], *, stuck: bool = False) -> None:
        pools = [self.pool(node) for node in nodes]
        self._taken.update(pools)
        self._stuck.update(pools if stuck else ())


def batches(
    waiting: Sequence[Candidate], room: Room, can_go: Callable[[Candidate], bool] = lambda _: True
) -> Iterator[list[Candidate]]:
    """The nodes in order, each with those that share a job with it, as far as there can be room for them.

    A job that is too large is cut into as few batches as can be. Another job joins a batch only as a whole.
    """
    ordered, nodes_of = in_order(waiting), defaultdict(list)
    for node in ordered:
        for job in node.jobs:
            nodes_of[room.pool(node), job].append(node)
    seen: set[str] = set()
    for first in ordered:
        if first.name in seen or not can_go(first):
            continue
        batch, jobs, size = {first.name: first}, list(first.jobs), max(room.at_best(first), 1)
        for job in jobs:  # The list grows.
            others = (each for each in nodes_of[room.pool(first), job] if each.name not in seen)
            others = (each for each in others if each.name not in batch and can_go(each))
            more = list(islice(others, size))
            for node in more[: size - 1] if len(batch) == 1 else more if len(batch) + len(more) <= size else ():
                batch[node.name] = node
                jobs += [each for each in node.jobs if each not in jobs]
        seen |= batch.keys()
        yield list(batch.values())


def choose(
    waiting: Sequence[Candidate], room: Room, obstacle: Callable[[str], Obstacle | None]
) -> tuple[list[list[Candidate]], dict[str, Obstacle]]:
    """The batches to start, and the nodes that were passed over. A batch waits until all of it has room."""
    start, blocked, full = [], {}, set[str]()

    def can_go(node: Candidate) -> bool:
        if node.pool and (room.left(node) <= 0 or room.pool(node) in full):
            return False
        if found := obstacle(node.name):
            blocked[node.name] = found
        return found is None

    for batch in batches(waiting, room, can_go):
        if len(batch) <= room.left(batch[0]):
            start.append(batch)
            room.take(batch)
        else:
            full.add(room.pool(batch[0]))
    return start, blocked


def interruptions(planned: Iterable[Sequence[Candidate]], slots: Mapping[str, int]) -> Counter[str]:
    """How often each job is evicted by these batches, if each pool drains so many nodes at once."""
    found = Counter[str]()
    for batch in planned:
        step = max(slots.get(batch[0].pool, len(batch)), 1)
        for start in range(0, len(batch), step):
            found.update({job for node in batch[start : start + step] for job in node.jobs})
    return found
