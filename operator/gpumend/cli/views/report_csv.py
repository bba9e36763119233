"""`report -o csv`: one table, in which no cell is a formula to a spreadsheet. An empty cell is unknown."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gpumend.api.base import timestamp
from gpumend.cli.views.availability import Lost, Share
from gpumend.cli.views.losses import Cause
from gpumend.cli.views.namespace_report import NamespaceReport
from gpumend.cli.views.observed import Action, Result
from gpumend.cli.views.report import FleetReport
from gpumend.observe.text import plain

_Row = dict[str, str | float | None]
_CAUSES = {cause: re.sub("(?<=.)(?=[A-Z])", "_", cause).lower() for cause in Cause}
_FLEET = ("gpu_hours", "percent_available", "gpu_hours_lost", *_CAUSES.values(), "quarantines")
_OBSERVED = ("would_have_acted", "recovered", "unknown")
# Where a spreadsheet splits at another character than the comma, a cell begins there too.
_FORMULA = re.compile(r"""(^|[;,])(?=[\s"]*[-+=@\uff0d\uff0b\uff1d\uff20])""")


def _table(columns: Sequence[str], rows: Iterable[_Row]) -> str:
    writer = csv.DictWriter(text := io.StringIO(), columns, lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({k: _FORMULA.sub(r"\1'", plain(v)) if isinstance(v, str) else v for k, v in row.items()})
    return text.getvalue()


def _lost(lost: Lost, causes: Iterable[Cause]) -> _Row:
    return {"gpu_hours_lost": lost.gpu_hours_lost, **{_CAUSES[cause]: lost.by_cause.get(cause, 0) for cause in causes}}


def _share(share: Share) -> _Row:
    if share.gpu_hours is None and not share.gpu_hours_lost:
        return {}
    return {"gpu_hours": share.gpu_hours, "percent_available": share.percent_available, **_lost(share, Cause)}


def _observed(actions: Iterable[Action]) -> _Row:
    count = Counter(each.result for each in actions)
    return dict(zip(_OBSERVED, (count.total(), count[Result.RECOVERED], count[Result.UNKNOWN]), strict=True))


def _fleet_rows(found: FleetReport) -> Iterator[_Row]:
    fleet, actions = found.availability, found.observed.actions
    period = {
        "since": timestamp((fleet.counted_since or found.since).replace(microsecond=0)),
        "until": timestamp(found.until.replace(microsecond=0)),
    }
    yield {"scope": "fleet", **period, **_share(fleet), "quarantines": len(found.quarantines), **_observed(actions)}
    pools = {pool.pool: _share(pool) | {"quarantines": pool.quarantines} for pool in fleet.pools}
    for name in dict.fromkeys([*pools, *(each.pool for each in actions)]):
        own = _observed(each for each in actions if each.pool == name)
        yield {"scope": "pool", "name": name, "pool": name, **period, **pools.get(name, {}), **own}
    for node in fleet.nodes:
        yield {
            "scope": "node",
            "name": node.node,
            "pool": node.pool,
            **period,
            **_share(node),
            "quarantines": node.quarantines,
        }
    yield from ({"scope": "day", "name": str(day.day), **_share(day)} for day in fleet.days)
    for cost in found.hung_jobs:
        yield {"scope": "namespace", "name": cost.namespace, **period, **_of_jobs(cost.gpu_hours, cost.idle_gpu_hours)}


def _of_jobs(hung: float, idle: float) -> _Row:
    return {"gpu_hours_lost": round(hung + idle, 4), _CAUSES[Cause.HUNG]: hung, _CAUSES[Cause.IDLE]: idle}


def of_fleet(found: FleetReport) -> str:
    """A row for the fleet, then for each pool, node, day and namespace. `scope` tells them apart."""
    return _table(("scope", "name", "pool", "since", "until", *_FLEET, *_OBSERVED), _fleet_rows(found))


def of_namespace(found: NamespaceReport) -> str:
    """A row for each job."""
    rows: Iterator[_Row] = (
        {"namespace": job.namespace, "job": job.job, **_of_jobs(job.gpu_hours, job.idle_gpu_hours)}
        | {"hangs": job.hangs, "idle_spells": job.idle_spells, "restarts": job.restarts, "last_seen": job.last_seen}
        for job in found.jobs
    )
    return _table(("namespace", "job", *_of_jobs(0, 0), "hangs", "idle_spells", "restarts", "last_seen"), rows)
