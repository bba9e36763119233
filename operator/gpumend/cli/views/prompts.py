"""What a command says before it acts. It is worked out by the planner's own code, so it is what would happen."""

from dataclasses import replace

from gpumend.api.maintenance import PlannedWork
from gpumend.api.vocabulary import StepKind
from gpumend.cli.nodes import gpu_pods
from gpumend.cli.views.screen import PLUGIN
from gpumend.observe.text import some
from gpumend.plan import isolation
from gpumend.plan.node import extent, ladder
from gpumend.plan.node.drain import grace, pods, scope
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import OnDemandState
from gpumend.plan.steps import STEPS, Scope

MOST_PODS = 8


def verdicts_without_deadline(repair: Repair) -> pods.PodVerdicts:
    """Which pods planned work would wait for, and which it would evict then."""
    repair = repair if repair.status.cordoned_at else with_card(repair)
    # With no GpuMaintenance there is no deadline, and every job counts as finishing.
    return pods.judge(replace(repair, snapshot=replace(repair.snapshot, maintenances={})), repair.purpose.first_step)


def workloads_in_the_way(repair: Repair) -> tuple[list[str], list[str]]:
    """The jobs that planned work waits for, and the other workloads that it evicts."""
    if repair.snapshot.details is None:  # The agent's report still names the pods with GPUs.
        return sorted(gpu_pods(repair.snapshot)), []
    verdicts = verdicts_without_deadline(repair)
    jobs = {str(pod.workload) for pod in verdicts.finishing}
    return sorted(jobs), sorted({str(pod.workload) for pod in (*verdicts.evict, *verdicts.held_back)})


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


def gentler_way(repair: Repair, step: StepKind) -> str | None:
    """A pointer to `maintain`, if a request would evict a job from a node that has no fault."""
    if repair.status.faults or step not in (StepKind.RESET_GPU, StepKind.REBOOT_NODE):
        return None
    if not scope.placed_on(repair, [] if STEPS[step].scope is Scope.NODE else scope.gpus_for(repair, step)):
        return None
    node = repair.snapshot.name
    return (
        f"{node} has no fault, and a repair evicts its jobs. To let them finish: {PLUGIN} maintain {node} --step {step}"
    )


def with_card(repair: Repair) -> Repair:
    """A repair that has not begun, with the card that it would take out in place of the node."""
    return repair.replace(isolation=extent.begin(repair))


def why_not_one_gpu(repair: Repair) -> str | None:
    """Why the whole node is held, if work that has not begun is about one card."""
    work = repair.record.spec.planned
    one = work.gpu if work else len(repair.purpose.gpus) == 1
    return isolation.cannot_isolate(repair.snapshot) if one else None


def describe_hold(repair: Repair, step: StepKind) -> str:
    """What a repair that has not begun takes out of service."""
    repair = with_card(repair)
    card, why = repair.status.isolation, why_not_one_gpu(repair)
    if card:
        snapshot = replace(repair.snapshot, details=repair.snapshot.details or OnDemandState())
        why = card.needs_node or extent.step_needs_node(replace(repair, snapshot=snapshot), step)
        if why is None:
            return f"GPU {card.pci} is tainted, and the others stay in service."
    return f"The node is cordoned, because {why}." if why else "The node is cordoned."


def _first_waits(repair: Repair, verdicts: pods.PodVerdicts) -> str:
    slurm = " It first waits for Slurm to drain the node." if verdicts.slurm_wait else ""
    unsaved = sorted(pod.path for pod in verdicts.finishing if grace.loses_work(pod))
    period = repair.policy.drain.notice_period
    return slurm + (
        f" Nothing would bring back the work in {some(unsaved)}, so the notice is {period}." * bool(unsaved)
    )


def describe_step(repair: Repair, step: StepKind) -> str:
    """Which GPUs a step covers, and which pods it evicts."""
    node, known = repair.snapshot.name, repair.snapshot.details is not None
    waits = _first_waits(repair, pods.judge(repair, step)) if known else ""
    if STEPS[step].scope is Scope.NODE:
        return f"{step} evicts every pod on {node} but DaemonSet and mirror pods, and takes the node down.{waits}"
    gpus = scope.gpus_for(repair, step)
    paths = sorted([pod.path for pod in scope.in_scope(repair, step)] if known else scope.placed_on(repair, gpus))
    where = f"GPU {', '.join(gpus)}" if gpus else "every GPU"
    named = ", ".join(paths) if len(paths) <= MOST_PODS else some(paths)
    return f"{step} of {where} on {node} evicts {named or 'no pod that is known now'}.{waits}"


def describe_first_step(repair: Repair) -> str:
    """The first step that a new repair would really take, and why any before it is skipped."""
    if repair.snapshot.details is None:
        return describe_step(repair, repair.purpose.ladder[0])
    climbed, _ = ladder.climb(repair)
    step = climbed.status.plan[0]
    skipped = "".join(f"{each.rung} is skipped: {each.message}. " for each in climbed.status.steps)
    if skipped and repair.requested:
        return f"{skipped}The node is checked, and only if it fails, {describe_step(climbed, step)}"
    return skipped + describe_step(climbed, step)
