"""Reads the fleet, or some nodes of it. What is not essential may fail, and is then named in `errors`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.overview import read_overview
from gpumend.api.policy import Selector
from gpumend.cli.arguments.selectors import selector_text
from gpumend.cli.problems import Problem, explain_error, no_such_node
from gpumend.cli.reads.disruption_budgets import blocking_budgets
from gpumend.cli.reads.incidents import list_incidents
from gpumend.cli.reads.job_pods import jobs_by_node
from gpumend.cli.reads.maintenances import list_maintenances
from gpumend.cli.reads.optional import if_allowed
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState, Listings, cluster_state
from gpumend.kube.client import Api, ApiError
from gpumend.kube.dra import Served, discover, slices_of
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.kube.tolerant import read_policy_status
from gpumend.plan.overview import MOST_NAMED
from gpumend.plan.snapshot import NodeSnapshot

T = TypeVar("T")

LARGE_FLEET = 200
"""From this many nodes on, it is worth reading less, and reading what is a moment old."""
_NODES_AT_ONCE = 2
"""For each kind of object. A new connection costs more than a request."""


def _escaped(value: str) -> str:
    """The value as a field selector takes it."""
    return "".join(f"\\{c}" if c in ",=\\" else c for c in value)


def _is_large(policies: list[Json]) -> bool:
    return sum(read_policy_status(body).nodes for body in policies) >= LARGE_FLEET


async def _for_each(names: Sequence[str], read: Callable[[str], Awaitable[list[Json]]]) -> list[Json]:
    """All that `read` finds for these nodes."""
    waiting, found = iter(names), list[Json]()

    async def work() -> None:
        for name in waiting:
            found.extend(await read(name))

    await asyncio.gather(*(work() for _ in range(_NODES_AT_ONCE)))
    return found


async def _list_devices(api: Api, only: Sequence[str] | None) -> tuple[Served, list[Json] | None]:
    served = await discover(api)
    if (slices := served.slices) is None:
        return served, []
    if only and len(only) > 1:
        first = await if_allowed(api.request("GET", slices.path(), params={"limit": "1"}))
        if first is not None and not first["items"]:
            return served, []
    listing = _for_each([""] if only is None else only, lambda node: api.list(slices, fields=slices_of(_escaped(node))))
    return served, await if_allowed(listing)


async def _list_records(api: Api, only: Sequence[str], *, cached: bool) -> list[Json]:
    """For a consistent read by node, an API server with an old etcd decodes every record, which takes seconds."""
    try:
        return await _for_each(
            only, lambda node: api.list(REMEDIATIONS, fields=f"spec.nodeName={_escaped(node)}", cached=cached)
        )
    except ApiError as error:
        if error.status != 400:  # Before Kubernetes 1.31, a CRD's own fields cannot be selected.
            raise
        return [body for body in await api.list(REMEDIATIONS) if body["spec"]["nodeName"] in only]


async def _list(session: Session, policies: list[Json], only: Sequence[str] | None) -> Listings:
    api, errors = session.api, list[str]()

    async def optional(read: Awaitable[T], otherwise: T) -> T:
        try:
            return await read
        except ApiError as error:
            errors.append(explain_error(error))
            return otherwise

    async def listed(where: Collection) -> list[Json]:
        if only is None:
            return await api.list(where)
        return await _for_each(only, lambda node: api.list(where, fields=f"metadata.name={_escaped(node)}"))

    namespace = await session.namespace(policies)
    (
        (records, healths, nodes, pause),
        (leases, maintenances, leader, incidents),
        (served, slices),
    ) = await asyncio.gather(
        asyncio.gather(
            api.list(REMEDIATIONS) if only is None else _list_records(api, only, cached=_is_large(policies)),
            optional(listed(HEALTHS), []),
            optional(listed(NODES), []),
            optional(api.get(CONFIG_MAPS.within(namespace), keys.PAUSE_CONFIG_MAP), None),
        ),
        asyncio.gather(
            # A role that lacks one of these two rights is no reason to call all incomplete.
            optional(if_allowed(listed(LEASES.within(namespace))), None),
            optional(if_allowed(list_maintenances(api)), None),
            optional(session.leader(), ""),
            optional(list_incidents(api), None),
        ),
        optional(_list_devices(api, only), (Served(), None)),
    )
    one = only[0] if only and len(only) == 1 else ""
    jobs = await optional(jobs_by_node(api, incidents or [], one), {}) if nodes or healths else {}
    return Listings(
        now=api.now(),
        namespace=namespace,
        some_nodes=only is not None,
        policies=policies,
        nodes=nodes,
        healths=healths,
        records=records,
        pause=pause,
        leases=leases,
        maintenances=maintenances,
        incidents=incidents or (),
        jobs=jobs,
        leader=leader,
        served=served,
        slices=slices,
        errors=errors,
    )


async def _read(session: Session, policies: list[Json], only: Sequence[str] | None) -> ClusterState:
    cluster = cluster_state(await _list(session, policies, only))
    records = (record for node in cluster.nodes.values() for record in node.records)
    return replace(cluster, blocking_budgets=await blocking_budgets(session.api, records))


async def read_cluster(session: Session, only: str = "") -> ClusterState:
    """Reads the fleet, or only the node of that name."""
    cluster = await _read(session, await session.api.list(POLICIES), [only] if only else None)
    if only and cluster.fleet.nodes and not cluster.nodes:
        raise Problem(f"{only} has no GPUs that gpumend knows of, and no agent reports from it.")
    return cluster


async def read_chosen(session: Session, chosen: Sequence[str] | Selector) -> ClusterState:
    """Reads at least the named or the selected nodes. Of a large fleet, it reads no others if it can."""
    api = session.api
    policies = await api.list(POLICIES)
    if _is_large(policies):
        by_label = isinstance(chosen, Selector)
        names = (
            await if_allowed(api.names(NODES, labels=selector_text(chosen))) if isinstance(chosen, Selector) else chosen
        )
        if names is not None and len(names) <= MOST_NAMED:
            cluster = await _read(session, policies, sorted(set(names)))
            if by_label or cluster.nodes.keys() >= set(names):  # Any other name is a repair's, or misspelt.
                return cluster
    return await _read(session, policies, None)


async def read_all_but_healthy(session: Session) -> ClusterState:
    """Reads the fleet. Of a large one, it leaves out the nodes that the operator has just counted as healthy."""
    policies = await session.api.list(POLICIES)
    await session.namespace(policies)
    lease = await if_allowed(session.leader_lease()) if _is_large(policies) else None
    if not (overview := read_overview(lease) if lease else None):
        return await _read(session, policies, None)
    return replace(await _read(session, policies, overview.others), unread=overview.healthy)


async def read_node(session: Session, name: str) -> tuple[ClusterState, NodeSnapshot]:
    """Reads one node, also by the name of one of its repairs, which is what Events and alerts show."""
    name = name.rpartition("/")[2]
    if not name:
        raise Problem("the node's name is empty.")
    cluster = await read_cluster(session, name)
    if not cluster.nodes and (record := await session.api.get(REMEDIATIONS, name)):
        cluster = await read_cluster(session, record["spec"]["nodeName"])
    if not cluster.nodes:
        raise Problem(cluster.errors[0]) if cluster.errors else no_such_node(name, await session.api.names(HEALTHS))
    return cluster, next(iter(cluster.nodes.values()))
