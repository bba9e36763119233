"""Errors of the host's own memory, as EDAC, the machine check handler and the firmware (APEI) report them."""

import re

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel.lines import other_finding

WORDS = ("EDAC ", "mce: ", "[Hardware Error]")

# "UE overwrote CE" is how some chipsets say that they lost track, and they say it on healthy machines.
_EDAC = re.compile(
    r"EDAC (?:\w+ )?MC\d+: (?:\d+ ([CU])E (?!UE overwrote)[\w ,./-]{0,80}?on [^(\[]{1,120}\(\w+[: ]"
    r"|([CU])E (?:page 0x|row \d+, channel))"
)
_CONSUMED = re.compile(r"mce: Uncorrected hardware memory error in \w+-access")
# A record of the previous boot (BERT) has no number in braces, and does not match.
_RECORD = re.compile(
    r"(\{\d+\})\[Hardware Error\]: +(?:(?:event severity|Error \d+, type): (\w+)|(section_type: memory error))"
)

_UNCORRECTED = Entry(
    Kind.MEMORY_ERROR, Severity.DEGRADED, Remedy.QUARANTINE, "Host memory had an uncorrected error: replace the DIMM"
)
_CORRECTED = Entry(Kind.MEMORY_ERROR, Severity.INFO, Remedy.NONE, "Host memory corrected an error")


class HostMemoryRules:
    def __init__(self) -> None:
        self._record: tuple[str, str] | None = None
        """The number and the severity of the firmware's latest record."""

    def read(self, message: str) -> Finding | None:
        if found := _EDAC.match(message):
            return _finding(message, corrected="C" in found.groups())
        if _CONSUMED.match(message):
            return _finding(message, corrected=False)
        if not (found := _RECORD.match(message)):
            return None
        if found[2]:
            self._record = found[1], found[2]
        elif self._record and self._record[0] == found[1]:
            return _finding(message, corrected=self._record[1] not in ("fatal", "recoverable"))
        return None


def _finding(message: str, *, corrected: bool) -> Finding:
    entry, code = (_CORRECTED, "host-corrected") if corrected else (_UNCORRECTED, "host-uncorrected")
    return other_finding(entry, message, Component.HOST, None, code)
