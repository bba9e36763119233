"""`maintain`, and what the other commands make of planned work."""

import pytest

from gpumend.api import keys
from gpumend.kube.resources import MAINTENANCES, NODES, PODS, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.load import LoadTrouble
from tests.cli.test_commands import row
from tests.cli.test_whole_node import page
from tests.cluster import assert_nothing_left, did, eventually


@pytest.fixture(autouse=True)
def no_work_left(cluster):
    yield
    for name in cluster.api.names(MAINTENANCES):
        cluster.api.delete(MAINTENANCES, name)


def test_a_rolling_reboot_is_tried_dry_followed_and_cancelled_around_a_job(cluster, pool, cli, user):
    pool.policy()
    busy, idle = pool.add(2)
    job, spec = "job", manifests.pod_spec(1, nodeName=busy.name)
    cluster.api.create(PODS.within(pool.namespace), {"metadata": {"name": job}, "spec": spec})
    pool.wait_until_mapped(busy, job)
    pool.deploy(busy, "web", gpus=0)
    on_call, ours = user("on-call"), pool.namespace
    words = ("maintain", "-l", f"pool={pool.name}", "--step", "RebootNode", "--reason", "new kernel")

    plan = cli(*words, "--dry-run", "-o", "json", user("viewer")).json["plan"]
    assert plan["atOnce"] == 1 and plan["nodes"] == [
        {"node": idle.name, "startsNow": True, "jobs": [], "evicted": []},
        {
            "node": busy.name,
            "startsNow": False,
            "jobs": [f"{ours}/Pod/job"],
            "evicted": [f"{ours}/Deployment/web"],
        },
    ]
    assert f"evicts after 0s: {ours}/Pod/job" in page(cli, *words, "--dry-run", "--deadline=0")
    assert "No GPU job is evicted" in cli(*words, on_call, stdin="n\n", code=2).err
    assert "gpumend-on-call" in cli(*words, "-y", user("viewer"), code=2).err
    assert f"maintain {busy.name} --step ResetGPU" in cli("repair", busy.name, stdin="n\n", code=2).err
    assert "maintain" not in cli("repair", idle.name, stdin="n\n", code=2).err
    assert not cluster.api.names(MAINTENANCES)

    name = cli(*words, "-o", "json", on_call, stdin="y\n").json["maintenance"]
    cluster.record(busy.name, "JobsFinishing")
    eventually(lambda: "1/2" in page(cli, "maintain", "--progress", name))
    assert "is unfinished, and also covers" in cli(*words, "--dry-run").out
    assert "already" in cli(*words, "--name", name, "-y", code=2).err
    assert "goes on without you" in cli("maintain", "--progress", name, "--wait", "--timeout=0", code=2).err
    status = cli("status", "-o", "json", user("viewer")).json
    waits = row(status, busy)
    assert (waits["state"], waits["work"]) == ("InMaintenance", "Maintenance: RebootNode (new kernel)")
    assert "fault" not in waits and status["totals"]["inMaintenance"] == 1
    assert [(each["name"], each["done"]) for each in status["maintenances"]] == [(name, [idle.name])]
    assert "In maintenance (1)" in page(cli, "status")

    assert f"{busy.name} will return" in cli("maintain", "--cancel", name, on_call, stdin="y\n").err
    cluster.record(busy.name, "Cancelled")
    assert (pool.running(busy, "job"), len(did(busy, "reboot")), len(did(idle, "reboot"))) == ([job], 0, 1)
    story = cli("explain", idle.name, "-o", "json").json
    assert (story["earlierRepairs"], len(story["earlierPlannedWork"]), story["timeline"]) == ([], 1, [])
    assert cli("report", idle.name, "-o", "json").json["episodes"] == []


def test_named_nodes_are_held_together_approved_and_released(cluster, pool, cli, user):
    pool.policy(mode="Approve")
    nodes = first, second = pool.add(2)
    pool.deploy(first, "web", gpus=0)
    ours, work = f"--selector=pool={pool.name}", f"--progress={pool.name}"
    asked = cli("maintain", first.name, second.name, "--step=Hold", "--reason=fans", "--name", pool.name, "-y").out
    assert "is in mode Approve" in asked
    for node in nodes:
        cluster.record(node.name, "Approval")
    assert "needs approval" in cli("maintain", work, "--wait", code=1).out

    done = cli("approve", ours, "--wait", user("approver"), stdin="y\n")
    assert f"Hold (fans) on {first.name}. It evicts {pool.namespace}/Deployment/web." in done.err
    eventually(lambda: "drained and held" in cli("maintain", work, "--wait", code=None).out)
    story = page(cli, "explain", first.name)
    assert f"{first.name} is in maintenance." in story and "(fans)" in story and f"release {first.name}" in story
    assert "is in planned work" in cli("repair", first.name, "-y", code=2).err

    assert f"{first.name} is in service" in cli("release", first.name, user("on-call")).out
    assert f"{second.name} is in service" in cli("release", ours, "-y").out
    assert "Succeeded, 2/2" in cli("maintain", work, "--wait").out
    assert_nothing_left(cluster, first)


def test_a_test_shows_each_gpus_result_and_a_failure_is_a_quarantine(cluster, pool, cli):
    pool.policy()
    well, broken = pool.add(2)
    cluster.call(broken.machine.spoil_load, 1, LoadTrouble.MISCALCULATES)
    words = ("maintain", well.name, broken.name, "--step=Test", "--test-for=7", "--max-unavailable=100%")
    progress = cli(*words, "-y", "--wait", "-o", "json", code=1).json["progress"]
    assert (progress["done"], [each["node"] for each in progress["failed"]]) == ([well.name], [broken.name])
    assert [test.reason for test in did(well, "load-test")] == ["7s"]
    cluster.record(broken.name, "Quarantined")
    assert row(cli("status", "-o", "json").json, broken)["state"] == "NeedsPerson"
    story = page(cli, "explain", broken.name)
    assert "Last load test 0000:07:00 Passed" in story and "0000:17:00 WrongResult" in story and "s ago" in story


def test_status_shows_a_new_node_that_is_gated(cluster, pool, cli):
    pool.policy(newNodes={"taint": "example.com/untested"})
    node = pool.node(agent=False)
    cluster.api.patch(NODES, node.name, {"spec": {"taints": [{"key": "example.com/untested", "effect": "NoSchedule"}]}})
    cluster.record(node.name, "NewNode")
    status = cli("status", "-o", "json").json
    assert (row(status, node)["state"], status["totals"]["new"]) == ("NewNode", 1)
    assert "New, and not yet admitted (1)" in page(cli, "status")
    assert f"{node.name} is in service" in cli("release", node.name, "--force", "-y").out
    assert not cluster.node(node.name).has_taint("example.com/untested")


def test_what_cannot_be_asked_for_is_refused_and_creates_nothing(cluster, pool, cli):
    node = pool.node(agent=False)
    hold = (node.name, "--step=Hold", "-y")
    for words, why in (
        (hold, "no GpuRemediationPolicy selects"),
        (("-l", f"pool={pool.name}", *hold[1:]), "no GpuRemediationPolicy selects"),
        (("-l", "pool=typo", *hold[1:]), "matches no GPU node"),
        (("-l", "", *hold[1:]), "cannot read"),
        ((*hold, node.name + "x"), f"Did you mean {node.name}?"),
        ((*hold, ""), "name is empty"),
        (hold[1:], "either nodes or --selector"),
        ((node.name,), "say what to do"),
        ((*hold, "--deadline=tomorrow"), "not a duration"),
        ((*hold, "--max-unavailable=0"), "a count from 1"),
        ((*hold, "--test-for=1m"), "only for --step Test"),
        ((node.name, "--step=Test", "--test-for=2h"), "at most 1h"),
        ((*hold, "--name=Fans"), "lower-case"),
        (("--cancel=typo",), "there is no GpuMaintenance typo"),
        (("--cancel=a", "--dry-run"), "only the name"),
    ):
        assert why in cli("maintain", *words, code=2, COLUMNS="200").err
    assert not cluster.api.names(MAINTENANCES) and cluster.api.get(POLICIES, pool.name) is None


def test_a_release_says_so_when_a_hold_waits_for_the_node(cluster, pool, cli):
    pool.policy()
    node = pool.node()
    cli("repair", node.name, "--step=Quarantine", "-y")
    cluster.record(node.name, "Quarantined")
    hold = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": "rma"}}
    cluster.api.create(MAINTENANCES, {**hold, "spec": {"step": "Hold", "nodes": [node.name], "maxUnavailable": 0}})
    shown = cli("release", node.name).out
    assert "in service" not in shown and "GpuMaintenance rma" in shown and "maintain --cancel rma" in shown


def test_the_hold_that_explain_suggests_empties_a_quarantined_node(cluster, pool, cli):
    pool.policy()
    node = pool.node()
    (web,) = pool.deploy(node, "web", gpus=0)
    cli("repair", node.name, "--step=Quarantine", "-y")
    cluster.record(node.name, "Quarantined")
    story = page(cli, "explain", node.name)
    assert web in story and f"maintain {node.name} --step Hold" in story
    assert "drained and held" in cli("maintain", node.name, "--step=Hold", "-y", "--wait", "--timeout=1m").out
    assert not pool.running(node) and "--step Hold" not in page(cli, "explain", node.name)
    assert f"{node.name} is in service" in cli("release", node.name).out


def test_a_fault_that_was_forced_back_into_service_is_still_shown(cluster, pool, cli):
    pool.policy(rules=[{"steps": ["Quarantine"]}])
    node = pool.node()
    pool.write_fault(node, xid=119)
    cluster.record(node.name, "Quarantined")
    cli("release", node.name, "--force", "-y")
    for shown in (page(cli, "explain", node.name), page(cli, "status")):
        assert "GspTimeout (Xid 119)" in shown and "sandbox-admin" in shown and "is healthy" not in shown


def test_a_roll_says_that_it_would_wait_for_a_server_and_is_given_a_deadline_later(cluster, pool, cli, user):
    pool.policy()
    node = pool.node()
    pool.deploy(node, "bare")
    pool.deploy(node, "guarded", budget={"maxUnavailable": 1})
    bare, guarded = (f"{pool.namespace}/Deployment/{name}" for name in ("bare", "guarded"))
    words, on_call = ("maintain", node.name, "--step", "RebootNode"), user("on-call")

    found = {each["reason"]: each for each in cli("preflight", "-o", "json", code=None).json["findings"]}
    assert bare in str(found["NoDisruptionBudget"]) and guarded not in str(found["NoDisruptionBudget"])
    dry = page(cli, *words, "--dry-run")
    assert f"would wait for ever for {bare}, {guarded}" in dry and f"No disruption budget protects {bare}." in dry
    assert "for ever" not in page(cli, *words, "--dry-run", "--deadline=10m")
    asked = cli(*words, "--name", pool.name, on_call, stdin="y\n")
    assert "A server never finishes" in asked.err

    waits = cluster.record(node.name, "JobsFinishing").status.waiting
    assert f"maintain --change {pool.name} --deadline" in waits.message and waits.needs_person
    change = ("maintain", "--change", pool.name)
    assert "--deadline" in cli(*change, code=2).err
    assert "No disruption budget" in page(cli, *change, "--deadline=0", "--dry-run")
    assert "deadline" not in cluster.api.get(MAINTENANCES, pool.name)["spec"]
    cli(*change, "--deadline=1h", "-y", on_call)
    cli(*change, "--deadline=never", "-y", on_call)
    assert "deadline" not in cluster.api.get(MAINTENANCES, pool.name)["spec"]
    assert bare in cli(*change, "--deadline=0", on_call, stdin="y\n").err
    cluster.record(node.name, "Succeeded")
    assert len(did(node, "reboot")) == 1
