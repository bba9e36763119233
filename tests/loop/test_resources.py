"""The resources as a person with kubectl meets them."""

import json
from datetime import UTC, datetime

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.policy import PolicySpec
from gpumend.kube.resources import POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import eventually, stays

WINDOW = {"schedule": "0 2 * * *", "duration": "2h"}


def test_an_empty_policy_gets_the_same_defaults_from_the_api_server_as_from_the_model(cluster):
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuRemediationPolicy", "metadata": {"name": "empty"}}
    stored = cluster.api.request("POST", POLICIES.path(), body, params={"dryRun": "All"})
    assert stored["spec"] == PolicySpec().wire()
    assert stored["spec"]["mode"] == "Observe"


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"mode": "enforce"}, "spec.mode"),
        ({"mdoe": "Enforce"}, "spec.mdoe"),
        ({"budget": {"maxRepairing": "150%"}}, "spec.budget.maxRepairing"),
        ({"budget": {"maxRepairing": "3"}}, "spec.budget.maxRepairing"),
        ({"budget": {"maxCordoned": -1}}, "spec.budget.maxCordoned"),
        ({"timers": {"reboot": "soon"}}, "spec.timers.reboot"),
        ({"timers": {"reboot": 30}}, "spec.timers.reboot"),
        ({"rules": [{"steps": ["PowerCycle"]}]}, "spec.rules[0].steps[0]"),
        ({"rules": [{"steps": ["ResetGPU", "ResetGPU"]}]}, "spec.rules[0].steps[1]"),
        ({"rules": [{"match": {"kinds": ["Hang"]}}]}, "spec.rules[0].match.kinds[0]"),
        ({"rules": [{"steps": ["External"]}]}, "escalation.external"),
        ({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "matchExpressions[0]"),
        ({"maintenanceWindows": [{**WINDOW, "schedule": "nightly"}]}, "spec.maintenanceWindows[0].schedule"),
        ({"maintenanceWindows": [{**WINDOW, "timeZone": "Europe/Atlantis"}]}, "spec.maintenanceWindows[0].timeZone"),
    ],
)
def test_an_invalid_policy_is_refused_with_the_name_of_the_field(cluster, spec, field):
    done = cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(manifests.policy("bad", spec)))
    assert done.returncode == 1
    assert field in done.stderr


def test_a_schedule_that_only_the_operator_can_fault_makes_the_policy_allow_nothing(cluster, pool):
    pool.policy(maintenanceWindows=[{**WINDOW, "schedule": "99 2 * * *", "timeZone": "Europe/Berlin"}])
    (ready,) = pool.policy_status()["conditions"]
    assert (ready["status"], ready["reason"]) == ("False", "Invalid")
    assert "maintenanceWindows[0].schedule" in ready["message"]
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "InvalidPolicy")
    assert not cluster.node(node.name).cordoned


def test_a_status_written_with_kubectl_and_no_agent_gets_a_node_cordoned_and_drained(cluster, pool):
    pool.policy()
    node = pool.node(agent=False)
    pool.deploy(node, "training", replicas=2)
    body = {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": node.name}}
    assert cluster.kubectl("apply", "-f", "-", stdin=json.dumps(body)).returncode == 0

    def write(faults):
        patch = json.dumps({"status": {"bootID": node.machine.boot_id(), "faults": faults}})
        return cluster.kubectl("patch", "gpuhealth", node.name, "--subresource=status", "--type=merge", "-p", patch)

    fault = {"id": "0000:07:00/GspTimeout/119", "kind": "GspTimeout", "severity": "Critical", "remedy": "ResetGPU"}
    assert "firstSeen" in write([fault]).stderr
    assert write([{**fault, "pci": "0000:07:00", "firstSeen": "2026-01-01T04:00:00Z"}]).returncode == 0

    cluster.record(node.name, "AgentSilent")
    assert cluster.node(node.name).cordoned
    assert pool.running(node) == []
    cluster.reconciled(node.name)
    stays(lambda: cluster.health(node.name).spec.order is None)

    write([])
    cluster.record(node.name, "Cancelled")
    assert not cluster.node(node.name).cordoned


@pytest.mark.parametrize("flaw", [{"kind": "FromTheFuture"}, {"pci": "the left one"}])
def test_a_fault_that_cannot_be_understood_affects_only_its_own_node(cluster, pool, flaw):
    pool.policy()
    odd, other = pool.add(2)
    pool.write_fault(odd, **flaw)
    pool.strike(other, Symptom.XID_119, Cure.RESET)

    cluster.record(other.name, "Succeeded")
    eventually(lambda: (cluster.node(odd.name).condition or ())[:2] == ("Unknown", "UnreadableFault"))
    assert not cluster.node(odd.name).cordoned

    pool.strike(odd, Symptom.XID_119, Cure.RESET, gpu=1)
    cluster.record(odd.name, "Succeeded")
    stored = cluster.api.request("GET", f"/apis/{keys.API_VERSION}/gpuhealths/{odd.name}")["status"]["faults"]
    assert [flaw.items() <= fault.items() for fault in stored] == [True]


@pytest.mark.promise(7)
def test_another_probes_fault_is_repaired_once_though_it_is_never_cleared(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.write_fault(node)
    cluster.record(node.name, "Succeeded")
    cluster.reconciled(node.name)
    stays(lambda: len(cluster.records(node.name)) == 1)
    assert len(cluster.health(node.name).status.faults) == 1

    pool.write_fault(node, firstSeen=timestamp(datetime.now(UTC)))
    cluster.record(node.name, "Succeeded", 1)


def test_the_highest_priority_wins_and_other_nodes_are_left_alone(cluster, pool):
    pool.policy()
    careful = {"mode": "Observe", "priority": 5, "nodeSelector": {"matchLabels": {"careful": pool.name}}}
    cluster.api.create(POLICIES, manifests.policy(f"{pool.name}-careful", careful))
    observed = pool.node(labels={"careful": pool.name})
    ignored, unselected = pool.node(labels={keys.IGNORE: "true"}), pool.node(labels={"pool": "other"})
    enforced = pool.node()
    (pod,) = pool.deploy(observed, "training")
    for node in (observed, ignored, unselected, enforced):
        pool.strike(node, Symptom.GSP_TIMEOUT, Cure.RESET)

    cluster.record(enforced.name, "Succeeded")
    eventually(lambda: "Hung" in [fault.kind for fault in cluster.record(observed.name, "Observed").status.faults])
    (record,) = cluster.records(observed.name)
    assert record.status.plan == ["ResetGPU", "RebootNode", "Quarantine"]
    assert [(each.name, each.state) for each in record.status.evicted_pods] == [(pod, "WouldEvict")]
    assert pool.running(observed) == [pod]
    assert not any(cluster.node(node.name).cordoned for node in (observed, ignored, unselected))
    for node in (ignored, unselected):
        assert (cluster.records(node.name), cluster.node(node.name).condition) == ([], None)
    eventually(lambda: pool.policy_status()["nodes"] == 1)
    cluster.api.delete(POLICIES, f"{pool.name}-careful")


def test_a_selector_that_the_server_does_not_know_gives_everything(cluster, pool):
    """As every selector on a CRD's own fields does on Kubernetes 1.30."""
    pool.policy()

    def names(fields):
        return [policy["metadata"]["name"] for policy in cluster.api.at_least(POLICIES, fields)]

    assert names("metadata.name=none") == []
    assert pool.name in names("spec.mode=Observe")
