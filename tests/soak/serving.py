"""A server that hangs, and a node that rejects pods. Each has a node to itself, with another namespace's pod."""

import asyncio
from datetime import UTC, datetime

from gpumend.detect.processes.stalls import WORKED_SAMPLES
from gpumend.kube.resources import PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.kubelet import EXIT_CODE
from gpumend.sandbox.rejections import reject_pods
from tests.soak.run import LIMITS_SECONDS, NEIGHBOURS, REJECTING, SERVING, Episode, Stall

SERVER = "server-0"
REJECTED = "rejected"
"""The namespace of the pods that are sent to be rejected."""
EVERY = 40


class HungServer:
    def __init__(self, stage, labels):
        self.stage, self.labels, self.kubelets = stage, labels, []

    async def start(self):
        self.kubelets = [await self.stage.box.add_node(SERVER, Machine(), self.labels)]
        for namespace in (NEIGHBOURS, SERVING):
            await self.stage.run_one_pod_on_each(self.kubelets, namespace)

    async def run(self):
        async for _ in self.stage.rounds(EVERY):
            await self._hang()

    async def _hang(self):
        stage, machine = self.stage, self.kubelets[0].machine
        (pod,) = await stage.until_one_pod_on_each(self.kubelets, SERVING)
        await asyncio.sleep((WORKED_SAMPLES + 2) * stage.box.intervals.probe)
        began = await stage.history.version()
        stage.kinds["hung server"] += 1
        machine.hang_server([gpu.pci for gpu in machine.gpus].index(pod.gpus[0]))
        try:
            await stage.until(f"{pod.path} is restarted", lambda: pod.uid not in machine.tenants, [SERVER])
            await stage.until("the server's incident has closed", lambda: not stage.has_open_incident(SERVER))
        finally:
            ended = await stage.history.version()
            stage.stalls.append(Stall(SERVER, "hung server", True, [SERVER], {pod.uid}, SERVER, began, ended))


class RejectingNode:
    def __init__(self, stage, labels):
        self.stage, self.labels, self.kubelets = stage, labels, []

    async def start(self):
        await self.stage.box.add_namespace(REJECTED)
        self.kubelets = [await self.stage.box.add_node(REJECTING, Machine(), self.labels)]
        await self.stage.run_one_pod_on_each(self.kubelets, NEIGHBOURS)

    async def run(self):
        async for number in self.stage.rounds(EVERY):
            await self._reject()
            if number % 2:  # Until its records have expired, so that the device plugin is restarted again.
                await self.stage.pause(LIMITS_SECONDS + 10)

    async def _reject(self):
        """A restart of the device plugin cures it. When that was tried before, a person has to."""
        stage, history, machine = self.stage, self.stage.history, self.kubelets[0].machine

        def asks_for_person():
            return any(wait.get("reason") == "RejectsPods" for wait in history.waits(REJECTING))

        await asyncio.sleep(2)  # A rejection in the second of the last return is taken for an old one.
        stage.kinds["rejects pods"] += 1
        stage.episodes.append(episode := Episode(REJECTING, "rejects pods", datetime.now(UTC)))
        await reject_pods(stage.box, REJECTING, REJECTED)
        what = f"{REJECTING} has a new device plugin, or asks for a person"
        await stage.until(what, lambda: not machine.rejects_pods or asks_for_person(), [REJECTING])
        if machine.rejects_pods:
            machine.rejects_pods = False
            await stage.release(*history.open_records(REJECTING))
        await stage.until_in_service([REJECTING])
        episode.ended = datetime.now(UTC)
        # As on any node in use, a pod then runs. Else the rejections would outlast the soak's short-lived records.
        await stage.box.api.request("DELETE", PODS.within(REJECTED).path())
        meta = {"generateName": "runs-", "annotations": {EXIT_CODE: "0"}}
        pod = manifests.pod_spec(1, nodeName=REJECTING, restartPolicy="Never")
        await stage.box.api.create(PODS.within(REJECTED), {"metadata": meta, "spec": pod})
