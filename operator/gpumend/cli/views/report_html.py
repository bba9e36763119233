"""`report -o html`: one page that runs no script and loads nothing, so that it can be mailed."""

from collections.abc import Sequence
from datetime import datetime
from xml.etree.ElementTree import Element, tostring

from gpumend.cli.views import availability, charts, namespace_report, quarantines, report
from gpumend.cli.views.availability import DayShare, Lost, NodeShare
from gpumend.cli.views.losses import TITLES
from gpumend.cli.views.markup import Page, tag
from gpumend.cli.views.namespace_report import NamespaceReport
from gpumend.cli.views.observed import Result
from gpumend.cli.views.report import FleetReport
from gpumend.cli.views.screen import BAD, FAINT
from gpumend.cli.views.sheet import hours, percent
from gpumend.observe.text import counted

# The colours are Okabe and Ito's, which people who are colour-blind can tell apart.
_STYLE = """
:root { color-scheme: light dark; --page: #f4f5f7; --card: #fff; --ink: #1c2128; --faint: #5d6672; --line: #e1e4e8;
  --warn: #9a4b00; --warn-page: #fff5e5 }
@media screen and (prefers-color-scheme: dark) { :root { --page: #14171c; --card: #1e232b; --ink: #e6e9ee;
  --faint: #9aa4b1; --line: #333a45; --warn: #ffb454; --warn-page: #33280f } }
* { box-sizing: border-box; print-color-adjust: exact }
body { margin: 0 auto; max-width: 1080px; padding: 28px 20px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif }
h1 { margin: 0; font-size: 26px } h2 { margin: 0 0 10px; font-size: 17px } p { margin: 10px 0 0 }
header p { margin: 2px 0 0; color: var(--faint) }
section, .tiles div { background: var(--card); border: 1px solid var(--line); border-radius: 8px; padding: 16px 20px }
section { margin-top: 14px; break-inside: avoid }
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(160px, 1fr)); gap: 14px; margin-top: 18px }
.tiles b { display: block; font-size: 30px; line-height: 1.25 } .tiles small { color: var(--faint); font-size: 13px }
.warnings { margin: 14px 0 0; padding: 10px 20px 10px 36px; border-radius: 8px; background: var(--warn-page) }
.warn, .warnings { color: var(--warn) } .faint { color: var(--faint); font-size: 13px }
.scroll { overflow-x: auto } .scroll + .scroll, p + .scroll { margin-top: 14px }
table { width: 100%; border-collapse: collapse; font-size: 14px }
th { color: var(--faint); font-size: 11px; letter-spacing: .04em; text-align: left }
th, td { padding: 5px 24px 5px 0; white-space: nowrap; vertical-align: top } td { border-top: 1px solid var(--line) }
th:last-child, td:last-child { width: 100%; min-width: 180px; padding-right: 0; white-space: normal;
  overflow-wrap: anywhere; text-align: left }
.number { text-align: right; font-variant-numeric: tabular-nums }
.days { display: block; width: 100% } .days line { stroke: var(--line) }
.days text { fill: var(--faint); font-size: 12px } .bar { display: block; width: 100%; height: 14px; margin-top: 3px }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 0 0 8px; padding: 0; list-style: none;
  font-size: 13px }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 6px; border-radius: 2px }
th:last-child, td:last-child:has(.bar) { min-width: 60px }
@media (max-width: 640px) { .days text { font-size: 21px } .days .second { display: none }
  th, td { padding-right: 12px } th { white-space: normal } }
rect { fill: var(--cause) } i { background: var(--cause) }
.Quarantine { --cause: #d55e00 } .Repair { --cause: #e69f00 } .PlannedWork { --cause: #56b4e9 }
.HungJob { --cause: #0072b2 } .IdleJob { --cause: #009e73 } .FaultyInService { --cause: #cc79a7 }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _when(moment: datetime) -> str:
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M}"


def _tile(title: str, figure: str, note: str) -> Element:
    return tag("div", title, tag("b", figure), tag("small", note))


def _document(title: str, found: FleetReport | NamespaceReport, tiles: Sequence[Element], page: Page) -> str:
    style = Element("style")
    style.text = _STYLE
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}, {found.since:%Y-%m-%d} to {found.until:%Y-%m-%d}"),
        style,
    )
    header = tag("header", tag("h1", title), tag("p", f"{_when(found.since)} to {_when(found.until)} UTC"))
    warnings = [tag("ul", *(tag("li", each) for each in found.warnings), class_="warnings")] * bool(found.warnings)
    footer = tag("p", f"Made by gpumend on {_when(found.time)} UTC.", class_="faint")
    body = tag("body", header, tag("div", *tiles, class_="tiles"), *warnings, *page.sections, footer)
    # In ASCII, so that no terminal or mail program can spoil it.
    return f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), 'us-ascii', 'html').decode()}\n"


def _losses(lost: Lost, days: Sequence[DayShare], page: Page, method: str) -> None:
    if not any(any(day.by_cause.values()) for day in days):
        page.heading("No GPU-hour is known to have been lost")
        page.say((method, FAINT))
        return
    page.heading(f"GPU-hours lost, by {'day' if charts.days_per_column(days) == 1 else 'week'}")
    page.add(charts.legend(lost.by_cause), charts.by_day(days))
    page.heading("GPU-hours lost, by cause")
    most = max(lost.by_cause.values())
    rows = ((cause, lost.by_cause[cause]) for cause in availability.worst_causes(lost.by_cause))
    page.table(
        ("CAUSE", "GPU-HOURS", "SHARE", ""),
        [(TITLES[c], hours(own), f"{own / lost.gpu_hours_lost:.0%}", charts.bar({c: own}, most)) for c, own in rows],
    )
    page.say((method, FAINT))


def _worst_nodes(nodes: Sequence[NodeShare], page: Page, most: int | None) -> None:
    if not (nodes and (full := nodes[0].gpu_hours_lost)):
        return
    page.heading(f"Worst nodes ({len(nodes):,} lost any)")
    page.add(charts.legend({cause: lost for node in nodes[:most] for cause, lost in node.by_cause.items()}))
    page.table(
        ("NODE", "POOL", "AVAILABLE", "GPU-HOURS LOST", ""),
        [
            (
                n.node + " (gone)" * n.gone,
                n.pool,
                percent(n.percent_available),
                hours(n.gpu_hours_lost),
                charts.bar(n.by_cause, full),
            )
            for n in nodes[:most]
        ],
    )


def _fleet_tiles(found: FleetReport) -> list[Element]:
    fleet, actions = found.availability, found.observed.actions
    since, known = fleet.counted_since, fleet.gpu_hours is not None
    scope = "no records" if since is None else f"since {_when(since)}" if since > found.since else "of the whole period"
    tiles = [
        _tile("GPU availability", percent(fleet.percent_available), scope),
        _tile("GPU-hours lost", hours(fleet.gpu_hours_lost if known else None), f"of {hours(fleet.gpu_hours)}" * known),
        _tile(
            "Quarantines",
            f"{len(found.quarantines):,}" if known else "unknown",
            quarantines.tally(found.quarantines) * bool(found.quarantines),
        ),
    ]
    if actions:
        recovered, unknown = (sum(a.result is result for a in actions) for result in (Result.RECOVERED, Result.UNKNOWN))
        note = "recovered by themselves" + f"; {unknown:,} unknown" * bool(unknown)
        tiles.append(_tile("False alarms in Observe", f"{recovered:,} of {len(actions):,}", note))
    return tiles


def of_fleet(found: FleetReport, *, everything: bool) -> str:
    page, fleet, most = Page(), found.availability, None if everything else report.MOST
    if found.errors:
        page.heading("This is incomplete", BAD)
        page.table((), [(error,) for error in found.errors])
    _losses(fleet, fleet.days, page, availability.METHOD)
    _worst_nodes(fleet.nodes, page, most)
    availability.render_pools(fleet.pools, page)
    report.render_details(found, page, most)
    return _document("GPU fleet report", found, _fleet_tiles(found), page)


def of_namespace(found: NamespaceReport, *, everything: bool) -> str:
    page, jobs = Page(), found.jobs
    _losses(found, found.days, page, namespace_report.METHOD)
    namespace_report.render_details(found, page, None if everything else namespace_report.MOST)
    tiles = [
        _tile("GPU-hours lost", hours(found.gpu_hours_lost), f"by {counted(len(jobs), 'job')}"),
        _tile("Hangs", f"{sum(job.hangs for job in jobs):,}", counted(sum(job.restarts for job in jobs), "restart")),
        _tile("Idle spells", f"{sum(job.idle_spells for job in jobs):,}", ""),
    ]
    return _document(f"GPU report for namespace {found.namespace}", found, tiles, page)
