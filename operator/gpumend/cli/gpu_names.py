"""The ways in which a person names one of a node's GPUs."""

from collections.abc import Sequence

from gpumend.api.health import Gpu
from gpumend.api.vocabulary import GpuState, short_pci
from gpumend.cli.nodes import reported
from gpumend.cli.problems import Problem
from gpumend.plan import isolation
from gpumend.plan.snapshot import NodeSnapshot


def _by_index(node: str, gpus: Sequence[Gpu], index: int) -> str | None:
    """Like nvidia-smi, it counts from 0 in the order of the addresses."""
    counted = sorted(gpus, key=lambda gpu: gpu.pci)[: index + 1]
    if missing := [gpu.pci for gpu in counted if gpu.state is GpuState.MISSING]:
        raise Problem(
            f"{missing[0]} of {node} is missing, so index {index} could mean either of two. Give the address."
        )
    return counted[index].pci if index < len(counted) else None


def _address(node: NodeSnapshot, name: str, earlier: Sequence[Gpu]) -> str:
    gpus, name = reported(node).gpus, name.strip()
    known = sorted({gpu.pci for gpu in gpus} or set(isolation.addresses_by_device(node).values()))
    has = f" {node.name} has {', '.join(known)}." if known else ""
    ids = [(gpu.pci, each) for gpu in (*gpus, *earlier) for each in (gpu.uuid, gpu.serial)]
    ids += [] if gpus else [(device.pci, device.uuid) for device in node.dra.devices if device.pci]
    # The GPUs of one board have the same serial number.
    if matches := sorted({pci for pci, each in ids if each and each.lower() == name.lower()}):
        if matches[1:]:
            raise Problem(f"{name} is {' and '.join(matches)}. Give the address.")
        return matches[0]
    if name.isascii() and name.isdecimal() and len(name) < 4:
        if address := _by_index(node.name, gpus or [Gpu(pci=pci) for pci in known], int(name)):
            return address
        raise Problem(f"there is no GPU with index {name}, counting from 0.{has}")
    try:
        address = short_pci(name)
    except ValueError:
        raise Problem(f"{name!r} is not a PCI address, or the index, UUID or serial of a GPU.{has}") from None
    if known and address not in (*known, *(gpu.pci for gpu in earlier)):
        raise Problem(f"there is no GPU at {address}.{has}")
    return address


def pci_addresses(node: NodeSnapshot, names: Sequence[str], earlier: Sequence[Gpu] = ()) -> list[str]:
    """The addresses of GPUs given by index, address, UUID or serial. `earlier` are cards that may be gone by now."""
    return sorted({_address(node, name, earlier) for name in names})
