"""The operator gives the buffers of closed connections back to the system."""

import platform
import subprocess
import sys

import pytest

CHURN = """
import sys
from gpumend.controller import memory

def anonymous_kb():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("RssAnon"))

if "mapped" in sys.argv:
    memory.map_large_buffers()
bytearray(256 * 1024)  # The first connection to close.
before, buffers, records = anonymous_kb(), [], []
for _ in range(200):
    buffers.append(bytearray(b"x") * 256 * 1024)
    records.append(b"x" * 20_000 + bytes(1))
buffers.clear()
print(anonymous_kb() - before)
"""


def kilobytes_kept(*arguments):
    return int(subprocess.check_output([sys.executable, "-c", CHURN, *arguments]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is a setting of glibc")
def test_freed_buffers_leave_no_holes_between_what_stays():
    assert kilobytes_kept("mapped") < 10_000 < kilobytes_kept()
