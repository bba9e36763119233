"""`restart job/NAME`: evicts a job's GPU pods now, with the caller's own rights."""

import asyncio
import shlex
from collections import defaultdict
from dataclasses import dataclass

from gpumend.api.incident import GpuJobIncident
from gpumend.api.pods import PodFacts
from gpumend.cli.commands.results import CommandResult
from gpumend.cli.problems import Problem
from gpumend.cli.reads.incidents import list_incidents
from gpumend.cli.session import Session
from gpumend.kube.client import Api, ApiError
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.eviction import evict, refusal_message
from gpumend.kube.login import default_namespace
from gpumend.kube.owners import Owners
from gpumend.kube.resources import PODS
from gpumend.observe.text import counted, sentence, some
from gpumend.plan.job.grouping import JobRef, Lineage, are_replicas, may_be_in_job
from gpumend.plan.job.names import INCIDENT, JobName
from gpumend.plan.job.retries import restart_warning

AT_ONCE = 32


@dataclass(frozen=True)
class _Pod:
    facts: PodFacts
    node: str


async def _jobs(api: Api, owners: Owners, namespace: str) -> dict[JobRef, list[_Pod]]:
    """The running GPU pods of each job in the namespace."""
    found = defaultdict(list)
    async for page in api.pages(PODS.within(namespace)):
        for body in (body for body in page["items"] if may_be_in_job(Lineage.of(body))):
            pod, node = PodFacts.of(body), body["spec"].get("nodeName")
            if node and not (pod.finished or pod.dies_at):
                pod = await with_claimed_gpus(api, pod) if pod.claims else pod
                if pod.gpus and (job := await owners.job_of(body)):
                    found[job].append(_Pod(pod, node))
    return found


async def _incident(api: Api, name: JobName, namespace: str) -> GpuJobIncident:
    named = name.select(await list_incidents(api, namespace) or [])
    if not named:
        raise Problem(f"there is no {name} in namespace {namespace}.")
    return named[0]


async def _hung_replicas(api: Api, name: JobName, namespace: str) -> tuple[JobRef, list[_Pod]] | None:
    """The replicas of this name that have an open incident. None if it names no replicas that have had one."""
    try:
        incidents = name.select(await list_incidents(api, namespace) or [])
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    jobs = [(JobRef(namespace, each.status.job_key, each.spec.workload), each.status) for each in incidents]
    if not (jobs and all(are_replicas(job) for job, _ in jobs)):
        return None
    hung, found = {status.pod_uid for _, status in jobs if not status.phase.closed}, []
    async for page in api.pages(PODS.within(namespace)):
        bodies = (body for body in page["items"] if body["metadata"]["uid"] in hung)
        found += [_Pod(PodFacts.of(body), body["spec"]["nodeName"]) for body in bodies]
    if not (running := [pod for pod in found if not (pod.facts.finished or pod.facts.dies_at)]):
        raise Problem(f"no replica of {name} is known to hang. To restart them all, use kubectl rollout restart.")
    return jobs[0][0], running


async def _find(api: Api, owners: Owners, name: JobName, namespace: str) -> tuple[JobRef, list[_Pod]]:
    jobs = await _jobs(api, owners, namespace)
    if name.kind == INCIDENT:
        status = (await _incident(api, name, namespace)).status
        chosen = [job for job in jobs if job.key == status.job_key]
        jobs = {job: [pod for pod in jobs[job] if status.pod_uid in (None, pod.facts.uid)] for job in chosen}
    else:
        named = name.among([job.workload for job in jobs])
        chosen = [job for job in jobs if job.workload in named]
    if not (chosen and jobs[chosen[0]]):
        others = sorted({f"{job.workload.kind.lower()}/{job.workload.name}" for job in jobs if job not in chosen})
        hint = (
            f" These have some: {some(list(map(shlex.quote, others)), 5)}."
            if others
            else " Name its namespace with -n."
        )
        raise Problem(f"{name} has no running GPU pod in namespace {namespace}.{hint}")
    if len(chosen) > 1:
        names = some(sorted(str(job.workload) for job in chosen))
        raise Problem(f"{name} is several jobs: {names}. Name one by its kind, or by its incident as {INCIDENT}/NAME.")
    return chosen[0], jobs[chosen[0]]


async def _evict_all(api: Api, pods: list[_Pod], *, dry_run: bool) -> list[str]:
    """Asks all of them to leave at once, since a rank may exit when its peer does. Returns the refusals."""
    slots = asyncio.Semaphore(AT_ONCE)

    async def ask(pod: PodFacts) -> str | None:
        async with slots:
            try:
                await evict(api, pod, dry_run=dry_run)
            except ApiError as error:
                current = await api.get(PODS.within(pod.namespace), pod.name) if error.stale else None
                if not error.stale or (current and current["metadata"]["uid"] == pod.uid):
                    return f"{pod.name}: {refusal_message(error)}"
        return None

    return list(filter(None, await asyncio.gather(*(ask(pod.facts) for pod in pods))))


async def restart_job(session: Session, name: JobName, *, yes: bool) -> CommandResult:
    api, flags = session.api, session.flags
    namespace = name.namespace or flags.namespace or default_namespace(flags.kubeconfig, flags.context)
    owners = Owners(api)
    replicas = None if name.kind.endswith("job") else await _hung_replicas(api, name, namespace)
    job, pods = replicas or await _find(api, owners, name, namespace)
    path = f"{namespace}/{job.workload}"
    if ownerless := [pod.facts.name for pod in pods if pod.facts.controller is None]:
        raise Problem(f"nothing would start {some(ownerless)} again, so {path} cannot be restarted.")
    if refused := await _evict_all(api, pods, dry_run=True):
        raise Problem(
            f"nothing was evicted, because {counted(len(refused), 'eviction')} would be refused. {refused[0]}"
        )
    controllers = await owners.controllers(namespace, [pod.facts.controller for pod in pods])
    warning = restart_warning([pod.facts.controller for pod in pods], controllers, whole=True)
    size = f"{counted(len(pods), 'pod')} on {counted(len({pod.node for pod in pods}), 'node')}"
    question = f"the restart of {path} evicts {size}, whether or not they work"
    session.confirm(" ".join(sentence(text) for text in (question, warning) if text), yes=yes)
    if refused := await _evict_all(api, pods, dry_run=False):
        message = (
            f"{len(pods) - len(refused):,} of the {counted(len(pods), 'pod')} of {path} were evicted. {refused[0]}"
        )
        return CommandResult(ok=False, job=path, message=message)
    return CommandResult(job=path, message=f"Evicted {size} of {path}. Its controller starts them again.")
