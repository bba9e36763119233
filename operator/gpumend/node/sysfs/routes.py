"""Finds the network interfaces that carry the host's default route. Those are its management network."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpumend.node.sysfs.attributes import attribute

_LOWER = "lower_"
_OVS_DATAPATH = "ovs-system"
_ETHERNET = "1"


def _rows(table: Path) -> Iterator[list[str]]:
    with suppress(OSError), table.open(errors="replace") as lines:
        yield from map(str.split, lines)


def _default_routes(net: Path) -> list[tuple[int, str]]:
    """The metric and the interface of each default route. IPv6 is read only if IPv4 has none."""
    routes = [
        (int(row[6]), row[0])
        for row in _rows(net / "route")
        if len(row) > 7 and row[1] == row[7] == "00000000" and row[0] != "*"  # A route that drops packets.
    ]
    return routes or [
        (int(row[5], 16), row[9])
        for row in _rows(net / "ipv6_route")
        if len(row) > 9 and row[1] == "00" and row[9] != "lo"
    ]


def _entries(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []


def _lowers(interface: Path) -> list[str]:
    return [entry.removeprefix(_LOWER) for entry in _entries(interface) if entry.startswith(_LOWER)]


def _with_lowers(net: Path, names: list[str]) -> set[str]:
    found, left = set(), list(names)
    while left:
        if (name := left.pop()) not in found:
            found.add(name)
            left += _lowers(net / name)
    return found


def _may_be_ovs_bridge(interface: Path) -> bool:
    """Sysfs shows of such a bridge only that it is Ethernet, with no hardware and nothing below it."""
    is_ethernet = attribute(interface / "type") in (_ETHERNET, "")
    return is_ethernet and not os.path.lexists(interface / "device") and not _lowers(interface)


def _ovs_uplinks(bridge: Path) -> list[str]:
    """The interfaces that may be in this Open vSwitch bridge. Those of all bridges lie below the one datapath."""
    net = bridge.parent
    members = _lowers(net / _OVS_DATAPATH)
    if not members or not _may_be_ovs_bridge(bridge):
        return []
    # A bridge takes the address of its uplink, which tells the rails that have bridges of their own.
    others = (net / name for name in _entries(net) if name not in members)
    taken = {attribute(other / "address") for other in others if _may_be_ovs_bridge(other)}
    taken -= {"", attribute(bridge / "address")}
    return [name for name in members if attribute(net / name / "address") not in taken]


def management_interfaces(host_root: Path) -> frozenset[str]:
    """The preferred default route's interface and all below it, such as the members of a bond."""
    # proc/net would show the network of the agent's own pod.
    of_host = host_root / "proc/1/net"
    routes = _default_routes(of_host if of_host.exists() else host_root / "proc/net")
    # The rails of a RoCE fabric may have default routes too, with higher metrics.
    routed = [name for metric, name in routes if metric == min(routes)[0]]
    net = host_root / "sys/class/net"
    found = _with_lowers(net, routed)
    return frozenset(found | _with_lowers(net, [uplink for name in found for uplink in _ovs_uplinks(net / name)]))
