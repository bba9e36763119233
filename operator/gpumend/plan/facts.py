"""What a decision is made from: the few facts that matter about Nodes, Pods and policies."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from gpumend.api import keys
from gpumend.api.base import Condition, Json
from gpumend.api.health import GpuHealth
from gpumend.api.hold import Hold, read_hold
from gpumend.api.pause import FleetPause
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, WorkloadRef
from gpumend.plan.budget import Room

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
EKS_CONDITION = "AcceleratedHardwareReady"
# Other annotations can be large, and thousands of nodes are kept in memory.
_ANNOTATIONS = (
    "gpumend.dev/",
    "weave.works/",
    "karpenter.sh/do-not",
    "cluster-autoscaler.kubernetes.io/",
    "machineconfiguration.openshift.io/state",
    "nvidia.com/gpu-driver-upgrade.node-initial-state",
)
_DEFAULT_POLICY = PolicySpec()
_QUANTITY = re.compile(r"([0-9]+)(Ki|Mi|Gi|k|M|G|e[0-9])?")
_MULTIPLES = {None: 1, "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}
_MULTIPLES |= {f"e{power}": 10**power for power in range(10)}


def is_gpu_resource(name: str) -> bool:
    return name.startswith(("nvidia.com/gpu", "nvidia.com/mig-"))


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None


def _devices(resources: Json) -> dict[str, int]:
    """Extended resources. They are whole numbers, which the API server writes as 1k from a thousand on."""
    amounts = ((name, _QUANTITY.fullmatch(str(amount))) for name, amount in resources.items() if "/" in name)
    return {sys.intern(name): int(found[1]) * _MULTIPLES[found[2]] for name, found in amounts if found}


@dataclass(frozen=True, slots=True)
class NodeFacts:
    name: str
    uid: str
    version: str = field(compare=False)
    labels: dict[str, str]
    annotations: dict[str, str]
    taints: list[Json]
    cordoned: bool
    deleting: bool
    ready: bool
    boot_id: str
    capacity: dict[str, int]
    allocatable: dict[str, int]
    condition: tuple[str, str, str] | None
    """Status, reason and message of GpuHealthy."""
    eks_unhealthy_since: datetime | None
    """On the node's own clock."""
    condition_since: datetime | None = None
    """When the status of GpuHealthy last changed."""

    @classmethod
    def of(cls, node: Json) -> "NodeFacts":
        meta, spec, status = node["metadata"], node.get("spec") or {}, node.get("status") or {}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or []}
        ours, eks = conditions.get(keys.NODE_CONDITION), conditions.get(EKS_CONDITION, {})
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            version=meta["resourceVersion"],
            labels={sys.intern(key): sys.intern(value) for key, value in (meta.get("labels") or {}).items()},
            annotations={k: v for k, v in (meta.get("annotations") or {}).items() if k.startswith(_ANNOTATIONS)},
            taints=spec.get("taints") or [],
            cordoned=bool(spec.get("unschedulable")),
            deleting="deletionTimestamp" in meta,
            ready=conditions.get("Ready", {}).get("status", "True") == "True",
            boot_id=(status.get("nodeInfo") or {}).get("bootID", ""),
            capacity=_devices(status.get("capacity") or {}),
            allocatable=_devices(status.get("allocatable") or {}),
            condition=(ours["status"], ours.get("reason", ""), ours.get("message", "")) if ours else None,
            eks_unhealthy_since=_time(eks.get("lastTransitionTime")) if eks.get("status") == "False" else None,
            condition_since=_time(ours.get("lastTransitionTime")) if ours else None,
        )

    def has_taint(self, key: str) -> bool:
        return any(taint["key"] == key for taint in self.taints)

    def shows(self, condition: Condition | None) -> bool:
        return self.condition == (condition and (condition.status, condition.reason, condition.message))

    @property
    def hold(self) -> Hold | None:
        hold = read_hold(self.annotations)
        if hold is None and self.has_taint(keys.TAINT):
            return Hold(remediation="", was_cordoned=self.cordoned)
        return hold

    @property
    def control_plane(self) -> bool:
        return CONTROL_PLANE in self.labels

    @property
    def schedulable(self) -> bool:
        return self.ready and not (self.cordoned or self.deleting or self.has_taint(CONTROL_PLANE))


def _workload(meta: Json) -> str | None:
    """Named so that it stays the same across a rollout or a restart of the job."""
    labels = meta.get("labels") or {}
    owner = next((owner for owner in meta.get("ownerReferences") or [] if owner.get("controller")), None)
    if owner is None:
        return None
    if job_set := labels.get("jobset.sigs.k8s.io/jobset-name"):
        return f"JobSet/{job_set}"
    if owner["kind"] == "ReplicaSet" and "pod-template-hash" in labels:
        return "Deployment/" + str(owner["name"]).removesuffix("-" + labels["pod-template-hash"])
    return f"{owner['kind']}/{owner['name']}"


def workload_of(namespace: str, pod: str, owner: str | None) -> WorkloadRef:
    """The workload of a pod whose owner is stored as Kind/name. A pod with no owner is its own workload."""
    kind, _, name = owner.partition("/") if owner else ("Pod", "", pod)
    return WorkloadRef(namespace=namespace, kind=kind, name=name)


def is_daemon_set(owner: str | None) -> bool:
    return owner is not None and owner.startswith("DaemonSet/")


def _selected_labels(spec: Json) -> frozenset[str]:
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or []
    named = (expression["key"] for term in terms for expression in term.get("matchExpressions") or [])
    return frozenset((*(spec.get("nodeSelector") or {}), *named))


def _claim_names(pod: Json) -> tuple[str, ...]:
    named = (claim.get("resourceClaimName") for claim in pod["spec"].get("resourceClaims") or [])
    made = (claim.get("resourceClaimName") for claim in (pod.get("status") or {}).get("resourceClaimStatuses") or [])
    return tuple(filter(None, (*named, *made)))


@dataclass(frozen=True, slots=True)
class PodFacts:
    namespace: str
    name: str
    uid: str
    created: datetime
    owner: str | None = None
    gpus: int = 0
    labels: Mapping[str, str] = field(default_factory=dict)
    mirror: bool = False
    finished: bool = False
    dies_at: datetime | None = None
    """The end of its grace period, once it is terminating."""
    may_return: bool = False
    stuck_after: str | None = None
    selected_labels: frozenset[str] = frozenset()
    static_uid: str | None = None
    """What the kubelet, and so the agent, calls the static pod that this one mirrors."""
    claims: tuple[str, ...] = ()
    """Its ResourceClaims. Whoever reads them adds the GPUs among them to `gpus`."""

    @classmethod
    def of(cls, pod: Json) -> "PodFacts":
        meta, spec = pod["metadata"], pod["spec"]
        annotations = meta.get("annotations") or {}
        limits = [_devices((c.get("resources") or {}).get("limits") or {}) for c in spec["containers"]]
        early = [_devices((c.get("resources") or {}).get("limits") or {}) for c in spec.get("initContainers") or []]
        gpus = max(
            sum(n for each in group for name, n in each.items() if is_gpu_resource(name)) for group in (limits, early)
        )
        tolerated = {
            toleration.get("key", "")
            for toleration in spec.get("tolerations") or []
            if toleration.get("effect", "") in ("", "NoSchedule")
        }
        owner = _workload(meta)
        return cls(
            namespace=meta["namespace"],
            name=meta["name"],
            uid=meta["uid"],
            created=datetime.fromisoformat(meta["creationTimestamp"]),
            owner=owner,
            gpus=gpus,
            labels=meta.get("labels") or {},
            mirror="kubernetes.io/config.mirror" in annotations,
            finished=(pod.get("status") or {}).get("phase") in ("Succeeded", "Failed"),
            dies_at=_time(meta.get("deletionTimestamp")),
            may_return=owner is not None and ("" in tolerated or {CORDON_TAINT, keys.TAINT} <= tolerated),
            stuck_after=annotations.get(keys.STUCK_AFTER),
            selected_labels=_selected_labels(spec),
            static_uid=annotations.get("kubernetes.io/config.mirror"),
            claims=_claim_names(pod),
        )

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> WorkloadRef:
        return workload_of(self.namespace, self.name, self.owner)

    @property
    def daemon(self) -> bool:
        return is_daemon_set(self.owner)


@dataclass(frozen=True)
class Policy:
    name: str
    spec: PolicySpec
    acting_since: datetime | None = None
    problem: str | None = None
    """What the API server could not check: a schedule or a time zone. An invalid policy allows nothing."""


@dataclass(frozen=True)
class Refusal:
    """An eviction that did not happen."""

    message: str
    at: datetime
    by_budget: bool = True
    """A disruption budget refused it. Nothing else may be overruled by deleting the pod."""


@dataclass(frozen=True)
class Errand:
    """An object that does something for a repair: an external remediation, or a check Job."""

    name: str
    uid: str
    succeeded: bool | None = None
    message: str = ""
    finished_at: datetime | None = None
    deleting: bool = False
    timed_out: bool = False


@dataclass(frozen=True)
class Details:
    """What is not watched for the whole fleet, and so is read only for a node that needs it."""

    pods: Sequence[PodFacts] = ()
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """The last refused eviction of each pod, by UID."""
    lock_holder: str | None = None
    """Who holds kured's lock or medik8s's Lease for this node."""
    template_problem: str | None = None
    external: Errand | None = None
    job: Errand | None = None
    job_problem: str | None = None


class Presence(Enum):
    LIVE = auto()
    SILENT = auto()
    NEVER = auto()
    """There is no Lease: no agent has run on this node."""


@dataclass(frozen=True)
class View:
    """One node, now."""

    name: str
    now: datetime
    node: NodeFacts | None
    health: GpuHealth | None
    policy: Policy | None
    records: Sequence[GpuRemediation]
    agent: Presence
    room: Room
    namespace: str
    unreadable: Sequence[str] = ()
    pause: FleetPause = FleetPause()  # noqa: RUF009
    restarts: Mapping[str, Mapping[str, tuple[datetime, datetime]]] = field(default_factory=dict)
    """For each workload in the fleet, and each repair that restarted it: when the fault began, and the restart."""
    details: Details | None = None
    fresh: bool = False
    """Read from the API server for this decision, not from a cache."""
    clock_skew: timedelta = timedelta(0)
    """How far the node's clock is ahead of the API server's, which `now` is on. Zero if it is not known to be off."""
    refused: str | None = None
    """A call for this node's repair that keeps failing, and the API server's answer."""
    unfinished: GpuRemediation | None = None
    """A repair of a machine with these GPUs, which ended only because its Node was deleted."""

    @property
    def policy_spec(self) -> PolicySpec:
        """The node's policy. Without one, the defaults see a step through that is under way."""
        return self.policy.spec if self.policy else _DEFAULT_POLICY

    @property
    def boot_id(self) -> str:
        return (self.node.boot_id if self.node else "") or (self.health.status.boot_id if self.health else "")

    @property
    def agent_answers(self) -> bool:
        """An agent is alive in the Node's current boot."""
        return self.agent is Presence.LIVE and self.health is not None and self.health.status.boot_id == self.boot_id
