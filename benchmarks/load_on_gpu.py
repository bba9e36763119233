"""The load test's speeds beside PyTorch's, on the first GPU.

usage: python -m benchmarks.load_on_gpu [SECONDS]     (needs an idle NVIDIA GPU and PyTorch; exits 1 below a target)

PyTorch multiplies two 8192 x 8192 matrices of normally distributed bf16 numbers for as long as the test heats the card,
which is half of SECONDS. Both rates are all operations over all the time that the kernels ran, by the GPU's clock.
PyTorch's copies are medians: of 1 GiB on the card, and with pinned memory of whichever of two sizes is faster.
The test's are upper deciles: of 1 GiB on the card, and of 32 MiB with the host.
"""

import asyncio
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gpumend.cli.check import find_libraries
from gpumend.detect.gpu.load_run import RunEnd
from gpumend.node.cuda.load.run import run_load
from gpumend.node.nvml.prober import Prober

SIDE = 8192


def measure_pytorch(heat_seconds: float) -> dict[str, float]:
    import torch

    def timed(work: Callable[[], object], times: int) -> list[float]:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(times + 1)]
        work()  # so that the first timed one is queued behind something
        marks[0].record()
        for mark in marks[1:]:
            work()
            mark.record()
        torch.cuda.synchronize()
        return [marks[index].elapsed_time(marks[index + 1]) / 1000 for index in range(times)]

    def copy_rate(target: torch.Tensor, source: torch.Tensor) -> float:
        return source.nbytes / statistics.median(timed(lambda: target.copy_(source, non_blocking=True), 50)) / 1e9

    a, b, c = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    burst = timed(lambda: torch.matmul(a, b, out=c), 10)
    products, watts, until = [], [], time.monotonic() + heat_seconds
    while time.monotonic() < until:
        products += timed(lambda: torch.matmul(a, b, out=c), 200)
        watts.append(torch.cuda.power_draw() / 1000)
    source, target = (torch.randint(256, (1 << 30,), device="cuda", dtype=torch.uint8) for _ in range(2))
    pinned = [source[:size].cpu().pin_memory() for size in (32 << 20, 256 << 20)]
    return {
        "tensor_tflops": 2 * SIDE**3 / statistics.mean(products) / 1e12,
        "burst_tflops": 2 * SIDE**3 / statistics.median(burst) / 1e12,
        "power_watts": statistics.median(watts),
        "memory_gbps": 2 * copy_rate(target, source),
        "to_gpu_gbps": max(copy_rate(target[: len(host)], host) for host in pinned),
        "from_gpu_gbps": max(copy_rate(host, source[: len(host)]) for host in pinned),
    }


async def compare(seconds: float) -> bool:
    libraries = find_libraries(Path("/"))
    prober = Prober(lambda: libraries)
    probe = await prober.probe()
    await prober.close()
    if not probe.gpus:
        raise SystemExit(f"There is no GPU to test: {probe.message}")
    gpu, began = probe.gpus[0], time.monotonic()
    [run] = await run_load([gpu.pci], seconds, libraries)
    took, child = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{gpu.model}, driver {probe.driver_version}\n{run}")
    print(f"{took:.1f} s in all, {child.ru_utime + child.ru_stime:.1f} s of CPU, {child.ru_maxrss >> 10} MiB resident")
    if run.end is not RunEnd.COMPLETED or run.mismatches:
        return False

    # In a process of its own, which ends: the test does not run beside a CUDA context.
    command = [sys.executable, __file__, "--pytorch", str(seconds / 2), gpu.uuid]
    pytorch = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"PyTorch drew {pytorch['power_watts']:.0f} W. Its first ten products: {pytorch['burst_tflops']:.0f} TFLOP/s")
    rows = [
        ("BF16 product, TFLOP/s", run.speeds.tensor_tflops, pytorch["tensor_tflops"], 0.8),
        ("Copy on the card, GB/s", run.speeds.memory_gbps, pytorch["memory_gbps"], 0.9),
        ("Copy from the host, GB/s", run.speeds.to_gpu_gbps, pytorch["to_gpu_gbps"], 0.9),
        ("Copy to the host, GB/s", run.speeds.from_gpu_gbps, pytorch["from_gpu_gbps"], 0.9),
        ("Power, and its limit, W", run.power_watts, run.power_limit_watts, 0.9),
        ("Memory walked, and free, GiB", run.memory_tested / 2**30, run.memory_free / 2**30, 0.9),
    ]
    print(f"{'':30}{'test':>9}{'beside':>9}{'share':>8}{'target':>8}")
    for name, ours, theirs, target in rows:
        print(f"{name:30}{ours:9.1f}{theirs:9.1f}{ours / theirs:8.1%}{target:8.0%}")
    return all(ours >= target * theirs for _, ours, theirs, target in rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--pytorch"]:
        os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[3]
        print(json.dumps(measure_pytorch(float(sys.argv[2]))))
    else:
        sys.exit(not asyncio.run(compare(float(sys.argv[1]) if sys.argv[1:] else 60.0)))
