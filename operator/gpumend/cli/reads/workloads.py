"""Reads what gpumend has told a workload's owner. That takes no more than the `view` role in its namespace."""

from dataclasses import dataclass, replace
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.pods import PodFacts, controller_of, workload_of
from gpumend.cli.problems import Problem
from gpumend.cli.reads.incidents import FoundJob, MayNotList, NoSuchJob, find_job
from gpumend.cli.reads.optional import if_allowed
from gpumend.cli.session import Session
from gpumend.kube.client import Api
from gpumend.kube.login import default_namespace
from gpumend.kube.owners import Owners
from gpumend.kube.resources import EVENTS, PODS
from gpumend.observe.text import some
from gpumend.plan.job.grouping import Lineage, job_of
from gpumend.plan.job.names import INCIDENT, JobName, parse_job_name

POD = "pod"
ANY_KIND = ""
MOST_PODS_SEARCHED = 2000
_OWNS_PODS_THROUGH = {"leaderworkerset": "StatefulSet", "rayjob": "RayCluster", "rayservice": "RayCluster"}


class NothingFound(Problem):
    """No pod, Event or incident has the name."""


@dataclass(frozen=True)
class FoundWorkload:
    job: FoundJob
    pods: list[Json] | None
    """None if the user may not list pods."""
    events: list[Json]
    """gpumend's Events about its pods, also about those that are gone."""
    errors: list[str]


def parse_workload_name(text: str) -> JobName | None:
    """Reads a job's name, `pod/NAME` or `NAMESPACE/Pod/NAME`. None if the text may be a node's name."""
    *where, name = text.split("/")
    if len(where) in (1, 2) and where[-1].lower() in (POD, "pods", "po"):
        return JobName(POD, name, namespace=where[0] if where[1:] else "")
    return parse_job_name(text)


def _workloads(pod: Json, parent: Workload | None = None) -> list[Workload]:
    """The pod itself, and all that its owner may call the thing that it is part of."""
    facts, job = PodFacts.of(pod), job_of(Lineage.of(pod))
    top = Workload(kind=facts.workload.kind, name=facts.workload.name)
    found = [
        Workload(kind="Pod", name=facts.name),
        *filter(None, (facts.controller, parent, job.workload if job else None)),
    ]
    return found if any((each.kind, each.name) == (top.kind, top.name) for each in found) else [*found, top]


def _workloads_in(event: Json) -> list[Workload]:
    pod = event["involvedObject"].get("name", "")
    top = workload_of("", pod, (event["metadata"].get("annotations") or {}).get(keys.WORKLOAD))
    return [Workload(kind="Pod", name=pod), Workload(kind=top.kind, name=top.name)]


def _is_named(name: JobName, workloads: list[Workload]) -> bool:
    if name.kind == ANY_KIND:
        return any(each.name == name.name for each in workloads)
    # Neither an Event nor a pod's labels say which API group the workload is of.
    return bool(
        replace(name, group="").among([each for each in workloads if (each.kind == "Pod") == (name.kind == POD)])
    )


async def _pods(api: Api, name: JobName, namespace: str | None) -> list[Json]:
    owners, between = Owners(api), _OWNS_PODS_THROUGH.get(name.kind)

    async def parent(pod: Json) -> Workload | None:
        controller = controller_of(pod)
        return (await owners.lineage(pod)).parent if controller and controller.kind == between else None

    pages = api.pages(PODS.within(namespace) if namespace else PODS)
    return [pod async for page in pages for pod in page["items"] if _is_named(name, _workloads(pod, await parent(pod)))]


async def _events(api: Api, name: JobName, namespace: str | None, pods: list[Json]) -> list[Json]:
    where, uids = EVENTS.within(namespace) if namespace else EVENTS, {pod["metadata"]["uid"] for pod in pods}
    events = await api.list(where, fields=f"source={keys.APP_NAME},involvedObject.kind=Pod")
    return [
        each for each in events if each["involvedObject"].get("uid") in uids or _is_named(name, _workloads_in(each))
    ]


async def _incidents(session: Session, name: JobName) -> tuple[FoundJob | None, Problem | None]:
    try:
        return await find_job(session, name), None
    except (NoSuchJob, MayNotList) as problem:
        return None, problem


async def _incidents_of_pod(session: Session, pod: Json) -> FoundJob | None:
    """The incidents of the job that a pod is part of."""
    for each in _workloads(pod):
        name = JobName(each.kind.lower(), each.name, namespace=pod["metadata"]["namespace"])
        if (found := (await _incidents(session, name))[0]) and found.incidents:
            return found
    return None


async def _where_to_look(session: Session, name: JobName, job: FoundJob | None) -> str | None:
    """The one namespace that is meant, or that the user may read. None means all, in a cluster with few pods."""
    if job and job.incidents:
        return job.incidents[0].metadata.namespace
    if named := name.namespace or session.flags.namespace:
        return named
    first = await if_allowed(session.api.request("GET", PODS.path(), params={"limit": "1"}))
    if first and first["metadata"].get("remainingItemCount", 0) < MOST_PODS_SEARCHED:
        return None
    return default_namespace(session.flags.kubeconfig, session.flags.context)


def _nothing_found(name: JobName, namespace: str | None, *, may_read: bool) -> NothingFound:
    if not may_read:
        return NothingFound(f"you may not list pods in namespace {namespace}. Name your own namespace with -n.")
    what = f"there is no pod {name.name}" if name.kind == POD else f"no pod or workload is called {name.name}"
    where = f"namespace {namespace}" if namespace else "any namespace"
    hint = " Name another namespace with -n." if namespace else ""
    return NothingFound(f"{what} in {where}, and no Event of gpumend's names one. Events last about an hour.{hint}")


def _without_incidents(now: datetime, name: JobName, namespace: str | None) -> FoundJob:
    return FoundJob(now, name, namespace, [], [])


async def find_workload(session: Session, name: JobName) -> FoundWorkload:
    """The incidents, pods and Events of the one workload or pod that has this name."""
    api, of_job = session.api, name.kind not in (POD, ANY_KIND)
    if name.kind == INCIDENT:
        return FoundWorkload(await find_job(session, name), None, [], [])
    if not (name.name or of_job):
        raise Problem("the pod's name is empty.")
    asked = replace(name, kind="job") if name.kind == ANY_KIND else name
    job, problem = await _incidents(session, asked)
    namespace = await _where_to_look(session, name, job)
    pods = await if_allowed(_pods(api, name, namespace))
    events = await if_allowed(_events(api, name, namespace, pods or []))
    found = [*(pods or ()), *(events or ())]
    if not (found or (job and (job.incidents or of_job))):
        raise problem if problem and of_job else _nothing_found(name, namespace, may_read=pods is not None)
    namespaces = sorted({each["metadata"]["namespace"] for each in found})
    if len(namespaces) > 1:
        raise Problem(f"{name.name} is in the namespaces {some(namespaces, 5)}. Choose one with -n.")
    if pods and len(pods) == 1 and pods[0]["metadata"]["name"] == name.name and not (job and job.incidents):
        job = await _incidents_of_pod(session, pods[0]) or job
    job = job or _without_incidents(api.now(), name, namespace)
    unread = {"pods": pods is None, "events": events is None, "gpujobincidents": isinstance(problem, MayNotList)}
    errors = [f"You may not list {what} in its namespace." for what, refused in unread.items() if refused]
    job = replace(job, name=name, namespace=next(iter(namespaces), job.namespace))
    return FoundWorkload(job, pods, events or [], errors)
