"""Answers the operator's queries about a job's pods, once each."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from gpumend.agent.monitor import HostMonitor
from gpumend.api.activity import (
    MAX_STACKS,
    ActivityQuery,
    ActivityReport,
    NcclReport,
    PodActivity,
    ProcessInfo,
    QueriedPod,
)
from gpumend.api.health import GpuHealth
from gpumend.node.host import HasNcclPort, HasPodProcesses, Host

log = logging.getLogger(__name__)

SETTLE_SECONDS = 1.0
"""How long an agent that has just started waits for its first samples."""
STACKS_STAY_SECONDS = 60.0
MOST_GPUS = 64
MOST_PROCESSES = 16


def current_answers(stored: GpuHealth, own: Mapping[str, ActivityReport]) -> dict[str, ActivityReport]:
    """The answers to the queries that stand. A stored one is never replaced."""
    answers = {}
    for key, query in (stored.spec.queries or {}).items():
        known = ((stored.status.activity or {}).get(key), own.get(key))
        if answer := next((answer for answer in known if answer and answer.id == query.id), None):
            answers[key] = answer
    return answers


class QueryResponder:
    def __init__(self, host: Host, changed: Callable[[], None], *, may_connect: bool) -> None:
        """`may_connect` is False in a watch-only install, since asking NCCL can crash a job."""
        self._host, self._changed, self._may_connect = host, changed, may_connect
        self._open: dict[tuple[str, str], ActivityQuery] = {}
        """The queries that have no answer yet, by key and id."""
        self._asked = asyncio.Event()
        self._answers: dict[str, ActivityReport] = {}
        self._answered_at: dict[tuple[str, str], float] = {}
        """When each answer was first known to be stored, by key and id."""

    def observe(self, stored: GpuHealth | None) -> None:
        self._answers = current_answers(stored, self._answers) if stored else {}
        queries = (stored.spec.queries or {}) if stored else {}
        known = ((key, answer.id) for key, answer in self._answers.items())
        self._answered_at = {each: self._answered_at.get(each, time.monotonic()) for each in known}
        asking = {key: query for key, query in queries.items() if query.id}
        unanswered = {(key, query.id): query for key, query in asking.items() if key not in self._answers}
        if unanswered != self._open:
            self._open = unanswered
            self._asked.set()

    def answers(self, stored: GpuHealth) -> dict[str, ActivityReport] | None:
        found, now = current_answers(stored, self._answers), time.monotonic()
        for key, answer in found.items():
            if now - self._answered_at.get((key, answer.id), now) >= STACKS_STAY_SECONDS:
                found[key] = answer.replace(pods=[pod.replace(stacks=None) for pod in answer.pods])
        return found or None

    async def keep_answering(self, monitor: HostMonitor) -> None:
        """Each query has a task of its own, so that one job's silent port holds up no other job's answer."""
        running: dict[tuple[str, str], asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._asked.clear()
                for withdrawn in running.keys() - self._open.keys():
                    running.pop(withdrawn).cancel()
                for new in self._open.keys() - running.keys():
                    running[new] = tasks.create_task(self._answer(new[0], self._open[new], monitor))
                await self._asked.wait()

    async def _answer(self, key: str, query: ActivityQuery, monitor: HostMonitor) -> None:
        until = time.monotonic() + SETTLE_SECONDS
        uids = [pod.uid for pod in query.pods]
        processes = await self._processes(uids)
        nccl = await self._nccl(uids) if query.ask_nccl else None
        while not monitor.activity.settled and time.monotonic() < until:
            await asyncio.sleep(SETTLE_SECONDS / 10)
        await monitor.stalls.sample()
        monitor.stalls.judge()
        pods = [self._pod(pod, processes.get(pod.uid), monitor) for pod in query.pods]
        self._answers[key] = ActivityReport(id=query.id, pods=pods, nccl=nccl)
        self._changed()

    def _pod(self, pod: QueriedPod, processes: Sequence[ProcessInfo] | None, monitor: HostMonitor) -> PodActivity:
        granted = {pci for pci, paths in monitor.usage.pods.items() if pod.path in paths}
        in_use = {pci for process in processes or () for pci in process.gpus}
        now = self._host.uptime()
        return PodActivity(
            uid=pod.uid,
            gpus=[monitor.activity.activity(pci, now) for pci in sorted(granted | in_use)[:MOST_GPUS]],
            processes=None if processes is None else list(processes[:MOST_PROCESSES]),
            watched=(processes is not None and monitor.stalls.watches(pod.path, pod.uid)) or None,
            stacks=monitor.stalls.stacks(pod.path, pod.stacks_of or ())[:MAX_STACKS] or None,
        )

    # A failure costs only that evidence. An agent that crashed would meet the same query at every start.

    async def _processes(self, uids: Sequence[str]) -> Mapping[str, Sequence[ProcessInfo]]:
        try:
            return await self._host.pod_processes(uids) if isinstance(self._host, HasPodProcesses) else {}
        except Exception as error:
            log.warning("cannot read the processes of a job's pods: %r", error)
            return {}

    async def _nccl(self, uids: Sequence[str]) -> NcclReport:
        if not self._may_connect:
            return NcclReport(problem="this agent only watches, so it connects to no job")
        if not isinstance(self._host, HasNcclPort):
            return NcclReport(problem="this agent cannot ask NCCL")
        try:
            return await self._host.ask_nccl(uids)
        except Exception as error:
            log.warning("cannot ask NCCL's status port: %r", error)
            return NcclReport(problem="the agent failed to ask; its log says why")
