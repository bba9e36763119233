"""The QEMU guest. Whatever could harm a machine runs in there, and checks that it does."""

import io
import shutil
import subprocess
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from gpumend.sandbox.processes import Process
from tests.guest import build
from tests.guest.build import GUEST, NODE, Failure, run
from tests.guest.network import TAP

T = TypeVar("T")

_KERNEL_OPTIONS = (
    "root=/dev/vda rw console=ttyS0 net.ifnames=0 quiet mitigations=off apparmor=0 panic=1 no_timer_check "
    # A starved emulator would otherwise give up on its devices.
    "systemd.default_device_timeout_sec=600 fsck.mode=skip"
)
_ONLY_IN_THE_GUEST = f'[ "$(cat /proc/1/root/etc/hostname)" = {NODE} ] || exit 99; set -e'


def wait_for(what: str, look: Callable[[], T | None], seconds: float = 300) -> T:
    deadline = time.monotonic() + seconds
    while not (found := look()):
        if time.monotonic() > deadline:
            raise Failure(f"after {seconds:.0f} s, still waiting until {what}")
        time.sleep(1)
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
        self.qemu = Process([shutil.which(command[0]) or command[0], *command[1:]], work / "qemu.log", {})

    def _ssh(self, command: str, data: bytes, seconds: float) -> subprocess.CompletedProcess[bytes]:
        if not self.qemu.running:
            raise Failure(f"QEMU stopped:\n{self.qemu.log_tail()}")
        options = "StrictHostKeyChecking=no UserKnownHostsFile=/dev/null BatchMode=yes ConnectTimeout=20 LogLevel=ERROR"
        options += " KexAlgorithms=curve25519-sha256 ServerAliveInterval=15"
        ssh = ["ssh", "-F", "/dev/null", "-i", self._key, *(f"-o{option}" for option in options.split())]
        return subprocess.run([*ssh, f"root@{GUEST}", command], input=data, capture_output=True, timeout=seconds)

    def wait_until_up(self) -> None:
        wait_for("the guest answers", lambda: self._ssh("true", b"", 120).returncode == 0, 600)

    def shell(self, script: str, seconds: float = 180) -> str:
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
        done = self._ssh(f"{_ONLY_IN_THE_GUEST}; tar -x -m -C /", data.getvalue(), 180)
        if done.returncode:
            raise Failure(f"cannot send files to the guest: {done.stderr.decode()}")

    def import_images(self, *devices: str) -> None:
        imports = (f"ctr -n k8s.io images import - < /dev/{device}" for device in devices)
        self.shell("\n".join(["systemctl start containerd", *imports, "sync"]), 1800)

    def parameter(self, name: str) -> int:
        """Of the stand-in kernel module."""
        return int(self.shell(f"cat /sys/module/nvidia/parameters/{name}"))

    def set_parameters(self, **values: object) -> None:
        self.shell(
            "\n".join(
                f"cat > /sys/module/nvidia/parameters/{name} <<'END'\n{value}\nEND" for name, value in values.items()
            )
        )


def seeded_disk(work: Path, layout: Path) -> Path:
    """The guest's disk with all but the image's last layer imported, which is the slowest step by far."""
    disk, pause = build.guest_disk(), build.pause_image()

    def make(seeded: Path) -> None:
        archives = [build.archive(layout, work / "whole.tar"), build.archive(pause, work / "pause.tar")]
        guest = Guest(work, disk, seeded, *archives)
        try:
            guest.wait_until_up()
            guest.import_images("vdb", "vdc")
            guest.shell("systemd-run --on-active=1 --timer-property=AccuracySec=1 systemctl poweroff")
            wait_for("the guest is off", lambda: not guest.qemu.running)
        finally:
            guest.qemu.kill()
            for archive in archives:
                archive.unlink()

    return build.cached("seeded", [disk, pause, build.layers(layout)[:-1]], make)
