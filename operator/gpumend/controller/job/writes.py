"""The API calls that carry out a decision for a job."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeVar

from gpumend.api import keys
from gpumend.api.activity import ActivityQuery
from gpumend.api.base import Json, merge_diff, timestamp
from gpumend.api.incident import GpuJobIncident, IncidentStatus
from gpumend.kube.client import Api, ApiError
from gpumend.kube.pods import set_condition
from gpumend.kube.resources import INCIDENTS
from gpumend.plan.job.marks import Mark

T = TypeVar("T")

AT_ONCE = 8


async def for_each(items: Iterable[T], call: Callable[[T], Awaitable[None]], may_act: Callable[[], bool]) -> None:
    """Makes a call for each item, a few at a time. The first error is raised after the others have been tried."""
    remaining, errors = iter(items), list[ApiError]()

    async def work() -> None:
        for item in remaining:
            if not may_act() or len(errors) >= AT_ONCE:
                return
            try:
                await call(item)
            except ApiError as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    if errors:
        raise errors[0]


async def set_pod_condition(api: Api, mark: Mark) -> None:
    """Sets a pod's GpuFault condition. A pod that is gone is no error."""
    condition = {
        "type": keys.POD_CONDITION,
        "status": "True" if mark.holds else "False",
        "reason": mark.reason,
        "message": mark.message,
        "lastTransitionTime": timestamp(api.now().replace(microsecond=0)),
    }
    await set_condition(api, mark.member.pod, condition)


async def create_incident(api: Api, incident: GpuJobIncident) -> Json:
    body = {"apiVersion": keys.API_VERSION, "kind": incident.KIND, "metadata": {"name": incident.name}}
    return await api.create(INCIDENTS.within(incident.metadata.namespace), {**body, "spec": incident.spec.wire()})


async def write_status(api: Api, incident: GpuJobIncident, status: IncidentStatus) -> Json:
    """Writes the status, only if the incident is unchanged since it was read. That is what makes a restart one."""
    stored = incident.status.wire() if incident.status.job_key else {}
    where, version = INCIDENTS.within(incident.metadata.namespace), incident.metadata.resource_version
    patch = {"status": merge_diff(stored, status.wire())}
    return await api.patch(where, incident.name, patch, subresource="status", if_version=version)


def queries_patch(job: str, stored: Mapping[str, ActivityQuery], wanted: Mapping[str, ActivityQuery]) -> Json:
    """The merge patch for a GpuHealth's `spec.queries`. It leaves other jobs' questions alone."""
    ours = {key: query.wire() for key, query in stored.items() if key.partition(".")[0] == job}
    new = {key: query.wire() for key, query in wanted.items() if key.partition(".")[0] == job}
    # A changed query is sent whole, so that a late write cannot leave half of one.
    return {key: change and change | new[key] for key, change in merge_diff(ours, new).items()}
