"""The whole sandbox: a real control plane, the chart, the real operator and agents, and simulated nodes."""

import asyncio
import json
import shutil
import sys
import sysconfig
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from typing import Self, TypeVar

import gpumend
from gpumend.agent.intervals import Intervals
from gpumend.agent.loop import Agent
from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.vocabulary import OrderAction
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import Credentials
from gpumend.kube.resources import DAEMON_SETS, HEALTHS, LEASES, NAMESPACES, NODES, PODS, SERVICE_ACCOUNTS
from gpumend.sandbox import manifests
from gpumend.sandbox.control_plane import ControlPlane
from gpumend.sandbox.dra import CLASSES, DEVICE_CLASS, SLICES
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.hooks import Hooks
from gpumend.sandbox.kubelet import GPU, Kubelet
from gpumend.sandbox.network_test import SimulatedProgram
from gpumend.sandbox.processes import ManagedProcess, free_port
from gpumend.sandbox.tools import SandboxError

T = TypeVar("T")

NAMESPACE = keys.DEFAULT_NAMESPACE
QUICK = Intervals(
    probe=0.25,
    usage=0.25,
    lease=10,
    stuck_after=3,
    stall_after=1.5,
    server_hung_after=2.5,
    idle_after=4,
    boot_grace=0,
    reset_grace=0,
    network_grace=0,
    port_down_after=1,
    nic_missing_after=2,
    firmware_recovery=2,
    flap_window=6,
    slowdown_window=4,
    confirm_after=1,
)
STEADY = replace(QUICK, probe=0.5, usage=0.5, lease=Intervals.lease)
"""For many nodes that run for minutes. QUICK's Leases end before the operator lists them again."""
MAY_RUN_JOBS = {"operator": {"permissions": {"checkJobs": True}}}
"""The chart's values for a network test."""
TOKEN_SECONDS = 30 * 86400


def chart() -> Path:
    """The path of the Helm chart, inside an installed wheel or else in the checkout."""
    packaged = Path(__file__).with_name("chart")
    return packaged if packaged.exists() else Path(gpumend.__file__).parents[2] / "charts" / "gpumend"


def with_policy(spec: Json) -> Json:
    """The chart's values for a sandbox whose default policy belongs to Helm, as it does in a cluster."""
    return {**MAY_RUN_JOBS, "policy": {"create": True, "spec": spec}}


async def until(what: str, poll: Callable[[], Awaitable[T | None]], seconds: float = 120) -> T:
    """Polls `poll` until it gives a true value, and returns that."""
    try:
        async with asyncio.timeout(seconds):
            while True:
                began = time.monotonic()
                if found := await poll():
                    return found
                # Many of these run at once, and must not be what keeps the API server busy.
                await asyncio.sleep(min(0.1 + 5 * (time.monotonic() - began), 1))
    except TimeoutError:
        raise SandboxError(f"gave up waiting for {what}") from None


class Sandbox:
    """A throwaway cluster with gpumend installed."""

    def __init__(self, values: Json | None = None, *, intervals: Intervals = QUICK, dra: bool = False) -> None:
        """With `dra`, it can take machines whose GPUs DRA serves, and the operator may taint those."""
        self._dra = dra
        self.directory = Path(tempfile.mkdtemp(prefix="gpumend-sandbox-"))
        self.nodes: dict[str, Kubelet] = {}
        self.agents: dict[str, Agent] = {}
        self.metrics_ports: dict[str, int] = {}
        self.intervals = intervals
        self.agent_api: Callable[[str, Credentials], Api] = lambda _, who: Api(lambda: who, manager="gpumend-agent")
        self._values = {"policy": {"create": False}, **(values or {})}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._pod_homes: dict[str, str] = {}
        self._network_test = SimulatedProgram()

    async def __aenter__(self) -> Self:
        try:
            self.plane = ControlPlane(self.directory, dra=self._dra)
            await self.plane.start()
            self.api = Api(self.plane.credentials, manager="gpumend-sandbox", timeout=60)
            self.hooks = Hooks(self.plane, self.token)
            await self._install()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.gather(*self._tasks.values(), return_exceptions=True)
            if hasattr(self, "api"):
                await self.api.close()
        finally:
            if hasattr(self, "plane"):
                self.plane.stop()
            shutil.rmtree(self.directory, ignore_errors=True)

    async def _install(self) -> None:
        await self.add_namespace(NAMESPACE)
        arguments: tuple[str, ...] = ("install", "gpumend", str(chart()), "--namespace", NAMESPACE, "--values", "-")
        arguments += ("--set", "operator.permissions.deviceTaints=true") if self._dra else ()
        done = await asyncio.to_thread(self.plane.run, "helm", *arguments, stdin=json.dumps(self._values))
        if done.returncode:
            raise SandboxError(f"helm install failed: {done.stderr.strip()}")
        await self.add_namespace("gpu-operator")
        await self._add_plugin("device-plugin", manifests.PLUGIN_SWITCH)
        if self._dra:
            await self._add_plugin("dra-driver", manifests.DRA_SWITCH)
            await self.api.create(CLASSES, DEVICE_CLASS)
        self.plane.write_kubeconfig(self.operator_kubeconfig, await self.token("gpumend-operator"))
        self._tasks["/pods"] = asyncio.create_task(self._deliver_pods())
        await self.add_node("cpu-1", Machine(gpus=0))

    async def _add_plugin(self, name: str, switch: str) -> None:
        plugin = manifests.device_plugin(name, {switch: "true"}, {})
        # A new node's GPUs must be allocatable before it loses this taint.
        plugin["spec"]["template"]["spec"]["tolerations"] += [{"key": manifests.STARTUP_TAINT, "operator": "Exists"}]
        await self.api.create(DAEMON_SETS.within("gpu-operator"), plugin)

    @property
    def operator_kubeconfig(self) -> Path:
        return self.directory / "operator.kubeconfig"

    def search_path(self) -> str:
        """The directories of kubectl, of Helm and of the plugin."""
        tools = (str(self.plane.tools[name].parent) for name in ("kubectl", "helm"))
        return ":".join(dict.fromkeys((*tools, sysconfig.get_path("scripts"))))

    async def add_namespace(self, name: str) -> None:
        await self.api.create(NAMESPACES, {"metadata": {"name": name}})
        await until("the controller manager", lambda: self.api.get(SERVICE_ACCOUNTS.within(name), "default"))

    async def token(self, account: str, pod: Json | None = None, namespace: str = NAMESPACE) -> str:
        """Requests a service account's token. One bound to a pod names its node, which admission goes by."""
        spec: Json = {"expirationSeconds": TOKEN_SECONDS}
        if pod:
            spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}
        answer = await self.api.request(
            "POST", SERVICE_ACCOUNTS.within(namespace).path(account, "token"), {"spec": spec}
        )
        return str(answer["status"]["token"])

    def spawn_operator(
        self, name: str = "operator", *flags: str, launcher: Sequence[str] = ("-m", "gpumend")
    ) -> ManagedProcess:
        """Starts an operator with the chart's service account, and no other rights."""
        restarts = name in self.plane.processes and not self.plane.processes[name].running
        port = self.metrics_ports[name] = self.metrics_ports[name] if restarts else free_port()
        command = [sys.executable, *launcher, "operator", "--namespace", NAMESPACE, "--identity", name]
        command += ["--metrics-address", f"127.0.0.1:{port}", *flags]
        return self.plane.spawn(name, command, KUBECONFIG=str(self.operator_kubeconfig))

    async def start_operator(self, name: str = "operator", *flags: str) -> ManagedProcess:
        began = datetime.now(UTC)
        process = self.spawn_operator(name, *flags)

        async def leads() -> bool:
            if not process.running:
                raise SandboxError(f"the operator stopped:\n{process.log_tail()}")
            lease = await self.api.get(LEASES.within(NAMESPACE), keys.LEADER_LEASE)
            spec = lease["spec"] if lease else {}
            return spec.get("holderIdentity") == name and datetime.fromisoformat(spec["renewTime"]) > began

        await until("the operator", leads)
        return process

    async def _deliver_pods(self) -> None:
        async with aclosing(self.api.changes(PODS, fields="spec.nodeName!=")) as changes:
            async for batch in changes:
                for uid, pod in batch.items():
                    home = (
                        self._pod_homes.setdefault(uid, pod["spec"]["nodeName"])
                        if pod
                        else self._pod_homes.pop(uid, "")
                    )
                    if home in self.nodes:
                        self.nodes[home].see(uid, pod)

    async def _run_agent(self, kubelet: Kubelet, pod: Json) -> None:
        container = pod["spec"]["containers"][0]
        words = [*container.get("command", []), *container.get("args", [])]
        words = [part for word in words for part in word.split("=", 1)]
        allowed = frozenset(OrderAction(word) for flag, word in pairwise(words) if flag == "--allow")
        checks_off = [word for flag, word in pairwise(words) if flag == "--disable-check"]
        try:
            who = self.plane.credentials(await self.token(pod["spec"]["serviceAccountName"], pod))
        except ApiError:
            return  # The kubelet starts it again.
        async with self.agent_api(kubelet.name, who) as api:
            agent = Agent(
                api,
                kubelet.machine,
                node=kubelet.name,
                namespace=NAMESPACE,
                allowed=allowed,
                intervals=self.intervals,
                checks_off=checks_off,
            )
            self.agents[kubelet.name] = agent
            await agent.run()

    async def add_node(
        self,
        name: str,
        machine: Machine,
        labels: dict[str, str] | None = None,
        *,
        agent: bool = True,
        taints: Sequence[Json] = (),
    ) -> Kubelet:
        """Registers a simulated node, and waits until its GPUs are reported and allocatable."""
        of_gpus = manifests.DRA_NODE_LABELS if machine.dra else manifests.GPU_NODE_LABELS
        labels = {**(of_gpus if machine.gpus else {}), **(labels or {})}
        kubelet = self.nodes[name] = Kubelet(self.api, name, machine, labels, self._run_agent if agent else None)
        kubelet.network_test, kubelet.hook = self._network_test, self.hooks
        await kubelet.register(taints)
        self._tasks[name] = asyncio.create_task(kubelet.run())

        async def up() -> bool:
            node, health = await asyncio.gather(self.api.get(NODES, name), self.api.get(HEALTHS, name))
            reported = not agent or bool(health and health.get("status", {}).get("gpus"))
            if machine.dra:
                return reported and bool(await self.api.get(SLICES, name))
            return reported and bool(node) and (node or {})["status"]["allocatable"][GPU] != "0"

        if machine.gpus:
            await until(f"node {name}", up)
        return kubelet

    async def remove_node(self, name: str) -> None:
        task, kubelet = self._tasks.pop(name), self.nodes.pop(name)
        self.agents.pop(name, None)
        task.cancel()
        await asyncio.wait([task])
        await self.api.delete(NODES, name)
        if kubelet.driver:
            await kubelet.driver.wipe()
        for pod in kubelet.pods.values():
            await self.api.delete(
                PODS.within(pod["metadata"]["namespace"]), pod["metadata"]["name"], gracePeriodSeconds=0
            )
