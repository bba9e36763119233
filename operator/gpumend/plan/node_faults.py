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


def judged_from(snapshot: NodeSnapshot) -> datetime | None:
    """When a Node that has just joined is first compared with `expect`."""
    created = snapshot.node.created if snapshot.node and snapshot.expectations else None
    return created + expect.NEW_NODE_GRACE if created else None


def _counts_as_short(snapshot: NodeSnapshot, found: Expectation, *, held: bool) -> bool:
    if held:
        # Only a full count frees a held node, or a pool in which no node bears the policy out.
        policy_is_wrong = found.pool.falls_short and not found.pool.meet
        return (found.short or found.counted is None) and not policy_is_wrong
    start = judged_from(snapshot)
    return found.short and not found.pool.in_doubt and not (start and snapshot.now < start)


def _expect_fault(snapshot: NodeSnapshot, resource: str, under_repair: set[str]) -> Fault | None:
    found, fault_id = snapshot.expectations[resource], f"expect/{resource}"
    if not _counts_as_short(snapshot, found, held=fault_id in under_repair):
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
        first_seen=snapshot.now,
        message=f"the node has {count} {expect.NOUNS[resource]}, and the policy expects {found.expected}",
    )


def _episode_starts(snapshot: NodeSnapshot) -> dict[str, datetime]:
    """When each recorded episode that has not ended began, by fault id."""
    starts: dict[str, datetime] = {}
    for status in (record.status for record in snapshot.records):
        if not status.phase.closed or status.answered or status.phase is Phase.OBSERVED:
            starts |= {f.id: f.first_seen for f in status.faults if f.source in SOURCES and f.last_seen is None}
    return starts


def listed(snapshot: NodeSnapshot) -> list[Fault]:
    """The faults that the Node shows now."""
    node, wanted = snapshot.node, snapshot.policy_spec.node_signals or []
    if node is None or not (wanted or snapshot.expectations):
        return []
    held = (
        record.status for record in snapshot.records if record.status.cordoned_at and not record.status.phase.closed
    )
    under_repair = {fault.id for status in held for fault in status.faults}
    found = [signals.fault_of(signal, node, snapshot.now, under_repair) for signal in wanted]
    found += [_expect_fault(snapshot, resource, under_repair) for resource in snapshot.expectations]
    starts = _episode_starts(snapshot)
    return [fault.replace(first_seen=starts.get(fault.id, snapshot.now)) for fault in found if fault]


def with_ends(snapshot: NodeSnapshot, faults: list[Fault]) -> list[Fault]:
    """A closed record's faults, with `lastSeen` on each that the Node no longer shows. Its return is then news."""
    lasting = {fault.id for fault in faults if fault.source in SOURCES and fault.last_seen is None}
    ended = lasting - {fault.id for fault in listed(snapshot)} if lasting else lasting
    return [fault.replace(last_seen=snapshot.now) if fault.id in ended else fault for fault in faults]
