"""The part of `report` about jobs: what hangs have cost each namespace."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gpumend.api.base import Model
from gpumend.api.incident import GpuJobIncident, IncidentStatus
from gpumend.cli.views.screen import Screen
from gpumend.observe.text import counted


class HangCost(Model):
    namespace: str
    hangs: int
    restarts: int
    gpu_hours: float
    """Hours hung, times all of the job's GPUs."""
    costliest_job: str
    """As Kind/name."""


def _gpu_hours(status: IncidentStatus, since: datetime, now: datetime) -> float | None:
    """None if the job was not hung in that period."""
    end = status.finished_at or now
    if status.hung_since is None or end < since:
        return None
    seconds = (end - max(status.hung_since, since)).total_seconds()
    return max(0, seconds) / 3600 * status.members.gpus


def hang_costs(incidents: Iterable[GpuJobIncident], since: datetime, now: datetime) -> list[HangCost]:
    """By namespace, the costliest first."""
    by_namespace = defaultdict(list)
    for incident in incidents:
        if (hours := _gpu_hours(incident.status, since, now)) is not None:
            by_namespace[incident.metadata.namespace].append((incident, hours))
    costs = []
    for namespace, hangs in by_namespace.items():
        by_job = defaultdict[str, float](float)
        for incident, hours in hangs:
            by_job[f"{incident.spec.workload.kind}/{incident.spec.workload.name}"] += hours
        costs.append(
            HangCost(
                namespace=namespace,
                hangs=len(hangs),
                restarts=sum(incident.status.restart is not None for incident, _ in hangs),
                gpu_hours=round(sum(by_job.values()), 3),
                costliest_job=max(by_job, key=by_job.__getitem__),
            )
        )
    return sorted(costs, key=lambda cost: (-cost.gpu_hours, cost.namespace))


def render(costs: list[HangCost], screen: Screen, most: int | None) -> None:
    if not costs:
        return
    hangs, hours = sum(cost.hangs for cost in costs), sum(cost.gpu_hours for cost in costs)
    screen.heading(f"Hung jobs: {counted(hangs, 'hang')} cost {hours:,.1f} GPU-hours")
    screen.table(
        ("NAMESPACE", "HANGS", "RESTARTS", "GPU-HOURS", "COSTLIEST JOB"),
        [
            (c.namespace, f"{c.hangs:,}", f"{c.restarts:,}", f"{c.gpu_hours:,.1f}", c.costliest_job)
            for c in costs[:most]
        ],
    )
