"""How much of its node a repair holds: one card, or all of it as well."""

from gpumend.api.pods import PodFacts
from gpumend.api.remediation import Isolation, Wait
from gpumend.api.vocabulary import Phase, StepKind
from gpumend.plan import isolation, lemons, remediations, shared
from gpumend.plan.node import claims, gates
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.steps import STEPS, Scope
from gpumend.plan.transitions import HOLDING


def beyond_card(repair: Repair, pci: str) -> str | None:
    """What the repair is about, apart from the card at this address."""
    status = repair.status
    if status.reason == lemons.LEMON:
        return "the machine is a lemon"
    # A fault that comes after the card was set aside gets a record of its own.
    new = [] if remediations.is_set_aside(status) or not repair.purpose.repairs else repair.faults.new
    for fault in (*status.faults, *(response.fault for response in new)):
        if not fault.is_gpu or fault.pci != pci or shared.may_be_shared(fault):
            return f"it has {fault.title}"
    return None


def begin(repair: Repair) -> Isolation | None:
    """The card that a repair takes out in place of its node, if the policy, the cluster and its faults allow that."""
    snapshot, status, work = repair.snapshot, repair.status, repair.record.spec.planned
    node = snapshot.node
    if status.isolation or node is None:
        return status.isolation
    # A cordon that was passed on, or that outlived its Node or its record, may have been for any of the GPUs.
    hold = node.hold if repair.held else None
    in_doubt = status.continues or (
        hold and not hold.in_service and (hold.tried or hold.remediation != repair.record.name)
    )
    needs_node = "it has yet to pass its checks" if in_doubt else None
    own = node.held_gpu
    if own and own.remediation == repair.record.name:
        return Isolation(pci=own.pci, uuid=own.uuid, needs_node=needs_node)
    gpus = ([work.gpu] if work.gpu else []) if work else repair.purpose.gpus
    if len(gpus) != 1 or beyond_card(repair, gpus[0]) or isolation.cannot_isolate(snapshot):
        return None
    if hold and hold.remediation == repair.record.name:
        return None  # It has taken the node already.
    card = isolation.card_at(snapshot, gpus[0])
    return Isolation(pci=card.pci, uuid=card.uuid, needs_node=needs_node) if card else None


def _comes_back(pod: PodFacts, on_card: list[PodFacts]) -> bool:
    """Whether the pod that replaces this one could be in the step's way again, though the card is tainted."""
    # A claim that a pod names outlives that pod, and the scheduler looks at taints only when it allocates one.
    return pod.owner is not None and (pod not in on_card or pod.names_claim)


def step_needs_node(repair: Repair, step: StepKind | None) -> str | None:
    """Why a step, or a Hold, cannot do with the card's taint alone."""
    card = repair.status.isolation
    if card is None:
        return None
    if step and STEPS[step].scope is Scope.NODE:
        return f"{step} takes it down"
    if step and scope.gpus_for(repair, step) != [card.pci]:
        return f"{step} covers other GPUs too"
    on_card = scope.users(repair).on([card.pci])
    for pod in (pod for pod in scope.in_scope(repair, step) if not pod.dies_at):
        if pod.slurm:
            return "only a cordon drains it in Slurm"
        if _comes_back(pod, on_card):
            return f"a taint would not keep {pod.workload} away"
    return None


def widen(repair: Repair, why: str | None) -> tuple[Repair, Wait | None]:
    """Takes the node as well, if there is a reason. Like any cordon, that waits for the budget and for a pause."""
    card = repair.status.isolation
    if why is None or card is None or card.needs_node:
        return repair, None
    if wait := gates.blocking_reason(repair) or (claims.cordon_wait(repair) if repair.purpose.repairs else None):
        return repair, wait
    return repair.replace(isolation=card.replace(needs_node=why, cordoned_at=card.cordoned_at or repair.now)), None


def for_other_faults(repair: Repair) -> Repair:
    """Takes the node for a second bad card, or a fault of no single card."""
    card = repair.status.isolation
    if card is None or repair.status.phase not in HOLDING:
        return repair
    return widen(repair, beyond_card(repair, card.pci))[0]


def queued(repair: Repair) -> Repair | None:
    """The repair as it waits, if it needs the node for other faults and cannot have it yet."""
    card = repair.status.isolation
    wait = widen(repair, beyond_card(repair, card.pci))[1] if card and not repair.release else None
    return repair.waits(wait) if wait else None


def narrow(repair: Repair) -> Repair:
    """Gives back the node, and keeps the card."""
    card = repair.status.isolation
    return repair.replace(isolation=card and card.replace(needs_node=None))


def keeps_pods_away(repair: Repair, step: StepKind | None) -> bool:
    """Whether what the Node shows keeps new pods out of this step's way."""
    node, card = repair.snapshot.node, repair.status.isolation
    if node is None or not repair.held:
        return False
    return node.cordoned or not (card is None or card.needs_node or step_needs_node(repair, step))


def _cordoned_for_now(repair: Repair, card: Isolation) -> str | None:
    status, hold = repair.status, repair.snapshot.node.hold if repair.snapshot.node else None
    if status.checks and status.checks.load_seconds:
        return "the load test needs every GPU"
    if hold and not hold.in_service and gates.node_paused(repair):
        return "it is paused"
    return isolation.doubt(repair.snapshot, card)


def without_cordon(repair: Repair) -> Repair:
    """Notes that the node is no longer cordoned for this card, and for how long it was."""
    card = repair.status.isolation
    if card is None:
        return repair
    seconds = card.cordoned_seconds + (repair.now - (card.cordoned_at or repair.now)).total_seconds()
    return repair.replace(isolation=card.replace(cordoned_for=None, cordoned_at=None, cordoned_seconds=seconds))


def with_cordon(repair: Repair) -> Repair:
    """Notes whether the node of a card that is out is cordoned now, why, and for how long it has been."""
    status, card = repair.status, repair.status.isolation
    if card is None or (repair.snapshot.node is None and not status.phase.closed):
        return repair
    if status.phase is Phase.QUARANTINED and not card.needs_node:
        card = card.replace(needs_node=beyond_card(repair, card.pci))
    why = (card.needs_node or _cordoned_for_now(repair, card)) if status.phase in HOLDING else None
    if why:
        return repair.replace(isolation=card.replace(cordoned_for=why, cordoned_at=card.cordoned_at or repair.now))
    return without_cordon(repair.replace(isolation=card))
