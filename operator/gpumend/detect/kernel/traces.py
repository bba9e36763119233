"""Stack dumps that show a task blocked, or a CPU spinning, inside the driver."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable

MAX_LINES = 120
"""A dump is over after this many lines, if nothing ends it sooner."""

OPENINGS = ("INFO: task", "watchdog: BUG: soft", "NMI watchdog: BUG: soft", "BUG: soft lockup", "task:")

NAME_BYTE = r"(?:\\x[0-9a-f]{2}|#[0-3][0-7]{2}|.)"
"""One byte of a process name, as /dev/kmsg or a syslog daemon escapes it."""
_NAME = rf"({NAME_BYTE}{{0,15}})"

_HEADERS = (
    (
        re.compile(rf"INFO: task ?{_NAME}:\d+ blocked for more than \d+ seconds", re.DOTALL),
        "hung-task",
        Entry(Kind.HUNG, Severity.CRITICAL, Remedy.REBOOT_NODE, "A task has been blocked in the driver for minutes"),
    ),
    (
        # A virtual machine that was merely paused logs this too, wherever its CPUs happened to be.
        re.compile(rf"(?:NMI )?(?:watchdog: )?BUG: soft lockup - CPU#\d+ stuck for \d+s! \[{_NAME}:\d+\]", re.DOTALL),
        "soft-lockup",
        Entry(Kind.HUNG, Severity.DEGRADED, Remedy.REBOOT_NODE, "A CPU was stuck in the driver"),
    ),
    (
        re.compile(rf"task:{_NAME} +state:D stack: *\d+ +pid:", re.DOTALL),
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
        self._frames = 0
        self._header: tuple[str, str, str, Entry] | None = None

    def feed(self, text: str) -> Finding | None:
        if text.startswith(OPENINGS) and self._open(text):
            return None
        if not self.lines_left or self._header is None:
            return None
        self.lines_left -= 1
        bare = text.strip()
        # A name with newlines can fake any one short line in a saved log, so no single short line ends a dump.
        if bare.lower() == "call trace:" or bare == "</TASK>":
            self._in_stack = self._in_stack or bare != "</TASK>"
            if self._frames:
                self.lines_left = 0
            return None
        self._frames += self._in_stack and "+0x" in bare
        function, in_driver = module_frame(text) or (None, False)
        if function and (in_driver or self._in_stack or bare.startswith("RIP: 0010:")):
            self.lines_left = 0
        if not in_driver:
            return None
        header, name, code, entry = self._header
        evidence = (printable(header), printable(bare))
        return Finding(*entry, code=code, process=printable(name.rstrip()), evidence=evidence)

    def _open(self, text: str) -> bool:
        for pattern, code, entry in _HEADERS:
            if found := pattern.match(text):
                # A hung-task report has a task line of its own between its header and its stack.
                if code != "task-dump" or not self.lines_left or self._frames:
                    self._header = (text, found[1], code, entry)
                    self.lines_left, self._in_stack, self._frames = MAX_LINES, False, 0
                return True
        return False
