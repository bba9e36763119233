"""Other projects' objects on a real API server, read with the chart's roles. Their controllers do not run."""

import json

import pytest

from gpumend.api.incident import read_incident
from gpumend.api.pods import controller_of
from gpumend.kube.owners import Owners
from gpumend.kube.resources import CRDS, INCIDENTS, JOBS, PODS, Collection
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from gpumend.sandbox.jobs import training_job
from tests.chart.helm import OPERATOR, call
from tests.cluster import did, eventually
from tests.jobs.recipes import running, uids

VOLCANO, KAI = "scheduling.volcano.sh/v1beta1", "scheduling.run.ai/v2alpha2"
MARKS = {
    VOLCANO: ("annotations", "scheduling.k8s.io/group-name"),
    KAI: ("annotations", "pod-group-name"),
    "scheduling.x-k8s.io/v1alpha1": ("labels", "scheduling.x-k8s.io/pod-group"),
    "scheduling.sigs.k8s.io/v1alpha1": ("labels", "pod-group.scheduling.sigs.k8s.io"),
}
STATEFUL_SETS = Collection("apps/v1", "statefulsets")


def reference(body):
    owner = {"apiVersion": body["apiVersion"], "kind": body["kind"], "controller": True}
    return [{**owner, "name": body["metadata"]["name"], "uid": body["metadata"]["uid"]}]


def create(pool, api_version, kind, name, spec, above=None):
    """An object of another project, under a CRD that takes any field."""
    (group, version), plural = api_version.split("/"), f"{kind.lower()}s"
    if pool.api.get(CRDS, f"{plural}.{group}") is None:
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        crd = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        crd["versions"] = [{"name": version, "served": True, "storage": True, "schema": schema}]
        approval = {"api-approved.kubernetes.io": "unapproved, for a test"}
        pool.api.create(CRDS, {"metadata": {"name": f"{plural}.{group}", "annotations": approval}, "spec": crd})
        assert pool.cluster.kubectl("wait", f"crd/{plural}.{group}", "--for=condition=Established").returncode == 0
    meta = {"name": name, "ownerReferences": reference(above) if above else []}
    body = {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}
    return pool.api.create(Collection(api_version, plural, pool.namespace), body)


def stateful_set(pool, name, replicas, scheduler, gpus=1):
    """Its pods are in the scheduler's group of the same name."""
    part, key = MARKS[scheduler]
    meta = {"labels": {"app": name}, "annotations": {}}
    meta[part][key] = name
    template = {"metadata": meta, "spec": manifests.pod_spec(gpus, nodeSelector={"pool": pool.name})}
    spec = {"replicas": replicas, "podManagementPolicy": "Parallel", "selector": {"matchLabels": {"app": name}}}
    where = STATEFUL_SETS.within(pool.namespace)
    return pool.api.create(where, {"metadata": {"name": name}, "spec": {**spec, "template": template}})


def incidents(pool):
    return [read_incident(body) for body in pool.api.list(INCIDENTS.within(pool.namespace))]


def all_on_gpus(pool, nodes, prefix):
    eventually(lambda: len(running(pool)) == len(nodes))
    for node in nodes:
        pool.wait_until_mapped(node, prefix)
    return {pod["spec"]["nodeName"]: pod for pod in running(pool)}


def one_idle_and_the_rest_stuck(pool, nodes):
    pool.cluster.call(nodes[0].machine.idle_rank, 0)
    for node in nodes[1:]:
        pool.strike(node, Symptom.SPIN, Cure.EVICTION)


@pytest.mark.parametrize("scheduler", MARKS)
def test_the_operator_may_read_each_schedulers_pod_group_and_without_the_right_it_is_no_job(cluster, pool, scheduler):
    def is_job(name, user=OPERATOR):
        (pod,) = eventually(lambda: pool.api.list(PODS.within(pool.namespace), labels=f"app={name}"))
        return call(cluster.plane, lambda api: Owners(api).job_of(pod), user=user) is not None

    sizes = {"gang": 2, "alone": 1, "missing": None}
    for name, size in sizes.items():
        if size:
            create(pool, scheduler, "PodGroup", name, {"minMember": size})
        stateful_set(pool, name, 1, scheduler)
    assert [name for name in sizes if is_job(name)] == ["gang"]
    assert not is_job("gang", user="nobody")


def test_of_two_servers_in_a_default_group_only_the_stuck_one_is_restarted(cluster, pool):
    pool.policy()
    idle, stuck = nodes = pool.add(2, gpus=1)
    create(pool, KAI, "PodGroup", "serve", {"minMember": 1})
    stateful_set(pool, "serve", 2, KAI)
    first = all_on_gpus(pool, nodes, "serve")
    one_idle_and_the_rest_stuck(pool, nodes)
    cluster.record(stuck.name, "Succeeded")
    assert uids(running(pool)) & uids(first.values()) == uids([first[idle.name]]) and incidents(pool) == []


def test_a_gang_has_one_incident_which_the_commands_find_from_its_nodes(cluster, pool):
    pool.policy(mode="Approve")
    nodes = pool.add(2, gpus=1)
    create(pool, VOLCANO, "PodGroup", "gang", {"minMember": 2})
    stateful_set(pool, "gang", 2, VOLCANO)
    all_on_gpus(pool, nodes, "gang")
    one_idle_and_the_rest_stuck(pool, nodes)
    (incident,) = eventually(lambda: [each for each in incidents(pool) if each.status.suspects])
    assert [suspect.node for suspect in incident.status.suspects] == [nodes[0].name]
    assert "StatefulSet/gang" in cluster.gpumend("explain", nodes[0].name).stdout


def test_planned_work_waits_for_a_gangs_launcher_but_not_for_a_server_in_a_default_group(cluster, pool):
    pool.policy()
    node = pool.node()
    for name, size in (("launcher", 3), ("web", 1)):
        create(pool, VOLCANO, "PodGroup", name, {"minMember": size})
        stateful_set(pool, name, 1, VOLCANO, gpus=0)
    both = eventually(lambda: len(pods := running(pool)) == 2 and uids(pods))
    asked = cluster.gpumend("maintain", node.name, "--step", "RebootNode", "--reason", "new kernel", "--yes")
    assert asked.returncode == 0, asked.stdout + asked.stderr
    wait = cluster.record(node.name, "JobsFinishing").status.waiting
    assert "launcher" in wait.message and "web" not in wait.message and uids(running(pool)) == both

    pool.api.delete(STATEFUL_SETS.within(pool.namespace), "launcher")
    eventually(lambda: did(node, "booted"))


def preflight(pool):
    """What someone with the viewer role is told of the pool's jobs."""
    pool.cluster.kubectl("create", "clusterrolebinding", "jobs-viewer", "--clusterrole=gpumend-viewer", "--user=viewer")
    found = json.loads(pool.cluster.gpumend("preflight", "-o", "json", "--as=viewer").stdout)["findings"]
    assert not [each for each in found if "not checked" in each["message"]]
    ours = (each for each in found if each["reason"].endswith("EndsJob"))
    return {each["message"] for each in ours if each["message"].startswith(f"{pool.namespace}/")}


def test_a_train_job_is_found_by_its_name_and_its_owner_is_warned(cluster, pool):
    pool.policy(mode="Approve")
    nodes = pool.add(2, gpus=1)
    train_job = create(pool, "trainer.kubeflow.org/v1alpha1", "TrainJob", "train", {})
    job_set = create(pool, "jobset.x-k8s.io/v1alpha2", "JobSet", "train", {}, train_job)
    job = training_job("train-node-0", 2, {"pool": pool.name}, backoffLimit=1, podFailurePolicy=None)
    job["metadata"]["ownerReferences"] = reference(job_set)
    pool.api.create(JOBS.within(pool.namespace), job)
    all_on_gpus(pool, nodes, "train")
    warning = "a restart would end this TrainJob, unless the JobSet's failurePolicy restarts it"
    assert preflight(pool) == {f"{pool.namespace}/TrainJob/train: {warning}"}

    one_idle_and_the_rest_stuck(pool, nodes)
    eventually(lambda: [each.status.warning for each in incidents(pool)] == [warning])
    shown = cluster.gpumend("explain", "trainjob/train", "-n", pool.namespace).stdout
    assert nodes[0].name in shown and "would end this TrainJob" in " ".join(shown.split())


def test_preflight_and_the_operator_read_the_retries_of_each_kind(cluster, pool):
    pool.policy()
    node = pool.node(gpus=8)
    ray_job = create(pool, "ray.io/v1", "RayJob", "fragile", {"backoffLimit": 0})
    owners = [
        create(pool, "ray.io/v1", "RayCluster", "fragile-x7k2p", {}, ray_job),
        create(pool, "kubeflow.org/v2beta1", "MPIJob", "fragile", {}),
        create(pool, "kubeflow.org/v1", "TFJob", "fragile", {"tfReplicaSpecs": {"Worker": {}}}),
        create(pool, "argoproj.io/v1alpha1", "Workflow", "fragile", {}),
        create(pool, "argoproj.io/v1alpha1", "Workflow", "safe", {"retryStrategy": {"retryPolicy": "Always"}}),
    ]
    for number, owner in enumerate(owners):
        meta = {"name": f"pod-{number}", "ownerReferences": reference(owner)}
        pool.api.create(
            PODS.within(pool.namespace), {"metadata": meta, "spec": manifests.pod_spec(1, nodeName=node.name)}
        )
    pods = eventually(lambda: len(found := running(pool)) == len(owners) and found)
    fragile = {f"{pool.namespace}/{kind}/fragile" for kind in ("RayJob", "MPIJob", "TFJob", "Workflow")}
    assert {message.partition(":")[0] for message in preflight(pool)} == fragile

    def read(user):
        return call(
            cluster.plane, lambda api: Owners(api).controllers(pool.namespace, map(controller_of, pods)), user=user
        )

    assert {uid for uid, body in read(OPERATOR).items() if body} == uids([ray_job, *owners])
    assert read("nobody") == dict.fromkeys(uids(owners))
