"""Living with people and other controllers that work on the same nodes."""

import json
from datetime import UTC, datetime

import pytest

from gpumend.api import keys
from gpumend.controller.node.external import MEDIK8S_LEASES, TIMED_OUT
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import CRDS, DAEMON_SETS, HEALTHS, NAMESPACES, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.plan.other_controllers import MEDIK8S_EXCLUDE, NETWORK_UPGRADE_STATE, UPGRADE_STATE
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.chart.helm import render
from tests.cluster import assert_nothing_left, did, eventually, stays, steps


def approve(cluster, record, rung):
    cluster.api.patch(REMEDIATIONS, record.name, {"spec": {"approval": {"upTo": rung, "by": "sandbox-admin"}}})


@pytest.fixture
def held(cluster, pool):
    """A node that is cordoned and waits for approval."""
    pool.policy(mode="Approve")
    node = pool.node()
    pool.deploy(node, "training")
    pool.strike(node, Symptom.XID_119, Cure.REBOOT, refuses_reset=True)
    cluster.record(node.name, "Approval")
    return node


@pytest.fixture
def rebooting(cluster, pool):
    pool.policy(limits={"resets": 0})
    node = pool.node()
    node.reboot_seconds = 5
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)
    eventually(lambda: did(node, "reboot"))
    return node


@pytest.mark.promise(4)
def test_approve_cordons_then_asks_and_asks_again_for_a_stronger_step(cluster, pool, held):
    node = cluster.node(held.name)
    assert node.cordoned and node.has_taint(keys.TAINT) and len(pool.running(held)) == 1
    assert node.annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    assert node.labels["nvidia.com/gpu-driver-upgrade.skip"] == node.labels[MEDIK8S_EXCLUDE] == "true"

    approve(cluster, cluster.records(held.name)[0], "ResetGPU")
    eventually(lambda: did(held, "reset"))
    record = cluster.record(held.name, "Approval")
    assert record.status.rung == "RebootNode" and did(held, "reboot") == []
    approve(cluster, record, "RebootNode")
    cluster.record(held.name, "Succeeded")
    assert_nothing_left(cluster, held)


@pytest.mark.promise(4)
def test_a_node_that_was_cordoned_before_stays_cordoned_and_keeps_its_own_values(cluster, pool):
    pool.policy()
    node = pool.node()
    theirs = {"karpenter.sh/do-not-disrupt": "true", "cluster-autoscaler.kubernetes.io/scale-down-disabled": "false"}
    spec = {"unschedulable": True, "taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]}
    cluster.api.patch(NODES, node.name, {"metadata": {"annotations": theirs}, "spec": spec})
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    cluster.record(node.name, "Succeeded")
    after = cluster.api.get(NODES, node.name)
    assert (after["spec"], after["metadata"]["annotations"]) == (spec, theirs)


@pytest.mark.promise(4)
def test_someone_elses_uncordon_is_undone(cluster, held):
    assert cluster.kubectl("uncordon", held.name).returncode == 0
    eventually(lambda: cluster.node(held.name).cordoned)


@pytest.mark.promise(4)
def test_deleting_the_policy_mid_repair_neither_acts_nor_returns_a_faulty_node(cluster, pool, held):
    cluster.api.delete(POLICIES, pool.name)
    assert cluster.record(held.name, "NoPolicy").status.waiting.needs_person
    cluster.reconciled(held.name)
    stays(lambda: cluster.node(held.name).cordoned and pool.running(held), 1)
    pool.policy()
    cluster.record(held.name, "Succeeded")


def test_a_reboot_that_we_did_not_order_is_followed_by_the_checks_and_not_by_another(cluster, held):
    cluster.call(held.reboot)
    assert cluster.record(held.name, "Succeeded").status.reason == "Recovered"
    assert did(held, "reboot") == did(held, "reset") == []


@pytest.mark.promise(7)
def test_a_fault_that_vanishes_at_a_reboot_is_not_cured_by_that(cluster, pool):
    pool.policy(mode="Approve")
    node = pool.node()
    pool.write_fault(node)
    cluster.record(node.name, "Approval")
    node.machine.gpus[0].symptom = Symptom.SPIN
    cluster.call(node.reboot)
    eventually(lambda: cluster.records(node.name)[0].status.checks_failed)
    assert cluster.node(node.name).cordoned


@pytest.mark.promise(4)
@pytest.mark.parametrize("deleted", [REMEDIATIONS, HEALTHS, NODES], ids=lambda where: where.plural)
def test_an_object_deleted_during_a_reboot_causes_no_second_one(cluster, rebooting, deleted):
    name = cluster.records(rebooting.name)[0].name if deleted is REMEDIATIONS else rebooting.name
    cluster.api.delete(deleted, name)
    if deleted is NODES:
        cluster.wait(rebooting.register())

    cluster.record(rebooting.name, "Succeeded")
    assert len(did(rebooting, "reboot")) == len(cluster.records(rebooting.name)) == 1
    assert_nothing_left(cluster, rebooting)


@pytest.mark.promise(5)
def test_a_node_that_is_deleted_for_good_gives_up_its_budget(cluster, pool):
    pool.policy(mode="Approve", budget={"maxCordoned": 1}, timers={"nodeReturn": "1s"})
    first, second = pool.add(2)
    pool.strike(first, Symptom.XID_119, Cure.RESET)
    cluster.record(first.name, "Approval")
    pool.strike(second, Symptom.XID_119, Cure.RESET)
    cluster.record(second.name, "CordonBudget")

    cluster.api.delete(NODES, first.name)
    cluster.record(second.name, "Approval")
    assert cluster.record(first.name, "Cancelled").status.reason == "NodeGone"


@pytest.mark.promise(9)
def test_during_a_driver_upgrade_the_agent_lets_go_and_the_repair_waits(cluster, pool):
    pool.policy()
    node = pool.node()
    cluster.api.patch(NODES, node.name, {"metadata": {"labels": {UPGRADE_STATE: "pod-restart-required"}}})
    eventually(lambda: cluster.health(node.name).status.driver.state == "LetGo")
    assert not node.machine.handle_open
    pool.strike(node, Symptom.XID_119, Cure.RESET)

    cluster.record(node.name, "OtherController")
    assert cluster.node(node.name).hold is None
    cluster.api.patch(NODES, node.name, {"metadata": {"labels": {UPGRADE_STATE: "upgrade-done"}}})
    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]


def test_during_the_network_operators_upgrade_a_port_that_is_down_is_no_fault(cluster, pool):
    pool.policy()
    node = pool.node()
    cluster.call(node.machine.connect_rdma, 2)
    eventually(lambda: [port.expected for port in cluster.health(node.name).status.rdma_ports or ()] == [True, True])
    cluster.api.patch(NODES, node.name, {"metadata": {"labels": {NETWORK_UPGRADE_STATE: "pod-restart-required"}}})
    eventually(lambda: cluster.health(node.name).status.rdma_port_count is None)
    node.machine.set_port(0, up=False)
    eventually(lambda: "Network Operator" in cluster.node(node.name).condition[2])
    stays(lambda: not cluster.health(node.name).status.faults, 1)
    assert cluster.health(node.name).status.driver.state == "Ready"
    cluster.api.patch(NODES, node.name, {"metadata": {"labels": {NETWORK_UPGRADE_STATE: "upgrade-done"}}})
    eventually(lambda: cluster.node(node.name).cordoned)


@pytest.mark.promise(4)
def test_kureds_lock_and_medik8ss_lease_hold_back_the_drain(cluster, pool):
    pool.policy()
    kured_node, medik8s_node = pool.add(2)
    kured = manifests.device_plugin("kured", {"never": "scheduled"}, {})
    kured["metadata"]["annotations"] = {"weave.works/kured-node-lock": json.dumps({"nodeID": kured_node.name})}
    cluster.api.create(DAEMON_SETS.within("kube-system"), kured)
    cluster.api.patch(NAMESPACES, "medik8s-leases", {"apiVersion": "v1", "kind": "Namespace"}, kind="apply")
    lease = {
        "holderIdentity": "node-maintenance",
        "leaseDurationSeconds": 600,
        "renewTime": micro_time(datetime.now(UTC)),
    }
    cluster.api.create(MEDIK8S_LEASES, {"metadata": {"name": f"node-{medik8s_node.name}"}, "spec": lease})

    for node, who in ((kured_node, "kured"), (medik8s_node, "node-maintenance")):
        pool.strike(node, Symptom.XID_119, Cure.RESET)
        assert who in cluster.record(node.name, "OtherController").status.waiting.message
        assert did(node, "reset") == []
    cluster.api.delete(DAEMON_SETS.within("kube-system"), "kured")


def test_kureds_lock_holds_back_the_release_until_it_expires(cluster, pool):
    pool.policy(timers={"settle": "5s"})
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Verifying")
    lock = {"nodeID": node.name, "created": datetime.now(UTC).isoformat(), "TTL": 11 * 10**9}
    kured = manifests.device_plugin("kured", {"never": "scheduled"}, {})
    kured["metadata"]["annotations"] = {"weave.works/kured-node-lock": json.dumps(lock)}
    cluster.api.create(DAEMON_SETS.within("kube-system"), kured)
    try:
        assert "kured" in cluster.record(node.name, "OtherController").status.waiting.message
        assert cluster.node(node.name).cordoned
        assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]
    finally:
        cluster.api.delete(DAEMON_SETS.within("kube-system"), "kured")


def test_kureds_lock_is_found_where_the_charts_values_say(cluster, pool, replace_operator):
    where = f"namespace={pool.namespace}", "daemonSet=os-kured", "lockAnnotation=example.com/lock"
    chart = render(*(f"--set=operator.kured.{each}" for each in where))
    arguments = chart["Deployment/gpumend-operator"]["spec"]["template"]["spec"]["containers"][0]["args"]
    rules = [rule for rule in chart["ClusterRole/gpumend-operator"]["rules"] if rule["resources"] == ["daemonsets"]]
    roles = Collection("rbac.authorization.k8s.io/v1", "roles", pool.namespace)
    cluster.api.create(roles, {"metadata": {"name": "kured"}, "rules": rules})
    binding = ("rolebinding", "kured", "--role=kured", "--serviceaccount=gpumend:gpumend-operator")
    assert cluster.kubectl("create", *binding, "-n", pool.namespace).returncode == 0
    replace_operator("for-helm", *(argument for argument in arguments if argument.startswith("--kured")))
    pool.policy()
    locked, free = pool.add(2)
    locks = [{"nodeID": name, "created": "2026-01-01T00:00:00.123456789Z", "TTL": 0} for name in ("other", locked.name)]
    kured = manifests.device_plugin("os-kured", {"never": "scheduled"}, {})
    kured["metadata"]["annotations"] = {"example.com/lock": json.dumps({"maxOwners": 2, "locks": locks})}
    cluster.api.create(DAEMON_SETS.within(pool.namespace), kured)

    pool.strike(free, Symptom.XID_119, Cure.RESET)
    cluster.record(free.name, "Succeeded")
    pool.strike(locked, Symptom.XID_119, Cure.RESET)
    assert "kured" in cluster.record(locked.name, "OtherController").status.waiting.message
    assert did(locked, "reset") == []


def test_a_paused_node_is_not_touched_until_the_pause_is_lifted(cluster, pool):
    pool.policy()
    node = pool.node()
    cluster.api.patch(NODES, node.name, {"metadata": {"annotations": {keys.PAUSED: "firmware work"}}})
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    assert "firmware work" in cluster.record(node.name, "Paused").status.waiting.message
    assert not cluster.node(node.name).cordoned
    cluster.api.patch(NODES, node.name, {"metadata": {"annotations": {keys.PAUSED: None}}})
    cluster.record(node.name, "Succeeded")


@pytest.mark.promise(8)
def test_the_operators_own_pod_is_not_evicted_from_a_node_that_it_reboots(cluster, pool):
    pool.policy(limits={"resets": 0})
    node = pool.node()
    pods, labels = Collection("v1", "pods"), {keys.APP_LABEL: keys.APP_NAME}
    for namespace in ("gpumend", pool.namespace):
        meta = {"name": "operator-like", "labels": labels}
        cluster.api.create(pods.within(namespace), {"metadata": meta, "spec": manifests.pod_spec(nodeName=node.name)})
    eventually(lambda: pool.running(node))
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)

    evicted = cluster.record(node.name, "Succeeded").status.evicted_pods
    assert [pod.namespace for pod in evicted] == [pool.namespace]


@pytest.fixture
def power_cycles(cluster, pool):
    """A remediator's CRDs and template, and the role that it would ship."""
    group = "power.example.com"
    for kind in ("PowerCycle", "PowerCycleTemplate"):
        plural = f"{kind.lower()}s"
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        body = {"apiVersion": CRDS.api_version, "kind": "CustomResourceDefinition", "spec": spec}
        cluster.api.patch(CRDS, f"{plural}.{group}", body, kind="apply")
        assert cluster.kubectl("wait", f"crd/{plural}.{group}", "--for=condition=Established").returncode == 0
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    role["metadata"] = {"labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}}
    role["rules"] = [{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]
    cluster.api.patch(Collection(role["apiVersion"], "clusterroles"), "power", role, kind="apply")
    cluster.api.patch(NAMESPACES, "medik8s-leases", {"apiVersion": "v1", "kind": "Namespace"}, kind="apply")
    operator = "--as=system:serviceaccount:gpumend:gpumend-operator"
    eventually(lambda: cluster.kubectl("auth", "can-i", "create", f"powercycles.{group}", operator).returncode == 0)
    template = {"apiVersion": f"{group}/v1", "kind": "PowerCycleTemplate"}
    body = {**template, "metadata": {"name": "bmc"}, "spec": {"template": {"spec": {"agent": "ipmi"}}}}
    cluster.api.create(Collection(f"{group}/v1", "powercycletemplates", pool.namespace), body)
    pool.policy(
        limits={"resets": 0},
        escalation={"external": {**template, "namespace": pool.namespace, "name": "bmc"}},
        timers={"external": "12s"},
    )
    return Collection(f"{group}/v1", "powercycles", pool.namespace)


@pytest.mark.promise(4)
def test_the_external_rung_follows_the_medik8s_contract(cluster, pool, power_cycles):
    cured, ignored = pool.add(2)
    for node in (cured, ignored):
        pool.strike(node, Symptom.XID_119, Cure.POWER_CYCLE)

    made = eventually(lambda: cluster.api.get(power_cycles, cured.name))
    assert made["spec"] == {"agent": "ipmi"}
    assert made["metadata"]["annotations"]["remediation.medik8s.io/node-name"] == cured.name
    assert cluster.api.get(MEDIK8S_LEASES, f"node-{cured.name}")["spec"]["holderIdentity"] == "gpumend"
    assert MEDIK8S_EXCLUDE not in cluster.node(cured.name).labels
    cluster.call(cured.reboot, Cure.POWER_CYCLE)
    eventually(lambda: len(did(cured, "booted")) == 2)
    cluster.api.patch(power_cycles, cured.name, {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})

    assert steps(cluster.record(cured.name, "Succeeded"))[-2:] == ["RebootNode Failed", "External Succeeded"]
    assert cluster.api.get(power_cycles, cured.name) is cluster.api.get(MEDIK8S_LEASES, f"node-{cured.name}") is None
    assert steps(cluster.record(ignored.name, "Quarantined"))[-2] == "External Failed"
    assert TIMED_OUT in cluster.api.get(power_cycles, ignored.name)["metadata"]["annotations"]


def test_a_remediator_that_reports_before_the_boot_or_deletes_the_machine_has_succeeded(cluster, pool, power_cycles):
    external = cluster.api.get(POLICIES, pool.name)["spec"]["escalation"]
    timers = {"verify": "6s", "nodeReturn": "1s"}
    pool.policy(limits={"resets": 0}, rules=[{"steps": ["External"]}], escalation=external, timers=timers)
    slow, deleted = pool.add(2)
    slow.reboot_seconds = 9
    for node in (slow, deleted):
        pool.strike(node, Symptom.XID_119, Cure.POWER_CYCLE)
        eventually(lambda node=node: cluster.api.get(power_cycles, node.name))
    cluster.api.patch(power_cycles, slow.name, {"status": {"conditions": [{"type": "Succeeded", "status": "True"}]}})
    cluster.record(slow.name, "Verifying")
    cluster.call(slow.reboot, Cure.POWER_CYCLE)
    eventually(lambda: cluster.records(deleted.name)[0].status.steps[0].target_uid)
    cluster.api.delete(NODES, deleted.name)
    assert steps(cluster.record(slow.name, "Succeeded")) == ["External Succeeded"]
    assert cluster.record(deleted.name, "Succeeded").status.reason == "Replaced"
