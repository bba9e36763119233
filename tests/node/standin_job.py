"""A launcher and three ranks that stop in an everyday way, with no GPU and no PyTorch: standin_job.py CASE FOLDER.

Rank 1 meets the case, and the others wait for it. A line that ends in `# CASE` is where that rank stands.
"""

import ctypes
import hashlib
import json
import multiprocessing.pool
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("standin_packages") / "site-packages"))
from torch.distributed import distributed_c10d as dist

SIZE, LIFETIME = 3, 120


def lock():
    password = "hunter2"
    threading.Semaphore(0).acquire(bool(password))  # lock


def _write_slowly(name, size):
    while True:
        (FOLDER / name).write_bytes(bytes(size))
        time.sleep(0.1)


def lock_and_log():
    threading.Thread(target=_write_slowly, args=("log", 200), daemon=True).start()
    threading.Event().wait()  # lock_and_log


def _stuck_in_worker(_):
    open(FOLDER / "dead-mount").close()  # pool_worker


def pool_worker():
    multiprocessing.pool.Pool(2).map(_stuck_in_worker, [1])


def other_call():
    dist.broadcast_object_list()  # other_call


def other_call_with_upload():
    threading.Thread(target=_write_slowly, args=("shard", 1 << 20), daemon=True).start()
    dist.broadcast_object_list()


def same_call():
    dist.all_reduce()


def rendezvous():
    dist.init_process_group()


def stopped():
    os.kill(os.getpid(), signal.SIGSTOP)  # stopped


def main_thread_ends():
    threading.Thread(target=signal.pause).start()


def main_thread_ends_before_its_child():
    multiprocessing.Process(target=time.sleep, args=(LIFETIME,)).start()


def main_thread_ends_and_upload_goes_on():
    threading.Thread(target=_write_slowly, args=("shard", 1 << 20)).start()


def polling():
    while True:
        pass


def checkpoint():
    _write_slowly("shard", 1 << 20)


def _words(count):
    return [str(number) for number in range(count)]


def computing():
    while True:
        words = _words(300)
        json.dumps(words, indent=1)
        hashlib.sha256("".join(sorted(words)).encode())


def children_that_come_and_go():
    while True:
        subprocess.run(["sh", "-c", "head -c 1000000 /dev/zero > /dev/null; sleep 0.05"], check=True)


def not_python():
    os.execvp("sleep", ["sleep", str(LIFETIME)])


def _rank(number):
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # It ends with its launcher, even if it is stopped.
    (FOLDER / f"pid{number}").write_text(str(os.getpid()))
    while not (FOLDER / "go").exists():
        time.sleep(0.05)
    (FOLDER / f"stalled{number}").touch()
    if number == 1 or CASE == "pool_worker_everywhere":
        globals()[CASE.removesuffix("_everywhere")]()
    else:
        dist.all_reduce()  # waiting


def _launch():
    os.mkfifo(FOLDER / "dead-mount")
    for number in range(SIZE):
        subprocess.Popen([sys.executable, *sys.argv], env=os.environ | {"RANK": str(number), "WORLD_SIZE": str(SIZE)})
    signal.pause()


if __name__ == "__main__":
    CASE, FOLDER = sys.argv[1], Path(sys.argv[2])
    signal.alarm(LIFETIME)
    _rank(int(os.environ["RANK"])) if "RANK" in os.environ else _launch()
