"""Prints a few variables of some processes, a line of JSON each. It imports nothing of ours, so that it starts fast.

Usage: environment_child.py PROC NAME,NAME PID...
"""

import json
import os
import signal
import sys
import threading

LARGEST_ENVIRONMENT = 2 << 20
LONGEST_VALUE = 80
LIFETIME = 5
"""Seconds, in case the parent dies first."""


def _tell(proc: str, names: list[str], pid: str) -> None:
    try:
        with open(f"{proc}/{pid}/environ", "rb") as file:
            environment = b"\0" + file.read(LARGEST_ENVIRONMENT)
    except OSError:
        environment = b""
    variables = {}
    for name in names:
        _, found, rest = environment.partition(f"\0{name}=".encode())
        if found:
            variables[name] = rest[:LONGEST_VALUE].partition(b"\0")[0].decode(errors="replace")
    os.write(1, json.dumps({"pid": int(pid), "variables": variables}).encode() + b"\n")


def main() -> None:
    signal.alarm(LIFETIME)
    proc, names, *pids = sys.argv[1:]
    # A thread each, so that one blocked process hides no other.
    for pid in pids:
        threading.Thread(target=_tell, args=(proc, names.split(","), pid)).start()


if __name__ == "__main__":
    main()
