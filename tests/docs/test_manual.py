"""The manual says only what the code and the API server agree with."""

import json
import re
import shlex
from datetime import UTC, datetime

import pytest
import typer
import yaml
from typer.testing import CliRunner

from gpumend.api.incident import JobWait
from gpumend.api.remediation import WaitReason
from gpumend.cli.main import app
from gpumend.plan.policies import read_policy
from tests.chart.helm import CHART, render
from tests.docs import reference
from tests.generated import ROOT

PAGES = {
    path: path.read_text()
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
UNSEEN = ROOT / "tests/data/telemetry-unseen"
RUNBOOK = PAGES[ROOT / "docs/runbook.md"]


def examples(text):
    blocks = re.findall(r"^```yaml\n(.*?)^```", text, re.M | re.S)
    return [each for block in blocks for each in yaml.safe_load_all(block) if isinstance(each, dict)]


def anchors(text):
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.M)}


def test_the_api_server_accepts_every_example(cluster):
    found = [each for text in PAGES.values() for each in examples(text)]
    policies = [each for each in found if each.get("kind") == "GpuRemediationPolicy"]
    others = [each for each in found if each.get("kind") in ("Job", "GpuMaintenance")]
    assert len(policies) >= 7 and others
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": policies + others})
    done = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-o=yaml", "-f-", stdin=listed)
    assert done.returncode == 0, done.stderr
    for body in list(yaml.safe_load_all(done.stdout))[: len(policies)]:
        assert read_policy(body, None, datetime.now(UTC)).problem is None


def test_the_chart_accepts_the_settings_for_programs_that_hold_the_gpu():
    (spec,) = examples(PAGES[ROOT / "docs/reset-and-reboot.md"])
    policy = render(f"--set-json=policy.spec={json.dumps(spec)}")["GpuRemediationPolicy/default"]
    assert policy["spec"]["reset"] == spec["reset"]


def test_the_chart_accepts_the_values_for_monitoring(tmp_path):
    values = {key: part for each in examples(PAGES[ROOT / "docs/monitoring.md"]) for key, part in each.items()}
    (tmp_path / "values.json").write_text(json.dumps(values))
    objects = render("--values", str(tmp_path / "values.json"))
    assert "PrometheusRule/gpumend" in objects and "--notify-file" in str(objects["Deployment/gpumend-operator"])


def test_every_alert_has_its_section_in_the_runbook():
    alerts = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"][0]["rules"]
    assert set(re.findall(r"^### (\w+)", RUNBOOK, re.M)) == {alert["alert"] for alert in alerts}


@pytest.mark.parametrize(("page", "tested"), [("jobs.md", "examples/job.yaml")])
def test_a_page_quotes_the_very_file_that_the_tests_run(page, tested):
    (quoted,) = re.findall(r"```yaml\nspec:\n(.+?)```", PAGES[ROOT / "docs" / page], re.S)
    assert quoted in (ROOT / tested).read_text()


def test_every_wait_is_explained():
    waits = PAGES[ROOT / "docs/reference/waits.md"]
    assert [why for why in (*WaitReason, *JobWait) if not re.search(rf"`{why}` \| [^|]", waits)] == []


def test_the_written_manual_is_under_22000_words():
    generated = {ROOT / "docs/reference" / name for name in reference.pages()}
    assert set((ROOT / "docs/reference").iterdir()) == generated
    words = {path.name: len(text.split()) for path, text in PAGES.items() if path not in generated}
    assert sum(words.values()) < 22_000, words


def test_the_readme_links_every_page():
    linked = {ROOT / target for target in re.findall(r"\]\((docs/[^)#]*)", PAGES[ROOT / "README.md"])}
    assert {path for path in PAGES if path.parent != ROOT} - linked == set()


@pytest.mark.parametrize("recording", sorted(UNSEEN.iterdir()), ids=lambda path: path.stem)
def test_the_stuck_rule_gives_the_verdicts_on_unseen_programs_that_the_manual_reports(recording):
    """When one of these changes, so do the figures in detection.md and the README."""
    flagged = recording.stem.endswith(("-waits", "-false-alarm"))
    result = CliRunner().invoke(app, ["analyze", str(recording), "--stuck-after=10s", "--output=json"])
    found = [(fault["kind"], fault["severity"]) for fault in json.loads(result.stdout)["faults"]]
    assert found == ([("StuckUtilization", "Critical")] if flagged else [])


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_and_commands_exist(page):
    for target, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists() and (not anchor or anchor in anchors(path.read_text())), (target, anchor)
    commands = typer.main.get_command(app).commands
    for name, rest in re.findall(r"kubectl gpumend ([a-z]+)([^`#>|\n]*)", PAGES[page]):
        known = {flag for each in commands[name].params for flag in (*each.opts, *each.secondary_opts)}
        assert {word.partition("=")[0] for word in shlex.split(rest) if word.startswith("-")} <= known, (name, rest)


def test_the_architecture_page_names_real_files():
    page, source = PAGES[ROOT / "docs/architecture.md"], ROOT / "operator/gpumend"
    named = re.findall(r"`([a-z_/]+(?:/|\.py))`", page)
    assert len(named) > 30
    assert [path for path in named if not (source / path).exists()] == []


def test_the_picture_loads_nothing():
    assert re.findall(r"\w+://[^\"')]*", (ROOT / "docs/demo.svg").read_text()) == ["http://www.w3.org/2000/svg"]
