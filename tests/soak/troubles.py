"""Every kind of fault that the soak throws at a simulated machine, and what a person does about each."""

from collections.abc import Callable
from dataclasses import dataclass

from gpumend.sandbox.gpus import Throttle
from gpumend.sandbox.hardware import Cure, LoadTrouble, Symptom, gsp_timeout_line
from tests.sandbox.controls import start_fabric_manager, stop_fabric_manager

SIGNAL = "VMEventScheduled"
_HOST_MEMORY = "EDAC MC0: 1 UE memory read error on CPU_SrcID#0_MC#0_Chan#0_DIMM#0 (channel:0 slot:0)"


@dataclass(frozen=True)
class Trouble:
    name: str
    weight: int
    cause: Callable
    """Takes the machine and a GPU's index."""
    lasts: Callable = lambda machine: any(gpu.symptom for gpu in machine.gpus)
    passes: bool = False
    """Someone mends its cause soon after the node is cordoned."""
    harmless: bool = False
    """The machine is well, and must get no reset or reboot."""


def _gpu(weight, symptom, cure, **complications):
    name = " ".join((symptom.name, cure.name, *complications))
    return Trouble(name, weight, lambda machine, gpu: machine.break_gpu(gpu, symptom, cure, **complications))


def _never(_machine):
    return False


def _old_line(machine, gpu):
    machine.log(gsp_timeout_line(machine.gpus[gpu].pci), age=7200)


def _wear_out(machine, gpu):
    machine.gpus[gpu].worn_out = True


PORT_DOWN = Trouble(
    "port down", 5, lambda m, i: m.set_port(i, up=False), lambda m: not all(p.up for p in m.ports), passes=True
)
POWER_BRAKE = Trouble(
    "power brake",
    3,
    lambda m, i: m.throttle_gpu(i, Throttle.POWER_BRAKE),
    lambda m: any(gpu.throttle for gpu in m.gpus),
    passes=True,
)
NOTICE = Trouble("maintenance notice", 4, lambda *_: None, _never, passes=True)
MISCALCULATES = Trouble("miscalculates", 2, lambda m, i: m.spoil_load(i, LoadTrouble.MISCALCULATES), _never)
"""It shows only in a load test, so the soak asks for one."""
WORN_OUT = Trouble("worn-out memory", 2, _wear_out, lambda m: any(gpu.worn_out for gpu in m.gpus))
TROUBLES = (
    _gpu(30, Symptom.XID_119, Cure.RESET),
    _gpu(10, Symptom.HANG, Cure.RESET),
    _gpu(12, Symptom.SPIN, Cure.EVICTION),
    _gpu(4, Symptom.SPIN, Cure.RESET),
    _gpu(6, Symptom.GSP_TIMEOUT, Cure.REBOOT, refuses_reset=True),
    _gpu(4, Symptom.XID_119, Cure.REBOOT),
    _gpu(3, Symptom.GSP_TIMEOUT, Cure.REBOOT, traps=True),
    _gpu(5, Symptom.LOST, Cure.REBOOT),
    _gpu(2, Symptom.XID_119, Cure.NOTHING),
    PORT_DOWN,
    POWER_BRAKE,
    NOTICE,
    MISCALCULATES,
    WORN_OUT,
    Trouble("NIC firmware", 2, lambda m, i: m.kill_nic_firmware(i), lambda m: any(p.firmware_dead for p in m.ports)),
    Trouble("Fabric Manager", 2, lambda m, _: stop_fabric_manager(m), lambda m: not m.fabric_manager),
    Trouble("host memory", 1, lambda m, _: m.log(_HOST_MEMORY), _never),
    Trouble("tenant's Xid", 3, lambda m, i: m.log_xid(i, 13), _never, harmless=True),
    Trouble("old line", 2, _old_line, _never, harmless=True),
)


def mend(machine, pci=None):
    """Mends all but worn memory, as a person would. One who came for one card leaves a dead one to its own repair."""
    machine.treat(Cure.NOTHING, [gpu for gpu in machine.gpus if pci in (None, gpu.pci)])
    start_fabric_manager(machine)
    for index, port in enumerate(machine.ports):
        port.firmware_dead = False
        machine.set_port(index, up=True)
    for index in range(len(machine.gpus)):
        machine.throttle_gpu(index, None)
        machine.spoil_load(index, None)
