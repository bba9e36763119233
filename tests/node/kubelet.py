"""Stand-ins for the kubelet's PodResources socket, and for the container runtime's."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc


def field(number: int, value: str | bytes) -> bytes:
    data = value.encode() if isinstance(value, str) else value
    length = [len(data)] if len(data) < 128 else [len(data) & 127 | 128, len(data) >> 7]
    return bytes([number << 3 | 2, *length]) + data


def pod(name: str, resource: str, device: str) -> bytes:
    """A pod in the namespace `ns` that was given this device."""
    if resource.endswith(".com"):
        given = field(
            5,
            field(2, f"{name}-claim")
            + field(3, "ns")
            + field(4, field(2, resource) + field(3, "pool") + field(4, device)),
        )
    else:
        given = field(2, field(1, resource) + field(2, device))
    unknown_fields = bytes([9 << 3, 0x96, 1, 10 << 3 | 5, 0, 0, 0, 0])
    return field(1, field(1, name) + field(2, "ns") + field(3, field(1, "c" * 130) + unknown_fields + given))


@contextmanager
def serving(kubelet_root):
    """Yields the list of the pods that it lists."""
    pods: list[bytes] = []
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda request, context: b"".join(pods))}
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
    )
    (kubelet_root / "pod-resources").mkdir(parents=True)
    server.add_insecure_port(f"unix:{kubelet_root}/pod-resources/kubelet.sock")
    server.start()
    try:
        yield pods
    finally:
        server.stop(0).wait()


@contextmanager
def runtime(host_root, uid, ports, annotations):
    """A stand-in for containerd, which knows one pod with one container."""

    def answer(number, entries):
        item = b"".join(field(number, field(1, key) + field(2, value)) for key, value in entries.items())
        return grpc.unary_unary_rpc_method_handler(
            lambda request, context: field(1, field(1, "id") + item) if uid.encode() in request else b""
        )

    declared = {"io.kubernetes.container.ports": json.dumps([{"containerPort": port} for port in ports])}
    methods = {"ListPodSandbox": answer(6, annotations), "ListContainers": answer(9, declared if ports else {})}
    handlers = [grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    (host_root / "run/containerd").mkdir(parents=True)
    server.add_insecure_port(f"unix:{host_root}/run/containerd/containerd.sock")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()
