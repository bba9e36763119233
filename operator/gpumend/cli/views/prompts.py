"""What a command says before it acts. It is worked out by the planner's own code, so it is what would happen."""

from collections import defaultdict
from collections.abc import Sequence

from gpumend.api.base import Json
from gpumend.api.maintenance import PlannedWork
from gpumend.api.pods import PodFacts
from gpumend.api.vocabulary import StepKind
from gpumend.cli.session import Session
from gpumend.cli.views.maintenance_plan import workloads_in_the_way
from gpumend.cli.views.node_summary import PLUGIN
from gpumend.kube.client import ApiError
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.resources import PODS
from gpumend.observe.text import some
from gpumend.plan.node import ladder
from gpumend.plan.node.drain import scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import OnDemandState
from gpumend.plan.steps import STEPS, Scope

MOST_PODS = 8
MOST_NODES_READ_ALONE = 20


async def _facts(session: Session, owners: Owners, pod: Json) -> PodFacts:
    return await owners.with_gangs(await with_claimed_gpus(session.api, PodFacts.of(pod)))


async def read_pods(session: Session, node: str) -> OnDemandState | None:
    """The node's pods, or None if the user may not list them."""
    try:
        bodies = await session.api.list(PODS, fields=f"spec.nodeName={node}")
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    owners = Owners(session.api)
    return OnDemandState([await _facts(session, owners, body) for body in bodies])


async def read_pods_of(session: Session, nodes: Sequence[str]) -> dict[str, OnDemandState] | None:
    """The same for several nodes. For many of them, one listing of all pods is quicker."""
    wanted, pods, owners = set(nodes), defaultdict(list), Owners(session.api)
    selectors = (
        [f"spec.nodeName={node}" for node in nodes] if len(nodes) <= MOST_NODES_READ_ALONE else ["spec.nodeName!="]
    )
    try:
        for fields in selectors:
            async for page in session.api.pages(PODS, fieldSelector=fields):
                for body in (body for body in page["items"] if body["spec"]["nodeName"] in wanted):
                    pods[body["spec"]["nodeName"]].append(await _facts(session, owners, body))
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    return {node: OnDemandState(pods[node]) for node in nodes}


def describe_planned(repair: Repair, work: PlannedWork) -> str:
    """What a node's turn in planned work waits for, and what it evicts."""
    jobs, others = workloads_in_the_way(repair)
    deadline = repair.maintenance.spec.deadline if repair.maintenance else None
    if work.maintenance and repair.maintenance is None:
        at_most = f", unless GpuMaintenance {work.maintenance} has a deadline"
    else:
        at_most = f", and evicts what still runs {deadline} after the cordon" if deadline else ""
    waits = f" It waits for {some(jobs)} to finish{at_most}." if jobs else ""
    evicts = f" It evicts {some(others)}." if others else ""
    return f"{repair.status.summary or work.step} on {repair.snapshot.name}.{waits}{evicts}"


def gentler_way(repair: Repair, rung: StepKind) -> str | None:
    """A pointer to `maintain`, if a request would evict a job from a node that has no fault."""
    if repair.status.faults or rung not in (StepKind.RESET_GPU, StepKind.REBOOT_NODE):
        return None
    if not scope.placed_on(repair, [] if STEPS[rung].scope is Scope.NODE else scope.gpus_for(repair, rung)):
        return None
    node = repair.snapshot.name
    return (
        f"{node} has no fault, and a repair evicts its jobs. To let them finish: {PLUGIN} maintain {node} --step {rung}"
    )


def describe_step(repair: Repair, rung: StepKind) -> str:
    """Which GPUs a step covers, and which pods it evicts."""
    node = repair.snapshot.name
    if STEPS[rung].scope is Scope.NODE:
        return f"{rung} evicts every pod on {node} but DaemonSet and mirror pods, and takes the node down."
    gpus = scope.gpus_for(repair, rung)
    known = repair.snapshot.details is not None
    pods = sorted([pod.path for pod in scope.in_scope(repair, rung)] if known else scope.placed_on(repair, gpus))
    where = f"GPU {', '.join(gpus)}" if gpus else "every GPU"
    named = ", ".join(pods) if len(pods) <= MOST_PODS else some(pods)
    return f"{rung} of {where} on {node} evicts {named or 'no pod that is known now'}."


def describe_first_step(repair: Repair) -> str:
    """The first step that a new repair would really take, and why any before it is skipped."""
    if repair.snapshot.details is None:
        return describe_step(repair, repair.purpose.ladder[0])
    climbed, _ = ladder.climb(repair)
    rung = climbed.status.plan[0]
    skipped = "".join(f"{step.rung} is skipped: {step.message}. " for step in climbed.status.steps)
    if skipped and repair.requested:
        return f"{skipped}The node is checked, and only if it fails, {describe_step(climbed, rung)}"
    return skipped + describe_step(climbed, rung)
