"""The firmware of a Mellanox or EFA adapter. Its driver often recovers it, so only the outcome counts."""

import re
from collections.abc import Callable
from dataclasses import replace

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel.lines import DeviceLine, other_finding, remember

DRIVERS = ("mlx5_core", "efa")
WORDS = tuple(f"{driver} " for driver in DRIVERS)
CODE = "nic-firmware"

_FUNCTION_PREFIX = r"(?:\w+:\d+:\(pid \d+\): )?"
_EVENTS = {
    "recovered": r"health recovery succeeded",
    "gave_up": r"health recovery (?:failed|flow aborted, PCI reads still not working)",
    "halted": r"synd 0x[0-9a-f]+: (?:irisc not responding|unrecoverable hardware error)",
    "stopped": (
        r"device's health compromised|Fatal error \d+ detected|PCI slot is unavailable"
        r"|mlx5_(?:init|load)_one failed with error code -110"
        r"|Admin queue is closed|Wait for completion \(polling\) timeout"
        r"|The device didn't send any completion for admin cmd"
    ),
    "slow": r"\S+ (?:\S+ )?timeout\. Will cause a leak of a command resource",
}
_EVENT = re.compile(_FUNCTION_PREFIX + "(?:" + "|".join(f"(?P<{name}>{text})" for name, text in _EVENTS.items()) + ")")

_DEAD = Entry(Kind.HUNG, Severity.CRITICAL, Remedy.REBOOT_NODE, "The NIC's firmware is dead")
_NEVER_RECOVERED = _DEAD._replace(meaning="The NIC's firmware stopped answering, and the log shows no recovery")
_TIMED_OUT = _DEAD._replace(severity=Severity.DEGRADED, meaning="A command to the NIC's firmware timed out")
_STOPPED = Entry(Kind.HUNG, Severity.INFO, Remedy.NONE, "The NIC's firmware did not answer; its driver may recover it")
_RECOVERED = _STOPPED._replace(meaning="The NIC's firmware failed, and its driver recovered it")
_NOT_OURS = _STOPPED._replace(meaning="Firmware failed on a virtual function, or on a NIC that jobs do not use")


class NicRules:
    def __init__(self, matters: Callable[[DeviceLine], bool]) -> None:
        self._matters = matters
        self._unresolved: dict[str, Finding] = {}

    def read(self, line: DeviceLine) -> Finding | None:
        found = _EVENT.match(line.text)
        if not found:
            return None
        event, troubled = found.lastgroup, line.address in self._unresolved
        if event == "recovered":
            self._unresolved.pop(line.address, None)
            return replace(_finding(_RECOVERED, line), recovered=True)
        if not self._matters(line):
            return _finding(_NOT_OURS, line)
        if event == "gave_up" or (event == "halted" and troubled):
            return _finding(_DEAD, line)
        if event != "slow" or not troubled:
            remember(
                self._unresolved, line.address, _finding(_TIMED_OUT if event == "slow" else _NEVER_RECOVERED, line)
            )
        return _finding(_STOPPED, line)

    def unresolved(self) -> list[Finding]:
        return list(self._unresolved.values())


def _finding(entry: Entry, line: DeviceLine) -> Finding:
    finding = other_finding(entry, line.whole, Component.NIC, line.address, CODE)
    return replace(finding, may_be_shared=entry.severity is not Severity.INFO)
