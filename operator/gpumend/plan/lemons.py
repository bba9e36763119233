"""Lemons: the machines and cards that keep failing, though each repair works.

A machine is known by its GPUs' UUIDs, since a cloud gives it a new node name and the old name to another machine.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.health import Fault, Gpu
from gpumend.api.incident import GpuJobIncident, IncidentReason, SuspectEvidence
from gpumend.api.maintenance import PlannedStep
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.api.vocabulary import NODE_SOURCES, Kind, Source
from gpumend.plan import remediations, shared

PERIOD = timedelta(days=28)
LEAST_EPISODES = 3
LEAST_HUNG_JOBS = 2
LEMON = "Lemon"
"""The reason for a quarantine under `limits.hardwareEpisodes`."""
_WORKLOADS_KINDS = (Kind.APPLICATION_ERROR, Kind.STUCK_UTILIZATION, Kind.STALLED_UTILIZATION)
# The device plugin also withdraws a GPU for a tenant's Xid.
_NOT_FROM_HARDWARE = (Source.DRILL, Source.DEVICE_PLUGIN, *NODE_SOURCES)

Slots = Mapping[str, str | None]
"""The UUID of the card at each PCI address, where it is known."""


def slots_of(gpus: Iterable[Gpu]) -> Slots:
    return {gpu.pci: gpu.uuid for gpu in gpus}


def _uuids(slots: Slots) -> tuple[str, ...]:
    return tuple(filter(None, slots.values()))


def blames_hardware(fault: Fault, status: RemediationStatus) -> bool:
    """Whether a recorded fault counts against the part that showed it."""
    is_shared = shared.is_put_down_to(fault, status.shared_incidents or ())
    only_checked = not (status.cordoned_at or status.plan or status.steps)
    is_shared = is_shared or (fault.xid == shared.ECHO_XID and only_checked)
    return not (is_shared or fault.kind in _WORKLOADS_KINDS or fault.source in _NOT_FROM_HARDWARE)


@dataclass(frozen=True, slots=True)
class HardwareFailure:
    key: tuple[str, datetime]
    """The same in every record that answers this fault."""
    label: str
    began: datetime
    card: str | None
    """The card's UUID. None if the fault is of another part, or of all GPUs."""


def _failed_test(record: GpuRemediation) -> tuple[HardwareFailure, ...]:
    """A load test that ended in a quarantine with no fault. One that raises a fault is counted by that fault."""
    work, failed_at = record.spec.planned, record.status.failed_at
    if work and work.step is PlannedStep.TEST and failed_at and not remediations.planned_work(record):
        return (HardwareFailure((record.name, failed_at), "failed load test", failed_at, None),)
    return ()


@dataclass(frozen=True, slots=True)
class MachineRecord:
    """What one GpuRemediation says about its machine."""

    record: str
    node: str
    machine: tuple[str, ...]
    """The UUIDs of the GPUs that it had then."""
    failures: tuple[HardwareFailure, ...]
    replaced_at: datetime | None
    """When it was released with `--replaced`."""

    @classmethod
    def of(cls, record: GpuRemediation, slots: Slots | None = None) -> "MachineRecord | None":
        """None if the record says nothing. `slots` stands in for a baseline that was not parsed."""
        status, release = record.status, record.spec.release
        if slots is None:
            slots = slots_of(status.baseline.gpus if status.baseline else ())
        failures = tuple(
            HardwareFailure(
                f.key, f.label, remediations.recorded_start(status, f), slots.get(f.pci or "") if f.is_gpu else None
            )
            for f in status.faults
            if blames_hardware(f, status)
        )
        failures = failures or _failed_test(record)
        replaced_at = status.finished_at if release and release.replaced and status.answered else None
        if not (failures or replaced_at):
            return None
        return cls(record.name, record.spec.node_name, _uuids(slots), failures, replaced_at)

    def is_of(self, node: str, uuids: Sequence[str]) -> bool:
        """Whether it is of this machine. One card that has moved does not bring its old machine's past along."""
        if not (self.machine and uuids):
            return self.node == node
        return 2 * len(set(self.machine).intersection(uuids)) >= len(self.machine)


@dataclass(frozen=True, slots=True)
class Hang:
    """A hang of a job, with one node as its suspect."""

    node: str
    job: str
    """As namespace/Kind/name, so that a job that is submitted again is no other job."""
    gpus: tuple[str, ...]
    """The suspects' PCI addresses, where they are known."""
    began: datetime
    recorded_at: datetime | None

    @classmethod
    def of(cls, incident: GpuJobIncident) -> "Hang | None":
        """None unless the best evidence points to one node, and does not clear it. Hardware faults count apart."""
        status, meta, workload = incident.status, incident.metadata, incident.spec.workload
        began = status.hung_since or status.started_at or meta.creation_timestamp
        if not (began and status.suspects and (status.hung_since or status.reason == IncidentReason.HUNG)):
            return None
        best = [suspect for suspect in status.suspects if suspect.evidence == status.suspects[0].evidence]
        if any(suspect.node_cleared for suspect in best):
            return None
        if best[0].evidence == SuspectEvidence.HARDWARE_FAULT or len({suspect.node for suspect in best}) > 1:
            return None
        gpus = tuple(suspect.gpu for suspect in best if suspect.gpu)
        job = f"{meta.namespace}/{workload.kind}/{workload.name}"
        return cls(best[0].node, job, gpus, began, meta.creation_timestamp)


def hangs_by_node(incidents: Iterable[GpuJobIncident]) -> Mapping[str, list[Hang]]:
    found = defaultdict(list)
    for hang in filter(None, map(Hang.of, incidents)):
        found[hang.node].append(hang)
    return found


@dataclass(frozen=True)
class Tally:
    """What counts against a machine, or against one of its cards."""

    episodes: list[list[HardwareFailure]]
    hung_jobs: list[str]
    pci: str | None = None
    """None for the machine."""
    uuid: str | None = None

    @property
    def keeps_failing(self) -> bool:
        return len(self.episodes) >= LEAST_EPISODES

    @property
    def hangs_jobs(self) -> bool:
        return len(self.hung_jobs) >= LEAST_HUNG_JOBS


def _episodes(of_records: Iterable[list[HardwareFailure]]) -> list[list[HardwareFailure]]:
    """Joins the records that answer the same fault, as a repair does after Observe."""
    episodes: list[list[HardwareFailure]] = []
    for failures in filter(None, of_records):
        keys = {failure.key for failure in failures}
        same = [episode for episode in episodes if any(failure.key in keys for failure in episode)]
        episodes = [episode for episode in episodes if episode not in same]
        episodes.append([failure for episode in (*same, failures) for failure in episode])
    return episodes


@dataclass(frozen=True)
class KnownMachine:
    node: str
    slots: Slots
    registered: datetime | None = None
    """When its Node was created. An incident names only the node, so an earlier one may be another machine's."""

    def _has(self, card: str | None) -> bool:
        """False only for a card that is known to have been taken out."""
        uuids = self.slots.values()
        return card is None or card in uuids or None in uuids or not uuids

    def tallies(self, entries: Iterable[MachineRecord], hangs: Iterable[Hang], now: datetime) -> Iterator[Tally]:
        """First the machine's tally, then its cards'. A card keeps the episodes that it had in another machine."""
        uuids, start = _uuids(self.slots), now - PERIOD
        own, foreign = list[MachineRecord](), list[MachineRecord]()
        for entry in entries:
            (own if entry.is_of(self.node, uuids) else foreign).append(entry)
        since = max([start, *(entry.replaced_at for entry in own if entry.replaced_at)])
        here = [[f for f in entry.failures if f.began > since and self._has(f.card)] for entry in own]
        elsewhere = [[f for f in entry.failures if f.began > start] for entry in foreign]
        suspected = [
            hang
            for hang in hangs
            if hang.began > since and not (self.registered and hang.recorded_at and hang.recorded_at < self.registered)
        ]
        yield Tally(_episodes(here), sorted({hang.job for hang in suspected}))
        blamed = {failure.card for failures in (*here, *elsewhere) for failure in failures}
        for pci, uuid in self.slots.items():
            if uuid not in blamed and not suspected:
                continue
            of_card = ([f for f in failures if uuid and f.card == uuid] for failures in (*here, *elsewhere))
            yield Tally(_episodes(of_card), sorted({hang.job for hang in suspected if pci in hang.gpus}), pci, uuid)


class HardwareHistory:
    """The entries of all records, indexed so that a machine looks only at its own."""

    def __init__(self) -> None:
        self._by_record: dict[str, MachineRecord] = {}
        self._by_key: dict[str, list[MachineRecord]] = {}
        """By node name and by UUID."""

    def put(self, record: str, entry: MachineRecord | None) -> None:
        """Replaces a record's entry."""
        if earlier := self._by_record.pop(record, None):
            for key in {earlier.node, *earlier.machine}:
                self._by_key[key].remove(earlier)
                if not self._by_key[key]:
                    del self._by_key[key]
        if entry:
            self._by_record[record] = entry
            for key in {entry.node, *entry.machine}:
                self._by_key.setdefault(key, []).append(entry)

    def of(self, node: str, slots: Slots) -> list[MachineRecord]:
        """The entries with this node's name or with one of these cards."""
        found = (entry for key in (node, *slots.values()) if key for entry in self._by_key.get(key, ()))
        return list({entry.record: entry for entry in found}.values())

    def lemons(self, machine: KnownMachine, hangs: Sequence[Hang], now: datetime) -> list[Tally]:
        """The tallies of the machine and of its cards that make a lemon."""
        entries = self.of(machine.node, machine.slots)
        if len(entries) < LEAST_EPISODES and len(hangs) < LEAST_HUNG_JOBS:
            return []
        return [tally for tally in machine.tallies(entries, hangs, now) if tally.keeps_failing or tally.hangs_jobs]


def episodes_with(
    record: GpuRemediation, machine: KnownMachine, history: Iterable[MachineRecord], now: datetime
) -> int:
    """How many hardware episodes a machine has had, if this record is one of them. Or else 0."""
    own = MachineRecord.of(record)
    if not (own and own.failures):
        return 0
    others = (entry for entry in history if entry.record != own.record)
    return len(next(machine.tallies([*others, own], (), now)).episodes)
