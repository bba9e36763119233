"""A small PyTorch server on loopback, with vLLM's metrics: torch_server.py CASE FOLDER.

Its engine batches requests through a transformer. Once FOLDER/go is there, it sleeps or spins, as CASE says.
It ends by itself within five minutes.
"""

import queue
import signal
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cupy
import torch

LIFETIME = 280
CASE, FOLDER = sys.argv[1], Path(sys.argv[2])
SPIN = 'extern "C" __global__ void spin(volatile int *flag) { while (!*flag); }'
signal.alarm(LIFETIME)
waiting, running, steps = queue.SimpleQueue(), [], 0


class Api(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, text=""):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        waiting.put(done := threading.Event())
        done.wait()
        self._send(200)

    def do_GET(self):
        values = {"iteration_tokens_total_count": steps, "num_requests_running": len(running)}
        values["num_requests_waiting"] = waiting.qsize()
        pages = {"/health": "ok", "/metrics": "".join(f"vllm:{name} {value}\n" for name, value in values.items())}
        self._send(200 if self.path in pages else 404, pages.get(self.path, ""))


model = torch.nn.TransformerEncoderLayer(1024, 16, batch_first=True).cuda().half().eval()
spin, flag = cupy.RawKernel(SPIN, "spin"), cupy.zeros(1, dtype=cupy.int32)
spin.compile()
server = ThreadingHTTPServer(("127.0.0.1", 0), Api)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
while True:
    running.append(waiting.get())
    while not waiting.empty() and len(running) < 8:
        running.append(waiting.get())
    if CASE == "sleeps" and (FOLDER / "go").exists():
        time.sleep(LIFETIME)  # sleeps
    if CASE == "spins" and (FOLDER / "go").exists():
        spin((8,), (32,), (flag,))
        torch.cuda.synchronize()  # spins
    with torch.no_grad():
        for _ in range(20):
            model(torch.randn(len(running), 256, 1024, device="cuda", dtype=torch.half))[0, 0, 0].item()
            steps += 1
    while running:
        running.pop().set()
