"""What a command knows of the cluster: the operator's own `Fleet`, filled once from listings."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import product

from pydantic import ValidationError

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.health import Fault
from gpumend.api.incident import GpuJobIncident
from gpumend.api.maintenance import GpuMaintenance
from gpumend.api.overview import HealthyTotals
from gpumend.api.policy import PolicyStatus, Selector
from gpumend.api.whole_node import SharedIncident
from gpumend.cli.nodes import exists
from gpumend.cli.problems import Problem, no_such_node
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.cache.packed import Packed, health_of, record_of
from gpumend.kube import tolerant
from gpumend.kube.dra import Served
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, NODES, POLICIES, REMEDIATIONS
from gpumend.plan import queries, shared
from gpumend.plan.budget import allowance
from gpumend.plan.expect import PoolCount
from gpumend.plan.gpu_users import GpuUsers
from gpumend.plan.job.members import stuck_gpus
from gpumend.plan.job.snapshot import Member, summarize_node
from gpumend.plan.snapshot import NodeSnapshot, Policy

_KINDS = {NODES.plural: "Node", HEALTHS.plural: "GpuHealth", REMEDIATIONS.plural: "GpuRemediation"}
# A command names what it cannot read at the end of its output, and not in a log.
logging.getLogger(Fleet.__module__).addHandler(logging.NullHandler())


@dataclass(frozen=True)
class JobOnNode:
    """An open incident, and its job's pods on one node."""

    incident: GpuJobIncident
    members: list[Member]


@dataclass(frozen=True)
class Listings:
    """The objects that a command has read, for the whole fleet or for some nodes."""

    now: datetime
    namespace: str = keys.DEFAULT_NAMESPACE
    some_nodes: bool = False
    policies: Sequence[Json] = ()
    nodes: Sequence[Json] = ()
    healths: Sequence[Json] = ()
    records: Sequence[Json] = ()
    pause: Json | None = None
    leases: Sequence[Json] | None = None
    """None if the user may not read them."""
    maintenances: Sequence[GpuMaintenance] | None = ()
    """None if the user may not list them."""
    incidents: Sequence[GpuJobIncident] = ()
    jobs: Mapping[str, Sequence[JobOnNode]] = field(default_factory=dict)
    served: Served = Served()  # noqa: RUF009
    slices: Sequence[Json] | None = ()
    """None if the user may not list them."""
    leader: str | None = ""
    errors: Sequence[str] = ()


@dataclass(frozen=True)
class ClusterState:
    now: datetime
    fleet: Fleet
    nodes: dict[str, NodeSnapshot]
    """GPU nodes, and nodes that are gone but have a record."""
    policies: list[tuple[Policy, PolicyStatus]]
    leader: str | None
    """None if no operator runs. Empty if the Lease could not be read."""
    errors: list[str]
    """What could not be read."""
    incidents: Sequence[GpuJobIncident]
    """Of every namespace, also those that have ended."""
    jobs: Mapping[str, Sequence[JobOnNode]]
    """By node, the jobs with an open incident."""
    maintenances: Sequence[GpuMaintenance] | None
    """None if the user may not list them."""
    blocking_budgets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By node, the disruption budgets that refuse its drain, as namespace/name."""
    unread: HealthyTotals = field(default_factory=HealthyTotals)
    """The healthy nodes that were left out, as the operator has counted them."""

    @cached_property
    def present(self) -> list[NodeSnapshot]:
        return list(filter(exists, self.nodes.values()))

    @cached_property
    def shared_incidents(self) -> dict[str, SharedIncident]:
        """Those that the operator has announced, by name. Every policy with a member lists one."""
        return {each.name: each for _, status in self.policies for each in status.shared_incidents or []}

    def shared_incident(self, node: NodeSnapshot, fault: Fault) -> SharedIncident | None:
        """The shared incident that one of a node's faults is part of."""
        joined = node.shared_incidents & shared.sightings([(fault, fault.first_seen)], node.location).keys()
        domains = (shared.domain_of(fault, node.location), None)
        listed = {(each.id, each.domain): each for each in self.shared_incidents.values()} if joined else {}
        return next((listed[key] for key in product(joined, domains) if key in listed), None)

    def find(self, name: str) -> NodeSnapshot:
        """The node with this name, or with a repair of this name."""
        name = name.rpartition("/")[2]
        with_record = (node for node in self.nodes.values() if any(record.name == name for record in node.records))
        if node := self.nodes.get(name) or next(with_record, None):
            return node
        raise Problem(self.errors[0]) if self.errors else no_such_node(name, self.nodes)

    def select(self, selector: Selector) -> list[NodeSnapshot]:
        """The GPU nodes with these labels. There is at least one."""
        if found := [node for node in self.nodes.values() if node.node and selector.matches(node.node.labels)]:
            return found
        raise Problem(self.errors[0] if self.errors else "the selector matches no GPU node.")


@dataclass(frozen=True, eq=False)
class _Uncompressed(Packed):
    """An object as it was listed. A command parses each once and ends, so compressing would only take time."""

    listed: Json
    __eq__, __hash__ = object.__eq__, object.__hash__

    def body(self) -> Json:
        return self.listed


class _ListedFleet(Fleet):
    @staticmethod
    def pack(body: Json, notable: bool) -> Packed:
        return _Uncompressed(0, b"", notable, body)


def _assume_leases(fleet: Fleet, healths: Sequence[Json], now: datetime) -> None:
    """Counts an agent whose Lease is out of reach as live, unless the operator says on its Node that it is silent."""
    for name in (body["metadata"]["name"] for body in healths if (body.get("status") or {}).get("agent")):
        node = fleet.nodes.get(name)
        _, reason, _ = node.condition if node and node.condition else ("", "", "")
        if name not in fleet.leases and reason != queries.AGENT_SILENT:
            fleet.put_lease(name, now + timedelta(seconds=1), now)


def _fill_devices(fleet: Fleet, read: Listings) -> None:
    lacking = (tolerant.read_policy_status(body).missing_permissions or () for body in read.policies)
    fleet.denied = frozenset().union(*lacking)
    fleet.dra.use(read.served, may_taint="deviceTaints" not in fleet.denied)
    if read.slices is None:
        fleet.dra.no_rules = "you may not list ResourceSlices, so it is not known whether DRA serves it"
    for body in read.slices or ():
        fleet.dra.slices.store.put(body["metadata"]["name"], body)


def _fill(read: Listings) -> Fleet:
    fleet = _ListedFleet(read.namespace, lambda _node, _priority: None, lambda: read.now)
    for lease in read.leases or ():
        fleet.put_lease_body(lease, read.now)
    fleet.put(CONFIG_MAPS, keys.PAUSE_CONFIG_MAP, read.pause)
    _fill_devices(fleet, read)
    # With the Nodes last, each is matched with the policies only once.
    listed = ((POLICIES, read.policies), (HEALTHS, read.healths), (REMEDIATIONS, read.records), (NODES, read.nodes))
    for where, bodies in listed:
        for body in bodies:
            fleet.put(where, body["metadata"]["name"], body)
    for maintenance in read.maintenances or ():
        fleet.planned.keep(maintenance)
    # Without a leader, the Leases may have been looked for in the wrong namespace.
    if read.leases is None or not read.leader:
        _assume_leases(fleet, read.healths, read.now)
    fleet.recount(read.now)
    return fleet


def _snapshot(fleet: Fleet, name: str, unreadable: set[tuple[str, str]]) -> NodeSnapshot:
    """The node's snapshot. An object that cannot be parsed is left out of it, and added to `unreadable`."""
    try:
        return fleet.snapshot(name, fleet.now())
    except ValidationError:
        health = {name: fleet.healths[name]} if name in fleet.healths else {}
    for where, parse, objects in ((HEALTHS, health_of, health), (REMEDIATIONS, record_of, fleet.records.get(name, {}))):
        for key, packed in list(objects.items()):
            try:
                parse(packed)
            except ValidationError:
                unreadable.add((where.plural, key))
                fleet.put(where, key, None)
    return fleet.snapshot(name, fleet.now())


def _with_its_pool(node: NodeSnapshot, statuses: Mapping[str, PolicyStatus]) -> NodeSnapshot:
    """Gives a node that was read apart what the operator has counted of the others."""
    incidents = (each for status in statuses.values() for each in status.shared_incidents or [])
    node = replace(node, shared_incidents=frozenset(each.id for each in incidents if each.may_include(node.name)))
    status = statuses[node.policy.name] if node.policy else PolicyStatus()
    pools = {
        each.resource: PoolCount(max(0, status.nodes - each.nodes), each.nodes) for each in status.shortfalls or []
    }
    return replace(
        node,
        expectations={key: replace(each, pool=pools.get(key, each.pool)) for key, each in node.expectations.items()},
        budget=replace(node.budget, allowed=allowance(node.policy_spec.budget, max(status.nodes, 1)), last_node=None),
    )


def _job_faults(node: NodeSnapshot, jobs: Sequence[JobOnNode]) -> frozenset[str]:
    """The ids of the node's stuck faults that lie under the pods of these jobs."""
    summary, members = summarize_node(node), [member for job in jobs for member in job.members if member.present]
    gpus = node.health.status.gpus if node.health else []
    summary = summary.with_users(GpuUsers.of([member.pod for member in members], gpus))
    return frozenset(gpu.id for gpus in stuck_gpus(members, summary, list(summary.stuck)).values() for gpu in gpus)


def cluster_state(read: Listings) -> ClusterState:
    """Each node as the planner sees it. What cannot be parsed is left out, and named in `errors`."""
    fleet = _fill(read)
    unreadable = set(fleet.unreadable)
    statuses = {body["metadata"]["name"]: tolerant.read_policy_status(body) for body in read.policies}
    refused = {each.node: each.message for status in statuses.values() for each in status.blocked or []}
    nodes = {}
    for name in sorted({*filter(fleet.is_gpu_node, fleet.nodes), *fleet.healths, *fleet.records}):
        node = _snapshot(fleet, name, unreadable)
        if read.some_nodes:
            node = _with_its_pool(node, statuses)
        if name in read.jobs:
            node = replace(node, job_faults=_job_faults(node, read.jobs[name]))
        nodes[name] = replace(node, refused=refused[name]) if name in refused else node
    for name, status in statuses.items() if read.some_nodes else ():
        fleet.covered[name] = max(fleet.covered[name], status.nodes)
    errors = {*read.errors, *(f"this release cannot read {_KINDS.get(kind, kind)} {name}" for kind, name in unreadable)}
    return ClusterState(
        now=read.now,
        fleet=fleet,
        nodes=nodes,
        policies=[(policy, statuses[name]) for name, policy in fleet.policies.items()],
        leader=read.leader,
        errors=sorted(errors),
        incidents=read.incidents,
        jobs=read.jobs,
        maintenances=read.maintenances,
    )
