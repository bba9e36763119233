"""The rule of the NVML check: the driver's answers, and the GPUs against the node's own baseline. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpumend.agent.checks.grace import Grace
from gpumend.agent.intervals import Intervals
from gpumend.api.health import HealthStatus
from gpumend.api.vocabulary import GpuState, Kind, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.inventory import shortfalls, update_inventory
from gpumend.detect.gpu.links import has_switch, lost_to_switch
from gpumend.detect.gpu.probes import LINKS_DOWN, ProbeDetector
from gpumend.detect.readings import Probe, ProbeState
from gpumend.detect.rule import CheckRule, Context, Debounce, GpuReset, Inventory, RuleOutcome


class NvmlRule(CheckRule[Probe]):
    def __init__(self, intervals: Intervals, stored: HealthStatus) -> None:
        self._intervals = intervals
        self._detector = ProbeDetector(intervals.stuck_after)
        self._had_passthrough = self._has_nvswitch = False
        self._grace = Grace(intervals)
        self._links_down = Debounce(intervals.confirm_after)
        self._was_ready: bool | None = None
        """Whether its last outcome left the driver Ready. None before the first."""
        self._version = stored.driver.version if stored.driver else None
        self._settled = {gpu.uuid for gpu in stored.gpus if gpu.nvlinks is not None or gpu.nvlinks_expected}
        """The GPUs whose links are held against their own past alone, which a person may have accepted."""
        self._accepting = False
        self._excused_at: dict[tuple[Kind, str | None], float] = {}
        self._gpus = [
            gpu.replace(state=GpuState.OK) if gpu.state is not GpuState.MISSING else gpu for gpu in stored.gpus
        ]

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        self._follow_driver(reading, context)
        missing = self._update_gpus(reading)
        findings = [*self._without_excused(self._detector.feed(reading), context), *missing]
        problem = _why_unknown(reading)
        complete = problem is None
        new = (f for f in findings if f.severity is not Severity.INFO and f.id not in context.raised)
        if early := [finding for finding in new if self._grace.covers(finding, reading)]:
            problem = f"still starting: {early[0].message}"
        self._was_ready = problem is None
        lasting, covered = self._with_lasting_links(findings, context), {finding.id for finding in early}
        findings = [finding for finding in lasting.findings if finding.id not in covered]
        return replace(lasting, findings=findings, problem=problem, complete=complete)

    def _with_lasting_links(self, findings: list[Finding], context: Context) -> RuleOutcome:
        """A link to a switch counts against its GPU only when the others have had time to lose theirs too."""
        if not has_switch(self.add_to(Inventory(), current=True)):
            return RuleOutcome(findings)
        down = [finding for finding in findings if finding.code == LINKS_DOWN]
        own = self._links_down.confirm([] if lost_to_switch(self._gpus) else down, context)
        return replace(own, findings=[*(finding for finding in findings if finding not in down), *own.findings])

    def _follow_driver(self, probe: Probe, context: Context) -> None:
        earlier, self._version = self._version, probe.driver_version or self._version
        if self._was_ready is None:
            if not context.driver_ready or earlier != self._version:
                self._grace.driver_may_be_new()
        # A rule gets no probe while the agent has let go, but the driver's state has changed without it.
        elif (self._was_ready and not context.driver_ready) or earlier not in (None, self._version):
            self._grace.driver_is_away()
        self._grace.feed(probe)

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
        return replace(inventory, gpus=self._gpus, gpus_ready_at=self._grace.until, has_nvswitch=self._has_nvswitch)

    def was_reset(self, reset: GpuReset) -> None:
        self._detector.forget(reset.gpus)
        self._grace.was_reset(reset.uptime)

    def new_baseline(self) -> None:
        self._gpus, self._accepting = [], True
        self._detector.forget([])

    def _update_gpus(self, probe: Probe) -> list[Finding]:
        """Updates the list of GPUs, and returns what it lacks against its baseline."""
        if handed_over := [gpu.pci for gpu in self._gpus if gpu.pci in probe.passthrough]:
            self._gpus = [gpu for gpu in self._gpus if gpu.pci not in handed_over]
            self._detector.forget(handed_over)
        if probe.state is not ProbeState.ANSWERED:
            return []
        if self._accepting:
            self._settled, self._accepting = {gpu.uuid for gpu in probe.gpus}, False
        earlier, self._gpus = self._gpus, update_inventory(self._gpus, probe.gpus, probe.passthrough, self._settled)
        self._has_nvswitch |= any(gpu.nvswitch for gpu in probe.gpus)
        links_were_unknown = self._had_passthrough or any(gpu.mig_enabled for gpu in earlier)
        self._had_passthrough = bool(probe.passthrough)
        if links_were_unknown and not (probe.passthrough or any(gpu.mig_enabled for gpu in self._gpus)):
            self._grace.links_train_again(probe.t)
        return shortfalls(self._gpus, probe.gpus)


def _why_unknown(probe: Probe) -> str | None:
    """Why the probe does not tell how every GPU is. None if it does."""
    if probe.state is not ProbeState.ANSWERED:
        return probe.message or f"the driver's state is {probe.state}"
    return next((f"{gpu.pci} cannot be opened: {gpu.unreadable}" for gpu in probe.gpus if gpu.unreadable), None)
