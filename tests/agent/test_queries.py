"""The agent's answers to the operator's queries, against the real API server."""

import pytest

from gpumend.api.vocabulary import Feature
from gpumend.kube.resources import HEALTHS
from gpumend.sandbox.hardware import Cure, Symptom, Tenant
from tests.agent.test_loop import Node, plane  # noqa: F401

PODS = [{"namespace": "ml", "name": f"train-{index}", "uid": f"uid-{index}"} for index in range(2)]


@pytest.fixture
def node(plane):  # noqa: F811
    node = Node(plane)
    for pod, gpu in zip(PODS, node.machine.gpus, strict=True):
        node.machine.tenants[pod["uid"]] = Tenant(f"ml/{pod['name']}", pod["uid"], (gpu.pci,))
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
    assert answer.nccl is None
    node.api.patch(HEALTHS, node.name, {"spec": {"queries": None}})
    assert Feature.ACTIVITY in node.until(lambda status: status.activity is None).agent.features
