"""What the commands say is what happens."""

import json

import pytest

from gpumend.api.base import find_condition
from gpumend.kube.resources import POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import Cluster, Pool, did, eventually, steps


def test_the_prompt_names_every_gpu_and_pod_that_the_step_will_hit(cluster, pool, cli, user):
    pool.policy(mode="Approve")
    node = pool.node()
    pods = pool.deploy(node, "job", replicas=2)
    cli("repair", node.name, "--yes", user("on-call"))
    cluster.record(node.name, "Approval")
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    eventually(lambda: cluster.records(node.name)[0].status.faults)
    prompt = " ".join(cli("approve", node.name, stdin="y\n").err.split())
    evicted = [pod.name for pod in cluster.record(node.name, "Succeeded").status.evicted_pods]
    assert sorted(evicted) == pods and "every GPU" in prompt and all(pod in prompt for pod in pods)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--xid=13"], ("ApplicationError", "Info", "RestartWorkload")),
        (["--xid=79"], ("Lost", "Critical", "RebootNode")),
        (["--xid=79", "--kind=Hung", "--remedy=ResetGPU"], ("Hung", "Critical", "ResetGPU")),
    ],
)
def test_a_drills_xid_gets_the_catalogs_verdict_unless_flags_say_otherwise(cluster, pool, cli, flags, expected):
    pool.policy(mode="Observe")
    node = pool.node()
    cli("drill", node.name, *flags)
    assert [(f.kind, f.severity, f.remedy) for f in cluster.health(node.name).status.faults] == [expected]


def test_the_repair_that_explain_suggests_in_observe_answers_the_probes_fault_once(cluster, pool, cli):
    def column():
        return {find_condition(record.status.conditions, "NeedsPerson").status for record in cluster.records(node.name)}

    pool.policy(mode="Observe")
    node = pool.node()
    pool.write_fault(node, kind="LinkError", xid=9001)
    cluster.record(node.name, "Observed")
    standing = cli("explain", node.name, "-o", "json").json["standing"]
    assert standing["state"] == "NeedsPerson" and column() == {"True"}

    cli(*standing["advice"]["command"].split()[2:], "--yes", "--wait")
    assert cli("explain", node.name, "-o", "json").json["standing"]["state"] == "Healthy"
    eventually(lambda: column() == {"False"})
    report = cli("report", "-o", "json").json
    assert report["faults"]["LinkError (Xid 9001)"] == 1
    assert node.name not in [each["node"] for each in report["repeatOffenders"]]


def test_preflight_finds_a_selector_that_matches_nothing_and_a_window_that_never_opens(cluster, pool, cli):
    pool.node()
    windows = [{"schedule": "0 3 * * *", "duration": "0s"}]
    pool.policy(nodeSelector={"matchLabels": {"typo": "yes"}}, maintenanceWindows=windows)
    findings = cli("preflight", "-o", "json", code=1).json["findings"]
    assert {"SelectsNoNode", "WindowNeverOpen"} <= {f["reason"] for f in findings if pool.name in f["message"]}


def test_a_rule_that_hides_another_is_a_warning_until_it_is_mended(cluster, pool, cli):
    links = {"name": "links", "match": {"kinds": ["LinkError"]}, "steps": ["ResetGPU"]}
    ports = {"match": {"components": ["NIC"], "codes": ["port-down"]}, "steps": ["RebootNode"]}
    pool.node()
    pool.policy(rules=[links, ports])
    assert {each["type"]: each["status"] for each in pool.policy_status()["conditions"]} == {
        "Ready": "True",
        "RulesApply": "False",
    }
    assert "rules[0] (links) hides rules[1]" in cluster.kubectl("describe", "gpupolicy", pool.name).stdout
    findings = [f for f in cli("preflight", "-o", "json", code=None).json["findings"] if pool.name in f["message"]]
    assert [f["level"] for f in findings if f["reason"] == "RuleIgnored"] == ["Warning"] * 2
    links["match"]["components"] = ["GPU"]
    pool.policy(rules=[links, ports])
    assert [each["type"] for each in pool.policy_status()["conditions"]] == ["Ready"]


def test_a_right_that_the_chart_did_not_give_is_a_blocker_and_does_not_get_the_hardware_blamed():
    with Cluster({"operator": {"permissions": {}}}) as cluster:
        cluster.start_operator()
        pool = Pool(cluster)
        job = {"template": {"spec": manifests.pod_spec()}}
        pool.policy(checks={"job": job}, networkTest={"job": job}, drain={"onTimeout": "DeletePods"})
        node = pool.node()
        eventually(lambda: cluster.api.get(POLICIES, pool.name)["status"].get("missingPermissions"), 20)
        (blocker,) = json.loads(cluster.gpumend("preflight", "-o", "json").stdout)["findings"][:1]
        assert blocker["reason"] == "MissingPermission"
        assert "checkJobs" in blocker["message"] and "deletePods" in blocker["message"]
        plan = cluster.gpumend("maintain", node.name, pool.node().name, "--step", "NetworkTest", "--dry-run")
        assert "operator.permissions.checkJobs" in plan.stdout

        assert cluster.gpumend("drill", node.name, "--yes").returncode == 0
        record = cluster.record(node.name, "WriteRefused")
        assert "check Job" in record.status.waiting.message and record.status.waiting.needs_person
        assert steps(record) == ["ResetGPU Running"] and did(node, "reboot") == []
