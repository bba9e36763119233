"""Whether a reset can work here, and which GPUs have to go together. Known before anything is drained."""

from collections.abc import Sequence

from gpumend.detect.readings import GpuReading
from gpumend.node.driver import GKE_ROOT, NO_DRIVER, DriverInstall
from gpumend.node.procfs import processes
from gpumend.node.procfs.processes import Process

_BEFORE_AMPERE = frozenset({"Kepler", "Maxwell", "Pascal", "Volta", "Turing"})
_BEFORE_HOPPER = _BEFORE_AMPERE | {"Ampere", "Ada"}
_FROM_HOPPER = frozenset({"Hopper", "Blackwell", "Rubin"})
DRM_MODESET = "sys/module/nvidia_drm/parameters/modeset"


def _resets_alone(gpu: GpuReading, *, fabric_manager: bool) -> bool:
    if gpu.architecture in _BEFORE_AMPERE:
        # A link that is down names no peer, and neither does one in a virtual machine.
        return not (gpu.nvswitch or gpu.nvlink_peers or gpu.nvlinks is not None)
    # From Hopper on a reset needs no Fabric Manager, which may run outside the VM or on the rack's switches.
    return not gpu.nvswitch or fabric_manager or gpu.architecture in _FROM_HOPPER


def resets_with(gpu: GpuReading, gpus: Sequence[GpuReading], *, fabric_manager: bool) -> tuple[str, ...]:
    """The other GPUs that a reset of this one takes, by the rules of the nvidia-smi manual.

    Where a GPU cannot be reset alone, no other GPU of the machine may be in use, linked to it or not.
    """
    if _resets_alone(gpu, fabric_manager=fabric_manager):
        return ()
    return tuple(sorted(other.pci for other in gpus if other.pci != gpu.pci))


def lacks_smi(driver: DriverInstall | None) -> str:
    return f"the driver in {driver.root} has no nvidia-smi" if driver else NO_DRIVER


def _of_platform(gpu: GpuReading, driver: DriverInstall) -> str | None:
    if gpu.virtualization == "VGPU":
        return "it is a vGPU, which only its host can reset"
    if driver.root == GKE_ROOT and gpu.architecture in _BEFORE_HOPPER:
        return "GKE can reset GPUs only on A3 and later machines"
    linked = gpu.nvswitch or gpu.nvlink_peers or gpu.nvlinks
    if gpu.virtualization == "Passthrough" and linked and gpu.architecture in _BEFORE_HOPPER:
        return "a virtual machine cannot reset a card with NVLink that is older than Hopper"
    return None


def obstacle(gpu: GpuReading, driver: DriverInstall | None, openers: Sequence[Process], *, modeset: bool) -> str | None:
    """Why a reset of this GPU cannot work, and what would make it work if anything would."""
    if not driver or not driver.smi:
        return lacks_smi(driver)
    if because := _of_platform(gpu, driver):
        return because
    if modeset:
        return "the module nvidia_drm holds it; on a node without a display, load that with modeset=0 or not at all"
    # Someone's nvtop must not turn a reset into a reboot.
    if services := sorted({p.name for p in processes.lingering(openers, gpu) if p.is_service}):
        return f"it is held by {', '.join(services)} on the host; turn that off, or run it in a DaemonSet"
    return None


def in_the_way(openers: Sequence[Process], gpus: Sequence[GpuReading]) -> list[Process]:
    """The processes under which a reset must not begin. With one of them, the driver may never finish it."""
    return [p for p in openers if p.name != processes.FABRIC_MANAGER and any(map(p.holds, gpus))]


def may_leave(process: Process) -> bool:
    """Whether an eviction or a person can be expected to end a holder, so that waiting is better than a reboot."""
    return not (process.is_service or process.is_gpumend or process.dying or process.name in processes.MONITORS)
