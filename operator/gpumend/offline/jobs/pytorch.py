"""The logs of PyTorch's NCCL watchdog. A rank that waits times out, so the cause is the rank that does not.

`[rank3]:` is the global rank. `[Rank 3]` is the rank within one process group.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gpumend.detect.findings import printable
from gpumend.offline.review import JobSuspect, Unreadable

MOST_RANKS = 100_000
_LONGEST_MESSAGE = 1000

# Ranks that share a terminal run into each other's lines, so a message can start anywhere. Of two prefixes in a row,
# the first is torchrun's own.
_START = re.compile(
    r"(?:\[rank(\d{1,6})\]: ?)++|(?<!\]:)(?<!\]: )\[[EWI]\d{0,4} (?:[\d:.]+ )?ProcessGroupNCCL", re.ASCII
)
_POD = re.compile(r"\[pod/([a-z0-9.-]{1,253})/")
_TIMEOUT = re.compile(
    r"\[Rank (\d{1,6})\] Watchdog caught collective operation timeout: "
    r"WorkNCCL\((?:SeqNum=(\d{1,18}), )?OpType=(\w{1,40})(?:, NumelIn=(\d{1,18}), NumelOut=(\d{1,18}))?",
    re.ASCII,
)
_GROUP = re.compile(r"\[PG (?:ID \d+ PG GUID )?(\w{1,64}) ?(\(default_pg\))?[^\]]{0,80}?Rank (\d{1,6})\]", re.ASCII)
_OWN_FAILURE = re.compile(r"detected by watchdog at work|Timeout at NCCL work|timeout from this local rank")
_PROGRESS = re.compile(r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,20}), last completed (?:NCCL )?work: (-?\d{1,20})")
_CUDA_ERROR = re.compile(r"watchdog thread terminated with exception: CUDA error")
_NCCL_ERROR = re.compile(r"NCCL error|ncclRemoteError|ncclSystemError")
_DEFAULT_GROUP = "0"
_SAME_SIZE_EVERYWHERE = ("ALLREDUCE", "BROADCAST", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")


class _Timeout(NamedTuple):
    sequence: int | None
    operation: str
    elements_in: int | None
    elements_out: int | None
    rank_in_group: int


@dataclass(slots=True)
class _Rank:
    pod: str | None = None
    timeout: _Timeout | None = None
    group: str | None = None
    """The process group of its failure."""
    failed: bool = False
    """Its own watchdog gave up on a collective."""
    has_work: bool | None = None
    """Whether a collective was outstanding when another rank gave up."""
    cuda_error: bool = False


class PytorchReader:
    wants_next = False

    def __init__(self) -> None:
        self.messages = 0
        self.first_timeout: str | None = None
        self.first_error: str | None = None
        self._ranks: dict[int, _Rank] = {}
        self._without_prefix: dict[int, _Rank] = {}
        """Before PyTorch 2.2 a line has only the rank within its group."""

    @property
    def ranks(self) -> int:
        return len(self._ranks or self._without_prefix)

    def feed(self, line: str) -> None:
        pod = _POD.search(line, 0, 400)
        starts = list(_START.finditer(line))
        if not starts:
            self._read(None, line[:_LONGEST_MESSAGE], pod and pod[1])
        for start, end in zip(starts, [*(start.start() for start in starts[1:]), len(line)], strict=False):
            message = line[start.start() : min(end, start.start() + _LONGEST_MESSAGE)]
            self._read(int(start[1]) if start[1] else None, message, pod and pod[1])

    def finish(self) -> None:
        pass

    def suspects(self) -> list[JobSuspect]:
        ranks = self._ranks or self._without_prefix
        groups = {rank.group for rank in ranks.values()} - {None, _DEFAULT_GROUP}
        sequences = {rank.timeout.sequence for rank in ranks.values() if rank.timeout}
        if not self._ranks and (groups or len(sequences) > 1):
            return []
        for reason, numbers in (
            ("had a CUDA error of its own", [number for number, rank in ranks.items() if rank.cuda_error]),
            ("had launched nothing more while other ranks timed out", _idle(ranks) if self.first_timeout else []),
            ("called another collective than the other ranks", _odd_calls(ranks)),
            ("has no time-out in these logs, while the other ranks have", _silent(ranks) if self.first_timeout else []),
        ):
            if numbers:
                return [JobSuspect(reason, rank=n, pod=ranks.get(n, _Rank()).pod) for n in sorted(numbers)]
        return []

    def _read(self, number: int | None, message: str, pod: str | None) -> None:
        timeout, group = _TIMEOUT.search(message), _GROUP.search(message)
        self.messages += bool(timeout) or "ProcessGroupNCCL" in message
        if number is not None:
            rank = _entry(self._ranks, number)
        elif timeout or group:
            rank = _entry(self._without_prefix, int(timeout[1] if timeout else group[3] if group else 0))
        else:
            return
        rank.pod = rank.pod or pod
        if timeout and not rank.timeout:
            sequence, elements_in, elements_out = (int(text) if text else None for text in timeout.group(2, 4, 5))
            rank.timeout = _Timeout(sequence, timeout[3], elements_in, elements_out, int(timeout[1]))
            self.first_timeout = self.first_timeout or printable(message)
        if timeout or _OWN_FAILURE.search(message):
            rank.failed = True
            # The line about the dump signal always names the default group.
            if group and rank.group is None and "local rank" not in message:
                rank.group = _DEFAULT_GROUP if group[2] else group[1]
        elif progress := _PROGRESS.search(message):
            rank.has_work = int(progress[1]) > int(progress[2])
        rank.cuda_error |= bool(_CUDA_ERROR.search(message))
        if self.first_error is None and _NCCL_ERROR.search(message):
            self.first_error = printable(message)


def _entry(ranks: dict[int, _Rank], number: int) -> _Rank:
    if number not in ranks:
        if len(ranks) >= MOST_RANKS:
            raise Unreadable(f"it has more than {MOST_RANKS:,} ranks; give one job's logs at a time")
        ranks[number] = _Rank()
    return ranks[number]


def _idle(ranks: dict[int, _Rank]) -> list[int]:
    """The ranks that heard of another's time-out with no collective of their own outstanding."""
    return [number for number, rank in ranks.items() if not rank.failed and rank.has_work is False]


def _odd_calls(ranks: dict[int, _Rank]) -> list[int]:
    """The ranks that timed out in another call than most of their group, at the same place in its sequence."""
    calls: defaultdict[tuple[str | None, int], dict[int, tuple[str, int | None]]] = defaultdict(dict)
    for number, rank in ranks.items():
        timeout = rank.timeout
        if timeout is None or timeout.sequence is None or timeout.operation in ("SEND", "RECV", "COALESCED"):
            continue
        # Without a group's name, only equal ranks suggest that it is the default one.
        if rank.group is not None or timeout.rank_in_group == number:
            size = timeout.elements_in if timeout.operation in _SAME_SIZE_EVERYWHERE else None
            calls[rank.group or _DEFAULT_GROUP, timeout.sequence][number] = (timeout.operation, size)
    odd = []
    for by_rank in calls.values():
        [(usual, times)] = Counter(by_rank.values()).most_common(1)
        odd += [number for number, call in by_rank.items() if call != usual and 2 * times > len(by_rank)]
    return odd


def _silent(ranks: dict[int, _Rank]) -> list[int]:
    """The ranks that the watchdog says nothing of. If they are many, the logs are more likely incomplete."""
    waiting = {number for number, rank in ranks.items() if rank.failed or rank.has_work}
    size = max(max(ranks) + 1, *map(_world_size, ranks.values()))
    if 2 * (size - len(waiting)) > len(waiting) and not size == len(ranks) == 2:
        return []
    return [number for number in range(size) if number not in waiting]


def _world_size(rank: _Rank) -> int:
    """What a gather or a scatter in the default group shows of the job's size, or zero."""
    timeout = rank.timeout
    if not (timeout and timeout.elements_in and timeout.elements_out) or rank.group != _DEFAULT_GROUP:
        return 0
    if timeout.operation not in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"):
        return 0
    smaller, larger = sorted((timeout.elements_in, timeout.elements_out))
    return larger // smaller
