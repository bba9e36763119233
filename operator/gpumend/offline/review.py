"""A whole saved log or recording, summed up as one list of faults."""

from dataclasses import dataclass, field, replace

from gpumend.api.vocabulary import Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.offline.kernel_log import formats

MOST_FAULTS = 10_000
MOST_GPUS = 1024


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
            self.faults[name] = Tally(_as_logged(finding, prefix), first_seen=formats.logged_at(prefix))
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
