"""Runs the commands of docs/tutorial.md and looks for the output that the page shows."""

import os
import re
import shlex
import signal
import subprocess
import sysconfig
import time
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from typer.testing import CliRunner

from gpumend.cli.main import app
from tests.cluster import eventually
from tests.generated import ROOT
from tests.sandbox.processes import alive, children

PAGE = (ROOT / "docs/tutorial.md").read_text()
ONLY_LOOKS = re.compile(r"gpumend (status|explain|maintain --progress)\b")
"""A reader would repeat these until the repair has come far enough. Every other command runs once."""
PATIENCE = 240


@dataclass(frozen=True)
class Step:
    command: str
    shown: list[str]

    def missing_from(self, output):
        """The first shown line that the output lacks, in order. `...` stands for anything, and wrapping is free."""
        rest = " ".join(output.split())
        for line in self.shown:
            found = re.search(".*?".join(map(re.escape, " ".join(line.split()).split("..."))), rest)
            if not found:
                return line
            rest = rest[found.end() :]
        return None


def steps_of(page):
    blocks = re.findall(r"^```console\n(.*?)^```", page, re.M | re.S)
    parts = (part.splitlines() for block in blocks for part in re.split(r"^\$ ", block, flags=re.M)[1:])
    return [Step(command, [line for line in shown if line.strip()]) for command, *shown in parts]


@contextmanager
def first_terminal(step, environment):
    """Starts the sandbox, yields the lines that it says to paste, and ends it with Ctrl-C."""
    with subprocess.Popen(shlex.split(step.command), env=environment, stdout=subprocess.PIPE, text=True) as sandbox:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += (line := sandbox.stdout.readline())
                assert line, printed
            started = children(sandbox.pid)
            assert step.missing_from(printed) is None, printed
            yield "\n".join(re.findall(r"export .*", printed))
        finally:
            sandbox.send_signal(signal.SIGINT)
        assert sandbox.wait(30) == 0
    eventually(lambda: not any(map(alive, started)), 10)


def second_terminal(exports, environment):
    """The environment of a shell into which these lines were pasted."""
    printed = subprocess.check_output(["sh", "-c", f"{exports}\nenv -0"], env=environment, text=True)
    return dict(entry.split("=", 1) for entry in printed.split("\0") if entry)


def run(command, environment):
    """The exit code and the output. A look runs in this process: its imports would cost a second each time."""
    if ONLY_LOOKS.match(command):
        done = CliRunner().invoke(app, shlex.split(command)[1:], env=environment, catch_exceptions=False)
        return done.exit_code, done.output
    done = subprocess.run(["sh", "-c", command], env=environment, input="", capture_output=True, text=True, timeout=180)
    return done.returncode, done.stderr + done.stdout


def follow(step, environment):
    deadline = time.monotonic() + (PATIENCE if ONLY_LOOKS.match(step.command) else 0)
    while True:
        code, output = run(step.command, environment)
        if (missing := step.missing_from(output)) is None and code == 0:
            return
        assert time.monotonic() < deadline, f"$ {step.command}\n{output}\nIt exited {code}, and lacks: {missing}"
        time.sleep(1)


@pytest.mark.timeout(720)
def test_the_tutorial_goes_as_written_and_leaves_nothing_behind(tmp_path):
    trap, home = tmp_path / "kubeconfig", tmp_path / "home"
    os.mkfifo(trap)  # The user's own. Whoever opened it would hang.
    environment = {**os.environ, "KUBECONFIG": str(trap), "TMPDIR": str(tmp_path), "COLUMNS": "120"}
    installed = {"PATH": f"{sysconfig.get_path('scripts')}:{environment['PATH']}"}
    start, *steps = steps_of(PAGE)
    with first_terminal(start, environment | installed) as exports:
        environment = second_terminal(exports, environment | {"HOME": str(home)})
        for step in steps:
            follow(step, environment)
    assert set(tmp_path.iterdir()) <= {trap, home}
    assert "no sandbox answers" in run("gpumend break gpu-1 hang", environment)[1]


def test_the_page_is_short_and_has_no_command_that_is_not_run():
    assert len(PAGE.split()) <= 750
    assert set(re.findall(r"^```(\w+)", PAGE, re.M)) == {"console"}
    assert len(steps_of(PAGE)) == PAGE.count("\n$ ") > 10


@pytest.mark.parametrize(
    ("output", "missing"),
    [
        ("gpu-5 is\n  healthy\nafter 3s.", None),
        ("gpu-5 is ill after 3s.", "is healthy"),
        ("after 3s. is healthy", "after ...s."),
    ],
)
def test_output_that_differs_from_the_page_is_noticed(output, missing):
    assert Step("explain", ["is healthy", "after ...s."]).missing_from(output) == missing
