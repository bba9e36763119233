"""The real NVML child over a scripted pynvml. usage: standin_nvml.py SCRIPT [the child's options]

The script is JSON, read again at every call: {"init": code, "gpus": {bus id: {NVML function: answer}}}. An answer of
{"error": code} raises, "hang" and "crash" do that, and a function with no answer is not supported.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pynvml as nv

HEALTHY = {
    "nvmlDeviceGetUUID": "GPU-1",
    "nvmlDeviceGetName": "Stand-in",
    "nvmlDeviceGetArchitecture": nv.NVML_DEVICE_ARCH_HOPPER,
    "nvmlDeviceGetUtilizationRates": {"gpu": 0, "memory": 0},
    "nvmlDeviceGetMemoryInfo": {"used": 3 << 20},
    "nvmlDeviceGetPowerUsage": 120_000,
    "nvmlDeviceGetComputeRunningProcesses_v3": [],
    "nvmlGpmQueryDeviceSupport": {"isSupportedDevice": 1},
    "nvmlGpmSampleGet": 0,
}
SPINNING = HEALTHY | {
    "nvmlDeviceGetUtilizationRates": {"gpu": 100, "memory": 0},
    "nvmlDeviceGetComputeRunningProcesses_v3": [{"pid": 7}],
}
_SPIN_COUNTERS = {
    nv.NVML_GPM_METRIC_GRAPHICS_UTIL: 100,
    nv.NVML_GPM_METRIC_SM_UTIL: 12,
    nv.NVML_GPM_METRIC_INTEGER_UTIL: 0.4,
}


class Script:
    """The test's end."""

    def __init__(self, directory: Path, *gpus: dict) -> None:
        self.path = directory / "nvml.json"
        self.command = (sys.executable, __file__, str(self.path))
        self.set(*gpus)

    def set(self, *gpus: dict, init: int = 0) -> None:
        by_bus = {f"00000000:{0x3B + index:02X}:00.0": gpu for index, gpu in enumerate(gpus)}
        self.path.write_text(json.dumps({"init": init, "gpus": by_bus}))

    def calls(self) -> str:
        return self.path.with_suffix(".calls").read_text()


def _serve(path: Path) -> None:
    from gpumend.node.nvml import child

    def script() -> SimpleNamespace:
        return json.loads(path.read_text(), object_hook=lambda fields: SimpleNamespace(**fields))

    def scripted(name: str):
        def call(handle: str, *arguments):
            answer = getattr(getattr(script().gpus, handle), name, SimpleNamespace(error=nv.NVML_ERROR_NOT_SUPPORTED))
            with path.with_suffix(".calls").open("a") as calls:
                print(name, file=calls)
            if answer == "hang":
                time.sleep(60)
            if answer == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            if hasattr(answer, "error"):
                raise nv.NVMLError(answer.error)
            if name == "nvmlDeviceGetGpuFabricInfo":
                arguments[0]._obj.state, arguments[0]._obj.status = answer
            if name == "nvmlDeviceGetSramEccErrorStatus":
                arguments[0]._obj.bThresholdExceeded = answer
            return answer

        return call

    def init() -> None:
        print("a library may print anything", flush=True)
        if script().init:
            raise nv.NVMLError(script().init)

    def by_index(index: int) -> str:
        handle, gpu = list(vars(script().gpus).items())[index]
        if hasattr(gpu, "nvmlDeviceGetHandleByIndex"):
            raise nv.NVMLError(gpu.nvmlDeviceGetHandleByIndex.error)
        return handle

    def metrics(request) -> None:
        for metric in request.metrics:
            metric.value = _SPIN_COUNTERS.get(metric.metricId, 0)

    for name in dir(nv):
        if name.startswith(("nvmlDeviceGet", "nvmlDeviceValidate", "nvmlGpm")):
            setattr(nv, name, scripted(name))
    nv.nvmlLib, nv.nvmlInit, nv.nvmlGpmSampleAlloc, nv.nvmlGpmMetricsGet = object(), init, nv.c_nvmlGpmSample_t, metrics
    nv.nvmlSystemGetDriverVersion = lambda: "580.0"
    nv.nvmlDeviceGetCount = lambda: len(vars(script().gpus))
    nv.nvmlDeviceGetHandleByIndex = by_index
    nv.nvmlDeviceGetPciInfo = lambda handle: SimpleNamespace(busId=handle)
    child.main()


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
