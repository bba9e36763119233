#!/usr/bin/env python
"""Stands in for NVIDIA's device plugin: it offers one GPU to the real kubelet, and like the original holds it open."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

DIRECTORY = "/var/lib/kubelet/device-plugins"
SOCKET = f"{DIRECTORY}/stand-in.sock"
FAIL = f"{DIRECTORY}/fail"
"""While this file is there, it fails every allocation. A new start removes the file."""


def field(number: int, value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    assert len(data) < 128
    return bytes([number << 3 | 2, len(data)]) + data


def list_and_watch(request, context):
    yield field(1, field(1, os.environ["GPU_UUID"]) + field(2, "Healthy"))
    threading.Event().wait()


def allocate(request, context):
    if os.path.exists(FAIL):
        context.abort(grpc.StatusCode.UNKNOWN, "failed to get nvlink state: GPU is lost")
    devices = (
        field(3, field(1, path) + field(2, path) + field(3, "rw")) for path in ("/dev/nvidia0", "/dev/nvidia-uvm")
    )
    return field(1, b"".join(devices))


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    Path(FAIL).unlink(missing_ok=True)
    os.open("/dev/nvidia0", os.O_RDWR)
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(allocate),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)])
    server.add_insecure_port(f"unix:{SOCKET}")
    server.start()
    register = grpc.insecure_channel(f"unix:{DIRECTORY}/kubelet.sock").unary_unary("/v1beta1.Registration/Register")
    register(field(1, "v1beta1") + field(2, "stand-in.sock") + field(3, "nvidia.com/gpu"), wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main()
