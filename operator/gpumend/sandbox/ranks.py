"""The ranks on a simulated machine: what their processes do, and what NCCL's status port says."""

import time
import zlib
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from gpumend.api.activity import NcclReport, ProcessInfo
from gpumend.detect.processes.readings import Frame, Frames, Launch, PodSample, ProcessSample, Threads
from gpumend.detect.ranks.report import NO_PORT, report_of
from gpumend.detect.servers.kinds import KINDS
from gpumend.node.host import PodPorts
from gpumend.sandbox.servers import SimulatedServer

How = Literal["sleeping", "stopped", "gone", "saving", "polling", "barrier", "joining", "engine"]

FIRST_PID = 4
"""Inside its pod, of the process on the pod's first GPU."""
_C10D = "/usr/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"
_MAIN = Frame("/app/train.py", 240, "<module>")


class _Behaviour(NamedTuple):
    state: str
    wait_channel: str | None
    stack: Frames
    cores: float = 0.0
    bytes_a_second: int = 0


_IN_STEP = (Frame("/app/train.py", 212, "step"), _MAIN)
_IN_LOADER = (Frame("/app/data.py", 88, "next_batch"), Frame("/app/train.py", 205, "step"), _MAIN)
_BEHAVIOURS: dict[How | None, _Behaviour] = {
    None: _Behaviour("R (running)", None, _IN_STEP, cores=1),
    "sleeping": _Behaviour("S (sleeping)", "hrtimer_nanosleep", _IN_LOADER),
    "stopped": _Behaviour("T (stopped)", "do_signal_stop", _IN_LOADER),
    "saving": _Behaviour("D (disk sleep)", "io_schedule", (Frame("/app/train.py", 228, "save"), _MAIN), 0.5, 1 << 28),
    "polling": _Behaviour("R (running)", None, _IN_LOADER, cores=1),
    "barrier": _Behaviour(
        "S (sleeping)", "futex_wait", (Frame(_C10D, 4811, "barrier"), Frame("/app/train.py", 231, "log"), _MAIN)
    ),
    "engine": _Behaviour(
        "S (sleeping)", "futex_wait", (Frame("/app/engine.py", 131, "step"), Frame("/app/serve.py", 58, "<module>"))
    ),
    "joining": _Behaviour(
        "S (sleeping)", "do_poll", (Frame(_C10D, 1764, "init_process_group"), Frame("/app/train.py", 31, "<module>"))
    ),
}


def host_pid(path: str, pci: str) -> int:
    """The pid of a pod's process on one GPU."""
    return zlib.crc32(f"{path} {pci}".encode()) % 4_000_000 + 1000


class Pod(Protocol):
    @property
    def uid(self) -> str | None: ...

    @property
    def path(self) -> str: ...

    @property
    def gpus(self) -> tuple[str, ...]: ...


class Ranks:
    """One process for each GPU of each pod. What is set here belongs to the pods of that moment, and ends with them."""

    def __init__(self) -> None:
        self._pauses: dict[tuple[str | None, str], How] = {}
        self._launches: dict[tuple[str | None, str], Launch] = {}
        self._counters: dict[int, tuple[float, float, float]] = {}
        """By pid: when it was last sampled, its seconds of CPU, and the bytes that it has moved."""
        self._nccl: dict[str | None, str] = {}
        self.servers: dict[str | None, SimulatedServer] = {}

    def pause(self, pods: Sequence[Pod], pci: str, how: How) -> None:
        self._pauses |= dict.fromkeys(_ranks_on(pods, pci), how)

    def resume(self, pods: Sequence[Pod], pci: str) -> None:
        for rank in _ranks_on(pods, pci):
            self._pauses.pop(rank, None)

    def number(self, pods: Sequence[Pod], pci: str, launch: Launch) -> None:
        self._launches |= dict.fromkeys(_ranks_on(pods, pci), launch)

    def listen(self, pods: Iterable[Pod], answer: str) -> None:
        """Opens NCCL's status port in these pods. It gives this answer, in NCCL's JSON or text."""
        self._nccl |= {pod.uid: answer for pod in pods if pod.gpus}

    def doing(self, pod: Pod, pci: str) -> How | None:
        """Why the rank is not at work, or None if it is."""
        return self._pauses.get((pod.uid, pci))

    def processes(self, pod: Pod) -> list[ProcessInfo]:
        found = []
        for pid, pci in enumerate(pod.gpus, FIRST_PID):
            if (how := self.doing(pod, pci)) != "gone":
                state, channel, *_ = _BEHAVIOURS[how]
                rank = self._launches.get((pod.uid, pci), Launch()).rank
                stack = [channel, "do_syscall_64"] if channel else None
                process = ProcessInfo(pid=pid, name="python3", gpus=[pci], rank=rank, state=state)
                found.append(process.replace(wait_channel=channel, kernel_stack=stack))
        return found

    def _sample(self, pod: Pod, pci: str, how: How | None) -> ProcessSample:
        pid, now, behaviour = host_pid(pod.path, pci), time.monotonic(), _BEHAVIOURS[how]
        then, cpu, moved = self._counters.get(pid, (now, 0, 0))
        cpu, moved = cpu + behaviour.cores * (now - then), moved + behaviour.bytes_a_second * (now - then)
        self._counters[pid] = now, cpu, moved
        return ProcessSample(
            pid,
            FIRST_PID + pod.gpus.index(pci),
            state=behaviour.state[0],
            cpu_seconds=cpu,
            moved_bytes=int(moved),
            switches=int(now * 2),
            launch=self._launches.get((pod.uid, pci), Launch()),
            gpus=() if how == "joining" else (pci,),
        )

    def samples(self, pods: Sequence[Pod]) -> dict[str, PodSample]:
        alive = {host_pid(pod.path, pci) for pod in pods for pci in pod.gpus}
        self._counters = {pid: counters for pid, counters in self._counters.items() if pid in alive}
        return {
            pod.path: PodSample(
                pod.uid,
                tuple(self._sample(pod, pci, how) for pci in pod.gpus if (how := self.doing(pod, pci)) != "gone"),
            )
            for pod in pods
            if pod.uid
        }

    def stack(self, pods: Sequence[Pod], pid: int) -> Threads | None:
        doing = (self.doing(pod, pci) for pod in pods for pci in pod.gpus if host_pid(pod.path, pci) == pid)
        return next(((_BEHAVIOURS[how].stack,) for how in doing if how != "gone"), None)

    def ask_nccl(self, pods: Sequence[Pod]) -> NcclReport:
        answer = next((self._nccl[pod.uid] for pod in pods if pod.uid in self._nccl and self.processes(pod)), None)
        return NcclReport(problem=NO_PORT) if answer is None else report_of(answer)


def _ranks_on(pods: Sequence[Pod], pci: str) -> list[tuple[str | None, str]]:
    if ranks := [(pod.uid, pci) for pod in pods if pci in pod.gpus]:
        return ranks
    raise ValueError(f"no pod is on {pci}")


class RankControls:
    """The part of a Machine that plays a job's ranks. GPUs are given by index."""

    ranks: Ranks

    def _pods(self) -> Sequence[Pod]:
        raise NotImplementedError

    def _pci(self, index: int) -> str:
        raise NotImplementedError

    def _note(self, what: str, gpus: Sequence[str] = (), reason: str = "") -> None:
        raise NotImplementedError

    def idle_rank(self, index: int, how: How = "sleeping") -> None:
        """The pod stays, and its GPU does nothing."""
        self.ranks.pause(self._pods(), self._pci(index), how)

    def hang_server(self, index: int) -> SimulatedServer:
        """Makes the pod on this GPU a vLLM server with requests waiting, whose engine has stopped."""
        pod, ranks = next(pod for pod in self._pods() if self._pci(index) in pod.gpus), self.ranks
        for pci in pod.gpus:
            ranks.pause([pod], pci, "engine")
        alive = {each.uid for each in self._pods()}
        ranks.servers = {uid: server for uid, server in ranks.servers.items() if uid in alive}
        return ranks.servers.setdefault(pod.uid, SimulatedServer(lambda: not ranks.doing(pod, pod.gpus[0])))

    def is_paused(self, index: int) -> bool:
        return any(self.ranks.doing(pod, self._pci(index)) for pod in self._pods())

    def resume_rank(self, index: int) -> None:
        self.ranks.resume(self._pods(), self._pci(index))

    def number_rank(self, index: int, rank: int, world_size: int | None = None) -> None:
        """Gives the process a RANK in its environment, and a WORLD_SIZE."""
        self.ranks.number(self._pods(), self._pci(index), Launch(rank, world_size=world_size))

    async def pod_processes(self, uids: Sequence[str]) -> Mapping[str, Sequence[ProcessInfo]]:
        return {pod.uid: self.ranks.processes(pod) for pod in self._pods() if pod.uid and pod.uid in uids}

    async def sample_pods(self, paths: Collection[str]) -> Mapping[str, PodSample]:
        return self.ranks.samples([pod for pod in self._pods() if pod.path in paths])

    finds_ports = True

    async def server_ports(self, paths: Collection[str]) -> Mapping[str, PodPorts]:
        servers, asked = self.ranks.servers, (pod for pod in self._pods() if pod.path in paths)
        return {
            pod.path: PodPorts(pod.uid, [servers[pod.uid]], KINDS) for pod in asked if pod.uid and pod.uid in servers
        }

    async def read_stacks(
        self, processes: Sequence[ProcessSample]
    ) -> AsyncIterator[tuple[ProcessSample, Threads | None]]:
        for process in processes:
            yield process, self.ranks.stack(self._pods(), process.pid)

    async def ask_nccl(self, uids: Sequence[str]) -> NcclReport:
        pods = [pod for uid in uids for pod in self._pods() if pod.uid == uid]
        self._note("asked NCCL", [pci for pod in pods for pci in pod.gpus])
        return self.ranks.ask_nccl(pods)
