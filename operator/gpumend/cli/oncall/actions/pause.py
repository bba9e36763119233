"""`pause` and `resume`."""

from datetime import UTC, datetime

from gpumend.api import keys, pause
from gpumend.api.base import find_condition, timestamp
from gpumend.api.policy import PolicyStatus
from gpumend.cli.oncall.actions import pause_store
from gpumend.cli.oncall.actions.repair_commands import CommandResult
from gpumend.cli.oncall.session import Session
from gpumend.cli.oncall.snapshot import gather_node
from gpumend.cli.oncall.views.node_summary import PLUGIN
from gpumend.kube.resources import NODES, POLICIES


def _signed(reason: str, user: str) -> str:
    return f"{reason or 'no reason given'} ({user}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC)"


async def pause_node(session: Session, name: str, reason: str) -> CommandResult:
    node = (await gather_node(session, name))[1].name
    signed = _signed(reason, await session.user())
    await session.api.patch(NODES, node, {"metadata": {"annotations": {keys.PAUSED: signed}}})
    message = f"Paused {node}: it is not cordoned, repaired or given back. A step that has begun still ends."
    return CommandResult(node=node, message=message, command=f"{PLUGIN} resume {node}")


async def resume_node(session: Session, name: str) -> CommandResult:
    snapshot, node = await gather_node(session, name)
    fleet = " The fleet is still paused." if snapshot.pauses else ""
    if node.facts and keys.PAUSED not in node.facts.annotations:
        return CommandResult(node=node.name, message=f"{node.name} was not paused.{fleet}")
    await session.api.patch(NODES, node.name, {"metadata": {"annotations": {keys.PAUSED: None}}})
    return CommandResult(node=node.name, message=f"Resumed {node.name}.{fleet}")


async def pause_fleet(session: Session, reason: str) -> CommandResult:
    user = await session.user()
    await session.check_namespace(await session.api.list(POLICIES))
    await pause_store.write(session, {pause_store.key_of(user): _signed(reason, user)})
    message = "Paused the fleet: no cordon, eviction or step begins. Steps under way end, and healthy nodes return."
    return CommandResult(message=message, command=f"{PLUGIN} resume")


async def resume_fleet(session: Session, *, everyones: bool) -> CommandResult:
    policies = await session.api.list(POLICIES)
    await session.check_namespace(policies)
    pauses = pause_store.pauses(await pause_store.read(session))
    own = {pause_store.key_of(await session.user()), pause_store.UNINSTALL}
    lifted = [key for key in pauses if everyones or key in own]
    await pause_store.write(session, {**dict.fromkeys(lifted), pause.RESUMED_AT: timestamp(session.api.now())})
    if others := [reason for key, reason in pauses.items() if key not in lifted]:
        message = f"The fleet is still paused, by someone else: {'; '.join(others)}"
        return CommandResult(ok=False, message=message, command=f"{PLUGIN} resume --all")
    ready = (find_condition(PolicyStatus.model_validate(p.get("status") or {}).conditions, "Ready") for p in policies)
    braked = any(condition and condition.reason == "FailureBrake" for condition in ready)
    done = ["Resumed the fleet."] * bool(lifted) + ["Lifted the failure brake."] * braked
    return CommandResult(message=" ".join(done) or "The fleet was not paused.")
