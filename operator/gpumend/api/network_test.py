"""The network test: what a policy runs, and what it found."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from gpumend.api.base import Duration, JobSpec, Model, Time


class NetworkTestPolicy(Model):
    job: JobSpec | None = None
    """The spec of a Job that is run on both nodes of a pair, in the operator's namespace."""
    timeout: Duration = "5m"
    """A pair fails if its pods have not ended this long after both started. They get `timers.verify` to start."""


class PairOutcome(StrEnum):
    WAITING = "Waiting"
    RUNNING = "Running"
    PASSED = "Passed"
    SLOW = "Slow"
    FAILED = "Failed"
    NOT_STARTED = "NotStarted"


class Pair(Model):
    nodes: Annotated[list[str], Field(min_length=2, max_length=2)]
    """The nodes of rank 0 and rank 1."""
    outcome: PairOutcome = PairOutcome.WAITING
    """Waiting: a node is not free yet. Slow is judged against the other pairs, and can change until the test ends."""
    speed: float | None = None
    """The lower of the speeds that its pods reported."""
    message: str | None = None
    """Why it failed, or did not start."""
    not_started_on: str | None = None
    """The node on which the pod did not run."""
    started_at: Time | None = None
    """When both nodes were free."""
    running_since: Time | None = None
    """When both pods had started."""
    finished_at: Time | None = None
    """When it ended."""

    @property
    def is_open(self) -> bool:
        return self.outcome in (PairOutcome.WAITING, PairOutcome.RUNNING)

    def partner_of(self, node: str) -> str:
        return self.nodes[self.nodes[0] == node]


class Conviction(Model):
    node: str
    """The node's name."""
    time: Time
    """When it was convicted."""
    message: str
    """With whom it failed, and how."""
    usual_speed: float | None = None
    """What good pairs measured."""


class BlamedDomain(Model):
    domain: str | None = None
    """The switch, or else the rack, such as `switch leaf-3`. Absent if no label names one."""
    message: str
    """How many of its nodes failed."""


class NetworkTestStatus(Model):
    pairs: list[Pair] = []
    """Every run, in the order in which it was planned."""
    kept: list[str] = []
    """The nodes that stay held after a bad run, until they run again."""
    convicted: list[Conviction] = []
    """The nodes that failed with two partners that passed. Each gets the fault network-test."""
    blamed: list[BlamedDomain] = []
    """Where three or more nodes failed, and no more passed. None of them is convicted."""

    @property
    def needed(self) -> set[str]:
        """The nodes that are to be held now."""
        return {*self.kept, *(node for pair in self.pairs if pair.is_open for node in pair.nodes)}
