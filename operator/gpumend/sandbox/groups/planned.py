"""Planned work: two new nodes that are tested before they take work, and a rolling reboot that a fault overtakes."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.load import LoadOutcome
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, MaintenanceStatus, PlannedStep
from gpumend.api.remediation import GpuRemediation, WaitReason
from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import DEPLOYMENTS, JOBS, MAINTENANCES, NODES, PODS, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import (
    POLICY,
    TEAM,
    Result,
    Row,
    Story,
    poll,
    read_back,
    records_of,
    seconds_between,
    serve_on,
    until_in_use,
)
from gpumend.sandbox.hardware import Cure, LoadTrouble, Machine, Symptom
from gpumend.sandbox.incidents import Readback, differences, steps_of
from gpumend.sandbox.jobs import training_job

POOL = {"pool": "planned"}
GOOD, BAD = "new-1", "new-2"
ROLL, MAINTENANCE, JOB = "roll-*", "new-kernel", "pretrain"
IDLE, TRAINING, SERVING = "roll-1", ("roll-2", "roll-3"), "roll-4"
ROLLED = (IDLE, *TRAINING, SERVING)
STORIES = (
    Story("bad-new-node", BAD, "A new node has a card that miscalculates under load"),
    Story("new-node", GOOD, "A new node passes its burn-in, and takes work"),
    Story("rolling-reboot", ROLL, "Four nodes reboot around a job, and a real fault goes first", other_subjects=ROLLED),
)

_POLICY: Json = {
    **POLICY,
    "priority": 1,
    "nodeSelector": {"matchLabels": POOL},
    "newNodes": {"taint": manifests.STARTUP_TAINT, "duration": "5s"},
}
_IN_ROLLOUT = {"rollout": MAINTENANCE}
_FOR_THE_JOB = {"reserved-for": JOB}


# A new node


def _first_pod(node: str) -> str:
    return f"first-on-{node}"


async def _took_work(sandbox: Sandbox, node: str) -> bool:
    pod = await sandbox.api.get(PODS.within(TEAM), _first_pod(node))
    return bool(pod and pod["spec"].get("nodeName"))


async def _join(sandbox: Sandbox, node: str) -> None:
    """Registers a node with the start-up taint while a pod waits for it, and waits for the verdict."""

    async def judged() -> bool:
        phases = [record.status.phase for record in await records_of(sandbox, node)]
        return Phase.QUARANTINED in phases or await _took_work(sandbox, node)

    machine, pod = Machine(2), manifests.pod_spec(2, nodeSelector={"kubernetes.io/hostname": node})
    if node == BAD:
        machine.spoil_load(1, LoadTrouble.MISCALCULATES)
    await sandbox.api.create(PODS.within(TEAM), {"metadata": {"name": _first_pod(node)}, "spec": pod})
    await sandbox.add_node(node, machine, POOL, taints=[{"key": manifests.STARTUP_TAINT, "effect": "NoSchedule"}])
    await poll(judged)


async def _result_of_joining(sandbox: Sandbox, node: str) -> Result:
    if await sandbox.api.get(NODES, node) is None:
        return Result(Row(node, "none", "none", "0", "", ""), ["it never registered"])
    found, bad = await read_back(sandbox, node), node == BAD
    tests = [gpu.load_test for gpu in found.health.status.gpus]
    statuses = [record.status for record in found.records]
    tainted = found.node.has_taint(manifests.STARTUP_TAINT)
    second_card = LoadOutcome.WRONG_RESULT if bad else LoadOutcome.PASSED
    problems = differences(
        {
            "each card's load test": ([test and test.outcome for test in tests], [LoadOutcome.PASSED, second_card]),
            "the ending": ([status.phase for status in statuses[-1:]], [Phase.QUARANTINED if bad else Phase.SUCCEEDED]),
            "the start-up taint": (tainted, bad),
            "a pod on it": (await _took_work(sandbox, node), not bad),
        }
    )
    worst = next((test for test in tests if test and test.outcome != LoadOutcome.PASSED), None)
    fault = worst.outcome if worst else LoadOutcome.PASSED if all(tests) else "untested"
    seconds = seconds_between(statuses[0].started_at, statuses[-1].finished_at) if statuses else ""
    now = statuses[-1].phase.lower() if tainted and statuses else "tainted" if tainted else "in service"
    row = Row(node, fault, "keeps its taint" if tainted else "loses its taint", str(found.evicted), seconds, now)
    return Result(row, problems, note=worst.message if worst else "")


# A rolling reboot


async def _set_up_rollout(sandbox: Sandbox) -> None:
    labels = {node: POOL | _IN_ROLLOUT | (_FOR_THE_JOB if node in TRAINING else {}) for node in ROLLED}
    await asyncio.gather(*(sandbox.add_node(node, Machine(2), labels[node]) for node in ROLLED))
    await sandbox.api.create(JOBS.within(TEAM), training_job(JOB, len(TRAINING), _FOR_THE_JOB, gpus=2))
    await serve_on(sandbox, SERVING, gpus_per_pod=2, may_move=False)
    await until_in_use(sandbox, TRAINING)


async def _progress(sandbox: Sandbox) -> MaintenanceStatus:
    body = await sandbox.api.get(MAINTENANCES, MAINTENANCE)
    return GpuMaintenance.model_validate(body).status if body else MaintenanceStatus()


async def _waits_for_the_job(sandbox: Sandbox) -> bool:
    waits = [record.status.waiting for node in TRAINING for record in await records_of(sandbox, node)]
    return [wait and wait.reason for wait in waits] == [WaitReason.JOBS_FINISHING] * len(TRAINING)


async def _job_pods(sandbox: Sandbox) -> list[Json]:
    return await sandbox.api.list(PODS.within(TEAM), labels=f"batch.kubernetes.io/job-name={JOB}")


async def _roll(sandbox: Sandbox) -> None:
    """Asks for reboots, two at a time. While both wait for the job, the last node in the queue gets an Xid."""

    async def repaired() -> bool:
        return any(record.status.finished_at for record in _repairs(await records_of(sandbox, SERVING)))

    async def over() -> bool:
        return (await _progress(sandbox)).phase.finished

    spec = {"step": PlannedStep.REBOOT_NODE, "nodeSelector": {"matchLabels": _IN_ROLLOUT}, "reason": "a new kernel"}
    head = {"apiVersion": keys.API_VERSION, "kind": GpuMaintenance.KIND, "metadata": {"name": MAINTENANCE}}
    await sandbox.api.create(MAINTENANCES, {**head, "spec": {**spec, "maxUnavailable": len(TRAINING)}})
    await poll(lambda: _waits_for_the_job(sandbox))
    sandbox.nodes[SERVING].machine.break_gpu(0, Symptom.XID_119, Cure.RESET)
    await poll(repaired)
    # The workloads end in their own time.
    for pod in await _job_pods(sandbox):
        if kubelet := sandbox.nodes.get(pod["spec"].get("nodeName", "")):
            kubelet.crash(pod["metadata"]["name"], exit_code=0)
    await sandbox.api.delete(DEPLOYMENTS.within(TEAM), f"serve-{SERVING}", propagationPolicy="Background")
    await poll(over)


def _repairs(records: Sequence[GpuRemediation]) -> list[GpuRemediation]:
    return [record for record in records if not record.spec.planned]


def _steps_in_order(nodes: Sequence[Readback]) -> list[str]:
    """Each node's steps, as they began."""
    begun: list[tuple[datetime, str]] = [
        (record.status.steps[0].started_at, f"{found.node.name} {steps_of(record)}")
        for found in nodes
        for record in found.records
        if record.status.steps
    ]
    return [step for _, step in sorted(begun)]


async def _result_of_rolling(sandbox: Sandbox) -> Result:
    progress, nodes = await _progress(sandbox), [await read_back(sandbox, node) for node in ROLLED]
    records = [record for found in nodes for record in found.records]
    evicted = sum(len(record.status.evicted_pods) for record in records if record.spec.planned)
    job = [pod["status"]["phase"] for pod in await _job_pods(sandbox)]
    order = [f"{IDLE} RebootNode", f"{SERVING} ResetGPU", *(f"{node} RebootNode" for node in (*TRAINING, SERVING))]
    steps = _steps_in_order(nodes)
    problems = differences(
        {
            "the maintenance": ((progress.phase, progress.done), (MaintenancePhase.SUCCEEDED, list(ROLLED))),
            # Once the workloads have ended, the last three nodes are all idle, and may go in any order.
            "the order of steps": ([*steps[:2], *sorted(steps[2:])], order),
            "each ending": ({record.status.phase for record in records}, {Phase.SUCCEEDED}),
            "pods evicted for a reboot": (evicted, 0),
            "the job's pods": (job, ["Succeeded"] * len(TRAINING)),
            "cordoned": ([found.node.name for found in nodes if found.node.cordoned], []),
        }
    )
    began = min((record.status.started_at for record in records if record.status.started_at), default=None)
    now = "held" if any(found.node.cordoned for found in nodes) else "in service"
    seconds = seconds_between(began, progress.finished_at)
    row = Row(ROLL, "Maintenance", f"{progress.progress} rebooted", str(evicted), seconds, now)
    note = f"{job.count('Succeeded')} of the job's {len(job)} pods ran to their end. In order: {', '.join(steps)}"
    return Result(row, problems, note)


@dataclass(frozen=True)
class PlannedIncidents:
    name: ClassVar[str] = "planned"
    title: ClassVar[str] = "Planned work"
    stories: Sequence[Story] = STORIES

    def only(self, names: Collection[str]) -> "PlannedIncidents":
        return PlannedIncidents([story for story in self.stories if story.name in names])

    @property
    def _subjects(self) -> list[str]:
        return [story.subject for story in self.stories]

    async def set_up(self, sandbox: Sandbox) -> None:
        await sandbox.api.create(POLICIES, manifests.policy(self.name, _POLICY))
        if ROLL in self._subjects:
            await _set_up_rollout(sandbox)

    async def play(self, sandbox: Sandbox) -> None:
        await asyncio.gather(*(_roll(sandbox) if each == ROLL else _join(sandbox, each) for each in self._subjects))

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        return [
            await (_result_of_rolling(sandbox) if each == ROLL else _result_of_joining(sandbox, each))
            for each in self._subjects
        ]
