"""GpuRemediationPolicy: what may be done, where and when."""

from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from gpumend.api.base import Conditions, Duration, JobSpec, Model, Resource, Time, cel, keyed_by
from gpumend.api.load import LoadTestPolicy, NewNodes
from gpumend.api.network_test import NetworkTestPolicy
from gpumend.api.topology import TopologyLabels
from gpumend.api.vocabulary import Component, Kind, Mode, Severity, StepKind
from gpumend.api.whole_node import Expect, NodeSignal, PoolShortfall, SharedIncident

Share = Annotated[
    int | str,
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            **cel(
                (
                    "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')",
                    "must be a count of 0 or more, or a percentage from 0% to 100%",
                )
            ),
        }
    ),
]
Name = Annotated[str, Field(min_length=1, max_length=317)]
StepKinds = Annotated[
    list[StepKind], Field(max_length=len(StepKind), json_schema_extra={"x-kubernetes-list-type": "set"})
]

# CEL has no test for a time zone, but fails to evaluate with one that it does not know.
_KNOWN_ZONE = ("timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0", "must be an IANA time zone")
_CRON_FIELD = r"[0-9A-Za-z*/,#-]+"


class Requirement(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (
                "(self.operator in ['In', 'NotIn']) == (size(self.values) > 0)",
                "values is required with In and NotIn, and not allowed with Exists and DoesNotExist",
            )
        )
    )
    key: Name
    """A label."""
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    """How it relates to `values`."""
    values: Annotated[list[Annotated[str, Field(max_length=63)]], Field(max_length=256)] = []
    """For In and NotIn."""

    def matches(self, labels: dict[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Model):
    match_labels: dict[str, str] = {}
    """Labels that must all be there."""
    match_expressions: Annotated[list[Requirement], Field(max_length=32)] = []
    """Requirements that must all hold."""

    def matches(self, labels: dict[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)


class Budget(Model):
    max_repairing: Share | None = None
    """Nodes being drained or repaired at once: a count, or a share of the selected nodes rounded up.
    Unset, it is 10% and at most 5."""
    max_cordoned: Share = "25%"
    """Nodes held at once. A lone GPU counts as its share of one. Past it, faults are reported and queued."""
    max_quarantined: Share = "10%"
    """Quarantined nodes that do not count against maxCordoned. Any more do."""
    max_repairs_per_hour: Share = 30
    """Repairs begun in any hour. Restarts of workloads have the same limit, counted apart."""
    max_failures_in_a_row: Annotated[int, Field(ge=1)] = 3
    """This many failed repairs in a row, on different nodes, stop new ones until `kubectl gpumend resume`."""


class Match(Model):
    kinds: Annotated[list[Kind], Field(max_length=16)] = []
    """Any of these kinds. Empty matches all."""
    xids: Annotated[list[Annotated[int, Field(ge=0)]], Field(max_length=256)] = []
    """Any of these Xid codes. Empty matches all."""
    components: Annotated[list[Component], Field(max_length=8)] | None = None
    """Any of these components. Without one, the rule gives no steps to a whole-node fault, such as a port that is
    down, a slowdown, a PCIe error, a kernel crash or a node signal."""
    sources: Annotated[list[Name], Field(max_length=32)] | None = None
    """Any of these sources: KernelLog, Probe, NodeSignal, Expect, Kubelet, NetworkTest, or another probe's name."""
    codes: Annotated[list[Name], Field(max_length=64)] | None = None
    """Any of these codes, such as port-down or the name of a node signal."""
    min_count: Annotated[int, Field(ge=1)] = 1
    """Seen at least this often."""
    min_duration: Duration = "0s"
    """First seen at least this long ago."""


class Rule(Model):
    name: Annotated[str, Field(max_length=63)] = ""
    """For the reader."""
    match: Match = Match()
    """Which faults the rule is for. An Info fault matches only a rule that names its kind, Xid or code."""
    steps: StepKinds | None = None
    """The steps to use, always tried weakest first and ending in Quarantine. An empty list reports only.
    Unset, the ladder starts at the fault's own remedy."""
    severity: Severity | None = None
    """Replaces the fault's severity. Unset, an Info fault that is given steps becomes Critical."""
    mode: Mode | None = None
    """Replaces the policy's mode for these faults."""


class Drain(Model):
    bystanders_finish_within: Duration = "0s"
    """How long after the cordon pods on the node's other GPUs, or on none, may keep running before a step evicts them.
    A Deployment's pod without a GPU is not waited for, and leaves with the last pod that is."""
    degraded_finish_within: Duration = "4h"
    """The same for the pods on the faulty GPUs too, when the faults are only Degraded."""
    notice_period: Duration = "30m"
    """The least time between its notice and its eviction by a repair, for a pod whose work nothing would bring back:
    one with no controller, a Kubeflow or JupyterHub notebook, or a StatefulSet's with `gpumend.dev/stuck-after: never`.
    A pod whose own GPU is dead gets none, and nor does one that came after the cordon."""
    slurm_finish_within: Duration | None = None
    """How long after the cordon a repair evicts a Slurm worker that Slurm has not drained, and so ends its jobs.
    Unset, it never does."""
    blocked_after: Duration = "3m"
    """A drain that is blocked for this long alerts and frees its repair slot."""
    retry_after: Duration = "5m"
    """When a blocked drain, or an order that found the GPU busy, is tried again."""
    timeout: Duration = "1h"
    """How long a pod's eviction may be refused before `onTimeout` applies to it."""
    on_timeout: Literal["Wait", "Quarantine", "DeletePodsOnFaultyGPU", "DeletePods"] = "Wait"
    """Wait keeps trying. Quarantine gives up. The other two delete pods past their disruption budget, with
    their own grace period: only pods whose GPU has a Critical hardware fault, or all of them."""
    termination_margin: Duration = "2m"
    """A pod that outlives its grace period by this much cannot die: that rules out a reset. At least 5s."""
    quiet_for: Duration = "10s"
    """How long the node must stay empty after evicting a pod that tolerates the cordon and so may come back, and
    before the load test of a single card."""


class Window(Model):
    schedule: Annotated[str, Field(pattern=rf"^{_CRON_FIELD}( {_CRON_FIELD}){{4}}$", max_length=200)]
    """When the window opens, as five cron fields."""
    duration: Duration
    """How long it stays open."""
    time_zone: Annotated[str, Field(max_length=64, json_schema_extra=cel(_KNOWN_ZONE))] = "UTC"
    """An IANA name such as Europe/Berlin."""
    steps: StepKinds = [StepKind.REBOOT_NODE, StepKind.EXTERNAL, StepKind.REPLACE_NODE]
    """These steps, and the drain before them, begin only inside a window that lists them. A cordon never waits."""


class Limits(Model):
    reboots: Annotated[int, Field(ge=0)] = 2
    """Reboots of one node within `rebootsWithin`. External repairs have the same limit, counted apart."""
    reboots_within: Duration = "7d"
    """The period for `reboots`."""
    resets: Annotated[int, Field(ge=0)] = 3
    """Resets of one GPU within `resetsWithin`."""
    resets_within: Duration = "24h"
    """The period for `resets`."""
    restarts: Annotated[int, Field(ge=0)] = 3
    """Restarts of one workload, on any nodes, within `restartsWithin`. After that it is only reported.
    Restarts of one node's device plugin have the same limit."""
    restarts_within: Duration = "24h"
    """The period for `restarts`."""
    recoveries: Annotated[int, Field(ge=0)] = 3
    """Times within `resetsWithin` that a cordoned node may recover by itself. The next time it is quarantined."""
    hardware_episodes: Annotated[int, Field(ge=2)] | None = None
    """A machine with this many hardware episodes in 28 days is quarantined, even if it passes its checks.
    Unset, it is only reported."""


class Timers(Model):
    stuck_after: Duration = "35m"
    """How long a job must hang, or utilization be stuck, before acting. Frameworks' own time-outs should go first."""
    deadlock_after: Duration | None = None
    """The same for a hang that is proven. Unset, it is 2m, and nothing after a Critical fault under the job; but
    a `stuckAfter` that is shorter, or is above its default, applies instead."""
    idle_after: Duration | None = None
    """A job in which no rank has done anything for this long, and at least 10m, is restarted. Unset, it never is."""
    job_restart: Duration = "30s"
    """How long a hung job's controller gets, after the suspect's eviction, before the other members are evicted."""
    shared_within: Duration = "2m"
    """How long evictions for a NIC, NVLink or power fault wait. Three nodes in this time are a shared incident."""
    clear_for: Duration = "1m"
    """How long a fault must stay away before WaitForRecovery checks the node."""
    recovery: Duration = "30m"
    """How long WaitForRecovery waits before it asks for a person, or goes on to the fault's next remedy."""
    reset: Duration = "10m"
    """Deadline for a reset order."""
    reboot: Duration = "30m"
    """Deadline for the agent to report a new boot ID."""
    external: Duration = "30m"
    """Deadline for External and ReplaceNode."""
    verify: Duration = "15m"
    """Deadline for the checks, not counting `settle`. It is doubled for a driver that is slow to arrive."""
    recheck: Duration = "30s"
    """When an inconclusive check is run again."""
    settle: Duration = "1m"
    """How long no new fault may appear after the checks."""
    monitors: Duration = "5m"
    """How long to wait for paused monitors to stop before the reset is tried anyway."""
    agent: Duration = "30m"
    """How long a step waits for a silent agent before the ladder climbs."""
    node_return: Duration = "2m"
    """How long a deleted Node may take to register again before its repair is cancelled."""
    yield_for: Duration = "30m"
    """How long to leave a node to EKS auto repair, which does not say whether it is switched on."""
    waiting: Duration = "1h"
    """A wait for budget or for another controller that lasts this long asks for a person."""
    retention: Duration = "30d"
    """How long finished repairs are kept, and at least as long as a repeat limit needs them."""


class MonitorLabel(Model):
    node_label: Name
    """A node label that the monitor's DaemonSet selects."""
    paused_value: Annotated[str, Field(max_length=63)] = "false"
    """The value that stops it."""
    add_if_absent: bool = False
    """Set the label even on a node that does not have it."""


_GPU_OPERATOR_MONITORS = [
    MonitorLabel(node_label=f"nvidia.com/gpu.deploy.{name}")
    for name in "device-plugin dcgm dcgm-exporter gpu-feature-discovery dcgm-dra dcgm-exporter-dra client".split()  # noqa: SIM905
]
_DEVICE_PLUGINS = [
    {"name": "nvidia-device-plugin-ds"},
    {"app.kubernetes.io/name": "nvidia-device-plugin"},
]


class Reset(Model):
    monitors: Annotated[list[MonitorLabel], Field(max_length=32)] = _GPU_OPERATOR_MONITORS
    """Labels that are changed for a reset and put back after it. The default covers the GPU Operator and GKE."""
    extra_monitors: Annotated[list[MonitorLabel], Field(max_length=32)] = []
    """More of them, without repeating the default."""
    stop_pods: Annotated[list[dict[str, str]], Field(max_length=32)] = _DEVICE_PLUGINS
    """Label sets of DaemonSet pods that no node label stops. They are evicted for a reset, and gpumend's taint
    keeps them away until it is over. Well-known device plugins and exporters are added, unless the list is empty."""


class Template(Model):
    api_version: Annotated[str, Field(pattern=r"^[a-z0-9.-]+/[a-z0-9]+$", max_length=317)]
    """The template's group and version."""
    kind: Annotated[str, Field(pattern=r"^[A-Za-z0-9]+Template$", max_length=63)]
    """The template's kind, which ends in Template."""
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9-]+$", max_length=63)]
    """The template's namespace."""
    name: Annotated[str, Field(pattern=r"^[a-z0-9.-]+$", max_length=253)]
    """The template's name."""


class Escalation(Model):
    external: Template | None = None
    """A medik8s-style remediation template. Naming one adds the External step after RebootNode."""
    replace_node: bool = False
    """Adds the ReplaceNode step, which deletes the Node for an autoscaler to replace."""
    last_node: Literal["Approve", "Allow"] = "Approve"
    """Whether taking down the last schedulable node, or the only control-plane node, needs approval."""


class Checks(Model):
    job: JobSpec | None = None
    """The spec of a Job that must succeed on the node before it returns. It runs in the operator's namespace."""


class Jobs(Model):
    ask_nccl: Literal["Never", "BeforeRestart", "WhenHung"] = "BeforeRestart"
    """When NCCL's status port is asked for a hung job's suspects, never in Observe. Asking can crash a job."""
    stacks: Literal["Always", "Never"] = "Always"
    """Whether a stalled job's Python stacks are copied into its incident. With Never, they stay on its nodes."""


class PolicySpec(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (
                "!has(self.rules) || has(self.escalation.external)"
                " || !self.rules.exists(r, has(r.steps) && 'External' in r.steps)",
                "rules[].steps names External, so escalation.external must name a template",
            )
        )
    )
    mode: Mode = Mode.OBSERVE
    """Observe records the plan and changes nothing. Approve cordons, then asks. Enforce acts."""
    node_selector: Selector = Selector()
    """The nodes that this policy is for. Empty selects every GPU node."""
    priority: int = 0
    """Of the policies that select a node, the highest wins; in a tie, the first by name."""
    suspend: bool = False
    """Begin no cordon, eviction or step. Steps under way finish, and nodes that pass their checks return."""
    isolation: Literal["Node", "GPU"] = "Node"
    """What a fault of one card takes out. GPU needs DRA and DeviceTaintRules; without them the node is held."""
    budget: Budget = Budget()
    """How much of the fleet may be out at once."""
    rules: Annotated[list[Rule], Field(max_length=64)] = []
    """Overrides for the default ladder. The first rule that matches a fault applies."""
    expect: Expect | None = None
    """What every node must have. One that has less is cordoned, and never drained for that."""
    node_signals: Annotated[list[NodeSignal], Field(max_length=32, json_schema_extra=keyed_by("name"))] | None = None
    """Node conditions, labels and taints that count as faults."""
    topology: TopologyLabels = TopologyLabels()
    """The labels that say which rack and switch a node belongs to."""
    drain: Drain = Drain()
    """How pods leave."""
    maintenance_windows: Annotated[list[Window], Field(max_length=16)] = []
    """When chosen steps may begin. With none, at any time."""
    limits: Limits = Limits()
    """Repeat limits. A step at its limit is skipped."""
    timers: Timers = Timers()
    """Deadlines and delays."""
    reset: Reset = Reset()
    """What has to let go of a GPU before it can be reset."""
    escalation: Escalation = Escalation()
    """Steps beyond the reboot."""
    checks: Checks = Checks()
    """The site's own checks."""
    jobs: Jobs = Jobs()
    """What is gathered of a job that hangs."""
    load_test: LoadTestPolicy = LoadTestPolicy()
    """When GPUs are tested under load."""
    network_test: NetworkTestPolicy = NetworkTestPolicy()
    """What a GpuMaintenance with the step NetworkTest runs."""
    new_nodes: NewNodes | None = None
    """Tests each node that registers with a start-up taint, and removes the taint when it has passed."""

    @property
    def acts(self) -> bool:
        return any(mode not in (None, Mode.OBSERVE) for mode in (self.mode, *(rule.mode for rule in self.rules)))


class BlockedNode(Model):
    node: str
    """The node's name."""
    message: str
    """What the operator could not do, and the API server's answer."""


class PolicyStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    nodes: int = 0
    """GPU nodes that this policy covers."""
    cordoned: int = 0
    """Nodes that count against maxCordoned, with the shares of lone GPUs added up and rounded up."""
    max_cordoned: int = 0
    """That budget, in nodes."""
    repairing: int = 0
    """Nodes being drained or repaired."""
    max_repairing: int = 0
    """That budget, in nodes."""
    quarantined: int = 0
    """Nodes in quarantine, counted in the same way."""
    queued: int = 0
    """Nodes that wait for budget."""
    acting_since: Time | None = None
    """When the policy left Observe. An earlier fault counts only if the GPU fails its check now."""
    operator_namespace: str | None = None
    """Where the operator runs."""
    blocked: list[BlockedNode] | None = None
    """Up to 20 nodes for which a call to the API server keeps failing."""
    missing_permissions: list[str] | None = None
    """What this policy needs and the operator may not do: cordon, evict, or one of the chart's permissions."""
    shared_incidents: list[SharedIncident] | None = None
    """Faults that several nodes of one domain got together. Nobody is drained or rebooted for a shared cause."""
    shortfalls: list[PoolShortfall] | None = None
    """Fields of `expect` that so many nodes miss that none is cordoned for it."""
    conditions: Conditions = []
    """Ready is False while the policy is invalid, suspended, paused or stopped by failed repairs.
    Testing is there, and False, while failed load tests have stopped further ones.
    RulesApply is there, and False, while a rule's steps are ignored or one rule hides another. It stops nothing."""


class GpuRemediationPolicy(Resource):
    """What gpumend may do, on which nodes, and when. Every field has a default."""

    KIND: ClassVar[str] = "GpuRemediationPolicy"
    spec: PolicySpec = PolicySpec()
    """The policy."""
    status: PolicyStatus = PolicyStatus()
    """The nodes that it covers and the budget in use."""
