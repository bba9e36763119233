"""Stands in for one node's kubelet. Pods run nothing, except the agent's, the chart's hooks and network tests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from gpumend.api import keys
from gpumend.api.base import Json, timestamp
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import NODES, PODS
from gpumend.sandbox import hooks
from gpumend.sandbox.dra import DraDriver
from gpumend.sandbox.hardware import Cure, Machine, Tenant

log = logging.getLogger(__name__)

GPU = "nvidia.com/gpu"
PLUGIN_LABEL = "sandbox.gpumend.dev/device-plugin"
"""On a pod that makes the node's GPUs allocatable, and keeps them open, while it runs."""
EXIT_CODE = "sandbox.gpumend.dev/exit-code"
"""Pod annotation: the pod ends at once with this code."""
IGNORES_SIGTERM = "sandbox.gpumend.dev/ignores-sigterm"
"""Pod annotation: the pod uses its whole grace period."""
MIG_MANAGER_LABEL = "sandbox.gpumend.dev/mig-manager"
"""On a pod that creates the instances of every GPU with MIG on when it starts."""
Program = Callable[[Machine, Json], Awaitable[tuple[int, str]]]
"""Runs a pod on a machine, and gives its exit code and termination message."""
KILLED = 137
_REJECTED = {
    "phase": "Failed",
    "reason": "UnexpectedAdmissionError",
    "message": "Pod was rejected: Allocate failed due to rpc error: desc = simulated, which is unexpected",
}


def _label(pod: Json, key: str) -> str:
    return str((pod["metadata"].get("labels") or {}).get(key, ""))


def _is_agent(pod: Json) -> bool:
    return (_label(pod, keys.APP_LABEL), _label(pod, keys.COMPONENT_LABEL)) == (keys.APP_NAME, "agent")


def _is_hook(pod: Json) -> bool:
    ours = (pod["metadata"]["namespace"], _label(pod, keys.APP_LABEL)) == (keys.DEFAULT_NAMESPACE, keys.APP_NAME)
    return ours and _label(pod, keys.COMPONENT_LABEL) in hooks.COMMANDS


class Kubelet:
    def __init__(
        self,
        api: Api,
        name: str,
        machine: Machine,
        labels: dict[str, str],
        run_agent: Callable[["Kubelet", Json], Coroutine[Any, Any, None]] | None,
    ) -> None:
        self._api, self._labels, self._run_agent = api, labels, run_agent
        self._changed = asyncio.Event()
        self._advertised: Json | None = None
        self._shutdown: Cure | None = None
        self._agent: asyncio.Task[None] | None = None
        self._agent_pod = ""
        self._exits: dict[str, tuple[int, str]] = {}
        """By UID, the exit code and the termination message."""
        self._programs: dict[str, asyncio.Task[None]] = {}
        self.network_test: Program | None = None
        """Runs in each pod of a network test."""
        self.hook: Program | None = None
        """Runs in each pod of one of the chart's hooks."""
        self.name, self.machine = name, machine
        self.pods: dict[str, Json] = {}
        self.driver = DraDriver(api, name, machine) if machine.dra else None
        self._slices_are_stale = False
        self.agent_enabled = True
        self.reboot_seconds = 1.0
        machine.on_reboot = self.reboot
        machine.on_change = self._changed.set

    def _status(self, allocatable_gpus: int) -> Json:
        capacity = {"cpu": "64", "memory": "512Gi", "pods": "110"}
        gpus = 0 if self.driver else sum(not gpu.vfio for gpu in self.machine.gpus)
        return {
            "capacity": capacity | ({GPU: str(gpus)} if gpus else {}),
            "allocatable": capacity | ({GPU: str(allocatable_gpus)} if gpus else {}),
            "nodeInfo": {"bootID": self.machine.boot_id(), "kubeletVersion": "simulated", "kernelVersion": "simulated"},
        }

    async def register(self, taints: Sequence[Json] = ()) -> None:
        labels = {"kubernetes.io/hostname": self.name, "kubernetes.io/os": "linux", **self._labels}
        ready = {"type": "Ready", "status": "True", "reason": "Simulated"}
        status = {**self._status(0), "conditions": [ready]}
        meta = {"name": self.name, "labels": labels}
        await self._api.create(NODES, {"metadata": meta, "spec": {"taints": list(taints)}, "status": status})
        self._advertised = self._status(0)
        self._changed.set()

    def see(self, uid: str, pod: Json | None) -> None:
        if pod:
            self.pods[uid] = pod
        else:
            self.pods.pop(uid, None)
        self._changed.set()

    def reboot(self, cure: Cure = Cure.REBOOT) -> None:
        self._shutdown = cure
        self._changed.set()

    def crash(self, name: str, exit_code: int = 1) -> None:
        """Ends the program in the pod with this name, so that the pod ends as Failed."""
        self._exits |= {uid: (exit_code, "") for uid, pod in self.pods.items() if pod["metadata"]["name"] == name}
        self._changed.set()

    def kill_agent(self, *, restart: bool = True) -> None:
        self.agent_enabled = restart
        if self._agent:
            self._agent.cancel()
        self._changed.set()

    async def _stop_agent(self) -> None:
        if self._agent:
            self._agent.cancel()
            await asyncio.wait([self._agent])
            if not self._agent.cancelled() and (error := self._agent.exception()):
                log.error("the agent on %s crashed", self.name, exc_info=error)
        self._agent, self.machine.handle_open = None, False

    async def run(self) -> None:
        try:
            while True:
                await self._changed.wait()
                self._changed.clear()
                if self._shutdown:
                    await self._stop_agent()
                    await asyncio.sleep(self.reboot_seconds)
                    self.machine.boot(self._shutdown)
                    self._shutdown, self._slices_are_stale = None, True
                try:
                    await self._sync()
                except ApiError as error:
                    log.debug("%s: %s", self.name, error)
                    await asyncio.sleep(0.2)
                    self._changed.set()
        finally:
            for program in self._programs.values():
                program.cancel()
            await self._stop_agent()

    async def _sync(self) -> None:
        machine = self.machine
        if self.driver and self._slices_are_stale:
            await self.driver.wipe()
            await self._advertise()
            await asyncio.sleep(self.reboot_seconds)  # Its pod starts well after the kubelet.
            self._slices_are_stale = False
        for uid in [uid for uid, tenant in machine.tenants.items() if tenant.uid and uid not in self.pods]:
            machine.remove_tenant(uid)
        for uid in self._programs.keys() - machine.tenants.keys():
            self._programs.pop(uid).cancel()
        for uid, pod in list(self.pods.items()):
            if "deletionTimestamp" in pod["metadata"]:
                await self._kill(uid, pod)
            elif uid in self._exits:
                await self._end(uid, pod, *self._exits[uid])
            elif pod["status"]["phase"] in ("Pending", "Running"):
                await self._start(uid, pod)
        await self._advertise()
        if self.driver and self._plugin_runs():
            await self.driver.publish()
        await self._supervise_agent()

    def _plugin_runs(self) -> bool:
        return any(tenant.holds_gpus for tenant in self.machine.tenants.values())

    def _needs_driver(self, pod: Json) -> bool:
        """Whether the pod can neither start nor end, because nothing would prepare its claims or take them back."""
        return self.driver is not None and "resourceClaims" in pod["spec"] and not self._plugin_runs()

    async def _advertise(self) -> None:
        machine = self.machine
        usable = (gpu for gpu in machine.gpus if not gpu.vfio and (gpu.mig_layout or not gpu.mig_enabled))
        wanted = self._status(sum(gpu.pci not in machine.withdrawn for gpu in usable) if self._plugin_runs() else 0)
        if wanted != self._advertised:
            await _unless_gone(self._api.patch(NODES, self.name, {"status": wanted}, subresource="status"))
            self._advertised = wanted

    async def _supervise_agent(self) -> None:
        pod = next((pod for uid, pod in self.pods.items() if _is_agent(pod) and uid in self.machine.tenants), None)
        uid = pod["metadata"]["uid"] if pod and self.agent_enabled else ""
        if self._agent and (self._agent.done() or uid != self._agent_pod):
            await self._stop_agent()
        if pod and uid and self._run_agent and not self._agent:
            self._agent, self._agent_pod = asyncio.create_task(self._run_agent(self, pod)), uid
            self._agent.add_done_callback(lambda _: asyncio.get_running_loop().call_later(0.2, self._changed.set))

    async def _start(self, uid: str, pod: Json) -> None:
        meta, machine = pod["metadata"], self.machine
        exit_code = (meta.get("annotations") or {}).get(EXIT_CODE)
        if exit_code is None and uid not in machine.tenants:
            asked = sum(
                int((c.get("resources") or {}).get("limits", {}).get(GPU, 0)) for c in pod["spec"]["containers"]
            )
            taken = {pci for tenant in machine.tenants.values() for pci in tenant.gpus}
            free = [gpu.pci for gpu in machine.gpus if gpu.pci not in taken | machine.withdrawn and not gpu.vfio]
            if asked and machine.rejects_pods and pod["status"]["phase"] == "Pending":
                await self._write_status(pod, _REJECTED)
                return
            if asked > len(free) or self._needs_driver(pod):
                return
            gpus = await self.driver.prepare(pod) if self.driver else tuple(free[:asked])
            daemon = any(owner["kind"] == "DaemonSet" for owner in meta.get("ownerReferences") or [])
            path = f"{meta['namespace']}/{meta['name']}"
            machine.tenants[uid] = Tenant(path, uid, gpus, daemon, bool(_label(pod, PLUGIN_LABEL)))
            self._started(pod)
        if pod["status"]["phase"] == "Pending":
            await self._report(pod, None if exit_code is None else int(exit_code))

    async def _run_program(self, program: Program, pod: Json) -> None:
        self._exits[pod["metadata"]["uid"]] = await program(self.machine, pod)
        self._changed.set()

    def _started(self, pod: Json) -> None:
        program = self.network_test if _label(pod, keys.NETWORK_TEST) else self.hook if _is_hook(pod) else None
        if program:
            self._programs[pod["metadata"]["uid"]] = asyncio.create_task(self._run_program(program, pod))
        if _label(pod, PLUGIN_LABEL):
            self.machine.withdrawn.clear()
            self.machine.rejects_pods = False
            if self.driver:
                self.driver.start()
                self._changed.set()  # Pods may have waited for it.
        if _label(pod, MIG_MANAGER_LABEL):
            for gpu in self.machine.gpus:
                gpu.mig_layout = gpu.mig_enabled

    async def _report(self, pod: Json, exit_code: int | None, message: str = "") -> None:
        """Writes the pod's status: running, or ended with this code."""
        now = timestamp(datetime.now(UTC).replace(microsecond=0))
        running = exit_code is None
        state = (
            {"running": {"startedAt": now}} if running else {"terminated": {"exitCode": exit_code, "message": message}}
        )
        container = {"ready": running, "restartCount": 0, "imageID": "", "state": state}
        status = {
            "phase": "Running" if running else "Succeeded" if exit_code == 0 else "Failed",
            "conditions": [{"type": "Ready", "status": str(running), "lastTransitionTime": now}],
            "containerStatuses": [
                {"name": c["name"], "image": c["image"], **container} for c in pod["spec"]["containers"]
            ],
        }
        await self._write_status(
            pod, status | {"podIP": self.machine.address, "podIPs": [{"ip": self.machine.address}]}
        )

    async def _write_status(self, pod: Json, status: Json) -> None:
        meta, started = pod["metadata"], timestamp(self.machine.now().replace(microsecond=0))
        status = {"startTime": pod["status"].get("startTime", started), **status}
        # A strategic merge keeps the conditions that others have set, such as DisruptionTarget.
        patch = {"metadata": {"uid": meta["uid"]}, "status": status}
        where = PODS.within(meta["namespace"])
        await _unless_gone(self._api.patch(where, meta["name"], patch, subresource="status", kind="strategic"))
        pod["status"]["phase"] = status["phase"]

    async def _end(self, uid: str, pod: Json, exit_code: int, message: str = "") -> None:
        self.machine.remove_tenant(uid)
        if pod["status"]["phase"] in ("Pending", "Running"):
            await self._report(pod, exit_code, message)
        self._exits.pop(uid, None)

    async def _kill(self, uid: str, pod: Json) -> None:
        meta, machine, tenant = pod["metadata"], self.machine, self.machine.tenants.get(uid)
        if tenant and any(gpu.traps_processes and gpu.pci in tenant.gpus for gpu in machine.gpus):
            machine.tenants[uid] = replace(tenant, killed=True)
            return
        if tenant and self._needs_driver(pod):
            return
        grace_left = (datetime.fromisoformat(meta["deletionTimestamp"]) - datetime.now(UTC)).total_seconds()
        if tenant and IGNORES_SIGTERM in (meta.get("annotations") or {}) and grace_left > 0:
            asyncio.get_running_loop().call_later(grace_left, self._changed.set)
            return
        if meta.get("finalizers"):  # A Job's controller waits for the final phase before it lets the pod go.
            await self._end(uid, pod, KILLED)
        machine.remove_tenant(uid)
        if meta.get("deletionGracePeriodSeconds"):
            where = PODS.within(meta["namespace"])
            await _unless_gone(self._api.delete(where, meta["name"], uid=uid, gracePeriodSeconds=0))
            meta["deletionGracePeriodSeconds"] = 0


async def _unless_gone(call: Awaitable[object]) -> None:
    try:
        await call
    except ApiError as error:
        if not error.stale and error.status != 422:  # 422: another pod has taken its name.
            raise
