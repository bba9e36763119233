"""Which pods are one job: the GPU pods that hang and restart together. One table recognizes every kind."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import Workload

_LWS = "leaderworkerset.sigs.k8s.io"
_POD_GROUP_LABELS = (
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "kueue.x-k8s.io/pod-group-name",
)
_POD_GROUP_ANNOTATIONS = ("scheduling.k8s.io/group-name", "pod-group-name")
_INDEPENDENT_REPLICAS = ("ReplicaSet", "DaemonSet", "RayCluster")
_DEFAULT_BACKOFF_LIMIT = 6


@dataclass(frozen=True, slots=True)
class JobRef:
    namespace: str
    key: str
    """Unique in the cluster. It is the owner's UID where the owner has just this job."""
    workload: Workload = field(compare=False)
    selector: str | None = field(default=None, compare=False)
    """A label selector that all of its pods match."""


@dataclass(frozen=True)
class Lineage:
    """What a pod's job is told from."""

    namespace: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    owner: Workload | None
    parent: Workload | None = None
    """The owner of the object that `parent_to_read` names."""

    @classmethod
    def of(cls, pod: Json, parent: Workload | None = None) -> "Lineage":
        meta = pod["metadata"]
        return cls(
            meta["namespace"], meta.get("labels") or {}, meta.get("annotations") or {}, controller_of(pod), parent
        )


def controller_of(body: Json) -> Workload | None:
    """The object's controlling owner."""
    for owner in body["metadata"].get("ownerReferences") or []:
        if owner.get("controller"):
            return Workload(api_version=owner["apiVersion"], kind=owner["kind"], name=owner["name"], uid=owner["uid"])
    return None


def _is(workload: Workload | None, group: str, kind: str = "") -> bool:
    return workload is not None and workload.api_version.partition("/")[0] == group and kind in ("", workload.kind)


def parent_to_read(pod: Lineage) -> tuple[str, str, str] | None:
    """The API version, plural and name of the object whose own owner decides the pod's job, if there is one."""
    if pod.owner and _is(pod.owner, "batch", "Job"):
        return pod.owner.api_version, "jobs", pod.owner.name
    if pod.owner and _is(pod.owner, "ray.io", "RayCluster"):
        return pod.owner.api_version, "rayclusters", pod.owner.name
    name = pod.labels.get(f"{_LWS}/name")
    # The leaders' StatefulSet has the set's name, and each group's StatefulSet has that name and the group's index.
    if pod.owner and name and _is(pod.owner, "apps", "StatefulSet"):
        ours = pod.owner.name in (name, f"{name}-{pod.labels.get(f'{_LWS}/group-index')}")
        return (pod.owner.api_version, "statefulsets", name) if ours else None
    return None


def _key(*parts: str | None) -> str:
    return hashlib.sha256("/".join(part or "" for part in parts).encode()).hexdigest()[:32]


def _selector(pod: Lineage, *labels: str) -> str | None:
    return ",".join(f"{label}={pod.labels[label]}" for label in labels if label in pod.labels) or None


def _owned_by(pod: Lineage, workload: Workload | None, *labels: str) -> JobRef | None:
    return JobRef(pod.namespace, workload.uid or "", workload, _selector(pod, *labels)) if workload else None


def _labelled(pod: Lineage) -> JobRef | None:
    name = pod.labels.get(keys.JOB)
    if not name:
        return None
    return JobRef(pod.namespace, _key(pod.namespace, name), Workload(kind="Label", name=name), _selector(pod, keys.JOB))


def _job_set(pod: Lineage) -> JobRef | None:
    return _owned_by(pod, pod.parent, "jobset.sigs.k8s.io/jobset-name") if _is(pod.parent, "jobset.x-k8s.io") else None


def _leader_worker_set(pod: Lineage) -> JobRef | None:
    group = pod.labels.get(f"{_LWS}/group-index")
    if not (pod.parent and group and _is(pod.parent, "leaderworkerset.x-k8s.io")):
        return None
    selector = _selector(pod, f"{_LWS}/name", f"{_LWS}/group-index")
    return JobRef(pod.namespace, _key(pod.parent.uid, group), pod.parent.replace(group=group), selector)


def _kubeflow(pod: Lineage) -> JobRef | None:
    # An MPIJob's launcher belongs to a Job of its own. A Notebook's pods belong to a StatefulSet, and are no job.
    owners = (
        each for each in (pod.owner, pod.parent) if each and _is(each, "kubeflow.org") and each.kind.endswith("Job")
    )
    return _owned_by(pod, next(owners, None), "training.kubeflow.org/job-name")


def _volcano(pod: Lineage) -> JobRef | None:
    return _owned_by(pod, pod.owner, "volcano.sh/job-name") if _is(pod.owner, "batch.volcano.sh") else None


def _ray_job(pod: Lineage) -> JobRef | None:
    in_cluster = _is(pod.owner, "ray.io", "RayCluster") and _is(pod.parent, "ray.io", "RayJob")
    return _owned_by(pod, pod.parent, "ray.io/cluster") if in_cluster else None


def _batch_job(pod: Lineage) -> JobRef | None:
    return _owned_by(pod, pod.owner, "batch.kubernetes.io/controller-uid") if _is(pod.owner, "batch", "Job") else None


def _pod_group(pod: Lineage) -> JobRef | None:
    names = (*map(pod.labels.get, _POD_GROUP_LABELS), *map(pod.annotations.get, _POD_GROUP_ANNOTATIONS))
    group = next(filter(None, names), None)
    if group is None or (pod.owner and pod.owner.kind in _INDEPENDENT_REPLICAS):
        return None
    workload = pod.owner.replace(group=group[:253]) if pod.owner else Workload(kind="PodGroup", name=group[:253])
    return JobRef(pod.namespace, _key(pod.namespace, workload.uid, group), workload, _selector(pod, *_POD_GROUP_LABELS))


JOB_KINDS: tuple[Callable[[Lineage], JobRef | None], ...] = (
    _labelled,
    _job_set,
    _leader_worker_set,
    _kubeflow,
    _volcano,
    _ray_job,
    _batch_job,
    _pod_group,
)
"""The first that knows a pod decides."""


def job_of(pod: Lineage) -> JobRef | None:
    """The job that a pod is a member of, or None for a pod that runs on its own."""
    return next(filter(None, (kind(pod) for kind in JOB_KINDS)), None)


def _action_on_eviction(spec: Json) -> str:
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or []:
        conditions = rule.get("onPodConditions") or []
        if any(each["type"] == "DisruptionTarget" and each.get("status", "True") == "True" for each in conditions):
            return str(rule["action"])
    return "Count"


def ends_on_eviction(job: Json, evictions: int = 1) -> bool:
    """Whether a batch Job fails for good when this many of its pods are evicted."""
    spec, action = job["spec"], _action_on_eviction(job["spec"])
    if _is(controller_of(job), "jobset.x-k8s.io"):
        return False  # Its JobSet decides what follows.
    if action != "Count":
        return action != "Ignore"
    if "backoffLimitPerIndex" in spec:
        return bool(spec["backoffLimitPerIndex"] == 0)
    failed = (job.get("status") or {}).get("failed", 0)
    return bool(failed + evictions > spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT))
