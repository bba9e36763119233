"""How far a GpuMaintenance has come, as `status` and `maintain` show it."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api.base import Model, Time, find_condition
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, NodeProgress, PlannedStep
from gpumend.api.network_test import NetworkTestStatus
from gpumend.api.versions import VersionTally
from gpumend.cli.views import network_test
from gpumend.cli.views.screen import BAD, FAINT, GOOD, PLUGIN, WARN, Part, Screen, age
from gpumend.observe.text import counted, some

MOST = 8
_STYLES = {MaintenancePhase.SUCCEEDED: GOOD, MaintenancePhase.FAILED: BAD, MaintenancePhase.STOPPED: BAD}


class MaintenanceProgress(Model):
    name: str
    step: PlannedStep
    reason: str
    phase: MaintenancePhase
    needs_person: bool
    message: str
    """The tally, or else what a person has to see to."""
    since: Time | None
    finished_at: Time | None
    progress: str
    total: int
    waiting: int
    active: list[NodeProgress]
    blocked: list[NodeProgress]
    done: list[str]
    failed: list[NodeProgress]
    skipped: list[NodeProgress]
    network_test: NetworkTestStatus | None = None
    versions: list[VersionTally] | None = None


def progress_of(maintenance: GpuMaintenance) -> MaintenanceProgress:
    status = maintenance.status
    person, tally = (find_condition(status.conditions, kind) for kind in ("NeedsPerson", "Succeeded"))
    call = person if person and person.status == "True" else None
    shown = call or tally
    return MaintenanceProgress(
        name=maintenance.name,
        step=maintenance.spec.step,
        reason=maintenance.spec.reason,
        phase=status.phase,
        needs_person=call is not None or status.phase is MaintenancePhase.STOPPED,
        message=shown.message if shown else "the operator has not taken it up",
        since=maintenance.metadata.creation_timestamp,
        finished_at=status.finished_at,
        progress=status.progress,
        total=status.total,
        waiting=status.waiting,
        active=status.active,
        blocked=status.blocked,
        done=status.done,
        failed=status.failed,
        skipped=status.skipped,
        network_test=status.network_test,
        versions=status.versions,
    )


def _row(each: MaintenanceProgress, now: datetime) -> list[Part]:
    why = f"{each.step}{f' ({each.reason})' if each.reason else ''}: {each.message.replace('`', '')}"
    return [(each.name, BAD if each.needs_person else "bold"), each.phase, each.progress, age(each.since, now), why]


def show_list(found: Sequence[MaintenanceProgress], now: datetime, screen: Screen, *, everything: bool) -> None:
    """One row for each."""
    if not found:
        return
    shown = found[: None if everything else MOST]
    screen.heading(f"Planned work ({len(found):,})")
    screen.table(("NAME", "PHASE", "DONE", "AGE", "WORK"), (_row(each, now) for each in shown))
    more = f"{len(found) - len(shown):,} more; --all shows them. " if len(shown) < len(found) else ""
    screen.say((f"{more}More about one: {PLUGIN} maintain --progress NAME", FAINT), indent=2)


def show_nodes(found: MaintenanceProgress, screen: Screen, *, everything: bool) -> None:
    """Where each of its nodes stands."""
    reason, finished = f" ({found.reason})" if found.reason else "", f", {found.progress}" if found.progress else ""
    style = BAD if found.needs_person else _STYLES.get(found.phase, WARN)
    screen.say((f"{found.name}: {found.step}{reason}: {found.phase}{finished}.", style))
    screen.say(found.message.replace("`", ""), indent=2)
    parts = {"Failed": found.failed, "Now": found.active, "Cannot be taken": found.blocked, "Skipped": found.skipped}
    for heading, entries in parts.items():
        if shown := entries[: None if everything else MOST]:
            screen.heading(f"{heading} ({len(entries):,})")
            screen.table((), [(entry.node, entry.message.replace("`", "")) for entry in shown])
        screen.more(entries, shown)
    if found.network_test:
        network_test.render(found.network_test, screen, everything=everything)
    if found.done:
        screen.heading(f"Done ({len(found.done):,})")
        screen.say(some(found.done, len(found.done) if everything else MOST), indent=2)
    if found.versions:
        screen.heading("Before and after")
    for each in found.versions or ():
        screen.say(f"{counted(each.count, 'node')}: {each}", indent=2)
        if len(found.versions or ()) > 1:
            screen.say((some(each.nodes, len(each.nodes) if everything else MOST, total=each.count), FAINT), indent=4)
