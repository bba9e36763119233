"""Verdicts on the pods in a step's scope: which may be asked to leave now, which are waited for, which cannot die."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.base import span
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import AffectedPod, Wait, WaitReason
from gpumend.api.vocabulary import StepKind
from gpumend.plan.node.drain import grace, scope, slurm
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope

MAX_RECORDED = 500
LEAST_TERMINATION_MARGIN = timedelta(seconds=5)
"""A kubelet needs a moment to kill a pod that has used its whole grace period, and deletion times are whole seconds."""


def names(pods: Sequence[PodFacts]) -> str:
    """The first few pods, for a message."""
    paths = sorted(pod.path for pod in pods)
    return ", ".join(paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


@dataclass(frozen=True)
class PodVerdicts:
    evict: list[PodFacts]
    """To be asked to leave now."""
    finishing: list[PodFacts]
    """Allowed to run on, each until its deadline."""
    finish_by: datetime | None
    """The first of those deadlines. None if they may run for as long as they need."""
    leaving: list[PodFacts]
    """Terminating, within their grace period."""
    cannot_die: list[PodFacts]
    """Terminating, well past their grace period."""
    returned: list[PodFacts]
    """Put back on the node by a controller whose pod was evicted."""
    held_back: list[PodFacts]
    """Without a GPU and not waited for, but they need not go before the others have finished."""
    slurm_wait: Wait | None
    """Set if Slurm may still have jobs in one of the `finishing` pods."""
    at_stake: list[PodFacts]
    """All that are alive, and that the step will end."""
    deadlines: Mapping[str, datetime | None]
    """By UID, for each of those that gets or got time: until when. None for as long as it needs."""

    @property
    def clear(self) -> bool:
        """Whether nothing is left to wait for."""
        return not (self.evict or self.finishing or self.leaving or self.returned or self.held_back)


def given_up_at(repair: Repair, dies_at: datetime) -> datetime:
    """When a terminating pod counts as unable to die."""
    return dies_at + max(span(repair.policy.drain.termination_margin) + timedelta(seconds=1), LEAST_TERMINATION_MARGIN)


def _returned(repair: Repair, alive: list[PodFacts]) -> list[PodFacts]:
    drain, recorded = repair.status.drain, repair.status.evicted_pods
    if drain is None or drain.retry_at:
        return []
    owners = {(pod.namespace, pod.owner) for pod in recorded if pod.state == "Evicted" and pod.owner}
    asked = {pod.uid for pod in recorded}
    new = (pod for pod in alive if pod.created >= drain.started_at.replace(microsecond=0) and pod.uid not in asked)
    return [pod for pod in new if (pod.namespace, pod.owner) in owners]


def _going_down(repair: Repair, step: StepKind | None, gpu_pods: Sequence[PodFacts]) -> list[PodFacts]:
    """The DaemonSet pods with work in them, which are not evicted but go down with the node."""
    if not (step and STEPS[step].scope is Scope.NODE):
        return []
    return [pod for pod in scope.evictable(repair) if pod.daemon and not pod.dies_at and (pod.slurm or pod in gpu_pods)]


def judge(repair: Repair, step: StepKind | None) -> PodVerdicts:
    """Sorts every pod in the step's scope before any is touched."""
    in_scope, gpu_pods = scope.in_scope(repair, step), scope.users(repair).pods
    alive = [pod for pod in in_scope if not pod.dies_at]
    cannot_die = [pod for pod in in_scope if pod.dies_at and given_up_at(repair, pod.dies_at) <= repair.now]
    leaving = [pod for pod in in_scope if pod.dies_at and pod not in cannot_die]

    at_stake = [*alive, *_going_down(repair, step, gpu_pods)]
    deadlines = grace.deadlines(repair, at_stake, gpu_pods)
    running = {uid: until for uid, until in deadlines.items() if until is None or until > repair.now}
    finishing = [pod for pod in at_stake if pod.uid in running]
    workers = slurm.waited_for(repair, at_stake)
    for pod in workers:
        until = slurm.deadline(repair)
        deadlines[pod.uid] = until and max(until, deadlines.get(pod.uid) or until)
    past_due = [pod for pod in workers if pod not in finishing]
    slurm_wait = slurm.wait_for(repair, workers, overdue=bool(past_due)) if workers else None
    finishing += past_due
    held_back = [pod for pod in alive if finishing and pod not in (*finishing, *gpu_pods)]

    returned = _returned(repair, alive)
    evict = [pod for pod in alive if pod not in (*finishing, *held_back, *returned)]
    finish_by = min(filter(None, running.values()), default=None)
    return PodVerdicts(
        evict, finishing, finish_by, leaving, cannot_die, returned, held_back, slurm_wait, at_stake, deadlines
    )


def refusal_wait(repair: Repair, asked: Sequence[PodFacts]) -> Wait | None:
    """The wait for those of these pods whose eviction was refused. Only a disruption budget relents by itself."""
    refused = [pod for pod in asked if pod.uid in repair.details.refusals and not pod.dies_at]
    if not refused:
        return None
    refusals = (repair.details.refusals[pod.uid] for pod in sorted(refused, key=lambda pod: pod.path))
    refusal = min(refusals, key=lambda each: each.by_budget)
    message = f"cannot evict {names(refused)}: {refusal.message}"
    return Wait(reason=WaitReason.EVICTION_REFUSED, message=message, needs_person=not refusal.by_budget)


def affected(pod: PodFacts) -> AffectedPod:
    """The pod's entry in a record."""
    return AffectedPod(
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        owner=pod.owner,
        gpus=pod.gpus,
        may_return=pod.may_return or None,
    )


def account(repair: Repair, asked: Sequence[PodFacts] = (), cannot_die: Sequence[PodFacts] = ()) -> Repair:
    """Brings the record's list of pods up to date. A pod is recorded before it is evicted, so a crash loses none."""
    alive = {pod.uid for pod in repair.details.pods if not pod.dies_at}
    recorded = {pod.uid: pod for pod in repair.status.evicted_pods}
    for uid, entry in recorded.items():
        if entry.state == "Evicting" and uid not in alive:
            recorded[uid] = entry.replace(state="Evicted")
    recorded |= {pod.uid: affected(pod) for pod in asked if pod.uid not in recorded}
    recorded |= {pod.uid: affected(pod).replace(state="CannotDie") for pod in cannot_die}
    ends = (given_up_at(repair, pod.dies_at) for pod in repair.details.pods if pod.dies_at and pod.uid in recorded)
    drain = repair.status.drain and repair.status.drain.replace(pods_leaving_until=max(ends, default=None))
    return repair.replace(evicted_pods=list(recorded.values())[-MAX_RECORDED:], drain=drain)


def account_for_leavers(repair: Repair) -> Repair:
    """Notes which of the pods that were asked to leave have done so. It reads the pods only if there are any."""
    return account(repair) if any(pod.state == "Evicting" for pod in repair.status.evicted_pods) else repair
