"""Real PyTorch ranks, each in namespaces of its own, and the agent's real answer about them.

The two ranks share one GPU, which therefore shows the one that waits. /proc and NCCL tell them apart.
"""

import asyncio
import importlib.util
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from gpumend.agent.activity import QueryResponder
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.activity import ActivityQuery, QueriedPod
from gpumend.api.base import Meta
from gpumend.api.health import GpuHealth, HealthSpec, HealthStatus
from gpumend.cli.check import find_libraries
from gpumend.node.nvml.prober import Prober
from gpumend.node.real import RealHost
from tests.node.pods import Pods

pytestmark = pytest.mark.gpu

ADDRESSES = ["192.0.2.1", "192.0.2.2"]
WATCH_SECONDS = 6
LINK = """
import sys, pyroute2
address, peer = sys.argv[1], sys.argv[2:]
with pyroute2.IPRoute() as ip:
    if peer:
        ip.link("add", ifname="rank0", kind="veth", peer={"ifname": "rank1", "net_ns_pid": int(peer[0])})
    (index,) = ip.link_lookup(ifname="rank0" if peer else "rank1")
    ip.addr("add", index=index, address=address, prefixlen=24)
    for link in (index, *ip.link_lookup(ifname="lo")):
        ip.link("set", index=link, state="up")
"""


@pytest.fixture
def pods(tmp_path):
    if missing := [name for name in ("torch", "pyroute2") if not importlib.util.find_spec(name)]:
        pytest.skip(f"this needs {' and '.join(missing)}")
    pods = Pods(tmp_path)
    yield pods
    pods.close()


def start_job(pods, size):
    ranks = []
    for rank in range(size):
        environment = {
            "RANK": str(rank),
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": ADDRESSES[0],
            "MASTER_PORT": "29500",
            # NCCL refuses two ranks on one GPU of one host.
            "NCCL_HOSTID": f"pod-{rank}",
            "NCCL_IB_DISABLE": "1",
            "NCCL_SOCKET_IFNAME": "rank",
            "NCCL_DEBUG_FILE": "/dev/stderr",
            # A closed socket would end the survivor. Over RDMA it would go on waiting.
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": "0",
        }
        ranks.append(pods.launch([sys.executable, Path(__file__).with_name("rank.py")], environment))
        ranks[-1].wait_for("started")
    if size == 2:
        ranks[0].run_in_network([sys.executable, "-c", LINK, ADDRESSES[0], str(ranks[1].launcher.pid)])
        ranks[1].run_in_network([sys.executable, "-c", LINK, ADDRESSES[1]])
    for pod in ranks:
        pod.tell("go")
    for pod in ranks:
        pod.wait_for("training")
        pods.show(pod)
    return ranks


def fall_asleep(pod):
    pod.tell("sleep")
    pod.wait_for("asleep")


def answer_after(pods, ranks, event=lambda: None, *, ask_nccl):
    """The agent watches the job at work, then the event happens, and some seconds later it is asked."""
    members = [QueriedPod(namespace="ml", name=f"train-{rank}", uid=pod.uid) for rank, pod in enumerate(ranks)]
    query = ActivityQuery(id="1", pods=members, ask_nccl=ask_nccl)
    health = GpuHealth(metadata=Meta(name="node"), spec=HealthSpec(queries={"job": query}))

    async def scenario():
        host = RealHost(pods.root, prober=Prober(lambda: find_libraries(Path("/"))))
        monitor = HostMonitor(host, Intervals(probe=0.5), HealthStatus(), lambda: None, lost=False)
        answered = asyncio.Event()
        responder = QueryResponder(host, answered.set, may_connect=True)
        await monitor.probe()
        tasks = [asyncio.create_task(work) for work in (monitor.keep_probing(), responder.keep_answering(monitor))]
        try:
            await asyncio.sleep(2)
            event()
            await asyncio.sleep(WATCH_SECONDS)
            responder.observe(health)
            async with asyncio.timeout(20):
                await answered.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await host.close()
        if monitor.last_probe.gpus[0].architecture not in ("Hopper", "Blackwell", "Rubin"):
            pytest.skip("telling a spin at once needs GPM")
        return responder.answers(health)["job"]

    answer = asyncio.run(scenario())
    print(answer.wire())
    return answer


def named(answer):
    assert answer.nccl.problem is None
    return [(suspect.host, suspect.pid, suspect.rank) for suspect in answer.nccl.suspects]


def test_a_healthy_job_works_and_nobody_is_named(pods):
    answer = answer_after(pods, start_job(pods, 2), ask_nccl=True)
    assert [(gpu.use, gpu.worked_seconds_ago) for pod in answer.pods for gpu in pod.gpus] == [("Working", 0)] * 2
    assert [(process.pid, process.rank) for pod in answer.pods for process in pod.processes] == [(2, 0), (2, 1)]
    assert named(answer) == []


def test_the_rank_that_sleeps_is_named(pods):
    ranks = start_job(pods, 2)
    answer = answer_after(pods, ranks, lambda: fall_asleep(ranks[1]), ask_nccl=True)
    ((gpu,), (sleeper,)) = answer.pods[0].gpus, answer.pods[1].processes
    assert gpu.use == "Stuck"
    assert WATCH_SECONDS - 3 <= gpu.worked_seconds_ago < gpu.watched_seconds
    assert (sleeper.state, sleeper.rank) == ("S (sleeping)", 1)
    assert named(answer) == [(ADDRESSES[1], 2, 1)]


def test_the_rank_that_is_stopped_is_named(pods):
    ranks = start_job(pods, 2)
    answer = answer_after(pods, ranks, ranks[0].stop, ask_nccl=True)
    assert [pod.processes[0].state == "T (stopped)" for pod in answer.pods] == [True, False]
    assert named(answer) == [(ADDRESSES[0], 2, 0)]


def test_the_rank_that_is_killed_is_named(pods):
    ranks = start_job(pods, 2)

    def kill():
        # The survivor must be inside its collective: one that is begun on a closed socket raises.
        fall_asleep(ranks[1])
        time.sleep(1)
        os.kill(ranks[1].pid, signal.SIGKILL)

    answer = answer_after(pods, ranks, kill, ask_nccl=True)
    assert [len(pod.processes) for pod in answer.pods] == [1, 0]
    assert named(answer) == [(ADDRESSES[1], 2, 1)]


def test_a_rank_that_sleeps_on_a_gpu_of_its_own_shows_as_idle(pods):
    ranks = start_job(pods, 1)
    (gpu,) = answer_after(pods, ranks, lambda: fall_asleep(ranks[0]), ask_nccl=False).pods[0].gpus
    assert gpu.use == "Idle"
    assert WATCH_SECONDS - 3 <= gpu.worked_seconds_ago < gpu.watched_seconds
