"""`pause` and `resume`."""

from datetime import datetime, timedelta

from gpumend.api import keys, pause
from gpumend.api.base import find_condition, timestamp
from gpumend.api.maintenance import MaintenancePhase
from gpumend.api.pause import Pause
from gpumend.cli.commands import pause_store
from gpumend.cli.commands.results import CommandResult
from gpumend.cli.nodes import pause_of
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.maintenances import list_maintenances
from gpumend.cli.session import Session
from gpumend.cli.views.screen import PLUGIN, clock
from gpumend.kube.client import ApiError
from gpumend.kube.resources import NODES, POLICIES
from gpumend.kube.tolerant import read_policy_status
from gpumend.plan.policies import TESTING


def _new_pause(reason: str, user: str, now: datetime, lasts: timedelta | None) -> Pause:
    """The reason names the end too, for whoever reads it with kubectl."""
    until = now + lasts if lasts else None
    ends = f", until {clock(until)} UTC" if until else ""
    return Pause(f"{reason or 'no reason given'} ({user}, {now:%Y-%m-%d %H:%M} UTC{ends})", until)


def _for_how_long(new: Pause) -> str:
    return f" until {clock(new.until)} UTC" if new.until else ""


async def _annotate(session: Session, node: str, new: Pause | None) -> None:
    annotations = {keys.PAUSED: new.reason if new else None, keys.PAUSED_UNTIL: pause.stored_end(new) if new else None}
    await session.api.patch(NODES, node, {"metadata": {"annotations": annotations}})


async def pause_node(session: Session, name: str, reason: str, lasts: timedelta | None = None) -> CommandResult:
    node = (await read_node(session, name))[1]
    new = _new_pause(reason, await session.user(), session.api.now(), lasts)
    current = pause_of(node)
    # A node has only one pause, and the one that is there may be someone else's.
    if current and new.until and current.holds(new.until):
        lift = f"To shorten that, first: {PLUGIN} resume {node.name}"
        raise Problem(f"{node.name} is paused for longer already: {current.reason}. {lift}")
    await _annotate(session, node.name, new)
    effect = "it is not cordoned, repaired or given back. A step that has begun still ends."
    message = f"Paused {node.name}{_for_how_long(new)}: {effect}"
    return CommandResult(node=node.name, message=message, until=new.until, command=f"{PLUGIN} resume {node.name}")


async def resume_node(session: Session, name: str) -> CommandResult:
    cluster, node = await read_node(session, name)
    fleet = " The fleet is still paused." if cluster.fleet.pause.reasons else ""
    if node.node is None or node.node.annotations.keys() & {keys.PAUSED, keys.PAUSED_UNTIL}:
        await _annotate(session, node.name, None)
    if node.node and pause_of(node) is None:
        return CommandResult(node=node.name, message=f"{node.name} was not paused.{fleet}")
    return CommandResult(node=node.name, message=f"Resumed {node.name}.{fleet}")


async def pause_fleet(session: Session, reason: str, lasts: timedelta | None = None) -> CommandResult:
    user = await session.user()
    await session.check_namespace(await session.api.list(POLICIES))
    new = _new_pause(reason, user, session.api.now(), lasts)
    await pause_store.write(session, pause_store.entries(pause_store.key_of(user), new))
    effect = "no cordon, eviction or step begins. Steps under way end, and healthy nodes return."
    message = f"Paused the fleet{_for_how_long(new)}: {effect}"
    return CommandResult(message=message, until=new.until, command=f"{PLUGIN} resume")


async def _stopped_work(session: Session) -> list[str]:
    """Only for the message, so a user who may not list them can still resume."""
    try:
        maintenances = await list_maintenances(session.api)
    except ApiError:
        return []
    return [each.name for each in maintenances if each.status.phase is MaintenancePhase.STOPPED]


async def resume_fleet(session: Session, *, everyones: bool) -> CommandResult:
    policies = await session.api.list(POLICIES)
    await session.check_namespace(policies)
    stored, stopped = await pause_store.read(session), await _stopped_work(session)
    pauses = pause_store.pauses(stored, session.api.now())
    own = {pause_store.key_of(await session.user()), pause_store.UNINSTALL}
    lifted = [key for key in pause_store.pauses(stored) if everyones or key in own]
    removed = {name: None for key in lifted for name in pause_store.entries(key, None)}
    await pause_store.write(session, {**removed, pause.RESUMED_AT: timestamp(session.api.now())})
    if others := [reason for key, reason in pauses.items() if key not in lifted]:
        message = f"The fleet is still paused, by someone else: {'; '.join(others)}"
        return CommandResult(ok=False, message=message, command=f"{PLUGIN} resume --all")
    statuses = list(map(read_policy_status, policies))
    ready = (find_condition(status.conditions, "Ready") for status in statuses)
    braked = any(condition and condition.reason == "FailureBrake" for condition in ready)
    done = ["Resumed the fleet."] * bool(pauses) + ["Lifted the failure brake."] * braked
    done += ["Load tests go on."] * any(find_condition(status.conditions, TESTING) for status in statuses)
    done += [f"GpuMaintenance {name} goes on." for name in stopped]
    return CommandResult(message=" ".join(done) or "The fleet was not paused.")
