"""Racks, a job's nodes and the network test on the real API server, with the real agent, scheduler and controllers."""

import asyncio
from dataclasses import replace

import pytest

from gpumend.kube.client import ApiError
from gpumend.kube.resources import JOBS, NODES, PODS
from gpumend.sandbox import network_test, racks
from gpumend.sandbox.jobs import training_job
from tests.cluster import assert_nothing_left, did, eventually
from tests.loop.test_planned import maintain as maintain
from tests.sandbox.controls import connect_nvlinks

TRAINING_SECONDS = 3


def rack_of(cluster, pool, count):
    nodes = pool.add(count, labels={racks.RACK_LABEL: pool.name})
    for node in nodes:
        cluster.call(connect_nvlinks, node.machine, fabric=True)
    eventually(lambda: all(gpu.nvlinks == 18 for node in nodes for gpu in cluster.health(node.name).status.gpus))
    return nodes


def test_a_failed_tray_is_one_incident_that_names_its_rack_and_nothing_is_reset_or_rebooted(cluster, pool):
    pool.policy(timers={"sharedWithin": "5s", "clearFor": "0s", "recovery": "6s"})
    nodes = rack_of(cluster, pool, 3)
    pods = pool.deploy(nodes[0], "job")
    cluster.call(racks.set_switch_tray, [node.machine for node in nodes], up=False)
    for node in nodes:
        assert [fault.code for fault in cluster.record(node.name, "SharedIncident").status.faults] == [
            "switch-links-down"
        ]
    eventually(lambda: f"3 nodes of rack {pool.name} have" in " ".join(cluster.gpumend("status").stdout.split()))
    assert f'cordoned="true",domain="rack {pool.name}",incident="NVSwitch/LinkError"}} 3' in cluster.metrics()
    assert f"In rack {pool.name}." in " ".join(cluster.gpumend("explain", nodes[1].name).stdout.split())
    cluster.wait(asyncio.sleep(7))  # Past the time at which a node on its own is rebooted.

    cluster.call(racks.set_switch_tray, [node.machine for node in nodes], up=True)
    for node in nodes:
        assert not cluster.record(node.name, "Succeeded").status.steps
    assert pool.running(nodes[0]) == pods and not any(did(n, step) for n in nodes for step in ("reset", "reboot"))


@pytest.fixture
def with_graces(cluster):
    usual = cluster.sandbox.intervals
    cluster.sandbox.intervals = replace(usual, reset_grace=30)
    yield
    cluster.sandbox.intervals = usual


def test_a_planned_reboot_of_a_rack_whose_links_train_flags_no_node(cluster, pool, maintain, with_graces):
    """As in github.com/NVIDIA/NVSentinel/issues/1701. The clique's label is gone meanwhile, too."""
    pool.policy()
    nodes = rack_of(cluster, pool, 3)

    def set_links(node, up):
        for gpu in node.machine.gpus:
            gpu.nvlinks, gpu.fabric_ready = 18 * up, up

    def train_at_boot(node):
        def reboot():
            set_links(node, False)
            node.reboot()

        node.machine.on_reboot = reboot

    for node in nodes:
        train_at_boot(node)
    status = maintain(step="RebootNode", nodeSelector={"matchLabels": {"pool": pool.name}}, maxUnavailable=3)
    for node in nodes:
        cluster.record(node.name, "Verifying")
        cluster.api.patch(NODES, node.name, {"metadata": {"labels": {racks.RACK_LABEL: None}}})
        cluster.wait(asyncio.sleep(TRAINING_SECONDS))
        assert cluster.node(node.name).cordoned and not cluster.health(node.name).status.faults
        cluster.call(set_links, node, True)
    eventually(lambda: status().get("phase") == "Succeeded")
    for node in nodes:
        (record,) = cluster.records(node.name)
        assert not record.status.faults and len(did(node, "reboot")) == 1
        assert cluster.health(node.name).spec.topology == {racks.RACK_LABEL: pool.name}


def test_a_rolling_reboot_interrupts_each_of_two_interleaved_jobs_once(cluster, pool, maintain):
    pool.policy(budget={"maxRepairing": 5})
    nodes = pool.add(8)
    for index, node in enumerate(nodes):
        cluster.api.patch(NODES, node.name, {"metadata": {"labels": {"job": "ab"[index % 2]}}})
    for job in "ab":
        body = training_job(job, 4, {"pool": pool.name, "job": job}, 2, backoffLimitPerIndex=0, maxFailedIndexes=0)
        cluster.api.create(JOBS.within(pool.namespace), body)
    for node in nodes:
        pool.wait_until_mapped(node, "")

    def plan(*more):
        words = ("maintain", "-l", f"pool={pool.name}", "--step", "RebootNode", "--deadline", "2s", "--dry-run", *more)
        return " ".join(cluster.gpumend(*words).stdout.split())

    assert f"{pool.namespace}/Job/a 4 once {pool.namespace}/Job/b 4 once" in plan("--max-unavailable", "4")
    assert "Job/a 4 2 times; for once, raise --max-unavailable to 4" in plan("--max-unavailable", "3")
    pool.policy(budget={"maxRepairing": 2})
    assert f"4 times; for once, raise budget.maxRepairing of policy {pool.name} to 5" in plan("--max-unavailable", "4")
    pool.policy(budget={"maxRepairing": 5})

    status = maintain(step="RebootNode", nodes=pool.nodes, deadline="2s", maxUnavailable=4)
    eventually(lambda: status().get("phase") == "Succeeded", 120)
    turns = [cluster.records(node.name)[-1].status for node in nodes]
    assert [len(turn.evicted_pods) for turn in turns] == [1] * 8
    first, second = turns[::2], turns[1::2]
    for job in (first, second):  # Every pod had left before any node of the job could take one again.
        assert max(turn.steps[0].started_at for turn in job) < min(turn.finished_at for turn in job)
    assert max(turn.finished_at for turn in first) <= min(turn.cordoned_at for turn in second)


def test_a_network_test_convicts_a_slow_node_which_a_later_test_clears(cluster, pool, maintain):
    pool.policy()
    nodes = pool.add(4, labels={racks.SWITCH_LABEL: pool.name})
    words = ("maintain", "-l", f"pool={pool.name}", "--step", "NetworkTest", "--yes", "--wait")
    assert "has no networkTest.job" in cluster.gpumend(*words).stderr
    assert "room for a pair" in cluster.gpumend(*words, "--max-unavailable", "1").stderr
    with pytest.raises(ApiError, match="room for a pair"):
        maintain(step="NetworkTest", nodes=pool.nodes, maxUnavailable=1)

    pool.policy(networkTest={"job": network_test.JOB})
    slow, good = nodes[1], nodes[0]
    cluster.call(slow.machine.slow_link)
    done = cluster.gpumend(*words, "--name", pool.name, "--max-unavailable", "4")
    shown = " ".join(done.stdout.split())
    assert done.returncode == 1 and f"{good.name} {slow.name} 95 Slow" in shown and "380 Passed" in shown
    record = cluster.record(slow.name, "WaitForRecovery")
    assert [fault.code for fault in record.status.faults] == ["network-test"]
    assert f"maintain {slow.name} NEIGHBOUR --step NetworkTest" in cluster.gpumend("explain", slow.name).stdout
    assert [node.name for node in nodes if cluster.node(node.name).cordoned] == [slow.name]
    kept = cluster.api.list(
        PODS.within("gpumend"), fields=f"spec.nodeName={slow.name}", labels="gpumend.dev/network-test"
    )
    variables = [network_test.environment(pod, slow.machine.address) for pod in kept]
    assert len(kept) == 2 and all((each["WORLD_SIZE"], each["PET_NNODES"]) == ("2", "2") for each in variables)

    cluster.gpumend("maintain", "--cancel", pool.name, "--yes")
    cluster.call(slow.machine.slow_link, slow=False)
    again = ("maintain", slow.name, good.name, "--step", "NetworkTest", "--name", pool.name, "--yes", "--wait")
    assert cluster.gpumend(*again).returncode == 0
    assert cluster.record(slow.name, "Succeeded").name == record.name
    assert_nothing_left(cluster, slow)
