"""What a tenant sees of work on a node, with the operator's real rights and admission policies."""

from gpumend.api import keys
from gpumend.kube.resources import MAINTENANCES, PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import eventually, steps


def test_a_bare_pod_is_told_its_time_and_spared_and_told_again_by_a_repair(cluster, pool):
    pool.policy(drain={"noticePeriod": "30m"})
    node, pods = pool.node(), PODS.within(pool.namespace)
    pool.api.create(pods, {"metadata": {"name": "bare"}, "spec": manifests.pod_spec(nodeName=node.name)})
    eventually(lambda: pool.running(node))

    def shown():
        pod = pool.api.get(pods, "bare")
        reasons = [each["reason"] for each in pod["status"]["conditions"] if each["type"] == keys.EVICTION_CONDITION]
        return reasons, keys.EVICT_AT in pod["metadata"].get("annotations", {})

    spec = {"step": "RebootNode", "nodes": [node.name], "deadline": "1h"}
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": pool.name}, "spec": spec}
    pool.api.create(MAINTENANCES, body)
    eventually(lambda: shown() == (["Deadline"], True))
    pool.api.delete(MAINTENANCES, pool.name)
    eventually(lambda: shown() == (["Withdrawn"], False))

    pool.strike(node, Symptom.XID_119, Cure.REBOOT)
    eventually(lambda: shown() == (["Deadline"], True))
    assert steps(cluster.record(node.name, "JobsFinishing")) == ["ResetGPU Failed"] and pool.running(node)
    pool.policy(drain={"noticePeriod": "1s"})
    cluster.record(node.name, "Succeeded")
    events = sorted(cluster.events(pool.namespace, "bare"), key=lambda each: int(each["metadata"]["resourceVersion"]))
    reasons = [each["reason"].removeprefix("GpuRepair") for each in events]
    assert reasons[:3] == ["EvictionPlanned", "EvictionCancelled", "EvictionPlanned"] and reasons[-1] == "Eviction"


def test_the_agent_closes_its_handles_under_a_hold_and_opens_them_for_the_checks(cluster, pool):
    pool.policy()
    node = pool.node()
    eventually(lambda: node.machine.handle_open)
    assert cluster.gpumend("maintain", node.name, "--step", "Hold", "--name", pool.name, "-y").returncode == 0
    eventually(lambda: cluster.health(node.name).status.driver.state == "LetGo")
    assert not node.machine.handle_open
    assert cluster.gpumend("release", node.name).returncode == 0
    record = cluster.record(node.name, "Succeeded")
    assert "the canary passed" in record.status.message and record.status.versions.after.driver == "simulated"
    pool.api.delete(MAINTENANCES, pool.name)
