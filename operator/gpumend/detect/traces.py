"""Stack dumps that show a task blocked, or a CPU spinning, inside the driver."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable

MAX_LINES = 120
"""A dump is over after this many lines, if nothing ends it sooner."""

OPENINGS = ("INFO: task ", "watchdog: BUG: soft", "NMI watchdog: BUG: soft", "BUG: soft lockup", "task:")

_HEADERS = (
    (
        re.compile(r"INFO: task (.{0,60}):\d+ blocked for more than \d+ seconds", re.DOTALL),
        "hung-task",
        Entry(Kind.HUNG, Severity.CRITICAL, Remedy.REBOOT_NODE, "A task has been blocked in the driver for minutes"),
    ),
    (
        # A virtual machine that was merely paused logs this too, wherever its CPUs happened to be.
        re.compile(r"(?:NMI )?(?:watchdog: )?BUG: soft lockup - CPU#\d+ stuck for \d+s! \[(.{0,60}):\d+\]", re.DOTALL),
        "soft-lockup",
        Entry(Kind.HUNG, Severity.DEGRADED, Remedy.REBOOT_NODE, "A CPU was stuck in the driver"),
    ),
    (
        re.compile(r"task:(.{0,60}?) +state:D stack: *\d+ +pid:", re.DOTALL),
        "task-dump",
        Entry(
            Kind.HUNG, Severity.INFO, Remedy.REBOOT_NODE, "A task was waiting in the driver; for how long is unknown"
        ),
    ),
)
# Frames that start with "?" are stale stack contents, and do not match.
_FRAME = re.compile(
    r"\s*(?:RIP: \w+:|pc : )?(?:\[<[0-9a-f]+>\] +)*([\w.]+)\+0x[0-9a-f]+/0x[0-9a-f]+ \[(\w+)(?: [0-9a-f]+)?\]\s*$",
    re.ASCII,
)
_DRIVER_MODULES = frozenset({"nvidia", "nvidia_uvm", "nvidia_modeset", "nvidia_drm", "nvidia_peermem"})


def module_frame(frame: str) -> tuple[str, bool] | None:
    """For a stack frame in a module: its function, and whether the module is the driver."""
    found = _FRAME.match(frame)
    return (found[1], found[2] in _DRIVER_MODULES) if found else None


class TraceReader:
    """Follows one dump at a time. The innermost module takes the blame, so a wait for NFS is no GPU fault."""

    def __init__(self) -> None:
        self.lines_left = 0
        self._in_stack = False
        self._header: tuple[str, str, str, Entry] | None = None

    def feed(self, text: str) -> Finding | None:
        if text.startswith(OPENINGS) and self._open(text):
            return None
        if not self.lines_left or self._header is None:
            return None
        self.lines_left -= 1
        bare = text.strip()
        if bare.lower() == "call trace:":
            # A second stack belongs to some other dump.
            self.lines_left, self._in_stack = (0 if self._in_stack else self.lines_left), True
        elif bare == "</TASK>" and self._in_stack:
            self.lines_left = 0
        elif frame := module_frame(text):
            self.lines_left = 0
            header, name, code, entry = self._header
            if frame[1]:
                evidence = (printable(header), printable(bare))
                return Finding(*entry, code=code, process=printable(name), evidence=evidence)
        return None

    def _open(self, text: str) -> bool:
        for pattern, code, entry in _HEADERS:
            if found := pattern.match(text):
                # A hung-task report has a task line of its own between its header and its stack.
                if code != "task-dump" or not self.lines_left or self._in_stack:
                    self._header, self.lines_left, self._in_stack = (text, found[1], code, entry), MAX_LINES, False
                return True
        return False
