"""What only tests do to a simulated machine."""

import json

from gpumend.sandbox.ranks import FIRST_PID


def connect_nvlinks(machine, links=18, *, fabric=False):
    """Gives every GPU this many NVLinks; with `fabric`, to an NVSwitch fabric that it has joined."""
    for gpu in machine.gpus:
        gpu.nvlinks, gpu.fabric_ready = links, fabric or None


def set_mig(machine, index, enabled=True):
    """Turns MIG on and creates its instances, or turns it off."""
    machine.gpus[index].mig_enabled = machine.gpus[index].mig_layout = enabled
    if machine.on_change:
        machine.on_change()


def start_fabric_manager(machine):
    """Starts it now, and at each boot."""
    machine.fabric_manager = machine.fabric_manager_starts = True


def stop_fabric_manager(machine, *, for_good=False):
    """Stops it until the next boot. With `for_good`, it does not start then either."""
    machine.fabric_manager = False
    machine.fabric_manager_starts &= not for_good


def nccl_status(hosts, behind=None):
    """NCCL's JSON for a job with one rank at each address. All but the rank `behind` wait in an all-reduce."""
    ranks = [
        {"rank": rank, "host": host, "pid": FIRST_PID, "collective_counts": {"AllReduce": 8 if rank == behind else 9}}
        for rank, host in enumerate(hosts)
    ]
    return json.dumps({"communicators": [{"hash": "0x1", "ranks": ranks}]})
