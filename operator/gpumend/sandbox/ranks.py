"""The ranks on a simulated machine: what their processes do, and what NCCL's status port says."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from gpumend.api.activity import NcclReport, ProcessInfo
from gpumend.detect.ranks.report import NO_PORT, report_of

How = Literal["sleeping", "stopped", "gone"]

FIRST_PID = 4
"""Inside its pod, of the process on the pod's first GPU."""
_RUNNING = ("R (running)", None)
_STATES = {"sleeping": ("S (sleeping)", "hrtimer_nanosleep"), "stopped": ("T (stopped)", "do_signal_stop")}


def nccl_status(hosts: Sequence[str], behind: int | None = None) -> str:
    """NCCL's JSON for a job with one rank at each address. All but the rank `behind` wait in an all-reduce."""
    ranks = [
        {"rank": rank, "host": host, "pid": FIRST_PID, "collective_counts": {"AllReduce": 8 if rank == behind else 9}}
        for rank, host in enumerate(hosts)
    ]
    return json.dumps({"communicators": [{"hash": "0x1", "ranks": ranks}]})


class Pod(Protocol):
    @property
    def uid(self) -> str | None: ...

    @property
    def gpus(self) -> tuple[str, ...]: ...


@dataclass(frozen=True)
class _Pause:
    how: How
    since: float
    works_for: float = 0.0
    every: float = float("inf")

    @property
    def holds(self) -> bool:
        return (time.monotonic() - self.since) % self.every >= self.works_for


class Ranks:
    """One process for each GPU of each pod. What is set here belongs to the pods of that moment, and ends with them."""

    def __init__(self) -> None:
        self._pauses: dict[tuple[str | None, str], _Pause] = {}
        self._numbers: dict[tuple[str | None, str], int] = {}
        self._nccl: dict[str | None, str] = {}

    def pause(self, pods: Sequence[Pod], pci: str, how: How, works_for: float = 0, every: float = float("inf")) -> None:
        self._pauses |= dict.fromkeys(_ranks_on(pods, pci), _Pause(how, time.monotonic(), works_for, every))

    def resume(self, pods: Sequence[Pod], pci: str) -> None:
        for rank in _ranks_on(pods, pci):
            self._pauses.pop(rank, None)

    def number(self, pods: Sequence[Pod], pci: str, rank: int) -> None:
        self._numbers |= dict.fromkeys(_ranks_on(pods, pci), rank)

    def listen(self, pods: Iterable[Pod], answer: str) -> None:
        self._nccl |= {pod.uid: answer for pod in pods if pod.gpus}

    def doing(self, pod: Pod, pci: str) -> How | None:
        """Why the rank is not at work, or None if it is."""
        pause = self._pauses.get((pod.uid, pci))
        return pause.how if pause and pause.holds else None

    def processes(self, pod: Pod) -> list[ProcessInfo]:
        found = []
        for pid, pci in enumerate(pod.gpus, FIRST_PID):
            if (how := self.doing(pod, pci)) != "gone":
                state, channel = _STATES[how] if how else _RUNNING
                process = ProcessInfo(pid=pid, name="python3", gpus=[pci], rank=self._numbers.get((pod.uid, pci)))
                stack = [channel, "do_syscall_64"] if channel else None
                found.append(process.replace(state=state, wait_channel=channel, kernel_stack=stack))
        return found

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

    def work_now_and_then(self, index: int, seconds: float = 0.5, every: float = 3) -> None:
        """The rank works for so many seconds, starting now, and sleeps in between."""
        self.ranks.pause(self._pods(), self._pci(index), "sleeping", seconds, every)

    def resume_rank(self, index: int) -> None:
        self.ranks.resume(self._pods(), self._pci(index))

    def number_rank(self, index: int, rank: int) -> None:
        """Gives the process a RANK in its environment."""
        self.ranks.number(self._pods(), self._pci(index), rank)

    def nccl_answer(self, answer: str) -> None:
        """Opens the status port in every GPU pod that is here now. It says this, in NCCL's JSON or text."""
        self.ranks.listen(self._pods(), answer)

    async def pod_processes(self, uids: Sequence[str]) -> Mapping[str, Sequence[ProcessInfo]]:
        return {pod.uid: self.ranks.processes(pod) for pod in self._pods() if pod.uid and pod.uid in uids}

    async def ask_nccl(self, uids: Sequence[str]) -> NcclReport:
        pods = [pod for uid in uids for pod in self._pods() if pod.uid == uid]
        self._note("asked NCCL", [pci for pod in pods for pci in pod.gpus])
        return self.ranks.ask_nccl(pods)
