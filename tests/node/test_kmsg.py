"""A FIFO stands in for /dev/kmsg."""

import asyncio
import os
import threading
from contextlib import aclosing
from pathlib import Path

import pytest

from gpumend.detect.kernel import LogDetector
from gpumend.detect.readings import KernelRecord
from gpumend.node import kmsg


@pytest.fixture
def device(tmp_path):
    os.mkfifo(path := tmp_path / "kmsg")
    with open(path, "r+b", buffering=0) as writer:
        yield path, writer


async def first_batch(after: int, path: Path) -> list[KernelRecord]:
    async with aclosing(kmsg.follow(after, path)) as batches:
        async with asyncio.timeout(10):
            return await anext(batches)


def test_only_new_kernel_records_come_through_and_stay_escaped(device):
    path, writer = device
    writer.write(
        b"6,4,1000000,-;answered before the restart\n"
        b"4,5,2500000,-,caller=T1;a;b\\x0aNVRM: c\n SUBSYSTEM=pci\n 0,9,9,-;metadata\n"
        b"12,6,3000000,-;NVRM: Xid (PCI:0000:01:00): 79, from a program\n"
        b"4,x,y,-;broken\n"
    )
    assert asyncio.run(first_batch(4, path)) == [KernelRecord(5, 2.5, r"a;b\x0aNVRM: c")]


def test_a_line_arrives_without_waiting_for_a_poll(device):
    path, writer = device

    async def turns_of_the_loop():
        async with aclosing(kmsg.follow(-1, path)) as batches:
            waiting = asyncio.ensure_future(anext(batches))
            for _ in range(10):
                await asyncio.sleep(0)
            assert not waiting.done()
            # With the loop's clock stopped no timer fires, so only the descriptor can wake the reader.
            asyncio.get_running_loop().time = lambda: 0.0
            writer.write(b"4,7,1,-;x\n")
            for _ in range(10):
                await asyncio.sleep(0)
            return [record.sequence for record in waiting.result()]

    assert asyncio.run(turns_of_the_loop()) == [7]


def test_the_newest_position_is_the_last_kernel_records(device):
    path, writer = device
    writer.write(b"4,5,1,-;a\n4,6,1,-;b\n SUBSYSTEM=pci\n12,7,1,-;from a program\n")
    assert asyncio.run(kmsg.newest_sequence(path)) == 6


def test_reading_goes_on_after_an_overrun(device, monkeypatch, caplog):
    path, writer = device
    writer.write(b"4,900,1,-;the oldest one left\n")
    failures, read = [BrokenPipeError()], os.read

    def overrun_once(fd, size):
        if failures:
            raise failures.pop()
        return read(fd, size)

    monkeypatch.setattr(kmsg.os, "read", overrun_once)
    assert [record.sequence for record in asyncio.run(first_batch(3, path))] == [900]
    assert "overwritten" in caplog.text


def test_something_that_is_no_kernel_log_is_an_error(tmp_path):
    for path in (tmp_path / "absent", Path(os.devnull)):
        with pytest.raises(OSError):
            asyncio.run(first_batch(-1, path))


def test_a_flood_comes_in_bounded_batches_and_hides_nothing(device):
    path, writer = device
    flood = 50 * kmsg.BATCH

    def write():
        for start in range(0, flood, 1000):
            numbers = range(start, start + 1000)
            writer.write(b"".join(b"4,%d,1,-;NVRM: Xid (PCI:0000:01:00): 13, ESR 0x%x\n" % (n, n) for n in numbers))
        writer.write(b"4,%d,1,-;NVRM: Xid (PCI:0000:02:00): 79, GPU has fallen off the bus.\n" % flood)

    async def read():
        detector, found, largest = LogDetector(), {13: 0, 79: 0}, 0
        async with aclosing(kmsg.follow(-1, path)) as batches:
            async for batch in batches:
                largest = max(largest, len(batch))
                for record in batch:
                    found[detector.feed(record.text)[0].xid] += 1
                if batch[-1].sequence == flood:
                    break
        return found, largest

    threading.Thread(target=write, daemon=True).start()
    found, largest = asyncio.run(read())
    assert found == {13: flood, 79: 1}
    assert largest < 2 * kmsg.BATCH
