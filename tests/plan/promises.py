"""The promises about nodes, checked against a World at each write, at each order, and at any other moment."""

import json
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, JOBS, MAINTENANCES, NODES, PODS, POLICIES, REMEDIATIONS
from gpumend.plan.waits import WAITS
from tests.plan.dra import RULES
from tests.plan.machines import PORT_PROBE, STARTUP, node_of_job, pod_uid
from tests.plan.network import is_test_pod
from tests.plan.other_controllers import PLUGIN, POWER_CYCLES
from tests.plan.world import GPUS, LABELS, MONITOR

CLOSED = ("Succeeded", "Cancelled", "Observed")
DENIED = "a webhook denied the request"
WRITES = {
    "the Node": ("PATCH", NODES, ""),
    "the Node's condition": ("PATCH", NODES, "status"),
    "the Node's deletion": ("DELETE", NODES, ""),
    "an order": ("PATCH", HEALTHS, ""),
    "a new record": ("POST", REMEDIATIONS, ""),
    "a record's status": ("PATCH", REMEDIATIONS, "status"),
    "an eviction": ("POST", PODS, "eviction"),
    "an external remediation": ("POST", POWER_CYCLES, ""),
    "a device's taint": ("POST", RULES, ""),
    "a check Job": ("POST", JOBS, ""),
}


def is_write(request, what):
    only_topology = request.kind == HEALTHS and set((request.body or {}).get("spec", ())) == {"topology"}
    return (request.method, request.kind, request.subresource) == WRITES[what] and not only_topology


def is_in_the_way(pod):
    """A network test's pod that has ended has no GPU any more, and is kept for its log."""
    return pod.owner != PLUGIN and bool(pod.gpu or not is_test_pod(pod))


def phase(record):
    return record.get("status", {}).get("phase")


def is_set_aside(record):
    """Whether the record holds only a card, which waits for a person."""
    status = record.get("status", {})
    waits = phase(record) == "Quarantined" or (phase(record) == "Waiting" and "inMaintenanceSince" in status)
    return waits and "isolation" in status and "needsNode" not in status["isolation"]


def progress(status):
    """What changes when a record moves on. Getting its node from another record counts."""
    return status.get("phase"), status.get("steps"), status["waiting"]["reason"] == "OtherRepair"


class NodePromises:
    """Watches a World. Whoever acts on that World keeps the sets of node names up to date."""

    def __init__(self, world):
        self.world = world
        world.on_order, world.on_run, world.on_write = self.order_written, self.order_runs, self.write_sent
        world.on_evict, world.on_test = self.pod_evicted, self.test_begins
        world.on_test_pod = self.network_test_begins
        world.intercept = self.webhook
        self.held_for_work = set()
        """Nodes whose hold began with planned work, which the cordon budget has no say in."""
        self.planned_orders = set()
        self.cancelled = set()
        """Nodes that were being drained when their GpuMaintenance was deleted. A cache may not know yet."""
        self.was_faulty = set()
        self.history_erased = set()
        self.slot_forgotten = set()
        """Held nodes whose record was deleted. Their step goes on, though another node may have got their slot."""
        self.meddled = set()
        self.refused = {}
        """For each node, the write that a webhook denies."""
        self.denials = {}
        """For each node, when a write was last denied."""

    def _annotation(self, name, key):
        text = self.world.store[NODES].get(name, {}).get("metadata", {}).get("annotations", {}).get(key)
        return text and json.loads(text)

    def held(self, name):
        return self._annotation(name, keys.HOLD) is not None

    def held_gpu(self, name):
        """The address of the one card that is out, while it is in the machine."""
        card = self._annotation(name, keys.HELD_GPU)
        return card["pci"] if card and card["uuid"] == self.world.uuid(name, card["pci"]) else None

    def _share(self, name):
        """How much of a node is out. A cordon for a card whose name is in doubt waits for no budget."""
        hold, card = self._annotation(name, keys.HOLD), self._annotation(name, keys.HELD_GPU)
        if hold and not (card and card["remediation"] == hold["remediation"]):
            return 0 if name in self.held_for_work else 1
        return 1 / len(GPUS) if card and not self._for_work(name, json.dumps(card)) else 0

    def open_records(self, name):
        return [record for record in self.world.records(name) if phase(record) not in CLOSED]

    def planned_work(self, name):
        """The planned work that has the node, and the spec of its GpuMaintenance if that exists."""
        for record in self.open_records(name):
            work, steps = record["spec"].get("planned"), record.get("status", {}).get("steps", [])
            if work and all(step["rung"] != "Quarantine" for step in steps) and self._is_holder(name, record):
                maintenance = self.world.store[MAINTENANCES].get(work.get("maintenance"))
                return work, maintenance["spec"] if maintenance else {}
        return None, {}

    def _is_holder(self, name, record):
        hold = self.world.store[NODES].get(name, {}).get("metadata", {}).get("annotations", {}).get(keys.HOLD)
        if is_set_aside(record) and len(self.open_records(name)) > 1:
            return False
        holders = [json.loads(hold)["remediation"]] if hold else []
        aside = [each["metadata"]["name"] for each in self.open_records(name) if is_set_aside(each)]
        return set(holders) <= {record["metadata"]["name"], *aside}

    def holds(self, name):
        """The node's open records for a Hold that is still asked for."""
        maintenances, found = self.world.store[MAINTENANCES], []
        for record in self.open_records(name):
            work, status = record["spec"].get("planned", {}), record.get("status", {})
            asked = maintenances.get(work.get("maintenance"), {"status": {"phase": "Stopped"}})
            over = status.get("steps") or asked.get("status", {}).get("phase") == "Stopped"
            if work.get("step") == "Hold" and not over and "gpu" not in work:
                found.append(record)
        return found

    def registers_again(self, name):
        """A new Node has no cordon, whoever had made the old one."""
        self.meddled.add(name)
        self.held_for_work.discard(name)

    def node_of(self, request):
        body = request.body or {}
        if request.kind == PODS:
            return pod_uid(request).split("-")[0]
        if request.kind == RULES:
            return request.key.split(".")[1]
        if request.kind == JOBS and "spec" in body:
            return node_of_job(body)
        return (request.name or body["metadata"]["name"]).split("-")[0]

    def webhook(self, request):
        if self.refused and request.writes:
            name = self.node_of(request)
            if name in self.refused and is_write(request, self.refused[name]):
                self.denials[name] = self.world.now
                raise ApiError(403, DENIED)

    # When the operator acts.

    def write_sent(self, request):
        if is_write(request, "the Node"):
            self._node_patched(request)
            self._uncordon_opens_no_held_card(request)
        elif is_write(request, "the Node's deletion") or is_write(request, "an external remediation"):
            name = self.node_of(request)
            self._step_is_allowed(name, "the whole node")
            self._node_is_drained(name)

    def pod_evicted(self, name, pod):
        work, spec = self.planned_work(name)
        if pod.gpu and self.world.boxes[name].minors and not self.world.node(name)["spec"].get("unschedulable"):
            kept_off = pod.gpu in self.world.tainted(name) or name in self.meddled
            assert kept_off, "a pod was evicted from a card that is in service"
        if work and pod.gpu:
            assert "deadline" in spec or name in self.cancelled, "planned work evicted a job with no deadline"

    def test_begins(self, name, _order):
        gated = STARTUP in self.world.node(name).get("spec", {}).get("taints", [])
        assert self.held(name) or gated, "a load test ran on a node in service"

    def network_test_begins(self, name):
        """A person who takes the node back may be quicker than the Job's deletion."""
        if name not in self.meddled | self.history_erased and self.world.store[MAINTENANCES]:
            workloads = [pod for pod in self.world.boxes[name].pods if pod.gpu and not pod.dies_at]
            assert all(map(is_test_pod, workloads)), "a network test ran beside a workload"

    def _excused(self, name):
        """Whether a held node may count against maxQuarantined, and so not against maxCordoned."""
        hold = self._annotation(name, keys.HOLD) or {}
        steps = (step for record in self.open_records(name) for step in record.get("status", {}).get("steps", []))
        return "Quarantine" in (hold.get("tried"), *(step["rung"] for step in steps)) or name in self.denials

    def _node_patched(self, request):
        meta, stored = request.body["metadata"], self.world.store[NODES].get(request.name)
        accepted = stored and meta.get("resourceVersion") in (None, stored["metadata"]["resourceVersion"])
        annotations = meta.get("annotations", {})
        if not accepted or keys.HOLD not in annotations:
            return
        card = annotations.get(keys.HELD_GPU, stored["metadata"].get("annotations", {}).get(keys.HELD_GPU))
        for_doubt = card and annotations[keys.HOLD] and json.loads(card)["remediation"] in annotations[keys.HOLD]
        if for_doubt and (self.held_gpu(request.name) or request.name in self.meddled):
            return
        if annotations[keys.HOLD] is None:
            self._returns_on_evidence(request.name)
            self.held_for_work.discard(request.name)
        elif self._for_work(request.name, annotations[keys.HOLD]):
            self.held_for_work.add(request.name)
        elif not self.held(request.name) and (policy := self.world.store[POLICIES].get("p")):
            others = list(filter(self._share, self.world.boxes.keys() - {request.name}))
            # A Node that registers again gets back the cordon that it was excused for.
            had_it = any(phase(record) not in ("Pending", None) for record in self.open_records(request.name))
            excused = sum(map(self._share, filter(self._excused, others))) + (had_it and self._excused(request.name))
            counted = sum(map(self._share, others)) - min(excused, 1)
            assert counted < policy["spec"]["budget"]["maxCordoned"], "a cordon went past the budget"

    def _uncordon_opens_no_held_card(self, request):
        name, stored = request.name, self.world.store[NODES].get(request.name)
        if not stored or request.body["metadata"].get("resourceVersion") != stored["metadata"]["resourceVersion"]:
            return
        stays_out = keys.HELD_GPU not in request.body["metadata"].get("annotations", {}) and self.held_gpu(name)
        if stays_out and request.body.get("spec", {}).get("unschedulable", True) is None and name not in self.meddled:
            assert self.world.tainted(name) == [stays_out], "the node was uncordoned with the wrong card tainted"

    def _for_work(self, name, hold):
        record = self.world.store[REMEDIATIONS].get(json.loads(hold)["remediation"])
        return "planned" in record["spec"] if record else name in self.history_erased

    def _returns_on_evidence(self, name):
        """A node does not return while a probe lists a fault of its repair, unless a person forces that.

        One that still works may rejoin the queue, if a Critical fault is waiting in it.
        """
        others = (record for other in self.world.boxes.keys() - {name} for record in self.open_records(other))
        reasons = {each.get("status", {}).get("waiting", {}).get("reason") for each in others}
        ports = [fault for fault in self.world.faults(name) if fault["source"] == PORT_PROBE]
        if reasons & {"CordonBudget", "WriteRefused"} and all(fault["severity"] == "Degraded" for fault in ports):
            return
        listed = [fault["firstSeen"] for fault in ports]
        # A cordon for a card whose name was in doubt says nothing of a repair that still waits for its own.
        only_card = self._annotation(name, keys.HELD_GPU) is not None
        for record in (r for r in self.open_records(name) if not (only_card and phase(r) == "Pending")):
            recorded = [f["firstSeen"] for f in record.get("status", {}).get("faults", []) if f["source"] == PORT_PROBE]
            forced = record["spec"].get("release", {}).get("force")
            assert forced or not set(listed) & set(recorded), "a node returned with its port down"

    def _step_is_allowed(self, name, action, gpus=()):
        world = self.world
        spec = world.store[POLICIES]["p"]["spec"]
        work, asked = self.planned_work(name)
        assert (work or spec["mode"] != "Observe") and not spec.get("suspend") and not world.store[CONFIG_MAPS]
        if spec["mode"] != "Enforce":
            assert action == "ResetGPU" and any("approval" in record["spec"] for record in self.open_records(name))
        assert world.node(name)["spec"].get("unschedulable") or (gpus and gpus == world.tainted(name))
        assert not self.holds(name), "a step began on a node that a person had asked to hold"
        if work:
            assert asked.get("step") == action, "planned work took a step that nobody asks for"
        else:
            assert name in self.was_faulty, "a stale or harmless fault led to a repair"

    def _node_is_drained(self, name):
        pods = filter(is_in_the_way, self.world.boxes[name].pods)
        assert all(pod.dies_at and pod.dies_at + timedelta(minutes=2) <= self.world.now for pod in pods)

    def order_written(self, name, order, _request):
        if order["action"] == "Verify":
            return
        box = self.world.boxes[name]
        self._step_is_allowed(name, order["action"], order["gpus"])
        for card in (r["status"]["isolation"] for r in self.open_records(name) if is_set_aside(r)):
            reaches_it = card["pci"] in (order["gpus"] or GPUS) and order["action"] == "ResetGPU"
            assert not reaches_it, "a card that waits for a person was reset"
        if self.planned_work(name)[0]:
            self.planned_orders.add(order["id"])
        assert box.agent_alive and order["bootID"] == box.boot
        if order["action"] == "ResetGPU":
            assert not [pod for pod in box.pods if pod.gpu in (order["gpus"] or GPUS)]
            assert self.world.node(name)["metadata"]["labels"][MONITOR] == "false"
        else:
            self._node_is_drained(name)

    def order_runs(self, name, order):
        world, box = self.world, self.world.boxes[name]
        assert self.held(name), "an order ran on a node that had been given back"
        assert order["id"] not in [earlier["id"] for _, earlier in box.ran]
        if name not in self.meddled:
            in_scope = [p for p in box.pods if order["action"] == "RebootNode" or p.gpu in (order["gpus"] or GPUS)]
            assert all(pod.dies_at for pod in in_scope if is_in_the_way(pod))
        if name not in self.history_erased and order["id"] not in self.planned_orders:
            limit, days = (2, 7) if order["action"] == "RebootNode" else (3, 1)
            same = [o for at, o in box.ran if o["action"] == order["action"] and world.now - at < timedelta(days=days)]
            same = [earlier for earlier in same if earlier["id"] not in self.planned_orders]
            assert all(sum(gpu in (o["gpus"] or GPUS) for o in same) < limit for gpu in order["gpus"] or GPUS)

    # At any moment.

    def runs_an_order_in_time(self, name):
        """After its deadline an order has no slot, or one dead node would stop every repair."""
        order = self.world.boxes[name].running
        steps = (step for record in self.world.records(name) for step in record.get("status", {}).get("steps", ()))
        deadlines = (step["deadline"] for step in steps if step.get("orderID") == order["id"])
        return order is not None and all(datetime.fromisoformat(at) > self.world.now for at in deadlines)

    def budgets_hold(self):
        world = self.world
        self.slot_forgotten = set(filter(self.held, self.slot_forgotten))
        phases = {name: [phase(r) for r in self.open_records(name) if not is_set_aside(r)] for name in world.boxes}
        repairing = {name for name, each in phases.items() if "Draining" in each or "Repairing" in each}
        # A node whose writes are refused gives its slot up, and may be unable to record that.
        assert len(repairing - self.slot_forgotten - self.denials.keys()) <= 1
        assert sum(map(self.runs_an_order_in_time, world.boxes.keys() - self.slot_forgotten)) <= 1
        assert all(sum(one not in (None, "Pending") for one in each) <= 1 for each in phases.values())
        assert not any(pod.protected and pod.dies_at for box in world.boxes.values() for pod in box.pods)

    def only_our_own_changes_are_undone(self):
        for name in self.world.boxes.keys() & self.world.store[NODES].keys():
            node, box = self.world.node(name), self.world.boxes[name]
            assert node.get("spec", {}).get("unschedulable") or not box.cordoned_by_person
            if not self.held(name):
                assert {
                    key: value for key, value in node["metadata"]["labels"].items() if "clique" not in key
                } == LABELS
                assert set(node["metadata"].get("annotations", ())) <= {keys.HELD_GPU}
                assert node.get("spec", {}).get("taints", []) in ([], [STARTUP])
                assert bool(node.get("spec", {}).get("unschedulable")) == box.cordoned_by_person or name in self.meddled
                on_held_card = box.running and box.running["gpus"] == [self.held_gpu(name)]
                assert box.running is None or on_held_card, "the node was given back under an order"

    def only_held_cards_are_tainted(self):
        """Once the operator has seen everything and written what it wants."""
        world = self.world
        for name in world.boxes.keys() & world.store[NODES].keys() - self.refused.keys():
            holding = (r["status"] for r in self.open_records(name) if phase(r) not in (None, "Pending"))
            cards = [status["isolation"] for status in holding if "isolation" in status]
            cards = cards or list(filter(None, [self._annotation(name, keys.HELD_GPU)]))
            out = [card["pci"] for card in cards if card["uuid"] == world.uuid(name, card["pci"])]
            assert not set(out) & set(world.open_to_claims(name)), "a new claim could get a card that is out"
            if not world.node(name).get("spec", {}).get("unschedulable") and name not in self.denials:
                assert world.tainted(name) == out or not world.open_to_claims(name), "another card is tainted"
            if not cards and name not in self.denials:
                assert not world.tainted_devices(name), "a rule was left behind"

    def refusal_shows(self, name):
        """The webhook's words are on the Node and in the node's record, unless that is the write which it denies.

        A node that no policy selects has no condition.
        """
        world, what = self.world, self.refused[name]
        if what == "a new record" and not (world.faults(name) or self.held(name) or self.open_records(name)):
            return  # Planned work was refused its turn, and the node is well and in service.
        assert what == "an eviction" or DENIED in world.operator.nodes.blocked()[name]
        if what == "the Node's condition":
            assert any(DENIED in notice.message for notice in world.notices)
            return
        assert not world.store[POLICIES] or DENIED in str(world.node(name)["status"]["conditions"])
        if what not in ("a new record", "a record's status"):
            begun = (record for record in self.open_records(name) if "status" in record)
            wait = min(begun, key=is_set_aside)["status"]["waiting"]
            assert DENIED in wait["message"] and wait["needsPerson"]

    def _account_for(self, name):
        """Returns the node's open records that ask for nobody."""
        world, records = self.world, self.open_records(name)
        waits = [record["status"].get("waiting", {}) for record in records]
        assert all(wait.get("reason") in WAITS and wait["message"] for wait in waits), f"{name} waits, and for nothing"
        policy, node = world.store[POLICIES].get("p"), world.store[NODES].get(name)
        if node is None:
            return []  # It is being replaced.
        gated = policy and "newNodes" in policy["spec"] and STARTUP in node.get("spec", {}).get("taints", [])
        observed = policy and policy["spec"]["mode"] == "Observe"
        assert records or not (self.held(name) or self.held_gpu(name) or (gated and not observed)), (
            f"{name} is held, and no record says why"
        )
        if policy and not observed and not records:
            (verdict,) = (each for each in node["status"]["conditions"] if each["type"] == keys.NODE_CONDITION)
            assert verdict["status"] != "False", f"{name} is in service with a fault, and nobody is told"
        return [record for record, wait in zip(records, waits, strict=True) if not wait.get("needsPerson")]

    def every_node_is_accounted_for(self):
        """With nothing mended, each node is in service or held for a stated reason, and in the end asks."""
        world, self.refused = self.world, {}
        world.run(minutes=10, rounds=5)
        waiting = {record["metadata"]["uid"]: record for name in world.boxes for record in self._account_for(name)}
        world.now += timedelta(days=9)
        world.run(minutes=1, rounds=2)
        # A node that gave up its slot for a refused write is queued for it, which two rounds may not be enough for.
        queued = world.operator.nodes.blocked()
        for record in (record for name in world.boxes for record in self._account_for(name) if name not in queued):
            earlier = waiting.get(record["metadata"]["uid"], {}).get("status")
            assert earlier is None or progress(earlier) != progress(record["status"]), (
                f"it has stood still for nine days, and asks for nobody: {record['status']['waiting']}"
            )

    def _unfinished(self):
        """The waits of the open repairs, but for those that rightly leave the node to a person."""
        waits = {}
        for record in (record for name in self.world.boxes for record in self.open_records(name)):
            wait = record.get("status", {}).get("waiting", {})
            # A GPU that fails its check with no fault reported gets no step.
            broken = self.world.boxes[record["spec"]["nodeName"]].broken
            reasons = ("RestartLimit", "DevicePlugin", "WaitForRecovery", "Checks") if broken else ("RestartLimit",)
            reasons += ("NewNode", "Checks") if "retestAt" in record.get("status", {}) else ("NewNode",)
            convicted = any(f["source"] == "NetworkTest" for f in record.get("status", {}).get("faults", []))
            reasons += ("WaitForRecovery",) if convicted else ()
            if is_set_aside(record) and wait["reason"] == "OtherRepair":
                continue  # That one is judged by itself.
            at_rest = phase(record) == "Quarantined" and wait.get("reason") != "NodeGone"
            if not at_rest and not (wait.get("reason") in reasons and wait["needsPerson"]):
                waits[record["metadata"]["name"]] = wait
        return waits

    def all_ends_well(self, **policy):
        """Left in peace, every node ends up in service or in quarantine, with nothing of a repair left behind."""
        world, self.refused = self.world, {}
        budget = {"maxRepairing": 1, "maxCordoned": len(world.boxes), "maxFailuresInARow": 9}
        world.set_policy(**policy, budget=budget, drain={"degradedFinishWithin": "1s"})
        world.delete(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP)
        for name in list(world.store[MAINTENANCES]):
            world.delete(MAINTENANCES, name)
        for job in world.test_jobs():
            world.delete(JOBS, job["metadata"]["name"])
        for name, box in world.boxes.items():
            world.set_port(name, None)
            box.agent_alive = True
            for pod in box.pods:
                pod.protected = False
        for _ in range(24):
            world.run(minutes=10, rounds=5)
            if not self._unfinished():
                break
        assert not self._unfinished(), self._unfinished()
        for name in world.boxes:
            holding = (r for r in self.open_records(name) if "cordonedAt" in r["status"] or phase(r) == "Quarantined")
            out = self.held(name) or self._annotation(name, keys.HELD_GPU) is not None
            assert out == any(phase(record) != "Pending" for record in holding)
            assert self.held(name) or f"power/{name}" not in world.store[POWER_CYCLES]
            alive = (pod for pod in world.boxes[name].pods if not (pod.dies_at or pod.failed_at))
            shown = {(each["type"], each["status"]) for pod in alive for each in pod.conditions}
            assert out or (keys.EVICTION_CONDITION, "True") not in shown, "an eviction notice was left behind"
        self.only_our_own_changes_are_undone()
        self.only_held_cards_are_tainted()
