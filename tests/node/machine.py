"""A host in a directory, and effects that reach nothing outside it."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gpumend.api.vocabulary import OrderAction
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample
from gpumend.node.actions.effects import CommandOutput, Runner
from gpumend.node.actions.reset import Timeouts
from gpumend.node.real import RealHost

BOOT_ID = "boot-1"
LIBRARIES = "usr/lib64"
POD = "0f3a9c1e-5b7d-4e2a-8c6f-1d2e3f4a5b6c"
STAND_IN_SMI = Path(__file__).with_name("stand_in_smi.py")


def gpu(number: int, pids: Sequence[int] | None = (), **fields: object) -> GpuReading:
    pci = f"0000:0{number}:00"
    sample = Sample(0, pci, pids=None if pids is None else tuple(pids))
    usual = {"uuid": f"GPU-0000000{number}-aaaa", "minor": number, "architecture": "Ampere", "persistence_mode": True}
    return GpuReading(pci, sample=sample, **usual | fields)


class StandInEffects:
    """Records what would be done. The only program that it ever starts is the stand-in for nvidia-smi."""

    def __init__(self, state: Path) -> None:
        self.state = state
        self.done: list[str] = []
        self.refuses: str | None = None
        self.reboot_command_ends = CommandOutput(0)
        self.can_arm = True
        self._runner = Runner()

    def refusal(self, action: OrderAction) -> str | None:
        return self.refuses

    async def run(self, action, command, *, seconds, chroot="/", library_path="") -> CommandOutput:
        if action is OrderAction.REBOOT_NODE:
            self.done.append(" ".join(command))
            return self.reboot_command_ends
        self.done.append(" ".join(command[1:]))
        script = [sys.executable, "-IS", str(STAND_IN_SMI), str(self.state / "gpu.json"), *command[1:]]
        return await self._runner.run("stand-in", script, seconds, {})

    async def arm_forced_reboot(self, seconds: float, marker: Path, boot_id: str) -> CommandOutput:
        if not self.can_arm:
            return CommandOutput(127, "no memory")
        self.done.append(f"arm {seconds:.0f}")
        marker.write_text(boot_id)
        return CommandOutput(0, "armed\n")

    def tell_host(self, action: OrderAction, message: str) -> None:
        self.done.append(f"log {message}")

    def mirror_devices(self, chroot: str) -> None:
        pass


@dataclass
class StandInProber:
    done: list[str]
    gpus: list[GpuReading] = field(default_factory=lambda: [gpu(0), gpu(1)])
    state: ProbeState = ProbeState.ANSWERED
    last: Probe | None = None
    open: bool = False

    async def probe(self) -> Probe:
        self.open = True
        self.last = Probe(0, self.state, tuple(self.gpus) if self.state is ProbeState.ANSWERED else ())
        return self.last

    async def close(self) -> None:
        self.open = False
        self.done.append("close")


class Machine:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.write("proc/sys/kernel/random/boot_id", BOOT_ID + "\n")
        self.write("etc/os-release")
        (root / "run/gpumend").mkdir(parents=True)
        self.effects = StandInEffects(root / "run/gpumend")
        self.prober = StandInProber(self.effects.done)
        self.set_smi(persistent=[reading.uuid for reading in self.prober.gpus])

    def host(self, reset_seconds: float = 20, **options) -> RealHost:
        timeouts = Timeouts(setting=20, reset=reset_seconds, between_tries=0)
        return RealHost(self.root, effects=self.effects, prober=self.prober, timeouts=timeouts, **options)

    def write(self, path: str, text: str = "") -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def link(self, path: str, target: str | Path) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(target)

    def install_driver(
        self, root: str = ".", libraries: str = LIBRARIES, smi: str = "usr/bin", version="580.1.2"
    ) -> None:
        self.write(f"{root}/{libraries}/libnvidia-ml.so.{version}")
        self.link(f"{root}/{libraries}/libnvidia-ml.so.1", f"libnvidia-ml.so.{version}")
        if smi:
            self.write(f"{root}/{smi}/nvidia-smi")

    @property
    def smi(self) -> dict:
        """The stand-in's settings, and the state of its GPUs."""
        return json.loads((self.effects.state / "gpu.json").read_text())

    def set_smi(self, **settings: object) -> None:
        earlier = self.smi if (self.effects.state / "gpu.json").exists() else {}
        (self.effects.state / "gpu.json").write_text(json.dumps(earlier | settings))

    def start(
        self,
        pid: int,
        name: str,
        *devices: str,
        pod: str = "",
        state="S",
        killed=False,
        parent=1,
        unit="system.slice/a",
    ) -> None:
        self.write(f"proc/{pid}/comm", name + "\n")
        self.write(
            f"proc/{pid}/stat", f"{pid} ({name}) {state} {parent} {pid} {pid} 0 -1 4194560 0 0 0 0 0 0 0 0 20 0 1"
        )
        self.write(f"proc/{pid}/status", f"SigPnd:\t{0:016x}\nShdPnd:\t{256 if killed else 0:016x}\n")
        place = f"kubepods.slice/kubepods-pod{pod.replace('-', '_')}.slice/cri-1.scope" if pod else unit
        self.write(f"proc/{pid}/cgroup", f"0::/{place}\n")
        for number, device in enumerate(devices):
            if not os.path.lexists(self.root / "dev" / device):
                self.link(f"dev/{device}", os.devnull)
            self.link(f"proc/{pid}/fd/{number}", self.root / "dev" / device)

    def name_pod(self, uid: str, namespace: str, name: str) -> None:
        (self.root / "var/log/pods" / f"{namespace}_{name}_{uid}").mkdir(parents=True)
