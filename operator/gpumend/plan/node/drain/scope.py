"""The GPUs and the pods that a step covers. The planner evicts by it, and the commands' prompts are made from it."""

from collections.abc import Sequence

from gpumend.api import keys
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import StepScope
from gpumend.api.vocabulary import StepKind
from gpumend.plan import queries
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope, Start


def reset_group(repair: Repair) -> list[str]:
    """The faulty GPUs, and those that can only be reset together with them. Empty means all."""
    faulty = repair.purpose.gpus
    known = repair.snapshot.health.status.gpus if repair.snapshot.health else []
    peers = (peer for gpu in known if gpu.pci in faulty for peer in gpu.resets_with or [])
    return sorted({*faulty, *peers})


def gpus_for(repair: Repair, step: StepKind) -> list[str]:
    """The GPUs that a step covers. Empty means all."""
    match STEPS[step].scope:
        case Scope.FAULTY_GPUS:
            return repair.purpose.gpus
        case Scope.RESET_GROUP:
            return reset_group(repair)
        case Scope.NODE:
            return []


def step_scope(repair: Repair, step: StepKind) -> StepScope:
    return StepScope(whole_node=STEPS[step].scope is Scope.NODE, gpus=gpus_for(repair, step))


def is_ours(pod: PodFacts, namespace: str) -> bool:
    """Whether a pod is one of gpumend's own, which is installed in `namespace`."""
    return pod.namespace == namespace and pod.labels.get(keys.APP_LABEL) == keys.APP_NAME


def evictable(repair: Repair) -> list[PodFacts]:
    """The node's pods but finished ones, mirror pods and gpumend's own."""
    pods = repair.details.pods
    return [pod for pod in pods if not (pod.finished or pod.mirror or is_ours(pod, repair.snapshot.namespace))]


def placed_on(repair: Repair, gpus: Sequence[str] = ()) -> set[str]:
    """The pods that the agent sees on these GPUs, or on any, as namespace/name."""
    known = repair.snapshot.health.status.gpus if repair.snapshot.health else []
    return {path for gpu in known if not gpus or gpu.pci in gpus for path in gpu.pods or []}


def on_gpus(repair: Repair, gpus: Sequence[str], *, cautious: bool = True) -> list[PodFacts]:
    """The pods on these GPUs.

    A GPU pod that the agent has not placed could be anywhere. It counts if `cautious`, or if no pod is known here.
    """
    here, anywhere = placed_on(repair, gpus), placed_on(repair)
    unplaced_count = cautious or not here or not gpus

    def counts(pod: PodFacts) -> bool:
        return pod.path in here or (unplaced_count and pod.gpus > 0 and pod.path not in anywhere)

    return [pod for pod in evictable(repair) if counts(pod)]


def in_scope(repair: Repair, step: StepKind | None) -> list[PodFacts]:
    """The pods that must leave before a step. With no step: before a planned test or hold."""
    if step is None:
        gpu_pods = on_gpus(repair, [])
        return [pod for pod in evictable(repair) if pod in gpu_pods or (repair.purpose.for_person and not pod.daemon)]
    step_type = STEPS[step]
    if step_type.start is Start.WAIT and not repair.faults.awaited_with_drain:
        return []
    if step_type.scope is Scope.NODE:
        return [pod for pod in evictable(repair) if not pod.daemon]
    return on_gpus(repair, gpus_for(repair, step), cautious=step_type.repairs_hardware)


def on_dead_gpus(repair: Repair) -> list[PodFacts]:
    """The pods that the agent has placed on a dead GPU. A guess is not enough to go past a disruption budget."""
    current = (each for each in repair.faults.responses if repair.faults.is_current(each.fault))
    dead = [each.fault.pci for each in current if each.fault.pci and queries.is_dead(each)]
    placed = placed_on(repair, dead) if dead else set()
    return [pod for pod in evictable(repair) if pod.path in placed]


def spared(repair: Repair) -> list[str]:
    """The UIDs of the pods that go down with a reboot and do not hold it up."""
    return sorted(pod.static_uid or pod.uid for pod in repair.details.pods if pod.daemon or pod.mirror)
