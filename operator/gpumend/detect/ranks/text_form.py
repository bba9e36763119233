"""The text answer of NCCL 2.24 and later, which lists only the ranks that stand out."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from gpumend.detect.ranks.status import HOST, Communicator, Count, InvalidStatus, RankProcess, Status, agreed_ranks

MOST_LINES = 200_000

_NUMBER = r"\d{1,20}"
_ABOUT_RANKS = (
    rf"(?:(?P<ranks>{_NUMBER}) ranks|Rank (?P<rank>{_NUMBER}))"
    rf"(?: ha(?:s|ve) (?:launched up to operation (?P<launched>{_NUMBER})|(?P<none>not launched any operations)"
    r"|status (?P<state>[A-Z]{1,12}))| reported [\w ]{1,60}?)?"
    rf"(?: -- GPU \d+(?: \(NVML \d+\))? managed by process (?P<pid>{_NUMBER}) on node (?P<host>{HOST})| -- \[.*)?"
)
_SHAPES = {
    "ranks": _ABOUT_RANKS,
    "heading": rf"#(?P<group>{_NUMBER})-\d+ \((?P<hash>[0-9a-f]{{1,16}})\) (?P<problem>[A-Z]+)",
    "job_problem": r"INCOMPLETE|DEAD|TIMEOUT",
    "process": rf"Process (?P<pid>{_NUMBER}) on node (?P<host>{HOST}) managing GPUs? .*",
    "different": r"Communicator ranks have different (?:status|(?P<collective>\w{1,32}) operation counts)",
    "group": rf"(?P<group>{_NUMBER}) +\d+ +\d+ +[\d-]+ +(?P<size>{_NUMBER}) +\d+ +[A-Z,]+ +(?P<problems>[A-Z,]+)",
    "totals": rf"\d+ +\d+ +(?:\d+ +\d+ +)?(?P<gpus>{_NUMBER})",
    "title": r"Communicators\.\.\..*|Errors|Warnings",
}
_LINES = {shape: re.compile(pattern, re.ASCII) for shape, pattern in _SHAPES.items()}
_LONGEST_LINE = 400
_LEFT = frozenset({"NOCOMM", "UNKNOWN", "FINALIZE", "ABORT"})


def is_status_line(line: str) -> bool:
    """Whether the line has a shape that `parse` reads."""
    return _match(line) is not None


def parse(text: str) -> Status:
    """Raises InvalidStatus."""
    if text.count("\n") > MOST_LINES:
        raise InvalidStatus(f"it has more than {MOST_LINES:,} lines")
    answer = _Answer()
    for line in text.split("\n"):
        if matched := _match(line):
            answer.read(*matched)
    return answer.finish()


def _match(line: str) -> tuple[str, re.Match[str]] | None:
    line = " ".join(line[:_LONGEST_LINE].split())
    return next(((shape, found) for shape, pattern in _LINES.items() if (found := pattern.fullmatch(line))), None)


@dataclass
class _Group:
    """Ranks that a warning lists together."""

    ranks: int
    named: set[RankProcess] = field(default_factory=set)


@dataclass
class _Section:
    """What the errors and warnings say about one communicator."""

    size: int | None
    counts: defaultdict[str, dict[int, _Group]] = field(default_factory=lambda: defaultdict(dict))
    states: dict[str, _Group] = field(default_factory=dict)

    def finish(self) -> Communicator:
        counts = {
            collective: tuple(Count(n, group.ranks, frozenset(group.named)) for n, group in sorted(groups.items()))
            for collective, groups in self.counts.items()
        }
        gone = [group for state, group in self.states.items() if state in _LEFT]
        minority = 2 * sum(group.ranks for group in gone) < sum(group.ranks for group in self.states.values())
        return Communicator(counts, frozenset(process for group in gone if minority for process in group.named))


class _Answer:
    def __init__(self) -> None:
        self._gpus: int | None = None
        self._sizes: dict[str, int] = {}
        self._sections: dict[str, _Section] = {}
        self._headings: Counter[str] = Counter()
        self._names: dict[str, str] = {}
        self._problems: set[str] = set()
        self._unresponsive: set[RankProcess] = set()
        self._unreachable: set[RankProcess] = set()
        self._claims: defaultdict[RankProcess, set[int]] = defaultdict(set)
        self._section: _Section | None = None
        self._problem = ""
        self._collective: str | None = None
        self._group: _Group | None = None

    def read(self, shape: str, found: re.Match[str]) -> None:
        if shape == "ranks":
            self._read_ranks(found)
        elif shape == "heading":
            self._open_section(found)
        elif shape == "different":
            self._collective, self._group = found["collective"], None
        elif shape == "process" and self._problem in ("INCOMPLETE", "DEAD"):
            self._unreachable.add(RankProcess(found["host"], int(found["pid"])))
        elif shape == "group":
            self._sizes[found["group"]] = int(found["size"])
            self._problems.update(found["problems"].split(","))
        elif shape == "totals" and not self._sizes:
            self._gpus = int(found["gpus"])
        elif shape in ("job_problem", "title"):
            self._section, self._problem = None, found[0]

    def _open_section(self, found: re.Match[str]) -> None:
        # Communicators that were split from one parent can share a hash, so the later ones are numbered.
        label = found[0].partition(")")[0]
        if label not in self._names:
            self._headings[found["hash"]] += 1
            self._names[label] = f"{found['hash']} {self._headings[found['hash']]}"
        self._section = self._sections.setdefault(self._names[label], _Section(self._sizes.get(found["group"])))
        self._problem, self._collective, self._group = found["problem"], None, None
        self._problems.add(self._problem)

    def _read_ranks(self, found: re.Match[str]) -> None:
        if self._section is None:
            return
        size = int(found["ranks"] or 1)
        if self._collective and (found["launched"] or found["none"]):
            self._group = self._section.counts[self._collective][int(found["launched"] or 0)] = _Group(size)
        elif found["state"]:
            self._group = self._section.states[found["state"]] = _Group(size)
        if not (found["host"] and found["rank"]):
            return
        process = RankProcess(found["host"], int(found["pid"]))
        if self._gpus and self._section.size == self._gpus:
            self._claims[process].add(int(found["rank"]))
        if self._problem == "INCOMPLETE":
            self._unresponsive.add(process)
        elif self._group:
            self._group.named.add(process)

    def finish(self) -> Status:
        if not (self._sizes or self._sections):
            raise InvalidStatus("it lists no communicator")
        incomplete = "INCOMPLETE" in self._problems
        # Before 2.26 only the job's own list has the processes. One that no communicator misses has simply ended.
        unresponsive = self._unresponsive or (self._unreachable if incomplete else set())
        return Status(
            {name: section.finish() for name, section in self._sections.items()},
            unresponsive=frozenset(unresponsive),
            incomplete=incomplete,
            failed="ERROR" in self._problems,
            global_ranks=agreed_ranks(self._claims),
        )
