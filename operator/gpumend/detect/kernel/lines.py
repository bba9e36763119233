"""What the families of rules share: the shape of a device's line, and the finding for a line."""

import re
from typing import NamedTuple, TypeVar

from gpumend.api.vocabulary import Component, short_pci
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding, printable

ADDRESS = r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
MOST_DEVICES = 256

# A network or RDMA device's name may follow the address.
_DEVICE_LINE = re.compile(rf"([\w-]{{1,32}}) ({ADDRESS})(?: [\w.@-]{{1,32}})?: +(?:AER: +)?", re.ASCII)
_Value = TypeVar("_Value")


class DeviceLine(NamedTuple):
    """A message of the form `<driver> <PCI address>: <text>`."""

    driver: str
    address: str
    text: str
    whole: str

    @property
    def pci(self) -> str:
        """The address without its function, as faults name a GPU."""
        return short_pci(self.address)


def device_line(message: str) -> DeviceLine | None:
    found = _DEVICE_LINE.match(message)
    return found and DeviceLine(found[1], found[2], message[found.end() :], message)


def gpu_finding(entry: Entry, message: str, pci: str | None, code: str | None) -> Finding:
    return Finding(*entry, pci=pci, code=code, evidence=(printable(message),))


def other_finding(entry: Entry, message: str, component: Component, device: str | None, code: str) -> Finding:
    """A finding for a part of the machine that is no GPU."""
    return Finding(*entry, code=code, evidence=(printable(message),), component=component, device=device)


def remember(known: dict[str, _Value], address: str, value: _Value, limit: int = MOST_DEVICES) -> None:
    """Stores a value by address, and drops the oldest beyond the limit."""
    known[address] = value
    if len(known) > limit:
        del known[next(iter(known))]
