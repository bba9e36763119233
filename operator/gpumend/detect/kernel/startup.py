"""A GPU that the driver cannot bind to, or cannot start."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect import catalog
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel import xid
from gpumend.detect.kernel.lines import ADDRESS, gpu_finding, remember
from gpumend.detect.kernel.nvrm import DEBUG_PREFIX, GPU

WORDS = (": probe of ",)

_NEWLINE = r"(?:\\x0a|\\n|#012)"
_PROBED = re.compile(rf"NVRM: The NVIDIA GPU (\S{{3,24}}?)(?:$|\s|{_NEWLINE})")
_PROBED_OFF_BUS = "NVRM: fallen off the bus and is not responding"
_NO_FIRMWARE = re.compile(rf"{DEBUG_PREFIX}No firmware image found")
_INIT = re.compile(rf"NVRM: {GPU}?(?:RmInitAdapter failed!(?: \((0x\w+:0x\w+):)?|(rm_init_adapter)(?:\(\d+\))? failed)")
_INVALID_BAR = re.compile(
    rf"(?:NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:{_NEWLINE}?\s*)?"
    r"NVRM: BAR\d is \d+M @ 0x[0-9a-f]+ \(PCI:(\S{3,24})\)"
)
_PROBE_FAILED = re.compile(
    rf"nvidia(?:: probe of ({ADDRESS})| ({ADDRESS}): probe with driver nvidia) failed with error -\d"
)
_SUMMARY = re.compile(r"NVRM: The NVIDIA probe routine (?:(failed)|was not called) for \d+ device")

_BROKEN_INSTALL = Entry(
    Kind.INIT_FAILED, Severity.INFO, Remedy.QUARANTINE, "The driver cannot find its firmware: repair the installation"
)
_INIT_FAILED = Entry(Kind.INIT_FAILED, Severity.CRITICAL, Remedy.REBOOT_NODE, "The driver could not start the GPU")
_NO_ADDRESS_SPACE = Entry(
    Kind.INIT_FAILED,
    Severity.DEGRADED,
    Remedy.QUARANTINE,
    "The GPU got no PCI address space: enable 64-bit MMIO (Above 4G Decoding) in the firmware or the hypervisor",
)
# A card that the driver does not support, or that an administrator excluded, fails in the same words.
_NOT_BOUND = Entry(Kind.INIT_FAILED, Severity.INFO, Remedy.QUARANTINE, "The driver did not take a GPU")
_OTHER_DRIVER = _NOT_BOUND._replace(meaning="Another driver, such as nouveau or vfio-pci, holds a GPU")


class StartupRules:
    def __init__(self) -> None:
        self._probed: str | None = None
        self._firmware_missing = False
        self._explained: dict[str, None] = {}

    def read(self, message: str, previous: Finding | None) -> Finding | None:
        """`previous` is the latest finding of any family."""
        if found := _INIT.match(message):
            pci = xid.address(found[1] or "")
            repeats = found[3] and previous and previous.kind is Kind.INIT_FAILED and pci in (None, previous.pci)
            return None if repeats else self._init_failure(message, pci, status=found[2])
        if _NO_FIRMWARE.match(message):
            self._firmware_missing = True
        finding = self._bind_failure(message)
        if finding and finding.pci:
            remember(self._explained, finding.pci, None)
        return finding

    def _init_failure(self, message: str, pci: str | None, status: str | None) -> Finding:
        install, self._firmware_missing = self._firmware_missing or status == "0x61:0x56", False
        if install:
            return gpu_finding(_BROKEN_INSTALL, message, pci, "firmware")
        return gpu_finding(_INIT_FAILED, message, pci, None)

    def _bind_failure(self, message: str) -> Finding | None:
        if found := _PROBED.match(message):
            self._probed = xid.address(found[1])
        if _PROBED_OFF_BUS in message if found else message.startswith(_PROBED_OFF_BUS):
            pci, self._probed = self._probed, None
            return gpu_finding(catalog.XIDS[79], message, pci, "bus")
        if found := _INVALID_BAR.match(message):
            return gpu_finding(_NO_ADDRESS_SPACE, message, xid.address(found[1]), "bar")
        if found := _PROBE_FAILED.match(message):
            address = found[1] or found[2]
            # The driver turns down every virtual function.
            if address.endswith(".0") and xid.address(address) not in self._explained:
                return gpu_finding(_NOT_BOUND, message, xid.address(address), "probe")
        elif found := _SUMMARY.match(message):
            if not found[1]:
                return gpu_finding(_OTHER_DRIVER, message, None, "other-driver")
            if not self._explained:
                return gpu_finding(_NOT_BOUND, message, None, "probe")
        return None
