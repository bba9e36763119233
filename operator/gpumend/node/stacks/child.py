"""Runs py-spy on some processes, and prints a line of JSON for each. It imports nothing of ours, to start fast.

A process's memory is its tenant's input, so py-spy runs as that process's user, with no more capabilities, no network
and no files but /proc. It never pauses the process, and reads no variable.

Usage: child.py PY_SPY PID:STARTED...
"""

import ctypes
import json
import os
import resource
import signal
import sys

SECONDS = 2
"""For one run of py-spy, which takes milliseconds."""
TRIES = 3
"""A stack that changes while it is read can come out unreadable."""
MEMORY = 256 << 20
LARGEST_ANSWER = 4 << 20
MOST_THREADS = 32
MOST_FRAMES = 128
LONGEST_NAME = 400

_NAMESPACES = 0x20000 | 0x8000000 | 0x40000000  # Mount, IPC and network.
_MS_BIND, _MS_REC, _MS_PRIVATE, _MNT_DETACH = 0x1000, 0x4000, 0x40000, 2
_PR_SET_PDEATHSIG, _PR_SET_SECUREBITS, _PR_SET_NO_NEW_PRIVS = 1, 28, 38
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_NO_ROOT_AND_NO_SETUID_FIXUP = 0b1111
_CAPABILITIES_V3 = 0x20080522
_SYS_PTRACE, _SYS_ADMIN = 1 << 19, 1 << 21
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(*arguments: int) -> None:
    _check(_libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))


def _status(pid: int | str) -> dict[str, list[str]]:
    with open(f"/proc/{pid}/status", errors="replace") as file:
        return {name: rest.split() for name, _, rest in (line.partition(":") for line in file)}


def _started(pid: int) -> str:
    with open(f"/proc/{pid}/stat", errors="replace") as file:
        return file.read().rpartition(")")[2].split()[19]


def _leave_files_and_network() -> None:
    _check(_libc.unshare(_NAMESPACES))
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))
    _check(_libc.mount(b"none", b"/tmp", b"tmpfs", ctypes.c_ulong(0), b"size=4k,mode=755"))
    os.chdir("/tmp")
    os.mkdir("proc")
    _check(_libc.mount(b"/proc", b"proc", None, ctypes.c_ulong(_MS_BIND | _MS_REC), None))
    _check(_libc.pivot_root(b".", b"."))
    _check(_libc.umount2(b".", _MNT_DETACH))
    os.chdir("/")


def _set_capabilities(effective: int, permitted: int) -> None:
    halves = (each >> shift & 0xFFFFFFFF for shift in (0, 32) for each in (effective, permitted, permitted))
    _check(_libc.capset((ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0), (ctypes.c_uint32 * 6)(*halves)))


def _become_like(pid: int, own: int) -> None:
    """Takes the process's user and capabilities. CAP_SYS_PTRACE is added only if the kernel refuses without it."""
    status = _status(pid)
    # Capabilities in another user namespace are none in this one.
    same_users = os.readlink(f"/proc/{pid}/ns/user") == os.readlink("/proc/self/ns/user")
    kept = int(status["CapPrm"][0], 16) & own if same_users else 0
    _prctl(_PR_SET_SECUREBITS, _NO_ROOT_AND_NO_SETUID_FIXUP)
    os.setgroups(list(map(int, status["Groups"])))
    os.setresgid(*[int(status["Gid"][0])] * 3)
    os.setresuid(*[int(status["Uid"][0])] * 3)
    _set_capabilities(kept, kept | (own & _SYS_PTRACE))
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        kept |= own & _SYS_PTRACE
    _set_capabilities(kept, kept)
    for number in (number for number in range(64) if kept >> number & 1):
        _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, number)


def _exec_confined(program: int, pid: int, own: int) -> None:
    if own & _SYS_ADMIN:
        _become_like(pid, own)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.execve(program, ["py-spy", "dump", "--nonblocking", "--json", "--pid", str(pid)], {})


def _dump(program: int, pid: int, own: int, null: int) -> bytes:
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            for descriptor, target in enumerate((null, writing, null)):
                os.dup2(target, descriptor)
            _exec_confined(program, pid, own)
        finally:
            os._exit(1)
    os.close(writing)
    signal.signal(signal.SIGALRM, lambda *_: os.kill(child, signal.SIGKILL))
    signal.alarm(SECONDS)
    with open(reading, "rb") as pipe:
        answer = pipe.read(LARGEST_ANSWER)
    signal.alarm(0)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    return answer


def _threads(answer: bytes) -> list[list[tuple[str, int, str]]]:
    """The stacks, with the main thread's first. py-spy lists the oldest thread last."""
    oldest_first = json.loads(answer)[::-1]
    threads = sorted(oldest_first, key=lambda thread: thread["thread_name"] != "MainThread")
    return [
        [
            (str(frame["filename"])[-LONGEST_NAME:], int(frame["line"]), str(frame["name"])[-LONGEST_NAME:])
            for frame in thread["frames"][:MOST_FRAMES]
        ]
        for thread in threads[:MOST_THREADS]
    ]


def _runs_python(pid: int) -> bool:
    with open(f"/proc/{pid}/maps", "rb") as maps:
        return any(b"python" in line or b"uwsgi" in line for line in maps)


def _read(program: int, pid: int, started: str, own: int, null: int) -> list[list[tuple[str, int, str]]] | None:
    try:
        for _ in range(TRIES if _started(pid) == started and _runs_python(pid) else 0):
            if answer := _dump(program, pid, own, null):
                return _threads(answer) if _started(pid) == started else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        pass
    return None


def main() -> None:
    path, *targets = sys.argv[1:]
    program, null = os.open(path, os.O_RDONLY), os.open(os.devnull, os.O_RDWR)
    own = int(_status("self")["CapEff"][0], 16)
    # Without that capability this is a person who reads their own processes, and has no more to lose than they have.
    if own & _SYS_ADMIN:
        _leave_files_and_network()
    for pid, _, started in (target.partition(":") for target in targets):
        print(json.dumps({"pid": int(pid), "threads": _read(program, int(pid), started, own, null)}), flush=True)


if __name__ == "__main__":
    main()
