"""When a workload that looks stuck may be restarted. One hung job makes many healthy nodes look stuck."""

from collections.abc import Iterable
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import span
from gpumend.api.remediation import Wait, Why
from gpumend.plan import pods
from gpumend.plan.facts import PodFacts
from gpumend.plan.repair import Repair
from gpumend.plan.triage import Treatment


def key(namespace: str, owner: str) -> str:
    return f"{namespace}/{owner}"


def episodes(restarts: Iterable[tuple[datetime, datetime]], since: datetime, began: datetime) -> int:
    """Restarts, as (fault began, evicted), before a fault that `began`. One hang on many nodes counts once."""
    count, last = 0, since
    for fault_began, evicted in sorted(restarts, key=lambda restart: restart[1]):
        if since < evicted <= began and (not count or fault_began >= last):
            count, last = count + 1, evicted
    return count


def _protection(repair: Repair, pod: PodFacts, treatment: Treatment) -> Wait | None:
    if treatment.stuck and pod.stuck_after == "never":
        return Wait(reason=Why.WORKLOAD_PROTECTED, message=f"{pod.path} has {keys.STUCK_AFTER}: never")
    if pod.owner is None:
        message = f"{pod.path} looks stuck, and has no owner that would start it again"
        return Wait(reason=Why.WORKLOAD_PROTECTED, message=message, needs_person=True) if treatment.stuck else None
    limits, workload = repair.policy.limits, key(pod.namespace, pod.owner)
    restarts = repair.view.restarts.get(workload, {}).values()
    done = episodes(restarts, repair.now - span(limits.restarts_within), treatment.fault.first_seen)
    if done >= limits.restarts:
        message = f"{workload} was restarted {done} times in {limits.restarts_within}, and is now only reported"
        return Wait(reason=Why.RESTART_LIMIT, message=message, needs_person=True)
    return None


def not_yet(repair: Repair, treatment: Treatment) -> Wait | None:
    """Messages name the workload and not the pod, so that its many nodes make one alert."""
    fault = treatment.fault
    on_gpu = pods.on_gpus(repair, [fault.pci] if fault.pci else [], cautious=False)
    if protected := next(filter(None, (_protection(repair, pod, treatment) for pod in on_gpu)), None):
        return protected
    if not treatment.stuck:
        return None
    default = repair.policy.timers.stuck_after
    try:
        due = fault.first_seen + max(map(span, [pod.stuck_after or default for pod in on_gpu] or [default]))
    except ValueError as error:
        message = f"{keys.STUCK_AFTER} on {pods.names(on_gpu)}: {error}"
        return Wait(reason=Why.WORKLOAD_PROTECTED, message=message, needs_person=True)
    if due <= repair.now:
        return None
    owners = sorted({key(pod.namespace, pod.owner) for pod in on_gpu if pod.owner}) or ["a GPU with no pod"]
    message = f"{', '.join(owners)} looks stuck; its own time-outs get the first chance"
    return Wait(reason=Why.STUCK_WORKLOAD, message=message, until=due)
