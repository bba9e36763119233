"""The rule of the NVML check: the driver's answers, and the GPUs against the node's own baseline. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from gpumend.agent import inventory
from gpumend.agent.intervals import Intervals
from gpumend.api.health import HealthStatus
from gpumend.api.vocabulary import GpuState, Kind, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.readings import Probe, ProbeState
from gpumend.detect.rule import Context, Outcome, Rule


class NvmlRule(Rule[Probe]):
    def __init__(self, pace: Intervals, stored: HealthStatus) -> None:
        self._pace = pace
        self._detector = ProbeDetector(pace.stuck_after)
        self._was_reset = False
        self._had_passthrough = False
        self.grace_until = pace.boot_grace
        """The uptime until which the GPUs may still be starting, after a boot or a reset."""
        self.excused: Collection[tuple[Kind, str]] = ()
        """The kinds of finding, each with its GPU, for which a harmless reason is known."""
        self._excused_at: dict[tuple[Kind, str | None], float] = {}
        self.gpus = [
            gpu.replace(state=GpuState.OK) if gpu.state is not GpuState.MISSING else gpu for gpu in stored.gpus
        ]

    def judge(self, reading: Probe, context: Context) -> Outcome:
        shortfalls = self._update_gpus(reading)
        findings = [*self._without_excused(self._detector.feed(reading), reading.t), *shortfalls]
        problem = _why_unknown(reading)
        complete = problem is None
        new = [f for f in findings if f.severity is not Severity.INFO and f.id not in context.raised]
        # Only a boot excuses a missed deadline.
        still_hangs = reading.state is ProbeState.HUNG and (self._was_reset or reading.t >= self._pace.boot_grace)
        if new and reading.t < self.grace_until and not still_hangs:
            findings = [finding for finding in findings if finding not in new]
            problem = f"still starting: {new[0].message}"
        return Outcome(findings, problem=problem, complete=complete)

    def _without_excused(self, findings: Iterable[Finding], t: float) -> Iterator[Finding]:
        """Times a finding from when it was last excused."""
        self._excused_at |= dict.fromkeys(self.excused, t)
        for finding in findings:
            excused_at = self._excused_at.get((finding.kind, finding.pci))
            if excused_at is None:
                yield finding
            elif t - excused_at >= self._pace.stuck_after:
                yield replace(finding, since=max(finding.since or excused_at, excused_at))

    def was_reset(self, gpus: Sequence[str], uptime: float) -> None:
        self._detector.forget(gpus)
        self._was_reset = True
        self._begin_grace(uptime)

    def new_baseline(self) -> None:
        """Takes the GPUs of the next probe as complete."""
        self.gpus = []
        self._detector.forget([])

    def _update_gpus(self, probe: Probe) -> list[Finding]:
        """Updates the list of GPUs, and returns what it lacks against its baseline."""
        if handed_over := [gpu.pci for gpu in self.gpus if gpu.pci in probe.passthrough]:
            self.gpus = [gpu for gpu in self.gpus if gpu.pci not in handed_over]
            self._detector.forget(handed_over)
        if probe.state is not ProbeState.ANSWERED:
            return []
        earlier, self.gpus = self.gpus, inventory.update_inventory(self.gpus, probe.gpus, probe.passthrough)
        links_were_unknown = self._had_passthrough or any(gpu.mig_enabled for gpu in earlier)
        self._had_passthrough = bool(probe.passthrough)
        if links_were_unknown and not (probe.passthrough or any(gpu.mig_enabled for gpu in self.gpus)):
            self._begin_grace(probe.t)  # The links train again, as after a reset.
        return [*inventory.shortfalls(self.gpus), *inventory.left_fabric(self.gpus, probe.gpus)]

    def _begin_grace(self, uptime: float) -> None:
        self.grace_until = max(self.grace_until, uptime + self._pace.reset_grace)


def _why_unknown(probe: Probe) -> str | None:
    """Why the probe does not tell how every GPU is. None if it does."""
    if probe.state is not ProbeState.ANSWERED:
        return probe.message or f"the driver's state is {probe.state}"
    return next((f"{gpu.pci} cannot be opened: {gpu.unreadable}" for gpu in probe.gpus if gpu.unreadable), None)
