"""What any release has stored opens whole in this one."""

import json
from pathlib import Path

import pytest
import yaml

from gpumend.api import keys
from gpumend.api.crds import ALL_DEFINITIONS
from gpumend.api.hold import read_held_gpu, read_hold
from gpumend.kube.resources import CRDS, Collection

RELEASES = sorted((Path(__file__).parents[1] / "data" / "stored").glob("*.yaml"))


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def with_true_values(content):
    """0.2.0 kept WaitForRecovery out of a record's steps and remedies, and said in another field where it belongs."""
    status = content["status"]
    if not (wait := status.get("waitForRecovery")):
        return content
    true = {
        "plan": ["WaitForRecovery"] * wait["plan"] + status.get("plan", []),
        "faults": [
            each | {"remedy": "WaitForRecovery"} if each["id"] in wait["faults"] else each for each in status["faults"]
        ],
    }
    return content | {"status": status | true | ({"rung": "WaitForRecovery"} if wait["rung"] else {})}


@pytest.fixture(scope="module")
def schemas(cluster):
    """The CRDs again in a group of their own, where no operator acts on the objects."""
    for definition in ALL_DEFINITIONS:
        spec = {**cluster.api.get(CRDS, f"{definition.plural}.{keys.GROUP}")["spec"], "group": "stored.test"}
        spec["scope"] = "Cluster"
        spec["names"] = {"kind": spec["names"]["kind"] + "Copy", "plural": definition.plural + "copy"}
        cluster.api.create(CRDS, {"metadata": {"name": f"{definition.plural}copy.stored.test"}, "spec": spec})
    assert cluster.kubectl("wait", "crd", "--all", "--for=condition=Established").returncode == 0
    return {definition.model.KIND: definition for definition in ALL_DEFINITIONS}


def test_every_kind_and_annotation_has_a_sample():
    stored = [yaml.safe_load(path.read_text()) for path in RELEASES]
    kinds = {body["kind"] for release in stored for body in release["objects"]}
    assert kinds == {definition.model.KIND for definition in ALL_DEFINITIONS}
    assert any(release["holds"] for release in stored) and any(release.get("heldGpus") for release in stored)


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
def test_objects_and_annotations_lose_nothing(cluster, schemas, path):
    stored = yaml.safe_load(path.read_text())
    for text in stored["holds"]:
        assert contains(read_hold({keys.HOLD: text}).wire(), json.loads(text))
    for text in stored.get("heldGpus", ()):
        assert contains(read_held_gpu({keys.HELD_GPU: text}).wire(), json.loads(text))
    for index, body in enumerate(stored["objects"]):
        definition, content = schemas[body["kind"]], {"spec": body["spec"], "status": body["status"]}
        read = definition.model.model_validate(body)
        assert contains({"spec": read.spec.wire(), "status": read.status.wire()}, with_true_values(content))

        where, name = Collection(f"stored.test/{keys.VERSION}", definition.plural + "copy"), f"{path.stem}-{index}"
        copy = {"apiVersion": where.api_version, "kind": body["kind"] + "Copy", "metadata": {"name": name}}
        cluster.api.create(where, {**copy, "spec": body["spec"]})
        assert contains(cluster.api.patch(where, name, {"status": body["status"]}, subresource="status"), content)
