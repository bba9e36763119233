"""The operator's picture of the cluster. Everything in it can be rebuilt from the API server."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial

from gpumend.api import keys
from gpumend.api.base import Json, span
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts, is_gpu_resource
from gpumend.api.pause import FleetPause, read_pause
from gpumend.api.policy import Budget
from gpumend.api.remediation import GpuRemediation, read_remediation
from gpumend.api.vocabulary import Kind, Phase
from gpumend.controller.cache.across_nodes import AcrossNodes, has_shareable_fault
from gpumend.controller.cache.backlog import Backlog
from gpumend.controller.cache.dra import DraCache
from gpumend.controller.cache.failed_pods import FailedPods
from gpumend.controller.cache.history import History
from gpumend.controller.cache.packed import Packed, health_of, record_of
from gpumend.controller.cache.planned import PlannedIndex
from gpumend.controller.queue import Priority
from gpumend.kube import leases, tolerant
from gpumend.kube.client import Api
from gpumend.kube.clock import local_now
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, MAINTENANCES, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.kube.store import Store
from gpumend.plan import policies, precedence
from gpumend.plan.budget import BudgetClaim, BudgetUsage, Ledger, allowance
from gpumend.plan.node.claims import stored_claim
from gpumend.plan.overview import Tally
from gpumend.plan.snapshot import AgentLiveness, NodeSnapshot, OnDemandState, Policy, shared_within

log = logging.getLogger(__name__)

_CLOSED = {phase.value for phase in Phase if phase.closed}


def _may_need_cordon(health: Json) -> bool:
    """A hung job makes a thousand nodes look stuck at once, and they must not delay a real fault's cordon."""
    faults = (health.get("status") or {}).get("faults") or []
    return any(fault.get("kind") != Kind.STUCK_UTILIZATION for fault in faults)


def _held(node: NodeFacts) -> bool:
    """Whether we hold the node, even if the hold cannot be read."""
    return keys.HOLD in node.annotations or keys.HELD_GPU in node.annotations or node.has_taint(keys.TAINT)


class Fleet:
    pack = staticmethod(Packed.of)
    """How a GpuHealth or a GpuRemediation is kept."""

    def __init__(
        self, namespace: str, changed: Callable[[str, Priority], None], now: Callable[[], datetime] = local_now
    ) -> None:
        self.now = now
        self.namespace = namespace
        self._changed = changed
        self.nodes: dict[str, NodeFacts] = {}
        self.healths: dict[str, Packed] = {}
        self.records: dict[str, dict[str, Packed]] = {}
        """By node, then by name."""
        self.policies: dict[str, Policy] = {}
        self.policy_bodies: dict[str, Json] = {}
        self._pause = FleetPause()
        self.leases: dict[str, datetime] = {}
        """Until when each agent counts as live, on our clock."""
        self.denied: frozenset[str] = frozenset()
        """The optional permissions that the operator lacks, by their names in permissions.py."""
        self.permissions_known = False
        self.unreadable: dict[tuple[str, str], str] = {}
        """What is wrong with each object that could not be taken in, by plural and name."""
        self.on_restore: Callable[[], None] = lambda: None
        """Called when a consistent read gives an older version than the one held, as after a restore of etcd."""
        self.ledger = Ledger()
        self.history = History()
        self.tally = Tally()
        self.backlog = Backlog()
        self.across = AcrossNodes()
        self.planned = PlannedIndex()
        self.failed_pods = FailedPods(self.touch)
        self.dra = DraCache(self._devices_changed)
        self.covered: Counter[str] = Counter()
        self.policy_of: dict[str, str] = {}
        self._node_of_record: dict[str, str] = {}
        self.stores = {
            where.plural: Store("name", partial(self._store, where), lambda: self.on_restore())
            for where in (NODES, HEALTHS, REMEDIATIONS, POLICIES, CONFIG_MAPS, MAINTENANCES)
        }
        self._observed_leases: dict[str, leases.ObservedLease] = {}
        self._schedulable: set[str] = set()
        self._control_plane: set[str] = set()

    @property
    def pause(self) -> FleetPause:
        """The pauses that hold now."""
        return self._pause.at(self.now())

    async def reread(self, api: Api, where: Collection, name: str) -> None:
        await self.stores[where.plural].reread(name, api.get(where, name))

    async def relist(self, api: Api, where: Collection) -> None:
        """Replaces what is held of a collection with a consistent listing."""
        store = self.stores[where.plural]
        await store.relist(store.versions, api.pages(where))

    def put(self, where: Collection, name: str, body: Json | None) -> None:
        """None for an object that is gone. An older version is dropped, since our writes outrun the watch."""
        self.stores[where.plural].put(name, body)

    def _store(self, where: Collection, name: str, body: Json | None) -> None:
        """Never raises: one odd object must not stop a watch or a listing."""
        plural = where.plural
        if plural == CONFIG_MAPS.plural and name != keys.PAUSE_CONFIG_MAP:
            return
        store = {
            NODES.plural: self._put_node,
            HEALTHS.plural: self._put_health,
            REMEDIATIONS.plural: self._put_record,
            POLICIES.plural: self._put_policy,
            CONFIG_MAPS.plural: self._put_pause,
            MAINTENANCES.plural: self._put_maintenance,
        }[plural]
        earlier_problem = self.unreadable.pop((plural, name), None)
        try:
            store(name, body)
        except Exception as error:
            problem = self.unreadable[plural, name] = repr(error)
            if problem != earlier_problem:
                log.warning("cannot read %s/%s: %s", plural, name, problem)

    def priority(self, name: str) -> Priority:
        node, health = self.nodes.get(name), self.healths.get(name)
        held = node is not None and keys.HOLD in node.annotations
        if not held and ((health and health.notable) or self.failed_pods.rejects_pods(name)):
            return Priority.CORDON
        return Priority.REPAIR if held or self.has_open_record(name) else Priority.ROUTINE

    def has_open_record(self, name: str) -> bool:
        return any(record.notable for record in self.records.get(name, {}).values())

    def touch(self, name: str) -> None:
        self._changed(name, self.priority(name))

    def touch_all(self) -> None:
        for name in self.nodes.keys() | self.records.keys() | self.dra.rules.on.keys():
            self.touch(name)

    def _devices_changed(self, name: str) -> None:
        self._assign(name)
        # A card that is out may have a new name, and is open to claims until its rule has followed.
        self._changed(name, Priority.CORDON if name in self.dra.rules.on else self.priority(name))

    def _has_gpus(self, node: NodeFacts) -> bool:
        known = node.name in self.healths or node.name in self.dra.slices.on
        return known or any(map(is_gpu_resource, node.capacity)) or _held(node)

    def is_gpu_node(self, name: str) -> bool:
        """Whether the node has GPUs or is expected to, or else has left its GpuHealth behind."""
        node = self.nodes.get(name)
        return name in self.healths or name in self.policy_of or bool(node and self._has_gpus(node))

    def _assign(self, name: str) -> None:
        node = self.nodes.get(name)
        has_gpus = node and self._has_gpus(node)
        policy = policies.choose(self.policies.values(), node) if node else None
        # A new node on which neither the agent nor the driver comes up must not stay tainted in silence.
        gate = policy.spec.new_nodes if policy else None
        if not (has_gpus or (node and gate and node.has_taint(gate.taint))):
            policy = None
        if earlier := self.policy_of.pop(name, None):
            self.covered[earlier] -= 1
        if policy:
            self.policy_of[name] = policy.name
            self.covered[policy.name] += 1
            # At once, since another node of this policy may be decided on before this one's next pass.
            if policy.name != earlier and name in self.ledger.claims:
                self.enter_claim(name, self.ledger.claims[name])
        for other in self.across.count(name, node, policy):
            self.touch(other)
        if self.across.locate(name, node, policy):
            self._note_shared_faults(name)

    def _note_shared_faults(self, name: str, changed: Json | None = None) -> None:
        """Brings a node's faults that may be shared up to date, after a change of one of its objects."""
        if name in self.across.with_faults or has_shareable_fault(changed):
            health = health_of(self.healths[name])[0] if name in self.healths else None
            for other in self.across.note_faults(
                name, health, self.records_of(name), self.now(), self.clock_skew(name)
            ):
                self.touch(other)

    def _put_node(self, name: str, body: Json | None) -> None:
        earlier = self.nodes.get(name)
        node = NodeFacts.of(body) if body else None
        if node:
            self.nodes[name] = node
        else:
            self.nodes.pop(name, None)
        if node != earlier:
            (self._schedulable.add if node and node.schedulable else self._schedulable.discard)(name)
            (self._control_plane.add if node and node.control_plane else self._control_plane.discard)(name)
            self._assign(name)
            self.touch(name)

    def _put_health(self, name: str, body: Json | None) -> None:
        earlier = self.healths.get(name)
        if body is None:
            if self.healths.pop(name, None) is None:
                return
        else:
            self.healths[name] = self.pack(body, _may_need_cordon(body))
            if self.healths[name] == earlier:
                return
        self.history.put_slots(name, body)
        if self.across.put_health(name, body):
            self._assign(name)
        self.touch(name)
        self._note_shared_faults(name, body)
        self.planned.put_health(name, body)

    def _put_record(self, name: str, body: Json | None) -> None:
        node = self._node_of_record.get(name)
        packed = self.pack(body, (body.get("status") or {}).get("phase") not in _CLOSED) if body else None
        if node:
            if packed == self.records[node][name]:
                return
            del self._node_of_record[name], self.records[node][name]
            if not self.records[node]:
                del self.records[node]
            self.touch(node)
        if body and packed:
            node = self._node_of_record[name] = body["spec"]["nodeName"]
            self.records.setdefault(node, {})[name] = packed
            self.touch(node)
        self.history.put(name, body)
        self.planned.put_record(name, body)
        if node:
            self._note_shared_faults(node, body)

    def _put_policy(self, name: str, body: Json | None) -> None:
        earlier = self.policy_bodies.get(name)
        if body is None:
            if self.policy_bodies.pop(name, None) is None:
                return
            del self.policies[name]
        else:
            self.policy_bodies[name] = body
            same_object = earlier is not None and earlier["metadata"]["uid"] == body["metadata"]["uid"]
            if earlier and same_object and earlier.get("spec") == body.get("spec"):
                return
            self.policies[name] = tolerant.read_policy(body, self.policies[name] if same_object else None, self.now())
        for node in self.nodes:
            self._assign(node)
        self.touch_all()

    def _put_maintenance(self, name: str, body: Json | None) -> None:
        for node in self.planned.put_maintenance(name, body):
            self.touch(node)

    def _put_pause(self, _name: str, body: Json | None) -> None:
        earlier, self._pause = self._pause, read_pause((body or {}).get("data") or {})
        if self._pause != earlier:
            for node in filter(self.has_open_record, self.records):
                self.touch(node)

    def put_lease_body(self, lease: Json, now: datetime) -> None:
        """Takes an agent's Lease that has just been read."""
        name = lease["metadata"]["name"]
        earlier = self._observed_leases.get(name)
        try:
            observed = self._observed_leases[name] = leases.observe(lease, earlier, now)
        except (ValueError, OverflowError) as error:
            log.warning("cannot read leases/%s: %r", name, error)
            return
        self.put_lease(name, observed.live_until, now)
        self.leases[name] = observed.live_until
        if name in self.nodes and earlier and earlier.clock_skew != observed.clock_skew:
            self.touch(name)
        if (earlier.clock_skew if earlier else timedelta(0)) != observed.clock_skew:
            self._note_shared_faults(name)

    def forget_lease(self, name: str) -> None:
        self.leases.pop(name, None)
        self._observed_leases.pop(name, None)

    def clock_skew(self, name: str) -> timedelta:
        """How far the clock of the node's agent is ahead of ours."""
        observed = self._observed_leases.get(name)
        return observed.clock_skew if observed else timedelta(0)

    def put_lease(self, name: str, expires: datetime, now: datetime) -> None:
        earlier = self.leases.get(name)
        self.leases[name] = max(expires, earlier or expires)
        if name in self.nodes and (earlier is None or earlier <= now < expires):
            self.touch(name)

    def presence(self, name: str, now: datetime) -> AgentLiveness:
        if name in self.leases:
            return AgentLiveness.LIVE if self.leases[name] > now else AgentLiveness.SILENT
        health = self.healths.get(name)
        return (
            AgentLiveness.SILENT if health and (health.body().get("status") or {}).get("agent") else AgentLiveness.NEVER
        )

    def budget_usage(self, policy: Policy | None, now: datetime, node: str = "", repair: str = "") -> BudgetUsage:
        name, budget = (policy.name, policy.spec.budget) if policy else ("", Budget())
        usage = self.ledger.budget_usage(name, allowance(budget, self.covered[name]), now, without=node, repair=repair)
        since = (
            max(now - span(policy.spec.timers.retention), self.pause.resumed_at or datetime.min.replace(tzinfo=UTC))
            if policy
            else now
        )
        last_node: str | None
        if self._control_plane == {node}:
            last_node = "it is the only control-plane node"
        else:
            last_node = None if len(self._schedulable) > (node in self._schedulable) else "no other node is schedulable"
        return replace(
            usage,
            failed_in_a_row=self.history.brake(name, budget.max_failures_in_a_row, since),
            failed_tests=self.planned.failed_tests(name, budget.max_failures_in_a_row, since),
            last_node=last_node,
        )

    def enter_claim(self, name: str, claim: BudgetClaim | None) -> bool:
        """Enters a node's claim under the policy that selects it now. Returns whether anything changed."""
        return self.ledger.enter(name, claim and replace(claim, policy=self.policy_of.get(name, claim.policy)))

    def recount(self, now: datetime) -> None:
        """The ledger from what is stored, with no reservation in it."""
        ledger = Ledger()
        for name in self.nodes.keys() | self.records.keys():
            if self.has_open_record(name) or (name in self.nodes and _held(self.nodes[name])):
                try:
                    ledger.enter(name, stored_claim(self.snapshot(name, now)))
                except Exception:  # Unreadable, so it is assumed to use all that one node can.
                    ledger.enter(name, BudgetClaim(self.policy_of.get(name, ""), held=True, repairing=True))
        for repair, (policy, at) in self.history.admitted.items():
            ledger.begin(policy, repair, at, repair in self.history.only_restarts)
        self.ledger = ledger

    def records_of(self, node: str) -> list[GpuRemediation]:
        return [record_of(packed) for packed in self.records.get(node, {}).values()]

    def open_records(self) -> Iterator[GpuRemediation]:
        for of_node in self.records.values():
            for packed in of_node.values():
                if packed.notable:
                    with suppress(ValueError):  # Its node's reconcile reports that.
                        yield read_remediation(packed.body())

    def _unfinished(self, health: GpuHealth | None) -> GpuRemediation | None:
        """The repair that this machine left unfinished, under this node name or another."""
        name = self.history.unfinished(gpu.uuid for gpu in health.status.gpus if gpu.uuid) if health else None
        return record_of(self.records[self._node_of_record[name]][name]) if name else None

    def snapshot(
        self, name: str, now: datetime, details: OnDemandState | None = None, *, fresh: bool = False
    ) -> NodeSnapshot:
        packed = self.healths.get(name)
        health, unreadable = health_of(packed) if packed else (None, [])
        records = self.records_of(name)
        active = next(iter(precedence.in_order(records, self.nodes.get(name))), None)
        # A deleted Node has no labels to select it by, but its repair still needs that policy's timers.
        orphaned = active.status.policy if active and name not in self.nodes else None
        policy = self.policies.get(orphaned or self.policy_of.get(name, ""))
        work = active.spec.planned if active else None
        return NodeSnapshot(
            name=name,
            now=now,
            node=self.nodes.get(name),
            health=health,
            unreadable=unreadable,
            policy=policy,
            records=records,
            agent=self.presence(name, now),
            budget=self.budget_usage(policy, now, name, active.name if active else ""),
            namespace=self.namespace,
            pause=self.pause,
            restarts=self.history.restarts,
            details=details,
            fresh=fresh,
            clock_skew=self.clock_skew(name),
            unfinished=self._unfinished(health),
            hardware_history=self.history.hardware.of(name, self.history.slots.get(name, {})),
            expectations=self.across.census.of_node(name),
            shared_incidents=frozenset(self.across.shared.of_node(name, shared_within(policy))),
            location=self.across.location(name),
            network_verdict=self.planned.network_verdict(name),
            in_network_test=self.planned.is_needed_by_test(name, work),
            may_evict_jobs=self.planned.may_evict_jobs(name, work),
            maintenances=self.planned.maintenances,
            waiting_pods=self.planned.waiting_pods,
            rejections=self.failed_pods.rejections_on(name),
            dra=self.dra.of_node(name),
            usual_speeds=self.planned.usual_speeds() if active else {},
        )
