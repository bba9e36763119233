"""`explain` for someone who may view only their own namespace, and what it says of work that is over."""

import re

from gpumend.cli.reads import workloads
from gpumend.kube.resources import MAINTENANCES, NODES
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cli.test_whole_node import page
from tests.cluster import eventually


def test_a_tenant_learns_when_a_pod_goes_and_what_became_of_it(cluster, pool, cli, monkeypatch):
    pool.policy(timers={"settle": "10m"})
    node = pool.node()
    (pod,) = pool.deploy(node, "serve")
    cluster.kubectl("-n", pool.namespace, "create", "rolebinding", "tenant", "--clusterrole=view", "--user=tenant")
    tenant = ("-n", pool.namespace, "--as=tenant")
    eventually(lambda: cluster.kubectl("auth", "can-i", "list", "gpujobincidents", *tenant).returncode == 0)
    assert f"{pod} has no eviction notice" in page(cli, "explain", "deploy/serve", *tenant)

    def boot_into(kernel):
        cluster.api.patch(NODES, node.name, {"status": {"nodeInfo": {"kernelVersion": kernel}}}, subresource="status")

    boot_into("6.8")
    cli("maintain", node.name, "--step=RebootNode", "--deadline=2h", "--reason=kernel", "--name", pool.name, "-y")
    eventually(lambda: cli("explain", "serve", *tenant, "-o", "json").json["pods"][0].get("evictAt"))
    for name in (f"pod/{pod}", pod, "deploy/serve", "serve"):
        shown = page(cli, "explain", name, *tenant)
        assert (
            re.search(f"{pod} will be evicted in (2h|1h5)", shown)
            and "RebootNode (kernel)" in shown
            and node.name in shown
        )
    for words in (("pod/none", *tenant), ("none", *tenant), (node.name, *tenant), ("serve", "--as=tenant")):
        refusal = cli("explain", *words, code=2).err
        assert "with -n" in refusal and "ClusterRole" not in refusal
    assert "will be evicted" in page(cli, "explain", f"pod/{pod}")
    monkeypatch.setattr(workloads, "MOST_PODS_SEARCHED", 0)
    assert "in namespace default" in cli("explain", f"pod/{pod}", code=2).err

    cli("maintain", "--change", pool.name, "--deadline=0s", "-y")
    cluster.record(node.name, "Verifying")
    boot_into("6.9")
    cluster.reconciled(node.name)
    pool.policy()
    cluster.record(node.name, "Succeeded")
    for name in (f"pod/{pod}", "deploy/serve"):
        eventually(lambda name=name: "evicted for RebootNode by" in page(cli, "explain", name, *tenant))
    change = "kernel 6.8 -> 6.9; driver simulated, unchanged"
    assert change in page(cli, "explain", node.name)
    eventually(lambda: f"1 node: {change}" in page(cli, "maintain", "--progress", pool.name))
    pool.api.delete(MAINTENANCES, pool.name)


def test_the_history_has_a_probes_words_and_says_why_a_failed_step_ended_well(cluster, pool, cli):
    pool.policy()
    node = pool.node()
    pool.write_fault(node, kind="Other", remedy="Quarantine", source="nccl-probe", message="bandwidth test failed")
    cluster.record(node.name, "Quarantined")
    (first, *_) = cli("explain", node.name, "-o", "json").json["timeline"]
    assert first["message"] == "Other on 0000:07:00: bandwidth test failed"
    cli("release", node.name)
    pool.strike(node, Symptom.XID_119, Cure.RESET, gpu=1)
    cluster.record(node.name, "Succeeded", index=1)
    assert "Succeeded Other on 0000:07:00: Quarantined, Released" in page(cli, "explain", node.name)
