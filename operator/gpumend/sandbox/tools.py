"""The real Kubernetes programs: from PATH where they are new enough, or else from conda-forge into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path


class SandboxError(Exception):
    pass


_SERVER = "kubernetes-server 1.34.*"
# Program: its package, the arguments that print its version, and the oldest version that will do.
PROGRAMS = {
    "etcd": ("etcd >=3.4", ["--version"], (3, 4)),
    "kube-apiserver": (_SERVER, ["--version"], (1, 34)),
    "kube-controller-manager": (_SERVER, ["--version"], (1, 34)),
    "kube-scheduler": (_SERVER, ["--version"], (1, 34)),
    "kubectl": ("kubernetes-client 1.34.*", ["version", "--client"], (1, 33)),
    "helm": ("kubernetes-helm 4.*", ["version", "--short"], (3, 14)),
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gpumend"


def version_of(program: str, path: str | Path) -> tuple[int, int]:
    """Its major and minor version, or zeros if it does not tell."""
    try:
        # Some kubectl wrappers ask the current cluster which version to run.
        environment = {**os.environ, "KUBECONFIG": os.devnull}
        command = [path, *PROGRAMS[program][1]]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=20, env=environment)
    except (OSError, subprocess.TimeoutExpired):
        return 0, 0
    version = re.search(r"(\d+)\.(\d+)\.\d+", printed.stdout)
    return (int(version[1]), int(version[2])) if version else (0, 0)


def _on_path(program: str) -> Path | None:
    found = shutil.which(program)
    return Path(found) if found and version_of(program, found) >= PROGRAMS[program][2] else None


async def _install(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=prefix.parent / "packages", show_progress=False)


def fetch_package(package: str) -> Path:
    """The bin directory of a conda-forge package, which is downloaded once."""
    prefix = cache_directory() / re.sub(r"[^a-z0-9]+", "-", package).strip("-")
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Fetching {package} from conda-forge into {prefix}", file=sys.stderr)
            try:
                with ThreadPoolExecutor(1) as thread:  # The caller may be inside an event loop.
                    thread.submit(lambda: asyncio.run(_install(package, prefix))).result()
            except Exception as error:  # rattler's errors have no common base.
                raise SandboxError(f"cannot fetch {package}; put its programs on PATH instead: {error}") from error
            (prefix / "complete").touch()
    return prefix / "bin"


@cache
def fetch_tools() -> dict[str, Path]:
    return {name: _on_path(name) or fetch_package(package) / name for name, (package, _, _) in PROGRAMS.items()}
