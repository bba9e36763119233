"""Finds the ports that a pod declares and that its own processes listen on."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from gpumend.detect.servers.declared import Declared, declared
from gpumend.node import protobuf, runtime
from gpumend.node.deadline import within
from gpumend.node.host import PodPorts
from gpumend.node.procfs.counters import MOST_PROCESSES, PodMembers
from gpumend.node.servers.ports import DEADLINE, ListeningPort, find_ports

log = logging.getLogger(__name__)


class PortFinder:
    def __init__(self, host_root: Path, runtime_socket: str | None) -> None:
        self._host_root, self._runtime_socket = host_root, runtime_socket
        self._members = PodMembers(host_root / "proc")
        self._declared: dict[str, tuple[frozenset[int], Declared]] = {}
        """By UID: the pod's processes when the runtime was asked, and what it declares."""
        self._ports: dict[str, list[ListeningPort]] = {}
        self._last_warning = ""

    @property
    def has_runtime(self) -> bool:
        return bool(runtime.find_sockets(self._host_root, self._runtime_socket))

    def _read_declared(self, uid: str, path: str) -> Declared:
        sockets = runtime.find_sockets(self._host_root, self._runtime_socket)
        try:
            return declared(*runtime.ports_and_annotations(sockets, uid))
        except ValueError as error:
            log.warning("the server in pod %s is not watched: %s", path, error)
            return Declared()

    def _of_pod(self, uid: str, path: str, pids: Collection[int]) -> PodPorts:
        asked_with, found = self._declared.get(uid, (frozenset(), Declared()))
        # A container that starts later brings its ports with it.
        if not (asked_with.issuperset(pids) or self._ports.get(uid)):
            found = self._read_declared(uid, path)
            self._declared[uid] = frozenset(pids), found
        known, proc = self._ports.get(uid, ()), self._host_root / "proc"
        self._ports[uid] = find_ports(proc, pids, found.ports, known) if found.ports else []
        return PodPorts(uid, self._ports[uid], found.kinds)

    def _find(self, names: Mapping[str, str], paths: Collection[str]) -> dict[str, PodPorts]:
        self._declared = {uid: each for uid, each in self._declared.items() if uid in names}
        self._ports = {uid: each for uid, each in self._ports.items() if uid in names}
        members = self._members.of({uid for uid, path in names.items() if path in paths})
        found = {}
        for uid, pids in ((uid, pids) for uid, pids in members.items() if len(pids) <= MOST_PROCESSES):
            try:
                found[names[uid]] = self._of_pod(uid, names[uid], pids)
            except protobuf.NoAnswer as error:
                if str(error) != self._last_warning:
                    log.warning("cannot read the ports of pod %s: %s", names[uid], error)
                self._last_warning = str(error)
        return found

    async def find(self, names: Mapping[str, str], paths: Collection[str]) -> dict[str, PodPorts]:
        """The ports of the pods with these paths. `names` has all of the node's pods by UID. Raises OSError."""
        return (
            await within(DEADLINE + 2 * protobuf.TIMEOUT, lambda: self._find(names, paths)) if self.has_runtime else {}
        )
