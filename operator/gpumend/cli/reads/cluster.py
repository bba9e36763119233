"""Reads the fleet, or one node of it. What is not essential may fail, and is then named in `errors`."""

import asyncio
from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar

from gpumend.api import keys
from gpumend.api.base import Json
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
from gpumend.plan.snapshot import NodeSnapshot

T = TypeVar("T")


def _escaped(value: str) -> str:
    """The value as a field selector takes it."""
    return "".join(f"\\{c}" if c in ",=\\" else c for c in value)


async def _list_devices(api: Api, node: str) -> tuple[Served, list[Json] | None]:
    served = await discover(api)
    return served, await if_allowed(api.list(served.slices, fields=slices_of(node))) if served.slices else []


async def _list(session: Session, only: str) -> Listings:
    api, errors = session.api, list[str]()

    async def optional(read: Awaitable[T], otherwise: T) -> T:
        try:
            return await read
        except ApiError as error:
            errors.append(explain_error(error))
            return otherwise

    async def listed(where: Collection, by: str = "metadata.name") -> list[Json]:
        part, _, key = by.partition(".")
        bodies = await api.at_least(where, f"{by}={_escaped(only)}" if only else "")
        return [body for body in bodies if not only or body[part][key] == only]

    policies = await api.list(POLICIES)
    namespace = await session.namespace(policies)
    (
        (records, healths, nodes, pause),
        (leases, maintenances, leader, incidents),
        (served, slices),
    ) = await asyncio.gather(
        asyncio.gather(
            listed(REMEDIATIONS, "spec.nodeName"),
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
        optional(_list_devices(api, _escaped(only)), (Served(), None)),
    )
    jobs = await optional(jobs_by_node(api, incidents or [], only), {}) if nodes or healths else {}
    return Listings(
        now=api.now(),
        namespace=namespace,
        one_node=bool(only),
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


async def read_cluster(session: Session, only: str = "") -> ClusterState:
    """Reads the fleet, or only the node of that name."""
    cluster = cluster_state(await _list(session, only))
    if only and cluster.fleet.nodes and not cluster.nodes:
        raise Problem(f"{only} has no GPUs that gpumend knows of, and no agent reports from it.")
    records = (record for node in cluster.nodes.values() for record in node.records)
    return replace(cluster, blocking_budgets=await blocking_budgets(session.api, records))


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
