"""What a GpuMaintenance would do, worked out by the operator's own planner. No I/O."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gpumend.api.base import Meta, Model
from gpumend.api.maintenance import GpuMaintenance, MaintenanceSpec, PlannedStep, PlannedWork
from gpumend.api.remediation import RemediationSpec
from gpumend.api.vocabulary import Mode
from gpumend.cli.reads.cluster import GpuNode, Snapshot
from gpumend.cli.views.node_summary import PLUGIN
from gpumend.cli.views.screen import FAINT, Screen
from gpumend.observe.text import counted, some
from gpumend.plan.budget import allowance
from gpumend.plan.maintenance import questions, rollout
from gpumend.plan.maintenance.rollout import Candidate
from gpumend.plan.maintenance.schedule import GpuUse
from gpumend.plan.node import ladder
from gpumend.plan.node.drain import pods
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import OnDemandState, Policy

MOST = 20
_TAKE_A_SLOT = (PlannedStep.REBOOT_NODE, PlannedStep.RESET_GPU)
_EFFECTS = {
    PlannedStep.REBOOT_NODE: "cordoned, drained, rebooted, checked and given back",
    PlannedStep.RESET_GPU: "cordoned, has all its GPUs reset, and is checked and given back",
    PlannedStep.TEST: "cordoned, tested under load, and given back if it passes",
    PlannedStep.HOLD: "cordoned, drained, and kept until it is released",
}


class NodePlan(Model):
    node: str
    starts_now: bool
    jobs: list[str]
    """The workloads that are waited for, and evicted only at the deadline."""
    evicted: list[str]
    """The other workloads that must leave, once the jobs have."""
    blocked: str | None = None
    """Why it cannot have its turn now."""
    skipped: str | None = None
    """Why the step cannot run on it."""


class MaintenancePlan(Model):
    spec: MaintenanceSpec
    at_once: int
    """The most nodes that are held together."""
    nodes: list[NodePlan]
    """In the order in which they would be taken now."""


def workloads_in_the_way(repair: Repair) -> tuple[list[str], list[str]]:
    """The jobs that planned work waits for, and the other workloads that it evicts."""
    if repair.snapshot.details is None:  # The agent's report still names the pods with GPUs.
        gpus = repair.snapshot.health.status.gpus if repair.snapshot.health else []
        return sorted({pod for gpu in gpus for pod in gpu.pods or []}), []
    # With no GpuMaintenance there is no deadline, and every job counts as finishing.
    verdicts = pods.judge(
        replace(repair, snapshot=replace(repair.snapshot, maintenances={})), repair.purpose.first_step
    )
    jobs = {str(pod.workload) for pod in verdicts.finishing}
    return sorted(jobs), sorted({str(pod.workload) for pod in (*verdicts.evict, *verdicts.held_back)})


def _candidate(node: GpuNode) -> Candidate:
    return Candidate(node.name, node.policy.name if node.policy else "", GpuUse.of(node.seen.wire()).busy)


def _policies(nodes: Sequence[GpuNode]) -> list[Policy]:
    return list({node.policy.name: node.policy for node in nodes if node.policy}.values())


def _pool_sizes(snapshot: Snapshot) -> Counter[str]:
    return Counter(node.policy.name for node in snapshot.present if node.policy)


def _at_once(spec: MaintenanceSpec, candidates: Sequence[Candidate], pool_sizes: Mapping[str, int]) -> int:
    if isinstance(spec.max_unavailable, int):
        return min(spec.max_unavailable, len(candidates))
    covered = Counter(candidate.pool for candidate in candidates)
    return sum(min(count, rollout.at_once(spec.max_unavailable, pool_sizes[pool])) for pool, count in covered.items())


def plan(
    snapshot: Snapshot, spec: MaintenanceSpec, nodes: Sequence[GpuNode], details: Mapping[str, OnDemandState]
) -> MaintenancePlan:
    """`details` has the pods of each node, where they could be read."""
    candidates, pool_sizes = list(map(_candidate, nodes)), _pool_sizes(snapshot)
    obstacles = {node.name: questions.obstacle(node.view(snapshot.now), spec.step) for node in nodes}
    first = rollout.roll(
        GpuMaintenance(metadata=Meta(name=""), spec=spec),
        candidates,
        (),
        pool_sizes=pool_sizes,
        obstacle=obstacles.__getitem__,
        failure_limit=min(policy.spec.budget.max_failures_in_a_row for policy in _policies(nodes)),
        resumed_at=None,
        now=snapshot.now,
    )
    work, starting, planned = PlannedWork(cause="Maintenance", step=spec.step), set(first.start), []
    for name in (candidate.name for candidate in rollout.in_order(candidates)):
        turn = RemediationSpec(node_name=name, trigger="Planned", planned=work)
        repair, obstacle = snapshot.nodes[name].repair_for(turn, details.get(name)), obstacles[name]
        jobs, evicted = workloads_in_the_way(repair)
        planned.append(
            NodePlan(
                node=name,
                starts_now=name in starting,
                jobs=jobs,
                evicted=evicted,
                blocked=obstacle.message if obstacle else None,
                skipped=ladder.cannot_run(repair),
            )
        )
    planned.sort(key=lambda each: (not each.starts_now, each.blocked is not None))
    return MaintenancePlan(spec=spec, at_once=_at_once(spec, candidates, pool_sizes), nodes=planned)


def _of_policy(policy: Policy, size: int, found: MaintenancePlan) -> Iterator[str]:
    spec, mode = found.spec, policy.spec.mode
    harmless = spec.step is PlannedStep.TEST and spec.deadline is None
    if mode is Mode.OBSERVE or (mode is Mode.APPROVE and not harmless):
        yield f"Policy {policy.name} is in mode {mode}, so each node waits for: {PLUGIN} approve NODE"
    if policy.problem or policy.spec.suspend:
        yield f"Policy {policy.name} is {'invalid' if policy.problem else 'suspended'}, so its nodes wait."
    if any(rung.value == spec.step.value for window in policy.spec.maintenance_windows for rung in window.steps):
        yield f"{spec.step} begins only inside a maintenance window of policy {policy.name}."
    slots = allowance(policy.spec.budget, size).repairing
    if spec.step in _TAKE_A_SLOT and slots < found.at_once:
        yield f"The steps share the {slots} repair slots of policy {policy.name}, so fewer may run at once."


def warnings(snapshot: Snapshot, nodes: Sequence[GpuNode], found: MaintenancePlan) -> Iterator[str]:
    """What would hold the work up, or surprise the person who asks for it."""
    if snapshot.leader is None:
        yield "No operator is running, so nothing happens until one does."
    if snapshot.pauses:
        yield f"The fleet is paused, so nothing begins: {'; '.join(snapshot.pauses)}"
    sizes = _pool_sizes(snapshot)
    for policy in _policies(nodes):
        yield from _of_policy(policy, sizes[policy.name], found)
    if skipped := [each for each in found.nodes if each.skipped]:
        yield f"{found.spec.step} would be skipped on {some([each.node for each in skipped])}: {skipped[0].skipped}."
    for other in (other for other in snapshot.maintenances or () if not other.status.phase.finished):
        if both := [node.name for node in nodes if node.facts and rollout.covers(other, node.facts)]:
            yield f"GpuMaintenance {other.name} ({other.spec.step}) is unfinished, and also covers {some(both)}."


def _note(each: NodePlan, spec: MaintenanceSpec) -> str:
    if each.skipped:
        return f"skipped: {each.skipped}"
    waits = f"evicts after {spec.deadline}:" if spec.deadline else "waits for"
    notes = (
        each.blocked and f"not yet: {each.blocked}",
        each.jobs and f"{waits} {some(each.jobs)}",
        each.evicted and f"evicts {some(each.evicted)}",
    )
    return "; ".join(note for note in notes if note) or "idle"


def render(found: MaintenancePlan, screen: Screen, *, everything: bool) -> None:
    spec, jobs = found.spec, sorted({job for each in found.nodes for job in each.jobs})
    at_once = "all at once" if found.at_once == len(found.nodes) else f"{found.at_once:,} at a time"
    pace = f", {at_once}" if len(found.nodes) > 1 else ""
    screen.say((f"{spec.step} on {counted(len(found.nodes), 'node')}{pace}.", "bold"))
    if spec.deadline:
        now = f" Running now: {some(jobs, 5)}." if jobs else ""
        deadline = f"A job that still runs {spec.deadline} after its node's cordon is evicted.{now}"
    else:
        deadline = "No GPU job is evicted: a busy node waits for as long as its jobs need."
    screen.say(f"Each is {_EFFECTS[spec.step]}. {deadline}")
    shown = found.nodes[: None if everything else MOST]
    screen.gap()
    rows = [(each.node, "now" if each.starts_now else "later", _note(each, spec)) for each in shown]
    screen.table(("NODE", "TURN", "AS IT IS NOW"), rows)
    if len(shown) < len(found.nodes):
        screen.say((f"{len(found.nodes) - len(shown):,} more; --all shows them.", FAINT), indent=2)
    screen.gap()
