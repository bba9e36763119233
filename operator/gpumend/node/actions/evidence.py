"""What a reset or reboot is about to destroy. Every part is bounded: it ends up in an API object."""

import asyncio
import os
import re
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from gpumend.detect.readings import GpuReading, KernelRecord, Probe
from gpumend.node import hostfs
from gpumend.node.procfs.processes import Process

FIRST_LINES, LAST_LINES, LINE_LENGTH = 10, 30, 300
GPUS, READING_LENGTH = 16, 600
PROCESSES, THREADS, FRAMES, PROCESS_LENGTH = 12, 2, 10, 900
LOG_SECONDS = 3.0
_LOG_IDLE = 0.3
_FROM_THE_DRIVER = re.compile(r"NVRM|nvidia|blocked for more than|AER:")
_XID = re.compile(r"NVRM: Xid|nvidia-nvswitch\d+: SXid")


async def kernel_lines(batches: AsyncIterator[Sequence[KernelRecord]]) -> list[str]:
    """The driver's last lines, after the first Xids: in a storm, those are the ones that name the cause."""
    first: list[KernelRecord] = []
    last: deque[KernelRecord] = deque(maxlen=LAST_LINES)
    with suppress(TimeoutError, OSError, StopAsyncIteration):
        async with asyncio.timeout(LOG_SECONDS):
            while True:
                async with asyncio.timeout(_LOG_IDLE if last else LOG_SECONDS / 3):
                    batch = await anext(batches)
                for record in batch:
                    if len(first) < FIRST_LINES and _XID.match(record.text):
                        first.append(record)
                    elif _FROM_THE_DRIVER.search(record.text):
                        last.append(record)
    records = sorted([*first, *last], key=lambda record: record.sequence)
    return [hostfs.one_line(f"[{record.uptime:.3f}] {record.text}", LINE_LENGTH) for record in records]


def nvml_lines(probe: Probe | None, gpus: Sequence[GpuReading], now: float) -> list[str]:
    """Describes the last probe and each GPU, for the evidence.

    `gpus` are from the last probe that was answered, which need not be `probe`.
    """
    lines = []
    if probe:
        state = f"NVML: {probe.state} {probe.message}".strip() + (f" (on {probe.hung_on})" if probe.hung_on else "")
        lines.append(f"{state}; driver {probe.driver_version or 'unknown'} in {probe.driver_root or 'no known place'}")
    for gpu in gpus[:GPUS]:
        fields = asdict(gpu)
        fields |= fields.pop("sample") or {}
        age = f" {now - gpu.sample.t:.0f}s ago" if gpu.sample else ""
        static = ("pci", "t", "gpm", "model", "serial", "vbios", "mig_uuids", "nvlink_peers", "resets_with")
        said = (f"{key}={value}" for key, value in fields.items() if value not in (None, ()) and key not in static)
        lines.append(f"{gpu.pci}{age}: {' '.join(said)}")
    return [hostfs.one_line(line, READING_LENGTH) for line in lines]


def _blocked_stacks(proc: Path, pid: int) -> list[str]:
    stacks: list[str] = []
    with suppress(OSError):
        for thread in sorted(os.listdir(f"{proc}/{pid}/task"), key=int):
            task = f"{proc}/{pid}/task/{thread}"
            if hostfs.read(f"{task}/stat").rpartition(")")[2].split()[:1] == ["D"]:
                frames = [
                    re.sub(r"^\[<\w+>\] |\+0x\w+/0x\w+", "", f) for f in hostfs.read(f"{task}/stack").splitlines()
                ]
                stacks.append(f"thread {thread} is blocked in {' < '.join(frames[:FRAMES]) or 'the kernel'}")
            if len(stacks) == THREADS:
                break
    return stacks


def process_lines(proc: Path, openers: Sequence[Process], pods: dict[str, str]) -> list[str]:
    """Describes the processes on the GPUs, blocked ones first."""
    stacks = {process.pid: _blocked_stacks(proc, process.pid) for process in openers}
    lines = []
    for process in sorted(openers, key=lambda process: not stacks[process.pid])[:PROCESSES]:
        devices = " ".join(f"nvidia{minor}" for minor in sorted(process.minors)) or "no GPU"
        state = f"state {process.state}" + (", killed" if process.dying else "")
        parts = [f"{process.title(pods)}: {state}, has {devices} open", *stacks[process.pid]]
        lines.append(hostfs.one_line("; ".join(parts), PROCESS_LENGTH))
    return lines + ([f"and {len(openers) - PROCESSES} more"] if len(openers) > PROCESSES else [])
