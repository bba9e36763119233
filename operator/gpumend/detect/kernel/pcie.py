"""The PCI core's lines about a GPU: AER errors, failed recovery, and a device that no longer answers."""

import re

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity, short_pci
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel.devices import Devices
from gpumend.detect.kernel.lines import DeviceLine, gpu_finding, other_finding, remember

_RECEIVED = re.compile(r"(?:Multiple )?Uncorrect(?:ed|able) \([\w-]+\) error (?:message )?received|DPC: containment")
_BUS_ERROR = re.compile(r"PCIe Bus Error: severity=(?:(Correct)|Uncorrect\w+ \((Fatal)?)")
_STATUS_BIT = re.compile(r"\[ ?(\d\d?)\] \w")
_NO_HANDLER = re.compile(r"[Cc]an't recover \(no error_detected callback\)|device has no AER-aware driver")
_OUTCOME = re.compile(r"[Dd]evice recovery (?:(failed)|successful)")
_INACCESSIBLE = re.compile(
    r"Unable to change power state from \w+ to D0, device inaccessible"
    r"|can't change power state from \w+ to D0 \(config space inaccessible\)"
    r"|not ready \d+ms after [\w >-]{1,24}; giving up"
)
# Unsupported Request and ACS Violation. A program's peer-to-peer copy can cause them, and the link stays up.
_REFUSED_REQUEST_BITS = frozenset({20, 21})

_LOST = (Kind.LOST, Severity.CRITICAL, Remedy.REBOOT_NODE)
_REPORTED = (Kind.LINK_ERROR, Severity.INFO, Remedy.NONE)
_NOT_RECOVERED = Entry(*_LOST, "The kernel could not recover the GPU from a PCIe error")
_FATAL = Entry(*_LOST, "The GPU had a fatal PCIe error, and the log shows no recovery")
_NO_ANSWER = Entry(*_LOST, "The GPU does not answer on PCIe")
_CORRECTED = Entry(*_REPORTED, "The GPU's PCIe link corrected an error")
_UNCORRECTED = Entry(*_REPORTED, "The GPU's PCIe link had an error that it could not correct")
_PASSED_THROUGH = Entry(
    Kind.LOST,
    Severity.DEGRADED,
    Remedy.REBOOT_NODE,
    "A device for a virtual machine does not answer on PCIe; the log does not show whether it is a GPU",
)


class PcieRules:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._erring: dict[str, bool] = {}
        """The GPUs of the error that is being handled, and whether it is fatal."""
        self._bits: set[int] = set()
        self._unresolved: dict[str, Finding] = {}

    def read(self, line: DeviceLine) -> list[Finding]:
        if _RECEIVED.match(line.text):
            self._erring, self._bits = {}, set()
        elif found := _OUTCOME.match(line.text):
            return self._outcome(line, failed=bool(found[1]))
        elif found := _STATUS_BIT.match(line.text):
            self._bits.add(int(found[1]))
        elif self._devices.is_gpu(line.address):
            return self._about_gpu(line)
        elif line.driver == "vfio-pci" and _INACCESSIBLE.match(line.text) and not self._devices.is_known(line.address):
            finding = other_finding(_PASSED_THROUGH, line.whole, Component.HOST, line.address, "inaccessible")
            remember(self._unresolved, line.address, finding)
        return []

    def unresolved(self) -> list[Finding]:
        return list(self._unresolved.values())

    def _about_gpu(self, line: DeviceLine) -> list[Finding]:
        if _INACCESSIBLE.match(line.text):
            return [gpu_finding(_NO_ANSWER, line.whole, line.pci, "inaccessible")]
        if _NO_HANDLER.match(line.text):
            return self._not_recovered(line, line.address, fatal=self._erring.pop(line.address, False))
        found = _BUS_ERROR.match(line.text)
        if not found:
            return []
        if found[1]:
            return [gpu_finding(_CORRECTED, line.whole, line.pci, "pcie-corrected")]
        remember(self._erring, line.address, bool(found[2]))
        if found[2]:
            remember(self._unresolved, line.address, gpu_finding(_FATAL, line.whole, line.pci, "pcie"))
        return [gpu_finding(_UNCORRECTED, line.whole, line.pci, "pcie-uncorrected")]

    def _outcome(self, line: DeviceLine, *, failed: bool) -> list[Finding]:
        """The port above the GPU reports the outcome, under its own address."""
        erring, self._erring = self._erring, {}
        findings = []
        for address, fatal in erring.items():
            self._unresolved.pop(address, None)
            findings += self._not_recovered(line, address, fatal=fatal) if failed else []
        self._bits = set()
        return findings

    def _not_recovered(self, line: DeviceLine, address: str, *, fatal: bool) -> list[Finding]:
        self._unresolved.pop(address, None)
        if not fatal and self._bits and self._bits <= _REFUSED_REQUEST_BITS:
            return []
        return [gpu_finding(_NOT_RECOVERED, line.whole, short_pci(address), "pcie")]
