"""Which pods are one job: the GPU pods that hang and restart together. One table recognizes every kind."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.pod_groups import ObjectRef, PodGroup, groups_of
from gpumend.api.pods import PodFacts, controller_of

_LWS = "leaderworkerset.sigs.k8s.io"
_GROVE_GROUP = "grove.io/podcliquescalinggroup"
_RAY_REPLICA = "ray.io/worker-group-replica"
_SKYPILOT = "skypilot-cluster-name"
_INDEPENDENT_REPLICAS = ("ReplicaSet", "DaemonSet", "RayCluster", "PodClique")
"""Their pods do not wait for each other, even where a scheduler starts them together."""
_SERVERS = (*_INDEPENDENT_REPLICAS, "StatefulSet", "ReplicationController", "CloneSet", "NodeSet")
"""They replace a pod that ends."""
_REPLICAS = "replicas-"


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
    owner: Workload | None
    groups: tuple[PodGroup, ...] = ()
    parent: Workload | None = None
    """The owner of the object that `parent_to_read` names."""

    @classmethod
    def of(cls, pod: Json, parent: Workload | None = None) -> "Lineage":
        meta = pod["metadata"]
        return cls(meta["namespace"], meta.get("labels") or {}, controller_of(pod), tuple(groups_of(pod)), parent)

    @classmethod
    def of_facts(cls, pod: PodFacts) -> "Lineage":
        return cls(pod.namespace, pod.labels, pod.controller, pod.groups)


def _is(workload: Workload | None, group: str, kind: str = "") -> bool:
    return workload is not None and workload.api_version.partition("/")[0] == group and kind in ("", workload.kind)


def parent_to_read(pod: Lineage) -> ObjectRef | None:
    """The object whose own owner decides the pod's job, if there is one."""
    if pod.owner and _is(pod.owner, "batch", "Job"):
        return ObjectRef((pod.owner.api_version,), "jobs", pod.owner.name)
    if pod.owner and _is(pod.owner, "ray.io", "RayCluster"):
        return ObjectRef((pod.owner.api_version,), "rayclusters", pod.owner.name)
    name = pod.labels.get(f"{_LWS}/name")
    # The leaders' StatefulSet has the set's name, and each group's StatefulSet has that name and the group's index.
    if pod.owner and name and _is(pod.owner, "apps", "StatefulSet"):
        ours = pod.owner.name in (name, f"{name}-{pod.labels.get(f'{_LWS}/group-index')}")
        return ObjectRef((pod.owner.api_version,), "statefulsets", name) if ours else None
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


def _ray_replica(pod: Lineage) -> JobRef | None:
    """One replica of a worker group with several hosts."""
    name = pod.labels.get(f"{_RAY_REPLICA}-name")
    if not (pod.owner and name and _is(pod.owner, "ray.io", "RayCluster")):
        return None
    # A replica comes back under a new name, but with a free index, so only by that do its restarts add up.
    stable = ("ray.io/group", f"{_RAY_REPLICA}-index")
    labels = stable if all(label in pod.labels for label in stable) else (f"{_RAY_REPLICA}-name",)
    group = "-".join(pod.labels[label] for label in labels)
    workload = pod.parent if pod.parent and _is(pod.parent, "ray.io", "RayService") else pod.owner
    selector = _selector(pod, "ray.io/cluster", *labels)
    return JobRef(pod.namespace, _key(pod.owner.uid, group), workload.replace(group=group), selector)


def _grove(pod: Lineage) -> JobRef | None:
    """One replica of a scaling group, whose leader and workers belong to different PodCliques."""
    labels = (_GROVE_GROUP, f"{_GROVE_GROUP}-replica-index")
    name, index = map(pod.labels.get, labels)
    if not (pod.owner and name and index and _is(pod.owner, "grove.io", "PodClique")):
        return None
    workload = Workload(api_version=pod.owner.api_version, kind="PodCliqueScalingGroup", name=name, group=index)
    return JobRef(pod.namespace, _key(pod.namespace, workload.kind, name, index), workload, _selector(pod, *labels))


def _batch_job(pod: Lineage) -> JobRef | None:
    return _owned_by(pod, pod.owner, "batch.kubernetes.io/controller-uid") if _is(pod.owner, "batch", "Job") else None


def _is_replica(pod: Lineage) -> bool:
    return pod.owner is not None and pod.owner.kind in _INDEPENDENT_REPLICAS


def _group_job(pod: Lineage, group: PodGroup | None) -> JobRef | None:
    if group is None or _is_replica(pod):
        return None
    name = group.name[:253]
    workload = pod.owner.replace(group=name) if pod.owner else Workload(kind="PodGroup", name=name)
    return JobRef(pod.namespace, _key(pod.namespace, workload.uid, group.name), workload, group.selector)


def _gang(pod: Lineage) -> JobRef | None:
    # KAI and Volcano put every pod in a group. One of unknown size is no job, or a restart could evict healthy
    # replicas. Bare pods are never restarted, so for them it is.
    gangs = (group for group in pod.groups if group.gang or (group.gang is None and pod.owner is None))
    return _group_job(pod, next(gangs, None))


def _skypilot(pod: Lineage) -> JobRef | None:
    name = pod.labels.get(_SKYPILOT)
    if not name or _is_replica(pod):
        return None
    workload = Workload(kind="SkyPilotCluster", name=name)
    return JobRef(pod.namespace, _key(pod.namespace, workload.kind, name), workload, _selector(pod, _SKYPILOT))


def _bare_pods(pod: Lineage) -> JobRef | None:
    return _group_job(pod, pod.groups[0]) if pod.groups and pod.owner is None else None


JOB_KINDS: tuple[Callable[[Lineage], JobRef | None], ...] = (
    _labelled,
    _job_set,
    _leader_worker_set,
    _kubeflow,
    _volcano,
    _ray_job,
    _ray_replica,
    _grove,
    _batch_job,
    _gang,
    _skypilot,
    _bare_pods,
)
"""The first that knows a pod decides."""


def job_of(pod: Lineage) -> JobRef | None:
    """The job that a pod is a member of, or None for a pod that runs on its own."""
    return next(filter(None, (kind(pod) for kind in JOB_KINDS)), None)


def replicas_of(pod: PodFacts, parent: Workload | None = None) -> JobRef:
    """For a pod that is in no job: it and its owner's other pods, which are followed together when a server hangs.

    `parent` is the owner of its ReplicaSet.
    """
    owner = pod.controller or Workload(api_version="v1", kind="Pod", name=pod.name, uid=pod.uid)
    selector = _selector(Lineage.of_facts(pod), "pod-template-hash", "ray.io/cluster")
    return JobRef(pod.namespace, f"{_REPLICAS}{owner.uid}", parent or owner, selector)


def are_replicas(job: JobRef) -> bool:
    return job.key.startswith(_REPLICAS)


def depends_on_groups(pod: Lineage) -> bool:
    """Whether the size of a pod's groups can decide its job."""
    known = (kind(pod) for kind in JOB_KINDS[: JOB_KINDS.index(_gang)])
    return bool(pod.groups) and not _is_replica(pod) and not any(known)


def possible_jobs(pod: Lineage) -> list[JobRef]:
    """The pod's job, and those that it would be in if a group of unknown size were a gang."""
    unknown = (replace(group, gang=True) for group in pod.groups if group.gang is None)
    return list(filter(None, (job_of(pod), *(job_of(replace(pod, groups=(group,))) for group in unknown))))


def may_be_in_job(pod: Lineage) -> bool:
    """Whether a pod is in a job, or could turn out to be once its parent and its groups are read."""
    unknown_kind_of_job = pod.owner is not None and pod.owner.kind.endswith("Job")
    return unknown_kind_of_job or parent_to_read(pod) is not None or bool(possible_jobs(pod))


def meant_to_end(pod: Lineage) -> bool:
    """Whether a pod's work comes to an end, unlike a server's. A Ray pod's does only if its parent is a RayJob."""
    if _ray_job(pod):
        return True
    return not ((pod.owner and pod.owner.kind in _SERVERS) or any(group.serving for group in pod.groups))


def has_ray_parent(pod: Lineage) -> bool:
    """Whether a pod's RayCluster belongs to a RayJob or a RayService."""
    return _is(pod.parent, "ray.io")
