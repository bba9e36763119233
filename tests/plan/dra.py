"""A node of the model whose GPUs DRA serves: the driver's slices, and a scheduler that heeds device taints."""

from gpumend.api import dra
from gpumend.kube.resources import NODES, Collection
from tests.plan.jobs import Jobs
from tests.plan.machines import GPUS, Pod

SLICES, CLAIMS, RULES = (
    Collection("resource.k8s.io/v1", plural) for plural in ("resourceslices", "resourceclaims", "devicetaintrules")
)


class DraNodes(Jobs):
    def serve_by_dra(self, name):
        self.boxes[name].minors = {pci: minor for minor, pci in enumerate(GPUS)}
        self.patch(NODES, name, {"status": {"capacity": None, "allocatable": None}})
        self.report(name)
        self.publish(name)

    def replace_machine(self, name):
        by_dra = self.boxes[name].minors
        super().replace_machine(name)
        if by_dra:
            self.serve_by_dra(name)

    def uuid(self, name, pci):
        box = self.boxes[name]
        return (box.readings.get(pci) or {}).get("uuid", name + box.serial + pci)

    def device_names(self, name, pci):
        box = self.boxes[name]
        whole = f"gpu-{box.minors[pci]}"
        return [f"{whole}-mig-1g10gb-19-{start}" for start in range(box.mig.get(pci, 0))] or [whole]

    def _device(self, name, pci, device):
        ids = {"uuid": self.uuid(name, pci), "resource.kubernetes.io/pciBusID": f"{pci}.0"}
        ids |= {"parentUUID": ids["uuid"], "uuid": f"MIG-{device}"} if "mig" in device else {}
        taints = [{"key": f"{dra.DRIVER}/xid", "effect": "NoSchedule"}] if pci in self.boxes[name].withdrawn else []
        return {"name": device, "attributes": {key: {"string": text} for key, text in ids.items()}, "taints": taints}

    def publish(self, name):
        present = [pci for pci in GPUS if self.boxes[name].readings.get(pci, {}) is not None]
        devices = [self._device(name, pci, device) for pci in present for device in self.device_names(name, pci)]
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        body = {"spec": {"driver": dra.DRIVER, "nodeName": name, "pool": pool, "devices": devices}}
        (self.patch if name in self.store[SLICES] else self.create)(SLICES, name, body)

    def reboot(self, name, how="RebootNode"):
        """The cards swap their names, and the kubelet deletes the old slices."""
        box = self.boxes[name]
        if box.minors:
            box.minors = {pci: (minor + 1) % len(GPUS) for pci, minor in box.minors.items()}
            box.withdrawn.clear()
            self.delete(SLICES, name)
            for pod in (pod for pod in box.pods if pod.path in self.store[CLAIMS]):
                (result,) = self.store[CLAIMS][pod.path]["status"]["allocation"]["devices"]["results"]
                pod.gpu = next(pci for pci, minor in box.minors.items() if minor == dra.minor_of(result["device"]))
        super().reboot(name, how)

    def start_device_plugin(self, name):
        box = self.boxes[name]
        if not box.minors:
            return super().start_device_plugin(name)
        box.device_plugin = True
        box.withdrawn.clear()
        labels = {"nvidia-dra-driver-gpu-component": "kubelet-plugin"}
        box.pods.append(
            Pod(f"plugin-{next(self.versions)}", None, created=self.now, owner="DaemonSet/plugin", labels=labels)
        )
        return None

    def move(self, name):
        super().move(name)
        if self.boxes[name].minors and name in self.store[NODES]:
            self.publish(name)

    def tainted_devices(self, name):
        selectors = (rule["spec"]["deviceSelector"] for rule in self.store[RULES].values())
        return sorted(selector["device"] for selector in selectors if selector["pool"] == name)

    def tainted(self, name):
        """The addresses of the cards that a rule matches now."""
        devices = set(self.tainted_devices(name))
        return [pci for pci in self.boxes[name].minors or () if devices & set(self.device_names(name, pci))]

    def open_to_claims(self, name):
        """The addresses of the cards that the scheduler would give to a new claim, in use or not."""
        spec, devices = self.node(name).get("spec", {}), set(self.tainted_devices(name))
        if spec.get("unschedulable") or spec.get("taints") or name not in self.store[SLICES]:
            return []
        offered = {each["name"] for each in self.store[SLICES][name]["spec"]["devices"] if not each["taints"]}
        return [pci for pci in GPUS if offered & set(self.device_names(name, pci)) - devices]

    def start_with_claim(self, name, pod, *, shared=False):
        """Starts a pod on its `gpu`. A `shared` claim is one that the pod names, and that was not made for it."""
        results = [{"driver": dra.DRIVER, "pool": name, "device": self.device_names(name, pod.gpu)[0]}]
        self.create(CLAIMS, pod.path, {"spec": {}, "status": {"allocation": {"devices": {"results": results}}}})
        claim = {"resourceClaimName": pod.name}
        spec = {"containers": [{}], "resourceClaims": [claim if shared else {"resourceClaimTemplateName": "one"}]}
        pod.patch = {"spec": spec, "status": {"resourceClaimStatuses": [] if shared else [claim]}}
        self.boxes[name].pods.append(pod)
        return pod
