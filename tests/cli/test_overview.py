"""Of a large fleet, a command reads only the nodes that it is about."""

import json
from datetime import UTC, datetime

from gpumend.api import keys
from gpumend.api.overview import ANNOTATION, read_overview
from gpumend.cli.reads import cluster as reads
from gpumend.kube.resources import LEASES
from gpumend.plan.overview import MOST_NAMED, Tally
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import eventually


def test_status_says_the_same_as_when_it_reads_every_node(cluster, pool, cli, user, monkeypatch):
    pool.policy(limits={"reboots": 0})
    healthy, repaired, quarantined, paused = pool.add(4)
    (without_agent,) = pool.add(agent=False)
    pool.strike(repaired, Symptom.XID_119, Cure.RESET)
    cluster.record(repaired.name, "Succeeded")
    pool.strike(quarantined, Symptom.XID_119, Cure.NOTHING)
    cluster.record(quarantined.name, "Quarantined")
    cli("pause", paused.name)
    ours, viewer = {node.name for node in (healthy, repaired, quarantined, paused, without_agent)}, user("viewer")

    def named():
        overview = read_overview(cluster.api.get(LEASES.within("gpumend"), keys.LEADER_LEASE))
        return overview and ours & set(overview.others)

    def status(large_from):
        monkeypatch.setattr(reads, "LARGE_FLEET", large_from)
        return cli("status", "-o", "json", viewer).json | {"time": None}

    eventually(lambda: named() == ours - {healthy.name, repaired.name})
    found = eventually(lambda: (short := status(1)) == status(10**6) and short)
    assert found["totals"]["healthy"] >= 3 and found["totals"]["repairedLastDay"] >= 1
    assert paused.name in found["pausedNodes"]
    assert {quarantined.name, without_agent.name} <= {each["node"] for each in found["nodes"]}


def test_planned_work_has_the_same_plan_as_when_every_node_is_read(cluster, pool, cli, monkeypatch):
    pool.policy()
    first, second = (node.name for node in pool.add(2, labels={"shelf": "one"}))
    pool.add(2, labels={"shelf": "one", "spare": "yes"})
    eventually(lambda: pool.policy_status().get("nodes") == 4)

    def plan(large_from, *words):
        monkeypatch.setattr(reads, "LARGE_FLEET", large_from)
        return cli("maintain", *words, "--step=RebootNode", "--max-unavailable=50%", "--dry-run", code=None)

    for words in ([first, second], ["-l", "shelf in (one,),!spare,shelf"]):
        eventually(lambda words=words: plan(1, *words) == plan(10**6, *words))
        assert "RebootNode on 2 nodes, all at once." in plan(1, *words).out
    for words in ([first, f"{second}x"], ["-l", "no=such"]):
        assert plan(1, *words) == plan(10**6, *words) and plan(1, *words).code == 2


def test_an_overview_that_an_earlier_leader_left_is_not_believed():
    def lease(text):
        return {"metadata": {"annotations": {ANNOTATION: text}}, "spec": {"renewTime": "now"}}

    overview = {"healthy": {"nodes": 3}, "others": []}
    assert read_overview(lease(json.dumps(overview | {"renewTime": "now"}))).healthy.nodes == 3
    assert read_overview(lease(json.dumps(overview | {"renewTime": "earlier"}))) is None
    assert read_overview(lease("{")) is None


def test_there_is_no_overview_while_the_operator_is_far_behind():
    tally = Tally()
    for number in range(MOST_NAMED):
        tally.changed(f"n{number}")
    assert len(tally.overview(datetime.now(UTC)).others) == MOST_NAMED
    tally.changed("one-more")
    assert tally.overview(datetime.now(UTC)) is None
