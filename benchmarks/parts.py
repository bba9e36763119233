"""The benchmark's parts, in the order in which they share one cluster."""

import asyncio
import json
import subprocess
import sys
import traceback
from dataclasses import replace

from benchmarks import commands, failed_pods, hang, repairs, restart
from benchmarks.figures import say
from benchmarks.fleet import Bench
from gpumend.sandbox.cluster import QUICK, Sandbox

NAMES = ("analyze", "scaling", "start", "commands", "repairs", "idle", "failover", "restart")
NAMES += ("failed-pods", "burst", "hang")
LONGEST_PART = 300
"""Seconds, beyond the time that a part was told to take."""
REAL_PACE = replace(QUICK, probe=5, usage=10, lease=60, stuck_after=300)


async def _analyze(megabytes):
    # From a small process, because a child's peak memory starts at its parent's.
    command = [sys.executable, "-m", "benchmarks.analyze", str(megabytes)]
    return json.loads(await asyncio.to_thread(subprocess.check_output, command))


async def run(options, results):
    wanted = set(options.parts or NAMES)
    if "scaling" in wanted:
        wanted.add("repairs")  # It is compared with those.

    async def part(name, key, measure, *arguments, seconds=0):
        """Runs a part if it is wanted. One that fails costs only its own figures."""
        if name not in wanted:
            return
        say(name)
        try:
            async with asyncio.timeout(seconds + LONGEST_PART):
                results.add(**{key: await measure(*arguments)})
        except Exception as error:
            traceback.print_exc()
            results.failed(name, error)

    if options.log_mb:
        await part("analyze", "analyze", _analyze, options.log_mb)
    if wanted == {"analyze"}:
        return

    nodes, seconds = options.nodes, options.sample_seconds
    samples = min(options.samples, nodes // 10)
    async with Sandbox(intervals=REAL_PACE) as box:
        bench = Bench(box)
        await bench.set_up()
        if "scaling" in wanted:
            await bench.grow_to(nodes // 10)
            await part("scaling", "repairAtATenth", repairs.cost, bench, samples // 8 + 1, seconds=seconds)
            bench.stop_operator()
        await bench.grow_to(nodes)
        results.add(nodes=nodes, nodeBytes=await bench.node_bytes(), burstFaults=nodes // 5)
        for_floor = await bench.take_out_of_policy(2 * samples) if "repairs" in wanted else []

        await part("burst", "floorBurstSeconds", bench.bare_burst, nodes // 5)
        await part("start", "start", bench.start_operator)
        await part("commands", "commands", commands.measure, bench)
        await part("repairs", "repair", repairs.latencies, bench, for_floor, seconds, seconds=seconds)
        await part("idle", "idle", bench.idle, options.idle_seconds, seconds=options.idle_seconds)
        await part("failover", "failoverSeconds", bench.failover)
        await part("restart", "restart", restart.measure, bench)
        await part("commands", "statusWithFaults", commands.status_with_faults, bench, nodes // 25)
        await part("failed-pods", "failedPods", failed_pods.measure, bench, nodes)
        await part("burst", "burstSeconds", bench.burst, nodes // 5)
        await part("hang", "hang", hang.measure, bench, nodes * 1024 // 5000)
        results.add(peakMemoryMB=bench.peak_megabytes())
        bench.witness.stop()
