"""`approve` and `release` for several nodes. There is one prompt, and what goes wrong with a node stays with it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from gpumend.api.base import Model
from gpumend.api.policy import Selector
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import StepKind
from gpumend.cli.commands.approve import check_approver, prepare_approval
from gpumend.cli.commands.release import prepare_release
from gpumend.cli.commands.remediations import PreparedRequest
from gpumend.cli.commands.results import CommandResult
from gpumend.cli.problems import Problem, explain_error
from gpumend.cli.reads.cluster import read_chosen
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import BAD, GOOD, Screen
from gpumend.kube.client import ApiError
from gpumend.observe.text import counted
from gpumend.plan import queries
from gpumend.plan.snapshot import NodeSnapshot

AT_ONCE = 16
_ENDED_BY_RELEASE = (WaitReason.RELEASE, WaitReason.IN_MAINTENANCE, WaitReason.NO_POLICY, WaitReason.RECOVERY)
"""A selector releases only the nodes that wait for one of these. It calls off no repair that is under way."""


class CommandResults(Model):
    ok: bool
    """Whether it worked on every node."""
    results: list[CommandResult]


def render(done: CommandResults, screen: Screen) -> None:
    for result in sorted(done.results, key=lambda result: not result.ok):
        screen.say((result.message, GOOD if result.ok else BAD))
        if result.command and (not result.ok or (result.phase and result.phase.closed)):
            screen.command(result.command)
    if failed := sum(not result.ok for result in done.results):
        screen.heading(f"That did not work for {failed:,} of {counted(len(done.results), 'node')}.", BAD)


def _failure(node: str, error: Problem | ApiError) -> CommandResult:
    message = explain_error(error) if isinstance(error, ApiError) else str(error)
    return CommandResult(ok=False, node=node, message=f"{node}: {message}")


def _waiting_for(cluster: ClusterState, selector: Selector, reasons: Sequence[str], what: str) -> list[str]:
    selected = cluster.select(selector)
    waits = ((node.name, record.status.waiting) for node in selected if (record := queries.active_record(node)))
    if names := [name for name, wait in waits if wait and wait.reason in reasons]:
        return names
    raise Problem(f"the selector matches {counted(len(selected), 'GPU node')}, and none waits for {what}.")


async def _for_each(
    session: Session,
    cluster: ClusterState,
    names: Sequence[str],
    prepare: Callable[[NodeSnapshot], Awaitable[PreparedRequest]],
    *,
    yes: bool,
    always_ask: bool,
) -> CommandResults:
    results: dict[str, CommandResult] = {}
    requests: dict[str, PreparedRequest] = {}
    slots = asyncio.Semaphore(AT_ONCE)

    async def prepare_one(name: str) -> None:
        try:
            node = cluster.find(name)
            async with slots:
                requests[node.name] = await prepare(node)
        except (Problem, ApiError) as error:
            results[name] = _failure(name, error)

    async def carry_out(name: str, request: PreparedRequest) -> None:
        try:
            async with slots:
                record = await request.send()
            results[name] = await request.conclude(record, f"{name}: ")
        except (Problem, ApiError) as error:
            results[name] = _failure(name, error)

    await asyncio.gather(*map(prepare_one, names))
    if not requests:
        raise Problem(" ".join(results[name].message for name in sorted(results)[:AT_ONCE]))
    if not yes and (always_ask or any(request.must_confirm for request in requests.values())):
        for name in sorted(results):
            session.tell(f"Left out: {results[name].message}", BAD)
        for name in sorted(requests):
            session.tell(f"- {requests[name].prompt}")
        session.confirm(f"That is {counted(len(requests), 'node')}.", yes=False)
    await asyncio.gather(*(carry_out(name, request) for name, request in requests.items()))
    return CommandResults(ok=all(each.ok for each in results.values()), results=[results[n] for n in sorted(results)])


async def approve(
    session: Session, chosen: Sequence[str] | Selector, up_to: StepKind | None, *, yes: bool, wait: float | None
) -> CommandResults:
    """Approves the named nodes' repairs, or those among the selected nodes that wait for approval."""
    await check_approver(session)
    cluster = await read_chosen(session, chosen)
    names = _waiting_for(cluster, chosen, [WaitReason.APPROVAL], "approval") if isinstance(chosen, Selector) else chosen
    prepare = partial(prepare_approval, session, cluster, up_to=up_to, wait=wait)
    return await _for_each(session, cluster, names, prepare, yes=yes, always_ask=True)


async def release(
    session: Session, chosen: Sequence[str] | Selector, *, replaced: bool, force: bool, yes: bool, wait: float | None
) -> CommandResults:
    """Releases the named nodes, or those among the selected nodes that wait for a person."""
    cluster = await read_chosen(session, chosen)
    names = _waiting_for(cluster, chosen, _ENDED_BY_RELEASE, "a release") if isinstance(chosen, Selector) else chosen
    prepare = partial(prepare_release, session, cluster, replaced=replaced, force=force, wait=wait)
    return await _for_each(session, cluster, names, prepare, yes=yes, always_ask=isinstance(chosen, Selector))
