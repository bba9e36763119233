"""`drill`: raises and clears a fault that is marked as fake."""

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.health import Fault, GpuHealth
from gpumend.api.remediation import RemediationSpec
from gpumend.api.vocabulary import Kind, Mode, Remedy, Severity, Source
from gpumend.cli.commands.results import CommandResult, why_nothing_happens
from gpumend.cli.gpu_names import pci_addresses
from gpumend.cli.nodes import draft_repair, is_held, reported
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.pods import read_pods
from gpumend.cli.session import Session
from gpumend.cli.views import prompts
from gpumend.cli.views.screen import PLUGIN
from gpumend.detect import catalog
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS
from gpumend.plan import isolation, queries, remediations

ATTEMPTS = 5


def drill_verdict(kind: Kind | None, remedy: Remedy | None, xid: int | None) -> tuple[Kind, Severity, Remedy]:
    """What a drill's fault is: the catalog's verdict on its Xid, or a GSP time-out, unless a flag says otherwise."""
    if xid is None:
        return kind or Kind.GSP_TIMEOUT, Severity.CRITICAL, remedy or Remedy.RESET_GPU
    verdict = catalog.XIDS.get(xid, catalog.UNKNOWN_XID)
    # Whoever names a remedy wants to see it applied, also for an Xid that is otherwise only reported.
    promoted = remedy not in (None, Remedy.NONE) and verdict.severity is Severity.INFO
    return kind or verdict.kind, Severity.CRITICAL if promoted else verdict.severity, remedy or verdict.remedy


async def drill(
    session: Session,
    name: str,
    kind: Kind | None,
    remedy: Remedy | None,
    xid: int | None,
    gpu: str | None,
    *,
    yes: bool,
) -> CommandResult:
    kind, severity, remedy = drill_verdict(kind, remedy, xid)
    cluster, node = await read_node(session, name)
    if not reported(node).gpus:
        raise Problem(f"no agent has reported a GPU on {node.name}.")
    if any(not remediations.is_set_aside(record.status) for record in queries.open_records(node)):
        raise Problem(f"{node.name} has an open repair already: {PLUGIN} explain {node.name}")
    if any(fault.source == Source.DRILL for fault in queries.current_faults(node)):
        raise Problem(f"{node.name} has a drill already. To end it: {PLUGIN} drill {node.name} --clear")
    (pci,) = pci_addresses(node, [gpu or (isolation.gpus_in_service(node) or [reported(node).gpus[0].pci])[0]])
    if pci == isolation.set_aside_address(node):
        raise Problem(f"GPU {pci} is out already: {PLUGIN} explain {node.name}")
    fault = Fault(
        id="/".join(("drill", pci, kind, *([] if xid is None else [str(xid)]))),
        kind=kind,
        severity=severity,
        remedy=remedy,
        pci=pci,
        xid=xid,
        boot_id=node.boot_id,
        first_seen=cluster.now,
        source=Source.DRILL,
        message=f"a drill by {await session.user()}: nothing is wrong with this GPU",
    )
    response = queries.response_to(fault, node) if node.policy else None
    acts = response if response and response.mode is not Mode.OBSERVE else None
    if acts:
        after = "After approval, " if acts.mode is Mode.APPROVE else ""
        spec = RemediationSpec(node_name=node.name, trigger="Fault")
        draft = draft_repair(node, spec, await read_pods(session.api, node.name)).add_faults([fault])
        real = f"The fault is fake, and the repair is real. {prompts.describe_hold(draft, acts.ladder[0])} {after}"
        session.confirm(real + prompts.describe_first_step(draft), yes=yes)
        fault = fault.replace(first_seen=session.api.now())
    body: Json = {"apiVersion": keys.API_VERSION, "kind": GpuHealth.KIND, "metadata": {"name": node.name}}
    body["status"] = {"faults": [fault.wire()]}
    await session.api.patch(HEALTHS, node.name, body, subresource="status", kind="apply")
    message = f"Raised a drill on {node.name}: {fault.title}."
    if acts:
        return CommandResult(
            node=node.name, message=message + why_nothing_happens(cluster), command=f"{PLUGIN} status --watch"
        )
    message += " No policy acts on it, so it stays until you clear it."
    return CommandResult(node=node.name, message=message, command=f"{PLUGIN} drill {node.name} --clear")


async def clear_drill(session: Session, name: str) -> CommandResult:
    node = (await read_node(session, name))[1]
    for _ in range(ATTEMPTS):
        body = await session.api.get(HEALTHS, node.name) or {}
        faults = (body.get("status") or {}).get("faults") or []
        real = [fault for fault in faults if fault.get("source") != Source.DRILL]
        if real == faults:
            return CommandResult(node=node.name, message=f"{node.name} has no drill.")
        try:
            patch, version = {"status": {"faults": real}}, body["metadata"]["resourceVersion"]
            await session.api.patch(HEALTHS, node.name, patch, subresource="status", if_version=version)
        except ApiError as error:
            if not error.stale:
                raise
        else:
            rest = " A step that has begun ends first; then the node is checked and returns." if is_held(node) else ""
            return CommandResult(node=node.name, message=f"Cleared the drill on {node.name}.{rest}")
    raise Problem(f"GpuHealth {node.name} keeps changing. Try again.")
