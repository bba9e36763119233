"""An HTTP server on loopback whose pages are files: standin_server.py FOLDER [PORT].

It writes its port to FOLDER/port, and each request to FOLDER/requests. It never answers a POST. A page that begins
with `!` names a way to misbehave, and `{tick}` in one stands for a number that rises.
"""

import fcntl
import socket
import struct
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[1])
SIOCSIFFLAGS, UP = 0x8914, 1


class Pages(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        threading.Event().wait()

    def _send(self, status, body, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def _without_end(self, chunk, pause):
        self._send(200, b"", **{"Content-Length": 1 << 40})
        with suppress(OSError):
            while True:
                self.wfile.write(chunk)
                time.sleep(pause)

    def do_GET(self):
        with open(FOLDER / "requests", "a") as requests:
            print(self.path, file=requests)
        page = FOLDER / self.path.strip("/")
        match page.read_text() if page.is_file() else None:
            case None:
                self._send(404, b"")
            case "!silent":
                threading.Event().wait()
            case "!loading":
                self._send(503, b"")
            case "!redirect":
                self._send(302, b"", Location="/elsewhere")
            case "!endless":
                self._without_end(b"x" * 65536, 0)
            case "!dripping":
                self._without_end(b"x", 0.05)
            case "!garbage":
                self.wfile.write(b"\x00\x01 no HTTP\r\n\r\n")
                self.close_connection = True
            case "!step":
                metrics = FOLDER / "metrics"
                metrics.write_text(metrics.read_text().replace("_count 5", "_count 55"))
                self._send(200, b"")
            case text:
                self._send(200, text.replace("{tick}", str(time.monotonic_ns())).encode())


def engine():
    while True:
        if (FOLDER / "compile").exists():
            bytearray(b"x" * (40 << 20))
        elif (FOLDER / "spin").exists():
            sum(range(1_000_000))
        else:
            time.sleep(0.05)  # engine


if len(sys.argv) > 2:  # It has a network namespace of its own.
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", UP))
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0), Pages)
threading.Thread(target=server.serve_forever, daemon=True).start()
(FOLDER / "port").write_text(str(server.server_port))
print("listening", flush=True)
engine()
