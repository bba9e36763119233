"""The load test: what a policy asks for, what an order carries, and what it found on one GPU."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from gpumend.api.base import Duration, Model, Time, span

SHORTEST_SECONDS = 5.0
LONGEST_SECONDS = 3600.0


def load_seconds(duration: str) -> float:
    """The length of a test for which this duration is asked."""
    return min(max(span(duration).total_seconds(), SHORTEST_SECONDS), LONGEST_SECONDS)


class LoadOutcome(StrEnum):
    PASSED = "Passed"
    """Every result was right, and no speed was low."""
    WRONG_RESULT = "WrongResult"
    """A mismatch in two runs. The message names the SM or the address. No later pass lifts it: only another card or
    `release --replaced`. After `release --force` it stays listed, and the node is no longer tested."""
    SLOW = "Slow"
    """In two runs it was throttled for over half of the time, or under 80% of the node's other GPUs, the fleet's
    median or the card's own best. A release tests it again."""
    FAILED = "Failed"
    """A kernel hung, or the GPU raised an error. The checks fail."""
    INCONCLUSIVE = "Inconclusive"
    """The GPU was busy, the test could not start, or a mismatch did not come again. Nothing follows, but a mismatch in
    any later test confirms the first."""


class Speeds(Model):
    tensor_tflops: float | None = None
    """Matrix products in BF16, or in FP16 on a card without it, in TFLOP/s."""
    memory_gbps: float | None = None
    """Copies on the card, reads and writes together, in GB/s."""
    to_gpu_gbps: float | None = None
    """Copies from the host, in GB/s."""
    from_gpu_gbps: float | None = None
    """Copies to the host, in GB/s."""


class LoadTestResult(Model):
    outcome: str
    """Passed, WrongResult, Slow, Failed or Inconclusive."""
    time: Time
    """When the test ended."""
    message: str = ""
    """What it found. A wrong result names the SM or the address."""
    seconds: float | None = None
    """How long it ran."""
    speeds: Speeds | None = None
    """What it measured."""
    formats: list[str] | None = None
    """The number formats that it ran."""
    skipped: list[str] | None = None
    """What it left out, each with the reason."""
    passed_at: Time | None = None
    """When this card last passed."""
    best_speeds: Speeds | None = None
    """The best that this card has measured in a test that it passed."""
    power_limit_watts: float | None = None
    """The power limit at which those speeds were measured. When it changes, `bestSpeeds` starts anew."""


class LoadOrder(Model):
    seconds: float
    """How long the test runs. One that is repeated takes twice as long."""
    usual_speeds: dict[str, Speeds] | None = None
    """The median speeds of the fleet's nodes, by GPU model."""


class LoadTestPolicy(Model):
    duration: Duration = "60s"
    """How long a test runs, from 5s to 1h."""
    after_repair: bool = False
    """Test the GPUs after each reset, reboot or external repair, if no pod is using a GPU of the node."""
    every: Duration | None = None
    """Test each node this often, when it is idle. Unset, there is no periodic test."""


class NewNodes(Model):
    taint: Annotated[str, Field(min_length=1, max_length=317)]
    """The key of the start-up taint that new nodes register with. gpumend removes it, and never adds it."""
    duration: Duration | None = None
    """How long their load test runs, from 5s to 1h. Unset, it is `loadTest.duration`."""
    ready_within: Duration = "30m"
    """A new node that cannot be tested for this long asks for a person. It keeps its taint."""
