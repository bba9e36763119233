"""The TCP ports that are open in a process's network namespace, and whose sockets a connection could reach."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import NamedTuple

_SOCKET = re.compile(r"socket:\[(\d+)\]")
_LISTEN = "0A"


class Address(NamedTuple):
    ip: IPv4Address | IPv6Address
    port: int


class Listener(NamedTuple):
    address: Address
    inode: int

    def takes(self, wanted: Address) -> bool:
        """Whether a connection to that address could end here."""
        ip, port = self.address
        # A socket on [::] takes IPv4 too.
        wildcard = ip.is_unspecified and ip.version >= wanted.ip.version
        return port == wanted.port and (ip == wanted.ip or wildcard)


def _address(field: str) -> Address:
    """The kernel prints each 32-bit word in the machine's byte order."""
    words, _, port = field.partition(":")
    ip = ip_address(b"".join(struct.pack("=I", int(words[at : at + 8], 16)) for at in range(0, len(words), 8)))
    return Address((ip.ipv4_mapped or ip) if isinstance(ip, IPv6Address) else ip, int(port, 16))


def _table(path: str) -> Iterator[Listener]:
    with suppress(FileNotFoundError, ProcessLookupError), open(path) as table:
        next(table, None)
        for fields in map(str.split, table):
            # Listeners come first, and a busy host has a great many connections after them.
            if fields[3] != _LISTEN:
                return
            yield Listener(_address(fields[1]), int(fields[9]))


def has_network(process: str) -> bool:
    """False for a process that has exited."""
    return os.path.exists(f"{process}/net/tcp")


def listening(process: str) -> list[Listener]:
    """The listeners in the network namespace of a process's directory in /proc."""
    return [listener for name in ("tcp", "tcp6") for listener in _table(f"{process}/net/{name}")]


def reachable(process: str, address: Address) -> set[int]:
    """The inodes of the listeners on this address, in the network namespace of a process's directory in /proc.

    There can be several, even of different jobs, since NCCL sets SO_REUSEPORT.
    """
    return {listener.inode for listener in listening(process) if listener.takes(address)}


def sockets_of(process: str) -> set[int]:
    inodes = set()
    with suppress(OSError):
        for descriptor in os.listdir(f"{process}/fd"):
            with suppress(OSError):
                if found := _SOCKET.fullmatch(os.readlink(f"{process}/fd/{descriptor}")):
                    inodes.add(int(found[1]))
    return inodes
