"""Fabric Manager's log, as its own file or in the journal."""

import re
from dataclasses import replace

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable
from gpumend.detect.kernel import sxid
from gpumend.detect.kernel.lines import other_finding
from gpumend.offline.review import Review

_ITS_LINE = re.compile(
    r"\[\w{3} +\d+ \d{4} [\d:]{8}\] \[(?P<level>[A-Z]+)\] \[tid \d+\]"
    r"|\b(?:nv-fabricmanager|nvidia-fabricmanager[\w.-]{0,60})(?:\[\d+\])?(?::|\")"
    r"|systemd\[1\]: .{0,80}NVIDIA fabric manager"
    # What it prints on a terminal or in a container's log has no tag.
    r"|fabric manager (?:NVIDIA GPU driver interface|config file item)|request to query NVSwitch|detected NVSwitch"
)
_SWITCH_ERROR = re.compile(r"detected NVSwitch (non-)?fatal error (\d{1,6})(?:.{0,80} pci bus id (\S{1,24}))?")
_RUNNING = re.compile(r"Successfully configured all the available|Started .{0,60}NVIDIA fabric manager")

_NO_FABRIC = (Kind.LINK_ERROR, Severity.DEGRADED)
_REPORTED = (Kind.LINK_ERROR, Severity.INFO, Remedy.NONE)
_STOPPED = "fabric-manager-stopped"
_NO_SWITCH = "fabric-manager-no-switch"

# The first that matches counts. A later start that succeeds cures these.
_START_FAILURES: dict[str, tuple[str, Entry]] = {
    _NO_SWITCH: (
        r"NV_WARN_NOTHING_TO_DO",
        Entry(*_REPORTED, "Fabric Manager found no NVSwitch; a machine without one does not need it"),
    ),
    "fabric-manager-version": (
        r"version \S+ do(?:es)?n't match with driver version",
        Entry(*_NO_FABRIC, Remedy.QUARANTINE, "Fabric Manager's version is not the driver's: install the same one"),
    ),
    "fabric-manager-config": (
        r"config file item: \w+ has an invalid value|failed to open fabric topology file",
        Entry(*_NO_FABRIC, Remedy.QUARANTINE, "Fabric Manager cannot use its configuration: repair the installation"),
    ),
    "fabric-manager-start": (
        r"don't match with any supported system topology|[Aa]borting fabric manager|NVLink initialization failed"
        r"|not all the NVLink connections are trained|NVSwitch driver failed with error|failed to configure",
        Entry(*_NO_FABRIC, Remedy.REBOOT_NODE, "Fabric Manager could not set up the NVSwitch fabric"),
    ),
    _STOPPED: (
        r"service: Failed with result|Failed to start .{0,60}NVIDIA fabric manager"
        r"|service: (?:Main|Control) process exited, code=(?:dumped|exited,? status=[1-9])",
        Entry(*_NO_FABRIC, Remedy.REBOOT_NODE, "Fabric Manager failed"),
    ),
}
_ERRORS: dict[str, tuple[str, Entry]] = {
    "fabric-manager-nvlink": (
        r"detected (?:GPU|[Ss]witch|NVSwitch) NVL Fatal error",
        Entry(Kind.LINK_ERROR, Severity.CRITICAL, Remedy.REBOOT_NODE, "Fabric Manager saw a fatal NVLink error"),
    ),
    "fabric-manager-multicast": (
        r"failed to find the GPU handle \d+ in the multicast team",
        Entry(*_NO_FABRIC, Remedy.REBOOT_NODE, "Fabric Manager no longer knows a GPU, so NVLink multicast fails"),
    ),
}
_RULES = [(code, re.compile(pattern), entry) for code, (pattern, entry) in (_ERRORS | _START_FAILURES).items()]
_OTHER_ERROR = Entry(*_REPORTED, "Fabric Manager logged an error")


class FabricManagerReader:
    wants_next = False

    def __init__(self, review: Review) -> None:
        self._review = review
        self._failures: dict[str, Finding] = {}

    def feed(self, line: str) -> None:
        found = _ITS_LINE.search(line)
        if not found:
            return
        self._review.basis.fabric_manager_lines += 1
        if error := _SWITCH_ERROR.search(line):
            finding = sxid.finding(int(error[2]), error[3] or "unknown", line, fatal=not error[1])
            self._review.add(replace(finding, component=Component.NVSWITCH))
        elif _RUNNING.search(line):
            self._started()
        elif rule := next(((code, entry) for code, pattern, entry in _RULES if pattern.search(line)), None):
            code, entry = rule
            finding = other_finding(entry, line, Component.NVSWITCH, None, code)
            if code in _START_FAILURES:
                self._failures.setdefault(code, finding)
            else:
                self._review.add(finding)
        elif found["level"] in ("ERROR", "CRITICAL", "FATAL"):
            self._review.add(other_finding(_OTHER_ERROR, line, Component.NVSWITCH, None, "fabric-manager-error"))

    def finish(self) -> None:
        for finding in self._causes():
            self._review.add(finding)

    def _causes(self) -> list[Finding]:
        """Leaves out systemd's word on the service where Fabric Manager has said why it ended."""
        causes = [finding for code, finding in self._failures.items() if code != _STOPPED]
        return causes or list(self._failures.values())

    def _started(self) -> None:
        for finding in self._causes():
            message = printable(f"Ended with a later start: {finding.message}")
            self._review.add(replace(finding, severity=Severity.INFO, remedy=Remedy.NONE, message=message))
        self._failures = {}
