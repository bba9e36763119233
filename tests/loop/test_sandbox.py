"""The demo, and the sandbox's own promises. The tutorial's test has `gpumend sandbox` from start to Ctrl-C."""

import io
import os
import re
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
from rich.console import Console
from typer.testing import CliRunner

from gpumend.agent.lease import LEASE_RENEWALS
from gpumend.cli.main import app
from gpumend.controller.main import LIST_LEASES_EVERY
from gpumend.kube.resources import DEPLOYMENTS, NAMESPACES
from gpumend.sandbox import demo, narration
from gpumend.sandbox.cluster import STEADY
from gpumend.sandbox.groups.base import TEAM, serve_on
from gpumend.sandbox.groups.gpus import GpuFaults
from gpumend.sandbox.hardware import Cure
from gpumend.sandbox.rehearsal import NodeLayout
from gpumend.sandbox.tools import SandboxError
from tests.cluster import eventually
from tests.sandbox.processes import alive, children

STORIES = [story for group in demo.GROUPS for story in group().stories]


@pytest.mark.timeout(720)
def test_the_demo_gets_every_incident_right_and_is_short():
    command, wide = [sys.executable, "-m", "gpumend", "demo"], {**os.environ, "COLUMNS": "80"}
    done = subprocess.run(command, env=wide, capture_output=True, text=True, timeout=700)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"All {len(STORIES)} outcomes are right" in done.stdout
    assert "Traceback" not in done.stderr
    lines = done.stdout.splitlines()
    assert max(map(len, lines)) <= 80 and "…" not in done.stdout
    assert {found[1] for line in lines if (found := re.match(r" *\d+\.\ds (\S+)", line))} == {STORIES[0].subject}


def test_the_demo_notices_a_wrong_outcome(cluster, pool):
    pool.policy()
    (incident,) = GpuFaults().only(["xid"]).incidents
    node = pool.node()
    needs_more = GpuFaults([replace(incident, node=node.name, cure=Cure.REBOOT)])
    if cluster.api.get(NAMESPACES, TEAM) is None:
        cluster.wait(cluster.sandbox.add_namespace(TEAM))
    cluster.wait(serve_on(cluster.sandbox, node.name, gpus_per_pod=2))
    cluster.wait(needs_more.play(cluster.sandbox))
    console = Console(file=io.StringIO(), width=200)
    assert not narration.summarize(console, [(needs_more, cluster.wait(needs_more.results(cluster.sandbox)))])
    assert "steps is ('ResetGPU failed, RebootNode',), not ('ResetGPU',)" in console.file.getvalue()
    cluster.api.delete(DEPLOYMENTS.within(TEAM), f"serve-{node.name}")


def test_no_agent_looks_silent_between_two_listings_of_the_leases():
    assert STEADY.lease * (LEASE_RENEWALS - 1) > LIST_LEASES_EVERY


def played(*names):
    groups, followed = demo.choose(names)
    return [story.name for group in groups for story in group.stories], [story.name for story in followed]


def test_a_name_plays_its_incident_or_its_group():
    names = [story.name for story in STORIES]
    assert len({*names, *(group().name for group in demo.GROUPS)}) == len(names) + len(demo.GROUPS)
    assert played() == (names, names[:1])
    for name in names:
        assert played(name) == ([name], [name])
    jobs = ["busy-rank", "hung-job", "deadlock", "lost-rank"]
    assert played("job") == (jobs, jobs[:1])
    assert played("job", "heat") == (["heat", *jobs], ["heat"])


@pytest.mark.parametrize(("wrong", "meant"), [("haet", "heat"), ("gpu-2", "stuck")])
def test_a_wrong_name_gets_a_guess(wrong, meant):
    with pytest.raises(SandboxError, match=f"no incident or group '{wrong}'. Did you mean {meant}"):
        demo.choose(["xid", wrong])


def test_the_list_has_a_line_for_each_name():
    console = Console(file=io.StringIO(), width=80)
    narration.list_names(console, demo.choose([])[0])
    assert re.findall(r"^  (\S*)", console.file.getvalue(), re.M) == [story.name for story in STORIES]


def test_the_demo_is_not_played_on_another_fleet():
    done = CliRunner().invoke(app, ["sandbox", "--play", "--mode", "Observe"])
    assert done.exit_code == 2 and "--play" in done.output


@pytest.mark.parametrize("nodes", [1, 2, 3, 4, 7, 16, 64])
def test_a_fleet_of_any_size_has_work_and_no_job_of_one_node(nodes):
    layout = NodeLayout.of(nodes)
    idle = [*layout.idle_training, *layout.idle_serving]
    assert [*layout.training, *layout.serving, *idle] == [f"gpu-{number + 1}" for number in range(nodes)]
    assert len(idle) == nodes // 4
    assert len(layout.training) >= 2 or (nodes, layout.training) == (1, [])


def test_a_sandbox_that_is_killed_leaves_no_process_behind(tmp_path):
    command, environment = [sys.executable, "-m", "gpumend", "sandbox"], {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as sandbox:
        try:
            started = eventually(lambda: len(children(sandbox.pid)) >= 2 and children(sandbox.pid))
        finally:
            sandbox.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(alive, started)), 10)
