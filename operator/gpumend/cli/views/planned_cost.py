"""The part of `report` about planned work, which is no repair."""

from collections import defaultdict
from collections.abc import Iterable

from gpumend.api.base import Model
from gpumend.api.maintenance import PlannedStep
from gpumend.api.remediation import GpuRemediation
from gpumend.cli.views.sheet import Sheet, hours
from gpumend.plan import remediations

_CAUSES = {"Maintenance": "maintenance", "NewNode": "new node", "Schedule": "periodic"}


class PlannedCost(Model):
    cause: str
    step: PlannedStep
    turns: int
    """A node that gave way and was taken again counts twice."""
    completed: int
    failed: int
    evicted_pods: int
    gpu_hours: float
    """Hours cordoned, times all of the node's GPUs. A job that was left to finish still ran in that time."""


def planned_costs(turns: Iterable[tuple[GpuRemediation, float]]) -> list[PlannedCost]:
    """Each record comes with its GPU-hours."""
    by_work = defaultdict(list)
    for record, held in turns:
        if work := record.spec.planned:
            by_work[work.cause, work.step].append((record.status, held))
    return [
        PlannedCost(
            cause=cause,
            step=step,
            turns=len(alike),
            completed=sum(remediations.completed(status) for status, _ in alike),
            failed=sum(status.failed_at is not None for status, _ in alike),
            evicted_pods=sum(pod.state != "Evicting" for status, _ in alike for pod in status.evicted_pods),
            gpu_hours=round(sum(held for _, held in alike), 3),
        )
        for (cause, step), alike in sorted(by_work.items())
    ]


def render(costs: list[PlannedCost], sheet: Sheet) -> None:
    if costs:
        sheet.heading("Planned work")
        sheet.table(
            ("TURNS", "DONE", "FAILED", "EVICTED", "GPU-HOURS", "WORK"),
            [
                (
                    *(f"{count:,}" for count in (each.turns, each.completed, each.failed, each.evicted_pods)),
                    hours(each.gpu_hours),
                    f"{each.step} ({_CAUSES[each.cause]})",
                )
                for each in costs
            ],
        )
