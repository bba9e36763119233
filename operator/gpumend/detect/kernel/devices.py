"""Which PCI devices are GPUs, as far as the log itself has shown."""

import re

from gpumend.detect.kernel.lines import DeviceLine, remember

_ENUMERATED = re.compile(r"\[([0-9a-f]{4}):([0-9a-f]{4})\] type 00 class 0x([0-9a-f]{2})")
_NVIDIA, _MELLANOX, _DISPLAY_CLASS = "10de", "15b3", "03"
_VIRTUAL_FUNCTION_IDS = frozenset({"1012", "1014", "1016", "1018", "101a", "101c", "101e"})
_MOST_ENUMERATED = 4096


class Devices:
    def __init__(self) -> None:
        self._gpus: dict[str, None] = {}
        self._enumerated: dict[str, tuple[str, str]] = {}

    def learn(self, line: DeviceLine) -> None:
        if line.driver == "nvidia":
            self.add_gpu(line.pci)
        elif line.driver == "pci" and (found := _ENUMERATED.match(line.text)):
            remember(self._enumerated, line.address, (found[1], found[2]), _MOST_ENUMERATED)
            if (found[1], found[3]) == (_NVIDIA, _DISPLAY_CLASS):
                self.add_gpu(line.pci)

    def add_gpu(self, pci: str) -> None:
        remember(self._gpus, pci, None)

    def is_gpu(self, address: str) -> bool:
        """False for a card's other functions, such as its audio device."""
        pci, _, function = address.partition(".")
        return function == "0" and pci in self._gpus

    def is_known(self, address: str) -> bool:
        return address in self._enumerated or address.partition(".")[0] in self._gpus

    def is_virtual_function(self, address: str) -> bool:
        """For a Mellanox device. Without its id, only the first two functions of a slot count as physical."""
        if ids := self._enumerated.get(address):
            return ids[0] == _MELLANOX and ids[1] in _VIRTUAL_FUNCTION_IDS
        return not address.endswith((":00.0", ":00.1"))
