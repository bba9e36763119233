"""The previous release, taken from the repository's history, and the manual's commands for upgrading it."""

import re
import subprocess
import sysconfig
from pathlib import Path

import gpumend
from gpumend.sandbox.control_plane import ControlPlane

VERSION, COMMIT = "0.2.0", "aefec79bd470a8b387ba00f5d7aae26e4d1d1b38"
REPOSITORY = Path(__file__).parents[2]
_GIT = ("git", "-C", REPOSITORY)


def _commands_under(heading: str) -> str:
    """The first block of shell commands in a section of the install page."""
    page = (REPOSITORY / "docs/install.md").read_text()
    found = re.search(rf"^#+ {re.escape(heading)}\n.*?^```sh\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert found, f"docs/install.md has no commands under {heading!r}"
    return found[1]


UPGRADE = _commands_under("Upgrade")


def why_missing() -> str | None:
    """Why this checkout cannot play an upgrade from it, or None if it can."""
    if gpumend.__version__ == VERSION:
        return f"this checkout still calls itself {VERSION}, so both images would have one tag"
    try:
        subprocess.run([*_GIT, "cat-file", "-e", f"{COMMIT}^{{commit}}"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return f"this checkout lacks commit {COMMIT[:7]}, which is {VERSION}"
    return None


def unpack(directory: Path) -> Path:
    directory.mkdir(exist_ok=True)
    archive = subprocess.run([*_GIT, "archive", COMMIT], check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def run_steps(plane: ControlPlane, steps: str) -> subprocess.CompletedProcess[str]:
    """Runs shell commands as an administrator would, from the repository's root. The first that fails ends them."""
    programs = [plane.tools["kubectl"].parent, plane.tools["helm"].parent, sysconfig.get_path("scripts")]
    path = ":".join(map(str, [*programs, plane.environment["PATH"]]))
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", steps],
        cwd=REPOSITORY,
        env=plane.environment | {"PATH": path},
        input="",
        capture_output=True,
        text=True,
        timeout=1800,
    )
