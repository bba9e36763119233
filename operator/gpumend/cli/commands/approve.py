"""`approve NODE`: lets a repair that waits for approval go on."""

from gpumend.api.remediation import Approval, GpuRemediation, WaitReason
from gpumend.api.vocabulary import StepKind
from gpumend.cli.commands.remediations import PreparedRequest, carry_out, follow_to_end, patch_record, record_result
from gpumend.cli.commands.results import CommandResult, why_nothing_happens
from gpumend.cli.nodes import open_repair
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.pods import read_pods
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views import prompts
from gpumend.cli.views.screen import PLUGIN
from gpumend.kube.resources import REMEDIATIONS
from gpumend.plan import queries, remediations
from gpumend.plan.node.drain import scope
from gpumend.plan.snapshot import NodeSnapshot


async def check_approver(session: Session) -> None:
    if not await session.may("approve", REMEDIATIONS):
        raise Problem(f"{await session.user()} may not approve repairs. The ClusterRole gpumend-approver allows it.")


def _step_to_approve(record: GpuRemediation, up_to: StepKind | None) -> StepKind:
    status, node = record.status, record.spec.node_name
    asks = status.waiting is not None and status.waiting.reason == WaitReason.APPROVAL
    # A test, a hold and a restart of the device plugin are no step of the ladder, and the weakest approval covers them.
    step = up_to or ((status.rung or StepKind.RESTART_WORKLOAD) if asks else None)
    if step is None:
        doing = f"waits for {status.waiting.reason}" if status.waiting else f"is {status.phase}"
        raise Problem(f"the repair of {node} {doing}, not for approval. --up-to approves a step in advance.")
    if asks and status.rung and step.rank < status.rung.rank:
        raise Problem(f"the repair waits for {status.rung}, which --up-to {step} does not cover.")
    return step


async def prepare_approval(
    session: Session, cluster: ClusterState, node: NodeSnapshot, *, up_to: StepKind | None, wait: float | None
) -> PreparedRequest:
    record = queries.active_record(node)
    if record is None:
        raise Problem(f"{node.name} has no open repair. To ask for one: {PLUGIN} repair {node.name}")
    status, step = record.status, _step_to_approve(record, up_to)
    repair = open_repair(node, record, await read_pods(session.api, node.name))
    covered = [each for each in status.plan if each.rank <= step.rank and each is not StepKind.QUARANTINE]
    strongest = covered[-1] if covered else step
    asks = status.waiting if status.waiting and status.waiting.reason == WaitReason.APPROVAL else None
    why = f"{asks.summary or asks.message}. " if asks else ""
    if work := remediations.planned_work(record):
        what = prompts.describe_planned(repair, work)
    elif repair.faults.are_of_withdrawn_gpu or (repair.purpose.only_waits and not repair.faults.awaited_with_drain):
        what = f"Only the device plugin's pod on {node.name} is evicted."
    else:
        what = prompts.describe_step(repair, strongest)
    approval = Approval(up_to=step, by=await session.user(), gpus=scope.gpus_for(repair, strongest))

    async def conclude(written: GpuRemediation, prefix: str) -> CommandResult:
        if wait is not None and cluster.leader is not None:
            return await follow_to_end(session, written, wait, prefix)
        approved = work.step if work else f"up to {step}"
        return record_result(written, f"Approved {approved} on {node.name}.{why_nothing_happens(cluster)}")

    return PreparedRequest(why + what, lambda: patch_record(session, record, {"approval": approval.wire()}), conclude)


async def approve(
    session: Session, name: str, up_to: StepKind | None, *, yes: bool, wait: float | None
) -> CommandResult:
    cluster, node = await read_node(session, name)
    request = await prepare_approval(session, cluster, node, up_to=up_to, wait=wait)
    await check_approver(session)
    return await carry_out(session, request, yes=yes)
