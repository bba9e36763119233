"""`make test-node`: the chart on a real kubelet, in a QEMU guest that really reboots.

Only NVIDIA's driver (its kernel module, NVML, CUDA and nvidia-smi) and device plugin are stand-ins.
"""

import argparse
import asyncio
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from gpumend.sandbox.tools import SandboxError, fetch_tools
from tests.guest import build, scenarios
from tests.guest.build import Failure
from tests.guest.cluster import Cluster, say
from tests.guest.join import join
from tests.guest.machine import Guest, seeded_disk
from tests.guest.network import JoinablePlane, wire_up

DEBIAN_PACKAGES = {
    "buildah": "buildah crun",
    "mmdebstrap": "mmdebstrap debian-archive-keyring",
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "ip": "iproute2",
    "ssh": "openssh-client",
    "gcc": "gcc libc6-dev",
    "mkfs.ext4": "e2fsprogs",
    "systemctl": "systemd",
    "unshare": "util-linux",
}


def prepare(work: Path) -> None:
    """Everything that needs the package mirrors."""
    say("building the image and the guest")
    fetch_tools()
    build.product_image(work / "image")
    build.pause_image()
    build.guest_disk()


def test(work: Path, names: list[str], hold: bool) -> None:
    wire_up()
    seeded = seeded_disk(work, work / "image")
    last_layer = build.archive(work / "image", work / "last-layer.tar", without=build.layers(work / "image")[:-1])
    say("booting the guest")
    guest, plane = Guest(work, seeded, work / "disk.qcow2", last_layer), JoinablePlane(work)
    cluster = Cluster(plane, guest)
    try:
        asyncio.run(plane.start())
        guest.wait_until_up()
        join(guest, plane, work)
        for scenario in (scenarios.install, *(scenarios.OPTIONAL[name] for name in names)):
            say(f"--- {scenario.__name__}")
            scenario(cluster)
    except Exception as error:
        (work / "report.txt").write_text(cluster.report())
        if hold:
            print(f"{error}\nTo look: nsenter -n -t {os.getpid()} kubectl --kubeconfig {plane.kubeconfig}", flush=True)
            signal.pause()
        raise
    finally:
        guest.qemu.kill()
        plane.stop()


def _check_machine() -> None:
    if (sys.platform, platform.machine(), os.geteuid()) != ("linux", "x86_64", 0):
        raise Failure("this test needs root on x86-64 Linux, for a network namespace and the guest's file system")
    if missing := [packages for program, packages in DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        raise Failure(f"first run: apt-get install --no-install-recommends {' '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.guest", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"after the install, only some of: {' '.join(scenarios.OPTIONAL)}")
    parser.add_argument("--hold", action="store_true", help="after a failure, keep the cluster up until interrupted")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(scenarios.OPTIONAL):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    if options.inside:
        test(
            options.inside, [name for name in scenarios.OPTIONAL if name in (options.scenarios or [name])], options.hold
        )
        return

    _check_machine()
    build.CACHE.mkdir(parents=True, exist_ok=True)
    with (build.CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        work = Path(tempfile.mkdtemp(prefix="gpumend-test-node-"))
        prepare(work)
        # A namespace without a name ends with its last process, so a crash leaves nothing behind.
        inner = ["unshare", "--net", sys.executable, "-m", "tests.guest", f"--inside={work}", *sys.argv[1:]]
        if subprocess.run(["setpriv", "--pdeathsig=KILL", *inner], cwd=build.REPOSITORY).returncode:
            shutil.rmtree(work / "image")
            (work / "disk.qcow2").unlink(missing_ok=True)
            raise Failure(f"FAILED. The guest's console, the logs and report.txt are in {work}")
        shutil.rmtree(work)
    say("passed")


if __name__ == "__main__":
    try:
        main()
    except (Failure, SandboxError) as failure:
        sys.exit(str(failure))
