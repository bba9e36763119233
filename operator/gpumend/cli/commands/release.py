"""`release`: has a held node, or one card, checked and given back."""

import uuid

from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import GpuRemediation, Release, RemediationSpec, WaitReason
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
from gpumend.cli.gpu_names import pci_addresses
from gpumend.cli.nodes import held_gpu, is_cordoned, is_held, open_repair, pause_of, waiting_hold
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import PLUGIN
from gpumend.plan import isolation, queries, remediations
from gpumend.plan.snapshot import NodeSnapshot


def _subject(node: NodeSnapshot, record: GpuRemediation | None) -> str:
    """What a record holds."""
    card = record.status.isolation if record else None
    return f"GPU {card.pci} of {node.name}" if card and not card.needs_node else node.name


def _release_prompt(node: NodeSnapshot, record: GpuRemediation | None, release: Release) -> str:
    subject, work = _subject(node, record), remediations.planned_work(record)
    if release.force:
        return f"This returns {subject} to service without any check{' of its GPUs' * (subject == node.name)}."
    if release.replaced:
        what = "The GPUs that are there now count as complete, and earlier repairs no longer count against its limits."
        return f"{subject}: {what} If the checks fail, it is quarantined."
    held_for = f" ({record.status.summary})" if record else ""
    if record and work and work.cause != "NewNode" and not remediations.needs_checks(record.status):
        return f"{subject}{held_for} is left out of that work, and returns to service."
    return f"{subject}{held_for} is checked, and returns to service if it passes."


def _release_result(node: NodeSnapshot, subject: str, record: GpuRemediation) -> CommandResult:
    status = record.status
    # Planned work has no fault to answer.
    returned = status.reason != PlannedEnd.SUPERSEDED if remediations.planned_work(record) else status.answered
    if not (status.phase.closed and returned):
        unconfirmed = status.recovery.checks_failed if status.recovery else None
        why = status.message or status.checks_failed or unconfirmed or status.phase
        return record_result(record, f"{subject} was not released: {why}", ok=False)
    if work := waiting_hold(node):
        message = f"{subject} is released: {status.message}. GpuMaintenance {work} waits to hold it. To cancel that:"
        return record_result(record, message).replace(command=f"{PLUGIN} maintain --cancel {work}")
    hold = node.node.hold if node.node and subject == node.name else None
    where = "stays cordoned, as it was before the repair" if hold and hold.was_cordoned else "is in service"
    return record_result(record, f"{subject} {where}: {status.message}")


def _is_about(node: NodeSnapshot, record: GpuRemediation, pci: str) -> bool:
    """Whether a record is about that card and no other."""
    card, work = record.status.isolation, record.spec.planned
    if card:
        return pci in (card.pci, isolation.address_of(node, card))
    return work.gpu == pci if work else open_repair(node, record, None).purpose.gpus == [pci]


def _for_gpu(node: NodeSnapshot, gpu: str) -> GpuRemediation:
    """The record that has this card out."""
    still_open, active = queries.open_records(node), queries.active_record(node)
    earlier = [each for record in still_open if record.status.baseline for each in record.status.baseline.gpus]
    (pci,) = pci_addresses(node, [gpu], earlier)
    record = next((record for record in still_open if _is_about(node, record, pci)), None)
    release_node = f"{PLUGIN} release {node.name}"
    if record is None and is_held(node):
        raise Problem(f"all of {node.name} is held, and not for GPU {pci} alone. Use: {release_node}")
    if record is None:
        other = f" {out} is." if (out := held_gpu(node)) else ""
        raise Problem(f"GPU {pci} of {node.name} is not out.{other}")
    wait = active.status.waiting if active and active is not record else None
    if active and wait and wait.reason in (WaitReason.RELEASE, WaitReason.IN_MAINTENANCE):
        raise Problem(f"all of {node.name} is held for {active.status.summary}. To release both: {release_node}")
    return record


def _to_release(node: NodeSnapshot, gpu: str | None) -> list[GpuRemediation]:
    """In the order in which the operator takes them."""
    if gpu is not None:
        return [_for_gpu(node, gpu)]
    active, aside = queries.active_record(node), isolation.set_aside_record(node)
    return [record for record in (active, None if aside is active else aside) if record]


async def prepare_release(
    session: Session,
    cluster: ClusterState,
    node: NodeSnapshot,
    *,
    gpu: str | None = None,
    replaced: bool,
    force: bool,
    wait: float | None,
) -> PreparedRequest:
    if pause_of(node):
        raise Problem(f"{node.name} is paused, which also stops its return. First: {PLUGIN} resume {node.name}")
    if gpu is not None and replaced and not queries.open_records(node):
        pci_addresses(node, [gpu])
        gpu = None  # A new baseline is the whole node's.
    records = _to_release(node, gpu)
    if not records:
        if force or not replaced:
            other = " Someone else cordoned it." if is_cordoned(node) and not is_held(node) else ""
            raise Problem(f"{node.name} has no open repair to release it from.{other}")
        required_policy(node)
    asked = Release(id=str(uuid.uuid4()), by=await session.user(), replaced=replaced, force=force)
    written: list[GpuRemediation] = []

    async def send() -> GpuRemediation:
        for record in records:
            written.append(await patch_record(session, record, {"release": asked.wire()}))
        if not records:
            reason = "a card was replaced"
            spec = RemediationSpec(node_name=node.name, step=StepKind.QUARANTINE, reason=reason, release=asked)
            written.append(await create_record(session, spec))
        return written[0]

    async def conclude(record: GpuRemediation, prefix: str) -> CommandResult:
        if cluster.leader is None:
            result = record_result(record, f"{prefix}Asked for the release.{why_nothing_happens(cluster)}", ok=False)
            return result.replace(command=f"{PLUGIN} cleanup --release {node.name}")
        if wait is None:
            return record_result(record, f"Asked for the release of {_subject(node, record)}.")
        results: list[CommandResult] = []
        for each in written:
            ended = await follow_record(session, each, lambda status: status.handled_release == asked.id, wait, prefix)
            results.append(_release_result(node, _subject(node, each), ended))
            if not results[-1].ok:
                break
        return results[-1].replace(message=". ".join(result.message for result in results))

    prompt = " ".join(_release_prompt(node, record, asked) for record in records) or _release_prompt(node, None, asked)
    then = f" Then GpuMaintenance {work} holds it." if (work := waiting_hold(node)) else ""
    return PreparedRequest(prompt + then, send, conclude, must_confirm=force or replaced)


async def release(
    session: Session, name: str, *, gpu: str | None, replaced: bool, force: bool, yes: bool, wait: float | None
) -> CommandResult:
    cluster, node = await read_node(session, name)
    request = await prepare_release(session, cluster, node, gpu=gpu, replaced=replaced, force=force, wait=wait)
    return await carry_out(session, request, yes=yes)
