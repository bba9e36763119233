"""The measurements on the control plane."""

import asyncio
import json
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks import bulk, hang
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

    async def quiet(self, process, below=0.04, seconds=2):
        for _ in range(300):
            before = cpu_seconds(process.pid)
            await asyncio.sleep(seconds)
            if cpu_seconds(process.pid) - before < seconds * below:
                return

    async def _between_samples(self):
        """At 5,000 nodes the controller manager takes a second over a repair, on cores that the next one needs."""
        for name in ("kube-controller-manager", "kube-apiserver"):
            await self.quiet(self.box.plane.processes[name], 0.2, 0.15)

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
        await self._between_samples()
        last_pod = max(at for at in witness.times(node.name, "pod gone", began) if at < ordered)
        passed = max(at for at in witness.times(node.name, "check passed", began) if at < uncordoned)
        return cordoned - began, ordered - last_pod, uncordoned - passed

    async def _one_bare_cordon(self, name):
        began = time.perf_counter()
        await self._inject(name)
        cordoned = await self.witness.first(name, "cordoned", began)
        await self._between_samples()
        return cordoned - began

    async def repairs(self, count, *, with_floor=False):
        """Whole repairs by reset, one at a time. The floor takes turns with them, as the machine's speed drifts."""
        say(f"{count} repairs")
        bare = await self._start_bare_client() if with_floor else None
        await self.witness.start()
        await self._one_repair(self.live[-1])
        writes, cpu, timings, floor = self.witness.writes.copy(), 0, [], []
        for index in range(count):
            before = cpu_seconds(self.operator.pid)
            timings.append(await self._one_repair(self.live[index % LIVE_NODES]))
            cpu += cpu_seconds(self.operator.pid) - before
            if bare:
                floor.append(await self._one_bare_cordon(bulk.name(index)))
        await asyncio.sleep(3)
        ours = sum(n for name, n in (self.witness.writes - writes).items() if not name.startswith(bulk.name("")))
        cordon, order, release = map(spread, zip(*timings, strict=True))
        result = {
            "lineToCordonMs": cordon,
            "lastPodToOrderMs": order,
            "checksToUncordonMs": release,
            "writes": round(ours / count, 1),
            "operatorCpuMs": round(1000 * cpu / count, 1),
        }
        if bare:
            bare.kill()
            result["floorMs"] = spread(floor)
        return result

    async def _inject(self, name):
        await bulk.write_faults(self.api, name, [bulk.fault(name)])

    async def burst(self, names):
        say(f"a burst of {len(names)}")
        await self.witness.start(NODES)
        began = time.perf_counter()
        await bulk.each(self._inject, names)
        return round(max([await self.witness.first(name, "cordoned", began) for name in names]) - began, 2)

    async def _start_bare_client(self):
        kubeconfig, root = str(self.box.operator_kubeconfig), str(Path(__file__).parents[1])
        command = [sys.executable, "-m", "benchmarks.floor", bulk.name("")]
        process = self.box.plane.spawn(f"floor-{time.time_ns()}", command, KUBECONFIG=kubeconfig, PYTHONPATH=root)

        async def watching():
            return "watching" in process.log.read_text()

        await until("the bare client", watching)
        return process

    async def bare_burst(self, count):
        """With no operator running."""
        process, names = await self._start_bare_client(), [bulk.name(self.samples + index) for index in range(count)]
        seconds = await self.burst(names)
        process.kill()

        async def undo(name):
            await bulk.write_faults(self.api, name, [])
            await self.api.patch(NODES, name, {"spec": {"unschedulable": None}})

        await bulk.each(undo, names)
        return seconds

    async def set_nodes_aside_for_the_floor(self):
        for index in range(self.samples):
            await self.api.patch(NODES, bulk.name(index), {"metadata": {"labels": {"pool": "under-no-policy"}}})

    async def idle(self, seconds):
        say(f"idle for {seconds} s")
        await asyncio.sleep(12)
        await self.witness.start()
        cpu, writes = cpu_seconds(self.operator.pid), self.witness.writes.total() + self.witness.events
        await asyncio.sleep(seconds)
        share = 100 * (cpu_seconds(self.operator.pid) - cpu) / seconds
        return {
            "writes": self.witness.writes.total() + self.witness.events - writes,
            "cpuPercent": round(share, 2),
            "seconds": seconds,
        }

    async def hung_job(self, count):
        say(f"a hang of {count} nodes")
        names = [bulk.name(self.samples + index) for index in range(count + hang.XIDS_MEANWHILE)]
        await hang.start_job(self.api, names[:count])
        await self._between_samples()
        return await hang.hang(self.api, self.witness, names[:count], names[count:])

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
        result["floorBurstSeconds"] = await bench.bare_burst(burst)
        await bench.set_nodes_aside_for_the_floor()
        result["start"] = await bench.start_operator()
        result["repair"] = await bench.repairs(bench.samples, with_floor=True)
        result["idle"] = await bench.idle(idle_seconds)
        peak = peak_mb(bench.operator.pid)
        result["failoverSeconds"] = await bench.failover()
        result["burstSeconds"] = await bench.burst([bulk.name(bench.bulk_nodes - 2 - index) for index in range(burst)])
        await bench.quiet(bench.operator)
        result["hang"] = await bench.hung_job(nodes * 1024 // 5000)
        result["peakMemoryMB"] = round(max(peak, peak_mb(bench.operator.pid)))
        bench.witness.stop()
    return result
