"""What `report` and `preflight` say that Enforce would have done, and what became of each case."""

import pytest

from gpumend.api.pods import PodFacts
from gpumend.api.policy import Selector
from gpumend.cli.views import observed, preflight
from gpumend.kube.resources import JOBS
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cli.made_fleet import NOW, MadeFleet, ago, fault, step
from tests.cluster import eventually
from tests.jobs.training import Training

XID, POLLED = fault(10), fault(10, xid=None)
STUCK = fault(10, xid=None, kind="StuckUtilization")
EVICTED = {"evictedPods": [{"namespace": "team", "name": "p", "uid": "u", "gpus": 2, "state": "WouldEvict"}]}


def seen(found, aftermath=None, **node):
    return MadeFleet(mode="Observe").node("a", **node).observed("a", 10, found, aftermath=aftermath, **EVICTED)


NODES = {
    "a reading that came right": (seen(POLLED), "Recovered"),
    "it passed its checks in Enforce": (
        seen(XID).record("a", 5, 5, faults=[XID], phase="Cancelled", reason="PassedChecks", cordonedAt=None),
        "Recovered",
    ),
    "still there": (seen(XID, faults=[XID]), "Ongoing"),
    "it got worse": (seen(XID, faults=[fault(5)]), "Ongoing"),
    "a person rebooted it": (seen(XID, boot="next"), "NotRecovered"),
    "it was repaired": (seen(POLLED).record("a", 5, 4, faults=[POLLED], steps=[step("ResetGPU", 5)]), "NotRecovered"),
    "it came back": (seen(POLLED, faults=[fault(2, xid=None)]), "NotRecovered"),
    "a reboot may have come first": (seen(POLLED, boot="next"), "Unknown"),
    "it went before the reboot": (seen(POLLED, {"endedAt": ago(9), "rebooted": False}, boot="next"), "Recovered"),
    "it went with the reboot": (seen(POLLED, {"endedAt": ago(9), "rebooted": True}, boot="next"), "NotRecovered"),
    "it went before a planned reset": (
        seen(POLLED, {"endedAt": ago(9), "rebooted": False}).planned("a", 5, 4, steps=[step("ResetGPU", 5)]),
        "Recovered",
    ),
    "a planned reset may have": (seen(POLLED).planned("a", 5, 4, steps=[step("ResetGPU", 5)]), "Unknown"),
    "a person dismissed it": (seen(XID).record("a", 5, 5, faults=[XID], answered=True, cordonedAt=None), "Unknown"),
    "an Xid never goes by itself": (seen(XID), "Unknown"),
    "its check is off": (seen(POLLED, checks=[{"name": "nvml", "state": "Off"}]), "Unknown"),
    "its agent is silent": (seen(POLLED, agent=None), "Unknown"),
    "its GpuHealth was made anew": (seen(POLLED, age=3), "Unknown"),
    "someone took a signal off": (seen(POLLED | {"source": "NodeSignal", "lastSeen": ago(3)}), "Unknown"),
    "a stuck pod is gone": (seen(STUCK), "Unknown"),
    "the node is gone": (MadeFleet().observed("left", 10, POLLED), "Unknown"),
}


@pytest.mark.parametrize(("made", "result"), NODES.values(), ids=NODES)
def test_what_became_of_a_node(made, result):
    assert [each.result for each in made.report().observed.actions] == [result]


def test_a_stuck_pod_has_recovered_if_it_still_runs_and_a_drill_or_a_mere_check_is_no_action():
    (action,) = seen(STUCK).report(unbroken_pods={"u"}).observed.actions
    assert (action.result, action.gpus) == ("Recovered", 2)
    quiet = seen(fault(10, source="Drill")).observed("a", 9, XID, rung=None).report().observed
    assert (quiet.actions, quiet.quiet_pools, quiet.first_steps) == ([], ["train"], {"CheckGPUs": 1})


def test_each_pool_has_its_own_rate_and_what_is_unknown_widens_it():
    made = seen(POLLED)
    for number, ending in enumerate(("Recovered", "PodsEnded", "Unknown", "FromANewerRelease", "Restarted")):
        made.hang({"a": 8}, 9, 7, f"j{number}", ending=ending, wouldRestart={"at": ago(8), "policy": "train"})
    server = {"server": {"kind": "vLLM", "port": 1, "since": ago(3)}, "wouldRestart": {"at": ago(2), "policy": "serve"}}
    made.hang({"a": 1}, 3, name="llm", **server).hang({"a": 1}, 5, 4, "too-short", ending="Recovered")
    made.hang({"a": 1}, 5, 4, "old", gpusByNode=None, mode="Observe")
    found = made.report()
    assert [tuple(pool.wire().values()) for pool in found.observed.pools] == [
        ("serve", "Server", 1, 0, 0, 1, 0, 0, 0),
        ("train", "Job", 5, 1, 2, 0, 2, 20, 60),
        ("train", "Node", 1, 1, 0, 0, 0, 100, 100),
    ]
    assert "It is not known what Enforce would have done for 1 job incident" in found.warnings[0]
    assert list(observed.false_alarms(found.observed.actions)) == [
        (
            "policy train: 1 of 5 job restarts, and 2 unknown; team/Job/j0 went on up to 1h after the restart was due",
            set(),
        ),
        ("policy train: 1 of 1 node repair", {"a"}),
    ]
    assert [each.name for each in made.report(since=4).observed.actions] == ["team/Job/llm"]


def test_a_job_whose_stall_is_reported_again_had_not_recovered():
    made = (
        MadeFleet().node("a").hang({"a": 8}, 9, 7, ending="Recovered", wouldRestart={"at": ago(8), "policy": "train"})
    )
    assert made.hang({"a": 8}, 5, 4).report().observed.actions[0].result == "Recovered"
    assert made.hang({"a": 8}, 9, 6, startedAt=ago(6.9)).report().observed.actions[0].result == "Unknown"


def findings(made, reason):
    return [each.message for each in preflight.judge(made.state(), []).findings if each.reason == reason]


def test_preflight_finds_a_shadowed_policy_and_a_misspelt_code():
    made = MadeFleet().node("a").node("b").node("c", "serve")
    made.pool("fallback", nodeSelector={}, priority=-1)
    made.node("d", pool=None)
    made.pool("prove", nodeSelector={"matchLabels": {"pool": "serve"}}, priority=9)
    rules = [
        {"match": {"codes": [code], **more}}
        for code, more in (("portdown", {}), ("port-slow", {}), ("own", {"sources": ["mine"]}))
    ]
    made.pool("zz-dup", nodeSelector={"matchLabels": {"pool": "train"}}, rules=rules)
    assert findings(made, "PolicyShadowed") == [
        "policy serve loses all of its 1 node to prove",
        "policy zz-dup loses all of its 2 nodes to train",
    ]
    (warning,) = findings(made, "RuleIgnored")
    assert "rules[0]" in warning and warning.endswith("Did you mean port-down?")
    made.pool("zz-dup", nodeSelector={})
    assert "policy zz-dup loses 2 of its 4 nodes to train" in findings(made, "PolicyShadowed")


@pytest.mark.parametrize(
    ("meta", "pods", "reasons"),
    [
        ({"annotations": {"gpumend.dev/stuck-after": "never"}}, 1, {"WaitsForOwner"}),
        ({"labels": {"notebook-name": "lab"}}, 1, {"WaitsForOwner"}),
        ({"annotations": {"gpumend.dev/stuck-after": "never"}}, 4, {"DrainBlocked"}),
        ({}, 1, {"DrainBlocked"}),
    ],
)
def test_the_budget_that_a_notebook_is_advised_to_have_is_no_blocker(meta, pods, reasons):
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "lab", "uid": "o", "controller": True}
    usual = {
        "namespace": "team",
        "name": "lab-0",
        "uid": "u",
        "creationTimestamp": NOW.isoformat(),
        "ownerReferences": [owner],
    }
    body = {"metadata": usual | meta, "spec": {"nodeName": "a", "containers": [{}]}, "status": {"phase": "Running"}}
    budget = {"metadata": {"name": "lab"}, "status": {"expectedPods": pods}}
    found = preflight.pod_findings(
        MadeFleet().node("a").state(), body, PodFacts.of(body), [(budget, Selector())], set()
    )
    assert {reason for reason, _ in found} == reasons


def test_observe_tells_a_job_that_recovers_from_one_that_is_deleted(cluster, pool, cli):
    def results():
        actions = cli("report", "--since=1w", "-o", "json").json["observed"]["actions"]
        return sorted((each["target"], each["result"]) for each in actions if each["pool"] == pool.name)

    def due():
        return sum(bool(each.status.would_restart) for each in job.incidents())

    pool.policy(mode="Observe", timers={"stuckAfter": "1s"})
    job, alone = Training(pool, 2), pool.node()
    pool.deploy(alone, "spins")
    job.hang(job.nodes[0])
    pool.strike(alone, Symptom.SPIN, Cure.EVICTION)
    cluster.record(alone.name, "Observed")
    eventually(due)
    for node in (*job.nodes, alone):
        cluster.call(node.machine.treat, Cure.EVICTION)
    cluster.call(job.nodes[0].machine.resume_rank, 0)
    eventually(lambda: results() == [("Job", "Recovered"), ("Node", "Recovered")])
    job.hang(job.nodes[0])
    eventually(lambda: due() == 2)
    cluster.kubectl("delete", "-n", pool.namespace, JOBS.plural, "train", "--wait=false")
    eventually(lambda: results() == [("Job", "NotRecovered"), ("Job", "Recovered"), ("Node", "Recovered")])
    warned = cli("preflight", "-o", "json", code=None).json["findings"]
    assert any(f["reason"] == "FalseAlarms" and f"{pool.name}: 1 of 2 job restarts" in f["message"] for f in warned)
