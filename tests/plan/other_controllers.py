"""The controllers that gpumend hands work to: an external remediator, an autoscaler, Jobs and DaemonSets."""

from datetime import timedelta

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, JOBS, NODES, Collection
from tests.plan.machines import Box, Machines, Pod, node_of_job

POWER_CYCLES = Collection("power.example/v1", "powercycles")
TEMPLATES = Collection("power.example/v1", "powercycletemplates")
TEMPLATE = {"apiVersion": TEMPLATES.api_version, "kind": "PowerCycleTemplate", "namespace": "power", "name": "rack"}
CHECK_JOB = {"template": {"spec": {"containers": [{"name": "check", "image": "check"}]}}}
PLUGIN = "DaemonSet/plugin"


class OtherControllers(Machines):
    def __init__(self, nodes):
        super().__init__(nodes)
        self.create(TEMPLATES, "power/rack", {"spec": {"template": {"spec": {}}}})
        self.autoscaler = False
        """Whether a new machine takes the place of a Node that was deleted."""

    def serve(self, request):
        if request.kind.plural:
            return super().serve(request)
        kinds = {"PowerCycle": POWER_CYCLES, "PowerCycleTemplate": TEMPLATES}
        served = {kind: where for kind, where in kinds.items() if where.api_version == request.kind.api_version}
        return {"resources": [{"kind": kind, "name": where.plural} for kind, where in served.items()]}

    def move(self, name):
        """One move of everything but the operator that acts on this node."""
        if self.autoscaler and name not in self.store[NODES]:
            self.replace_machine(name)
        self.kubelet(name)
        self.agent(name)
        self.remediator(name)
        self.check_jobs(name)
        self.daemon_set(name)

    def replace_machine(self, name):
        serial = str(next(self.versions))
        self.boxes[name] = Box(boot=f"{serial}-boot", serial=serial)
        self.delete(HEALTHS, name)
        self.register(name)

    def register_again(self, name, after=timedelta(0), meanwhile=lambda: None):
        """The same machine's Node is deleted and comes back. Its GpuHealth goes with it, and the agent starts anew."""
        box, taints = self.boxes[name], self.node(name).get("spec", {}).get("taints", [])
        probes = [fault for fault in self.faults(name) if fault["source"] != "Probe" or fault.get("pci") in box.broken]
        self.delete(NODES, name)
        self.delete(HEALTHS, name)
        box.cordoned_by_person, box.testing = False, None
        meanwhile()
        self.now += after
        meanwhile()
        self.register(name, [taint for taint in taints if taint["key"] != keys.TAINT])
        self.report(name, faults=probes)

    def remediator(self, name):
        """Cycles the node's power, which cures a fault whose cure is External."""
        request = self.store[POWER_CYCLES].get(f"power/{name}")
        if request and "status" not in request and name in self.store[NODES]:
            self.reboot(name, "External")
            done = {"type": "Succeeded", "status": "True"}
            self.patch(POWER_CYCLES, f"power/{name}", {"status": {"conditions": [done]}})

    def check_jobs(self, name):
        """Ends the node's check Jobs. They fail if a GPU is broken."""
        for job in self.listed(JOBS, labels=keys.REMEDIATION):
            if (
                "status" not in job
                and "affinity" in job["spec"].get("template", {}).get("spec", {})
                and node_of_job(job) == name
            ):
                end = {"type": "Failed" if self.boxes[name].broken else "Complete", "status": "True"}
                conditions = [{**end, "lastTransitionTime": timestamp(self.now)}]
                self.patch(JOBS, job["metadata"]["name"], {"status": {"conditions": conditions}})

    def start_device_plugin(self, name):
        """A new device plugin offers every GPU."""
        box, labels = self.boxes[name], {"name": "nvidia-device-plugin-ds"}
        box.device_plugin = True
        box.pods.append(Pod(f"plugin-{next(self.versions)}", None, created=self.now, owner=PLUGIN, labels=labels))
        self.patch(NODES, name, {"status": {"allocatable": self.node(name)["status"]["capacity"]}})

    def daemon_set(self, name):
        """Puts the device plugin back, unless gpumend's taint keeps it away."""
        box = self.boxes[name]
        if box.device_plugin and name in self.store[NODES] and all(pod.owner != PLUGIN for pod in box.pods):
            taints = self.node(name).get("spec", {}).get("taints", [])
            if all(taint["key"] != keys.TAINT for taint in taints):
                self.start_device_plugin(name)
