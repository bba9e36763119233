import gc
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.order import spread_over_workers

_POWER = {"reboot", "shutdown", "poweroff", "halt", "systemctl", "nsenter"}
_KERNEL_FILES = {"/dev/kmsg", "/proc/sysrq-trigger"}


def _guard(event, arguments):
    """Tests may run as root. Whatever the product's own guards do, this process cannot reach the machine."""
    if event == "open" and isinstance(arguments[0], (str, Path)) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        if os.path.realpath(arguments[0]) in _KERNEL_FILES:
            raise PermissionError(f"a test may not write to {arguments[0]}")
    elif event == "subprocess.Popen":
        words = [os.fsdecode(word) for word in arguments[1]] if isinstance(arguments[1], (list, tuple)) else [""]
        program = Path(words[0])
        stand_in = "pytest-" in str(program)
        changes_gpu = program.name == "nvidia-smi" and {"-r", "--gpu-reset", "-pm"} & set(words)
        if (program.name in _POWER or changes_gpu) and not stand_in:
            raise PermissionError(f"a test may not run {program}")


sys.addaudithook(_guard)


def pytest_addoption(parser):
    parser.addoption("--promise", type=int, metavar="N", help="run only the tests of promise N of docs/promises.md")


def pytest_configure():
    # The Kubernetes programs are most of the tests' CPU time. Each of these saves about a tenth of it.
    for name, value in {"GOGC": "400", "GOMAXPROCS": "1", "ETCD_UNSAFE_NO_FSYNC": "true"}.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(20_000, 20, 20)
    # A shell's background job ignores SIGINT. So would the programs that tests interrupt, unless a handler is set.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        spread_over_workers(items)
    if (number := config.getoption("promise")) is None:
        return
    kept = {item for item in items if any(number in mark.args for mark in item.iter_markers("promise"))}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session")
def cluster():
    """The sandbox with its operator running, shared by all tests of a process."""
    from tests.cluster import Cluster

    with Cluster() as cluster:
        cluster.start_operator()
        yield cluster


@pytest.fixture
def pool(cluster):
    """Nodes, a policy and a namespace of the test's own."""
    from tests.cluster import Pool

    pool = Pool(cluster)
    offset = cluster.operator.log.stat().st_size
    yield pool
    log = cluster.operator.log.read_bytes()[offset:].decode()
    print(log[-8000:])
    pool.remove()
    assert "Traceback" not in log
