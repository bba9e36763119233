"""A rack whose NVLinks and switch trays fail, and nodes under one switch that have their network tested."""

import asyncio
from datetime import UTC, datetime

from gpumend.kube.resources import MAINTENANCES
from gpumend.sandbox import racks
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.network import USUAL_SPEED
from tests.soak.pools import TEAM
from tests.soak.run import LINK_DOWN, RACK, Episode

SHARED_WITHIN = 10
TESTED = tuple(f"net-{number}" for number in range(4))
EVERY = 60
"""Seconds. A node that recovered by itself much more often would be quarantined."""
_SPEEDS = {"slow link": USUAL_SPEED / 4, "dead link": 0, "no bad link": USUAL_SPEED}


class Rack:
    def __init__(self, stage, labels):
        self.stage, self.labels, self.kubelets = stage, {**labels, racks.RACK_LABEL: "nvl72-a"}, []

    async def start(self):
        box = self.stage.box
        self.kubelets = await asyncio.gather(*(box.add_node(node, racks.rack_machine(), self.labels) for node in RACK))
        await self.stage.run_one_pod_on_each(self.kubelets, TEAM)

    async def run(self):
        machines = [kubelet.machine for kubelet in self.kubelets]
        async for number in self.stage.rounds(EVERY):
            await self._fail_tray(machines)
            await self._fail_link(self.kubelets[number % len(RACK)], machines)

    async def _fail_link(self, kubelet, machines):
        """One GPU logs Xid 149, and every other echoes it with Xid 145."""
        stage, episode = self.stage, Episode(kubelet.name, LINK_DOWN, datetime.now(UTC))
        stage.kinds[LINK_DOWN] += 1
        stage.episodes.append(episode)
        racks.fail_link(kubelet.machine, stage.random.randrange(2), machines)

        def all_gpus_are_offered():
            return not any(each.withdrawn or any(gpu.symptom for gpu in each.gpus) for each in machines)

        await stage.until("the rack's GPUs work and are offered", all_gpus_are_offered, RACK)
        await stage.until_in_service(RACK)
        episode.ended = datetime.now(UTC)

    async def _fail_tray(self, machines):
        stage = self.stage

        def is_one_incident():
            return all(any(w.get("reason") == "SharedIncident" for w in stage.history.waits(node)) for node in RACK)

        episodes = [Episode(node, "switch tray", datetime.now(UTC)) for node in RACK]
        stage.kinds["switch tray"] += 1
        stage.episodes += episodes
        racks.set_switch_tray(machines, up=False)
        await stage.until("the rack's nodes are one incident", is_one_incident, RACK)
        await asyncio.sleep(SHARED_WITHIN + 2)  # A node on its own would now be drained.
        for episode in episodes:
            episode.mended = datetime.now(UTC)
        racks.set_switch_tray(machines, up=True)
        await stage.until_in_service(RACK)
        for episode in episodes:
            episode.ended = datetime.now(UTC)


class TestedNodes:
    def __init__(self, stage, labels):
        self.stage, self.labels, self.kubelets = stage, {**labels, racks.SWITCH_LABEL: "leaf-1"}, []

    async def start(self):
        self.kubelets = await asyncio.gather(*(self.stage.box.add_node(n, Machine(), self.labels) for n in TESTED))

    async def run(self):
        async for number in self.stage.rounds(EVERY):
            await self._test(list(_SPEEDS)[number % len(_SPEEDS)], at_once=(4, 2)[number % 2])

    async def _test(self, kind, at_once):
        """Spoils one node's link, tests the network, and mends and releases whichever nodes are convicted."""
        stage, kubelet = self.stage, self.stage.random.choice(self.kubelets)
        stage.kinds[f"network test, {kind}"] += 1
        kubelet.machine.network_speed = _SPEEDS[kind]
        work = await stage.ask_for_work(TESTED, {"step": "NetworkTest", "maxUnavailable": at_once})
        stage.bad_links[work] = set() if _SPEEDS[kind] == USUAL_SPEED else {kubelet.name}
        await stage.until(f"the network test {work} has finished", lambda: stage.has_finished(work), TESTED)
        kubelet.machine.network_speed = USUAL_SPEED
        for conviction in stage.history.status(MAINTENANCES, work)["networkTest"].get("convicted", []):
            await self._release(conviction["node"])
        await stage.until_in_service(TESTED)
        await stage.box.api.delete(MAINTENANCES, work)

    async def _release(self, node):
        def held():
            records = (each for each in self.stage.history.open_records(node) if "planned" not in each["spec"])
            return [each for each in records if each.get("status", {}).get("waiting", {}).get("needsPerson")]

        await self.stage.release(*await self.stage.until(f"{node} is held for its conviction", held, [node]))
