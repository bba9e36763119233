"""One PyTorch rank. It all-reduces until it is told to sleep, and works alone if WORLD_SIZE is 1."""

import ctypes
import os
import select
import signal
import struct
import sys
import time

LIFETIME = 100


def kill_me_in(seconds):
    """SIGKILL, since a stopped process would not act on an alarm."""
    librt, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    event = struct.pack("qii48x", 0, signal.SIGKILL, 0)
    assert librt.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(timer)) == 0
    assert librt.timer_settime(timer, 0, struct.pack("4q", 0, 0, seconds, 0), None) == 0


def main():
    kill_me_in(LIFETIME)
    print("started", flush=True)
    input()  # Its network is ready.

    import torch
    import torch.distributed as dist

    together = int(os.environ["WORLD_SIZE"]) > 1
    if together:
        dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    weights = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    gradients = torch.zeros(1024, device="cuda")

    def step():
        for _ in range(50):
            torch.mm(weights, weights)
        if together:
            dist.all_reduce(gradients)
        torch.cuda.synchronize()

    step()
    print("training", flush=True)
    while not select.select([sys.stdin], [], [], 0)[0]:
        step()
    print("asleep", flush=True)
    time.sleep(LIFETIME)


if __name__ == "__main__":
    main()
