"""Settings of the allocator and the garbage collector that keep the operator's memory level."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_MMAP_THRESHOLD = -3
LARGE_BUFFER = 128 * 1024


def map_large_buffers() -> None:
    """Makes glibc give each large buffer its own mapping, which goes back to the system when it is freed.

    By default glibc moves them to the heap once it has freed one. Each repair opens a watch with a TLS buffer of 256
    KiB, and the holes that those leave make the heap grow.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, LARGE_BUFFER)


@contextmanager
def loading() -> Iterator[None]:
    """Makes garbage collection rare during the first listing.

    Only then, since each closed watch leaves large buffers in a cycle.
    """
    usual = gc.get_threshold()
    gc.freeze()  # What the imports made is never garbage.
    gc.set_threshold(50000, 20, 100)
    try:
        yield
        gc.collect()
        gc.freeze()
    finally:
        gc.set_threshold(*usual)
