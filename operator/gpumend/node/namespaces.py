"""Moves a thread into another process's network namespace."""

import ctypes
import os

_CLONE_NEWNET = 0x40000000


def enter_network(namespace: str) -> None:
    """Enters the namespace with this file in /proc, unless the thread is in it. Raises OSError."""
    with open(namespace) as file:
        is_there = os.path.samestat(os.fstat(file.fileno()), os.stat("/proc/thread-self/ns/net"))
        if not is_there and ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), namespace)
