"""The script that leaves the container. Only `effects` starts it, and it checks again where it is.

    run HOST_ROOT CHROOT LIBRARY_PATH PROGRAM [ARGUMENT...]    become a program of the host
    force-reboot HOST_ROOT SECONDS MARKER BOOT_ID              write the marker, wait, and reboot unless it is gone

It uses only the standard library, so that it starts fast and stays small, and needs no shell on the host.
"""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress

HOST = "/proc/1/root"
_TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
_INITIAL_PID_NAMESPACE = 0xEFFFFFFC
_CLONE_NEWNS = 0x20000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_MCL_CURRENT = 1
_RB_AUTOBOOT = 0x01234567
_libc = ctypes.CDLL(None, use_errno=True)


def why_not_in_pod(host_root: str) -> str | None:
    """Why this process must not touch the machine.

    None only in a pod that shares the PID namespace of a real machine and has its root mounted at `host_root`.
    """
    try:
        if not os.path.exists(_TOKEN):
            return "the agent does not run in a pod"
        if os.path.samefile(host_root, "/") or os.path.samefile("/proc/self/ns/mnt", "/proc/1/ns/mnt"):
            return "the agent has no separate mount of the host's root"
        if not os.path.samefile(host_root, HOST):
            return f"{host_root} is not the root of the host"
        if os.stat("/proc/self/ns/pid").st_ino != _INITIAL_PID_NAMESPACE:
            return "this node is a container, and its kernel belongs to another machine"
    except OSError as error:
        return f"the agent cannot see the host: {error}"
    return None


def _checked(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), what)


def _join(namespace: str) -> None:
    with open(f"/proc/1/ns/{namespace}") as file:
        _checked(_libc.setns(file.fileno(), 0), f"the host's {namespace} namespace")


def _run(chroot: str, library_path: str, command: list[str]) -> None:
    _join("mnt")
    if chroot != "/":
        # NVIDIA's driver container leaves /sys out of the root that it shares, and a reset writes there.
        _checked(_libc.unshare(_CLONE_NEWNS), "unshare")
        _checked(_libc.mount(b"none", b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None), "/")
        _checked(_libc.mount(b"/sys", f"{chroot}/sys".encode(), None, ctypes.c_ulong(_MS_BIND), None), f"{chroot}/sys")
        os.chroot(chroot)
    os.chdir("/")
    os.execve(command[0], command, {"PATH": os.environ["PATH"], "LC_ALL": "C", "LD_LIBRARY_PATH": library_path})


def _leave_cgroups() -> bool:
    """Moves this process out of the container's cgroups, where it would die with the container."""
    with suppress(OSError):
        _join("cgroup")
    base, left = f"{HOST}/sys/fs/cgroup", False
    unified = os.path.exists(f"{base}/cgroup.procs")
    for hierarchy in [""] if unified else os.listdir(base):
        with suppress(OSError):
            with open(f"{base}/{hierarchy}/cgroup.procs", "r+") as file:
                file.write("0")
            left = True
    return left


def _force_reboot(seconds: float, marker: str, boot_id: str) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    if os.fork():
        return
    free = _leave_cgroups()
    # Late in a shutdown there are no paths left to open, and perhaps no disk to page from.
    kmsg, sysrq = os.open("/dev/kmsg", os.O_WRONLY), -1
    with suppress(OSError):
        sysrq = os.open("/proc/sysrq-trigger", os.O_WRONLY)
    _libc.mlockall(_MCL_CURRENT)
    with open(marker, "w") as file:
        file.write(boot_id)
    # A descriptor open for writing would keep its file system from going read-only.
    watched = os.open(marker, os.O_RDONLY)
    with suppress(OSError):
        os.write(1, b"armed\n" if free else b"armed inside the container\n")
    os.close(1)
    os.close(2)

    time.sleep(seconds)
    if os.fstat(watched).st_nlink == 0:
        return
    with suppress(OSError):
        os.write(kmsg, b"<26>gpumend: the graceful reboot did not finish; forcing it\n")
    with suppress(OSError):
        # Sync, remount read-only, reboot. The first two run in the background, so a dead disk cannot hold them up.
        for key in (b"s", b"u", b"b"):
            os.write(sysrq, key)
            time.sleep(3)
    _libc.reboot(_RB_AUTOBOOT)


def main(verb: str, host_root: str, *arguments: str) -> None:
    if reason := why_not_in_pod(host_root):
        sys.exit(f"refused: {reason}")
    try:
        if verb == "run":
            _run(arguments[0], arguments[1], list(arguments[2:]))
        elif verb == "force-reboot":
            _force_reboot(float(arguments[0]), arguments[1], arguments[2])
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main(*sys.argv[1:])
