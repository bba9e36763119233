"""`maintain`: asks for planned work, shows how far it has come, and changes or cancels it."""

from gpumend.api import keys
from gpumend.api.base import Json, Model
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, MaintenanceSpec, PlannedStep
from gpumend.api.remediation import read_remediation
from gpumend.cli.commands.follow import follow
from gpumend.cli.commands.results import NO_OPERATOR
from gpumend.cli.gpu_names import pci_addresses
from gpumend.cli.problems import Problem, did_you_mean
from gpumend.cli.reads.cluster import read_chosen
from gpumend.cli.reads.disruption_budgets import budgets_by_namespace
from gpumend.cli.reads.maintenances import read_maintenance
from gpumend.cli.reads.optional import if_allowed, is_served
from gpumend.cli.reads.pods import read_pods_by_node
from gpumend.cli.session import Session
from gpumend.cli.state import ClusterState
from gpumend.cli.views import maintenance_plan, maintenance_progress, replicas
from gpumend.cli.views.maintenance_plan import MaintenancePlan
from gpumend.cli.views.maintenance_progress import MaintenanceProgress, progress_of
from gpumend.cli.views.screen import FAINT, GOOD, PLUGIN, Screen
from gpumend.kube.pods import jobs_on
from gpumend.kube.resources import MAINTENANCES, REMEDIATIONS
from gpumend.observe.text import counted, some
from gpumend.plan import isolation
from gpumend.plan.maintenance import questions, rollout
from gpumend.plan.snapshot import NodeSnapshot, OnDemandState

POLL_SECONDS = 1.0


class MaintenanceResult(Model):
    ok: bool = True
    maintenance: str | None = None
    """The GpuMaintenance's name. A dry run has none."""
    dry_run: bool = False
    message: str = ""
    warnings: list[str] = []
    plan: MaintenancePlan | None = None
    progress: MaintenanceProgress | None = None
    command: str | None = None
    """What to run next."""


def render(result: MaintenanceResult, screen: Screen, *, everything: bool) -> None:
    if result.dry_run and result.plan:
        maintenance_plan.render(result.plan, screen, everything=everything)
    if result.progress:
        maintenance_progress.show_nodes(result.progress, screen, everything=everything)
        screen.gap()
    screen.warnings(result.warnings)
    if result.message:
        screen.say((result.message, GOOD))
    if result.command:
        screen.command(result.command)


async def _require_resource(session: Session) -> None:
    if not await is_served(session.api, MAINTENANCES):
        raise Problem("this cluster has no GpuMaintenances. Check --context, or upgrade the chart.")


def _covered(cluster: ClusterState, spec: MaintenanceSpec) -> tuple[list[NodeSnapshot], list[str]]:
    """The nodes that the work is for, and a warning about those that a selector matches in vain."""
    if spec.node_selector:
        asked = cluster.select(spec.node_selector)
    else:
        asked = [cluster.find(name) for name in spec.nodes or ()]
    if gone := [node.name for node in asked if node.node is None]:
        raise Problem(cluster.errors[0] if cluster.errors else f"there is no Node {gone[0]} any more.")
    covered = list({node.name: node for node in asked if node.policy}.values())
    left_out = some([node.name for node in asked if node.policy is None])
    if left_out and not (spec.node_selector and covered):
        raise Problem(f"no GpuRemediationPolicy selects {left_out}, so gpumend may do nothing there.")
    return covered, [f"Left out, because no GpuRemediationPolicy selects them: {left_out}."] if left_out else []


async def _create(session: Session, spec: MaintenanceSpec, name: str | None) -> GpuMaintenance:
    meta = {"name": name} if name else {"generateName": f"{spec.step.lower()}-"}
    body: Json = {"apiVersion": keys.API_VERSION, "kind": GpuMaintenance.KIND, "metadata": meta, "spec": spec.wire()}
    return read_maintenance(await session.api.create(MAINTENANCES, body))


async def _of_servers(
    session: Session, cluster: ClusterState, spec: MaintenanceSpec, details: dict[str, OnDemandState]
) -> list[str]:
    """The warnings about the servers on these nodes."""
    pods = list(filter(questions.is_server, maintenance_plan.pods_waited_for(cluster, spec, details)))
    budgets = await if_allowed(budgets_by_namespace(session.api)) if pods else {}
    return list(replicas.warnings(pods, budgets, spec.deadline))


async def start(
    session: Session,
    spec: MaintenanceSpec,
    name: str | None,
    *,
    gpu: str | None,
    dry_run: bool,
    everything: bool,
    yes: bool,
    wait: float | None,
) -> MaintenanceResult:
    await _require_resource(session)
    cluster = await read_chosen(session, spec.node_selector or spec.nodes or ())
    if any(other.name == name for other in cluster.maintenances or ()):
        raise Problem(
            f"there is a GpuMaintenance {name} already. Choose another name, or: {PLUGIN} maintain --cancel {name}"
        )
    nodes, warnings = _covered(cluster, spec)
    if spec.nodes:
        spec = spec.replace(nodes=[node.name for node in nodes])
    if gpu is not None:
        spec = spec.replace(gpu=pci_addresses(nodes[0], [gpu])[0])
        if spec.gpu == isolation.set_aside_address(nodes[0]):
            raise Problem(f"GPU {spec.gpu} is out already. To swap it, hold the whole node: leave out --gpu.")
    details = await read_pods_by_node(session.api, [node.name for node in nodes])
    busy = [node.name for node in nodes if any(pod.gpus for pod in details.get(node.name, OnDemandState()).pods)]
    jobs = await jobs_on(session.api, busy) if rollout.takes_jobs_together(spec) else {}
    plan = maintenance_plan.plan(cluster, spec, nodes, details, jobs)
    if spec.step is PlannedStep.NETWORK_TEST and all(each.skipped for each in plan.nodes):
        raise Problem(f"no pair of nodes can be tested: {plan.nodes[0].skipped}.")
    warnings += [*maintenance_plan.warnings(cluster, nodes, plan), *cluster.errors]
    warnings += await _of_servers(session, cluster, spec, details)
    if not details:
        warnings.append("Only the pods with GPUs are shown, because you may not list pods.")
    if dry_run:
        return MaintenanceResult(dry_run=True, plan=plan, warnings=warnings, message="A dry run: nothing was changed.")
    screen = Screen(stderr=True)
    maintenance_plan.render(plan, screen, everything=everything)
    if not yes or wait is not None:  # Otherwise the result follows at once, and has them.
        screen.warnings(warnings)
    screen.show()
    session.confirm("", yes=yes)
    if spec.node_selector:
        spec = spec.replace(selected_nodes=rollout.selection_of(each.node for each in plan.nodes))
    made = await _create(session, spec, name)
    result = MaintenanceResult(maintenance=made.name, plan=plan, warnings=warnings)
    if wait is not None and cluster.leader is not None:
        session.tell(f"Asked, as {made.name}. It goes on if you stop waiting.", FAINT)
        return await _followed(session, result, made, wait)
    asked = f"Asked for {spec.step} on {counted(len(nodes), 'node')}, as {made.name}."
    message = f"{asked} --cancel {made.name} calls it off. To follow it:"
    return result.replace(ok=wait is None, message=message, command=f"{PLUGIN} maintain --progress {made.name}")


async def _find(session: Session, name: str) -> GpuMaintenance:
    await _require_resource(session)
    name = name.rpartition("/")[2]
    if name and (body := await session.api.get(MAINTENANCES, name)):
        return read_maintenance(body)
    known = sorted(await session.api.names(MAINTENANCES))
    hint = did_you_mean(name, known) or (f" There is {some(known)}." if known else "")
    raise Problem(f"there is no GpuMaintenance {name}.{hint}")


async def _all_are_held(session: Session, maintenance: GpuMaintenance) -> bool:
    """Whether a Hold has drained all of its nodes. That is as far as it comes by itself."""
    status = maintenance.status
    if maintenance.spec.step is not PlannedStep.HOLD or status.waiting or not status.active:
        return False
    records = map(read_remediation, await session.api.at_least(REMEDIATIONS, "status.phase=Waiting"))
    held = {
        record.spec.node_name
        for record in records
        if record.status.in_maintenance_since
        and record.spec.planned
        and record.spec.planned.maintenance_uid == maintenance.metadata.uid
    }
    return all(entry.node in held for entry in status.active)


async def _followed(
    session: Session, result: MaintenanceResult, maintenance: GpuMaintenance, seconds: float
) -> MaintenanceResult:
    """Waits until the work has finished, needs a person, or holds every node that it is to hold."""
    last_shown = ""

    async def is_over(current: GpuMaintenance) -> bool:
        nonlocal last_shown
        found = progress_of(current)
        if found.phase.finished or found.needs_person or await _all_are_held(session, current):
            return True
        line = f"{found.progress}: now {some([each.node for each in found.active])}"
        if found.active and line != last_shown:
            session.tell(last_shown := line, FAINT)
        return False

    see = f"maintain --progress {maintenance.name}"
    ended = await follow(
        session.api, MAINTENANCES, maintenance, read_maintenance, is_over, seconds=seconds, see=see, every=POLL_SECONDS
    )
    result = result.replace(progress=(found := progress_of(ended)))
    if found.phase.finished or found.needs_person:
        return result.replace(ok=found.phase is MaintenancePhase.SUCCEEDED and not found.skipped)
    message, subject = "Its nodes are drained and held. To give one back:", "NODE"
    if ended.spec.gpu and ended.spec.nodes:
        message, subject = (
            "The GPU is drained and held. To give it back:",
            f"{ended.spec.nodes[0]} --gpu {ended.spec.gpu}",
        )
    return result.replace(
        ok=not (found.failed or found.skipped), message=message, command=f"{PLUGIN} release {subject}"
    )


async def progress(session: Session, name: str, wait: float | None) -> MaintenanceResult:
    maintenance = await _find(session, name)
    result = MaintenanceResult(maintenance=maintenance.name, progress=progress_of(maintenance))
    if not maintenance.status.phase.finished and await session.leader() is None:
        return result.replace(ok=wait is None, warnings=[NO_OPERATOR.strip()])
    return result if wait is None else await _followed(session, result, maintenance, wait)


async def change(session: Session, name: str, deadline: str | None, *, dry_run: bool, yes: bool) -> MaintenanceResult:
    """Gives work that is under way this deadline, or none."""
    maintenance = await _find(session, name)
    cluster = await read_chosen(session, maintenance.spec.node_selector or maintenance.spec.nodes or ())
    name, status, spec = maintenance.name, maintenance.status, maintenance.spec.replace(deadline=deadline)
    if status.phase.finished:
        raise Problem(f"{name} has finished, so it needs no deadline.")
    over = {*status.done, *(entry.node for entry in (*status.failed, *status.skipped))}
    left = [each.name for each in cluster.present if each.node and rollout.covers(maintenance, each.node)]
    details = await read_pods_by_node(session.api, [node for node in left if node not in over])
    warnings = await _of_servers(session, cluster, spec, details)
    jobs = sorted({str(pod.workload) for pod in maintenance_plan.pods_waited_for(cluster, spec, details)})
    if deadline is None:
        effect = f"{name} evicts no GPU job: a busy node waits for as long as its jobs need."
    else:
        effect = (
            f"{name} evicts a job that still runs {deadline} after its node's cordon, also on a node that waits now."
        )
        effect += f" Running now: {some(jobs, 5)}." if jobs else ""
    if dry_run:
        return MaintenanceResult(dry_run=True, warnings=warnings, message=f"A dry run: with that, {effect}")
    session.confirm(" ".join((f"With that, {effect}", *([] if yes else warnings))), yes=yes)
    patch = {"metadata": {"uid": maintenance.metadata.uid}, "spec": {"deadline": deadline}}
    await session.api.patch(MAINTENANCES, name, patch)
    return MaintenanceResult(maintenance=name, warnings=warnings, message=f"From now on, {effect}")


async def cancel(session: Session, name: str, *, yes: bool) -> MaintenanceResult:
    maintenance = await _find(session, name)
    name, status = maintenance.name, maintenance.status
    held = some([entry.node for entry in status.active], 5)
    returns = f" {held} will return to service unless faulty, after any step under way and its checks." if held else ""
    untouched = f" {counted(status.waiting, 'node')} will have no turn." if status.waiting else ""
    session.confirm(f"This deletes {name} ({maintenance.spec.step}, {status.phase}).{untouched}{returns}", yes=yes)
    warnings = [NO_OPERATOR.strip()] if held and await session.leader() is None else []
    await session.api.delete(MAINTENANCES, name, uid=maintenance.metadata.uid)
    done = "Deleted the finished" if status.phase.finished else "Cancelled"
    return MaintenanceResult(maintenance=name, message=f"{done} {name}.{returns}", warnings=warnings)
