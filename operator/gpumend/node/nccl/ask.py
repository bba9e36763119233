"""Chooses one status port among a job's pods, and has a child ask it. Asking can crash a job, so nothing repeats."""

import asyncio
import re
import sys
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path

from gpumend.api.activity import NcclReport
from gpumend.detect.ranks.report import NO_PORT
from gpumend.detect.readings import GpuReading
from gpumend.node.children.process import Child, ChildEnded
from gpumend.node.deadline import within
from gpumend.node.procfs import inspect, listeners
from gpumend.node.procfs.environment import read_variables
from gpumend.node.procfs.inspect import PodProcesses
from gpumend.node.procfs.listeners import Address

ADDRESS_VARIABLE = "NCCL_RAS_ADDR"
DEFAULT_ADDRESS = "localhost:28028"
PORT_SECONDS = 12.0
"""An answer takes milliseconds, but NCCL waits up to ten seconds for a rank that is stopped."""
FACTOR_VARIABLE = "NCCL_RAS_TIMEOUT_FACTOR"
LARGEST_FACTOR = 2.5
"""That variable stretches the wait. A restart is not held up for longer than this allows."""
SPARE_SECONDS = 4.0
"""To find the port, start the child and parse."""
MOST_CHILDREN = 2

NOT_LOOPBACK = f"the job's {ADDRESS_VARIABLE} is not a loopback address"
SHARED = "a process outside the job listens on NCCL's status port"
STOPPED = "the process that listens on NCCL's status port is stopped"
_ADDRESS = re.compile(r"\[?(?P<host>[\w.:]+)\]?:(?P<port>[0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class Port:
    pid: int
    """A process in its network namespace."""
    address: Address
    listeners: Set[int]
    timeout_factor: float = 1.0
    """How many times the usual time it may take to answer."""


def loopback_addresses(setting: str) -> list[Address]:
    """What a value of NCCL_RAS_ADDR means. Empty unless that is loopback: no name is looked up for a tenant."""
    if not (found := _ADDRESS.fullmatch(setting)):
        return []
    try:
        ips = [ip_address(host) for host in (("127.0.0.1", "::1") if found["host"] == "localhost" else [found["host"]])]
    except ValueError:
        return []
    return [Address(ip, int(found["port"])) for ip in ips if ip.is_loopback]


def timeout_factor(setting: str) -> float:
    return min(max(float(setting), 1.0), LARGEST_FACTOR) if re.fullmatch(r"\d{1,9}(\.\d*)?", setting) else 1.0


def choose(ports: Sequence[Port], own: Set[int], stopped: Set[int]) -> Port | str:
    """The port to ask, or why there is none. `own` are the job's sockets, `stopped` those that cannot answer now."""
    listening = [port for port in ports if port.listeners]
    ours = [port for port in listening if port.listeners <= own]
    if awake := [port for port in ours if port.listeners - stopped]:
        # The kernel picks one of the listeners, and may pick a stopped one.
        return min(awake, key=lambda port: bool(port.listeners & stopped))
    return STOPPED if ours else SHARED if listening else NO_PORT


def _ports(proc: Path, pod: PodProcesses, settings: Mapping[int, str]) -> Iterator[Port]:
    one_process_each = {settings[process.pid]: process.pid for process in pod.on_gpus if process.pid in settings}
    for setting, pid in one_process_each.items():
        for address in loopback_addresses(setting):
            yield Port(pid, address, listeners.reachable(f"{proc}/{pid}", address))


def _find_port(proc: Path, pods: Sequence[PodProcesses], settings: Mapping[int, str]) -> Port | str:
    ports = [port for pod in pods for port in _ports(proc, pod, settings)]
    if settings and not ports:
        return NOT_LOOPBACK
    listening = {inode for port in ports for inode in port.listeners}
    own: set[int] = set()
    stopped: set[int] = set()
    for process in (process for pod in pods for process in pod.all_processes):
        sockets = listeners.sockets_of(f"{proc}/{process.pid}") & listening
        own |= sockets
        stopped |= sockets if process.state in inspect.STOPPED else set()
    return choose(ports, own, stopped)


class NcclAsker:
    def __init__(self, proc: Path, port_seconds: float = PORT_SECONDS) -> None:
        self._proc, self._port_seconds = proc, port_seconds
        self._children = asyncio.Semaphore(MOST_CHILDREN)

    async def ask(self, uids: Sequence[str], gpus: Sequence[GpuReading]) -> NcclReport:
        deadline = self._port_seconds + SPARE_SECONDS
        try:
            async with asyncio.timeout(deadline) as timeout:
                began, port = asyncio.get_running_loop().time(), await self._find(uids, gpus)
                if isinstance(port, str):
                    return NcclReport(problem=port)
                deadline = self._port_seconds * port.timeout_factor + SPARE_SECONDS
                timeout.reschedule(began + deadline)
                return await self._ask(port, deadline)
        except TimeoutError:
            return NcclReport(problem=f"the port could not be found and asked within {deadline:g} s")
        except ChildEnded as ending:
            return NcclReport(problem=f"the process that asks the port {ending}")
        except OSError as error:
            return NcclReport(problem=f"the port could not be looked for: {error.strerror}")

    async def _find(self, uids: Sequence[str], gpus: Sequence[GpuReading]) -> Port | str:
        found = await within(inspect.DEADLINE, lambda: inspect.find_pods(self._proc, uids, gpus))
        pods = [found[uid] for uid in uids if uid in found]
        pids = [process.pid for pod in pods for process in pod.on_gpus[: inspect.MOST_PROCESSES]]
        variables = await read_variables(self._proc, pids, [ADDRESS_VARIABLE, FACTOR_VARIABLE])
        settings = {pid: variables.get(pid, {}).get(ADDRESS_VARIABLE) or DEFAULT_ADDRESS for pid in pids}
        port = await within(inspect.DEADLINE, lambda: _find_port(self._proc, pods, settings))
        if isinstance(port, str):
            return port
        return replace(port, timeout_factor=timeout_factor(variables.get(port.pid, {}).get(FACTOR_VARIABLE, "")))

    async def _ask(self, port: Port, deadline: float) -> NcclReport:
        arguments = (
            f"{self._proc}/{port.pid}/ns/net",
            *port.address,
            self._port_seconds * port.timeout_factor,
            *port.listeners,
        )
        async with self._children:
            child = Child([sys.executable, "-m", "gpumend.node.nccl.child", *map(str, arguments)])
            try:
                message = await child.receive(deadline)
            finally:
                child.discard()
            await child.wait(0.2)
        return NcclReport.model_validate(message)
