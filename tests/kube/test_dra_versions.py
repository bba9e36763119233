"""The versions of DRA's API that the tests' own API server cannot serve."""

import asyncio

import pytest

from gpumend.api.dra import GROUP, Device
from gpumend.kube.client import ApiError
from gpumend.kube.dra import discover

SLICES, RULES = "resourceslices", "devicetaintrules"


class Discovery:
    def __init__(self, served):
        self.served = {f"{GROUP}/{version}": plurals for version, plurals in served.items()}

    async def request(self, _method, path):
        version = path.removeprefix("/apis/")
        if not self.served:
            raise ApiError(404, "not found")
        if version == GROUP:
            return {"versions": [{"groupVersion": each} for each in self.served]}
        return {"groupVersion": version, "resources": [{"name": plural} for plural in self.served[version]]}


@pytest.mark.parametrize(
    ("served", "versions"),
    [
        ({}, [None, None]),
        ({"v1beta1": [SLICES], "v1alpha3": [SLICES, RULES]}, ["v1beta1", "v1alpha3"]),
        ({"v1": [SLICES]}, ["v1", None]),
        ({"v1": [SLICES], "v1beta2": [SLICES, RULES, f"{RULES}/status"]}, ["v1", "v1beta2"]),
        ({"v1": [SLICES, RULES], "v1beta2": [SLICES, RULES]}, ["v1", "v1"]),
    ],
)
def test_each_resource_is_used_in_the_best_version_that_has_it(served, versions):
    found = asyncio.run(discover(Discovery(served)))
    assert [where and where.api_version.removeprefix(f"{GROUP}/") for where in found] == versions


@pytest.mark.parametrize("nested", [False, True], ids=["v1", "v1beta1"])
@pytest.mark.parametrize(
    ("key", "effect", "withdrawn"),
    [
        ("gpu.nvidia.com/xid", "NoSchedule", True),
        ("gpu.nvidia.com/unmonitored", "None", False),
        ("a", "NoSchedule", False),
    ],
)
def test_a_device_is_read_with_its_card_and_the_drivers_own_taints(nested, key, effect, withdrawn):
    ids = {"uuid": "MIG-1", "parentUUID": "GPU-1", "resource.kubernetes.io/pciBusID": "0000:3B:00.0"}
    fields = {"attributes": {name: {"string": ids[name]} for name in ids}, "taints": [{"key": key, "effect": effect}]}
    body = {"name": "gpu-1-mig-1g10gb-19-0", **({"basic": fields} if nested else fields)}
    assert Device.of(body) == (body["name"], "GPU-1", "0000:3b:00", withdrawn)
