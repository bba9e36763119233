"""The part of `preflight` that finds the jobs which would not outlive an eviction or a restart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.pods import PodFacts
from gpumend.plan.job.retries import Controllers, as_created, deciding_owner, restart_warning

EVICTION = "EvictionEndsJob"
RESTART = "RestartEndsJob"

JobFinding: TypeAlias = tuple[str, str, set[str]]
"""Its reason, its message and its nodes."""
JobPods: TypeAlias = Mapping[str, list[tuple[str, Workload]]]
"""By namespace, each pod's node and controller."""


def _is_check(job: Json | None) -> bool:
    return job is not None and keys.REMEDIATION in (job["metadata"].get("labels") or {})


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
    namespace: str, pods: list[tuple[str, Workload]], controllers: Controllers, reported: set[str]
) -> Iterator[JobFinding]:
    by_job = defaultdict(list)
    for node, owner in pods:
        by_job[deciding_owner(owner, controllers).uid].append((node, owner))
    for uid, members in by_job.items():
        owners = [owner for _, owner in members]
        job = as_created(deciding_owner(owners[0], controllers), controllers)
        if uid in controllers and controllers[uid] is None:
            yield "Attention", f"{job.kind}s were not checked, because they could not be read.", set()
        elif uid not in reported and (warning := restart_warning(owners, controllers, whole=True)):
            yield RESTART, f"{namespace}/{job}: {warning}", {node for node, _ in members}


def gpu_job_pods(jobs: Mapping[str, Json], pods: Iterable[tuple[str, PodFacts]]) -> JobPods:
    """Those of the pods, each with its node, that may have GPUs and have a controller. `jobs` is by UID."""
    by_namespace = defaultdict(list)
    for node, pod in pods:
        owner = pod.controller
        if (pod.gpus or pod.claims) and owner and not (pod.finished or _is_check(jobs.get(owner.uid or ""))):
            by_namespace[pod.namespace].append((node, owner))
    return by_namespace


def find(jobs: Mapping[str, Json], pods: JobPods, controllers: Mapping[str, Controllers]) -> Iterator[JobFinding]:
    """`jobs` has the cluster's batch Jobs by UID, and `controllers` the pods' owners by namespace."""
    nodes = defaultdict(set)
    for node, owner in (pod for of_namespace in pods.values() for pod in of_namespace):
        nodes[owner.uid].add(node)
    fragile = {uid for uid, job in jobs.items() if not _is_check(job) and _ended_by_one_eviction(job, uid in nodes)}
    yield from ((EVICTION, "{namespace}/Job/{name}".format_map(jobs[uid]["metadata"]), nodes[uid]) for uid in fragile)
    for namespace, members in pods.items():
        yield from _of_namespace(namespace, members, controllers[namespace], fragile)
