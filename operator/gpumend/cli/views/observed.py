"""What Enforce would have done where Observe did nothing, and whether that would have been needless.

A false alarm is a node or a job that recovered by itself. What cannot be told is Unknown, and never either of the two.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from enum import StrEnum

from gpumend.api.base import Model, Time
from gpumend.api.incident import GpuJobIncident, IncidentEnding, IncidentStatus
from gpumend.api.remediation import RemediationStatus
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import NODE_SOURCES, CheckState, Mode, Phase, Source, format_duration
from gpumend.cli.nodes import reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views.period import Period
from gpumend.cli.views.screen import FAINT, WARN, clock
from gpumend.cli.views.sheet import Sheet
from gpumend.observe.text import counted, some
from gpumend.plan import queries, remediations
from gpumend.plan.job.status import wasted_since
from gpumend.plan.snapshot import NodeSnapshot

CHECK = "CheckGPUs"
_RECOVERY_ACTION_XID = 154
"""The one Xid that the driver takes back."""
METHOD = (
    "Recovered: a job went on with the same pods and containers; a node's fault went with no reboot and no repair,"
    " and stayed away. Work by hand inside a pod or a running node cannot be seen."
)


class Result(StrEnum):
    RECOVERED = "Recovered"
    NOT_RECOVERED = "NotRecovered"
    ONGOING = "Ongoing"
    UNKNOWN = "Unknown"


class Target(StrEnum):
    NODE = "Node"
    JOB = "Job"
    SERVER = "Server"


class Action(Model):
    """One thing that Enforce would have done."""

    time: Time
    pool: str
    target: Target
    name: str
    """The node, or namespace/Kind/name."""
    action: str
    gpus: int
    """Those of the pods that it would have evicted."""
    cause: str
    result: Result
    """As of now, also if the period has ended."""
    detail: str
    recovered_after_seconds: float | None = None
    """How much longer Enforce would have had to wait."""


class PoolActions(Model):
    pool: str
    target: Target
    actions: int
    recovered: int
    not_recovered: int
    ongoing: int
    unknown: int
    false_alarm_percent: float
    """Those that are known to have recovered."""
    false_alarm_percent_at_most: float
    """The same if every unknown one did too."""


_Verdict = tuple[Result, str]
_JOB_ENDINGS: dict[str | None, _Verdict] = {
    IncidentEnding.RECOVERED: (Result.RECOVERED, "it went on by itself"),
    IncidentEnding.RESTARTED: (Result.NOT_RECOVERED, "gpumend restarted it later"),
    IncidentEnding.PODS_ENDED: (Result.NOT_RECOVERED, "a pod failed, or was deleted or restarted"),
}


def _job_result(status: IncidentStatus, of_same_job: Sequence[IncidentStatus]) -> _Verdict:
    if not status.phase.closed or status.finished_at is None:
        return Result.ONGOING, "it still stands"
    result, detail = _JOB_ENDINGS.get(status.ending, (Result.UNKNOWN, status.message or "nothing shows how it ended"))
    if result is Result.RECOVERED:
        # Its ranks may only have dropped out of sight, as they do for a moment when they exit.
        began, same = (
            status.started_at or status.finished_at,
            (each for each in of_same_job if each.pod_uid == status.pod_uid),
        )
        if any(each.stalled_since and each.stalled_since <= began < (each.started_at or began) for each in same):
            return Result.UNKNOWN, "the same stall was reported again"
    return result, detail


def of_jobs(incidents: Sequence[GpuJobIncident], period: Period) -> Iterator[Action]:
    by_job = defaultdict(list)
    for incident in incidents:
        by_job[incident.metadata.namespace, incident.status.job_key].append(incident.status)
    for incident in incidents:
        status, would = incident.status, incident.status.would_restart
        if would is None or not period.touches(would.at, would.at):
            continue
        result, detail = _job_result(status, by_job[incident.metadata.namespace, status.job_key])
        after = status.finished_at - would.at if status.finished_at and result is Result.RECOVERED else None
        yield Action(
            time=would.at,
            pool=would.policy,
            target=Target.SERVER if status.server else Target.JOB,
            name=incident.path,
            action="Restart",
            gpus=status.members.gpus,
            cause=status.reason,
            result=result,
            detail=detail + (f", {format_duration(after.total_seconds())} later" if after else ""),
            recovered_after_seconds=after.total_seconds() if after else None,
        )


def unjudged_jobs(incidents: Iterable[GpuJobIncident], period: Period) -> list[str]:
    """A warning about hangs in Observe whose release did not record what Enforce would have done."""
    statuses = (each.status for each in incidents if each.status.mode is Mode.OBSERVE and wasted_since(each.status))
    count = sum(s.gpus_by_node is None and period.touches(s.started_at, s.finished_at) for s in statuses)
    hangs = counted(count, "job incident")
    return [f"It is not known what Enforce would have done for {hangs} from before the upgrade."] if count else []


def _by_later_repair(status: RemediationStatus, later: Sequence[RemediationStatus]) -> _Verdict | None:
    keys = {fault.key for fault in status.faults}
    for other in (other for other in later if any(fault.key in keys for fault in other.faults)):
        if remediations.step_ran(other):
            return Result.NOT_RECOVERED, "it was repaired or quarantined later"
        if other.reason == "PassedChecks" and keys <= {fault.key for fault in other.faults}:
            return Result.RECOVERED, "the GPU passed its checks later, with no repair"
        if other.answered:
            return Result.UNKNOWN, "it was released later"
    return None


def _could_not_see(status: RemediationStatus, node: NodeSnapshot) -> bool:
    """Whether the faults may have left the list without having ended."""
    checks = {check.name for check in reported(node).checks or () if check.state is not CheckState.OK}
    created = node.health.metadata.creation_timestamp if node.health else None
    forgotten = bool(created and status.started_at and created > status.started_at)
    return forgotten or not node.agent_answers or any(fault.check in checks for fault in status.faults)


def _node_result(status: RemediationStatus, node: NodeSnapshot, unbroken_pods: Collection[str]) -> _Verdict:
    began = status.started_at or node.now
    others = [record.status for record in node.records if record.status is not status]
    later = [each for each in others if not each.phase.closed or (each.finished_at or began) > began]
    if verdict := _by_later_repair(status, later):
        return verdict
    if node.node is None:
        return Result.UNKNOWN, "the node has left"
    listed = queries.current_faults(node)
    if any(remediations.goes_on(fault, listed) for fault in status.faults):
        return Result.ONGOING, "the fault is still there"
    if _could_not_see(status, node):
        return Result.UNKNOWN, "its agent cannot tell"
    if remediations.only_stuck(status):
        if status.evicted_pods and all(pod.uid in unbroken_pods for pod in status.evicted_pods):
            return Result.RECOVERED, "the same pods went on"
        return Result.UNKNOWN, "its pods have ended since, stuck or not"
    lasting = any(f.source == Source.KERNEL_LOG and f.xid not in (None, _RECOVERY_ACTION_XID) for f in status.faults)
    ended = status.aftermath.ended_at if status.aftermath else None
    rebooted = status.aftermath.rebooted if status.aftermath and ended else status.boot_id != node.boot_id
    meanwhile = (each for each in later if not (ended and each.started_at and each.started_at > ended))
    if rebooted or any(remediations.step_ran(each) or each.in_maintenance_since for each in meanwhile):
        if lasting or (ended and rebooted):
            return Result.NOT_RECOVERED, "it lasted until a reboot or other work on the node"
        return Result.UNKNOWN, f"it went {'' if ended else 'before or '}with a reboot or other work on the node"
    ids = {fault.id for fault in status.faults}
    if any(fault.id in ids for fault in (*listed, *(fault for each in later for fault in each.faults))):
        return Result.NOT_RECOVERED, "the fault went, and came back"
    if lasting or any(fault.source in (Source.DEVICE_PLUGIN, *NODE_SOURCES) for fault in status.faults):
        return Result.UNKNOWN, "it went, and nothing shows who ended it"
    return Result.RECOVERED, "the fault went, with no reboot or repair"


def first_step(status: RemediationStatus) -> str:
    withdrawn = any(fault.source == Source.DEVICE_PLUGIN for fault in status.faults)
    return str(status.rung or ("RestartDevicePlugin" if withdrawn else CHECK))


def of_nodes(cluster: ClusterState, period: Period, unbroken_pods: Collection[str]) -> Iterator[Action]:
    """`unbroken_pods` are the UIDs of the pods that looked stuck, and still run the same containers."""
    for node in cluster.nodes.values():
        for status in (record.status for record in node.records if record.status.phase is Phase.OBSERVED):
            time: datetime | None = status.finished_at if remediations.only_stuck(status) else status.started_at
            if not (time and period.has(status)) or remediations.is_drill(status) or first_step(status) == CHECK:
                continue
            (result, detail), fault = _node_result(status, node, unbroken_pods), worst_fault(status.faults)
            yield Action(
                time=time,
                pool=status.policy or "",
                target=Target.NODE,
                name=node.name,
                action=first_step(status),
                gpus=sum(pod.gpus for pod in status.evicted_pods),
                cause=fault.label if fault else "",
                result=result,
                detail=detail,
            )


def in_order(actions: Iterable[Action]) -> list[Action]:
    """The false alarms first, and the newest of each sort first."""
    return sorted(actions, key=lambda each: (each.result is Result.RECOVERED, each.time), reverse=True)


def find(cluster: ClusterState, period: Period, unbroken_pods: Collection[str]) -> list[Action]:
    return in_order([*of_nodes(cluster, period, unbroken_pods), *of_jobs(cluster.incidents, period)])


def by_pool(actions: Iterable[Action]) -> list[PoolActions]:
    results = defaultdict[tuple[str, Target], Counter[Result]](Counter)
    for each in actions:
        results[each.pool, each.target][each.result] += 1
    return [
        PoolActions(
            pool=pool,
            target=target,
            actions=count.total(),
            recovered=count[Result.RECOVERED],
            not_recovered=count[Result.NOT_RECOVERED],
            ongoing=count[Result.ONGOING],
            unknown=count[Result.UNKNOWN],
            false_alarm_percent=round(100 * count[Result.RECOVERED] / count.total(), 2),
            false_alarm_percent_at_most=round(
                100 * (count[Result.RECOVERED] + count[Result.UNKNOWN]) / count.total(), 2
            ),
        )
        for (pool, target), count in sorted(results.items())
    ]


_NOUNS = {Target.NODE: "node repair", Target.JOB: "job restart", Target.SERVER: "server restart"}


def false_alarms(actions: Sequence[Action]) -> Iterator[tuple[str, set[str]]]:
    """For `preflight`: a sentence for each pool that had false alarms, and the nodes that they were on."""
    for pool in (pool for pool in by_pool(actions) if pool.recovered):
        needless = [a for a in actions if (a.pool, a.target, a.result) == (pool.pool, pool.target, Result.RECOVERED)]
        names = sorted({each.name for each in needless})
        message = f"policy {pool.pool}: {pool.recovered:,} of {counted(pool.actions, _NOUNS[pool.target])}"
        message += f", and {pool.unknown:,} unknown" if pool.unknown else ""
        if pool.target is Target.NODE:
            yield message, set(names)
        else:
            longest = format_duration(max(each.recovered_after_seconds or 0 for each in needless))
            yield f"{message}; {some(names)} went on up to {longest} after the restart was due", set()


def _rate(pool: PoolActions) -> str:
    least, most = f"{pool.false_alarm_percent:.3g}%", f"{pool.false_alarm_percent_at_most:.3g}%"
    return (f"{least} to {most}" if pool.unknown else least) + " so far" * bool(pool.ongoing)


def render_pools(pools: Sequence[PoolActions], sheet: Sheet) -> None:
    sheet.table(
        ("POOL", "WOULD HAVE MADE", "RECOVERED", "DID NOT", "ONGOING", "UNKNOWN", "FALSE ALARMS"),
        [
            (
                each.pool,
                counted(each.actions, _NOUNS[each.target]),
                *(f"{count:,}" for count in (each.recovered, each.not_recovered, each.ongoing, each.unknown)),
                (_rate(each), WARN if each.recovered else ""),
            )
            for each in pools
        ],
    )


def render_actions(actions: Sequence[Action], sheet: Sheet, most: int | None) -> None:
    sheet.table(
        ("WHEN", "STEP", "GPUS HIT", "ON", "WHAT BECAME OF IT"),
        [
            (
                clock(each.time)[5:-3],
                each.action,
                f"{each.gpus:,}",
                each.name,
                (f"{each.cause}: {each.detail}", WARN if each.result is Result.RECOVERED else ""),
            )
            for each in actions[:most]
        ],
    )
    sheet.say((METHOD, FAINT), indent=2)
