"""A GPU's NVLinks against its neighbours', on boards and bridges that really exist."""

import pytest

from gpumend.detect.gpu.inventory import shortfalls, update_inventory
from gpumend.detect.readings import GpuReading


def address(index):
    return f"0000:0{index}:00"


def gpu(index, links, peers=(), model="H100", **more):
    return GpuReading(
        address(index), f"GPU-{index}", model, nvlinks=links, nvlink_peers=tuple(map(address, peers)), **more
    )


def switched(*links):
    return [gpu(index, up, nvswitch=bool(up)) for index, up in enumerate(links)]


def mesh(*links, **more):
    return [gpu(index, up, set(range(len(links))) - {index}, **more) for index, up in enumerate(links)]


def hidden(*links):
    return [gpu(index, up) for index, up in enumerate(links)]


@pytest.mark.parametrize(
    ("readings", "short"),
    [
        pytest.param(switched(18, 18, 17, 18), [2], id="a switch"),
        pytest.param(switched(16, 16, 0, 18), [0, 1, 2], id="most of them"),
        pytest.param([*switched(18), gpu(1, None, without_nvlink=True)], [1], id="all taken out of use"),
        pytest.param(mesh(12, 11, 11, 12), [1, 2], id="a mesh"),
        pytest.param(hidden(12, 12, 10, 12), [2], id="far ends hidden"),
        pytest.param(switched(16, 16), [], id="all alike"),
        pytest.param(switched(18, None), [], id="unknown"),
        pytest.param(
            [gpu(0, 12, [1]), gpu(1, 12, [0]), gpu(2, 0), gpu(3, None, without_nvlink=True)], [], id="unbridged"
        ),
        pytest.param([gpu(0, 12, [1]), gpu(1, 12, [0]), gpu(2, 4, [3]), gpu(3, 4, [2])], [], id="fewer bridges"),
        pytest.param(hidden(12, 12, 4, 4, 0), [], id="bridges, hidden"),
        pytest.param([*switched(18, 18), gpu(2, 0, model="A100")], [], id="another model"),
        pytest.param(mesh(4, 4, 5, 5, architecture="Volta"), [], id="half of a cube mesh"),
        pytest.param([*switched(18, 18), gpu(2, 0, mig_enabled=True)], [], id="MIG"),
    ],
)
def test_a_gpu_is_held_against_those_that_must_have_as_many_links(readings, short):
    found = shortfalls(update_inventory([], readings), readings)
    assert [finding.id for finding in found] == [f"{address(index)}/LinkError/links-down" for index in short]
