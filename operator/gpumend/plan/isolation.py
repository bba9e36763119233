"""One GPU out of service on a node that stays in it: which card that is, and whether its device taints can be trusted.

A GPU that only waits for a person is *set aside*. Other work on the node goes on as if the node did not have it.
"""

from datetime import datetime, timedelta

from gpumend.api import dra
from gpumend.api.dra import Device
from gpumend.api.health import Fault, Gpu
from gpumend.api.hold import Card, HeldGpu
from gpumend.api.nodes import is_gpu_resource
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.plan import precedence, remediations
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.transitions import HOLDING

SCHEDULER_LAG = timedelta(seconds=2)
"""The scheduler watches rules and Nodes apart, so a cordon outlasts the new rule that replaces it by this much."""

# Which card


def _reported(snapshot: NodeSnapshot) -> list[Gpu]:
    return snapshot.health.status.gpus if snapshot.health else []


def is_card(found: Device | Gpu, card: Card) -> bool:
    """A card is known by its UUID, since its name and even its address can pass to another."""
    return found.uuid == card.uuid if found.uuid and card.uuid else found.pci == card.pci


def card_at(snapshot: NodeSnapshot, pci: str) -> Card | None:
    """The card at this address, if the agent or the DRA driver knows of one."""
    there: list[Device | Gpu] = [*_reported(snapshot), *snapshot.dra.devices]
    uuids = [each.uuid for each in there if each.pci == pci]
    return Card(pci=pci, uuid=next(filter(None, uuids), None)) if uuids else None


def address_of(snapshot: NodeSnapshot, card: Card) -> str | None:
    """Where the card is now. None if it has been taken out of the machine."""
    if reported := _reported(snapshot):
        return next((gpu.pci for gpu in reported if is_card(gpu, card)), None)
    return card.pci


def addresses_by_device(snapshot: NodeSnapshot) -> dict[str, str]:
    """The PCI address behind each name that a claim can be given."""
    gpus = _reported(snapshot)
    by_uuid = {gpu.uuid: gpu.pci for gpu in gpus if gpu.uuid}
    # The kubelet deletes the slices of a driver that is stopped for a reset.
    by_minor = {f"gpu-{gpu.minor}": gpu.pci for gpu in gpus if gpu.minor is not None}
    published = ((each.name, by_uuid.get(each.uuid or "", each.pci)) for each in snapshot.dra.devices)
    return by_minor | {name: pci for name, pci in published if pci}


def gpu_count(snapshot: NodeSnapshot) -> int:
    return max(len(_reported(snapshot)), len({device.card for device in snapshot.dra.devices}), 1)


def held_by(name: str, status: RemediationStatus) -> HeldGpu | None:
    """The card that the record of this name has out with this status."""
    if status.isolation is None or status.phase not in HOLDING:
        return None
    card, quarantined = status.isolation, remediations.was_quarantined(status)
    return HeldGpu(remediation=name, pci=card.pci, uuid=card.uuid, quarantined=quarantined)


def held_gpu(snapshot: NodeSnapshot) -> HeldGpu | None:
    """The card that is out, by a record or else by the Node. Either is enough, so that losing the other frees none."""
    if snapshot.node is None:
        return None
    recorded = (held_by(record.name, record.status) for record in snapshot.records if record.status.isolation)
    return next(filter(None, recorded), None) or snapshot.node.held_gpu


def set_aside_record(snapshot: NodeSnapshot) -> GpuRemediation | None:
    return next((record for record in snapshot.records if remediations.is_set_aside(record.status)), None)


def set_aside(snapshot: NodeSnapshot) -> HeldGpu | None:
    """The card that other work on the node leaves alone. That ends when its release has its turn."""
    node = snapshot.node
    if node is None:
        return None
    if record := set_aside_record(snapshot):
        released = remediations.is_being_released(record) and precedence.in_order(snapshot.records, node)[0] is record
        return None if released else held_by(record.name, record.status)
    held = node.held_gpu
    if held is None or (node.hold and node.hold.remediation == held.remediation):
        return None
    # Its record was deleted, and is made again when the node has no other.
    return None if any(record.name == held.remediation for record in snapshot.records) else held


def set_aside_address(snapshot: NodeSnapshot) -> str | None:
    card = set_aside(snapshot)
    return address_of(snapshot, card) if card else None


def without_set_aside(faults: list[Fault], snapshot: NodeSnapshot) -> list[Fault]:
    pci = set_aside_address(snapshot) if faults else None
    return [fault for fault in faults if not (fault.is_gpu and fault.pci == pci)] if pci else faults


def gpus_in_service(snapshot: NodeSnapshot) -> list[str]:
    """The addresses of all GPUs but the one that is set aside. Empty, which means all, if none is."""
    pci = set_aside_address(snapshot)
    return [gpu.pci for gpu in _reported(snapshot) if gpu.pci != pci] if pci else []


def devices_in_service(snapshot: NodeSnapshot) -> list[Device]:
    card = set_aside(snapshot) if snapshot.dra.devices else None
    return [device for device in snapshot.dra.devices if not (card and is_card(device, card))]


# Whether a taint will do


def _cannot_taint(snapshot: NodeSnapshot) -> str | None:
    capacity = snapshot.node.capacity if snapshot.node else {}
    if any(count and is_gpu_resource(name) for name, count in capacity.items()):
        return "a device plugin serves its GPUs, and cannot be told to leave one out"
    if len(snapshot.name) > dra.LONGEST_NODE_NAME:
        return f"its name is longer than {dra.LONGEST_NODE_NAME} characters"
    return snapshot.dra.no_rules


def cannot_isolate(snapshot: NodeSnapshot) -> str | None:
    """Why the whole node would be held for one card."""
    if snapshot.policy_spec.isolation != "GPU":
        return "its policy does not say `isolation: GPU`"
    if why := _cannot_taint(snapshot):
        return why
    if not snapshot.dra.devices:
        return f"no ResourceSlice of {dra.DRIVER} has its GPUs"
    other = set_aside(snapshot)
    return f"GPU {other.pci} is out already" if other else None


def wanted_rules(snapshot: NodeSnapshot) -> set[str]:
    """The devices that must have a rule."""
    card, found = held_gpu(snapshot), snapshot.dra
    if card is None:
        return set()
    if published := {device.name for device in found.devices if is_card(device, card)}:
        return published
    # A card that is not published may come back under its name, unless another has been given that.
    return {rule.device for rule in found.rules} - {device.name for device in found.devices}


def missing_rules(snapshot: NodeSnapshot) -> list[str]:
    """The devices that lack their rule."""
    return sorted(wanted_rules(snapshot) - {rule.device for rule in snapshot.dra.rules if rule.intact})


def _names_in_doubt(snapshot: NodeSnapshot, card: Card) -> str | None:
    """Why a rule may name another card by now. The driver names a GPU after its minor, which a reboot can change."""
    status, found = snapshot.health.status if snapshot.health else None, snapshot.dra
    numbered = [gpu for gpu in _reported(snapshot) if gpu.minor is not None]
    if snapshot.node and not snapshot.node.ready:
        return "it is not Ready, and a reboot can renumber its GPUs"
    starting = status and status.driver and status.driver.state != "Ready" and not numbered
    if status and status.agent and (status.boot_id != snapshot.boot_id or starting):
        return "its agent has not seen how the GPUs are numbered in this boot"
    minors = {gpu.uuid: gpu.minor for gpu in numbered if gpu.uuid}
    named = ((dra.minor_of(each.name), minors[each.uuid]) for each in found.devices if each.uuid in minors)
    if not found.complete or any(by_name not in (None, minor) for by_name, minor in named):
        return "its ResourceSlices are out of date"
    own = {gpu.minor for gpu in numbered if is_card(gpu, card)}
    if not (found.devices or any(dra.minor_of(rule.device) in own for rule in found.rules)):
        return "it has no ResourceSlices"
    return None


def scheduler_knows_at(snapshot: NodeSnapshot) -> datetime | None:
    """When the scheduler will have seen the node's newest rule. None if it has."""
    at = max((rule.created + SCHEDULER_LAG for rule in snapshot.dra.rules), default=None)
    return at if at and at > snapshot.now else None


def doubt(snapshot: NodeSnapshot, card: Card) -> str | None:
    """Why rules alone may not keep new claims off this card, so that its node has to be cordoned for now."""
    if why := _cannot_taint(snapshot) or _names_in_doubt(snapshot, card):
        return why
    if snapshot.refused and missing_rules(snapshot):
        return "a DeviceTaintRule is refused"
    hold = snapshot.node.hold if snapshot.node else None
    if hold and not hold.in_service and (missing_rules(snapshot) or scheduler_knows_at(snapshot)):
        return "the scheduler may not have seen its DeviceTaintRule yet"
    return None
