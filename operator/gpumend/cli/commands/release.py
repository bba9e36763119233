"""`release`: has a held node checked and given back."""

import uuid

from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import GpuRemediation, Release, RemediationSpec
from gpumend.api.vocabulary import StepKind
from gpumend.cli.commands.remediations import (
    PreparedRequest,
    carry_out,
    create_record,
    follow_record,
    patch_record,
    record_result,
    required_policy,
)
from gpumend.cli.commands.results import CommandResult, why_nothing_happens
from gpumend.cli.nodes import is_cordoned, is_held, pause_of, planned_work_of, waiting_hold
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import PLUGIN
from gpumend.plan import queries, remediations
from gpumend.plan.snapshot import NodeSnapshot


def _release_prompt(node: NodeSnapshot, release: Release) -> str:
    if release.force:
        return f"This returns {node.name} to service without any check of its GPUs."
    if release.replaced:
        what = "The GPUs that are there now count as complete, and earlier repairs no longer count against its limits."
        return f"{node.name}: {what} If the checks fail, it is quarantined."
    active, work = queries.active_record(node), planned_work_of(node)
    held_for = f" ({active.status.summary})" if active else ""
    if active and work and work.cause != "NewNode" and not remediations.needs_checks(active.status):
        return f"{node.name}{held_for} is left out of that work, and returns to service."
    return f"{node.name}{held_for} is checked, and returns to service if it passes."


def _release_result(node: NodeSnapshot, record: GpuRemediation) -> CommandResult:
    status = record.status
    # Planned work has no fault to answer.
    returned = status.reason != PlannedEnd.SUPERSEDED if remediations.planned_work(record) else status.answered
    if not (status.phase.closed and returned):
        unconfirmed = status.recovery.checks_failed if status.recovery else None
        why = status.message or status.checks_failed or unconfirmed or status.phase
        return record_result(record, f"{node.name} was not released: {why}", ok=False)
    if work := waiting_hold(node):
        message = f"{node.name} is released: {status.message}. GpuMaintenance {work} waits to hold it. To cancel that:"
        return record_result(record, message).replace(command=f"{PLUGIN} maintain --cancel {work}")
    hold = node.node.hold if node.node else None
    where = "stays cordoned, as it was before the repair" if hold and hold.was_cordoned else "is in service"
    return record_result(record, f"{node.name} {where}: {status.message}")


async def prepare_release(
    session: Session, cluster: ClusterState, node: NodeSnapshot, *, replaced: bool, force: bool, wait: float | None
) -> PreparedRequest:
    active = queries.active_record(node)
    if pause_of(node):
        raise Problem(f"{node.name} is paused, which also stops its return. First: {PLUGIN} resume {node.name}")
    if active is None:
        if force or not replaced:
            other = " Someone else cordoned it." if is_cordoned(node) and not is_held(node) else ""
            raise Problem(f"{node.name} has no open repair to release it from.{other}")
        required_policy(node)
    asked = Release(id=str(uuid.uuid4()), by=await session.user(), replaced=replaced, force=force)

    async def send() -> GpuRemediation:
        if active:
            return await patch_record(session, active, {"release": asked.wire()})
        reason = "a card was replaced"
        spec = RemediationSpec(node_name=node.name, step=StepKind.QUARANTINE, reason=reason, release=asked)
        return await create_record(session, spec)

    async def conclude(record: GpuRemediation, prefix: str) -> CommandResult:
        if cluster.leader is None:
            result = record_result(record, f"{prefix}Asked for the release.{why_nothing_happens(cluster)}", ok=False)
            return result.replace(command=f"{PLUGIN} cleanup --release {node.name}")
        if wait is None:
            return record_result(record, f"Asked for the release of {node.name}.")
        record = await follow_record(session, record, lambda status: status.handled_release == asked.id, wait, prefix)
        return _release_result(node, record)

    then = f" Then GpuMaintenance {work} holds it." if (work := waiting_hold(node)) else ""
    return PreparedRequest(_release_prompt(node, asked) + then, send, conclude, must_confirm=force or replaced)


async def release(
    session: Session, name: str, *, replaced: bool, force: bool, yes: bool, wait: float | None
) -> CommandResult:
    cluster, node = await read_node(session, name)
    request = await prepare_release(session, cluster, node, replaced=replaced, force=force, wait=wait)
    return await carry_out(session, request, yes=yes)
