"""Why a GPU's clock is cut in one sample. The agent's children import this, so it needs none of the API's models."""

from gpumend.api.vocabulary import Code
from gpumend.detect.readings import Sample

# NVML's clock event reasons.
HARDWARE_SLOWDOWN = 0x8
SOFTWARE_THERMAL = 0x20
HARDWARE_THERMAL = 0x40
POWER_BRAKE = 0x80

BUSY = 50.0


def slowdown_cause(sample: Sample, full_clock: float) -> Code | None:
    """Why the GPU's clock is cut in this sample, if it is. `full_clock` is in MHz, and 0 if unknown."""
    reasons = int(sample.clock_event_reasons or 0)
    if reasons & POWER_BRAKE:
        return Code.POWER_BRAKE
    if reasons & HARDWARE_THERMAL:
        return Code.THERMAL_SLOWDOWN
    if reasons & HARDWARE_SLOWDOWN:
        return Code.HARDWARE_SLOWDOWN
    # The driver trims the clock of many a warm card. That counts only when it costs as much as the hardware's cut.
    halved = sample.sm_clock_mhz is not None and 0 < sample.sm_clock_mhz <= full_clock / 2
    return Code.THERMAL_SLOWDOWN if reasons & SOFTWARE_THERMAL and halved and is_busy(sample) else None


def is_busy(sample: Sample) -> bool:
    return (sample.gpu_util or 0) >= BUSY
