"""A job's ranks grouped by stack, and the sentence that says who waits for whom."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import groupby

from gpumend.api.ranks import MAX_GROUPS, Departure, RankGroup, RankStacks, RankState
from gpumend.api.servers import HungServer
from gpumend.plan.job.verdict import Judgement, Rank

LONGEST_RANGES = 200

_DEPARTURES: dict[str | None, tuple[str, str]] = {
    Departure.EXITED: ("has exited", "have exited"),
    Departure.STOPPED: ("is stopped by a signal", "are stopped by a signal"),
    Departure.MAIN_THREAD_ENDED: ("has left its main thread", "have left their main threads"),
}
_VERBS: dict[str, tuple[str, str]] = {
    RankState.GONE: ("is gone", "are gone"),
    RankState.WAITING: ("waits", "wait"),
    RankState.WORKING: ("works", "work"),
    RankState.BUSY: ("uses CPU with no sign of progress", "use CPU with no sign of progress"),
    RankState.STILL: ("does nothing", "do nothing"),
}


def ranges(numbers: Sequence[int]) -> str:
    """Such as `0-4,6-63`."""
    runs = (list(run) for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    text = ",".join(str(run[0][1]) if len(run) == 1 else f"{run[0][1]}-{run[-1][1]}" for run in runs)
    return text if len(text) <= LONGEST_RANGES else text[:LONGEST_RANGES].rpartition(",")[0] + ",..."


def grouped(judgement: Judgement) -> list[list[Rank]]:
    """The ranks that do the same in the same place. Suspects come first, and then the larger groups."""
    groups: defaultdict[object, list[Rank]] = defaultdict(list)
    for rank in judgement.ranks:
        groups[rank.state, rank.departure, rank.call, rank.stack_digest].append(rank)
    suspects = {id(rank) for rank in judgement.suspects}
    for ranks in groups.values():
        ranks.sort(key=lambda rank: (rank.rank is None, rank.rank or 0, rank.pod or "", rank.pid or 0))

    def order(ranks: list[Rank]) -> tuple[bool, bool, int, int]:
        suspected = id(ranks[0]) in suspects
        return (
            not suspected,
            ranks[0].state is not RankState.GONE,
            len(ranks) * (1 if suspected else -1),
            ranks[0].rank or 0,
        )

    found = sorted(groups.values(), key=order)
    # The largest group is where the rest wait, so it stays however many suspects there are.
    largest = max(found, key=len, default=[])
    return found[:MAX_GROUPS] if any(g is largest for g in found[:MAX_GROUPS]) else [*found[: MAX_GROUPS - 1], largest]


def rank_groups(judgement: Judgement, stacks_of: Callable[[Rank], RankStacks | None]) -> list[RankGroup]:
    """The groups as they are shown, each with the stacks of its first rank."""
    numbers = [rank.rank for rank in judgement.ranks if rank.rank is not None]
    distinct = len(set(numbers)) == len(numbers)  # Processes that inherit their pod's number have none of their own.
    found = []
    for ranks in filter(None, grouped(judgement)):
        first, stacks = ranks[0], stacks_of(ranks[0])
        known = [rank.rank for rank in ranks if rank.rank is not None]
        found.append(
            RankGroup(
                state=first.state,
                count=len(ranks),
                ranks=ranges(known) if distinct and len(known) == len(ranks) else None,
                pod=first.pod,
                node=first.node,
                pid=first.pid,
                call=first.call,
                departure=first.departure,
                stack_digest=first.stack_digest,
                stack=stacks.stack if stacks else None,
                others=(stacks.others or None) if stacks else None,
            )
        )
    return found


def who(group: RankGroup) -> str:
    """Such as `rank 5 on gpu-7`."""
    if group.count > 1:
        return f"ranks {group.ranks}" if group.ranks and len(group.ranks) < 20 else f"{group.count:,} ranks"
    name = f"rank {group.ranks}" if group.ranks else f"pod {group.pod}" if group.pod else f"process {group.pid}"
    return name + (f" on {group.node}" if group.node else "")


def doing(group: RankGroup, lasted: str = "") -> str:
    """Such as `has been at data.py:88 for 4m`, or `wait in all_reduce at train.py:212`."""
    plural, place = group.count > 1, f" at {group.stack.place}" if group.stack else ""
    if group.state == RankState.STILL and place:
        verbs = ("has been", "have been") if lasted else ("is", "are")
        return verbs[plural] + place + (f" for {lasted}" if lasted else "")
    verbs = _DEPARTURES.get(group.departure) or _VERBS.get(group.state, ("cannot be judged",) * 2)
    call = f" in {group.call}" if group.call else ""
    return verbs[plural] + call + ("" if group.departure == Departure.MAIN_THREAD_ENDED else place)


def server_summary(server: HungServer, lasted: str = "") -> str:
    """Such as `the vLLM server on port 8000 has served nothing for 2m, while 3 requests wait`."""
    name = " ".join(filter(None, ("the", server.kind, f"server on port {server.port}")))
    waiting = "1 request waits" if server.requests == 1 else f"{server.requests:,} requests wait"
    return f"{name} has served nothing{f' for {lasted}' if lasted else ''}, while {waiting}"


def summary(groups: Sequence[RankGroup], total: int, lasted: str = "") -> str:
    """Who waits for whom, in one line. `total` is the number of ranks, and `lasted` how long this has been so."""
    first, rest = groups[0], max(groups[1:], key=lambda g: (g.state == RankState.WAITING, g.count), default=None)
    timed = bool(lasted) and first.state == RankState.STILL and first.stack is not None
    everyone = first.count == total > 1
    parts = [f"{f'all {total:,} ranks' if everyone else who(first)} {doing(first, lasted)}"]
    if rest:
        elsewhere = total - first.count - rest.count
        others = f"the other {rest.count:,}" if rest.count > 1 and not elsewhere else who(rest)
        parts.append(f"{others} {doing(rest)}")
        parts += [f"{elsewhere:,} more {'is' if elsewhere == 1 else 'are'} elsewhere"] if elsewhere else []
    return "; ".join(parts) + (f" (for {lasted} now)" if lasted and not timed else "")
