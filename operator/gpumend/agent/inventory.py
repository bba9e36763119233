"""Joins the GPUs' readings with the pods that use them. No I/O."""

from dataclasses import replace

from gpumend.detect.readings import GpuReading, Probe, Usage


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
