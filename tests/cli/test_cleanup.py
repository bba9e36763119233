"""It stops the operator, so it has a cluster of its own."""

import asyncio
import json
import subprocess
import sys

import pytest

from gpumend.api import keys
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import RULES, Cluster, Pool, assert_nothing_left, eventually, stays

PAUSES = CONFIG_MAPS.within("gpumend")


@pytest.fixture(scope="module")
def own():
    with Cluster() as cluster:
        cluster.start_operator("--lease-duration", "4s")
        yield cluster


def test_an_uninstall_in_the_middle_of_repairs_leaves_only_cordons(own):
    pool = Pool(own)
    pool.policy(isolation="GPU")
    ordered, resetting, healthy = pool.add(3)
    one_out = pool.node(dra=True)
    own.gpumend("repair", one_out.name, "--gpu=1", "--step=Quarantine", "--yes")
    own.record(one_out.name, "Quarantined")
    assert not own.node(one_out.name).cordoned

    async def never():
        await asyncio.Event().wait()

    may_end = asyncio.Event()

    async def outlasts_the_operator(gpus, reset=resetting.machine.reset):
        await may_end.wait()
        return await reset(gpus)

    # An agent gathers evidence before it writes Started, so this one's order is never begun.
    ordered.machine.evidence = never
    resetting.machine.reset = outlasts_the_operator
    for node in (ordered, resetting):
        pool.strike(node, Symptom.XID_119, Cure.RESET)
    eventually(lambda: own.health(ordered.name).spec.order and own.health(resetting.name).status.order)
    assert own.node(ordered.name).labels[manifests.PLUGIN_SWITCH] == "false"
    assert own.operator_acts()
    assert "operator is running" in own.gpumend("cleanup", "--release", ordered.name, "--yes").stderr

    # The hook has the operator's rights, and this one more.
    own.kubectl("-n", "gpumend", "create", "role", "hook", "--verb=create,patch", "--resource=configmaps")
    account = "--serviceaccount=gpumend:gpumend-operator"
    own.kubectl("-n", "gpumend", "create", "rolebinding", "hook", "--role=hook", account)
    hook = {"KUBECONFIG": str(own.sandbox.operator_kubeconfig)}
    command = [sys.executable, "-m", "gpumend", "cleanup", "--namespace=gpumend", "--yes", "--uninstall"]
    environment, pipe = {**own.plane.environment, **hook}, subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True) as uninstall:
        assert f"for the reset on {resetting.name}" in uninstall.stderr.readline()
        eventually(lambda: not own.operator_acts())
        assert uninstall.poll() is None
        own.call(may_end.set)
        shown, errors = uninstall.communicate(timeout=120)

    assert uninstall.returncode == 0, shown + errors
    assert f"{ordered.name}  GspTimeout (Xid 119)" in shown and "cleanup --release NODE" in shown
    assert "cannot be called off" not in shown
    assert own.health(resetting.name).status.order.state == "Succeeded"
    assert "order" not in own.api.get(HEALTHS, ordered.name)["spec"]

    def only_cordons():
        held = [own.node(ordered.name), own.node(resetting.name)]
        return own.node(healthy.name).condition is None and all(
            (node.cordoned, node.taints, node.condition, node.labels[manifests.PLUGIN_SWITCH])
            == (True, [], None, "true")
            for node in held
        )

    stays(only_cordons)
    assert f"{one_out.name} had one GPU out" in shown and own.node(one_out.name).cordoned and own.api.list(RULES)
    assert own.api.get(PAUSES, keys.PAUSE_CONFIG_MAP)["data"].keys() == {"pause.uninstall"}

    own.operator.kill()
    assert own.kubectl("-n", "gpumend", "delete", "deployment", "gpumend-operator").returncode == 0
    eventually(lambda: own.api.get(PAUSES, keys.PAUSE_CONFIG_MAP) is None)
    eventually(lambda: own.api.get(LEASES.within("gpumend"), keys.LEADER_LEASE) is None)

    assert "No operator holds the Lease" in own.gpumend("status").stdout
    order = {"id": "left-behind", "action": "RebootNode", "bootID": ordered.machine.boot_id()}
    patch = ("patch", "gpuhealth", ordered.name, "--type=merge", "-p", json.dumps({"spec": {"order": order}}))
    assert own.kubectl(*patch, "--kubeconfig", hook["KUBECONFIG"]).returncode == 0
    by_a_person = own.gpumend("cleanup", "--yes")
    assert by_a_person.returncode == 1 and "only the operator writes the spec" in by_a_person.stdout
    assert json.loads(own.gpumend("cleanup", "-y", "-o", "json", **hook).stdout)["withdrawnOrders"] == [ordered.name]
    assert own.health(ordered.name).spec.fence.id.startswith("cleanup-")

    refused = own.gpumend("cleanup", "--release", ordered.name, stdin="n\n")
    assert refused.returncode == 2 and own.node(ordered.name).cordoned
    released = own.gpumend("cleanup", "--release", ordered.name, "-o", "json", stdin="y\n")
    assert json.loads(released.stdout)["releasedNodes"] == [ordered.name]
    assert_nothing_left(own, ordered)
    assert own.node(resetting.name).cordoned
    assert own.gpumend("cleanup", "--release", one_out.name, "--yes").returncode == 0
    assert not (own.api.list(RULES) or own.node(one_out.name).cordoned or own.node(one_out.name).annotations)

    own.start_operator()
    assert own.record(ordered.name, "Cancelled").status.reason == "Released"
    own.record(resetting.name, "Succeeded")


def test_with_the_crds_gone_and_then_the_cluster(own):
    own.plane.processes["operator"].kill()
    own.kubectl("delete", "crd", "--all")
    missing = own.gpumend("status")
    assert missing.returncode == 2 and missing.stderr.startswith("error: gpumend is not installed in this cluster")
    assert own.gpumend("cleanup", "--yes").returncode == 0
    own.plane.processes["kube-apiserver"].kill()
    gone = own.gpumend("status")
    assert gone.returncode == 2 and gone.stderr.startswith("error: no answer from") and gone.stderr.count("\n") == 1
