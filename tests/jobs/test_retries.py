"""Whether evictions end a job, and that the recipes prevent it."""

import pytest
import yaml

from gpumend.plan.job.retries import restart_warning, trimmed
from tests.jobs.recipes import EXAMPLES
from tests.jobs.test_grouping import JOB, JOB_SET, OTHER_JOB, RAY_CLUSTER, owner

TRAIN_JOB, RAY_JOB = owner("trainer.kubeflow.org/v1alpha1", "TrainJob"), owner("ray.io/v1", "RayJob")
MPI_V1, MPI_V2 = owner("kubeflow.org/v1", "MPIJob"), owner("kubeflow.org/v2beta1", "MPIJob")
WORKFLOW = owner("argoproj.io/v1alpha1", "Workflow")


def body(spec, above=None, **status):
    owners = [{**above.wire(), "controller": True}] if above else []
    meta = {"ownerReferences": owners, "labels": {"jobset.sigs.k8s.io/replicatedjob-name": "workers"}}
    return trimmed({"metadata": meta, "spec": spec, "status": status})


def warning(owned_by, spec, pods=4, **status):
    return restart_warning([owned_by] * pods, {owned_by.uid: body(spec, **status)}, whole=True)


def example(name):
    return next(yaml.safe_load_all((EXAMPLES / name).read_text()))["spec"]


def on_disruption(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


@pytest.mark.parametrize(
    ("spec", "evictions", "ends"),
    [
        ({}, 6, False),
        ({}, 7, True),
        ({"backoffLimit": 0}, 1, True),
        ({"backoffLimit": 0, **on_disruption("Ignore")}, 16, False),
        (on_disruption("FailJob"), 1, True),
        ({"backoffLimitPerIndex": 1}, 16, False),
        ({"backoffLimitPerIndex": 0}, 1, True),
    ],
)
def test_whether_evictions_end_a_job(spec, evictions, ends):
    assert bool(warning(JOB, spec, evictions)) is ends


def test_each_job_counts_only_its_own_evictions_and_earlier_failures():
    jobs = {JOB.uid: body({}), OTHER_JOB.uid: body({}, failed=2)}
    assert restart_warning([JOB, OTHER_JOB, None] * 4, jobs, whole=True) is None
    assert restart_warning([OTHER_JOB] * 5, jobs, whole=True).startswith("a restart would end this Job")
    assert restart_warning([OTHER_JOB] * 5, jobs, whole=False) is None


def test_an_owner_that_cannot_be_read_is_a_doubt_and_one_that_is_gone_is_none():
    assert "could not be read" in restart_warning([JOB], {JOB.uid: None}, whole=False)
    assert restart_warning([JOB], {}, whole=False) is None
    unread = {JOB.uid: body({}, JOB_SET), JOB_SET.uid: None}
    assert "this JobSet, whose retries could not be read" in restart_warning([JOB] * 7, unread, whole=True)
    assert restart_warning([JOB] * 6, unread, whole=True) is None


def in_job_set(job, job_set, above=None, **status):
    controllers = {JOB.uid: body(job, JOB_SET), JOB_SET.uid: body(job_set, above, **status)}
    return restart_warning([JOB] * 8, controllers, whole=True)


def rule(action, **more):
    return {"rules": [{"action": action, **more}]}


FREE = "RestartJobSetAndIgnoreMaxRestarts"


@pytest.mark.parametrize(
    ("policy", "status", "verb"),
    [
        (None, {}, "would"),
        ({"maxRestarts": 1}, {}, None),
        ({"maxRestarts": 1}, {"restartsCountTowardsMax": 1}, "would"),
        ({"maxRestarts": 1}, {"replicatedJobsStatus": [{"jobRestartsCountTowardsMax": [0, 1]}]}, "would"),
        ({"maxRestarts": 9, **rule("FailJobSet")}, {}, "would"),
        (rule(FREE, targetReplicatedJobs=["workers"]), {}, None),
        (rule(FREE, targetReplicatedJobs=["leader"]), {}, "would"),
        (rule(FREE, onJobFailureReasons=["PodFailurePolicy"]), {}, "would"),
        (rule(FREE, onJobFailureMessagePatterns=["limit"]), {}, "may"),
    ],
)
def test_a_job_sets_failure_policy_decides_once_its_job_fails(policy, status, verb):
    found = in_job_set({}, {"failurePolicy": policy}, **status)
    assert (found and found.split()[2]) == verb


def test_a_train_job_on_a_stock_runtime_ends_and_the_recipes_never_do():
    assert in_job_set({}, {}, TRAIN_JOB).startswith("a restart would end this TrainJob")
    for spec in (example("trainjob.yaml")["template"]["spec"], example("jobset.yaml")):
        job = spec["replicatedJobs"][0]["template"]["spec"]
        assert in_job_set(job, spec, TRAIN_JOB, restartsCountTowardsMax=3) is None


def test_a_ray_job_needs_a_retry_and_a_bare_cluster_does_not():
    def of(spec, **status):
        controllers = {RAY_CLUSTER.uid: body({}, RAY_JOB), RAY_JOB.uid: body(spec, **status)}
        return restart_warning([RAY_CLUSTER], controllers, whole=True)

    assert "may end this RayJob" in of({}) and of(example("rayjob.yaml"), failed=3)
    assert of(example("rayjob.yaml"), failed=2) is None and warning(RAY_CLUSTER, {}) is None


def test_an_mpi_jobs_launcher_must_start_again_and_often_enough():
    assert "would end this MPIJob" in warning(MPI_V1, {"mpiReplicaSpecs": {"Launcher": {}}})
    assert warning(MPI_V1, {"mpiReplicaSpecs": {"Launcher": {"restartPolicy": "OnFailure"}}}) is None
    assert "backoffLimit (6)" in warning(MPI_V2, {})
    assert [warning(each, example("mpijob.yaml")) for each in (MPI_V1, MPI_V2)] == [None, None]


@pytest.mark.parametrize(
    ("kind", "policy", "warns"),
    [("PyTorchJob", None, False), ("PyTorchJob", "Never", True), ("TFJob", None, True), ("TFJob", "OnFailure", False)],
)
def test_a_kubeflow_jobs_replicas_must_start_again(kind, policy, warns):
    spec = {f"{kind.lower().removesuffix('job')}ReplicaSpecs": {"Worker": {"restartPolicy": policy}}}
    assert bool(warning(owner("kubeflow.org/v1", kind), spec)) is warns


ON_GPU = {"container": {"resources": {"limits": {"nvidia.com/gpu": 1}}}}
ON_ERROR = {"retryStrategy": {"retryPolicy": "OnError"}}


@pytest.mark.parametrize(
    ("spec", "status", "warns"),
    [
        (example("argo-workflow.yaml"), {}, False),
        ({"templates": [ON_GPU]}, {}, True),
        ({"templates": [ON_GPU | {"retryStrategy": {"limit": 3}}], **ON_ERROR}, {}, True),
        ({"templates": [ON_GPU | {"retryStrategy": {"limit": 3}}], "templateDefaults": ON_ERROR}, {}, False),
        ({"templates": [ON_GPU | {"retryStrategy": {"expression": "true"}}]}, {}, False),
        ({"templates": [ON_GPU | {"retryStrategy": {"retryPolicy": "Always", "limit": "0"}}]}, {}, True),
        ({"templates": [ON_GPU], **ON_ERROR}, {}, False),
        ({"templates": [ON_GPU | ON_ERROR, {"script": {"source": "true"}}]}, {}, False),
        ({}, {"storedWorkflowTemplateSpec": {"templates": [ON_GPU], **ON_ERROR}}, False),
        ({"templates": [ON_GPU | ON_ERROR]}, {"storedTemplates": {"namespaced/other/step": ON_GPU}}, True),
    ],
)
def test_a_workflow_must_retry_its_gpu_steps_after_errors(spec, status, warns):
    assert bool(warning(WORKFLOW, spec, **status)) is warns
