"""What each Xid, SXid and recovery action means, and the first thing to do about it.

These are defaults: a policy rule that matches a code overrides them. Remedies follow the immediate actions of
NVIDIA's Xid catalog, as copied in gpud (github.com/leptonai/gpud). The wording and the severities are ours: whatever a
tenant can raise at will is Info, and whatever leaves the GPU working is at most Degraded. Every code in nverror.h of
driver 595 is listed. A failure that it names, and for which the catalog gives no action, is Degraded.
"""

from typing import NamedTuple

from gpumend.api.vocabulary import Kind, Remedy, Severity


class Entry(NamedTuple):
    kind: Kind
    severity: Severity
    remedy: Remedy
    meaning: str


_IGNORE = (Severity.INFO, Remedy.NONE)
_RESTART = (Severity.INFO, Remedy.RESTART_WORKLOAD)
_RESET_LATER = (Severity.DEGRADED, Remedy.RESET_GPU)
_RESET = (Severity.CRITICAL, Remedy.RESET_GPU)
_REBOOT = (Severity.CRITICAL, Remedy.REBOOT_NODE)
_APP, _MEMORY, _LINK = Kind.APPLICATION_ERROR, Kind.MEMORY_ERROR, Kind.LINK_ERROR

XIDS: dict[int, Entry] = {
    8: Entry(_APP, *_RESTART, "A program's channel stopped making progress"),
    11: Entry(_APP, *_RESTART, "A program sent a malformed command stream"),
    13: Entry(_APP, *_RESTART, "A program's kernel raised an exception"),
    14: Entry(Kind.OTHER, *_IGNORE, "The driver logged a test error"),
    23: Entry(Kind.OTHER, *_IGNORE, "The driver turned its error logging on"),
    25: Entry(_APP, *_RESTART, "A program sent an illegal command stream"),
    31: Entry(_APP, *_RESTART, "A program touched GPU memory that is not mapped"),
    32: Entry(_APP, *_RESTART, "A program's command stream was corrupt"),
    38: Entry(Kind.OTHER, *_IGNORE, "The driver's firmware reported an error"),
    39: Entry(_APP, *_RESTART, "Copy engine 0 raised an exception"),
    40: Entry(_APP, *_RESTART, "Copy engine 1 raised an exception"),
    41: Entry(_APP, *_RESTART, "Copy engine 2 raised an exception"),
    43: Entry(_APP, *_IGNORE, "A channel was stopped after its program faulted"),
    44: Entry(_APP, *_IGNORE, "An engine faulted during a context switch"),
    45: Entry(_APP, *_IGNORE, "A program's channel was torn down"),
    46: Entry(Kind.HUNG, *_RESET, "The GPU timed out"),
    48: Entry(_MEMORY, *_RESET, "GPU memory had a double-bit error"),
    54: Entry(Kind.OTHER, Severity.DEGRADED, Remedy.QUARANTINE, "The card's power cable is not connected"),
    58: Entry(_MEMORY, *_RESET_LATER, "GPU memory failed"),
    59: Entry(Kind.OTHER, *_RESET_LATER, "The power management micro-controller reported an error"),
    60: Entry(_APP, *_RESTART, "The video engine raised an exception"),
    61: Entry(Kind.OTHER, *_IGNORE, "A micro-controller hit a breakpoint, which is not fatal"),
    62: Entry(Kind.HUNG, *_RESET, "A micro-controller on the GPU halted"),
    63: Entry(_MEMORY, *_IGNORE, "A bad memory row or page will be taken out of use at the next reset"),
    64: Entry(_MEMORY, *_RESET, "A bad memory row or page could not be taken out of use"),
    68: Entry(_APP, *_RESTART, "The video decoder raised an exception"),
    69: Entry(_APP, *_RESTART, "A program sent the graphics engine a command it cannot take"),
    74: Entry(_LINK, *_RESET, "An NVLink failed"),
    78: Entry(Kind.OTHER, *_IGNORE, "A vGPU could not start: check that the guest's and the host's drivers match"),
    79: Entry(Kind.LOST, *_REBOOT, "The GPU has fallen off the bus"),
    87: Entry(Kind.OTHER, *_IGNORE, "The driver logged a telemetry report"),
    90: Entry(_MEMORY, *_RESET_LATER, "The L2 cache reported an error"),
    92: Entry(_MEMORY, *_IGNORE, "GPU memory is correcting many single-bit errors"),
    93: Entry(Kind.OTHER, *_IGNORE, "The infoROM has been erased more often than its limit"),
    94: Entry(_MEMORY, *_RESTART, "A memory error was contained to one program"),
    95: Entry(_MEMORY, *_RESET, "A memory error could not be contained"),
    108: Entry(_APP, *_IGNORE, "A program's NVLink access could not be translated at the far end"),
    # Degraded, because NVIDIA's catalog asks for a reset while its device plugin counts it as a program's error.
    109: Entry(Kind.HUNG, *_RESET_LATER, "A context switch timed out"),
    110: Entry(Kind.RESET_REQUIRED, *_RESET, "The GPU raised a security fault"),
    119: Entry(Kind.GSP_TIMEOUT, *_RESET, "The GPU's system processor (GSP) did not answer the driver"),
    120: Entry(Kind.GSP_TIMEOUT, *_RESET, "The GPU's system processor (GSP) crashed"),
    121: Entry(_LINK, *_IGNORE, "The chip-to-chip link corrected an error"),
    136: Entry(_LINK, *_RESET, "A link could not be trained"),
    137: Entry(_APP, *_IGNORE, "A program made an NVLink access that it has no right to"),
    140: Entry(_MEMORY, *_RESET, "The driver could not recover from an ECC error"),
    141: Entry(_APP, *_IGNORE, "A program's work failed on the fast path"),
    142: Entry(Kind.OTHER, Severity.INFO, Remedy.QUARANTINE, "The video encoder reported a hardware error"),
    143: Entry(Kind.INIT_FAILED, *_RESET, "The GPU did not finish starting"),
    144: Entry(_LINK, *_RESET, "NVLink error in the SAW unit"),
    145: Entry(_LINK, *_RESET, "NVLink error in the RLW unit"),
    146: Entry(_LINK, *_RESET, "NVLink error in the TLW unit"),
    147: Entry(_LINK, *_IGNORE, "NVLink error in the TREX unit"),
    148: Entry(_LINK, *_IGNORE, "NVLink error in the power controller"),
    149: Entry(_LINK, *_RESET, "NVLink error in the NETIR unit"),
    150: Entry(_LINK, *_RESET, "NVLink error in the MSE unit"),
    151: Entry(Kind.RESET_REQUIRED, *_REBOOT, "Confidential computing keys could not be rotated"),
    154: Entry(Kind.RESET_REQUIRED, *_RESET, "The driver changed the recovery action that it asks for"),
    155: Entry(_LINK, *_RESET, "NVLink software reported an error"),
    156: Entry(Kind.RESET_REQUIRED, *_RESET_LATER, "A faulty part of the GPU will be retired at the next reset"),
    157: Entry(Kind.OTHER, *_IGNORE, "A faulty part of the GPU could not be retired"),
    158: Entry(Kind.HUNG, *_RESET, "The GPU hit a fatal timeout"),
    # NVIDIA's action depends on whether unified memory is in use, and every CUDA program opens its driver.
    159: Entry(_LINK, *_RESET_LATER, "The link to the CPU reported an error that did not involve data"),
    160: Entry(_MEMORY, *_IGNORE, "A memory channel was marked for retirement"),
    161: Entry(_MEMORY, *_IGNORE, "A memory channel could not be retired"),
    167: Entry(Kind.HUNG, *_RESET_LATER, "The GPU's PCIe endpoint hit a fatal timeout"),
    168: Entry(_MEMORY, *_IGNORE, "The GPU started with less memory than it should have"),
    169: Entry(Kind.HUNG, *_RESET_LATER, "The GPU's security micro-controller (SEC2) halted"),
    171: Entry(_MEMORY, *_IGNORE, "Detail of an Xid 48: the error was in DRAM"),
    172: Entry(_MEMORY, *_IGNORE, "Detail of an Xid 48: the error was in SRAM"),
    173: Entry(_LINK, *_RESET_LATER, "The chip-to-chip link failed"),
    174: Entry(_APP, *_IGNORE, "A channel was reset and its program was ended"),
    175: Entry(_MEMORY, *_RESET_LATER, "The memory subsystem reported an error"),
    176: Entry(_LINK, *_IGNORE, "The PCIe link is correcting many errors"),
    182: Entry(Kind.RESET_REQUIRED, Severity.DEGRADED, Remedy.REBOOT_NODE, "A PCIe reset of the GPU failed"),
}
_ENGINE_XIDS = (70, 71, 72, 75, 76, 77, 80, 82, 83, 84, 85, 86, 88, 89, *range(96, 106), *range(126, 136), 139)
_OTHER_ENGINE_XIDS = (20, 21, 22, 27, 28, 29, 33, 34, 35, 36, 42, 47, 65, 73, 138)
XIDS |= dict.fromkeys(
    _ENGINE_XIDS + _OTHER_ENGINE_XIDS,
    Entry(_APP, *_RESTART, "A copy, video, image or command engine rejected a program's work"),
)
XIDS |= dict.fromkeys((16, 19, 81), Entry(Kind.OTHER, *_IGNORE, "The display hardware reported an error"))
XIDS |= dict.fromkeys((30, 91, 152, 153), Entry(Kind.OTHER, *_IGNORE, "The driver logged a code that it reserves"))
XIDS |= dict.fromkeys((106, 107), Entry(Kind.OTHER, *_IGNORE, "The management controller sent a test message"))
XIDS |= dict.fromkeys(range(122, 126), Entry(Kind.OTHER, *_IGNORE, "The infoROM or its flash could not be accessed"))
XIDS |= dict.fromkeys(range(162, 166), Entry(Kind.OTHER, *_IGNORE, "Power smoothing changed state, or is wearing out"))
XIDS |= dict.fromkeys((166, 170), Entry(_LINK, *_RESET_LATER, "An encrypted NVLink reported an error"))
UNKNOWN_XID = Entry(Kind.OTHER, *_IGNORE, "The driver logged a code that is not in the catalog")
NVLINK5_XIDS = range(144, 151)
IGNORED_LINK_EVENTS = frozenset({38, 40})
"""Subcodes of Xid 149 NETIR_LINK_EVT that say Fatal and need no action: software took the link down."""
HARMLESS_NVLINK_BITS = {"Hopper": ((0, 23, 30), (), (), (), (20, 23, 26, 29), (), ())}
"""By architecture, the bits in each of Xid 74's seven registers that NVIDIA's workflow says need no action."""

# Xid 154 and NVML's recovery-action field share these numbers. The driver's names for them have changed.
RECOVERY_ACTIONS: dict[int, Entry] = {
    0: Entry(Kind.RESET_REQUIRED, *_IGNORE, "The driver no longer asks for a recovery action"),
    1: Entry(Kind.RESET_REQUIRED, *_RESET, "The driver asks for a GPU reset"),
    2: Entry(Kind.RESET_REQUIRED, *_REBOOT, "The driver asks for a reboot (healthy GPUs of the node say so too)"),
    3: Entry(Kind.RESET_REQUIRED, *_RESET_LATER, "The driver asks for peer-to-peer traffic to be drained"),
    4: Entry(Kind.RESET_REQUIRED, *_RESET_LATER, "The driver asks for a GPU reset once running work has ended"),
    5: Entry(Kind.RESET_REQUIRED, *_IGNORE, "The driver asks for its IMEX domain, which spans nodes, to be recovered"),
    6: Entry(Kind.RESET_REQUIRED, *_REBOOT, "The driver asks for a bus reset"),
    7: Entry(Kind.RESET_REQUIRED, *_REBOOT, "The driver asks for a system reboot"),
}
UNKNOWN_ACTION = Entry(Kind.RESET_REQUIRED, *_RESET_LATER, "The driver asks for a recovery action that is new to us")

# A switch serves every GPU of the node, so nothing short of a reboot repairs it.
FATAL_SXID = Entry(_LINK, *_REBOOT, "An NVSwitch had a fatal error")
NONFATAL_SXID = Entry(_LINK, *_IGNORE, "An NVSwitch had an error that is not marked fatal")
ALWAYS_FATAL_SXIDS = frozenset({12020, 22003, 22011, *range(23001, 23018)})


def markdown_table() -> str:
    """The Xid table of docs/reference/faults.md."""
    codes: dict[Entry, list[str]] = {}
    for xid, entry in sorted(XIDS.items()):
        codes.setdefault(entry, []).append(str(xid))
    rows = ["| Xid | Meaning | Kind | Severity | Remedy |", "|---|---|---|---|---|"]
    rows += [
        f"| {', '.join(xids)} | {entry.meaning} | `{entry.kind}` | `{entry.severity}` | `{entry.remedy}` |"
        for entry, xids in codes.items()
    ]
    return "\n".join(rows)
