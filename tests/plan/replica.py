"""One replica of the operator: its real cache and reconcilers, over a client that talks to the API server in memory."""

import asyncio
import json
import logging
from datetime import timedelta

from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.job.reconcile import JobReconciler
from gpumend.controller.maintenance import PlannedWorkReconciler
from gpumend.controller.node.reconcile import Reconciler
from gpumend.controller.queue import Priority
from gpumend.kube.client import Api
from gpumend.kube.dra import Served
from gpumend.kube.informer import LIST_ENDS
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.observe.events import Events
from tests.plan.api_server import NAMESPACE, Request
from tests.plan.dra import RULES, SLICES

KINDS = (SLICES, RULES, NODES, HEALTHS, REMEDIATIONS, POLICIES, CONFIG_MAPS, MAINTENANCES)
"""What the operator watches for the whole fleet."""

_LOOP = asyncio.new_event_loop()
_LOOP.set_exception_handler(lambda *_: None)  # A replica is dropped with its watches open.


class Killed(BaseException):
    """The replica dies in a call. No handler of the operator's catches this."""


class _Watch:
    """A watch that hands out a batch only when it is told to catch up."""

    def __init__(self, listing, open_watches):
        self._listing, self._open_watches = listing, open_watches
        self._batches = asyncio.Queue()
        self._known = None
        open_watches.append(self)

    def catch_up(self):
        """Returns whether anything had changed."""
        earlier, self._known = self._known, {body["metadata"]["uid"]: body for body in self._listing()}
        if self._known == earlier:
            return False
        earlier = earlier or {}
        changed = {uid: body for uid, body in self._known.items() if body != earlier.get(uid)}
        self._batches.put_nowait(changed | dict.fromkeys(uid for uid in earlier if uid not in self._known))
        return True

    def __aiter__(self):
        return self

    async def __anext__(self):
        return await self._batches.get()

    async def aclose(self):
        self._open_watches.remove(self)


class MemoryApi(Api):
    """The real client, but for its three ways out: a request, a watch, and the time."""

    def __init__(self, server, send):
        self._manager = "gpumend-operator"
        self._server, self._send = server, send
        self.watches = []

    def now(self):
        return self._server.now

    async def request(self, method, path, body=None, *, params=None, content_type="", **_):
        on_the_wire = body and json.loads(json.dumps(body))
        return self._send(Request.of(method, path, on_the_wire, params, content_type))

    def changes(self, where, *, fields="", labels=""):
        kind = Collection(where.api_version, where.plural)
        return _Watch(lambda: self._server.listed(kind, where.namespace, fields, labels), self.watches)

    async def feed(self, where, store):
        async for batch in self.changes(where):
            for uid, body in batch.items():
                store.put(uid, body)
            store.apply(LIST_ENDS)


class Queue:
    """A work queue whose timers run on the model's clock."""

    def __init__(self, now):
        self._now = now
        self._wanted, self._timers = {}, {}

    def add(self, name, priority=Priority.REPAIR):
        self._wanted[name] = min(priority, self._wanted.get(name, priority))

    def wake(self, name, seconds):
        self._timers.pop(name, None)
        if seconds is not None:
            self._timers[name] = self._now() + timedelta(seconds=max(seconds, 0.01))

    def cordoned(self):
        """The model is too small for a storm."""

    def take_all(self):
        """The names that are queued or whose timer has run out, most urgent first."""
        for name in [name for name, due in self._timers.items() if due <= self._now()]:
            del self._timers[name]
            self.add(name)
        wanted, self._wanted = self._wanted, {}
        return sorted(wanted, key=lambda name: (wanted[name], name))


class _Tracebacks(logging.Handler):
    """Collects the exceptions that a reconciler logs and survives."""

    def __init__(self):
        super().__init__()
        self.errors = []

    def emit(self, record):
        if record.exc_info:
            self.errors.append(record.exc_info[1])


def complete(coroutine):
    """Runs a coroutine of the operator's. An exception that it only logs is a bug here, and is raised."""
    logger, tracebacks = logging.getLogger("gpumend"), _Tracebacks()
    logger.addHandler(tracebacks)
    try:
        result = _LOOP.run_until_complete(coroutine)
    finally:
        logger.removeHandler(tracebacks)
    if tracebacks.errors:
        raise tracebacks.errors[0]
    return result


class Replica:
    """An operator that has just listed everything and taken over. `send` answers its requests."""

    def __init__(self, server, send, tell):
        self.api = MemoryApi(server, send)
        self.queue, self.job_queue = Queue(self.api.now), Queue(self.api.now)
        self.fleet = Fleet(NAMESPACE, self._changed, self.api.now)
        self.jobs = JobReconciler(self.api, self.fleet, self.job_queue, lambda notice, _: tell(notice), lambda: True)
        events, tracker = Events(self.api), self.jobs.tracker
        self.nodes = Reconciler(self.api, self.fleet, self.queue, events, tell, lambda: True, tracker)
        self.planned = PlannedWorkReconciler(self.api, self.fleet, lambda: True, lambda *_: None)
        self.fleet.dra.use(Served(SLICES, RULES), may_taint=server.may_taint)
        for kind in KINDS:
            server.unseen[kind].clear()
            for name, body in server.store[kind].items():
                self.put(kind, name, body)
        self.fleet.recount(server.now)
        self._follows_incidents = _LOOP.create_task(self.jobs.follow_incidents())
        complete(asyncio.sleep(0))
        self.deliver_on_demand_watches()

    def put(self, kind, name, body):
        """Takes an event of one of the KINDS."""
        of_dra = {SLICES: self.fleet.dra.slices.store, RULES: self.fleet.dra.rules.store}
        (of_dra.get(kind) or self.fleet.stores[kind.plural]).put(name, body)

    def _changed(self, name, priority):
        self.queue.add(name, priority)
        self.jobs.tracker.node_changed(name)

    def deliver_on_demand_watches(self):
        """Lets the watches of pods and of incidents catch up."""
        changed = [watch.catch_up() for watch in self.api.watches]
        if any(changed):
            complete(asyncio.sleep(0))
