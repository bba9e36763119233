"""Pods as other projects make them, and what those projects' controllers do, each from its source."""

from gpumend.api import keys
from gpumend.api.nodes import SLURM_REASON
from gpumend.kube.resources import NODES
from tests.plan.dra import CLAIMS
from tests.plan.world import GPUS, Pod, World

TOLERATES_ALL = {"spec": {"tolerations": [{"operator": "Exists"}]}}


def limits(**amounts):
    return {"spec": {"containers": [{"resources": {"limits": amounts}}]}}


def hami_pod(name, gpu, *, annotated=True, **fields):
    """The agent cannot place it: its device IDs say nothing, and here no process shows it either."""
    asked = limits(**{"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k", "nvidia.com/gpucores": "30"})
    chosen = {"hami.io/vgpu-devices-allocated": f"GPU-{gpu[5:7]},NVIDIA,3000,30:;"} if annotated else {}
    return Pod(name, gpu, placed=False, owner=f"Deployment/{name}", annotations=chosen, patch=asked, **fields)


def kai_pods(name, gpu, **fields):
    """A reservation, which the kubelet gave the GPU, and a pod that shares it and asks the kubelet for nothing."""
    group = {"runai-gpu-group": name}
    reservation = Pod(f"gpu-reservation-n0-{name}", gpu, owner=None, namespace="kai-resource-reservation", labels=group)
    fields = {"owner": f"Deployment/{name}", "annotations": {"gpu-fraction": "0.5"}, **fields}
    return reservation, Pod(name, gpu, placed=False, labels=group, patch=limits(), **fields)


def daemon(name, *, selects=None, labels=None, **fields):
    patch = fields.pop("patch", {})
    patch = {"spec": {**patch.get("spec", {}), "nodeSelector": selects or {}}}
    return Pod(name, None, owner=f"DaemonSet/{name}", namespace="system", labels=labels or {}, patch=patch, **fields)


class Cluster(World):
    """One GPU node, on which DaemonSets, KAI, the DRA driver and Slinky act."""

    def __init__(self, *pods, labels=None, **policy):
        super().__init__(1, **policy)
        self.box, self.evicted, self.gone_at_order = self.boxes["n0"], [], None
        self.box.readings = {gpu: {"uuid": f"GPU-{gpu[5:7]}"} for gpu in GPUS}
        self.daemons = [pod for pod in pods if pod.owner and pod.owner.startswith("DaemonSet/")]
        self.box.pods += pods
        self.slurm_reason = None
        self.patch(NODES, "n0", {"metadata": {"labels": labels or {}}})
        self.on_evict = lambda _, pod: self.evicted.append(pod.name)
        self.on_run = self._note_order
        self.report("n0")

    def _note_order(self, *_):
        self.running_at_order = {pod.name for pod in self.box.pods}

    def claim(self, pod, driver="gpu.nvidia.com", **result):
        results = [{"driver": driver, "device": f"gpu-{n}", **result} for n in range(len(GPUS))]
        body = {"spec": {}, "status": {"allocation": {"devices": {"results": results}}}}
        self.create(CLAIMS, pod.path, body)
        pod.patch = {"spec": {**pod.patch.get("spec", {}), "resourceClaims": [{"resourceClaimName": pod.name}]}}

    def has_open(self, *pods, gpus=GPUS):
        for gpu in gpus:
            self.box.readings[gpu]["openedBy"] = [pod.path for pod in pods]
        self.report("n0")

    def kubelet(self, name):
        """Without the DRA driver's plugin, a pod with a claim stays Terminating."""
        plugin = any("dra-driver" in pod.name and not pod.dies_at for pod in self.box.pods)
        uses_dra = any("dra-driver" in pod.name for pod in self.daemons)
        has_claim = (pod for pod in self.box.pods if "resourceClaims" in pod.patch.get("spec", {}))
        wedged = [pod for pod in has_claim if pod.dies_at and uses_dra and not plugin]
        super().kubelet(name)
        self.box.pods += [pod for pod in wedged if pod not in self.box.pods]

    def move(self, name):
        self._daemon_sets()
        self._kai()
        self._slinky()
        super().move(name)

    def _daemon_sets(self):
        node, pods = self.node("n0"), self.box.pods
        tainted = any(taint["key"] == keys.TAINT for taint in node["spec"].get("taints", []))
        for pod in self.daemons:
            spec = pod.patch.get("spec", {})
            wanted = spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
            if "resource.nvidia.com/computeDomain" in pod.labels:
                wanted = any(each.name.startswith("member") for each in pods)
            if pod in pods and not wanted:
                pod.dies_at = pod.dies_at or self.now
            elif pod not in pods and wanted and (not tainted or "tolerations" in spec):
                pod.dies_at, pod.created = None, self.now
                pods.append(pod)

    def _kai(self):
        pods = self.box.pods
        for pod in [pod for pod in pods if "runai-gpu-group" in pod.labels]:
            assert pod.owner is None or any(each.owner is None and each.labels == pod.labels for each in pods), (
                "KAI deletes a pod whose reservation is gone, without an eviction"
            )
            if pod.owner is None and not any(each.owner and each.labels == pod.labels for each in pods):
                pod.dies_at = pod.dies_at or self.now

    def _slinky(self):
        """It drains the Slurm node with the reason that it finds at the cordon. Busy workers have a budget."""
        node = self.node("n0")
        for pod in (pod for pod in self.box.pods if pod.owner == "NodeSet/workers"):
            cordoned = bool(node["spec"].get("unschedulable"))
            if cordoned and self.slurm_reason is None:
                self.slurm_reason = node["metadata"]["annotations"].get(SLURM_REASON, "")
            pod.protected = pod.doing == "working"
            states = ["Mixed" if pod.protected else "Idle", *(["Drain"] if cordoned else [])]
            pod.conditions = [{"type": f"SlurmNodeState{state}", "status": "True"} for state in states]
