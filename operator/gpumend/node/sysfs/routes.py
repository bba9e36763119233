"""Finds the network interfaces that carry the host's default route. Those are its management network."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LOWER = "lower_"


def _rows(table: Path) -> Iterator[list[str]]:
    with suppress(OSError), table.open(errors="replace") as lines:
        yield from map(str.split, lines)


def _default_routes(net: Path) -> list[tuple[int, str]]:
    """The metric and the interface of each default route. IPv6 is read only if IPv4 has none."""
    routes = [(int(row[6]), row[0]) for row in _rows(net / "route") if len(row) > 7 and row[1] == row[7] == "00000000"]
    return routes or [
        (int(row[5], 16), row[9])
        for row in _rows(net / "ipv6_route")
        if len(row) > 9 and row[1] == "00" and row[9] != "lo"
    ]


def management_interfaces(host_root: Path) -> frozenset[str]:
    """The preferred default route's interface and all below it, such as the members of a bond."""
    # proc/net would show the network of the agent's own pod.
    of_host = host_root / "proc/1/net"
    routes = _default_routes(of_host if of_host.exists() else host_root / "proc/net")
    # The rails of a RoCE fabric may have default routes too, with higher metrics.
    found, left = set(), [name for metric, name in routes if metric == min(routes)[0]]
    while left:
        if (name := left.pop()) not in found:
            found.add(name)
            with suppress(OSError):
                entries = os.listdir(host_root / "sys/class/net" / name)
                left += [entry.removeprefix(_LOWER) for entry in entries if entry.startswith(_LOWER)]
    return frozenset(found)
