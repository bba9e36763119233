"""The rule of the kernel-log check: the detector's findings, less what a reset has cleared. No I/O."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gpumend.agent.faults import cleared_by_reset
from gpumend.api.health import RdmaPort
from gpumend.api.vocabulary import CheckName, Severity
from gpumend.api.whole_node import CORE_KERNEL_CODES
from gpumend.detect.findings import Finding
from gpumend.detect.kernel import LogDetector, nic, xid
from gpumend.detect.rdma.inventory import IDLE
from gpumend.detect.rdma.readings import PortState
from gpumend.detect.readings import KernelRecord
from gpumend.detect.rule import CheckRule, Context, GpuReset, Inventory, RuleOutcome


def is_whole_node(finding: Finding) -> bool:
    """Whether the line is a whole-node fault, and none of the core ones: an Xid, a lost GPU or a hung driver."""
    return finding.code is not None and finding.code not in CORE_KERNEL_CODES


def checks_needed_for(records: Sequence[KernelRecord], inventory: Inventory) -> Iterator[CheckName]:
    """The checks whose first reading these lines need: Xid 74 is judged by the card, and a NIC by its use."""
    knows_cards = any(gpu.architecture for gpu in inventory.gpus)
    if not knows_cards and any((line := xid.parse(record.text)) and line.xid == 74 for record in records):
        yield CheckName.NVML
    if any(record.text.startswith(nic.DRIVERS) for record in records):
        yield CheckName.RDMA


@dataclass(frozen=True)
class LogBatch:
    records: Sequence[KernelRecord] = ()
    backlog_until: float = -1
    """Records before this uptime were logged before the agent started."""


class KernelLogRule(CheckRule[LogBatch]):
    """Judges batches of kernel records. A finding from the backlog has its record's uptime in `since`."""

    def __init__(self, recovery_seconds: float) -> None:
        self._recovery_seconds = recovery_seconds
        self._detector = LogDetector()
        self._reset: GpuReset | None = None
        self._inventory = Inventory()
        self._ports: dict[str, RdmaPort] = {}
        self._stopped: dict[str, tuple[float, float | None]] = {}
        """By PCI address: when a NIC's firmware was read to have stopped, and the `since` of that finding."""

    def was_reset(self, reset: GpuReset) -> None:
        self._reset = reset

    def was_released(self) -> None:
        self._detector.forget()

    def _note_devices(self, inventory: Inventory) -> None:
        """Notes the cards, and the NICs that jobs use. Only their firmware can take the node out of service."""
        self._inventory = inventory
        self._detector.architectures = {gpu.pci: gpu.architecture for gpu in inventory.gpus if gpu.architecture}
        by_activity = sorted(inventory.ports, key=lambda port: port.state == PortState.ACTIVE)
        self._ports = {port.pci: port for port in by_activity if port.pci and port.expected}
        self._detector.nics = self._ports.keys()

    def judge(self, reading: LogBatch, context: Context) -> RuleOutcome:
        if context.inventory is not self._inventory:
            self._note_devices(context.inventory)
        findings = []
        for record in reading.records:
            for finding in self._findings(record):
                earlier = record.uptime < reading.backlog_until
                findings.append(replace(finding, since=record.uptime) if earlier else finding)
        for finding in findings:
            if finding.code == nic.CODE and finding.device:
                self._note_firmware(finding.device, finding, context.t)
        findings += self._never_recovered(context.t)
        return RuleOutcome([self._named(finding) if finding.code == nic.CODE else finding for finding in findings])

    def _findings(self, record: KernelRecord) -> list[Finding]:
        """What the record shows, unless a reset has cleared that since it was logged."""
        if self._reset and not self._reset.came_after(record):
            self._reset = None
            self._detector.forget()
        findings = self._detector.feed(record.text, lambda: record.uptime)
        if self._reset:
            return [finding for finding in findings if not cleared_by_reset(finding, self._reset.gpus)]
        return findings

    def _note_firmware(self, address: str, finding: Finding, t: float) -> None:
        if finding.recovered or finding.severity is Severity.CRITICAL:
            self._stopped.pop(address, None)
        elif address in self._ports:
            self._stopped.setdefault(address, (t, finding.since))

    def _never_recovered(self, t: float) -> list[Finding]:
        """The NICs whose firmware stopped, whose driver has had its time, and whose ports do not work."""
        overdue = {address for address, (noted, _) in self._stopped.items() if t - noted >= self._recovery_seconds}
        unresolved = {f.device: f for f in self._detector.unresolved() if f.code == nic.CODE} if overdue else {}
        dead = []
        for address in sorted(overdue):
            _, since = self._stopped.pop(address)
            finding, port = unresolved.get(address), self._ports.get(address)
            if finding is None or port is None or finding.severity is not Severity.CRITICAL:
                continue
            # Firmware can miss heartbeats and go on without another line. An EFA port reads Active whatever happens.
            if port.state not in (PortState.ACTIVE, *IDLE) or port.link_layer == "EFA":
                dead.append(replace(finding, since=since))
        return dead

    def _named(self, finding: Finding) -> Finding:
        """Names the NIC as the RDMA check does, since that check confirms the cure."""
        port = self._ports.get(finding.device or "")
        if port is None:
            return finding
        message = f"{finding.message} ({port.name}, {port.pci})"
        return replace(finding, device=port.name, message=message, confirmed_by=CheckName.RDMA)
