"""The questions that the phases ask of a purpose."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar

from gpumend.api.remediation import Step, Wait
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.plan.budget import Urgency
from gpumend.plan.gates import Gate
from gpumend.plan.node.facts import RepairFacts
from gpumend.plan.node.faults import RecordedFaults
from gpumend.plan.triage import FaultResponse


@dataclass(frozen=True)
class Ending:
    """Why work ends without a further step."""

    reason: str
    message: str
    passes_hold_on: bool = False
    """The node stays cordoned for whatever has it next."""


@dataclass(frozen=True)
class Purpose(ABC):
    facts: RepairFacts
    faults: RecordedFaults

    repairs: ClassVar[bool]
    """It takes up the node's faults, climbs the ladder, and counts in every budget and limit. Otherwise the node is
    taken to be healthy: it gets one step at most, jobs finish first, and a fault goes to a record of its own."""
    cordons: ClassVar[bool] = True
    optional: ClassVar[bool] = False
    """It is not worth keeping a node for, so it ends where other work would wait."""
    tests_network: ClassVar[bool] = False
    """It keeps the node free of workloads, while its GpuMaintenance runs Jobs on it."""
    for_person: ClassVar[bool] = False
    """It empties the node and keeps it until a person releases it."""

    # What is to be done

    @property
    @abstractmethod
    def summary(self) -> str:
        """In a few words."""

    @property
    @abstractmethod
    def action(self) -> str:
        """What is done when no step is taken, for a person."""

    @property
    @abstractmethod
    def ladder(self) -> tuple[StepKind, ...]:
        """All the steps that it may take, weakest first."""

    @property
    def first_step(self) -> StepKind | None:
        return next(iter(self.ladder), None)

    @property
    def is_test(self) -> bool:
        """Whether the load test is the work itself."""
        return False

    @property
    def only_waits(self) -> bool:
        """Whether the step to take now is WaitForRecovery."""
        return False

    @property
    def addressed(self) -> Sequence[FaultResponse]:
        """The faults that the current step is for."""
        return ()

    @property
    def gpus(self) -> list[str]:
        """The GPUs that it is about. Empty means all."""
        return []

    # When

    @property
    def mode(self) -> Mode:
        """What a person asks for needs approval unless the policy enforces."""
        return Mode.ENFORCE if self.facts.policy.mode is Mode.ENFORCE else Mode.APPROVE

    @property
    def needs_approval(self) -> bool:
        return self.mode is Mode.APPROVE

    @property
    @abstractmethod
    def urgency(self) -> Urgency:
        """Its place in the queues for the budget."""

    @property
    @abstractmethod
    def gates_before_cordon(self) -> Sequence[Gate]:
        """The gates at which the node waits in service."""

    @property
    def brake(self) -> str | None:
        """Why failures on other nodes stop it at the gates."""
        return None

    @property
    @abstractmethod
    def finish_within(self) -> timedelta | None:
        """How long after the cordon pods on working GPUs may run. None if for as long as they need."""

    @property
    def in_doubt(self) -> bool:
        """Whether the GPU must fail a check before the node is cordoned."""
        return False

    def asks_for_person(self, wait: Wait) -> bool:
        """Whether this wait needs a person sooner than the table of waits says."""
        return False

    # How it ends

    @abstractmethod
    def called_off(self) -> Ending | None:
        """Why no further step is to begin."""

    def yields_to(self, response: FaultResponse) -> bool:
        """Whether a fault takes the node from it."""
        return not self.repairs

    @property
    def may_be_cured(self) -> bool:
        """Whether something has happened that calls for the checks before any further step."""
        return False

    @property
    def unmet(self) -> Step | None:
        """The step that a person asked for, if it failed or was ruled out. That alone shows nothing wrong."""
        return None

    @property
    def lacks(self) -> str | None:
        """What keeps the node from service, whatever a test shows."""
        return None

    def wait_for_test(self, why: str) -> Wait | None:
        """The wait of a test that cannot run or came to no verdict. None if it is skipped instead."""
        return None
