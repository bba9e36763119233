"""When a Slurm worker may leave. It carries other people's jobs, which only Slurm can see."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api.base import span
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.budget import Urgency
from gpumend.plan.node.repair import Repair


def may_have_jobs(pod: PodFacts) -> bool:
    """Whether a pod is a Slurm worker that Slurm has not drained."""
    return pod.slurm is not None and pod.started and not pod.slurm.drained


def deadline(repair: Repair) -> datetime | None:
    """When a worker is evicted with its jobs. None unless somebody has set such a time."""
    purpose, cordoned_at = repair.purpose, repair.status.cordoned_at or repair.now
    if not purpose.repairs:
        return None if purpose.finish_within is None else cordoned_at + purpose.finish_within
    if purpose.urgency is Urgency.WORKLOAD:
        return cordoned_at  # Its owner's own `stuck-after` has passed, or there would be no repair.
    within = repair.policy.drain.slurm_finish_within
    return None if within is None else cordoned_at + span(within)


def waited_for(repair: Repair, pods: Sequence[PodFacts]) -> list[PodFacts]:
    """The workers among these pods that must stay for now."""
    workers = list(filter(may_have_jobs, pods))
    until = deadline(repair) if workers else None
    return workers if until is None or until > repair.now else []


def wait_for(repair: Repair, workers: Sequence[PodFacts], *, overdue: bool) -> Wait:
    """The wait for Slurm to drain these workers. With `overdue`, any other pod would have been evicted by now."""
    names, until = ", ".join(sorted(pod.path for pod in workers)[:3]), deadline(repair)
    states = [pod.slurm for pod in workers if pod.slurm]
    if not all(each.follows_cordon for each in states):
        message = f"Slurm may have jobs in {names}, and knows nothing of the cordon"
        return Wait(reason=WaitReason.SLURM_DRAIN, message=message, until=until, needs_person=True)
    needs_person = overdue and repair.purpose.repairs and any(each.busy for each in states)
    if all(each.closed for each in states):
        message = f"Slurm is draining {names}, and its jobs may finish"
        return Wait(reason=WaitReason.SLURM_DRAIN, message=message, until=until, needs_person=needs_person)
    late = repair.now >= (repair.status.cordoned_at or repair.now) + span(repair.policy.drain.blocked_after)
    message = f"Slinky has not begun to drain {names}"
    return Wait(reason=WaitReason.SLURM_DRAIN, message=message, until=until, needs_person=needs_person or late)
