"""The cluster that is measured, and the measurements of the operator as a whole."""

import asyncio
import json
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks import bulk
from benchmarks.figures import say
from benchmarks.witness import Witness, cpu_seconds, peak_mb
from gpumend.api import keys
from gpumend.kube.resources import DEPLOYMENTS, LEASES, NODES, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import until
from gpumend.sandbox.hardware import Machine

LIVE_NODES = 20
"""These have a simulated kubelet and the real agent."""
UNLIMITED_BUDGET = {"maxRepairing": "100%", "maxCordoned": "100%", "maxRepairsPerHour": 100_000}
LAST_WRITES_WITHIN = 12
"""Seconds. A policy's counts are written up to ten seconds after they change."""


class Bench:
    def __init__(self, box):
        self.box, self.api = box, box.api
        self.witness = Witness(box.api)
        self.operator = None
        self._bulk_nodes = 0
        self._unused = []
        """The bulk nodes that no part has had yet."""
        self._peak_mb = 0

    async def add_policy(self, pool, **spec):
        spec |= {"budget": UNLIMITED_BUDGET, "nodeSelector": {"matchLabels": {"pool": pool}}}
        await self.api.create(POLICIES, manifests.policy(pool, spec))

    async def set_up(self):
        say("starting the cluster")
        await self.add_policy("live", mode="Enforce", timers={"settle": "0s"}, limits={"resets": 100_000})
        # No agent answers on the bulk nodes, so their repairs stop after the cordon.
        await self.add_policy("bulk", mode="Approve")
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
        names = [bulk.name(index) for index in range(self._bulk_nodes, nodes - LIVE_NODES)]
        await bulk.grow(self.api, self.box.plane, names)
        self._bulk_nodes += len(names)
        self._unused += names
        await self.quiet(self.box.plane.processes["kube-apiserver"], 0.15)

    def take(self, count):
        """Bulk nodes for one part alone."""
        taken, self._unused = self._unused[:count], self._unused[count:]
        return taken

    async def take_out_of_policy(self, count):
        """Bulk nodes that the operator leaves to the bare client."""
        names, patch = self.take(count), {"metadata": {"labels": {"pool": "under-no-policy"}}}
        await bulk.each(lambda name: self.api.patch(NODES, name, patch), names)
        return names

    async def node_bytes(self):
        return len(json.dumps(await self.api.get(NODES, bulk.name(0)), separators=(",", ":")))

    async def quiet(self, process, below=0.04, seconds=2):
        """Waits until a process takes less than this share of a core."""
        for _ in range(300):
            before = cpu_seconds(process.pid)
            await asyncio.sleep(seconds)
            if cpu_seconds(process.pid) - before < seconds * below:
                return

    async def quiet_control_plane(self):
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

    async def need_operator(self):
        if not (self.operator and self.operator.running):
            await self.start_operator()

    def stop_operator(self):
        if self.operator:
            self.peak_megabytes()
            self.operator.kill()

    def peak_megabytes(self):
        """The most that any operator has had resident so far."""
        if self.operator and self.operator.running:
            self._peak_mb = max(self._peak_mb, round(peak_mb(self.operator.pid)))
        return self._peak_mb or None

    @asynccontextmanager
    async def bare_client(self):
        kubeconfig, root = str(self.box.operator_kubeconfig), str(Path(__file__).parents[1])
        command = [sys.executable, "-m", "benchmarks.floor", bulk.name("")]
        process = self.box.plane.spawn(f"floor-{time.time_ns()}", command, KUBECONFIG=kubeconfig, PYTHONPATH=root)

        async def watching():
            return "watching" in process.log.read_text()

        try:
            await until("the bare client", watching)
            yield
        finally:
            process.kill()

    async def cordon_seconds(self, names):
        """From writing a fault for each of these bulk nodes to the last one's cordon."""
        began = time.perf_counter()
        await bulk.each(lambda name: bulk.write_faults(self.api, name, [bulk.fault(name)]), names)
        return max([await self.witness.first(name, "cordoned", began) for name in names]) - began

    async def bare_burst(self, count):
        """With no operator running. The nodes are healthy again afterwards."""
        names = self._unused[:count]
        await self.witness.start(NODES)
        async with self.bare_client():
            seconds = await self.cordon_seconds(names)
        self.witness.stop()

        async def undo(name):
            await bulk.write_faults(self.api, name, [])
            await self.api.patch(NODES, name, {"spec": {"unschedulable": None}})

        await bulk.each(undo, names)
        return round(seconds, 2)

    async def burst(self, count):
        await self.need_operator()
        await self.witness.start(NODES)
        return round(await self.cordon_seconds(self.take(count)), 2)

    async def idle(self, seconds):
        await self.need_operator()
        await asyncio.sleep(LAST_WRITES_WITHIN)
        await self.witness.start()
        cpu, writes = cpu_seconds(self.operator.pid), self.witness.writes.total() + self.witness.events
        await asyncio.sleep(seconds)
        share = 100 * (cpu_seconds(self.operator.pid) - cpu) / seconds
        return {
            "writes": self.witness.writes.total() + self.witness.events - writes,
            "cpuPercent": round(share, 2),
            "seconds": seconds,
        }

    async def failover(self):
        await self.need_operator()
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
        self.stop_operator()
        self.operator = standby
        seconds = await self.cordon_seconds(self.take(1))
        await self.quiet(standby)
        return round(seconds, 1)
