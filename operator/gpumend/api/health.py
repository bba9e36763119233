"""GpuHealth: what a node's agent sees, and the one order that the operator has for it."""

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, ValidationError, field_serializer, field_validator
from pydantic.json_schema import SkipJsonSchema

from gpumend.api.activity import ActivityQuery, ActivityReport
from gpumend.api.base import Conditions, Json, Model, Resource, Time, keyed_by
from gpumend.api.load import LoadOrder, LoadTestResult
from gpumend.api.ranks import Stall
from gpumend.api.tolerant import validate_tolerantly
from gpumend.api.vocabulary import (
    CheckState,
    Component,
    GpuState,
    Kind,
    OrderAction,
    OrderState,
    Remedy,
    Severity,
    Source,
    short_pci,
)

MAX_FAULTS = 256
WITHDRAWN = "GpuWithdrawn"
"""What the fault, and the verdict, are called when the device plugin has withdrawn a GPU."""
_FALLBACKS = {
    "status.gpus.state": GpuState.UNKNOWN,
    "status.driver.state": "Unavailable",
    "status.checks.state": CheckState.UNKNOWN,
    "status.order.state": OrderState.INCONCLUSIVE,
    "status.conditions.status": "Unknown",
}
"""What a value from a newer release reads as. Any other such value is left out."""


class FaultRef(Model):
    id: str
    """The fault's id."""
    first_seen: Time
    """Tells this episode from a later one with the same id."""

    @property
    def key(self) -> tuple[str, datetime]:
        return self.id, self.first_seen


class Fault(FaultRef):
    id: Annotated[str, Field(min_length=1, max_length=253)]
    """`<pci or "node">/<kind>[/<code>]`. Another probe prefixes its ids with its name."""
    first_seen: Time
    """When this episode began."""
    kind: str
    """GspTimeout, Hung, StuckUtilization, StalledUtilization, Lost, InitFailed, ResetRequired, MemoryError,
    LinkError, Slowdown, ApplicationError or Other. Any other kind is reported and never acted on."""
    severity: Severity
    """Critical: unusable, act now. Degraded: works, so cordon and let jobs finish. Info: report only."""
    remedy: Remedy
    """The weakest step that may cure it. On an Info fault it is advice."""
    pci: str | None = None
    """The GPU's PCI address, such as 0000:07:00. Without one, the fault covers every GPU."""
    component: str | None = None
    """GPU, NIC, NVSwitch or Host. Without one it is GPU. A fault of another component marks no GPU faulty."""
    device: str | None = None
    """Which one of that component, such as mlx5_0, or mlx5_0:2 for its second port. A GPU is named by `pci`."""
    xid: int | None = None
    """The driver's Xid code."""
    sxid: int | None = None
    """The NVSwitch SXid code."""
    code: str | None = None
    """Tells apart faults of one kind that have no Xid or SXid, such as port-down or power-brake."""
    check: str | None = None
    """The agent's check that raised it. The same check confirms its cure."""
    preexisting: bool | None = None
    """It was there when its check first ran on a node in service, so it is only reported until a person accepts it."""
    may_be_shared: bool | None = None
    """Its cause may lie outside the node, as in a switch or a rack's power. Evictions wait two minutes for others."""
    then: Remedy | None = None
    """With WaitForRecovery: the remedy to go on to when recovery takes too long. Without one, a person is asked."""
    needs_load: bool | None = None
    """It cannot be seen on an idle GPU, so it stays until the GPU runs well under heavy load or a person vouches."""
    usual_speed: float | None = None
    """For a failed network test: what good pairs measured. A later test holds the node against it."""
    count: int = 1
    """How often it was seen in this episode."""
    boot_id: str | None = None
    """The boot in which it was seen; by default, that of its writing. A fault of another boot starts nothing."""
    last_seen: Time | None = None
    """When it was last logged."""
    message: Annotated[str, Field(max_length=4096)] = ""
    """What happened."""
    process: str | None = None
    """The process named in the first kernel line. A tenant chooses this name, and it is often a victim."""
    source: str | None = None
    """KernelLog or Probe for the agent's own faults, Drill for a rehearsal. Other probes use their own name."""
    stale: bool | None = None
    """The line was over an hour old when first read, so it counts only if the GPU fails its check now."""
    evidence: list[str] | None = None
    """The first kernel lines or readings behind it."""

    @field_validator("pci")
    @classmethod
    def _one_spelling(cls, pci: str | None) -> str | None:
        return short_pci(pci) if pci else None

    @property
    def is_gpu(self) -> bool:
        return self.component in (None, Component.GPU)

    @property
    def label(self) -> str:
        """The kind and the code, such as `GspTimeout (Xid 119)` or `LinkError (port-down)`."""
        if self.source == Source.DEVICE_PLUGIN:
            return WITHDRAWN
        if self.xid is not None:
            return f"{self.kind} (Xid {self.xid})"
        if self.sxid is not None:
            return f"{self.kind} (SXid {self.sxid})"
        return f"{self.kind} ({self.code})" if self.code else self.kind

    @property
    def probe_says(self) -> str:
        """Another probe's own words, to append to a title. Its kind is often just Other."""
        theirs = self.source not in tuple(Source) and self.xid is None
        return f": {self.message[:200]}" if theirs and self.message else ""

    @property
    def title(self) -> str:
        """The label and the place, such as `GspTimeout (Xid 119) on 0000:07:00`."""
        where = self.device or self.pci
        return self.label + (f" on {where}" if where else "")


class FaultBoot(FaultRef):
    boot_id: str
    """The boot that this episode belongs to."""


Faults = Annotated[list[Fault], Field(max_length=MAX_FAULTS, json_schema_extra=keyed_by("id"))]


class Gpu(Model):
    pci: str
    """PCI address without the function digit."""
    uuid: str | None = None
    """The GPU's UUID."""
    model: str | None = None
    """Product name."""
    architecture: str | None = None
    """Such as Ampere or Hopper."""
    serial: str | None = None
    """Board serial number."""
    minor: int | None = None
    """Its device minor in this boot, after which NVIDIA's DRA driver names it."""
    vbios: str | None = None
    """VBIOS version."""
    state: GpuState = GpuState.OK
    """Missing: seen before and gone now, which lasts across reboots. Unknown: the driver cannot be asked."""
    pods: list[str] | None = None
    """Pods that were given this GPU or run a process on it, as namespace/name."""
    resettable: bool | None = None
    """Whether a reset can work here."""
    not_resettable_because: str | None = None
    """Why it cannot."""
    resets_with: list[str] | None = None
    """Other GPUs that must be reset in the same command."""
    holders: list[str] | None = None
    """Programs other than workloads that keep the GPU open. A reset fails unless they are stopped."""
    opened_by: list[str] | None = None
    """Other pods that have it open, such as monitors and privileged jobs on other GPUs, as namespace/name."""
    mig_enabled: bool | None = None
    """MIG is on. A reset loses the MIG layout."""
    nvlinks: int | None = None
    """NVLinks that are up. Absent where that cannot be known, as while any GPU of the node has MIG on."""
    nvlinks_expected: int | None = None
    """The most NVLinks that were ever up."""
    fabric_ready: bool | None = None
    """Whether the GPU has joined its NVLink fabric. Absent where there is none."""
    fabric_expected: bool | None = None
    """The GPU has joined a fabric before."""
    pcie_lanes_expected: int | None = None
    """The widest that its PCIe link has been."""
    load_test: LoadTestResult | None = None
    """This card's last load test."""


class RdmaPort(Model):
    name: str
    """The RDMA device, such as mlx5_0."""
    port: int = 1
    """The port's number on that device."""
    pci: str | None = None
    """PCI address with the function digit, such as 0000:0c:00.0. Absent for a software device."""
    link_layer: str | None = None
    """InfiniBand, Ethernet (RoCE) or EFA."""
    state: str = "Unknown"
    """Active, Down, Initializing (it waits for the subnet manager), InPod (a pod has taken it), SwitchedOff (its
    Ethernet interface is set down), Missing or Unknown. EFA's driver always says Active."""
    rate_gbps: float | None = None
    """The link's rate in Gb/s. Absent for EFA, whose driver does not measure it."""
    best_rate_gbps: float | None = None
    """The highest rate that it has had while active."""
    expected: bool | None = None
    """The port has been active before, so it is a fault if it is not. An uncabled port is not expected."""
    counters: dict[str, int] | None = None
    """The error counters, as of the last change of the port's state, rate or faults."""

    @property
    def device(self) -> str:
        """What a fault of this port has in its `device`."""
        return self.name if self.port == 1 else f"{self.name}:{self.port}"


class CheckStatus(Model):
    name: str
    """Such as kernel-log, nvml or rdma."""
    state: CheckState = CheckState.OK
    """OK: it runs. Unknown: it cannot, which raises no fault and cures none. NotApplicable: no such hardware."""
    message: str | None = None
    """Why it is not OK."""
    has_run: bool | None = None
    """It has judged this node before, so a fault that it finds now is not preexisting."""
    preexisting: list[str] | None = None
    """The ids of the faults that it found at first, for as long as they last. This outlasts a reboot."""


class Order(Model):
    id: str
    """Unique. An order runs at most once."""
    action: OrderAction
    """What to do."""
    gpus: list[str] = []
    """PCI addresses. Empty means every GPU."""
    boot_id: str
    """The order is void in any other boot."""
    expires: Time | None = None
    """The agent does not begin the order after this time."""
    reason: str = ""
    """For the host's log."""
    spared_pods: list[str] | None = None
    """UIDs of DaemonSet and mirror pods, whose GPU processes do not hold up a reboot."""
    new_baseline: bool | None = None
    """Verify only: a card was replaced or removed, so take the GPUs that are there now as complete."""
    checks: list[str] | None = None
    """Verify only: the `check` of each fault under repair. These must run, and find nothing, for the order to pass."""
    vouched: bool | None = None
    """Verify only: a person vouches for the node. A slowdown is dropped, and today's ports become the baseline."""
    load: LoadOrder | None = None
    """Verify only: also run the load test. It is Inconclusive while any GPU of the node has a workload."""
    unknown_action: SkipJsonSchema[str | None] = Field(default=None, exclude=True)
    """The stored action of an order that this release cannot read, and so never runs. Not a stored field.

    `action` then reads as Verify, the one action that changes nothing.
    """

    @field_serializer("action")
    def _stored_action(self, action: OrderAction) -> str:
        return action if self.unknown_action is None else self.unknown_action


class Evidence(Model):
    kernel_lines: list[str] = []
    """The last lines from the driver."""
    nvml: list[str] = []
    """The last reading of each GPU."""
    processes: list[str] = []
    """Processes that had a GPU open, with the kernel stacks of those that were blocked."""


class OrderResult(Model):
    id: str
    """The order that this answers."""
    state: OrderState
    """Started is written before the agent acts."""
    action: OrderAction | None = None
    """The order's action."""
    boot_id: str | None = None
    """The boot in which the order was taken up."""
    reason: str | None = None
    """If Inconclusive: WorkloadPresent, Interrupted, NotBegun, DriverUnavailable, Canary, CheckUnavailable,
    LoadTest or LoadTestUnsupported."""
    message: str = ""
    """What happened."""
    time: Time | None = None
    """When this state was reached."""
    evidence: Evidence | None = None
    """Saved before a reset or reboot destroys it."""


class Fence(Model):
    id: str
    """A fresh value each time, so that an order prepared earlier can no longer be written."""
    faults: list[FaultRef] = []
    """Faults that the last repair answered. The agent forgets its own."""


class HealthSpec(Model):
    order: Order | None = None
    """What the agent is to do. Only the operator writes it."""
    fence: Fence | None = None
    """Changed whenever an order is withdrawn or the node is released."""
    let_go: str | None = None
    """While set, the agent keeps no handle on the driver. The value says who needs that, such as a Hold."""
    network_work: str | None = None
    """While set, and for ten minutes after, no RDMA port becomes a fault. The value says who works on their driver."""
    topology: dict[str, str] | None = None
    """The labels that last named the node's rack and switch. They still count while the Node lacks them."""
    queries: dict[str, ActivityQuery] | None = None
    """Questions about the pods of jobs that look hung, by the job's key. They change nothing on the node."""


class DriverStatus(Model):
    state: Literal["Ready", "Unavailable", "LetGo"] = "Ready"
    """Unless Ready, health is Unknown: that raises no fault and cures none."""
    message: str | None = None
    """Why it is not Ready."""
    version: str | None = None
    """Driver version."""
    root: str | None = None
    """Where on the host the driver was found."""


class AgentStatus(Model):
    version: str = ""
    """The agent's release."""
    actions: list[OrderAction] = []
    """What this agent was allowed to do when it was installed."""
    features: list[str] | None = None
    """What this agent can do. The operator asks for one only where it is listed."""
    simulated: bool = False
    """The GPUs are not real."""


class HealthStatus(Model):
    boot_id: str = ""
    """The boot that the agent sees."""
    gpus: Annotated[list[Gpu], Field(json_schema_extra=keyed_by("pci"))] = []
    """Every GPU that the node has or had."""
    faults: Faults = []
    """Current faults. Another probe may add its own by server-side apply."""
    fault_boots: Annotated[list[FaultBoot], Field(max_length=MAX_FAULTS)] | None = None
    """The boot of each fault that another probe wrote without a bootID. Only the agent writes it."""
    order: OrderResult | None = None
    """The answer to the latest order."""
    driver: DriverStatus | None = None
    """The NVIDIA driver."""
    agent: AgentStatus | None = None
    """The agent that wrote this."""
    log_position: int | None = None
    """Sequence number of the last kernel record that `faults` accounts for."""
    activity: dict[str, ActivityReport] | None = None
    """The answers to `spec.queries`, under the same keys. An answer goes when its query does."""
    stalls: dict[str, Stall] | None = None
    """By UID, the pods whose GPUs have stood still while a rank waits or none does anything. A stall is no fault."""
    gpu_count: int | None = None
    """GPUs that are present."""
    rdma_ports: list[RdmaPort] | None = None
    """The RDMA ports that jobs use. Management ports, bridges and virtual functions are left out."""
    rdma_port_count: int | None = None
    """RDMA ports that are active, switched off, or taken by a pod. Absent while that is not known."""
    checks: list[CheckStatus] | None = None
    """Each of the agent's checks, and whether it runs."""
    conditions: Conditions = []
    """Healthy."""


class GpuHealth(Resource):
    """The GPUs of one node, as its agent sees them. Named after the Node, and owned by it."""

    KIND: ClassVar[str] = "GpuHealth"
    spec: HealthSpec = HealthSpec()
    """Written by the operator."""
    status: HealthStatus = HealthStatus()
    """Written by the agent when something changes."""


def read_health(body: Json) -> tuple[GpuHealth, list[str]]:
    """The object without the faults that cannot be understood, and their ids. One bad value hides no other.

    A fault that names no boot is given the one in `status.faultBoots`.
    """
    status = body.get("status") or {}
    faults: list[Fault] = []
    unreadable: list[str] = []
    for raw in status.get("faults") or []:
        fault = _read_fault(raw)
        if fault:
            faults.append(fault)
        else:
            unreadable.append(str(raw.get("id") if isinstance(raw, dict) else raw)[:80])
    spec = body.get("spec") or {}
    readable = {
        **body,
        "spec": {**spec, "order": _read_order(spec.get("order"))},
        "status": {**status, "faults": faults},
    }
    health = validate_tolerantly(GpuHealth, readable, _FALLBACKS)
    if health.status.fault_boots:
        boots = {entry.key: entry.boot_id for entry in health.status.fault_boots}
        faults = [fault.replace(boot_id=fault.boot_id or boots.get(fault.key)) for fault in faults]
        health = health.replace(status=health.status.replace(faults=faults))
    return health, unreadable


def _read_order(raw: Json | None) -> Order | None:
    """An order is never read in part: without its deadline or its GPUs it would be another order."""
    if not raw:
        return None
    try:
        return Order.model_validate(raw)
    except ValidationError:
        return Order(
            id=str(raw.get("id", "")),
            action=OrderAction.VERIFY,
            boot_id=str(raw.get("bootID", "")),
            unknown_action=str(raw.get("action", "")),
        )


def _read_fault(raw: Any) -> Fault | None:
    try:
        fault = Fault.model_validate(raw)
    except ValidationError:
        return None
    return fault if fault.kind in set(Kind) else None
