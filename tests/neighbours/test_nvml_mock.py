"""The real NVML reader, `check`, `record` and the agent over NVIDIA's own mock of the library."""

import asyncio
import json
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from gpumend.agent.loop import Agent
from gpumend.api import keys
from gpumend.api.health import read_health
from gpumend.cli.check import find_libraries
from gpumend.kube.client import Api
from gpumend.kube.resources import HEALTHS, NODES
from gpumend.node.nvml.prober import Prober
from gpumend.node.real import RealHost
from gpumend.sandbox.cluster import QUICK
from tests.cli.test_check import run
from tests.cluster import Cluster, eventually
from tests.neighbours.nvml_mock import MockHost, needs_mock

pytestmark = needs_mock

LINKS = {"a100": 12, "b200": None, "gb200": 18, "gb300": 18, "h100": 18, "l40s": None, "t4": None}
LINKED = [name for name, links in LINKS.items() if links]
WITH_FABRIC = ["gb200", "gb300", "h100"]
WITH_SRAM_FLAG = [name for name in LINKS if name != "t4"]  # It came with Ampere.
LOST, WORN_OUT = "fail --mode lost", "sram-ecc 5 --threshold-exceeded"
FAULTS = [
    *((name, LOST, "Lost/unreachable") for name in LINKS),
    *((name, "fail --mode fallen_off_bus", "Lost/unreachable") for name in LINKS),
    *((name, "set remapped_rows.pending=true", "MemoryError/remap-pending") for name in WITH_SRAM_FLAG),
    *((name, "set remapped_rows.failure_occurred=true", "MemoryError/remap-failed") for name in WITH_SRAM_FLAG),
    *((name, WORN_OUT, "MemoryError/worn-out") for name in WITH_SRAM_FLAG),
]


@pytest.fixture
def host(tmp_path, profile, monkeypatch):
    return MockHost(tmp_path, profile, monkeypatch)


def verdict(result):
    return result.exit_code, [fault["id"] for fault in json.loads(result.stdout)["faults"]]


def checked(host):
    return verdict(run("check", "--host-root", host.root, "-o", "json"))


def recorded(host):
    file = host.root / f"{time.monotonic()}.jsonl"
    assert run("record", file, "--host-root", host.root, "--duration", "600ms", "--interval", "200ms").exit_code == 0
    return verdict(run("analyze", file, "-o", "json"))


def read(host):
    async def once():
        prober = Prober(lambda: find_libraries(host.root))
        try:
            return (await prober.probe()).gpus
        finally:
            await prober.close()

    return asyncio.run(once())


@pytest.mark.parametrize("profile", LINKS)
def test_a_healthy_node_is_read_as_its_profile_says_and_has_no_fault(host, profile):
    usual = host.profile["device_defaults"]
    gpus = read(host)
    assert {gpu.pci: gpu.uuid for gpu in gpus} == dict(
        zip(host.gpus, (each["uuid"] for each in host.profile["devices"]), strict=True)
    )
    assert {(gpu.model, gpu.nvlinks, gpu.fabric_ready, gpu.temperature_limit_c) for gpu in gpus} == {
        (usual["name"], LINKS[profile], profile in WITH_FABRIC or None, usual["thermal"]["max_operating_c"])
    }
    assert checked(host) == recorded(host) == (0, [])


@pytest.mark.parametrize(("profile", "command", "fault"), FAULTS)
def test_check_and_a_recording_name_the_broken_gpu(host, command, fault):
    host.inject(command, 2)
    assert checked(host) == recorded(host) == (1, [f"{host.gpus[2]}/{fault}"])


@pytest.mark.parametrize("profile", WITH_SRAM_FLAG)
def test_sram_errors_under_the_threshold_take_no_gpu_out_of_service(host):
    host.inject("sram-ecc 1", 2)
    assert read(host)[2].worn_out is False
    assert checked(host)[0] == 0


@pytest.mark.parametrize("left", [10, 0])
@pytest.mark.parametrize("profile", LINKED)
def test_a_gpu_with_fewer_links_than_its_neighbours(host, left):
    host.cut_links(2, left)
    assert checked(host) == recorded(host) == (1, [f"{host.gpus[2]}/LinkError/links-down"])


@pytest.mark.parametrize("profile", LINKED)
def test_errors_of_one_link_are_counted(host):
    host.inject("nvlink-error 1000 --links 7", 2)
    time.sleep(0.05)
    assert [gpu.pci for gpu in read(host) if gpu.error_counts.get("nvlink-replays")] == [host.gpus[2]]


@pytest.mark.parametrize("command", ["fabric-health route_unhealthy", "set fabric.health_summary=unhealthy"])
@pytest.mark.parametrize("profile", WITH_FABRIC)
def test_an_unhealthy_fabric(host, command):
    host.inject(command, 2)
    assert checked(host) == recorded(host) == (1, ["node/LinkError/fabric-unhealthy"])


@pytest.mark.parametrize("profile", WITH_FABRIC)
def test_check_cannot_tell_while_the_fabric_starts(host):
    host.cut_links(2, 10)
    host.inject("set fabric.state=in_progress", "all")
    assert checked(host) == (2, [f"{pci}/LinkError/no-fabric" for pci in sorted(host.gpus)])


@pytest.fixture(scope="module")
def plane():
    with Cluster({"admissionPolicy": {"create": False}}) as cluster:
        yield cluster


@contextmanager
def agent_on(host, plane, name):
    """Runs an agent that may take no action, and gives a function that reads what it has reported."""

    async def serve():
        real = RealHost(host.root)
        try:
            async with Api(plane.plane.credentials, manager="gpumend-agent") as api:
                options = {"intervals": replace(QUICK, slowdown_window=1), "checks_off": ["kernel-log"]}
                await Agent(
                    api, real, node=name, namespace=keys.DEFAULT_NAMESPACE, allowed=frozenset(), **options
                ).run()
        finally:
            await real.close()

    def reported():
        raw = plane.api.get(HEALTHS, name)
        status = raw and read_health(raw)[0].status
        ready = status and status.driver and status.driver.state == "Ready"
        return ready and (status.gpu_count, {fault.id for fault in status.faults if fault.severity != "Info"})

    plane.api.create(NODES, {"metadata": {"name": name}})
    task = plane.call(lambda: asyncio.create_task(serve()))
    try:
        yield reported
    finally:
        plane.call(task.cancel)
        eventually(task.done)


@pytest.mark.parametrize("profile", LINKS)
def test_the_agent_reports_a_node_that_is_healthy_then_broken_then_healed(host, plane, profile):
    count, lost, hot = len(host.gpus), f"{host.gpus[1]}/Lost/unreachable", f"{host.gpus[3]}/Slowdown/thermal-slowdown"
    with agent_on(host, plane, f"mock-{profile}") as reported:
        eventually(lambda: reported() == (count, set()))
        host.inject(LOST, 1)
        host.inject("throttle thermal", 3)
        eventually(lambda: reported() == (count, {lost, hot}))
        host.inject("reset", "all")
        eventually(lambda: reported() == (count, {hot}))  # Only load shows that a GPU has cooled.


@pytest.mark.parametrize("profile", LINKED)
def test_the_agent_needs_no_past_to_find_a_worn_card_and_missing_links(host, plane, profile):
    host.cut_links(2, 10)
    host.inject(WORN_OUT, 1)
    faults = {f"{host.gpus[1]}/MemoryError/worn-out", f"{host.gpus[2]}/LinkError/links-down"}
    with agent_on(host, plane, f"worn-{profile}") as reported:
        eventually(lambda: reported() == (len(host.gpus), faults))
