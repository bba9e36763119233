"""The reset sequence, against a stand-in nvidia-smi that refuses a GPU in persistence mode as the real one does."""

import asyncio
import os
import shutil

import pytest

from gpumend.detect.readings import ProbeState
from gpumend.node.actions.resettable import resets_with
from gpumend.node.host import ActionResult
from tests.node.machine import POD, Machine, gpu

A, B = gpu(0), gpu(1)
BOTH = [A.uuid, B.uuid]


@pytest.fixture
def machine(tmp_path) -> Machine:
    machine = Machine(tmp_path)
    machine.install_driver()
    return machine


def reset(machine: Machine, *gpus: str, **options) -> ActionResult:
    async def run() -> ActionResult:
        host = machine.host(**options)
        await host.usage()
        await host.probe()
        return await host.reset(gpus)

    return asyncio.run(run())


async def until(holds) -> None:
    async with asyncio.timeout(20):
        while not holds():
            await asyncio.sleep(0.01)


@pytest.mark.promise(4)
def test_the_handle_is_closed_and_persistence_is_off_only_for_the_reset(machine):
    assert reset(machine, A.pci) == ActionResult(True, f"reset {A.pci}")
    assert machine.effects.done == ["close", f"-i {A.uuid} -pm 0", f"--gpu-reset -i {A.uuid}", f"-i {A.uuid} -pm 1"]
    assert machine.smi["persistent"] == BOTH


def test_persistence_that_was_off_stays_off(machine):
    machine.prober.gpus = [gpu(0, persistence_mode=False), gpu(1, persistence_mode=None)]
    machine.set_smi(persistent=[])
    assert reset(machine).ok
    assert machine.smi["persistent"] == [] and machine.effects.done[-1] == "--gpu-reset"


def test_a_gpu_that_nvml_never_described_is_reset_by_its_address(machine):
    machine.prober.state = ProbeState.HUNG
    machine.set_smi(persistent=["0000:00:00.0"])
    assert reset(machine, A.pci).ok
    assert "--gpu-reset -i 0000:00:00.0" in machine.effects.done and machine.smi["persistent"] == ["0000:00:00.0"]


@pytest.mark.parametrize(
    ("code", "words", "meaning"),
    [
        (2, "", "refused its arguments"),
        (3, "Not Supported", "does not support it"),
        (4, "Insufficient Permissions", "no permission"),
        (6, "No devices were found", "does not find the GPU"),
        (8, "", "power cable"),
        (9, "", "driver is not loaded"),
        (10, "", "interrupts"),
        (12, "", "cannot load NVML"),
        (13, "", "does not implement"),
        (14, "", "infoROM"),
        (15, "GPU is lost", "off the bus"),
        (127, "No such file or directory", "agent.driverRoot"),
        (255, "Unknown Error", "nvidia-smi failed (exit 255)"),
        (255, "GPU 00000000:00:00.0 is currently in use by another process.", "the GPU is in use"),
        (0, "The following GPUs could not be reset:", "nvidia-smi failed"),
    ],
)
def test_each_failure_is_explained_and_persistence_is_restored(machine, code, words, meaning):
    machine.set_smi(reset=(code, words))
    result = reset(machine, A.pci)
    assert not result.ok and meaning in result.message and words.rstrip(".") in result.message
    assert machine.smi["persistent"] == BOTH


@pytest.mark.promise(9)
def test_a_reset_that_hangs_ends_at_its_deadline(machine):
    machine.set_smi(takes=50)
    result = reset(machine, A.pci, reset_seconds=0.6)
    assert not result.ok and "did not finish within" in result.message
    assert machine.smi["persistent"] == BOTH


def test_a_holder_that_lets_go_is_waited_for(machine):
    machine.set_smi(busy_for=2)
    assert reset(machine, A.pci).ok


@pytest.mark.promise(1)
@pytest.mark.parametrize(
    ("name", "how", "may_leave"),
    [
        ("python", {"pod": POD}, True),
        ("nvtop", {"unit": "user.slice/user-0.slice/session-1.scope"}, True),
        ("dcgm-exporter", {"pod": POD}, False),
        ("nvidia-persiste", {}, False),
        ("python", {"pod": POD, "killed": True}, False),
        ("python", {"pod": POD, "parent": os.getpid()}, False),
    ],
)
def test_no_reset_starts_while_anyone_has_the_device_open(machine, name, how, may_leave):
    machine.start(50, name, "nvidia0", "nvidia1", **how)
    machine.start(51, "bystander", "nvidia1")
    machine.name_pod(POD, "team", "x")
    result = reset(machine, A.pci)
    assert (result.ok, result.busy) == (False, may_leave)
    assert f"held by {name} (pid 50" in result.message and "bystander" not in result.message
    assert not any("--gpu-reset" in line for line in machine.effects.done) and machine.smi["persistent"] == BOTH


def test_fabric_manager_and_the_users_of_other_gpus_are_not_in_the_way(machine):
    machine.start(50, "nv-fabricmanage", "nvidia0", "nvidia1")
    machine.start(51, "python", "nvidia1", "nvidia-uvm", pod=POD)
    assert reset(machine, A.pci).ok


def test_the_look_for_holders_comes_after_persistence_is_off(machine):
    machine.start(50, "nvidia-persiste", "nvidia0")
    run = machine.effects.run

    async def daemon_lets_go(action, command, **options):
        if command[-2:] == ["-pm", "0"]:
            shutil.rmtree(machine.root / "proc/50/fd")
        return await run(action, command, **options)

    machine.effects.run = daemon_lets_go
    assert reset(machine, A.pci).ok


def test_a_guests_gpus_are_always_reset_by_name(machine):
    machine.prober.gpus = [gpu(n, architecture="Hopper", nvswitch=True, virtualization="Passthrough") for n in (0, 1)]
    assert reset(machine, A.pci).ok and reset(machine).ok
    resets = [line for line in machine.effects.done if "--gpu-reset" in line]
    assert resets == [f"--gpu-reset -i {A.uuid}", f"--gpu-reset -i {A.uuid},{B.uuid}"]


def test_persistence_that_will_not_go_off_is_reported(machine):
    machine.set_smi(refuse_pm="0")
    result = reset(machine, A.pci, B.pci)
    assert f"-i {B.uuid} -pm 0" in machine.effects.done
    assert not result.ok and "persistence mode could not be turned off" in result.message


def test_the_next_agent_restores_what_the_last_could_not(machine):
    machine.set_smi(refuse_pm="1")
    result = reset(machine, A.pci)
    assert result.ok and "not back on yet" in result.message and machine.smi["persistent"] == [B.uuid]
    machine.set_smi(refuse_pm="")

    async def next_agent() -> None:
        await machine.host().probe()
        await until(lambda: not (machine.effects.state / "restore-persistence").exists())

    asyncio.run(next_agent())
    assert machine.smi["persistent"] == BOTH


def test_during_a_reset_nvml_stays_closed_and_the_debt_is_on_disk(machine):
    machine.set_smi(takes=50)

    async def interrupt() -> None:
        host = machine.host()
        await host.probe()
        resetting = asyncio.create_task(host.reset([A.pci]))
        await until(lambda: any("--gpu-reset" in line for line in machine.effects.done))
        assert (await host.probe()).state is ProbeState.UNAVAILABLE and not machine.prober.open
        assert (machine.effects.state / "restore-persistence").read_text().split() == [A.uuid]
        resetting.cancel()
        await asyncio.wait([resetting])

    asyncio.run(interrupt())
    assert machine.smi["persistent"] == BOTH


def test_a_reset_is_never_widened_to_a_gpu_that_was_not_named(machine):
    machine.prober.gpus = [gpu(0, architecture="Volta", nvlink_peers=(B.pci,)), gpu(1, architecture="Volta")]
    assert reset(machine, A.pci) == ActionResult(False, f"it can be reset only together with {B.pci}")
    assert machine.effects.done == []
    assert reset(machine, A.pci, B.pci).ok and f"--gpu-reset -i {A.uuid},{B.uuid}" in machine.effects.done


@pytest.mark.parametrize(
    ("architecture", "nvswitch", "fabric_manager", "expected"),
    [
        ("Volta", False, False, [1, 2, 3]),
        ("Volta", True, True, [1, 2, 3]),
        ("Ampere", False, False, []),
        ("Ampere", True, True, []),
        ("Ampere", True, False, [1, 2, 3]),
        ("Hopper", True, True, []),
        ("Hopper", True, False, []),
        ("Blackwell", True, False, []),
        (None, True, True, []),
    ],
)
def test_which_gpus_go_together(architecture, nvswitch, fabric_manager, expected):
    chain = {0: [1], 1: [0, 2], 2: [1], 3: []}
    gpus = [
        gpu(n, architecture=architecture, nvswitch=nvswitch, nvlink_peers=tuple(gpu(peer).pci for peer in peers))
        for n, peers in chain.items()
    ]
    assert resets_with(gpus[0], gpus, fabric_manager=fabric_manager) == tuple(gpu(n).pci for n in expected)


@pytest.mark.parametrize(("nvlinks", "expected"), [(0, (B.pci,)), (None, ())])
def test_an_old_gpu_whose_links_are_down_still_takes_the_others_with_it(nvlinks, expected):
    gpus = [gpu(n, architecture="Volta", nvlinks=nvlinks) for n in range(2)]
    assert resets_with(gpus[0], gpus, fabric_manager=True) == expected


def test_gkes_device_plugin_is_no_workload(machine):
    machine.prober.state = ProbeState.HUNG
    machine.start(40, "nvidia-gpu-devi", "nvidia0", "nvidia-uvm", pod=POD)
    machine.start(41, "python3", "nvidia0", "nvidia-uvm")
    assert [work.description.split()[0] for work in asyncio.run(machine.host().workloads([]))] == ["python3"]


def test_two_agents_on_one_host_take_turns(machine):
    async def turns():
        first, second, seen = machine.host(), machine.host(), []

        async def later():
            async with second.order_lock():
                seen.append("second")

        async with first.order_lock():
            waiting = asyncio.create_task(later())
            await asyncio.sleep(0)
            seen.append("first")
        await waiting
        return seen

    assert asyncio.run(turns()) == ["first", "second"]


def obstacles(host) -> list[str | None]:
    async def look() -> list[str | None]:
        await host.probe()
        await host.usage()
        return [reading.not_resettable_because for reading in (await host.probe()).gpus]

    return asyncio.run(look())


def test_a_daemon_on_the_host_rules_out_a_reset_while_it_runs(machine):
    machine.start(60, "nv-hostengine", "nvidia0")
    machine.start(61, "nv-hostengine", "nvidia1", pod=POD)
    machine.start(62, "nvtop", "nvidia1", unit="user.slice/user-0.slice/session-1.scope")
    machine.start(64, "site-metrics", "nvidia0")
    machine.start(63, "nvidia-persiste", "nvidia1")
    host = machine.host()
    assert obstacles(host) == [
        "it is held by nv-hostengine, site-metrics on the host; turn that off, or run it in a DaemonSet",
        None,
    ]
    shutil.rmtree(machine.root / "proc/60")
    shutil.rmtree(machine.root / "proc/64")
    assert obstacles(host) == [None, None]


def test_limits_of_the_platform_are_known_before_any_reset(tmp_path):
    machine = Machine(tmp_path)
    machine.prober.gpus = [gpu(0), gpu(1, architecture="Hopper"), gpu(2, virtualization="VGPU", mig_enabled=True)]
    machine.install_driver("home/kubernetes/bin/nvidia", "lib64", smi="")
    assert all("has no nvidia-smi" in because for because in obstacles(machine.host()))
    machine.write("home/kubernetes/bin/nvidia/bin/nvidia-smi")
    a2, a3, guest = obstacles(machine.host())
    assert "A3 and later" in a2 and a3 is None and "vGPU" in guest


@pytest.mark.parametrize(
    ("fields", "works"),
    [
        ({"virtualization": "Passthrough", "nvswitch": True}, False),
        ({"virtualization": "Passthrough", "nvlinks": 12}, False),
        ({"virtualization": "Passthrough", "nvlinks": 0}, True),
        ({"virtualization": "Passthrough", "nvswitch": True, "architecture": "Hopper"}, True),
        ({"virtualization": "None", "nvswitch": True}, True),
        ({"virtualization": "VGPU"}, False),
    ],
)
def test_what_a_virtual_machine_can_reset(machine, fields, works):
    machine.prober.gpus = [gpu(0, **fields)]
    assert (obstacles(machine.host()) == [None]) == works


@pytest.mark.parametrize(("modeset", "ruled_out"), [("Y\n", True), ("N\n", False)])
def test_nvidia_drm_rules_out_a_reset_if_it_sets_modes(machine, modeset, ruled_out):
    machine.write("sys/module/nvidia_drm/parameters/modeset", modeset)
    assert ["modeset=0" in (because or "") for because in obstacles(machine.host())] == [ruled_out] * 2


def test_a_card_that_refuses_is_not_offered_again(machine):
    machine.set_smi(reset=(3, "Not Supported"))
    host = machine.host()
    assert obstacles(host) == [None, None]
    asyncio.run(host.reset([A.pci]))
    assert obstacles(host) == ["nvidia-smi says that it does not support it", None]
