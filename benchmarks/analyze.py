"""`gpumend analyze` on a large syslog, against `grep -c NVRM`. usage: python -m benchmarks.analyze [MEGABYTES]"""

import json
import os
import random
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
    """Seconds, peak megabytes and output. The output goes to a pipe: into /dev/null, grep stops at its first match."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6, output


def measure(size_bytes: int = 10**9) -> dict[str, float]:
    """The best of three runs each, in turns, from the page cache. Start-up is included."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "syslog")
        planted = write_syslog(path, size_bytes)
        # As installed: with compiled bytecode, which the first run writes.
        installed = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        _run([*ANALYZE, str(path)], installed)
        runs = [(_run(["grep", "-c", "NVRM", str(path)]), _run([*ANALYZE, str(path)], installed)) for _ in range(RUNS)]
        size = path.stat().st_size
    greps, analyses = zip(*runs, strict=True)
    found = {fault["xid"]: fault["count"] for fault in json.loads(analyses[0][2])["faults"]}
    if found != {31: planted, 79: 1}:
        raise AssertionError(f"analyze found {found}; the file has {planted} of Xid 31 and one Xid 79")
    grep_seconds, seconds = min(run[0] for run in greps), min(run[0] for run in analyses)
    return {
        "size_bytes": size,
        "grep_seconds": round(grep_seconds, 3),
        "analyze_seconds": round(seconds, 3),
        "times_grep": round(seconds / grep_seconds, 2),
        "peak_megabytes": round(max(run[1] for run in analyses), 1),
    }


if __name__ == "__main__":
    print(json.dumps(measure(int(sys.argv[1]) * 10**6) if len(sys.argv) > 1 else measure(), indent=2))
