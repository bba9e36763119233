"""Nodes that serve, get one fault after another and planned work, and have a person on call."""

import asyncio
from datetime import UTC, datetime, timedelta

from gpumend.kube.resources import DEPLOYMENTS, DISRUPTION_BUDGETS, HEALTHS, NODES
from gpumend.sandbox import dra, manifests
from gpumend.sandbox.hardware import Machine
from tests.sandbox.controls import connect_nvlinks, start_fabric_manager
from tests.soak import troubles
from tests.soak.run import Episode

TEAM = "team"
LULL_EVERY = 240
LONGEST_LULL = 90
PLAN_EVERY = 25
LONGEST_WORK = 150
"""Where repairs are always queued, planned work gets a slot only now and then."""
_STEPS = ("RebootNode", "Test", "ResetGPU", "Hold")
_NEEDS_PERSON = ("Release", "SharedIncident", "InMaintenance")


def _machine(index):
    """DRA serves the GPUs of every other machine."""
    machine = Machine(dra=index % 2 == 1)
    machine.connect_rdma(2)
    connect_nvlinks(machine, fabric=True)
    start_fabric_manager(machine)
    return machine


def _slowdown_is_overdue(wait):
    """Whether a load test has had its chance to clear a slowdown. None runs while a pod uses the other GPU."""
    asks = wait.get("reason") == "WaitForRecovery" and wait["needsPerson"] and "summary" in wait
    return asks and datetime.now(UTC) - datetime.fromisoformat(wait["since"]) > timedelta(seconds=12)


class Pool:
    def __init__(self, stage, name, size, rest, *, storm):
        """A node that is well gets its next fault within `rest` seconds. In a `storm`, that fills the budgets."""
        self.stage, self.history, self.random = stage, stage.history, stage.random
        self.name, self.rest, self.storm = name, rest, storm
        self.nodes = [f"{name}-{number}" for number in range(size)]
        self.kubelets = []
        self._lull, self._spared, self._episodes = False, set(), {}

    async def start(self):
        box, size, labels = self.stage.box, len(self.nodes), {"pool": self.name}
        for first in range(0, size, 20):
            batch = enumerate(self.nodes[first : first + 20])
            self.kubelets += await asyncio.gather(*(box.add_node(node, _machine(n), labels) for n, node in batch))
        for node in self.nodes[::9]:
            await box.api.patch(NODES, node, {"spec": {"unschedulable": True}})
        pod = manifests.pod_spec(1, nodeSelector=labels)
        pods, replicas = (pod, await dra.claim_gpus(box.api, TEAM, pod)), min(10, size // 2)
        for index in range(max(2, size // 10)):
            name = f"{self.name}-app-{index}"
            await box.api.create(DEPLOYMENTS.within(TEAM), manifests.deployment(name, replicas, pods[index % 2]))
            await box.api.create(DISRUPTION_BUDGETS.within(TEAM), manifests.disruption_budget(name, maxUnavailable=2))

    # Faults

    def _is_calm(self, kubelet, trouble):
        specs = (record["spec"] for record in self.history.open_records(kubelet.name))
        repairs = any("planned" not in spec or spec.get("release", {}).get("replaced") for spec in specs)
        return not (self.history.serious_faults(kubelet.name) or repairs or trouble.lasts(kubelet.machine))

    def _is_held_for_fault(self, kubelet):
        records = (record.get("status", {}) for record in self.history.open_records(kubelet.name))
        return any(status.get("faults") and "cordonedAt" in status for status in records)

    def _knows_its_parts(self, node):
        """After `release --replaced` an agent learns them anew, and never misses one that fails before that."""
        health = self.history.status(HEALTHS, node)
        ran = any(check["name"] == "fabric-manager" and check.get("hasRun") for check in health.get("checks", []))
        return ran and sum(bool(port.get("expected")) for port in health.get("rdmaPorts", [])) == 2

    async def _signal(self, node, status):
        patch = {"status": {"conditions": [{"type": troubles.SIGNAL, "status": status}]}}
        await self.stage.box.api.patch(NODES, node, patch, subresource="status", kind="strategic")

    async def _suffer(self, kubelet, trouble):
        """Causes one trouble, and waits until the node is well and in service."""
        stage, node, machine = self.stage, kubelet.name, kubelet.machine

        def lasts():
            return trouble is troubles.NOTICE or trouble.lasts(machine)

        await stage.until(f"the agent of {node} knows its parts", lambda: self._knows_its_parts(node), [node])
        episode = self._episodes[node] = Episode(node, trouble.name, datetime.now(UTC))
        if not trouble.harmless:
            stage.episodes.append(episode)
        trouble.cause(machine, self.random.randrange(2))
        if trouble is troubles.NOTICE:
            await self._signal(node, "True")
        if trouble is troubles.MISCALCULATES:
            await stage.maintain([node], {"step": "Test", "deadline": "0s"})
            troubles.mend(machine)
        if trouble.passes:
            what = f"{node} is held for its {trouble.name}"
            await stage.until(what, lambda: self._is_held_for_fault(kubelet) or not lasts(), [node])
            await asyncio.sleep(self.random.uniform(0, 4))
            episode.mended = datetime.now(UTC) if lasts() else None
            troubles.mend(machine)
            await self._signal(node, "False")
        await asyncio.sleep(1.5)  # Until the agent has seen it.
        await stage.until(f"{node} is over its {trouble.name}", lambda: self._is_calm(kubelet, trouble), [node])
        episode.ended = datetime.now(UTC)

    async def torment(self, kubelet):
        stage = self.stage
        while True:
            await stage.pause(self.random.uniform(0, self.rest))
            while (self._lull or kubelet.name in self._spared) and not stage.is_over():
                await asyncio.sleep(0.3)
            if stage.is_over():
                return
            (trouble,) = self.random.choices(troubles.TROUBLES, [each.weight for each in troubles.TROUBLES])
            stage.tally["faults"] += 1
            stage.kinds[trouble.name] += 1
            await self._suffer(kubelet, trouble)

    async def make_lulls(self):
        """Now and then no fault comes until the queue is empty. Or else only dead GPUs would ever get a repair slot."""

        def queue_is_empty():
            return not any(wait.get("reason") in ("CordonBudget", "RepairBudget") for wait in self.history.waits())

        while True:
            await asyncio.sleep(LULL_EVERY)
            self._lull = True
            await self.stage.comes_within(LONGEST_LULL, queue_is_empty)
            self._lull = False

    # The person on call

    def _replace_cards(self, kubelet, only):
        """Replaces each card that is known to be worn out or to miscalculate. Returns whether there was one."""
        faults = self.history.serious_faults(kubelet.name)
        worn = {fault["pci"] for fault in faults if fault.get("code") == "worn-out" and only in (None, fault["pci"])}
        for gpu in (gpu for gpu in kubelet.machine.gpus if gpu.worn_out and gpu.pci in worn):
            gpu.worn_out, self._episodes[kubelet.name].mended = False, datetime.now(UTC)
        return bool(worn) or any(fault.get("code") == "wrong-result" for fault in faults)

    async def _attend(self, kubelet, record):
        status = record.get("status", {})
        wait = status.get("waiting", {})
        if wait.get("reason") not in _NEEDS_PERSON and not _slowdown_is_overdue(wait):
            return
        card = status.get("isolation", {})
        only = None if "needsNode" in card else card.get("pci")
        troubles.mend(kubelet.machine, only)
        replaced = self._replace_cards(kubelet, only)
        critical = any(fault["severity"] == "Critical" for fault in status.get("faults", []))
        if wait["reason"] != "SharedIncident" or critical or "summary" in wait:  # A summary names the release.
            await self.stage.release(record, replaced=replaced)

    async def be_on_call(self):
        """Plays the person who mends and releases a quarantined node, a held one, and those of a shared incident."""
        while True:
            await asyncio.sleep(2)
            for kubelet in self.kubelets:
                for record in self.history.open_records(kubelet.name):
                    await self._attend(kubelet, record)

    # Planned work

    async def plan_work(self):
        """In a storm, four of its six nodes get no new fault meanwhile."""
        async for number in self.stage.rounds(PLAN_EVERY):
            spec, nodes = {"step": _STEPS[number % 4], "deadline": "2s"}, self.random.sample(self.nodes, 6)
            cancel_after = LONGEST_WORK if self.storm else None
            if number % 5 == 2:  # The tenants' pods never finish.
                del spec["deadline"]
                cancel_after = self.random.uniform(10, 30)
            if number % 8 == 7:
                kubelet = self.random.choice([kubelet for kubelet in self.kubelets if kubelet.driver])
                nodes, spec["gpu"] = [kubelet.name], self.random.choice(kubelet.machine.gpus).pci
            self._spared = set(nodes[:4] if self.storm else ())
            try:
                await self.stage.maintain(nodes, spec, cancel_after)
            finally:
                self._spared = set()
