"""A real process with real sockets that plays a server, asked by the agent's real code and by `gpumend inspect`."""

import asyncio
import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.api import keys
from gpumend.detect.servers.pages import Failure
from gpumend.node.servers.ports import find_ports
from tests.node.pods import Pods
from tests.node.test_stalls import inspect
from tests.node.watched import SimulatedCard, session, watching

PROGRAM, PROC = Path(__file__).with_name("standin_server.py"), Path("/proc")
PACE = Intervals(probe=0.1, usage=0.1, stall_after=1.2, server_hung_after=1.5, boot_grace=0)
REQUEST = b"POST /v1/completions HTTP/1.1\r\nHost: x\r\nContent-Length: 0\r\n\r\n"


def vllm(steps=5, running=2, more=""):
    return f"vllm:iteration_tokens_total_count {steps}\nvllm:num_requests_running {running}\n{more}\n"


class Server:
    def __init__(self, process, folder):
        assert process.stdout.readline() == b"listening\n"
        self.pid, self.folder, self.port = process.pid, folder, int((folder / "port").read_text())

    @property
    def asked(self):
        requests = self.folder / "requests"
        return requests.read_text().split() if requests.exists() else []

    def send(self, request=REQUEST):
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(request)
        return connection

    @property
    def listening_port(self):
        (port,) = find_ports(PROC, [self.pid], [self.port])
        return port


@contextmanager
def serving(folder, **pages):
    for name, text in pages.items():
        (folder / name).write_text(text)
    with session([sys.executable, PROGRAM, folder], stdout=subprocess.PIPE) as process:
        yield Server(process, folder)


def watched_by_agent(server, scenario, *, card=None, pace=PACE, **pod):
    """Runs `scenario` with what the agent knows of a pod that declares the server's port, on an idle GPU."""

    async def run():
        gpu = card or SimulatedCard(lambda: False, lambda: [server.pid])
        async with watching(server.pid, gpu, pace, **{"ports": [server.port], **pod}) as watched:
            return await scenario(watched)

    return asyncio.run(run())


async def hung(watched):
    async with asyncio.timeout(60):
        while not (watched.stall and watched.stall.server):
            await asyncio.sleep(0.05)
    return watched.stall.server, *watched.judged(ends=False)


async def never_hung(watched, looks=45):
    """Lasts for three times the agent's patience, counted in its own probes."""
    for _ in range(looks):
        probe = watched.monitor.last_probe
        while watched.monitor.last_probe is probe:
            await asyncio.sleep(0.02)
        assert not (watched.stall and watched.stall.server)


@pytest.mark.parametrize(
    ("page", "failure"),
    [
        ("!silent", Failure.SILENT),
        ("!loading", Failure.LOADING),
        ("!redirect", Failure.OTHER),
        ("!endless", Failure.OTHER),
        ("!dripping", Failure.OTHER),
        ("!garbage", Failure.NOT_HTTP),
    ],
)
def test_an_answer_is_bounded_in_size_and_time_and_no_redirect_is_followed(tmp_path, page, failure):
    seconds = 1 if page in ("!silent", "!dripping") else 100
    with serving(tmp_path, metrics=page, elsewhere=vllm()) as server:
        assert asyncio.run(server.listening_port.get("/metrics", seconds)) is failure
        assert "/elsewhere" not in server.asked


def test_the_kernel_tells_a_request_that_was_never_answered_from_idle_connections(tmp_path):
    with (
        serving(tmp_path, health="ok") as server,
        server.send(b""),
        server.send(b"GET /health HTTP/1.1\r\n\r\n") as kept,
    ):
        assert kept.recv(1000)
        port = server.listening_port
        assert [each.unanswered for each in asyncio.run(port.connections())] == [False, False]
        with server.send():
            time.sleep(1.1)
            kept.sendall(REQUEST)
            assert sorted(each.unanswered for each in asyncio.run(port.connections())) == [False, True, True]


def test_a_port_is_reached_in_its_own_network_namespace_and_only_for_the_pod_that_listens(tmp_path):
    pods = Pods(tmp_path / "host")
    (tmp_path / "metrics").write_text("inside")
    try:
        pod = pods.launch([sys.executable, PROGRAM, tmp_path, "8000"])
        pod.wait_for("listening")
        neighbour = pods.launch(["sh", "-c", "echo up; exec sleep 100"], network_of=pod)
        neighbour.wait_for("up")
        (port,) = find_ports(PROC, [pods.show(pod).pid], [8000, 8001])
        assert asyncio.run(port.get("/metrics", 60)) == b"inside"
        assert find_ports(PROC, [pods.show(neighbour).pid], [8000]) == []
        assert asyncio.run(replace(port, inodes=frozenset({1})).get("/metrics", 60)) is Failure.OTHER
    finally:
        pods.close()


@pytest.mark.parametrize("utilization", [0, 96])
def test_the_agent_finds_a_server_whose_gpu_is_idle_or_just_under_the_threshold(tmp_path, utilization):
    with serving(tmp_path, metrics=vllm()) as server:
        card = SimulatedCard(lambda: False, lambda: [server.pid], at_rest=utilization)
        found, judgement, sentence = watched_by_agent(server, hung, card=card)
    assert (found.kind, found.port, found.requests) == ("vLLM", server.port, 2)
    assert (judgement.verdict, judgement.proven) == ("Hung", True) and "standin_server.py:" in sentence
    assert set(server.asked) == {"/props", "/metrics", "/is_paused"}


def test_annotations_name_the_port_and_the_metrics_of_any_other_server(tmp_path):
    annotations = {keys.SERVER_PROGRESS: "batches", keys.SERVER_WAITING: 'queue{name="a"} + running'}
    with serving(tmp_path, metrics='batches 9\nqueue{name="a"} 2\nqueue{name="b"} 40\nrunning 1\n') as server:
        annotations[keys.SERVER_PORT] = str(server.port)
        found, judgement, _ = watched_by_agent(server, hung, ports=[], annotations=annotations)
    assert (found.kind, found.requests, judgement.proven, set(server.asked)) == (None, 3, True, {"/metrics"})


@pytest.mark.parametrize("why", ["undeclared", "never", "wrong annotation", "its GPU works"])
def test_a_port_is_not_asked(tmp_path, why):
    annotations = {"never": {keys.SERVER_PORT: "never"}, "wrong annotation": {keys.SERVER_PROGRESS: "a b"}}
    with serving(tmp_path, metrics=vllm()) as server:
        card = SimulatedCard(lambda: why == "its GPU works", lambda: [server.pid])
        pod = {"ports": [server.port + (why == "undeclared")], "annotations": annotations.get(why, {})}
        watched_by_agent(server, lambda watched: never_hung(watched, 10), card=card, **pod)
    assert server.asked == []


def test_a_port_without_metrics_is_asked_once(tmp_path):
    with serving(tmp_path) as server, server.send():
        watched_by_agent(server, lambda watched: never_hung(watched, 20))
    assert server.asked == ["/props", "/metrics"]


@pytest.mark.promise(13)
def test_a_server_that_compiles_is_left_alone_while_its_requests_wait(tmp_path):
    with serving(tmp_path, metrics=vllm(), compile="") as server:
        watched_by_agent(server, never_hung)
    assert "/metrics" in server.asked


def test_a_request_that_the_gauges_miss_counts_unless_the_engine_takes_a_step_when_asked(tmp_path):
    async def scenario(watched):
        while "/health_generate" not in server.asked:
            await asyncio.sleep(0.05)
        await never_hung(watched)
        (tmp_path / "health_generate").write_text("!silent")
        return await hung(watched)

    pace = replace(PACE, server_hung_after=3)
    with serving(tmp_path, metrics=vllm(running=0), health_generate="!step") as server, server.send():
        found, *_ = watched_by_agent(server, scenario, pace=pace)
    assert found.requests == 1


CASES = {
    "hung": ({"metrics": vllm()}, "Hung", True),
    "can be paused": ({"metrics": vllm(), "is_paused": '{"is_paused": false}'}, "Hung", False),
    "paused": ({"metrics": vllm(), "is_paused": '{"is_paused": true}'}, "Idle", False),
    "overloaded": ({"metrics": vllm("{tick}", 900)}, "Working", False),
    "one long call": ({"metrics": vllm(), "spin": ""}, "Unknown", False),
    "unknown": ({"metrics": "requests 5"}, "Unknown", False),
}


@pytest.mark.parametrize("case", CASES)
def test_inspect_judges_a_server(tmp_path, case):
    pages, verdict, proven = CASES[case]
    with serving(tmp_path, **pages) as server:
        done = inspect(server.pid, "--port", server.port, "-o", "json")
    found = json.loads(done.stdout)
    assert (found["verdict"], found["proven"]) == (verdict, proven), found
    assert done.returncode == {"Hung": 1, "Unknown": 2}.get(verdict, 0)
    assert [each["pid"] for each in found["suspects"]] == (
        [server.pid] if "vllm" in str(pages) and done.returncode else []
    )


def test_inspect_says_what_is_wrong_with_its_arguments(tmp_path):
    with serving(tmp_path) as server:
        assert "listen on port 1" in inspect(server.pid, "--port", 1).stderr
        assert "--waiting needs --progress" in inspect(server.pid, "--port", server.port, "--waiting", "queue").stderr
