"""`accept`: lets the policy act on a fault that was there before its check first ran."""

from gpumend.api import keys
from gpumend.api.health import Fault
from gpumend.cli.commands.results import CommandResult
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.session import Session
from gpumend.cli.views.screen import PLUGIN
from gpumend.kube.resources import NODES
from gpumend.plan import queries
from gpumend.plan.snapshot import NodeSnapshot


def _consequence(fault: Fault, node: NodeSnapshot) -> str:
    response = queries.response_to(fault.replace(preexisting=None), node)
    return f"{fault.title}: {', then '.join(response.ladder)} (mode {response.mode})." if response else ""


async def accept(session: Session, name: str, ids: list[str], *, yes: bool) -> CommandResult:
    """Accepts these preexisting faults of a node, or all that it has now."""
    _, node = await read_node(session, name)
    waiting = {fault.id: fault for fault in queries.unaccepted_faults(node)}
    if not waiting:
        raise Problem(f"{node.name} has no preexisting fault that waits to be accepted.")
    if unknown := [fault_id for fault_id in ids if fault_id not in waiting]:
        raise Problem(f"{node.name} has no preexisting fault {unknown[0]}. It has {', '.join(waiting)}.")
    faults = [waiting[fault_id] for fault_id in ids or waiting]
    consequences = " ".join(_consequence(fault, node) for fault in faults)
    session.confirm(f"The policy may then cordon and drain {node.name}. {consequences}", yes=yes)
    accepted = queries.accepted_ids(node) | {fault.id for fault in faults}
    await session.api.patch(NODES, node.name, {"metadata": {"annotations": {keys.ACCEPT: ",".join(sorted(accepted))}}})
    message = f"Accepted {', '.join(fault.title for fault in faults)} on {node.name}."
    return CommandResult(node=node.name, message=message, command=f"{PLUGIN} explain {node.name}")
