"""The NVIDIA driver's lines that show a dead or failing GPU without an Xid."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect import catalog
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel import xid
from gpumend.detect.kernel.lines import ADDRESS, gpu_finding

GPU = r"(?:GPU (?:at )?(?:PCI:)?(\S{3,24}?):? )"
DEBUG_PREFIX = r"NVRM:? ++(?:GPU ?\d++:? )?(?:\w++: ++)?(?:GPU\d+ )?"

_OFF_BUS = re.compile(rf"NVRM: {GPU}?(?:GPU )?has fallen off the bus")
_SKIPPED = re.compile(rf"NVRM: {GPU}?GPU is lost, skipping \w")
_REMOVED = re.compile(rf"NVRM: Attempting to remove (?:device ({ADDRESS})|minor device \d+) with non-zero usage count")
_RATE_LIMIT = re.compile(rf"{DEBUG_PREFIX}Rate limiting GSP RPC error prints for GPU at (?:PCI:)?(\S{{3,24}})")
_DISPLAY = re.compile(
    r"nvidia-modeset: ERROR: GPU:\d+: (?:Error while waiting for GPU progress"
    r"|Failed to query display engine channel state: [\w:]+:0x(0000000f|00000062)\b)"
)

_LOST = catalog.XIDS[79]._replace(meaning="The driver says that a GPU is lost from the bus")
_REMOVED_IN_USE = catalog.XIDS[79]._replace(meaning="The GPU was removed from the bus while it was in use")
_RATE_LIMITED = catalog.XIDS[119]._replace(meaning="GSP timeouts go on, and the driver has stopped logging each one")
_MARKED = Entry(Kind.RESET_REQUIRED, Severity.CRITICAL, Remedy.RESET_GPU, "The driver says that a GPU needs a reset")
_UVM_FATAL = Entry(Kind.RESET_REQUIRED, Severity.CRITICAL, Remedy.REBOOT_NODE, "Unified memory had a fatal error")
_NO_HEARTBEAT = Entry(Kind.GSP_TIMEOUT, Severity.INFO, Remedy.NONE, "The GSP missed a heartbeat, as it may on waking")

_NO_PROGRESS = Entry(Kind.HUNG, Severity.INFO, Remedy.NONE, "The display driver waited in vain for the GPU")
_DISPLAY_STATUSES = {"0000000f": (_LOST, "status"), "00000062": (_MARKED, "marked")}

# Status 0xf is NV_ERR_GPU_IS_LOST. Its name alone proves nothing, since assertions quote their own conditions.
_LOST_STATUS = (
    r"(?:(?:Assertion|Check) failed|(?:[\w ]{1,80}[:,] )?Failure): GPU lost from the bus \[NV_ERR_GPU_IS_LOST\]"
    r"|rpcSendMessage failed with status 0x0*f\b"
    r"|GspRm\w+ failed: (?:\w+=\w+; ){1,8}status=0x0*f\b"
)

# Driver lines that name no GPU, by the code that their findings get.
_UNADDRESSED: dict[str, tuple[str, Entry]] = {
    "status": (_LOST_STATUS, _LOST),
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
    "heartbeat": (r"(?:GSP RM h|LibOS h|H)eartbeat timed out", _NO_HEARTBEAT),
}
_UNADDRESSED_LINE = re.compile(
    DEBUG_PREFIX + "(?:" + "|".join(f"(?P<{code}>{pattern})" for code, (pattern, _) in _UNADDRESSED.items()) + ")"
)


def read_addressed(message: str) -> Finding | None:
    """Reads the lines that name their GPU, except in their oldest forms."""
    if found := _OFF_BUS.match(message):
        return gpu_finding(catalog.XIDS[79], message, xid.address(found[1] or ""), "bus")
    if found := _REMOVED.match(message):
        return gpu_finding(_REMOVED_IN_USE, message, xid.address(found[1] or ""), "removed")
    if found := _RATE_LIMIT.match(message):
        return gpu_finding(_RATE_LIMITED, message, xid.address(found[1]), "rate-limit")
    return None


def read_symptom(message: str) -> Finding | None:
    """Reads the lines that also follow other faults. Most name no GPU."""
    if found := _SKIPPED.match(message):
        return gpu_finding(_LOST, message, xid.address(found[1] or ""), "status")
    if found := _DISPLAY.match(message):
        entry, code = _DISPLAY_STATUSES.get(found[1], (_NO_PROGRESS, "display"))
        return gpu_finding(entry, message, None, code)
    if (found := _UNADDRESSED_LINE.match(message)) and found.lastgroup:
        return gpu_finding(_UNADDRESSED[found.lastgroup][1], message, None, found.lastgroup)
    return None
