"""When a workload that looks stuck may be restarted."""

from collections.abc import Iterable
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import span
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan.job.grouping import Lineage, hosts_work_of_others
from gpumend.plan.node.drain import pods, scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.triage import FaultResponse


def key(namespace: str, owner: str) -> str:
    """The name under which a workload's restarts are counted."""
    return f"{namespace}/{owner}"


def episodes(restarts: Iterable[tuple[datetime, datetime]], since: datetime, began: datetime) -> int:
    """Counts restarts, given as (fault began, evicted), before a fault that `began`.

    One hang on many nodes counts once.
    """
    count, last = 0, since
    for fault_began, evicted in sorted(restarts, key=lambda restart: restart[1]):
        if since < evicted <= began and (not count or fault_began >= last):
            count, last = count + 1, evicted
    return count


def _protection(repair: Repair, pod: PodFacts, response: FaultResponse) -> Wait | None:
    """Why this pod may not be restarted at all."""

    def ask(reason: WaitReason, message: str) -> Wait:
        return Wait(reason=reason, message=message, needs_person=True, workloads=[pod.workload])

    if response.stuck and pod.stuck_after == "never":
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.path} has {keys.STUCK_AFTER}: never")
    if response.stuck and not pod.stuck_after and (host := hosts_work_of_others(Lineage.of_facts(pod))):
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=f"{pod.path} is {host}, so it is only reported")
    if pod.owner is None:
        message = f"{pod.path} looks stuck, and has no owner that would start it again"
        return ask(WaitReason.WORKLOAD_PROTECTED, message) if response.stuck else None
    limits, workload = repair.policy.limits, key(pod.namespace, pod.owner)
    restarts = repair.snapshot.restarts.get(workload, {}).values()
    done = episodes(restarts, repair.now - span(limits.restarts_within), repair.began(response.fault))
    if done >= limits.restarts:
        message = f"{workload} was restarted {done} times in {limits.restarts_within}, and is now only reported"
        return ask(WaitReason.RESTART_LIMIT, message)
    return None


def restart_blocker(repair: Repair, response: FaultResponse) -> Wait | None:
    """Why the pods on a fault's GPU may not be restarted now, or None if they may."""
    fault = response.fault
    on_gpu = scope.on_gpus(repair, [fault.pci] if fault.pci else [], cautious=False)
    for pod in on_gpu:
        if protected := _protection(repair, pod, response):
            return protected
    if not response.stuck:
        return None
    default = repair.policy.timers.stuck_after
    try:
        longest = max((span(pod.stuck_after or default) for pod in on_gpu), default=span(default))
    except ValueError as error:
        message = f"{keys.STUCK_AFTER} on {pods.names(on_gpu)}: {str(error)[:300]}"
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=message, needs_person=True)
    due = repair.began(fault) + longest
    if due <= repair.now:
        return None
    # The workload is named and not its pod, so that its many nodes make one alert.
    workloads = sorted({pod.workload for pod in on_gpu}, key=str)
    message = (
        f"{', '.join(map(str, workloads)) or 'a GPU with no pod'} looks stuck; its own time-outs get the first chance"
    )
    return Wait(reason=WaitReason.STUCK_WORKLOAD, message=message, until=due, workloads=workloads or None)
