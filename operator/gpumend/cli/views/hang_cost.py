"""The part of `report` about jobs: what hangs and idle spells have cost each job, and each namespace."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gpumend.api.base import Model
from gpumend.api.incident import GpuJobIncident
from gpumend.cli.views import losses
from gpumend.cli.views.losses import Cause
from gpumend.cli.views.period import Period
from gpumend.cli.views.screen import FAINT
from gpumend.cli.views.sheet import Sheet, hours
from gpumend.observe.text import counted

_OVERLAP = "This includes hours on cordoned nodes, which the split by cause gives to the cordon."


class _Cost(Model):
    namespace: str
    hangs: int
    restarts: int
    gpu_hours: float
    """Hours hung, times all of the job's GPUs."""
    idle_spells: int
    idle_gpu_hours: float


class JobCost(_Cost):
    job: str
    """As Kind/name."""
    last_seen: str
    """Who waited for whom in its latest incident."""


class HangCost(_Cost):
    costliest_job: str
    """As Kind/name."""


def job_costs(incidents: Iterable[GpuJobIncident], period: Period, now: datetime) -> list[JobCost]:
    """The costliest first."""
    by_job = defaultdict(list)
    for incident, loss in losses.of_jobs(incidents, now):
        if period.touches(loss.start, loss.end):
            workload = incident.spec.workload
            by_job[incident.metadata.namespace, f"{workload.kind}/{workload.name}"].append((loss, incident.status))
    costs = []
    for (namespace, job), found in by_job.items():
        hung, idle = (
            [
                period.hours_of(loss.start, loss.end) * status.members.gpus
                for loss, status in found
                if loss.cause is cause
            ]
            for cause in (Cause.HUNG, Cause.IDLE)
        )
        costs.append(
            JobCost(
                namespace=namespace,
                job=job,
                hangs=len(hung),
                restarts=sum(status.restart is not None for _, status in found),
                gpu_hours=round(sum(hung), 3),
                idle_spells=len(idle),
                idle_gpu_hours=round(sum(idle), 3),
                last_seen=max(found, key=lambda pair: pair[0].end)[1].summary,
            )
        )
    return sorted(costs, key=lambda cost: (-cost.gpu_hours - cost.idle_gpu_hours, cost.namespace, cost.job))


def by_namespace(jobs: Iterable[JobCost]) -> list[HangCost]:
    """Takes the jobs with the costliest first, and gives their namespaces in such an order."""
    found = defaultdict(list)
    for job in jobs:
        found[job.namespace].append(job)
    counts = _Cost.model_fields.keys() - {"namespace"}
    costs = (
        HangCost(
            namespace=namespace,
            costliest_job=own[0].job,
            **{name: round(sum(getattr(job, name) for job in own), 3) for name in counts},
        )
        for namespace, own in found.items()
    )
    return sorted(costs, key=lambda cost: (-cost.gpu_hours - cost.idle_gpu_hours, cost.namespace))


def total(costs: Iterable[_Cost]) -> str:
    """Such as `3 hangs cost 48.0 GPU-hours, and 1 idle spell cost 2.5`."""
    costs = list(costs)
    hangs, idle = sum(cost.hangs for cost in costs), sum(cost.idle_spells for cost in costs)
    text = f"{counted(hangs, 'hang')} cost {hours(sum(cost.gpu_hours for cost in costs))} GPU-hours"
    return text + (
        f", and {counted(idle, 'idle spell')} cost {hours(sum(c.idle_gpu_hours for c in costs))}" * bool(idle)
    )


COLUMNS = ("HANGS", "RESTARTS", "HUNG GPU-H", "IDLE GPU-H")


def cells(cost: _Cost) -> tuple[str, ...]:
    return f"{cost.hangs:,}", f"{cost.restarts:,}", hours(cost.gpu_hours), hours(cost.idle_gpu_hours)


def render(costs: list[HangCost], sheet: Sheet, most: int | None) -> None:
    if costs:
        sheet.heading(f"Hung and idle jobs: {total(costs)}")
        sheet.table(
            ("NAMESPACE", *COLUMNS, "COSTLIEST JOB"), [(c.namespace, *cells(c), c.costliest_job) for c in costs[:most]]
        )
        sheet.say((_OVERLAP, FAINT), indent=2)
