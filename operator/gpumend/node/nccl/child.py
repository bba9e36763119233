"""Enters a pod's network namespace, asks NCCL one question, and prints the report as a line of JSON.

The answer is a tenant's input, so it is read and parsed here, under limits, and never in the agent.

Usage: child.py NAMESPACE IP PORT SECONDS INODE...
"""

import math
import resource
import signal
import socket
import sys
import time
from collections.abc import Set
from contextlib import suppress
from ipaddress import ip_address

from gpumend.api.activity import NcclReport
from gpumend.detect.ranks import LARGEST_ANSWER
from gpumend.detect.ranks.report import report_of
from gpumend.node.children.library import open_channel
from gpumend.node.namespaces import enter_network
from gpumend.node.procfs.listeners import Address, reachable

MOST_MEMORY = 512 << 20
SPARE_SECONDS = 10
"""After the port's deadline it ends itself, in case the agent has died."""
_LONGEST_ACKNOWLEDGEMENT = 4096


class NoAnswer(Exception):
    pass


def _enter(namespace: str) -> None:
    try:
        enter_network(namespace)
    except OSError as error:
        raise NoAnswer(f"the agent cannot enter the pod's network namespace: {error.strerror}") from None


class _Port:
    def __init__(self, address: Address, inodes: Set[int], seconds: float) -> None:
        self._address, self._inodes = address, inodes
        self._until = time.monotonic() + seconds

    def _seconds_left(self) -> float:
        if (left := self._until - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _connect(self) -> socket.socket:
        # The pod may have ended since the agent looked, and another may have its pid or its port.
        listeners = reachable("/proc/self", self._address)
        if not listeners or not listeners <= self._inodes:
            raise NoAnswer("the port is no longer the pod's")
        connection = socket.socket(socket.AF_INET if self._address.ip.version == 4 else socket.AF_INET6)
        connection.settimeout(self._seconds_left())
        connection.connect((str(self._address.ip), self._address.port))
        return connection

    def _receive(self, connection: socket.socket, most: int) -> bytes:
        connection.settimeout(self._seconds_left())
        return connection.recv(most)

    def _prefer_json(self, connection: socket.socket) -> None:
        """NCCL before 2.28.7 answers with an error, and stays with text."""
        connection.sendall(b"set format json\n")
        for _ in range(_LONGEST_ACKNOWLEDGEMENT):
            if self._receive(connection, 1) in (b"\n", b""):
                return

    def _status(self, connection: socket.socket) -> bytearray:
        connection.sendall(b"verbose status\n")
        answer = bytearray()
        while data := self._receive(connection, 1 << 16):
            answer += data
            if len(answer) > LARGEST_ANSWER:
                raise NoAnswer(f"the port's answer is longer than {LARGEST_ANSWER >> 20} MiB")
        return answer

    def ask(self) -> str:
        with self._connect() as connection:
            self._prefer_json(connection)
            answer = self._status(connection)
        # Not UTF-8, in which one character could make the whole string four times as large.
        return answer.decode("latin-1")


def _report(namespace: str, port: _Port, seconds: float) -> NcclReport:
    try:
        _enter(namespace)
        return report_of(port.ask())
    except NoAnswer as error:
        return NcclReport(problem=str(error))
    except TimeoutError:
        return NcclReport(problem=f"the port did not finish an answer within {seconds:g} s")
    except MemoryError:
        return NcclReport(problem="the port's answer takes too much memory to read")
    except OSError as error:
        return NcclReport(problem=f"the port could not be asked: {error.strerror}")


def main() -> None:
    send = open_channel()
    namespace, ip, number, timeout, *inodes = sys.argv[1:]
    seconds = float(timeout)
    signal.alarm(math.ceil(seconds) + SPARE_SECONDS)
    with suppress(ValueError):  # The limit is lower already.
        resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    port = _Port(Address(ip_address(ip), int(number)), set(map(int, inodes)), seconds)
    send(_report(namespace, port, seconds).wire())


if __name__ == "__main__":
    main()
