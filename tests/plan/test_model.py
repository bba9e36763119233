"""Random faults, planned work, holds, Nodes that come back, crashes, policy edits, refused writes and stale reads.

The promises are checked after each step. In the end every node is in service, or is held and says why.
"""

import itertools
from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpumend.api import keys
from gpumend.cli.state import ClusterState
from gpumend.cli.views import status
from gpumend.kube.client import ApiError
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, PODS, POLICIES, REMEDIATIONS
from gpumend.plan.actions import WriteSpec
from gpumend.plan.overview import is_simply_healthy
from tests.plan.dra import RULES
from tests.plan.helpers import allocate
from tests.plan.histories import in_parts, run_part
from tests.plan.machines import STARTUP
from tests.plan.network import NETWORK_TEST, USUAL
from tests.plan.other_controllers import CHECK_JOB, TEMPLATE
from tests.plan.promises import WRITES, NodePromises, is_write, phase
from tests.plan.test_racks import KEYS, xid
from tests.plan.world import CURES, GPUS, KINDS, Pod, World

nodes, gpus = st.sampled_from(["n0", "n0", "n1", "n2", "n3"]), st.sampled_from(GPUS)
rarely = st.sampled_from([False, False, True])
cures = st.sampled_from([*CURES, "External", None])
ports = st.sampled_from(["Critical", "Degraded", None])
extras = st.fixed_dictionaries(
    {
        "escalation": st.sampled_from([{}, {"external": TEMPLATE}, {"external": TEMPLATE, "replaceNode": True}]),
        "checks": st.sampled_from([{}, {"job": CHECK_JOB}]),
        "loadTest": st.sampled_from([{}, {"afterRepair": True}, {"every": "1d"}]),
        "newNodes": st.just({"taint": STARTUP["key"]}),
        "networkTest": st.just(NETWORK_TEST["networkTest"]),
        "isolation": st.sampled_from(["GPU", "Node"]),
    }
)
planned_steps = st.sampled_from(["RebootNode", "ResetGPU", "Test", "NetworkTest", "Hold"])
held = st.sampled_from([{}, {}, *({"gpu": gpu} for gpu in GPUS)])
MOMENTS = ["due", "in a frozen leader's hand", "written", "running", "overdue"]
EVENTS = ["pause", "observe", "force", "delete", "uncordon", "reboot", "hold"]


class Promises(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.world = World(nodes=4)
        self.world.resync, self.world.autoscaler = False, True
        for name, box in self.world.boxes.items():
            box.can_test()
            self.world.report(name)
        self.promises = NodePromises(self.world)
        self.ids = itertools.count()
        self.extras = {}
        self.frozen = None

    def present(self, name):
        """The node's machine, after waiting for a replacement if its Node was deleted."""
        if name not in self.world.store[NODES]:
            self.world.replace_machine(name)
        return self.world.boxes[name]

    def collect_garbage(self, owner_uid):
        for kind, objects in list(self.world.store.items()):
            for key, body in list(objects.items()):
                if any(owner.get("uid") == owner_uid for owner in body["metadata"].get("ownerReferences") or ()):
                    self.world.delete(kind, key)

    # What happens to the nodes.

    @initialize(trouble=st.lists(st.tuples(cures, rarely, rarely), min_size=1, max_size=4), extras=extras)
    def begin(self, trouble, extras):
        self.extras = extras
        for name in ("n0", "n1", "n2") if extras.get("isolation") == "GPU" else ():
            self.world.serve_by_dra(name)
        self.edit_policy("Enforce", suspend=False)
        for name, (cure, protected, unkillable) in zip(self.world.boxes, trouble, strict=False):
            self.schedule(name, GPUS[0], protected, unkillable)
            self.fault(name, GPUS[0], cure, "Critical", stale=cure is None)

    @rule(name=nodes, gpu=gpus, cure=cures, severity=st.sampled_from(["Critical", "Degraded", "Info"]), stale=rarely)
    def fault(self, name, gpu, cure, severity, stale):
        stale, box = stale and cure != CURES[0], self.present(name)
        self.world.fault(name, gpu, cure, severity=severity, stale=stale)
        if (severity != "Info" and (cure or not stale)) or box.broken:
            self.promises.was_faulty.add(name)

    @rule(name=nodes, cure=st.sampled_from(CURES[1:3]), times=st.integers(1, 4))
    def fault_keeps_coming_back(self, name, cure, times):
        for _ in range(times):
            self.fault(name, GPUS[0], cure, "Critical", stale=False)
            self.world.run(20, 10, self.budgets_hold)

    @rule(names=st.sampled_from([["n0"], ["n0"], ["n1"], ["n0", "n1", "n2"]]), severity=ports)
    def ports_change(self, names, severity):
        """One node's, or those of a switch. They give no reason for a reset or a reboot."""
        self.world.now += timedelta(seconds=1)
        for name in names:
            self.present(name)
            self.world.set_port(name, severity)

    @rule(down=st.sampled_from([[], ["n0"], ["n0", "n1", "n2"]]), cure=st.sampled_from([None, *CURES[1:]]))
    def nvlinks_fail(self, down, cure):
        """All four nodes are one clique from now on. Every GPU logs the echo, which gives no reason for a repair."""
        for name in self.world.boxes:
            broken = self.present(name).broken
            self.world.patch(NODES, name, {"metadata": {"labels": {KEYS["rack"]: "a"}}})
            self.promises.was_faulty |= {name} if broken or name in down else set()
        self.world.deliver(NODES)
        for name in self.world.boxes:
            xid(self.world, 145, name, GPUS[1])
        for name in down:
            xid(self.world, 149, name, cure=cure if name == "n0" else None)

    @rule(name=nodes)
    def gpu_is_withdrawn(self, name):
        if not self.present(name).device_plugin:
            self.world.start_device_plugin(name)
        if self.world.boxes[name].minors:
            self.world.boxes[name].withdrawn.add(GPUS[1])
            self.world.publish(name)
        else:
            allocate(self.world, 1, name)

    @rule(name=nodes, gpu=st.sampled_from([None, *GPUS]), protected=st.booleans(), unkillable=st.booleans())
    def schedule(self, name, gpu, protected, unkillable):
        box = self.present(name)
        spec = self.world.node(name).get("spec", {})
        if not (spec.get("unschedulable") or spec.get("taints") or any(gpu and pod.gpu == gpu for pod in box.pods)):
            number = next(self.ids)
            pod = Pod(f"pod-{number}", gpu, protected, unkillable, owner=f"Deployment/app-{number}")
            if not (gpu and box.minors):
                box.pods.append(pod)
            elif gpu in self.world.open_to_claims(name):
                self.world.start_with_claim(name, pod, shared=number % 5 == 4)

    @rule(name=nodes)
    def node_moves(self, name):
        self.world.move(name)

    @rule(name=nodes, minutes=st.sampled_from([0, 1, 5]), noticed=st.booleans())
    def node_registers_again(self, name, minutes, noticed):
        """The machine restarts, and its Node is away for less or more than `timers.nodeReturn`."""
        world = self.world
        self.present(name).pods.clear()
        world.reboot(name, "RestartWorkload")
        self.promises.registers_again(name)
        world.register_again(name, timedelta(minutes=minutes), world.calm_down if noticed else lambda: None)

    @rule(rounds=st.integers(1, 5), minutes=st.sampled_from([0, 1, 5, 40]))
    def everything_runs(self, rounds, minutes):
        self.world.run(minutes, rounds, self.budgets_hold)
        self.promises.only_held_cards_are_tainted()

    @rule(minutes=st.sampled_from([1, 11, 36, 300]))
    def time_passes(self, minutes):
        self.world.now += timedelta(minutes=minutes)

    # What happens to the operator.

    @rule(name=nodes, times=st.integers(1, 4))
    def reconcile_from_a_stale_cache(self, name, times):
        for _ in range(times):
            self.world.reconcile(name)

    @rule(kind=st.sampled_from([*KINDS, PODS]), count=st.integers(1, 4))
    def deliver(self, kind, count):
        self.world.deliver(kind, count)

    @rule(name=nodes, writes=st.integers(0, 3))
    def crash(self, name, writes):
        self.world.reconcile(name, writes)

    @rule(name=nodes, write=st.integers(1, 3))
    def answer_is_lost(self, name, write):
        """The write is stored, and the operator sees a time-out."""
        self.world.loses_answer_to = self.world.writes + write
        self.world.reconcile(name)
        self.world.loses_answer_to = None

    @rule(name=nodes, what=st.sampled_from([None, *WRITES]))
    def webhook_denies(self, name, what):
        """What is still being denied a minute later must show by then."""
        world, promises = self.world, self.promises
        promises.refused = {name: what} if what else {}

        def just_denied():
            return name in promises.denials and promises.denials[name] >= world.now - timedelta(seconds=1)

        world.run(0, 1, self.budgets_hold)
        denied_at_first = just_denied()
        world.run(1, 6, self.budgets_hold)
        if not (what and denied_at_first):
            return
        # A write that succeeds starts the count again, and so does a long wait in the queue.
        if just_denied() and name not in world.operator.nodes.blocked():
            world.run(0.5, 3, self.budgets_hold)
        if just_denied():
            promises.refusal_shows(name)

    def order_due(self, name):
        """Moves one node on until its next pass would give an order. Returns whether it got there."""
        for _ in range(10):
            actions = self.world.decide(name)[1].actions
            last = actions[-1] if actions else None
            if isinstance(last, WriteSpec) and last.spec.order and last.spec.order.action != "Verify":
                return True
            self.world.reconcile(name)
            self.world.kubelet(name)
            self.world.deliver(HEALTHS)
            self.world.deliver(PODS)
        return False

    @rule(name=nodes, order_is=st.sampled_from(MOMENTS), event=st.sampled_from(EVENTS), planned=rarely)
    def something_happens_at_the_worst_moment(self, name, order_is, event, planned=False):
        """Chance alone seldom hits the few steps around an order."""
        world = self.world
        self.promises.refused = {}
        if planned:
            world.maintain("ResetGPU", f"work-{next(self.ids)}", nodes=[name], deadline="0s")
            world.deliver(MAINTENANCES)
            world.reconcile_planned()
        else:
            self.fault(name, GPUS[0], "ResetGPU", "Critical", stale=False)
        if not self.order_due(name):
            return
        if order_is == "in a frozen leader's hand":
            self.frozen = world.freeze_leader(
                lambda: world.reconcile(name), lambda request: is_write(request, "an order")
            )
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
        elif event == "cancel":
            self.cancel_planned_work()
        elif event == "hold":
            self.hold(name, {"deadline": "0s"}, rounds=0)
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
        cancelled = event == "cancel" and order_is != "running" and not world.store[MAINTENANCES]
        if (event == "observe" and not planned) or cancelled or world.store[CONFIG_MAPS]:
            assert len(world.boxes[name].ran) == ran, "an order that was called off ran"

    @rule()
    def leader_wakes(self):
        """Its write is judged when it runs: by then someone may have taken it back."""
        if self.frozen:
            with suppress(ApiError):
                self.world.serve(self.frozen)
            self.frozen = None

    # What people do.

    @rule(mode=st.sampled_from(["Observe", "Approve", "Enforce", None]), suspend=st.booleans())
    def edit_policy(self, mode, suspend):
        if mode:
            self.world.set_policy(mode=mode, suspend=suspend, **self.extras)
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
        for record in self.promises.open_records(name):
            record_name, release = record["metadata"]["name"], {"id": str(next(self.ids)), "force": what == "force"}
            if what == "delete":
                self.world.delete(REMEDIATIONS, record_name)
                self.collect_garbage(record["metadata"]["uid"])
                self.promises.history_erased.add(name)
                self.promises.slot_forgotten.add(name)
            else:
                spec = (
                    {"approval": {"upTo": "ResetGPU", "by": "someone"}} if what == "approve" else {"release": release}
                )
                self.world.patch(REMEDIATIONS, record_name, {"spec": spec})

    @rule(name=nodes, what=st.sampled_from(["uncordon", "cordon", "reboot", "delete health", "agent"]))
    def meddle(self, name, what):
        world, box = self.world, self.present(name)
        if what == "uncordon":
            world.patch(NODES, name, {"spec": {"unschedulable": None}})
            box.cordoned_by_person = False
            self.promises.meddled.add(name)
            for key in [key for key in world.store[RULES] if f".{name}." in key]:
                world.delete(RULES, key)
        elif what == "cordon" and not self.promises.held(name):
            world.patch(NODES, name, {"spec": {"unschedulable": True}})
            box.cordoned_by_person = True
        elif what == "reboot":
            self.promises.meddled |= {name} if box.minors else set()  # Its cards have new names before anyone knows.
            world.reboot(name)
        elif what == "delete health" and box.agent_alive:
            status = world.store[HEALTHS][name]["status"]
            world.delete(HEALTHS, name)
            world.report(name, faults=status.get("faults", []), order=status.get("order"))
        elif what == "agent":
            box.agent_alive = not box.agent_alive

    # Planned work.

    @rule(step=planned_steps, deadline=st.sampled_from([{}, {"deadline": "10m"}]), at_once=st.integers(1, 4))
    def maintain(self, step, deadline, at_once):
        self.world.maintain(
            step, f"work-{next(self.ids)}", maxUnavailable=at_once + (step == "NetworkTest"), **deadline
        )
        self.world.run(1, 2, self.budgets_hold)

    @rule(name=nodes, deadline=st.sampled_from([{}, {"deadline": "0s"}]), rounds=st.integers(0, 2), what=held)
    def hold(self, name, deadline, rounds, what=()):
        self.world.maintain("Hold", f"work-{next(self.ids)}", nodes=[name], **deadline, **dict(what))
        self.world.deliver(MAINTENANCES)
        self.world.reconcile_planned()
        if rounds:
            self.world.run(1, rounds, self.budgets_hold)

    @rule()
    def cancel_planned_work(self):
        records = self.world.store[REMEDIATIONS].values()
        self.promises.cancelled |= {record["spec"]["nodeName"] for record in records if phase(record) == "Draining"}
        for name in list(self.world.store[MAINTENANCES])[:1]:
            self.collect_garbage(self.world.store[MAINTENANCES][name]["metadata"]["uid"])
            self.world.delete(MAINTENANCES, name)

    @rule(writes=st.sampled_from([None, 0, 1, 2]))
    def choose_nodes_from_a_stale_cache(self, writes):
        self.world.reconcile_planned(writes)

    @rule(name=nodes)
    def jobs_finish(self, name):
        box = self.present(name)
        box.pods = [pod for pod in box.pods if pod.gpu in (None, *box.broken)]

    @rule(name=nodes, outcome=st.sampled_from(["Passed", "WrongResult", "Slow", "Failed", "Inconclusive"]))
    def card_changes_under_load(self, name, outcome):
        self.present(name).under_load = outcome

    @rule(name=nodes, speed=st.sampled_from([USUAL, 10, 0, None]))
    def link_changes(self, name, speed):
        self.world.speeds[name] = speed

    @rule(name=nodes)
    def node_is_new(self, name):
        if not (self.present(name).pods or self.promises.held(name) or self.promises.open_records(name)):
            self.world.patch(NODES, name, {"spec": {"taints": [STARTUP]}})

    # What must hold.

    @invariant()
    def budgets_hold(self):
        self.promises.budgets_hold()

    @invariant()
    def only_our_own_changes_are_undone(self):
        self.promises.only_our_own_changes_are_undone()

    @invariant()
    def status_has_nothing_to_say_of_a_node_that_it_does_not_read(self):
        fleet, now = self.world.fleet, self.world.now
        for node in filter(is_simply_healthy, [fleet.snapshot(name, now) for name in fleet.nodes]):
            found = status.summarize(ClusterState(now, fleet, {node.name: node}, [], "operator", [], (), {}, ()))
            assert (found.totals.healthy, found.totals.out_of_service, found.totals.gpus_out) == (1, 0, 0)
            assert not (found.paused_nodes or found.totals.new or any(each.needs_person for each in found.notices))

    def teardown(self):
        self.promises.every_node_is_accounted_for()
        self.promises.all_ends_well(**self.extras)


@in_parts
def test_random_histories(part):
    run_part(Promises, steps=40, steps_if_long=60)


@pytest.mark.parametrize("isolation", ["Node", "GPU"])
@pytest.mark.parametrize("event", EVENTS)
@pytest.mark.parametrize("order_is", MOMENTS)
def test_every_event_at_every_moment_of_an_order(order_is, event, isolation):
    machine = Promises()
    machine.begin([("ResetGPU", False, False)], {"isolation": isolation})
    assert machine.order_due("n0")
    machine.something_happens_at_the_worst_moment("n0", order_is, event)
    machine.teardown()


@pytest.mark.parametrize("event", [*EVENTS, "cancel"])
@pytest.mark.parametrize("order_is", MOMENTS)
def test_every_event_at_every_moment_of_a_planned_order(order_is, event):
    machine = Promises()
    machine.begin([], {})
    machine.something_happens_at_the_worst_moment("n0", order_is, event, planned=True)
    assert machine.world.records("n0") or event == "delete"
    machine.teardown()
    assert len(machine.world.boxes["n0"].ran) <= 1


def test_a_denial_shows_again_after_the_node_has_waited_for_the_budget():
    machine = Promises()
    machine.begin([("RestartWorkload", False, False)] * 2, {"loadTest": {"every": "1d"}})
    machine.time_passes(300)
    machine.webhook_denies("n0", "the Node")
    assert machine.world.operator.nodes.blocked() == {}
    machine.everything_runs(rounds=6, minutes=1)
    machine.promises.refusal_shows("n0")
    machine.teardown()


def test_a_milder_fault_gives_way_only_once_to_a_card_whose_node_cannot_be_cordoned():
    machine = Promises()
    machine.begin([("RestartWorkload", True, False)], {"isolation": "GPU"})
    machine.fault_keeps_coming_back("n0", "RebootNode", times=1)
    machine.webhook_denies("n0", "the Node")
    machine.time_passes(36)
    machine.ports_change(["n0", "n1", "n2"], "Degraded")
    machine.everything_runs(rounds=8, minutes=1)
    assert sum(map(machine.promises.held, ("n1", "n2"))) == 1
    machine.teardown()


def test_an_agent_that_dies_under_an_order_holds_up_others_only_until_the_deadline():
    machine = Promises()
    machine.begin([("RebootNode", False, False)], {})
    machine.maintain("RebootNode", {}, at_once=1)
    assert machine.promises.runs_an_order_in_time("n0")
    machine.meddle("n0", "agent")
    machine.everything_runs(rounds=4, minutes=8)
    assert not machine.world.boxes["n1"].ran
    machine.everything_runs(rounds=6, minutes=12)
    assert machine.world.boxes["n0"].running and machine.world.boxes["n1"].ran
    machine.teardown()


def test_checks_go_on_after_a_denial_though_the_policy_is_gone():
    machine = Promises()
    machine.begin([("ResetGPU", False, False)], {})
    assert machine.order_due("n0")
    machine.everything_runs(rounds=2, minutes=0)
    assert machine.world.status("n0")["phase"] == "Verifying"
    machine.edit_policy(None, suspend=False)
    machine.webhook_denies("n0", "a record's status")
    assert "n0" in machine.world.operator.nodes.blocked()
    machine.webhook_denies("n0", None)
    machine.everything_runs(rounds=5, minutes=5)
    assert machine.world.operator.nodes.blocked() == {}
    assert machine.world.status("n0")["phase"] == "Succeeded"
    machine.teardown()


def test_held_nodes_count_at_once_in_the_budget_of_a_policy_that_takes_them_over():
    world = World(nodes=4, mode="Approve")
    for name in ("n0", "n1"):
        world.fault(name)
    world.run(1, 3)
    world.fault("n2")
    world.create(POLICIES, "q", {"spec": {"mode": "Approve", "priority": 1, "budget": {"maxCordoned": 2}}})
    world.run(1, 3)
    assert [name for name in world.boxes if world.node(name).get("spec", {}).get("unschedulable")] == ["n0", "n1"]
    assert world.status("n2")["waiting"]["reason"] == "CordonBudget"
