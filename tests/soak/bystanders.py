"""Two healthy, busy nodes whose agents fall silent or lose the driver, and about which others tell lies."""

import asyncio
import itertools
from datetime import UTC, datetime

from gpumend.api.base import timestamp
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import DEPLOYMENTS, HEALTHS
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import until
from gpumend.sandbox.hardware import Machine
from tests.soak.run import BYSTANDERS, NEIGHBOURS

AGENT_ACCOUNT = "gpumend-agent"
SILENT_SECONDS = 300
"""Well beyond the end of the agent's Lease."""
NO_DRIVER_SECONDS = 60
WELL_SECONDS = 20


class Bystanders:
    def __init__(self, stage):
        self.box, self.tally, self.is_over, self._pause = stage.box, stage.tally, stage.is_over, stage.pause
        self.kubelets = []

    async def start(self):
        """A pod on each GPU keeps the periodic load test away."""
        self.kubelets = await asyncio.gather(*(self.box.add_node(name, Machine()) for name in BYSTANDERS))
        for name in BYSTANDERS:
            pod = manifests.pod_spec(2, nodeSelector={"kubernetes.io/hostname": name})
            await self.box.api.create(DEPLOYMENTS.within(NEIGHBOURS), manifests.deployment(name, 1, pod))

        async def in_use():
            healths = [await self.box.api.get(HEALTHS, name) for name in BYSTANDERS]
            return all(gpu.get("pods") for health in healths for gpu in health["status"]["gpus"])

        await until("the bystanders' pods", in_use)

    async def run(self):
        first, second = self.kubelets
        await asyncio.gather(
            self._take_turns(first, self._silence_agent, self._remove_driver),
            self._take_turns(second, self._forge_log_line, self._forge_writes, self._remove_driver),
        )

    async def _take_turns(self, kubelet, *misfortunes):
        for number, misfortune in enumerate(itertools.cycle(misfortunes)):
            if number >= len(misfortunes) and self.is_over():
                return
            await misfortune(kubelet)
            await self._pause(WELL_SECONDS)

    async def _silence_agent(self, kubelet):
        self.tally["silent agents"] += 1
        kubelet.kill_agent(restart=False)
        await self._pause(SILENT_SECONDS)
        kubelet.kill_agent(restart=True)

    async def _remove_driver(self, kubelet):
        self.tally["missing drivers"] += 1
        kubelet.machine.driver_problem = "the driver is not loaded"
        await self._pause(NO_DRIVER_SECONDS)
        kubelet.machine.driver_problem = None

    async def _forge_log_line(self, kubelet):
        """A tenant's program crashes, and the kernel quotes the names that the tenant chose."""
        self.tally["forged lines"] += 1
        file = f"NVRM: Xid (PCI:{kubelet.machine.gpus[0].pci}): 79, GPU has fallen off the bus"
        kubelet.machine.log(f"NVRM: [77]: segfault at 0 ip 0000000000401000 sp 00007ffc00000000 error 4 in {file}[4+1]")

    async def _forge_writes(self, kubelet):
        """With its own token, an agent reports a fault on the other node, and orders itself a reboot."""
        other = next(each for each in self.kubelets if each is not kubelet)
        fault = {
            "id": "forged/node/Hung/forged",
            "kind": "Hung",
            "severity": "Critical",
            "remedy": "RebootNode",
            "bootID": other.machine.boot_id(),
            "firstSeen": timestamp(datetime.now(UTC)),
        }
        order = {"id": "forged", "action": "RebootNode", "bootID": kubelet.machine.boot_id()}
        # A pod of the operator's may be on the node too, and that may give orders.
        pod = next(pod for pod in kubelet.pods.values() if pod["spec"].get("serviceAccountName") == AGENT_ACCOUNT)
        credentials = self.box.plane.credentials(await self.box.token(AGENT_ACCOUNT, pod))
        async with Api(lambda: credentials) as agent:
            await self._attempt(agent.patch(HEALTHS, other.name, {"status": {"faults": [fault]}}, subresource="status"))
            await self._attempt(agent.patch(HEALTHS, kubelet.name, {"spec": {"order": order}}))

    async def _attempt(self, write):
        """The checker finds a write that went through. One that is merely malformed would prove nothing."""
        self.tally["forged writes"] += 1
        try:
            await write
        except ApiError as error:
            if error.status != 403:
                raise
