"""The machines of the model: their GPUs and pods, a kubelet, and an agent that keeps its side of the protocol."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.vocabulary import Feature
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, NODES, PODS
from tests.plan.api_server import ApiServer, Conflict, merge, merge_conditions, selected

GPUS = ("0000:07:00", "0000:17:00")
MONITOR = "nvidia.com/gpu.deploy.dcgm"
LABELS = {MONITOR: "true", "site": "a"}
CURES = ("RestartWorkload", "ResetGPU", "RebootNode", "Nothing")
_STRENGTH = ("RestartWorkload", "ResetGPU", "RebootNode", "External", "Nothing")
_PORT_FAULT = {"kind": "LinkError", "component": "NIC", "device": "mlx5_0", "remedy": "WaitForRecovery"}
PORT_PROBE = "port-probe"
WRONG = "wrong-result"
STARTUP = {"key": "example.com/unproven", "effect": "NoSchedule"}
_LOAD_FAULTS = {
    "WrongResult": {"kind": "Other", "code": WRONG},
    "Slow": {"kind": "Slowdown", "code": "slow-under-load", "severity": "Degraded"},
}
_API_VERSIONS = {"Job": "batch/v1", "NodeSet": "slinky.slurm.net/v1beta1"}


def node_of_job(job):
    """The one node that a check Job's pod can run on."""
    affinity = job["spec"]["template"]["spec"]["affinity"]["nodeAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return term["matchFields"][0]["values"][0]


def pod_uid(request):
    """The UID of the pod that a write is meant for."""
    options = request.body.get("deleteOptions", request.body)
    return (options.get("preconditions") or request.body["metadata"])["uid"]


@dataclass
class Pod:
    name: str
    gpu: str | None
    protected: bool = False
    unkillable: bool = False
    dies_at: datetime | None = None
    created: datetime = datetime(2019, 1, 1, tzinfo=UTC)
    annotation: str | None = None
    owner: str | None = "Deployment/app"
    labels: dict = field(default_factory=dict)
    grace: timedelta | None = None
    """If set, the pod uses all of it."""
    namespace: str = "team"
    doing: str = "working"
    """Or waiting, which spins its GPU; or sleeping, saving, polling, barrier or joining, which leave it idle."""
    changed_at: datetime | None = None
    """When it began to do that."""
    index: int | None = None
    annotations: dict = field(default_factory=dict)
    worked_at: datetime | None = None
    """When it stopped working."""
    failed_at: datetime | None = None
    conditions: list = field(default_factory=list)
    placed: bool = True
    """Whether the agent can tell which GPU it is on."""
    patch: dict = field(default_factory=dict)
    """Merged into its body."""

    @property
    def path(self):
        return f"{self.namespace}/{self.name}"

    def uid(self, node):
        return f"{node}-{self.namespace}-{self.name}"

    def body(self, node):
        meta = {
            "namespace": self.namespace,
            "name": self.name,
            "uid": self.uid(node),
            "creationTimestamp": timestamp(self.created),
            "labels": dict(self.labels),
        }
        if self.owner:
            kind, name = self.owner.split("/")
            owner = {"apiVersion": _API_VERSIONS.get(kind, "apps/v1"), "kind": kind, "name": name, "controller": True}
            meta["ownerReferences"] = [{**owner, "uid": f"{self.namespace}-{name}"}]
        meta["annotations"] = self.annotations | ({keys.STUCK_AFTER: self.annotation} if self.annotation else {})
        if self.index is not None:
            meta["annotations"]["batch.kubernetes.io/job-completion-index"] = str(self.index)
        if self.dies_at:
            meta["deletionTimestamp"] = timestamp(self.dies_at)
        container = {"resources": {"limits": {"nvidia.com/gpu": "1"} if self.gpu else {}}}
        status = {"phase": "Running", "conditions": self.conditions}
        if self.failed_at:
            ended = {"state": {"terminated": {"finishedAt": timestamp(self.failed_at)}}}
            status |= {"phase": "Failed", "containerStatuses": [ended]}
        return merge(
            {"metadata": meta, "spec": {"nodeName": node, "containers": [container]}, "status": status}, self.patch
        )


@dataclass
class Box:
    boot: str = "boot-0"
    agent_alive: bool = True
    broken: dict = field(default_factory=dict)
    """GPU to what cures it."""
    pods: list = field(default_factory=list)
    running: dict | None = None
    ran: list = field(default_factory=list)
    """(when, order) of each reset and reboot."""
    cordoned_by_person: bool = False
    readings: dict = field(default_factory=dict)
    """More fields of each GPU's entry, by address. None for a GPU that is gone."""
    port_down: str | None = None
    """The severity, while its RDMA port is down. No step cures that."""
    device_plugin: bool = False
    """Whether a DaemonSet keeps a device plugin running here."""
    serial: str = ""
    """Tells a replacement's GPUs from those of the machine that had its name."""
    under_load: str = "Passed"
    """What a load test finds: Passed, WrongResult, Slow, Failed or Inconclusive."""
    testing: dict | None = None
    """The Verify order whose load test is running."""
    tested: list = field(default_factory=list)
    """When each load test began."""
    last_test: dict | None = None
    features: tuple = (Feature.ACTIVITY.value,)
    minors: dict | None = None
    """By address, if DRA serves the GPUs."""
    mig: dict = field(default_factory=dict)
    """How many MIG devices DRA has of a GPU, by address."""
    withdrawn: set = field(default_factory=set)
    """The GPUs that the DRA driver has tainted."""

    def can_see_ranks(self):
        self.features += (Feature.STALLS.value,)

    def can_test(self):
        self.features += (Feature.LOAD_TEST.value, Feature.VERIFY_BY_CHECK.value)


class Machines(ApiServer):
    """An API server with nodes. Their pods are kept in `boxes`, where a test changes them directly."""

    def __init__(self, nodes):
        super().__init__()
        self.boxes = {f"n{index}": Box() for index in range(nodes)}
        self.on_run = self.on_evict = self.on_test = lambda *_: None
        self.unbound = []
        """Pods that wait for a node."""
        self.pending = {}
        """The same for jobs' pods, by namespace and the node that each waits for."""
        self.create(NODES, "cpu", {})
        for name in self.boxes:
            self.register(name)

    def node(self, name):
        return self.store[NODES][name]

    # Pods, as the API server shows them.

    def listed(self, kind, namespace=None, fields="", labels=""):
        if kind != PODS:
            return super().listed(kind, namespace, fields, labels)
        if "status.phase=Pending" in fields:
            return [pod.body("") for pod in self.unbound]
        node = fields.removeprefix("spec.nodeName=")
        names = [node] if node in self.boxes else self.boxes
        bound = [pod.body(name) for name in names for pod in self.boxes[name].pods]
        pending = [pod.body("") | {"status": {"phase": "Pending"}} for pod in self.pending.values()]
        return selected(bound + pending, namespace, fields, labels)

    def serve(self, request):
        if request.kind != PODS or not request.name:
            return super().serve(request)
        path = f"{request.namespace}/{request.name}"
        pods = [(name, pod) for name, box in self.boxes.items() for pod in box.pods if pod.path == path]
        if not pods:
            raise ApiError(404, f"pods {request.name} not found")
        if request.method == "GET":
            return pods[0][1].body(pods[0][0])
        name, pod = next(((name, pod) for name, pod in pods if pod.uid(name) == pod_uid(request)), (None, None))
        if pod is None:
            raise Conflict("the UID in the precondition does not match")
        if request.method != "PATCH":
            return self._terminate(name, pod, past_budget=request.method == "DELETE")
        pod.conditions = merge_conditions(pod.conditions, request.body["status"]["conditions"])
        pod.annotations = merge(pod.annotations, request.body["metadata"].get("annotations", {}))
        return pod.body(name)

    def _terminate(self, name, pod, past_budget):
        if pod.dies_at:
            return {}
        if pod.protected and not past_budget:
            cause = {"reason": "DisruptionBudget", "message": "The disruption budget app needs 1 healthy pods"}
            raise ApiError(429, "Cannot evict pod", {"causes": [cause]})
        self.on_evict(name, pod)
        pod.dies_at = self.now + (pod.grace or timedelta(seconds=30))
        return {}

    # The hardware and the kubelet.

    def register(self, name, taints=None):
        gpus = {} if self.boxes[name].minors else {"nvidia.com/gpu": "2"}
        status = {"capacity": gpus, "allocatable": gpus, "nodeInfo": {"bootID": self.boxes[name].boot}}
        self.create(
            NODES,
            name,
            {"metadata": {"labels": LABELS}, "spec": {"taints": taints} if taints else {}, "status": status},
        )
        self.report(name)

    def fault(self, name, gpu=GPUS[0], cure="ResetGPU", **fields):
        """With no cure, the GPU is well and the fault is noise."""
        if cure:
            self.boxes[name].broken[gpu] = cure
        stuck = {"kind": "StuckUtilization", "remedy": "RestartWorkload", "source": "Probe"} if cure == CURES[0] else {}
        fault = {"kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "source": "KernelLog", **stuck}
        fault |= {"pci": gpu, "bootID": self.boxes[name].boot, "firstSeen": timestamp(self.now), **fields}
        fault = {key: value for key, value in fault.items() if value is not None}
        fault.setdefault("id", f"{gpu}/{fault['kind']}")
        if all(other["id"] != fault["id"] for other in self.faults(name)):
            self.report(name, faults=[*self.faults(name), fault])

    def set_port(self, name, severity):
        """Takes the node's RDMA port down, or with None brings it back. A probe of the site's reports that."""
        self.boxes[name].port_down = severity
        if severity:
            self.fault(name, None, None, **_PORT_FAULT, id="port", severity=severity, source=PORT_PROBE)
        else:
            self.report(name, faults=[fault for fault in self.faults(name) if fault["source"] != PORT_PROBE])

    def _cure(self, name, how, gpus):
        box, strength = self.boxes[name], _STRENGTH.index(how)
        box.broken = {g: cure for g, cure in box.broken.items() if g not in gpus or _STRENGTH.index(cure) > strength}

    def reboot(self, name, how="RebootNode"):
        box = self.boxes[name]
        box.boot, box.running, box.testing = f"{next(self.versions)}-boot", None, None
        box.pods = [pod for pod in box.pods if not pod.dies_at]
        self._cure(name, how, GPUS)
        if name in self.store[NODES]:
            self.patch(NODES, name, {"status": {"nodeInfo": {"bootID": box.boot}}})
        self.report(name, faults=[{**f, "bootID": box.boot} for f in self.faults(name) if f.get("code") == WRONG])
        self.set_port(name, box.port_down)

    def kubelet(self, name):
        box = self.boxes[name]
        for pod in [pod for pod in box.pods if pod.dies_at and not (pod.unkillable and pod.gpu in box.broken)]:
            if pod.grace and pod.dies_at + timedelta(seconds=2) > self.now:
                continue
            box.pods.remove(pod)
            self._cure(name, "RestartWorkload", [pod.gpu])

    # The agent.

    def report(self, name, **status):
        box = self.boxes[name]
        if name not in self.store[HEALTHS]:
            self.create(HEALTHS, name, {})
        running = [pod for pod in box.pods if pod.placed and not pod.failed_at]
        gpus = [
            {"pci": pci, "uuid": name + box.serial + pci, "pods": [pod.path for pod in running if pod.gpu == pci]}
            | ({"loadTest": box.last_test} if box.last_test else {})
            | ({"minor": box.minors[pci]} if box.minors else {})
            | box.readings.get(pci, {})
            for pci in GPUS
            if box.readings.get(pci, {}) is not None
        ]
        agent = {"actions": ["ResetGPU", "RebootNode", "Verify"], "features": list(box.features)}
        self.patch(HEALTHS, name, {"status": {"bootID": box.boot, "gpus": gpus, "agent": agent, **status}})

    def faults(self, name):
        return self.store[HEALTHS].get(name, {}).get("status", {}).get("faults", [])

    def _lasting_faults(self, name, spec):
        """A probe's fault lasts while the GPU is broken, and any other until a fence names it."""
        resolved = [(fault["id"], fault["firstSeen"]) for fault in spec.get("fence", {}).get("faults", [])]

        def lasts(fault):
            if fault["source"] == "Probe" and not (fault.get("needsLoad") or fault.get("check") == "load-test"):
                return fault.get("pci") in self.boxes[name].broken
            return fault["source"] == PORT_PROBE or (fault["id"], fault["firstSeen"]) not in resolved

        return list(filter(lasts, self.faults(name)))

    def agent(self, name):
        """One move: it reports, and takes its order one step further."""
        box = self.boxes[name]
        if not box.agent_alive:
            return
        spec = self.store[HEALTHS].get(name, {}).get("spec", {})
        self.report(name, faults=self._lasting_faults(name, spec))
        answered = self.store[HEALTHS][name]["status"].get("order", {}).get("id")
        if box.testing and box.testing["id"] != spec.get("order", {}).get("id"):
            box.testing = None
        if box.testing:
            self._end_test(name, box.testing)
        elif box.running:
            self._finish(name, box.running)
        elif "order" in spec and spec["order"]["id"] != answered:
            self._begin(name, spec["order"])

    def _answer(self, name, order, state, reason=None, **status):
        result = {key: order[key] for key in ("id", "action", "bootID")} | {"message": reason or ""}
        self.report(name, order={**result, "time": timestamp(self.now), "state": state, "reason": reason}, **status)

    def _begin(self, name, order):
        box, gpus = self.boxes[name], order.get("gpus") or GPUS
        expired = "expires" in order and datetime.fromisoformat(order["expires"]) <= self.now
        if order["bootID"] != box.boot or expired:
            self._answer(name, order, "Inconclusive", "NotBegun")
        elif "load" in order and not box.broken:
            self.on_test(name, order)
            box.testing = order
            box.tested.append(self.now)
        elif order["action"] == "Verify":
            self._cure(name, "RestartWorkload", [gpu for gpu in gpus if all(pod.gpu != gpu for pod in box.pods)])
            self._answer(name, order, "Failed" if box.broken.keys() & set(gpus) else "Succeeded")
        else:
            self.on_run(name, order)
            box.running = order
            box.ran.append((self.now, order))
            self._answer(name, order, "Started")

    def _end_test(self, name, order):
        box = self.boxes[name]
        box.testing, outcome = None, box.under_load
        if any(pod.gpu for pod in box.pods):
            self._answer(name, order, "Inconclusive", "WorkloadPresent")
            return
        box.last_test = {"outcome": outcome, "time": timestamp(self.now)}
        if outcome in _LOAD_FAULTS:
            self.fault(name, cure=None, **_LOAD_FAULTS[outcome], remedy="Quarantine", source="Probe", check="load-test")
        elif outcome == "Passed":
            self.report(name, faults=[fault for fault in self.faults(name) if fault["kind"] != "Slowdown"])
        if any(fault.get("code") == WRONG for fault in self.faults(name)):
            outcome = "WrongResult"
        state = {"Passed": "Succeeded", "Inconclusive": "Inconclusive"}.get(outcome, "Failed")
        self._answer(name, order, state, "LoadTest" if state == "Inconclusive" else None)

    def _finish(self, name, order):
        gpus = order.get("gpus") or GPUS
        if order["action"] == "RebootNode":
            self.reboot(name)
        else:
            self.boxes[name].running = None
            self._cure(name, "ResetGPU", gpus)
        self._answer(name, order, "Succeeded", faults=[f for f in self.faults(name) if f.get("pci") not in gpus])
