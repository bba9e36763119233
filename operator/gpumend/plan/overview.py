"""Counts the nodes that are simply healthy, and names the others."""

from datetime import datetime, timedelta
from typing import NamedTuple

from gpumend.api.overview import HealthyTotals, Overview
from gpumend.api.pause import node_pause
from gpumend.api.verdict import NO_FAULT
from gpumend.api.vocabulary import Phase
from gpumend.plan import isolation, node_faults, queries
from gpumend.plan.maintenance.questions import has_startup_taint
from gpumend.plan.snapshot import NodeSnapshot

MOST_NAMED = 500
"""Reading more nodes than this one by one is no quicker than listing all."""
DAY = timedelta(days=1)


def recent_repairs(snapshot: NodeSnapshot) -> tuple[datetime, ...]:
    """When each repair that succeeded within a day ended."""
    repairs = (record.status for record in snapshot.records if not record.spec.planned)
    ends = (status.finished_at or snapshot.now for status in repairs if status.phase is Phase.SUCCEEDED)
    return tuple(end for end in ends if snapshot.now - end < DAY)


def is_simply_healthy(snapshot: NodeSnapshot) -> bool:
    """Whether a node has no fault, doubt, hold, pause or signal, and nothing open."""
    node = snapshot.node
    if node is None or snapshot.health is None or queries.open_records(snapshot):
        return False
    if node.hold or isolation.held_gpu(snapshot) or has_startup_taint(snapshot):
        return False
    if node_pause(node.annotations, snapshot.now) or any(node_faults.sightings(snapshot)):
        return False
    shown = node.condition[1] if node.condition else NO_FAULT
    return shown == NO_FAULT and not queries.listed_faults(snapshot) and queries.health(snapshot).reason == NO_FAULT


class _Counted(NamedTuple):
    nodes: int
    gpus: int
    simulated: bool
    repairs: tuple[datetime, ...]


class Tally:
    """A node is named from the moment that it changes until it has been looked at and found healthy."""

    def __init__(self) -> None:
        self._counted: dict[str, _Counted] = {}
        self._others: set[str] = set()

    def changed(self, name: str) -> None:
        self._counted.pop(name, None)
        self._others.add(name)

    def look_at(self, snapshot: NodeSnapshot, *, has_gpus: bool) -> None:
        """`has_gpus` is False for a node that is gone, and for one that never had any."""
        name, status = snapshot.name, snapshot.health.status if snapshot.health else None
        self.changed(name)
        if not (is_simply_healthy(snapshot) if has_gpus else not queries.open_records(snapshot)):
            return
        self._others.discard(name)
        repairs = recent_repairs(snapshot)
        if status:
            self._counted[name] = _Counted(1, len(status.gpus), bool(status.agent and status.agent.simulated), repairs)
        elif repairs:
            self._counted[name] = _Counted(0, 0, False, repairs)

    def overview(self, now: datetime) -> Overview | None:
        """None while too many nodes would have to be named."""
        if len(self._others) > MOST_NAMED:
            return None
        counted = self._counted.values()
        healthy = HealthyTotals(
            nodes=sum(each.nodes for each in counted),
            gpus=sum(each.gpus for each in counted),
            simulated=sum(each.simulated for each in counted),
            repaired_last_day=sum(now - end < DAY for each in counted for end in each.repairs),
        )
        return Overview(healthy=healthy, others=sorted(self._others))
