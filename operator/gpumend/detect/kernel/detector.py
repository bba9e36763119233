"""Kernel messages in, findings out. Hands each message to its family of rules, and tells causes from symptoms.

Every shape is matched from the start of a message, and no phrase is searched for. A tenant can name a process "NVRM: "
and crash it in a file with any name, and the kernel's segfault line then begins with the one and quotes the other.
The caller answers for the message having come from the kernel.
"""

import re
from collections.abc import Container, Mapping

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable
from gpumend.detect.kernel import host_memory, iommu, nic, nvlink, nvrm, pcie, startup, sxid, traces, xid
from gpumend.detect.kernel.devices import Devices
from gpumend.detect.kernel.floods import LogTime, unknown_time
from gpumend.detect.kernel.lines import DeviceLine, device_line, remember

_MAX_TEXT = 8192  # the longest record that /dev/kmsg gives
_MAX_REMEMBERED = 1024
_FAMILY_WORDS = (*sxid.WORDS, *host_memory.WORDS, *iommu.WORDS, *startup.WORDS, *traces.WORDS, *nic.WORDS)
_NAMES_A_GPU = re.compile(r"NVRM: GPU (?:at )?(?:PCI:)?([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})")
_SYMPTOM = Entry(Kind.OTHER, Severity.INFO, Remedy.NONE, "A program failed because the GPU was already lost")

WORDS = ("NVRM", "modeset: ERROR", *(f".{function}: " for function in range(8)), *_FAMILY_WORDS)
"""Outside a stack dump, a message that holds none of these is not judged. So a saved log can be searched for them."""


class LogDetector:
    def __init__(self, architectures: Mapping[str, str] | None = None, nics: Container[str] | None = None) -> None:
        self.architectures = architectures or {}
        """Each GPU's architecture by PCI address, where it is known."""
        self.nics = nics
        """The NICs that jobs use, as 0000:3c:00.0. Faults of others are Info. None: all but virtual functions."""
        self._devices = Devices()
        self._traces = traces.TraceReader()
        self._startup = startup.StartupRules()
        self._pcie = pcie.PcieRules(self._devices)
        self._iommu = iommu.IommuRules(self._devices)
        self._nic = nic.NicRules(self._nic_matters)
        self._nvlink = nvlink.NvlinkRules()
        self._host_memory = host_memory.HostMemoryRules()
        self._seen: dict[tuple[str | None, int], None] = {}
        self._broken: dict[str | None, Remedy] = {}
        self._lost: dict[str, None] = {}
        self._previous: Finding | None = None

    @property
    def in_trace(self) -> bool:
        """Whether the next line matters even if it does not mention the driver."""
        return self._traces.lines_left > 0

    def forget(self) -> None:
        """Call after a repair, so that new lines are not taken for echoes of the fault that it cured."""
        self._seen.clear()
        self._broken.clear()
        self._lost.clear()
        self._nvlink.forget()
        self._previous = None

    def feed(self, text: str, logged_at: LogTime = unknown_time, times: int = 1) -> list[Finding]:
        """One message, without a prefix and with its newlines still escaped. `times` counts folded repeats."""
        text = text[:_MAX_TEXT]
        if not (self.in_trace or any(word in text for word in WORDS)):
            return []
        if text.startswith("NVRM: Xid ("):
            findings = _listed(self._xid(text))
        elif text.startswith(("NVRM", "nvidia-modeset: ERROR")):
            findings = _listed(self._driver_line(text, logged_at, times))
        elif line := device_line(text):
            findings = self._device_line(line)
        else:
            findings = _listed(self._other_line(text, logged_at))
        for finding in findings:
            self._remember(finding)
        return findings

    def unresolved(self) -> list[Finding]:
        """The verdict on troubles whose outcome has not been logged. For a saved log, where no more lines come."""
        return [*self._pcie.unresolved(), *self._nic.unresolved(), *self._iommu.unresolved()]

    def _nic_matters(self, line: DeviceLine) -> bool:
        if self.nics is not None:
            return line.address in self.nics
        return line.driver == "efa" or not self._devices.is_virtual_function(line.address)

    def _remember(self, finding: Finding) -> None:
        self._previous = finding
        if len(self._seen) + len(self._broken) > _MAX_REMEMBERED:
            self.forget()
        if finding.xid is not None:
            self._seen[finding.pci, finding.xid] = None
        if finding.pci is None:
            return
        self._devices.add_gpu(finding.pci)
        if finding.kind is Kind.LOST:
            remember(self._lost, finding.pci, None)
        if finding.recovered:
            self._broken.pop(finding.pci, None)
        elif finding.severity is not Severity.INFO:
            known = self._broken.get(finding.pci)
            if known is None or (known is not finding.remedy and known.rank < finding.remedy.rank):
                self._broken[finding.pci] = finding.remedy

    def _xid(self, text: str) -> Finding | None:
        line = xid.parse(text)
        if line is None:
            return None
        entry = xid.judge(line, self._seen, self.architectures.get(line.pci or ""))
        process = line.process and printable(line.process)
        if entry.kind is Kind.APPLICATION_ERROR and line.pci in self._lost:
            entry, process = _SYMPTOM, None
        return Finding(
            entry.kind,
            entry.severity,
            entry.remedy,
            f"Xid {line.xid}: {entry.meaning}",
            pci=line.pci,
            xid=line.xid,
            process=process,
            evidence=(printable(text),),
            recovered=xid.recovery_action(line) == 0,
        )

    def _driver_line(self, text: str, logged_at: LogTime, times: int) -> Finding | None:
        if text.startswith("NVRM: loading NVIDIA"):
            self.forget()
        if (found := _NAMES_A_GPU.match(text)) and (pci := xid.address(found[1])):
            self._devices.add_gpu(pci)
        if finding := nvrm.read_addressed(text):
            return None if finding.code == "bus" and (finding.pci, 79) in self._seen else finding
        if finding := nvrm.read_symptom(text) or self._nvlink.read(text, logged_at, times):
            return None if self._is_echo(finding) else finding
        return self._startup.read(text, self._previous)

    def _is_echo(self, symptom: Finding) -> bool:
        """Whether a fault with an address explains it. Without one of its own, it would widen the repair."""
        if symptom.pci:
            return symptom.pci in self._lost
        return any(remedy.rank >= symptom.remedy.rank for remedy in set(self._broken.values()))

    def _device_line(self, line: DeviceLine) -> list[Finding]:
        self._devices.learn(line)
        if line.driver in nic.DRIVERS and (finding := self._nic.read(line)):
            return [finding]
        return self._pcie.read(line) or _listed(self._iommu.read(line.whole) or self._startup.read(line.whole, None))

    def _other_line(self, text: str, logged_at: LogTime) -> Finding | None:
        return (
            sxid.read(text)
            or self._host_memory.read(text)
            or self._iommu.read(text)
            or self._startup.read(text, None)
            or self._traces.feed(text, logged_at)
        )


def _listed(finding: Finding | None) -> list[Finding]:
    return [finding] if finding else []
