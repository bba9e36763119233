"""Stack dumps that show a crash, a blocked task or a spinning CPU inside the GPU's or the NIC's driver."""

import re
from typing import NamedTuple

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable
from gpumend.detect.kernel.floods import FloodCounter, LogTime

MAX_LINES = 120
"""A dump is over after this many lines, if nothing ends it sooner."""

WORDS = (
    *("INFO: task", "BUG: soft lockup", "self-detected stall", "LOCKUP", "state:D stack:", "Kernel panic"),
    *("BUG: unable", "BUG: kernel", "BUG at ", "Unable to handle", "Oops", "protection fault", "opcode: "),
    "divide error: ",
)

NAME_BYTE = r"(?:\\x[0-9a-f]{2}|#[0-3][0-7]{2}|.)"
"""One byte of a process name, as /dev/kmsg or a syslog daemon escapes it."""
_NAME = rf"(?P<name>{NAME_BYTE}{{0,15}})"

# "Oops: 0000 [#1]" would fit in a process name, so the flags that follow it must reach the end of the line.
_DIE = r"[0-9a-f]{4,16} \[#\d+\](?: +[A-Z][A-Z_]+)* *$"
_OOPS = (
    r"BUG: (?:unable to handle (?:kernel|page fault)|kernel NULL pointer dereference)"
    r"|Unable to handle kernel (?:NULL pointer|paging request)"
    r"|kernel BUG at [\w/.+-]+:\d+!"
    rf"|(?:Oops: )?(?:Oops|general protection fault[\w ,-]*|invalid opcode|divide error): {_DIE}"
    rf"|Internal error: Oops[\w -]*: {_DIE}"
)
# These panics show whatever the CPU happened to be doing.
_PANIC = r"Kernel panic - not syncing: (?!Fatal (?:[Mm]achine|hardware|local)|sysrq|NMI|Out of memory|System is dead)"
_WATCHDOG = r"(?:NMI )?(?:watchdog: )?"

_REBOOT = Remedy.REBOOT_NODE
_HEADERS: dict[str, tuple[str, Entry]] = {
    "hung-task": (
        rf"INFO: task ?{_NAME}:\d+ blocked for more than \d+ seconds",
        Entry(Kind.HUNG, Severity.CRITICAL, _REBOOT, "A task has been blocked in {} for minutes"),
    ),
    # A virtual machine that was merely paused logs the next two as well, wherever its CPUs happened to be.
    "soft-lockup": (
        rf"{_WATCHDOG}BUG: soft lockup - CPU#(?P<cpu>\d+) stuck for (?P<seconds>\d{{1,12}})s! \[{_NAME}:\d+\]",
        Entry(Kind.HUNG, Severity.DEGRADED, _REBOOT, "A CPU was stuck in {}"),
    ),
    "rcu-stall": (
        r"(?:rcu: )?INFO: rcu_\w+ self-detected stall on CPU",
        Entry(Kind.HUNG, Severity.DEGRADED, _REBOOT, "A CPU was stuck in {}"),
    ),
    "hard-lockup": (
        rf"{_WATCHDOG}(?:CPU\d+: )?Watchdog detected hard LOCKUP on cpu",
        Entry(Kind.HUNG, Severity.CRITICAL, _REBOOT, "A CPU was stuck in {} with interrupts off"),
    ),
    "task-dump": (
        rf"task:{_NAME} +state:D stack: *\d+ +pid:",
        Entry(Kind.HUNG, Severity.INFO, _REBOOT, "A task was waiting in {}; for how long is unknown"),
    ),
    "oops": (_OOPS, Entry(Kind.OTHER, Severity.CRITICAL, _REBOOT, "The kernel crashed in {}")),
    "panic": (_PANIC, Entry(Kind.OTHER, Severity.CRITICAL, _REBOOT, "The kernel panicked in {}")),
}
_HEADER_PATTERNS = {code: re.compile(pattern, re.DOTALL) for code, (pattern, _) in _HEADERS.items()}

# Lines that end a dump, or begin one that is no fault. Each is longer than a process name.
_OTHER_DUMP = re.compile(
    r"---\[ end trace [0-9a-f]{16}|-{12}\[ cut here \]|WARNING: (?:CPU: \d+ PID: \d+ at |\S+:\d+ at \S+, CPU#)"
    r"|UBSAN: [\w-]{9,} in |BUG: (?:KASAN|KFENCE|KCSAN): [\w /-]{4,} in "
    r"|BUG: (?:scheduling while atomic|sleeping function called|using smp_processor_id)"
)
# Frames that start with "?" are stale stack contents, and do not match.
_FRAME = re.compile(
    r"\s*(?:RIP: \w+:|R?IP:? +|pc : )?(?:\[<[0-9a-f]+>\] +)*"
    r"([\w.]+)\+0x[0-9a-f]+/0x[0-9a-f]+ \[(\w+)(?: [0-9a-f]+)?\](?: \(P\))?\s*$",
    re.ASCII,
)
_RUNNING = ("RIP: 0010:", "IP: [<")
_DRIVER_MODULES = frozenset({"nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem"})
_NIC_MODULES = frozenset({"mlx5_core", "mlx5_ib", "efa"})
# Every packet passes through these on its way to the code that is at fault.
_PACKET_PATH = re.compile(r"mlx5e_(?:napi_poll|poll_|handle_rx|rx_cq_process)")
_HANDLES_PACKETS = re.compile(
    r"mlx5(?:e_\w{0,40}(?:poll|[rt]x|xmit|xdp|cqe|wqe|skb|page_)|e_completion_event|_eq_comp_int)"
)
_BUSY_WITH_PACKETS = Entry(
    Kind.HUNG, Severity.INFO, Remedy.NONE, "A CPU was held up in the NIC's packet path, as heavy traffic can cause"
)
_LONG_LOCKUP_SECONDS = 120
# Older kernels start the count anew at each report, and so say "22s" about twice a minute for as long as it lasts.
_LONG_LOCKUP_REPORTS = 5


def module_frame(frame: str) -> tuple[str, bool] | None:
    """For a stack frame in a module: its function, and whether the module is the driver."""
    found = _FRAME.match(frame)
    return (found[1], found[2] in _DRIVER_MODULES) if found else None


class _Header(NamedTuple):
    text: str
    code: str
    process: str | None
    has_lasted: bool
    """It reports a soft lock-up that has gone on for minutes."""


class TraceReader:
    """Follows one dump at a time. The innermost module takes the blame, so a wait for NFS is no GPU fault."""

    def __init__(self) -> None:
        self.lines_left = 0
        self._in_stack = False
        self._frames = 0
        self._header: _Header | None = None
        self._lockups = FloodCounter(_LONG_LOCKUP_REPORTS, _LONG_LOCKUP_SECONDS)

    def feed(self, text: str, logged_at: LogTime) -> Finding | None:
        if self._open(text, logged_at):
            return None
        if not self.lines_left or self._header is None:
            return None
        self.lines_left -= 1
        bare = text.strip()
        if self._ends_dump(bare, self._header):
            self.lines_left = 0
            return None
        self._in_stack |= bare.lower() == "call trace:"
        self._frames += self._in_stack and "+0x" in bare
        frame = _FRAME.match(text)
        if not frame:
            return None
        finding = _blame(self._header, frame[1], frame[2], bare)
        if finding or self._in_stack or bare.startswith(_RUNNING):
            self.lines_left = 0
        return finding

    def _ends_dump(self, line: str, header: _Header) -> bool:
        # A name with newlines can fake any one short line in a saved log, so no single short line ends a dump.
        if line.lower() == "call trace:" or line == "</TASK>":
            return self._frames > 0
        # Below a crash in an interrupt lies the task that it interrupted, which is not to blame.
        if line == "</IRQ>":
            return self._frames > 0 and header.code in ("oops", "panic")
        return _OTHER_DUMP.match(line) is not None

    def _open(self, text: str, logged_at: LogTime) -> bool:
        for code, pattern in _HEADER_PATTERNS.items():
            if found := pattern.match(text):
                # A hung-task report has a task line of its own between its header and its stack.
                if code != "task-dump" or not self.lines_left or self._frames:
                    has_lasted = code == "soft-lockup" and self._has_lasted(found, logged_at())
                    self._header = _Header(text, code, found.groupdict().get("name"), has_lasted)
                    self.lines_left, self._in_stack, self._frames = MAX_LINES, False, 0
                return True
        return False

    def _has_lasted(self, lockup: re.Match[str], t: float | None) -> bool:
        keeps_coming = t is not None and self._lockups.floods(lockup["cpu"], t)
        return keeps_coming or int(lockup["seconds"]) >= _LONG_LOCKUP_SECONDS


def _blame(header: _Header, function: str, module: str, frame: str) -> Finding | None:
    entry, code, component = _HEADERS[header.code][1], header.code, Component.GPU
    if module in _NIC_MODULES:
        if code in ("soft-lockup", "rcu-stall") and _HANDLES_PACKETS.match(function):
            entry = entry if header.has_lasted else _BUSY_WITH_PACKETS
        elif code == "task-dump" or (_PACKET_PATH.match(function) and not frame.startswith(_RUNNING)):
            return None
        # Tasks wait in a NIC's driver for minutes while it recovers its firmware.
        severity = Severity.INFO if code == "hung-task" else entry.severity
        entry = entry._replace(severity=severity, meaning=entry.meaning.format("the NIC's driver"))
        code, component = f"nic-{code}", Component.NIC
    elif module in _DRIVER_MODULES:
        entry = entry._replace(meaning=entry.meaning.format("the driver"))
    else:
        return None
    process = None if header.process is None else printable(header.process.rstrip())
    evidence = (printable(header.text), printable(frame))
    return Finding(*entry, code=code, process=process, evidence=evidence, component=component)
