"""A simulated machine behind the Host protocol. It touches no device, file or process of the real one."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files

from gpumend.api.health import Evidence
from gpumend.detect.gpu.telemetry import parse_sample
from gpumend.detect.readings import GpuReading, KernelRecord, Probe, ProbeState, Sample, Usage
from gpumend.node.host import ActionResult, CanaryResult, CanaryVerdict, GpuWorkload
from gpumend.sandbox.gpus import Cure as Cure
from gpumend.sandbox.gpus import SimulatedGpu as SimulatedGpu
from gpumend.sandbox.gpus import Symptom as Symptom
from gpumend.sandbox.gpus import Throttle as Throttle
from gpumend.sandbox.load import LoadControls
from gpumend.sandbox.load import LoadTrouble as LoadTrouble
from gpumend.sandbox.network import NetworkControls
from gpumend.sandbox.ranks import RankControls, Ranks, host_pid

REPLAY_SPEED = 4
"""Recorded seconds in each real one."""
TRAINING_ROWS = 7
"""The recording's first rows, before its deadlock."""
NVML_DEADLINE = 1.0
LOG_RECORDS = 10_000
WITHOUT_GPM = ("A10", "A30", "A40", "A100")
PLUGIN_IGNORES = frozenset({13, 31, 43, 45, 68, 109})
"""Any other Xid makes NVIDIA's device plugin withdraw the GPU until the plugin restarts."""
_ARCHITECTURES = {
    "Volta": ("V100",),
    "Ampere": WITHOUT_GPM,
    "Hopper": ("H100", "H200", "H800", "GH200"),
    "Blackwell": ("B200", "B300", "GB200", "GB300"),
}


@dataclass(frozen=True)
class Tenant:
    path: str
    uid: str | None = None
    gpus: tuple[str, ...] = ()
    daemon: bool = False
    holds_gpus: bool = False
    """A monitor: no workload, but in the way of a reset."""
    killed: bool = False


@dataclass(frozen=True)
class MachineEvent:
    """An entry in the machine's own record, against which the operator's can be held."""

    at: datetime
    what: str
    boot_id: str
    gpus: tuple[str, ...]
    tenants: tuple[Tenant, ...]
    reason: str = ""


@cache
def _recording() -> list[Sample]:
    text = (files("gpumend.sandbox") / "recordings" / "h200-training-then-deadlock.jsonl").read_text()
    return [parse_sample(line) for line in text.splitlines()]


def gsp_timeout_line(pci: str, process: str = "nv-hostengine") -> str:
    return (
        f"NVRM: Xid (PCI:{pci}): 119, pid=4127, name={process}, Timeout after 6s of waiting for RPC response from "
        "GPU0 GSP! Expected function 76 (GSP_RM_CONTROL) (0x20802a08 0x18)."
    )


class Machine(RankControls, NetworkControls, LoadControls):
    simulated = True

    def __init__(
        self, gpus: int = 2, model: str = "H100", *, boot_id: str = "", node: str = "", dra: bool = False
    ) -> None:
        """Makes a healthy machine, and boots it. With a `node` name, its GPUs have the same UUIDs in every process.

        With `dra`, a DRA driver serves its GPUs, and every reboot renumbers them.
        """
        self.dra = dra
        NetworkControls.__init__(self)
        LoadControls.__init__(self)
        seed = node or str(uuid.uuid4())
        addresses = [f"0000:{7 + 16 * index:02x}:00" for index in range(gpus)]
        self.gpus = [
            SimulatedGpu(pci, f"NVIDIA {model} (simulated)", f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, seed + pci)}", minor)
            for minor, pci in enumerate(addresses)
        ]
        self.tenants: dict[str, Tenant] = {}
        self.history: list[MachineEvent] = []
        self.driver_problem: str | None = None
        self.handle_open = False
        self.reset_seconds = 0.1
        self.on_reboot: Callable[[], None] | None = None
        self.on_change: Callable[[], None] | None = None
        """Called when what the device plugin would advertise has changed."""
        self.withdrawn: set[str] = set()
        """GPUs that the device plugin has marked unhealthy. Whoever restarts the plugin clears this."""
        self.clock_skew = timedelta()
        """How far the machine's clock is ahead."""
        self._order_lock = asyncio.Lock()
        self._architecture = next((name for name, models in _ARCHITECTURES.items() if model in models), None)
        self._has_gpm = model not in WITHOUT_GPM
        self._power_on(boot_id)

    def _power_on(self, boot_id: str = "") -> None:
        self._boot_id, self._booted = boot_id or str(uuid.uuid4()), time.monotonic()
        self._log: list[KernelRecord] = []
        self._logged = asyncio.Event()
        self._rebooting = False
        self.ranks = Ranks()
        self.rejects_pods = False
        """Its device plugin fails every allocation, until it is restarted."""
        self._restart_network()
        self.log("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  580.65.06  Release Build")

    def _note(self, what: str, gpus: Sequence[str] = (), reason: str = "") -> None:
        self.history.append(
            MachineEvent(datetime.now(UTC), what, self._boot_id, tuple(gpus), tuple(self.tenants.values()), reason)
        )

    def _pods(self) -> list[Tenant]:
        return list(self.tenants.values())

    def _pci(self, index: int) -> str:
        return self.gpus[index].pci

    # What the sandbox does to it.

    def log(self, text: str, age: float = 0) -> None:
        self._log.append(KernelRecord(self._log[-1].sequence + 1 if self._log else 0, self.uptime() - age, text))
        if len(self._log) > 2 * LOG_RECORDS:
            del self._log[:LOG_RECORDS]
        self._logged.set()

    def _changed(self) -> None:
        if self.on_change:
            self.on_change()

    def log_xid(self, index: int, code: int, text: str = "simulated") -> None:
        """Logs an Xid, and withdraws the GPU if the device plugin would."""
        pci = self.gpus[index].pci
        self.log(f"NVRM: Xid (PCI:{pci}): {code}, pid=4127, name=python3, {text}")
        if code not in PLUGIN_IGNORES:
            self.withdrawn.add(pci)
            self._changed()

    def throttle_gpu(self, index: int, throttle: Throttle | None = Throttle.HEAT) -> None:
        """Cuts the GPU's clock, or with None lets it run again. Heat shows only while a tenant works on it."""
        self.gpus[index].throttle = throttle

    def _lose_mig_layout(self, gpus: Sequence[SimulatedGpu]) -> None:
        for gpu in gpus:
            gpu.mig_layout = False
        self._changed()

    def break_gpu(
        self, index: int, symptom: Symptom, cure: Cure, *, refuses_reset: bool = False, traps: bool = False
    ) -> None:
        gpu = self.gpus[index]
        gpu.symptom, gpu.cure, gpu.refuses_reset, gpu.traps_processes = symptom, cure, refuses_reset, traps
        self._note("broke", [gpu.pci], f"{symptom.name} until {cure.name}")
        self._show(gpu)

    def wait_in_collective(self, index: int) -> None:
        """The GPU spins from this moment, without the recording's last steps of training, until its pod leaves."""
        self.break_gpu(index, Symptom.SPIN, Cure.EVICTION)
        self.gpus[index].since -= (TRAINING_ROWS + 1) / REPLAY_SPEED

    def _show(self, gpu: SimulatedGpu) -> None:
        gpu.since = time.monotonic()
        if gpu.symptom in (Symptom.GSP_TIMEOUT, Symptom.XID_119):
            self.log(f"NVRM: GPU at PCI:{gpu.pci}: {gpu.uuid}")
            self.log(gsp_timeout_line(gpu.pci))
        if gpu.symptom is Symptom.GSP_TIMEOUT:
            self.log("NVRM: GPU0 RPC history (CPU -> GSP):")
            self.log(gsp_timeout_line(gpu.pci, "nvidia-smi"))
            self.log(gsp_timeout_line(gpu.pci, "python3"))
            self.log(
                f"NVRM: Rate limiting GSP RPC error prints for GPU at PCI:{gpu.pci} (printing 1 of every 30).  "
                "The GPU likely needs to be reset."
            )
        elif gpu.symptom is Symptom.LOST:
            self.log(f"NVRM: Xid (PCI:{gpu.pci}): 79, GPU has fallen off the bus.")
        elif gpu.symptom is Symptom.XID:
            self.log_xid(self.gpus.index(gpu), gpu.xid, gpu.xid_text)

    def treat(self, cure: Cure, gpus: Sequence[SimulatedGpu] | None = None) -> None:
        for gpu in self.gpus if gpus is None else gpus:
            if gpu.symptom and gpu.cure <= cure:
                gpu.symptom, gpu.refuses_reset, gpu.traps_processes = None, False, False
                self._note("cured", [gpu.pci])

    def _relapse(self, gpus: Sequence[SimulatedGpu], delay: float) -> None:
        for gpu in gpus:
            if gpu.symptom:
                asyncio.get_running_loop().call_later(delay, self._show, gpu)

    def remove_tenant(self, uid: str) -> None:
        if tenant := self.tenants.pop(uid, None):
            self.treat(Cure.EVICTION, [gpu for gpu in self.gpus if gpu.pci in tenant.gpus])

    def boot(self, cure: Cure = Cure.REBOOT) -> None:
        self.tenants.clear()
        self.withdrawn.clear()
        self._lose_mig_layout(self.gpus)
        for gpu in self.gpus if self.dra else ():
            gpu.minor = (gpu.minor + 1) % len(self.gpus)
        self.treat(cure)
        self._power_on()
        self._note("booted")
        for gpu in self.gpus:
            self._show(gpu)

    # The Host protocol.

    def boot_id(self) -> str:
        return self._boot_id

    def uptime(self) -> float:
        return time.monotonic() - self._booted

    def now(self) -> datetime:
        return datetime.now(UTC) + self.clock_skew

    def order_lock(self) -> asyncio.Lock:
        return self._order_lock

    async def log_position(self) -> int:
        return self._log[-1].sequence

    async def follow_log(self, after: int) -> AsyncIterator[Sequence[KernelRecord]]:
        while True:
            self._logged.clear()
            start = max(0, after + 1 - self._log[0].sequence)
            if batch := self._log[start : start + 1000]:
                after = batch[-1].sequence
                yield batch
            else:
                await self._logged.wait()

    def _on(self, gpu: SimulatedGpu) -> list[Tenant]:
        return [tenant for tenant in self.tenants.values() if gpu.pci in tenant.gpus]

    def _sample(self, gpu: SimulatedGpu, t: float) -> Sample:
        rows, tenants = _recording(), self._on(gpu)
        row = rows[int(t * REPLAY_SPEED) % TRAINING_ROWS]
        doing = [self.ranks.doing(tenant, gpu.pci) for tenant in tenants]
        if gpu.symptom is Symptom.SPIN:
            row = rows[min(int((time.monotonic() - gpu.since) * REPLAY_SPEED), len(rows) - 1)]
        elif (all(doing) and gpu.pci not in self.under_load) or (gpu.symptom is Symptom.LAG and t % 1 < 0.5):
            row = replace(row, gpu_util=0, memory_util=0, power_mw=87_000, gpm=dict.fromkeys(row.gpm or {}, 0.0))
        if gpu.mig_enabled:
            row = replace(row, gpu_util=None, memory_util=None, gpm=None)
        on_it = (tenant for tenant, how in zip(tenants, doing, strict=True) if how not in ("gone", "joining"))
        pids = tuple(host_pid(tenant.path, gpu.pci) for tenant in on_it)
        return replace(row, t=t, pci=gpu.pci, processes=len(pids), pids=pids, gpm=row.gpm if self._has_gpm else None)

    def _reading(self, gpu: SimulatedGpu, t: float) -> GpuReading:
        if gpu.symptom is Symptom.LOST:
            return GpuReading(gpu.pci, lost="GPU is lost", not_resettable_because="it is off the bus")
        serial = str(int(gpu.uuid[4:12], 16)).zfill(13)
        identity = GpuReading(gpu.pci, gpu.uuid, gpu.model, serial, "00.00.00.00.01")
        return replace(
            identity,
            minor=gpu.minor,
            sample=gpu.throttled(self._sample(gpu, t)),
            not_resettable_because=gpu.not_resettable_because,
            architecture=self._architecture,
            mig_enabled=gpu.mig_enabled,
            nvlinks=self._links_up(gpu),
            nvswitch=gpu.fabric_ready is not None,
            fabric_ready=None if gpu.fabric_unsupported else gpu.fabric_ready,
            fabric_unsupported=gpu.fabric_unsupported,
            fabric_health=gpu.fabric_health,
            worn_out=gpu.worn_out,
            error_counts={"nvlink-recoveries": sum(gpu.link_recoveries.values())} if gpu.link_recoveries else None,
            link_recoveries=tuple(gpu.link_recoveries.items()),
        )

    def _links_up(self, gpu: SimulatedGpu) -> int | None:
        if gpu.nvlinks is None or (gpu.mig_enabled and gpu.mig_hides_nvlinks):
            return None
        # Without a switch, a link is also down when the GPU at its far end has left.
        ends = self.gpus if gpu.fabric_ready is None else [gpu]
        return 0 if any(end.mig_enabled or end.vfio for end in ends) else gpu.nvlinks

    async def probe(self) -> Probe:
        if self.driver_problem:
            return Probe(self.uptime(), ProbeState.UNAVAILABLE, message=self.driver_problem)
        self.handle_open = True
        listed = [gpu for gpu in self.gpus if not gpu.vfio]
        if hung := next((gpu for gpu in listed if gpu.symptom in (Symptom.GSP_TIMEOUT, Symptom.HANG)), None):
            await asyncio.sleep(NVML_DEADLINE)
            return Probe(self.uptime(), ProbeState.HUNG, message="NVML missed its deadline", hung_on=hung.pci)
        t = self.uptime()
        return Probe(
            t,
            ProbeState.ANSWERED,
            tuple(self._reading(gpu, t) for gpu in listed),
            driver_version="simulated",
            passthrough=tuple(gpu.pci for gpu in self.gpus if gpu.vfio),
        )

    async def let_go(self) -> None:
        self.handle_open = False

    def told_to_let_go(self) -> bool:
        return False

    async def usage(self) -> Usage:
        pods = {gpu.pci: tuple(tenant.path for tenant in self._on(gpu) if tenant.uid) for gpu in self.gpus}
        return Usage({pci: paths for pci, paths in pods.items() if paths})

    async def workloads(self, gpus: Sequence[str]) -> list[GpuWorkload]:
        working = (t for t in self.tenants.values() if not t.killed and any(not gpus or pci in gpus for pci in t.gpus))
        return [GpuWorkload(tenant.path, tenant.uid) for tenant in working]

    async def evidence(self) -> Evidence:
        return Evidence(
            kernel_lines=[record.text for record in self._log[-20:]],
            processes=[f"{tenant.path} on {', '.join(tenant.gpus)}" for tenant in self.tenants.values() if tenant.gpus],
        )

    async def reset(self, gpus: Sequence[str]) -> ActionResult:
        targets = [gpu for gpu in self.gpus if not gpu.vfio and (not gpus or gpu.pci in gpus)]
        self._note("reset", [gpu.pci for gpu in targets])
        await asyncio.sleep(self.reset_seconds)
        holders = [t.path for t in self.tenants.values() if t.holds_gpus or any(gpu.pci in t.gpus for gpu in targets)]
        if holders or self.handle_open:
            return ActionResult(False, f"in use by another client: {', '.join(holders) or 'the agent'}")
        if not targets or any(gpu.refuses_reset or gpu.symptom is Symptom.LOST for gpu in targets):
            return ActionResult(False, "nvidia-smi could not reset the GPU")
        self._lose_mig_layout(targets)
        self.treat(Cure.RESET, targets)
        self._relapse(targets, 0.2)
        return ActionResult(True, f"{len(targets)} GPU(s) were reset")

    async def reboot(self, reason: str) -> ActionResult:
        if self.on_reboot is None:
            return ActionResult(False, "simulated GPUs on a real node cannot reboot it")
        self._note("reboot", reason=reason)
        self._rebooting = True
        self.on_reboot()
        return ActionResult(True, "rebooting")

    def reboot_begun(self) -> bool:
        return self._rebooting

    async def canary(self, gpu: str) -> CanaryResult:
        found = next(each for each in self.gpus if each.pci == gpu)
        if found.symptom not in (None, Symptom.LAG):
            return CanaryResult(CanaryVerdict.FAILED, "the kernel did not finish")
        return found.canary or CanaryResult(CanaryVerdict.PASSED, "the result is exact")
