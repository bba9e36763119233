"""Real processes in network and pid namespaces of their own, and a host root that shows them as pods.

Only the cgroup file is made up: every other entry of a process leads to the real /proc.
"""

import ctypes
import functools
import os
import signal
import subprocess
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

ENTRIES = ("stat", "status", "comm", "fd", "environ", "wchan", "stack", "ns", "net")
NAMESPACES = ("--pid", "--fork", "--kill-child", "--mount-proc")


@functools.cache
def may_unshare():
    try:
        return subprocess.run(["unshare", "--net", *NAMESPACES, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


@dataclass
class Pod:
    uid: str
    launcher: subprocess.Popen
    pid: int = 0
    """Its program, as the host numbers it."""

    def line(self):
        return self.launcher.stdout.readline().strip()

    def wait_for(self, wanted):
        assert wanted in iter(self.line, ""), f"the program ended before it said {wanted!r}"

    def run_in_network(self, command):
        subprocess.run(command, check=True, preexec_fn=functools.partial(_join, self.launcher.pid))

    def tell(self, line):
        print(line, file=self.launcher.stdin, flush=True)

    def stop(self):
        os.kill(self.pid, signal.SIGSTOP)
        while "T (stopped)" not in Path(f"/proc/{self.pid}/status").read_text():
            time.sleep(0.01)


class Pods:
    def __init__(self, root):
        if not may_unshare():
            pytest.skip("this needs the right to make namespaces")
        self.root, self.proc, self._started = root, root / "proc", []
        (self.proc / "sys/kernel/random").mkdir(parents=True)
        (self.proc / "sys/kernel/random/boot_id").write_text("boot-1\n")

    def launch(self, command, environment=None, network_of=None):
        """The program is pid 2, under a shell that outlives it as a launcher does. It ends with `close`."""
        shell = ["sh", "-c", '"$@"; exec sleep 100 >&-', "sh", *command]
        network = ["--net"] if network_of is None else []
        join = None if network_of is None else functools.partial(_join, network_of.launcher.pid)
        launcher = subprocess.Popen(
            ["unshare", *network, *NAMESPACES, *shell],
            env={**os.environ, **(environment or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=join,
        )
        self._started.append(Pod(str(uuid.uuid4()), launcher))
        return self._started[-1]

    def show(self, pod):
        """Once its program runs."""
        (shell,) = children(pod.launcher.pid)
        (pod.pid,) = children(shell)
        for pid in (shell, pod.pid, *children(pod.pid)):
            directory = self.proc / str(pid)
            directory.mkdir()
            for entry in ENTRIES:
                (directory / entry).symlink_to(f"/proc/{pid}/{entry}")
            (directory / "cgroup").write_text(f"0::/kubepods.slice/kubepods-pod{pod.uid.replace('-', '_')}.slice/a\n")
        return pod

    def close(self):
        for pod in self._started:
            with pod.launcher:
                pod.launcher.kill()


def _join(pid):
    if ctypes.CDLL(None).setns(os.open(f"/proc/{pid}/ns/net", os.O_RDONLY), 0):
        os._exit(126)
