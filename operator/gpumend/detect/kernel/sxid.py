"""The SXid line of an NVSwitch."""

import re

from gpumend.api.vocabulary import Component
from gpumend.detect import catalog
from gpumend.detect.findings import Finding, printable

WORDS = ("SXid (",)

_SXID = re.compile(r"nvidia-nvswitch\d*: SXid \((?:PCI:)?([^ )]{3,24})\): (\d{1,6}), (Fatal|Severity 1\b)?", re.ASCII)


def read(message: str) -> Finding | None:
    found = _SXID.match(message)
    return found and finding(int(found[2]), found[1], message, fatal=bool(found[3]))


def finding(code: int, switch: str, evidence: str, *, fatal: bool) -> Finding:
    entry = catalog.FATAL_SXID if fatal or code in catalog.ALWAYS_FATAL_SXIDS else catalog.NONFATAL_SXID
    # The address is the switch's, so it must not be taken for a GPU's.
    message = printable(f"SXid {code}: {entry.meaning} (switch {switch})")
    lines = (printable(evidence),)
    return Finding(
        entry.kind, entry.severity, entry.remedy, message, sxid=code, evidence=lines, component=Component.NVSWITCH
    )
