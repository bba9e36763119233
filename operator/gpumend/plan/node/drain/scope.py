"""The GPUs and the pods that a step covers. The planner evicts by it, and the commands' prompts are made from it."""

from collections.abc import Sequence

from gpumend.api import keys
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import StepScope
from gpumend.api.vocabulary import Kind, StepKind
from gpumend.plan import isolation, queries
from gpumend.plan.gpu_users import GpuUsers, Role, is_imex_daemon, is_network_test, role_of
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope, Start


def reset_group(repair: Repair) -> list[str]:
    """The faulty GPUs, and those that can only be reset together with them. Empty means all."""
    faulty = repair.purpose.gpus or isolation.gpus_in_service(repair.snapshot)
    peers = (peer for gpu in repair.gpus if gpu.pci in faulty for peer in gpu.resets_with or [])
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


def is_evictable(pod: PodFacts, namespace: str) -> bool:
    """False for finished pods, mirror pods, reservations and gpumend's own."""
    return not (pod.finished or pod.mirror or is_ours(pod, namespace) or role_of(pod) is Role.RESERVATION)


def _is_spared_test(repair: Repair, pod: PodFacts) -> bool:
    """Whether it is a network test's pod, on a node that is held for that test or only waits for its fault to go."""
    is_test = is_network_test(pod, repair.snapshot.namespace)
    return is_test and (repair.purpose.tests_network or repair.purpose.only_waits)


def evictable(repair: Repair) -> list[PodFacts]:
    pods = (pod for pod in repair.details.pods if is_evictable(pod, repair.snapshot.namespace))
    return [pod for pod in pods if not _is_spared_test(repair, pod)]


def users(repair: Repair) -> GpuUsers:
    """The pods that work on the node's GPUs, and that an eviction can reach."""
    namespace = repair.snapshot.namespace
    pods = [pod for pod in repair.details.pods if not (pod.finished or pod.mirror or is_ours(pod, namespace))]
    devices = isolation.addresses_by_device(repair.snapshot) if any(pod.claims for pod in pods) else None
    return GpuUsers.of(pods, repair.gpus, devices)


def placed_on(repair: Repair, gpus: Sequence[str] = ()) -> set[str]:
    """The pods that the agent sees on these GPUs, or on any, as namespace/name."""
    return {path for gpu in repair.gpus if not gpus or gpu.pci in gpus for path in gpu.pods or []}


def opened_by(repair: Repair, gpus: Sequence[str]) -> set[str]:
    """The other pods that have these GPUs open, or any, as namespace/name."""
    return {path for gpu in repair.gpus if not gpus or gpu.pci in gpus for path in gpu.opened_by or []}


def victims(repair: Repair, gpus: Sequence[str]) -> list[PodFacts]:
    """The pods on these faulty GPUs. If none is known, those that cannot be placed."""
    found = users(repair)
    return found.on(gpus) or found.unplaced


def culprits(repair: Repair, gpus: Sequence[str]) -> list[PodFacts]:
    """The pods to restart for these GPUs. One that cannot be placed counts only if it can be nowhere else."""
    found = users(repair)
    if there := found.on(gpus):
        return there
    stuck = {fault.pci for fault in queries.current_faults(repair.snapshot) if fault.kind == Kind.STUCK_UTILIZATION}
    if not found.are_all_on(len(stuck)):
        return []
    # A fault outlasts its pod by a moment, and whoever is left then is not to blame for it.
    asked = {pod.uid for pod in repair.status.evicted_pods}
    return [pod for pod in found.suspects if not asked or pod.uid in asked]


def in_reset(repair: Repair) -> list[PodFacts]:
    """The pods that must leave before a reset: those that may be on its GPUs, and those that keep them open."""
    gpus, pods, found = reset_group(repair), evictable(repair), users(repair)
    on_gpus, holding = found.maybe_on(gpus), opened_by(repair, gpus)
    imex = any(map(is_imex_daemon, pods))

    def in_the_way(pod: PodFacts) -> bool:
        holds = pod.path in holding or (imex and pod.claimed.compute_domain)
        return holds and (pod in found.pods or (role_of(pod).works and not pod.daemon))

    return [pod for pod in pods if pod in on_gpus or in_the_way(pod)]


def in_scope(repair: Repair, step: StepKind | None) -> list[PodFacts]:
    """The pods that must leave before a step. With no step: before a planned test or hold."""
    if step is None and (card := repair.status.isolation):
        on_card = users(repair).maybe_on([card.pci])
        return [pod for pod in evictable(repair) if pod in on_card]
    if step is None:
        gpu_pods = users(repair).pods
        return [pod for pod in evictable(repair) if pod in gpu_pods or (repair.purpose.for_person and not pod.daemon)]
    step_type = STEPS[step]
    if step_type.start is Start.WAIT and not repair.faults.awaited_with_drain:
        return []
    match step_type.scope:
        case Scope.NODE:
            return [pod for pod in evictable(repair) if not pod.daemon]
        case Scope.RESET_GROUP:
            return in_reset(repair)
        case Scope.FAULTY_GPUS:
            found = (culprits if step_type.start is Start.EVICTION else victims)(repair, gpus_for(repair, step))
            return [pod for pod in found if not _is_spared_test(repair, pod)]


def on_dead_gpus(repair: Repair) -> list[PodFacts]:
    """The pods that are known to be on a dead GPU. A guess is not enough to go past a disruption budget."""
    current = (each for each in repair.faults.responses if repair.faults.is_current(each.fault))
    dead = [each.fault.pci for each in current if each.fault.pci and queries.is_dead(each)]
    return users(repair).on(dead) if dead else []


def spared(repair: Repair) -> list[str]:
    """The UIDs of the pods that go down with a reboot and do not hold it up."""
    staying = (pod for pod in repair.details.pods if pod.daemon or pod.mirror or role_of(pod) is Role.RESERVATION)
    return sorted(pod.static_uid or pod.uid for pod in staying)
