"""Which rung comes next, and which are known not to work here."""

from datetime import timedelta

from gpumend.api.base import span
from gpumend.api.remediation import GpuRemediation, Outcome, Step
from gpumend.api.vocabulary import Action, GpuState, Rung
from gpumend.plan.repair import Repair

ATTEMPTS = 3
"""Orders for one rung that may come to nothing before a person is asked. Arbitrary."""
ORDERED = {Rung.RESET_GPU: Action.RESET_GPU, Rung.REBOOT_NODE: Action.REBOOT_NODE}
_MAY_HAVE_RUN = (Outcome.RUNNING, Outcome.SUCCEEDED, Outcome.FAILED, Outcome.INTERRUPTED)


def gpus_for(repair: Repair, rung: Rung) -> list[str]:
    """The GPUs that a rung covers. Empty means all."""
    if rung in (Rung.RESTART_WORKLOAD, Rung.QUARANTINE):
        return repair.gpus
    if rung is not Rung.RESET_GPU:
        return []
    known = repair.view.health.status.gpus if repair.view.health else []
    return sorted({*repair.gpus, *(peer for gpu in known if gpu.pci in repair.gpus for peer in gpu.resets_with or [])})


def uuids(record: GpuRemediation) -> set[str]:
    return {gpu.uuid for gpu in (record.status.baseline.gpus if record.status.baseline else []) if gpu.uuid}


def _earlier(repair: Repair, rung: Rung, within: timedelta) -> list[Step]:
    """This machine's steps since a card was last replaced. A cloud may reuse a node's name for another machine."""
    own = repair.record.but(status=repair.status)
    others = [record for record in repair.view.records if record.name != own.name]
    since = repair.now - within
    for record in others:
        if record.spec.release and record.spec.release.replaced and record.status.answered:
            since = max(since, record.status.finished_at or since)
    ours = uuids(own)
    same_machine = [record for record in (*others, own) if not (ours and uuids(record)) or ours & uuids(record)]
    steps = (step for record in same_machine for step in record.status.steps)
    return [step for step in steps if step.rung is rung and step.outcome in _MAY_HAVE_RUN and step.started_at > since]


def _over_limit(repair: Repair, rung: Rung) -> str | None:
    limits = repair.policy.limits
    if rung is Rung.RESET_GPU:
        steps = _earlier(repair, rung, span(limits.resets_within))
        addresses = gpus_for(repair, rung) or ["", *(address for step in steps for address in step.gpus)]
        done = max(sum(not step.gpus or address in step.gpus for step in steps) for address in addresses)
        limit, period = limits.resets, limits.resets_within
    elif rung in (Rung.REBOOT_NODE, Rung.EXTERNAL, Rung.REPLACE_NODE):
        done = len(_earlier(repair, rung, span(limits.reboots_within)))
        # A Node that comes back with the same GPUs was not replaced, and will not be the next time.
        limit, period = (1 if rung is Rung.REPLACE_NODE else limits.reboots), limits.reboots_within
    else:
        return None
    return f"repeat limit: {done} in {period} already, and the policy allows {limit}" if done >= limit else None


def _cannot_work(repair: Repair, rung: Rung) -> str | None:
    status = repair.view.health.status if repair.view.health else None
    if status and status.agent and rung in ORDERED and ORDERED[rung] not in status.agent.actions:
        return f"the agent was installed without the {rung} action"
    if status and rung is Rung.RESET_GPU:
        scope = gpus_for(repair, rung)
        for gpu in (gpu for gpu in status.gpus if not scope or gpu.pci in scope):
            if gpu.resettable is False or gpu.state is GpuState.MISSING:
                return f"{gpu.pci} cannot be reset: {gpu.not_resettable_because or 'it is missing'}"
    if rung is Rung.EXTERNAL:
        return repair.details.template_problem if repair.policy.escalation.external else "the policy names no template"
    return None


def rungs_left(repair: Repair) -> list[Rung]:
    steps = repair.status.steps
    passed = max((s.rung.rank for s in steps if s.outcome in (Outcome.FAILED, Outcome.SKIPPED)), default=-1)
    # Orders that keep finding work on the GPU are no reason to try something stronger.
    if sum(s.outcome in (Outcome.NOT_RUN, Outcome.INTERRUPTED) and s.rung.rank > passed for s in steps) >= ATTEMPTS:
        return [Rung.QUARANTINE]
    return [rung for rung in repair.ladder if rung.rank > passed] or [Rung.QUARANTINE]


def climb(repair: Repair) -> tuple[Repair, Rung]:
    """The next rung that can work, with the ones before it recorded as skipped."""
    while True:
        plan = rungs_left(repair)
        reason = _cannot_work(repair, plan[0]) or _over_limit(repair, plan[0])
        if reason is None:
            drain = repair.status.drain if plan[0] is repair.status.rung else None
            return repair.but(plan=plan, rung=plan[0], drain=drain), plan[0]
        repair = repair.add_step(plan[0], Outcome.SKIPPED, reason)
