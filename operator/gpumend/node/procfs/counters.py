"""Samples the counters of processes. It reads only files that need no process's memory lock."""

import os
import re
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpumend.detect.processes.readings import VARIABLES, Launch, PodSample, ProcessSample
from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs
from gpumend.node.deadline import within
from gpumend.node.procfs import processes
from gpumend.node.procfs.environment import read_variables

DEADLINE = 5.0
MOST_PROCESSES = 2048
"""A pod with more than this is not sampled."""
EXECUTED_WITHIN = 1.0
"""A process's environment is read once it is this old, since exec replaces it."""

_TICKS, _PAGE = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
_FIELD = re.compile(r"^(NSpid|\w+_ctxt_switches|[rw]char|read_bytes|write_bytes):.*?(\d+)$", re.MULTILINE)
_FREEZERS = ("do_freezer_trap", "__refrigerator")


def all_pids(proc: Path) -> set[int]:
    return set(map(int, filter(str.isdigit, os.listdir(proc))))


def stat_fields(proc: Path, pid: int) -> list[str]:
    """The fields of a process's stat file that follow its name. Empty if it is gone."""
    return hostfs.read(f"{proc}/{pid}/stat").rpartition(")")[2].split()


def sample_process(proc: Path, pid: int) -> ProcessSample | None:
    """None if the process is gone. Raises PermissionError if its counters are closed to us."""
    directory, fields = f"{proc}/{pid}", stat_fields(proc, pid)
    if len(fields) < 22:
        return None
    try:
        moved = "" if fields[0] in "ZX" and fields[17] in "01" else Path(f"{directory}/io").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return None
    found = {name: int(value) for name, value in _FIELD.findall(hostfs.read(f"{directory}/status") + moved)}
    return ProcessSample(
        pid=pid,
        inner_pid=found.get("NSpid", pid),
        parent=int(fields[1]),
        started=int(fields[19]),
        state=fields[0],
        threads=int(fields[17]),
        frozen=hostfs.read(f"{directory}/wchan") in _FREEZERS,
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS,
        moved_bytes=sum(found.get(name, 0) for name in ("rchar", "wchar", "read_bytes", "write_bytes")),
        page_faults=sum(map(int, fields[7:11])),
        resident_bytes=int(fields[21]) * _PAGE,
        switches=found.get("voluntary_ctxt_switches", 0) + found.get("nonvoluntary_ctxt_switches", 0),
    )


class PodMembers:
    """Remembers each process's pod."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._pods: dict[int, str | None] = {}
        self._seen_once: set[int] = set()

    def of(self, uids: Collection[str]) -> dict[str, list[int]]:
        """The processes of these pods. A new one is looked up twice, since a runtime moves it to its cgroup."""
        pids = all_pids(self._proc)
        new = pids - self._pods.keys()
        self._pods = {pid: uid for pid, uid in self._pods.items() if pid in pids}
        self._pods |= {pid: processes.pod_of(self._proc, pid) for pid in new | (self._seen_once & pids)}
        self._seen_once = new
        found: dict[str, list[int]] = {}
        for pid, uid in self._pods.items():
            if uid and uid in uids:
                found.setdefault(uid, []).append(pid)
        return found


def descendants(proc: Path, roots: Collection[int]) -> set[int]:
    """These processes and their descendants, but never this process or its children."""
    children: dict[int, list[int]] = {}
    for pid in all_pids(proc) - {os.getpid()}:
        if fields := stat_fields(proc, pid):
            children.setdefault(int(fields[1]), []).append(pid)
    found, level = set[int](), set(roots)
    while level:
        found |= level
        level = {child for pid in level for child in children.get(pid, ())} - found
    return found


class ProcessSampler:
    """Samples processes, and remembers what their launchers told them."""

    def __init__(self, proc: Path) -> None:
        self._proc, self._members = proc, PodMembers(proc)
        self._launches: dict[tuple[int, int], Launch] = {}

    def _sample_each(self, pids: Iterable[int], gpus: Sequence[GpuReading]) -> list[ProcessSample]:
        samples = filter(None, (sample_process(self._proc, pid) for pid in sorted(pids)))
        return [
            replace(each, gpus=tuple(gpu.pci for gpu in gpus if each.pid in (processes.contexts(gpu) or ())))
            for each in samples
        ]

    async def _with_launches(self, samples: Sequence[ProcessSample]) -> dict[int, ProcessSample]:
        known = {key: self._launches[key] for each in samples if (key := (each.pid, each.started)) in self._launches}
        settled = (time.clock_gettime(time.CLOCK_BOOTTIME) - EXECUTED_WITHIN) * _TICKS
        new = (each for each in samples if (each.pid, each.started) not in known and each.started <= settled)
        started = {each.pid: each.started for each in sorted(new, key=lambda each: (not each.gpus, each.started))}
        for pid, variables in (await read_variables(self._proc, list(started), VARIABLES)).items():
            known[pid, started[pid]] = Launch.of(variables)
        self._launches = known
        return {each.pid: replace(each, launch=known.get((each.pid, each.started))) for each in samples}

    async def sample_pods(self, names: Mapping[str, str], gpus: Sequence[GpuReading]) -> dict[str, PodSample]:
        """Samples the pods whose names are given by UID, and returns them by name. Raises OSError."""

        def scan() -> dict[str, list[ProcessSample]]:
            members = self._members.of(names)
            return {uid: self._sample_each(pids, gpus) for uid, pids in members.items() if len(pids) <= MOST_PROCESSES}

        pods = await within(DEADLINE, scan)
        launched = await self._with_launches([each for samples in pods.values() for each in samples])
        return {names[uid]: PodSample(uid, tuple(launched[each.pid] for each in found)) for uid, found in pods.items()}

    async def sample_trees(self, roots: Collection[int], gpus: Sequence[GpuReading]) -> list[ProcessSample]:
        """Samples these processes and their descendants. Raises OSError."""
        samples = await within(DEADLINE, lambda: self._sample_each(descendants(self._proc, roots), gpus))
        return list((await self._with_launches(samples)).values())
