"""The agent's answers to the operator's queries, against the real API server."""

import asyncio
from dataclasses import replace

import pytest

from gpumend.agent import activity
from gpumend.agent.activity import QueryResponder
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import HealthStatus, read_health
from gpumend.api.vocabulary import Feature
from gpumend.detect.ranks.report import NO_PORT
from gpumend.kube.resources import HEALTHS
from gpumend.sandbox.hardware import Cure, Machine, Symptom, Tenant
from tests.agent.test_loop import INTERVALS, Node
from tests.cluster import eventually
from tests.sandbox.controls import nccl_status

PODS = [{"namespace": "ml", "name": f"train-{index}", "uid": f"uid-{index}"} for index in range(2)]


def with_job(machine):
    for pod, gpu in zip(PODS, machine.gpus, strict=True):
        machine.tenants[pod["uid"]] = Tenant(f"ml/{pod['name']}", pod["uid"], (gpu.pci,))
    machine.ranks.listen(machine.tenants.values(), nccl_status(["192.0.2.1", "192.0.2.2"], behind=1))
    return machine


def connections(machine):
    return sum(event.what == "asked NCCL" for event in machine.history)


@pytest.fixture
def node(plane):
    node = Node(plane)
    with_job(node.machine)
    yield node
    node.stop()


def ask(node, query_id, key="job", **more):
    node.api.patch(HEALTHS, node.name, {"spec": {"queries": {key: {"id": query_id, "pods": PODS, **more}}}})
    status = node.until(lambda status: key in (status.activity or {}) and status.activity[key].id == query_id)
    return status.activity[key]


def uses(answer):
    return [gpu.use for pod in answer.pods for gpu in pod.gpus]


def test_the_answer_tells_the_rank_that_waits_from_the_one_that_is_stopped_and_goes_with_its_query(node):
    node.machine.break_gpu(0, Symptom.SPIN, Cure.EVICTION)
    node.machine.gpus[0].since -= 60
    node.machine.idle_rank(1, "stopped")
    node.start()
    answer = ask(node, "1")
    assert uses(answer) == ["Stuck", "Idle"]
    assert [process.state for process in answer.pods[1].processes] == ["T (stopped)"]
    assert (answer.nccl, connections(node.machine)) == (None, 0)
    node.api.patch(HEALTHS, node.name, {"spec": {"queries": None}})
    assert Feature.ACTIVITY in node.until(lambda status: status.activity is None).agent.features


def test_a_restarted_agent_keeps_the_answer_and_asks_nccl_only_for_a_new_id(node):
    node.start()
    first = ask(node, "1", askNccl=True)
    assert [(suspect.host, suspect.rank) for suspect in first.nccl.suspects] == [("192.0.2.2", 1)]
    node.stop()
    node.start()
    ask(node, "1", key="other-job")
    assert (node.until(lambda status: status.activity).activity["job"], connections(node.machine)) == (first, 1)
    ask(node, "2", askNccl=True)
    assert connections(node.machine) == 2


def test_a_query_is_answered_while_an_order_runs(node):
    node.machine.tenants.clear()
    node.machine.reset_seconds = 60
    node.start()
    order = {"id": "reset", "action": "ResetGPU", "bootID": node.machine.boot_id()}
    node.api.patch(HEALTHS, node.name, {"spec": {"order": order}})
    eventually(lambda: any(event.what == "reset" for event in node.machine.history))
    assert [pod.uid for pod in ask(node, "1").pods] == ["uid-0", "uid-1"]
    assert node.raw()["status"]["order"]["state"] == "Started"


def test_gpus_are_unknown_while_nvml_hangs(node):
    node.start()
    node.cluster.call(node.machine.break_gpu, 0, Symptom.HANG, Cure.RESET)
    node.until(lambda status: status.driver.state == "Unavailable")
    assert uses(ask(node, "1")) == ["Unknown", "Unknown"]


def test_stacks_are_sent_only_when_asked_for_and_erased_if_nobody_collects_them(node, monkeypatch):
    monkeypatch.setattr(activity, "STACKS_STAY_SECONDS", 3)
    node.machine.idle_rank(0, "barrier")
    node.start(intervals=replace(INTERVALS, stall_after=0.6))
    assert list(node.until(lambda status: status.stalls).stalls) == ["uid-0"]
    ask(node, "1")
    assert "train.py" not in str(node.raw())
    (stacks,) = ask(node, "2", pods=[PODS[0] | {"stacksOf": [4]}]).pods[0].stacks
    assert stacks.stack.place == "train.py:231"
    assert node.until(lambda status: not status.activity["job"].pods[0].stacks).activity["job"].id == "2"


def answer_of(host, *, may_connect=True, let_go=None):
    queries = {"job": {"id": "1", "pods": PODS, "askNccl": True}}
    health, _ = read_health({"metadata": {"name": "node"}, "spec": {"queries": queries}})

    async def scenario():
        monitor, answered = HostMonitor(host, INTERVALS, HealthStatus(), lambda: None, lost=False), asyncio.Event()
        monitor.usage = await host.usage()
        for monitor.let_go in (None, None, let_go):
            await monitor.probe()
        responder = QueryResponder(host, answered.set, may_connect=may_connect)
        responder.observe(health)
        task = asyncio.create_task(responder.keep_answering(monitor))
        async with asyncio.timeout(10):
            await answered.wait()
        task.cancel()
        return responder.answers(health)["job"]

    return asyncio.run(scenario())


def test_a_watch_only_agent_never_connects():
    machine = with_job(Machine())
    assert "only watches" in answer_of(machine, may_connect=False).nccl.problem
    assert connections(machine) == 0


def test_gpus_that_the_agent_has_let_go_of_are_unknown():
    assert uses(answer_of(with_job(Machine()), let_go="a driver upgrade")) == ["Unknown", "Unknown"]


class OlderHost:
    def __init__(self, machine):
        self._machine = machine

    def __getattr__(self, name):
        if name in ("pod_processes", "ask_nccl"):
            raise AttributeError(name)
        return getattr(self._machine, name)


class FailingHost(Machine):
    async def pod_processes(self, uids):
        raise OSError

    ask_nccl = pod_processes


@pytest.mark.parametrize("host", [lambda: OlderHost(with_job(Machine())), lambda: with_job(FailingHost())])
def test_a_host_that_cannot_look_into_pods_still_tells_of_the_gpus(host):
    answer = answer_of(host())
    assert uses(answer) == ["Working", "Working"]
    assert [pod.processes for pod in answer.pods] == [None, None]
    assert answer.nccl.problem


def test_what_a_simulated_rank_does_ends_with_its_pod():
    machine = with_job(Machine())
    machine.idle_rank(0, "gone")
    machine.idle_rank(1)
    answer = answer_of(machine)
    assert (uses(answer), answer.pods[0].processes) == (["Idle", "Idle"], [])
    machine.tenants = {"new": Tenant("ml/train-0", "new", (machine.gpus[0].pci,))}
    assert uses(answer_of(machine)) == ["Working"]
    assert asyncio.run(machine.ask_nccl(["new"])).problem == NO_PORT
