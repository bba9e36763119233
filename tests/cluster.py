"""The sandbox for tests that are not async: it runs in a thread, so its nodes live on while a test blocks."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, datetime

from typer.testing import CliRunner

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.verdict import HEALTHY
from gpumend.cli.main import app
from gpumend.cli.options import command_first
from gpumend.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    EVENTS,
    HEALTHS,
    LEASES,
    NODES,
    PODS,
    POLICIES,
    REMEDIATIONS,
    Collection,
)
from gpumend.observe.metrics import series
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.dra import claim_gpus
from gpumend.sandbox.hardware import Machine

RULES = Collection("resource.k8s.io/v1alpha3", "devicetaintrules")
LONGEST_PAUSE = 0.4
ALL_RIGHTS = dict.fromkeys(("deletePods", "deleteNodes", "externalRemediation", "checkJobs"), True)
TEST_POLICY = {
    "mode": "Enforce",
    "budget": {"maxRepairing": "100%", "maxCordoned": "100%"},
    "timers": {"stuckAfter": "1s", "settle": "500ms", "recheck": "500ms"},
    "drain": {"retryAfter": "1s", "quietFor": "1s", "noticePeriod": "0s"},
}


def merged(base, changes):
    both = {**base, **changes}
    return {k: merged(base[k], v) if isinstance(v, dict) and k in base and k in changes else v for k, v in both.items()}


def turns(seconds):
    """Yields until the time is up, and once after that. A turn that was costly is followed by a longer pause."""
    began = time.monotonic()
    while True:
        turn = time.monotonic()
        yield
        if turn > began + seconds:
            return
        now = time.monotonic()
        time.sleep(0.05 + min(20 * (now - turn), (now - began) / 3, LONGEST_PAUSE))


def eventually(look, seconds=60):
    """The first true value."""
    for _ in turns(seconds):
        if found := look():
            return found
    raise AssertionError(f"line {look.__code__.co_firstlineno} never came true")


def stays(look, seconds=1.5):
    """Fails if `look` turns false. On a busy machine that proves nothing, so call `Cluster.reconciled` first."""
    for _ in turns(seconds):
        assert look(), f"line {look.__code__.co_firstlineno} stopped being true"


def _started(bodies):
    found = map(GpuRemediation.model_validate, bodies)
    return sorted((record for record in found if record.status.started_at), key=lambda r: r.status.started_at)


class _Blocking:
    def __init__(self, cluster):
        self._cluster = cluster

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._cluster.wait(getattr(self._cluster.sandbox.api, name)(*args, **kwargs))


class Cluster:
    def __init__(self, values=None):
        self.sandbox = Sandbox(values or {"operator": {"permissions": ALL_RIGHTS}}, dra=values is None)
        self.api = _Blocking(self)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self.wait(self.sandbox.__aenter__())
        self.plane = self.sandbox.plane
        return self

    def __exit__(self, *_):
        self.wait(self.sandbox.__aexit__())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def call(self, function, *args, **kwargs):
        """Simulated hardware may be touched only from the sandbox's own thread."""

        async def there():
            return function(*args, **kwargs)

        return self.wait(there())

    def start_operator(self, *flags):
        self.operator = self.wait(self.sandbox.start_operator("operator", *flags))

    @contextmanager
    def control_plane_down(self, *, etcd=False):
        """The controllers go down with the API server, as real ones do when they cannot renew their Leases.

        A DaemonSet controller that lived on could miss a short-lived pod of its own, and wait five minutes for it.
        """
        stores = ["etcd", "kube-apiserver"] if etcd else ["kube-apiserver"]
        for name in ("kube-controller-manager", "kube-scheduler", *reversed(stores)):
            self.plane.processes[name].kill()
        yield
        for name in stores:
            self.plane.processes[name].start()
        self.wait(self.plane.ready())
        self.plane.start_controllers()

    def kubectl(self, *arguments, stdin=None):
        return self.plane.run("kubectl", *arguments, stdin=stdin)

    def gpumend(self, *arguments, stdin="", **environment):
        """Runs a command. Unless it has a prompt to answer, in this process, which saves two seconds of imports."""
        environment = {**self.plane.environment, **environment}
        if stdin:  # CliRunner would echo the answer into standard output.
            command = [sys.executable, "-m", "gpumend", *arguments]
            return subprocess.run(command, input=stdin, env=environment, capture_output=True, text=True, timeout=120)
        only_these = {**dict.fromkeys(os.environ), **environment}
        done = CliRunner().invoke(app, command_first(list(arguments)), "", only_these, catch_exceptions=False)
        return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)

    def node(self, name):
        return NodeFacts.of(self.api.get(NODES, name))

    def health(self, name):
        return GpuHealth.model_validate(self.api.get(HEALTHS, name))

    def record_bodies(self, node):
        listed = self.api.at_least(REMEDIATIONS, f"spec.nodeName={node}")
        return [body for body in listed if body["spec"]["nodeName"] == node]

    def records(self, node):
        return _started(self.record_bodies(node))

    def record(self, node, state, index=-1, seconds=60):
        """The node's latest repair, once `state` is its phase or what it waits for."""

        async def watch():
            bodies, status = {}, None
            changes = self.sandbox.api.changes(REMEDIATIONS, fields=f"spec.nodeName={node}")
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds), aclosing(changes):
                    async for batch in changes:
                        bodies |= batch
                        records = _started(filter(None, bodies.values()))
                        status = records[index].status if len(records) > max(index, 0) else None
                        if status and state in (status.phase, status.waiting and status.waiting.reason):
                            return records[index]
            raise AssertionError(f"{node} never reached {state}: {status and status.wire()}")

        return self.wait(watch())

    def reconciled(self, node):
        """Waits for proof that the operator has seen the node as it is now, and has nothing more to do to it.

        This spoils the conditions of the Node and its GpuHealth. The operator puts them right only at the end of a pass
        that does not cordon, evict or order, and only once its watches have delivered every earlier change to them.
        """
        now = timestamp(datetime.now(UTC).replace(microsecond=0))
        spoiled = {"status": "Unknown", "reason": "Spoiled", "message": "by the test", "lastTransitionTime": now}
        on_node = {"status": {"conditions": [{**spoiled, "type": keys.NODE_CONDITION}]}}
        on_health = {"status": {"conditions": [{**spoiled, "type": HEALTHY, "observedGeneration": 1}]}}
        self.api.patch(HEALTHS, node, on_health, subresource="status")
        self.api.patch(NODES, node, on_node, subresource="status", kind="strategic")
        eventually(lambda: all("Spoiled" not in str(self.api.get(kind, node)["status"]) for kind in (NODES, HEALTHS)))

    def metrics(self):
        address = f"http://127.0.0.1:{self.sandbox.metrics_ports['operator']}/metrics"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address, timeout=30) as page:
            return page.read().decode()

    def operator_acts(self):
        """Whether the operator takes itself for the leader."""
        return f"\n{series.LEADER.name} 1" in self.metrics()

    def events(self, namespace="default", name=None):
        fields = f"source={keys.APP_NAME}" + (f",involvedObject.name={name}" if name else "")
        return self.api.list(EVENTS.within(namespace), fields=fields)


class Pool:
    _numbers = itertools.count(1)

    def __init__(self, cluster):
        self.cluster, self.api = cluster, cluster.api
        self.name = self.namespace = f"t{os.getpid() % 1000}-{next(self._numbers)}"
        self.nodes = []
        cluster.wait(cluster.sandbox.add_namespace(self.namespace))

    def policy(self, **changes):
        """Creates or edits the pool's policy, and waits until the operator has it."""
        spec = merged({**TEST_POLICY, "nodeSelector": {"matchLabels": {"pool": self.name}}}, changes)
        generation = self.api.patch(POLICIES, self.name, manifests.policy(self.name, spec), kind="apply")["metadata"][
            "generation"
        ]
        eventually(lambda: self.policy_status()["observedGeneration"] >= generation)

    def policy_status(self):
        return self.api.get(POLICIES, self.name)["status"]

    def add(self, count=1, *, gpus=2, model="H100", labels=None, agent=True, dra=False):
        """The new nodes' kubelets."""
        names = [f"{self.name}-n{len(self.nodes) + index}" for index in range(count)]
        self.nodes += names
        labels = {"pool": self.name, **(labels or {})}

        async def add_all():
            return await asyncio.gather(
                *(self.cluster.sandbox.add_node(n, Machine(gpus, model, dra=dra), labels, agent=agent) for n in names)
            )

        return self.cluster.wait(add_all())

    def node(self, **options):
        return self.add(1, **options)[0]

    def deploy(self, kubelet, name, replicas=1, gpus=1, *, budget=None, annotations=None, **pod):
        """A Deployment whose pods fit only on this node."""
        spec = manifests.pod_spec(gpus, nodeSelector={"kubernetes.io/hostname": kubelet.name}, **pod)
        if kubelet.driver:
            spec = self.cluster.wait(claim_gpus(self.cluster.sandbox.api, self.namespace, spec))
        self.api.create(DEPLOYMENTS.within(self.namespace), manifests.deployment(name, replicas, spec, annotations))
        if budget:
            self.api.create(DISRUPTION_BUDGETS.within(self.namespace), manifests.disruption_budget(name, **budget))
        eventually(lambda: len(self.running(kubelet, name)) == replicas)
        if gpus and kubelet.name in self.cluster.sandbox.agents:
            self.wait_until_mapped(kubelet, name, replicas)
        return self.running(kubelet, name)

    def wait_until_mapped(self, kubelet, prefix, count=1):
        def mapped():
            paths = {path for gpu in self.cluster.health(kubelet.name).status.gpus for path in gpu.pods or []}
            return sum(path.startswith(f"{self.namespace}/{prefix}") for path in paths) == count

        eventually(mapped)

    def running(self, kubelet, prefix=""):
        pods = self.api.list(PODS.within(self.namespace), fields=f"spec.nodeName={kubelet.name},status.phase=Running")
        alive = (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"])
        return sorted(meta["name"] for meta in alive if meta["name"].startswith(prefix))

    def strike(self, kubelet, symptom, cure, gpu=0, **options):
        self.cluster.call(kubelet.machine.break_gpu, gpu, symptom, cure, **options)

    def write_fault(self, kubelet, manager="by-hand", **changes):
        """As another probe would, by server-side apply."""
        fault = {
            "id": "probe/0000:07:00/GspTimeout/119",
            "kind": "GspTimeout",
            "severity": "Critical",
            "remedy": "ResetGPU",
            "pci": "0000:07:00",
            "bootID": kubelet.machine.boot_id(),
            "firstSeen": timestamp(datetime.now(UTC)),
            **changes,
        }
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": kubelet.name}}
        if self.api.get(HEALTHS, kubelet.name) is None:
            self.api.create(HEALTHS, body)
        self.api.request(
            "PATCH",
            HEALTHS.path(kubelet.name, "status"),
            {**body, "status": {"faults": [fault]}},
            params={"fieldManager": manager},
            content_type="application/apply-patch+yaml",
        )

    def remove(self):
        for deployment in self.api.list(DEPLOYMENTS.within(self.namespace)):
            self.api.delete(DEPLOYMENTS.within(self.namespace), deployment["metadata"]["name"])
        self.api.delete(POLICIES, self.name)
        for name in self.nodes:
            self.cluster.wait(self.cluster.sandbox.remove_node(name))
            self.api.delete(HEALTHS, name)
            for record in self.cluster.record_bodies(name):
                self.api.delete(REMEDIATIONS, record["metadata"]["name"])


def steps(record):
    return [f"{step.rung} {step.outcome}" for step in record.status.steps]


def did(kubelet, what):
    return [happening for happening in kubelet.machine.history if happening.what == what]


def assert_nothing_left(cluster, kubelet):
    node = cluster.api.get(NODES, kubelet.name)
    assert node["spec"] == {}
    assert not node["metadata"].get("annotations")
    ours = {key: value for key, value in node["metadata"]["labels"].items() if "nvidia" in key or "medik8s" in key}
    assert ours == manifests.GPU_NODE_LABELS
    assert cluster.health(kubelet.name).spec.order is None


def leader(cluster):
    return cluster.api.get(LEASES.within("gpumend"), keys.LEADER_LEASE)["spec"].get("holderIdentity")
