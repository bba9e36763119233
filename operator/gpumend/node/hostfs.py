"""Paths in another root directory, where an absolute link means something else than it does to us."""

import os
from pathlib import Path, PurePosixPath

from gpumend.detect.findings import printable

_MOST_LINKS = 40


def resolve(root: Path, path: str) -> str | None:
    """Where `path` leads for a process whose root is `root`, as that process would spell it. None if nowhere."""
    done = PurePosixPath("/")
    left = path.split("/")
    links = 0
    while left:
        part = left.pop(0)
        if part == "..":
            done = done.parent
            continue
        try:
            target = os.readlink(under(root, str(done / part)))
        except FileNotFoundError:
            return None
        except OSError:  # Not a link.
            done /= part
            continue
        if (links := links + 1) > _MOST_LINKS:
            return None
        done = PurePosixPath("/") if target.startswith("/") else done
        left = target.split("/") + left
    return str(done) if os.path.exists(under(root, str(done))) else None


def under(root: Path, path: str) -> Path:
    return root / path.lstrip("/")


def find_program(root: Path, name: str, directories: tuple[str, ...]) -> str | None:
    """Finds a program in these directories.

    Its path inside `root`, links unresolved: `reboot` is often systemctl, which goes by the name it is called.
    """
    for path in [name] if name.startswith("/") else [f"{directory}/{name}" for directory in directories]:
        if (real := resolve(root, path)) and os.path.isfile(under(root, real)):
            return path
    return None


def read(path: Path | str) -> str:
    """A file's text. Empty if it cannot be read, as the files of a process that just ended cannot."""
    try:
        with open(path, errors="replace") as file:
            return file.read(65536)
    except OSError:
        return ""


def one_line(text: str, limit: int) -> str:
    """Makes one printable line of a program's output or a process's name."""
    return printable(" ".join(text.split()), limit)
