"""`repair`: asks for a step on a node."""

from gpumend.api.remediation import Approval, RemediationSpec
from gpumend.api.vocabulary import Mode, StepKind
from gpumend.cli.commands.accept import accept
from gpumend.cli.commands.remediations import (
    create_record,
    follow_to_end,
    record_result,
    required_policy,
)
from gpumend.cli.commands.results import CommandResult, why_nothing_happens
from gpumend.cli.gpu_names import pci_addresses
from gpumend.cli.nodes import draft_repair
from gpumend.cli.problems import Problem
from gpumend.cli.reads.cluster import read_node
from gpumend.cli.reads.pods import read_pods
from gpumend.cli.session import Session
from gpumend.cli.views import prompts
from gpumend.cli.views.screen import PLUGIN, WARN
from gpumend.kube.resources import REMEDIATIONS
from gpumend.plan import isolation, precedence, queries, remediations, triage
from gpumend.plan.node.drain import scope
from gpumend.plan.node.phases.pending import take_faults
from gpumend.plan.snapshot import NodeSnapshot


def _own_remedy(node: NodeSnapshot) -> StepKind | None:
    """The strongest of the first steps that the node's preexisting faults would get."""
    responses = (queries.response_to(f.replace(preexisting=None), node) for f in queries.unaccepted_faults(node))
    return max((response.ladder[0] for response in responses if response), key=lambda step: step.rank, default=None)


async def repair(
    session: Session, name: str, step: StepKind | None, gpus: list[str], reason: str, *, yes: bool, wait: float | None
) -> CommandResult:
    """With no step and no GPU, a node's preexisting faults get their own remedy. Otherwise the default is a reset."""
    cluster, node = await read_node(session, name)
    step = step or (None if gpus else _own_remedy(node)) or StepKind.RESET_GPU
    if step is StepKind.WAIT_FOR_RECOVERY:
        return await accept(session, name, [], yes=yes)
    policy, gpus, active = required_policy(node), pci_addresses(node, gpus), queries.active_record(node)
    if active and not precedence.admits(precedence.Claimant.REQUEST, active):
        if remediations.planned_work(active):
            raise Problem(f"{node.name} is in planned work ({active.status.summary}): {PLUGIN} explain {node.name}")
        raise Problem(f"{node.name} has a repair already, which is {active.status.phase}: {PLUGIN} explain {node.name}")
    if (aside := isolation.set_aside_address(node)) in gpus:
        raise Problem(f"GPU {aside} is out already. To have it checked: {PLUGIN} release {node.name} --gpu {aside}")
    if step is StepKind.EXTERNAL and policy.spec.escalation.external is None:
        raise Problem(f"policy {policy.name} names no template in escalation.external.")
    user, enforced = await session.user(), policy.spec.mode is Mode.ENFORCE
    approves = not enforced and await session.may("approve", REMEDIATIONS)
    later = triage.default_ladder(step, policy.spec)[1:]
    climbs = f" If that fails: {', then '.join(later)}{'' if enforced else ', after approval'}." if later else ""
    reason = f"{reason} ({user})" if reason else f"asked for by {user}"
    spec = RemediationSpec(node_name=node.name, step=step, gpus=gpus, reason=reason)
    draft = take_faults(draft_repair(node, spec, await read_pods(session.api, node.name)))
    if hint := prompts.gentler_way(draft, step):
        session.tell(hint, WARN)
    session.confirm(f"{prompts.describe_hold(draft, step)} {prompts.describe_first_step(draft)}{climbs}", yes=yes)
    if approves:
        spec = spec.replace(approval=Approval(up_to=step, by=user, gpus=scope.gpus_for(draft, step)))
    record = await create_record(session, spec)
    if wait is not None and cluster.leader is not None:
        return await follow_to_end(session, record, wait)
    asks = "" if enforced or approves else f" It waits for an approver to run: {PLUGIN} approve {node.name}"
    return record_result(
        record, f"Asked for {step} on {node.name}, as {record.name}.{why_nothing_happens(cluster)}{asks}"
    )
