"""The process that holds NVML. For each line on its input it names each GPU as it asks it, then sends the readings."""

import contextlib
import os
import sys
import time

import pynvml as nv

from gpumend.api.vocabulary import short_pci
from gpumend.node.children import library
from gpumend.node.children.library import Send
from gpumend.node.nvml.reader import SLOW_READS_EVERY, NvmlGpu, Row, describe

_KNOWN_TO_THE_KERNEL = "/proc/driver/nvidia/gpus"
_UNREACHABLE = (nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN)
_DENIED = (nv.NVML_ERROR_NO_PERMISSION, nv.NVML_ERROR_OPERATING_SYSTEM, nv.NVML_ERROR_IN_USE, nv.NVML_ERROR_MEMORY)
_WHY_UNAVAILABLE = {
    nv.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA kernel module is not loaded",
    nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH: "the NVML library and the kernel module have different versions",
}


def start(directory: str | None) -> str | None:
    """Loads and starts NVML. Returns why it cannot be used, if it cannot."""
    try:
        nv.nvmlLib = nv.nvmlLib or library.load(directory, "libnvidia-ml")
        nv.nvmlInit()
    except OSError as error:
        return f"the NVML library cannot be loaded: {error}"
    except nv.NVMLError as error:
        return _WHY_UNAVAILABLE.get(error.value) or f"NVML does not start: {describe(error)}"
    return None


class NvmlSession:
    def __init__(self, send: Send, arguments: list[str]) -> None:
        self._send = send
        self._directory = library.library_option(arguments)
        self._options = {"gpm": "--gpm" in arguments, "recording": "--recording" in arguments}
        self._started = False
        self._version: str | None = None
        self._gpus: dict[str, NvmlGpu] = {}
        self._without_handle: list[Row] = []
        self._problems: list[str] = []
        self._listed_at: float | None = None

    def answer(self) -> Row:
        if not self._started:
            if reason := start(self._directory):
                return {"unavailable": reason}
            self._started = True
            with contextlib.suppress(nv.NVMLError):
                self._version = nv.nvmlSystemGetDriverVersion()
        if self._listed_at is None or self._problems or time.monotonic() - self._listed_at >= SLOW_READS_EVERY:
            try:
                self._list_gpus()
            except nv.NVMLError as error:
                return {"unavailable": f"NVML cannot list the GPUs: {describe(error)}"}
        if self._problems and not self._gpus and all("unreadable" in row for row in self._without_handle):
            return {"unavailable": self._problems[0]}
        readings = self._read_all()
        if any(gpu.links_changed for gpu in self._gpus.values()):
            # One GPU's links and another's MIG mode must be from the same moment.
            for gpu in self._gpus.values():
                gpu.expire()
            readings = self._read_all()
        readings.sort(key=lambda row: row["pci"])
        return {"gpus": readings, "driver_version": self._version, "message": "; ".join(self._problems)}

    def _read_all(self) -> list[Row]:
        readings = list(self._without_handle)
        for gpu in self._gpus.values():
            self._send({"asking": gpu.pci})
            readings.append(gpu.read())
        return readings

    def _list_gpus(self) -> None:
        """Gets a handle for each GPU.

        A GPU that was listed once stays: its old handle is the only way to ask what became of it.
        """
        self._problems, self._without_handle = [], []
        for index in range(nv.nvmlDeviceGetCount()):
            self._send({"asking": None, "starting": self._listed_at is None})
            try:
                handle = nv.nvmlDeviceGetHandleByIndex(index)
                pci = short_pci(nv.nvmlDeviceGetPciInfo(handle).busId)
            except nv.NVMLError as error:
                self._problems.append(f"GPU {index} cannot be opened: {describe(error)}")
            else:
                if pci not in self._gpus:
                    self._gpus[pci] = NvmlGpu(handle, pci, **self._options)
        if self._problems:
            self._name_the_unreachable()
        self._listed_at = time.monotonic()

    def _name_the_unreachable(self) -> None:
        """Finds the addresses of the GPUs that NVML cannot open.

        Without a handle NVML gives no address, but the kernel module still lists it.
        """
        with contextlib.suppress(OSError, ValueError):
            for address in os.listdir(_KNOWN_TO_THE_KERNEL):
                if (pci := short_pci(address)) in self._gpus:
                    continue
                self._send({"asking": pci})
                try:
                    nv.nvmlDeviceGetHandleByPciBusId(address)
                except nv.NVMLError as error:
                    if error.value in _UNREACHABLE:
                        self._without_handle.append({"pci": pci, "lost": describe(error)})
                    elif error.value == nv.NVML_ERROR_RESET_REQUIRED:
                        self._without_handle.append({"pci": pci, "recovery_action": 1})
                    elif error.value in _DENIED:
                        self._without_handle.append({"pci": pci, "unreadable": describe(error)})


def main() -> None:
    send = library.open_channel()
    session = NvmlSession(send, sys.argv[1:])
    for _ in sys.stdin.buffer:
        send(session.answer())


if __name__ == "__main__":
    main()
