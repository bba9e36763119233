"""The part of `report` about quarantines, also those that have ended."""

from collections.abc import Iterator
from datetime import datetime

from gpumend.api.base import Model, Time
from gpumend.api.verdict import worst_fault
from gpumend.cli.state import ClusterState
from gpumend.cli.views.losses import quarantined_at
from gpumend.cli.views.period import Period
from gpumend.cli.views.screen import age, clock
from gpumend.cli.views.sheet import Sheet
from gpumend.observe.text import counted
from gpumend.plan.snapshot import NodeSnapshot


class Quarantine(Model):
    node: str
    gpu: str | None
    """The one card that was held, if the node was not."""
    since: Time
    until: Time | None
    """Absent while it lasts."""
    reason: str


def _of_node(node: NodeSnapshot) -> Iterator[Quarantine]:
    """A quarantine that passes to another record, as for a Hold, is still one."""
    found = list[Quarantine]()
    held = (record.status for record in node.records if record.status.carried_over or quarantined_at(record.status))
    for status in sorted(held, key=lambda status: status.started_at or node.now):
        since, until = quarantined_at(status), status.finished_at if status.phase.closed else None
        if found and status.carried_over and status.carried_over.quarantine:
            found[-1] = found[-1].replace(until=until)
        elif since:
            card, fault = status.isolation, worst_fault(status.faults)
            reason = fault.title if fault else status.steps[-1].message if status.steps else ""
            gpu = card.pci if card and not card.needs_node else None
            found.append(Quarantine(node=node.name, gpu=gpu, since=since, until=until, reason=reason))
    yield from found


def find(cluster: ClusterState, period: Period) -> list[Quarantine]:
    """Those that last come first, then the newest."""
    found = (each for node in cluster.nodes.values() for each in _of_node(node))
    within = [each for each in found if period.touches(each.since, each.until)]
    return sorted(within, key=lambda each: (each.until is None, each.since), reverse=True)


def tally(found: list[Quarantine]) -> str:
    held = sum(each.until is None for each in found)
    return f"{held:,} still held, {len(found) - held:,} ended"


def render(found: list[Quarantine], sheet: Sheet, most: int | None, now: datetime) -> None:
    if found:
        sheet.heading(f"{counted(len(found), 'quarantine')}: {tally(found)}")
        sheet.table(
            ("NODE", "HELD", "SINCE", "FOR", "ENDED", "WHY"),
            [
                (
                    q.node,
                    q.gpu or "node",
                    clock(q.since)[:-3],
                    age(q.since, q.until or now),
                    "yes" if q.until else "no",
                    q.reason,
                )
                for q in found[:most]
            ],
        )
