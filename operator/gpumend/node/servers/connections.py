"""What the kernel knows of a port's TCP connections, through sock_diag as `ss` reads it."""

import os
import socket
import struct
from collections.abc import Iterator

from gpumend.detect.servers.watch import Connection

NETLINK_SOCK_DIAG = 4
MOST_CONNECTIONS = 4096
_BY_FAMILY, _DUMP_REQUEST, _ERROR, _DONE = 20, 0x301, 2, 3
_ESTABLISHED, _INFO = 1, 2
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_SOCKET_SIZE = 72
"""Of struct inet_diag_msg, which its attributes follow."""
_TCP_INFO = struct.Struct("=44x I 4x I 72x Q 8x I 8x I")
"""Of struct tcp_info: last_data_sent, last_data_recv, bytes_received, notsent_bytes and data_segs_out."""


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """The type and the payload of each netlink message or attribute."""
    at = 0
    while at + header.size <= len(data):
        length, kind = header.unpack_from(data, at)[:2]
        yield kind, data[at + header.size : at + length]
        at += max(length + 3 & ~3, header.size)


def _sockets(diag: socket.socket, family: int, port: int) -> Iterator[bytes]:
    request = struct.pack("=BBBxI", family, socket.IPPROTO_TCP, 1 << _INFO - 1, 1 << _ESTABLISHED)
    request += struct.pack("!H46x", port)
    diag.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request)
    while True:
        for kind, payload in _parts(diag.recv(1 << 16), _HEADER):
            if kind == _ERROR:
                code = -struct.unpack_from("=i", payload)[0]
                raise OSError(code, os.strerror(code))
            if kind == _DONE:
                return
            yield payload


def read_connections(diag: socket.socket, family: int, port: int) -> list[Connection]:
    """The established connections to a port, in the network namespace of a sock_diag socket. Raises OSError."""
    found: list[Connection] = []
    for message in _sockets(diag, family, port):
        info = dict(_parts(message[_SOCKET_SIZE:], _ATTRIBUTE)).get(_INFO, b"")
        if len(info) >= _TCP_INFO.size:
            sent_age, received_age, received, not_sent, segments_sent = _TCP_INFO.unpack_from(info)
            found.append(
                Connection(received > 0, segments_sent > 0, received_age / 1000, sent_age / 1000, not_sent > 0)
            )
        if len(found) >= MOST_CONNECTIONS:
            break
    return found
