"""The times in which GPUs may still be starting, so that new trouble is Unknown and no fault. No I/O."""

from gpumend.agent.intervals import Intervals
from gpumend.api.health import Fault
from gpumend.api.vocabulary import Component, Kind
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.probes import FABRIC_TIMEOUT, LINKS_DOWN, MISSING, waits_for_fabric
from gpumend.detect.readings import Probe, ProbeState


def is_of_nvlink(fault: Fault | Finding) -> bool:
    """Whether it is of the NVLinks or their fabric, which come up after the driver."""
    return fault.kind == Kind.LINK_ERROR and fault.component != Component.NIC


class Grace:
    """Each grace ends at an uptime."""

    def __init__(self, intervals: Intervals) -> None:
        self._intervals = intervals
        self._everything = intervals.boot_grace
        self._late_parts = 0.0
        """For the links, the fabric, and GPUs that have not been listed yet."""
        self._training = 0.0
        """For links that are down while the fabric is in progress."""
        self._listed: set[str] = set()
        self._was_reset = self._was_away = self._may_be_new = False
        self._fabric_awaited_since: float | None = None

    @property
    def until(self) -> float:
        return max(self._everything, self._late_parts, self._training)

    def driver_is_away(self) -> None:
        """The driver is not loaded, or may be reloaded unseen. Its next answer is like the first after a boot."""
        self._was_away, self._fabric_awaited_since = True, None

    def driver_may_be_new(self) -> None:
        """At the driver's next answer, it is not known for how long it has been there."""
        self._may_be_new = True

    def was_reset(self, t: float) -> None:
        self._was_reset = True
        self.links_train_again(t)

    def links_train_again(self, t: float) -> None:
        self._everything = max(self._everything, t + self._intervals.reset_grace)
        self._fabric_awaited_since = None

    def feed(self, probe: Probe) -> None:
        if probe.state is ProbeState.UNAVAILABLE:
            self.driver_is_away()
        if probe.state is ProbeState.HUNG:
            self.driver_may_be_new()  # Someone may reload it.
        if probe.state is not ProbeState.ANSWERED:
            return
        if self._may_be_new:
            self._late_parts, self._listed, self._may_be_new = probe.t + self._intervals.boot_grace, set(), False
        self._listed |= {gpu.pci for gpu in probe.gpus}
        if self._was_away:
            self._everything, self._was_away = max(self._everything, probe.t + self._intervals.boot_grace), False
        if not any(map(waits_for_fabric, probe.gpus)):
            self._fabric_awaited_since = None
            return
        if self._fabric_awaited_since is None:
            self._fabric_awaited_since = probe.t
        self._training = min(probe.t + self._intervals.reset_grace, self._fabric_awaited_since + FABRIC_TIMEOUT)

    def covers(self, finding: Finding, probe: Probe) -> bool:
        if probe.state is ProbeState.HUNG:  # Only a boot excuses a missed deadline.
            return probe.t < self._intervals.boot_grace and not self._was_reset
        if probe.t < self._training and finding.code == LINKS_DOWN:
            return True
        may_be_late = is_of_nvlink(finding) or (finding.code == MISSING and finding.pci not in self._listed)
        return probe.t < self._everything or (probe.t < self._late_parts and may_be_late)
