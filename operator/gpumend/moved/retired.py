"""Released names that have no successor."""

from collections.abc import Callable
from dataclasses import dataclass

from gpumend.api.vocabulary import Phase
from gpumend.plan.node import phases
from gpumend.plan.node.repair import Repair
from gpumend.plan.transitions import TRANSITIONS


@dataclass(frozen=True)
class Row:
    run: Callable[[Repair], Repair]
    leads_to: tuple[Phase, ...]


PHASES = {phase: Row(phases.step, tuple(following)) for phase, following in TRANSITIONS.items()}
