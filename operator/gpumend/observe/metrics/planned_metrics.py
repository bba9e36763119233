"""The operator's metrics about planned work. It is no repair, so it is in none of the repairs' series."""

from collections.abc import Iterable, Iterator
from itertools import product

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from gpumend.api.maintenance import GpuMaintenance, PlannedWork
from gpumend.api.remediation import RemediationStatus
from gpumend.observe.metrics import series
from gpumend.plan import remediations

_CAUSES = ("Maintenance", "NewNode", "Schedule")
_OUTCOMES = ("Completed", "Failed", "NotDone")


def maintenance_gauges(maintenances: Iterable[GpuMaintenance]) -> Iterator[Metric]:
    nodes: dict[tuple[str, ...], float] = {}
    for maintenance in (each for each in maintenances if not each.status.phase.finished):
        status = maintenance.status
        counts = {"waiting": status.waiting, "active": len(status.active), "done": len(status.done)}
        counts |= {"failed": len(status.failed), "skipped": len(status.skipped)}
        nodes |= {(maintenance.name, status.phase, state): count for state, count in counts.items()}
    yield series.MAINTENANCE.family(nodes)


class PlannedWorkCounter:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._turns = series.PLANNED_TURNS.counter(registry)
        for labels in product(_CAUSES, _OUTCOMES):
            self._turns.labels(*labels)

    def count_ending(self, work: PlannedWork, status: RemediationStatus) -> None:
        outcome = "Failed" if status.failed_at else "Completed" if remediations.completed(status) else "NotDone"
        self._turns.labels(work.cause, outcome).inc()
