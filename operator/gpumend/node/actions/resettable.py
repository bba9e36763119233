"""Whether a reset can work here, and which GPUs have to go together. Known before anything is drained."""

from collections.abc import Sequence

from gpumend.detect.readings import GpuReading
from gpumend.node.driver import GKE_ROOT, NO_DRIVER, DriverInstall
from gpumend.node.procfs import processes
from gpumend.node.procfs.processes import Process

_BEFORE_AMPERE = frozenset({"Kepler", "Maxwell", "Pascal", "Volta", "Turing"})
_BEFORE_HOPPER = _BEFORE_AMPERE | {"Ampere", "Ada"}
_AFTER_HOPPER = frozenset({"Blackwell", "Rubin"})


def _resets_alone(gpu: GpuReading, *, fabric_manager: bool) -> bool:
    if gpu.architecture in _BEFORE_AMPERE:
        # A link that is down names no peer, and neither does one in a virtual machine.
        return not (gpu.nvswitch or gpu.nvlink_peers or gpu.nvlinks is not None)
    # A GB200's Fabric Manager runs on the rack's switches. For Hopper the manual's text and table disagree.
    return not gpu.nvswitch or fabric_manager or gpu.architecture in _AFTER_HOPPER


def resets_with(gpu: GpuReading, gpus: Sequence[GpuReading], *, fabric_manager: bool) -> tuple[str, ...]:
    """The other GPUs that a reset of this one takes, by the rules of the nvidia-smi manual.

    Where a GPU cannot be reset alone, no other GPU of the machine may be in use, linked to it or not.
    """
    if _resets_alone(gpu, fabric_manager=fabric_manager):
        return ()
    return tuple(sorted(other.pci for other in gpus if other.pci != gpu.pci))


def lacks_smi(driver: DriverInstall | None) -> str:
    return f"the driver in {driver.root} has no nvidia-smi" if driver else NO_DRIVER


def obstacle(gpu: GpuReading, driver: DriverInstall | None, openers: Sequence[Process]) -> str | None:
    if not driver or not driver.smi:
        return lacks_smi(driver)
    if gpu.virtualization == "VGPU" and gpu.mig_enabled:
        return "a vGPU guest cannot reset a MIG-enabled GPU"
    if driver.root == GKE_ROOT and gpu.architecture in _BEFORE_HOPPER:
        return "GKE can reset GPUs only on A3 and later machines"
    # Only known daemons count: someone's nvtop must not turn a reset into a reboot.
    daemons = {p.name for p in processes.lingering(openers, gpu) if not p.pod_uid and p.name in processes.MONITORS}
    if daemons:
        return f"it is held by {', '.join(sorted(daemons))} on the host, which no node label can stop"
    return None
