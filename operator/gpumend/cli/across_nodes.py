"""What a command needs to know of a node's neighbours: its pool's counts, and its shared incidents. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from gpumend.api.base import Json
from gpumend.api.health import Fault
from gpumend.api.nodes import NodeFacts
from gpumend.api.policy import PolicyStatus
from gpumend.api.whole_node import SharedIncident
from gpumend.plan import shared
from gpumend.plan.expect import AgentCounts, Census, Expectation, PoolCount
from gpumend.plan.snapshot import Policy


def take_census(nodes: Mapping[str, NodeFacts], policy_of: Mapping[str, Policy | None], healths: list[Json]) -> Census:
    """Compares each node with its policy's `expect`."""
    census = Census()
    counts = {body["metadata"]["name"]: AgentCounts.of(body.get("status") or {}) for body in healths}
    for name, policy in policy_of.items():
        if policy and policy.spec.expect:
            census.put(name, nodes[name], counts.get(name), policy.name, policy.spec.expect)
    return census


def with_pool_counts(expectations: Mapping[str, Expectation], status: PolicyStatus) -> dict[str, Expectation]:
    """For a node that was read alone: its expectations, with what the operator has counted of its pool."""
    pools = {
        each.resource: PoolCount(max(0, status.nodes - each.nodes), each.nodes) for each in status.shortfalls or []
    }
    return {resource: replace(each, pool=pools.get(resource, each.pool)) for resource, each in expectations.items()}


def shared_incidents(statuses: Iterable[PolicyStatus]) -> list[SharedIncident]:
    """Each incident once, though every policy with a member lists it."""
    return list({each.id: each for status in statuses for each in status.shared_incidents or []}.values())


def incident_of(fault: Fault, node: str, incidents: Iterable[SharedIncident]) -> SharedIncident | None:
    """The incident that a node's fault is part of."""
    if not shared.may_be_shared(fault) or fault.preexisting:
        return None
    return next((each for each in incidents if each.id == shared.incident_id(fault) and each.may_include(node)), None)
