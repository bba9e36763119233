"""Finds the nodes on which the jobs with an open incident have pods."""

import asyncio
from collections import defaultdict

from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident
from gpumend.cli.state import JobOnNode
from gpumend.kube.client import Api
from gpumend.kube.resources import PODS
from gpumend.plan.job.grouping import Lineage, possible_jobs
from gpumend.plan.job.snapshot import Member

_JOBS_AT_ONCE = 8


def _is_member(pod: Json, incident: GpuJobIncident) -> bool:
    """Whether a pod that the incident's selector matches is one of those that it is about."""
    status = incident.status
    if status.server and status.pod_uid:
        return bool(pod["metadata"]["uid"] == status.pod_uid)
    # No label selects a pod group that an annotation names.
    return bool(status.selector) or any(job.key == status.job_key for job in possible_jobs(Lineage.of(pod)))


async def jobs_by_node(api: Api, incidents: list[GpuJobIncident], only: str = "") -> dict[str, list[JobOnNode]]:
    """For each node, or only for one, the open incidents whose jobs have pods there."""
    found = defaultdict(list)
    slots = asyncio.Semaphore(_JOBS_AT_ONCE)
    fields = f"spec.nodeName={only}" if only else ""

    async def add(incident: GpuJobIncident) -> None:
        namespace, selector = incident.metadata.namespace, incident.status.selector or ""
        members = defaultdict(list)
        async with slots:
            async for page in api.pages(PODS.within(namespace), labelSelector=selector, fieldSelector=fields):
                for pod in (pod for pod in page["items"] if _is_member(pod, incident)):
                    members[pod["spec"].get("nodeName", "")].append(Member.of(pod, Lineage.of(pod)))
        for node, here in members.items():
            found[node].append(JobOnNode(incident, here))

    await asyncio.gather(*(add(incident) for incident in incidents if not incident.status.phase.closed))
    return found
