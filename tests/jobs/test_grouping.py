"""Which pods are one job."""

import hashlib
from dataclasses import replace

import pytest

from gpumend.api import keys
from gpumend.api.incident import GpuJobIncident, IncidentSpec, NamespacedMeta, Workload
from gpumend.api.pod_groups import is_gang
from gpumend.plan.job.grouping import Lineage, job_of, meant_to_end, possible_jobs
from gpumend.plan.job.names import parse_job_name

LWS = "leaderworkerset.sigs.k8s.io"


def owner(api_version, kind, name="train", uid=None):
    return Workload(api_version=api_version, kind=kind, name=name, uid=uid or f"{kind}-{name}")


def lineage(owned_by=None, parent=None, labels=None, annotations=None, namespace="team", spec=None, group=None):
    """`group` is the spec of the object that has the size of its groups, if that can be read."""
    owners = [{**owned_by.wire(), "controller": True}] if owned_by else []
    meta = {"namespace": namespace, "labels": labels, "annotations": annotations, "ownerReferences": owners}
    found = Lineage.of({"metadata": meta, "spec": spec}, parent)
    if group is None:
        return found
    read = (replace(each, gang=is_gang(each, {"spec": group})) if each.source else each for each in found.groups)
    return replace(found, groups=tuple(read))


def pod(*arguments, **more):
    return job_of(lineage(*arguments, **more))


JOB, OTHER_JOB = owner("batch/v1", "Job"), owner("batch/v1", "Job", "other")
JOB_SET, RAY_CLUSTER = owner("jobset.x-k8s.io/v1alpha2", "JobSet"), owner("ray.io/v1", "RayCluster")
SET = owner("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet")
STATEFUL_SET, RAY_SERVICE = owner("apps/v1", "StatefulSet"), owner("ray.io/v1", "RayService")
GROUP, VOLCANO = {"scheduling.x-k8s.io/pod-group": "g"}, {"scheduling.k8s.io/group-name": "g"}
KAI, KUEUE = {"pod-group-name": "g"}, {"kueue.x-k8s.io/pod-group-name": "g"}
SKYPILOT = {"skypilot-cluster-name": "train-2ea4"}
ONE, TWO = {"minMember": 1}, {"minMember": 2}


def in_grove(clique, index="0", **more):
    labels = {"grove.io/podcliquescalinggroup": "llm-0-decode", "grove.io/podcliquescalinggroup-replica-index": index}
    return pod(owner("grove.io/v1alpha1", "PodClique", clique), labels=labels, **more)


def in_ray_replica(name, index="0", cluster=RAY_CLUSTER, parent=RAY_SERVICE):
    replica = {"ray.io/worker-group-replica-name": name, "ray.io/worker-group-replica-index": index}
    return pod(cluster, parent, {"ray.io/cluster": cluster.name, "ray.io/group": "workers", **replica})


def in_workload(replica):
    spec = {"workloadRef": {"name": "w", "podGroup": "ranks", "podGroupReplicaKey": replica}}
    return pod(STATEFUL_SET, spec=spec, group={"podGroups": [{"name": "ranks", "policy": {"gang": {"minCount": 2}}}]})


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
        (pod(STATEFUL_SET, labels=KUEUE), pod(STATEFUL_SET, annotations=KUEUE), "StatefulSet"),
        (pod(labels=KUEUE), pod(annotations=KUEUE), "PodGroup"),
        (pod(annotations=VOLCANO), pod(annotations=VOLCANO, group=ONE), "PodGroup"),
        (in_grove("leader"), in_grove("worker", annotations=KAI, group=TWO), "PodCliqueScalingGroup"),
        (in_ray_replica("workers-abcde"), in_ray_replica("workers-again"), "RayService"),
        (*[in_ray_replica("workers-abcde", parent=None)] * 2, "RayCluster"),
        (*[in_ray_replica(n, n, parent=owner("ray.io/v1", "RayJob")) for n in "01"], "RayJob"),
        (in_workload("0"), in_workload("0"), "StatefulSet"),
        (*[pod(labels=SKYPILOT, annotations={"pod-group-name": n}, group=ONE) for n in "ab"], "SkyPilotCluster"),
        (pod(labels=SKYPILOT), pod(labels=SKYPILOT), "SkyPilotCluster"),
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
        [pod(owner("apps/v1", "StatefulSet", name), labels=GROUP, group=TWO) for name in "ab"],
        (in_grove("leader", "0"), in_grove("leader", "1")),
        (in_ray_replica("workers-abcde", "0"), in_ray_replica("workers-fghij", "1")),
        (in_ray_replica("a"), in_ray_replica("b", cluster=owner("ray.io/v1", "RayCluster", "upgraded"))),
        (in_workload("0"), in_workload("1")),
        (pod(labels=SKYPILOT), pod(labels={keys.JOB: "train-2ea4"})),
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


@pytest.mark.parametrize(
    "owned_by", [owner("apps/v1", "ReplicaSet"), owner("grove.io/v1alpha1", "PodClique"), RAY_CLUSTER]
)
def test_replicas_stay_independent_even_in_a_gang(owned_by):
    assert pod(owned_by, RAY_SERVICE, labels=SKYPILOT, annotations=VOLCANO, group=TWO) is None


def policy(name, **settings):
    return {"schedulingPolicy": {name: settings}}


def entry(name, **policy):
    return {"podGroups": [{"name": name, "policy": policy}]}


@pytest.mark.parametrize("owned_by", [STATEFUL_SET, owner("argoproj.io/v1alpha1", "Workflow")])
@pytest.mark.parametrize(
    ("marks", "gang", "others"),
    [
        ({"annotations": VOLCANO}, TWO, [ONE, {}]),
        ({"annotations": KAI}, TWO, [ONE]),
        ({"labels": GROUP}, TWO, [ONE]),
        ({"labels": {"pod-group.scheduling.sigs.k8s.io": "g"}}, TWO, [ONE]),
        (
            {"spec": {"schedulingGroup": {"podGroupName": "g"}}},
            policy("gang", minCount=2),
            [policy("gang", minCount=1), policy("basic")],
        ),
        (
            {"spec": {"workloadRef": {"name": "w", "podGroup": "g"}}},
            entry("g", gang={"minCount": 2}),
            [entry("g", basic={}), entry("other", gang={"minCount": 2})],
        ),
    ],
)
def test_a_schedulers_group_is_a_job_only_if_it_is_known_to_ask_for_several(owned_by, marks, gang, others):
    job = pod(owned_by, **marks, group=gang)
    assert job.workload.uid == owned_by.uid
    assert not any(pod(owned_by, **marks, group=group) for group in (*others, None))
    assert possible_jobs(lineage(owned_by, **marks)) == [job]


def test_a_schedulers_default_group_does_not_hide_kueues():
    assert pod(STATEFUL_SET, annotations={"pod-group-name": "own", **KUEUE}, group=ONE).workload.group == "g"


def test_a_groups_key_and_selector_are_those_in_stored_incidents():
    owned, bare = pod(STATEFUL_SET, annotations=VOLCANO, group=TWO), pod(labels=KUEUE | SKYPILOT)
    assert (owned.key, owned.selector) == (hashlib.sha256(b"team/StatefulSet-train/g").hexdigest()[:32], None)
    assert bare.key == hashlib.sha256(b"team//g").hexdigest()[:32]
    assert bare.selector == "kueue.x-k8s.io/pod-group-name=g"


@pytest.mark.parametrize("name", ["..", "a/b", "Any text"])
def test_an_annotation_that_is_no_objects_name_is_not_looked_up(name):
    (group,) = lineage(STATEFUL_SET, annotations={"pod-group-name": name}).groups
    assert (group.source, group.gang) == (None, None)


@pytest.mark.parametrize(
    ("member", "ends"),
    [
        (lineage(JOB), True),
        (lineage(JOB, JOB_SET), True),
        (lineage(owner("kubeflow.org/v1", "PyTorchJob")), True),
        (lineage(owner("batch.volcano.sh/v1alpha1", "Job")), True),
        (lineage(owner("argoproj.io/v1alpha1", "Workflow")), True),
        (lineage(RAY_CLUSTER, owner("ray.io/v1", "RayJob")), True),
        (lineage(RAY_CLUSTER, owner("ray.io/v1", "RayJob"), {keys.JOB: "x"}), True),
        (lineage(labels=SKYPILOT), True),
        (lineage(labels=KUEUE), True),
        (lineage(labels=KUEUE, annotations={"kueue.x-k8s.io/pod-group-serving": "true"}), False),
        (lineage(RAY_CLUSTER, RAY_SERVICE), False),
        (lineage(STATEFUL_SET, SET), False),
        (lineage(STATEFUL_SET, annotations=VOLCANO, group=TWO), False),
        (lineage(owner("grove.io/v1alpha1", "PodClique")), False),
        (lineage(owner("apps/v1", "ReplicaSet"), labels={keys.JOB: "x"}), False),
    ],
)
def test_whether_a_pod_is_meant_to_end(member, ends):
    assert meant_to_end(member) is ends


@pytest.mark.parametrize(
    ("spelling", "job"),
    [
        ("trainjob/train", pod(JOB, JOB_SET)),
        ("trainjobs.v1alpha1.trainer.kubeflow.org/train", pod(JOB, JOB_SET)),
        ("pcsg/llm-0-decode", in_grove("leader")),
        ("rayservice/train", in_ray_replica("a")),
        ("raycluster/train", in_ray_replica("a", parent=None)),
        ("skypilotcluster/train-2ea4", pod(labels=SKYPILOT)),
    ],
)
def test_a_job_is_found_by_the_name_that_its_owner_knows(spelling, job):
    own, other = (
        GpuJobIncident(metadata=NamespacedMeta(name="any"), spec=IncidentSpec(workload=workload))
        for workload in (job.workload, JOB)
    )
    assert parse_job_name(spelling).select([own, other]) == [own]
