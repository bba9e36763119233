"""What the real agent costs a real GPU node: memory, CPU, and the speed of a training loop beside it.

usage: python -m benchmarks.agent_on_gpu     (needs an idle NVIDIA GPU and PyTorch; takes eight minutes)
       python -m benchmarks.agent_on_gpu --full-power     (six minutes; exits 1 on a fault, or above a target)
       python -m benchmarks.agent_on_gpu --cost-only     (two minutes; leaves out the training's speed)

The agent runs against the sandbox's API server and is allowed no action, so it only reads. A stand-in for the kubelet
says that a pod has the GPU.
"""

import asyncio
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from gpumend.api.keys import DEFAULT_NAMESPACE
from gpumend.kube.client import Api
from gpumend.kube.resources import HEALTHS, NODES
from gpumend.sandbox.control_plane import ControlPlane
from gpumend.sandbox.processes import free_port
from tests.node import kubelet

GPUMEND = [sys.executable, "-c", "from gpumend.cli.main import main; main()"]
# It logs in as in a pod, with HOME standing in for the service account's directory.
AGENT = [*GPUMEND[:2], "import gpumend.kube.login as m; m.SERVICE_ACCOUNT = m.Path.home(); " + GPUMEND[2], "agent"]
NODE = "gpu-1"
COST_SECONDS = 65  # long enough for the agent's slowest chore, which comes once a minute
TURN_SECONDS, TURNS = 10, 18

TRAINING = """
import time, torch
layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 8).cuda()
optimizer, batch = torch.optim.AdamW(model.parameters(), 1e-5), torch.randn(48, 512, 1024, device="cuda")
while True:
    with torch.autocast("cuda", torch.bfloat16):
        loss = (model(batch) - batch.roll(1, 1)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()
    print(time.monotonic(), flush=True)
"""

FULL_POWER_SECONDS = 300
MOST_MEGABYTES, MOST_PERCENT_OF_A_CORE = 120, 0.5
FULL_POWER = f"""
import time, torch
left, right = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
until = time.monotonic() + {FULL_POWER_SECONDS + 120}
while time.monotonic() < until:
    for _ in range(20):
        left @ right
    torch.cuda.synchronize()
    print(time.monotonic(), flush=True)
"""


def _family(pid: int) -> list[int]:
    members = [pid]
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(") ")[2].split()[1]) == pid:
                members.append(int(stat.parent.name))
    return members


def _cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # clock_getcpuclockid: exact, and includes threads that have ended


def _ticks_of_ended_children(pid: int) -> int:
    """Reading a stack starts a child, and nothing else does while a GPU works."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[13:15]))


def _megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("Rss:")) * 1024 / 1e6


@asynccontextmanager
async def _agent(plane: ControlPlane, api: Api, options: list[str]) -> AsyncIterator[list[int]]:
    """Its pid and its NVML child's, once it has reported the pod on its GPU."""
    command = [*AGENT, "--node", NODE, "--metrics-address", f"127.0.0.1:{free_port()}", *options]
    in_pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": plane.server.rpartition(":")[2]}
    command += ["--kubelet-root", str(plane.directory)]
    with (
        kubelet.serving(plane.directory) as pods,
        subprocess.Popen(command, env=os.environ | plane.environment | in_pod | {"KUBECONFIG": ""}) as process,
    ):
        listed = subprocess.check_output(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], text=True)
        pods.append(kubelet.pod("training", "nvidia.com/gpu", listed.split()[0]))
        try:
            async with asyncio.timeout(60):
                while not ((await api.get(HEALTHS, NODE) or {}).get("status", {}).get("gpus") or [{}])[0].get("pods"):
                    if process.poll() is not None:
                        raise RuntimeError("the agent stopped")
                    await asyncio.sleep(0.5)
            await asyncio.sleep(4)
            if len(family := _family(process.pid)) != 2:
                raise RuntimeError(f"expected the agent and one child, and found {family}")
            yield family
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


async def _speed(steps: Path, seconds: float) -> float:
    began = time.monotonic()
    await asyncio.sleep(seconds)
    times = [moment for moment in map(float, steps.read_text().split()) if moment >= began]
    return (len(times) - 1) / (times[-1] - times[0])


async def _slowdowns(steps: Path, family: list[int]) -> list[float]:
    """In percent. The loop's speed drifts by more than the agent costs, so the agent runs and is frozen in short turns.

    What falls due while it is frozen is done in its next turn, so this overstates the cost.
    """
    speeds = []
    for order in [signal.SIGSTOP, signal.SIGCONT] * TURNS:
        for pid in family:
            os.kill(pid, order)
        speeds.append(await _speed(steps, TURN_SECONDS))
    return [100 * (1 - beside / alone) for alone, beside in zip(speeds[::2], speeds[1::2], strict=True)]


async def _admit_agent(plane: ControlPlane, api: Api) -> None:
    accounts, named = f"/api/v1/namespaces/{DEFAULT_NAMESPACE}/serviceaccounts", {"metadata": {"name": "agent"}}
    await api.create(NODES, {"metadata": {"name": NODE}})
    await api.request("POST", "/api/v1/namespaces", {"metadata": {"name": DEFAULT_NAMESPACE}})
    await api.request("POST", accounts, named)
    binding = {
        "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "ServiceAccount", "name": "agent", "namespace": DEFAULT_NAMESPACE}],
    }
    await api.request("POST", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", named | binding)
    issued = await api.request("POST", f"{accounts}/agent/token", {"spec": {}})
    (plane.directory / "token").write_text(issued["status"]["token"])


async def _compare(plane: ControlPlane, api: Api, steps: Path, options: list[str]) -> dict[str, Any]:
    await _admit_agent(plane, api)
    async with asyncio.timeout(120):
        while len(steps.read_text().split()) < 100:  # until the card is warm
            await asyncio.sleep(1)
    async with _agent(plane, api, options) as family:
        before = {pid: _cpu_seconds(pid) for pid in family}
        ticks = _ticks_of_ended_children(family[0])
        await asyncio.sleep(COST_SECONDS)
        ticks = _ticks_of_ended_children(family[0]) - ticks
        cpu = [round(100 * (_cpu_seconds(pid) - before[pid]) / COST_SECONDS, 3) for pid in family]
        slowdowns = [] if "--cost-only" in sys.argv else await _slowdowns(steps, family)
        rss = [round(_megabytes(pid), 1) for pid in family]
        status = (await api.get(HEALTHS, NODE) or {})["status"]
    return {
        "gpus": [gpu.get("model") for gpu in status["gpus"]],
        "driver": status["driver"],
        "faults": [fault["id"] for fault in status.get("faults", [])],
        "rss_megabytes_agent_and_child": rss,
        "percent_of_a_core_agent_and_child": cpu,
        "ticks_of_stack_readers": ticks,
        "stalls": list(status.get("stalls", {})),
        "training_slowdown_percent": round(statistics.mean(slowdowns), 3) if slowdowns else None,
        "two_standard_errors": round(2 * statistics.stdev(slowdowns) / len(slowdowns) ** 0.5, 3) if slowdowns else None,
    }


async def _at_full_power(plane: ControlPlane, api: Api, steps: Path, options: list[str]) -> dict[str, Any]:
    """Five minutes are less than the agent's window for a slowdown, so a recording is also judged with a short one."""
    await _admit_agent(plane, api)
    async with asyncio.timeout(90):
        while not steps.read_text():
            await asyncio.sleep(1)
    recording = str(plane.directory / "recording.jsonl")
    async with _agent(plane, api, options) as family:
        before = {pid: _cpu_seconds(pid) for pid in family}
        versions, faults = set(), set()
        began = time.monotonic()
        with subprocess.Popen(
            [*GPUMEND, "record", recording, "--no-gpm", f"--duration={FULL_POWER_SECONDS}s"]
        ) as record:
            while record.poll() is None:
                health = await api.get(HEALTHS, NODE) or {}
                versions.add(health["metadata"]["resourceVersion"])
                faults |= {fault["id"] for fault in health["status"].get("faults", [])}
                await asyncio.sleep(1)
        cpu = sum(_cpu_seconds(pid) - before[pid] for pid in family) / (time.monotonic() - began)
        rss = sum(map(_megabytes, family))
    samples = [json.loads(line) for line in Path(recording).read_text().splitlines()]
    analysis = subprocess.run([*GPUMEND, "analyze", recording, "--stuck-after=10s", "-ojson"], capture_output=True)
    faults |= {fault["id"] for fault in json.loads(analysis.stdout)["faults"]}
    checks = {check["name"]: check["state"] for check in health["status"]["checks"]}
    load = statistics.median(sample["power_mw"] / sample["power_limit_mw"] for sample in samples)
    within_targets = rss < MOST_MEGABYTES and 100 * cpu < MOST_PERCENT_OF_A_CORE
    return {
        "passed": load > 0.9 and checks["slowdown"] == "OK" and not faults and within_targets,
        "gpus": [gpu.get("model") for gpu in health["status"]["gpus"]],
        "driver": health["status"]["driver"],
        "checks": checks,
        "faults": sorted(faults),
        "status_writes": len(versions) - 1,
        "median_share_of_power_limit": round(load, 3),
        "median_clock_mhz": statistics.median(sample["sm_clock_mhz"] for sample in samples),
        "highest_temperature_c": max(sample["temperature_c"] for sample in samples),
        "samples_by_clock_event_reasons": Counter(hex(sample["clock_event_reasons"]) for sample in samples),
        "rss_megabytes": round(rss, 1),
        "percent_of_a_core": round(100 * cpu, 3),
    }


async def measure(agent_options: list[str], *, full_power: bool = False) -> dict[str, Any]:
    program, observe = (FULL_POWER, _at_full_power) if full_power else (TRAINING, _compare)
    with tempfile.TemporaryDirectory() as directory:
        plane, steps = ControlPlane(Path(directory)), Path(directory, "steps")
        with steps.open("w") as out, subprocess.Popen([sys.executable, "-c", program], stdout=out) as training:
            try:
                await plane.start(controllers=False)
                subprocess.run([*GPUMEND, "install-crds"], env=plane.environment, check=True, stdout=sys.stderr)
                async with Api(plane.credentials) as api:
                    return await observe(plane, api, steps, agent_options)
            finally:
                training.terminate()
                plane.stop()


if __name__ == "__main__":
    options = [word for word in sys.argv[1:] if word not in ("--full-power", "--cost-only")]
    result = asyncio.run(measure(options, full_power="--full-power" in sys.argv))
    print(json.dumps(result, indent=2))
    sys.exit(not result.get("passed", True))
