"""The faults that the operator works out from the Node and the policy: those of `nodeSignals` and `expect`.

They are in no GpuHealth. Only a record stores them, and so gives each episode its start and its end.
"""

from datetime import datetime

from gpumend.api.health import Fault
from gpumend.api.vocabulary import Component, Kind, Phase, Remedy, Severity, Source
from gpumend.plan import expect, signals
from gpumend.plan.expect import Expectation
from gpumend.plan.snapshot import NodeSnapshot

SOURCES = (Source.NODE_SIGNAL, Source.EXPECT)
_SUBJECTS = {expect.GPUS: (Component.GPU, "too-few-gpus"), expect.RDMA_PORTS: (Component.NIC, "too-few-ports")}


def judged_from(view: NodeSnapshot) -> datetime | None:
    """When a Node that has just joined is first compared with `expect`."""
    created = view.node.created if view.node and view.expectations else None
    return created + expect.NEW_NODE_GRACE if created else None


def _counts_as_short(view: NodeSnapshot, found: Expectation, *, held: bool) -> bool:
    if held:
        # Only a full count frees a held node, or a pool in which no node bears the policy out.
        policy_is_wrong = found.pool.falls_short and not found.pool.meet
        return (found.short or found.counted is None) and not policy_is_wrong
    start = judged_from(view)
    return found.short and not found.pool.in_doubt and not (start and view.now < start)


def _expect_fault(view: NodeSnapshot, resource: str, under_repair: set[str]) -> Fault | None:
    found, fault_id = view.expectations[resource], f"expect/{resource}"
    if not _counts_as_short(view, found, held=fault_id in under_repair):
        return None
    component, code = _SUBJECTS[resource]
    count = "an unknown number of" if found.counted is None else found.counted
    return Fault(
        id=fault_id,
        kind=Kind.OTHER,
        component=component,
        code=code,
        severity=Severity.DEGRADED,
        remedy=Remedy.WAIT_FOR_RECOVERY,
        source=Source.EXPECT,
        first_seen=view.now,
        message=f"the node has {count} {expect.NOUNS[resource]}, and the policy expects {found.expected}",
    )


def _episode_starts(view: NodeSnapshot) -> dict[str, datetime]:
    """When each recorded episode that has not ended began, by fault id."""
    starts: dict[str, datetime] = {}
    for status in (record.status for record in view.records):
        if not status.phase.closed or status.answered or status.phase is Phase.OBSERVED:
            starts |= {f.id: f.first_seen for f in status.faults if f.source in SOURCES and f.last_seen is None}
    return starts


def listed(view: NodeSnapshot) -> list[Fault]:
    """The faults that the Node shows now."""
    node, wanted = view.node, view.policy_spec.node_signals or []
    if node is None or not (wanted or view.expectations):
        return []
    held = (record.status for record in view.records if record.status.cordoned_at and not record.status.phase.closed)
    under_repair = {fault.id for status in held for fault in status.faults}
    found = [signals.fault_of(signal, node, view.now, under_repair) for signal in wanted]
    found += [_expect_fault(view, resource, under_repair) for resource in view.expectations]
    starts = _episode_starts(view)
    return [fault.replace(first_seen=starts.get(fault.id, view.now)) for fault in found if fault]


def with_ends(view: NodeSnapshot, faults: list[Fault]) -> list[Fault]:
    """A closed record's faults, with `lastSeen` on each that the Node no longer shows. Its return is then news."""
    lasting = {fault.id for fault in faults if fault.source in SOURCES and fault.last_seen is None}
    ended = lasting - {fault.id for fault in listed(view)} if lasting else lasting
    return [fault.replace(last_seen=view.now) if fault.id in ended else fault for fault in faults]
