"""The GPUs that a node should have. The list in status is its own baseline, so it lasts across reboots. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from gpumend.api.health import Gpu
from gpumend.api.vocabulary import GpuState
from gpumend.detect.findings import Finding
from gpumend.detect.gpu import probes
from gpumend.detect.readings import GpuReading, Probe, Usage


def _entry(reading: GpuReading, earlier: Gpu | None) -> Gpu:
    same = earlier if earlier and reading.uuid in (None, earlier.uuid) else Gpu(pci=reading.pci)
    answers = not (reading.lost or reading.unreadable)
    return Gpu(
        pci=reading.pci,
        uuid=reading.uuid or same.uuid,
        model=reading.model or same.model,
        architecture=reading.architecture or same.architecture,
        serial=reading.serial or same.serial,
        vbios=reading.vbios or same.vbios,
        resettable=reading.not_resettable_because is None,
        not_resettable_because=reading.not_resettable_because,
        resets_with=list(reading.resets_with) or None,
        mig_enabled=(reading.mig_enabled or None) if answers else same.mig_enabled,
        nvlinks=reading.nvlinks,
        nvlinks_expected=max(reading.nvlinks or 0, same.nvlinks_expected or 0) or None,
        fabric_ready=reading.fabric_ready,
        fabric_expected=reading.fabric_ready or same.fabric_ready or same.fabric_expected or None,
        pcie_lanes_expected=max(reading.pcie_lanes or 0, same.pcie_lanes_expected or 0) or None,
    )


def _with_links(gpu: Gpu, reading: GpuReading, *, mig: bool, passthrough: bool) -> Gpu:
    """Corrects a GPU's links and fabric for what the node's other GPUs do to them.

    `mig` and `passthrough` say whether any GPU of the node is in that state, which takes its peers' links down.
    """
    if mig or (passthrough and not reading.nvswitch):
        return gpu.replace(nvlinks=None)
    # The driver gives this answer for a degraded GPU, and also for one that never had a fabric.
    if reading.fabric_unsupported and gpu.fabric_expected:
        return gpu.replace(fabric_ready=False)
    return gpu


def update_inventory(
    known: Sequence[Gpu], readings: Sequence[GpuReading], passthrough: Sequence[str] = ()
) -> list[Gpu]:
    """The node's GPUs after these readings. One that is bound to vfio-pci (`passthrough`) is not the node's."""
    known = [gpu for gpu in known if gpu.pci not in passthrough]
    by_address = {gpu.pci: gpu for gpu in known}
    entries = [(_entry(reading, by_address.get(reading.pci)), reading) for reading in readings]
    mig = any(gpu.mig_enabled for gpu, _ in entries)
    present = [_with_links(gpu, reading, mig=mig, passthrough=bool(passthrough)) for gpu, reading in entries]
    addresses, uuids = {gpu.pci for gpu in present}, {gpu.uuid for gpu in present if gpu.uuid}
    absent = [gpu.replace(state=GpuState.MISSING) for gpu in known if gpu.pci not in addresses]
    absent.sort(key=lambda gpu: gpu.uuid in uuids)
    # A cloud machine may come back with other cards at other addresses. Only a smaller number is a loss.
    return sorted([*present, *absent[: max(0, len(known) - len(present))]], key=lambda gpu: gpu.pci)


def shortfalls(gpus: Sequence[Gpu]) -> list[Finding]:
    found = []
    for gpu in gpus:
        if gpu.state is GpuState.MISSING:
            found.append(probes.missing(gpu.pci))
        elif gpu.nvlinks is not None and gpu.nvlinks_expected and gpu.nvlinks < gpu.nvlinks_expected:
            found.append(probes.links_down(gpu.pci, gpu.nvlinks, gpu.nvlinks_expected))
    return found


def left_fabric(gpus: Sequence[Gpu], readings: Sequence[GpuReading]) -> list[Finding]:
    """A finding for each GPU that had a fabric, and now calls it not supported."""
    unsupported = {reading.pci for reading in readings if reading.fabric_unsupported}
    return [probes.left_fabric(gpu.pci) for gpu in gpus if gpu.pci in unsupported and gpu.fabric_ready is False]


def with_pods(probe: Probe, usage: Usage) -> Probe:
    """Adds the pod's name to the sample of each GPU that has exactly one pod."""

    def named(reading: GpuReading) -> GpuReading:
        pods = usage.pods.get(reading.pci, ())
        return (
            replace(reading, sample=replace(reading.sample, pod=pods[0]))
            if reading.sample and len(pods) == 1
            else reading
        )

    return replace(probe, gpus=tuple(map(named, probe.gpus)))
