"""Each command against the sandbox, as someone who has only the chart's role for it."""

import json
import os
import pty
import signal
import subprocess
import sys

import pytest
import yaml

from gpumend.api import keys
from gpumend.kube.resources import PODS
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import assert_nothing_left, did, eventually, stays, steps


def row(status, node):
    return next((each for each in status["nodes"] if each["node"] == node.name), None)


def test_a_night_on_call_from_approval_to_quarantine_ticket_and_release(cluster, pool, cli, user):
    pool.policy(mode="Approve", limits={"reboots": 0})
    node, viewer, on_call, approver = pool.node(), user("viewer"), user("on-call"), user("approver")
    (victim,) = pool.deploy(node, "victim")
    pool.strike(node, Symptom.XID_119, Cure.NOTHING)
    record = cluster.record(node.name, "Approval")

    status = cli("status", "-o", "json", viewer).json
    assert status["needsPerson"] and status["leader"] == "operator" and status["errors"] == []
    assert (row(status, node)["state"], row(status, node)["cordoned"]) == ("NeedsPerson", True)
    assert f"    kubectl gpumend approve {node.name}\n" in cli("status", viewer).out

    assert "gpumend-approver" in cli("approve", node.name, "--yes", on_call, code=2).err
    assert "does not cover" in cli("approve", node.name, "--up-to=RestartWorkload", approver, code=2).err
    assert victim in cli("approve", node.name, approver, stdin="n\n", code=2).err
    assert "--yes" in cli("approve", node.name, approver, code=2).err
    assert cluster.records(node.name)[0].spec.approval is None
    assert "Quarantined" in cli("approve", record.name, "--wait", approver, stdin="y\n", code=1).out

    story = cli("explain", node.name, viewer).out
    for fact in ("needs a person", "Xid 119", "NVRM: Xid", "approved by approver", victim, f"release {node.name}"):
        assert fact in story
    events = [each["event"] for each in yaml.safe_load(cli("explain", node.name, "-o", "yaml").out)["timeline"]]
    assert list(dict.fromkeys(events)) == ["Fault", "Cordoned", "Draining", "ResetGPU", "RebootNode", "Quarantined"]

    gpu = cluster.health(node.name).status.gpus[0]
    for form in ("text", "json"):
        ticket = cli("report", node.name, "-o", form, viewer).out
        assert all(fact in ticket for fact in (gpu.serial, gpu.vbios, gpu.uuid, "NVRM: Xid", "driverVersion"))
        assert victim not in ticket

    assert "was not released" in cli("release", node.name, on_call, code=1).out
    assert cluster.node(node.name).cordoned
    cluster.call(node.machine.treat, Cure.NOTHING)
    assert f"{node.name} is in service" in cli("release", node.name, "--replaced", "-y", on_call).out
    assert_nothing_left(cluster, node)
    assert "no open repair" in cli("release", node.name, code=2).err

    report = cli("report", "-o", "json", viewer).json
    assert {"namespace": pool.namespace, "owner": "Deployment/victim", "pods": 1, "episodes": 1} in report[
        "evictedWorkloads"
    ]
    assert report["gpuHoursLost"] > 0 and "Released" in [each["cure"] for each in report["repairTimes"]]


def test_observe_says_whom_it_would_hit_and_a_person_can_ask_for_the_repair(cluster, pool, cli, user):
    pool.policy(mode="Observe")
    node = pool.node()
    pool.deploy(node, "victim")
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Observed")

    observed = cli("report", "-o", "json").json["observed"]
    assert node.name in observed["nodes"] and pool.namespace in [each["namespace"] for each in observed["workloads"]]
    assert f"{pool.namespace}/Deployment/victim" in cli("report").out
    assert "has 0000:07:00, 0000:17:00" in cli("repair", node.name, "--gpu=0000:99:00", code=2).err

    advised = row(cli("status", "-o", "json").json, node)["advice"]["command"].split()[2:]
    done = cli(*advised, "--wait", user("on-call", "approver"), stdin="y\n")
    assert "Succeeded" in done.out and "StepStarted" in done.err
    assert [reset.gpus for reset in did(node, "reset")] == [("0000:07:00",)]

    assert "waits for an approver" in cli("repair", node.name, "-y", user("on-call")).out
    cluster.record(node.name, "Approval")
    assert "has a repair already" in cli("repair", node.name, "-y", code=2).err
    cli("release", node.name, "--force", "-y")
    assert len(did(node, "reset")) == 1


def test_a_card_that_was_removed_is_accepted_without_an_open_repair(cluster, pool, cli):
    pool.policy(mode="Observe")
    node = pool.node()
    node.machine.gpus.pop()
    cluster.record(node.name, "Observed")
    cli("release", node.name, "--replaced", "--yes")
    eventually(lambda: len(cluster.health(node.name).status.gpus) == 1)
    eventually(lambda: f"{node.name} is healthy" in cli("explain", node.name).out)


def test_a_drill_is_marked_repaired_for_real_and_left_out_of_the_report(cluster, pool, cli, user):
    pool.policy(mode="Observe")
    node, on_call = pool.node(), user("on-call")
    assert "--clear" in cli("drill", node.name, on_call).out
    cluster.record(node.name, "Observed")
    assert "has a drill already" in cli("drill", node.name, code=2).err
    cli("drill", node.name, "--clear", on_call)
    assert cluster.health(node.name).status.faults == []

    pool.policy()
    assert "the repair is real" in cli("drill", node.name, on_call, code=2).err
    cli("drill", node.name, "--gpu", cluster.health(node.name).status.gpus[1].uuid, "--yes", on_call)
    record = cluster.record(node.name, "Succeeded")
    assert (record.status.summary, steps(record)) == ("Drill: GspTimeout on 0000:17:00", ["ResetGPU Succeeded"])
    eventually(lambda: cluster.health(node.name).status.faults == [])
    report = cli("report", "-o", "json").json
    assert report["drills"] >= 2 and node.name not in report["observed"]["nodes"]


@pytest.mark.usefixtures("unpaused_afterwards")
def test_pauses_hold_until_whoever_made_them_lifts_them(cluster, pool, cli, user):
    pool.policy()
    node, on_call = pool.node(), user("on-call")
    assert "not in default" in cli("pause", "-n", "default", code=2).err
    cli("pause", "--reason", "driver rollout", on_call)
    cli("pause", "--reason", "power work")
    cli("pause", node.name, on_call)
    eventually(lambda: "power work" in pool.policy_status()["conditions"][0]["message"])
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Paused")
    shown = cli("status").out
    assert "driver rollout (on-call, " in shown and f"Paused: {node.name}" in shown
    assert "First: kubectl gpumend resume" in cli("release", node.name, code=2).err

    assert "fleet is still paused" in cli("resume", node.name, on_call).out
    assert "power work" in cli("resume", on_call, code=1).out
    eventually(lambda: "driver rollout" not in pool.policy_status()["conditions"][0]["message"])
    cluster.reconciled(node.name)
    stays(lambda: not cluster.node(node.name).cordoned, 0.5)
    cli("resume", "--all", on_call)
    cluster.record(node.name, "Succeeded")


@pytest.mark.usefixtures("unpaused_afterwards")
def test_resume_lifts_the_failure_brake(cluster, pool, cli):
    pool.policy(budget={"maxFailuresInARow": 1}, limits={"reboots": 0})
    first, second = pool.add(2)
    pool.strike(first, Symptom.XID_119, Cure.NOTHING)
    cluster.record(first.name, "Quarantined")
    pool.strike(second, Symptom.XID_119, Cure.RESET)
    cluster.record(second.name, "FailureBrake")
    eventually(lambda: "starts no repair" in cli("status").out)
    assert "Lifted the failure brake" in cli("resume").out
    cluster.record(second.name, "Succeeded")


def test_preflight_names_what_would_stop_a_repair(cluster, pool, cli, user):
    pool.policy(mode="Observe")
    viewer = user("viewer")
    node, bare = pool.node(gpus=3), pool.node(agent=False)
    node.machine.gpus[0].not_resettable_because = "this machine type cannot"
    pool.deploy(node, "tight", budget={"minAvailable": 1})
    pool.deploy(node, "loose", budget={"maxUnavailable": 1})
    pool.deploy(node, "clingy", gpus=0, tolerations=[{"operator": "Exists"}])
    alone = {"metadata": {"name": "alone"}, "spec": manifests.pod_spec(nodeName=node.name)}
    cluster.api.create(PODS.within(pool.namespace), alone)

    def found():
        findings = cli("preflight", "-o", "json", viewer, code=1).json["findings"]
        return {(f["reason"], f["message"]) for f in findings if {node.name, bare.name} & set(f["nodes"])}

    expected = {
        ("HealthUnknown", "no agent has run on this node"),
        ("DrainBlocked", f"{pool.namespace}/tight allows no disruption (1 healthy, 1 required)"),
        ("PodWouldReturn", f"{pool.namespace}/Deployment/clingy"),
        ("CannotReset", "this machine type cannot"),
        ("PodHasNoOwner", f"{pool.namespace}/alone"),
    }
    eventually(lambda: found() == expected)
    assert "Not ready for Enforce" in cli("preflight", code=1).out


@pytest.mark.promise(10)
def test_text_from_a_node_stays_text(cluster, pool, cli):
    pool.policy(mode="Observe")
    node = pool.node()
    nasty = "\x1b[2J[bold]x[/bold]\n:smile: \u202e"
    pool.write_fault(node, message=nasty, process=nasty, evidence=[nasty])
    for command in ("explain", "report"):
        coloured = cli(command, node.name, FORCE_COLOR="1", TERM="xterm").out
        assert "\\x1b[2J[bold]x[/bold] :smile: \\u202e" in coloured and "\x1b[2J" not in coloured
    assert "\x1b[1;31m" in cli("explain", node.name, FORCE_COLOR="1", TERM="xterm").out
    assert "31m" not in cli("explain", node.name, FORCE_COLOR="1", TERM="xterm", NO_COLOR="1").out
    assert "\x1b" not in cli("explain", node.name).out


def test_each_way_of_not_getting_through_is_one_line(cluster, pool, cli, tmp_path):
    node = pool.node()
    for words, expected in (
        (("status", "--kubeconfig", str(tmp_path / "none")), "no cluster to talk to"),
        (("status", "--context", "other"), "no cluster to talk to"),
        (("status", "--token", "wrong"), "does not accept these credentials"),
        (("status", "--as", "nobody"), "nobody may not list gpuremediationpolicies. The ClusterRole gpumend-viewer"),
        (("explain", node.name + "x"), f"Did you mean {node.name}?"),
        (("explain", "a,b=c"), "there is no GPU node a,b=c"),
        (("drill", "cpu-1"), "has no GPUs"),
        (("repair", node.name), "no GpuRemediationPolicy selects"),
    ):
        done = cli(*words, code=2)
        assert (done.out, done.err.count("\n")) == ("", 1) and expected in done.err


def test_status_still_prints_when_part_of_it_is_forbidden(cluster, pool, cli):
    pool.policy()
    cluster.kubectl("create", "clusterrole", "crds-only", "--verb=list", "--resource=*.gpumend.dev")
    cluster.kubectl("create", "clusterrolebinding", "crds-only", "--clusterrole=crds-only", "--user=crds-only")
    eventually(lambda: cluster.kubectl("auth", "can-i", "list", "gpuhealths", "--as=crds-only").returncode == 0)
    shown = cli("status", "--as=crds-only").out
    assert pool.name in shown and "may not list nodes" in shown and "No operator" not in shown


def test_watch_prints_again_when_something_changes_and_flags_may_come_first(cluster, pool):
    pool.policy()
    node = pool.node()
    command = [sys.executable, "-m", "gpumend", "-o", "json", "--context=gpumend-sandbox", "status", "--watch"]
    with subprocess.Popen(command, env=cluster.plane.environment, stdout=subprocess.PIPE, text=True) as watch:

        def document():
            return json.loads("".join(iter(lambda: watch.stdout.readline() or pytest.fail("it ended"), "}\n")) + "}")

        try:
            assert node.name not in document()["pausedNodes"]
            cluster.kubectl("annotate", "node", node.name, f"{keys.PAUSED}=by hand")
            eventually(lambda: node.name in document()["pausedNodes"])
        finally:
            watch.terminate()


def test_watch_redraws_a_terminal_within_its_height_and_ends_quietly(cluster, pool):
    pool.policy()
    ours, theirs = pty.openpty()
    environment = {**cluster.plane.environment, "TERM": "xterm", "LINES": "4", "COLUMNS": "80"}
    command, seen = [sys.executable, "-m", "gpumend", "status", "-w"], b""
    with subprocess.Popen(command, env=environment, stdout=theirs, stderr=subprocess.PIPE) as watch:
        os.close(theirs)
        try:
            while b"do not fit" not in seen:
                seen += os.read(ours, 4096)
        finally:
            watch.send_signal(signal.SIGINT)
        assert (watch.stderr.read(), watch.wait()) == (b"", 130)
    os.close(ours)
    assert seen.startswith(b"\x1b[2J") and seen.count(b"\n") <= 3


def test_completion_for_kubectl(cluster, pool):
    node = pool.node()

    def offered(*words):
        command = [sys.executable, "-c", "from gpumend.cli.main import complete; complete()", *words]
        return subprocess.run(command, env=cluster.plane.environment, capture_output=True, text=True).stdout.split()

    assert offered("ex") == ["explain", ":4"]
    assert offered("explain", pool.name + "-") == [node.name, ":4"]
    assert offered("repair", node.name, "--step", "Reb") == ["RebootNode", ":4"]
