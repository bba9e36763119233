"""The simulated node that a request is for, and the GPU, port, pod or job on it that the request means."""

from dataclasses import dataclass

from gpumend.api.vocabulary import short_pci
from gpumend.plan.job.grouping import JobRef, Lineage, possible_jobs
from gpumend.sandbox.breaks.request import BreakRequest
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.gpus import SimulatedGpu
from gpumend.sandbox.hardware import Machine, Tenant
from gpumend.sandbox.kubelet import Kubelet
from gpumend.sandbox.network import SimulatedPort


class BreakRefused(Exception):
    """The request does not fit this node. Nothing has been changed."""


@dataclass(frozen=True)
class SimulatedRank:
    """One GPU of one of a job's pods."""

    job: JobRef
    machine: Machine
    gpu: int


def _ranks_on(kubelet: Kubelet) -> list[SimulatedRank]:
    machine, ranks = kubelet.machine, []
    for uid, tenant in machine.tenants.items():
        if uid in kubelet.pods and (jobs := possible_jobs(Lineage.of(kubelet.pods[uid]))):
            ranks += [
                SimulatedRank(jobs[0], machine, index)
                for index, gpu in enumerate(machine.gpus)
                if gpu.pci in tenant.gpus
            ]
    return ranks


def _is_named(gpu: SimulatedGpu, name: str) -> bool:
    try:
        return name == gpu.uuid or short_pci(name) == gpu.pci
    except ValueError:
        return False


@dataclass(frozen=True)
class Target:
    sandbox: Sandbox
    node: str
    request: BreakRequest

    @property
    def machine(self) -> Machine:
        return self.sandbox.nodes[self.node].machine

    def gpu_index(self) -> int:
        """The GPU that was asked for; or else the first with a pod; or else the first."""
        gpus, asked = self.machine.gpus, self.request.gpu
        if not gpus:
            raise BreakRefused("it has no GPU.")
        if asked is None:
            return next((index for index, gpu in enumerate(gpus) if self.pod_on(gpu)), 0)
        for index, gpu in enumerate(gpus):
            if asked == str(index) or _is_named(gpu, asked):
                return index
        raise BreakRefused(
            f"it has no GPU {asked}. Its GPUs are 0 to {len(gpus) - 1}: {', '.join(g.pci for g in gpus)}."
        )

    def gpu(self) -> SimulatedGpu:
        return self.machine.gpus[self.gpu_index()]

    def gpus_to_mend(self) -> list[SimulatedGpu]:
        return self.machine.gpus if self.request.gpu is None else [self.gpu()]

    def port_index(self) -> int:
        ports, asked = self.machine.ports, self.request.port or "0"
        if not ports:
            raise BreakRefused("it has no InfiniBand port. The GPU nodes of `gpumend sandbox --nodes 16` do.")
        for index, port in enumerate(ports):
            if asked in (str(index), port.name):
                return index
        raise BreakRefused(f"it has no port {asked}. Its ports are {', '.join(port.name for port in ports)}.")

    def ports_to_mend(self) -> list[SimulatedPort]:
        return self.machine.ports if self.request.port is None else [self.machine.ports[self.port_index()]]

    def pod_on(self, gpu: SimulatedGpu) -> Tenant | None:
        return next((tenant for tenant in self.machine.tenants.values() if gpu.pci in tenant.gpus), None)

    def pod(self) -> Tenant:
        """The pod on the GPU, for a fault that an idle GPU cannot have."""
        if pod := self.pod_on(self.gpu()):
            return pod
        where = "its GPUs" if self.request.gpu is None else f"GPU {self.gpu().pci}"
        raise BreakRefused(f"no pod runs on {where}. To find one: kubectl get pods -A -o wide")

    def ranks_of_job(self) -> list[SimulatedRank]:
        """The ranks, on any node, of the job that runs here. Empty if none does."""
        here = _ranks_on(self.sandbox.nodes[self.node])
        if self.request.gpu is not None:
            here = [rank for rank in here if rank.gpu == self.gpu_index()]
        everywhere = (rank for kubelet in self.sandbox.nodes.values() for rank in _ranks_on(kubelet))
        return [rank for rank in everywhere if here and rank.job == here[0].job]
