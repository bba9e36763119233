"""The headline of `report`: the GPU-hours that the fleet had, and those that it lost, by cause, pool, node and day."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from typing import Any

from gpumend.api.base import Model, Time
from gpumend.api.vocabulary import Phase
from gpumend.cli.nodes import exists, newest_records, reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views import losses
from gpumend.cli.views.losses import TITLES, Cause, Loss
from gpumend.cli.views.period import Period, retention
from gpumend.cli.views.quarantines import Quarantine
from gpumend.cli.views.screen import FAINT, clock
from gpumend.cli.views.sheet import Sheet, hours, percent
from gpumend.observe.text import counted
from gpumend.plan import queries
from gpumend.plan.snapshot import NodeSnapshot

NO_POOL, NOT_RECORDED = "(none)", "(unknown)"
METHOD = (
    "A cordoned node counts whole, also while its jobs finish; one held card counts as one GPU. No hour counts twice."
    " Time that a node was down or cordoned for reasons other than gpumend's is not seen."
)
_DAY = 86400


class Lost(Model):
    gpu_hours_lost: float
    by_cause: dict[Cause, float]


class Share(Lost):
    gpu_hours: float | None = None
    """What there was to lose. Absent if that is not known."""
    percent_available: float | None = None


class PoolShare(Share):
    pool: str
    """A policy, with the nodes that it selects now."""
    nodes: int
    quarantines: int


class NodeShare(Share):
    node: str
    pool: str
    gone: bool
    quarantines: int


class DayShare(Share):
    day: date
    """In UTC."""


class Availability(Share):
    counted_since: Time | None
    """Later than the period's start if records have expired, or the fleet is younger. Absent if nothing is known."""
    pools: list[PoolShare]
    nodes: list[NodeShare]
    """Those that lost any, the worst first."""
    days: list[DayShare]


@dataclass
class Account:
    """GPU-hours as they are added up."""

    had: float = 0
    lost: defaultdict[Cause, float] = field(default_factory=lambda: defaultdict(float))

    def fields(self) -> dict[str, Any]:
        """Those of a `Share`."""
        lost = sum(self.lost.values())
        return {
            "gpu_hours": round(self.had, 4) if self.had else None,
            "gpu_hours_lost": round(lost, 4),
            "percent_available": max(0, round(100 - 100 * lost / self.had, 8)) if self.had else None,
            "by_cause": {cause: round(self.lost[cause], 4) for cause in Cause if self.lost.get(cause)},
        }


class Calendar:
    """An account for each day in UTC."""

    def __init__(self) -> None:
        self._days = defaultdict[int, Account](Account)

    def split(self, start: datetime, end: datetime) -> Iterator[tuple[Account, float]]:
        """The account of each day that a stretch touches, and the stretch's hours on that day."""
        first, last = start.timestamp(), end.timestamp()
        for day in range(int(first // _DAY), -int(-last // _DAY)):
            yield self._days[day], (min(last, (day + 1) * _DAY) - max(first, day * _DAY)) / 3600

    def days(self, period: Period) -> list[DayShare]:
        accounts = (account for account, _ in self.split(period.since, period.until))
        first = period.since.astimezone(UTC).date()
        return [DayShare(day=first + timedelta(days=n), **each.fields()) for n, each in enumerate(accounts)]


@dataclass
class _Machine:
    pool: str
    gpus: int = 0
    gone: bool = True
    joined: datetime | None = None
    losses: list[Loss] = field(default_factory=list)

    def watched(self, period: Period) -> Period | None:
        """The part of the period in which it is known to have been in the fleet."""
        starts = [loss.start for loss in self.losses if loss.cause is not Cause.FAULTY and loss.start < loss.end]
        start = min([*starts, self.joined] if self.joined else starts, default=period.until)
        end = max((loss.end for loss in self.losses), default=start) if self.gone else period.until
        start, end = max(start, period.since), min(end, period.until)
        return Period(start, end) if start < end and self.gpus else None


def _gpu_count(node: NodeSnapshot) -> int:
    baselines = (record.status.baseline for record in newest_records(node))
    recorded = (len(baseline.gpus) for baseline in baselines if baseline and baseline.gpus)
    return (
        len(reported(node).gpus)
        or next(recorded, 0)
        or (node.node.capacity.get("nvidia.com/gpu", 0) if node.node else 0)
    )


def _machine(node: NodeSnapshot) -> _Machine:
    observed = any(record.status.phase is Phase.OBSERVED for record in node.records)
    listed = {fault.key for fault in queries.current_faults(node)} if observed and exists(node) else set()
    lost = [
        loss
        for r in node.records
        for loss in (*losses.of_hold(r, node.now), *losses.of_faults(r.status, listed, node.now))
    ]
    pool = node.policy.name if node.policy else next((r.status.policy for r in newest_records(node)), None)
    # A GpuHealth is as old as the first agent on its node.
    known = [node.health.metadata.creation_timestamp if node.health else None]
    known += [record.status.started_at for record in node.records]
    watched = node.policy is not None or (node.node is None and node.health is not None)
    return _Machine(pool or NO_POOL, _gpu_count(node), not watched, min(filter(None, known), default=None), lost)


def _machines(cluster: ClusterState, period: Period) -> tuple[dict[str, _Machine], list[Loss]]:
    """Each node with its losses; and the losses of jobs whose nodes were not recorded."""
    machines, unplaced = {name: _machine(node) for name, node in cluster.nodes.items()}, []
    for incident, loss in losses.of_jobs(cluster.incidents, cluster.now):
        if not period.touches(loss.start, loss.end):
            continue
        by_node, under = incident.status.gpus_by_node or {}, defaultdict[str, set[str]](set)
        for fault in incident.status.faults:
            records = cluster.nodes[fault.node].records if fault.node in cluster.nodes else ()
            under[fault.node] |= {f.pci for r in records for f in r.status.faults if f.id == fault.id and f.pci}
        for name, gpus in by_node.items():
            machine = machines.get(name) or machines.setdefault(name, _Machine(NOT_RECORDED))
            machine.gpus = max(machine.gpus, gpus) if machine.gone else machine.gpus or gpus
            machine.losses.append(Loss(loss.start, loss.end, loss.cause, gpus, frozenset(under.get(name, ()))))
        if (rest := incident.status.members.gpus - sum(by_node.values())) > 0:
            unplaced.append(loss._replace(gpus=rest))
    return machines, unplaced


def _unrecorded_ends(cluster: ClusterState, period: Period) -> int:
    """How many faults that were only observed have gone, at a time that no record holds."""
    count = 0
    for node in cluster.nodes.values():
        if observed := [r.status for r in node.records if r.status.phase is Phase.OBSERVED and period.has(r.status)]:
            known = {f.key for r in node.records if r.status.phase is not Phase.OBSERVED for f in r.status.faults}
            known |= {fault.key for fault in queries.current_faults(node)}
            undated = (status for status in observed if not (status.aftermath and status.aftermath.ended_at))
            count += sum(any(f.key not in known for f in losses.costly_faults(status)) for status in undated)
    return count


def _warnings(cluster: ClusterState, counted_from: Period, left: int, unplaced: int) -> Iterator[str]:
    if cluster.errors:
        yield "Not everything could be read, so more may have been lost."
    if cluster.leader is None:
        yield "No operator runs, so nothing is being recorded."
    if unwatched := sum(node.node is not None and not (node.policy and node.health) for node in cluster.present):
        yield f"Left out, for want of a policy or an agent: {counted(unwatched, 'node')}."
    if left:
        yield f"Counted only from first to last record, having left the fleet or a policy: {counted(left, 'node')}."
    if unplaced:
        yield f"Under pool {NOT_RECORDED}, since their nodes were not recorded: {counted(unplaced, 'job incident')}."
    if ends := _unrecorded_ends(cluster, counted_from):
        faults = counted(ends, "fault")
        yield f"More was lost than is counted: {faults} that Observe left in service ended at an unknown time."
    if any(policy.spec.load_test.every for policy, _ in cluster.policies):
        yield "Periodic tests that passed are counted only for the last hour, since their records are not kept."


def measure(cluster: ClusterState, asked: Period, quarantines: Iterable[Quarantine]) -> tuple[Availability, list[str]]:
    """The figures for as much of the period as the records cover, and what the reader must know about them."""
    period = Period(max(asked.since, cluster.now - retention(policy for policy, _ in cluster.policies)), asked.until)
    machines, unplaced = _machines(cluster, period)
    watched = {name: window for name, machine in machines.items() if (window := machine.watched(period))}
    if not watched:
        nothing = Availability(counted_since=None, pools=[], nodes=[], days=[], **Account().fields())
        return nothing, ["Availability is unknown: no record shows a GPU node in this period."]
    first = min(window.since for window in watched.values())
    notes = [f"The fleet is younger than the period: it has been watched since {clock(first)} UTC."] * (
        first > period.since
    )
    period = Period(first, period.until)

    fleet, pools, calendar, nodes = Account(), defaultdict[str, Account](Account), Calendar(), []
    gpus_by_window, held = Counter[Period](), Counter(each.node for each in quarantines)

    def book(start: datetime, end: datetime, cause: Cause, gpus: int, *accounts: Account) -> None:
        for day, length in calendar.split(start, end):
            for account in (day, fleet, *accounts):
                account.lost[cause] += length * gpus

    for name, window in watched.items():
        machine = machines[name]
        own = Account(machine.gpus * window.hours_of(window.since, window.until))
        fleet.had += own.had
        pools[machine.pool].had += own.had
        gpus_by_window[window] += machine.gpus
        for stretch in losses.counted_once(machine.losses, machine.gpus, window):
            book(*stretch, own, pools[machine.pool])
        if own.lost:
            gone = name not in cluster.nodes or not exists(cluster.nodes[name])
            nodes.append(NodeShare(node=name, pool=machine.pool, gone=gone, quarantines=held[name], **own.fields()))
    for loss in unplaced:
        for stretch in losses.counted_once([loss], loss.gpus or 0, period):
            book(*stretch, pools[NOT_RECORDED])
    if unplaced:
        pools[NOT_RECORDED].had = 0
    for window, gpus in gpus_by_window.items():
        for day, length in calendar.split(window.since, window.until):
            day.had += length * gpus

    sizes, held_in = Counter(machines[name].pool for name in watched), Counter[str]()
    for name, count in held.items():
        held_in[machines[name].pool] += count
    shares = (PoolShare(pool=k, nodes=sizes[k], quarantines=held_in[k], **each.fields()) for k, each in pools.items())
    found = Availability(
        counted_since=first,
        pools=sorted(shares, key=lambda each: (-each.gpu_hours_lost, each.pool)),
        nodes=sorted(nodes, key=lambda each: (-each.gpu_hours_lost, each.node)),
        days=calendar.days(period),
        **fleet.fields(),
    )
    return found, [*notes, *_warnings(cluster, period, sum(machines[name].gone for name in watched), len(unplaced))]


def headline(found: Availability) -> str:
    if found.gpu_hours is None:
        return "GPU availability is unknown"
    lost = f"{hours(found.gpu_hours_lost)} of {hours(found.gpu_hours)} GPU-hours lost"
    return f"GPU availability {percent(found.percent_available)}: {lost}"


def worst_causes(by_cause: Mapping[Cause, float]) -> list[Cause]:
    return sorted(by_cause, key=by_cause.__getitem__, reverse=True)


def mostly(share: Lost) -> str:
    return "".join(TITLES[cause] for cause in worst_causes(share.by_cause)[:1])


def render_causes(found: Lost, sheet: Sheet) -> None:
    if found.gpu_hours_lost:
        sheet.heading("Lost, by cause")
        rows = ((found.by_cause[cause], TITLES[cause]) for cause in worst_causes(found.by_cause))
        sheet.table(
            ("GPU-HOURS", "SHARE", "CAUSE"),
            [(hours(lost), f"{lost / found.gpu_hours_lost:.0%}", title) for lost, title in rows],
        )
        sheet.say((METHOD, FAINT), indent=2)


def render_pools(pools: Sequence[PoolShare], sheet: Sheet) -> None:
    if pools:
        sheet.heading("By pool")
        sheet.table(
            ("POOL", "NODES", "AVAILABLE", "GPU-HOURS LOST", "QUARANTINES", "MOSTLY"),
            [
                (
                    p.pool,
                    f"{p.nodes:,}",
                    percent(p.percent_available),
                    hours(p.gpu_hours_lost),
                    str(p.quarantines),
                    mostly(p),
                )
                for p in pools
            ],
        )


def render_nodes(nodes: Sequence[NodeShare], sheet: Sheet, most: int | None) -> None:
    if nodes:
        sheet.heading(f"Worst nodes ({len(nodes):,} lost any)")
        sheet.table(
            ("NODE", "POOL", "AVAILABLE", "GPU-HOURS LOST", "MOSTLY"),
            [
                (n.node + " (gone)" * n.gone, n.pool, percent(n.percent_available), hours(n.gpu_hours_lost), mostly(n))
                for n in nodes[:most]
            ],
        )
