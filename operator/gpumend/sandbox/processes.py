"""Child processes that cannot outlive the sandbox."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
# The signal comes when the thread that started a child ends, so one lasting thread starts them all.
_starter = ThreadPoolExecutor(1)
_ports_given: set[int] = set()


def die_with_parent() -> None:
    if _libc:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _die_with(parent: int) -> None:
    die_with_parent()
    if os.getppid() != parent:  # It died between the fork and that request, so no signal will come.
        os._exit(1)


def free_port() -> int:
    """Finds a free port below the range for outgoing connections, which could take it before its server starts."""
    while True:
        port = 15000 + int.from_bytes(os.urandom(2)) % 17000
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class ManagedProcess:
    def __init__(self, command: Sequence[str | Path], log: Path, environment: dict[str, str]) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self._environment = environment
        self.start()

    def start(self) -> None:
        with self.log.open("ab") as output:
            self._child = _starter.submit(
                lambda: subprocess.Popen(
                    self.command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=self._environment,
                    start_new_session=True,
                    preexec_fn=partial(_die_with, os.getpid()),
                )
            ).result()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()

    def log_tail(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-8:])
