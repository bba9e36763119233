"""What a command says before it acts. It is worked out by the planner's own code, so it is what would happen."""

from gpumend.api.pods import PodFacts
from gpumend.api.vocabulary import StepKind
from gpumend.cli.oncall.session import Session
from gpumend.kube.client import ApiError
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.resources import PODS
from gpumend.observe.text import some
from gpumend.plan.node import ladder
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import OnDemandState
from gpumend.plan.steps import STEPS, Scope

MOST_PODS = 8


async def read_pods(session: Session, node: str) -> OnDemandState | None:
    """The node's pods, or None if the user may not list them."""
    try:
        bodies = await session.api.list(PODS, fields=f"spec.nodeName={node}")
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return OnDemandState([await with_claimed_gpus(session.api, PodFacts.of(body)) for body in bodies])


def describe_step(repair: Repair, rung: StepKind) -> str:
    """Which GPUs a step covers, and which pods it evicts."""
    node = repair.view.name
    if STEPS[rung].scope is Scope.NODE:
        return f"{rung} evicts every pod on {node} but DaemonSet and mirror pods, and takes the node down."
    gpus = scope.gpus_for(repair, rung)
    known = repair.view.details is not None
    pods = sorted([pod.path for pod in scope.in_scope(repair, rung)] if known else scope.placed_on(repair, gpus))
    where = f"GPU {', '.join(gpus)}" if gpus else "every GPU"
    named = ", ".join(pods) if len(pods) <= MOST_PODS else some(pods)
    return f"{rung} of {where} on {node} evicts {named or 'no pod that is known now'}."


def describe_first_step(repair: Repair) -> str:
    """The first step that a new repair would really take, and why any before it is skipped."""
    if repair.view.details is None:
        return describe_step(repair, repair.ladder[0])
    climbed, rung = ladder.climb(repair)
    skipped = "".join(f"{step.rung} is skipped: {step.message}. " for step in climbed.status.steps)
    if skipped and repair.requested:
        return f"{skipped}The node is checked, and only if it fails, {describe_step(climbed, rung)}"
    return skipped + describe_step(climbed, rung)
