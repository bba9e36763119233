"""`report` for the fleet: what repairs cost, what keeps failing, and whom Enforce would have hit."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from gpumend.api.base import Model, Time, span
from gpumend.api.policy import Timers
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Phase, format_duration
from gpumend.cli.state import ClusterState
from gpumend.cli.views import hang_cost, lemon_list, planned_cost
from gpumend.cli.views.hang_cost import HangCost
from gpumend.cli.views.lemon_list import Lemon
from gpumend.cli.views.planned_cost import PlannedCost
from gpumend.cli.views.screen import FAINT, PLUGIN, Screen, clock
from gpumend.observe.text import counted, some
from gpumend.plan import lemons
from gpumend.plan.remediations import is_drill, planned_work
from gpumend.plan.snapshot import Policy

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


class FleetReport(Model):
    since: Time
    time: Time
    outcomes: dict[str, int]
    faults: dict[str, int]
    repair_times: list[RepairTime]
    gpu_hours_lost: float
    """Hours cordoned, times all of the node's GPUs."""
    repeat_offenders: list[Offender]
    lemons: list[Lemon] = []
    """Always of the last 28 days."""
    evicted_workloads: list[WorkloadCount]
    hung_jobs: list[HangCost] = []
    """By namespace. These GPU-hours are not part of `gpu_hours_lost`."""
    planned_work: list[PlannedCost] = []
    """Counted here and nowhere else, until a node fails and is quarantined."""
    observed: Observed
    drills: int
    """Counted here and nowhere else."""
    warnings: list[str] = []
    errors: list[str]


def _once_for_each_fault(records: list[GpuRemediation]) -> list[GpuRemediation]:
    """The records without those whose every fault a later one took up, as a repair does after Observe."""
    kept, later = [], set[tuple[str, str, datetime]]()
    for record in sorted(records, key=lambda record: str(record.status.started_at), reverse=True):
        faults = {(record.spec.node_name, *fault.key) for fault in record.status.faults}
        if not (faults and faults <= later):
            kept.append(record)
        later |= faults
    return kept[::-1]


def within(status: RemediationStatus, since: datetime) -> bool:
    return not (status.phase.closed and status.finished_at and status.finished_at < since)


def _gpu_hours(status: RemediationStatus, since: datetime, now: datetime) -> float:
    if not (status.cordoned_at and status.baseline):
        return 0
    end = (status.finished_at if status.phase.closed else None) or now
    seconds = whole_node = max(0, (end - max(status.cordoned_at, since)).total_seconds())
    if card := status.isolation:
        whole_node = min(seconds, card.cordoned_seconds + (end - (card.cordoned_at or end)).total_seconds())
    gpus = len(status.baseline.gpus)
    return (seconds + whole_node * (gpus - 1)) / 3600 if gpus else 0


def _until_its_failure(record: GpuRemediation) -> RemediationStatus:
    """Planned work's status, ended where a quarantine began."""
    status = record.status
    return status if planned_work(record) else status.replace(phase=Phase.CANCELLED, finished_at=status.failed_at)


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
    found: dict[str, Offender] = {}
    for record in sorted(records, key=lambda record: str(record.status.started_at)):
        gpus = {gpu.pci: gpu for gpu in record.status.baseline.gpus} if record.status.baseline else {}
        hardware = [fault for fault in record.status.faults if lemons.blames_hardware(fault, record.status)]
        for pci, device in {(fault.pci, fault.device) for fault in hardware}:
            gpu = gpus.get(pci or "")
            key = (gpu and gpu.uuid) or f"{record.spec.node_name}/{device or pci}"
            titles = {fault.label for fault in hardware if (fault.pci, fault.device) == (pci, device)}
            earlier = found.get(key)
            found[key] = Offender(
                node=record.spec.node_name,
                pci=pci,
                device=device,
                uuid=gpu.uuid if gpu else None,
                serial=gpu.serial if gpu else None,
                episodes=earlier.episodes + 1 if earlier else 1,
                faults=sorted(titles.union(earlier.faults if earlier else ())),
            )
    return sorted((each for each in found.values() if each.episodes > 1), key=lambda each: (-each.episodes, each.node))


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


def _retention(policies: Iterable[Policy | None]) -> timedelta:
    """How long all of these policies keep their finished records."""
    kept = (span(policy.spec.timers.retention) for policy in policies if policy)
    return min(kept, default=span(Timers().retention))


def past_the_records(policies: Iterable[Policy | None], since: datetime, now: datetime) -> list[str]:
    """A warning if the period begins before the time for which records are kept."""
    kept = _retention(policies)
    if since >= now - kept:
        return []
    lost = f"what ended before {clock(now - kept)} UTC may be missing"
    return [
        f"The period reaches past the records: they are kept for {format_duration(kept.total_seconds())}, so {lost}."
    ]


def _warnings(cluster: ClusterState, since: datetime) -> list[str]:
    policies = [policy for policy, _ in cluster.policies]
    warnings = past_the_records(policies, since, cluster.now)
    if _retention(policy for policy in policies if not policy.spec.limits.hardware_episodes) < lemons.PERIOD:
        warnings.append(f"Lemons may be missed: a policy's timers.retention is shorter than {lemons.PERIOD.days}d.")
    return warnings


def report(cluster: ClusterState, since: datetime) -> FleetReport:
    everything = [r for node in cluster.nodes.values() for r in node.records if within(r.status, since)]
    real = [record for record in everything if not is_drill(record.status)]
    records = [_from_its_failure(record) for record in real if not planned_work(record)]
    planned = ((r, _gpu_hours(_until_its_failure(r), since, cluster.now)) for r in real if r.spec.planned)
    observed = [record for record in records if record.status.phase is Phase.OBSERVED]
    acted = [record.status for record in records if record.status.phase is not Phase.OBSERVED]
    distinct = _once_for_each_fault(records)
    worst = filter(None, (worst_fault(record.status.faults) for record in distinct))
    return FleetReport(
        since=since,
        time=cluster.now,
        outcomes=dict(Counter(record.status.phase.value for record in records).most_common()),
        faults=dict(Counter(fault.label for fault in worst).most_common()),
        repair_times=_repair_times(acted),
        gpu_hours_lost=round(sum(_gpu_hours(status, since, cluster.now) for status in acted), 3),
        repeat_offenders=_offenders(distinct),
        lemons=lemon_list.find(cluster),
        evicted_workloads=_workloads(acted),
        hung_jobs=hang_cost.hang_costs(cluster.incidents, since, cluster.now),
        planned_work=planned_cost.planned_costs(planned),
        observed=Observed(
            episodes=len(observed),
            nodes=sorted({record.spec.node_name for record in observed}),
            first_steps=dict(
                Counter(str(record.status.rung or "RestartDevicePlugin") for record in observed).most_common()
            ),
            workloads=_workloads(record.status for record in observed),
        ),
        drills=len(everything) - len(real),
        warnings=_warnings(cluster, since),
        errors=cluster.errors,
    )


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def render(found: FleetReport, screen: Screen, *, everything: bool) -> None:
    most = None if everything else MOST

    def workloads(hit: list[WorkloadCount]) -> None:
        rows = [(str(each.pods), str(each.episodes), f"{each.namespace}/{each.owner}") for each in hit[:most]]
        screen.table(("PODS", "EPISODES", "WORKLOAD"), rows)

    drills = f", not counting {counted(found.drills, 'drill')}" if found.drills else ""
    screen.say((f"{counted(sum(found.outcomes.values()), 'episode')} since {clock(found.since)} UTC{drills}.", "bold"))
    screen.warnings(found.warnings)
    if found.outcomes:
        screen.say(f"{_tally(found.outcomes)}.")
        screen.say(f"{found.gpu_hours_lost:,.1f} GPU-hours lost, counting every GPU of a cordoned node.")
    if found.faults:
        screen.heading("Faults")
        screen.table((), [(f"{count:,}", title) for title, count in list(found.faults.items())[:most]])
    if found.repair_times:
        screen.heading("From cordon to return")
        screen.table(
            ("CURE", "REPAIRS", "MEDIAN", "P90", "LONGEST"),
            [
                (t.cure, str(t.repairs), *map(format_duration, (t.median_seconds, t.p90_seconds, t.max_seconds)))
                for t in found.repair_times
            ],
        )
    if found.repeat_offenders:
        screen.heading(f"Repeat offenders ({len(found.repeat_offenders):,})")
        screen.table(
            ("NODE", "DEVICE", "SERIAL", "EPISODES", "FAULTS"),
            [
                (
                    each.node,
                    each.device or each.pci or "all",
                    each.serial or "",
                    str(each.episodes),
                    ", ".join(each.faults),
                )
                for each in found.repeat_offenders[:most]
            ],
        )
    lemon_list.render(found.lemons, screen, most)
    if found.repeat_offenders or found.lemons:
        screen.say((f"For a hardware ticket: {PLUGIN} report NODE", FAINT), indent=2)
    if found.evicted_workloads:
        screen.heading(f"Workloads evicted ({len(found.evicted_workloads):,})")
        workloads(found.evicted_workloads)
    hang_cost.render(found.hung_jobs, screen, most)
    planned_cost.render(found.planned_work, screen)
    if found.observed.episodes:
        screen.heading("What Enforce would have done")
        screen.say(f"Cordoned {some(found.observed.nodes, MOST // 2)}.", indent=2)
        screen.say(f"First step: {_tally(found.observed.first_steps)}.", indent=2)
        screen.say("That step would have evicted" + (":" if found.observed.workloads else " no pod."), indent=2)
        workloads(found.observed.workloads)
    lists = (found.faults, found.repeat_offenders, found.evicted_workloads, found.observed.workloads, found.hung_jobs)
    if most and max(map(len, (*lists, found.lemons))) > most:
        screen.heading(f"Lists are cut at {most}; --all shows everything.", FAINT)
    screen.errors(found.errors)
