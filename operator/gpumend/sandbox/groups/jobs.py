"""Training Jobs on sixteen nodes that wait for a rank: one at work, one asleep, one deadlocked and one lost."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import ClassVar

from gpumend.api.health import GpuHealth
from gpumend.api.incident import GpuJobIncident, IncidentPhase, IncidentReason, read_incident
from gpumend.detect.processes.stalls import WORKED_SAMPLES
from gpumend.kube.resources import HEALTHS, INCIDENTS, JOBS, PODS, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import POLICY, TEAM, Result, Row, Story, differences, poll, records_of, seconds_between
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from gpumend.sandbox.jobs import training_job
from gpumend.sandbox.ranks import How

NODES = [f"node-{index}" for index in range(16)]
POOL = {"pool": "training"}


@dataclass(frozen=True)
class JobHang:
    name: str
    job: str
    story: str
    culprit: str
    reason: IncidentReason
    how: How | None = "sleeping"
    """What the culprit's rank does. None if its GPU falls off the bus."""
    proven: bool = False


HANGS = (
    JobHang(
        "busy-rank", "save", "15 ranks wait while rank 0 saves a checkpoint", NODES[0], IncidentReason.WORKING, "saving"
    ),
    JobHang("hung-job", "train", "15 of a Job's 16 ranks wait for one that sleeps", NODES[11], IncidentReason.HUNG),
    JobHang(
        "deadlock",
        "lock",
        "One rank is in a barrier that the other 15 skip",
        NODES[7],
        IncidentReason.HUNG,
        "barrier",
        proven=True,
    ),
    JobHang(
        "lost-rank",
        "tune",
        "15 ranks wait for one whose GPU fell off the bus",
        NODES[5],
        IncidentReason.HARDWARE_FAULT,
        None,
        proven=True,
    ),
)


async def _incidents(sandbox: Sandbox, job: str) -> list[GpuJobIncident]:
    found = map(read_incident, await sandbox.api.list(INCIDENTS.within(TEAM)))
    return [incident for incident in found if incident.spec.workload.name == job]


async def _pod_uids(sandbox: Sandbox, job: str) -> set[str]:
    """The job's pods, less those that have been evicted. The Job controller's finalizer keeps those for a while."""
    pods = await sandbox.api.list(PODS.within(TEAM), labels=f"batch.kubernetes.io/job-name={job}")
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


async def _start(sandbox: Sandbox, hang: JobHang) -> None:
    manifest = training_job(hang.job, len(NODES), POOL)
    await sandbox.api.create(JOBS.within(TEAM), manifest)

    async def running() -> bool:
        for node in NODES:
            gpus = GpuHealth.model_validate(await sandbox.api.get(HEALTHS, node)).status.gpus
            if not any(path.startswith(f"{TEAM}/{hang.job}-") for path in gpus[0].pods or []):
                return False
        return True

    await poll(running)
    await asyncio.sleep(
        (WORKED_SAMPLES + 2) * sandbox.intervals.probe
    )  # Only a job that has worked can be proven hung.


def _inject(sandbox: Sandbox, hang: JobHang) -> None:
    for rank, node in enumerate(NODES):
        machine = sandbox.nodes[node].machine
        machine.number_rank(0, rank, len(NODES))
        if node != hang.culprit:
            machine.wait_in_collective(0)
        elif hang.how:
            machine.idle_rank(0, hang.how)
        else:
            machine.break_gpu(0, Symptom.LOST, Cure.REBOOT)


def _resume(sandbox: Sandbox) -> None:
    for machine in (sandbox.nodes[node].machine for node in NODES):
        machine.resume_rank(0)
        machine.treat(Cure.EVICTION)


async def _result(sandbox: Sandbox, hang: JobHang, old_pods: set[str]) -> Result:
    incidents = await _incidents(sandbox, hang.job)
    if not incidents:
        return Result(Row(hang.job, "none", "none", "0", "", ""), ["there is no incident"])
    status, job = incidents[0].status, await sandbox.api.get(JOBS.within(TEAM), hang.job) or {}
    evicted = len(old_pods - await _pod_uids(sandbox, hang.job))
    repaired = [node for node in NODES if await records_of(sandbox, node)]
    works = hang.reason is IncidentReason.WORKING
    compared = {
        "incidents": (len(incidents), 1),
        "reason": (status.reason, hang.reason),
        "phase": (status.phase, IncidentPhase.ENDED if works else IncidentPhase.RESTARTED),
        "proven": (bool(status.proven), hang.proven),
        "suspects": ([suspect.node for suspect in status.suspects], [] if works else [hang.culprit]),
        "pods evicted": (evicted, 0 if works else len(NODES)),
        "repaired nodes": (repaired, [hang.culprit] if hang.reason is IncidentReason.HARDWARE_FAULT else []),
        "failures that the Job counted": (job.get("status", {}).get("failed", 0), 0),
    }
    seconds = seconds_between(status.stalled_since, status.finished_at)
    row = Row(
        hang.job, status.reason, "left alone" if works else "one restart", str(evicted), seconds, status.phase.lower()
    )
    return Result(row, differences(compared), note=status.summary)


@dataclass
class HungJobs:
    """The jobs take turns on the same nodes."""

    name: ClassVar[str] = "job"
    title: ClassVar[str] = "Jobs that hang"
    hangs: Sequence[JobHang] = HANGS
    _results: dict[str, Result] = field(default_factory=dict)

    @property
    def stories(self) -> Sequence[Story]:
        return [Story(hang.name, hang.job, hang.story, other_subjects=(hang.culprit,)) for hang in self.hangs]

    def only(self, names: Collection[str]) -> "HungJobs":
        return HungJobs([hang for hang in self.hangs if hang.name in names])

    async def set_up(self, sandbox: Sandbox) -> None:
        timers = {**manifests.SHORT_TIMERS["timers"], "deadlockAfter": "1s"}
        spec = {**POLICY, "timers": timers, "priority": 1, "nodeSelector": {"matchLabels": POOL}}
        await sandbox.api.create(POLICIES, manifests.policy("training", spec))
        await asyncio.gather(*(sandbox.add_node(node, Machine(1), POOL) for node in NODES))
        await _start(sandbox, self.hangs[0])

    async def _play(self, sandbox: Sandbox, hang: JobHang) -> None:
        async def over() -> bool:
            statuses = (each.status for each in await _incidents(sandbox, hang.job))
            repairs = await records_of(sandbox, hang.culprit)
            return any(status.phase.closed for status in statuses) and all(r.status.finished_at for r in repairs)

        async def told() -> bool:
            return any(each.status.verdict for each in await _incidents(sandbox, hang.job))

        old_pods = await _pod_uids(sandbox, hang.job)
        _inject(sandbox, hang)
        try:
            if hang.reason is IncidentReason.WORKING:
                await poll(told)  # It has outlasted stuckAfter.
                _resume(sandbox)
            await poll(over)
        finally:
            self._results[hang.job] = await asyncio.shield(_result(sandbox, hang, old_pods))

    async def play(self, sandbox: Sandbox) -> None:
        await self._play(sandbox, self.hangs[0])
        for earlier, hang in pairwise(self.hangs):
            await sandbox.api.delete(JOBS.within(TEAM), earlier.job, propagationPolicy="Background")
            await _start(sandbox, hang)
            await self._play(sandbox, hang)

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        return [self._results.get(hang.job) or await _result(sandbox, hang, set()) for hang in self.hangs]
