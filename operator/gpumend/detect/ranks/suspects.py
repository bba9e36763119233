"""The rule that names suspects. Counts that differ prove nothing unless they also stand still."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from gpumend.detect.ranks.status import Communicator, Count, RankProcess, Status

MOST_SUSPECTS = 64


class Reason(StrEnum):
    """Why a process is suspected, best evidence first."""

    UNRESPONSIVE = "Unresponsive"
    OTHER_COLLECTIVE = "OtherCollective"
    BEHIND = "Behind"
    LEFT = "Left"

    @property
    def meaning(self) -> str:
        return {
            Reason.UNRESPONSIVE: "does not answer NCCL: it is dead, stopped or cut off",
            Reason.OTHER_COLLECTIVE: "called another collective than the other ranks",
            Reason.BEHIND: "has not launched a collective that other ranks wait in",
            Reason.LEFT: "is not in a communicator that the other ranks still use",
        }[self]


class Suspect(NamedTuple):
    process: RankProcess
    reason: Reason
    rank: int | None = None
    """The global rank, where the answer shows it."""


def find_suspects(answers: Sequence[Status], *, known_hung: bool = False) -> list[Suspect]:
    """Judges the last two answers, which are given oldest first and were taken some seconds apart.

    One answer cannot tell a slow rank from a hung one, unless `known_hung` says that the job stands still.
    """
    if not answers:
        return []
    last = answers[-1]
    before = answers[-2] if len(answers) > 1 else last if known_hung else None
    reason, processes = next(_candidates(before, last), (Reason.BEHIND, frozenset[RankProcess]()))
    return [Suspect(process, reason, last.global_ranks.get(process)) for process in sorted(processes)[:MOST_SUSPECTS]]


def _candidates(before: Status | None, last: Status) -> Iterator[tuple[Reason, frozenset[RankProcess]]]:
    if last.unresponsive:
        yield Reason.UNRESPONSIVE, last.unresponsive
    if before is None or last.incomplete:
        return
    still = [now for name, now in last.communicators.items() if before.communicators.get(name) == now]
    moving = _moving(before, last)
    for reason, processes in (
        (Reason.OTHER_COLLECTIVE, _union(_out_of_step([communicator]) for communicator in still)),
        (Reason.BEHIND, _only_behind(still)),
        (Reason.OTHER_COLLECTIVE, _out_of_step(still)),
        (Reason.LEFT, _union(communicator.left for communicator in still)),
    ):
        if processes - moving:
            yield reason, processes - moving


def _union(groups: Iterable[frozenset[RankProcess]]) -> frozenset[RankProcess]:
    return frozenset(process for group in groups for process in group)


def _mismatches(communicator: Communicator) -> list[tuple[Count, ...]]:
    return [counts for counts in communicator.counts.values() if len(counts) > 1]


def _launched(status: Status) -> dict[tuple[str, str, RankProcess], int]:
    return {
        (name, collective, process): count.launched
        for name, communicator in status.communicators.items()
        for collective, counts in communicator.counts.items()
        for count in counts
        for process in count.named
    }


def _moving(before: Status, last: Status) -> frozenset[RankProcess]:
    """The processes that launched anything between two answers."""
    earlier = _launched(before)
    return frozenset(key[2] for key, launched in _launched(last).items() if earlier.get(key, launched) != launched)


def _out_of_step(communicators: Iterable[Communicator]) -> frozenset[RankProcess]:
    """The processes that are ahead of a majority in one collective, and behind a majority in another."""
    ahead: set[RankProcess] = set()
    behind: set[RankProcess] = set()
    for counts in (counts for communicator in communicators for counts in _mismatches(communicator)):
        most = max(counts, key=lambda count: count.ranks)
        if 2 * most.ranks > sum(count.ranks for count in counts):
            ahead |= _union(count.named for count in counts if count.launched > most.launched)
            behind |= _union(count.named for count in counts if count.launched < most.launched)
    return frozenset(ahead & behind)


def _only_behind(communicators: Iterable[Communicator]) -> frozenset[RankProcess]:
    """The processes that are behind somewhere and ahead nowhere. One that is ahead is waiting for another."""
    behind: Counter[RankProcess] = Counter()
    ahead: set[RankProcess] = set()
    all_named = True
    for communicator in communicators:
        mismatches = _mismatches(communicator)
        behind.update(_union(count.named for counts in mismatches for count in counts[:-1]))
        leaders = [count for counts in mismatches for count in counts[1:]]
        ahead |= _union(count.named for count in leaders)
        all_named &= all(count.named for count in leaders)
    candidates = {process: times for process, times in behind.items() if process not in ahead}
    # Text leaves a majority unnamed, so a waiting process can look only behind. The cause is behind more often.
    least = 1 if all_named else max(candidates.values(), default=1)
    return frozenset(process for process, times in candidates.items() if times >= least)
