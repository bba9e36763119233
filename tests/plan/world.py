"""A small cluster in memory for the real reconcilers to act on, with a clock that the test moves.

The same code runs against a real API server in tests/loop. This model is here because only it can try thousands of
interleavings in seconds: of stale watches, crashes, frozen leaders and refused writes.
"""

from contextlib import suppress
from datetime import timedelta

from gpumend.api.base import merge_diff, timestamp
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, INCIDENTS, MAINTENANCES, PODS, POLICIES, REMEDIATIONS
from tests.plan.api_server import Conflict
from tests.plan.machines import CURES, GPUS, LABELS, MONITOR, Box, Pod
from tests.plan.network import Network
from tests.plan.replica import KINDS, Killed, Replica, complete

__all__ = ["CURES", "GPUS", "KINDS", "LABELS", "MONITOR", "Box", "Conflict", "Pod", "World"]


class World(Network):
    def __init__(self, nodes=3, **policy):
        super().__init__(nodes)
        self.on_order = self.on_write = lambda *_: None
        self.intercept = lambda _: None
        """Called with each request before it is served. It may raise an ApiError, or Killed."""
        self.resync = True
        """Whether `calm_down` looks at every node, and not only at those that an event or a timer has woken."""
        self.may_taint = True
        self.notices = []
        self.writes = 0
        """How many writes of the operator's have changed something."""
        self.loses_answer_to = None
        """The number of a write that is stored, and whose answer never arrives."""
        self._dies_after = None
        self._conflicts = 0
        self.set_policy(**policy)
        self.restart_operator()
        self.now += timedelta(seconds=1)

    def set_policy(self, **spec):
        spec = {"mode": "Enforce", "budget": {"maxRepairing": 1, "maxCordoned": 2, "maxQuarantined": 1}, **spec}
        edited = {"metadata": {"managedFields": [{"time": timestamp(self.now)}]}}
        if old := self.store[POLICIES].get("p"):
            self.patch(POLICIES, "p", {**edited, "spec": merge_diff(old["spec"], spec)})
        else:
            self.create(POLICIES, "p", {**edited, "spec": spec})

    def records(self, name):
        return [record for record in self.store[REMEDIATIONS].values() if record["spec"]["nodeName"] == name]

    def status(self, name):
        return self.records(name)[-1].get("status", {})

    def incidents(self, job):
        return self.listed(INCIDENTS, job.namespace, f"spec.workload.name={job.name}")

    # The operator's calls.

    def _send(self, request):
        if self._dies_after is not None and request.writes and self.writes >= self._dies_after:
            raise Killed
        self.intercept(request)
        if not request.writes:
            return self.serve(request)
        self.on_write(request)
        before = self.store[request.kind].get(request.key)
        try:
            answer = self.serve(request)
        except ApiError as error:
            self._conflicts += error.stale
            raise
        self.writes += answer is not before
        if request.kind == HEALTHS and request.body.get("spec", {}).get("order"):
            self.on_order(request.name, answer["spec"]["order"], request)
        if self.writes == self.loses_answer_to:
            raise ApiError(0, "timed out")
        return answer

    # The operator.

    @property
    def fleet(self):
        return self.operator.fleet

    def restart_operator(self):
        self.operator = Replica(self, self._send, self.notices.append)

    def deliver(self, kind, count=None):
        """Lets the operator's watch of one kind catch up, by `count` events or altogether."""
        if kind == PODS:
            self.operator.deliver_on_demand_watches()
            return
        unseen = self.unseen[kind]
        for _ in range(min(len(unseen), count or len(unseen))):
            self.operator.put(kind, *unseen.popleft())

    def _list_leases(self):
        fleet = self.fleet
        for name, box in self.boxes.items():
            if name not in fleet.leases or (fleet.leases[name] > self.now) != box.agent_alive:
                fleet.touch(name)
            fleet.leases[name] = self.now + timedelta(days=10**5 if box.agent_alive else -1)

    def decide(self, name):
        """The view and the decision of the node's next pass, of which nothing is carried out."""
        self._list_leases()
        return complete(self.operator.nodes._decide(name))

    def _pass(self, coroutine, most):
        self._list_leases()
        before = self.writes + self._conflicts
        self._dies_after = None if most is None else self.writes + most
        survived = False
        with suppress(Killed):
            complete(coroutine)
            survived = most is None
        self._dies_after = None
        if not survived:
            self.restart_operator()
        return self.writes + self._conflicts > before

    def reconcile(self, name, most=None):
        """One pass. Returns whether it wrote, or lost a race. With `most`, the operator dies after so many writes."""
        return self._pass(self.operator.nodes.reconcile(name), most)

    def reconcile_jobs(self, most=None):
        """One pass over each job that is queued, as `reconcile` does for a node. Returns whether there was any."""
        operator, keys = self.operator, self.operator.job_queue.take_all()
        for key in keys:
            if self.operator is operator and self._pass(operator.jobs.reconcile(key), most):
                operator.job_queue.add(key)
        return bool(keys)

    def reconcile_planned(self, most=None):
        """One pass over the GpuMaintenances and the periodic tests, as `reconcile` does for a node."""
        return self._pass(self.operator.planned.reconcile(), most)

    def maintain(self, step, name="m", **spec):
        """Creates a GpuMaintenance, for every node unless some are named."""
        everywhere = {} if "nodes" in spec else {"nodeSelector": {}}
        self.create(MAINTENANCES, name, {"spec": {"step": step, **everywhere, **spec}})

    def progress(self, name="m"):
        return self.store[MAINTENANCES][name].get("status", {})

    def freeze_leader(self, act, about_to_send):
        """Calls `act`, in which the leader freezes at a request and another takes over. Returns that request."""
        usual, unsent = self.intercept, []

        def freeze(request):
            if about_to_send(request) and not unsent:
                unsent.append((self.operator, request))
            if unsent and unsent[0][0] is self.operator:
                raise Killed
            usual(request)

        self.intercept = freeze
        act()
        self.intercept = usual
        return unsent[0][1] if unsent else None

    def calm_down(self):
        """Until the operator has nothing more to write. It must get there without the world's help."""
        for name in self.boxes if self.resync else ():
            self.fleet.touch(name)
        if self.store[INCIDENTS]:
            self._pass(self.operator.jobs.keep_house(), None)
        for _ in range(40):
            self._list_leases()
            for kind in (*KINDS, PODS):
                self.deliver(kind)
            names = self.operator.queue.take_all()
            for name in names:
                if self.reconcile(name):
                    self.fleet.touch(name)
            planned = self.store[MAINTENANCES] or any(p.spec.load_test.every for p in self.fleet.policies.values())
            if not any([self.reconcile_jobs(), planned and self.reconcile_planned(), names]):
                return
        raise AssertionError("the operator keeps writing though nothing changes")

    def run(self, minutes=0.0, rounds=12, check=lambda: None):
        for _ in range(rounds):
            self.calm_down()
            for name in self.boxes:
                self.move(name)
            check()
            self.now += timedelta(minutes=minutes / rounds, milliseconds=1)
        self.calm_down()
