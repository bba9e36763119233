"""A multi-node Job on nodes of its own, which hangs again and again beside another namespace's pods."""

import asyncio
from contextlib import suppress

from gpumend.kube.resources import DEPLOYMENTS, HEALTHS, INCIDENTS, JOBS
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import until
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from tests.soak.run import NEIGHBOURS, TRAINING, Stall

RANKS = 3
EVALUATION_SECONDS = 8
"""How long an evaluation goes on after its incident has opened. The policy restarts a hung job well within that."""
PATIENCE = 300


class TrainingJob:
    def __init__(self, box, pool, history):
        self.box, self.pool, self.name = box, pool, pool
        self.history, self.latest = history, history.latest
        self.deleted = set()
        """The UIDs of the pods that went with a Job which the soak deleted."""
        self.kubelets = []
        self.stalls = []

    async def start(self):
        """Each node gets one rank, and one pod of the other namespace."""
        api, names = self.box.api, [f"{self.name}-node-{rank}" for rank in range(RANKS)]
        self.kubelets = await asyncio.gather(*(self.box.add_node(n, Machine(), {"job": self.name}) for n in names))
        for node in names:
            pod = manifests.pod_spec(1, nodeSelector={"kubernetes.io/hostname": node})
            await api.create(DEPLOYMENTS.within(NEIGHBOURS), manifests.deployment(node, 1, pod))
        await until("the neighbours", lambda: self._one_pod_on_each_node(NEIGHBOURS))
        await self._create()

    async def start_anew(self):
        """Replaces the Job, once it runs again, with another."""
        ranks = await until("the ranks", lambda: self._one_pod_on_each_node(TRAINING), PATIENCE)
        self.deleted |= {rank.uid for rank in ranks}
        await self.box.api.delete(JOBS.within(TRAINING), self.name, propagationPolicy="Background")
        while any(rank.uid in kubelet.machine.tenants for rank in ranks for kubelet in self.kubelets):
            await asyncio.sleep(0.3)
        self.name = f"{self.pool}-{len(self.stalls)}"
        await self._create()

    async def _create(self):
        template = {"spec": manifests.pod_spec(1, nodeSelector={"job": self.pool}, restartPolicy="Never")}
        spec = {"parallelism": RANKS, "completions": RANKS, "completionMode": "Indexed", "template": template}
        ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        spec |= {"podFailurePolicy": {"rules": [ignored]}}
        await self.box.api.create(JOBS.within(TRAINING), {"metadata": {"name": self.name}, "spec": spec})

    async def _one_pod_on_each_node(self, namespace):
        """The namespace's pod on each node, once every agent has reported it."""
        found = []
        for kubelet in self.kubelets:
            tenants = [t for t in kubelet.machine.tenants.values() if t.path.startswith(f"{namespace}/")]
            gpus = self.latest.get((HEALTHS.plural, kubelet.name), {}).get("status", {}).get("gpus", [])
            if len(tenants) != 1 or not any(tenants[0].path in gpu.get("pods", []) for gpu in gpus):
                return None
            found += tenants
        return found

    def _has_open_incident(self):
        incidents = (body for (plural, _), body in self.latest.items() if plural == INCIDENTS.plural)
        ours = (body for body in incidents if body["spec"]["workload"]["name"] == self.name)
        return any(body.get("status", {}).get("phase") not in ("Restarted", "Ended") for body in ours)

    def _is_calm(self):
        stuck = any(gpu.symptom for kubelet in self.kubelets for gpu in kubelet.machine.gpus)
        reported = any(self.latest[HEALTHS.plural, kubelet.name]["status"].get("faults") for kubelet in self.kubelets)
        return not (stuck or reported or self._has_open_incident())

    async def stall(self, awaited, *, hung):
        """All ranks wait for one, which sleeps or else evaluates. Returns whether the job ran again in the end."""
        ranks = await until("the ranks", lambda: self._one_pod_on_each_node(TRAINING), PATIENCE)
        began = await self.history.version()
        machines = [kubelet.machine for kubelet in self.kubelets]
        indexes = [[gpu.pci for gpu in m.gpus].index(rank.gpus[0]) for m, rank in zip(machines, ranks, strict=True)]
        if hung:
            machines[awaited].idle_rank(indexes[awaited])
            # The short timers leave seconds, and not a minute, to tell its last step from an evaluation.
            await asyncio.sleep(4)
        for number in set(range(RANKS)) - {awaited}:
            machines[number].break_gpu(indexes[number], Symptom.SPIN, Cure.EVICTION)
        with suppress(TimeoutError):  # The checker will name it.
            async with asyncio.timeout(PATIENCE):
                await self._see_through(hung)
        nodes, pods = [kubelet.name for kubelet in self.kubelets], {rank.uid for rank in ranks}
        self.stalls.append(Stall(self.name, hung, nodes, pods, nodes[awaited], began, await self.history.version()))
        return self._is_calm()

    async def _see_through(self, hung):
        if not hung:
            while not self._has_open_incident():
                await asyncio.sleep(0.3)
            await asyncio.sleep(EVALUATION_SECONDS)
            for kubelet in self.kubelets:
                kubelet.machine.treat(Cure.EVICTION)
        while not self._is_calm():
            await asyncio.sleep(0.3)
