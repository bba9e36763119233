"""Builds the container images and the guest's disk from Debian's packages. No image is pulled.

Slow results are cached under a name that is a digest of what went into them.
"""

import hashlib
import json
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

import gpumend
from gpumend.sandbox.tools import cache_directory, fetch_package
from tests.guest import previous_release

REPOSITORY = Path(__file__).parents[2]
STAND_INS = Path(__file__).parent / "standins"
CACHE = cache_directory() / "test-node"
IMAGE = f"localhost/gpumend:{gpumend.__version__}"
PAUSE_IMAGE, _BASE_IMAGE = "localhost/pause:test", "localhost/python-base:test"
NODE, GUEST, GATEWAY = "gpu-1", "10.200.0.2", "10.200.0.1"
DRIVER_VERSION = "580.95.05"
_BUILDAH = ("buildah", "--root", CACHE / "storage", "--runroot", CACHE / "storage-run", "--storage-driver", "overlay")
_BASE_PACKAGES = "python3,python3-venv,python3-pip,python-is-python3,ca-certificates"
# Not the cloud kernel, which lacks Soft-RoCE.
_GUEST_PACKAGES = (
    "systemd,systemd-sysv,udev,dbus,kmod,linux-image-amd64,linux-headers-amd64,make,libc6-dev,"
    "containerd,runc,containernetworking-plugins,iptables,iproute2,procps,openssh-server"
)


class Failure(Exception):
    pass


def run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{(done.stdout + done.stderr)[-3000:]}")
    return done.stdout.strip()


def _remove(path: Path) -> None:
    if path.is_dir():
        run("rm", "-rf", "--one-file-system", path)
    path.unlink(missing_ok=True)


def cached(name: str, inputs: Iterable[object], make: Callable[[Path], object]) -> Path:
    result = CACHE / f"{name}-{hashlib.sha256(repr(list(inputs)).encode()).hexdigest()[:12]}"
    if not result.exists():
        print(f"building {result}", flush=True)
        for stale in CACHE.glob(f"{name}-*"):
            _remove(stale)
        draft = CACHE / f"{name}-draft"
        make(draft)
        draft.rename(result)
    return result


def _debian(packages: str, form: str, target: Path) -> None:
    run("mmdebstrap", "--mode=root", "--variant=apt", f"--format={form}", f"--include={packages}", "bookworm", target)


def _import_tree(source: Path, image: str, *settings: str) -> None:
    container = run(*_BUILDAH, "from", "scratch")
    run(*_BUILDAH, "add", container, source, "/")
    run(*_BUILDAH, "config", *settings, container)
    run(*_BUILDAH, "commit", "--rm", container, image)


def _export(image: str, layout: Path) -> None:
    _remove(layout)
    # An emulated CPU takes longer to decompress a layer than to read it.
    run(*_BUILDAH, "push", "--disable-compression", image, f"oci:{layout}:{image}")


def _base_image(stamp: Path) -> None:
    tree = cached("python", [_BASE_PACKAGES], lambda target: _debian(_BASE_PACKAGES, "tar", target))
    _import_tree(tree, _BASE_IMAGE, "--env=PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
    stamp.touch()


def pause_image() -> Path:
    def make(layout: Path) -> None:
        run("gcc", "-static", "-o", CACHE / "pause", STAND_INS / "pause.c")
        _import_tree(CACHE / "pause", PAUSE_IMAGE, '--entrypoint=["/pause"]')
        _export(PAUSE_IMAGE, layout)

    return cached("sandbox", [(STAND_INS / "pause.c").read_text()], make)


def product_image(layout: Path, source: Path = REPOSITORY, image: str = IMAGE) -> None:
    """The repository's own Dockerfile, on a base that stands in for the official Python image."""
    cached("base", [_BASE_PACKAGES], _base_image)
    trust = "/etc/ssl/certs/ca-certificates.crt"  # A package mirror may be signed by a private authority.
    options = ("--pull=never", "--isolation=chroot", "--layers", f"--volume={trust}:{trust}:ro")
    run(*_BUILDAH, "build", *options, f"--build-arg=BASE_IMAGE={_BASE_IMAGE}", "--tag", image, source)
    _export(image, layout)


def previous_release_image(source: Path) -> Path:
    def make(layout: Path) -> None:
        product_image(layout, source, f"localhost/gpumend:{previous_release.VERSION}")

    return cached("previous-image", [previous_release.COMMIT, _BASE_PACKAGES], make)


def layers(layout: Path) -> list[str]:
    digest = json.loads((layout / "index.json").read_text())["manifests"][0]["digest"]
    manifest = json.loads((layout / "blobs" / digest.replace(":", "/")).read_text())
    return [layer["digest"].partition(":")[2] for layer in manifest["layers"]]


def archive(layout: Path, target: Path, without: Iterable[str] = ()) -> Path:
    """An OCI archive, less the layers that the guest has already."""
    omitted = set(without)
    with tarfile.open(target, "w") as tar:
        for file in sorted(layout.rglob("*")):
            if file.is_file() and file.name not in omitted:
                tar.add(file, str(file.relative_to(layout)))
    return target


def guest_tree() -> Path:
    return cached("debian", [_GUEST_PACKAGES], lambda target: _debian(_GUEST_PACKAGES, "directory", target))


def guest_disk() -> Path:
    """Debian with a kubelet's program and an ssh key. Everything else is sent to the running guest."""
    tree, kubelet = guest_tree(), fetch_package("kubernetes-node 1.34.*") / "kubelet"
    key = cached("ssh", [], lambda path: (path.mkdir(), run("ssh-keygen", "-ted25519", "-N", "", "-f", path / "key")))
    files = {
        "etc/hostname": f"{NODE}\n",
        "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
        "etc/resolv.conf": "",
        "etc/systemd/network/eth0.network": f"[Match]\nName=eth0\n[Network]\nAddress={GUEST}/24\nGateway={GATEWAY}\n",
        "etc/sysctl.d/forward.conf": "net.ipv4.ip_forward=1\n",
        "etc/modules-load.d/overlay.conf": "overlay\n",
        "etc/ssh/sshd_config.d/test.conf": "Match all\nPasswordAuthentication no\n",
        "root/.ssh/authorized_keys": (key / "key.pub").read_text(),
    }

    def make(disk: Path) -> None:
        for path, content in files.items():
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            (tree / path).unlink(missing_ok=True)
            (tree / path).write_text(content)
        shutil.copy(kubelet, tree / "usr/local/bin/kubelet")
        run("systemctl", "--root", tree, "enable", "systemd-networkd")
        idle = ("apt-daily.timer", "apt-daily-upgrade.timer", "getty.target", "systemd-networkd-wait-online.service")
        run("systemctl", "--root", tree, "mask", *idle)
        run("mkfs.ext4", "-q", "-d", tree, disk, "8G")

    return cached("disk", [tree, tree.stat().st_ino, kubelet, files], make)


def _kernel_module() -> Path:
    tree, source = guest_tree(), (STAND_INS / "nvidia.c").read_text()

    def make(module: Path) -> None:
        work = tree / "usr/src/stand-in"
        work.mkdir(exist_ok=True)
        (work / "nvidia.c").write_text(source)
        (work / "Kbuild").write_text("obj-m := nvidia.o\n")
        (headers,) = (tree / "usr/src").glob("linux-headers-*-amd64")
        run("chroot", tree, "make", "-C", f"/usr/src/{headers.name}", "M=/usr/src/stand-in", "modules")
        shutil.copy(work / "nvidia.ko", module)

    return cached("module", [tree, tree.stat().st_ino, source], make)


def driver_root(root: Path) -> None:
    """A root like that of the GPU Operator's driver container. It has no shell."""
    tree, libraries = guest_tree(), root / "usr/lib/x86_64-linux-gnu"
    for directory in (libraries, *(root / name for name in ("usr/bin", "lib64", "etc", "dev", "sys"))):
        directory.mkdir(parents=True)
    (root / "etc/os-release").write_text("ID=stand-in\n")
    shutil.copy(_kernel_module(), root / "nvidia.ko")
    shutil.copy(tree / "usr/lib/x86_64-linux-gnu/libc.so.6", libraries)
    shutil.copy(tree / "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2", root / "lib64")
    compiler = ("gcc", f"--sysroot={tree}", "-O1", "-Wall", "-Werror")
    run(*compiler, "-o", root / "usr/bin/nvidia-smi", STAND_INS / "nvidia-smi.c")
    for name, source in (("libnvidia-ml", "nvml.c"), ("libcuda", "cuda.c")):
        library = f"{name}.so.{DRIVER_VERSION}"
        run(*compiler, "-shared", "-fPIC", f"-Wl,-soname,{name}.so.1", "-o", libraries / library, STAND_INS / source)
        (libraries / f"{name}.so.1").symlink_to(library)
