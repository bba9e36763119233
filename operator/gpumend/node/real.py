"""The Host of a real machine, seen through a mount of its root."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from dataclasses import replace
from pathlib import Path

from gpumend.api.activity import NcclReport, ProcessInfo
from gpumend.api.health import Evidence
from gpumend.api.vocabulary import OrderAction, parse_duration
from gpumend.detect.gpu.load_run import LoadRun
from gpumend.detect.processes.readings import PodSample, ProcessSample, Threads
from gpumend.detect.readings import BlockedTask, GpuReading, KernelRecord, Probe, ProbeState, Usage
from gpumend.node import hostfs, kmsg
from gpumend.node.actions import evidence, resettable
from gpumend.node.actions.effects import STATE, Effects, HostEffects, Refused
from gpumend.node.actions.lock import locked
from gpumend.node.actions.reboot import Rebooter
from gpumend.node.actions.reset import Holders, Resetter, Timeouts
from gpumend.node.cuda.canary import run_canary
from gpumend.node.cuda.load.run import not_run, run_load
from gpumend.node.deadline import within
from gpumend.node.driver import NO_DRIVER, DriverInstall, find_driver
from gpumend.node.host import ActionResult, CanaryResult, CanaryVerdict, GpuWorkload, PodPorts
from gpumend.node.nccl.ask import NcclAsker
from gpumend.node.nvml.prober import Prober
from gpumend.node.occupancy import Occupancy
from gpumend.node.procfs import processes
from gpumend.node.procfs.blocked import blocked_in_driver
from gpumend.node.procfs.counters import ProcessSampler
from gpumend.node.procfs.inspect import inspect_pods
from gpumend.node.servers.pods import PortFinder
from gpumend.node.stacks.reader import read_stacks
from gpumend.node.sysfs.passthrough import bound_to_vfio

log = logging.getLogger(__name__)

LET_GO_FILE = f"{STATE}/let-go"
FORCE_REBOOT_AFTER = "GPUMEND_FORCE_REBOOT_AFTER"
"""An environment variable: a duration, or `never`."""
FIND_DRIVER_EVERY = 10.0
FIND_BLOCKED_EVERY = 30.0
FIND_PASSTHROUGH_EVERY = 30.0
RESTORE_EVERY = 60.0
PROC_SECONDS = 30.0


class RealHost:
    simulated = False

    def __init__(
        self,
        host_root: Path,
        *,
        allowed: frozenset[OrderAction] = frozenset(),
        driver_root: str | None = None,
        kubelet_root: str | None = None,
        runtime_socket: str | None = None,
        reboot_command: Sequence[str] = (),
        gpm: bool = True,
        effects: Effects | None = None,
        prober: Prober | None = None,
        timeouts: Timeouts | None = None,
        ignored_rdma: Collection[str] = (),
        stacks: bool = True,
    ) -> None:
        self.root, self.ignored_rdma = host_root, ignored_rdma
        self._proc = host_root / "proc"
        self._driver_root = driver_root
        self._effects = effects or HostEffects(host_root, allowed)
        self._prober = prober or Prober(lambda: self._driver.libraries if self._driver else None, gpm=gpm)
        self._occupancy = Occupancy(host_root, kubelet_root)
        self._nccl = NcclAsker(self._proc)
        self._ports = PortFinder(host_root, runtime_socket)
        self._sampler, self._stacks = ProcessSampler(self._proc), stacks
        self._resetter = Resetter(self._effects, timeouts or Timeouts())
        force_after = os.environ.get(FORCE_REBOOT_AFTER, "10m")
        force_seconds = None if force_after == "never" else parse_duration(force_after)
        self._rebooter = Rebooter(host_root, self._effects, reboot_command, force_seconds)
        self._driver: DriverInstall | None = None
        self._gpus: dict[str, GpuReading] = {}
        """The last reading of each. Who is on a GPU matters most once it has stopped saying what it is."""
        self._reachable: set[str] = set()
        self._passthrough: tuple[str, ...] = ()
        self._last_done: dict[str, float] = {}
        self._smi_in_use = asyncio.Lock()
        self._resetting = self._modeset = False
        self._restoring: asyncio.Task[None] | None = None

    async def close(self) -> None:
        if self._restoring:
            self._restoring.cancel()
        await self._prober.close()

    def boot_id(self) -> str:
        return (self._proc / "sys/kernel/random/boot_id").read_text().strip()

    def uptime(self) -> float:
        return time.monotonic()  # The clock of kernel records and of samples.

    def follow_log(self, after: int) -> AsyncIterator[Sequence[KernelRecord]]:
        return kmsg.follow(after, self.root / "dev/kmsg")

    async def log_position(self) -> int | None:
        with suppress(OSError):
            return await kmsg.newest_sequence(self.root / "dev/kmsg")
        return None

    def order_lock(self) -> AbstractAsyncContextManager[None]:
        return locked(self._effects.state)

    def _due(self, task: str, every: float) -> bool:
        if time.monotonic() - self._last_done.get(task, -math.inf) < every:
            return False
        self._last_done[task] = time.monotonic()
        return True

    def _find_driver(self) -> DriverInstall | None:
        self._driver = find_driver(self.root, self._driver_root)
        self._modeset = hostfs.read(self.root / resettable.DRM_MODESET).strip() in ("Y", "1")
        if self._driver:
            self._effects.mirror_devices(self._driver.chroot)
        return self._driver

    async def probe(self) -> Probe:
        if self._resetting:
            return Probe(self.uptime(), ProbeState.UNAVAILABLE, message="a reset is under way")
        if self._due("find driver", FIND_DRIVER_EVERY):
            self._find_driver()
            self._restore_pending_persistence()
        probe = await self._without_passthrough(await self._prober.probe())
        if probe.state is ProbeState.ANSWERED:
            self._remember(probe.gpus)
        blocked = await self._blocked() if self._due("find blocked", FIND_BLOCKED_EVERY) else None
        return replace(probe, gpus=tuple(map(self._with_reset_limits, probe.gpus)), blocked=blocked)

    async def _without_passthrough(self, probe: Probe) -> Probe:
        """Leaves out the GPUs that are bound to vfio-pci. NVML's old handle on one calls it lost."""
        earlier, reachable = self._passthrough, {gpu.pci for gpu in probe.gpus if not gpu.lost}
        if self._due("find passthrough", FIND_PASSTHROUGH_EVERY) or reachable != self._reachable:
            self._passthrough, self._reachable = bound_to_vfio(self.root), reachable
        if self._passthrough != earlier:
            await self._prober.close()  # NVML lists the GPUs only when it starts.
        gone = {*earlier, *self._passthrough}
        self._gpus = {pci: gpu for pci, gpu in self._gpus.items() if pci not in gone}
        ours = tuple(gpu for gpu in probe.gpus if gpu.pci not in gone)
        return replace(probe, gpus=ours, passthrough=tuple(sorted(gone)))

    def _remember(self, gpus: Sequence[GpuReading]) -> None:
        answering = {gpu.pci: gpu for gpu in gpus if gpu.uuid or gpu.pci not in self._gpus}
        silent = {pci: replace(gpu, sample=None) for pci, gpu in self._gpus.items() if pci not in answering}
        self._gpus = dict(sorted((silent | answering).items()))

    async def _blocked(self) -> tuple[BlockedTask, ...] | None:
        pids = {pid for gpu in self._gpus.values() for pid in processes.contexts(gpu) or ()}
        with suppress(TimeoutError):
            return await within(PROC_SECONDS, lambda: blocked_in_driver(self._proc, pids))
        return None

    def _with_reset_limits(self, gpu: GpuReading) -> GpuReading:
        because = (
            self._effects.refusal(OrderAction.RESET_GPU)
            or resettable.obstacle(gpu, self._driver, self._occupancy.openers, modeset=self._modeset)
            or ("nvidia-smi says that it does not support it" if gpu.pci in self._resetter.unsupported else None)
        )
        peers = resettable.resets_with(gpu, list(self._gpus.values()), fabric_manager=self._occupancy.fabric_manager)
        return replace(gpu, not_resettable_because=because, resets_with=peers)

    def _restore_pending_persistence(self) -> None:
        """Turns persistence mode back on where a reset left it off.

        That follows an agent that died in the middle of a reset, or a GPU that would not take the setting then.
        """

        async def restore(driver: DriverInstall) -> None:
            async with self._smi_in_use:
                if problem := await self._resetter.restore(driver):
                    log.warning("cannot turn persistence mode back on: %s", problem)

        able = self._driver and self._driver.smi and not self._effects.refusal(OrderAction.RESET_GPU)
        if (
            able
            and self._resetter.pending_restores()
            and not self._smi_in_use.locked()
            and self._due("restore", RESTORE_EVERY)
        ):
            assert self._driver
            self._restoring = asyncio.create_task(restore(self._driver))

    async def let_go(self) -> None:
        await self._prober.close()

    def told_to_let_go(self) -> bool:
        return os.path.lexists(hostfs.under(self.root, LET_GO_FILE))

    async def usage(self) -> Usage:
        gpus = list(self._gpus.values())
        try:
            return await within(PROC_SECONDS, lambda: self._occupancy.usage(gpus))
        except (TimeoutError, OSError) as error:
            log.warning("cannot tell who is on the GPUs: %r", error)
            return Usage()

    def _chosen(self, gpus: Sequence[str]) -> list[GpuReading]:
        """The last readings of these GPUs (empty: of all).

        One that NVML never described has no known device file, so whoever holds any GPU counts as holding it.
        """
        return [self._gpus.get(pci) or GpuReading(pci) for pci in gpus or self._gpus]

    async def _gpu_processes(self) -> list[processes.Process]:
        gpus = list(self._gpus.values())
        return await within(PROC_SECONDS, lambda: self._occupancy.scan(gpus))

    async def workloads(self, gpus: Sequence[str]) -> list[GpuWorkload]:
        # NVML is not asked by an agent that was told to keep away from it.
        fresh = not self.told_to_let_go() and (await self.probe()).state is ProbeState.ANSWERED
        try:
            others = [process for process in await self._gpu_processes() if not process.is_gpumend]
        except (TimeoutError, OSError) as error:
            return [GpuWorkload(f"whatever runs there, since /proc could not be read ({error!r})")]
        found = processes.at_work(others, self._chosen(gpus) or [GpuReading("")], fresh=fresh)
        return [GpuWorkload(process.title(self._occupancy.pod_names), process.pod_uid) for process in found]

    async def evidence(self) -> Evidence:
        async with aclosing(kmsg.follow(-1, self.root / "dev/kmsg")) as batches:
            kernel_lines = await evidence.kernel_lines(batches)
        try:
            all_processes, pods = await self._gpu_processes(), self._occupancy.pod_names
            lines = await within(PROC_SECONDS / 3, lambda: evidence.process_lines(self._proc, all_processes, pods))
        except (TimeoutError, OSError) as error:
            lines = [f"/proc could not be read ({error!r})"]
        nvml = evidence.nvml_lines(self._prober.last, list(self._gpus.values()), self.uptime())
        return Evidence(kernel_lines=kernel_lines, nvml=nvml, processes=lines)

    async def pod_processes(self, uids: Sequence[str]) -> dict[str, list[ProcessInfo]]:
        return await inspect_pods(self._proc, uids, list(self._gpus.values()))

    async def sample_pods(self, paths: Collection[str]) -> dict[str, PodSample]:
        names = {uid: path for uid, path in self._occupancy.pod_names.items() if path in paths}
        return await self._sampler.sample_pods(names, list(self._gpus.values()))

    async def read_stacks(
        self, processes: Sequence[ProcessSample]
    ) -> AsyncIterator[tuple[ProcessSample, Threads | None]]:
        if self._stacks:
            async for found in read_stacks(processes):
                yield found
        else:
            for process in processes:
                yield process, None

    @property
    def finds_ports(self) -> bool:
        return self._ports.has_runtime

    async def server_ports(self, paths: Collection[str]) -> dict[str, PodPorts]:
        return await self._ports.find(self._occupancy.pod_names, paths)

    async def ask_nccl(self, uids: Sequence[str]) -> NcclReport:
        return await self._nccl.ask(uids, list(self._gpus.values()))

    async def _holders(self, gpus: Sequence[GpuReading]) -> Holders | None:
        try:
            holders = resettable.in_the_way(await self._gpu_processes(), gpus or [GpuReading("")])
        except (TimeoutError, OSError) as error:
            return Holders(f"whatever runs there, since /proc could not be read ({error!r})", may_leave=True)
        names = [process.title(self._occupancy.pod_names) for process in holders]
        listed = ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")
        return Holders(listed, any(map(resettable.may_leave, holders))) if holders else None

    async def reset(self, gpus: Sequence[str]) -> ActionResult:
        if refusal := self._effects.refusal(OrderAction.RESET_GPU):
            return ActionResult(False, refusal)
        driver = self._find_driver()
        if not driver or not driver.smi:
            return ActionResult(False, resettable.lacks_smi(driver))
        chosen = self._chosen(gpus)
        named = {gpu.pci for gpu in chosen}
        # Never widened here: nobody has drained the others.
        if others := {peer for gpu in chosen for peer in self._with_reset_limits(gpu).resets_with} - named:
            return ActionResult(False, f"it can be reset only together with {', '.join(sorted(others))}")
        everything = not gpus or (named >= self._gpus.keys() and any(gpu.nvswitch for gpu in chosen))
        # A guest's switches are its host's.
        everything = everything and all(gpu.virtualization != "Passthrough" for gpu in chosen)
        async with self._smi_in_use:
            self._resetting = True
            try:
                await self._prober.close()
                return await self._resetter.reset(
                    driver, chosen, everything=everything, look=lambda: self._holders(chosen)
                )
            except (OSError, Refused) as error:
                return ActionResult(False, f"the reset could not be run: {error}")
            finally:
                self._resetting = False
                self._occupancy.scan_soon()

    async def reboot(self, reason: str) -> ActionResult:
        try:
            return await self._rebooter.reboot(reason, self.boot_id())
        except (OSError, Refused) as error:
            return ActionResult(self.reboot_begun(), f"the reboot command could not be run: {error}")

    def reboot_begun(self) -> bool:
        return self._rebooter.begun(self.boot_id())

    async def canary(self, gpu: str) -> CanaryResult:
        if not (driver := self._find_driver()):
            return CanaryResult(CanaryVerdict.INCONCLUSIVE, f"The GPU was not tested: {NO_DRIVER}")
        return await run_canary(gpu, driver.libraries)

    async def load_test(self, gpus: Sequence[str], seconds: float) -> list[LoadRun]:
        if self.told_to_let_go():
            return [not_run(gpu, f"{LET_GO_FILE} asks gpumend to keep away from the driver") for gpu in gpus]
        if not (driver := self._find_driver()):
            return [not_run(gpu, NO_DRIVER) for gpu in gpus]
        return await run_load(gpus, seconds, driver.libraries)
