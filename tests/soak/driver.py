"""Throws faults, planned work, refused writes and kills at a sandbox, and records what came of them."""

import asyncio
import itertools
import math
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    HEALTHS,
    INCIDENTS,
    LEASES,
    MAINTENANCES,
    NODES,
    PODS,
    POLICIES,
    REMEDIATIONS,
)
from gpumend.sandbox import dra, manifests
from gpumend.sandbox.cluster import QUICK, Sandbox, until
from gpumend.sandbox.hardware import Machine
from tests.cluster import RULES
from tests.sandbox.controls import connect_nvlinks, start_fabric_manager
from tests.soak import troubles
from tests.soak.bystanders import Bystanders
from tests.soak.history import History
from tests.soak.run import NEIGHBOURS, TRAINING, Episode, Refusal, Run
from tests.soak.training import RANKS, TrainingJob

FAULTY = str(Path(__file__).parents[1] / "loop" / "faulty_operator.py")
LIMITS_SECONDS = 120
PATIENCE = 900
LEASE_SECONDS = 6
LULL_EVERY = 240
LONGEST_LULL = 90
REFUSED_SECONDS = 12
REFUSED_PLACES = ("nodes", "gpuhealths", "gpuremediations", "gpuremediations/status")
SERVING = {"role": "serving"}
NODES_FOR_EACH_JOB = 30
NAMESPACES = ("team", TRAINING, NEIGHBOURS)
RECORDED = (NODES, HEALTHS, REMEDIATIONS, INCIDENTS, MAINTENANCES, *map(PODS.within, NAMESPACES))
RECORDED += (dra.SLICES, dra.CLAIMS, RULES)
_NEEDS_PERSON = ("Release", "SharedIncident", "InMaintenance")


def anonymous_mb(pid):
    """A process's own memory. Resident memory would also count files, whose pages the kernel drops when it likes."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(fields.get(name, "0 kB").split()[0]) for name in ("RssAnon", "VmSwap")) * 1024 / 1e6


def _machine(index):
    """DRA serves the GPUs of every other machine."""
    machine = Machine(dra=index % 2 == 1)
    machine.connect_rdma(2)
    connect_nvlinks(machine, fabric=True)
    start_fabric_manager(machine)
    return machine


class Soak:
    def __init__(
        self, nodes, faults, seed, *, kill_every=20.0, kill_for=1.0, minutes=math.inf, rest=3.0, plant=False, say=print
    ):
        """It ends after `faults` or `minutes`. Operators are killed during the first `kill_for` of it.

        A node that is well gets its next fault within `rest` seconds.
        """
        self.node_count, self.faults, self.minutes, self.rest = nodes, faults, minutes, rest
        self._began = time.monotonic()
        self.kill_every, self.kill_for, self.plant, self.say = kill_every, kill_for, plant, say
        self.random = random.Random(seed)
        self.max_repairing, self.max_held = max(2, nodes // 5), max(4, nodes // 3)
        self.tally, self.kinds = Counter(), Counter()
        self.memory = []
        """The share of the run that is done, and the larger operator's anonymous megabytes, every 30 s."""
        self.jobs, self.episodes, self.refusals = [], [], []
        self._numbers = itertools.count()
        self._lull = False

    @property
    def share_done(self):
        return max(self.tally["faults"] / self.faults, (time.monotonic() - self._began) / 60 / self.minutes)

    # Faults

    def _is_calm(self, kubelet, trouble):
        faults = self.history.latest["gpuhealths", kubelet.name]["status"].get("faults", [])
        serious = any(fault["severity"] != "Info" for fault in faults)
        repairs = [r for r in self.history.open_records(kubelet.name) if "planned" not in r["spec"]]
        return not (serious or repairs or trouble.lasts(kubelet.machine))

    def _is_held_for_fault(self, kubelet):
        records = (record.get("status", {}) for record in self.history.open_records(kubelet.name))
        return any(status.get("faults") and "cordonedAt" in status for status in records)

    async def _signal(self, kubelet, status):
        patch = {"status": {"conditions": [{"type": troubles.SIGNAL, "status": status}]}}
        await self.box.api.patch(NODES, kubelet.name, patch, subresource="status", kind="strategic")

    async def _poll(self, done):
        while not done():
            await asyncio.sleep(0.3)

    async def _suffer(self, kubelet, trouble):
        """Causes one trouble, and waits until the node is well and in service."""
        episode = Episode(kubelet.name, trouble.name, datetime.now(UTC))
        if not trouble.harmless:
            self.episodes.append(episode)
        trouble.cause(kubelet.machine, self.random.randrange(2))
        if trouble is troubles.NOTICE:
            await self._signal(kubelet, "True")
        if trouble is troubles.MISCALCULATES:
            await self._maintain([kubelet], {"step": "Test", "deadline": "0s"})
            troubles.mend(kubelet.machine)
        if trouble.passes:
            await self._poll(lambda: self._is_held_for_fault(kubelet) or not self._lasts(kubelet, trouble))
            await asyncio.sleep(self.random.uniform(0, 4))
            episode.mended = datetime.now(UTC) if self._lasts(kubelet, trouble) else None
            troubles.mend(kubelet.machine)
            await self._signal(kubelet, "False")
        await asyncio.sleep(1.5)  # Until the agent has seen it.
        await self._poll(lambda: self._is_calm(kubelet, trouble))
        episode.ended = datetime.now(UTC)

    def _lasts(self, kubelet, trouble):
        return trouble is troubles.NOTICE or trouble.lasts(kubelet.machine)

    async def _torment(self, kubelet):
        while self.share_done < 1:
            self.tally["faults"] += 1
            await self._poll(lambda: not self._lull)
            await asyncio.sleep(self.random.uniform(0, self.rest))
            (trouble,) = self.random.choices(troubles.TROUBLES, [each.weight for each in troubles.TROUBLES])
            self.kinds[trouble.name] += 1
            try:
                async with asyncio.timeout(PATIENCE):
                    await self._suffer(kubelet, trouble)
            except TimeoutError:  # The checker will name it, unless it was only queued for that long.
                waits = [record.get("status", {}).get("waiting") for record in self.history.open_records(kubelet.name)]
                self.say(f"{kubelet.name} is not over {trouble.name}, and gets no more faults: {waits}")
                return

    async def _make_lulls(self):
        """Now and then no fault comes until the queue is empty. Or else only dead GPUs would ever get a repair slot."""

        def queue_is_empty():
            waits = (record.get("status", {}).get("waiting", {}) for record in self.history.open_records())
            return not any(wait.get("reason") in ("CordonBudget", "RepairBudget") for wait in waits)

        while True:
            await asyncio.sleep(LULL_EVERY)
            self._lull = True
            with suppress(TimeoutError):
                async with asyncio.timeout(LONGEST_LULL):
                    await self._poll(queue_is_empty)
            self._lull = False

    def _slowdown_is_overdue(self, wait):
        """Whether a load test has had its chance to clear a slowdown. None runs while a pod uses the other GPU."""
        asks = wait.get("reason") == "WaitForRecovery" and wait["needsPerson"] and "summary" in wait
        return asks and datetime.now(UTC) - datetime.fromisoformat(wait["since"]) > timedelta(seconds=12)

    async def _be_on_call(self):
        """Plays the person who mends and releases a quarantined node, a held one, and those of a shared incident."""
        while True:
            await asyncio.sleep(2)
            for record in self.history.open_records():
                status, name = record.get("status", {}), record["metadata"]["name"]
                wait = status.get("waiting", {})
                why = wait.get("reason")
                if why not in _NEEDS_PERSON and not self._slowdown_is_overdue(wait):
                    continue
                card = status.get("isolation", {})
                only = None if "needsNode" in card else card.get("pci")
                troubles.mend(self.box.nodes[record["spec"]["nodeName"]].machine, only)
                health = self.history.latest["gpuhealths", record["spec"]["nodeName"]]["status"]
                replaced = any(fault.get("code") == "wrong-result" for fault in health.get("faults", []))
                release = {"id": str(time.monotonic()), "replaced": replaced}
                critical = any(fault["severity"] == "Critical" for fault in status.get("faults", []))
                if why != "SharedIncident" or critical or "summary" in wait:  # A wait with a summary names the release.
                    with suppress(ApiError):
                        await self.box.api.patch(REMEDIATIONS, name, {"spec": {"release": release}})

    # Planned work

    async def _maintain(self, kubelets, spec, cancel_after=None):
        """Asks for planned work, and deletes it when it has finished or after so many seconds."""
        name = f"work-{next(self._numbers)}"
        spec = {**spec, "nodes": [kubelet.name for kubelet in kubelets], "maxUnavailable": 2}
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": name}, "spec": spec}
        await self.box.api.create(MAINTENANCES, body)
        self.tally["maintenances"] += 1

        def finished():
            return "finishedAt" in self.history.latest.get((MAINTENANCES.plural, name), {}).get("status", {})

        with suppress(TimeoutError):
            async with asyncio.timeout(cancel_after):
                await self._poll(finished)
        await self.box.api.delete(MAINTENANCES, name)

    async def _plan_work(self, kubelets):
        """The tenants' pods never finish, so work without a deadline is cancelled in the end."""
        steps = ["RebootNode", "Test", "ResetGPU", "Hold"]
        for number in itertools.count():
            spec = {"step": steps[number % 4], **({} if number % 3 == 2 else {"deadline": "2s"})}
            chosen = self.random.sample(kubelets, 6)
            if number % 8 == 7:
                chosen = [self.random.choice([kubelet for kubelet in kubelets if kubelet.driver])]
                spec["gpu"] = self.random.choice(chosen[0].machine.gpus).pci
            await self._maintain(chosen, spec, self.random.uniform(10, 40))
            if self.share_done >= 1:
                return

    # Hung jobs

    async def _stall(self, job):
        """An evaluation and then a hang, each time in a new Job: a Job's back-off doubles with each evicted pod."""
        while True:
            for hung in (False, True):
                self.tally["hung jobs" if hung else "evaluations"] += 1
                if not await job.stall(self.random.randrange(RANKS), hung=hung):
                    return
            if self.share_done >= 1:
                return
            await job.start_anew()

    # What happens to gpumend

    async def _kill_operators(self, names):
        while True:
            await asyncio.sleep(self.random.uniform(0.5, 1.5) * self.kill_every)
            if self.share_done > self.kill_for:
                return
            process = self.box.plane.processes[self.random.choice(names)]
            process.kill()
            self.tally["operator kills"] += 1
            try:
                if self.tally["operator kills"] % 4 == 0:  # A leader that is back at once keeps its Lease.
                    await asyncio.sleep(LEASE_SECONDS)
            finally:
                process.start()

    def _busy(self, kubelets, phases):
        records = self.history.open_records()
        names = {record["spec"]["nodeName"] for record in records if record.get("status", {}).get("phase") in phases}
        return [kubelet for kubelet in kubelets if kubelet.name in names] or kubelets

    async def _kill_agents(self, kubelets):
        while True:
            await asyncio.sleep(self.random.uniform(0, max(2, 24 / self.max_repairing)))
            self.random.choice(self._busy(kubelets, ("Repairing", "Verifying"))).kill_agent()
            self.tally["agent kills"] += 1

    async def _refuse_writes(self, kubelets):
        """One node at a time has one kind of write refused, for long enough that it must show."""
        switch, attempts = self._switch, self._switch.with_suffix(".log")
        while self.share_done < 1:
            node = self.random.choice(self._busy(kubelets, ("Pending", "Waiting", "Draining"))).name
            began = await self.history.version()
            attempts.write_text("")
            switch.write_text(f"{node} {self.random.choice(REFUSED_PLACES)}")
            await asyncio.sleep(REFUSED_SECONDS)
            switch.write_text("")
            tries = [tuple(map(float, line.split())) for line in attempts.read_text().splitlines()]
            self.refusals.append(Refusal(node, began, await self.history.version(), tries))
            self.tally["refused writes"] += len(tries)
            await asyncio.sleep(self.random.uniform(0, 6))

    async def _report(self):
        while True:
            await asyncio.sleep(30)
            operators = (self.box.plane.processes[name] for name in "ab")
            megabytes = round(max(anonymous_mb(each.pid) for each in operators if each.running), 1)
            self.memory.append((self.share_done, megabytes))
            self.say(f"{dict(self.tally)}, operator {megabytes} MB")

    # The run

    def _policy(self):
        within = f"{LIMITS_SECONDS}s"
        budget = {"maxRepairing": self.max_repairing, "maxCordoned": self.max_held, "maxQuarantined": "100%"}
        timers = {"stuckAfter": "4s", "jobRestart": "2s", "settle": "1s", "recheck": "1s", "verify": "60s"}
        timers |= {"sharedWithin": "1s", "clearFor": "1s", "recovery": "8s", "retention": within}
        return {
            "mode": "Enforce",
            "isolation": "GPU",
            "budget": {**budget, "maxRepairsPerHour": 100_000, "maxFailuresInARow": 100_000},
            "limits": {
                "restarts": 100_000,
                **dict.fromkeys(("rebootsWithin", "resetsWithin", "restartsWithin"), within),
            },
            "timers": timers,
            "drain": {
                "retryAfter": "2s",
                "blockedAfter": "8s",
                "terminationMargin": "10s",
                "degradedFinishWithin": "2s",
            },
            "nodeSignals": [{"name": "notice", "condition": {"type": troubles.SIGNAL}, "evict": True}],
            "loadTest": {"afterRepair": True, "every": "5m"},
        }

    async def _set_up(self):
        box, api = self.box, self.box.api
        await api.create(POLICIES, manifests.policy("default", self._policy()))
        await asyncio.gather(*map(box.add_namespace, NAMESPACES))
        kubelets = []
        for first in range(0, self.node_count, 20):
            numbers = range(first, min(first + 20, self.node_count))
            kubelets += await asyncio.gather(*(box.add_node(f"gpu-{n}", _machine(n), SERVING) for n in numbers))
        for kubelet in kubelets[::9]:
            await api.patch(NODES, kubelet.name, {"spec": {"unschedulable": True}})
        pod = manifests.pod_spec(1, nodeSelector=SERVING)
        pods, replicas = (pod, await dra.claim_gpus(api, "team", pod)), min(10, self.node_count // 2)
        for index in range(max(2, self.node_count // 10)):
            name = f"app-{index}"
            await api.create(DEPLOYMENTS.within("team"), manifests.deployment(name, replicas, pods[index % 2]))
            await api.create(DISRUPTION_BUDGETS.within("team"), manifests.disruption_budget(name, maxUnavailable=2))
        numbers = range(max(1, self.node_count // NODES_FOR_EACH_JOB))
        self.jobs = [TrainingJob(box, f"train-{number}", self.history) for number in numbers]
        self.bystanders = Bystanders(box, self.tally, lambda: self.share_done >= 1)
        await asyncio.gather(self.bystanders.start(), *(job.start() for job in self.jobs))
        return kubelets

    async def _start_operators(self):
        accident = "ignore-budget" if self.plant else f"refuse-listed={self._switch}"
        for name in "ab":
            self.box.spawn_operator(name, f"--lease-duration={LEASE_SECONDS}s", launcher=(FAULTY, accident))

        async def acting():
            with suppress(ApiError):
                return (await self.box.api.get(POLICIES, "default"))["status"].get("actingSince")

        await until("the operator", acting)

    async def _wind_down(self):
        await self.box.api.patch(POLICIES, "default", {"spec": {"loadTest": {"every": None}}})
        await asyncio.sleep(1)
        with suppress(TimeoutError):  # The checker will name it.
            async with asyncio.timeout(PATIENCE / 5):
                await self._poll(lambda: not self.history.open_records())

    async def run(self):
        async with Sandbox(intervals=replace(QUICK, probe=1, usage=1, lease=60), dra=True) as self.box:
            self.history, self._switch = History(self.box.api), self.box.directory / "refused"
            self._switch.write_text("")
            async with asyncio.TaskGroup() as tasks:
                lasting = [tasks.create_task(self.history.follow(where)) for where in RECORDED]
                kubelets = await self._set_up()
                self.history.forget_the_past()
                await self._start_operators()
                lasting.append(tasks.create_task(self._be_on_call()))
                chaos = list(map(tasks.create_task, (self._kill_agents(kubelets), self._make_lulls(), self._report())))
                if self.kill_every:
                    chaos.append(tasks.create_task(self._kill_operators("ab")))
                work = (self._plan_work(kubelets), self._refuse_writes(kubelets), *map(self._stall, self.jobs))
                await asyncio.gather(*map(self._torment, kubelets), *work, self.bystanders.run())
                for task in chaos:
                    task.cancel()
                await self._wind_down()
                await asyncio.sleep(1)
                lease = await self.box.api.get(LEASES.within(keys.DEFAULT_NAMESPACE), keys.LEADER_LEASE)
                self.tally["changes of leader"] = lease["spec"]["leaseTransitions"] - 1
                for task in lasting:
                    task.cancel()
            logs = [self.box.plane.processes[name].log.read_text() for name in "ab"]
            self.tracebacks = sum(log.count("Traceback") for log in logs)
            for log in (log for log in logs if "Traceback" in log):
                self.say(log[log.index("Traceback") :][:4000])
        of_jobs = [kubelet for job in self.jobs for kubelet in job.kubelets]
        return self._as_run([*kubelets, *of_jobs, *self.bystanders.kubelets])

    def _as_run(self, kubelets):
        hardware = {kubelet.name: kubelet.machine.history for kubelet in kubelets}
        done = (happening.what for history in hardware.values() for happening in history)
        self.tally.update(f"{what}s" for what in done if what in ("reset", "reboot", "load-test"))
        deleted = {uid for job in self.jobs for uid in job.deleted}
        events = [event for event in self.history.events if event[2]["metadata"]["uid"] not in deleted]
        stalls = [stall for job in self.jobs for stall in job.stalls]
        within = timedelta(seconds=LIMITS_SECONDS)
        limits = (self.max_repairing, self.max_held, 2, 3, within)
        run = Run(events, hardware, *limits, stalls, self.episodes, self.refusals)
        for record in run.last("gpuremediations"):
            status = record.get("status", {})
            self.tally["planned turns" if "planned" in record["spec"] else "repairs"] += 1
            self.tally["planned turns completed"] += "planned" in record["spec"] and status.get("reason") == "Completed"
            self.tally["of one GPU"] += "isolation" in status
            self.tally["quarantines"] += any(step["rung"] == "Quarantine" for step in status.get("steps", []))
        return run
