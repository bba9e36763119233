"""`status`: do I have to act, which nodes are out, and what does each wait for?"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from gpumend.api.base import Model, Time
from gpumend.api.maintenance import MaintenancePhase
from gpumend.api.vocabulary import Mode
from gpumend.cli.nodes import exists, held_gpu, is_held, pause_of, planned_work_of, reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views import maintenance_progress
from gpumend.cli.views.job_summary import JobSummary, summarize_job
from gpumend.cli.views.maintenance_progress import MaintenanceProgress, progress_of
from gpumend.cli.views.node_summary import NodeSummary, State, summarize_node
from gpumend.cli.views.notices import FleetNotice, notices, show_notices
from gpumend.cli.views.screen import BAD, FAINT, GOOD, PLUGIN, WARN, Part, Screen, age
from gpumend.observe.text import counted, some
from gpumend.plan import queries
from gpumend.plan.maintenance.questions import has_startup_taint
from gpumend.plan.overview import recent_repairs

MOST_ROWS = 8
ALIKE = 4
"""This many nodes with the same reason and message share a row."""
SHORT_NAME = 20
_SECTIONS = {
    State.NEEDS_PERSON: ("Needs a person", BAD),
    State.REPAIRING: ("Being repaired", "bold"),
    State.WAITING: ("Waiting", "bold"),
    State.IN_MAINTENANCE: ("In maintenance", "bold"),
    State.NEW: ("New, and not yet admitted", "bold"),
    State.UNKNOWN: ("Health unknown", "bold"),
    State.REPORTED: ("Reported only", "bold"),
}


class Totals(Model):
    nodes: int
    gpus: int
    out_of_service: int
    """For a fault or a repair."""
    gpus_out: int = 0
    """Single cards, on nodes that are in service."""
    in_maintenance: int = 0
    """Cordoned for planned work."""
    new: int = 0
    """With their start-up taint."""
    needs_person: int
    healthy: int
    repaired_last_day: int


class PolicyUse(Model):
    name: str
    mode: Mode
    nodes: int
    cordoned: int
    max_cordoned: int
    repairing: int
    max_repairing: int
    quarantined: int
    queued: int


class FleetStatus(Model):
    time: Time
    needs_person: bool
    leader: str | None
    totals: Totals
    notices: list[FleetNotice]
    nodes: list[NodeSummary]
    """Every node that is not healthy, most pressing first."""
    jobs: list[JobSummary] = []
    """Every job with an open incident, most pressing first."""
    maintenances: list[MaintenanceProgress] = []
    """Every GpuMaintenance that is unfinished, or finished within a day."""
    paused_nodes: list[str]
    paused_until: dict[str, Time] = {}
    """For those of them whose pause ends by itself."""
    policies: list[PolicyUse]
    errors: list[str]


def _with_cordons(notice: FleetNotice, nodes: list[NodeSummary]) -> FleetNotice:
    """Adds to a shared incident's notice how many of its members still take pods, since they get no rows."""
    if notice.incident is None or not notice.needs_person:
        return notice
    members = (node for node in nodes if (node.shared_incident, node.domain) == (notice.incident, notice.domain))
    in_service = sum(not node.cordoned for node in members)
    cordons = f"{in_service:,} can still be given pods." if in_service else "All are cordoned."
    return notice.replace(message=f"{notice.message} {cordons}")


def _recent_work(cluster: ClusterState) -> list[MaintenanceProgress]:
    """Most pressing first."""
    found, now = map(progress_of, cluster.maintenances or ()), cluster.now
    recent = (each for each in found if now - (each.finished_at or now) < timedelta(days=1))
    return sorted(recent, key=lambda each: (not each.needs_person, each.phase is MaintenancePhase.SUCCEEDED, each.name))


def summarize(cluster: ClusterState) -> FleetStatus:
    now, present, order = cluster.now, cluster.present, list(State)
    summaries = [
        summarize_node(cluster, node) for node in cluster.nodes.values() if exists(node) or queries.active_record(node)
    ]
    states = Counter(each.state for each in summaries)
    unread, repaired = cluster.unread, sum(len(recent_repairs(node)) for node in cluster.nodes.values())
    fleet_notices = [_with_cordons(notice, summaries) for notice in notices(cluster)]
    jobs = [summarize_job(incident) for incident in cluster.incidents if not incident.status.phase.closed]
    maintenances = _recent_work(cluster)
    held = [planned_work_of(node) for node in present if is_held(node)]
    paused = {node.name: pause for node in present if (pause := pause_of(node))}
    someone_is_needed = states[State.NEEDS_PERSON] > 0 or any(job.state is State.NEEDS_PERSON for job in jobs)
    return FleetStatus(
        time=now,
        needs_person=someone_is_needed
        or any(n.needs_person for n in fleet_notices)
        or any(m.needs_person for m in maintenances),
        leader=cluster.leader or None,
        totals=Totals(
            nodes=unread.nodes + len(present),
            gpus=unread.gpus + sum(len(reported(node).gpus) for node in present),
            out_of_service=held.count(None),
            gpus_out=sum(bool(held_gpu(node)) and not is_held(node) for node in present),
            in_maintenance=len(held) - held.count(None),
            new=sum(has_startup_taint(node) for node in present),
            needs_person=states[State.NEEDS_PERSON],
            healthy=unread.nodes + states[State.HEALTHY],
            repaired_last_day=unread.repaired_last_day + repaired,
        ),
        notices=fleet_notices,
        nodes=sorted(
            (each for each in summaries if each.state is not State.HEALTHY),
            key=lambda each: (order.index(each.state), each.since or now, each.node),
        ),
        jobs=sorted(jobs, key=lambda job: (order.index(job.state), -job.members.gpus, job.job)),
        maintenances=maintenances,
        paused_nodes=list(paused),
        paused_until={name: pause.until for name, pause in paused.items() if pause.until},
        policies=[
            PolicyUse.model_validate({**status.wire(), "name": policy.name, "mode": policy.spec.mode})
            for policy, status in cluster.policies
        ],
        errors=cluster.errors,
    )


def _groups(nodes: list[NodeSummary], everything: bool) -> list[list[NodeSummary]]:
    """The nodes that share a row, largest group first. If there are too many rows, only reasons are compared."""
    if everything or len(nodes) < ALIKE:
        return [[node] for node in nodes]
    for by_message in (True, False):
        alike = defaultdict(list)
        for node in nodes:
            alike[node.reason, node.message if by_message else ""].append(node)
        least = ALIKE if by_message else 2
        groups = [part for same in alike.values() for part in ([same] if len(same) >= least else [[n] for n in same])]
        if len(groups) <= MOST_ROWS:
            break
    return sorted(groups, key=len, reverse=True)


def _row(group: list[NodeSummary], now: datetime) -> list[Part]:
    first = group[0]
    faults = {node.fault_label or "" for node in group}
    same = all(node.message == first.message for node in group)
    why = f"{first.reason}: " + (first.message if same else f"for example, {first.message}")
    if len(group) > 1:
        why += f" [{some([node.node for node in group])}]" if len(first.node) <= SHORT_NAME else ""
    elif first.until and first.until > now and first.state is State.WAITING:
        why += f" ({age(first.until, now)} left)"
    out = {"yes" if node.cordoned else "1 GPU" if node.held_gpu else "no" for node in group}
    return [
        (first.node if len(group) == 1 else counted(len(group), "node"), "bold"),
        "some" if len(out) > 1 else out.pop(),
        age(first.since, now),
        faults.pop() if len(faults) == 1 else f"{len(faults)} kinds",
        why.removesuffix(": "),
    ]


def _what_to_do(nodes: Sequence[NodeSummary | JobSummary], screen: Screen) -> None:
    by_advice = defaultdict[tuple[str, str], dict[str, None]](dict)
    for node in nodes:
        if node.advice:
            by_advice[node.reason, node.advice.text] |= {node.advice.command: None} if node.advice.command else {}
    for (reason, text), commands in by_advice.items():
        screen.gap()
        more = f" For the first of {len(commands):,}:" if len(commands) > ALIKE else ""
        screen.say((f"{reason}: ", "bold"), text + more, indent=2)
        for command in list(commands)[: 1 if more else None]:
            screen.command(command, 4)


def _job_row(job: JobSummary, now: datetime) -> list[Part]:
    suspect_nodes = list(dict.fromkeys(suspect.node for suspect in job.suspects if suspect.node))
    suspect = f"; suspect on {some(suspect_nodes, 1)}" if suspect_nodes else ""
    left = f" ({age(job.until, now)} left)" if job.until and job.until > now and job.state is State.WAITING else ""
    return [
        (job.job, BAD if job.state is State.NEEDS_PERSON else "bold"),
        f"{job.members.nodes:,}",
        age(job.since, now),
        f"{job.finding}: {job.reason}{left}{suspect}",
    ]


def _show_jobs(status: FleetStatus, screen: Screen, *, everything: bool) -> None:
    if not status.jobs:
        return
    shown = status.jobs[: None if everything else MOST_ROWS]
    screen.heading(f"Jobs ({len(status.jobs):,})")
    screen.table(("JOB", "NODES", "FOR", "WHY"), (_job_row(job, status.time) for job in shown))
    screen.more(status.jobs, shown)
    _what_to_do([job for job in status.jobs if job.state is State.NEEDS_PERSON], screen)


def _headline(status: FleetStatus) -> Part:
    counts = {"node": status.totals.needs_person, "job": sum(job.state is State.NEEDS_PERSON for job in status.jobs)}
    if total := sum(counts.values()):
        who = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        return f"{who} {'needs' if total == 1 else 'need'} a person.", BAD
    if widest := max((notice.nodes or 0 for notice in status.notices), default=0):
        return f"A problem that {widest:,} nodes share needs a person.", BAD
    if any(each.needs_person for each in status.maintenances):
        return "Planned work needs a person.", BAD
    if status.needs_person:
        return "gpumend itself needs a person.", BAD
    return ("Nothing that could be read needs a person.", WARN) if status.errors else ("Nothing needs a person.", GOOD)


def render(status: FleetStatus, screen: Screen, *, everything: bool) -> None:
    totals = status.totals
    planned = {"in maintenance": totals.in_maintenance, "new": totals.new}
    others = "".join(f", {count:,} {what}" for what, count in planned.items() if count)
    others += f", {totals.gpus_out:,} with one GPU out" if totals.gpus_out else ""
    screen.say(_headline(status))
    screen.say(
        f"{counted(totals.nodes, 'node')}, {counted(totals.gpus, 'GPU')}: {totals.healthy:,} healthy, "
        f"{totals.out_of_service:,} out of service{others}. {counted(totals.repaired_last_day, 'repair')} in 24h."
    )
    show_notices(status.notices, screen, status.time)
    if status.paused_nodes:
        left = {name: f" ({age(until, status.time)} left)" for name, until in status.paused_until.items()}
        paused = [name + left.get(name, "") for name in status.paused_nodes]
        screen.say((f"! Paused: {some(paused, len(paused) if everything else MOST_ROWS)}", WARN))
    _show_jobs(status, screen, everything=everything)
    pressing = [each for each in status.maintenances if each.needs_person]
    if pressing:
        maintenance_progress.show_list(status.maintenances, status.time, screen, everything=everything)
    listed = [node for node in status.nodes if everything or not node.shared_incident]
    shortened = len(listed) < len(status.nodes)
    for state, (heading, style) in _SECTIONS.items():
        if nodes := [node for node in listed if node.state is state]:
            groups = _groups(nodes, everything)
            shortened |= len(groups) < len(nodes)
            screen.heading(f"{heading} ({len(nodes):,})", style)
            about = "WORK" if all(node.planned or node.state is State.NEW for node in nodes) else "FAULT"
            screen.table(("NODE", "OUT", "FOR", about, "WHY"), (_row(group, status.time) for group in groups))
            _what_to_do(nodes, screen)
    if not pressing:
        maintenance_progress.show_list(status.maintenances, status.time, screen, everything=everything)
    screen.gap()
    screen.table(
        ("POLICY", "MODE", "NODES", "CORDON BUDGET", "REPAIRING", "QUARANTINED", "QUEUED"),
        (
            (
                *(p.name, p.mode, str(p.nodes)),
                *(f"{p.cordoned} of {p.max_cordoned}", f"{p.repairing} of {p.max_repairing}"),
                *(str(p.quarantined), str(p.queued)),
            )
            for p in status.policies
        ),
        indent=0,
    )
    subjects = [name for name, found in (("NODE", status.nodes), ("job/NAME", status.jobs)) if found]
    if subjects:
        screen.gap()
        every = ". Every node: --all" if shortened else ""
        screen.say((f"More about one: {PLUGIN} explain {' or '.join(subjects)}{every}", FAINT))
    screen.errors(status.errors)
