"""examples/network_test.py under the real torchrun and NCCL, on one GPU."""

import importlib.util
import os
import subprocess
import sys

import pytest

from gpumend.plan.maintenance.pair_runs import environment, speed_in
from gpumend.sandbox.processes import free_port
from tests.jobs.recipes import EXAMPLES

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="it needs PyTorch")]
LOCAL = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1"}
SPOILED = """
import runpy, sys, torch.distributed as dist
honest = dist.all_reduce
dist.all_reduce = lambda numbers: (honest(numbers), numbers[7].add_(1))
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def start(message, *options, variables=None, before=()):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=gpu",
        *before,
        EXAMPLES / "network_test.py",
    ]
    variables = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())} | LOCAL | (variables or {})
    return subprocess.Popen([*command, f"--message={message}", "--timeout=60", *options], env=os.environ | variables)


def run_pair(folder, *options):
    """Two "nodes" share the GPU. NCCL takes them for two hosts, and so uses its sockets between them."""
    port, ranks = str(free_port()), []
    for rank in (0, 1):
        variables = {each["name"]: each["value"] for each in environment(rank, "127.0.0.1")}
        variables |= {"NCCL_HOSTID": f"node-{rank}", "MASTER_PORT": port, "PET_MASTER_PORT": port}
        ranks.append(start(folder / str(rank), "--megabytes=64", "--rounds=5", *options, variables=variables))
    return [(process.wait(200), (folder / str(rank)).read_text()) for rank, process in enumerate(ranks)]


def test_a_pair_reports_a_speed(tmp_path):
    results = run_pair(tmp_path)
    print(results)
    assert all(code == 0 and speed_in(message) > 0 for code, message in results)


def test_a_pair_below_the_floor_fails_and_says_so(tmp_path):
    assert all(code == 1 and "at least 1e+06" in message for code, message in run_pair(tmp_path, "--at-least=1e6"))


def test_one_node_passes_as_a_check_job_with_the_default_sizes(tmp_path):
    assert start(tmp_path / "message").wait(200) == 0
    assert "the sums are right" in (tmp_path / "message").read_text()


def test_one_wrong_sum_fails_it(tmp_path):
    (tmp_path / "spoiled.py").write_text(SPOILED)
    assert start(tmp_path / "message", "--megabytes=64", before=[tmp_path / "spoiled.py"]).wait(200) == 1
    assert "rank 0 got 1 wrong sums" in (tmp_path / "message").read_text()
