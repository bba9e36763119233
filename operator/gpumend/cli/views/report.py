"""`report` for the fleet: what was lost, what keeps failing, and what Enforce would have done."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime

from gpumend.api.base import Model, Time
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Mode, Phase, format_duration
from gpumend.cli.state import ClusterState
from gpumend.cli.views import availability, hang_cost, lemon_list, observed, planned_cost, quarantines
from gpumend.cli.views.availability import Availability
from gpumend.cli.views.hang_cost import HangCost
from gpumend.cli.views.lemon_list import Lemon
from gpumend.cli.views.losses import Cause, held_hours
from gpumend.cli.views.observed import Action, PoolActions
from gpumend.cli.views.period import Period, past_the_records, retention
from gpumend.cli.views.planned_cost import PlannedCost
from gpumend.cli.views.quarantines import Quarantine
from gpumend.cli.views.screen import FAINT, PLUGIN, Screen, clock
from gpumend.cli.views.sheet import Sheet
from gpumend.observe.text import counted, some
from gpumend.plan import lemons
from gpumend.plan.remediations import is_drill, planned_work

MOST = 10


class RepairTime(Model):
    """From the cordon to the return."""

    cure: str
    repairs: int
    median_seconds: float
    p90_seconds: float
    max_seconds: float


class Offender(Model):
    node: str
    pci: str | None
    device: str | None = None
    """The NIC or port, if it is no GPU."""
    uuid: str | None
    serial: str | None
    episodes: int
    faults: list[str]


class WorkloadCount(Model):
    namespace: str
    owner: str
    pods: int
    episodes: int


class Observed(Model):
    episodes: int
    nodes: list[str]
    first_steps: dict[str, int]
    workloads: list[WorkloadCount]
    """Those that the nodes' first steps would have evicted."""
    pools: list[PoolActions]
    quiet_pools: list[str]
    """The policies in Observe for which Enforce would have done nothing."""
    actions: list[Action]
    """On nodes, jobs and servers. The false alarms come first."""


class FleetReport(Model):
    since: Time
    until: Time
    time: Time
    availability: Availability
    quarantines: list[Quarantine]
    """Also those that have ended, which `outcomes` has under the phase in which they did."""
    outcomes: dict[str, int]
    faults: dict[str, int]
    repair_times: list[RepairTime]
    gpu_hours_lost: float
    """To repairs and quarantines alone. `availability` has every cause."""
    repeat_offenders: list[Offender]
    lemons: list[Lemon] = []
    """Always of the last 28 days."""
    evicted_workloads: list[WorkloadCount]
    hung_jobs: list[HangCost] = []
    """By namespace. These GPU-hours are not part of `gpu_hours_lost`."""
    planned_work: list[PlannedCost] = []
    """It is no episode, until a node fails and is quarantined."""
    observed: Observed
    drills: int
    """They are no episodes. Their hours count as planned work in `availability`."""
    warnings: list[str] = []
    errors: list[str]


def _start(record: GpuRemediation) -> float:
    return record.status.started_at.timestamp() if record.status.started_at else math.inf


def _once_for_each_fault(records: list[GpuRemediation]) -> list[GpuRemediation]:
    """The records without those whose every fault a later one took up, as a repair does after Observe."""
    kept, later = [], set[tuple[str, str, datetime]]()
    for record in sorted(records, key=_start, reverse=True):
        faults = {(record.spec.node_name, *fault.key) for fault in record.status.faults}
        if not (faults and faults <= later):
            kept.append(record)
        later |= faults
    return kept[::-1]


def _from_its_failure(record: GpuRemediation) -> GpuRemediation:
    """A repair as it is; of planned work, only the quarantine in which it ended."""
    status = record.status
    if record.spec.planned is None:
        return record
    return record.replace(status=status.replace(cordoned_at=status.failed_at or status.cordoned_at, evicted_pods=[]))


def _repair_times(statuses: Iterable[RemediationStatus]) -> list[RepairTime]:
    by_cure = defaultdict(list)
    for status in statuses:
        if status.phase is Phase.SUCCEEDED and status.cordoned_at and status.finished_at:
            last = status.steps[-1] if status.steps and status.reason in ("Repaired", "Replaced") else None
            cure = last.rung if last and last.outcome is Outcome.SUCCEEDED else status.reason or "Unknown"
            by_cure[cure].append(round((status.finished_at - status.cordoned_at).total_seconds(), 1))
    times = []
    for cure, seconds in sorted(by_cure.items(), key=lambda item: -len(item[1])):
        median, p90, most = (sorted(seconds)[math.ceil(share * len(seconds)) - 1] for share in (0.5, 0.9, 1))
        times.append(
            RepairTime(cure=cure, repairs=len(seconds), median_seconds=median, p90_seconds=p90, max_seconds=most)
        )
    return times


def _offenders(records: Iterable[GpuRemediation]) -> list[Offender]:
    """The GPUs with more than one episode. A card is known by its UUID, so it is followed to another slot."""
    episodes = defaultdict(list)
    for record in sorted(records, key=_start):
        gpus = record.status.baseline.gpus if record.status.baseline else ()
        hardware = [fault for fault in record.status.faults if lemons.blames_hardware(fault, record.status)]
        for pci, device in {(fault.pci, fault.device) for fault in hardware}:
            gpu, node = next((gpu for gpu in gpus if gpu.pci == pci), None), record.spec.node_name
            own = [fault for fault in hardware if (fault.pci, fault.device) == (pci, device)]
            episodes[(gpu and gpu.uuid) or f"{node}/{device or pci}"].append((node, gpu, own))
    found = (
        Offender(
            node=node,
            pci=last[0].pci,
            device=last[0].device,
            uuid=gpu.uuid if gpu else None,
            serial=gpu.serial if gpu else None,
            episodes=len(seen),
            faults=sorted({fault.label for _, _, faults in seen for fault in faults}),
        )
        for seen in episodes.values()
        if len(seen) > 1
        for node, gpu, last in seen[-1:]
    )
    return sorted(found, key=lambda each: (-each.episodes, each.node))


def _workloads(statuses: Iterable[RemediationStatus]) -> list[WorkloadCount]:
    pods, episodes = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for status in statuses:
        hit = [
            (pod.namespace, pod.owner or f"Pod/{pod.name}") for pod in status.evicted_pods if pod.state != "Evicting"
        ]
        pods.update(hit)
        episodes.update(set(hit))
    return [
        WorkloadCount(namespace=key[0], owner=key[1], pods=count, episodes=episodes[key])
        for key, count in pods.most_common()
    ]


def _warnings(cluster: ClusterState, period: Period) -> list[str]:
    policies = [policy for policy, _ in cluster.policies]
    warnings = past_the_records(retention(policies), period, cluster.now)
    if retention(policy for policy in policies if not policy.spec.limits.hardware_episodes) < lemons.PERIOD:
        warnings.append(f"Lemons may be missed: a policy's timers.retention is shorter than {lemons.PERIOD.days}d.")
    return warnings + observed.unjudged_jobs(cluster.incidents, period)


def _observed(cluster: ClusterState, records: list[GpuRemediation], actions: list[Action]) -> Observed:
    observing = {policy.name for policy, _ in cluster.policies if policy.spec.mode is Mode.OBSERVE}
    return Observed(
        episodes=len(records),
        nodes=sorted({record.spec.node_name for record in records}),
        first_steps=dict(Counter(observed.first_step(record.status) for record in records).most_common()),
        workloads=_workloads(record.status for record in records),
        pools=observed.by_pool(actions),
        quiet_pools=sorted((observing & set(cluster.fleet.policy_of.values())) - {each.pool for each in actions}),
        actions=actions,
    )


def report(cluster: ClusterState, period: Period, unbroken_pods: Collection[str] = ()) -> FleetReport:
    """`unbroken_pods` are the UIDs of the pods that looked stuck in Observe, and still run the same containers."""
    now = cluster.now
    everything = [record for node in cluster.nodes.values() for record in node.records if period.has(record.status)]
    real = [record for record in everything if not is_drill(record.status)]
    records = [_from_its_failure(record) for record in real if not planned_work(record)]
    planned = ((record, held_hours(record, [Cause.PLANNED], period, now)) for record in real if record.spec.planned)
    acted = [record.status for record in records if record.status.phase is not Phase.OBSERVED]
    distinct = _once_for_each_fault(records)
    worst = filter(None, (worst_fault(record.status.faults) for record in distinct))
    held = quarantines.find(cluster, period)
    measured, doubts = availability.measure(cluster, period, held)
    only_observed = [record for record in records if record.status.phase is Phase.OBSERVED]
    return FleetReport(
        since=period.since,
        until=period.until,
        time=now,
        availability=measured,
        quarantines=held,
        outcomes=dict(Counter(record.status.phase.value for record in records).most_common()),
        faults=dict(Counter(fault.label for fault in worst).most_common()),
        repair_times=_repair_times(acted),
        gpu_hours_lost=round(sum(held_hours(r, [Cause.REPAIR, Cause.QUARANTINE], period, now) for r in real), 3),
        repeat_offenders=_offenders(distinct),
        lemons=lemon_list.find(cluster),
        evicted_workloads=_workloads(acted),
        hung_jobs=hang_cost.by_namespace(hang_cost.job_costs(cluster.incidents, period, now)),
        planned_work=planned_cost.planned_costs(planned),
        observed=_observed(cluster, only_observed, observed.find(cluster, period, unbroken_pods)),
        drills=len(everything) - len(real),
        warnings=[*_warnings(cluster, period), *doubts],
        errors=cluster.errors,
    )


def _render_workloads(hit: list[WorkloadCount], sheet: Sheet) -> None:
    rows = [(str(each.pods), str(each.episodes), f"{each.namespace}/{each.owner}") for each in hit]
    sheet.table(("PODS", "EPISODES", "WORKLOAD"), rows)


def _render_observed(found: Observed, sheet: Sheet, most: int | None) -> None:
    if not (found.actions or found.quiet_pools):
        return
    sheet.heading("What Enforce would have done")
    observed.render_pools(found.pools, sheet)
    if found.quiet_pools:
        sheet.say(f"Nothing, as far as the records go, in {some(found.quiet_pools, MOST)}.", indent=2)
    if found.actions:
        sheet.heading(f"Each case ({len(found.actions):,}), false alarms first")
        observed.render_actions(found.actions, sheet, most)
    if found.workloads:
        sheet.heading(f"Workloads that those node repairs would have evicted ({len(found.workloads):,})")
        _render_workloads(found.workloads[:most], sheet)


def _render_repairs(found: FleetReport, sheet: Sheet, most: int | None) -> None:
    if found.outcomes or found.drills:
        outcomes = ", ".join(f"{count:,} {name}" for name, count in found.outcomes.items())
        drills = f", not counting {counted(found.drills, 'drill')}" if found.drills else ""
        sheet.heading(counted(sum(found.outcomes.values()), "episode") + drills + f": {outcomes}" * bool(outcomes))
        sheet.table((), [(f"{count:,}", title) for title, count in list(found.faults.items())[:most]])
    if found.repair_times:
        sheet.heading("From cordon to return")
        sheet.table(
            ("CURE", "REPAIRS", "MEDIAN", "P90", "LONGEST"),
            [
                (t.cure, f"{t.repairs:,}", *map(format_duration, (t.median_seconds, t.p90_seconds, t.max_seconds)))
                for t in found.repair_times
            ],
        )
    if found.repeat_offenders:
        sheet.heading(f"Repeat offenders ({len(found.repeat_offenders):,})")
        sheet.table(
            ("NODE", "DEVICE", "SERIAL", "EPISODES", "FAULTS"),
            [
                (o.node, o.device or o.pci or "all", o.serial or "", str(o.episodes), ", ".join(o.faults))
                for o in found.repeat_offenders[:most]
            ],
        )
    lemon_list.render(found.lemons, sheet, most)
    if found.repeat_offenders or found.lemons:
        sheet.say((f"For a hardware ticket: {PLUGIN} report NODE, or report SERIAL", FAINT), indent=2)
    if found.evicted_workloads:
        sheet.heading(f"Workloads evicted ({len(found.evicted_workloads):,})")
        _render_workloads(found.evicted_workloads[:most], sheet)


def render_details(found: FleetReport, sheet: Sheet, most: int | None) -> None:
    """All that follows the hours lost."""
    _render_observed(found.observed, sheet, most)
    quarantines.render(found.quarantines, sheet, most, found.time)
    hang_cost.render(found.hung_jobs, sheet, most)
    _render_repairs(found, sheet, most)
    planned_cost.render(found.planned_work, sheet)
    lists = (found.faults, found.repeat_offenders, found.evicted_workloads, found.hung_jobs, found.lemons)
    more = (found.observed.workloads, found.observed.actions, found.quarantines, found.availability.nodes)
    if most and max(map(len, (*lists, *more))) > most:
        sheet.heading(f"Lists are cut at {most}; --all shows everything.", FAINT)


def render(found: FleetReport, screen: Screen, *, everything: bool) -> None:
    most, fleet = None if everything else MOST, found.availability
    screen.say((f"{availability.headline(fleet)}.", "bold"))
    screen.say(f"From {clock(fleet.counted_since or found.since)} to {clock(found.until)} UTC.")
    screen.warnings(found.warnings)
    availability.render_causes(fleet, screen)
    availability.render_pools(fleet.pools, screen)
    availability.render_nodes(fleet.nodes, screen, most)
    render_details(found, screen, most)
    screen.errors(found.errors)
