"""Whether a job outlives the eviction of its pods, by the retries that its controller allows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.nodes import is_gpu_resource
from gpumend.api.pod_groups import ObjectRef
from gpumend.api.pods import controller_of

Controllers: TypeAlias = Mapping[str | None, Json | None]
"""The objects above some pods, by UID. One that could not be read is None, and one that is gone is absent."""

_JOB, _JOB_SET = ("batch", "Job"), ("jobset.x-k8s.io", "JobSet")
_RAY_CLUSTER, _RAY_JOB = ("ray.io", "RayCluster"), ("ray.io", "RayJob")
_MPI_JOB, _TRAIN_JOB = ("kubeflow.org", "MPIJob"), ("trainer.kubeflow.org", "TrainJob")
_WORKFLOW = ("argoproj.io", "Workflow")
_DEFAULT_RESTART_POLICY = {
    ("kubeflow.org", "JAXJob"): "Never",
    ("kubeflow.org", "PaddleJob"): "OnFailure",
    ("kubeflow.org", "PyTorchJob"): "OnFailure",
    ("kubeflow.org", "TFJob"): "Never",
    ("kubeflow.org", "XGBoostJob"): "Never",
}
_WITH_RETRIES = (_JOB, _JOB_SET, _RAY_JOB, _MPI_JOB, _WORKFLOW, *_DEFAULT_RESTART_POLICY)
_DEFAULT_BACKOFF_LIMIT = 6
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"
_BULKY = (
    "template",
    "replicatedJobs",
    "rayClusterSpec",
    "headGroupSpec",
    "workerGroupSpecs",
    "nodes",
    "compressedNodes",
)


def _kind(workload: Workload) -> tuple[str, str]:
    return workload.api_version.partition("/")[0], workload.kind


def controller_to_read(owner: Workload) -> ObjectRef | None:
    """Where an owner is found, if it has a say in retries or leads to an object that has."""
    if _kind(owner) not in (*_WITH_RETRIES, _RAY_CLUSTER):
        return None
    return ObjectRef((owner.api_version,), f"{owner.kind.lower()}s", owner.name)


def trimmed(body: Json) -> Json:
    """An owner without its largest fields, which say nothing of retries."""
    meta = {key: body["metadata"].get(key) for key in ("uid", "labels", "ownerReferences")}
    spec, status = ({k: v for k, v in (body.get(part) or {}).items() if k not in _BULKY} for part in ("spec", "status"))
    return {"metadata": meta, "spec": spec, "status": status}


def deciding_owner(owner: Workload, controllers: Controllers) -> Workload:
    """The object whose retries decide for the pods of this owner: the owner, or the one above it."""
    body = controllers.get(owner.uid)
    above = controller_of(body) if body else None
    nested = ((_JOB, _JOB_SET), (_JOB, _MPI_JOB), (_RAY_CLUSTER, _RAY_JOB))
    return above if above and (_kind(owner), _kind(above)) in nested else owner


def as_created(owner: Workload, controllers: Controllers) -> Workload:
    """The TrainJob that a JobSet was made for. Any other owner stands for itself."""
    body = controllers.get(owner.uid)
    above = controller_of(body) if body else None
    return above if above and _kind(above) == _TRAIN_JOB else owner


def _action_on_eviction(spec: Json) -> str:
    for rule in (spec.get("podFailurePolicy") or {}).get("rules") or []:
        conditions = rule.get("onPodConditions") or []
        if any(each["type"] == "DisruptionTarget" and each.get("status", "True") == "True" for each in conditions):
            return str(rule["action"])
    return "Count"


def _job_failure(job: Json, evictions: int) -> str | None:
    """The reason with which a batch Job fails when this many of its pods are evicted, if it does."""
    spec, action = job["spec"], _action_on_eviction(job["spec"])
    if action in ("Ignore", "FailJob"):
        return "PodFailurePolicy" if action == "FailJob" else None
    if action == "FailIndex" or spec.get("backoffLimitPerIndex") == 0:
        return "MaxFailedIndexesExceeded" if evictions > spec.get("maxFailedIndexes", evictions) else "FailedIndexes"
    if "backoffLimitPerIndex" in spec and "backoffLimit" not in spec:
        return None
    failed = (job.get("status") or {}).get("failed", 0)
    return "BackoffLimitExceeded" if failed + evictions > spec.get("backoffLimit", _DEFAULT_BACKOFF_LIMIT) else None


def _job_set_actions(policy: Json, job: Json, reason: str) -> Iterator[str]:
    """What a JobSet may do when this Job fails. A rule that goes by the failure's message may or may not match."""
    replicated_job = (job["metadata"].get("labels") or {}).get(_REPLICATED_JOB)
    for rule in policy.get("rules") or []:
        reasons, targets = rule.get("onJobFailureReasons"), rule.get("targetReplicatedJobs")
        if (not reasons or reason in reasons) and (not targets or replicated_job in targets):
            yield rule["action"]
            if not rule.get("onJobFailureMessagePatterns"):
                return
    yield "RestartJobSet"


def _job_set_ends(job_set: Json, job: Json, reason: str) -> list[bool]:
    """For each thing that a JobSet may do when this Job fails, whether that is its end."""
    policy, status = job_set["spec"].get("failurePolicy") or {}, job_set.get("status") or {}
    of_jobs = (each.get("jobRestartsCountTowardsMax") or [] for each in status.get("replicatedJobsStatus") or [])
    spent = status.get("restartsCountTowardsMax", 0) + sum(map(sum, of_jobs)) >= policy.get("maxRestarts", 0)
    actions = _job_set_actions(policy, job, reason)
    return [action == "FailJobSet" or (spent and not action.endswith("IgnoreMaxRestarts")) for action in actions]


def _mpi_job(job: Json, api_version: str) -> str | None:
    # The launcher fails when a worker goes, and again at each start until all of them are back.
    v1, spec = api_version.endswith("/v1"), job["spec"]
    launcher = (spec.get("mpiReplicaSpecs") or {}).get("Launcher") or {}
    if v1 and launcher.get("restartPolicy") not in ("OnFailure", "Always"):
        return "would end this {kind}, unless its launcher has restartPolicy: OnFailure"
    limit = (spec.get("runPolicy") or {}).get("backoffLimit", None if v1 else _DEFAULT_BACKOFF_LIMIT)
    if limit is None or limit > _DEFAULT_BACKOFF_LIMIT:
        return None
    return f"may end this {{kind}}, whose launcher spends runPolicy.backoffLimit ({limit}) until the workers are back"


def _never_restarts(job: Json, default: str) -> bool:
    """Whether a Kubeflow job has a replica whose failure is the job's."""
    of_types = (specs for key, specs in job["spec"].items() if key.endswith("ReplicaSpecs"))
    return any((each.get("restartPolicy") or default) == "Never" for specs in of_types for each in specs.values())


def _containers(template: Json) -> list[Json]:
    in_set = (template.get("containerSet") or {}).get("containers") or []
    return [template[key] for key in ("container", "script") if template.get(key)] + in_set


def _has_gpus(template: Json) -> bool:
    limits = ((container.get("resources") or {}).get("limits") or {} for container in _containers(template))
    return any(is_gpu_resource(name) for each in limits for name in each)


def _retries_errors(strategy: Json | None) -> bool:
    if not strategy or str(strategy.get("limit")) == "0":
        return False
    default = "Always" if strategy.get("expression") else "OnFailure"
    return (strategy.get("retryPolicy") or default) in ("Always", "OnError")


def _retries_deleted_pods(workflow: Json) -> bool:
    """Whether each step with a GPU is retried after an error. If none shows its GPUs, each step must be."""
    status = workflow.get("status") or {}
    spec = status.get("storedWorkflowTemplateSpec") or workflow["spec"]
    templates = (*(spec.get("templates") or []), *(status.get("storedTemplates") or {}).values())
    steps = list(filter(_containers, templates))
    default = (spec.get("templateDefaults") or {}).get("retryStrategy")
    own = [step.get("retryStrategy") for step in list(filter(_has_gpus, steps)) or steps] or [None]
    merged = ({**(default or {}), **(strategy or {})} or spec.get("retryStrategy") for strategy in own)
    return all(map(_retries_errors, merged))


def _consequence(owner: Workload, evictions: int, controllers: Controllers) -> str | None:
    """What evicting this many pods of one owner does, as the end of a sentence with `{kind}` in it."""
    top = deciding_owner(owner, controllers)
    kind, own, body = _kind(top), controllers.get(owner.uid), controllers.get(top.uid)
    reason = _job_failure(own, evictions) if own and _kind(owner) == _JOB else None
    if kind not in _WITH_RETRIES or top.uid not in controllers or (own and kind in (_JOB, _JOB_SET) and not reason):
        return None
    if body is None:
        return "may end this {kind}, whose retries could not be read"
    if kind == _JOB:
        return "would end this {kind}, unless its podFailurePolicy ignores the condition DisruptionTarget"
    if kind == _JOB_SET and own and reason and any(ends := _job_set_ends(body, own, reason)):
        verb = "would" if all(ends) else "may"
        return verb + " end this {kind}, unless the JobSet's failurePolicy restarts it"
    if kind == _RAY_JOB and (body.get("status") or {}).get("failed", 0) >= body["spec"].get("backoffLimit", 0):
        return "may end this {kind}, whose backoffLimit leaves it no retry"
    if kind == _MPI_JOB:
        return _mpi_job(body, top.api_version)
    if kind in _DEFAULT_RESTART_POLICY and _never_restarts(body, _DEFAULT_RESTART_POLICY[kind]):
        return "may end this {kind}, unless its replicas have restartPolicy: OnFailure"
    if kind == _WORKFLOW and not _retries_deleted_pods(body):
        return "may end this {kind}, unless the retryStrategy of its GPU steps has retryPolicy: Always"
    return None


def restart_warning(owners: Iterable[Workload | None], controllers: Controllers, *, whole: bool) -> str | None:
    """A sentence for a job's owner if evictions can end the job for good.

    `owners` has the controlling owner of each GPU pod. With `whole` all of the pods are evicted, and otherwise any one.
    """
    known = [owner for owner in owners if owner]
    pods = Counter(owner.uid for owner in known)
    for owner in {owner.uid: owner for owner in known}.values():
        if consequence := _consequence(owner, pods[owner.uid] if whole else 1, controllers):
            kind = as_created(deciding_owner(owner, controllers), controllers).kind
            return f"{'a restart' if whole else 'an eviction'} {consequence.format(kind=kind)}"
    return None
