"""Times an all-reduce, and checks its sums. Start it with `torchrun --nproc-per-node=gpu network_test.py`.

As a policy's `networkTest.job` it spans two nodes. As its `checks.job` it tests the NVLinks of one.
It exits 0 if every sum was right, and leaves the bus bandwidth in GB/s as the pod's termination message.
"""

import argparse
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", choices=("nccl", "gloo"), default="nccl")
    parser.add_argument("--megabytes", type=int, default=1024, help="small buffers do not fill a fast link")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--at-least", type=float, default=0, metavar="GB/S", help="fail below this speed")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS", help="for one all-reduce")
    parser.add_argument("--message", type=Path, default="/dev/termination-log", help="where to leave the result")
    return parser.parse_args()


def all_reduce(pattern, offset):
    """Returns the seconds that one all-reduce took. Its inputs are small whole numbers, so no sum is rounded."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    numbers = pattern + (offset + rank)
    dist.barrier()
    wait_for(numbers)
    began = time.perf_counter()
    dist.all_reduce(numbers)
    wait_for(numbers)
    seconds = time.perf_counter() - began
    wrong = torch.count_nonzero(numbers != (pattern + offset) * ranks + sum(range(ranks))).item()
    if wrong:
        raise ArithmeticError(f"rank {rank} got {wrong} wrong sums")
    return seconds


def wait_for(tensor):
    if tensor.is_cuda:
        torch.cuda.synchronize()


def measure(options):
    """Returns the bus bandwidth in GB/s, or None for a single rank, which uses no link."""
    device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if options.backend == "nccl" else None
    if device:
        torch.cuda.set_device(device)
    dist.init_process_group(options.backend, timeout=timedelta(seconds=options.timeout), device_id=device)
    pattern = (torch.arange(options.megabytes * 10**6 // 4, device=device) % 251).float()
    all_reduce(pattern, 0)  # The first one also sets up the connections.
    seconds = sum(all_reduce(pattern, offset) for offset in range(1, options.rounds + 1))
    ranks = dist.get_world_size()
    dist.destroy_process_group()
    return options.megabytes / 1000 * options.rounds / seconds * 2 * (ranks - 1) / ranks if ranks > 1 else None


def main():
    options = arguments()
    try:
        speed = measure(options)
        if speed is not None and speed < options.at_least:
            raise RuntimeError(f"the speed is {speed:.4g} GB/s, and should be at least {options.at_least:g}")
    except Exception as error:
        options.message.write_text(f"{type(error).__name__}: {error}"[:1000])
        raise
    if os.environ.get("LOCAL_RANK", "0") == "0":
        result = "the sums are right, and one GPU uses no link" if speed is None else f"{speed:.4g} GB/s"
        options.message.write_text(result)
        print(result, file=sys.stderr)


if __name__ == "__main__":
    main()
