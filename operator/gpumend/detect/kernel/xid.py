"""The Xid line: `NVRM: Xid (<where>): <code>, [pid=<pid>, [name=<name>, ]]<text>`.

The name is up to 15 bytes of a tenant's choosing, commas included, so nobody can tell where the text begins. Address
and code are therefore read only from before it, and every phrase that changes a verdict is longer than 15 bytes and
does not begin with the comma that ends a name. No name can hold such a phrase, or break one.
"""

import re
from collections.abc import Container
from functools import lru_cache
from typing import NamedTuple

from gpumend.api.vocabulary import Kind, Remedy, Severity, short_pci
from gpumend.detect import catalog
from gpumend.detect.catalog import Entry

_LINE = re.compile(
    r"NVRM: Xid \((?:PCI:)?([^ )]{3,24})(?: GPU-C?I:\w+)*\): (\d{1,5})\b,? ?"
    r"(?:pid=([^,]{1,12}), (?:name=(.{0,60}?)(?:, |$))?)?",
    re.ASCII | re.DOTALL,
)
_ACTION = re.compile(r"recovery action changed from 0x[0-9a-f]+ (?:\([^)]{0,80}\) )?to 0x([0-9a-f]{1,8})", re.ASCII)
_CAUSE = re.compile(r" caused by previous Xid (\d{1,5})\s*$", re.ASCII)
_CONTAINMENT = re.compile(r"\)\. RST: (Yes|No), D-RST: (Yes|No)|Contained: [^,\\]{0,80}\. RST: (Yes)")
_NVLINK5 = re.compile(r" (Fatal|Nonfatal) +XC\d+ +i\d+ +Link +-?\d+(?: +\((0x[0-9a-f]{1,8})\b)?", re.ASCII)
_SHORT_NVLINK5 = re.compile(r" (Fatal|Nonfatal)\b()")
_LINK_EVENT = re.compile(r"NETIR_LINK_EVT[\w/]{0,40} +Fatal")
_NVLINK_REGISTERS = re.compile(r"link \d+ ?\(((?:0x[0-9a-fA-F]{1,8}, ?){6}0x[0-9a-fA-F]{1,8})\)\s*$", re.ASCII)
_RPC_TIMEOUT = re.compile(r"waiting for RPC (?:response )?from ")


class XidLine(NamedTuple):
    pci: str | None
    xid: int
    process: str | None
    text: str


@lru_cache(maxsize=256)  # a flood repeats a few addresses
def address(text: str) -> str | None:
    """None for an address that was blanked out before the log was shared, or that has an ancient form."""
    try:
        return short_pci(text)
    except ValueError:
        return None


def parse(text: str) -> XidLine | None:
    found = _LINE.match(text)
    if not found:
        return None
    where, code, _, name = found.groups()
    return XidLine(address(where), int(code), None if name == "<unknown>" else name or None, text)


def recovery_action(line: XidLine) -> int | None:
    found = _ACTION.search(line.text) if line.xid == 154 else None
    return int(found[1], 16) if found else None


def judge(line: XidLine, seen: Container[tuple[str | None, int]], architecture: str | None = None) -> Entry:
    """The catalog's entry, refined by the text and by the GPU's architecture, if that is known.

    `seen` holds the addresses and codes of earlier lines.
    """
    entry = catalog.XIDS.get(line.xid, catalog.UNKNOWN_XID)
    if line.xid == 154:
        action = recovery_action(line)
        return _harmless(entry) if action is None else catalog.RECOVERY_ACTIONS.get(action, catalog.UNKNOWN_ACTION)
    if line.xid in catalog.NVLINK5_XIDS:
        return _judge_nvlink5(line, entry)
    if line.xid == 74 and _only_harmless_bits(line, architecture):
        return _harmless(entry)._replace(meaning="An NVLink reported an error that needs no action")
    if line.xid == 45 and (cause := _CAUSE.search(line.text)):
        return _judge_teardown(entry, int(cause[1]), cause_was_seen=(line.pci, int(cause[1])) in seen)
    if line.xid == 94 and (flags := _CONTAINMENT.search(line.text)) and "Yes" in flags.groups():
        meaning = f"{entry.meaning}, but the driver asks for a reset"
        return Entry(entry.kind, Severity.DEGRADED, Remedy.RESET_GPU, meaning)
    if line.xid == 175 and _RPC_TIMEOUT.search(line.text):
        return catalog.XIDS[119]
    return entry


def _harmless(entry: Entry) -> Entry:
    return entry._replace(severity=Severity.INFO, remedy=Remedy.NONE)


def _only_harmless_bits(line: XidLine, architecture: str | None) -> bool:
    """Whether an Xid 74 has bits set, and all of them are harmless. They mean other things on other cards."""
    harmless = catalog.HARMLESS_NVLINK_BITS.get(architecture or "")
    found = _NVLINK_REGISTERS.search(line.text)
    if not harmless or not found:
        return False
    registers = [int(word, 16) for word in found[1].split(",")]
    masks = [sum(1 << bit for bit in bits) for bits in harmless]
    return any(registers) and not any(register & ~mask for register, mask in zip(registers, masks, strict=True))


def _judge_nvlink5(line: XidLine, entry: Entry) -> Entry:
    # Only a line without a name can be trusted with less, such as one that a person has shortened.
    found = _NVLINK5.search(line.text) or ("name=" not in line.text and _SHORT_NVLINK5.search(line.text))
    if not found or found[1] != "Fatal":
        return _harmless(entry)._replace(meaning=f"{entry.meaning}, not marked fatal")
    subcode = int(found[2], 16) >> 20 & 0x3F if found[2] else None
    if line.xid == 149 and subcode in catalog.IGNORED_LINK_EVENTS and _LINK_EVENT.search(line.text):
        return _harmless(entry)._replace(meaning="An NVLink was taken down by software")
    return entry._replace(meaning=f"{entry.meaning}, marked fatal")


def _judge_teardown(entry: Entry, cause: int, *, cause_was_seen: bool) -> Entry:
    """A 45 stands in for its cause only where the cause's own line is missing."""
    meaning = f"{entry.meaning} because of an earlier Xid {cause}"
    origin = catalog.XIDS.get(cause, catalog.UNKNOWN_XID)
    if cause_was_seen or origin.severity is Severity.INFO:
        return Entry(Kind.APPLICATION_ERROR, Severity.INFO, Remedy.RESTART_WORKLOAD, meaning)
    # Whether an NVLink error was fatal is on the missing line.
    severity = Severity.DEGRADED if cause in catalog.NVLINK5_XIDS else origin.severity
    return Entry(origin.kind, severity, origin.remedy, meaning)
