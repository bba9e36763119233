"""The agent's real code with its default timers, beside a small PyTorch server and its clients."""

import asyncio
import importlib.util
import subprocess
import sys
import time
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiohttp
import pytest

from gpumend.agent.intervals import Intervals
from gpumend.cli.check import find_libraries
from gpumend.node.nvml.prober import Prober
from tests.node.watched import session, watching

PROGRAM = Path(__file__).with_name("torch_server.py")
CLIENT_GIVES_UP_AFTER = 30
HAS_LIBRARIES = all(map(importlib.util.find_spec, ("torch", "cupy")))
pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_LIBRARIES, reason="this needs torch and cupy")]


class Clients:
    def __init__(self, port):
        self._url, self.served, self.pause = f"http://127.0.0.1:{port}", 0, 0

    async def keep_asking(self, http):
        while True:
            with suppress(TimeoutError):
                async with http.post(self._url):
                    self.served += 1
            await asyncio.sleep(self.pause)

    async def is_healthy(self):
        async with aiohttp.ClientSession() as http, http.get(f"{self._url}/health") as response:
            return response.ok


@asynccontextmanager
async def under_load(case, folder):
    with session([sys.executable, PROGRAM, case, folder], stdout=subprocess.PIPE) as server:
        clients, prober = Clients(port := int(server.stdout.readline())), Prober(lambda: find_libraries(Path("/")))
        async with (
            watching(server.pid, prober, Intervals(), ports=[port]) as watched,
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(CLIENT_GIVES_UP_AFTER)) as http,
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(clients.keep_asking(http)) for _ in range(16)]
            yield watched, clients
            for task in tasks:
                task.cancel()


@pytest.mark.parametrize("case", ["sleeps", "spins"])
def test_an_engine_that_stops_is_found_within_150_seconds(case, tmp_path):
    async def scenario():
        async with under_load(case, tmp_path) as (watched, clients):
            await asyncio.sleep(20)
            (tmp_path / "go").touch()
            began = time.monotonic()
            async with asyncio.timeout(150):
                while not (watched.stall and watched.stall.server):
                    await asyncio.sleep(0.2)
            print(f"found after {time.monotonic() - began:.1f} s:", watched.judged(ends=False)[1], watched.stall.wire())
            assert clients.served and await clients.is_healthy()
            return watched.judged(ends=False)

    judgement, sentence = asyncio.run(scenario())
    (line,) = (n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if text.endswith(f"# {case}"))
    assert (judgement.verdict, judgement.proven) == ("Hung", True) and f"torch_server.py:{line}" in sentence


def test_under_heavy_and_then_sparse_load_it_raises_nothing(tmp_path):
    async def scenario():
        async with under_load("serves", tmp_path) as (watched, clients):
            for second in range(260):
                clients.pause = 0 if second < 130 else 25
                await asyncio.sleep(1)
                assert watched.stall is None and watched.monitor.faults.current() == []
            print(clients.served, "requests were served")
            return clients.served

    assert asyncio.run(scenario()) > 1000
