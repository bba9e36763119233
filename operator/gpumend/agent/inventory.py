"""The GPUs that a node should have. The list in status is its own baseline, so it lasts across reboots. No I/O."""

from collections.abc import Sequence
from dataclasses import replace

from gpumend.api.health import Gpu
from gpumend.api.vocabulary import GpuState
from gpumend.detect import probes
from gpumend.detect.findings import Finding
from gpumend.detect.readings import GpuReading, Probe, Usage


def _entry(reading: GpuReading, earlier: Gpu | None) -> Gpu:
    same = earlier if earlier and reading.uuid in (None, earlier.uuid) else Gpu(pci=reading.pci)
    return Gpu(
        pci=reading.pci,
        uuid=reading.uuid or same.uuid,
        model=reading.model or same.model,
        serial=reading.serial or same.serial,
        vbios=reading.vbios or same.vbios,
        resettable=reading.not_resettable_because is None,
        not_resettable_because=reading.not_resettable_because,
        resets_with=list(reading.resets_with) or None,
        mig_enabled=reading.mig_enabled or None,
        nvlinks=reading.nvlinks,
        nvlinks_expected=max(reading.nvlinks or 0, same.nvlinks_expected or 0) or None,
        fabric_ready=reading.fabric_ready,
    )


def take_stock(known: Sequence[Gpu], readings: Sequence[GpuReading]) -> list[Gpu]:
    by_address = {gpu.pci: gpu for gpu in known}
    present = [_entry(reading, by_address.get(reading.pci)) for reading in readings]
    addresses, uuids = {gpu.pci for gpu in present}, {gpu.uuid for gpu in present if gpu.uuid}
    absent = [gpu.but(state=GpuState.MISSING) for gpu in known if gpu.pci not in addresses]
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


def with_pods(probe: Probe, usage: Usage) -> Probe:
    """Samples that say whose they are, for a GPU that has one pod."""

    def named(reading: GpuReading) -> GpuReading:
        pods = usage.pods.get(reading.pci, ())
        return (
            replace(reading, sample=replace(reading.sample, pod=pods[0]))
            if reading.sample and len(pods) == 1
            else reading
        )

    return replace(probe, gpus=tuple(map(named, probe.gpus)))
