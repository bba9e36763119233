"""The QEMU guest. Whatever could harm a machine runs in there, and checks that it does."""

import io
import shutil
import subprocess
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpumend.sandbox.processes import ManagedProcess
from tests.guest import build
from tests.guest.build import GUEST, NODE, Failure, run
from tests.guest.network import TAP

T = TypeVar("T")

PATIENCE = 900
"""Seconds for any one thing to happen. It is meant for a crowded machine, and only a failing test waits it out."""

_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet mitigations=off apparmor=0 panic=1 no_timer_check "
    # A starved emulator would otherwise give up on its devices.
    "systemd.default_device_timeout_sec=600 fsck.mode=skip "
    # These spare the emulator work: fixed addresses let it keep translated code, and any other clock is a device.
    "norandmaps nokaslr tsc=reliable init_on_alloc=0 audit=0 cryptomgr.notests nowatchdog preempt=none"
)
_ONLY_IN_THE_GUEST = f'[ "$(cat /proc/1/root/etc/hostname)" = {NODE} ] || exit 99; set -e'


def wait_for(what: str, look: Callable[[], T | None], seconds: float = PATIENCE) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Failure(f"after {seconds:.0f} s, still waiting until {what}")
        time.sleep(0.5)
    return found


class Guest:
    def __init__(self, work: Path, base: Path, disk: Path, *archives: Path) -> None:
        """Boots from `disk`, a new overlay on `base`. The archives appear as /dev/vdb and onwards."""
        self._work = work
        self.console = work / "console.log"
        base_format = "raw" if base.name.startswith("disk-") else "qcow2"
        run("qemu-img", "create", "-f", "qcow2", "-b", base, "-F", base_format, disk)
        boot = build.guest_tree() / "boot"
        (self._key,) = build.CACHE.glob("ssh-*/key")
        # Not KVM: nested in a cloud machine it can open and then never run.
        command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-m", "3072", "-nodefaults"]
        command += ["-display", "none", "-serial", f"file:{self.console}", "-device", "virtio-rng-pci"]
        command += ["-kernel", str(next(boot.glob("vmlinuz-*"))), "-initrd", str(next(boot.glob("initrd.img-*")))]
        command += ["-append", _KERNEL_OPTIONS, "-drive", f"file={disk},if=virtio,format=qcow2,cache=unsafe"]
        command += ["-netdev", f"tap,id=n,ifname={TAP},script=no,downscript=no"]
        command += ["-device", "virtio-net-pci,netdev=n,romfile="]
        for archive in archives:
            command += ["-drive", f"file={archive},if=virtio,format=raw,readonly=on"]
        self.qemu = ManagedProcess([shutil.which(command[0]) or command[0], *command[1:]], work / "qemu.log", {})
        self._connection: ManagedProcess | None = None

    def _ssh_command(self, *flags: str) -> list[str | Path]:
        options = "StrictHostKeyChecking=no UserKnownHostsFile=/dev/null BatchMode=yes LogLevel=ERROR"
        options += " KexAlgorithms=curve25519-sha256 ConnectTimeout=120 ServerAliveInterval=60"
        ssh = [shutil.which("ssh") or "ssh", "-F", "/dev/null", "-i", self._key, "-S", self._work / "ssh"]
        return [*ssh, *(f"-o{option}" for option in options.split()), *flags, f"root@{GUEST}"]

    def _ssh(self, command: str, data: bytes, seconds: float) -> subprocess.CompletedProcess[bytes]:
        return subprocess.run([*self._ssh_command(), command], input=data, capture_output=True, timeout=seconds)

    def connect(self) -> None:
        """Waits for the guest, after each boot. Commands share this connection, since a new one takes seconds."""
        socket = self._work / "ssh"
        if self._connection:
            self._connection.kill()
        socket.unlink(missing_ok=True)
        connection = self._connection = ManagedProcess(self._ssh_command("-M", "-N"), self._work / "ssh.log", {})

        def connected() -> bool:
            if not self.qemu.running:
                raise Failure(f"QEMU stopped:\n{self.qemu.log_tail()}")
            if not connection.running:
                connection.start()
            return socket.exists()

        wait_for("the guest answers", connected)

    def stop(self) -> None:
        self.qemu.kill()
        if self._connection:
            self._connection.kill()

    def shell(self, script: str, seconds: float = PATIENCE) -> str:
        """The script travels on standard input, so that no slip in quoting can run it here."""
        done = self._ssh("sh", f"{_ONLY_IN_THE_GUEST}\n{script}\n".encode(), seconds)
        if done.returncode:
            raise Failure(f"in the guest, {script!r} failed:\n{(done.stdout + done.stderr).decode()[-2000:]}")
        return done.stdout.decode(errors="replace").strip()

    def send(self, files: dict[str, str | Path]) -> None:
        """Text, files or whole directories, by their path in the guest."""
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as tar:
            for path, source in files.items():
                if isinstance(source, str):
                    (self._work / "outgoing").write_text(source)
                tar.add(self._work / "outgoing" if isinstance(source, str) else source, path)
        done = self._ssh(f"{_ONLY_IN_THE_GUEST}; tar -x -m -C /", data.getvalue(), PATIENCE)
        if done.returncode:
            raise Failure(f"cannot send files to the guest: {done.stderr.decode()}")

    def import_images(self, *devices: str) -> None:
        imports = (f"ctr -n k8s.io images import - < /dev/{device}" for device in devices)
        self.shell("\n".join(["systemctl start containerd", *imports, "sync"]), 4 * PATIENCE)

    def parameter(self, name: str) -> int:
        """Of the stand-in kernel module."""
        return int(self.shell(f"cat /sys/module/nvidia/parameters/{name}"))

    def set_parameters(self, **values: object) -> None:
        self.shell(
            "\n".join(
                f"cat > /sys/module/nvidia/parameters/{name} <<'END'\n{value}\nEND" for name, value in values.items()
            )
        )


def _import(work: Path, base: Path, disk: Path, *archives: Path) -> None:
    guest = Guest(work, base, disk, *archives)
    try:
        guest.connect()
        guest.import_images(*(f"vd{letter}" for letter in "bcdef"[: len(archives)]))
        guest.shell("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl poweroff")
        wait_for("the guest is off", lambda: not guest.qemu.running)
    finally:
        guest.stop()
        for archive in archives:
            archive.unlink()


def seeded_disk(work: Path, layout: Path) -> Path:
    """The guest's disk with all but the image's last layer imported, which is the slowest step by far."""
    disk, pause = build.guest_disk(), build.pause_image()

    def make(seeded: Path) -> None:
        _import(work, disk, seeded, build.archive(layout, work / "whole.tar"), build.archive(pause, work / "pause.tar"))

    return build.cached("seeded", [disk, pause, build.layers(layout)[:-1]], make)


def with_previous_release(work: Path, seeded: Path, layout: Path) -> Path:
    """That disk, with the previous release's image beside the one in `layout`."""
    image = build.previous_release_image(work / "previous-release")

    def make(disk: Path) -> None:
        _import(work, seeded, disk, build.archive(image, work / "previous.tar", without=build.layers(layout)[:-1]))

    return build.cached("both", [seeded, seeded.stat().st_mtime, image], make)
