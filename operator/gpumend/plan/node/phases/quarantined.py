"""Quarantined: the node, or one card of it, stays out until a person releases it."""

from datetime import datetime

from gpumend.api.remediation import CheckProgress, Outcome, WaitReason
from gpumend.api.vocabulary import OrderAction, Phase, StepKind
from gpumend.plan import remediations
from gpumend.plan.node import extent, gates
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.node.verify.baseline import CheckOutcome
from gpumend.plan.snapshot import AgentLiveness


def tried_hardware(repair: Repair) -> bool:
    """Whether a real fault met a reset or more, so that the ending says something about repairs in this fleet."""
    return remediations.hardware_step_had(repair.status, Outcome.FAILED, Outcome.SUCCEEDED)


def quarantine(repair: Repair, reason: str, message: str) -> Repair:
    """Ends the repair with the node or the card still out."""
    if not repair.was_quarantined:
        failed = any(step.outcome is Outcome.FAILED for step in repair.status.steps) and tried_hardware(repair)
        repair = repair.replace(failed_at=repair.now if failed else None)
        repair = repair.add_step(StepKind.QUARANTINE, Outcome.SUCCEEDED, message, gpus=repair.purpose.gpus)
    since = repair.status.steps[-1].started_at
    return repair.end(Phase.QUARANTINED, reason, message, rung=StepKind.QUARANTINE, finished_at=since)


def _free_other_gpus(repair: Repair) -> tuple[Repair, datetime | None]:
    """Gives back a node that was held beside its card, once its other GPUs pass. Also says when to look again."""
    card = repair.status.isolation
    if not (card and card.needs_node and len(repair.gpus) != 1):
        return repair.replace(checks=None), None
    # A step that never ended may yet take the node down.
    if extent.beyond_card(repair, card.pci) or repair.order_in_flight or repair.status.external:
        return repair.replace(checks=None), None
    if repair.snapshot.agent is AgentLiveness.NEVER:
        return extent.narrow(repair), None
    progress = repair.status.checks or CheckProgress(started_at=repair.now, order_id=repair.new_id(OrderAction.VERIFY))
    repair = repair.replace(checks=progress)
    result = checks.hardware(repair)
    if result.outcome is CheckOutcome.PASSED and not gates.node_paused(repair):
        return extent.narrow(repair).replace(checks=None), None
    why = f"its other GPUs have not passed their checks: {result.message}"
    repair, again = checks.renew_if_inconclusive(repair.replace(isolation=card.replace(needs_node=why)), progress)
    return repair, result.until or again


def awaiting_release(repair: Repair, until: datetime | None = None) -> Repair:
    wait = repair.wait_for_release(WaitReason.RELEASE, repair.status.message or "", person=True)
    return repair.waits(wait.replace(until=until))


def quarantined(repair: Repair) -> Repair:
    """Waits for a release, and then starts the checks."""
    if repair.release:
        # A person has looked, so what is listed now is put to the checks rather than taken for a new fault.
        repair = repair.add_faults(response.fault for response in repair.faults.new)
        return checks.start(repair).replace(finished_at=None)
    return awaiting_release(*_free_other_gpus(repair))
