"""Reads GpuJobIncidents. Finding one job's takes no more than the `view` role in its namespace."""

import shlex
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.incident import GpuJobIncident, read_incident
from gpumend.cli.problems import Problem, did_you_mean
from gpumend.cli.reads.optional import list_if_served
from gpumend.cli.session import Session
from gpumend.kube.client import Api, ApiError
from gpumend.kube.login import default_namespace
from gpumend.kube.resources import INCIDENTS, JOBS
from gpumend.observe.text import some
from gpumend.plan.job.names import INCIDENT, JobName


class MayNotList(Problem):
    """The user may not read the incidents."""


class NoSuchJob(Problem):
    """Neither an incident nor a batch Job has the name."""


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


async def list_incidents(api: Api, namespace: str | None = None) -> list[GpuJobIncident] | None:
    """None if the cluster's gpumend is older than this resource."""
    bodies = await list_if_served(api, INCIDENTS.within(namespace) if namespace else INCIDENTS)
    return None if bodies is None else list(map(read_incident, bodies))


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
        raise MayNotList(f"{message} Name the job's namespace with -n.") from None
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
        raise Problem(f"{name} could be {' or '.join(map(shlex.quote, kinds))}. Name one of these.")
    if not own and await _does_not_exist(session.api, name, namespace):
        where = f"namespace {namespace}" if namespace else "any namespace"
        hint = did_you_mean(name.name, {each.spec.workload.name for each in incidents}, "job/")
        no_job = ", and no batch Job has that name" if name.may_be_batch_job else ""
        raise NoSuchJob(f"there is no incident for {name} in {where}{no_job}.{hint}")
    now = session.api.now()
    others = [each for each in incidents if each not in own and not each.status.phase.closed]
    return FoundJob(now, name, namespace, _newest_first(own, now), others)
