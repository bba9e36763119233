"""Whole repairs by reset on the live nodes, one at a time."""

import asyncio
import itertools
import statistics
import time
from collections import Counter
from dataclasses import dataclass

from benchmarks import bulk
from benchmarks.witness import cpu_seconds
from gpumend.kube.resources import REMEDIATIONS
from gpumend.sandbox.hardware import Cure, Symptom

BACK_TO_BACK = 0.25
"""Seconds from the end of one repair to the next fault."""


@dataclass
class Timing:
    """The seconds that one repair took."""

    line_to_cordon: float
    last_pod_to_order: float
    checks_to_uncordon: float
    own_share: float
    """From the kernel line to the uncordon, less the reset. The policy has no timer, and the pods leave at once."""
    fault_to_running: float
    """The same, until the scheduler and the kubelet have the job running again."""


def spread(seconds):
    cuts = statistics.quantiles([1000 * each for each in seconds], n=100, method="inclusive")
    return {"median": round(cuts[49], 1), "p99": round(cuts[98], 1)}


class Rounds:
    """Each round is a repair on a quiet control plane, and then another one back to back."""

    def __init__(self, bench):
        self._bench, self._witness = bench, bench.witness
        self._nodes = itertools.cycle(bench.live)
        self.quiet, self.back_to_back = [], []
        self._cpu = 0

    async def warm_up(self):
        await self._bench.need_operator()
        await self._witness.start()
        await self._repair()
        await self._bench.quiet_control_plane()
        self._witness.writes.clear()

    async def _repair(self):
        node, witness, began = next(self._nodes), self._witness, time.perf_counter()
        node.machine.break_gpu(0, Symptom.XID_119, Cure.RESET)
        cordoned = await witness.first(node.name, "cordoned", began)
        ordered = await witness.first(node.name, "ordered", began)
        uncordoned = await witness.first(node.name, "uncordoned", cordoned)
        running = await witness.first(node.name, "job running", uncordoned)
        past = witness.records[node.name]
        while len(past) > 2:  # As on every other node.
            await self._bench.api.delete(REMEDIATIONS, past.pop(0))
        last_pod = max(at for at in witness.times(node.name, "pod gone", began) if at < ordered)
        passed = max(at for at in witness.times(node.name, "check passed", began) if at < uncordoned)
        hardware = node.machine.reset_seconds
        return Timing(
            line_to_cordon=cordoned - began,
            last_pod_to_order=ordered - last_pod,
            checks_to_uncordon=uncordoned - passed,
            own_share=uncordoned - began - hardware,
            fault_to_running=running - began - hardware,
        )

    async def run_one(self):
        """Ends at the moment when a third repair would begin."""
        before = cpu_seconds(self._bench.operator.pid)
        for timings in (self.quiet, self.back_to_back):
            timings.append(await self._repair())
            await asyncio.sleep(BACK_TO_BACK)
        self._cpu += cpu_seconds(self._bench.operator.pid) - before

    async def cost(self):
        """What one repair costs, on average."""
        await asyncio.sleep(3)
        count, writes = 2 * len(self.quiet), Counter()
        for (name, kind), number in self._witness.writes.items():
            writes[kind] += 0 if name.startswith(bulk.name("")) else number
        return {
            "repairs": count,
            "writes": round(writes.total() / count, 1),
            "writesByKind": {kind: round(number / count, 2) for kind, number in writes.items()},
            "operatorCpuMs": round(1000 * self._cpu / count, 1),
        }


async def cost(bench, count):
    rounds = Rounds(bench)
    await rounds.warm_up()
    for _ in range(count):
        await rounds.run_one()
        await bench.quiet_control_plane()
    return await rounds.cost()


async def latencies(bench, for_floor, seconds):
    """The floor takes turns with the repairs, as the machine's speed drifts. It needs two bulk nodes a round."""
    rounds, quiet_floor, busy_floor = Rounds(bench), [], []
    async with bench.bare_client():
        await rounds.warm_up()
        deadline = time.monotonic() + seconds
        while for_floor and (time.monotonic() < deadline or len(quiet_floor) < 2):
            await rounds.run_one()
            for floor in (busy_floor, quiet_floor):
                floor.append(await bench.cordon_seconds([for_floor.pop()]))
                await bench.quiet_control_plane()
    quiet = rounds.quiet
    return {
        "samples": len(quiet),
        "lineToCordonMs": spread(each.line_to_cordon for each in quiet),
        "floorMs": spread(quiet_floor),
        "lastPodToOrderMs": spread(each.last_pod_to_order for each in quiet),
        "checksToUncordonMs": spread(each.checks_to_uncordon for each in quiet),
        "ownShareMs": spread(each.own_share for each in quiet),
        "faultToRunningMs": spread(each.fault_to_running for each in quiet),
        "backToBack": {
            "lineToCordonMs": spread(each.line_to_cordon for each in rounds.back_to_back),
            "floorMs": spread(busy_floor),
            "ownShareMs": spread(each.own_share for each in rounds.back_to_back),
        },
        **await rounds.cost(),
    }
