"""The manual's recipe for a check, applied as written to a copy of the tree."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.generated import ROOT
from tests.node.machine import Machine

MANUAL = (ROOT / "docs/extending.md").read_text()
RECIPE = MANUAL.partition("## Adding a check")[2].partition("\n## ")[0]
FAULT = "node/Other/nouveau-loaded"
AGENT = """
import asyncio, json, sys
from pathlib import Path
from gpumend.agent.intervals import Intervals
from gpumend.agent.monitor import HostMonitor
from gpumend.api.health import HealthStatus
from gpumend.node.real import RealHost

async def main():
    root, changed = Path(sys.argv[1]), asyncio.Event()
    monitor = HostMonitor(RealHost(root), Intervals(probe=0.001), HealthStatus(), changed.set, lost=False)

    async def until(state):
        while (monitor.checks["nouveau"].status.state, bool(monitor.faults.current())) != state:
            await changed.wait()
            changed.clear()
        print(json.dumps([[fault.id, fault.check] for fault in monitor.faults.current()]))

    checking = asyncio.create_task(monitor.keep_checking())
    await until(("OK", True))
    (root / "sys/module").rename(root / "sys/away")
    await until(("Unknown", True))
    (root / "sys/module").mkdir()
    await until(("OK", False))

asyncio.run(main())
"""

pytestmark = pytest.mark.xdist_group("recipe")


def _patched(text, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        before, after = ("".join(line[1:] for line in lines if line[0] in signs) for signs in (" -", " +"))
        assert text.count(before) == 1, before
        text = text.replace(before, after)
    return text


def _sources(tree):
    """The files that are written by hand."""
    files = {path.relative_to(tree): path.read_bytes() for path in (tree / "operator").rglob("*.py")}
    return {path: text for path, text in files.items() if not text.startswith(b"# Made from")}


def python(tree, *arguments):
    environment = os.environ | {"PYTHONPATH": str(tree / "operator")}
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=tree, env=environment, capture_output=True, text=True, timeout=60
    )


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """Each code block goes into the file that its paragraph names first. Then comes `make generate`."""
    tree = tmp_path_factory.mktemp("recipe")
    for folder in ("operator", "charts", "crds", "docs", "tests"):
        shutil.copytree(ROOT / folder, tree / folder, ignore=shutil.ignore_patterns("data"))
    steps = re.findall(r"`([\w/]+\.py)`.*?^```(\w+)\n(.*?)^```", RECIPE, re.M | re.S)
    assert 2 * len(steps) == RECIPE.count("```")
    for name, language, block in steps:
        path = tree / "operator/gpumend" / name
        path.write_text(_patched(path.read_text(), block) if language == "diff" else block)
    done = python(tree, "-m", "tests.generated")
    assert done.returncode == 0, done.stderr
    return tree


@pytest.fixture
def host(tmp_path):
    Machine(tmp_path).write("sys/module/nouveau/refcnt", "0")
    return tmp_path


def test_it_edits_at_most_four_files_and_they_pass_ruff(tree):
    edited = [path for path, _ in _sources(tree).items() - _sources(ROOT).items()]
    assert 0 < len(edited) <= 4, edited
    shutil.copy(ROOT / "pyproject.toml", tree)
    for command in (["check"], ["format", "--check"]):
        done = python(tree, "-m", "ruff", *command, *edited)
        assert done.returncode == 0, done.stdout


def test_the_agent_raises_the_fault_keeps_it_while_it_cannot_read_and_ends_it(tree, host):
    done = python(tree, "-c", AGENT, host)
    raised = [[FAULT, "nouveau"]]
    assert list(map(json.loads, done.stdout.splitlines())) == [raised, raised, []], done.stderr


def test_gpumend_check_finds_the_fault(tree, host):
    (command,) = re.findall(r"`gpumend (check .*) DIR`", RECIPE)
    done = python(tree, "-c", "from gpumend.cli.main import main; main()", *shlex.split(command), host, "-ojson")
    assert done.returncode == 1, done.stderr
    answer = json.loads(done.stdout)
    assert [fault["id"] for fault in answer["faults"]] == [FAULT]
    assert answer["checks"] == [{"name": "nouveau", "state": "OK"}]


def test_the_reference_and_the_chart_follow(tree):
    reference = {path.stem: path.read_text() for path in (tree / "docs/reference").iterdir()}
    assert "| `nouveau` | `Other/nouveau-loaded` | `Degraded` | `Quarantine` |" in reference["faults"]
    assert "| `nouveau` | The nouveau driver" in reference["checks"]
    assert "`agent.checks.nouveau`" in reference["values"]
    assert yaml.safe_load((tree / "charts/gpumend/values.yaml").read_text())["agent"]["checks"]["nouveau"] is True
    assert "nouveau-loaded" in (tree / "operator/gpumend/plan/agent_faults.py").read_text(), "policies warn of it too"
    schema = json.loads((tree / "charts/gpumend/values.schema.json").read_text())
    assert "nouveau" in schema["properties"]["agent"]["properties"]["checks"]["propertyNames"]["enum"]


def test_the_steps_recipe_names_real_files():
    named = re.findall(r"`([\w/]+\.py)`", MANUAL.partition("## Adding a step")[2])
    assert named and [name for name in named if not (ROOT / "operator/gpumend" / name).exists()] == []
