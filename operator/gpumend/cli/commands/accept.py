"""`accept`: lets the policy act on a fault that was there before its check first ran."""

from gpumend.api import keys
from gpumend.api.health import Fault
from gpumend.api.vocabulary import StepKind
from gpumend.cli.commands.repair_commands import CommandResult, repair
from gpumend.cli.reads.cluster import gather_node
from gpumend.cli.session import Problem, Session
from gpumend.cli.views.node_summary import PLUGIN
from gpumend.kube.resources import NODES
from gpumend.plan import queries
from gpumend.plan.snapshot import NodeSnapshot


def _consequence(fault: Fault, view: NodeSnapshot) -> str:
    response = queries.response_to(fault.replace(preexisting=None), view)
    return f"{fault.title}: {', then '.join(response.ladder)} (mode {response.mode})." if response else ""


async def accept(session: Session, name: str, ids: list[str], *, yes: bool) -> CommandResult:
    """Accepts these preexisting faults of a node, or all that it has now."""
    snapshot, node = await gather_node(session, name)
    view = node.view(snapshot.now)
    waiting = {fault.id: fault for fault in queries.unaccepted_faults(view)}
    if not waiting:
        raise Problem(f"{node.name} has no preexisting fault that waits to be accepted.")
    if unknown := [fault_id for fault_id in ids if fault_id not in waiting]:
        raise Problem(f"{node.name} has no preexisting fault {unknown[0]}. It has {', '.join(waiting)}.")
    faults = [waiting[fault_id] for fault_id in ids or waiting]
    consequences = " ".join(_consequence(fault, view) for fault in faults)
    session.confirm(f"The policy may then cordon and drain {node.name}. {consequences}", yes=yes)
    accepted = queries.accepted_ids(view) | {fault.id for fault in faults}
    await session.api.patch(NODES, node.name, {"metadata": {"annotations": {keys.ACCEPT: ",".join(sorted(accepted))}}})
    message = f"Accepted {', '.join(fault.title for fault in faults)} on {node.name}."
    return CommandResult(node=node.name, message=message, command=f"{PLUGIN} explain {node.name}")


async def repair_by_default(
    session: Session, name: str, reason: str, *, yes: bool, wait: float | None
) -> CommandResult:
    """`repair` with no step and no GPU. A node's preexisting faults get their own remedy; any other node a reset."""
    snapshot, node = await gather_node(session, name)
    view = node.view(snapshot.now)
    responses = (queries.response_to(f.replace(preexisting=None), view) for f in queries.unaccepted_faults(view))
    first_steps = (response.ladder[0] for response in responses if response)
    step = max(first_steps, key=lambda rung: rung.rank, default=StepKind.RESET_GPU)
    if step is StepKind.WAIT_FOR_RECOVERY:
        return await accept(session, name, [], yes=yes)
    return await repair(session, name, step, [], reason, yes=yes, wait=wait)
