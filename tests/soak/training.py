"""A multi-node Job on nodes of its own, which stands still again and again beside another namespace's pods."""

import asyncio
from dataclasses import dataclass

from gpumend.detect.processes.stalls import WORKED_SAMPLES
from gpumend.kube.resources import HEALTHS, JOBS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from tests.soak.run import NEIGHBOURS, TRAINING, Stall

RANKS = 3
GOES_ON_SECONDS = 8
"""How long a stall that is no hang lasts after its incident has opened. A hung job is restarted well within that."""


@dataclass(frozen=True)
class Kind:
    name: str
    how: str | None
    """What the awaited rank does. None if it goes on using its GPU."""
    hung: bool = False


EVALUATION, BUSY_RANK, IDLE_JOB = Kind("evaluation", None), Kind("busy rank", "saving"), Kind("idle job", "sleeping")
HUNG_JOB, DEADLOCK = Kind("hung job", "sleeping", hung=True), Kind("deadlock", "barrier", hung=True)
LIVES = ((EVALUATION, IDLE_JOB, DEADLOCK), (BUSY_RANK, HUNG_JOB))
"""What happens to one Job. It hangs only once, because a Job's back-off doubles with each evicted pod."""


class TrainingJob:
    def __init__(self, stage, number):
        self.stage, self.box, self._first_life = stage, stage.box, number
        self.pool = self.name = f"train-{number}"
        self.nodes = [f"{self.pool}-node-{rank}" for rank in range(RANKS)]
        self.deleted = set()
        """The UIDs of the pods that went with a Job which the soak deleted."""
        self.kubelets = []

    async def start(self):
        """Each node gets one rank, and one pod of the other namespace."""
        self.kubelets = await asyncio.gather(*(self.box.add_node(n, Machine(), {"job": self.pool}) for n in self.nodes))
        await self.stage.run_one_pod_on_each(self.kubelets, NEIGHBOURS)
        await self._create()

    async def run(self):
        async for number in self.stage.rounds(0):
            if number:
                await self._start_anew(f"{self.pool}-{number}")
            for kind in LIVES[(self._first_life + number) % len(LIVES)]:
                await self._stall(kind)

    async def _start_anew(self, name):
        """Replaces the Job, once it runs again, with another."""
        ranks = {rank.uid for rank in await self.stage.until_one_pod_on_each(self.kubelets, TRAINING)}
        self.deleted |= ranks
        await self.box.api.delete(JOBS.within(TRAINING), self.name, propagationPolicy="Background")
        await self.stage.until(
            f"the pods of {self.name} have gone",
            lambda: all(ranks.isdisjoint(k.machine.tenants) for k in self.kubelets),
        )
        self.name = name
        await self._create()

    async def _create(self):
        template = {"spec": manifests.pod_spec(1, nodeSelector={"job": self.pool}, restartPolicy="Never")}
        spec = {"parallelism": RANKS, "completions": RANKS, "completionMode": "Indexed", "template": template}
        ignored = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
        spec |= {"podFailurePolicy": {"rules": [ignored]}}
        await self.box.api.create(JOBS.within(TRAINING), {"metadata": {"name": self.name}, "spec": spec})

    def _is_calm(self):
        stuck = any(gpu.symptom for kubelet in self.kubelets for gpu in kubelet.machine.gpus)
        reported = any(self.stage.history.status(HEALTHS, node).get("faults") for node in self.nodes)
        return not (stuck or reported or self.stage.has_open_incident(self.name))

    async def _cause(self, kind, ranks):
        """`ranks` has each one's machine and GPU, and the awaited one first."""
        for number, (machine, gpu) in enumerate(ranks):
            machine.number_rank(gpu, number, RANKS)
        for machine, gpu in ranks[: RANKS if kind is IDLE_JOB else bool(kind.how)]:
            machine.idle_rank(gpu, kind.how)
        if kind is HUNG_JOB:  # The short timers leave seconds, and not a minute, to tell its last step from work.
            await asyncio.sleep(4)
        for machine, gpu in ranks[1:]:
            if kind in (EVALUATION, HUNG_JOB):
                machine.break_gpu(gpu, Symptom.SPIN, Cure.EVICTION)
            elif kind is not IDLE_JOB:
                machine.wait_in_collective(gpu)

    async def _stall(self, kind):
        """Has the job stand still, and waits until it runs again."""
        stage, kubelets = self.stage, self.stage.random.sample(self.kubelets, RANKS)
        pods = await stage.until_one_pod_on_each(kubelets, TRAINING)
        await asyncio.sleep((WORKED_SAMPLES + 2) * self.box.intervals.probe)  # Only a pod that has worked can be idle.
        machines = (kubelet.machine for kubelet in kubelets)
        ranks = [(m, [gpu.pci for gpu in m.gpus].index(pod.gpus[0])) for m, pod in zip(machines, pods, strict=True)]
        uids, began = {pod.uid for pod in pods}, await stage.history.version()
        stage.kinds[kind.name] += 1
        try:
            await self._cause(kind, ranks)
            if not kind.hung:
                what = f"the {kind.name} of {self.name} is reported"
                await stage.until(what, lambda: stage.has_open_incident(self.name), self.nodes)
                await asyncio.sleep(GOES_ON_SECONDS)
                for machine, gpu in ranks:
                    if machine.is_paused(gpu):
                        machine.resume_rank(gpu)
                    machine.treat(Cure.EVICTION)
            await stage.until(f"{self.name} is over its {kind.name}", self._is_calm, self.nodes)
        finally:
            ended = await stage.history.version()
            stage.stalls.append(
                Stall(self.name, kind.name, kind.hung, self.nodes, uids, kubelets[0].name, began, ended)
            )
