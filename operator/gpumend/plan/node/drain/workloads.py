"""When a workload that looks stuck may be restarted."""

from functools import partial

from gpumend.api import keys
from gpumend.api.base import span
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import Wait, WaitReason
from gpumend.plan import gates
from gpumend.plan.gpu_users import hosted
from gpumend.plan.node.drain import pods, scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.triage import FaultResponse


def key(namespace: str, owner: str) -> str:
    """The name under which a workload's restarts are counted."""
    return f"{namespace}/{owner}"


def _protection(repair: Repair, pod: PodFacts, response: FaultResponse) -> Wait | None:
    """Why this pod may not be restarted at all."""
    snapshot, workload = repair.snapshot, key(pod.namespace, pod.owner or "")
    restarts = partial(gates.episodes, snapshot.restarts.get(workload, {}).values(), began=repair.began(response.fault))
    proposal = gates.Proposal(
        now=repair.now,
        action="the restart",
        subject=snapshot.name,
        nodes=[gates.AffectedNode(snapshot.name, snapshot.policy, None)],
        fleet_pause=snapshot.pause,
        mode=response.mode,
        holds_node=False,
        stuck_pods=[gates.StuckPod(pod, hosted(pod))] if response.stuck else [],
        restarts_since=restarts if pod.owner else None,
        restarted=workload,
        workloads=[pod.workload],
    )
    return gates.first_closed(proposal, (gates.protected, gates.ownerless, gates.restart_limit))


def restart_blocker(repair: Repair, response: FaultResponse) -> Wait | None:
    """Why the pods on a fault's GPU may not be restarted now, or None if they may."""
    fault = response.fault
    on_gpu = scope.culprits(repair, [fault.pci] if fault.pci else [])
    # With nobody to restart, the step would fail, and the reset after it would evict them all.
    if not (on_gpu or repair.status.evicted_pods) and (unplaced := scope.users(repair).suspects):
        message = f"it is not known whether {pods.names(unplaced)} or another is on {fault.pci}, so none is evicted"
        return Wait(reason=WaitReason.WORKLOAD_PROTECTED, message=message, needs_person=True)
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
