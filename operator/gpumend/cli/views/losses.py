"""When GPUs were of no use and why, read from repairs and incidents, and the sum in which no GPU counts twice."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from gpumend.api.health import Fault
from gpumend.api.incident import GpuJobIncident
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.api.vocabulary import Kind, Phase, Severity, Source
from gpumend.cli.views.period import Period
from gpumend.plan import remediations
from gpumend.plan.job.status import wasted_since


class Cause(StrEnum):
    """An hour that has several causes goes to the first."""

    QUARANTINE = "Quarantine"
    REPAIR = "Repair"
    PLANNED = "PlannedWork"
    HUNG = "HungJob"
    IDLE = "IdleJob"
    FAULTY = "FaultyInService"


TITLES = {
    Cause.QUARANTINE: "Quarantines",
    Cause.REPAIR: "Repairs",
    Cause.PLANNED: "Planned work",
    Cause.HUNG: "Hung jobs",
    Cause.IDLE: "Idle jobs",
    Cause.FAULTY: "Faulty GPUs in service",
}
_ORDER = {cause: index for index, cause in enumerate(Cause)}


class Loss(NamedTuple):
    """Some GPUs of one node, for a time."""

    start: datetime
    end: datetime
    cause: Cause
    gpus: int | None = None
    """None for all of them."""
    cards: frozenset[str] = frozenset()
    """The addresses of those among them that are known."""


def quarantined_at(status: RemediationStatus) -> datetime | None:
    """When the quarantine began, also if it has ended since."""
    if remediations.was_quarantined(status):
        return status.steps[-1].started_at
    return status.finished_at if status.phase is Phase.QUARANTINED else None


def of_hold(record: GpuRemediation, now: datetime) -> Iterator[Loss]:
    """The time for which a record kept its node, or one card, out of service."""
    status, work = record.status, record.spec.planned
    quarantine = quarantined_at(status)
    # A new node is held by its start-up taint, and not by a cordon.
    start = status.cordoned_at or (status.started_at if work and work.cause == "NewNode" else quarantine)
    if start is None:
        return
    end = (status.finished_at if status.phase.closed else None) or now
    before = Cause.PLANNED if work or remediations.is_drill(status) else Cause.REPAIR
    held = [Loss(start, end, before)]
    if card := status.isolation:
        # Only the length of the node's earlier cordons is stored, so they are dated at the start.
        earlier = Loss(start, min(end, start + timedelta(seconds=card.cordoned_seconds)), before)
        held = [Loss(start, end, before, 1, frozenset([card.pci])), earlier, Loss(card.cordoned_at or end, end, before)]
    for loss in held:
        yield loss._replace(end=min(loss.end, quarantine)) if quarantine else loss
        if quarantine:
            yield loss._replace(start=max(loss.start, quarantine), cause=Cause.QUARANTINE)


def costly_faults(status: RemediationStatus) -> list[Fault]:
    """The recorded faults that make a GPU useless. One that looks stuck counts once its workload's time is up."""
    overdue = bool(status.cordoned_at) or status.phase is Phase.OBSERVED
    return [
        fault
        for fault in status.faults
        if fault.severity is Severity.CRITICAL and fault.is_gpu and fault.source != Source.DRILL
        if overdue or fault.kind != Kind.STUCK_UTILIZATION
    ]


def of_faults(status: RemediationStatus, listed: Collection[tuple[str, datetime]], now: datetime) -> Iterator[Loss]:
    """The time for which a record's faulty GPUs were in service. `listed` are the keys of the node's faults now."""
    for fault in costly_faults(status):
        if status.cordoned_at:
            end: datetime | None = status.cordoned_at
        elif status.phase is Phase.OBSERVED:
            ended = status.aftermath.ended_at if status.aftermath else None
            end = now if fault.key in listed else ended or status.finished_at  # It lasted at least so long.
        else:
            end = now if not status.phase.closed else status.finished_at if status.reason == "FaultGone" else None
        if end:
            cause = Cause.HUNG if fault.kind == Kind.STUCK_UTILIZATION else Cause.FAULTY
            cards = frozenset([fault.pci] if fault.pci else [])
            yield Loss(remediations.recorded_start(status, fault), end, cause, len(cards) or None, cards)


def of_jobs(incidents: Iterable[GpuJobIncident], now: datetime) -> Iterator[tuple[GpuJobIncident, Loss]]:
    """Each hang and idle spell, with all of the job's GPUs. One that an earlier incident told of in part is cut."""
    by_job = defaultdict(list)
    for incident in incidents:
        if since := wasted_since(incident.status):
            job = incident.status.job_key or incident.name
            by_job[incident.metadata.namespace, job].append((since, incident))
    for found in by_job.values():
        ends: dict[str | None, datetime] = {}
        for since, incident in sorted(found, key=lambda pair: pair[1].status.started_at or pair[0]):
            status = incident.status
            earlier = [ends.get(key, since) for key in (None, status.pod_uid)] if status.pod_uid else [*ends.values()]
            end = status.finished_at or now
            start, ends[status.pod_uid] = min(end, max([since, *earlier])), end
            yield incident, Loss(start, end, Cause.HUNG if status.hung_since else Cause.IDLE, status.members.gpus)


def _shares(active: Collection[Loss], gpus: int) -> Iterator[tuple[Cause, int]]:
    left, taken = gpus, set[str]()
    for loss in sorted(active, key=lambda loss: _ORDER[loss.cause]) if len(active) > 1 else active:
        count = left if loss.gpus is None else min(left, max(0, loss.gpus - len(loss.cards & taken)))
        left -= count
        taken |= loss.cards
        if count:
            yield loss.cause, count


def counted_once(losses: Sequence[Loss], gpus: int, period: Period) -> Iterator[tuple[datetime, datetime, Cause, int]]:
    """The start, end, cause and GPU count of each stretch that a node with this many GPUs lost in the period."""
    edges = []
    for index, loss in enumerate(losses):
        start, end = max(loss.start, period.since), min(loss.end, period.until)
        if start < end:
            edges += [(start, index), (end, index)]
    active, last = dict[int, Loss](), period.since
    for time, index in sorted(edges):
        if active and time > last:
            for cause, count in _shares(active.values(), gpus):
                yield last, time, cause, count
        if active.pop(index, None) is None:
            active[index] = losses[index]
        last = time


def held_hours(record: GpuRemediation, causes: Collection[Cause], period: Period, now: datetime) -> float:
    """The GPU-hours for which one record held GPUs for these causes."""
    baseline = record.status.baseline
    stretches = counted_once(list(of_hold(record, now)), len(baseline.gpus) if baseline else 0, period)
    return sum((end - start).total_seconds() * gpus for start, end, cause, gpus in stretches if cause in causes) / 3600
