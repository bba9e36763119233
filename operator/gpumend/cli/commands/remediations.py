"""Writes a request into a GpuRemediation, and follows what the operator makes of it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.remediation import GpuRemediation, RemediationSpec, RemediationStatus, WaitReason, read_remediation
from gpumend.api.vocabulary import Phase
from gpumend.cli.commands.follow import follow
from gpumend.cli.commands.results import CommandResult
from gpumend.cli.problems import Problem
from gpumend.cli.session import Session
from gpumend.cli.views.screen import FAINT, PLUGIN
from gpumend.kube.resources import REMEDIATIONS
from gpumend.plan.node.output import events
from gpumend.plan.snapshot import NodeSnapshot, Policy


def required_policy(node: NodeSnapshot) -> Policy:
    if node.policy is None:
        raise Problem(f"no GpuRemediationPolicy selects {node.name}, so gpumend leaves it alone.")
    return node.policy


def record_result(record: GpuRemediation, message: str, *, ok: bool = True) -> CommandResult:
    node, phase = record.spec.node_name, record.status.phase
    command = None if ok and phase.closed else f"{PLUGIN} explain {node}"
    return CommandResult(ok=ok, node=node, remediation=record.name, phase=phase, message=message, command=command)


async def follow_record(
    session: Session, record: GpuRemediation, over: Callable[[RemediationStatus], bool], seconds: float, prefix: str
) -> GpuRemediation:
    """The record once it has closed or is `over`. Until then, each thing that happens is told on a line."""
    before, last_check = record.status, None

    async def is_over(current: GpuRemediation) -> bool:
        nonlocal before, last_check
        if current.status.phase.closed or over(current.status):
            return True
        lines = [f"{notice.reason}: {notice.message}" for notice in events.notices(before, current)]
        before, wait = current.status, current.status.waiting
        if wait and wait.reason == WaitReason.CHECKS and wait.message != last_check:
            last_check = wait.message
            lines.append(f"{wait.reason}: {wait.message}")
        for line in lines:
            session.tell(prefix + line, FAINT)
        return False

    see = f"explain {record.spec.node_name}"
    return await follow(session.api, REMEDIATIONS, record, read_remediation, is_over, seconds=seconds, see=see)


def _is_in_maintenance(status: RemediationStatus) -> bool:
    """Whether a Hold has come as far as it does by itself."""
    return status.waiting is not None and status.waiting.reason == WaitReason.IN_MAINTENANCE


async def follow_to_end(session: Session, record: GpuRemediation, seconds: float, prefix: str = "") -> CommandResult:
    def stopped(status: RemediationStatus) -> bool:
        current = status.observed_generation >= record.metadata.generation
        return current and (_is_in_maintenance(status) or bool(status.waiting and status.waiting.needs_person))

    ended = await follow_record(session, record, stopped, seconds, prefix)
    status = ended.status
    message = status.message or (status.waiting.message if status.waiting else "")
    ok = status.phase is Phase.SUCCEEDED or _is_in_maintenance(status)
    return record_result(ended, f"{ended.spec.node_name}: {status.phase}: {message}", ok=ok)


async def patch_record(session: Session, record: GpuRemediation, spec: Json) -> GpuRemediation:
    """The UID keeps the request from reaching a later repair of the same name."""
    patch = {"metadata": {"uid": record.metadata.uid}, "spec": spec}
    return read_remediation(await session.api.patch(REMEDIATIONS, record.name, patch))


async def create_record(session: Session, spec: RemediationSpec) -> GpuRemediation:
    meta = {"generateName": f"{spec.node_name[:200].rstrip('.-')}-"}
    body = {"apiVersion": keys.API_VERSION, "kind": GpuRemediation.KIND, "metadata": meta, "spec": spec.wire()}
    return read_remediation(await session.api.create(REMEDIATIONS, body))


@dataclass(frozen=True)
class PreparedRequest:
    """An approval or a release for one node, checked and not yet written."""

    prompt: str
    send: Callable[[], Awaitable[GpuRemediation]]
    conclude: Callable[[GpuRemediation, str], Awaitable[CommandResult]]
    """Takes the written record, and what to put before each line of progress."""
    must_confirm: bool = True


async def carry_out(session: Session, request: PreparedRequest, *, yes: bool) -> CommandResult:
    session.confirm(request.prompt, yes=yes or not request.must_confirm)
    return await request.conclude(await request.send(), "")
