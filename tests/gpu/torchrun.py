"""Starts torch_job.py under torchrun, on loopback."""

import os
import sys
from pathlib import Path

from gpumend.sandbox.processes import free_port
from tests.node.watched import session

PROGRAM = Path(__file__).with_name("torch_job.py")


def torchrun(case, folder, *, ranks, trains_for, python=sys.executable):
    local = {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    options = [f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    command = [python, "-m", "torch.distributed.run", *options, PROGRAM, case, folder, str(trains_for)]
    return session(command, env=os.environ | local)


def line_of(case):
    (number,) = (n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if text.endswith(f"# {case}"))
    return f"{PROGRAM.name}:{number}"
