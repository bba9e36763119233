"""Throws faults and kills at a sandbox, and records what the API server and the machines saw."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from gpumend.kube.client import ApiError
from gpumend.kube.resources import (
    DEPLOYMENTS,
    DISRUPTION_BUDGETS,
    HEALTHS,
    INCIDENTS,
    NODES,
    PODS,
    POLICIES,
    REMEDIATIONS,
)
from gpumend.sandbox import manifests
from gpumend.sandbox.cluster import QUICK, Sandbox, until
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from tests.soak.checker import NEIGHBOURS, TRAINING, Run
from tests.soak.training import RANKS, TrainingJob

FAULTY = str(Path(__file__).parents[1] / "loop" / "faulty_operator.py")
# Weight, symptom, cure, complications.
FAULTS = (
    (30, Symptom.XID_119, Cure.RESET, {}),
    (12, Symptom.HANG, Cure.RESET, {}),
    (15, Symptom.SPIN, Cure.EVICTION, {}),
    (5, Symptom.SPIN, Cure.RESET, {}),
    (12, Symptom.GSP_TIMEOUT, Cure.REBOOT, {"refuses_reset": True}),
    (8, Symptom.XID_119, Cure.REBOOT, {}),
    (6, Symptom.GSP_TIMEOUT, Cure.REBOOT, {"traps": True}),
    (7, Symptom.LOST, Cure.REBOOT, {}),
    (5, Symptom.XID_119, Cure.NOTHING, {}),
)
LIMITS_SECONDS = 120
SERVING = {"role": "serving"}
NODES_FOR_EACH_JOB = 30
NAMESPACES = ("team", TRAINING, NEIGHBOURS)
RECORDED = (NODES, HEALTHS, REMEDIATIONS, INCIDENTS, *map(PODS.within, NAMESPACES))


def resident_mb(pid):
    fields = dict(
        line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("Vm")
    )
    return int(fields.get("VmRSS", "0 kB").split()[0]) * 1024 / 1e6


class Soak:
    def __init__(self, nodes, faults, seed, *, kill_every=20.0, plant=False, say=print):
        self.node_count, self.left, self.kill_every, self.plant, self.say = nodes, faults, kill_every, plant, say
        self.random = random.Random(seed)
        self.max_repairing, self.max_held = max(2, nodes // 5), max(4, nodes // 3)
        self.events, self.latest, self.tally = [], {}, Counter()
        self.memory, self.jobs = [], []

    async def _record(self, where):
        listed = await self.box.api.request("GET", where.path())
        version = listed["metadata"]["resourceVersion"]
        for body in listed["items"]:
            self._note(where, "ADDED", body)
        while True:  # A gap in the history would be an ApiError, and end the run.
            async for event in self.box.api.watch(where, version):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(where, event["type"], event["object"])

    def _note(self, where, kind, body):
        body["metadata"].pop("managedFields", None)
        self.events.append((where.plural, kind, body))
        if where is REMEDIATIONS:
            self.latest.setdefault(("records", body["spec"]["nodeName"]), {})[body["metadata"]["name"]] = body
        self.latest[where.plural, body["metadata"]["name"]] = body

    def _open_record(self, node):
        records = self.latest.get(("records", node), {}).values()
        return next((r for r in records if r.get("status", {}).get("phase") not in ("Succeeded", "Cancelled")), None)

    async def _see_through(self, kubelet):
        """Until the node is well and in service. Plays the person who mends a quarantined one."""
        while True:
            await asyncio.sleep(0.3)
            record = self._open_record(kubelet.name)
            if record is None and not any(gpu.symptom for gpu in kubelet.machine.gpus):
                if not self.latest["gpuhealths", kubelet.name]["status"].get("faults"):
                    return
            elif record and record.get("status", {}).get("phase") == "Quarantined":
                kubelet.machine.treat(Cure.NOTHING)
                release = {"spec": {"release": {"id": str(time.monotonic())}}}
                await self.box.api.patch(REMEDIATIONS, record["metadata"]["name"], release)
                await asyncio.sleep(2)

    async def _torment(self, kubelet):
        while self.left > 0:
            self.left -= 1
            await asyncio.sleep(self.random.uniform(0, 3))
            _, symptom, cure, options = self.random.choices(FAULTS, [fault[0] for fault in FAULTS])[0]
            kubelet.machine.break_gpu(self.random.randrange(2), symptom, cure, **options)
            self.tally["faults"] += 1
            with suppress(TimeoutError):  # The checker will name it.
                async with asyncio.timeout(900):
                    await self._see_through(kubelet)
                    continue
            return

    async def _stall(self, job):
        """An evaluation, and then a hang."""
        # One hang only: the Job controller's back-off doubles with each evicted pod, and soon takes minutes.
        for hung in (False, True):
            self.tally["hung jobs" if hung else "evaluations"] += 1
            if not await job.stall(self.random.randrange(RANKS), hung=hung):
                return

    async def _kill_operators(self, names):
        while True:
            await asyncio.sleep(self.random.uniform(0.5, 1.5) * self.kill_every)
            process = self.box.plane.processes[self.random.choice(names)]
            process.kill()
            process.start()
            self.tally["operator kills"] += 1

    async def _meddle(self, kubelets):
        while True:
            await asyncio.sleep(self.random.uniform(0, max(2, 24 / self.max_repairing)))
            busy = [
                k
                for k in kubelets
                if (self._open_record(k.name) or {}).get("status", {}).get("phase") in ("Repairing", "Verifying")
            ]
            victim = self.random.choice(busy or kubelets)
            victim.kill_agent()
            self.tally["agent kills"] += 1

    async def _report(self):
        while True:
            await asyncio.sleep(30)
            self.memory.append(round(max(resident_mb(self.box.plane.processes[name].pid) for name in ("a", "b"))))
            self.say(f"{dict(self.tally)}, operator {self.memory[-1]} MB")

    async def _set_up(self):
        box, api = self.box, self.box.api
        within = f"{LIMITS_SECONDS}s"
        budget = {"maxRepairing": self.max_repairing, "maxCordoned": self.max_held, "maxQuarantined": "100%"}
        spec = {
            "mode": "Enforce",
            "budget": {**budget, "maxRepairsPerHour": 100_000, "maxFailuresInARow": 100_000},
            "limits": {"rebootsWithin": within, "resetsWithin": within, "restarts": 100_000},
            "timers": {"stuckAfter": "4s", "jobRestart": "2s", "settle": "1s", "recheck": "1s", "verify": "60s"},
            "drain": {"retryAfter": "2s", "blockedAfter": "8s", "terminationMargin": "10s"},
        }
        await api.create(POLICIES, manifests.policy("default", spec))
        await asyncio.gather(*map(box.add_namespace, NAMESPACES))
        kubelets = []
        for first in range(0, self.node_count, 20):
            names = (f"gpu-{index}" for index in range(first, min(first + 20, self.node_count)))
            kubelets += await asyncio.gather(*(box.add_node(name, Machine(), SERVING) for name in names))
        for kubelet in kubelets[::10]:
            await api.patch(NODES, kubelet.name, {"spec": {"unschedulable": True}})
        pod = manifests.pod_spec(1, nodeSelector=SERVING)
        for index in range(max(1, self.node_count // 10)):
            await api.create(
                DEPLOYMENTS.within("team"),
                manifests.deployment(f"app-{index}", min(10, self.node_count), pod),
            )
            await api.create(
                DISRUPTION_BUDGETS.within("team"), manifests.disruption_budget(f"app-{index}", maxUnavailable=2)
            )
        numbers = range(max(1, self.node_count // NODES_FOR_EACH_JOB))
        self.jobs = [TrainingJob(box, f"train-{number}", self.latest) for number in numbers]
        await asyncio.gather(*(job.start() for job in self.jobs))
        launcher = {"launcher": (FAULTY, "ignore-budget")} if self.plant else {}
        for name in "ab":
            box.spawn_operator(name, "--lease-duration=6s", **launcher)

        async def acting():
            with suppress(ApiError):
                return (await api.get(POLICIES, "default"))["status"].get("actingSince")

        await until("the operator", acting)
        return kubelets

    async def run(self):
        async with Sandbox(pace=replace(QUICK, probe=1, usage=1, lease=30)) as self.box:
            kubelets = await self._set_up()
            async with asyncio.TaskGroup() as tasks:
                recorders = [tasks.create_task(self._record(where)) for where in RECORDED]
                await asyncio.sleep(1)
                chaos = [tasks.create_task(job) for job in (self._meddle(kubelets), self._report())]
                if self.kill_every:
                    chaos.append(tasks.create_task(self._kill_operators("ab")))
                await asyncio.gather(*map(self._torment, kubelets), *map(self._stall, self.jobs))
                for task in chaos:
                    task.cancel()
                await asyncio.sleep(2)
                for task in recorders:
                    task.cancel()
            self.tracebacks = sum(self.box.plane.processes[name].log.read_text().count("Traceback") for name in "ab")
        self.tally.update(h.what + "s" for k in kubelets for h in k.machine.history if h.what in ("reset", "reboot"))
        records = [body for (plural, _), body in self.latest.items() if plural == REMEDIATIONS.plural]
        self.tally["repairs"] = len(records)
        self.tally["quarantines"] = sum(
            "Quarantine" in [s["rung"] for s in r["status"].get("steps", [])] for r in records
        )
        kubelets += [kubelet for job in self.jobs for kubelet in job.kubelets]
        hardware = {kubelet.name: kubelet.machine.history for kubelet in kubelets}
        stalls = [stall for job in self.jobs for stall in job.stalls]
        within = timedelta(seconds=LIMITS_SECONDS)
        return Run(self.events, hardware, self.max_repairing, self.max_held, 2, 3, within, stalls)
