"""`report -n`: what hangs have cost one namespace. It is made from that namespace's incidents alone."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api.base import Time
from gpumend.api.incident import GpuJobIncident
from gpumend.cli.views import hang_cost, losses, observed
from gpumend.cli.views.availability import Account, Calendar, DayShare, Lost
from gpumend.cli.views.hang_cost import JobCost
from gpumend.cli.views.observed import Action
from gpumend.cli.views.period import Period, past_the_records, retention
from gpumend.cli.views.screen import FAINT, PLUGIN, Screen, clock
from gpumend.cli.views.sheet import Sheet, hours

MOST = 10
METHOD = (
    "A job counts with all its GPUs, from when it stood still. Work that is done again after a restart is not"
    " counted, nor are evictions for a node's repair, which the namespace's Events tell of."
)


class NamespaceReport(Lost):
    namespace: str
    since: Time
    until: Time
    time: Time
    jobs: list[JobCost]
    days: list[DayShare]
    """Those for which records are kept."""
    would_restart: list[Action]
    """What Enforce would have done, where the job's nodes are in Observe."""
    warnings: list[str]


def report(namespace: str, incidents: Sequence[GpuJobIncident], period: Period, now: datetime) -> NamespaceReport:
    # A tenant may not read the policies, but a finished incident says how long it is kept.
    ends = ((each.status.finished_at, each.status.expires_at) for each in incidents)
    kept = min((expires - ended for ended, expires in ends if ended and expires), default=retention([]))
    total, calendar, first = Account(), Calendar(), max(period.since, now - kept)
    for _, loss in losses.of_jobs(incidents, now):
        for start, end, cause, gpus in losses.counted_once([loss], loss.gpus or 0, period):
            first = min(first, start)
            for day, length in calendar.split(start, end):
                for account in (day, total):
                    account.lost[cause] += length * gpus
    return NamespaceReport(
        namespace=namespace,
        since=period.since,
        until=period.until,
        time=now,
        jobs=hang_cost.job_costs(incidents, period, now),
        days=calendar.days(Period(first, period.until)) if first < period.until else [],
        would_restart=observed.in_order(observed.of_jobs(incidents, period)),
        warnings=[*past_the_records(kept, period, now), *observed.unjudged_jobs(incidents, period)],
        **total.fields(),
    )


def render_details(found: NamespaceReport, sheet: Sheet, most: int | None) -> None:
    if found.jobs:
        sheet.heading(hang_cost.total(found.jobs))
        sheet.table(
            ("JOB", *hang_cost.COLUMNS, "LAST SEEN"),
            [(job.job, *hang_cost.cells(job), job.last_seen) for job in found.jobs[:most]],
        )
        sheet.say((f"For a job's suspect and stacks: {PLUGIN} explain KIND/NAME -n {found.namespace}", FAINT), indent=2)
    if found.would_restart:
        sheet.heading("What Enforce would have done")
        observed.render_actions(found.would_restart, sheet, most)


def render(found: NamespaceReport, screen: Screen, *, everything: bool) -> None:
    screen.say(
        (f"Namespace {found.namespace} lost {hours(found.gpu_hours_lost)} GPU-hours to hung and idle jobs.", "bold")
    )
    screen.say(f"From {clock(found.since)} to {clock(found.until)} UTC.")
    screen.warnings(found.warnings)
    screen.say((METHOD, FAINT))
    render_details(found, screen, None if everything else MOST)
    if not everything and max(len(found.jobs), len(found.would_restart)) > MOST:
        screen.heading(f"Lists are cut at {MOST}; --all shows everything.", FAINT)
