"""An object that cannot be read stays that object's problem."""

from datetime import UTC, datetime

from gpumend.api import keys
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.resources import NODES, POLICIES, REMEDIATIONS


def body(name, version="1", **parts):
    meta = {"name": name, "uid": name, "resourceVersion": version, "generation": 1}
    return {"metadata": {**meta, "creationTimestamp": "2026-01-01T00:00:00Z"}, **parts}


def test_odd_objects_leave_the_rest_of_the_fleet_in_order():
    fleet, gpus = Fleet("gpumend", lambda *_: None), {"capacity": {"nvidia.com/gpu": "8"}}
    selector = {"matchExpressions": [{"key": "k", "operator": "FromANewerRelease"}]}
    fleet.put(POLICIES, "odd", body("odd", spec={"nodeSelector": selector, "priority": 9}))
    fleet.put(POLICIES, "plain", body("plain", spec={}))
    fleet.put(NODES, "odd", body("odd", status={**gpus, "conditions": [{"status": "True"}]}))
    fleet.put(NODES, "plain", body("plain", status=gpus))
    fleet.put(REMEDIATIONS, "odd", body("odd", spec={"nodeName": "other"}, status={"admittedAt": "soon"}))
    held = body("other", status=gpus)
    held["metadata"]["annotations"] = {keys.HOLD: '{"remediation": "odd"}'}
    fleet.put(NODES, "other", held)
    fleet.recount(datetime.now(UTC))

    assert fleet.policies["odd"].problem
    assert fleet.policy_of == {"plain": "plain", "other": "plain"}
    assert set(fleet.unreadable) == {("nodes", "odd")}
    assert [record.unreadable for record in fleet.records_of("other")] == [True]
    assert fleet.ledger.claims["other"].held


def test_a_resource_version_need_not_be_a_number():
    fleet = Fleet("gpumend", lambda *_: None)
    fleet.put(NODES, "n", body("n", "b"))
    fleet.put(NODES, "n", body("n", "a", spec={"unschedulable": True}))
    assert fleet.nodes["n"].cordoned
