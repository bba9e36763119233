"""What /proc shows of a pod's GPU processes. Nothing here signals, traces or stops them."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpumend.api.activity import ProcessInfo
from gpumend.detect.readings import GpuReading
from gpumend.node import hostfs
from gpumend.node.deadline import within
from gpumend.node.procfs import processes
from gpumend.node.procfs.environment import read_variables
from gpumend.node.procfs.processes import Process

DEADLINE = 5.0
MOST_PROCESSES = 16
STACK_FRAMES = 8
LONGEST_SYMBOL = 80
STOPPED = ("T", "t")

_USUAL_STATES = ("R", "S")
_STATE = re.compile(r"^State:\s*(.+)$", re.MULTILINE)
_INNERMOST_PID = re.compile(r"^NSpid:.*\s(\d+)$", re.MULTILINE)
_FRAME = re.compile(r"^\[<\w+>\] ([^+\s]+)\S*( \[\w+\])?", re.MULTILINE)
_RANK = re.compile(r"[0-9]{1,9}")


@dataclass(frozen=True)
class PodProcesses:
    all_processes: list[Process]
    on_gpus: list[Process]
    """The most relevant first."""


def find_pods(proc: Path, uids: Collection[str], gpus: Sequence[GpuReading]) -> dict[str, PodProcesses]:
    """By UID. A pod is left out if none of its processes can be seen: even an empty one has its pause process."""
    members: dict[str, list[Process]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir(proc))):
        cgroup = hostfs.read(f"{proc}/{pid}/cgroup").replace("_", "-")
        process = processes.describe(proc, pid) if any(uid in cgroup for uid in uids) else None
        if process and process.pod_uid and process.pod_uid in uids:
            members.setdefault(process.pod_uid, []).append(process)
    contexts = {pid for gpu in gpus for pid in processes.contexts(gpu) or ()}
    found = {}
    for uid, all_processes in members.items():
        pids = [process.pid for process in all_processes]
        if not any(_is_closed_to_us(proc, pid) for pid in pids):
            found[uid] = PodProcesses(all_processes, _ranks(processes.scan(proc, contexts, among=pids), contexts))
    return found


def _is_closed_to_us(proc: Path, pid: int) -> bool:
    try:
        os.close(os.open(f"{proc}/{pid}/fd", os.O_RDONLY))
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _ranks(openers: Sequence[Process], contexts: Collection[int]) -> list[Process]:
    """Leaves out a data loader's workers, which only inherited their rank's descriptors."""
    ranks = {process.pid for process in openers if process.pid in contexts}
    kept = [process for process in openers if process.pid in ranks or process.parent not in ranks]
    return sorted(kept, key=lambda process: (process.pid not in ranks, process.state in _USUAL_STATES, process.pid))


def _describe(proc: Path, process: Process, gpus: Sequence[GpuReading]) -> ProcessInfo:
    directory = f"{proc}/{process.pid}"
    status = hostfs.read(f"{directory}/status")
    state, inner_pid = _STATE.search(status), _INNERMOST_PID.search(status)
    channel = hostfs.one_line(hostfs.read(f"{directory}/wchan"), LONGEST_SYMBOL)
    # The kernel stack of a process that runs holds only leftovers.
    stack = "" if process.state == "R" else hostfs.read(f"{directory}/stack")
    frames = _FRAME.findall(stack)[:STACK_FRAMES]
    return ProcessInfo(
        pid=int(inner_pid[1]) if inner_pid else process.pid,
        name=process.name,
        gpus=[gpu.pci for gpu in gpus if process.pid in (processes.contexts(gpu) or ())],
        state=hostfs.one_line(state[1], 32) if state else process.state,
        wait_channel=None if channel in ("", "0") else channel,
        kernel_stack=[hostfs.one_line(function + module, LONGEST_SYMBOL) for function, module in frames] or None,
    )


def _rank(variables: Mapping[str, str]) -> int | None:
    found = _RANK.fullmatch(variables.get("RANK", ""))
    return int(found[0]) if found else None


async def inspect_pods(proc: Path, uids: Collection[str], gpus: Sequence[GpuReading]) -> dict[str, list[ProcessInfo]]:
    """Each pod's processes that have a GPU open. Raises TimeoutError or OSError."""

    def scan() -> dict[str, dict[int, ProcessInfo]]:
        return {
            uid: {process.pid: _describe(proc, process, gpus) for process in pod.on_gpus[:MOST_PROCESSES]}
            for uid, pod in find_pods(proc, uids, gpus).items()
        }

    pods = await within(DEADLINE, scan)
    variables = await read_variables(proc, [pid for pod in pods.values() for pid in pod], ["RANK"])
    return {
        uid: [info.replace(rank=_rank(variables.get(pid, {}))) for pid, info in pod.items()]
        for uid, pod in pods.items()
    }
