"""`gpumend analyze` on a large syslog, alone or against another installation."""

import argparse
import json
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ANALYZE = [sys.executable, "-c", "from gpumend.cli.main import main; main()", "analyze", "-o", "json"]
RUNS = 3

# A GPU node's chatter: some of it names NVIDIA, and capital letters are not rare.
_CHATTER = (
    'kubelet[{pid}]: I1225 {time}.{n:06} {pid} reconciler_common.go:245] "operationExecutor.VerifyControllerAttached'
    'Volume started for volume" pod="team-{pid}/train-{n:x}"',
    'containerd[{pid}]: time="{time}" level=info msg="StartContainer for {n:032x} returns successfully"',
    "systemd[1]: Started libcontainer container {n:064x}.",
    "kernel: [{n}.{pid:06}] IPv6: ADDRCONF(NETDEV_CHANGE): cali{n:x}: link becomes ready",
    'kernel: [{n}.{pid:06}] audit: type=1400 audit({n}.1:{pid}): apparmor="STATUS" profile="unconfined"',
    "nvidia-container-runtime[{pid}]: Using OCI specification file for NVIDIA_VISIBLE_DEVICES=GPU-{n:x}",
    "sshd[{pid}]: Accepted publickey for ops from 192.0.2.7 port {pid} ssh2: RSA SHA256:{n:040X}",
)
_EACH_MEGABYTE = (
    "kernel: [{n}.000001] NVRM: Xid (PCI:0000:3b:00): 31, pid={pid}, name=python3, Ch 00000010, intr 00000000.",
    "kernel: [{n}.000002] NVRM: nvAssertFailedNoLog: Assertion failed: 0 @ mem_mgr.c:{pid}",
)
_LAST = "kernel: [9.0] NVRM: Xid (PCI:0000:5e:00): 79, GPU has fallen off the bus."


def write_syslog(path: Path, size_bytes: int) -> int:
    """Returns how many Xid 31 lines it holds."""
    chance = random.Random(1)

    def line(shape: str) -> str:
        text = shape.format(pid=chance.randrange(2, 60000), n=chance.randrange(10**6), time="04:10:59")
        return f"Dec 25 04:10:59 gpu-1 {text}\n"

    block = "".join(map(line, [*chance.choices(_CHATTER, k=7500), *_EACH_MEGABYTE])).encode()
    blocks = -(-size_bytes // len(block))
    with path.open("wb") as file:
        for _ in range(blocks):
            file.write(block)
        file.write(line(_LAST).encode())
        file.flush()
        os.fsync(file.fileno())
    return blocks


def _run(command: list[str], environment: dict[str, str] | None = None) -> tuple[float, float, bytes]:
    """Seconds, peak megabytes and output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output


def as_installed(directory: str) -> dict[str, str]:
    """An environment with compiled bytecode, which the first run writes."""
    return os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}


def _check(output: bytes, planted: int) -> None:
    found = {fault["xid"]: fault["count"] for fault in json.loads(output)["faults"]}
    if found != {31: planted, 79: 1}:
        raise AssertionError(f"analyze found {found}; the file has {planted} of Xid 31 and one Xid 79")


def measure(size_bytes: int = 10**9) -> dict[str, float]:
    """The best of three runs, from the page cache. Start-up is included."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "syslog")
        planted = write_syslog(path, size_bytes)
        installed = as_installed(directory)
        _run([*ANALYZE, str(path)], installed)
        analyses = [_run([*ANALYZE, str(path)], installed) for _ in range(RUNS)]
        size = path.stat().st_size
    _check(analyses[0][2], planted)
    return {
        "size_bytes": size,
        "analyze_seconds": round(min(run[0] for run in analyses), 3),
        "peak_megabytes": round(max(run[1] for run in analyses), 1),
    }


def _cpu_seconds(python: str, path: Path, planted: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = _run([python, *ANALYZE[1:], str(path)], as_installed(str(path.parent)))[2]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    _check(output, planted)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(other_python: str, size_bytes: int = 10**9, turns: int = 9) -> dict[str, float]:
    """The median CPU time of this installation and of another, in alternating turns. Start-up is included."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "syslog")
        planted = write_syslog(path, size_bytes)
        pythons = (sys.executable, other_python)
        # The first turn writes the bytecode, and does not count.
        runs = [[_cpu_seconds(python, path, planted) for python in pythons] for _ in range(turns + 1)][1:]
    ratios = [this / other for this, other in runs]
    return {
        "cpu_seconds": round(statistics.median(this for this, _ in runs), 3),
        "other_cpu_seconds": round(statistics.median(other for _, other in runs), 3),
        "ratio": round(statistics.median(ratios), 2),
        "lowest_ratio": round(min(ratios), 2),
        "highest_ratio": round(max(ratios), 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("megabytes", nargs="?", type=int, default=1000)
    parser.add_argument("--against", metavar="PYTHON", help="the interpreter of another installation of gpumend")
    options = parser.parse_args()
    size = options.megabytes * 10**6
    print(json.dumps(compare(options.against, size) if options.against else measure(size), indent=2))
