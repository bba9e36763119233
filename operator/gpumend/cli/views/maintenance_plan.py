"""What a GpuMaintenance would do, worked out by the operator's own planner."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gpumend.api.base import Meta, Model
from gpumend.api.maintenance import GpuMaintenance, MaintenanceSpec, PlannedStep, PlannedWork
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import RemediationSpec
from gpumend.api.vocabulary import Mode
from gpumend.cli.nodes import daemon_sets_on_gpus, draft_repair
from gpumend.cli.state import ClusterState
from gpumend.cli.views.prompts import verdicts_without_deadline, why_not_one_gpu, workloads_in_the_way
from gpumend.cli.views.screen import PLUGIN, Screen
from gpumend.controller.maintenance import Jobs, next_move, nodes_of, planned_slots
from gpumend.observe.text import counted, some
from gpumend.plan.budget import allowance
from gpumend.plan.job.grouping import JobRef
from gpumend.plan.maintenance import batches, questions, rollout
from gpumend.plan.maintenance.batches import Candidate, Room
from gpumend.plan.node import ladder
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState, Policy

MOST = 20
_TAKE_A_SLOT = (PlannedStep.REBOOT_NODE, PlannedStep.RESET_GPU)
_EFFECTS = {
    PlannedStep.REBOOT_NODE: "cordoned, drained, rebooted, checked and given back",
    PlannedStep.RESET_GPU: "cordoned, has all its GPUs reset, and is checked and given back",
    PlannedStep.TEST: "cordoned, tested under load, and given back if it passes",
    PlannedStep.NETWORK_TEST: "cordoned, tested with a neighbour, and given back unless it fails with two good ones",
    PlannedStep.HOLD: "cordoned, drained, and kept until it is released",
}


class NodePlan(Model):
    node: str
    starts_now: bool
    jobs: list[str]
    """The workloads that are waited for, and evicted only at the deadline."""
    evicted: list[str]
    """The other workloads that must leave, once the jobs have."""
    daemon_sets: list[str] | None = None
    """The DaemonSets whose pods have its GPUs."""
    blocked: str | None = None
    """Why it cannot have its turn now."""
    skipped: str | None = None
    """Why the step cannot run on it."""
    whole_node_because: str | None = None
    """Why a Hold for one GPU would take all of the node."""


class JobPlan(Model):
    job: str
    nodes: int
    interruptions: int
    """How often it is evicted, if it does not end first, and comes back only on nodes that have had their turn."""
    limits_to_raise: list[str]
    """What keeps its nodes from being taken together."""


class MaintenancePlan(Model):
    spec: MaintenanceSpec
    at_once: int
    """The most nodes that are held together."""
    nodes: list[NodePlan]
    """In the order in which they would be taken now."""
    jobs: list[JobPlan] = []
    """Under a deadline, the jobs that have several of its nodes."""


def _policies(nodes: Sequence[NodeSnapshot]) -> list[Policy]:
    return list({node.policy.name: node.policy for node in nodes if node.policy}.values())


def _at_once(covered: Sequence[Candidate], room: Room) -> int:
    pools = Counter(map(room.pool, covered))
    return sum(min(pools[pool], room.left(node)) for pool, node in {room.pool(each): each for each in covered}.items())


def _job_plans(cluster: ClusterState, covered: Sequence[Candidate], room: Room, jobs: Jobs) -> list[JobPlan]:
    """The jobs with several of these nodes, the most interrupted first."""
    slots = planned_slots(cluster.fleet)
    counts, found = batches.interruptions(batches.batches(covered, room), slots), []
    nodes_of: defaultdict[JobRef, list[Candidate]] = defaultdict(list)
    for node in covered:
        for job in jobs.get(node.name, ()):
            nodes_of[job].append(node)
    for job, (first, *others) in ((job, nodes) for job, nodes in nodes_of.items() if nodes[1:]):
        size = 1 + len(others)
        limits = [f"--max-unavailable to {size}"] if size > room.left(first) else []
        if size > slots.get(first.pool, size):
            limits.append(f"budget.maxRepairing of policy {first.pool} to {size + 1}")
        name = f"{job.namespace}/{job.workload}"
        found.append(JobPlan(job=name, nodes=size, interruptions=counts[job.key], limits_to_raise=limits))
    return sorted(found, key=lambda each: (-each.interruptions, each.job))


def _turn(node: NodeSnapshot, spec: MaintenanceSpec, details: OnDemandState | None) -> Repair:
    work = PlannedWork(cause="Maintenance", step=spec.step, gpu=spec.gpu)
    return draft_repair(node, RemediationSpec(node_name=node.name, trigger="Planned", planned=work), details)


def pods_waited_for(
    cluster: ClusterState, spec: MaintenanceSpec, details: Mapping[str, OnDemandState]
) -> list[PodFacts]:
    """The pods on these nodes that only a deadline evicts."""
    turns = (_turn(cluster.nodes[name], spec, pods) for name, pods in details.items())
    return [pod for turn in turns for pod in verdicts_without_deadline(turn).finishing]


def plan(
    cluster: ClusterState,
    spec: MaintenanceSpec,
    nodes: Sequence[NodeSnapshot],
    details: Mapping[str, OnDemandState],
    jobs_by_node: Jobs,
) -> MaintenancePlan:
    """`details` has the pods of each node, where they could be read."""
    # The nodes go by name, so that the plan is for exactly those that were found.
    named = spec.replace(nodes=[node.name for node in nodes], node_selector=None)
    draft = GpuMaintenance(metadata=Meta(name=""), spec=named)
    no_right = questions.missing_right(spec.step, cluster.fleet.denied)
    obstacles = {node.name: no_right or questions.obstacle(node, spec.step, spec.gpu) for node in nodes}
    found = nodes_of(cluster.fleet, draft, obstacles.__getitem__, jobs_by_node)
    first, room = next_move(cluster.fleet, draft, found), rollout.room_of(spec, cluster.fleet.covered)
    starting, skipped, planned = set(first.start), {each.node: each.message for each in first.status.skipped}, []
    for name in (node.name for batch in batches.batches(found.covered, room) for node in batch):
        repair, obstacle = _turn(cluster.nodes[name], spec, details.get(name)), obstacles[name]
        jobs, evicted = workloads_in_the_way(repair)
        daemon_sets = daemon_sets_on_gpus(cluster.nodes[name], details[name].pods if name in details else ())
        planned.append(
            NodePlan(
                node=name,
                starts_now=name in starting,
                jobs=jobs,
                evicted=evicted,
                daemon_sets=daemon_sets or None,
                blocked=obstacle.message if obstacle else None,
                skipped=ladder.cannot_run(repair) or skipped.get(name),
                whole_node_because=why_not_one_gpu(repair),
            )
        )
    planned.sort(key=lambda each: (not each.starts_now, each.blocked is not None))
    return MaintenancePlan(
        spec=spec,
        at_once=_at_once(found.covered, room),
        nodes=planned,
        jobs=_job_plans(cluster, found.covered, room, jobs_by_node),
    )


def _of_policy(policy: Policy, size: int, found: MaintenancePlan) -> Iterator[str]:
    spec, mode = found.spec, policy.spec.mode
    harmless = spec.step in (PlannedStep.TEST, PlannedStep.NETWORK_TEST) and spec.deadline is None
    if mode is Mode.OBSERVE or (mode is Mode.APPROVE and not harmless):
        yield f"Policy {policy.name} is in mode {mode}, so each node waits for: {PLUGIN} approve NODE"
    if policy.problem or policy.spec.suspend:
        yield f"Policy {policy.name} is {'invalid' if policy.problem else 'suspended'}, so its nodes wait."
    if any(step.value == spec.step.value for window in policy.spec.maintenance_windows for step in window.steps):
        yield f"{spec.step} begins only inside a maintenance window of policy {policy.name}."
    slots = allowance(policy.spec.budget, size).repairing
    if spec.step in _TAKE_A_SLOT and slots < found.at_once:
        yield f"The steps share the {slots} repair slots of policy {policy.name}, so fewer may run at once."


def warnings(cluster: ClusterState, nodes: Sequence[NodeSnapshot], found: MaintenancePlan) -> Iterator[str]:
    """What would hold the work up, or surprise the person who asks for it."""
    if cluster.leader is None:
        yield "No operator is running, so nothing happens until one does."
    if cluster.fleet.pause.reasons:
        yield f"The fleet is paused, so nothing begins: {'; '.join(cluster.fleet.pause.reasons)}"
    for policy in _policies(nodes):
        yield from _of_policy(policy, cluster.fleet.covered[policy.name], found)
    if skipped := [each for each in found.nodes if each.skipped]:
        yield f"{found.spec.step} would be skipped on {some([each.node for each in skipped])}: {skipped[0].skipped}."
    for each in (each for each in found.nodes if each.whole_node_because):
        yield f"All of {each.node} is held, and not only GPU {found.spec.gpu}, because {each.whole_node_because}."
    if blocked := [each for each in found.nodes if each.blocked]:
        such_as = f"for example, {blocked[0].blocked}" if blocked[1:] else blocked[0].blocked
        yield f"{some([each.node for each in blocked])} cannot be taken now: {such_as}."
    if daemon_nodes := [each.node for each in found.nodes if each.daemon_sets]:
        yield (
            f"A DaemonSet's pod has GPUs on {some(daemon_nodes)}. It never finishes, and gpumend cannot see the work"
            " inside it. Empty it with its own scheduler first, and set --deadline."
        )
    for other in (other for other in cluster.maintenances or () if not other.status.phase.finished):
        if both := [node.name for node in nodes if node.node and rollout.covers(other, node.node)]:
            yield f"GpuMaintenance {other.name} ({other.spec.step}) is unfinished, and also covers {some(both)}."


def _note(each: NodePlan, spec: MaintenanceSpec) -> str:
    if each.skipped:
        return f"skipped: {each.skipped}"
    waits = f"evicts after {spec.deadline}:" if spec.deadline else "waits for"
    notes = (
        each.blocked and f"not yet: {each.blocked}",
        each.daemon_sets and f"its GPUs belong to {some(each.daemon_sets)}",
        each.jobs and f"{waits} {some(each.jobs)}",
        each.evicted and f"evicts {some(each.evicted)}",
    )
    return "; ".join(note for note in notes if note) or "idle"


def _how_often(job: JobPlan) -> str:
    if job.interruptions == 1:
        return "once"
    why = (
        f"for once, raise {' and '.join(job.limits_to_raise)}" if job.limits_to_raise else "other jobs share its nodes"
    )
    return f"{job.interruptions} times; {why}"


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
    if spec.gpu and not any(each.whole_node_because for each in found.nodes):
        screen.say(f"GPU {spec.gpu} is tainted, drained, and kept until it is released. The others stay. {deadline}")
    else:
        screen.say(f"Each is {_EFFECTS[spec.step]}. {deadline}")
    shown = found.nodes[: None if everything else MOST]
    screen.gap()
    rows = [(each.node, "now" if each.starts_now else "later", _note(each, spec)) for each in shown]
    screen.table(("NODE", "TURN", "AS IT IS NOW"), rows)
    screen.more(found.nodes, shown)
    screen.gap()
    if gangs := found.jobs[: None if everything else MOST]:
        screen.table(("JOB", "NODES", "INTERRUPTED"), [(each.job, str(each.nodes), _how_often(each)) for each in gangs])
        screen.more(found.jobs, gangs)
        screen.gap()
