"""Everything that changes the machine goes through here, and nothing does outside the agent's own pod."""

import asyncio
import os
import re
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gpumend.api.vocabulary import OrderAction
from gpumend.node import hostfs
from gpumend.node.actions import host_side

STATE = "/run/gpumend"
"""The same directory in the pod and on the host. It outlives the agent, and not the boot."""
PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/run/current-system/sw/bin")
_MOST_OUTPUT = 16384
_SCRIPT = ("-I", "-S", host_side.__file__)


class Refused(Exception):
    pass


@dataclass(frozen=True)
class CommandOutput:
    code: int | None
    """None if it had not ended by its deadline."""
    output: str = ""


class Effects(Protocol):
    state: Path

    def refusal(self, action: OrderAction) -> str | None: ...

    async def run(
        self, action: OrderAction, command: Sequence[str], *, seconds: float, chroot: str = "/", library_path: str = ""
    ) -> CommandOutput:
        """Runs a program of the host, as the host would."""

    async def arm_forced_reboot(self, seconds: float, marker: Path, boot_id: str) -> CommandOutput:
        """Leaves behind a process that writes `boot_id` to `marker`, says "armed", and reboots after `seconds`."""

    def tell_host(self, action: OrderAction, message: str) -> None:
        """Leaves a line in the kernel log, and so in the host's journal."""

    def mirror_devices(self, chroot: str) -> None: ...


class Runner:
    """Runs programs under a deadline. One that will not die is abandoned, and not started again while it lives."""

    def __init__(self) -> None:
        self._abandoned: dict[str, subprocess.Popen[bytes]] = {}

    async def run(
        self,
        name: str,
        command: Sequence[str],
        seconds: float,
        environment: dict[str, str],
        executable: str | None = None,
    ) -> CommandOutput:
        if (earlier := self._abandoned.get(name)) and earlier.poll() is None:
            return CommandOutput(None, f"an earlier {name} (pid {earlier.pid}) is still stuck in the kernel")
        child = subprocess.Popen(
            command,
            executable=executable,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            start_new_session=True,
        )
        assert child.stdout
        os.set_blocking(child.stdout.fileno(), False)
        output, deadline, closed = b"", time.monotonic() + seconds, False
        try:
            while True:
                code = child.poll()
                with suppress(BlockingIOError):
                    chunk = os.read(child.stdout.fileno(), 65536)
                    output, closed = (output + chunk)[:_MOST_OUTPUT], not chunk
                if (code is not None and closed) or time.monotonic() >= deadline:
                    return CommandOutput(code, output.decode(errors="replace"))
                await asyncio.sleep(0.02)
        finally:
            child.stdout.close()
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                self._abandoned[name] = child
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.1)


class HostEffects:
    state = Path(STATE)

    def __init__(self, host_root: Path, allowed: frozenset[OrderAction]) -> None:
        self._host_root = host_root
        self._allowed = allowed
        self._not_in_pod = host_side.why_not_in_pod(str(host_root))
        self._runner = Runner()

    def refusal(self, action: OrderAction) -> str | None:
        if action not in self._allowed:
            return f"{action} is not among the chart's agent.actions"
        return self._not_in_pod

    def _require(self, action: OrderAction) -> None:
        if reason := self.refusal(action):
            raise Refused(reason)

    async def run(
        self, action: OrderAction, command: Sequence[str], *, seconds: float, chroot: str = "/", library_path: str = ""
    ) -> CommandOutput:
        self._require(action)
        script = [sys.executable, *_SCRIPT, "run", str(self._host_root), chroot, library_path, *command]
        return await self._runner.run(os.path.basename(command[0]), script, seconds, {"PATH": ":".join(PATH)})

    async def arm_forced_reboot(self, seconds: float, marker: Path, boot_id: str) -> CommandOutput:
        self._require(OrderAction.REBOOT_NODE)
        # systemd's last round of killing spares a process whose name starts with @. Python finds its library by that
        # name, so it is told where that is instead.
        script = ["@gpumend-force-reboot", "-S", "-P", host_side.__file__, "force-reboot", str(self._host_root)]
        script += [str(seconds), str(marker), boot_id]
        return await self._runner.run("force-reboot", script, 60, {"PYTHONHOME": sys.base_prefix}, sys.executable)

    def tell_host(self, action: OrderAction, message: str) -> None:
        self._require(action)
        # Other monitors take any line with the driver's prefix for the driver's.
        line = hostfs.one_line(message.replace("NVRM:", "NVRM"), 700).encode("ascii", "replace")
        with suppress(OSError), open("/dev/kmsg", "wb", buffering=0) as kmsg:
            kmsg.write(b"<28>gpumend: " + line + b"\n")

    def mirror_devices(self, chroot: str) -> None:
        """Adds the driver's devices to the container's own /dev, which is a copy of the host's as it once was."""
        if self._not_in_pod or os.path.samefile("/dev", self._host_root / "dev"):
            return
        devices = {}
        for directory in (self._host_root / "dev", hostfs.under(self._host_root, chroot) / "dev"):
            for source in directory.glob("nvidia*"):
                with suppress(OSError):
                    status = source.lstat()
                    if stat.S_ISCHR(status.st_mode) and re.fullmatch(r"nvidia[\w-]+", source.name):
                        devices[Path("/dev", source.name)] = status
        for device, status in devices.items():
            with suppress(OSError):
                if not device.exists() or device.stat().st_rdev != status.st_rdev:
                    device.unlink(missing_ok=True)
                    os.mknod(device, status.st_mode, status.st_rdev)
