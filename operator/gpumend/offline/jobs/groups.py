"""Works out who belongs to a process group, which no log lists, from the ranks that failed in it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpumend.offline.jobs.ranks import DEFAULT_GROUP, RankLog, Timeout

_GATHERS_AND_SCATTERS = ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


class ProcessGroup(NamedTuple):
    is_default: bool
    failed: dict[int, int]
    """The global rank of each member that failed in it, by its rank in the group."""
    size: int | None
    """Known only from a gather or a scatter."""

    def spacing(self) -> tuple[int, int] | None:
        """The first member's global rank and the step to the next, if the failed members are evenly spaced."""
        if self.is_default:
            return 0, 1
        if len(self.failed) < 2:
            return None
        low, high = min(self.failed), max(self.failed)
        step = (self.failed[high] - self.failed[low]) // (high - low)
        first = self.failed[low] - low * step
        is_even = all(number == first + place * step for place, number in self.failed.items())
        return (first, step) if is_even and first >= 0 and step > 0 else None

    def global_ranks(self, places: frozenset[int]) -> set[int]:
        """Of the members with these ranks in the group, those that can be told."""
        if spacing := self.spacing():
            return {spacing[0] + place * spacing[1] for place in places}
        return {self.failed[place] for place in places if place in self.failed}


def failed_groups(ranks: Mapping[int, RankLog]) -> list[ProcessGroup]:
    by_name: defaultdict[str | None, list[tuple[int, int]]] = defaultdict(list)
    for number, rank in ranks.items():
        if rank.failed and rank.rank_in_group is not None:
            by_name[rank.group].append((rank.rank_in_group, number))
    # Without a group's name, only equal ranks suggest that it is the default one.
    if all(place == number for place, number in by_name[None]):
        home = next((name for name, known in by_name.items() if name and _all_equal(known)), DEFAULT_GROUP)
        by_name[DEFAULT_GROUP if DEFAULT_GROUP in by_name else home] += by_name.pop(None)
    groups = []
    for name, members in by_name.items():
        for failed in _split(members, named=name is not None):
            sizes = (_size(ranks[number].timeout) for number in failed.values())
            is_default = name == DEFAULT_GROUP and _all_equal(list(failed.items()))
            groups.append(ProcessGroup(is_default, failed, max(filter(None, sizes), default=None)))
    return groups


def _all_equal(members: list[tuple[int, int]]) -> bool:
    return all(place == number for place, number in members)


def _split(members: list[tuple[int, int]], *, named: bool) -> list[dict[int, int]]:
    """Tells apart groups that have no name or share one, as far as their members are consecutive ranks."""
    if members and named and len(dict(members)) == len(members):
        return [dict(members)]
    by_first: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for place, number in members:
        by_first[number - place][place] = number
    return list(by_first.values())


def _size(timeout: Timeout | None) -> int | None:
    if not (timeout and timeout.elements_in and timeout.elements_out) or timeout.operation not in _GATHERS_AND_SCATTERS:
        return None
    smaller, larger = sorted((timeout.elements_in, timeout.elements_out))
    return larger // smaller
