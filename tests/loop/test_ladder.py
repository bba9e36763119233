"""Each rung and each way of climbing, on a real control plane."""

import pytest

from gpumend.api import keys
from gpumend.kube.resources import DAEMON_SETS, JOBS, NODES, PODS, REMEDIATIONS
from gpumend.node.host import CanaryResult, CanaryVerdict
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from gpumend.sandbox.kubelet import EXIT_CODE
from tests.cluster import assert_nothing_left, did, eventually, stays, steps


@pytest.mark.promise(1)
def test_a_reset_evicts_only_the_pod_on_the_faulty_gpu(cluster, pool):
    pool.policy()
    node = pool.node()
    victim, bystander = pool.deploy(node, "victim"), pool.deploy(node, "bystander")
    service = pool.deploy(node, "service", gpus=0)
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    record = cluster.record(node.name, "Succeeded")
    assert steps(record) == ["ResetGPU Succeeded"]
    assert [(pod.name, pod.state) for pod in record.status.evicted_pods] == [(victim[0], "Evicted")]
    assert set(bystander + service) <= set(pool.running(node))
    assert [reset.gpus for reset in did(node, "reset")] == [("0000:07:00",)]
    assert any("119" in line for line in record.status.steps[0].evidence.kernel_lines)
    assert cluster.health(node.name).status.faults == []
    assert_nothing_left(cluster, node)
    eventually(lambda: cluster.node(node.name).condition[0] == "True")
    told = {"FaultFound", "Cordoned", "Draining", "StepStarted", "Succeeded"}
    eventually(lambda: {event["reason"] for event in cluster.events(name=record.name)} == told)
    assert "Xid 119" in eventually(lambda: cluster.events(pool.namespace, victim[0]))[0]["message"]
    waited = cluster.kubectl("wait", "--for=condition=Succeeded", f"gpuremediation/{record.name}", "--timeout=5s")
    assert waited.returncode == 0


def test_a_stuck_workload_is_restarted_and_nothing_more(cluster, pool):
    pool.policy()
    node = pool.node(model="A30")
    (stuck,) = pool.deploy(node, "stuck")
    pool.strike(node, Symptom.SPIN, Cure.EVICTION)

    record = cluster.record(node.name, "Succeeded")
    assert steps(record) == ["RestartWorkload Succeeded"]
    assert did(node, "reset") == []
    eventually(
        lambda: {e["reason"] for e in cluster.events(pool.namespace, stuck)} == {"GpuStuck", "GpuRepairEviction"}
    )


@pytest.mark.promise(12)
def test_each_rung_that_does_not_cure_leads_to_the_next_and_a_person_ends_the_quarantine(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.deploy(node, "stuck")
    pool.deploy(node, "service", gpus=0)
    pool.strike(node, Symptom.SPIN, Cure.NOTHING)

    record = cluster.record(node.name, "Quarantined")
    assert steps(record) == ["RestartWorkload Failed", "ResetGPU Failed", "RebootNode Failed", "Quarantine Succeeded"]
    (reboot,) = did(node, "reboot")
    assert [tenant.path for tenant in reboot.tenants if tenant.path.startswith(pool.namespace)] == []
    held = cluster.node(node.name)
    assert held.cordoned and held.has_taint(keys.TAINT)
    assert "karpenter.sh/do-not-disrupt" not in held.annotations

    cluster.api.patch(REMEDIATIONS, record.name, {"spec": {"release": {"id": "too-soon"}}})
    eventually(lambda: cluster.records(node.name)[0].status.reason == "ReleaseFailed")
    assert cluster.node(node.name).cordoned

    cluster.call(node.machine.treat, Cure.NOTHING)
    cluster.api.patch(REMEDIATIONS, record.name, {"spec": {"release": {"id": "mended"}}})
    assert cluster.record(node.name, "Succeeded", 0).status.reason == "Released"
    assert_nothing_left(cluster, node)


@pytest.mark.promise(11)
def test_a_reset_that_is_known_not_to_work_is_skipped(cluster, pool):
    pool.policy()
    node = pool.node()
    node.machine.gpus[0].not_resettable_because = "this machine type cannot"
    eventually(lambda: cluster.health(node.name).status.gpus[0].resettable is False)
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Skipped", "RebootNode Succeeded"]
    assert did(node, "reset") == []
    assert cluster.health(node.name).status.boot_id == node.machine.boot_id() != did(node, "reboot")[0].boot_id


@pytest.mark.promise(1)
def test_a_pod_that_cannot_die_rules_out_the_reset_and_is_not_deleted_before_the_reboot(cluster, pool):
    pool.policy(drain={"terminationMargin": "0s"})
    node = pool.node()
    (trapped,) = pool.deploy(node, "trapped")
    pool.strike(node, Symptom.GSP_TIMEOUT, Cure.REBOOT, traps=True)

    record = cluster.record(node.name, "Succeeded")
    assert steps(record) == ["ResetGPU Skipped", "RebootNode Succeeded"]
    assert [pod.state for pod in record.status.evicted_pods] == ["CannotDie"]
    assert [t.killed for t in did(node, "reboot")[0].tenants if t.path.endswith(trapped)] == [True]


@pytest.mark.promise(7)
def test_a_missing_gpu_stays_a_fault_across_a_reboot_until_it_is_declared_replaced(cluster, pool):
    pool.policy()
    node = pool.node()
    node.machine.gpus.pop()

    record = cluster.record(node.name, "Quarantined")
    assert steps(record) == ["RebootNode Failed", "Quarantine Succeeded"]
    cluster.api.patch(REMEDIATIONS, record.name, {"spec": {"release": {"id": "1", "replaced": True}}})
    cluster.record(node.name, "Succeeded")
    assert len(cluster.health(node.name).status.gpus) == 1


def test_an_inconclusive_canary_holds_the_node_and_never_climbs(cluster, pool):
    pool.policy(timers={"verify": "7s"})
    node = pool.node()
    node.machine.gpus[0].canary = CanaryResult(CanaryVerdict.INCONCLUSIVE, "CUDA error 802")
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    record = cluster.record(node.name, "Quarantined")
    assert record.status.reason == "ChecksInconclusive"
    assert "802" in record.status.message
    assert did(node, "reboot") == []


def test_a_device_plugin_that_no_label_stops_is_kept_away_by_the_taint_and_comes_back(cluster, pool):
    pool.policy()
    node = pool.node()
    plugin = manifests.device_plugin("plain", {"pool": pool.name}, {"name": "nvidia-device-plugin-ds"})
    cluster.api.create(DAEMON_SETS.within(pool.namespace), plugin)
    before = eventually(lambda: pool.running(node, "plain"))
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]
    assert eventually(lambda: pool.running(node, "plain")) != before


def site_job(exit_code):
    return {"template": {"metadata": {"annotations": {EXIT_CODE: exit_code}}, "spec": manifests.pod_spec()}}


def test_the_sites_own_job_is_among_the_checks(cluster, pool):
    pool.policy(checks={"job": site_job("1")}, limits={"reboots": 0})
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    record = cluster.record(node.name, "Quarantined")
    assert "the check Job failed" in record.status.steps[0].message
    (job,) = cluster.api.list(JOBS.within("gpumend"), labels=f"{keys.REMEDIATION}={record.metadata.uid}")
    (ran,) = cluster.api.list(PODS.within("gpumend"), labels=f"job-name={job['metadata']['name']}")
    assert "nodeName" not in job["spec"]["template"]["spec"] and ran["spec"]["nodeName"] == node.name

    pool.policy(checks={"job": site_job("0")})
    cluster.api.patch(REMEDIATIONS, record.name, {"spec": {"release": {"id": "1"}}})
    cluster.record(node.name, "Succeeded")


def test_a_job_template_that_the_api_server_refuses_is_named_and_reboots_nothing(cluster, pool):
    pool.policy(checks={"job": {"template": {"spec": {"containers": []}}}}, timers={"verify": "7s"})
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    assert "containers" in cluster.record(node.name, "Quarantined").status.message
    assert did(node, "reboot") == []


def test_replace_node_deletes_the_drained_node(cluster, pool):
    pool.policy(escalation={"replaceNode": True}, limits={"reboots": 0, "resets": 0})
    node = pool.node()
    pool.deploy(node, "service", gpus=0)
    pool.strike(node, Symptom.XID_119, Cure.NOTHING)

    record = cluster.record(node.name, "Succeeded")
    assert steps(record)[-1] == "ReplaceNode Succeeded"
    assert len(record.status.evicted_pods) == 1
    assert cluster.api.get(NODES, node.name) is None


def test_a_person_may_ask_for_a_repair_and_only_one_is_active(cluster, pool):
    pool.policy(mode="Observe")
    node = pool.node()

    def ask(name, **spec):
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuRemediation", "metadata": {"name": f"{node.name}-{name}"}}
        cluster.api.create(REMEDIATIONS, {**body, "spec": {"nodeName": node.name, **spec}})

    ask("first", gpus=["0000:17:00"])
    first = cluster.record(node.name, "Approval")
    ask("second")
    eventually(lambda: cluster.api.get(REMEDIATIONS, f"{node.name}-second")["status"].get("reason") == "AlreadyActive")
    cluster.reconciled(node.name)
    stays(lambda: not cluster.node(node.name).cordoned, 0.5)

    cluster.api.patch(REMEDIATIONS, first.name, {"spec": {"approval": {"upTo": "ResetGPU", "by": "sandbox-admin"}}})
    assert cluster.record(node.name, "Succeeded", 0).status.steps[0].approved_by == "sandbox-admin"
    assert [reset.gpus for reset in did(node, "reset")] == [("0000:17:00",)]
