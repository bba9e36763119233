"""What the commands show of ports, checks, shared incidents, `expect` and `nodeSignals`. No operator runs here."""

import json
import time

import pytest

from gpumend.kube.resources import JOBS
from gpumend.sandbox import manifests
from tests.cli.incidents import ago

PORT_DOWN = {
    "id": "mlx5_1/LinkError/port-down",
    "kind": "LinkError",
    "code": "port-down",
    "component": "NIC",
    "device": "mlx5_1",
    "severity": "Degraded",
    "remedy": "WaitForRecovery",
    "source": "Probe",
    "check": "rdma",
    "mayBeShared": True,
    "message": "the port is down",
    "firstSeen": ago(minutes=3),
}
PORTS = [
    {"name": "mlx5_0", "pci": "0000:0c:00.0", "state": "Active", "rateGbps": 400, "expected": True},
    {"name": "mlx5_1", "pci": "0000:2a:00.0", "state": "Down", "bestRateGbps": 400, "expected": True}
    | {"linkLayer": "InfiniBand", "counters": {"link_downed": 7, "symbol_error": 0}},
]
MAINTENANCE = {"name": "maintenance", "label": {"key": "example.com/maintenance"}}


@pytest.fixture(scope="module")
def cluster(idle_cluster):
    return idle_cluster


def page(cli, *words, code=0):
    shown = cli(*words, code=code, COLUMNS="80").out
    print(shown)
    assert max(len(line) for line in shown.splitlines() if "kubectl" not in line) <= 80
    return " ".join(shown.split())


def findings(cli, reason):
    found = json.loads(cli("preflight", "-o", "json", code=None).out)["findings"]
    return {each["message"]: each["nodes"] for each in found if each["reason"] == reason}


def test_explain_and_a_ticket_name_the_port_its_address_and_its_counters(fleet, cli):
    fleet.policy()
    checks = [{"name": "rdma", "state": "OK"}, {"name": "slowdown", "state": "Unknown", "message": "it timed out"}]
    fleet.node("cable", faults=[PORT_DOWN], rdmaPorts=PORTS, checks=checks)
    explained, ticket = page(cli, "explain", "cable"), page(cli, "report", "cable")
    for shown in (explained, ticket):
        assert "mlx5_1 port 1 0000:2a:00.0 InfiniBand Down was 400 Gb/s link_downed=7" in shown
        assert "LinkError (port-down) on mlx5_1" in shown and "slowdown Unknown it timed out" in shown
    assert "mlx5_0" not in explained and "mlx5_0" in ticket and "symbol_error=0" in ticket
    assert "kubectl cordon cable" in explained
    assert findings(cli, "WouldCordon") == {"LinkError (port-down): WaitForRecovery; pods may finish first": ["cable"]}
    assert findings(cli, "CheckUnavailable") == {"slowdown: it timed out": ["cable"]}


def test_a_port_that_was_down_before_the_upgrade_is_reported_until_the_advice_is_followed(fleet, cli):
    fleet.policy(mode="Enforce", rules=[{"steps": ["RebootNode"]}])
    fleet.node("old", faults=[PORT_DOWN | {"preexisting": True}], rdmaPorts=PORTS)
    assert "Nothing needs a person" in page(cli, "status")
    page(cli, "explain", "old")
    found = cli("explain", "old", "-o", "json").json["standing"]
    assert (found["state"], found["reason"]) == ("Reported", "PreexistingFault")
    would = {"LinkError (port-down): WaitForRecovery; pods may finish first": ["old"]}
    assert (findings(cli, "PreexistingFault"), findings(cli, "WouldCordon")) == (would, {})

    cli(*found["advice"]["command"].split()[2:], "--yes")
    assert (findings(cli, "PreexistingFault"), findings(cli, "WouldCordon")) == ({}, would)


def test_a_shared_incident_is_one_line_and_a_node_with_a_fault_of_its_own_keeps_its_row(fleet, cli):
    names = [f"leaf-{number}" for number in range(8)]
    incident = {"id": "NIC/LinkError", "since": ago(minutes=3), "nodes": 8, "members": names}
    fleet.policy({"sharedIncidents": [incident | {"message": "8 nodes have the fault NIC/LinkError"}]})
    for name in names:
        fleet.node(name, faults=[PORT_DOWN])
    shown = page(cli, "status")
    assert shown.startswith("A problem that 8 nodes share needs a person.")
    assert shown.count("LinkError") == 1 and "leaf-7" not in shown and "8 can still be given pods" in shown
    assert "leaf-7" in page(cli, "status", "--all") and "8 nodes have the fault" in page(cli, "explain", "leaf-7")

    fleet.node("apart", faults=[PORT_DOWN | {"firstSeen": ago(hours=3)}])
    assert page(cli, "status").startswith("1 node needs a person.")
    assert "8 nodes have the fault" not in page(cli, "explain", "apart")


def test_a_typo_in_expect_is_one_line_and_a_signal_shows_what_it_would_do(fleet, cli):
    names = ["a", "b", "c"]
    message = "3 nodes have fewer than 80 GPUs"
    shortfall = {"resource": "gpus", "expected": 80, "nodes": 3, "members": names, "message": message}
    fleet.policy({"nodes": 3, "shortfalls": [shortfall]}, expect={"gpus": 80}, nodeSignals=[MAINTENANCE])
    for name in names:
        fleet.node(name, {"example.com/maintenance": "soon"} if name == "c" else {})
    assert page(cli, "status").count("fewer than 80") == 1
    assert message in page(cli, "explain", "a") and "nodeSignals" in page(cli, "explain", "c")
    page(cli, "preflight", code=1)
    assert findings(cli, "PoolFallsShort") == {"policy whole: expect.gpus is 80, and these have 1": names}
    assert list(findings(cli, "WouldCordon").values()) == [["c"]]


def test_a_signal_whose_time_is_far_off_or_unreadable_is_shown_and_is_no_fault(fleet, cli):
    key, week = MAINTENANCE["label"]["key"], int(time.time()) + 7 * 86400 + 1800
    fleet.policy(nodeSignals=[MAINTENANCE | {"leadTime": "1d"}])
    for name, value in (("a", week + 86400), ("b", week), ("c", "soon")):
        fleet.node(name, {key: str(value)})
    status, of_a = page(cli, "status"), page(cli, "explain", "a")
    assert "begins to count in 6d on b" in status and "also set on 1 other node" in status
    assert "is ignored on c" in status and "no Unix time" in status
    assert of_a.startswith("a is healthy") and of_a.count("! Signal") == 1 and "in 7d on a" in of_a


def test_preflight_warns_of_a_gpu_job_that_one_eviction_would_end(cluster, fleet, cli):
    fleet.policy()
    fleet.node("any")
    ignores = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]}
    for name, gpus, more in (
        ("fragile", 1, {"backoffLimit": 0}),
        ("no-gpus", 0, {"backoffLimit": 0}),
        ("ignores", 1, {"backoffLimit": 0, "podFailurePolicy": ignores}),
    ):
        spec = {"suspend": True, "template": {"spec": manifests.pod_spec(gpus, restartPolicy="Never")}, **more}
        cluster.api.create(JOBS.within("default"), {"metadata": {"name": name}, "spec": spec})
    assert list(findings(cli, "EvictionEndsJob")) == ["default/Job/fragile"]
