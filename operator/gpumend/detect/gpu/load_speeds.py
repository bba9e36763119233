"""Whether a GPU was slow in one run of the load test.

Fixed pass marks misfire, so a speed is held against the node's other GPUs, other nodes and the card's own past. The
margins are wide: they are for a card that holds a job back, not for one at the slow end of normal.
"""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpumend.api.health import Gpu
from gpumend.api.load import LoadOutcome, Speeds
from gpumend.detect.gpu.clock_events import is_at_power_limit
from gpumend.detect.gpu.load_run import LoadRun, RunEnd

SLOWED_SHARE = 0.5
"""A run with more than this share in a hardware or thermal slowdown is slow, whatever its speeds."""


@dataclass(frozen=True)
class Measure:
    """One of the speeds, and the share of a reference below which it is slow."""

    field: str
    description: str
    unit: str
    floor: float
    floor_at_power_limit: float
    """Against other nodes, whose power limits are not known and may be far higher."""
    over_pcie: bool = False

    def of(self, speeds: Speeds | None) -> float | None:
        value: float | None = getattr(speeds, self.field, None)
        return value


# A host copy is halved by a neighbour on the same PCIe switch, or by memory on the far socket.
MEASURES = (
    Measure("tensor_tflops", "matrix products", "TFLOP/s", 0.8, 0.25),
    Measure("memory_gbps", "copies on the card", "GB/s", 0.8, 0.5),
    Measure("to_gpu_gbps", "copies from the host", "GB/s", 0.3, 0.3, over_pcie=True),
    Measure("from_gpu_gbps", "copies to the host", "GB/s", 0.3, 0.3, over_pcie=True),
)


def same_power_limit(one: float | None, other: float | None) -> bool:
    """Whether speeds at these two limits can be compared. An unknown limit matches only another unknown one."""
    return one == other if one is None or other is None else math.isclose(one, other, rel_tol=0.02)


@dataclass(frozen=True)
class Round:
    """The runs that were made at once, and what they are held against."""

    runs: Mapping[str, LoadRun]
    """By PCI address."""
    gpus: Sequence[Gpu]
    """All of the node's, each with its earlier result."""
    usual: Mapping[str, Speeds]
    """The other nodes' speeds, by model."""

    def why_slow(self, gpu: Gpu) -> str | None:
        """How the GPU fell short in this round. None if it did not."""
        run = self.runs[gpu.pci]
        if run.end is not RunEnd.COMPLETED:
            return None
        if run.slowdown_share is not None and run.slowdown_share > SLOWED_SHARE:
            heat = "" if run.temperature is None else f", at up to {run.temperature} C"
            return f"its clock was cut by heat or by the hardware for {run.slowdown_share:.0%} of the run{heat}"
        for measure in MEASURES:
            if (speed := measure.of(run.speeds)) is None:
                continue
            for reference, floor, whose in self._references(gpu, measure):
                if speed < floor * reference:
                    return f"{measure.description} ran at {speed:,.0f} {measure.unit}, against {reference:,.0f} {whose}"
        return None

    def can_compare(self, gpu: Gpu) -> bool:
        """Whether there is any speed to hold the GPU's against."""
        return any(any(self._references(gpu, measure)) for measure in MEASURES)

    def _references(self, gpu: Gpu, measure: Measure) -> Iterator[tuple[float, float, str]]:
        """Each speed to compare with, the share of it that must be reached, and whose it is."""
        run, earlier = self.runs[gpu.pci], gpu.load_test
        if peers := list(self._peer_speeds(gpu, measure)):
            median = statistics.median_low if measure.over_pcie else statistics.median
            yield median(peers), measure.floor, "on the node's other GPUs"
        comparable = earlier and same_power_limit(earlier.power_limit_watts, run.power_limit_watts)
        if earlier and comparable and (best := measure.of(earlier.best_speeds)):
            yield best, measure.floor, "at this card's best"
        if usual := measure.of(self.usual.get(gpu.model or "")):
            at_limit = is_at_power_limit(run.power_watts, run.power_limit_watts)
            floor = measure.floor_at_power_limit if at_limit else measure.floor
            # Other nodes may give each GPU a link of its own, where all of this one's share one.
            yield usual, floor / len(self.runs) if measure.over_pcie else floor, "on other nodes"

    def _peer_speeds(self, gpu: Gpu, measure: Measure) -> Iterator[float]:
        """The speeds of the other GPUs of this model. One that is not in this round counts with its last pass."""
        limit = self.runs[gpu.pci].power_limit_watts
        for peer in self.gpus:
            if peer.pci == gpu.pci or peer.model != gpu.model:
                continue
            if (run := self.runs.get(peer.pci)) and run.end is RunEnd.COMPLETED:
                speed, peer_limit = measure.of(run.speeds), run.power_limit_watts
            elif peer.load_test and peer.load_test.outcome == LoadOutcome.PASSED and not measure.over_pcie:
                speed, peer_limit = measure.of(peer.load_test.speeds), peer.load_test.power_limit_watts
            else:
                continue
            if speed and (measure.over_pcie or same_power_limit(limit, peer_limit)):
                yield speed

    def best_after(self, run: LoadRun, best: Speeds | None) -> Speeds | None:
        """A card's best speeds, with a run of this round that it passed.

        Host copies count only if every GPU copied at once, since one that copies alone has the link to itself.
        """
        all_at_once = sum(each.end is RunEnd.COMPLETED for each in self.runs.values()) == len(self.gpus)
        fields = {}
        for measure in MEASURES:
            new = measure.of(run.speeds) if all_at_once or not measure.over_pcie else None
            fields[measure.field] = max(filter(None, (new, measure.of(best))), default=None)
        return Speeds(**fields) if any(fields.values()) else None


def describe(speeds: Speeds | None) -> list[str]:
    """Each speed that is known, for a person."""
    known = ((measure, measure.of(speeds)) for measure in MEASURES)
    return [f"{measure.description} {speed:,.0f} {measure.unit}" for measure, speed in known if speed is not None]
