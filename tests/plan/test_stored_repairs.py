"""A repair that an earlier release left half done goes on from where it was."""

import json
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from gpumend.api import keys
from gpumend.kube.resources import MAINTENANCES, NODES, REMEDIATIONS
from tests.plan.helpers import cordoned, ran
from tests.plan.test_planned import fleet
from tests.plan.world import GPUS

STORED = [
    (f"{path.stem}-{body['metadata']['name']}-{body['status']['phase']}", body)
    for path in sorted((Path(__file__).parents[1] / "data" / "stored").glob("*.yaml"))
    for body in yaml.safe_load(path.read_text())["objects"]
    if body["kind"] == "GpuRemediation" and "cordonedAt" in body["status"]
]
OPEN = {name: body for name, body in STORED if body["status"]["phase"] not in ("Succeeded", "Cancelled")}


def world_with(body):
    """The record on a node that it holds, and whose GPUs have since become well."""
    world, status, spec = fleet(2), body["status"], body["spec"] | {"nodeName": "n0"}
    world.now = datetime.fromisoformat(status["waiting"]["since"])
    world.boxes["n0"].boot = status["bootID"]
    if work := spec.get("planned"):
        world.maintain(work["step"], work["maintenance"], nodes=["n0"])
        uid = world.store[MAINTENANCES][work["maintenance"]]["metadata"]["uid"]
        spec["planned"] = work | {"maintenanceUID": uid}
    hold = {keys.HOLD: json.dumps({"remediation": "stored"})}
    node = {"metadata": {"annotations": hold}, "spec": {"unschedulable": True}}
    world.patch(NODES, "n0", node | {"status": {"nodeInfo": {"bootID": status["bootID"]}}})
    world.report("n0")
    world.create(REMEDIATIONS, "stored", {"spec": spec, "status": status | {"baseline": {"gpus": [{"pci": GPUS[0]}]}}})
    world.restart_operator()
    return world


def test_each_release_has_left_some():
    assert {name.split("-")[0] for name in OPEN} >= {"0.1.0", "0.2.0", "0.3.0"}


@pytest.mark.parametrize("body", OPEN.values(), ids=OPEN)
def test_it_keeps_its_history_and_ends_as_it_would_have(body):
    world, before = world_with(body), body["status"]
    world.calm_down()
    assert cordoned(world)
    world.run(90, 45)
    after, step = world.store[REMEDIATIONS]["stored"]["status"], body["spec"].get("planned", {}).get("step")
    assert [fault["id"] for fault in after.get("faults", [])] == [fault["id"] for fault in before.get("faults", [])]
    done = [each for each in before.get("steps", []) if each["outcome"] != "Running"]
    assert all(each.items() <= kept.items() for each, kept in zip(done, after.get("steps", []), strict=False))
    assert len(after.get("steps", [])) >= len(before.get("steps", []))
    still_to_do = step in ("RebootNode", "ResetGPU") and not before.get("steps")
    assert ran(world) == ([step] if still_to_do else []), "no step runs twice"
    assert after.get("reason") != "Unreadable" and "waitForRecovery" not in after
    stays = before["phase"] == "Quarantined" or step == "Hold"
    assert cordoned(world) == stays and (after["phase"] == before["phase"]) == stays
