"""A real llama.cpp server on loopback, with a model of one layer whose weights are all zero."""

import ctypes
import json
import math
import os
import shutil
import socket
import struct
import subprocess
import urllib.request
from contextlib import contextmanager, suppress

from gpumend.sandbox.processes import free_port
from tests.cluster import eventually
from tests.node.watched import session

PROGRAM = shutil.which("llama-server")
WIDTH, ALIGNMENT = 64, 32
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "\u2581a"]
_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9
_PTRACE_SEIZE, _PTRACE_INTERRUPT, _PTRACE_DETACH = 0x4206, 0x4207, 17


def _encoded(value, kind):
    if kind == _STRING:
        return struct.pack("<Q", len(value.encode())) + value.encode()
    return struct.pack({_UINT32: "<I", _INT32: "<i", _FLOAT32: "<f"}[kind], value)


def _entry(key, value):
    first = value[0] if isinstance(value, list) else value
    kind = {str: _STRING, float: _FLOAT32, int: _INT32 if isinstance(value, list) else _UINT32}[type(first)]
    if isinstance(value, list):
        items = b"".join(_encoded(each, kind) for each in value)
        return _encoded(key, _STRING) + struct.pack("<IIQ", _ARRAY, kind, len(value)) + items
    return _encoded(key, _STRING) + struct.pack("<I", kind) + _encoded(value, kind)


def model():
    """The bytes of a GGUF file."""
    settings = {
        "general.architecture": "llama",
        "llama.context_length": 4096,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": WIDTH,
        "llama.block_count": 1,
        "llama.attention.head_count": 2,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": TOKENS,
        "tokenizer.ggml.scores": [0.0] * len(TOKENS),
        "tokenizer.ggml.token_type": [2, 3, 3, *[6] * 256, 1],
    }
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (WIDTH, len(TOKENS))}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (WIDTH,))
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in matrices}
    head = b"GGUF" + struct.pack("<IQQ", 3, len(shapes), len(settings))
    head += b"".join(_entry(key, value) for key, value in settings.items())
    offset = 0
    for name, shape in shapes.items():
        head += _encoded(f"{name}.weight", _STRING) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, 0, offset)
        offset += 4 * math.prod(shape)
    return head + bytes(-len(head) % ALIGNMENT + offset)


class LlamaServer:
    def __init__(self, pid, port):
        self.pid, self.port = pid, port
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def get(self, path):
        with suppress(OSError), self._opener.open(f"http://127.0.0.1:{self.port}{path}", timeout=30) as page:
            return json.load(page)
        return None

    def request(self, tokens):
        """A connection that has asked for this many tokens."""
        wanted = {"prompt": "a", "n_predict": tokens, "ignore_eos": True, "logit_bias": [[len(TOKENS) - 1, 100]]}
        body = json.dumps(wanted).encode()
        connection = socket.create_connection(("127.0.0.1", self.port))
        connection.sendall(b"POST /completion HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        return connection

    def serve_one(self):
        with self.request(5) as connection:
            assert connection.recv(100).startswith(b"HTTP/1.1 200")

    @contextmanager
    def engine_frozen(self):
        """Stops the main thread, which runs the engine. All other threads go on."""
        ptrace = ctypes.CDLL(None).ptrace
        assert ptrace(_PTRACE_SEIZE, self.pid, 0, 0) == ptrace(_PTRACE_INTERRUPT, self.pid, 0, 0) == 0
        os.waitpid(self.pid, 0)
        try:
            yield
        finally:
            ptrace(_PTRACE_DETACH, self.pid, 0, 0)


@contextmanager
def llama_server(folder, *options):
    """One that has served a request."""
    (folder / "model.gguf").write_bytes(model())
    port = free_port()
    command = [PROGRAM, "--model", folder / "model.gguf", "--host", "127.0.0.1", "--port", str(port), "--metrics"]
    command += ["--threads", "1", "--parallel", "1", "--context-shift", "--offline", *options]
    with open(folder / "log", "w") as log, session(command, stdout=log, stderr=subprocess.STDOUT) as process:
        server = LlamaServer(process.pid, port)
        eventually(lambda: process.poll() is not None or server.get("/health"))
        assert process.poll() is None, (folder / "log").read_text()
        server.serve_one()
        yield server
