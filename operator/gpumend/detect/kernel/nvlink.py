"""The driver's NVLink lines that have no Xid. Working nodes log a few of them, so only a flood is a fault."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel.floods import FloodCounter, LogTime
from gpumend.detect.kernel.lines import gpu_finding
from gpumend.detect.kernel.nvrm import DEBUG_PREFIX

FLOOD_LINES = 10
"""More than one for each GPU of a node, which a single failed call can log."""
FLOOD_SECONDS = 3600

_NO_PEER = "A GPU could not discover its NVLinks"
# One failed discovery logs both of its lines, so each shape is counted on its own.
_SHAPES = {
    "peer": (r"[\w' ]{0,30}postRxDetLinkMask failed", "discovery", _NO_PEER),
    "mask": (r"Failed to update Rx Detect Link mask", "discovery", _NO_PEER),
    "sync": (
        r"(?:Assertion|Check) failed: NVLink fabric state cached by the driver is out of sync",
        "fabric-sync",
        "The driver and Fabric Manager disagree on the fabric, so NVLink multicast failed",
    ),
}
_LINE = re.compile(DEBUG_PREFIX + "(?:" + "|".join(f"(?P<{name}>{shape[0]})" for name, shape in _SHAPES.items()) + ")")


class NvlinkRules:
    def __init__(self) -> None:
        self._counter = FloodCounter(FLOOD_LINES, FLOOD_SECONDS)

    def read(self, message: str, logged_at: LogTime, times: int) -> Finding | None:
        found = _LINE.match(message)
        if not (found and found.lastgroup):
            return None
        _, code, meaning = _SHAPES[found.lastgroup]
        entry = Entry(Kind.LINK_ERROR, Severity.INFO, Remedy.NONE, meaning)
        if self._counter.floods(found.lastgroup, logged_at(), times):
            entry = Entry(Kind.LINK_ERROR, Severity.DEGRADED, Remedy.REBOOT_NODE, f"{meaning}, again and again")
        return gpu_finding(entry, message, None, code)

    def forget(self) -> None:
        self._counter.forget()
