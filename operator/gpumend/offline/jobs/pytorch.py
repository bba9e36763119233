"""The logs of a PyTorch job: its NCCL watchdog's lines, its tracebacks, and the reports among them.

`[rank3]:` is the global rank. `[Rank 3]` is the rank within one process group.
"""

import re
from dataclasses import replace

from gpumend.detect.findings import printable
from gpumend.offline import markup
from gpumend.offline.jobs import torchrun
from gpumend.offline.jobs.desync import DesyncReader
from gpumend.offline.jobs.flight_recorder import FlightRecorderReader
from gpumend.offline.jobs.ranks import DEFAULT_GROUP, CudaErrorKind, Progress, RankLog, Timeout
from gpumend.offline.jobs.suspects import find_suspects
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
_GROUP = re.compile(
    r"\[(?:PG (?:ID \d+ PG GUID )?(\w{1,64}+) ?(\(default_pg\))?[^\]]{0,80}?)?Rank (\d{1,6})\]", re.ASCII
)
_DETECTED = "detected by watchdog at work"
_SIGNAL = re.compile(
    r"Received a (?:global )?(?:dump|timeout)[a-z ]{0,40}? from {1,2}(?:(this local)|another|rank (\d{1,6}))", re.ASCII
)
_PROGRESS = re.compile(
    r"[Ll]ast enqueued (?:NCCL )?work: (-?\d{1,20}), last completed (?:NCCL )?work: (-?\d{1,20})", re.ASCII
)
_CUDA_ERROR = re.compile(r"(?:Error|with exception): (?:CUDA (?:driver )?error|Triton Error \[CUDA\]): ?(.{0,80})")
_CUDA_ERRORS = {
    "uncorrectable ECC": CudaErrorKind.ECC,
    "uncorrectable NVLink": CudaErrorKind.NVLINK,
    "peer GPU memory": CudaErrorKind.PEER_ACCESS,
}
_NCCL_ERROR = re.compile(r"NCCL error|ncclRemoteError|ncclSystemError")
_UNSIGNED_MINUS_ONE = 2**64 - 1
_PYTHON_EXCEPTION = 1


class PytorchReader:
    def __init__(self) -> None:
        self.wants_next = False
        self.messages = 0
        self.first_timeout: str | None = None
        """The first line on a time-out, or on what followed from one."""
        self.first_error: str | None = None
        self._ranks: dict[int, RankLog] = {}
        self._without_prefix: dict[int, RankLog] = {}
        """Before PyTorch 2.2 a line has only the rank within its group."""
        self._signallers: set[int] = set()
        """The ranks whose time-out others heard of."""
        self._latest_failed: dict[int, int] = {}
        self._cuda_errors: dict[CudaErrorKind, str] = {}
        self._errors_without_rank: list[tuple[CudaErrorKind, str]] = []
        self._desync = DesyncReader(self._latest_failed.get)
        self._flight_recorder = FlightRecorderReader()
        self._torchrun = torchrun.TorchrunReader()

    @property
    def ranks(self) -> int:
        return len(self._ranks or self._without_prefix)

    @property
    def cuda_error(self) -> str | None:
        """The first line with the most telling kind of CUDA error."""
        return next((self._cuda_errors[error] for error in CudaErrorKind if error in self._cuda_errors), None)

    def feed(self, line: str) -> None:
        found = _POD.search(line, 0, 400)
        pod = found[1] if found else None
        starts = list(_START.finditer(line))
        if not starts:
            self._read(None, line[:_LONGEST_MESSAGE], pod)
        for start, end in zip(starts, [*(start.start() for start in starts[1:]), len(line)], strict=False):
            message = line[start.start() : min(end, start.start() + _LONGEST_MESSAGE)]
            self._read(int(start[1]) if start[1] else None, message, pod)
        if self.wants_next or "ollective" in line or torchrun.HEADING in line:
            self._read_reports(line)

    def finish(self) -> None:
        for reader in (self._desync, self._flight_recorder, self._torchrun):
            reader.finish()
        self.wants_next = False
        if self._crashed_rank() is not None:
            self.messages += not self._cuda_errors
            self._cuda_errors.setdefault(*self._errors_without_rank[0])

    def suspects(self) -> list[JobSuspect]:
        ranks = dict(self._ranks or self._without_prefix)
        lagging = self._desync.lagging
        if not self._ranks and not _is_one_default_group(ranks, reported=bool(lagging)):
            ranks, lagging = {}, {}
        for number in self._signallers:
            ranks[number] = replace(ranks.get(number, RankLog()), failed=True)
        if (crashed := self._crashed_rank()) is not None:
            ranks[crashed] = replace(ranks.get(crashed, RankLog()), cuda_error=self._errors_without_rank[0][0])
        reason, numbers = find_suspects(ranks, lagging, self._flight_recorder.mismatches)
        return [self._suspect(reason, number, ranks.get(number, RankLog())) for number in numbers]

    def _suspect(self, reason: str, number: int, rank: RankLog) -> JobSuspect:
        host, pid, _ = self._torchrun.exits.get(number, (None, None, None))
        return JobSuspect(reason, host, pid, number, rank.pod)

    def _crashed_rank(self) -> int | None:
        """The rank of the only traceback with a CUDA error and no prefix, if torchrun's summary leaves no doubt."""
        if len(self._errors_without_rank) != 1 or len(self._torchrun.exits) != 1:
            return None
        [(number, ending)] = self._torchrun.exits.items()
        rank = (self._ranks or self._without_prefix).get(number, RankLog())
        return number if ending.code == _PYTHON_EXCEPTION and not (rank.waits or rank.cuda_error) else None

    def _read_reports(self, line: str) -> None:
        self._torchrun.feed(line)
        # The watchdog's lines are many and long, and never the analyzer's.
        begins_entry = "ProcessGroupNCCL" not in line and self._flight_recorder.feed(markup.without_note(line))
        if self._desync.feed(line) or begins_entry:
            self.messages += 1
            self.first_timeout = self.first_timeout or printable(line.strip())
        self.wants_next = self._torchrun.wants_next or self._flight_recorder.wants_next

    def _read(self, number: int | None, message: str, pod: str | None) -> None:
        group = _GROUP.search(message) if "Rank " in message else None
        timeout = _TIMEOUT.search(message) if group else None
        error = _cuda_error(message) if "CUDA" in message else None
        self.messages += bool(timeout) or "ProcessGroupNCCL" in message
        ranks = self._without_prefix if number is None else self._ranks
        if number is None and group and (timeout or error or group[1]):
            number = int(group[3])
        if number is None:
            # The summary may quote the traceback once more.
            if error and len(self._errors_without_rank) < 2 and not self._torchrun.exits:
                self._errors_without_rank.append((error, printable(message)))
            return
        rank = _entry(ranks, number)
        rank.pod = rank.pod or pod
        if group:
            self._read_watchdog(number, rank, message, group, timeout)
        # Aborting a collective that timed out can raise a CUDA error too, though none of the hardware's.
        if error and not (rank.failed and error is CudaErrorKind.OTHER):
            rank.cuda_error = min(error, rank.cuda_error or error, key=list(CudaErrorKind).index)
            self._cuda_errors.setdefault(error, printable(message))
            self.messages += 1
        if self.first_error is None and "rror" in message and _NCCL_ERROR.search(message):
            self.first_error = printable(message)

    def _read_watchdog(
        self, number: int, rank: RankLog, message: str, group: re.Match[str], timeout: re.Match[str] | None
    ) -> None:
        # The line about the dump signal always names the default group, wherever the time-out was.
        if signal := _SIGNAL.search(message):
            self.messages += 1
            self.first_timeout = self.first_timeout or printable(message)
            rank.failed |= bool(signal[1])
            if signal[2] and len(self._signallers) < MOST_RANKS:
                self._signallers.add(int(signal[2]))
            if progress := _PROGRESS.search(message):
                rank.progress = Progress(*(_count(text) for text in progress.groups()))
            return
        detected = _DETECTED in message
        timed_out = bool(timeout) or "Timeout at NCCL work" in message
        if not (timed_out or detected or "thread terminated with exception" in message):
            return
        if timeout and not rank.timeout:
            sequence, elements_in, elements_out = (int(text) if text else None for text in timeout.group(2, 4, 5))
            rank.timeout = Timeout(sequence, timeout[3], elements_in, elements_out)
        if timed_out:
            self.first_timeout = self.first_timeout or printable(message)
        rank.failed |= timed_out or detected
        rank.failure_logged |= detected or bool(timeout)
        if rank.rank_in_group is None:
            rank.rank_in_group = int(group[3])
        if rank.rank_in_group == int(group[3]):
            rank.group = rank.group or (DEFAULT_GROUP if group[2] else group[1])
            # An uncaught exception repeats the time-out without the prefix.
            if not self._ranks or self._ranks.get(number) is rank:
                self._latest_failed[rank.rank_in_group] = number
        else:
            # A report that follows is on a second group of this rank.
            self._latest_failed.pop(int(group[3]), None)


def _entry(ranks: dict[int, RankLog], number: int) -> RankLog:
    if number not in ranks:
        if len(ranks) >= MOST_RANKS:
            raise Unreadable(f"it has more than {MOST_RANKS:,} ranks; give one job's logs at a time")
        ranks[number] = RankLog()
    return ranks[number]


def _count(text: str) -> int:
    return -1 if int(text) == _UNSIGNED_MINUS_ONE else int(text)


def _cuda_error(message: str) -> CudaErrorKind | None:
    if not (found := _CUDA_ERROR.search(message)):
        return None
    return next((error for words, error in _CUDA_ERRORS.items() if words in found[1]), CudaErrorKind.OTHER)


def _is_one_default_group(ranks: dict[int, RankLog], *, reported: bool) -> bool:
    """Whether ranks within a group can pass for global ones. A desync report explains sequences that differ."""
    sequences = {rank.timeout.sequence for rank in ranks.values() if rank.timeout}
    return all(rank.group in (None, DEFAULT_GROUP) for rank in ranks.values()) and (reported or len(sequences) <= 1)
