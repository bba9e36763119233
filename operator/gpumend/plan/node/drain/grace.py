"""How long each pod in a step's way may keep running."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api.base import span
from gpumend.api.eviction_notices import NoticeReason, WarnedPod
from gpumend.api.pods import PodFacts
from gpumend.plan.budget import Urgency
from gpumend.plan.gpu_users import is_notebook, role_of
from gpumend.plan.maintenance import questions
from gpumend.plan.node.drain import scope, slurm
from gpumend.plan.node.repair import Repair

_REPLICA_SETS = ("Deployment", "ReplicaSet", "ReplicationController", "CloneSet")


def loses_work(pod: PodFacts) -> bool:
    """Whether no controller would bring back the pod, or what is in its memory."""
    if pod.slurm:
        return False
    # A notebook without its platform's labels is a StatefulSet whose owner has ruled out restarts.
    by_hand = pod.workload.kind == "StatefulSet" and pod.stuck_after == "never" and not questions.may_be_in_job(pod)
    return pod.owner is None or is_notebook(pod) or by_hand


def _is_owed_notice(repair: Repair, pod: PodFacts) -> bool:
    """A pod that came in spite of the cordon is not, or a stream of them would keep the step off for ever."""
    card = repair.status.isolation
    cordoned_at = card.cordoned_at if card else repair.status.cordoned_at
    return loses_work(pod) and (cordoned_at is None or pod.created <= cordoned_at)


def finish_by(repair: Repair) -> datetime | None:
    """The end of the purpose's time to finish. None if it has none."""
    card, within = repair.status.isolation, repair.purpose.finish_within
    cordoned_at = card.cordoned_at if card and card.needs_node else repair.status.cordoned_at
    return None if within is None else (cordoned_at or repair.now) + within


def _notice(repair: Repair, pod: PodFacts) -> WarnedPod | None:
    warned = repair.status.notices.pods if repair.status.notices else ()
    return next((each for each in warned if each.uid == pod.uid), None)


def told_at(repair: Repair, pod: PodFacts) -> datetime:
    """When a pod got its notice, or now if it has none yet."""
    notice = _notice(repair, pod)
    return notice.since if notice else repair.now


def _notice_ends(repair: Repair, pod: PodFacts) -> datetime:
    """When a pod has had its notice period. A time that it was told moves up only with that much notice again."""
    period, notice = span(repair.policy.drain.notice_period), _notice(repair, pod)
    end = told_at(repair, pod) + period
    if notice and notice.evict_at and notice.reason == NoticeReason.DEADLINE:
        return max(end, min(notice.evict_at, repair.now + period))
    return end


def _is_worth_waiting_for(repair: Repair, pod: PodFacts) -> bool:
    """For a pod without a GPU. A replica runs as well elsewhere, and would keep the node out for the whole time."""
    if questions.may_be_in_job(pod) or _is_owed_notice(repair, pod):
        return True
    # Planned work may have no deadline, so it does not wait for a StatefulSet either.
    return repair.purpose.repairs and role_of(pod).works and pod.workload.kind not in _REPLICA_SETS


def _may_finish(repair: Repair, pods: Sequence[PodFacts], gpu_pods: Sequence[PodFacts]) -> list[PodFacts]:
    """Those of these pods that get the purpose's time to finish. A drained Slurm worker has nothing to finish."""
    purpose, pods = repair.purpose, [pod for pod in pods if slurm.may_have_jobs(pod) or not pod.slurm]
    critical = purpose.repairs and purpose.urgency is not Urgency.DEGRADED
    victims = scope.victims(repair, purpose.gpus) if critical else []
    return [pod for pod in pods if pod not in victims and (pod in gpu_pods or _is_worth_waiting_for(repair, pod))]


def _get_notice_period(repair: Repair, pods: Sequence[PodFacts]) -> list[PodFacts]:
    """Those of these pods that a repair keeps for `drain.noticePeriod`. Planned work has its own deadline."""
    purpose = repair.purpose
    owed = [pod for pod in pods if _is_owed_notice(repair, pod)] if purpose.repairs else []
    if not owed:
        return []
    # A stuck notebook is restarted only because its own annotation asks for that.
    restarts = purpose.urgency is Urgency.WORKLOAD and all(each.stuck for each in purpose.addressed)
    lost = [*scope.on_dead_gpus(repair), *(scope.culprits(repair, purpose.gpus) if restarts else ())]
    return [pod for pod in owed if pod not in lost]


def deadlines(repair: Repair, pods: Sequence[PodFacts], gpu_pods: Sequence[PodFacts]) -> dict[str, datetime | None]:
    """By UID, until when each pod may run, with None for as long as it needs. A pod that gets no time is left out."""
    end = finish_by(repair)
    found = {pod.uid: end for pod in _may_finish(repair, pods, gpu_pods)}
    for pod in _get_notice_period(repair, pods):
        until = _notice_ends(repair, pod)
        found[pod.uid] = max(until, found.get(pod.uid) or until)
    return found
