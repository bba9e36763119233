"""A child process that talks to the driver, and so may hang, crash or refuse to die. It answers in lines of JSON."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import Any


class ChildEnded(Exception):
    pass


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


class Child:
    """A child process and its pipes.

    Not an asyncio subprocess: those must be reaped before their loop closes, and this one may outlive us.
    """

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        # Its own session, so that Ctrl-C reaches only the parent.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env=environment, start_new_session=True
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._answers = self._process.stdin, self._process.stdout
        self._unread = b""
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self) -> None:
        with contextlib.suppress(BrokenPipeError):  # receive() will say how it ended
            self._requests.write(b"\n")

    async def receive(self, deadline: float) -> dict[str, Any]:
        """Waits for the child's next message. Raises TimeoutError or ChildEnded."""
        async with asyncio.timeout(deadline):
            while b"\n" not in self._unread:
                await readable(self._answers.fileno())
                if not (data := os.read(self._answers.fileno(), 65536)):
                    break
                self._unread += data
        line, complete, self._unread = self._unread.partition(b"\n")
        if not complete:
            await self.wait(1)
            raise ChildEnded(self._ending())
        message: dict[str, Any] = json.loads(line)
        return message

    def kill(self) -> None:
        self._process.kill()

    def discard(self) -> None:
        """Kills the child and closes its pipes. Do not call it while receive() is waiting."""
        self.kill()
        self._requests.close()
        self._answers.close()

    async def wait(self, timeout: float) -> bool:
        """Waits this many seconds for the child to end, and says whether it did."""
        until, pause = time.monotonic() + timeout, 0.002
        while self.alive and time.monotonic() < until:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.1)
        return not self.alive

    def _ending(self) -> str:
        code = self._process.returncode
        if code is None:
            return "stopped answering"
        return f"ended with status {code}" if code >= 0 else f"was ended by a signal ({signal.strsignal(-code)})"
