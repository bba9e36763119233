"""Calls to the node's gRPC sockets, whose messages are a few nested strings.

They are read straight from the wire format. The protobuf runtime and generated code would cost every node more memory
than the rest of this package.
"""

from collections.abc import Iterator
from pathlib import Path

TIMEOUT = 5.0
_LARGEST_ANSWER = 16 << 20


class NoAnswer(Exception):
    pass


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if at >= len(data):
            break
        value |= (data[at] & 0x7F) << shift
        at += 1
        if data[at - 1] < 0x80:
            return value, at
    raise NoAnswer("the answer is malformed")


def fields(message: bytes, wanted: int) -> Iterator[bytes]:
    """Every string or message with this field number. All else is skipped, so a newer server may add fields."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            _, at = _varint(message, at)
            continue
        length, at = _varint(message, at) if wire_type == 2 else ({1: 8, 5: 4}.get(wire_type, -1), at)
        if not 0 <= length <= len(message) - at:
            raise NoAnswer("the answer is malformed")
        if number == wanted and wire_type == 2:
            yield message[at : at + length]
        at += length


def text(message: bytes, number: int) -> str:
    return next(fields(message, number), b"").decode(errors="replace")


def text_map(message: bytes, number: int) -> dict[str, str]:
    return {text(entry, 1): text(entry, 2) for entry in fields(message, number)}


def short_field(number: int, value: bytes) -> bytes:
    """A string or a message of under 128 bytes, as the field with this number."""
    return bytes([number << 3 | 2, len(value)]) + value


def call(socket: Path, method: str, request: bytes = b"") -> bytes:
    """Calls a method, and blocks for up to TIMEOUT. Raises NoAnswer."""
    import grpc

    options = [("grpc.max_receive_message_length", _LARGEST_ANSWER), ("grpc.enable_http_proxy", 0)]
    try:
        with grpc.insecure_channel(f"unix:{socket}", options) as channel:
            answer: bytes = channel.unary_unary(method)(request, timeout=TIMEOUT)
    except grpc.RpcError as error:
        raise NoAnswer(error.code().name) from None
    return answer
