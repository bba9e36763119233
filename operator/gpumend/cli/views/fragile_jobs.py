"""The part of `preflight` that finds the jobs which would not outlive an eviction or a restart."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api
from gpumend.kube.owners import Owners
from gpumend.plan.job.retries import Controllers, as_created, deciding_owner, restart_warning

EVICTION = "EvictionEndsJob"
RESTART = "RestartEndsJob"
_NAMESPACES_AT_ONCE = 8

Finding: TypeAlias = tuple[str, str, set[str]]
"""Its reason, its message and its nodes."""


def _ended_by_one_eviction(job: Json, running: bool) -> bool:
    """Whether one eviction ends an unfinished batch Job with GPUs. One under a JobSet or an MPIJob never counts."""
    meta, conditions = job["metadata"], (job.get("status") or {}).get("conditions") or []
    if any(each["type"] in ("Complete", "Failed") and each["status"] == "True" for each in conditions):
        return False
    if not (running or PodFacts.of({"metadata": meta, "spec": job["spec"]["template"]["spec"]}).gpus):
        return False
    itself = Workload(api_version="batch/v1", kind="Job", name=meta["name"], uid=meta["uid"])
    return restart_warning([itself], {itself.uid: job}, whole=False) is not None


def _of_namespace(
    namespace: str, pods: list[tuple[str, Workload]], controllers: Controllers, told: set[str]
) -> Iterator[Finding]:
    by_job = defaultdict(list)
    for node, owner in pods:
        by_job[deciding_owner(owner, controllers).uid].append((node, owner))
    for uid, members in by_job.items():
        owners = [owner for _, owner in members]
        job = as_created(deciding_owner(owners[0], controllers), controllers)
        if uid in controllers and controllers[uid] is None:
            yield "Attention", f"{job.kind}s were not checked, because they could not be read.", set()
        elif uid not in told and (warning := restart_warning(owners, controllers, whole=True)):
            yield RESTART, f"{namespace}/{job}: {warning}", {node for node, _ in members}


async def find(api: Api, jobs: Sequence[Json] | None, pods: Sequence[tuple[str, PodFacts]]) -> list[Finding]:
    """Each pod comes with its node. `jobs` has the cluster's batch Jobs, or is None if they could not be listed."""
    listed = {job["metadata"]["uid"]: job for job in jobs or []}
    checks = {uid for uid, job in listed.items() if keys.REMEDIATION in (job["metadata"].get("labels") or {})}
    by_namespace, nodes = defaultdict(list), defaultdict(set)
    for node, pod in pods:
        if (pod.gpus or pod.claims) and pod.controller and not pod.finished and pod.controller.uid not in checks:
            by_namespace[pod.namespace].append((node, pod.controller))
            nodes[pod.controller.uid].add(node)
    told = {uid for uid, job in listed.items() if uid not in checks and _ended_by_one_eviction(job, uid in nodes)}
    found = [(EVICTION, "{namespace}/Job/{name}".format_map(listed[uid]["metadata"]), nodes[uid]) for uid in told]
    if jobs is None:
        found.append(("Attention", "Jobs were not checked, because you may not list them.", set()))
    owners, slots = Owners(api), asyncio.Semaphore(_NAMESPACES_AT_ONCE)

    async def add(namespace: str, members: list[tuple[str, Workload]]) -> None:
        async with slots:
            controllers = await owners.controllers(namespace, (owner for _, owner in members), listed)
        found.extend(_of_namespace(namespace, members, controllers, told))

    await asyncio.gather(*(add(*each) for each in by_namespace.items()))
    return found
