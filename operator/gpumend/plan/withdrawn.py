"""Tells when the device plugin has withdrawn a GPU: fewer are allocatable than the node has.

NVIDIA's plugin withdraws a GPU after most Xids, harmless ones included, and offers it again only when it restarts.
Its DRA driver does the same with a taint.
"""

from datetime import datetime

from gpumend.api import dra
from gpumend.api.base import span
from gpumend.api.health import WITHDRAWN, Fault
from gpumend.api.nodes import NodeFacts, is_gpu_resource
from gpumend.api.policy import Timers
from gpumend.api.verdict import NO_FAULT, faults_of_boot
from gpumend.api.vocabulary import Kind, Phase, Remedy, Severity, Source
from gpumend.plan import isolation, other_controllers
from gpumend.plan.snapshot import NodeSnapshot

NONE_ALLOCATABLE = "NoGpuAllocatable"
"""The verdict's reason while the plugin offers no GPU at all, and may only be starting."""
_XIDS_THE_PLUGIN_IGNORES = frozenset({13, 31, 43, 45, 68, 109})


def counts_gpus(resource: str) -> bool:
    return resource == dra.DRIVER or is_gpu_resource(resource)


def resources(snapshot: NodeSnapshot) -> tuple[dict[str, int], dict[str, int]]:
    """The Node's capacity, and what of it is allocatable. The cards that DRA serves count under their driver's name."""
    capacity, allocatable = (snapshot.node.capacity, snapshot.node.allocatable) if snapshot.node else ({}, {})
    if not (devices := isolation.devices_in_service(snapshot)):
        return capacity, allocatable
    cards, tainted = {each.card for each in devices}, {each.card for each in devices if each.withdrawn}
    return capacity | {dra.DRIVER: len(cards)}, allocatable | {dra.DRIVER: len(cards - tainted)}


def short_resources(snapshot: NodeSnapshot) -> list[str]:
    """The GPU resources of which fewer are allocatable than the node has."""
    capacity, allocatable = resources(snapshot)
    gpus = list(filter(counts_gpus, capacity))
    offered = [name for name in gpus if allocatable.get(name)]
    # After a change of the MIG layout, a resource that the plugin no longer serves stays in the capacity for a while.
    return [name for name in offered or gpus if allocatable.get(name, 0) < capacity[name]]


def shortfall(snapshot: NodeSnapshot) -> str | None:
    """How many GPUs are allocatable, if that is too few and nothing else explains it."""
    node = snapshot.node
    if node is None or not node.ready or node.hold or not (short := short_resources(snapshot)):
        return None
    driver = snapshot.health.status.driver if snapshot.health else None
    if other_controllers.driver_work(node) or (driver and driver.state != "Ready"):
        return None
    capacity, allocatable = resources(snapshot)
    return ", ".join(f"{allocatable.get(name, 0)} of {capacity[name]} {name} are allocatable" for name in short)


def suspect_gpus(snapshot: NodeSnapshot) -> list[str]:
    """The GPUs with an Xid that makes the plugin withdraw them."""
    faults = faults_of_boot(snapshot.health.status, snapshot.boot_id) if snapshot.health else []
    return sorted({f.pci for f in faults if f.pci and f.xid is not None and f.xid not in _XIDS_THE_PLUGIN_IGNORES})


def plugin_overdue_at(snapshot: NodeSnapshot) -> datetime | None:
    """When a plugin that offers no GPU has had its time to start."""
    node = snapshot.node
    if not (node and node.condition and node.condition[1] == NONE_ALLOCATABLE and node.condition_since):
        return None
    timers = snapshot.policy.spec.timers if snapshot.policy else Timers()
    return node.condition_since + span(timers.monitors)


def _recorded_episode(snapshot: NodeSnapshot, node: NodeFacts) -> Fault | None:
    """The fault as an earlier decision recorded it, unless the GPUs have been back since."""
    episodes = [(f, r.status) for r in snapshot.records for f in r.status.faults if f.source == Source.DEVICE_PLUGIN]
    if not episodes:
        return None
    fault, status = max(episodes, key=lambda episode: episode[0].first_seen)
    if fault.boot_id != snapshot.boot_id:
        return None
    if not status.phase.closed:
        return fault
    back_since = node.condition is None or node.condition[1] == NO_FAULT
    return fault if (status.phase is Phase.OBSERVED or status.answered) and not back_since else None


def withdrawn_fault(snapshot: NodeSnapshot) -> Fault | None:
    """The fault for GPUs that are not allocatable. It is worked out from the Node, and stored only in a record."""
    node, message = snapshot.node, shortfall(snapshot)
    if node is None or message is None:
        return None
    if recorded := _recorded_episode(snapshot, node):
        return recorded
    some_offered = any(count for name, count in node.allocatable.items() if is_gpu_resource(name))
    some_offered |= bool(snapshot.dra.devices)
    reported = node.condition is not None and node.condition[1] == WITHDRAWN
    overdue_at = plugin_overdue_at(snapshot)
    if not (some_offered or reported or suspect_gpus(snapshot) or (overdue_at and overdue_at <= snapshot.now)):
        return None
    return Fault(
        id="node/Other/Withdrawn",
        kind=Kind.OTHER,
        severity=Severity.DEGRADED,
        remedy=Remedy.NONE,
        source=Source.DEVICE_PLUGIN,
        boot_id=snapshot.boot_id,
        first_seen=snapshot.now,
        message=message,
    )
