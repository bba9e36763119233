"""Text that a tenant chooses stays text wherever it leaves gpumend, and a printed command finds its subject."""

import re
import shlex
import subprocess
from datetime import UTC, datetime

import pytest

from gpumend.api.incident import IncidentStatus, read_incident
from gpumend.cli.views.node_summary import _budget_advice
from gpumend.kube.resources import DISRUPTION_BUDGETS
from gpumend.observe.metrics import job_metrics, series
from gpumend.observe.notify import digest, pagerduty
from gpumend.observe.notify.digest import Item
from gpumend.plan.job.events import job_notices
from gpumend.plan.job.names import command_arguments, parse_job_name
from tests.cli.incidents import hung
from tests.cli.test_jobs import cluster, pool, write  # noqa: F401
from tests.observe.test_many_nodes import samples
from tests.plan.whole_node import PORT_DOWN, busy_world, raise_on

NAMES = [
    "run 7; echo $(id) <!channel> \x1b[31m",
    "--all",
    "team/run",
    "team/Job/run",
    "it's `id`",
    "a\nkubectl delete nodes --all",
    "\u202egnp.exe\u2028x",
    "@everyone <@&1> <at>all</at> &lt;",
    "[docs](HTTPS://example.invalid) WWW.example.invalid",
    "<img src=x> *b* __i__ ~s~ |t|",
]
ACTIVE = re.compile(r"[<>\[\]`*@&~|]|://|www\.|\b_|_\b", re.I)


def group(name, namespace="ml", record="group-1", kind="PodGroup"):
    """The incident of bare pods whose annotation names their group."""
    body = hung(namespace, record=record, summary=f"waits at {name}", selector=None)
    return body | {"spec": {"workload": {"kind": kind, "name": name}}}


def notification(body):
    item = digest.job_item(job_notices(IncidentStatus(), read_incident(body), datetime.now(UTC))[0])
    return item, digest.digest([item])


def is_text(line):
    return line.isprintable() and not ACTIVE.search(line)


@pytest.mark.parametrize("text", NAMES)
def test_no_part_of_a_notification_is_markup_or_a_line_of_its_own(text):
    of_job, of_kind = notification(group(text))[0], notification(group("run", kind=f"{text}Job"))[0]
    of_node = Item(text, text, text, needs_person=True)
    for items, lines in (([of_job], 2), ([of_kind], 2), ([of_node], 2), ([of_job, of_node], 3), ([of_node] * 5, 2)):
        told = digest.digest(items)
        assert len(told.body.splitlines()) == lines and all(map(is_text, (told.title, *told.body.splitlines())))
    for item in (of_job, of_kind):
        assert digest.digest([item]).body.endswith("\nkubectl gpumend explain gpujobincident/group-1 -n ml")
    assert is_text(pagerduty.dedup_key("prod", of_job.subject))


def test_a_text_that_is_cut_says_so_and_an_ordinary_one_is_kept():
    said = "mlx5_0 of ip-10-0-0-1.ec2.internal is down"
    assert digest.digest([Item("gpu-12", "Cordoned", said)]).body.splitlines()[0].endswith(said)
    assert digest.digest([Item("gpu-12", "Release", "x" * 286 + " release gpu-12")]).body.count("gpu-1…") == 1
    assert command_arguments(read_incident(group("Run_7.b"))) == "podgroup/Run_7.b -n ml"


def test_the_label_that_an_alert_quotes_is_text_and_names_that_come_out_the_same_add_up():
    incidents = [read_incident(group(name)) for name in (*NAMES, "a[", "a(")]
    found = samples(job_metrics.incident_gauges(incidents), series.OPEN_INCIDENTS.name[8:], "workload")
    assert len(found) == len(NAMES) + 1 and found["PodGroup/a(",] == 2
    assert all(is_text(workload) for (workload,) in found)


def test_a_probes_text_cannot_control_a_terminal_through_the_nodes_condition():
    world = busy_world(1)
    raise_on(world, PORT_DOWN | {"device": "mlx\x1b[2J\n\u202e"})
    world.calm_down()
    assert r"mlx\x1b[2J\n\u202e" in world.node("n0")["status"]["conditions"][-1]["message"]


def test_a_name_with_a_slash_can_be_typed_with_or_without_its_namespace():
    slashed = read_incident(group("team/run"))
    for typed in ("podgroup/team/run", "pg/team/run", slashed.path):
        assert parse_job_name(typed).select([slashed, read_incident(group("run"))]) == [slashed]
    assert parse_job_name("job/Job/train").namespace == "job"


def words_of(command):
    """The arguments that a shell would pass."""
    shown = subprocess.run(["/bin/sh", "-c", f"printf '%s\\0' {command}"], capture_output=True, text=True, check=True)
    return shown.stdout.split("\0")[:-1]


def test_the_printed_commands_explain_and_approve_that_very_job(cluster, pool, cli):  # noqa: F811
    bodies = [group(name, pool.namespace, f"group-{index}") for index, name in enumerate(NAMES)]
    for body in bodies:
        write(cluster, body)
    for body in bodies:
        explain = words_of(notification(body)[1].body.splitlines()[-1])[2:]
        page = cli(*explain).out
        (approve,) = (line for line in page.splitlines() if line.startswith("    kubectl gpumend approve"))
        assert all(line.isprintable() for line in page.split("\n"))
        answer = cli(*words_of(approve)[2:], "--yes", "-o", "json", code=None).json
        assert answer["incident"] == body["metadata"]["name"]


@pytest.mark.parametrize("name", ["keep", "--all-namespaces", "a; echo $(id) 'b'", "a\x1b[2J"])
def test_the_advice_describes_a_disruption_budget_whatever_its_name(cluster, pool, name):  # noqa: F811
    budget = {"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "wanted"}}}}
    cluster.api.create(DISRUPTION_BUDGETS.within(pool.namespace), budget)
    command = _budget_advice([f"{pool.namespace}/{name}"]).command
    assert command.isprintable() and words_of(command) == shlex.split(command)
    assert (name in words_of(command)) == name.isprintable()
    assert "app=wanted" in cluster.kubectl(*words_of(command)[1:]).stdout
