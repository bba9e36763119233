"""Simulated machines that share NVLink switches, and what can happen to all of them."""

from collections.abc import Iterable

from gpumend.api.topology import TopologyLabels
from gpumend.sandbox.hardware import Cure, Machine, Symptom

RACK_LABEL, SWITCH_LABEL = TopologyLabels().rack[0], TopologyLabels().switch[0]
LINKS = 18
LINKS_PER_TRAY = 2
_REGISTERS = "(0x00000004 0x00000008 0x00000000 0x00000000 0x00000000 0x00000000)"


def rack_machine(gpus: int = 2) -> Machine:
    """A tray whose GPUs have all their links to the rack's switches."""
    machine = Machine(gpus, "GB200")
    for gpu in machine.gpus:
        gpu.nvlinks, gpu.fabric_ready = LINKS, True
    return machine


def fail_link(machine: Machine, index: int, rack: Iterable[Machine], link: int = 14) -> None:
    """One GPU's link goes down until that GPU is reset. Every other GPU of the rack logs an error, and is well."""
    failed = machine.gpus[index]
    failed.xid, failed.xid_text = 149, f"NETIR_LINK_DOWN Fatal XC0 i0 Link {link} {_REGISTERS}"
    machine.break_gpu(index, Symptom.XID, Cure.RESET)
    for each in rack:
        for number in (number for number, gpu in enumerate(each.gpus) if gpu is not failed):
            each.log_xid(number, 145, f"RLW_SRC_TRACK Fatal XC1 i0 Link {link} {_REGISTERS}")


def set_switch_tray(rack: Iterable[Machine], *, up: bool) -> None:
    """Takes one switch tray out, or puts it back. No reset or reboot of a machine mends it."""
    for gpu in (gpu for machine in rack for gpu in machine.gpus):
        gpu.nvlinks = LINKS if up else LINKS - LINKS_PER_TRAY
