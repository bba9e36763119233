"""`gpumend break`: each break shows up in the real agent's report, and nothing but a simulated node is touched."""

import asyncio
import json

import pytest
from pydantic import ValidationError

from gpumend.api.vocabulary import Code, Kind
from gpumend.detect.kernel import nic
from gpumend.kube.resources import JOBS, NAMESPACES, NODES
from gpumend.sandbox import notices
from gpumend.sandbox.breaks import listener, sender
from gpumend.sandbox.breaks.choices import MEANINGS, What
from gpumend.sandbox.breaks.effects import EFFECTS
from gpumend.sandbox.breaks.request import NAMESPACE, REQUESTS, BreakRequest
from gpumend.sandbox.jobs import training_job
from gpumend.sandbox.processes import free_port
from tests.cluster import did, eventually

# For each of three nodes. The tutorial's test has xid 119, xid 79, failing-reset and hung-job from start to end.
IDLE = {
    Kind.MEMORY_ERROR: {"what": "xid", "detail": "48"},
    Kind.APPLICATION_ERROR: {"what": "xid", "detail": "13"},
    Kind.LINK_ERROR: {"what": "log", "detail": "NVRM: Xid (PCI:{pci}): 74, NVLink: fatal error", "gpu": "1"},
    Code.POWER_BRAKE: {"what": "power-brake", "gpu": "2"},
    "worn-out": {"what": "worn-out", "gpu": "3"},
    Code.PORT_DOWN: {"what": "port-down"},
    Code.PORT_FLAPPING: {"what": "port-flap", "port": "1"},
    nic.CODE: {"what": "nic-firmware", "port": "mlx5_2"},
}
BUSY = {
    Kind.STUCK_UTILIZATION: {"what": "stuck"},
    Kind.STALLED_UTILIZATION: {"what": "lag", "gpu": "2"},
    Code.THERMAL_SLOWDOWN: {"what": "heat", "gpu": "4"},
}
HUNG = {Kind.HUNG: {"what": "hang"}}


@pytest.fixture
def namespace(cluster):
    if cluster.api.get(NAMESPACES, NAMESPACE) is None:
        cluster.wait(cluster.sandbox.add_namespace(NAMESPACE))


@pytest.fixture
def ask(cluster, namespace):
    """Sends a request for one node to a sandbox that listens, and returns the answer."""
    listening = cluster.call(lambda: asyncio.create_task(listener.listen(cluster.sandbox)))
    yield lambda node, **asked: cluster.wait(
        sender.send(cluster.sandbox.api, BreakRequest(nodes=[node.name], **asked), 60)
    ).nodes[0]
    cluster.call(listening.cancel)


def reported(cluster, node):
    return {word for fault in cluster.health(node.name).status.faults for word in (fault.kind, fault.code)}


def test_every_choice_is_explained_and_does_something():
    assert list(MEANINGS) == list(What)
    assert {*EFFECTS, What.NOTICE, What.REJECTS_PODS} == set(What)


def test_the_agent_reports_each_break_and_a_mend_ends_what_lasts(cluster, pool, ask):
    idle, busy, hung = pool.add(3, gpus=6)
    cluster.call(idle.machine.connect_rdma, 3)
    pool.deploy(busy, "serve", replicas=3, gpus=2)
    eventually(lambda: cluster.health(idle.name).status.rdma_ports)
    cases = {idle: IDLE, busy: BUSY, hung: HUNG}
    assert all(ask(node, **asked).done for node, breaks in cases.items() for asked in breaks.values())
    unseen = {node: set(breaks) for node, breaks in cases.items()}

    def all_seen():
        for node, faults in unseen.items():
            faults -= reported(cluster, node)
        return not any(unseen.values())

    eventually(all_seen)
    assert [fault.pci for fault in cluster.health(idle.name).status.faults if fault.xid == 74] == ["0000:17:00"]

    assert ask(busy, what="port-down", mend=True).message == "nothing of that kind is broken."
    assert ask(busy, what="heat", mend=True).message == "mended the fan of GPU 0000:47:00."
    assert ask(idle, what="worn-out", mend=True).message == "mended the memory of GPU 0000:37:00."
    assert all(ask(node, mend=True).done for node in cases)
    lasting = {idle: Code.PORT_DOWN, busy: Kind.STUCK_UTILIZATION, hung: Kind.HUNG}
    eventually(lambda: not any(fault in reported(cluster, node) for node, fault in lasting.items()))

    assert ask(hung, what="notice").done and cluster.wait(notices.is_given(cluster.sandbox.api, hung.name))
    assert ask(hung, what="notice", mend=True).done
    assert not cluster.wait(notices.is_given(cluster.sandbox.api, hung.name))
    assert ask(hung, what="canary", gpu="17:00.0").done
    assert cluster.wait(hung.machine.canary("0000:17:00")).harmless


def test_a_card_fails_the_load_test_until_it_is_mended(cluster, pool, ask):
    node = pool.node()

    def runs():
        return cluster.wait(node.machine.load_test([gpu.pci for gpu in node.machine.gpus], 5))

    assert ask(node, what="miscalculate", gpu="0").done and ask(node, what="slow", gpu="1").done
    wrong, slow = runs()
    assert wrong.mismatches and not slow.mismatches and slow.speeds.tensor_tflops < wrong.speeds.tensor_tflops
    assert ask(node, mend=True).done
    assert [(run.mismatches, run.speeds) for run in runs()] == [((), wrong.speeds)] * 2


def test_a_slow_link_is_slow_until_it_is_mended(pool, ask):
    node = pool.node()
    usual = node.machine.network_speed
    assert ask(node, what="slow-link").done and node.machine.network_speed < usual / 2
    assert ask(node, mend=True).done and node.machine.network_speed == usual


def test_a_lost_rank_stops_its_whole_job_and_a_mend_lets_it_go_on(cluster, pool, ask):
    nodes = pool.add(2)
    cluster.api.create(JOBS.within(pool.namespace), training_job("train", 2, {"pool": pool.name}, gpus=2))
    for node in nodes:
        pool.wait_until_mapped(node, "train")
    assert "3 other GPUs of job/train wait" in ask(nodes[0], what="lost-rank", gpu="1").message
    eventually(lambda: Kind.LOST in reported(cluster, nodes[0]))
    eventually(lambda: Kind.STUCK_UTILIZATION in reported(cluster, nodes[1]))
    assert ask(nodes[0], mend=True).message == "mended job/train, GPU 0000:17:00."
    eventually(lambda: not reported(cluster, nodes[1]))
    cluster.api.delete(JOBS.within(pool.namespace), "train", propagationPolicy="Background")


def test_a_node_under_dra_has_no_device_plugin_to_reject_pods_for(pool, ask):
    answer = ask(pool.node(dra=True), what="rejects-pods")
    assert not answer.done and "DRA serves its GPUs" in answer.message


def test_a_hung_server_and_rejected_pods_are_seen_until_they_are_mended(cluster, pool, ask):
    pool.policy(mode="Observe")
    serving, rejecting = pool.add(2)
    pool.deploy(serving, "llm")
    assert ask(serving, what="hung-server").done and ask(rejecting, what="rejects-pods").done
    eventually(lambda: any(stall.server for stall in (cluster.health(serving.name).status.stalls or {}).values()))
    assert cluster.record(rejecting.name, "Observed").status.faults[0].code == Code.REJECTS_PODS
    assert ask(serving, mend=True).done and ask(rejecting, mend=True).message == "mended the device plugin."
    eventually(lambda: not cluster.health(serving.name).status.stalls)
    pool.deploy(rejecting, "job")


def test_a_break_that_does_not_fit_the_node_says_why_and_changes_nothing(cluster, pool, ask):
    node = pool.node()
    for asked, why in [
        ({"what": "xid", "gpu": "2"}, "it has no GPU 2. Its GPUs are 0 to 1"),
        ({"what": "xid", "detail": "79", "cured_by": "reset"}, "no reset reaches"),
        ({"what": "port-down"}, "it has no InfiniBand port"),
        ({"what": "stuck"}, "no pod runs on its GPUs"),
        ({"what": "hung-job"}, "no job of several ranks"),
    ]:
        answer = ask(node, **asked)
        assert not answer.done and why in answer.message
    done = cluster.gpumend("break", f"{node.name},cpu-1", "hang", "-o", "json")
    assert [each["done"] for each in json.loads(done.stdout)["nodes"]] == [True, False]
    assert (done.returncode, len(did(node, "broke"))) == (1, 1)


def test_no_node_is_broken_if_one_of_them_is_not_simulated(cluster, pool, ask):
    simulated, real = pool.node(), f"{pool.name}-real"
    cluster.api.create(NODES, {"metadata": {"name": real}, "status": {"nodeInfo": {"kubeletVersion": "v1.34.1"}}})
    try:
        done = cluster.gpumend("break", f"{simulated.name},{real}", "hang")
    finally:
        cluster.api.delete(NODES, real)
    assert done.returncode == 2 and f"{real} is not a simulated node" in done.stderr
    assert not did(simulated, "broke")
    with pytest.raises(sender.NotDelivered, match=f"there is no node {real}"):
        cluster.wait(sender.send(cluster.sandbox.api, BreakRequest(nodes=[real], what="hang"), 60))


def test_a_request_that_nobody_answers_is_taken_back(cluster, namespace):
    with pytest.raises(sender.NotDelivered, match="the sandbox does not answer"):
        cluster.wait(sender.send(cluster.sandbox.api, BreakRequest(nodes=["cpu-1"], what="hang"), 0.2))
    assert not [each for each in cluster.api.list(REQUESTS) if each["metadata"]["name"].startswith("break-")]


def test_a_sandbox_that_was_killed_is_called_gone(cluster):
    done = cluster.gpumend("break", "gpu-1", "hang", "--server", f"https://127.0.0.1:{free_port()}")
    assert done.returncode == 2 and "no sandbox answers" in done.stderr


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({}, "say what to break"),
        ({"what": "hang", "nodes": ["gpu-1", ""]}, "name is empty"),
        ({"what": "log"}, "needs the line"),
        ({"what": "xid", "detail": "7x"}, "a number"),
        ({"what": "heat", "detail": "3"}, "takes no further argument"),
        ({"what": "heat", "port": "1"}, "--port is only for"),
        ({"what": "port-down", "gpu": "1"}, "--gpu does not go with port-down"),
        ({"what": "heat", "cured_by": "reset"}, "--cured-by is only for"),
        ({"what": "failing-reset", "cured_by": "reset"}, "no reset cures"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(asked, why):
    with pytest.raises(ValidationError, match=why):
        BreakRequest(**{"nodes": ["gpu-1"], **asked})
