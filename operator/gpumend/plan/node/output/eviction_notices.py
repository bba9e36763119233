"""Tells the owners of the pods in a step's way when they will lose them, and takes that back when they will not.

The record lists who is told what. The pods are brought in line with it by housekeeping, which no repair waits for.
"""

import hashlib
from datetime import datetime

from gpumend.api.eviction_notices import EvictionNotices, NoticeReason, WarnedPod
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import WaitReason
from gpumend.api.text import escape_unprintable
from gpumend.api.vocabulary import Phase
from gpumend.plan.actions import PodNotice
from gpumend.plan.node import ladder
from gpumend.plan.node.drain import grace, pods, slurm
from gpumend.plan.node.drain.pods import PodVerdicts
from gpumend.plan.node.repair import Repair, RepairState
from gpumend.plan.snapshot import NodeSnapshot


def _may_evict(repair: Repair) -> bool:
    """Whether the work has taken the node or a card, and has a drain before it or under way."""
    purpose, state = repair.purpose, repair.state
    if state not in (RepairState.WAITING, RepairState.RECOVERING, RepairState.DRAINING):
        return False
    if purpose.optional or not purpose.cordons or repair.release:
        return False
    return bool(repair.faults.awaited_with_drain) or not purpose.only_waits


def _window_opens(repair: Repair) -> datetime | None:
    wait = repair.status.waiting
    return wait.until if wait and wait.reason == WaitReason.MAINTENANCE_WINDOW else None


def _terms(repair: Repair) -> str:
    """A digest of all that the notices rest on, apart from the pods."""
    status, purpose = repair.status, repair.purpose
    work = (status.phase, status.summary, status.rung, len(status.steps), purpose.gpus, len(status.faults))
    times = (grace.finish_by(repair), slurm.deadline(repair), _window_opens(repair))
    written = (*work, *(time and time.timestamp() for time in times), repair.policy.drain.notice_period)
    return hashlib.sha256(" ".join(map(str, written)).encode()).hexdigest()[:16]


def _fate(pod: PodFacts, since: datetime, verdicts: PodVerdicts) -> tuple[NoticeReason, datetime | None]:
    if pod in verdicts.held_back:
        ends = [verdicts.deadlines[other.uid] for other in verdicts.finishing]
        return NoticeReason.AFTER_OTHERS, None if None in ends else max(filter(None, ends))
    until = verdicts.deadlines.get(pod.uid, since)
    if until is None:
        return NoticeReason.NO_DEADLINE, None
    return (NoticeReason.DEADLINE, until) if until > since else (NoticeReason.DUE, since)


def _entry(repair: Repair, pod: PodFacts, verdicts: PodVerdicts) -> WarnedPod:
    since, opens = grace.told_at(repair, pod), _window_opens(repair)
    reason, evict_at = _fate(pod, since, verdicts)
    if opens and evict_at and opens > evict_at:
        reason, evict_at = NoticeReason.DEADLINE, opens
    return WarnedPod(namespace=pod.namespace, name=pod.name, uid=pod.uid, since=since, reason=reason, evict_at=evict_at)


def _wanted(repair: Repair) -> EvictionNotices:
    """The notices for the next step that can work. A pod that is evicted at once gets only the Event for that."""
    status, step = repair.status, ladder.climb(repair)[1]
    verdicts = pods.judge(repair, step)
    at_once = status.phase is Phase.DRAINING
    lingers = {*(each.uid for each in (status.notices.pods if status.notices else ())), *repair.details.refusals}
    told = (pod for pod in verdicts.at_stake if not at_once or pod.uid in lingers or pod not in verdicts.evict)
    entries = [_entry(repair, pod, verdicts) for pod in sorted(told, key=lambda pod: pod.path)]
    return EvictionNotices(action=step or repair.purpose.action, pods=entries[: pods.MAX_RECORDED])


def _message(repair: Repair, action: str, entry: WarnedPod, pod: PodFacts) -> str:
    at = f"{entry.evict_at:%Y-%m-%d %H:%M:%S} UTC" if entry.evict_at else ""
    lost = f"This pod will be {'stopped' if pod.daemon else 'evicted'} for {action}"
    when: dict[str, str] = {
        NoticeReason.DUE: f"{lost} as soon as the work can go on, which may be at any moment.",
        NoticeReason.DEADLINE: f"{lost} at {at}, or later if the work has to wait.",
        NoticeReason.AFTER_OTHERS: f"{lost} once the node's other pods have finished"
        + (f". They have until {at}." if at else "."),
        NoticeReason.NO_DEADLINE: f"{action} waits for this pod to finish. It is evicted only if a deadline is set.",
    }
    save = " Nothing will bring its work back, so save that first." if grace.loses_work(pod) else ""
    cause = f"Cause, on node {repair.snapshot.name}: {repair.status.summary} (GpuRemediation {repair.record.name})."
    return escape_unprintable(f"{when.get(entry.reason, f'{lost}.')}{save} {cause}")


def corrections(snapshot: NodeSnapshot, repair: Repair | None) -> list[PodNotice]:
    """For each pod that shows something else than the node's active record says: what it should show."""
    notices = repair.status.notices if repair else None
    entries = {each.uid: each for each in notices.pods} if notices else {}
    found = []
    for pod in (
        pod for pod in (snapshot.details.pods if snapshot.details else ()) if not (pod.dies_at or pod.finished)
    ):
        if repair and notices and (entry := entries.get(pod.uid)):
            if (message := _message(repair, notices.action, entry, pod)) != pod.notice:
                found.append(PodNotice(pod, entry.reason, message, entry.evict_at))
        elif pod.notice is not None:
            message = f"The work on node {snapshot.name} no longer needs this pod to leave."
            found.append(PodNotice(pod, NoticeReason.WITHDRAWN, message))
    return found


def with_notices(repair: Repair) -> Repair:
    """The repair with its notices up to date. A node that waits in a long queue has its pods read once for them."""
    if repair.status.phase is Phase.WAITING and repair.status.waiting is None:
        return repair  # The next pass shows whether the pods are evicted at once.
    stored, terms = repair.status.notices, _terms(repair) if _may_evict(repair) else None
    delivered = stored is None if terms is None else stored is not None and stored.delivered_for == terms
    if delivered and repair.snapshot.details is None:
        return repair
    wanted = _wanted(repair) if terms else EvictionNotices()
    if repair.details.pods and corrections(repair.snapshot, repair.replace(notices=wanted)):
        return repair.replace(notices=wanted)
    queued = terms is not None and repair.status.phase is Phase.WAITING
    return repair.replace(notices=wanted.replace(delivered_for=terms) if wanted.pods or queued else None)
