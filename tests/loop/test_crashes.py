"""Any process may die at any point."""

import asyncio
import signal

import pytest

from gpumend.kube.client import Api
from gpumend.kube.resources import POLICIES
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import assert_nothing_left, did, eventually, leader, stays, steps


@pytest.mark.promise(8)
def test_the_operator_is_killed_after_every_write_of_a_repair(cluster, pool, replace_operator):
    dying = replace_operator("dying", accident="die-after-each-write")
    pool.policy()
    node = pool.node()
    pool.deploy(node, "training", replicas=2)
    pool.strike(node, Symptom.XID_119, Cure.REBOOT)

    record = cluster.record(node.name, "Succeeded", seconds=200)
    assert steps(record) == ["ResetGPU Failed", "RebootNode Succeeded"]
    assert len(record.status.evicted_pods) == 2
    assert len(did(node, "reset")) == len(did(node, "reboot")) == len(cluster.records(node.name)) == 1
    assert_nothing_left(cluster, node)
    assert sum(node.name in line for line in dying.log.read_text().splitlines() if line.startswith("died")) >= 15


@pytest.mark.promise(8)
@pytest.mark.parametrize("cure", [Cure.RESET, Cure.REBOOT])
def test_the_agent_is_killed_after_each_write_of_a_repair_in_turn(cluster, pool, monkeypatch, cure):
    writes_left = {}

    class Dying(Api):
        async def request(self, method, path, *arguments, **options):
            answer = await super().request(method, path, *arguments, **options)
            if path.endswith("/status") and self.node in writes_left:
                writes_left[self.node] -= 1
                if writes_left[self.node] == 0:
                    cluster.sandbox.nodes[self.node].kill_agent()
                    await asyncio.Event().wait()
            return answer

    def connect(node, who):
        api = Dying(lambda: who)
        api.node = node
        return api

    monkeypatch.setattr(cluster.sandbox, "agent_api", connect)
    pool.policy(limits={"resets": 3 if cure is Cure.RESET else 0})
    nodes = pool.add(8)
    for index, node in enumerate(nodes):
        writes_left[node.name] = index + 1
        pool.strike(node, Symptom.XID_119, cure)

    for node in nodes:
        assert cluster.record(node.name, "Succeeded").status.reason == "Repaired"
        assert (len(did(node, "reset")), len(did(node, "reboot"))) == ((1, 0) if cure is Cure.RESET else (0, 1))
        assert_nothing_left(cluster, node)
    killed = [writes_left[node.name] <= 0 for node in nodes]
    assert all(killed[:4]) and not all(killed), "there were nodes enough for every write"


@pytest.mark.promise(8)
def test_repairs_end_right_across_api_server_restarts(cluster, pool):
    def restart():
        with cluster.control_plane_down():
            pass

    pool.policy()
    nodes = pool.add(3)
    pool.deploy(nodes[0], "training")
    nodes[0].machine.reset_seconds = 2
    for node in nodes[:2]:
        pool.strike(node, Symptom.XID_119, Cure.REBOOT, refuses_reset=True)
    eventually(lambda: did(nodes[0], "reset"))
    pool.strike(nodes[2], Symptom.XID_119, Cure.REBOOT, refuses_reset=True)
    restart()
    eventually(lambda: did(nodes[0], "reboot"), 120)
    restart()

    for node in nodes:
        assert steps(cluster.record(node.name, "Succeeded", seconds=120)) == ["ResetGPU Failed", "RebootNode Succeeded"]
        assert len(did(node, "reset")) == len(did(node, "reboot")) == 1
        assert_nothing_left(cluster, node)
    assert cluster.operator.running


@pytest.mark.promise(3)
def test_a_leader_that_froze_with_an_order_in_hand_cannot_give_it(cluster, pool, replace_operator):
    frozen = replace_operator("frozen", "--lease-duration=3s", "--verbose", accident="freeze-before-order")
    pool.policy()
    node = pool.node()
    replace_operator("standby", "--lease-duration=3s")
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Repairing")
    cluster.api.patch(POLICIES, pool.name, {"spec": {"suspend": True}})

    cluster.record(node.name, "Paused")
    assert leader(cluster) == "standby"
    frozen.send(signal.SIGCONT)
    eventually(lambda: "the object has been modified" in frozen.log.read_text())
    cluster.reconciled(node.name)
    stays(lambda: cluster.health(node.name).spec.order is None and did(node, "reset") == [], 2)
    assert leader(cluster) == "standby"

    cluster.api.patch(POLICIES, pool.name, {"spec": {"suspend": False}})
    assert steps(cluster.record(node.name, "Succeeded")) == ["ResetGPU Succeeded"]
