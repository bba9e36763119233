"""The real llama.cpp server, judged by the agent's real code and by `gpumend inspect`. Only its GPU is simulated."""

import json
import time

import pytest

from tests.cluster import eventually
from tests.node.llama_cpp import PROGRAM, llama_server
from tests.node.test_servers import hung, never_hung, watched_by_agent
from tests.node.test_stalls import inspect
from tests.node.watched import SimulatedCard

pytestmark = pytest.mark.skipif(PROGRAM is None, reason="llama-server is not on PATH")


def inspected(server):
    done = inspect(server.pid, "--port", server.port, "-o", "json")
    found = json.loads(done.stdout)
    assert found["server"]["kind"] == "llama.cpp"
    return found["verdict"], found["proven"], done.returncode


def test_with_its_engine_thread_frozen_it_is_healthy_and_hung(tmp_path):
    with llama_server(tmp_path) as server, server.engine_frozen(), server.request(5):
        assert server.get("/health") == {"status": "ok"}
        assert inspected(server) == ("Hung", True, 1)
        works_until = time.monotonic() + 2
        card = SimulatedCard(lambda: time.monotonic() < works_until, lambda: [server.pid])
        found, judgement, _ = watched_by_agent(server, hung, card=card)
    assert (found.kind, found.silent, judgement.verdict, judgement.proven) == ("llama.cpp", True, "Hung", True)


def test_idle_it_is_left_alone(tmp_path):
    with llama_server(tmp_path) as server:
        assert inspected(server) == ("Idle", False, 0)
        watched_by_agent(server, never_hung)


def test_at_work_with_a_queue_it_is_left_alone_though_its_gpu_shows_nothing(tmp_path):
    with llama_server(tmp_path) as server, server.request(10**7), server.request(10**7):
        assert inspected(server) == ("Working", False, 0)
        watched_by_agent(server, never_hung)


def test_it_falls_asleep_under_the_agents_eyes_and_is_not_woken(tmp_path):
    async def until_asleep(watched):
        for _ in range(100):
            await never_hung(watched, 5)
            if server.get("/props")["is_sleeping"]:
                return

    with llama_server(tmp_path, "--sleep-idle-seconds", "3") as server:
        watched_by_agent(server, until_asleep)
        assert eventually(lambda: server.get("/props"))["is_sleeping"]
        assert inspected(server) == ("Idle", False, 0)
        watched_by_agent(server, never_hung)
        assert server.get("/props")["is_sleeping"] and (tmp_path / "log").read_text().count("exiting sleeping") == 0
