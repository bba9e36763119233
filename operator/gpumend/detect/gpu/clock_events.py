"""Why a GPU's clock is cut in one sample. The agent's children import this, so it needs none of the API's models."""

import statistics
from collections.abc import Sequence

from gpumend.api.vocabulary import Code
from gpumend.detect.readings import Sample

# NVML's clock event reasons.
HARDWARE_SLOWDOWN = 0x8
SOFTWARE_THERMAL = 0x20
HARDWARE_THERMAL = 0x40
POWER_BRAKE = 0x80

BUSY = 50.0
BEHIND_PEERS = 0.75
"""The share of its busy peers' clock at which a GPU that the driver trims for heat holds them back."""
AT_POWER_LIMIT = 0.9
"""A card that draws this share of its limit is as fast as the limit lets it be."""


def slowdown_cause(sample: Sample, full_clock: float, peers: Sequence[Sample] = ()) -> Code | None:
    """Why the GPU's clock is cut in this sample, if it is.

    `full_clock` is in MHz, and 0 if unknown. `peers` are the node's other GPUs at about the same moment.
    """
    reasons = int(sample.clock_event_reasons or 0)
    if reasons & POWER_BRAKE:
        return Code.POWER_BRAKE
    if reasons & HARDWARE_THERMAL:
        return Code.THERMAL_SLOWDOWN
    if reasons & HARDWARE_SLOWDOWN:
        return Code.HARDWARE_SLOWDOWN
    if not (reasons & SOFTWARE_THERMAL and sample.sm_clock_mhz and is_busy(sample)):
        return None
    # The driver trims the clock of many a warm card. That counts only when it costs much.
    slow = sample.sm_clock_mhz <= max(full_clock / 2, BEHIND_PEERS * _peers_clock(sample, peers))
    return Code.THERMAL_SLOWDOWN if slow else None


def _peers_clock(sample: Sample, peers: Sequence[Sample]) -> float:
    """The median clock of the busy GPUs of its kind. Zero if there is none, or if heavier work explains its own."""
    if is_at_power_limit(sample.power_mw, sample.power_limit_mw):
        return 0
    alike = (peer for peer in peers if peer.sm_clock_max_mhz == sample.sm_clock_max_mhz and is_busy(peer))
    return statistics.median([peer.sm_clock_mhz for peer in alike if peer.sm_clock_mhz] or [0])


def is_at_power_limit(power: float | None, limit: float | None) -> bool:
    return bool(power and limit and power >= AT_POWER_LIMIT * limit)


def is_busy(sample: Sample) -> bool:
    return (sample.gpu_util or 0) >= BUSY
