"""`approve`, `repair` and `release`. Each writes a request, and the operator does the rest."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from gpumend.api import keys
from gpumend.api.base import Json, Model, Time
from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import (
    Approval,
    GpuRemediation,
    Release,
    RemediationSpec,
    RemediationStatus,
    WaitReason,
    read_remediation,
)
from gpumend.api.vocabulary import Mode, Phase, StepKind, short_pci
from gpumend.cli.reads.cluster import GpuNode, Snapshot, gather_node
from gpumend.cli.session import Problem, Session
from gpumend.cli.views import prompts
from gpumend.cli.views.node_summary import PLUGIN
from gpumend.cli.views.screen import BAD, FAINT, GOOD, WARN, Screen
from gpumend.kube.client import ApiError
from gpumend.kube.resources import REMEDIATIONS
from gpumend.plan import precedence, remediations, triage
from gpumend.plan.node.drain import scope
from gpumend.plan.node.output import events
from gpumend.plan.node.phases.pending import take_faults
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import Policy

POLL_SECONDS = 0.5
NO_OPERATOR = " No operator is running, so nothing happens until one does."


class CommandResult(Model):
    ok: bool = True
    node: str | None = None
    remediation: str | None = None
    job: str | None = None
    incident: str | None = None
    phase: Phase | None = None
    until: Time | None = None
    """When a pause ends."""
    message: str
    command: str | None = None
    """What to run next."""


def render(result: CommandResult, screen: Screen) -> None:
    screen.say((result.message, GOOD if result.ok else BAD))
    if result.command:
        screen.command(result.command)


def consequence(node: GpuNode, rung: StepKind, gpus: list[str]) -> str:
    """What a step on these GPUs would evict, as far as the agent's report shows."""
    return prompts.describe_step(node.repair_for(RemediationSpec(node_name=node.name, step=rung, gpus=gpus)), rung)


def pci_addresses(node: GpuNode, given: list[str]) -> list[str]:
    """PCI addresses, from addresses in any spelling or from UUIDs."""
    by_uuid, known = {gpu.uuid: gpu.pci for gpu in node.seen.gpus}, [gpu.pci for gpu in node.seen.gpus]
    has = f" {node.name} has {', '.join(known)}." if known else ""
    try:
        addresses = sorted({by_uuid.get(each) or short_pci(each) for each in given})
    except ValueError as error:
        raise Problem(f"{error}.{has}") from None
    if unknown := [address for address in addresses if known and address not in known]:
        raise Problem(f"there is no GPU at {unknown[0]}.{has}")
    return addresses


def _policy(node: GpuNode) -> Policy:
    if node.policy is None:
        raise Problem(f"no GpuRemediationPolicy selects {node.name}, so gpumend leaves it alone.")
    return node.policy


def why_nothing_happens(snapshot: Snapshot) -> str:
    if snapshot.leader is None:
        return NO_OPERATOR
    return " The fleet is paused, so no step begins until it is resumed." if snapshot.pauses else ""


def _result(record: GpuRemediation, message: str, *, ok: bool = True) -> CommandResult:
    node, phase = record.spec.node_name, record.status.phase
    command = None if ok and phase.closed else f"{PLUGIN} explain {node}"
    return CommandResult(ok=ok, node=node, remediation=record.name, phase=phase, message=message, command=command)


async def _follow(
    session: Session, record: GpuRemediation, over: Callable[[RemediationStatus], bool], seconds: float, prefix: str
) -> GpuRemediation:
    deadline, last_shown = time.monotonic() + seconds, None
    while not (record.status.phase.closed or over(record.status)):
        if time.monotonic() > deadline:
            raise Problem(f"it is not over yet, and goes on without you: {PLUGIN} explain {record.spec.node_name}")
        await asyncio.sleep(POLL_SECONDS)
        try:
            body = await session.api.get(REMEDIATIONS, record.name)
        except ApiError as error:
            if 0 < error.status < 500:
                raise
            continue  # The node that is rebooting may be the API server's.
        if body is None:
            raise Problem(f"someone deleted GpuRemediation {record.name}.")
        before, record = record.status, read_remediation(body)
        wait = record.status.waiting
        lines = [f"{notice.reason}: {notice.message}" for notice in events.notices(before, record)]
        if wait and wait.reason == WaitReason.CHECKS and wait.message != last_shown:
            last_shown = wait.message
            lines.append(f"{wait.reason}: {wait.message}")
        for line in lines if not (record.status.phase.closed or over(record.status)) else ():
            session.tell(prefix + line, FAINT)
    return record


def _is_held(status: RemediationStatus) -> bool:
    """Whether a Hold has come as far as it does by itself."""
    return status.waiting is not None and status.waiting.reason == WaitReason.IN_MAINTENANCE


async def _to_the_end(session: Session, record: GpuRemediation, seconds: float, prefix: str = "") -> CommandResult:
    def stopped(status: RemediationStatus) -> bool:
        current = status.observed_generation >= record.metadata.generation
        return current and (_is_held(status) or bool(status.waiting and status.waiting.needs_person))

    ended = await _follow(session, record, stopped, seconds, prefix)
    status = ended.status
    message = status.message or (status.waiting.message if status.waiting else "")
    ok = status.phase is Phase.SUCCEEDED or _is_held(status)
    return _result(ended, f"{ended.spec.node_name}: {status.phase}: {message}", ok=ok)


async def _patch(session: Session, record: GpuRemediation, spec: Json) -> GpuRemediation:
    """The UID keeps the request from reaching a later repair of the same name."""
    patch = {"metadata": {"uid": record.metadata.uid}, "spec": spec}
    return read_remediation(await session.api.patch(REMEDIATIONS, record.name, patch))


async def _create(session: Session, spec: RemediationSpec) -> GpuRemediation:
    meta = {"generateName": f"{spec.node_name[:200].rstrip('.-')}-"}
    body = {"apiVersion": keys.API_VERSION, "kind": GpuRemediation.KIND, "metadata": meta, "spec": spec.wire()}
    return read_remediation(await session.api.create(REMEDIATIONS, body))


@dataclass(frozen=True)
class Request:
    """An approval or a release for one node, checked and not yet written."""

    prompt: str
    send: Callable[[], Awaitable[GpuRemediation]]
    conclude: Callable[[GpuRemediation, str], Awaitable[CommandResult]]
    """Takes the written record, and what to put before each line of progress."""
    must_confirm: bool = True


async def _carry_out(session: Session, request: Request, *, yes: bool) -> CommandResult:
    session.confirm(request.prompt, yes=yes or not request.must_confirm)
    return await request.conclude(await request.send(), "")


async def check_approver(session: Session) -> None:
    if not await session.may("approve", REMEDIATIONS):
        raise Problem(f"{await session.user()} may not approve repairs. The ClusterRole gpumend-approver allows it.")


def _step_to_approve(record: GpuRemediation, up_to: StepKind | None) -> StepKind:
    status, node = record.status, record.spec.node_name
    asks = status.waiting is not None and status.waiting.reason == WaitReason.APPROVAL
    # A test, a hold and a restart of the device plugin have no rung, and the weakest approval covers them.
    rung = up_to or ((status.rung or StepKind.RESTART_WORKLOAD) if asks else None)
    if rung is None:
        doing = f"waits for {status.waiting.reason}" if status.waiting else f"is {status.phase}"
        raise Problem(f"the repair of {node} {doing}, not for approval. --up-to approves a step in advance.")
    if asks and status.rung and rung.rank < status.rung.rank:
        raise Problem(f"the repair waits for {status.rung}, which --up-to {rung} does not cover.")
    return rung


async def prepare_approval(
    session: Session, snapshot: Snapshot, node: GpuNode, *, up_to: StepKind | None, wait: float | None
) -> Request:
    record = node.active
    if record is None:
        raise Problem(f"{node.name} has no open repair. To ask for one: {PLUGIN} repair {node.name}")
    status, rung = record.status, _step_to_approve(record, up_to)
    repair = Repair(node.view(snapshot.now, await prompts.read_pods(session, node.name)), record, status)
    covered = [step for step in status.plan if step.rank <= rung.rank and step is not StepKind.QUARANTINE]
    strongest = covered[-1] if covered else rung
    asks = status.waiting if status.waiting and status.waiting.reason == WaitReason.APPROVAL else None
    why = f"{asks.summary or asks.message}. " if asks else ""
    work = remediations.planned_work(record)
    if work:
        what = prompts.describe_planned(repair, work)
    elif repair.faults.are_of_withdrawn_gpu:
        what = f"Only the device plugin's pod on {node.name} is evicted."
    else:
        what = prompts.describe_step(repair, strongest)
    approval = Approval(up_to=rung, by=await session.user(), gpus=scope.gpus_for(repair, strongest))

    async def conclude(written: GpuRemediation, prefix: str) -> CommandResult:
        if wait is not None and snapshot.leader is not None:
            return await _to_the_end(session, written, wait, prefix)
        approved = work.step if work else f"up to {rung}"
        return _result(written, f"Approved {approved} on {node.name}.{why_nothing_happens(snapshot)}")

    return Request(why + what, lambda: _patch(session, record, {"approval": approval.wire()}), conclude)


async def approve(
    session: Session, name: str, up_to: StepKind | None, *, yes: bool, wait: float | None
) -> CommandResult:
    snapshot, node = await gather_node(session, name)
    request = await prepare_approval(session, snapshot, node, up_to=up_to, wait=wait)
    await check_approver(session)
    return await _carry_out(session, request, yes=yes)


async def repair(
    session: Session, name: str, step: StepKind, gpus: list[str], reason: str, *, yes: bool, wait: float | None
) -> CommandResult:
    snapshot, node = await gather_node(session, name)
    policy, gpus, active = _policy(node), pci_addresses(node, gpus), node.active
    if active and node.planned and not precedence.admits(precedence.Rank.REQUEST, active):
        raise Problem(f"{node.name} is in planned work ({active.status.summary}): {PLUGIN} explain {node.name}")
    if active and not precedence.admits(precedence.Rank.REQUEST, active):
        raise Problem(f"{node.name} has a repair already, which is {active.status.phase}: {PLUGIN} explain {node.name}")
    if step is StepKind.EXTERNAL and policy.spec.escalation.external is None:
        raise Problem(f"policy {policy.name} names no template in escalation.external.")
    user, enforced = await session.user(), policy.spec.mode is Mode.ENFORCE
    approves = not enforced and await session.may("approve", REMEDIATIONS)
    later = triage.default_ladder(step, policy.spec)[1:]
    climbs = f" If that fails: {', then '.join(later)}{'' if enforced else ', after approval'}." if later else ""
    reason = f"{reason} ({user})" if reason else f"asked for by {user}"
    spec = RemediationSpec(node_name=node.name, step=step, gpus=gpus, reason=reason)
    planned = take_faults(node.repair_for(spec, await prompts.read_pods(session, node.name)))
    if hint := prompts.gentler_way(planned, step):
        session.tell(hint, WARN)
    session.confirm(f"The node is cordoned. {prompts.describe_first_step(planned)}{climbs}", yes=yes)
    if approves:
        spec = spec.replace(approval=Approval(up_to=step, by=user, gpus=scope.gpus_for(planned, step)))
    record = await _create(session, spec)
    if wait is not None and snapshot.leader is not None:
        return await _to_the_end(session, record, wait)
    asks = "" if enforced or approves else f" It waits for an approver to run: {PLUGIN} approve {node.name}"
    return _result(record, f"Asked for {step} on {node.name}, as {record.name}.{why_nothing_happens(snapshot)}{asks}")


def _release_prompt(node: GpuNode, release: Release) -> str:
    if release.force:
        return f"This returns {node.name} to service without any check of its GPUs."
    if release.replaced:
        what = "The GPUs that are there now count as complete, and earlier repairs no longer count against its limits."
        return f"{node.name}: {what} If the checks fail, it is quarantined."
    held_for = f" ({node.active.status.summary})" if node.active else ""
    if (
        node.active
        and node.planned
        and node.planned.cause != "NewNode"
        and not remediations.needs_checks(node.active.status)
    ):
        return f"{node.name}{held_for} is left out of that work, and returns to service."
    return f"{node.name}{held_for} is checked, and returns to service if it passes."


def _release_result(node: GpuNode, record: GpuRemediation) -> CommandResult:
    status = record.status
    # Planned work has no fault to answer.
    returned = status.reason != PlannedEnd.SUPERSEDED if remediations.planned_work(record) else status.answered
    if not (status.phase.closed and returned):
        unconfirmed = status.recovery.checks_failed if status.recovery else None
        why = status.message or status.checks_failed or unconfirmed or status.phase
        return _result(record, f"{node.name} was not released: {why}", ok=False)
    hold = node.facts.hold if node.facts else None
    where = "stays cordoned, as it was before the repair" if hold and hold.was_cordoned else "is in service"
    return _result(record, f"{node.name} {where}: {status.message}")


async def prepare_release(
    session: Session, snapshot: Snapshot, node: GpuNode, *, replaced: bool, force: bool, wait: float | None
) -> Request:
    if node.pause:
        raise Problem(f"{node.name} is paused, which also stops its return. First: {PLUGIN} resume {node.name}")
    if node.active is None:
        if force or not replaced:
            other = " Someone else cordoned it." if node.facts and node.facts.cordoned and not node.held else ""
            raise Problem(f"{node.name} has no open repair to release it from.{other}")
        _policy(node)
    asked = Release(id=str(uuid.uuid4()), by=await session.user(), replaced=replaced, force=force)

    async def send() -> GpuRemediation:
        if node.active:
            return await _patch(session, node.active, {"release": asked.wire()})
        reason = "a card was replaced"
        spec = RemediationSpec(node_name=node.name, step=StepKind.QUARANTINE, reason=reason, release=asked)
        return await _create(session, spec)

    async def conclude(record: GpuRemediation, prefix: str) -> CommandResult:
        if snapshot.leader is None:
            result = _result(record, f"{prefix}Asked for the release.{why_nothing_happens(snapshot)}", ok=False)
            return result.replace(command=f"{PLUGIN} cleanup --release {node.name}")
        if wait is None:
            return _result(record, f"Asked for the release of {node.name}.")
        record = await _follow(session, record, lambda status: status.handled_release == asked.id, wait, prefix)
        return _release_result(node, record)

    return Request(_release_prompt(node, asked), send, conclude, must_confirm=force or replaced)


async def release(
    session: Session, name: str, *, replaced: bool, force: bool, yes: bool, wait: float | None
) -> CommandResult:
    snapshot, node = await gather_node(session, name)
    request = await prepare_release(session, snapshot, node, replaced=replaced, force=force, wait=wait)
    return await _carry_out(session, request, yes=yes)
