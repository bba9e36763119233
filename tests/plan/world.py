"""A small cluster in memory for the planner to act on, with a clock that the test moves.

It stands in for nothing in the product: the same decisions run against a real API server in tests/loop. It is here
because only a pure model can try thousands of interleavings in seconds.
"""

import copy
import itertools
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import merge_diff, timestamp
from gpumend.api.pods import PodFacts
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, NODES, POLICIES, REMEDIATIONS
from gpumend.plan import actions
from gpumend.plan.budget import BudgetClaim
from gpumend.plan.node.decide import decide
from gpumend.plan.snapshot import OnDemandState, Refusal

GPUS = ("0000:07:00", "0000:17:00")
MONITOR = "nvidia.com/gpu.deploy.dcgm"
LABELS = {MONITOR: "true", "site": "a"}
CURES = ("RestartWorkload", "ResetGPU", "RebootNode", "Nothing")
KINDS = (NODES, HEALTHS, REMEDIATIONS, POLICIES, CONFIG_MAPS)


class Conflict(Exception):
    pass


def merge(target, patch):
    merged = dict(target)
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = merge(merged.get(key) or {}, value) if isinstance(value, dict) else value
    return merged


@dataclass
class Pod:
    name: str
    gpu: str | None
    protected: bool = False
    unkillable: bool = False
    dies_at: datetime | None = None
    created: datetime = datetime(2019, 1, 1, tzinfo=UTC)
    annotation: str | None = None
    owner: str | None = "Deployment/app"
    labels: dict = field(default_factory=dict)
    grace: timedelta | None = None
    """If set, the pod uses all of it."""


@dataclass
class Box:
    boot: str = "boot-0"
    agent_alive: bool = True
    broken: dict = field(default_factory=dict)
    """GPU to what cures it."""
    pods: list = field(default_factory=list)
    refusals: dict = field(default_factory=dict)
    running: dict | None = None
    ran: list = field(default_factory=list)
    """(when, order) of each reset and reboot."""
    cordoned_by_person: bool = False
    readings: dict = field(default_factory=dict)
    """More fields of each GPU's entry, by address. None for a GPU that is gone."""


class World:
    def __init__(self, nodes=3, **policy):
        self.now = datetime(2020, 1, 1, tzinfo=UTC)
        self._versions = itertools.count(1)
        self.store = {kind: {} for kind in KINDS}
        self.unseen = {kind: deque() for kind in KINDS}
        self.boxes = {f"n{index}": Box() for index in range(nodes)}
        self.on_order = self.on_run = lambda *_: None
        self.create(NODES, "cpu", {})
        for name in self.boxes:
            self.register(name)
        self.set_policy(**policy)
        self.restart_operator()
        self.now += timedelta(seconds=1)

    # The API server.

    def _put(self, kind, name, body):
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        self.store[kind][name] = body
        self.unseen[kind].append((name, body))
        return body

    def create(self, kind, name, body):
        if name in self.store[kind]:
            raise Conflict
        meta = {
            "name": name,
            "uid": f"{next(self._versions):08}",
            "generation": 1,
            "creationTimestamp": timestamp(self.now),
        }
        return self._put(kind, name, merge(body, {"metadata": meta}))

    def patch(self, kind, name, patch, version=None):
        old = self.store[kind].get(name)
        if old is None or version not in (None, old["metadata"]["resourceVersion"]):
            raise Conflict
        new = copy.deepcopy(merge(old, patch))
        if new == old:
            return old
        new["metadata"]["generation"] += new.get("spec") != old.get("spec")
        return self._put(kind, name, new)

    def delete(self, kind, name):
        if self.store[kind].pop(name, None):
            self.unseen[kind].append((name, None))

    def set_policy(self, **spec):
        spec = {"mode": "Enforce", "budget": {"maxRepairing": 1, "maxCordoned": 2, "maxQuarantined": 1}, **spec}
        edited = {"metadata": {"managedFields": [{"time": timestamp(self.now)}]}}
        if old := self.store[POLICIES].get("p"):
            self.patch(POLICIES, "p", {**edited, "spec": merge_diff(old["spec"], spec)})
        else:
            self.create(POLICIES, "p", {**edited, "spec": spec})

    def node(self, name):
        return self.store[NODES][name]

    def records(self, name):
        return [record for record in self.store[REMEDIATIONS].values() if record["spec"]["nodeName"] == name]

    def status(self, name):
        return self.records(name)[-1].get("status", {})

    # The nodes.

    def register(self, name):
        gpus = {"nvidia.com/gpu": "2"}
        status = {"capacity": gpus, "allocatable": gpus, "nodeInfo": {"bootID": self.boxes[name].boot}}
        self.create(NODES, name, {"metadata": {"labels": LABELS}, "status": status})
        self.report(name)

    def report(self, name, **status):
        box = self.boxes[name]
        if name not in self.store[HEALTHS]:
            self.create(HEALTHS, name, {})
        gpus = [
            {"pci": pci, "uuid": name + pci, "pods": [f"team/{pod.name}" for pod in box.pods if pod.gpu == pci]}
            | box.readings.get(pci, {})
            for pci in GPUS
            if box.readings.get(pci, {}) is not None
        ]
        agent = {"actions": ["ResetGPU", "RebootNode", "Verify"]}
        self.patch(HEALTHS, name, {"status": {"bootID": box.boot, "gpus": gpus, "agent": agent, **status}})

    def faults(self, name):
        return self.store[HEALTHS].get(name, {}).get("status", {}).get("faults", [])

    def fault(self, name, gpu=GPUS[0], cure="ResetGPU", **fields):
        """With no cure, the GPU is well and the fault is noise."""
        if cure:
            self.boxes[name].broken[gpu] = cure
        stuck = {"kind": "StuckUtilization", "remedy": "RestartWorkload", "source": "Probe"} if cure == CURES[0] else {}
        fault = {"kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU", "source": "KernelLog", **stuck}
        fault |= {"pci": gpu, "bootID": self.boxes[name].boot, "firstSeen": timestamp(self.now), **fields}
        fault = {key: value for key, value in fault.items() if value is not None}
        fault.setdefault("id", f"{gpu}/{fault['kind']}")
        if all(other["id"] != fault["id"] for other in self.faults(name)):
            self.report(name, faults=[*self.faults(name), fault])

    def _cure(self, name, how, gpus):
        box = self.boxes[name]
        box.broken = {g: c for g, c in box.broken.items() if g not in gpus or CURES.index(c) > CURES.index(how)}

    def reboot(self, name):
        box = self.boxes[name]
        box.boot, box.running = f"{next(self._versions)}-boot", None
        box.pods = [pod for pod in box.pods if not pod.dies_at]
        self._cure(name, "RebootNode", GPUS)
        self.patch(NODES, name, {"status": {"nodeInfo": {"bootID": box.boot}}})
        self.report(name, faults=[])

    def kubelet(self, name):
        box = self.boxes[name]
        for pod in [pod for pod in box.pods if pod.dies_at and not (pod.unkillable and pod.gpu in box.broken)]:
            if pod.grace and pod.dies_at + timedelta(seconds=2) > self.now:
                continue
            box.pods.remove(pod)
            self._cure(name, "RestartWorkload", [pod.gpu])

    def agent(self, name):
        """One move of an agent that keeps its side of the protocol."""
        box = self.boxes[name]
        if not box.agent_alive:
            return
        self.report(name)
        spec = self.store[HEALTHS][name].get("spec", {})
        answered = [(fault["id"], fault["firstSeen"]) for fault in spec.get("fence", {}).get("faults", [])]
        lasting = [
            fault
            for fault in self.faults(name)
            if (
                fault.get("pci") in box.broken
                if fault["source"] == "Probe"
                else (fault["id"], fault["firstSeen"]) not in answered
            )
        ]
        self.report(name, faults=lasting)
        order = box.running or spec.get("order")
        if order is None:
            return
        gpus = order.get("gpus") or GPUS

        def answer(state, reason=None, **more):
            fields = {
                "id": order["id"],
                "action": order["action"],
                "bootID": order["bootID"],
                "time": timestamp(self.now),
            }
            self.report(name, order={**fields, "state": state, "reason": reason}, **more)

        if box.running and order["action"] == "RebootNode":
            self.reboot(name)
            answer("Succeeded")
        elif box.running:
            box.running = None
            self._cure(name, "ResetGPU", gpus)
            answer("Succeeded", faults=[fault for fault in lasting if fault.get("pci") not in gpus])
        elif self.store[HEALTHS][name]["status"].get("order", {}).get("id") == order["id"]:
            return
        elif order["bootID"] != box.boot or order.get("expires", "3") <= timestamp(self.now):
            answer("Inconclusive", "NotBegun")
        elif order["action"] == "Verify":
            self._cure(name, "RestartWorkload", [gpu for gpu in gpus if all(pod.gpu != gpu for pod in box.pods)])
            answer("Failed" if box.broken.keys() & set(gpus) else "Succeeded")
        else:
            self.on_run(name, order)
            box.running = order
            box.ran.append((self.now, order))
            answer("Started")

    # The operator.

    def restart_operator(self):
        self.fleet = Fleet("gpumend", lambda *_: None)
        self._unsure = set()
        for kind in KINDS:
            self.unseen[kind].clear()
            for name, body in self.store[kind].items():
                self.fleet.put(kind, name, body)
        self.fleet.recount(self.now)

    def deliver(self, kind, count=None):
        for _ in range(min(len(self.unseen[kind]), count or len(self.unseen[kind]))):
            self.fleet.put(kind, *self.unseen[kind].popleft())

    def _details(self, name):
        pods = [
            PodFacts(
                "team",
                p.name,
                p.name,
                p.created,
                p.owner,
                int(bool(p.gpu)),
                labels=p.labels,
                dies_at=p.dies_at,
                stuck_after=p.annotation,
            )
            for p in self.boxes[name].pods
        ]
        return OnDemandState(pods, self.boxes[name].refusals)

    def decide(self, name):
        """From the operator's cache, however far behind it is, unless the decision asks for more."""
        fleet, fresh = self.fleet, name in self._unsure
        fleet.leases[name] = self.now + timedelta(seconds=1 if self.boxes[name].agent_alive else -1)
        details = None
        while True:
            if fresh:
                for kind in KINDS:
                    self.deliver(kind)
            view = fleet.view(name, self.now, details, fresh=fresh)
            decision = decide(view)
            if not (decision.needs_details or decision.needs_fresh):
                return view, decision
            details, fresh = self._details(name), fresh or decision.needs_fresh

    def reconcile(self, name, most=None):
        """Whether anything was asked for. With `most`, the operator dies after that many writes."""
        view, decision = self.decide(name)
        ledger = self.fleet.ledger
        earlier = ledger.claims.get(name)
        ledger.enter(name, (decision.claim or BudgetClaim()).covering(earlier) if earlier else decision.claim)
        if decision.admitted and decision.claim:
            ledger.begin(decision.claim.policy, *decision.admitted)
        try:
            for action in decision.actions[:most]:
                if written := self.apply(view, action):
                    self.fleet.put(written[0], written[1]["metadata"]["name"], written[1])
            ledger.enter(name, decision.claim)
            self._unsure.discard(name)
        except Conflict:
            self._unsure.add(name)
        if most is not None:
            self.restart_operator()
        return bool(decision.actions)

    def apply(self, view, action):
        name, box = view.name, self.boxes[view.name]
        match action:
            case actions.PatchNode(patch):
                return NODES, self.patch(NODES, name, patch, view.node.version)
            case actions.SetCondition(condition):
                others = [
                    c for c in self.node(name)["status"].get("conditions", []) if c["type"] != keys.NODE_CONDITION
                ]
                ours = (
                    [
                        {
                            "lastTransitionTime": timestamp(getattr(view.node, "condition_since", None) or self.now),
                            **condition.wire(),
                        }
                    ]
                    if condition
                    else []
                )
                if condition and (view.node.condition or [None])[0] != condition.status:
                    ours[0]["lastTransitionTime"] = timestamp(self.now)
                return NODES, self.patch(NODES, name, {"status": {"conditions": others + ours}})
            case actions.WriteSpec(spec):
                patch = {"spec": merge_diff(view.health.spec.wire(), spec.wire())}
                body = self.patch(HEALTHS, name, patch, view.health.metadata.resource_version)
                if spec.order and spec.order != view.health.spec.order:
                    self.on_order(name, spec.order.wire(), view)
                return HEALTHS, body
            case actions.CreateRecord(record):
                return REMEDIATIONS, self.create(REMEDIATIONS, record, {"spec": {"nodeName": name, "trigger": "Fault"}})
            case actions.WriteStatus(record, status):
                patch = {"status": merge_diff(record.status.wire(), status.wire()) | {"phase": status.phase.value}}
                return REMEDIATIONS, self.patch(REMEDIATIONS, record.name, patch, record.metadata.resource_version)
            case actions.DeleteRecord(record):
                self.delete(REMEDIATIONS, record.name)
                self.fleet.put(REMEDIATIONS, record.name, None)
            case actions.Evict(pods, _, past_budget):
                for pod in (pod for pod in box.pods if pod.name in {each.uid for each in pods}):
                    if pod.protected and not past_budget:
                        box.refusals[pod.name] = Refusal("The disruption budget app needs 1 healthy pods", self.now)
                    else:
                        pod.dies_at = pod.dies_at or self.now + (pod.grace or timedelta(seconds=30))
            case _:
                raise AssertionError(f"no policy here allows {action}")
        return None

    def calm_down(self):
        """Until the operator has nothing more to write. It must get there without the world's help."""
        for _ in range(25):
            for kind in KINDS:
                self.deliver(kind)
            if not any([self.reconcile(name) for name in self.boxes]):  # noqa: C419
                return
        raise AssertionError("the operator keeps writing though nothing changes")

    def run(self, minutes=0.0, rounds=12, check=lambda: None):
        for _ in range(rounds):
            self.calm_down()
            for name in self.boxes:
                self.kubelet(name)
                self.agent(name)
            check()
            self.now += timedelta(minutes=minutes / rounds, milliseconds=1)
        self.calm_down()
