"""Follows /dev/kmsg. It is opened for reading only."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator
from pathlib import Path

from gpumend.detect.readings import KernelRecord
from gpumend.node.children.process import readable

log = logging.getLogger(__name__)

BATCH = 1000
_MOST_BATCHES = 1000  # More than the largest buffer holds. Only a flood that outruns us gets here.
_READ_SIZE = 16384  # A record that does not fit is lost. The longest is half of this.
_FIRST_USER_PRIORITY = 8  # facility * 8 + level, and no write from user space can have facility 0


def parse_record(line: bytes) -> KernelRecord | None:
    """Parses one line of /dev/kmsg. None for a record's metadata, and for what a program wrote to the log."""
    header, separator, text = line.partition(b";")
    fields = header.split(b",", 3)
    if not separator or len(fields) < 3 or not fields[0].isdigit():
        return None
    try:
        if int(fields[0]) >= _FIRST_USER_PRIORITY:
            return None
        return KernelRecord(int(fields[1]), int(fields[2]) / 1e6, text.decode("ascii", "backslashreplace"))
    except (ValueError, OverflowError):
        return None


class _Device:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._partial = b""
        self.fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
        self.overruns = 0

    def read(self) -> tuple[list[bytes], bool]:
        """Reads up to about a batch of lines, and says whether that was all."""
        lines: list[bytes] = []
        for _ in range(BATCH):
            try:
                data = os.read(self.fd, _READ_SIZE)
            except BlockingIOError:
                return lines, True
            except BrokenPipeError:
                # Unread records were overwritten. The kernel has moved us on to the oldest one left.
                self.overruns += 1
                continue
            if not data:
                if lines:
                    break
                raise OSError(f"{self._path} has an end, so it is not the kernel's log")
            *whole, partial = (self._partial + data).split(b"\n")
            self._partial = partial[:_READ_SIZE]
            lines += whole
            if len(lines) >= BATCH:
                break
        return lines, False


async def newest_sequence(path: Path = Path("/dev/kmsg")) -> int | None:
    """The sequence number of the newest kernel record, if there is one. Raises OSError."""
    device = _Device(path)
    newest = None
    try:
        for _ in range(_MOST_BATCHES):
            lines, drained = device.read()
            if record := next(filter(None, map(parse_record, reversed(lines))), None):
                newest = record.sequence
            if drained:
                break
            await asyncio.sleep(0)
    finally:
        os.close(device.fd)
    return newest


async def backlog(path: Path = Path("/dev/kmsg")) -> list[KernelRecord]:
    """The kernel records that are in the log now. Raises OSError."""
    device = _Device(path)
    records: list[KernelRecord] = []
    try:
        for _ in range(_MOST_BATCHES):
            lines, drained = device.read()
            records += filter(None, map(parse_record, lines))
            if drained:
                break
            await asyncio.sleep(0)
    finally:
        os.close(device.fd)
    return records


async def follow(after: int, path: Path = Path("/dev/kmsg")) -> AsyncGenerator[list[KernelRecord], None]:
    """Kernel records with a sequence number above `after` (-1: all that are left), for ever. Raises OSError."""
    device = _Device(path)
    warned_at = 0
    try:
        while True:
            lines, drained = device.read()
            if device.overruns > 10 * warned_at:
                warned_at = device.overruns
                log.warning("The kernel log was overwritten before it was read (%d times so far)", warned_at)
            if batch := [record for line in lines if (record := parse_record(line)) and record.sequence > after]:
                yield batch
            # A flood must not starve the rest of the agent.
            await (readable(device.fd) if drained else asyncio.sleep(0))
    finally:
        os.close(device.fd)
