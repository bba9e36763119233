"""The rules that name suspects in PyTorch's logs. A rank that waits times out, so the cause is one that does not."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpumend.offline.jobs.flight_recorder import CollectiveMismatch, missing_ranks, odd_ranks
from gpumend.offline.jobs.groups import ProcessGroup, failed_groups
from gpumend.offline.jobs.ranks import CudaErrorKind, RankLog

Ranks = Mapping[int, RankLog]
Lagging = Mapping[int | None, frozenset[int]]

_OTHER_COLLECTIVE = "called another collective than the other ranks"
_SAME_SIZE_EVERYWHERE = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
_POINT_TO_POINT = ("SEND", "RECV", "COALESCED")


def find_suspects(ranks: Ranks, lagging: Lagging, mismatches: Sequence[CollectiveMismatch]) -> tuple[str, list[int]]:
    """The best reason that applies to any rank, and those global ranks. `lagging` is from desync reports."""
    found = ((reason, sorted(numbers)) for reason, numbers in _candidates(ranks, lagging, mismatches) if numbers)
    return next(found, ("", []))


def _candidates(
    ranks: Ranks, lagging: Lagging, mismatches: Sequence[CollectiveMismatch]
) -> Iterator[tuple[str, set[int]]]:
    groups = failed_groups(ranks)
    world = max(ranks, default=-1) + 1
    for error in CudaErrorKind:
        if numbers := {number for number, rank in ranks.items() if rank.cuda_error is error}:
            yield f"had {error.value}", numbers if _stands_out(error, len(numbers), world) else set()
            break
    yield _OTHER_COLLECTIVE, odd_ranks(mismatches)
    yield "is missing from a collective in the flight recorder's dumps", missing_ranks(mismatches)
    yield "lags behind in PyTorch's desync report", _lagging(ranks, groups, lagging)
    # A log's tail lacks the time-outs of some ranks, so silence proves nothing there.
    whole = all(rank.failure_logged for rank in ranks.values() if rank.failed)
    timed_out = [group for group in groups if whole and any(ranks[n].timeout for n in group.failed.values())]
    absent = {n for group in timed_out if not group.is_default for n in _absent(ranks, group, world)}
    yield "has no time-out in these logs, while the other ranks of its process group have", absent
    yield "had launched nothing more while other ranks timed out", _idle(ranks, groups)
    yield _OTHER_COLLECTIVE, {number for group in groups for number in _odd_calls(ranks, group)}
    silent = {number for group in timed_out if group.is_default for number in _silent(ranks, group, world)}
    yield "has no time-out in these logs, while the other ranks have", silent


def _stands_out(error: CudaErrorKind, count: int, world: int) -> bool:
    """An error that most ranks have is the program's or the fabric's. One bad GPU fails every peer that uses it."""
    if count == 1 or error is CudaErrorKind.ECC:
        return True
    return error is not CudaErrorKind.PEER_ACCESS and 2 * count <= world


def _lagging(ranks: Ranks, groups: Sequence[ProcessGroup], lagging: Lagging) -> set[int]:
    """The global ranks that desync reports blame, but for those that timed out in another group."""
    only_default = all(group.is_default for group in groups)
    by_author = {number: index for index, group in enumerate(groups) for number in group.failed.values()}
    places: defaultdict[int | None, set[int]] = defaultdict(set)
    for author, blamed in lagging.items():
        places[None if author is None else by_author.get(author)] |= blamed
    found = places.pop(None, set()) if only_default else set()
    for index, group in enumerate(groups):
        found |= {n for n in group.global_ranks(frozenset(places[index])) if by_author.get(n, index) == index}
    return found


def _is_victim(rank: RankLog | None) -> bool:
    return rank is not None and (rank.waits or rank.cuda_error is not None)


def _absent(ranks: Ranks, group: ProcessGroup, world: int) -> set[int]:
    """The few members of a sub-group that neither timed out in it nor wait elsewhere."""
    size = max(max(group.failed) + 1, group.size or 0)
    # Groups of one kind divide a job evenly, which shows a missing last member.
    if group.size is None and world % 2 == 0 and world % size and not world % (size + 1):
        size += 1
    if 2 * (size - len(group.failed)) > len(group.failed):
        return set()
    members = group.global_ranks(frozenset(range(size)))
    if group.size is None and max(members) >= world:
        return set()
    return {number for number in members if not _is_victim(ranks.get(number))}


def _idle(ranks: Ranks, groups: Sequence[ProcessGroup]) -> set[int]:
    """The ranks that heard of a time-out, and had not launched the default group's collective that others wait in."""
    in_default = [ranks[number] for group in groups if group.is_default for number in group.failed.values()]
    # The signal gives only the default group's counts, so it says nothing of a time-out in another.
    elsewhere = any(not group.is_default for group in groups) or any(
        rank.failed and rank.group is None and rank.progress and not rank.progress.outstanding
        for rank in ranks.values()
    )
    named = [rank for rank in in_default if rank.group is not None]
    if elsewhere and not named:
        return set()
    counts = {n: rank.progress.enqueued for n, rank in ranks.items() if rank.progress and not _is_victim(rank)}
    waiting = [rank for rank in ranks.values() if rank.waits]
    if not any(rank.failed for rank in waiting) or len(counts) > len(waiting):
        return set()
    timeouts = [rank.timeout for rank in in_default if rank.timeout]
    if timeouts and all(timeout.operation in _POINT_TO_POINT for timeout in timeouts):
        # Each rank counts its own sends and receives, and no line names the peer.
        return set(counts) if len(counts) == 1 else set()
    sequences = {timeout.sequence for timeout in timeouts if timeout.sequence is not None}
    launched = [rank.progress.enqueued for rank in waiting if rank.progress and rank.progress.outstanding]
    furthest = max([*launched, *(sequences if named else ())], default=-1)
    return {number for number, count in counts.items() if count < furthest or count + 1 in sequences}


def _odd_calls(ranks: Ranks, group: ProcessGroup) -> set[int]:
    """The ranks that timed out in another call than most of their group, at the same place in its sequence."""
    calls: defaultdict[int, dict[int, tuple[str, int | None]]] = defaultdict(dict)
    for number in group.failed.values():
        timeout = ranks[number].timeout
        if timeout is None or timeout.sequence is None or timeout.operation in _POINT_TO_POINT:
            continue
        if group.is_default or ranks[number].group is not None:
            size = timeout.elements_in if timeout.operation in _SAME_SIZE_EVERYWHERE else None
            calls[timeout.sequence][number] = (timeout.operation, size)
    odd: set[int] = set()
    for by_rank in calls.values():
        [(usual, times)] = Counter(by_rank.values()).most_common(1)
        odd |= {number for number, call in by_rank.items() if call != usual and 2 * times > len(by_rank)}
    return odd


def _silent(ranks: Ranks, default: ProcessGroup, world: int) -> set[int]:
    """The ranks that the watchdog says nothing of. If they are many, the logs are more likely incomplete."""
    victims = {number for number, rank in ranks.items() if _is_victim(rank)}
    is_named = any(ranks[number].group is not None for number in default.failed.values())
    size = max(world, default.size or 0) if is_named else world
    if 2 * (size - len(victims)) > len(victims) and not size == len(ranks) == 2:
        return set()
    return {n for n in range(size) if n not in victims and not (n in ranks and ranks[n].progress)}
