"""A whole saved log or recording, summed up as one list of faults."""

import re
from dataclasses import dataclass, field, replace

from gpumend.api.vocabulary import Remedy, Severity, format_duration
from gpumend.detect import saved, xid
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.stalled import StallTracker
from gpumend.detect.gpu.stuck import StuckTracker
from gpumend.detect.kernel import LogDetector
from gpumend.detect.readings import Sample
from gpumend.detect.saved import Message
from gpumend.detect.traces import NAME_BYTE

MOST_FAULTS = 10_000
MOST_GPUS = 1024

# A message that ends inside a process name: the name held a newline, and the log was saved without escaping it.
_TORN = re.compile(
    rf"(?:NVRM: Xid \([^)]*\): \d+, pid=\d+, name=|INFO: task ?"
    rf"|.{{0,14}}BUG: soft lockup - [^\[]*\[){NAME_BYTE}{{0,14}}"
)
_NAME_PIECE = re.compile(rf"{NAME_BYTE}{{0,14}}")
_MOST_PIECES = 16
_MENTION = re.compile(r"NVRM: Xid \(|SXid \(PCI")


class Unreadable(Exception):
    """The input is not what it has to be. The text says why, for a person."""


@dataclass
class Tally:
    finding: Finding
    count: int = 1
    first_seen: str | None = None


@dataclass
class Review:
    faults: dict[str, Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def remedy(self) -> Remedy:
        return max((tally.finding.remedy for tally in self.faults.values()), key=_rank, default=Remedy.NONE)

    @property
    def severity(self) -> Severity:
        return max((tally.finding.severity for tally in self.faults.values()), key=_rank, default=Severity.INFO)

    def worst_first(self) -> list[Tally]:
        return sorted(self.faults.values(), key=lambda tally: _weight(tally.finding), reverse=True)

    def add(self, finding: Finding, prefix: str = "") -> None:
        """Of the findings that share an id, the first of the worst speaks for all, until the driver takes it back."""
        tally = self.faults.get(name := finding.id)
        if tally is None:
            if len(self.faults) >= MOST_FAULTS:
                raise Unreadable(f"it has more than {MOST_FAULTS:,} different faults; give one node's log at a time")
            self.faults[name] = Tally(_as_logged(finding, prefix), first_seen=saved.logged_at(prefix))
            return
        tally.count += 1
        known = tally.finding
        same = finding.severity is known.severity and finding.remedy is known.remedy
        if finding.recovered or (not same and _weight(finding) > _weight(known)):
            tally.finding = _as_logged(finding, prefix)


def _rank(value: Remedy | Severity) -> int:
    return value.rank


def _weight(finding: Finding) -> tuple[int, int]:
    return finding.severity.rank, finding.remedy.rank


def _as_logged(finding: Finding, prefix: str) -> Finding:
    if not prefix:
        return finding
    return replace(finding, evidence=(*finding.evidence[:-1], printable(f"{prefix} {finding.evidence[-1]}")))


class LogReview:
    def __init__(self) -> None:
        self._review = Review()
        self._detector = LogDetector()
        self._torn: list[Message] = []
        self._not_from_kernel = 0
        self.saw_the_driver = False

    @property
    def wants_next(self) -> bool:
        """Whether the next record matters even if it does not mention the driver."""
        return bool(self._torn) or self._detector.in_trace

    def feed(self, message: Message) -> None:
        if self._torn:
            if xid.parse(message.text) is None:
                self._torn.append(message)
                if _NAME_PIECE.fullmatch(message.text) and len(self._torn) < _MOST_PIECES:
                    return
            self._mend()
        if message.from_kernel and len(message.text) < 200 and _TORN.fullmatch(message.text):
            self._torn = [message]
        elif not (message.from_kernel and self._detect(message)) and _MENTION.search(message.text):
            self._not_from_kernel += 1

    def finish(self) -> Review:
        if self._torn:
            self._mend()
        if self._not_from_kernel:
            self._review.notes.append(
                f"Lines that mention an Xid but are not the driver's own were left out: {self._not_from_kernel}. "
                "If a log collector has wrapped the kernel's lines, remove its prefix."
            )
        return self._review

    def _mend(self) -> None:
        pieces, self._torn = self._torn, []
        self._detect(pieces[0]._replace(text=r"\x0a".join(piece.text for piece in pieces)))

    def _detect(self, message: Message) -> bool:
        findings = self._detector.feed(message.text)
        self.saw_the_driver = self.saw_the_driver or bool(findings) or message.text.startswith("NVRM")
        for finding in findings:
            self._review.add(finding, message.prefix)
        return bool(findings)


class RecordingReview:
    """The verdict is on the end of the recording. What passed before then is reported, as Info."""

    def __init__(self, window: float, *, one_job: bool = False) -> None:
        self._window = window
        self._one_job = one_job
        self._review = Review()
        self._trackers: dict[str, tuple[StuckTracker, StallTracker]] = {}
        self._round: dict[str, Sample] = {}
        self._holding: dict[str, dict[str, Finding]] = {}
        self._first, self._last = float("inf"), 0.0
        self._has_utilization = False

    def feed(self, sample: Sample) -> None:
        if sample.pci in self._round:
            self._judge_round()
        if sample.pci not in self._trackers:
            if len(self._trackers) >= MOST_GPUS:
                raise Unreadable(f"it has more than {MOST_GPUS} GPUs; give one node's recording at a time")
            self._trackers[sample.pci] = StuckTracker(self._window), StallTracker(self._window)
        self._round[sample.pci] = replace(sample, pod="the job") if self._one_job else sample
        self._first, self._last = min(self._first, sample.t), max(self._last, sample.t)
        self._has_utilization |= sample.gpu_util is not None and sample.memory_util is not None

    def finish(self) -> Review:
        self._judge_round()
        if not self._has_utilization:
            raise Unreadable("no sample has gpu_util and memory_util, so there is nothing to judge (MIG gives none)")
        if (length := self._last - self._first) < self._window:
            self._review.notes.append(
                f"The recording lasts {format_duration(length)}, and a GPU counts as stuck only after "
                f"{format_duration(self._window)}. Give a shorter --stuck-after to judge it."
            )
        return self._review

    def _judge_round(self) -> None:
        samples, self._round = self._round.values(), {}
        for sample in samples:
            stuck, stalled = self._trackers[sample.pci]
            peers = [peer for peer in samples if peer.pod == sample.pod and peer is not sample] if sample.pod else []
            holding = {found.id: found for found in (stuck.feed(sample), stalled.feed(sample, peers)) if found}
            held, self._holding[sample.pci] = self._holding.get(sample.pci, {}), holding
            for name, finding in holding.items():
                tally = self._review.faults.setdefault(name, Tally(finding, count=0))
                tally.finding = finding
                tally.count += name not in held
            for name in held.keys() - holding.keys():
                message = printable(f"Ended at t={sample.t:g}: {held[name].message}")
                ended = replace(held[name], severity=Severity.INFO, remedy=Remedy.NONE, message=message)
                self._review.faults[name].finding = ended
