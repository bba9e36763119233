"""The part of `preflight` about what a drain or a reboot would cost a pod beyond a restart."""

from collections.abc import Collection, Iterable, Iterator

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts

NOTEBOOK = "Notebook"
SCRATCH = "ScratchData"
ON_THE_NODE = "DataOnNode"
_NOTEBOOK_LABELS = ("notebook-name", "notebooks.kubeflow.org/workspace-name", "hub.jupyter.org/username")
_NO_DATA = ("Socket", "CharDevice", "BlockDevice")
_SYSTEM_PATHS = ("/dev/", "/proc/", "/run/", "/sys/", "/var/run/")


def local_claims(volumes: Iterable[Json]) -> set[str]:
    """The claims, as namespace/name, of the PersistentVolumes that lie on one node's disk."""

    def is_local(spec: Json) -> bool:
        terms = ((spec.get("nodeAffinity") or {}).get("required") or {}).get("nodeSelectorTerms") or []
        # CSI drivers for local disks each have a topology key of their own.
        keys = (expression["key"] for term in terms for expression in term.get("matchExpressions") or [])
        return (
            "local" in spec or "hostPath" in spec or any(key.endswith(("hostname", "node", "nodename")) for key in keys)
        )

    claims = (volume["spec"].get("claimRef") for volume in volumes if is_local(volume["spec"]))
    return {f"{claim.get('namespace')}/{claim.get('name')}" for claim in claims if claim}


def has_claim(body: Json) -> bool:
    return any("persistentVolumeClaim" in volume for volume in body["spec"].get("volumes") or [])


def is_notebook(pod: PodFacts) -> bool:
    return pod.labels.get("component") == "singleuser-server" or any(key in pod.labels for key in _NOTEBOOK_LABELS)


def _written_volumes(spec: Json) -> Iterator[Json]:
    mounts = (mount for container in spec["containers"] for mount in container.get("volumeMounts") or [])
    written = {mount["name"] for mount in mounts if not mount.get("readOnly")}
    return (volume for volume in spec.get("volumes") or [] if volume["name"] in written)


def _holds_data(host_path: Json) -> bool:
    return host_path.get("type") not in _NO_DATA and not f"{host_path['path']}/".startswith(_SYSTEM_PATHS)


def at_risk(pod: PodFacts, spec: Json, on_local_disks: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each finding's reason and message. The pods of one workload give the same ones."""
    workload = f"{pod.namespace}/{pod.owner}" if pod.owner else pod.path
    if is_notebook(pod):
        yield NOTEBOOK, workload
    scratch, on_the_node = [], []
    for volume in _written_volumes(spec):
        claim = (volume.get("persistentVolumeClaim") or {}).get("claimName")
        # An emptyDir in memory is almost always /dev/shm.
        if "emptyDir" in volume and not volume["emptyDir"].get("medium"):
            scratch.append(f"emptyDir {volume['name']}")
        elif "ephemeral" in volume:
            scratch.append(f"ephemeral volume {volume['name']}")
        elif "hostPath" in volume and _holds_data(volume["hostPath"]):
            on_the_node.append(f"hostPath {volume['hostPath']['path']}")
        elif claim and f"{pod.namespace}/{claim}" in on_local_disks:
            on_the_node.append(f"local volume {volume['name']}")
    for reason, volumes in ((SCRATCH, scratch), (ON_THE_NODE, on_the_node)):
        if volumes:
            yield reason, f"{workload}: {', '.join(volumes)}"
