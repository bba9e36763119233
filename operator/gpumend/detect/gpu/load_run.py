"""One run of the load test on one GPU, as measured and not yet judged."""

from dataclasses import dataclass, field
from enum import StrEnum

from gpumend.api.load import Speeds


class RunEnd(StrEnum):
    COMPLETED = "Completed"
    NOT_RUN = "NotRun"
    """It could not start or was cut short, for a reason that says nothing against the GPU and may pass."""
    UNSUPPORTED = "Unsupported"
    """It cannot run here as the machine is set up: MIG is on, or the card or the driver is too old."""
    BROKE = "Broke"
    """A kernel did not end, or the GPU raised an error, after the load had begun."""


@dataclass(frozen=True)
class ResultMismatch:
    """Results that differed from the known answer, and where the first of them was."""

    part: str
    """A number format such as BF16; or `memory`, `copy` or `host-copy`."""
    count: int
    expected: int
    found: int
    """The bits of the first wrong word."""
    sm: int | None = None
    address: int | None = None
    """The byte's offset in the memory that was tested."""


@dataclass(frozen=True)
class LoadRun:
    pci: str
    end: RunEnd
    message: str = ""
    """Why it was not completed."""
    seconds: float = 0.0
    speeds: Speeds = field(default_factory=Speeds)
    formats: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """What was left out, each with the reason."""
    mismatches: tuple[ResultMismatch, ...] = ()
    sms: int | None = None
    """The SMs that ran every format."""
    memory_tested: int | None = None
    memory_free: int | None = None
    """Bytes."""
    power_watts: float | None = None
    """The median draw during the heaviest part."""
    power_limit_watts: float | None = None
    temperature: int | None = None
    """The highest, in degrees Celsius."""
    slowdown_share: float | None = None
    """The share of readings with a hardware slowdown, a thermal slowdown or a power brake. A power cap is none."""
