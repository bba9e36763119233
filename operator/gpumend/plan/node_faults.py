"""The faults that the operator works out by itself: from `nodeSignals`, `expect`, rejected pods and network tests.

They are in no GpuHealth. Only a record stores them, and so gives each episode its start and its end.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from gpumend.api.health import Fault
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import NODE_SOURCES, Component, Kind, Phase, Remedy, Severity, Source
from gpumend.api.whole_node import NodeSignal
from gpumend.plan import convictions, expect, rejected_pods, signals
from gpumend.plan.expect import Expectation
from gpumend.plan.signals import Sighting
from gpumend.plan.snapshot import NodeSnapshot

SIGNAL_LAGS_BY = timedelta(hours=1)
"""A signal that goes this soon after a reboot was ended by it. One that stays is about maintenance still to come."""
_SUBJECTS = {expect.GPUS: (Component.GPU, "too-few-gpus"), expect.RDMA_PORTS: (Component.NIC, "too-few-ports")}


def judged_from(snapshot: NodeSnapshot) -> datetime | None:
    """When a Node that has just joined is first compared with `expect`."""
    created = snapshot.node.created if snapshot.node and snapshot.expectations else None
    return created + expect.NEW_NODE_GRACE if created else None


def sightings(snapshot: NodeSnapshot) -> list[tuple[NodeSignal, Sighting]]:
    """The signals that are set on the Node, whether or not they count now."""
    node, spec = snapshot.node, snapshot.policy_spec
    found = ((signal, node and signals.seen(signal, spec, node, snapshot.now)) for signal in spec.node_signals or ())
    return [(signal, sighting) for signal, sighting in found if sighting]


def next_change(snapshot: NodeSnapshot) -> datetime | None:
    """When one of these faults may next begin or end, though nothing changes on the Node."""
    times = [judged_from(snapshot), *(time for _, each in sightings(snapshot) for time in (each.starts, each.ends))]
    times += [each.at + rejected_pods.WITHIN for each in (snapshot.rejections or ())[:1]]
    return min((time for time in times if time and time > snapshot.now), default=None)


def only_cordons(fault: Fault, spec: PolicySpec) -> bool:
    """Whether no pod has to leave while the node waits for this fault to go."""
    signal = signals.signal_of(fault, spec)
    return fault.source in (Source.EXPECT, Source.KUBELET) or (signal is not None and not signals.evicts(signal))


def lasts_until_reboot(fault: Fault) -> bool:
    """Whether it is the fault of a signal with `untilReboot`. No other signal's fault names a boot."""
    return fault.source == Source.NODE_SIGNAL and fault.boot_id is not None


def expected_until(faults: Iterable[Fault], spec: PolicySpec) -> datetime | None:
    """Until when a wait for these faults is as planned: they are all signals, and one has announced its time."""
    ends = []
    for fault in faults:
        if (signal := signals.signal_of(fault, spec)) is None:
            return None
        if (lead := signals.lead_time(signal, spec)) is not None:
            ends.append(fault.first_seen + lead + signals.STALE_AFTER)
    return max(ends, default=None)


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
            starts |= {f.id: f.first_seen for f in status.faults if f.source in NODE_SOURCES and f.last_seen is None}
    return starts


def _outlasts_signal(snapshot: NodeSnapshot, record: GpuRemediation, episodes: list[Fault]) -> bool:
    """Whether a fault that lasts until a reboot still does, now that its signal has gone."""
    release, progress, latest = record.spec.release, record.status.recovery, episodes[-1]
    released = release is not None and release.id != record.status.handled_release
    just_rebooted = latest.boot_id != episodes[0].boot_id and snapshot.now < latest.first_seen + SIGNAL_LAGS_BY
    cleared = progress is not None and progress.clear_since is not None
    return latest.boot_id == snapshot.boot_id and not (released or just_rebooted or cleared)


def _until_reboot(snapshot: NodeSnapshot, signal: NodeSignal, shown: Fault | None) -> Fault | None:
    """The fault of a signal with `untilReboot`. It has an episode for each boot in which the Node shows it."""
    shown = shown and shown.replace(boot_id=snapshot.boot_id)
    for record in (each for each in snapshot.records if not (each.status.phase.closed or each.spec.planned)):
        episodes = [fault for fault in record.status.faults if fault.id == signals.fault_id(signal)]
        if not episodes:
            continue
        if shown:
            return shown if episodes[-1].boot_id == snapshot.boot_id else shown.replace(first_seen=snapshot.now)
        message = f"the Node no longer shows {signal.key}, so the maintenance may have begun"
        return episodes[-1].replace(message=message) if _outlasts_signal(snapshot, record, episodes) else None
    return shown


def _signal_fault(
    snapshot: NodeSnapshot, signal: NodeSignal, under_repair: set[str], starts: dict[str, datetime]
) -> Fault | None:
    node, now, fault_id = snapshot.node, snapshot.now, signals.fault_id(signal)
    found = node and signals.seen(signal, snapshot.policy_spec, node, now, was_set=fault_id in under_repair)
    shown = signals.as_fault(signal, starts.get(fault_id, now), found.message) if found and found.counts(now) else None
    return _until_reboot(snapshot, signal, shown) if signals.lasts_until_reboot(signal) else shown


def listed(snapshot: NodeSnapshot) -> list[Fault]:
    """The faults that the Node and its pods show now."""
    if snapshot.node is None or not (snapshot.rejections or snapshot.records or snapshot.network_verdict):
        return _of_policy(snapshot)
    began = _episode_starts(snapshot).get(rejected_pods.FAULT_ID)
    rejects = rejected_pods.listed(
        snapshot.rejections, snapshot.records, began=began, now=snapshot.now, boot_id=snapshot.boot_id
    )
    convicted = convictions.listed(snapshot.network_verdict, snapshot.records, snapshot.node, snapshot.now)
    return [*_of_policy(snapshot), *filter(None, (rejects, convicted))]


def _of_policy(snapshot: NodeSnapshot) -> list[Fault]:
    node, wanted = snapshot.node, snapshot.policy_spec.node_signals or []
    if node is None or not (wanted or snapshot.expectations):
        return []
    held = (
        record.status for record in snapshot.records if record.status.cordoned_at and not record.status.phase.closed
    )
    under_repair = {fault.id for status in held for fault in status.faults}
    starts = _episode_starts(snapshot)
    found = [_signal_fault(snapshot, signal, under_repair, starts) for signal in wanted]
    short = filter(None, (_expect_fault(snapshot, resource, under_repair) for resource in snapshot.expectations))
    return [*filter(None, found), *(fault.replace(first_seen=starts.get(fault.id, snapshot.now)) for fault in short)]


def with_ends(snapshot: NodeSnapshot, faults: list[Fault]) -> list[Fault]:
    """A closed record's faults, with `lastSeen` on each that the Node no longer shows. Its return is then news."""
    lasting = {fault.id for fault in faults if fault.source in NODE_SOURCES and fault.last_seen is None}
    ended = lasting - {fault.id for fault in listed(snapshot)} if lasting else lasting
    return [fault.replace(last_seen=snapshot.now) if fault.id in ended else fault for fault in faults]
