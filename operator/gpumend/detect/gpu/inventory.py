"""The GPUs that a node should have. The list in status is its own baseline, so it lasts across reboots. No I/O."""

from collections.abc import Collection, Sequence

from gpumend.api.health import Gpu
from gpumend.api.vocabulary import GpuState
from gpumend.detect.findings import Finding
from gpumend.detect.gpu import probes
from gpumend.detect.readings import GpuReading

_UNEVEN_MESHES = ("Pascal", "Volta")
"""Their boards link some pairs twice, so the GPUs that a virtual machine gets need not have as many links each."""


def _entry(reading: GpuReading, earlier: Gpu | None) -> Gpu:
    same = earlier if earlier and reading.uuid in (None, earlier.uuid) else Gpu(pci=reading.pci)
    answers = not (reading.lost or reading.unreadable)
    return Gpu(
        pci=reading.pci,
        uuid=reading.uuid or same.uuid,
        model=reading.model or same.model,
        architecture=reading.architecture or same.architecture,
        serial=reading.serial or same.serial,
        minor=same.minor if reading.minor is None else reading.minor,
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


def _with_fabric(gpu: Gpu, reading: GpuReading) -> Gpu:
    # The driver gives this answer for a degraded GPU, and also for one that never had a fabric.
    if reading.fabric_unsupported and gpu.fabric_expected:
        return gpu.replace(fabric_ready=False)
    return gpu


def neighbours_links(gpu: GpuReading, readings: Sequence[GpuReading]) -> int:
    """The most NVLinks that are up on a GPU that must have as many as this one. Zero if there is no such GPU.

    Cards of one model need not be alike: some may be bridged and some not, and a pair may have any number of bridges.
    """
    alike = [each for each in readings if gpu.model and each.model == gpu.model and each.pci != gpu.pci]
    neighbours = [each for each in alike if each.nvswitch or (each.fabric_ready and not each.nvlink_peers)]
    if not neighbours and gpu.nvlinks and gpu.architecture not in _UNEVEN_MESHES:
        if gpu.nvlink_peers:
            neighbours = [each for each in alike if each.pci in gpu.nvlink_peers]
        elif all(each.nvlinks != gpu.nvlinks for each in alike):
            # A virtual machine hides the far ends. A bridged card has a partner with as many links.
            neighbours = alike
    return max((each.nvlinks or 0 for each in neighbours), default=0)


def _with_links(gpu: Gpu, reading: GpuReading, neighbours: int, *, settled: bool) -> Gpu:
    """Holds a GPU's links against its neighbours', unless its baseline is `settled`."""
    if neighbours and reading.without_nvlink:
        gpu = gpu.replace(nvlinks=0)
    if settled or gpu.nvlinks is None or neighbours <= (gpu.nvlinks_expected or 0):
        return gpu
    return gpu.replace(nvlinks_expected=neighbours)


def update_inventory(
    known: Sequence[Gpu],
    readings: Sequence[GpuReading],
    passthrough: Sequence[str] = (),
    settled: Collection[str | None] = (),
) -> list[Gpu]:
    """The node's GPUs after these readings. One that is bound to vfio-pci (`passthrough`) is not the node's.

    A GPU should have as many links as its neighbours, but one whose UUID is `settled` only as many as it has had.
    """
    known = [gpu for gpu in known if gpu.pci not in passthrough]
    by_address = {gpu.pci: gpu for gpu in known}
    entries = [(_entry(reading, by_address.get(reading.pci)), reading) for reading in readings]
    mig = any(gpu.mig_enabled for gpu, _ in entries)
    present = []
    for gpu, reading in entries:
        if mig or (passthrough and not reading.nvswitch):  # Either takes the links of its peers down.
            present.append(gpu.replace(nvlinks=None))
        else:
            neighbours = neighbours_links(reading, readings)
            present.append(_with_links(_with_fabric(gpu, reading), reading, neighbours, settled=gpu.uuid in settled))
    addresses, uuids = {gpu.pci for gpu in present}, {gpu.uuid for gpu in present if gpu.uuid}
    absent = [gpu.replace(state=GpuState.MISSING) for gpu in known if gpu.pci not in addresses]
    absent.sort(key=lambda gpu: gpu.uuid in uuids)
    # A cloud machine may come back with other cards at other addresses. Only a smaller number is a loss.
    return sorted([*present, *absent[: max(0, len(known) - len(present))]], key=lambda gpu: gpu.pci)


def shortfalls(gpus: Sequence[Gpu], readings: Sequence[GpuReading] = ()) -> list[Finding]:
    """What the GPUs lack against their baseline. `readings` are those that they were updated with."""
    found, by_address = [], {reading.pci: reading for reading in readings}
    for gpu in gpus:
        reading = by_address.get(gpu.pci)
        if gpu.state is GpuState.MISSING:
            found.append(probes.missing(gpu.pci))
        elif gpu.nvlinks is not None and gpu.nvlinks_expected and gpu.nvlinks < gpu.nvlinks_expected:
            found.append(probes.links_down(gpu.pci, gpu.nvlinks, gpu.nvlinks_expected))
        elif reading and gpu.nvlinks is not None and gpu.nvlinks < (others := neighbours_links(reading, readings)):
            found.append(probes.fewer_links(gpu.pci, gpu.nvlinks, others))
        if reading and reading.fabric_unsupported and gpu.fabric_ready is False:
            found.append(probes.left_fabric(gpu.pci))
    return found
