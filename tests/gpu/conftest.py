"""These tests only read the GPU and run small programs on it. They need it to be idle."""

import contextlib
import shutil
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest


@pytest.fixture(autouse=True, scope="session")
def real_gpu() -> None:
    if not Path("/dev/nvidiactl").exists():
        pytest.skip("no NVIDIA GPU here")


@pytest.fixture(scope="session")
def running(
    real_gpu: None, tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., contextlib.AbstractContextManager]:
    """Runs one of programs.cu for the length of a `with` block."""
    if not shutil.which("nvcc"):
        pytest.skip("the test programs need nvcc")
    binary = tmp_path_factory.mktemp("gpu") / "programs"
    subprocess.run(["nvcc", "-O2", "-arch=native", "-o", binary, Path(__file__).with_name("programs.cu")], check=True)

    @contextlib.contextmanager
    def run(name: str, seconds: int = 30) -> Iterator[subprocess.Popen]:
        with subprocess.Popen([binary, name, str(seconds)], stdout=subprocess.PIPE) as process:
            try:
                assert process.stdout.readline() == b"running\n"
                yield process
            finally:
                process.terminate()

    return run
