"""The rule of the NVML check: the driver's answers, and the GPUs against the node's own baseline. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpumend.agent.intervals import Intervals
from gpumend.agent.inventory import left_fabric, shortfalls, update_inventory
from gpumend.api.health import HealthStatus
from gpumend.api.vocabulary import GpuState, Kind, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.probes import ProbeDetector
from gpumend.detect.readings import Probe, ProbeState
from gpumend.detect.rule import CheckRule, Context, GpuReset, Inventory, RuleOutcome


class NvmlRule(CheckRule[Probe]):
    def __init__(self, intervals: Intervals, stored: HealthStatus) -> None:
        self._intervals = intervals
        self._detector = ProbeDetector(intervals.stuck_after)
        self._was_reset = False
        self._had_passthrough = self._has_nvswitch = False
        self._grace_until = intervals.boot_grace
        """The uptime until which the GPUs may still be starting, after a boot or a reset."""
        self._excused_at: dict[tuple[Kind, str | None], float] = {}
        self._gpus = [
            gpu.replace(state=GpuState.OK) if gpu.state is not GpuState.MISSING else gpu for gpu in stored.gpus
        ]

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        missing = self._update_gpus(reading)
        findings = [*self._without_excused(self._detector.feed(reading), context), *missing]
        problem = _why_unknown(reading)
        complete = problem is None
        new = [f for f in findings if f.severity is not Severity.INFO and f.id not in context.raised]
        # Only a boot excuses a missed deadline.
        still_hangs = reading.state is ProbeState.HUNG and (self._was_reset or reading.t >= self._intervals.boot_grace)
        if new and reading.t < self._grace_until and not still_hangs:
            findings = [finding for finding in findings if finding not in new]
            problem = f"still starting: {new[0].message}"
        return RuleOutcome(findings, problem=problem, complete=complete)

    def _without_excused(self, findings: Iterable[Finding], context: Context) -> Iterator[Finding]:
        """Times a finding from when it was last excused."""
        self._excused_at |= dict.fromkeys(context.excused, context.t)
        for finding in findings:
            excused_at = self._excused_at.get((finding.kind, finding.pci))
            if excused_at is None:
                yield finding
            elif context.t - excused_at >= self._intervals.stuck_after:
                yield replace(finding, since=max(finding.since or excused_at, excused_at))

    def add_to(self, inventory: Inventory, *, current: bool) -> Inventory:
        return replace(inventory, gpus=self._gpus, gpus_ready_at=self._grace_until, has_nvswitch=self._has_nvswitch)

    def was_reset(self, reset: GpuReset) -> None:
        self._detector.forget(reset.gpus)
        self._was_reset = True
        self._begin_grace(reset.uptime)

    def new_baseline(self) -> None:
        self._gpus = []
        self._detector.forget([])

    def _update_gpus(self, probe: Probe) -> list[Finding]:
        """Updates the list of GPUs, and returns what it lacks against its baseline."""
        if handed_over := [gpu.pci for gpu in self._gpus if gpu.pci in probe.passthrough]:
            self._gpus = [gpu for gpu in self._gpus if gpu.pci not in handed_over]
            self._detector.forget(handed_over)
        if probe.state is not ProbeState.ANSWERED:
            return []
        earlier, self._gpus = self._gpus, update_inventory(self._gpus, probe.gpus, probe.passthrough)
        self._has_nvswitch |= any(gpu.nvswitch for gpu in probe.gpus)
        links_were_unknown = self._had_passthrough or any(gpu.mig_enabled for gpu in earlier)
        self._had_passthrough = bool(probe.passthrough)
        if links_were_unknown and not (probe.passthrough or any(gpu.mig_enabled for gpu in self._gpus)):
            self._begin_grace(probe.t)  # The links train again, as after a reset.
        return [*shortfalls(self._gpus), *left_fabric(self._gpus, probe.gpus)]

    def _begin_grace(self, uptime: float) -> None:
        self._grace_until = max(self._grace_until, uptime + self._intervals.reset_grace)


def _why_unknown(probe: Probe) -> str | None:
    """Why the probe does not tell how every GPU is. None if it does."""
    if probe.state is not ProbeState.ANSWERED:
        return probe.message or f"the driver's state is {probe.state}"
    return next((f"{gpu.pci} cannot be opened: {gpu.unreadable}" for gpu in probe.gpus if gpu.unreadable), None)
