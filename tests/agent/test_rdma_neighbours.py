"""What others do to a NIC on purpose is no fault: pods, administrators, hypervisors and driver upgrades."""

import pytest

from gpumend.api.health import HealthStatus, RdmaPort
from gpumend.api.verdict import agent_verdict
from tests.agent.test_rdma import DOWN, FLAPPING, SECOND, Node
from tests.node.sysfs import SWITCHED_OFF, SWITCHED_ON, Sysfs

NICS = {"mlx5_0": "0000:0c:00.0", "mlx5_1": SECOND}


@pytest.fixture
def sysfs(tmp_path):
    sysfs = Sysfs(tmp_path)
    sysfs.roce("mlx5_0", "ens0")
    sysfs.roce("mlx5_1", "ens1")
    return sysfs


@pytest.fixture
def node(sysfs):
    node = Node(sysfs.root)
    assert (node.after(0), node.status.rdma_port_count) == ([], 2)
    return node


def link(sysfs, flags=None, *, active=False):
    """Sets the second port. RoCE says Disabled whatever keeps a port down."""
    if flags:
        sysfs.interface("ens1", flags=flags)
    if active:
        sysfs.up("mlx5_1")
    else:
        sysfs.set("mlx5_1", state="1: DOWN", phys_state="3: Disabled")


def states(node):
    return [port.state for port in node.status.rdma_ports]


def watched(sysfs):
    node = Node(sysfs.root)
    node.after(0)
    return [port.name for port in node.status.rdma_ports]


def test_a_port_that_is_switched_off_counts_and_passes_the_checks_also_after_a_reboot(sysfs, node):
    link(sysfs, SWITCHED_OFF)
    assert (node.after(10, 20, 900), node.status.rdma_port_count, states(node)) == ([], 2, ["Active", "SwitchedOff"])
    node.reboot_now()
    assert node.verify(checks=["rdma"]).state == "Succeeded"
    assert (node.after(600, 20), node.status.rdma_port_count) == ([], 2)


def test_jobs_that_borrow_a_nic_one_after_another_are_no_flapping(sysfs, node):
    link(sysfs, SWITCHED_OFF)
    node.after(10)
    for _ in range(4):
        sysfs.lend("mlx5_1", "ens1")
        sysfs.show_in_pod(SECOND, SWITCHED_ON)
        link(sysfs)
        assert node.after(10, 20) == []  # The link trains.
        link(sysfs, active=True)
        node.after(10)
        link(sysfs)  # The next pod has it already.
        assert node.after(10, 20) == []
        link(sysfs, active=True)
        node.after(10)
        sysfs.roce("mlx5_1", "ens1")
        link(sysfs, SWITCHED_OFF)
        assert (node.after(10), node.status.rdma_port_count) == ([], 2)


def test_a_lost_carrier_is_found_and_switching_the_port_off_is_no_cure(sysfs, node):
    link(sysfs)
    assert node.after(10, 20) == [DOWN]
    link(sysfs, SWITCHED_OFF)
    assert node.after(10, 900) == [DOWN]
    link(sysfs, SWITCHED_ON, active=True)
    assert node.after(10) == []


def test_a_port_that_is_switched_off_does_not_prove_its_firmware_dead(sysfs, node):
    node.log(f"mlx5_core {SECOND}: device's health compromised - reached miss count")
    node.read_log()
    link(sysfs, SWITCHED_OFF)
    node.after(10, 200)
    assert [fault.severity for fault in node.status.faults] == ["Info"]


def test_a_port_that_is_switched_on_gets_a_minute_for_its_link(sysfs, node):
    link(sysfs, SWITCHED_OFF)
    node.after(10)
    link(sysfs, SWITCHED_ON)
    assert node.after(10, 50) == []
    assert node.after(10) == [DOWN]


@pytest.mark.parametrize(
    ("flags", "faults", "state"), [(None, [], "InPod"), (SWITCHED_OFF, [], "InPod"), (SWITCHED_ON, [DOWN], "Down")]
)
def test_a_port_in_a_pod_is_down_only_if_the_pod_is_seen_to_have_it_switched_on(sysfs, node, flags, faults, state):
    sysfs.interface("eth0")
    sysfs.default_routes(eth0=0)
    sysfs.lend("mlx5_1", "ens1")
    if flags:
        sysfs.show_in_pod(SECOND, flags)
    link(sysfs)
    assert (node.after(10, 600), states(node)) == (faults, ["Active", state])


def test_infiniband_does_not_follow_its_interface_and_disabled_may_be_a_pulled_cable(sysfs, node):
    sysfs.set("mlx5_1", link_layer="InfiniBand")
    link(sysfs, SWITCHED_OFF)
    assert node.after(10, 20) == [DOWN]


@pytest.mark.parametrize(("off", "faults"), [("bond0", []), ("ens1", [DOWN])])
def test_a_bonded_device_follows_its_bond(sysfs, node, off, faults):
    sysfs.interface("bond0", "ens1")
    sysfs.write(f"{sysfs.device('mlx5_1')}/ports/1/gid_attrs/ndevs/0", "bond0")
    sysfs.interface(off, flags=SWITCHED_OFF)
    link(sysfs)
    assert node.after(10, 20) == faults


@pytest.mark.parametrize(("flags", "faults"), [(SWITCHED_OFF, []), (SWITCHED_ON, [DOWN])])
def test_a_software_device_follows_the_interface_that_it_names(sysfs, flags, faults):
    (sysfs.device("mlx5_1") / "device").unlink()
    node = Node(sysfs.root)
    node.after(0)
    link(sysfs, flags)
    assert node.after(10, 20) == faults


def test_ports_that_no_pod_has_raised_yet_count_unless_they_are_spares_beside_infiniband(sysfs):
    link(sysfs, SWITCHED_OFF)
    node = Node(sysfs.root)
    assert (node.after(0), node.status.rdma_port_count) == ([], 2)
    for index in (2, 3):
        sysfs.add(f"mlx5_{index}", f"0000:2{index}:00.0")
    assert (node.after(10), node.status.rdma_port_count) == ([], 3)


# Management NICs.


@pytest.mark.parametrize(
    "stack",
    [
        {"top": ["bridge"], "bridge": ["team0"], "team0": ["ens1"]},
        {"top": [], "ovs-system": ["bond0"], "bond0": ["ens1"]},
        {"top": ["br-ex"], "br-ex": [], "ovs-system": ["ens1"]},
    ],
    ids=["VLAN, bridge and team", "Open vSwitch above a bond", "VLAN above Open vSwitch"],
)
@pytest.mark.parametrize("ipv6", [False, True])
def test_a_nic_at_any_depth_below_the_default_route_is_left_out(sysfs, stack, ipv6):
    for name, lowers in reversed(stack.items()):
        sysfs.interface(name, *lowers)
    sysfs.default_routes(**{"*": 0}, **({} if ipv6 else {"top": 100}))
    anywhere = f"{0:032} 00 {0:032} 00 {0:032}"
    rows = [f"{anywhere} ffffffff 1 0 00200200 lo", *[f"{anywhere} 00000400 1 0 00000003 top"] * ipv6]
    sysfs.write("proc/1/net/ipv6_route", "\n".join(rows))
    assert watched(sysfs) == ["mlx5_0"]


def test_open_vswitch_hides_no_rail_that_has_its_own_bridge_or_when_the_route_is_elsewhere(sysfs):
    sysfs.interface("ovs-system", "ens0", "ens1")
    sysfs.interface("br-ex", address="mac-of-ens1")
    sysfs.interface("br-rail", address="mac-of-ens0")
    sysfs.default_routes(**{"br-ex": 0})
    assert watched(sysfs) == ["mlx5_0"]
    sysfs.interface("eno1", device="")
    sysfs.interface("wg0", type=65534)
    for elsewhere in ("eno1", "wg0"):
        sysfs.default_routes(**{elsewhere: 0})
        assert watched(sysfs) == ["mlx5_0", "mlx5_1"]


@pytest.mark.parametrize("driver", ["hv_netvsc", "virtio_net"])
def test_a_hypervisor_may_take_away_a_function_that_only_speeds_up_a_virtual_nic(sysfs, node, driver):
    synthetic = sysfs.interface("eth1", "ens1") / "device"
    synthetic.mkdir()
    (synthetic / "driver").symlink_to(f"../../drivers/{driver}")
    node.after(10)
    sysfs.lend("mlx5_1", "ens1")
    node.after(10, 20)
    sysfs.unplug("mlx5_1")
    assert (node.after(10, 900), node.status.rdma_port_count) == ([], 1)


def test_efa_is_never_slow_since_its_rate_is_only_what_its_driver_claims(tmp_path):
    sysfs = Sysfs(tmp_path, 0)
    sysfs.add("efa_0", SECOND, "Unknown", vendor="0x1d0f")
    node = Node(
        tmp_path,
        stored=HealthStatus(rdma_ports=[RdmaPort(name="efa_0", pci=SECOND, expected=True, best_rate_gbps=800)]),
    )
    assert (node.after(0, 20), node.status.rdma_port_count) == ([], 1)
    sysfs.unplug("efa_0")
    assert node.after(10, 60) == ["efa_0/Lost/nic-missing"]


# The driver.


def unload(sysfs):
    for name in NICS:
        sysfs.unload(name)


def load(sysfs):
    """The first port comes up at once, and the second does not."""
    for name, pci in NICS.items():
        sysfs.add(name, pci)
    sysfs.down("mlx5_1", link_downed=5)


def test_a_reload_that_nobody_announced_gets_the_grace_of_a_boot(sysfs, node):
    unload(sysfs)
    assert (node.after(10, 20, 400), node.status.rdma_port_count) == ([], None)
    assert agent_verdict(node.status).status == "Unknown"
    load(sysfs)
    assert (node.after(10, 590), node.status.rdma_port_count) == ([], None)
    assert node.verify(checks=["rdma"], vouched=True).reason == "CheckUnavailable"
    sysfs.up("mlx5_1")
    assert (node.after(1), node.status.rdma_port_count, agent_verdict(node.status).status) == ([], 2, "True")


def test_a_reload_between_two_readings_is_seen_and_excuses_no_other_port(sysfs, node):
    registered = sysfs.device("mlx5_1").resolve()
    earlier = registered.rename(registered.with_name("earlier"))
    registered.mkdir()
    for entry in earlier.iterdir():
        entry.rename(registered / entry.name)
    for name in NICS:
        sysfs.down(name)
    assert node.after(10, 590) == ["mlx5_0/LinkError/port-down"]
    assert DOWN in node.after(10)


def test_a_driver_that_arrives_late_after_a_boot_begins_the_grace(sysfs, node):
    unload(sysfs)
    node.reboot_now()
    assert node.after(*[10] * 100) == []
    load(sysfs)
    assert node.after(10, 590) == []
    assert node.after(10) == [DOWN]


def test_one_nic_that_a_reboot_does_not_bring_back_fails_the_checks_before_their_deadline(sysfs, node):
    sysfs.unload("mlx5_1")
    node.reboot_now()
    assert node.after(*[10] * 62) == [DOWN]
    assert node.verify(checks=["rdma"]).state == "Failed"


def test_on_a_new_node_too_the_ports_are_not_counted_before_they_can_be_up(sysfs):
    unload(sysfs)
    node = Node(sysfs.root)
    node.after(0)
    load(sysfs)
    assert (node.after(10, 20), node.status.rdma_port_count) == ([], None)
    assert (node.after(600), node.status.rdma_port_count) == ([], 1)


def test_one_device_that_its_loaded_driver_has_dropped_is_down_after_a_minute(sysfs, node):
    sysfs.hide("mlx5_1")
    assert node.after(10, 50) == []
    assert node.after(10) == [DOWN]


def test_a_device_that_keeps_vanishing_is_flapping(sysfs, node):
    for _ in range(3):
        sysfs.unload("mlx5_1")
        node.after(10)
        sysfs.add("mlx5_1", SECOND)
        node.after(10)
    assert node.after(10) == [FLAPPING]


def test_an_announced_upgrade_may_take_any_time_and_the_grace_begins_at_its_end(sysfs, node):
    node.monitor.note_network_work("an upgrade")
    for _ in range(3):
        unload(sysfs)
        assert (node.after(10, 3600), node.status.rdma_port_count) == ([], None)
        load(sysfs)
        assert node.after(10, 3600) == []
    assert node.status.checks[0].message == "an upgrade"
    node.monitor.note_network_work(None)
    assert node.after(590) == []
    assert node.after(10) == [DOWN]
