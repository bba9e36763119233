"""The measurements on the control plane."""

import asyncio
import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import bulk
from benchmarks.witness import Witness, cpu_seconds, peak_mb
from gpumend.api import keys
from gpumend.kube.resources import DEPLOYMENTS, LEASES, NODES, POLICIES, REMEDIATIONS
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import QUICK, Sandbox, until
from gpumend.sandbox.hardware import Cure, Machine, Symptom

LIVE_NODES = 20
"""These have a simulated kubelet and the real agent."""
ROOMY = {"maxRepairing": "100%", "maxCordoned": "100%", "maxRepairsPerHour": 100_000}


def say(text):
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def spread(seconds):
    cuts = statistics.quantiles([1000 * each for each in seconds], n=100, method="inclusive")
    return {"median": round(cuts[49], 1), "p99": round(cuts[98], 1)}


class Bench:
    def __init__(self, box, samples):
        self.box, self.api, self.samples = box, box.api, samples
        self.witness = Witness(box.api)
        self.bulk_nodes = 0

    async def set_up(self):
        spec = {"mode": "Enforce", "budget": ROOMY, "timers": {"settle": "0s"}, "limits": {"resets": 100_000}}
        await self.api.create(
            POLICIES, manifests.policy("live", {**spec, "nodeSelector": {"matchLabels": {"pool": "live"}}})
        )
        # No agent answers on the bulk nodes, so their repairs stop after the cordon.
        spec = {"mode": "Approve", "budget": ROOMY, "nodeSelector": {"matchLabels": {"pool": "bulk"}}}
        await self.api.create(POLICIES, manifests.policy("bulk", spec))
        await self.box.add_namespace("team")
        labels = {**bulk.LABELS, "pool": "live"}
        self.live = await asyncio.gather(
            *(self.box.add_node(f"live-{i}", Machine(8), labels) for i in range(LIVE_NODES))
        )
        for node in self.live:
            await self.api.patch(NODES, node.name, {"status": {"images": bulk.IMAGES}}, subresource="status")
            pod = manifests.pod_spec(8, nodeSelector={"kubernetes.io/hostname": node.name})
            await self.api.create(DEPLOYMENTS.within("team"), manifests.deployment(node.name, 1, pod))

    async def grow_to(self, nodes):
        say(f"growing to {nodes} nodes")
        self.witness.stop()
        await bulk.grow(self.api, range(self.bulk_nodes, nodes - LIVE_NODES))
        self.bulk_nodes = nodes - LIVE_NODES
        await self.quiet(self.box.plane.processes["kube-apiserver"], 0.15)

    async def node_bytes(self):
        return len(json.dumps(await self.api.get(NODES, bulk.name(0)), separators=(",", ":")))

    async def quiet(self, process, below=0.04):
        for _ in range(300):
            before = cpu_seconds(process.pid)
            await asyncio.sleep(2)
            if cpu_seconds(process.pid) - before < 2 * below:
                return

    async def start_operator(self):
        began = time.perf_counter()
        self.operator = await self.box.start_operator()
        ready = {
            "cpuSeconds": round(cpu_seconds(self.operator.pid), 1),
            "seconds": round(time.perf_counter() - began, 1),
        }
        await self.quiet(self.operator)
        return {**ready, "cpuSecondsUntilIdle": round(cpu_seconds(self.operator.pid), 1)}

    async def _trim_history(self, node):
        """To two past repairs, as on every other node."""
        past = self.witness.records[node]
        while len(past) > 2:
            await self.api.delete(REMEDIATIONS, past.pop(0))

    async def _one_repair(self, node):
        witness, began = self.witness, time.perf_counter()
        node.machine.break_gpu(0, Symptom.XID_119, Cure.RESET)
        cordoned = await witness.first(node.name, "cordoned", began)
        ordered = await witness.first(node.name, "ordered", began)
        uncordoned = await witness.first(node.name, "uncordoned", cordoned)
        await witness.first(node.name, "pod running", uncordoned)
        await self._trim_history(node.name)
        await asyncio.sleep(0.25)
        last_pod = max(at for at in witness.times(node.name, "pod gone", began) if at < ordered)
        passed = max(at for at in witness.times(node.name, "check passed", began) if at < uncordoned)
        return cordoned - began, ordered - last_pod, uncordoned - passed

    async def repairs(self, count):
        """Whole repairs by reset, one at a time."""
        say(f"{count} repairs")
        await self.witness.start()
        await self._one_repair(self.live[-1])
        cpu, writes = cpu_seconds(self.operator.pid), self.witness.writes
        timings = [await self._one_repair(self.live[index % LIVE_NODES]) for index in range(count)]
        cpu = cpu_seconds(self.operator.pid) - cpu
        await asyncio.sleep(3)
        cordon, order, release = map(spread, zip(*timings, strict=True))
        return {
            "lineToCordonMs": cordon,
            "lastPodToOrderMs": order,
            "checksToUncordonMs": release,
            "writes": round((self.witness.writes - writes) / count, 1),
            "operatorCpuMs": round(1000 * cpu / count, 1),
        }

    async def _inject(self, name):
        await bulk.write_faults(self.api, name, [bulk.fault(name)])

    async def burst(self, names):
        say(f"a burst of {len(names)}")
        await self.witness.start(NODES)
        began = time.perf_counter()
        await bulk.each(self._inject, names)
        return round(max([await self.witness.first(name, "cordoned", began) for name in names]) - began, 2)

    async def floor(self, burst):
        say("the floor")
        kubeconfig, root = str(self.box.operator_kubeconfig), str(Path(__file__).parents[1])
        process = self.box.plane.spawn(
            "floor", [sys.executable, "-m", "benchmarks.floor"], KUBECONFIG=kubeconfig, PYTHONPATH=root
        )

        async def watching():
            return "watching" in process.log.read_text()

        await until("the bare client", watching)
        await self.witness.start()
        singles, waits = [bulk.name(index) for index in range(self.samples)], []
        for name in singles:
            began = time.perf_counter()
            await self._inject(name)
            waits.append(await self.witness.first(name, "cordoned", began) - began)
            await asyncio.sleep(0.25)
        names = [bulk.name(self.samples + index) for index in range(burst)]
        seconds = await self.burst(names)
        process.kill()

        async def undo(name):
            await bulk.write_faults(self.api, name, [])
            await self.api.patch(NODES, name, {"spec": {"unschedulable": None}})

        await bulk.each(undo, singles + names)
        return {"faultToCordonMs": spread(waits), "burstSeconds": seconds}

    async def idle(self, seconds):
        say(f"idle for {seconds} s")
        await asyncio.sleep(12)
        await self.witness.start()
        cpu, writes = cpu_seconds(self.operator.pid), self.witness.writes + self.witness.events
        await asyncio.sleep(seconds)
        share = 100 * (cpu_seconds(self.operator.pid) - cpu) / seconds
        return {
            "writes": self.witness.writes + self.witness.events - writes,
            "cpuPercent": round(share, 2),
            "seconds": seconds,
        }

    async def failover(self):
        say("failover")
        standby = self.box.spawn_operator("standby")

        async def ready():
            return "ready:" in standby.log.read_text()

        await until("the standby", ready, 300)
        await self.quiet(standby)
        await self.witness.start(NODES)
        leases = LEASES.within(keys.DEFAULT_NAMESPACE)
        renewed = (await self.api.get(leases, keys.LEADER_LEASE))["spec"]["renewTime"]

        async def just_renewed():  # The worst moment to die.
            return (await self.api.get(leases, keys.LEADER_LEASE))["spec"]["renewTime"] != renewed

        await until("a renewal", just_renewed)
        name, began = bulk.name(self.bulk_nodes - 1), time.perf_counter()
        self.operator.kill()
        self.operator = standby
        await self._inject(name)
        seconds = await self.witness.first(name, "cordoned", began) - began
        await self.quiet(standby)
        return round(seconds, 1)


async def measure(nodes, samples, idle_seconds):
    burst = nodes // 5
    async with Sandbox(pace=replace(QUICK, probe=5, usage=10, lease=60, stuck_after=300)) as box:
        bench = Bench(box, min(samples, burst))
        await bench.set_up()
        await bench.grow_to(nodes // 10)
        await bench.start_operator()
        result = {"nodes": nodes, "nodeBytes": await bench.node_bytes(), "burstFaults": burst, "samples": bench.samples}
        result["repairAtATenth"] = await bench.repairs(bench.samples // 2)
        bench.operator.kill()
        await bench.grow_to(nodes)
        result["floor"] = await bench.floor(burst)
        result["start"] = await bench.start_operator()
        result["repair"] = await bench.repairs(bench.samples)
        result["idle"] = await bench.idle(idle_seconds)
        peak = peak_mb(bench.operator.pid)
        result["failoverSeconds"] = await bench.failover()
        result["burstSeconds"] = await bench.burst([bulk.name(bench.bulk_nodes - 2 - index) for index in range(burst)])
        await bench.quiet(bench.operator)
        result["peakMemoryMB"] = round(max(peak, peak_mb(bench.operator.pid)))
        bench.witness.stop()
    return result
