"""Who is on the GPUs: by the kubelet and by /proc, asked as seldom as each allows."""

import logging
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from gpumend.detect.readings import GpuReading, Usage
from gpumend.node import podresources
from gpumend.node.podresources import Grant
from gpumend.node.procfs import processes
from gpumend.node.procfs.processes import Process
from gpumend.node.protobuf import NoAnswer

log = logging.getLogger(__name__)

ASK_KUBELET_EVERY = 60.0
"""Sooner when a pod or a GPU process comes or goes."""
SCAN_EVERY = 300.0
SCAN_SHARE = 0.001
"""Of one core. On a node with very many descriptors, scans are further apart to stay within it."""


class Occupancy:
    """Keeps track of the pods and processes on the GPUs. Every method blocks."""

    def __init__(self, host_root: Path, kubelet_root: str | None) -> None:
        self._host_root = host_root
        self._proc = host_root / "proc"
        self._kubelet_root = kubelet_root
        self._grants: list[Grant] | None = None
        self._asked: tuple[float, object] = (0.0, None)
        self._next_scan = 0.0
        self._last_warning = ""
        self.pod_names: dict[str, str] = {}
        self.openers: list[Process] = []
        self.fabric_manager = True
        """Whether it runs. Looked up only on a node with NVSwitches."""

    def scan(self, gpus: Sequence[GpuReading]) -> list[Process]:
        """Everyone on a GPU right now."""
        began = time.thread_time()
        pids = {pid for gpu in gpus for pid in processes.contexts(gpu) or ()}
        all_processes = processes.scan(self._proc, pids)
        self.openers = [process for process in all_processes if not process.is_gpumend]
        self.pod_names = processes.pod_names(self._host_root)
        self._next_scan = time.monotonic() + max(SCAN_EVERY, (time.thread_time() - began) / SCAN_SHARE)
        self._find_fabric_manager(gpus)
        return all_processes

    def scan_soon(self) -> None:
        """Schedules a scan for when the monitors that were paused for a reset are likely to be back."""
        self._next_scan = time.monotonic() + 60

    def _find_fabric_manager(self, gpus: Sequence[GpuReading]) -> None:
        if any(gpu.nvswitch for gpu in gpus):
            self.fabric_manager = processes.is_running(self._proc, processes.FABRIC_MANAGER)

    def usage(self, gpus: Sequence[GpuReading]) -> Usage:
        if not gpus:
            return Usage()
        if time.monotonic() >= self._next_scan:
            self.scan(gpus)
        else:
            self._rescan(gpus)
            self.pod_names = processes.pod_names(self._host_root)
            if not self.fabric_manager:
                self._find_fabric_manager(gpus)
        holders = {
            gpu.pci: tuple(sorted({p.title(self.pod_names, pid=False) for p in lingering}))
            for gpu in gpus
            if (lingering := processes.lingering(self.openers, gpu))
        }
        pods = self._pods(gpus)
        return Usage(pods, holders, {gpu.pci: found for gpu in gpus if (found := self._other_pods(gpu, pods[gpu.pci]))})

    def _rescan(self, gpus: Sequence[GpuReading]) -> None:
        """Brings `openers` up to date between two scans, without reading a running job's descriptors again."""
        at_work = {pid for gpu in gpus for pid in processes.contexts(gpu) or ()}
        same = [p for p in self.openers if p.uses_cuda and p.name not in processes.MONITORS]
        same = [p for p in same if (self._proc / str(p.pid)).exists()]
        # A monitor that was stopped must not go on ruling out a reset until the next scan.
        others = at_work.union(p.pid for p in self.openers).difference(p.pid for p in same)
        self.openers = [*same, *(p for p in processes.scan(self._proc, at_work, among=others) if not p.is_gpumend)]

    def _other_pods(self, gpu: GpuReading, on_it: Collection[str]) -> tuple[str, ...]:
        """The pods that have a GPU open and are not on it, as a monitor does, or a privileged pod with CUDA."""
        holding = (p for p in self.openers if p.holds(gpu) and p.name not in processes.NO_OBSTACLE and not p.dying)
        names = {self.pod_names.get(process.pod_uid or "") for process in holding}
        return tuple(sorted(name for name in names if name and name not in on_it))

    def _pods(self, gpus: Sequence[GpuReading]) -> dict[str, tuple[str, ...]]:
        cache_key = (set(self.pod_names), [processes.contexts(gpu) for gpu in gpus])
        try:
            if self._grants is None or time.monotonic() >= self._asked[0] or cache_key != self._asked[1]:
                self._grants = None
                self._grants = podresources.ask_kubelet(self._host_root, self._kubelet_root)
                self._asked = (time.monotonic() + ASK_KUBELET_EVERY, cache_key)
            self._last_warning = ""
        except NoAnswer as error:
            if str(error) != self._last_warning:
                log.warning("only their processes show which pod has which GPU: %s", error)
            self._last_warning = str(error)
        pods = podresources.pods_by_gpu(self._grants or (), gpus)
        # A privileged pod, or one that shares a GPU under HAMi or KAI, uses GPUs that the kubelet never gave it.
        for gpu in gpus:
            for pid in processes.contexts(gpu) or ():
                process = processes.describe(self._proc, pid)
                if not process or process.name in processes.MONITORS or process.is_gpumend:
                    continue
                if name := self.pod_names.get(process.pod_uid or ""):
                    pods[gpu.pci].add(name)
        return {pci: tuple(sorted(names)) for pci, names in pods.items()}
