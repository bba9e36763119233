"""What `--gpu` takes."""

import pytest

from gpumend.cli.gpu_names import pci_addresses
from gpumend.cli.problems import Problem
from tests.plan.world import GPUS, World

FIRST, SECOND = GPUS


def node(first=(), second=()):
    world = World(1)
    world.boxes["n0"].readings = {
        FIRST: {"uuid": "GPU-aa", "serial": "1650001", **dict(first)},
        SECOND: {"uuid": "GPU-bb", "serial": "1650002", **dict(second)},
    }
    world.report("n0")
    world.calm_down()
    return world.fleet.snapshot("n0", world.now)


@pytest.mark.parametrize("name", ["1", "01", SECOND, "00000000:17:00.0", "GPU-bb", "gpu-BB", " 1650002\n"])
def test_a_gpu_goes_by_its_index_address_uuid_or_serial(name):
    assert pci_addresses(node(), [name, SECOND]) == [SECOND]


@pytest.mark.parametrize(
    ("name", "readings", "why"),
    [
        ("2", {}, "no GPU with index 2"),
        ("-1", {}, "is not a PCI address"),
        ("²", {}, "is not a PCI address"),
        ("", {}, "is not a PCI address"),
        ("1650003", {}, "is not a PCI address, or the index, UUID or serial"),
        ("0000:27:00", {}, "no GPU at 0000:27:00"),
        ("1650002", {"serial": "1650002"}, f"is {FIRST} and {SECOND}"),
        ("1", {"state": "Missing"}, "could mean either of two"),
    ],
)
def test_a_name_that_fits_no_gpu_or_two_is_refused(name, readings, why):
    with pytest.raises(Problem, match=why):
        pci_addresses(node(readings), [name])
