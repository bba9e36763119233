"""A node whose kubelet rejects GPU pods, on a real control plane."""

from gpumend.kube.resources import PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from gpumend.sandbox.rejections import reject_pods
from tests.cluster import assert_nothing_left, did, eventually, stays, steps


def reject(pool, node):
    pool.cluster.wait(reject_pods(pool.cluster.sandbox, node.name, pool.namespace))


def test_the_plugin_is_restarted_the_first_time_and_a_person_is_asked_the_second(cluster, pool):
    pool.policy()
    node = pool.node()
    pods = pool.deploy(node, "job")
    reject(pool, node)
    status = cluster.record(node.name, "Succeeded").status
    assert (status.reason, status.steps, node.machine.rejects_pods) == ("DevicePluginRestarted", [], False)
    assert status.cordoned_at <= status.device_plugin.started_at
    eventually(lambda: not cluster.node(node.name).cordoned)

    eventually(
        lambda: cluster.sandbox.api.now().replace(microsecond=0) > status.finished_at
    )  # A pod's times are in seconds.
    reject(pool, node)
    assert cluster.record(node.name, "RejectsPods", 1).status.waiting.needs_person
    assert cluster.node(node.name).cordoned and node.machine.rejects_pods
    explained = " ".join(cluster.gpumend("explain", node.name).stdout.split())
    assert "second time in a day" in explained and "Allocate failed" in explained
    assert cluster.gpumend("release", node.name, "--yes").returncode == 0
    eventually(lambda: not cluster.node(node.name).cordoned)
    cluster.reconciled(node.name)
    assert len(cluster.records(node.name)) == 2 and pool.running(node) == pods
    assert not did(node, "reboot") and not did(node, "reset")
    assert_nothing_left(cluster, node)


def test_a_deployment_that_floods_a_node_without_an_agent_gets_its_pod_in_the_end(cluster, pool):
    pool.policy()
    node = pool.node(agent=False)
    node.machine.rejects_pods = True
    pool.deploy(node, "job")
    (record,) = cluster.records(node.name)
    assert record.status.faults[0].code == "rejects-pods" and record.status.cordoned_at


def test_observe_only_reports_and_approve_restarts_nothing_until_it_is_approved(cluster, pool):
    pool.policy(mode="Observe")
    node = pool.node()
    reject(pool, node)
    assert cluster.record(node.name, "Observed").status.cordoned_at is None
    pool.policy(mode="Approve")
    cluster.record(node.name, "Approval")
    cluster.reconciled(node.name)
    assert node.machine.rejects_pods
    assert "Only the device plugin" in cluster.gpumend("approve", node.name, stdin="y\n").stderr
    cluster.record(node.name, "Succeeded")
    assert not node.machine.rejects_pods


def test_a_tenant_cannot_cause_it_by_naming_a_full_node(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.deploy(node, "job", gpus=2)
    node.machine.rejects_pods = True
    for number in range(4):
        pod = {"metadata": {"name": f"named-{number}"}, "spec": manifests.pod_spec(1, nodeName=node.name)}
        cluster.api.create(PODS.within(pool.namespace), pod)
    eventually(lambda: len(cluster.api.list(PODS.within(pool.namespace), fields="status.phase=Failed")) == 4)
    stays(lambda: not cluster.records(node.name), 3)


def test_a_gpu_fault_on_the_same_node_is_repaired_in_the_same_cordon(cluster, pool):
    pool.policy(mode="Approve")
    node = pool.node()
    reject(pool, node)
    cluster.record(node.name, "Approval")
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    eventually(lambda: len(cluster.records(node.name)[0].status.faults) > 1)
    pool.policy()
    assert steps(cluster.record(node.name, "Succeeded", 0)) == ["ResetGPU Succeeded"]
    eventually(lambda: not cluster.node(node.name).cordoned)
    assert not node.machine.rejects_pods and len(cluster.records(node.name)) == 1


def test_a_rule_can_name_a_step_for_it(cluster, pool):
    pool.policy(rules=[{"match": {"codes": ["rejects-pods"], "components": ["GPU"]}, "steps": ["RebootNode"]}])
    node = pool.node()
    reject(pool, node)
    assert steps(cluster.record(node.name, "Succeeded")) == ["RebootNode Succeeded"]
