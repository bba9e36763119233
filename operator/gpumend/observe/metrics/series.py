"""Every metric, declared once. Names and labels are public contract, and the reference is made from this table."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

import gpumend
from gpumend.observe.text import inert

Exporter = Literal["both", "leader", "operator", "agent"]
ALL: list["Series"] = []
_FREE_TEXT = ("workload", "incident")
"""The labels whose values a tenant or a probe chooses. Alerts quote them, and Alertmanager passes them on to a chat."""


@dataclass(frozen=True)
class Series:
    source: Exporter
    kind: Literal["gauge", "counter", "histogram"]
    name: str
    labels: tuple[str, ...]
    help: str

    def __post_init__(self) -> None:
        ALL.append(self)

    def family(self, values: Mapping[tuple[str, ...], float]) -> Metric:
        """For a value that is read at each scrape."""
        make = CounterMetricFamily if self.kind == "counter" else GaugeMetricFamily
        family = make(self.name, self.help, labels=self.labels)
        safe = defaultdict[tuple[str, ...], float](float)  # Two names can come out the same.
        for labels, value in values.items():
            named = zip(self.labels, labels, strict=True)
            safe[tuple(inert(text) if name in _FREE_TEXT else text for name, text in named)] += value
        for labels, value in safe.items():
            family.add_metric(labels, value)
        return family

    def counter(self, registry: CollectorRegistry) -> Counter:
        return Counter(self.name, self.help, self.labels, registry=registry)

    def histogram(self, registry: CollectorRegistry, *buckets: float) -> Histogram:
        return Histogram(self.name, self.help, self.labels, registry=registry, buckets=buckets)


def _gauge(source: Exporter, name: str, labels: str, text: str) -> Series:
    return Series(source, "gauge", f"gpumend_{name}", tuple(labels.split()), text)


def _counter(name: str, labels: str, text: str) -> Series:
    return Series("operator", "counter", f"gpumend_{name}_total", tuple(labels.split()), text)


def _histogram(name: str, text: str) -> Series:
    return Series("operator", "histogram", f"gpumend_{name}_seconds", (), text)


BUILD = _gauge("both", "build_info", "component version", "Always 1.")

PAUSED = _gauge("leader", "fleet_paused", "", "1 while the fleet is paused.")
POLICY = _gauge("leader", "policy_info", "policy mode", "Always 1.")
STOPPED = _gauge(
    "leader",
    "policy_stopped",
    "policy reason",
    "1 while the policy starts no repair because it is Invalid, Suspended or under the FailureBrake.",
)
NODES = _gauge(
    "leader", "nodes", "policy health", "Covered nodes by GpuHealthy: healthy, unhealthy, unknown, maintenance or new."
)
SILENT = _gauge(
    "leader",
    "silent_nodes",
    "policy",
    "Covered nodes whose agent has not renewed its Lease, without those in maintenance or new.",
)
HELD = _gauge(
    "leader", "held_nodes", "policy", "Nodes that gpumend has cordoned for a repair, quarantined ones included."
)
QUARANTINED = _gauge("leader", "quarantined_nodes", "policy", "Nodes that only a person can give back.")
TAINTED = _gauge(
    "leader", "tainted_gpus", "policy quarantined", "GPUs that are out by themselves, under `isolation: GPU`."
)
QUEUED = _gauge("leader", "queued_nodes", "policy", "Nodes that wait for budget.")
IN_SERVICE = _gauge(
    "leader",
    "faulty_schedulable_nodes",
    "policy",
    "Unhealthy nodes that nobody has cordoned, without the members of a shared incident.",
)
BUDGET_USED = _gauge(
    "leader", "budget_used_nodes", "policy budget", "Use of the cordoned and repairing budgets. A lone GPU is a share."
)
BUDGET_LIMIT = _gauge("leader", "budget_limit_nodes", "policy budget", "The size of those budgets.")
OPEN = _gauge(
    "leader",
    "open_repairs",
    "policy phase reason needs_person",
    "Repairs that have not ended, by what they wait for. needs_person is true or false.",
)
STUCK = _gauge(
    "leader",
    "stuck_workload_nodes",
    "workload_namespace workload",
    "Nodes on which a workload looks stuck and is not being restarted yet. The 100 widest workloads.",
)
SHARED = _gauge(
    "leader",
    "shared_incident_nodes",
    "incident domain cordoned",
    "Nodes that got the same fault together, such as NIC/LinkError, in a domain such as `switch leaf-3`, which may be"
    " empty. cordoned is true or false.",
)
SHORTFALL = _gauge(
    "leader",
    "pool_shortfall_nodes",
    "policy resource",
    "Nodes with fewer gpus or rdmaPorts than the policy expects, when they are too many to cordon.",
)
UNACCEPTED = _gauge("leader", "preexisting_fault_nodes", "policy", "Nodes whose fault is only reported until accepted.")
OPEN_INCIDENTS = _gauge(
    "leader",
    "open_job_incidents",
    "workload_namespace workload phase reason needs_person",
    "Incidents of jobs that have not ended, by what they wait for. The 100 largest jobs.",
)
HUNG_GPUS = _gauge("leader", "hung_job_gpus", "", "All GPUs of the jobs that are hung now.")
PLANNED = _gauge(
    "leader",
    "planned_nodes",
    "policy cause reason needs_person",
    "Nodes that have their turn in planned work, by what they wait for. cause is Maintenance, NewNode or Schedule.",
)
MAINTENANCE = _gauge(
    "leader",
    "maintenance_nodes",
    "maintenance phase state",
    "The nodes of each unfinished GpuMaintenance: waiting, active, done, failed or skipped.",
)
TESTS_STOPPED = _gauge("leader", "load_tests_stopped", "policy", "1 while failed load tests have stopped further ones.")
LEMON_NODES = _gauge("leader", "lemon_nodes", "policy", "Nodes whose machine, or one of whose cards, is a lemon.")
LEMONS = _gauge(
    "leader",
    "lemon_incidents",
    "policy node pci uuid reason",
    "A lemon's HardwareEpisodes or HungJobs in 28 days. pci and uuid are empty for the machine. The 100 highest.",
)

LEADER = _gauge("operator", "leader", "", "1 on the replica that acts.")
QUEUE = _gauge("operator", "work_queue_depth", "", "Nodes waiting to be looked at.")
ERRORS = _counter("reconcile_errors", "", "Passes over a node that failed. Lost races are not counted.")
FAULTS = _counter("faults", "kind", "Faults that a repair took up, without drills.")
ENDED = _counter("repairs", "outcome", "Repairs by how they first ended, without drills.")
STEPS = _counter("repair_steps", "step outcome", "Steps of those repairs, counted when the repair ends.")
EVICTED = _counter("evicted_pods", "", "Pods that those repairs evicted, counted when the repair ends.")
TO_CORDON = _histogram("cordon_delay", "From first sight of a hardware fault to the cordon.")
TO_RETURN = _histogram("repair_duration", "From the cordon to the return, for nodes that were not quarantined.")
INCIDENTS = _counter("job_incidents", "reason", "Incidents of jobs by why they were opened: Hung or HardwareFault.")
JOB_RESTARTS = _counter("job_restarts", "", "Restarts of hung jobs that were begun.")
HUNG_GPU_SECONDS = _counter("hung_gpu_seconds", "", "Time hung, times the job's GPUs, counted when a hang ends.")
PLANNED_TURNS = _counter(
    "planned_turns", "cause outcome", "Nodes' turns in planned work: Completed, Failed or NotDone."
)
NOTIFICATIONS = _counter("notifications", "outcome", "Attempts to reach one receiver: sent or failed.")

DRIVER = _gauge("agent", "driver_ready", "node", "1 while the driver answers and the kernel log can be read.")
GPU = _gauge("agent", "gpu_info", "node pci uuid model", "Always 1.")
GPU_HEALTHY = _gauge("agent", "gpu_healthy", "node pci", "1 if OK, 0 if faulty or missing. Absent while unknown.")
GPU_FAULTS = _gauge("agent", "gpu_faults", "node pci kind severity", "Faults listed now. pci is empty for the node's.")
COMPONENT_FAULTS = _gauge(
    "agent",
    "component_faults",
    "node component device kind code severity",
    "Faults listed now of a NIC, an NVSwitch or the host.",
)
CHECK = _gauge("agent", "check_running", "node check", "1 if it runs, 0 if it cannot. Absent if off or not applicable.")
PORT_ACTIVE = _gauge("agent", "rdma_port_active", "node device pci", "1 if active. Absent if never used, or unknown.")
PORT_RATE = _gauge("agent", "rdma_port_rate_bytes_per_second", "node device pci", "An active link's rate.")
UTILIZATION = _gauge("agent", "gpu_utilization_ratio", "node pci", "Share of time in which a kernel ran.")
MEMORY_BUSY = _gauge("agent", "gpu_memory_utilization_ratio", "node pci", "Share of time in which memory was accessed.")
MEMORY_USED = _gauge("agent", "gpu_memory_used_bytes", "node pci", "Memory in use.")
POWER = _gauge("agent", "gpu_power_watts", "node pci", "Power draw.")
TEMPERATURE = _gauge("agent", "gpu_temperature_celsius", "node pci", "Core temperature.")
LOAD_OUTCOME = _gauge(
    "agent",
    "gpu_load_test_info",
    "node pci outcome",
    "Always 1. The last load test's outcome: Passed, WrongResult, Slow, Failed or Inconclusive.",
)
LOAD_TIME = _gauge("agent", "gpu_load_test_timestamp_seconds", "node pci", "When the last load test ended.")
LOAD_PASSED = _gauge("agent", "gpu_load_test_passed_timestamp_seconds", "node pci", "When the card last passed one.")
LOAD_FLOPS = _gauge("agent", "gpu_load_test_flops", "node pci", "The last load test's rate of matrix products.")
LOAD_COPIES = _gauge(
    "agent",
    "gpu_load_test_copy_bytes_per_second",
    "node pci path",
    "The last load test's copy rates. path is memory, to_gpu or from_gpu.",
)


def new_registry(component: str) -> CollectorRegistry:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    Gauge(BUILD.name, BUILD.help, BUILD.labels, registry=registry).labels(component, gpumend.__version__).set(1)
    return registry
