"""`make test-node`: the chart on a real kubelet, in a QEMU guest that really reboots.

NVIDIA's driver (its kernel module, NVML, CUDA and nvidia-smi) is a stand-in. So is its device plugin, unless
`nvidia-device-plugin` is on PATH.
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
from tests.guest import build, previous_release, releases, scenarios, serving
from tests.guest.build import Failure
from tests.guest.cluster import Cluster, say
from tests.guest.join import join
from tests.guest.machine import Guest, seeded_disk, with_previous_release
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
DEVICE_PLUGIN = shutil.which("nvidia-device-plugin")
# For ten minutes after a boot the agent raises no fault for a port, so other scenarios run between a reboot and rdma.
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(scenarios.install, scenarios.reset, scenarios.withdrawn, scenarios.stalled, serving.server),
        *(serving.rejects, scenarios.reboot, scenarios.forced, scenarios.uninstall, releases.upgrade, scenarios.rdma),
    )
}


def choose(asked: list[str]) -> tuple[list[str], dict[str, str]]:
    """The scenarios to run, in order and with those that they need, and why any other is skipped."""
    cannot = {
        "withdrawn": None if DEVICE_PLUGIN else "nvidia-device-plugin is not on PATH",
        "upgrade": previous_release.why_missing(),
    }
    skipped = {name: why for name in asked or SCENARIOS if (why := cannot.get(name))}
    names = set(asked or SCENARIOS) - skipped.keys()
    if "upgrade" not in names:
        ordered = [name for name in SCENARIOS if name in names | {"install"}]
        return sorted(ordered, key=lambda name: name == "uninstall"), skipped
    if names - {"upgrade", "rdma"}:
        names |= {"install", "uninstall"}
    return [name for name in SCENARIOS if name in names], skipped


def prepare(work: Path, names: list[str]) -> None:
    """Everything that needs the package mirrors."""
    say("building the image and the guest")
    fetch_tools()
    build.product_image(work / "image")
    if "upgrade" in names:
        build.previous_release_image(previous_release.unpack(work / "previous-release"))
    build.pause_image()
    build.guest_disk()


def test(work: Path, names: list[str], hold: bool) -> None:
    wire_up()
    disk = seeded_disk(work, work / "image")
    if "upgrade" in names:
        disk = with_previous_release(work, disk, work / "image")
    last_layer = build.archive(work / "image", work / "last-layer.tar", without=build.layers(work / "image")[:-1])
    say(f"booting the guest, with {DEVICE_PLUGIN or 'the stand-in device plugin'}")
    guest, plane = Guest(work, disk, work / "disk.qcow2", last_layer), JoinablePlane(work)
    cluster = Cluster(plane, guest)
    try:
        asyncio.run(plane.start())
        guest.connect()
        say("the guest is up")
        join(guest, plane, work, Path(DEVICE_PLUGIN or build.STAND_INS / "device_plugin.py").resolve())
        scenarios.register(cluster)
        for name in names:
            say(f"--- {name}")
            SCENARIOS[name](cluster)
    except Exception as error:
        (work / "report.txt").write_text(cluster.report())
        if hold:
            print(f"{error}\nTo look: nsenter -n -t {os.getpid()} kubectl --kubeconfig {plane.kubeconfig}", flush=True)
            signal.pause()
        raise
    finally:
        guest.stop()
        plane.stop()


def _check_machine() -> None:
    if (sys.platform, platform.machine(), os.geteuid()) != ("linux", "x86_64", 0):
        raise Failure("this test needs root on x86-64 Linux, for a network namespace and the guest's file system")
    if missing := [packages for program, packages in DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        raise Failure(f"first run: apt-get install --no-install-recommends {' '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.guest", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"only these, and what they need: {' '.join(SCENARIOS)}")
    parser.add_argument("--hold", action="store_true", help="after a failure, keep the cluster up until interrupted")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(unknown)}")
    names, skipped = choose(options.scenarios)
    if options.inside:
        test(options.inside, names, options.hold)
        return

    _check_machine()
    build.CACHE.mkdir(parents=True, exist_ok=True)
    with (build.CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        work = Path(tempfile.mkdtemp(prefix="gpumend-test-node-"))
        prepare(work, names)
        # A namespace without a name ends with its last process, so a crash leaves nothing behind.
        inner = ["unshare", "--net", sys.executable, "-m", "tests.guest", f"--inside={work}", *sys.argv[1:]]
        if subprocess.run(["setpriv", "--pdeathsig=KILL", *inner], cwd=build.REPOSITORY).returncode:
            shutil.rmtree(work / "image")
            (work / "disk.qcow2").unlink(missing_ok=True)
            raise Failure(f"FAILED. The guest's console, the logs and report.txt are in {work}")
        shutil.rmtree(work)
    say(f"passed: {' '.join(names)}")
    for name, why in skipped.items():
        say(f"SKIPPED {name}: {why}")


if __name__ == "__main__":
    try:
        main()
    except (Failure, SandboxError) as failure:
        sys.exit(str(failure))
