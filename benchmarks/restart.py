"""A job on live nodes hangs, and is restarted."""

import asyncio
import time
from datetime import UTC, datetime

from gpumend.api.health import GpuHealth
from gpumend.kube.resources import HEALTHS, JOBS, PODS
from gpumend.sandbox.cluster import QUICK, until
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from gpumend.sandbox.jobs import training_job

RANKS = 2
"""A Job's controller waits ten seconds before it replaces one pod, and twice as long for each further one."""
STUCK_AFTER = 8
"""The policy's timer, in seconds. As by default, it is well over the agent's own time to see a hang."""


async def _start_job(bench):
    """On nodes of its own, whose agents see a hang in seconds."""
    box = bench.box
    timers = {"stuckAfter": f"{STUCK_AFTER}s"}
    await bench.add_policy("ranks", mode="Enforce", timers=timers)
    await bench.witness.start(PODS)
    usual, box.intervals = box.intervals, QUICK
    try:
        nodes = await asyncio.gather(*(box.add_node(f"rank-{i}", Machine(8), {"pool": "ranks"}) for i in range(RANKS)))
    finally:
        box.intervals = usual
    await bench.api.create(JOBS.within("team"), training_job("small", RANKS, {"pool": "ranks"}, 8))

    async def mapped():
        return all([(await _health(bench, node)).gpus[0].pods for node in nodes])

    await until("the job's pods", mapped)
    return nodes


async def _health(bench, node):
    return GpuHealth.model_validate(await bench.api.get(HEALTHS, node.name)).status


async def _reported_start(bench, node):
    """When the node's hang began by its agent's report, which is what the policy's timer runs from."""

    async def reported():
        return (await _health(bench, node)).stalls

    began = max(stall.quiet_since for stall in (await until("the stalled pod", reported)).values())
    return time.perf_counter() - (datetime.now(UTC) - began).total_seconds()


async def measure(bench):
    await bench.need_operator()
    culprit, *waiting = nodes = await _start_job(bench)
    await bench.quiet(bench.operator, 0.1, 1)
    struck = time.perf_counter()
    for index in range(len(culprit.machine.gpus)):
        culprit.machine.idle_rank(index)
        for node in waiting:
            node.machine.break_gpu(index, Symptom.SPIN, Cure.EVICTION)
    began = max([await _reported_start(bench, node) for node in waiting])
    gone = {node.name: await bench.witness.first(node.name, "pod gone", struck) for node in nodes}
    running = max([await bench.witness.first(name, "job running", after) for name, after in gone.items()])
    return {
        "ownShareMs": round(1000 * (max(gone.values()) - began - STUCK_AFTER)),
        "faultToRunningMs": round(1000 * (running - began - STUCK_AFTER)),
    }
