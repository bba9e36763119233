"""What the agent knows of its node, read at each scrape. A scrape never touches the driver."""

from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from gpumend.api.health import GpuHealth, HealthStatus
from gpumend.api.verdict import faults_of_boot
from gpumend.api.vocabulary import CheckState, Component, GpuState
from gpumend.detect.readings import Probe
from gpumend.observe.metrics import series

_READINGS = (
    (series.UTILIZATION, "gpu_util", 0.01),
    (series.MEMORY_BUSY, "memory_util", 0.01),
    (series.MEMORY_USED, "memory_used_mib", 2**20),
    (series.POWER, "power_mw", 0.001),
    (series.TEMPERATURE, "temperature_c", 1),
)


def _faults(node: str, status: HealthStatus) -> Iterator[Metric]:
    current = faults_of_boot(status, status.boot_id)
    # An NVSwitch's faults have been in this series since the first release.
    of_gpus = (fault for fault in current if fault.is_gpu or fault.component == Component.NVSWITCH)
    yield series.GPU_FAULTS.family(Counter((node, f.pci or "", f.kind, f.severity.value) for f in of_gpus))
    others = (fault for fault in current if not fault.is_gpu)
    yield series.COMPONENT_FAULTS.family(
        Counter(
            (node, str(f.component), f.device or f.pci or "", f.kind, f.code or "", f.severity.value) for f in others
        )
    )


def _checks_and_ports(node: str, status: HealthStatus) -> Iterator[Metric]:
    wanted = (check for check in status.checks or [] if check.state in (CheckState.OK, CheckState.UNKNOWN))
    yield series.CHECK.family({(node, check.name): check.state is CheckState.OK for check in wanted})
    known = (port for port in status.rdma_ports or [] if port.state not in ("Unknown", "InPod", "SwitchedOff"))
    ports = {(node, p.device, p.pci or ""): p for p in known if p.expected or p.state == "Active"}
    yield series.PORT_ACTIVE.family({labels: port.state == "Active" for labels, port in ports.items()})
    rates = {labels: port.rate_gbps for labels, port in ports.items() if port.state == "Active"}
    yield series.PORT_RATE.family({labels: rate * 1e9 / 8 for labels, rate in rates.items() if rate})


def _load_tests(node: str, status: HealthStatus) -> Iterator[Metric]:
    results = {(node, gpu.pci): gpu.load_test for gpu in status.gpus if gpu.load_test}
    yield series.LOAD_OUTCOME.family({(*gpu, str(result.outcome)): 1 for gpu, result in results.items()})
    yield series.LOAD_TIME.family({gpu: result.time.timestamp() for gpu, result in results.items()})
    yield series.LOAD_PASSED.family({gpu: r.passed_at.timestamp() for gpu, r in results.items() if r.passed_at})
    speeds = {gpu: result.speeds for gpu, result in results.items() if result.speeds}
    yield series.LOAD_FLOPS.family({gpu: s.tensor_tflops * 1e12 for gpu, s in speeds.items() if s.tensor_tflops})
    copies = {
        (*gpu, path): gbps
        for gpu, s in speeds.items()
        for path, gbps in (("memory", s.memory_gbps), ("to_gpu", s.to_gpu_gbps), ("from_gpu", s.from_gpu_gbps))
    }
    yield series.LOAD_COPIES.family({labels: gbps * 1e9 for labels, gbps in copies.items() if gbps})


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
        yield from _faults(node, status)
        yield from _checks_and_ports(node, status)
        yield from _load_tests(node, status)
        # The last reading of a driver that has since been let go of is not the present.
        samples = [gpu.sample for gpu in probe.gpus if gpu.sample] if probe and ready else []
        for each, field, scale in _READINGS:
            values = {(node, sample.pci): getattr(sample, field) for sample in samples}
            yield each.family({key: round(value * scale, 6) for key, value in values.items() if value is not None})
