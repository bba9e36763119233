"""The parts of a Pod that gpumend reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.gpu_requests import ClaimedDevices, assigned_uuids, claim_names, requested_gpus
from gpumend.api.incident import Workload
from gpumend.api.nodes import CORDON_TAINT, optional_time
from gpumend.api.pod_groups import PodGroup, groups_of
from gpumend.api.remediation import WorkloadRef
from gpumend.api.slurm import SlurmWorker

_NEVER_RAN = ("StartError", "ContainerCannotRun", "ContainerStatusUnknown")


def controller_of(body: Json) -> Workload | None:
    """The object's controlling owner."""
    for owner in body["metadata"].get("ownerReferences") or []:
        if owner.get("controller"):
            return Workload(api_version=owner["apiVersion"], kind=owner["kind"], name=owner["name"], uid=owner["uid"])
    return None


def _workload(meta: Json) -> str | None:
    """The pod's workload as Kind/name, chosen so that it stays the same across a rollout or a restart."""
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
    """The node labels whose values decide where a pod may run."""
    affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or []
    expressions = (expression for term in terms for expression in term.get("matchExpressions") or [])
    named = (expression["key"] for expression in expressions if expression["operator"] != "Exists")
    return frozenset((*(spec.get("nodeSelector") or {}), *named))


def _started(status: Json) -> bool:
    if status.get("phase") == "Pending":
        return "startTime" not in status and "containerStatuses" not in status
    if status.get("phase") != "Failed":
        return True
    containers = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    ends = [(each.get("state") or {}).get("terminated") for each in containers]
    # A kubelet that rejects a pod gives a reason, and starts no container.
    return any(end and end.get("reason") not in _NEVER_RAN for end in ends) if ends else "reason" not in status


@dataclass(frozen=True, slots=True)
class PodFacts:
    """What decisions need to know of a pod."""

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
    """Its ResourceClaims."""
    names_claim: bool = False
    """One of them was not made for it from a template."""
    claimed: ClaimedDevices = ClaimedDevices()  # noqa: RUF009
    """What they hold, once they have been read. `gpus` then includes theirs."""
    controller: Workload | None = None
    """The object that controls it directly."""
    groups: tuple[PodGroup, ...] = ()
    assigned: tuple[str, ...] = ()
    """The UUIDs of the GPUs that its scheduler chose."""
    slurm: SlurmWorker | None = None
    started: bool = True
    """False if its kubelet says that none of its containers has run."""
    ready: bool = False
    notice: str | None = None
    """The eviction notice that it shows."""

    @classmethod
    def of(cls, pod: Json) -> "PodFacts":
        meta, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
        annotations = meta.get("annotations") or {}
        gpus, controller = requested_gpus(pod), controller_of(pod)
        tolerated = {
            toleration.get("key", "")
            for toleration in spec.get("tolerations") or []
            if toleration.get("effect", "") in ("", "NoSchedule")
        }
        owner = _workload(meta)
        holding = {each["type"]: each for each in status.get("conditions") or () if each["status"] == "True"}
        notice = holding.get(keys.EVICTION_CONDITION)
        return cls(
            namespace=meta["namespace"],
            name=meta["name"],
            uid=meta["uid"],
            created=datetime.fromisoformat(meta["creationTimestamp"]),
            owner=owner,
            gpus=gpus,
            labels=meta.get("labels") or {},
            mirror="kubernetes.io/config.mirror" in annotations,
            finished=status.get("phase") in ("Succeeded", "Failed"),
            dies_at=optional_time(meta.get("deletionTimestamp")),
            may_return=owner is not None and ("" in tolerated or {CORDON_TAINT, keys.TAINT} <= tolerated),
            stuck_after=annotations.get(keys.STUCK_AFTER),
            selected_labels=_selected_labels(spec),
            static_uid=annotations.get("kubernetes.io/config.mirror"),
            claims=claim_names(pod, counted=gpus > 0),
            names_claim=any("resourceClaimName" in claim for claim in spec.get("resourceClaims") or ()),
            controller=controller,
            groups=tuple(groups_of(pod)),
            assigned=assigned_uuids(annotations),
            slurm=SlurmWorker.of(pod, controller),
            started=_started(status),
            ready="Ready" in holding,
            notice=notice.get("message", "") if notice else None,
        )

    def with_claimed(self, claimed: ClaimedDevices) -> "PodFacts":
        return replace(self, gpus=self.gpus - self.claimed.gpus + claimed.gpus, claimed=claimed)

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> WorkloadRef:
        return workload_of(self.namespace, self.name, self.owner)

    @property
    def daemon(self) -> bool:
        return is_daemon_set(self.owner)


@dataclass(frozen=True, slots=True)
class WaitingPod:
    """A GPU pod that is not bound to a node."""

    path: str
    created: datetime
    node_selector: Mapping[str, str]

    @classmethod
    def of(cls, pod: Json) -> "WaitingPod | None":
        """None for a pod that asks for no GPU. Any DRA claim may be for one."""
        facts, spec = PodFacts.of(pod), pod["spec"]
        if facts.dies_at or not (facts.gpus or spec.get("resourceClaims")):
            return None
        return cls(facts.path, facts.created, spec.get("nodeSelector") or {})
