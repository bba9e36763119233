"""Makes a policy's Job run on one node that gpumend holds."""

from gpumend.api import keys
from gpumend.api.base import Json, Resource

KEPT_SECONDS = 86400


def _bound_to(node: str, pod: Json) -> Json:
    """The pod's spec, held to one node."""
    # nodeName would bypass the scheduler, which alone gives a pod its GPU under DRA, HAMi and KAI.
    pod = {key: value for key, value in pod.items() if key != "nodeName"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    return {**pod, "affinity": {**(pod.get("affinity") or {}), **affinity}}


def job_on(node: str, name: str, spec: Json, owner: Resource, label: str) -> Json:
    """The Job with this spec, made to run on a cordoned node. Its `label` has the owner's UID."""
    template, uid = spec.get("template") or {}, owner.metadata.uid
    pod = _bound_to(node, {"restartPolicy": "Never", **(template.get("spec") or {})})
    pod["tolerations"] = [*pod.get("tolerations", []), {"operator": "Exists", "effect": "NoSchedule"}]
    reference = {"apiVersion": keys.API_VERSION, "kind": owner.KIND, "name": owner.name, "uid": uid}
    return {
        "metadata": {"name": name, "labels": {label: uid}, "ownerReferences": [reference]},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            **spec,
            "template": {**template, "spec": pod},
        },
    }
