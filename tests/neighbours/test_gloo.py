"""examples/network_test.py under the real torchrun and Gloo, between network namespaces, driven by the operator.

It needs root, iproute2, and PyTorch in this Python or in the one that GPUMEND_TORCH names.
"""

import asyncio
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from gpumend.api.maintenance import GpuMaintenance
from gpumend.kube.resources import MAINTENANCES
from gpumend.sandbox.network_test import environment
from tests.cluster import eventually
from tests.jobs.recipes import EXAMPLES
from tests.loop.test_planned import maintain as maintain

PYTHON = os.environ.get("GPUMEND_TORCH") or (importlib.util.find_spec("torch") and sys.executable)
pytestmark = pytest.mark.skipif(
    not (PYTHON and os.geteuid() == 0 and shutil.which("tc")), reason="it needs PyTorch, root and iproute2"
)
USUAL = "tbf rate 200mbit burst 64kb latency 50ms"
TROUBLES = {
    "slowed": ("tbf rate 40mbit burst 64kb latency 50ms", "Slow"),
    "drops packets": ("tbf rate 200mbit burst 2kb limit 3kb", "Slow"),
    "drops all packets": ("pfifo limit 0", "Failed"),
}


def ip(*words):
    subprocess.run(["ip", *words], check=True)


class Switch:
    """A bridge in a namespace of its own, and a namespace for each machine."""

    def __init__(self, name):
        self._name, self.namespaces = name, {}
        ip("netns", "add", name)
        ip("-n", name, "link", "add", "name", "bridge0", "up", "type", "bridge")

    def connect(self, machine):
        port = f"port{len(self.namespaces)}"
        namespace = self.namespaces[machine.address] = f"{self._name}-{port}"
        ip("netns", "add", namespace)
        peer = ("peer", "name", "eth0", "netns", namespace)
        ip("-n", self._name, "link", "add", "name", port, "up", "master", "bridge0", "type", "veth", *peer)
        ip("-n", namespace, "address", "add", f"{machine.address}/8", "dev", "eth0")
        for device in ("lo", "eth0"):
            ip("-n", namespace, "link", "set", device, "up")
        self.shape(machine, USUAL)

    def shape(self, machine, discipline):
        words = ["tc", "-n", self.namespaces[machine.address], "qdisc", "replace", "dev", "eth0", "root"]
        subprocess.run([*words, *discipline.split()], check=True)

    def remove(self):
        for namespace in (*self.namespaces.values(), self._name):
            ip("netns", "delete", namespace)


@pytest.fixture
def switch():
    yield (made := Switch(f"gpumend-{os.getpid()}"))
    made.remove()


@pytest.mark.timeout(700)
@pytest.mark.parametrize("trouble", TROUBLES)
def test_the_node_with_the_bad_link_is_convicted(cluster, pool, maintain, switch, tmp_path, trouble):
    async def run_pod(machine, pod):
        message = tmp_path / pod["metadata"]["name"]
        options = ["--backend=gloo", "--megabytes=8", "--rounds=6", "--timeout=20", f"--message={message}"]
        command = [PYTHON, "-m", "torch.distributed.run", EXAMPLES / "network_test.py", *options]
        variables = {**environment(pod, machine.address), "GLOO_SOCKET_IFNAME": "eth0", "PATH": os.environ["PATH"]}
        inside = ["ip", "netns", "exec", switch.namespaces[machine.address]]
        with message.with_suffix(".log").open("w") as log:
            process = await asyncio.create_subprocess_exec(*inside, *command, env=variables, stdout=log, stderr=log)
        try:
            return await process.wait(), message.read_text() if message.exists() else ""
        finally:
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGTERM)  # torchrun ends its worker.

    recipe = yaml.safe_load((EXAMPLES / "network-test.yaml").read_text())["spec"]["networkTest"]
    pool.policy(networkTest=recipe | {"timeout": "90s"})
    nodes = pool.add(4, gpus=8)
    for node in nodes:
        switch.connect(node.machine)
        node.network_test = run_pod
    bad, (discipline, outcome) = nodes[2], TROUBLES[trouble]
    switch.shape(bad.machine, discipline)

    status = maintain(step="NetworkTest", nodes=pool.nodes)
    eventually(lambda: status().get("phase") == "Failed", 600)
    print(cluster.gpumend("maintain", "--progress", pool.name).stdout)
    test = GpuMaintenance.model_validate(cluster.api.get(MAINTENANCES, pool.name)).status.network_test
    assert [each.node for each in test.convicted] == [bad.name] and len(status()["done"]) == 3
    assert {pair.outcome for pair in test.pairs if bad.name in pair.nodes} == {outcome}
    cluster.record(bad.name, "WaitForRecovery")
