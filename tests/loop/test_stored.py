"""What any release has stored opens whole in this one."""

import json
from pathlib import Path

import pytest
import yaml

from gpumend.api import keys
from gpumend.api.crds import DEFINITIONS
from gpumend.api.hold import read_hold
from gpumend.kube.resources import CRDS, Collection

RELEASES = sorted((Path(__file__).parents[1] / "data" / "stored").glob("*.yaml"))


def contains(whole, part):
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.fixture(scope="module")
def schemas(cluster):
    """The CRDs again in a group of their own, where no operator acts on the objects."""
    for definition in DEFINITIONS:
        spec = {**cluster.api.get(CRDS, f"{definition.plural}.{keys.GROUP}")["spec"], "group": "stored.test"}
        spec["names"] = {"kind": spec["names"]["kind"] + "Copy", "plural": definition.plural + "copy"}
        cluster.api.create(CRDS, {"metadata": {"name": f"{definition.plural}copy.stored.test"}, "spec": spec})
    assert cluster.kubectl("wait", "crd", "--all", "--for=condition=Established").returncode == 0
    return {definition.model.KIND: definition for definition in DEFINITIONS}


@pytest.mark.parametrize("path", RELEASES, ids=lambda path: path.stem)
def test_objects_and_annotations_lose_nothing(cluster, schemas, path):
    stored = yaml.safe_load(path.read_text())
    assert {body["kind"] for body in stored["objects"]} == set(schemas) and stored["holds"]
    for text in stored["holds"]:
        assert contains(read_hold({keys.HOLD: text}).wire(), json.loads(text))
    for index, body in enumerate(stored["objects"]):
        definition, content = schemas[body["kind"]], {"spec": body["spec"], "status": body["status"]}
        assert contains(definition.model.model_validate(body).wire(), content)

        where, name = Collection(f"stored.test/{keys.VERSION}", definition.plural + "copy"), f"{path.stem}-{index}"
        copy = {"apiVersion": where.api_version, "kind": body["kind"] + "Copy", "metadata": {"name": name}}
        cluster.api.create(where, {**copy, "spec": body["spec"]})
        assert contains(cluster.api.patch(where, name, {"status": body["status"]}, subresource="status"), content)
