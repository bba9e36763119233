"""The life of a repair: what each phase does, and where it may lead."""

from collections.abc import Callable
from dataclasses import dataclass

from gpumend.api.vocabulary import Phase
from gpumend.plan.phases.draining import draining, waiting
from gpumend.plan.phases.pending import pending
from gpumend.plan.phases.repairing import repairing
from gpumend.plan.phases.verifying import quarantined, verifying
from gpumend.plan.repair import Repair


@dataclass(frozen=True)
class Row:
    run: Callable[[Repair], Repair]
    leads_to: tuple[Phase, ...]


PHASES = {
    Phase.PENDING: Row(pending, (Phase.WAITING, Phase.OBSERVED, Phase.CANCELLED)),
    Phase.WAITING: Row(waiting, (Phase.DRAINING, Phase.VERIFYING, Phase.CANCELLED)),
    Phase.DRAINING: Row(draining, (Phase.WAITING, Phase.REPAIRING, Phase.VERIFYING, Phase.QUARANTINED)),
    Phase.REPAIRING: Row(repairing, (Phase.WAITING, Phase.VERIFYING)),
    Phase.VERIFYING: Row(verifying, (Phase.WAITING, Phase.SUCCEEDED, Phase.QUARANTINED, Phase.CANCELLED)),
    Phase.QUARANTINED: Row(quarantined, (Phase.VERIFYING,)),
}


def step(repair: Repair) -> Repair:
    before = repair.status.phase
    repair = PHASES[before].run(repair)
    if repair.status.phase is not before and repair.status.phase not in PHASES[before].leads_to:
        raise RuntimeError(f"a repair cannot go from {before} to {repair.status.phase}")
    return repair
