"""What the child processes share: loading the host's NVIDIA libraries, and answering the parent.

Libraries are loaded by path. On LD_LIBRARY_PATH, the host's directory would bring the host's libc along. One that is
loaded already also satisfies a later dlopen by name, which is how libcuda finds its compiler.
"""

import ctypes
import glob
import json
import os
from collections.abc import Callable
from typing import Any

Send = Callable[[dict[str, Any]], None]


def load(directory: str | None, name: str) -> ctypes.CDLL:
    """Loads one of NVIDIA's libraries. Raises OSError."""
    if directory is None:
        return ctypes.CDLL(f"{name}.so.1")
    path = os.path.join(directory, f"{name}.so.1")
    if os.path.islink(path):
        # An absolute link is meant for the host's root, not ours.
        path = os.path.join(directory, os.path.basename(os.readlink(path)))
    if not os.path.exists(path):
        versions = glob.glob(os.path.join(glob.escape(directory), f"{name}.so.*.*"))
        path = max(versions, key=os.path.getmtime, default=path)
    return ctypes.CDLL(path)


def open_channel() -> Send:
    """Takes over standard output, and sends whatever a library prints there to standard error."""
    channel = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def send(message: dict[str, Any]) -> None:
        try:
            channel.write(json.dumps(message) + "\n")
        except BrokenPipeError:
            os._exit(0)

    return send


def library_option(arguments: list[str]) -> str | None:
    return next((word.partition("=")[2] for word in arguments if word.startswith("--libraries=")), None)
