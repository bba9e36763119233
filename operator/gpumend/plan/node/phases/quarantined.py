"""Quarantined: the node stays cordoned until a person releases it."""

from gpumend.api.remediation import Outcome, WaitReason
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan import remediations
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks


def tried_hardware(repair: Repair) -> bool:
    """Whether a real fault met a reset or more, so that the ending says something about repairs in this fleet."""
    return remediations.hardware_step_had(repair.status, Outcome.FAILED, Outcome.SUCCEEDED)


def quarantine(repair: Repair, reason: str, message: str) -> Repair:
    """Ends the repair with the node still cordoned."""
    if not repair.was_quarantined:
        failed = any(step.outcome is Outcome.FAILED for step in repair.status.steps) and tried_hardware(repair)
        repair = repair.replace(failed_at=repair.now if failed else None)
        repair = repair.add_step(StepKind.QUARANTINE, Outcome.SUCCEEDED, message, gpus=repair.purpose.gpus)
    since = repair.status.steps[-1].started_at
    return repair.end(Phase.QUARANTINED, reason, message, rung=StepKind.QUARANTINE, finished_at=since)


def quarantined(repair: Repair) -> Repair:
    """Waits for a release, and then starts the checks."""
    if repair.release:
        # A person has looked, so what is listed now is put to the checks rather than taken for a new fault.
        repair = repair.add_faults(response.fault for response in repair.faults.new)
        return checks.start(repair).replace(finished_at=None)
    return repair.waits(repair.wait_for_release(WaitReason.RELEASE, repair.status.message or "", person=True))
