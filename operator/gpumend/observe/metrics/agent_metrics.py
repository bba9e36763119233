"""What the agent knows of its GPUs, read at each scrape. A scrape never touches the driver."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from gpumend.api.health import GpuHealth
from gpumend.api.vocabulary import GpuState
from gpumend.detect.readings import Probe
from gpumend.observe.metrics import series

_READINGS = (
    (series.UTILIZATION, "gpu_util", 0.01),
    (series.MEMORY_BUSY, "memory_util", 0.01),
    (series.MEMORY_USED, "memory_used_mib", 2**20),
    (series.POWER, "power_mw", 0.001),
    (series.TEMPERATURE, "temperature_c", 1),
)


class AgentMetrics(Collector):
    def __init__(self, health: Callable[[], GpuHealth | None], probe: Callable[[], Probe | None]) -> None:
        self._health, self._probe = health, probe

    def collect(self) -> Iterator[Metric]:
        health, probe = self._health(), self._probe()
        if health is None:
            return
        node, status = health.name, health.status
        ready = status.driver is not None and status.driver.state == "Ready"
        yield series.DRIVER.family({(node,): ready})
        yield series.GPU.family({(node, gpu.pci, gpu.uuid or "", gpu.model or ""): 1 for gpu in status.gpus})
        known = (gpu for gpu in status.gpus if gpu.state is not GpuState.UNKNOWN)
        yield series.GPU_HEALTHY.family({(node, gpu.pci): gpu.state is GpuState.OK for gpu in known})
        current = (fault for fault in status.faults if fault.boot_id in (None, status.boot_id))
        yield series.GPU_FAULTS.family(Counter((node, f.pci or "", f.kind, f.severity.value) for f in current))
        # The last reading of a driver that has since been let go of is not the present.
        samples = [gpu.sample for gpu in probe.gpus if gpu.sample] if probe and ready else []
        for each, field, scale in _READINGS:
            values = {(node, sample.pci): getattr(sample, field) for sample in samples}
            yield each.family({key: round(value * scale, 6) for key, value in values.items() if value is not None})
