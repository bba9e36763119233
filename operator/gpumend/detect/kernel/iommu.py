"""A GPU's memory access that the IOMMU refused. The machine's settings cause it more often than the card."""

import re

from gpumend.api.vocabulary import Kind, Remedy, Severity, short_pci
from gpumend.detect.catalog import Entry
from gpumend.detect.findings import Finding
from gpumend.detect.kernel.devices import Devices
from gpumend.detect.kernel.lines import ADDRESS, gpu_finding, remember

WORDS = ("AMD-Vi: ", "DMAR:", "arm-smmu")

_SHORT = r"(?:[0-9a-f]{4,8}:)?(?:0x)?[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]"
_FAULT = re.compile(
    rf"[\w-]+ ({ADDRESS}): (?:AMD-Vi: )?Event logged \[IO_PAGE_FAULT domain"
    rf"|(?:[\w-]+ {ADDRESS}: )?AMD-Vi: Event logged \[IO_PAGE_FAULT device=({_SHORT})"
    rf"|DMAR: ?\[DMA [\w ]{{1,32}}\] Request device \[({_SHORT})\]"
    rf"|arm-smmu-v3 \S+: event: F_\w+ client: ({ADDRESS})"
)
_REFUSED = Entry(
    Kind.OTHER,
    Severity.INFO,
    Remedy.NONE,
    "The IOMMU refused an access by the GPU. The likely cause is peer-to-peer traffic with address translation "
    "or ACS on: try iommu=pt, or turn ACS off",
)


class IommuRules:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._of_unknown_devices: dict[str, Finding] = {}

    def read(self, message: str) -> Finding | None:
        found = _FAULT.match(message)
        if not found:
            return None
        written = "".join(filter(None, found.groups())).replace("0x", "")
        pci = short_pci(written)
        address, finding = pci + written[-2:], gpu_finding(_REFUSED, message, pci, "iommu")
        if self._devices.is_gpu(address):
            return finding
        remember(self._of_unknown_devices, address, finding)
        return None

    def unresolved(self) -> list[Finding]:
        """The faults of devices that only a later line showed to be GPUs."""
        return [finding for address, finding in self._of_unknown_devices.items() if self._devices.is_gpu(address)]
