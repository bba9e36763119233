"""Throws faults, planned work, refused writes and kills at a sandbox, and records what came of them."""

import asyncio
import math
import traceback
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from gpumend.api import keys
from gpumend.kube.resources import HEALTHS, INCIDENTS, LEASES, MAINTENANCES, NODES, PODS, POLICIES, REMEDIATIONS
from gpumend.sandbox import dra, manifests, network_test
from gpumend.sandbox.cluster import MAY_RUN_JOBS, QUICK, Sandbox, until
from tests.cluster import RULES
from tests.soak import networks, serving, troubles
from tests.soak.accidents import OPERATORS, Accidents
from tests.soak.bystanders import Bystanders
from tests.soak.history import History
from tests.soak.pools import TEAM, Pool
from tests.soak.run import LIMITS_SECONDS, NEIGHBOURS, SERVING, TRAINING, Budget, Run
from tests.soak.stage import GaveUp, Stage
from tests.soak.training import LIVES, TrainingJob

NODES_FOR_EACH_JOB = 30
CALM_NODES, CALM_REST = 6, 240
CALM_BUDGET, APART_BUDGET = (3, 4), (6, 10)
"""Nodes that are repaired at once, and that are held."""
NAMESPACES = (TEAM, TRAINING, SERVING, NEIGHBOURS)
RECORDED = (NODES, HEALTHS, REMEDIATIONS, INCIDENTS, MAINTENANCES, *map(PODS.within, NAMESPACES))
RECORDED += (dra.SLICES, dra.CLAIMS, RULES)


def anonymous_mb(pid):
    """A process's own memory. Resident memory would also count files, whose pages the kernel drops when it likes."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(fields.get(name, "0 kB").split()[0]) for name in ("RssAnon", "VmSwap")) * 1024 / 1e6


def _policy(max_repairing, max_held, **timers):
    within = f"{LIMITS_SECONDS}s"
    budget = {"maxRepairing": max_repairing, "maxCordoned": max_held, "maxQuarantined": "100%"}
    usual = {"stuckAfter": "4s", "jobRestart": "2s", "settle": "1s", "recheck": "1s", "verify": "60s"}
    usual |= {"sharedWithin": "1s", "clearFor": "1s", "recovery": "8s", "retention": within}
    return {
        "mode": "Enforce",
        "isolation": "GPU",
        "budget": {**budget, "maxRepairsPerHour": 100_000, "maxFailuresInARow": 100_000},
        "limits": {"restarts": 100_000, **dict.fromkeys(("rebootsWithin", "resetsWithin", "restartsWithin"), within)},
        "timers": usual | timers,
        "drain": {"retryAfter": "2s", "blockedAfter": "8s", "terminationMargin": "10s", "degradedFinishWithin": "2s"},
        "nodeSignals": [{"name": "notice", "condition": {"type": troubles.SIGNAL}, "evict": True}],
        "loadTest": {"afterRepair": True},
        "networkTest": {"job": network_test.JOB},
    }


def _names(*parts):
    return {kubelet.name for part in parts for kubelet in part.kubelets}


class Soak:
    """It has three policies.

    `default` has the storm, in which repairs are always queued, and the Jobs and bystanders. `calm` has a few nodes
    with the same faults at a pace that leaves room for planned work. `apart` has the nodes with one kind of trouble.
    """

    def __init__(
        self, nodes, faults, seed, *, kill_every=20.0, kill_for=1.0, minutes=math.inf, rest=3.0, plant=False, say=print
    ):
        """It ends after `faults` or `minutes`. Operators are killed during the first `kill_for` of it.

        A node of the storm that is well gets its next fault within `rest` seconds.
        """
        self.node_count, self.faults, self.seed, self.minutes, self.rest = nodes, faults, seed, minutes, rest
        self.kill_every, self.kill_for, self.plant, self.say = kill_every, kill_for, plant, say
        self.budget = max(2, nodes // 5), max(4, nodes // 3)
        self.memory = []
        """The share of the run that is done, and the larger operator's anonymous megabytes, every second."""

    def _cast(self, box):
        stage = self.stage = Stage(box, History(box.api), self.seed, self.faults, self.minutes, self.say)
        self.storm = Pool(stage, "gpu", self.node_count, self.rest, storm=True)
        self.calm = Pool(stage, "calm", CALM_NODES, CALM_REST, storm=False)
        self.jobs = [TrainingJob(stage, n) for n in range(max(len(LIVES), self.node_count // NODES_FOR_EACH_JOB))]
        self.bystanders, self.accidents = Bystanders(stage), Accidents(stage)
        kinds = (networks.Rack, networks.TestedNodes, serving.RejectingNode, serving.HungServer)
        self.apart = [kind(stage, {"pool": "apart"}) for kind in kinds]

    async def _set_up(self):
        box = self.stage.box
        periodic = {"loadTest": {"afterRepair": True, "every": "5m"}}
        await box.api.create(POLICIES, manifests.policy("default", _policy(*self.budget) | periodic))
        shared_within = f"{networks.SHARED_WITHIN}s"
        pools = {"calm": _policy(*CALM_BUDGET), "apart": _policy(*APART_BUDGET, sharedWithin=shared_within)}
        for name, spec in pools.items():
            selected = {"priority": 1, "nodeSelector": {"matchLabels": {"pool": name}}}
            await box.api.create(POLICIES, manifests.policy(name, spec | selected))
        await asyncio.gather(*map(box.add_namespace, NAMESPACES))
        await self.storm.start()
        await asyncio.gather(*(part.start() for part in (self.calm, self.bystanders, *self.jobs, *self.apart)))
        self.stage.history.forget_the_past()
        self.accidents.start_operators(ignore_budget=self.plant)

        async def acting():
            return all(policy.get("status", {}).get("actingSince") for policy in await box.api.list(POLICIES))

        await until("the operator", acting)

    async def _guarded(self, part):
        """A part that fails ends alone, and the checker reports that."""
        try:
            await part
        except GaveUp as wait:
            self.stage.note_mishap(str(wait))
        except Exception:
            self.stage.note_mishap(traceback.format_exc())

    async def _report(self):
        operators = [self.stage.box.plane.processes[name] for name in OPERATORS]
        while True:
            for _ in range(30):
                await asyncio.sleep(1)
                megabytes = max((anonymous_mb(each.pid) for each in operators if each.running), default=math.nan)
                self.memory.append((self.stage.share_done, megabytes))
            self.say(f"{dict(self.stage.tally)}, operator {megabytes:.1f} MB")

    async def _play(self, spawn):
        stage, storm, accidents, pools = self.stage, self.storm, self.accidents, (self.storm, self.calm)
        stage.begin()
        repaired = [kubelet for part in (*pools, *self.apart) for kubelet in part.kubelets]
        chaos = [accidents.kill_agents(repaired, storm.kubelets, max(2, 24 / self.budget[0])), storm.make_lulls()]
        chaos += [accidents.kill_operators(self.kill_every, self.kill_for)] if self.kill_every else []
        running = list(map(spawn, chaos))
        parts = [pool.torment(kubelet) for pool in pools for kubelet in pool.kubelets]
        parts += [*(pool.plan_work() for pool in pools), accidents.refuse_writes(storm.kubelets)]
        await asyncio.wait(
            list(map(spawn, parts + [part.run() for part in (self.bystanders, *self.jobs, *self.apart)]))
        )
        for task in running:
            task.cancel()

    async def _wind_down(self):
        stage, api = self.stage, self.stage.box.api
        await api.patch(POLICIES, "default", {"spec": {"loadTest": {"every": None}}})
        await asyncio.sleep(1)
        lease = await api.get(LEASES.within(keys.DEFAULT_NAMESPACE), keys.LEADER_LEASE)
        stage.tally["changes of leader"] = lease["spec"]["leaseTransitions"] - 1
        still_open = sorted({record["spec"]["nodeName"] for record in stage.history.open_records()})
        await stage.until("every GpuRemediation has ended", lambda: not stage.history.open_records(), still_open)
        await asyncio.sleep(1)

    async def run(self):
        async with Sandbox(MAY_RUN_JOBS, intervals=replace(QUICK, probe=1, usage=1, lease=60), dra=True) as box:
            self._cast(box)
            async with asyncio.TaskGroup() as tasks:

                def spawn(part):
                    return tasks.create_task(self._guarded(part))

                lasting = [spawn(self.stage.history.follow(where)) for where in RECORDED]
                await self._set_up()
                lasting += map(spawn, (self.storm.be_on_call(), self.calm.be_on_call(), self._report()))
                await self._play(spawn)
                await self._guarded(self._wind_down())
                for task in lasting:
                    task.cancel()
            return self._as_run({name: box.plane.processes[name].log.read_text() for name in OPERATORS})

    def _as_run(self, logs):
        stage, tally = self.stage, self.stage.tally
        hardware = {name: kubelet.machine.history for name, kubelet in stage.box.nodes.items()}
        done = (happening.what for history in hardware.values() for happening in history)
        tally.update(f"{what}s" for what in done if what in ("reset", "reboot", "load-test"))
        deleted = {uid for job in self.jobs for uid in job.deleted}
        tracebacks = [log[log.index("Traceback") :][:4000] for log in logs.values() if "Traceback" in log]
        run = Run(
            events=[event for event in stage.history.events if event[2]["metadata"]["uid"] not in deleted],
            hardware=hardware,
            budgets=[
                Budget(_names(self.storm, self.bystanders, *self.jobs), *self.budget),
                Budget(_names(self.calm), *CALM_BUDGET),
                Budget(_names(*self.apart), *APART_BUDGET),
            ],
            reboots=2,
            resets=3,
            limits_within=timedelta(seconds=LIMITS_SECONDS),
            stalls=stage.stalls,
            episodes=stage.episodes,
            refusals=stage.refusals,
            bad_links=stage.bad_links,
            mishaps=[*stage.mishaps, *stage.history.gaps, *(f"an operator logged a {each}" for each in tracebacks)],
            logs=logs,
        )
        for record in run.last("gpuremediations"):
            status = record.get("status", {})
            tally["repairs"] += "planned" not in record["spec"]
            tally["of one GPU"] += "isolation" in status
            tally["quarantines"] += any(step["rung"] == "Quarantine" for step in status.get("steps", []))
        return run
