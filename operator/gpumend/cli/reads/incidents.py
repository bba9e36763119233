"""Reads GpuJobIncidents. Finding one job's takes no more than the `view` role in its namespace."""

import asyncio
import difflib
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident, read_incident
from gpumend.cli.session import Problem, Session
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import default_namespace
from gpumend.kube.resources import INCIDENTS, JOBS, PODS, Collection
from gpumend.observe.text import some
from gpumend.plan.job.grouping import Lineage, possible_jobs
from gpumend.plan.job.names import INCIDENT, JobName

_PODS_AT_ONCE = 8


@dataclass(frozen=True)
class JobOnNode:
    """An open incident, and its job's pods on one node."""

    incident: GpuJobIncident
    pods: frozenset[str]
    """As namespace/name."""


@dataclass(frozen=True)
class FoundJob:
    now: datetime
    name: JobName
    namespace: str | None
    """Where it was looked for. None means everywhere."""
    incidents: list[GpuJobIncident]
    """The job's own: open ones first, then the newest first."""
    others: list[GpuJobIncident]
    """The open incidents of other jobs."""


async def is_served(api: Api, where: Collection) -> bool:
    """Whether the cluster has the CRD. Every user may ask that."""
    try:
        listed = await api.request("GET", f"/apis/{keys.API_VERSION}")
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return any(resource["name"] == where.plural for resource in listed["resources"])


async def list_incidents(api: Api, namespace: str | None = None) -> list[GpuJobIncident] | None:
    """None if the cluster's gpumend is older than this resource."""
    try:
        bodies = await api.list(INCIDENTS.within(namespace) if namespace else INCIDENTS)
    except ApiError as error:
        # An older chart's roles do not name the resource, so there the answer is 403 and not 404.
        if error.status in (403, 404) and not await is_served(api, INCIDENTS):
            return None
        raise
    return [read_incident(body) for body in bodies]


def _is_member(pod: Json, incident: GpuJobIncident) -> bool:
    """For a job that no label selects, such as a pod group that an annotation names."""
    return any(job.key == incident.status.job_key for job in possible_jobs(Lineage.of(pod)))


async def jobs_by_node(api: Api, incidents: list[GpuJobIncident], only: str = "") -> dict[str, list[JobOnNode]]:
    """For each node, or only for one, the open incidents whose jobs have pods there."""
    found = defaultdict(list)
    slots = asyncio.Semaphore(_PODS_AT_ONCE)
    fields = f"spec.nodeName={only}" if only else ""

    async def add(incident: GpuJobIncident) -> None:
        namespace, selector = incident.metadata.namespace, incident.status.selector or ""
        pods = defaultdict(set)
        async with slots:
            async for page in api.pages(PODS.within(namespace), labelSelector=selector, fieldSelector=fields):
                for pod in (pod for pod in page["items"] if selector or _is_member(pod, incident)):
                    pods[pod["spec"].get("nodeName", "")].add(f"{namespace}/{pod['metadata']['name']}")
        for node, paths in pods.items():
            found[node].append(JobOnNode(incident, frozenset(paths)))

    await asyncio.gather(*(add(incident) for incident in incidents if not incident.status.phase.closed))
    return found


async def _readable(session: Session, namespace: str | None) -> tuple[str | None, list[GpuJobIncident]]:
    """The incidents of that namespace; without one, of all, or else of the context's. And which of these it was."""
    try:
        incidents = await list_incidents(session.api, namespace)
    except ApiError as error:
        if error.status != 403:
            raise
        if namespace is None:
            return await _readable(session, default_namespace(session.flags.kubeconfig, session.flags.context))
        message = f"you may not list gpujobincidents in namespace {namespace}, which the role view allows there."
        raise Problem(f"{message} Name the job's namespace with -n.") from None
    if incidents is None:
        raise Problem("this cluster does not record the incidents of jobs. Check --context, or upgrade the chart.")
    return namespace, incidents


async def _does_not_exist(api: Api, name: JobName, namespace: str | None) -> bool:
    """Whether it is known that nothing has this name."""
    if not name.may_be_batch_job:
        return name.kind == INCIDENT
    try:
        return not await api.list(JOBS.within(namespace) if namespace else JOBS, fields=f"metadata.name={name.name}")
    except ApiError as error:
        if error.status not in (400, 403):
            raise
        return False


def _newest_first(incidents: list[GpuJobIncident], now: datetime) -> list[GpuJobIncident]:
    def order(incident: GpuJobIncident) -> tuple[bool, datetime]:
        began = incident.status.started_at or incident.metadata.creation_timestamp or now
        return not incident.status.phase.closed, began

    return sorted(incidents, key=order, reverse=True)


async def find_job(session: Session, name: JobName) -> FoundJob:
    """The incidents of the one job that has this name. There may be none."""
    if not name.name:
        raise Problem("the job's name is empty.")
    namespace, incidents = await _readable(session, name.namespace or session.flags.namespace)
    own = name.select(incidents)
    namespaces = sorted({each.metadata.namespace for each in own})
    if len(namespaces) > 1:
        raise Problem(f"{name} has incidents in the namespaces {some(namespaces, 5)}. Choose one with -n.")
    kinds = sorted({f"{each.spec.workload.kind.lower()}/{name.name}" for each in own})
    if len(kinds) > 1:
        raise Problem(f"{name} could be {' or '.join(kinds)}. Name one of these.")
    if not own and await _does_not_exist(session.api, name, namespace):
        where = f"namespace {namespace}" if namespace else "any namespace"
        near = difflib.get_close_matches(name.name, {each.spec.workload.name for each in incidents}, 1)
        hint = f" Did you mean job/{near[0]}?" if near else ""
        no_job = ", and no batch Job has that name" if name.may_be_batch_job else ""
        raise Problem(f"there is no incident for {name} in {where}{no_job}.{hint}")
    now = session.api.now()
    others = [each for each in incidents if each not in own and not each.status.phase.closed]
    return FoundJob(now, name, namespace, _newest_first(own, now), others)
