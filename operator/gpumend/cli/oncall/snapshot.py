"""Everything that a command reads, gathered once. What is not essential may fail, and is then named in `errors`."""

import asyncio
import difflib
from collections import defaultdict
from collections.abc import Awaitable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from pydantic import ValidationError

from gpumend.api.base import Json
from gpumend.api.health import Fault, GpuHealth, HealthStatus, read_health
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.cli.oncall import pausing
from gpumend.cli.oncall.session import Problem, Session, explain_error
from gpumend.kube import tolerant
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.plan import policies
from gpumend.plan.facts import NodeFacts, Policy, is_gpu_resource

T = TypeVar("T")


@dataclass(frozen=True)
class GpuNode:
    name: str
    facts: NodeFacts | None
    health: GpuHealth | None
    policy: Policy | None
    records: list[GpuRemediation]
    """Oldest first."""

    @property
    def seen(self) -> HealthStatus:
        return self.health.status if self.health else HealthStatus()

    @property
    def boot_id(self) -> str:
        return (self.facts.boot_id if self.facts else "") or self.seen.boot_id

    @property
    def held(self) -> bool:
        return bool(self.facts and self.facts.hold)

    @cached_property
    def active(self) -> GpuRemediation | None:
        still_open = (record for record in self.records if not record.status.phase.closed)
        return min(still_open, key=lambda record: record.status.phase is Phase.PENDING, default=None)

    @cached_property
    def faults(self) -> list[Fault]:
        """Those of this boot that no repair has answered."""
        answered = {fault.key for record in self.records if record.status.answered for fault in record.status.faults}
        this_boot = (f for f in self.seen.faults if (f.boot_id or self.seen.boot_id or self.boot_id) == self.boot_id)
        return [fault for fault in this_boot if fault.key not in answered]

    @property
    def doubt(self) -> tuple[str, str] | None:
        """Why its health is not known, as reason and message. Only the operator can tell that an agent is silent."""
        if self.facts and self.facts.condition and self.facts.condition[0] == "Unknown":
            return self.facts.condition[1:]
        if self.seen.agent is None:
            return "AgentSilent", "no agent has run on this node"
        driver = self.seen.driver
        return (f"Driver{driver.state}", driver.message or "") if driver and driver.state != "Ready" else None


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

    @property
    def present(self) -> list[GpuNode]:
        return [node for node in self.nodes.values() if node.facts or node.health]


def _records(bodies: list[Json], errors: list[str]) -> dict[str, list[GpuRemediation]]:
    by_node = defaultdict(list)
    for body in bodies:
        try:
            record = GpuRemediation.model_validate(body)
            by_node[record.spec.node_name].append(record)
        except ValidationError:
            errors.append(f"this release cannot read GpuRemediation {body['metadata']['name']}")
    for records in by_node.values():
        records.sort(key=lambda r: (r.status.started_at or r.metadata.creation_timestamp, r.name))
    return by_node


def _healths(bodies: list[Json], errors: list[str]) -> dict[str, GpuHealth]:
    healths = {}
    for body in bodies:
        try:
            healths[body["metadata"]["name"]] = read_health(body)[0]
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
    api, errors = session.api, list[str]()

    async def optional(read: Awaitable[T], otherwise: T) -> T:
        try:
            return await read
        except ApiError as error:
            errors.append(explain_error(error))
            return otherwise

    async def listed(where: Collection, field: str = "metadata.name") -> list[Json]:
        value = "".join(f"\\{c}" if c in ",=\\" else c for c in only)
        part, _, key = field.partition(".")
        bodies = await api.at_least(where, f"{field}={value}" if only else "")
        return [body for body in bodies if not only or body[part][key] == only]

    policy_bodies = await api.list(POLICIES)
    namespace = await session.namespace(policy_bodies)
    record_bodies, health_bodies, node_bodies, pauses, leader = await asyncio.gather(
        listed(REMEDIATIONS, "spec.nodeName"),
        optional(listed(HEALTHS), []),
        optional(listed(NODES), []),
        optional(pausing.read(session), {}),
        optional(session.leader(), ""),
    )
    now = api.now()
    read = [(tolerant.read_policy(body, None, now), tolerant.read_policy_status(body)) for body in policy_bodies]
    records, healths = _records(record_bodies, errors), _healths(health_bodies, errors)
    facts = _nodes(node_bodies, errors)
    with_gpus = {name for name, node in facts.items() if node.hold or any(map(is_gpu_resource, node.capacity))}
    nodes = {}
    for name in sorted(with_gpus | healths.keys() | records.keys()):
        policy = policies.choose((policy for policy, _ in read), facts[name]) if name in facts else None
        nodes[name] = GpuNode(name, facts.get(name), healths.get(name), policy, records.get(name, []))
    if only and not nodes and facts:
        raise Problem(f"{only} has no GPUs that gpumend knows of, and no agent reports from it.")
    return Snapshot(now, namespace, nodes, read, list(pausing.pauses(pauses).values()), leader, sorted(set(errors)))


async def gather_node(session: Session, name: str) -> tuple[Snapshot, GpuNode]:
    """Also by the name of one of its repairs, which is what Events and alerts show."""
    name = name.rpartition("/")[2]
    if not name:
        raise Problem("the node's name is empty.")
    snapshot = await gather(session, name)
    if not snapshot.nodes and (record := await session.api.get(REMEDIATIONS, name)):
        snapshot = await gather(session, record["spec"]["nodeName"])
    if not snapshot.nodes:
        if snapshot.errors:
            raise Problem(snapshot.errors[0])
        near = difflib.get_close_matches(name, sorted(await session.api.names(HEALTHS)), 1)
        raise Problem(f"there is no GPU node {name}." + (f" Did you mean {near[0]}?" if near else ""))
    return snapshot, next(iter(snapshot.nodes.values()))
