"""Which pods are one job."""

import pytest

from gpumend.api import keys
from gpumend.api.incident import Workload
from gpumend.plan.job.grouping import Lineage, ends_on_eviction, job_of

LWS = "leaderworkerset.sigs.k8s.io"


def owner(api_version, kind, name="train", uid=None):
    return Workload(api_version=api_version, kind=kind, name=name, uid=uid or f"{kind}-{name}")


def pod(owned_by=None, parent=None, labels=None, annotations=None, namespace="team"):
    return job_of(Lineage(namespace, labels or {}, annotations or {}, owned_by, parent))


JOB, OTHER_JOB = owner("batch/v1", "Job"), owner("batch/v1", "Job", "other")
JOB_SET, RAY_CLUSTER = owner("jobset.x-k8s.io/v1alpha2", "JobSet"), owner("ray.io/v1", "RayCluster")
SET = owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
GROUP = {"scheduling.x-k8s.io/pod-group": "g"}


def in_group(stateful_set, index):
    return pod(
        owner("apps/v1", "StatefulSet", stateful_set), SET, {f"{LWS}/name": "train", f"{LWS}/group-index": index}
    )


@pytest.mark.parametrize(
    ("one", "other", "kind"),
    [
        (pod(JOB), pod(JOB), "Job"),
        (pod(JOB, JOB_SET), pod(OTHER_JOB, JOB_SET), "JobSet"),
        (in_group("train", "0"), in_group("train-0", "0"), "LeaderWorkerSet"),
        (pod(owner("kubeflow.org/v2beta1", "MPIJob")), pod(JOB, owner("kubeflow.org/v2beta1", "MPIJob")), "MPIJob"),
        (*[pod(owner("batch.volcano.sh/v1alpha1", "Job"))] * 2, "Job"),
        (*[pod(RAY_CLUSTER, owner("ray.io/v1", "RayJob"))] * 2, "RayJob"),
        (*[pod(owner("apps/v1", "StatefulSet"), labels=GROUP)] * 2, "StatefulSet"),
        (pod(JOB, labels={keys.JOB: "x"}), pod(OTHER_JOB, labels={keys.JOB: "x"}), "Label"),
    ],
)
def test_these_pods_are_one_job(one, other, kind):
    assert one == other and one.workload.kind == kind


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (pod(JOB), pod(owner("batch/v1", "Job", uid="made again"))),
        (pod(JOB, JOB_SET), pod(OTHER_JOB, labels={"jobset.sigs.k8s.io/jobset-name": "train"})),
        (in_group("train", "0"), in_group("train", "1")),
        (pod(owner("apps/v1", "StatefulSet"), labels=GROUP), pod(owner("apps/v1", "StatefulSet", "b"), labels=GROUP)),
        (pod(labels={keys.JOB: "x"}), pod(labels={keys.JOB: "x"}, namespace="other")),
    ],
)
def test_these_pods_are_of_different_jobs(one, other):
    assert one and other and one != other


@pytest.mark.parametrize(
    "owned_by", [None, RAY_CLUSTER, owner("apps/v1", "ReplicaSet"), owner("apps/v1", "StatefulSet")]
)
def test_these_pods_run_on_their_own(owned_by):
    assert pod(owned_by) is None


def test_a_deployments_replicas_stay_independent_in_a_pod_group():
    assert pod(owner("apps/v1", "ReplicaSet"), annotations={"scheduling.k8s.io/group-name": "g"}) is None


def on_disruption(action):
    return {"podFailurePolicy": {"rules": [{"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]}]}}


@pytest.mark.parametrize(
    ("spec", "evictions", "ends"),
    [
        ({}, 1, False),
        ({}, 7, True),
        ({"backoffLimit": 0}, 1, True),
        ({"backoffLimit": 0, **on_disruption("Ignore")}, 16, False),
        (on_disruption("FailJob"), 1, True),
        ({"backoffLimitPerIndex": 1}, 16, False),
    ],
)
def test_whether_evictions_end_a_job(spec, evictions, ends):
    assert ends_on_eviction({"metadata": {}, "spec": spec}, evictions) is ends
