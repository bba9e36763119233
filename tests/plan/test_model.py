"""Random faults, crashes, policy edits and stale reads, with the promises checked after each step."""

import itertools
import os
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpumend.api import keys
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, NODES, POLICIES, REMEDIATIONS
from gpumend.plan.actions import WriteSpec
from tests.plan.world import CURES, GPUS, KINDS, LABELS, MONITOR, Conflict, Pod, World

RUNS = int(os.environ.get("GPUMEND_MODEL_RUNS", 0))
nodes, gpus = st.sampled_from(["n0", "n0", "n1", "n2", "n3"]), st.sampled_from(GPUS)
rarely = st.sampled_from([False, False, True])
MOMENTS = ["due", "in a frozen leader's hand", "written", "running", "overdue"]
EVENTS = ["pause", "observe", "force", "delete", "uncordon", "reboot"]
CLOSED = ("Succeeded", "Cancelled", "Observed")


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(nodes=4)
        self.world.on_order, self.world.on_run = self.order_written, self.order_runs
        self.ids = itertools.count()
        self.frozen = None
        self.was_faulty = set()
        self.history_erased = set()
        self.meddled = set()

    def held(self, name):
        return keys.HOLD in self.world.node(name)["metadata"].get("annotations", {})

    def open_records(self, name):
        return [r for r in self.world.records(name) if r.get("status", {}).get("phase") not in CLOSED]

    # What may happen.

    @initialize(trouble=st.lists(st.tuples(st.sampled_from([*CURES, None]), rarely, rarely), min_size=1, max_size=4))
    def begin(self, trouble):
        for name, (cure, protected, unkillable) in zip(self.world.boxes, trouble, strict=False):
            self.schedule(name, GPUS[0], protected, unkillable)
            self.fault(name, GPUS[0], cure, "Critical", stale=cure is None)

    @rule(
        name=nodes,
        gpu=gpus,
        cure=st.sampled_from([None, *CURES]),
        severity=st.sampled_from(["Critical", "Degraded", "Info"]),
        stale=st.booleans(),
    )
    def fault(self, name, gpu, cure, severity, stale):
        stale = stale and cure != CURES[0]
        self.world.fault(name, gpu, cure, severity=severity, stale=stale)
        if (severity != "Info" and (cure or not stale)) or self.world.boxes[name].broken:
            self.was_faulty.add(name)

    @rule(name=nodes, gpu=st.sampled_from([None, *GPUS]), protected=st.booleans(), unkillable=st.booleans())
    def schedule(self, name, gpu, protected, unkillable):
        spec, box = self.world.node(name).get("spec", {}), self.world.boxes[name]
        if not (spec.get("unschedulable") or spec.get("taints") or any(gpu and pod.gpu == gpu for pod in box.pods)):
            number = next(self.ids)
            box.pods.append(Pod(f"pod-{number}", gpu, protected, unkillable, owner=f"Deployment/app-{number}"))

    @rule(name=nodes, times=st.integers(1, 4))
    def reconcile_from_a_stale_cache(self, name, times):
        for _ in range(times):
            self.world.reconcile(name)

    @rule(kind=st.sampled_from(KINDS), count=st.integers(1, 4))
    def deliver(self, kind, count):
        self.world.deliver(kind, count)

    @rule(name=nodes, writes=st.integers(0, 3))
    def crash(self, name, writes):
        self.world.reconcile(name, writes)

    @rule(name=nodes)
    def node_moves(self, name):
        self.world.kubelet(name)
        self.world.agent(name)

    @rule(rounds=st.integers(1, 5), minutes=st.sampled_from([0, 1, 5, 40]))
    def everything_runs(self, rounds, minutes):
        self.world.run(minutes, rounds, self.budgets_hold)

    @rule(minutes=st.sampled_from([1, 11, 36, 300]))
    def time_passes(self, minutes):
        self.world.now += timedelta(minutes=minutes)

    @rule(name=nodes, cure=st.sampled_from(CURES[1:3]), times=st.integers(1, 4))
    def fault_keeps_coming_back(self, name, cure, times):
        for _ in range(times):
            self.fault(name, GPUS[0], cure, "Critical", stale=False)
            self.world.run(20, 10, self.budgets_hold)

    def order_due(self, name):
        """Moves one node on until its next pass would give an order, and returns that pass."""
        for _ in range(10):
            view, decision = self.world.decide(name)
            last = decision.actions[-1] if decision.actions else None
            if isinstance(last, WriteSpec) and last.spec.order and last.spec.order.action != "Verify":
                return view, decision.actions
            self.world.reconcile(name)
            self.world.kubelet(name)
            self.world.deliver(HEALTHS)
        return None

    @rule(name=nodes, order_is=st.sampled_from(MOMENTS), event=st.sampled_from(EVENTS))
    def something_happens_at_the_worst_moment(self, name, order_is, event):
        """Chance alone seldom hits the few steps around an order."""
        world = self.world
        self.fault(name, GPUS[0], "ResetGPU", "Critical", stale=False)
        if not (due := self.order_due(name)):
            return
        view, writes = due
        if order_is == "in a frozen leader's hand":
            world.reconcile(name, len(writes) - 1)
            self.frozen = view, writes[-1]
        elif order_is != "due":
            world.reconcile(name)
        if order_is in ("running", "overdue"):
            world.agent(name)
        if order_is == "overdue":
            self.time_passes(36)

        if event == "pause":
            self.toggle_pause()
        elif event == "observe":
            self.edit_policy("Observe", suspend=False)
        elif event in ("force", "delete"):
            self.steer(name, event)
        else:
            self.meddle(name, event)
        world.reconcile(name)
        world.calm_down()
        self.only_our_own_changes_are_undone()
        ran = len(world.boxes[name].ran)
        self.leader_wakes()
        world.agent(name)
        if event == "observe" or world.store[CONFIG_MAPS]:
            assert len(world.boxes[name].ran) == ran, "an order that was called off ran"

    @rule()
    def leader_wakes(self):
        if self.frozen:
            self.world.on_order = lambda *_: None  # Judged when it runs: by then someone may have taken it back.
            with suppress(Conflict):
                self.world.apply(*self.frozen)
            self.world.on_order, self.frozen = self.order_written, None

    @rule(mode=st.sampled_from(["Observe", "Approve", "Enforce", None]), suspend=st.booleans())
    def edit_policy(self, mode, suspend):
        if mode:
            self.world.set_policy(mode=mode, suspend=suspend)
        else:
            self.world.delete(POLICIES, "p")

    @rule()
    def toggle_pause(self):
        if self.world.store[CONFIG_MAPS]:
            self.world.delete(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP)
        else:
            self.world.create(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP, {"data": {"pause.test": "why"}})

    @rule(name=nodes, what=st.sampled_from(["approve", "release", "force", "delete"]))
    def steer(self, name, what):
        for record in self.open_records(name):
            record_name, release = record["metadata"]["name"], {"id": str(next(self.ids)), "force": what == "force"}
            if what == "delete":
                self.world.delete(REMEDIATIONS, record_name)
                self.history_erased.add(name)
            else:
                spec = (
                    {"approval": {"upTo": "ResetGPU", "by": "someone"}} if what == "approve" else {"release": release}
                )
                self.world.patch(REMEDIATIONS, record_name, {"spec": spec})

    @rule(name=nodes, what=st.sampled_from(["uncordon", "cordon", "reboot", "delete health", "agent"]))
    def meddle(self, name, what):
        world, box = self.world, self.world.boxes[name]
        if what == "uncordon":
            world.patch(NODES, name, {"spec": {"unschedulable": None}})
            box.cordoned_by_person = False
            self.meddled.add(name)
        elif what == "cordon" and not self.held(name):
            world.patch(NODES, name, {"spec": {"unschedulable": True}})
            box.cordoned_by_person = True
        elif what == "reboot":
            world.reboot(name)
        elif what == "delete health" and box.agent_alive:
            status = world.store[HEALTHS][name]["status"]
            world.delete(HEALTHS, name)
            world.report(name, faults=status.get("faults", []), order=status.get("order"))
        elif what == "agent":
            box.agent_alive = not box.agent_alive

    # What must hold.

    def order_written(self, name, order, view):
        if order["action"] == "Verify":
            return
        world, box = self.world, self.world.boxes[name]
        spec = world.store[POLICIES]["p"]["spec"]
        assert spec["mode"] != "Observe" and not spec.get("suspend") and not world.store[CONFIG_MAPS]
        if spec["mode"] == "Approve":
            assert order["action"] == "ResetGPU" and any("approval" in r["spec"] for r in self.open_records(name))
        assert world.node(name)["spec"]["unschedulable"]
        assert box.agent_alive and order["bootID"] == box.boot
        assert name in self.was_faulty, "old news or a harmless fault led to a repair"
        if order["action"] == "ResetGPU":
            assert not [pod for pod in box.pods if pod.gpu in (order["gpus"] or GPUS)]
            assert world.node(name)["metadata"]["labels"][MONITOR] == "false"
        else:
            assert all(pod.dies_at and pod.dies_at + timedelta(minutes=2) <= world.now for pod in box.pods)

    def order_runs(self, name, order):
        world, box = self.world, self.world.boxes[name]
        assert self.held(name), "an order ran on a node that had been given back"
        assert order["id"] not in [earlier["id"] for _, earlier in box.ran]
        if name not in self.meddled:
            in_scope = [p for p in box.pods if order["action"] == "RebootNode" or p.gpu in (order["gpus"] or GPUS)]
            assert all(pod.dies_at for pod in in_scope)
        if name not in self.history_erased:
            limit, days = (2, 7) if order["action"] == "RebootNode" else (3, 1)
            same = [o for at, o in box.ran if o["action"] == order["action"] and world.now - at < timedelta(days=days)]
            assert all(sum(gpu in (o["gpus"] or GPUS) for o in same) < limit for gpu in order["gpus"] or GPUS)

    @invariant()
    def budgets_hold(self):
        world = self.world
        assert sum(map(self.held, world.boxes)) <= 3
        phases = {name: [r.get("status", {}).get("phase") for r in self.open_records(name)] for name in world.boxes}
        if not self.history_erased:
            assert sum("Draining" in each or "Repairing" in each for each in phases.values()) <= 1
            if not any(
                step["rung"] == "Quarantine"
                for n in world.boxes
                for r in world.records(n)
                for step in r.get("status", {}).get("steps", [])
            ):
                assert sum(map(self.held, world.boxes)) <= 2
        assert all(sum(phase not in (None, "Pending") for phase in each) <= 1 for each in phases.values())
        assert not any(pod.protected and pod.dies_at for box in world.boxes.values() for pod in box.pods)

    @invariant()
    def only_our_own_changes_are_undone(self):
        for name, box in self.world.boxes.items():
            node = self.world.node(name)
            assert node.get("spec", {}).get("unschedulable") or not box.cordoned_by_person
            if not self.held(name):
                assert node["metadata"]["labels"] == LABELS
                assert not node["metadata"].get("annotations") and not node.get("spec", {}).get("taints")
                assert bool(node.get("spec", {}).get("unschedulable")) == box.cordoned_by_person or name in self.meddled
                assert box.running is None, "the node was given back under an order"

    def teardown(self):
        """Left in peace, every node ends up in service or in quarantine."""
        world = self.world
        world.set_policy(
            budget={"maxRepairing": 1, "maxCordoned": 4, "maxFailuresInARow": 9}, drain={"degradedFinishWithin": "1s"}
        )
        world.delete(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP)
        for box in world.boxes.values():
            box.agent_alive = True
            for pod in box.pods:
                pod.protected = False
        for _ in range(12):
            world.run(minutes=20, rounds=10)
            if all(r["status"]["phase"] == "Quarantined" for name in world.boxes for r in self.open_records(name)):
                break
        for name in world.boxes:
            assert [r["status"]["phase"] for r in self.open_records(name)] == ["Quarantined"] * self.held(name)
        self.only_our_own_changes_are_undone()


Promises.TestCase.settings = settings(
    max_examples=RUNS or 60,
    stateful_step_count=60 if RUNS else 40,
    derandomize=not RUNS,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
TestPromises = Promises.TestCase


@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("order_is", MOMENTS)
def test_every_event_at_every_moment_of_an_order(order_is, event):
    machine = Promises()
    machine.begin([("ResetGPU", False, False)])
    assert machine.order_due("n0")
    machine.something_happens_at_the_worst_moment("n0", order_is, event)
    machine.teardown()
