"""Kernel messages in, findings out.

Every shape is matched from the start of a message, and no phrase is searched for. A tenant can name a process "NVRM: "
and crash it in a file with any name, and the kernel's segfault line then begins with the one and quotes the other.
The caller answers for the message having come from the kernel.
"""

import re
from collections.abc import Mapping

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect import catalog
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable
from gpumend.detect.kernel import traces, xid

_MAX_TEXT = 8192  # the longest record that /dev/kmsg gives
_MAX_REMEMBERED = 1024
_OPENINGS = ("NVRM", "nvidia-nvswitch", *traces.OPENINGS)

_SXID = re.compile(r"nvidia-nvswitch\d*: SXid \((?:PCI:)?([^ )]{3,24})\): (\d{1,6}), (Fatal|Severity 1\b)?", re.ASCII)
_GPU = r"(?:GPU (?:at )?(?:PCI:)?(\S{3,24}?):? )"
_DEBUG = r"NVRM:? +(?:GPU ?\d+:? )?(?:\w+: +)?(?:GPU\d+ )?"
_OFF_BUS = re.compile(rf"NVRM: {_GPU}?(?:GPU )?has fallen off the bus")
_PROBED = re.compile(r"NVRM: The NVIDIA GPU (\S{3,24}?)(?:$|\s|\\x0a|\\n|#012)")
_PROBED_OFF_BUS = "NVRM: fallen off the bus and is not responding"
_NO_FIRMWARE = re.compile(rf"{_DEBUG}No firmware image found")
_INIT = re.compile(
    rf"NVRM: {_GPU}?(?:RmInitAdapter failed!(?: \((0x\w+:0x\w+):)?|(rm_init_adapter)(?:\(\d+\))? failed)"
)
_RATE_LIMIT = re.compile(rf"{_DEBUG}Rate limiting GSP RPC error prints for GPU at (?:PCI:)?(\S{{3,24}})")

_BROKEN_INSTALL = Entry(
    Kind.INIT_FAILED, Severity.INFO, Remedy.QUARANTINE, "The driver cannot find its firmware: repair the installation"
)
_INIT_FAILED = Entry(Kind.INIT_FAILED, Severity.CRITICAL, Remedy.REBOOT_NODE, "The driver could not start the GPU")
_RATE_LIMITED = catalog.XIDS[119]._replace(meaning="GSP timeouts go on, and the driver has stopped logging each one")
_MARKED = Entry(Kind.RESET_REQUIRED, Severity.CRITICAL, Remedy.RESET_GPU, "The driver says that a GPU needs a reset")
_UVM_FATAL = Entry(Kind.RESET_REQUIRED, Severity.CRITICAL, Remedy.REBOOT_NODE, "Unified memory had a fatal error")
_NO_PEER = Entry(Kind.LINK_ERROR, Severity.DEGRADED, Remedy.REBOOT_NODE, "A GPU could not discover its NVLinks")
_NO_HEARTBEAT = Entry(Kind.GSP_TIMEOUT, Severity.INFO, Remedy.NONE, "The GSP missed a heartbeat, as it may on waking")

# Driver lines that name no GPU, by the code that their findings get.
_UNADDRESSED: dict[str, tuple[str, Entry]] = {
    "marked": (
        r"(?:Assertion|Check) failed: (?:Reset required \[NV_ERR_RESET_REQ|Back to back GSP RPC timeout)",
        _MARKED,
    ),
    "uvm": (r"uvm encountered global fatal error \w+, requiring os reboot", _UVM_FATAL),
    "rpc": (
        r"sanity check failed [\w ]*waiting for RPC response",
        catalog.XIDS[119]._replace(severity=Severity.DEGRADED),
    ),
    "watchdog": (r"GSP \w+ watchdog timeout @ pc:", catalog.XIDS[120]),
    "discovery": (r"[\w' ]{0,30}postRxDetLinkMask failed", _NO_PEER),
    "heartbeat": (r"(?:GSP RM h|LibOS h|H)eartbeat timed out", _NO_HEARTBEAT),
}
_UNADDRESSED_LINE = re.compile(
    _DEBUG + "(?:" + "|".join(f"(?P<{code}>{pattern})" for code, (pattern, _) in _UNADDRESSED.items()) + ")"
)


class LogDetector:
    def __init__(self, architectures: Mapping[str, str] | None = None) -> None:
        self.architectures = architectures or {}
        """Each GPU's architecture by PCI address, where it is known."""
        self._traces = traces.TraceReader()
        self._seen: dict[tuple[str | None, int], None] = {}
        self._broken: dict[str | None, Remedy] = {}
        self._previous: Finding | None = None
        self._probed: str | None = None
        self._firmware_missing = False

    @property
    def in_trace(self) -> bool:
        """Whether the next line matters even if it does not mention the driver."""
        return self._traces.lines_left > 0

    def forget(self) -> None:
        """Call after a repair, so that new lines are not taken for echoes of the fault that it cured."""
        self._seen.clear()
        self._broken.clear()
        self._previous = None

    def feed(self, text: str) -> list[Finding]:
        """One message, without a prefix and with its newlines still escaped."""
        if not text.startswith(_OPENINGS) and not self._traces.lines_left:
            return []
        text = text[:_MAX_TEXT]
        if text.startswith("NVRM"):
            finding = self._xid(text) if text.startswith("NVRM: Xid (") else self._driver_line(text)
        else:
            finding = self._sxid(text) or self._traces.feed(text)
        if finding is None:
            return []
        self._remember(finding)
        return [finding]

    def _remember(self, finding: Finding) -> None:
        self._previous = finding
        if len(self._seen) + len(self._broken) > _MAX_REMEMBERED:
            self.forget()
        if finding.xid is not None:
            self._seen[finding.pci, finding.xid] = None
        if finding.recovered:
            self._broken.pop(finding.pci, None)
        elif finding.pci and finding.severity is not Severity.INFO:
            known = self._broken.get(finding.pci)
            if known is None or (known is not finding.remedy and known.rank < finding.remedy.rank):
                self._broken[finding.pci] = finding.remedy

    def _xid(self, text: str) -> Finding | None:
        line = xid.parse(text)
        if line is None:
            return None
        kind, severity, remedy, meaning = xid.judge(line, self._seen, self.architectures.get(line.pci or ""))
        return Finding(
            kind,
            severity,
            remedy,
            f"Xid {line.xid}: {meaning}",
            pci=line.pci,
            xid=line.xid,
            process=line.process and printable(line.process),
            evidence=(printable(text),),
            recovered=xid.recovery_action(line) == 0,
        )

    def _sxid(self, text: str) -> Finding | None:
        found = _SXID.match(text)
        if not found:
            return None
        code = int(found[2])
        entry = catalog.FATAL_SXID if found[3] or code in catalog.ALWAYS_FATAL_SXIDS else catalog.NONFATAL_SXID
        # The address is the switch's, so it must not be taken for a GPU's.
        message = printable(f"SXid {code}: {entry.meaning} (switch {found[1]})")
        return Finding(entry.kind, entry.severity, entry.remedy, message, sxid=code, evidence=(printable(text),))

    def _driver_line(self, text: str) -> Finding | None:
        if found := _PROBED.match(text):
            self._probed = xid.address(found[1])
        if _PROBED_OFF_BUS in text if found else text.startswith(_PROBED_OFF_BUS):
            pci, self._probed = self._probed, None
            return _finding(catalog.XIDS[79], text, pci, "bus")
        if found := _OFF_BUS.match(text):
            pci = xid.address(found[1] or "")
            return None if (pci, 79) in self._seen else _finding(catalog.XIDS[79], text, pci, "bus")
        if found := _INIT.match(text):
            return self._init_failure(text, xid.address(found[1] or ""), status=found[2], second_line=bool(found[3]))
        if found := _RATE_LIMIT.match(text):
            return _finding(_RATE_LIMITED, text, xid.address(found[1]), "rate-limit")
        if text.startswith("NVRM: loading NVIDIA"):
            self.forget()
        if _NO_FIRMWARE.match(text):
            self._firmware_missing = True
        if (found := _UNADDRESSED_LINE.match(text)) and found.lastgroup:
            entry = _UNADDRESSED[found.lastgroup][1]
            # After a fault that has an address these are its echoes, and would widen the repair to every GPU.
            if not any(remedy.rank >= entry.remedy.rank for remedy in self._broken.values()):
                return _finding(entry, text, None, found.lastgroup)
        return None

    def _init_failure(self, text: str, pci: str | None, *, status: str | None, second_line: bool) -> Finding | None:
        previous = self._previous
        if second_line and previous and previous.kind is Kind.INIT_FAILED and pci in (None, previous.pci):
            return None
        install, self._firmware_missing = self._firmware_missing or status == "0x61:0x56", False
        return _finding(_BROKEN_INSTALL, text, pci, "firmware") if install else _finding(_INIT_FAILED, text, pci, None)


def _finding(entry: Entry, text: str, pci: str | None, code: str | None) -> Finding:
    return Finding(*entry, pci=pci, code=code, evidence=(printable(text),))
