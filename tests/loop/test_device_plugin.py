"""The device plugin, MIG and DRA, on a real control plane."""

import pytest

from gpumend.api import keys
from gpumend.api.base import find_condition
from gpumend.kube.resources import DAEMON_SETS, JOBS, PODS, Collection
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import did, eventually, steps
from tests.sandbox.controls import set_mig

GPU = "nvidia.com/gpu"
MIG_MANAGER = "nvidia.com/gpu.deploy.mig-manager"


def verdicts(cluster, node):
    healthy = find_condition(cluster.health(node.name).status.conditions, "Healthy")
    return {cluster.node(node.name).condition, (healthy.status, healthy.reason, healthy.message)}


def test_a_gpu_that_a_harmless_xid_withdrew_comes_back_without_an_eviction(cluster, pool):
    pool.policy(mode="Approve")
    node = pool.node()
    pods = pool.deploy(node, "job")
    cluster.call(node.machine.log_xid, 1, 63)
    cluster.record(node.name, "Approval")
    eventually(lambda: verdicts(cluster, node) == {("False", "GpuWithdrawn", f"1 of 2 {GPU} are allocatable")})
    assert "Only the device plugin" in cluster.gpumend("approve", node.name, stdin="y\n").stderr

    record = cluster.record(node.name, "Succeeded")
    assert cluster.node(node.name).allocatable[GPU] == 2 and pool.running(node) == pods
    assert (record.status.cordoned_at, record.status.steps) == (None, [])
    eventually(lambda: verdicts(cluster, node) == {("True", "NoFault", "no GPU fault")})


def test_a_fault_that_was_answered_and_is_still_listed_has_one_verdict_that_says_so(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.write_fault(node)
    cluster.record(node.name, "Succeeded")
    eventually(lambda: [each[:2] for each in verdicts(cluster, node)] == [("True", "FaultStillListed")])
    eventually(lambda: {gpu.state for gpu in cluster.health(node.name).status.gpus} == {"OK"})
    assert "still listed" in " ".join(cluster.gpumend("explain", node.name).stdout.split())


def test_the_mig_layout_comes_back_after_a_reset(cluster, pool):
    pool.policy()
    node = pool.node(labels={MIG_MANAGER: "true"})
    labels = {"sandbox.gpumend.dev/mig-manager": "true"}
    manager = manifests.device_plugin("mig-manager", {MIG_MANAGER: "true", "pool": pool.name}, labels)
    cluster.api.create(DAEMON_SETS.within(pool.namespace), manager)
    eventually(lambda: pool.running(node, "mig-manager"))
    cluster.call(set_mig, node.machine, 0)
    eventually(lambda: cluster.health(node.name).status.gpus[0].mig_enabled)
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]
    eventually(lambda: node.machine.gpus[0].mig_layout)


def test_a_driver_that_still_hangs_after_the_reset_climbs_within_a_minute(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.strike(node, Symptom.HANG, Cure.REBOOT)
    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Failed", "RebootNode Succeeded"]


def test_a_pod_that_uses_its_whole_grace_period_and_one_that_failed_do_not_rule_out_the_reset(cluster, pool):
    pool.policy(drain={"terminationMargin": "0s"})
    node = pool.node()
    pool.deploy(node, "slow", annotations={"sandbox.gpumend.dev/ignores-sigterm": ""}, terminationGracePeriodSeconds=4)
    crashing = {"metadata": {"name": "crashing"}, "spec": manifests.pod_spec(1, nodeName=node.name)}
    cluster.api.create(PODS.within(pool.namespace), crashing)
    pool.wait_until_mapped(node, "crashing")
    cluster.call(node.crash, "crashing")
    eventually(lambda: cluster.api.get(PODS.within(pool.namespace), "crashing")["status"]["phase"] == "Failed")
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    record = cluster.record(node.name, "Succeeded")
    assert steps(record) == ["ResetGPU Succeeded"] and [pod.name[:4] for pod in record.status.evicted_pods] == ["slow"]
    assert (did(node, "reset")[0].at - record.status.cordoned_at).total_seconds() > 2.9


@pytest.fixture
def claims(cluster, pool):
    if "resource.k8s.io/v1\n" not in cluster.kubectl("api-versions").stdout:
        pytest.skip("DRA is in Kubernetes 1.34 and later")
    for name, device_class in (("gpu", "gpu.nvidia.com"), ("nic", "rdma.example.com")):
        spec = {"devices": {"requests": [{"name": "one", "exactly": {"deviceClassName": device_class}}]}}
        where = Collection("resource.k8s.io/v1", "resourceclaims", pool.namespace)
        cluster.api.create(where, {"metadata": {"name": name}, "spec": spec})


def test_a_dra_claim_counts_as_a_gpu_only_if_it_is_for_one(cluster, pool, claims):
    pool.policy()
    node = pool.node()
    for name in ("gpu", "nic"):
        spec = manifests.pod_spec(nodeName=node.name, resourceClaims=[{"name": "c", "resourceClaimName": name}])
        cluster.api.create(PODS.within(pool.namespace), {"metadata": {"name": name}, "spec": spec})
    eventually(lambda: len(pool.running(node)) == 2)
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Succeeded")
    assert pool.running(node) == ["nic"]


def test_a_check_job_with_a_dra_claim_goes_through_the_scheduler(cluster, pool, claims):
    spec = manifests.pod_spec(resourceClaims=[{"name": "c", "resourceClaimName": "gpu"}])
    pool.policy(checks={"job": {"template": {"spec": spec}}})
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    label = f"{keys.REMEDIATION}={cluster.record(node.name, 'Verifying').metadata.uid}"
    (job,) = eventually(lambda: cluster.api.list(JOBS.within("gpumend"), labels=label))
    pod = job["spec"]["template"]["spec"]
    assert "nodeName" not in pod and node.name in str(pod["affinity"])
