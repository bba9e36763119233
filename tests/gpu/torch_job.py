"""One rank of a real PyTorch job under torchrun, which trains and then stalls: torch_job.py CASE FOLDER SECONDS.

It uses NCCL on a GPU, and Gloo elsewhere. It trains for SECONDS, and ends by itself within five minutes.
"""

import datetime
import hashlib
import os
import re
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

LIFETIME = 290
CASE, FOLDER, SECONDS = sys.argv[1], Path(sys.argv[2]), float(sys.argv[3])
RANK, ON_GPU = int(os.environ["RANK"]), torch.cuda.is_available()
DEVICE, WIDTH = ("cuda:0", 1024) if ON_GPU else ("cpu", 16)


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 10**7

    def __getitem__(self, index):
        if CASE == "loader_lock" and RANK == 1 and (FOLDER / "stalled").exists():
            threading.Semaphore(0).acquire()  # loader_lock
        return torch.randn(32, WIDTH)


def checkpoint():
    while RANK == 0:
        with open(FOLDER / "shard", "wb") as file:
            torch.save(torch.zeros(1 << 20), file)
            os.fsync(file.fileno())
        time.sleep(0.5)


def tokenize():
    while RANK == 0:
        text = " ".join(hashlib.sha1(f"{time.time()}-{index}".encode()).hexdigest() for index in range(20000))
        len(set(re.findall(r"\w+", text)))


def main():
    signal.alarm(LIFETIME)
    os.environ["NCCL_HOSTID"] = f"host{RANK}"  # NCCL refuses two ranks on one GPU of one host.
    dist.init_process_group("nccl" if ON_GPU else "gloo", timeout=datetime.timedelta(hours=1))
    layer = nn.TransformerEncoderLayer(WIDTH, 8, WIDTH, batch_first=True).to(DEVICE)
    model = nn.parallel.DistributedDataParallel(layer)
    optimizer, began = torch.optim.AdamW(model.parameters()), time.monotonic()
    (FOLDER / f"pid{RANK}").write_text(str(os.getpid()))
    for batch in torch.utils.data.DataLoader(Samples(), batch_size=16, num_workers=2):
        due = torch.tensor(float(time.monotonic() > began + SECONDS), device=DEVICE)
        dist.all_reduce(due)
        loss = model(batch.to(DEVICE)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if due.item() and not (FOLDER / f"stalled{RANK}").exists():
            (FOLDER / f"stalled{RANK}").touch()
            (FOLDER / "stalled").touch()
            {"checkpoint": checkpoint, "tokenize": tokenize}.get(CASE, int)()


if __name__ == "__main__":
    main()
