"""Turns NVML's probes into the findings that hold now. Only an answer from the driver cures anything."""

from collections.abc import Iterator, Sequence

from gpumend.api.vocabulary import Kind, Remedy, Severity, format_duration
from gpumend.detect import catalog
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.stalled import StallTracker
from gpumend.detect.gpu.stuck import StuckTracker
from gpumend.detect.readings import BlockedTask, GpuReading, Probe, ProbeState, Sample

CRASHES_IN_A_ROW = 3
FABRIC_TIMEOUT = 600.0  # Fabric Manager starts after the driver, and may take minutes
MISSING = "missing"
LINKS_DOWN = "links-down"


def missing(pci: str) -> Finding:
    message = "The GPU was here before, and the driver no longer lists it"
    return Finding(Kind.LOST, Severity.CRITICAL, Remedy.REBOOT_NODE, message, pci, code=MISSING)


def links_down(pci: str, up: int, expected: int) -> Finding:
    message = f"Only {up} of the GPU's {expected} NVLinks are up"
    return Finding(Kind.LINK_ERROR, Severity.DEGRADED, Remedy.RESET_GPU, message, pci, code=LINKS_DOWN)


def fewer_links(pci: str, up: int, others: int) -> Finding:
    message = f"The GPU has {up} NVLinks up, as when it was taken for healthy, and its neighbours have {others}"
    return Finding(Kind.LINK_ERROR, Severity.INFO, Remedy.NONE, message, pci, code="fewer-links")


def no_fabric(pci: str, since: float | None = None) -> Finding:
    message = "The GPU is still waiting to join the NVSwitch fabric: is Fabric Manager running?"
    return Finding(Kind.LINK_ERROR, Severity.INFO, Remedy.NONE, message, pci, code="no-fabric", since=since)


def waits_for_fabric(gpu: GpuReading) -> bool:
    return gpu.fabric_ready is False and not gpu.fabric_error


def left_fabric(pci: str) -> Finding:
    message = "The GPU was in an NVSwitch fabric before, and the driver has left it out"
    return Finding(Kind.LINK_ERROR, Severity.DEGRADED, Remedy.RESET_GPU, message, pci, code="fabric")


def judge_reading(gpu: GpuReading) -> Iterator[Finding]:
    """What one look at one GPU is enough to tell."""

    def finding(kind: Kind, severity: Severity, remedy: Remedy, message: str, code: str) -> Finding:
        return Finding(kind, severity, remedy, printable(message), gpu.pci, code=code)

    if gpu.lost:
        message = f"The driver cannot reach the GPU: {gpu.lost}"
        yield finding(Kind.LOST, Severity.CRITICAL, Remedy.REBOOT_NODE, message, "unreachable")
    if gpu.recovery_action:
        yield finding(*catalog.RECOVERY_ACTIONS.get(gpu.recovery_action, catalog.UNKNOWN_ACTION), "recovery-action")
    if gpu.remap_failed:
        message = "A bad memory row could not be remapped, which no reset undoes: replace the card"
        yield finding(Kind.MEMORY_ERROR, Severity.DEGRADED, Remedy.QUARANTINE, message, "remap-failed")
    if gpu.worn_out:
        message = "The GPU's memory has more errors than it can repair: replace the card"
        yield finding(Kind.MEMORY_ERROR, Severity.DEGRADED, Remedy.QUARANTINE, message, "worn-out")
    if gpu.remap_pending:
        message = "A bad memory row or page is waiting for a reset to take it out of use"
        yield finding(Kind.MEMORY_ERROR, Severity.DEGRADED, Remedy.RESET_GPU, message, "remap-pending")
    if gpu.uncorrected_errors:
        # Most are contained to one program. For the others the driver logs an Xid or asks for a reset.
        message = "GPU memory has had uncorrectable errors since the last reset"
        yield finding(Kind.MEMORY_ERROR, Severity.INFO, Remedy.NONE, message, "uncorrected")
    if gpu.fabric_error:
        message = f"The GPU could not join the NVSwitch fabric: {gpu.fabric_error}"
        yield finding(Kind.LINK_ERROR, Severity.DEGRADED, Remedy.RESET_GPU, message, "fabric")
    if gpu.inforom_corrupt:
        message = "The GPU's infoROM is corrupt; the card usually still works"
        yield finding(Kind.OTHER, Severity.INFO, Remedy.NONE, message, "inforom")


class _Gpu:
    def __init__(self, window: float) -> None:
        self._stuck = StuckTracker(window)
        self._stalled = StallTracker(window)
        self._no_fabric_since: float | None = None
        self.findings: list[Finding] = []

    def feed(self, t: float, gpu: GpuReading, samples: Sequence[Sample]) -> None:
        over_time = [self._waiting_for_fabric(t, gpu)]
        if sample := gpu.sample:
            peers = [other for other in samples if other.pod == sample.pod and other.pci != sample.pci]
            over_time += [self._stuck.feed(sample), self._stalled.feed(sample, peers)]
        else:
            over_time += [found for found in self.findings if found.kind is Kind.STUCK_UTILIZATION]
        self.findings = [*judge_reading(gpu), *filter(None, over_time)]

    def _waiting_for_fabric(self, t: float, gpu: GpuReading) -> Finding | None:
        if not waits_for_fabric(gpu):
            self._no_fabric_since = None
            return None
        since = self._no_fabric_since = t if self._no_fabric_since is None else self._no_fabric_since
        return None if t - since < FABRIC_TIMEOUT else no_fabric(gpu.pci, since)


class ProbeDetector:
    def __init__(self, stuck_after: float = 300, blocked_after: float = 120) -> None:
        if stuck_after <= 0:
            raise ValueError("the window for stuck utilization must be longer than zero")
        self._stuck_after = stuck_after
        self._blocked_after = blocked_after
        self._gpus: dict[str, _Gpu] = {}
        self._silence: Finding | None = None
        self._crashes = 0
        self._blocked_since: dict[tuple[int, int], float] = {}
        self._blocked: Finding | None = None

    def feed(self, probe: Probe) -> list[Finding]:
        self._crashes = self._crashes + 1 if probe.state is ProbeState.CRASHED else 0
        if probe.state is ProbeState.ANSWERED:
            self._silence = None
            self._read(probe)
        elif probe.state is ProbeState.HUNG:
            if self._silence is None or self._silence.severity is not Severity.CRITICAL:
                self._silence = _silence(probe, Severity.CRITICAL, "nvml", "The driver does not answer")
        elif self._crashes >= CRASHES_IN_A_ROW and self._silence is None:
            self._silence = _silence(probe, Severity.DEGRADED, "crash", "Every query of the driver crashes")
        if probe.blocked is not None:
            self._blocked = self._judge_blocked(probe.t, probe.blocked)
        per_gpu = (finding for gpu in self._gpus.values() for finding in gpu.findings)
        return [*filter(None, (self._silence, self._blocked)), *per_gpu]

    def forget(self, gpus: Sequence[str]) -> None:
        """Forgets these GPUs (empty: all) after a reset. What is still wrong has to show itself again."""
        self._gpus = {pci: gpu for pci, gpu in self._gpus.items() if gpus and pci not in gpus}
        if self._silence and (not gpus or self._silence.pci in (None, *gpus)):
            self._silence = None
        self._crashes = 0
        if not gpus:
            self._blocked_since, self._blocked = {}, None

    def _read(self, probe: Probe) -> None:
        self._gpus = {gpu.pci: self._gpus.get(gpu.pci) or _Gpu(self._stuck_after) for gpu in probe.gpus}
        samples = [gpu.sample for gpu in probe.gpus if gpu.sample and gpu.sample.pod]
        for gpu in probe.gpus:
            self._gpus[gpu.pci].feed(probe.t, gpu, samples)

    def _judge_blocked(self, t: float, tasks: Sequence[BlockedTask]) -> Finding | None:
        # Healthy threads queue for the driver's lock all the time. Only one that never runs in between counts.
        keys = {(task.tid, task.switches): task for task in tasks}
        self._blocked_since = {key: self._blocked_since.get(key, t) for key in keys}
        overdue = sorted((since, key) for key, since in self._blocked_since.items() if t - since >= self._blocked_after)
        if not overdue:
            return None
        return Finding(
            Kind.HUNG,
            Severity.CRITICAL,
            Remedy.REBOOT_NODE,
            f"A task has been blocked in the driver for over {format_duration(self._blocked_after)}",
            code="blocked",
            process=printable(keys[overdue[0][1]].name),
            evidence=tuple(printable(f"{keys[key].name}:{key[0]} in {keys[key].where}") for _, key in overdue[:5]),
            since=overdue[0][0],
        )


def _silence(probe: Probe, severity: Severity, code: str, headline: str) -> Finding:
    message = printable(f"{headline}: {probe.message}" if probe.message else headline)
    return Finding(Kind.HUNG, severity, Remedy.RESET_GPU, message, probe.hung_on, code=code)
