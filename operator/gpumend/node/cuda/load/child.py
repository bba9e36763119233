"""The process that runs the load test on one GPU. It sends one message, with the fields of a LoadRun.

usage: child.py PCI SECONDS [--libraries=DIRECTORY]
"""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml as nv

from gpumend.api.vocabulary import format_duration
from gpumend.node.children import library
from gpumend.node.cuda import libcuda
from gpumend.node.cuda.libcuda import BROKEN, CANNOT_COMPILE, HARMLESS, NOT_READY, Cuda, CudaCallError
from gpumend.node.cuda.load.gpu import KERNEL_TIMEOUT, GpuUnderTest, Hung
from gpumend.node.cuda.load.memory import TooLittleMemory
from gpumend.node.cuda.load.schedule import Schedule
from gpumend.node.cuda.load.watch import InUse, Watch, others
from gpumend.node.nvml import child as nvml
from gpumend.node.nvml.reader import NvmlGpu, Row, describe

SPARE_SECONDS = 100.0
"""How long this process may live beyond the test's length. Opening a GPU that nobody holds boots it first."""

# Errors that are about our request or the host, whenever they come.
_NOT_THE_GPUS_FAULT = {
    1: "the driver refused a value",
    304: "a call to the operating system failed",
    701: "a kernel needs more than the card has",
    800: "the driver does not permit a call",
    801: "the driver does not support a call",
}
_IN_USE = "another process is using it"

Outcome = dict[str, Any]


def _not_run(reason: str) -> Outcome:
    return {"end": "NotRun", "message": reason}


def _unsupported(reason: str) -> Outcome:
    return {"end": "Unsupported", "message": reason}


def _broke(reason: str) -> Outcome:
    return {"end": "Broke", "message": reason}


def judge_error(error: CudaCallError, *, began: bool) -> Outcome:
    """Only an error under load is held against the GPU."""
    if error.code in CANNOT_COMPILE:
        return _unsupported(f"{CANNOT_COMPILE[error.code]} ({error})")
    if reason := (HARMLESS | _NOT_THE_GPUS_FAULT).get(error.code):
        return _not_run(f"{reason} ({error})")
    if began:
        return _broke(f"it had {BROKEN.get(error.code, 'an error')} ({error})")
    return _not_run(f"{(NOT_READY | BROKEN).get(error.code, 'CUDA failed')} ({error})")


def load(cuda: Cuda, pci: str, seconds: float, read: Callable[[], Row]) -> Outcome:
    """Runs the test. `read` asks NVML about this GPU."""
    watch = Watch(read)
    schedule: Schedule | None = None
    began = 0.0
    try:
        cuda.open(pci)
        watch.start()
        gpu = GpuUnderTest(cuda, watch.raise_if_in_use)
        prepared = Schedule(gpu)
        watch.raise_if_in_use()
        schedule, began = prepared, time.monotonic()
        schedule.run(seconds)
        outcome: Outcome = {"end": "Completed"}
        if schedule.sms < gpu.sms:
            outcome = _not_run(f"only {schedule.sms} of its {gpu.sms} SMs were free")
    except CudaCallError as error:
        outcome = judge_error(error, began=schedule is not None)
    except Hung:
        outcome = _broke(f"a test kernel did not end within {format_duration(KERNEL_TIMEOUT)}")
    except InUse:
        outcome = _not_run(_IN_USE)
    except TooLittleMemory:
        outcome = _not_run(HARMLESS[libcuda.OUT_OF_MEMORY])
    finally:
        watch.stop()
    if schedule is None:
        return outcome
    took = round(time.monotonic() - began, 1)
    return outcome | {"seconds": took} | schedule.findings() | watch.summary(schedule.heats)


def obstacle(reading: Row) -> Outcome | None:
    """What NVML says against starting."""
    if reading.get("mig_enabled"):
        return _unsupported("MIG is on")
    if lost := reading.get("lost"):
        return _not_run(lost)
    if others(reading["sample"]["pids"] or (), with_context=False):
        return _not_run(_IN_USE)
    return None


def comparable(outcome: Outcome, reading: Row) -> Outcome:
    """The outcome without its speeds, if other machines take turns on the GPU."""
    if reading.get("virtualization") != "VGPU" or "speeds" not in outcome:
        return outcome
    skipped = [*outcome["skipped"], "speeds: other machines may share this vGPU"]
    return outcome | {"speeds": {}, "slowdown_share": None, "skipped": skipped}


def run(pci: str, seconds: float, directory: str | None) -> Outcome:
    if reason := nvml.start(directory):
        return _not_run(reason)
    try:
        handle = nv.nvmlDeviceGetHandleByPciBusId(f"{pci}.0")
    except nv.NVMLError as error:
        return _not_run(f"NVML cannot open it: {describe(error)}")
    sensors = NvmlGpu(handle, pci, gpm=False, recording=False)
    reading = sensors.read()
    if outcome := obstacle(reading):
        return outcome
    # Hiding the other GPUs keeps a broken one from failing this test.
    if reading["uuid"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = reading["uuid"]
    # Moves this process to the GPU's own socket. Copies with the other socket's memory would make it look slow.
    with contextlib.suppress(nv.NVMLError):
        nv.nvmlDeviceSetCpuAffinity(handle)
    try:
        cuda = Cuda(libcuda.load(directory))
    except OSError as error:
        return _not_run(f"libcuda cannot be used: {error}")
    return comparable(load(cuda, pci, seconds, sensors.read), reading)


def _end_with_parent() -> None:
    """Standard input is a pipe from the parent, which closes however the parent ends."""
    while os.read(0, 1):
        pass
    os._exit(1)


def main() -> None:
    pci, seconds = sys.argv[1], float(sys.argv[2])
    # With no handler, the kernel itself ends the process, whatever its threads wait for.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(math.ceil(seconds + SPARE_SECONDS))
    threading.Thread(target=_end_with_parent, daemon=True).start()
    send = library.open_channel()
    send(run(pci, seconds, library.library_option(sys.argv[3:])))
    os._exit(0)  # libcuda's own exit would wait for a kernel that hangs.


if __name__ == "__main__":
    main()
