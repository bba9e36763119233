"""A port on which some processes listen, reached inside their network namespace."""

import logging
import socket
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path

import aiohttp

from gpumend.detect.servers.pages import LARGEST_PAGE, Failure, Page
from gpumend.detect.servers.watch import Connection
from gpumend.node.deadline import within
from gpumend.node.namespaces import enter_network
from gpumend.node.procfs import listeners
from gpumend.node.procfs.listeners import Address
from gpumend.node.servers.connections import NETLINK_SOCK_DIAG, read_connections

log = logging.getLogger(__name__)

DEADLINE = 5.0
_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
_LOOPBACK = {4: ip_address("127.0.0.1"), 6: ip_address("::1")}
_FAILURES = {HTTPStatus.NOT_FOUND.value: Failure.NOT_FOUND, HTTPStatus.SERVICE_UNAVAILABLE.value: Failure.LOADING}


@dataclass(frozen=True)
class ListeningPort:
    process: str
    """The directory in /proc of a process that listens on it."""
    address: Address
    inodes: frozenset[int]
    """Its listening sockets. A server that starts again has others."""

    @property
    def number(self) -> int:
        return self.address.port

    def _socket(self, family: int, kind: int, protocol: int) -> socket.socket:
        def make() -> socket.socket:
            enter_network(f"{self.process}/ns/net")
            # The process may have ended since it was found, and another may have its pid or its port.
            if listeners.reachable("/proc/thread-self", self.address) != self.inodes:
                raise ConnectionRefusedError("the port is no longer the pod's")
            return socket.socket(family, kind, protocol)

        # The namespace belongs to the thread, which ends here. The socket keeps it.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    async def connections(self) -> list[Connection]:
        """Its established connections. None of them, if the kernel does not tell."""

        def read() -> list[Connection]:
            with self._socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as diag:
                diag.settimeout(DEADLINE)
                return read_connections(diag, _FAMILIES[self.address.ip.version], self.number)

        try:
            return await within(DEADLINE, read)
        except OSError as error:
            log.debug("cannot read the connections of port %d: %r", self.number, error)
            return []

    async def get(self, path: str, seconds: float) -> Page:
        """One page, within this time. It follows no redirect, and unpacks nothing."""
        ip, began = self.address.ip, False
        connector = aiohttp.TCPConnector(socket_factory=lambda found: self._socket(*found[:3]), force_close=True)
        url = f"http://{f'[{ip}]' if ip.version == 6 else ip}:{self.number}{path}"
        headers = {"User-Agent": "gpumend", "Accept-Encoding": "identity"}
        timeout = aiohttp.ClientTimeout(total=seconds, ceil_threshold=2 * seconds)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout, auto_decompress=False) as session,
                session.get(url, headers=headers, allow_redirects=False) as response,
            ):
                began, page = True, bytearray()
                if response.status != HTTPStatus.OK:
                    return _FAILURES.get(response.status, Failure.OTHER)
                async for chunk in response.content.iter_any():
                    page += chunk
                    if len(page) > LARGEST_PAGE:
                        return Failure.OTHER
                return bytes(page)
        except TimeoutError:
            return Failure.OTHER if began else Failure.SILENT
        except (aiohttp.ClientResponseError, aiohttp.ServerDisconnectedError):
            return Failure.NOT_HTTP
        except (aiohttp.ClientError, OSError):
            return Failure.OTHER


def find_ports(
    proc: Path, pids: Collection[int], numbers: Collection[int], known: Sequence[ListeningPort] = ()
) -> list[ListeningPort]:
    """Those of these ports on which only these processes listen. It blocks, and raises OSError.

    It reads the processes' descriptors only for a port that is not among those `known`.
    """
    found: dict[int, ListeningPort] = {}
    processes = [f"{proc}/{pid}" for pid in sorted(pids)]
    still_there = (port for port in known if port.process in processes)
    found |= {p.number: p for p in still_there if listeners.reachable(p.process, p.address) == p.inodes}
    anyone = next((process for process in processes if listeners.has_network(process)), None)
    new = [each for each in listeners.listening(anyone) if each.address.port in numbers] if anyone else []
    new = [each for each in new if each.address.port not in found]
    owners = {inode: process for process in processes for inode in listeners.sockets_of(process)} if new else {}
    for listener in (each for each in new if each.inode in owners):
        ip, number = listener.address
        address, process = Address(_LOOPBACK[ip.version] if ip.is_unspecified else ip, number), owners[listener.inode]
        if (inodes := listeners.reachable(process, address)) and inodes <= owners.keys():
            found.setdefault(number, ListeningPort(process, address, frozenset(inodes)))
    return list(found.values())
