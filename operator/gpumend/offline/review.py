"""The verdict on saved files: their faults, what was read, and what could not be."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpumend.api.vocabulary import Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.offline.kernel_log import formats

MOST_FAULTS = 10_000
MOST_GPUS = 1024
MOST_DOUBTS = 8


class Unreadable(Exception):
    """The input is not what it has to be. The text says why, for a person."""


@dataclass
class CountedFault:
    finding: Finding
    count: int = 1
    first_seen: str | None = None
    files: list[str] = field(default_factory=list)
    """Where it was found, if there were several."""


class JobSuspect(NamedTuple):
    """A process that a hung job waits for, with the fields that the file gives."""

    reason: str
    host: str | None = None
    pid: int | None = None
    rank: int | None = None
    pod: str | None = None


@dataclass
class Basis:
    """What a verdict rests on."""

    kernel_lines: int = 0
    all_lines_counted: bool = True
    """False for a long log, which is searched for faults without decoding each line."""
    gpus: set[str] = field(default_factory=set)
    fabric_manager_lines: int = 0
    nccl_answers: int = 0
    ranks: int = 0

    @property
    def gpu_count(self) -> int:
        """One form of output may name a GPU by its address, and another by its index."""
        indexed = sum(name.startswith("GPU") for name in self.gpus)
        return max(indexed, len(self.gpus) - indexed)

    def __bool__(self) -> bool:
        return bool(self.kernel_lines or self.gpus or self.fabric_manager_lines or self.nccl_answers or self.ranks)


@dataclass
class Review:
    faults: dict[str, CountedFault] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    basis: Basis = field(default_factory=Basis)
    doubts: list[str] = field(default_factory=list)
    """Reasons why a clean verdict could not be trusted."""
    suspects: list[JobSuspect] | None = None
    """None if no output of a job was read."""

    @property
    def remedy(self) -> Remedy:
        return max((tally.finding.remedy for tally in self.faults.values()), key=_rank, default=Remedy.NONE)

    @property
    def severity(self) -> Severity:
        return max((tally.finding.severity for tally in self.faults.values()), key=_rank, default=Severity.INFO)

    def worst_first(self) -> list[CountedFault]:
        return sorted(self.faults.values(), key=lambda tally: _weight(tally.finding), reverse=True)

    def add(self, finding: Finding, prefix: str = "") -> None:
        """Of the findings that share an id, the first of the worst speaks for all, until the driver takes it back."""
        tally = self.faults.get(name := finding.id)
        if tally is None:
            self._insert(name, CountedFault(_as_logged(finding, prefix), first_seen=formats.logged_at(prefix)))
            return
        tally.count += 1
        known = tally.finding
        same = finding.severity is known.severity and finding.remedy is known.remedy
        if finding.recovered or (not same and _weight(finding) > _weight(known)):
            tally.finding = _as_logged(finding, prefix)

    def add_gpu(self, name: str) -> None:
        """Counts a GPU whose state was read."""
        self.basis.gpus.add(name)
        if len(self.basis.gpus) > MOST_GPUS:
            raise Unreadable(f"it has more than {MOST_GPUS} GPUs; give one node's output at a time")

    def doubt(self, reason: str) -> None:
        if len(self.doubts) < MOST_DOUBTS and reason not in self.doubts:
            self.doubts.append(reason)

    def merge(self, other: "Review", file: str | None = None) -> None:
        """Adds the verdict on another file, which takes nothing back."""
        for name, tally in other.faults.items():
            known = self.faults.get(name) or self._insert(name, replace(tally, count=0, files=[]))
            known.finding = max(known.finding, tally.finding, key=_weight)
            known.count += tally.count
            known.files += [file] if file else []
        prefix = f"{file}: " if file else ""
        self.notes += [prefix + note for note in other.notes]
        self.doubts += [prefix + doubt for doubt in other.doubts]
        self.basis.kernel_lines += other.basis.kernel_lines
        self.basis.all_lines_counted &= other.basis.all_lines_counted
        self.basis.gpus |= other.basis.gpus
        self.basis.fabric_manager_lines += other.basis.fabric_manager_lines

    def _insert(self, name: str, tally: CountedFault) -> CountedFault:
        if len(self.faults) >= MOST_FAULTS:
            raise Unreadable(f"it has more than {MOST_FAULTS:,} different faults; give one node's log at a time")
        self.faults[name] = tally
        return tally


def _rank(value: Remedy | Severity) -> int:
    return value.rank


def _weight(finding: Finding) -> tuple[int, int]:
    return finding.severity.rank, finding.remedy.rank


def _as_logged(finding: Finding, prefix: str) -> Finding:
    if not prefix:
        return finding
    return replace(finding, evidence=(*finding.evidence[:-1], printable(f"{prefix} {finding.evidence[-1]}")))
