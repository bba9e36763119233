import asyncio

import pytest

from gpumend.agent.checks import readers
from gpumend.detect.gpu.fabric import FabricManagerRule
from gpumend.detect.rule import Inventory
from gpumend.node.procfs.fabric_manager import FabricManagerFinder
from tests.node.machine import Machine

IN_POD = "0::/kubepods/pod0f3c1b2a-1111-2222-3333-444455556666/abc"
HOST_USERS, OWN_USERS = "0 0 4294967295", "0 100000 65536"


@pytest.mark.parametrize(
    ("cgroup", "capabilities", "users", "counts"),
    [
        ("0::/system.slice/nvidia-fabricmanager.service", "0", HOST_USERS, True),
        (IN_POD, "1ffffffffff", HOST_USERS, True),
        (IN_POD, "a80425fb", HOST_USERS, False),
        (IN_POD, "1ffffffffff", OWN_USERS, False),
    ],
    ids=["a service", "the driver's container", "a tenant", "a tenant with a user namespace"],
)
def test_only_a_privileged_process_is_taken_for_fabric_manager(tmp_path, cgroup, capabilities, users, counts):
    files = {"comm": "nv-fabricmanage", "stat": "7 (nv-fabricmanage) S 1 7 7 0 -1 0", "cgroup": cgroup}
    (tmp_path / "7").mkdir()
    for name, text in (files | {"status": f"CapEff:\t{capabilities}", "uid_map": users}).items():
        (tmp_path / "7" / name).write_text(f"{text}\n")
    finder = FabricManagerFinder(tmp_path)
    assert asyncio.run(finder.runs(likely=True)) is counts
    (tmp_path / "7/comm").write_text("another\n")
    assert not asyncio.run(finder.runs(likely=True))


@pytest.mark.parametrize(("ran_before", "has_nvswitch"), [(False, False), (True, False), (False, True)])
def test_the_checks_reader_scans_again_at_once_only_where_it_is_likely_to_run(tmp_path, ran_before, has_nvswitch):
    machine = Machine(tmp_path)
    read = readers.fabric_manager(machine.host())
    known = FabricManagerRule(ran_before=ran_before), Inventory(has_nvswitch=has_nvswitch)
    assert not asyncio.run(read(*known))
    machine.start(7, "nv-fabricmanage")
    assert asyncio.run(read(*known)) is (ran_before or has_nvswitch)
