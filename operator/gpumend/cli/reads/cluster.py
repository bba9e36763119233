"""Everything that a command reads, gathered once. What is not essential may fail, and is then named in `errors`."""

import asyncio
import difflib
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from gpumend.api import keys
from gpumend.api.base import Json, Meta
from gpumend.api.health import Fault, GpuHealth, HealthStatus, read_health
from gpumend.api.incident import GpuJobIncident
from gpumend.api.maintenance import GpuMaintenance, PlannedWork
from gpumend.api.nodes import NodeFacts, is_gpu_resource
from gpumend.api.pause import Pause, node_pause, read_pause
from gpumend.api.policy import Budget, PolicyStatus, Selector
from gpumend.api.remediation import GpuRemediation, RemediationSpec, WaitReason, read_remediation
from gpumend.api.vocabulary import Kind
from gpumend.api.whole_node import SharedIncident
from gpumend.cli import across_nodes
from gpumend.cli.commands import pause_store
from gpumend.cli.reads.disruption_budgets import blocking_budgets
from gpumend.cli.reads.incidents import JobOnNode, jobs_by_node, list_incidents
from gpumend.cli.reads.maintenances import list_maintenances
from gpumend.cli.session import Problem, Session, explain_error
from gpumend.kube import tolerant
from gpumend.kube.client import ApiError
from gpumend.kube.clock import local_now
from gpumend.kube.resources import HEALTHS, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.plan import policies, queries, remediations
from gpumend.plan.budget import BudgetUsage, allowance
from gpumend.plan.expect import Expectation
from gpumend.plan.maintenance import questions
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify.baseline import baseline
from gpumend.plan.snapshot import AgentLiveness, NodeSnapshot, OnDemandState, Policy

T = TypeVar("T")


@dataclass(frozen=True)
class GpuNode:
    name: str
    facts: NodeFacts | None
    health: GpuHealth | None
    policy: Policy | None
    records: list[GpuRemediation]
    """Oldest first."""
    unreadable: Sequence[str] = ()
    """The ids of faults that this release cannot read."""
    refused: str | None = None
    """What the operator says, in its policy's status, that it cannot do for this node."""
    namespace: str = keys.DEFAULT_NAMESPACE
    read_at: datetime = field(default_factory=local_now)
    jobs: Sequence[JobOnNode] = ()
    """The jobs with an open incident that have pods here."""
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    fleet_incidents: Sequence[SharedIncident] = ()
    """The fleet's shared incidents, whether or not this node is a member."""
    blocking_budgets: Sequence[str] = ()
    """The disruption budgets that refuse its drain, as namespace/name."""
    maintenances: Mapping[str, GpuMaintenance] = field(default_factory=dict)

    def view(self, now: datetime, details: OnDemandState | None = None) -> NodeSnapshot:
        """The node as the planner would see it, but for the budget."""
        room = BudgetUsage(allowance(Budget(), 1))
        return NodeSnapshot(
            self.name,
            now,
            self.facts,
            self.health,
            self.policy,
            self.records,
            self._presence,
            room,
            self.namespace,
            self.unreadable,
            details=details,
            job_faults=self.job_faults,
            expectations=self.expectations,
            maintenances=self.maintenances,
        )

    @cached_property
    def job_faults(self) -> frozenset[str]:
        """The ids of the stuck faults that a job's incident stands for."""
        stuck_jobs = [job for job in self.jobs if job.incident.status.members.stuck_pods]
        if not stuck_jobs:
            return frozenset()
        members = {pod for job in stuck_jobs for pod in job.pods}
        of_others = {gpu.pci for gpu in self.seen.gpus if gpu.pods and members.isdisjoint(gpu.pods)}
        stuck = (fault for fault in self.seen.faults if fault.kind == Kind.STUCK_UTILIZATION)
        return frozenset(fault.id for fault in stuck if fault.pci not in of_others)

    def shared_incident(self, fault: Fault) -> SharedIncident | None:
        """The shared incident that one of this node's faults is part of."""
        return across_nodes.incident_of(fault, self.name, self.fleet_incidents)

    def repair_for(self, spec: RemediationSpec, details: OnDemandState | None = None) -> Repair:
        """A repair of this node that has not been asked for yet, to see what it would do."""
        view = self.view(self.read_at, details)
        record = GpuRemediation(metadata=Meta(name=""), spec=spec)
        return Repair(view, record, record.status.replace(baseline=baseline(view)))

    @property
    def _presence(self) -> AgentLiveness:
        """Whether the agent is alive. Only the operator can tell, and it says so on the Node."""
        if self.seen.agent is None:
            return AgentLiveness.NEVER
        condition = self.facts.condition if self.facts else None
        return AgentLiveness.SILENT if condition and condition[1] == queries.AGENT_SILENT else AgentLiveness.LIVE

    @property
    def seen(self) -> HealthStatus:
        return self.health.status if self.health else HealthStatus()

    @property
    def boot_id(self) -> str:
        return self.view(self.read_at).boot_id

    @property
    def held(self) -> bool:
        return bool(self.facts and self.facts.hold)

    @property
    def pause(self) -> Pause | None:
        return node_pause(self.facts.annotations, self.read_at) if self.facts else None

    @cached_property
    def active(self) -> GpuRemediation | None:
        return queries.active_record(self.view(self.read_at))

    @property
    def planned(self) -> PlannedWork | None:
        """The planned work that has the node now."""
        return remediations.planned_work(self.active)

    @property
    def is_new(self) -> bool:
        """Whether it still has its start-up taint."""
        return questions.has_startup_taint(self.view(self.read_at))

    @cached_property
    def faults(self) -> list[Fault]:
        return queries.current_faults(self.view(self.read_at))

    @cached_property
    def doubt(self) -> tuple[str, str] | None:
        """Why the agent's report cannot be relied on, as reason and message, whatever faults the node has."""
        return queries.doubt(self.view(self.read_at))

    @property
    def blocked(self) -> str | None:
        """What the operator cannot do for this node, and why."""
        condition = self.facts.condition if self.facts else None
        on_node = condition[2] if condition and condition[1] in (WaitReason.WRITE_REFUSED, queries.UNREADABLE) else None
        return self.refused or on_node


@dataclass(frozen=True)
class Snapshot:
    now: datetime
    namespace: str
    nodes: dict[str, GpuNode]
    """GPU nodes, and nodes that are gone but have a record."""
    policies: list[tuple[Policy, PolicyStatus]]
    pauses: list[str]
    leader: str | None
    """Empty if the Lease could not be read."""
    errors: list[str]
    incidents: Sequence[GpuJobIncident] = ()
    """Of every namespace, also those that have ended."""
    paused_until: datetime | None = None
    """When the last of `pauses` ends, if all of them do."""
    maintenances: Sequence[GpuMaintenance] | None = ()
    """None if the user may not list them."""

    @property
    def present(self) -> list[GpuNode]:
        return [node for node in self.nodes.values() if node.facts or node.health]

    def find(self, name: str) -> GpuNode:
        """The node with this name, or with a repair of this name."""
        name = name.rpartition("/")[2]
        with_record = (node for node in self.nodes.values() if any(record.name == name for record in node.records))
        if node := self.nodes.get(name) or next(with_record, None):
            return node
        raise Problem(self.errors[0]) if self.errors else _no_such_node(name, self.nodes)

    def select(self, selector: Selector) -> list[GpuNode]:
        """The GPU nodes with these labels. There is at least one."""
        if found := [node for node in self.nodes.values() if node.facts and selector.matches(node.facts.labels)]:
            return found
        raise Problem(self.errors[0] if self.errors else "the selector matches no GPU node.")


def _no_such_node(name: str, known: Iterable[str]) -> Problem:
    near = difflib.get_close_matches(name, sorted(known), 1)
    return Problem(f"there is no GPU node {name}." + (f" Did you mean {near[0]}?" if near else ""))


def _records(bodies: list[Json], errors: list[str]) -> dict[str, list[GpuRemediation]]:
    by_node = defaultdict(list)
    for body in bodies:
        try:
            record = read_remediation(body)
            by_node[record.spec.node_name].append(record)
        except ValidationError:
            errors.append(f"this release cannot read GpuRemediation {body['metadata']['name']}")
    for records in by_node.values():
        records.sort(key=lambda r: (r.status.started_at or r.metadata.creation_timestamp, r.name))
    return by_node


def _healths(bodies: list[Json], errors: list[str]) -> dict[str, tuple[GpuHealth, list[str]]]:
    healths = {}
    for body in bodies:
        try:
            healths[body["metadata"]["name"]] = read_health(body)
        except ValidationError:
            errors.append(f"this release cannot read GpuHealth {body['metadata']['name']}")
    return healths


def _nodes(bodies: list[Json], errors: list[str]) -> dict[str, NodeFacts]:
    nodes = {}
    for body in bodies:
        try:
            nodes[body["metadata"]["name"]] = NodeFacts.of(body)
        except (KeyError, ValueError):
            errors.append(f"this release cannot read Node {body['metadata']['name']}")
    return nodes


async def gather(session: Session, only: str = "") -> Snapshot:
    """Reads the fleet, or only the node of that name."""
    api, errors = session.api, list[str]()

    async def optional(read: Awaitable[T], otherwise: T) -> T:
        try:
            return await read
        except ApiError as error:
            errors.append(explain_error(error))
            return otherwise

    async def listed(where: Collection, by: str = "metadata.name") -> list[Json]:
        value = "".join(f"\\{c}" if c in ",=\\" else c for c in only)
        part, _, key = by.partition(".")
        bodies = await api.at_least(where, f"{by}={value}" if only else "")
        return [body for body in bodies if not only or body[part][key] == only]

    async def planned_work() -> Sequence[GpuMaintenance] | None:
        try:
            return await list_maintenances(api) or ()
        except ApiError as error:
            if error.status != 403:  # A role that was copied from an older chart is no reason to call all incomplete.
                errors.append(explain_error(error))
            return None

    policy_bodies = await api.list(POLICIES)
    namespace = await session.namespace(policy_bodies)
    reading_work = asyncio.ensure_future(planned_work())
    record_bodies, health_bodies, node_bodies, pauses, leader, incidents = await asyncio.gather(
        listed(REMEDIATIONS, "spec.nodeName"),
        optional(listed(HEALTHS), []),
        optional(listed(NODES), []),
        optional(pause_store.read(session), {}),
        optional(session.leader(), ""),
        optional(list_incidents(api), None),
    )
    jobs = await optional(jobs_by_node(api, incidents or [], only), {}) if node_bodies or health_bodies else {}
    maintenances = await reading_work
    by_name = {each.name: each for each in maintenances or ()}
    now = api.now()
    read = [(tolerant.read_policy(body, None, now), tolerant.read_policy_status(body)) for body in policy_bodies]
    records, healths = _records(record_bodies, errors), _healths(health_bodies, errors)
    facts = _nodes(node_bodies, errors)
    with_gpus = {name for name, node in facts.items() if node.hold or any(map(is_gpu_resource, node.capacity))}
    refused = {each.node: each.message for _, status in read for each in status.blocked or []}
    names = sorted(with_gpus | healths.keys() | records.keys())
    policy_of = {name: policies.choose((each for each, _ in read), facts[name]) for name in names if name in facts}
    statuses = {each.name: status for each, status in read}
    census = across_nodes.take_census(facts, policy_of, health_bodies)
    shared = across_nodes.shared_incidents(statuses.values())
    budgets = await blocking_budgets(api, (record for of_node in records.values() for record in of_node))
    nodes = {}
    for name in names:
        policy, expectations = policy_of.get(name), census.of_node(name)
        if only and policy:
            expectations = across_nodes.with_pool_counts(expectations, statuses[policy.name])
        health, unreadable = healths.get(name, (None, []))
        nodes[name] = GpuNode(
            name,
            facts.get(name),
            health,
            policy,
            records.get(name, []),
            unreadable,
            refused.get(name),
            namespace,
            now,
            jobs.get(name, ()),
            expectations,
            shared,
            budgets.get(name, ()),
            by_name,
        )
    if only and not nodes and facts:
        raise Problem(f"{only} has no GPUs that gpumend knows of, and no agent reports from it.")
    paused = read_pause(pauses).at(now)
    return Snapshot(
        now,
        namespace,
        nodes,
        read,
        list(paused.reasons),
        leader,
        sorted(set(errors)),
        incidents or (),
        paused.until,
        maintenances,
    )


async def gather_node(session: Session, name: str) -> tuple[Snapshot, GpuNode]:
    """Gathers one node, also by the name of one of its repairs, which is what Events and alerts show."""
    name = name.rpartition("/")[2]
    if not name:
        raise Problem("the node's name is empty.")
    snapshot = await gather(session, name)
    if not snapshot.nodes and (record := await session.api.get(REMEDIATIONS, name)):
        snapshot = await gather(session, record["spec"]["nodeName"])
    if not snapshot.nodes:
        if snapshot.errors:
            raise Problem(snapshot.errors[0])
        raise _no_such_node(name, await session.api.names(HEALTHS))
    return snapshot, next(iter(snapshot.nodes.values()))
