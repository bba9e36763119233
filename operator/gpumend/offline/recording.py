"""Judges telemetry samples that were recorded over time."""

from collections.abc import Iterable
from dataclasses import replace

from gpumend.api.vocabulary import Remedy, Severity, format_duration
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu import slowdown
from gpumend.detect.gpu.slowdown import SlowdownTracker
from gpumend.detect.gpu.stalled import StallTracker
from gpumend.detect.gpu.stuck import StuckTracker
from gpumend.detect.gpu.telemetry import Line, parse_line
from gpumend.detect.readings import Sample
from gpumend.offline.recorded_state import StateReview
from gpumend.offline.review import MOST_GPUS, CountedFault, Review, Unreadable

DEFAULT_WINDOW = 300.0
"""A window for stuck GPUs that is shorter than this is also used for slowdowns."""
_LEFT_EARLY = 60.0


class RecordingReview:
    """Judges one node's recording.

    The verdict is on the end of the recording. What passed before then is reported, as Info.
    """

    def __init__(self, window: float, *, one_job: bool = False) -> None:
        self._window = window
        self._slowdown_window = window if window < DEFAULT_WINDOW else slowdown.WINDOW
        self._one_job = one_job
        self._review = Review()
        self._trackers: dict[str, tuple[StuckTracker, StallTracker, SlowdownTracker]] = {}
        self._state = StateReview()
        self._round: dict[str, Line] = {}
        self._holding: dict[str | None, dict[str, Finding]] = {}
        """The findings of each GPU's samples, and under None those of the states."""
        self._last_seen: dict[str, float] = {}
        self._first, self._last = float("inf"), 0.0
        self._has_utilization = False

    def feed(self, sample: Sample) -> None:
        self.feed_line(Line(sample))

    def feed_line(self, line: Line) -> None:
        sample = line.sample
        if sample.pci in self._round:
            self._judge_round()
        if sample.pci not in self._trackers:
            if len(self._trackers) >= MOST_GPUS:
                raise Unreadable(f"it has more than {MOST_GPUS} GPUs; give one node's recording at a time")
            self._trackers[sample.pci] = (
                StuckTracker(self._window),
                StallTracker(self._window),
                SlowdownTracker(self._slowdown_window),
            )
            self._review.add_gpu(sample.pci)
        self._round[sample.pci] = (
            replace(line, sample=replace(sample, pod="the job")) if self._one_job and line.has_sample else line
        )
        self._last_seen[sample.pci] = sample.t
        self._first, self._last = min(self._first, sample.t), max(self._last, sample.t)
        self._has_utilization |= sample.gpu_util is not None and sample.memory_util is not None

    def finish(self) -> Review:
        self._judge_round()
        if self._last - self._first < self._slowdown_window:
            for pci, (_, _, slow) in self._trackers.items():
                if suspicion := slow.suspicion(pci):
                    self._review.add(suspicion)
        if doubt := self._state.doubt:
            self._review.doubt(doubt)
        if not self._has_utilization and not self._review.faults:
            raise Unreadable("no sample has gpu_util and memory_util, so there is nothing to judge (MIG gives none)")
        if left := [f"{pci} at t={t:g}" for pci, t in self._last_seen.items() if self._last - t > _LEFT_EARLY]:
            self._review.notes.append(
                f"The samples of some GPUs end early, as if they were lost: {', '.join(left[:8])}."
            )
        if (length := self._last - self._first) < self._window:
            self._review.notes.append(
                f"The recording lasts {format_duration(length)}, and a GPU counts as stuck only after "
                f"{format_duration(self._window)}. Give a shorter --stuck-after to judge it."
            )
        return self._review

    def _judge_round(self) -> None:
        lines, self._round = self._round.values(), {}
        if with_state := [line for line in lines if line.state or line.driver]:
            t = with_state[0].sample.t
            self._hold(None, t, self._state.feed(t, with_state))
        samples = [line.sample for line in lines if line.has_sample]
        for sample in samples:
            stuck, stalled, slow = self._trackers[sample.pci]
            peers = [peer for peer in samples if peer.pod == sample.pod and peer is not sample] if sample.pod else []
            others = [other for other in samples if other is not sample]
            findings = (stuck.feed(sample), stalled.feed(sample, peers), slow.feed(sample, others))
            self._hold(sample.pci, sample.t, filter(None, findings))

    def _hold(self, source: str | None, t: float, findings: Iterable[Finding]) -> None:
        """Records the findings that hold at `t`, and ends the source's others."""
        holding = {found.id: found for found in findings}
        held, self._holding[source] = self._holding.get(source, {}), holding
        for name, finding in holding.items():
            tally = self._review.faults.setdefault(name, CountedFault(finding, count=0))
            tally.finding = finding
            tally.count += name not in held
        for name in held.keys() - holding.keys():
            message = printable(f"Ended at t={t:g}: {held[name].message}")
            ended = replace(held[name], severity=Severity.INFO, remedy=Remedy.NONE, message=message)
            self._review.faults[name].finding = ended


def read_lines(lines: Iterable[str], recording: RecordingReview) -> Review:
    """Judges the output of `gpumend record`. Raises Unreadable."""
    cut_short: Unreadable | None = None
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith(("#", "```")):
            continue
        if cut_short:
            raise cut_short
        try:
            parsed = parse_line(line)
        except ValueError as error:
            cut_short = Unreadable(f"line {number} is not a telemetry sample: {error}")
            # A recorder that is killed leaves half a line, but only at the end.
            if line.rstrip().endswith("}") or not line.startswith("{"):
                raise cut_short from None
        else:
            recording.feed_line(parsed)
    result = recording.finish()
    if cut_short:
        result.notes.append("The last line is cut short, and was left out.")
    return result
