"""Who is on a GPU, by the kubelet's word and by /proc; and the evidence that is saved about them."""

import asyncio
import json
import os
import queue
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.detect.readings import GpuReading, ProbeState, Usage
from gpumend.node import podresources
from gpumend.node.deadline import within
from gpumend.node.host import GpuWorkload
from gpumend.node.procfs import processes
from tests.node.kubelet import pod, serving
from tests.node.machine import POD, Machine, gpu

A, B = gpu(0), gpu(1, mig_uuids=("MIG-77",))


@pytest.fixture
def machine() -> Iterator[Machine]:
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has 108 bytes at most.
        machine = Machine(Path(short))
        machine.prober.gpus = [A, B]
        yield machine


@pytest.fixture
def kubelet(machine) -> Iterator[list[bytes]]:
    """The pods that it lists. It is where k0s has it."""
    with serving(machine.root / "var/lib/k0s/kubelet") as pods:
        yield pods


def usage(host) -> Usage:
    asyncio.run(host.probe())
    return asyncio.run(host.usage())


def workloads(host, *gpus: str) -> list[str]:
    return [workload.description.split()[0] for workload in asyncio.run(host.workloads(gpus))]


@pytest.mark.parametrize(
    ("resource", "device"),
    [
        ("nvidia.com/gpu", B.uuid),
        ("example.org/renamed", B.uuid),
        ("nvidia.com/gpu.shared", f"{B.uuid}::3"),
        ("nvidia.com/mig-1g.5gb", "MIG-77"),
        ("nvidia.com/mig-1g.5gb", f"MIG-{B.uuid}/7/0"),
        ("nvidia.com/gpu", "nvidia1"),
        ("nvidia.com/gpu", "nvidia1/vgpu0"),
        ("gpu.nvidia.com", "gpu-1"),
        ("gpu.nvidia.com", "gpu-1-mig-1g5gb-19-0"),
    ],
)
def test_each_way_of_naming_a_gpu(machine, kubelet, resource, device):
    kubelet += [pod("job", resource, device), pod("nic", "nvidia.com/hostdev", "0000:08:00.1")]
    kubelet += [pod("imex", "compute-domain.nvidia.com", "channel-0")]
    assert usage(machine.host()).pods == {A.pci: (), B.pci: ("ns/job",)}


def test_a_pod_whose_device_cannot_be_placed_is_found_by_its_process_and_spoils_no_other(machine, kubelet):
    """HAMi's device names one card, and its scheduler picks another."""
    kubelet += [pod("whole", "nvidia.com/gpu", A.uuid), pod("vm", "gpu.nvidia.com", "gpu-vfio-0")]
    kubelet += [pod(name, "nvidia.com/gpu", f"{A.uuid}-{n}") for n, name in enumerate(("working", "idle"))]
    kubelet += [pod("partly", "nvidia.com/gpu", A.uuid), pod("partly", "nvidia.com/gpu", "something-else")]
    machine.start(10, "python", "nvidia1", "nvidia-uvm", pod=POD)
    machine.name_pod(POD, "ns", "working")
    machine.prober.gpus = [A, gpu(1, [10])]
    assert usage(machine.host()).pods == {A.pci: ("ns/whole",), B.pci: ("ns/working",)}


def test_a_claim_with_admin_access_puts_no_pod_on_a_gpu(machine, kubelet):
    kubelet += [pod(name, "gpu.nvidia.com", "gpu-0") for name in ("exporter", "job")]

    def claim(name, **result):
        allocation = {"devices": {"results": [{"driver": "gpu.nvidia.com", "device": "gpu-0", **result}]}}
        return {"namespace": "ns", "name": f"{name}-claim", "status": {"allocation": allocation}}

    checkpoint = "var/lib/k0s/kubelet/plugins/gpu.nvidia.com/checkpoint.json"
    prepared = {"1": claim("exporter", adminAccess=True), "2": claim("job")}
    machine.write(checkpoint, json.dumps({"v2": {"preparedClaims": prepared}}))
    assert usage(machine.host()).pods[A.pci] == ("ns/job",)
    machine.write(checkpoint, '{"v3": [')
    assert usage(machine.host()).pods[A.pci] == ("ns/exporter", "ns/job")


def test_holders_are_known_without_the_kubelet(machine):
    machine.start(10, "dcgm-exporter", "nvidia0", "nvidia-uvm", pod=POD)
    machine.start(11, "nvidia-persiste", "nvidia0", "nvidia1")
    machine.start(12, "python", "nvidia0", "nvidia-uvm")
    machine.name_pod(POD, "gpu", "exporter")
    holders = {A.pci: ("dcgm-exporter (pod gpu/exporter)",)}
    assert usage(machine.host()) == Usage({A.pci: (), B.pci: ()}, holders, {A.pci: ("gpu/exporter",)})


def test_a_privileged_job_is_listed_on_the_gpus_that_it_only_has_open_from_its_start_to_its_end(machine):
    host = machine.host()
    assert usage(host).opened_by == {}
    machine.start(10, "python", "nvidia0", "nvidia1", "nvidia-uvm", pod=POD)
    machine.name_pod(POD, "ns", "privileged")
    machine.prober.gpus = [A, gpu(1, [10])]
    for _ in range(2):
        found = usage(host)
        assert (found.pods[B.pci], found.opened_by) == (("ns/privileged",), {A.pci: ("ns/privileged",)})
    shutil.rmtree(machine.root / "proc/10")
    machine.prober.gpus = [A, B]
    assert usage(host).opened_by == {}


def test_a_pod_that_was_given_no_gpu_is_found_by_its_process(machine, kubelet):
    host = machine.host()
    assert usage(host).pods == {A.pci: (), B.pci: ()}
    machine.start(10, "python", "nvidia0", pod=POD)
    machine.name_pod(POD, "ns", "privileged")
    machine.prober.gpus = [gpu(0, [10]), B]
    kubelet += [pod("new", "nvidia.com/gpu", B.uuid)]
    assert usage(host).pods == {A.pci: ("ns/privileged",), B.pci: ("ns/new",)}


def test_a_lost_gpu_keeps_its_pods(machine, kubelet):
    kubelet += [pod("job", "nvidia.com/gpu", B.uuid)]
    host = machine.host()
    usage(host)
    machine.prober.gpus = [A, GpuReading(B.pci, lost="gone")]
    assert usage(host).pods[B.pci] == ("ns/job",)


@given(st.binary(max_size=60))
def test_no_answer_crashes_the_decoder(answer):
    with suppress(podresources.NoAnswer):
        assert all("/" in grant.pod for grant in podresources.decode(answer))


@pytest.fixture
def crowd(machine) -> Machine:
    machine.start(10, "trainer", "nvidia0", "nvidia-uvm", pod=POD)
    machine.start(11, "neighbour", "nvidia0", "nvidia1", "nvidia-uvm")
    machine.start(12, "killed", "nvidia0", "nvidia-uvm", state="D", killed=True)
    machine.start(13, "nv-hostengine", "nvidia0", "nvidia-uvm")
    machine.start(14, "nvtop", "nvidia0")
    machine.start(15, "canary", "nvidia0", "nvidia-uvm", parent=os.getpid())
    machine.start(16, "vulkan", "nvidia0")
    machine.prober.gpus = [gpu(0, [10, 12, 13, 15, 16]), gpu(1, [11])]
    return machine


def test_work_is_what_nvml_lists_less_monitors_and_the_dying(crowd):
    crowd.name_pod(POD, "ns", "job")
    assert asyncio.run(crowd.host().workloads([A.pci]))[0] == GpuWorkload("trainer (pid 10, pod ns/job)", POD)
    assert workloads(crowd.host(), A.pci) == ["trainer", "vulkan"]
    assert workloads(crowd.host()) == ["trainer", "neighbour", "vulkan"]


def test_with_nvml_hung_any_cuda_process_that_holds_the_gpu_is_work(crowd):
    host = crowd.host()
    usage(host)
    crowd.prober.state = ProbeState.HUNG
    assert workloads(host, A.pci) == ["trainer", "neighbour", "vulkan"]
    assert workloads(host, B.pci) == ["neighbour"]
    # An agent that never had an answer cannot tell the GPUs apart.
    assert workloads(crowd.host(), B.pci) == workloads(crowd.host()) == ["trainer", "neighbour"]


def test_a_look_that_fails_counts_as_work(crowd):
    host = crowd.host()
    (crowd.root / "proc").rename(crowd.root / "elsewhere")
    assert "could not be read" in asyncio.run(host.workloads([]))[0].description


def test_a_tenant_can_forge_neither_a_device_nor_a_line(machine):
    machine.start(10, ") Z 1\n\x1b[2J", "nvidia0", "nvidia-uvm")
    machine.start(11, "pretender")
    machine.write("tmp/nvidia0")
    machine.link("proc/11/fd/0", machine.root / "tmp/nvidia0")
    (found,) = processes.scan(machine.root / "proc")
    assert (found.pid, found.dying, found.name.isprintable()) == (10, False, True)


def test_the_real_proc_is_read_as_the_stand_in_is():
    me = processes.describe(Path("/proc"), os.getpid())
    assert (me.parent, me.dying, me.is_gpumend) == (os.getppid(), False, True)


def test_the_let_go_file(machine):
    assert not machine.host().told_to_let_go()
    machine.write("run/gpumend/let-go")
    assert machine.host().told_to_let_go()


def test_evidence_is_bounded_and_keeps_the_cause(machine):
    for pid in range(100, 200):
        machine.start(pid, "worker", "nvidia0")
    machine.write("proc/199/task/207/stat", "207 (worker) D 1")
    machine.write("proc/199/task/207/stack", "[<0>] os_acquire_rwlock_write+0x2b/0x40 [nvidia]\n" * 500)
    storm = (
        f"4,{n},{n}000,-;NVRM: Xid (PCI:0000:00:00): {119 if n == 1 else 45}, {'x' * 900}\n" for n in range(1, 3000)
    )
    machine.write("dev/kmsg", "".join(storm) + "12,3000,0,-;NVRM: forged\n6,3001,0,-;eth0: link up\n")
    host = machine.host()
    usage(host)
    machine.prober.state = ProbeState.HUNG
    usage(host)

    evidence = asyncio.run(host.evidence())

    assert "): 119," in evidence.kernel_lines[0] and evidence.kernel_lines[-1].startswith("[2.999] NVRM: Xid")
    assert "Hung" in evidence.nvml[0] and A.uuid in evidence.nvml[1]
    assert "thread 207 is blocked in os_acquire_rwlock_write [nvidia]" in evidence.processes[0]
    assert evidence.processes[-1] == "and 88 more" and len(evidence.model_dump_json()) < 20_000


def test_a_call_that_never_returns_is_left_behind():
    stuck = threading.Event()
    with pytest.raises(TimeoutError):
        asyncio.run(within(0.05, stuck.wait))
    stuck.set()


@pytest.mark.parametrize("turns", range(4))
def test_a_task_that_is_cancelled_just_as_its_call_returns_ends(turns):
    async def scenario():
        threads, may_return = queue.Queue(), threading.Event()

        async def loop():
            await within(60, lambda: (threads.put(threading.current_thread()), may_return.wait()))
            await asyncio.sleep(1)

        task = asyncio.create_task(loop())
        await asyncio.sleep(0)
        may_return.set()
        threads.get().join()
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(scenario())
