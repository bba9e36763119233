"""The sandbox's own promises, through the installed command."""

import asyncio
import io
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from gpumend.sandbox import demo
from gpumend.sandbox.hardware import Cure
from gpumend.sandbox.incidents import INCIDENTS
from tests.cluster import eventually


def test_the_demo_gets_every_incident_right():
    done = subprocess.run([sys.executable, "-m", "gpumend", "demo"], capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"All {sum(len(group().stories) for group in demo.GROUPS)} outcomes are right" in done.stdout
    assert "Traceback" not in done.stderr


def test_the_demo_notices_a_wrong_outcome():
    needs_more = replace(INCIDENTS[5], cure=Cure.REBOOT)
    console = Console(file=io.StringIO(), width=200)
    assert not asyncio.run(demo.run(console, [needs_more]))
    assert "steps is ('ResetGPU failed, RebootNode',), not ('ResetGPU',)" in console.file.getvalue()


def children(pid):
    return [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=lambda ending: ending.name)
def test_the_sandbox_ignores_the_users_kubeconfig_and_leaves_no_process_behind(tmp_path, ending):
    trap = tmp_path / "kubeconfig"
    os.mkfifo(trap)  # Whoever opened it would hang.
    environment = {**os.environ, "KUBECONFIG": str(trap), "TMPDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, "-m", "gpumend", "sandbox"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            if ending is signal.SIGINT:
                kubeconfig = next(found[1] for line in sandbox.stdout if (found := re.search("KUBECONFIG=(.*)", line)))
                assert Path(kubeconfig).exists()
            started = eventually(lambda: len(children(sandbox.pid)) >= 4 and children(sandbox.pid))
        finally:
            sandbox.send_signal(ending)
        code = sandbox.wait(30)
    eventually(lambda: not any(map(alive, started)), 10)
    if ending is signal.SIGINT:
        assert (code, list(tmp_path.iterdir())) == (0, [trap])
