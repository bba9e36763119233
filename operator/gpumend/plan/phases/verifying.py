"""Verifying and Quarantined: only the checks, or a person's word, give a node back."""

from gpumend.api.base import span
from gpumend.api.remediation import CheckProgress, Outcome, Why
from gpumend.api.vocabulary import Phase, Rung, Source
from gpumend.plan import checks, gates, triage
from gpumend.plan.checks import Mark
from gpumend.plan.repair import Repair


def tried_hardware(repair: Repair) -> bool:
    """A real fault was met with a reset or more, so the ending says something about repairs in this fleet."""
    real = any(fault.source != Source.DRILL for fault in repair.status.faults)
    steps = (step for step in repair.status.steps if step.outcome in (Outcome.FAILED, Outcome.SUCCEEDED))
    return real and any(step.rung not in (Rung.RESTART_WORKLOAD, Rung.QUARANTINE) for step in steps)


def quarantine(repair: Repair, reason: str, message: str) -> Repair:
    if not repair.was_quarantined:
        failed = any(step.outcome is Outcome.FAILED for step in repair.status.steps) and tried_hardware(repair)
        repair = repair.but(failed_at=repair.now if failed else None)
        repair = repair.add_step(Rung.QUARANTINE, Outcome.SUCCEEDED, message, gpus=repair.gpus)
    return repair.end(
        Phase.QUARANTINED, reason, message, rung=Rung.QUARANTINE, finished_at=repair.status.steps[-1].started_at
    )


def quarantined(repair: Repair) -> Repair:
    if repair.release:
        # A person has looked, so what is listed now is put to the checks rather than taken for news.
        faults = [*repair.status.faults, *(t.fault for t in repair.news)]
        return repair.enter(Phase.VERIFYING, checks=checks.begin(repair), faults=faults, finished_at=None)
    return repair.wait(
        Why.RELEASE, f"{repair.status.message}. Then: `kubectl gpumend release {repair.view.name}`", person=True
    )


def _failed(repair: Repair, message: str) -> Repair:
    if repair.was_quarantined:
        return quarantine(repair, "ReleaseFailed", f"the release failed its checks: {message}")
    return repair.finish_step(Outcome.FAILED, message).enter(Phase.WAITING, checks=None, checks_failed=message)


def _new_fault(repair: Repair) -> Repair:
    step = repair.running
    news = [t.fault for t in repair.news]
    repaired = [fault for fault in news if not (step and step.gpus and fault.pci) or fault.pci in step.gpus]
    repair = repair.but(faults=[*repair.status.faults, *news])
    if fault := triage.worst(repaired):
        return _failed(repair, f"{fault.title} appeared during the checks")
    # Another GPU's fault says nothing against this step, and is no reason for a stronger one.
    return repair.finish_step(Outcome.SUCCEEDED, "then another GPU failed").enter(Phase.WAITING, checks=None)


def _passed(repair: Repair, note: str) -> Repair:
    step = repair.running
    repair = repair.finish_step(Outcome.SUCCEEDED, note)
    if step:
        return repair.end(Phase.SUCCEEDED, "Repaired", f"{step.rung} worked: {note}", answered=True)
    release, progress = repair.record.spec.release, repair.status.checks
    if release and progress and progress.release_id:
        return repair.end(Phase.SUCCEEDED, "Released", f"released by {release.by or 'request'}: {note}", answered=True)
    if unmet := repair.unmet_request:
        message = (
            f"{unmet.rung} {unmet.outcome}: {unmet.message}. The node passes its checks, so nothing stronger is tried"
        )
        return repair.end(Phase.CANCELLED, "RequestNotMet", message, answered=True)
    return repair.end(Phase.SUCCEEDED, "Recovered", f"it recovered without a further step: {note}", answered=True)


def _concluded(repair: Repair, progress: CheckProgress) -> Repair:
    return repair.but(boot_id=repair.view.boot_id, handled_release=progress.release_id or repair.status.handled_release)


def verifying(repair: Repair) -> Repair:
    progress, release = repair.status.checks or checks.begin(repair), repair.release
    if release and release.id != progress.release_id:
        progress = checks.begin(repair) if release.replaced else progress.but(release_id=release.id)
    repair = repair.but(checks=progress)
    done = _concluded(repair, progress)
    paused = gates.node_paused(repair)

    if release and release.force and not (repair.order_in_flight or paused):
        message = f"released by {release.by or 'request'}, without checks"
        return done.finish_step(Outcome.INTERRUPTED, message).end(Phase.CANCELLED, "Released", message, answered=True)
    if repair.news:
        return _new_fault(done)
    result = checks.judge(repair, progress)
    if result.mark is Mark.PASSED:
        return repair.waits(paused) if paused else _passed(done, result.message)
    if result.mark is Mark.FAILED:
        return _failed(done, result.message)
    deadline = progress.started_at + span(repair.policy.timers.verify)
    if result.mark is not Mark.SETTLING and repair.now >= deadline:
        if result.mark is Mark.UNKNOWN:
            return _failed(done, f"at the deadline, {result.message}")
        done = done.finish_step(Outcome.INTERRUPTED, f"the checks were inconclusive: {result.message}")
        return quarantine(done, "ChecksInconclusive", f"the checks were inconclusive: {result.message}")
    repair, again = checks.asked_again(repair, progress)
    return repair.wait(Why.CHECKS, result.message, result.until or min(again or deadline, deadline))
