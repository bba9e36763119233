"""The arguments and the help of the commands for whoever is on call."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from gpumend.api.vocabulary import Kind, Remedy, StepKind
from gpumend.cli.arguments.common import All, Yes, chosen_nodes, gpu_option, selector_option
from gpumend.cli.completion import complete_node
from gpumend.cli.durations import past_moment, seconds
from gpumend.cli.options import Flags, Output, ReportOutput, with_flags

if TYPE_CHECKING:
    from gpumend.cli.commands.many_nodes import CommandResults
    from gpumend.cli.commands.results import CommandResult
    from gpumend.cli.session import Session

Node = Annotated[
    str, typer.Argument(metavar="NODE", help="A node, or one of its repairs.", autocompletion=complete_node)
]
NodeOrJob = Annotated[
    str,
    typer.Argument(
        metavar="NODE|job/NAME",
        help="A node or one of its repairs; or a job, as job/NAME, jobset/NAME, lws/NAME and so on.",
        autocompletion=complete_node,
    ),
]
NodeOrFleet = Annotated[
    str | None, typer.Argument(metavar="[NODE]", help="Without one, the fleet.", autocompletion=complete_node)
]
Nodes = Annotated[
    list[str] | None, typer.Argument(metavar="NODE...", help="Nodes, or their repairs.", autocompletion=complete_node)
]
NodesOrJob = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="NODE...|job/NAME",
        help="Nodes or their repairs; or one job, as job/NAME, jobset/NAME, lws/NAME and so on.",
        autocompletion=complete_node,
    ),
]
Wait = Annotated[bool, typer.Option(help="Follow it to its end, and exit 1 unless the node returns.")]
Timeout = Annotated[str, typer.Option(help="How long to follow it.")]
Reason = Annotated[str, typer.Option(help="Why, for whoever looks next.", show_default=False)]


def _request(flags: Flags, work: Callable[["Session"], Awaitable["CommandResult"]]) -> None:
    """Runs a command that asks the operator for something, and shows its result."""
    from gpumend.cli.commands.results import render
    from gpumend.cli.session import run_and_show

    run_and_show(flags, work, render, lambda result: result.ok)


def _requests(flags: Flags, work: Callable[["Session"], Awaitable["CommandResults"]]) -> None:
    """The same for several nodes. It exits 1 if that did not work for all of them."""
    from gpumend.cli.commands.many_nodes import render
    from gpumend.cli.session import run_and_show

    run_and_show(flags, work, render, lambda results: results.ok)


def _wait_limit(wait: bool, timeout: str) -> float | None:
    limit = seconds(timeout, "--timeout")
    return limit if wait else None


@with_flags
def status(
    flags: Flags,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    everything: All = False,
) -> None:
    """Show whether anything needs a person, which nodes are out, which jobs hang, and what each waits for."""
    from gpumend.cli.commands import status
    from gpumend.cli.session import run, run_and_show
    from gpumend.cli.views.status import render

    if watch:
        run(flags, partial(status.watch, everything=everything))
    else:
        run_and_show(flags, status.read_status, partial(render, everything=everything))


@with_flags
def explain(flags: Flags, node: NodeOrJob, everything: All = False) -> None:
    """Show a node's fault, evidence and repair, or whom a hung job waits for; and what comes next.

    `job/train` finds the batch Job of that name or, if that has no incident, a job of any kind. `jobset/train` and
    kubectl's other names for a kind find only that kind. You can also paste `ml/JobSet/train` as an alert prints it,
    or give `gpujobincident/NAME`. Without -n, every namespace that you may read is searched.

    For `pod/NAME`, `deploy/NAME`, a job, or a bare name that is no node's, it also says when a pod will be evicted and
    why, and what has happened to it. That needs only the role `view` in its namespace. Among thousands of pods, only
    the context's namespace is searched for those.
    """
    from gpumend.cli.commands.explain import explain_named, render
    from gpumend.cli.session import run_and_show

    run_and_show(flags, partial(explain_named, text=node), partial(render, everything=everything))


@with_flags
def approve(
    flags: Flags,
    node: NodesOrJob = None,
    up_to: Annotated[
        StepKind | None, typer.Option(help="The strongest step to allow. By default, the one that it waits for.")
    ] = None,
    wait: Wait = False,
    timeout: Timeout = "1h",
    yes: Yes = False,
    *,
    selector: Annotated[str | None, selector_option("Each node with these labels that waits for approval.")] = None,
) -> None:
    """Let a repair, or the restart of a hung job, that waits for approval go on."""
    from gpumend.cli.commands import approve, approve_job, many_nodes
    from gpumend.plan.job.names import parse_job_name

    chosen, limit = chosen_nodes(node, selector), _wait_limit(wait, timeout)
    if not isinstance(chosen, list) or len(chosen) > 1:
        if isinstance(chosen, list) and any(map(parse_job_name, chosen)):
            raise typer.BadParameter("approve a job in a command of its own", param_hint="NODE")
        _requests(flags, partial(many_nodes.approve, chosen=chosen, up_to=up_to, yes=yes, wait=limit))
    elif (job := parse_job_name(chosen[0])) is None:
        _request(flags, partial(approve.approve, name=chosen[0], up_to=up_to, yes=yes, wait=limit))
    elif up_to in (None, StepKind.RESTART_WORKLOAD):
        _request(flags, partial(approve_job.approve_job, name=job, yes=yes, wait=limit))
    else:
        raise typer.BadParameter("a job is only restarted; approve a stronger step for its node", param_hint="--up-to")


@with_flags
def restart(
    flags: Flags,
    job: Annotated[
        str,
        typer.Argument(
            metavar="job/NAME", help="As job/NAME, lws/NAME and so on. Of deploy/NAME, the replicas that hang."
        ),
    ],
    yes: Yes = False,
) -> None:
    """Restart a job now, in any mode, with your own right to evict its pods. Disruption budgets hold."""
    from gpumend.cli.commands.restart_job import restart_job
    from gpumend.plan.job.names import parse_job_name

    name = parse_job_name(job)
    if name is None or not name.name:
        raise typer.BadParameter("name a job, such as job/train; for a node, see `repair`", param_hint="job/NAME")
    _request(flags, partial(restart_job, name=name, yes=yes))


@with_flags
def repair(
    flags: Flags,
    node: Node,
    step: Annotated[
        StepKind | None,
        typer.Option(help="The step to start at. By default ResetGPU, or a preexisting fault's own."),
    ] = None,
    gpu: Annotated[list[str] | None, gpu_option("Repeat it for several. By default, every GPU.")] = None,
    reason: Reason = "",
    wait: Wait = False,
    timeout: Timeout = "1h",
    yes: Yes = False,
) -> None:
    """Ask for a repair, within the policy's budgets. If you may approve, this also approves the first step."""
    from gpumend.cli.commands.repair import repair
    from gpumend.plan.job.names import parse_job_name

    if parse_job_name(node):
        raise typer.BadParameter("only a node is repaired; for a job, see `restart`", param_hint="NODE")
    if step is StepKind.WAIT_FOR_RECOVERY:
        raise typer.BadParameter("only a fault can be waited out; see `accept`", param_hint="--step")
    limit = _wait_limit(wait, timeout)
    _request(flags, partial(repair, name=node, step=step, gpus=gpu or [], reason=reason, yes=yes, wait=limit))


@with_flags
def accept(
    flags: Flags,
    node: Node,
    fault: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A fault's id; repeat it. By default, each that is there.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Let the policy act on a fault that was there before its check first ran, as after an upgrade."""
    from gpumend.cli.commands import accept

    _request(flags, partial(accept.accept, name=node, ids=fault or [], yes=yes))


@with_flags
def release(
    flags: Flags,
    node: Nodes = None,
    replaced: Annotated[
        bool, typer.Option("--replaced", help="A card was swapped or removed: start a new baseline and record.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Skip the checks.")] = False,
    wait: Wait = True,
    timeout: Timeout = "20m",
    yes: Yes = False,
    *,
    gpu: Annotated[str | None, gpu_option("Release only this one.")] = None,
    selector: Annotated[
        str | None,
        selector_option("Each node with these labels that is quarantined, held, or waits for recovery."),
    ] = None,
) -> None:
    """Check a held node or GPU, and give it back if it passes."""
    from gpumend.cli.commands import many_nodes, release

    if replaced and force:
        raise typer.BadParameter("the new baseline is taken during the checks", param_hint="--force with --replaced")
    chosen, limit = chosen_nodes(node, selector), _wait_limit(wait, timeout)
    if isinstance(chosen, list) and len(chosen) == 1:
        one = partial(release.release, name=chosen[0], gpu=gpu)
        _request(flags, partial(one, replaced=replaced, force=force, yes=yes, wait=limit))
    elif gpu is not None:
        raise typer.BadParameter("it needs exactly one node", param_hint="--gpu")
    else:
        _requests(
            flags, partial(many_nodes.release, chosen=chosen, replaced=replaced, force=force, yes=yes, wait=limit)
        )


@with_flags
def pause(
    flags: Flags,
    node: NodeOrFleet = None,
    reason: Reason = "",
    *,
    duration: Annotated[
        str | None, typer.Option("--for", help="End it by itself after this long. By default it lasts until resume.")
    ] = None,
) -> None:
    """Begin no more cordons, evictions or steps. A paused node is not given back either."""
    from gpumend.cli.commands import pause

    lasts = None if duration is None else timedelta(seconds=seconds(duration, "--for", at_least=1))
    if node is None:
        _request(flags, partial(pause.pause_fleet, reason=reason, lasts=lasts))
    else:
        _request(flags, partial(pause.pause_node, name=node, reason=reason, lasts=lasts))


@with_flags
def resume(
    flags: Flags,
    node: NodeOrFleet = None,
    everyones: Annotated[bool, typer.Option("--all", help="Also lift other people's pauses of the fleet.")] = False,
) -> None:
    """Lift your pause. For the fleet, this also restarts the repairs and planned work that failures stopped."""
    from gpumend.cli.commands import pause

    if node is None:
        _request(flags, partial(pause.resume_fleet, everyones=everyones))
    else:
        _request(flags, partial(pause.resume_node, name=node))


@with_flags
def drill(
    flags: Flags,
    node: Node,
    gpu: Annotated[str | None, gpu_option("By default, the first GPU.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="The kind of fault. By default the Xid's, or GspTimeout.")] = None,
    xid: Annotated[
        int | None, typer.Option(min=0, max=9999, help="An Xid code. It is judged as a real one would be.")
    ] = None,
    remedy: Annotated[
        Remedy | None, typer.Option(help="Where the ladder starts. By default the Xid's, or ResetGPU.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Take the drill's fault back.")] = False,
    yes: Yes = False,
) -> None:
    """Rehearse with a fault that is marked as fake. The repair is real, as far as the policy allows."""
    from gpumend.cli.commands import drill as actions

    if clear:
        _request(flags, partial(actions.clear_drill, name=node))
    else:
        _request(flags, partial(actions.drill, name=node, kind=kind, remedy=remedy, xid=xid, gpu=gpu, yes=yes))


@with_flags
def report(
    flags: Flags,
    node: Annotated[
        str | None,
        typer.Argument(
            metavar="[NODE|CARD]",
            help="A node, or a card's serial number or UUID. Without one, the fleet.",
            autocompletion=complete_node,
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            help="The start: how long ago, such as 1w, or a date or time in UTC. By default 30d before the end."
        ),
    ] = None,
    everything: All = False,
    *,
    until: Annotated[
        str | None, typer.Option(help="The end, in the same way. A date means that day's start. By default now.")
    ] = None,
    output: Annotated[
        ReportOutput,
        typer.Option(
            "--output", "-o", help="json and yaml hold everything, and are stable. html is one page with charts."
        ),
    ] = ReportOutput.TEXT,
) -> None:
    """Show GPU availability, the hours lost, and what Enforce would have done. For a node or a card, write a ticket.

    The hours are split by cause, pool and node, and none counts twice. A cordoned node counts whole, also while its
    jobs finish. A pool is a policy.

    For pools in Observe it counts the false alarms: jobs that went on with the same pods and containers, and faults
    that went with no reboot or repair.

    With -n it shows what hung and idle jobs have cost that namespace, which takes only the role `view` there.

    In csv, the column `scope` says whether a row is the fleet, a pool, a node, a day or a namespace. An empty cell is
    unknown, and warnings go to stderr.
    """
    from gpumend.cli.commands.report import hardware_ticket, summary
    from gpumend.cli.session import run, run_and_show
    from gpumend.cli.views import ticket

    start = None if since is None else past_moment(since, "--since")
    end = None if until is None else past_moment(until, "--until")
    if output not in (ReportOutput.CSV, ReportOutput.HTML):
        flags = replace(flags, output=Output(output))
    elif node is not None:
        raise typer.BadParameter("a ticket comes as text, json or yaml", param_hint="--output")
    if node is None:
        run(flags, partial(summary, since=start, until=end, output=output, everything=everything))
    else:
        run_and_show(flags, partial(hardware_ticket, name=node, since=start, until=end), ticket.render)


@with_flags
def preflight(flags: Flags, everything: All = False) -> None:
    """Before Enforce: find what would stop a drain or a reset. Exits 1 if something would block a repair."""
    from gpumend.cli.commands.preflight import preflight
    from gpumend.cli.session import run_and_show
    from gpumend.cli.views.preflight import render

    run_and_show(flags, preflight, partial(render, everything=everything), lambda found: found.ready)


@with_flags
def cleanup(
    flags: Flags,
    uninstall: Annotated[bool, typer.Option("--uninstall", help="Stop the running operator first.")] = False,
    release: Annotated[
        list[str] | None, typer.Option(metavar="NODE", help="Only return this node to service, unchecked; repeat it.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Undo what gpumend changed, except its cordons. `helm uninstall` runs this."""
    from gpumend.cli.commands import cleanup
    from gpumend.cli.session import run_and_show
    from gpumend.cli.views.cleanup import render

    if uninstall and release:
        raise typer.BadParameter("it cannot be combined with --uninstall", param_hint="--release")
    work = partial(cleanup.release, names=release) if release else partial(cleanup.cleanup, uninstall=uninstall)
    run_and_show(flags, partial(work, yes=yes), render, lambda done: not done.errors)


ALL = [status, explain, approve, restart, repair, accept, release, pause, resume, drill, report, preflight, cleanup]
