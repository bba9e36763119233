"""The groups that schedulers and Kueue put a pod in, and where each group's size is kept."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpumend.api.base import Json

_KUEUE = "kueue.x-k8s.io/pod-group-name"
_KUEUE_SERVING = "kueue.x-k8s.io/pod-group-serving"
_MARKS = (
    ("labels", "scheduling.x-k8s.io/pod-group", "scheduling.x-k8s.io/v1alpha1"),
    ("labels", "pod-group.scheduling.sigs.k8s.io", "scheduling.sigs.k8s.io/v1alpha1"),
    ("labels", _KUEUE, None),
    ("annotations", "scheduling.k8s.io/group-name", "scheduling.volcano.sh/v1beta1"),
    ("annotations", "pod-group-name", "scheduling.run.ai/v2alpha2"),
    ("annotations", _KUEUE, None),
)
"""Where a pod names its group, and the API version of that PodGroup. Kueue has no such object."""
_KUBERNETES_VERSIONS = ("scheduling.k8s.io/v1beta1", "scheduling.k8s.io/v1alpha3", "scheduling.k8s.io/v1alpha2")
_OBJECT_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")


@dataclass(frozen=True, slots=True)
class ObjectRef:
    """An object in a pod's namespace."""

    api_versions: tuple[str, ...]
    """Those under which it may be served."""
    plural: str
    name: str


@dataclass(frozen=True, slots=True)
class PodGroup:
    name: str
    selector: str | None = None
    """A label selector for its pods, if a label names it."""
    source: ObjectRef | None = None
    """The object that has its size."""
    entry: str | None = None
    """Which of that object's groups it is, if the object has several."""
    gang: bool | None = None
    """Whether its pods need each other. None while `source` has not been read, and if it cannot be."""
    serving: bool = False
    """Its pods say that they never finish."""


def _source(api_versions: tuple[str, ...], plural: str, name: str) -> ObjectRef | None:
    # An annotation can hold any text.
    return ObjectRef(api_versions, plural, name) if _OBJECT_NAME.fullmatch(name) else None


def groups_of(pod: Json) -> Iterator[PodGroup]:
    """The groups that a pod is in. It can be in Kueue's and in a scheduler's at once."""
    meta, spec = pod["metadata"], pod.get("spec") or {}
    for part, key, api_version in _MARKS:
        if not (name := (meta.get(part) or {}).get(key)):
            continue
        selector = f"{key}={name}" if part == "labels" else None
        if api_version:
            yield PodGroup(name, selector, _source((api_version,), "podgroups", name))
        else:
            serving = (meta.get("annotations") or {}).get(_KUEUE_SERVING) == "true"
            yield PodGroup(name, selector, gang=True, serving=serving)
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        yield PodGroup(name, source=_source(_KUBERNETES_VERSIONS, "podgroups", name))
    if ref := spec.get("workloadRef"):  # Kubernetes 1.35 only.
        name = ".".join(filter(None, (ref["name"], ref["podGroup"], ref.get("podGroupReplicaKey"))))
        source = _source(("scheduling.k8s.io/v1alpha1",), "workloads", ref["name"])
        yield PodGroup(name, source=source, entry=ref["podGroup"])


def is_gang(group: PodGroup, source: Json) -> bool | None:
    """Whether the object that has a group's size asks for more than one member. None if it lacks the group."""
    spec = source.get("spec") or {}
    policy = spec.get("schedulingPolicy") or {}
    if group.entry:
        entries = {each["name"]: each["policy"] for each in spec.get("podGroups") or []}
        if group.entry not in entries:
            return None
        policy = entries[group.entry]
    return int(spec.get("minMember") or (policy.get("gang") or {}).get("minCount") or 1) > 1
