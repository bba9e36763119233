"""lspci's sign of a device that has left the bus: its configuration space reads as all ones."""

import re

from gpumend.api.vocabulary import Component, Kind, Remedy, Severity, short_pci
from gpumend.detect.findings import Finding, printable
from gpumend.offline.review import Review

_DEVICE = re.compile(
    r"\s*((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2})(\.[0-7]) "
    r"(?:(?P<gpu>(?:VGA compatible|3D) controller|Unassigned class)[^:]{0,10}: NVIDIA Corp"
    r"|(?P<switch>Bridge)[^:]{0,10}: NVIDIA Corp"
    r"|(?:Infiniband|Ethernet) controller[^:]{0,10}: Mellanox Tech)"
)
_LINES_TO_HEADER_TYPE = 3
_LOST = (Kind.LOST, Severity.CRITICAL, Remedy.REBOOT_NODE)


class LspciReader:
    def __init__(self, review: Review) -> None:
        self._review = review
        self._device: re.Match[str] | None = None
        self._lines_left = 0

    @property
    def wants_next(self) -> bool:
        return self._lines_left > 0

    def feed(self, line: str) -> None:
        if not line:
            return
        if found := _DEVICE.match(line):
            self._device, self._lines_left = found, _LINES_TO_HEADER_TYPE
        elif line[:1].isspace() and self._lines_left:
            self._lines_left -= 1
        else:
            self._device, self._lines_left = None, 0
        if self._device and ("(rev ff)" in line or "Unknown header type 7f" in line):
            self._report(self._device)
            self._device, self._lines_left = None, 0

    def finish(self) -> None:
        pass

    def _report(self, device: re.Match[str]) -> None:
        pci, evidence = short_pci(device[1]), (printable(device.string.strip()),)
        message = "lspci reads only ones from the device: it is off the bus, or has no power"
        if not device["gpu"]:
            component = Component.NVSWITCH if device["switch"] else Component.NIC
            address = pci + device[2]
            self._review.add(
                Finding(*_LOST, message, code="lspci", evidence=evidence, component=component, device=address)
            )
        elif device[2] == ".0":
            self._review.add(Finding(*_LOST, message, pci, code="lspci", evidence=evidence))
