"""Reads one file of sysfs, which holds at most a page."""

import os
from pathlib import Path


def read_attribute(path: str | Path) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).decode(errors="replace").strip()
    finally:
        os.close(descriptor)


def attribute(path: str | Path) -> str:
    """The file's text, or an empty one if it cannot be read."""
    try:
        return read_attribute(path)
    except OSError:
        return ""
