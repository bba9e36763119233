"""`explain`: what happened on one node, and what comes next."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from typing import TypeVar

from gpumend.api.base import Model, Time
from gpumend.api.health import CheckStatus, Fault, Gpu, RdmaPort
from gpumend.api.remediation import AffectedPod, GpuRemediation, WaitReason
from gpumend.api.verdict import worst_first
from gpumend.api.versions import VersionChange
from gpumend.api.vocabulary import GpuState, Mode, Phase, Severity, Source, StepKind
from gpumend.cli.nodes import newest_records, pause_of, reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views import hardware
from gpumend.cli.views.job_summary import JobSummary, summarize_job
from gpumend.cli.views.node_summary import NodeSummary, State, label, main_record, summarize_node, title
from gpumend.cli.views.notices import IDLE_SIGNAL, SIMULATED, FleetNotice, idle_signals, notices, show_notices
from gpumend.cli.views.screen import BAD, FAINT, GOOD, PLUGIN, WARN, Screen, age, clock
from gpumend.cli.views.timeline import Moment, steps_in_brief, timeline
from gpumend.observe.text import sentence, some
from gpumend.plan import isolation, node_faults, queries, remediations
from gpumend.plan.expect import SHORTFALL
from gpumend.plan.snapshot import NodeSnapshot

T = TypeVar("T")

MOST = 8
ALIKE = 3
"""This many GPUs with the same fault are shown as one."""
_VERDICTS = {
    State.NEEDS_PERSON: ("needs a person", BAD),
    State.REPAIRING: ("is being repaired; nothing needs a person", WARN),
    State.WAITING: ("is waiting; nothing needs a person yet", WARN),
    State.IN_MAINTENANCE: ("is in maintenance", WARN),
    State.NEW: ("is new, and takes no work until it has passed its test", WARN),
    State.UNKNOWN: ("is of unknown health", WARN),
    State.REPORTED: ("has a fault that is only reported", WARN),
    State.HEALTHY: ("is healthy", GOOD),
}


class PastRepair(Model):
    name: str
    started_at: Time | None
    phase: Phase
    fault: str
    process: str | None
    steps: list[str]
    versions: VersionChange | None = None


class Explanation(Model):
    time: Time
    standing: NodeSummary
    policy: str | None
    mode: Mode | None
    location: str | None = None
    """Its rack and its switch."""
    notices: list[FleetNotice]
    faults: list[Fault]
    jobs: list[JobSummary] = []
    """The jobs with an open incident that have pods here."""
    job_faults: list[str] = []
    """The ids of the faults that only show that such a job waits."""
    plan: list[StepKind]
    remediation: str | None
    """The open repair, or else the last. `timeline` and `pods` are its."""
    timeline: list[Moment]
    pods: list[AffectedPod]
    running_pods: list[str] | None = None
    """On a quarantined node: the pods that a drain would evict, as namespace/name."""
    gpus: list[Gpu]
    rdma_ports: list[RdmaPort] = []
    checks: list[CheckStatus] = []
    earlier_repairs: list[PastRepair]
    earlier_planned_work: list[PastRepair] = []
    errors: list[str]


def _past(record: GpuRemediation) -> PastRepair:
    status = record.status
    return PastRepair(
        name=record.name,
        started_at=status.started_at,
        phase=status.phase,
        fault=status.summary,
        process=next((fault.process for fault in status.faults if fault.process), None),
        steps=steps_in_brief(status),
        versions=status.versions,
    )


def _notices(cluster: ClusterState, node: NodeSnapshot, faults: list[Fault]) -> list[FleetNotice]:
    """What is said of the fleet, as far as it bears on this node."""
    left_out: set[str] = {WaitReason.AGENT_SILENT, WaitReason.CORDON_BUDGET, IDLE_SIGNAL}
    ours = [*filter(None, (cluster.shared_incident(node, fault) for fault in faults))]
    ours += [each for each in cluster.shared_incidents.values() if node.name in each.members]
    incidents = {(None, None), *((each.id, each.domain) for each in ours)}
    if not any(each.short for each in node.expectations.values()):
        left_out.add(SHORTFALL)
    own = node.policy.name if node.policy else None
    found = [notice for notice in notices(cluster) if notice.policy in (None, own) and notice.reason not in left_out]
    found = [notice for notice in found if (notice.incident, notice.domain) in incidents]
    found = [n.replace(message="Its GPUs are simulated.") if n.reason == SIMULATED else n for n in found]
    found += idle_signals([node])
    if pause := pause_of(node):
        message, resume = f"The node is paused: {pause.reason}", f"{PLUGIN} resume {node.name}"
        found.append(FleetNotice(reason="NodePaused", message=message, until=pause.until, command=resume))
    return found


def explain(cluster: ClusterState, node: NodeSnapshot) -> Explanation:
    repairs = [record for record in newest_records(node) if not remediations.planned_work(record)]
    planned = [record for record in newest_records(node) if remediations.planned_work(record)]
    active, aside = main_record(node), isolation.set_aside_record(node)
    record = active or next(iter(repairs), None)
    recorded = [fault for each in (aside, active) if each for fault in each.status.faults]
    forced = [fault for fault, _ in queries.forced_faults(node)]
    faults = list({fault.key: fault for fault in (*recorded, *forced, *queries.current_faults(node))}.values())
    return Explanation(
        time=cluster.now,
        standing=summarize_node(cluster, node),
        policy=node.policy.name if node.policy else None,
        mode=node.policy.spec.mode if node.policy else None,
        location=str(node.location) or None,
        notices=_notices(cluster, node, faults),
        faults=worst_first(faults),
        jobs=[summarize_job(job.incident) for job in cluster.jobs.get(node.name, ())],
        job_faults=sorted(node.job_faults),
        plan=active.status.plan if active else [],
        remediation=record.name if record else None,
        timeline=timeline(record) if record else [],
        pods=record.status.evicted_pods if record else [],
        gpus=reported(node).gpus,
        rdma_ports=reported(node).rdma_ports or [],
        checks=reported(node).checks or [],
        earlier_repairs=[_past(other) for other in repairs if other is not record],
        earlier_planned_work=[_past(other) for other in planned if other is not record],
        errors=cluster.errors,
    )


def _what_next(explanation: Explanation, screen: Screen) -> None:
    summary = explanation.standing
    if summary.state is State.HEALTHY and not summary.reason:
        return
    screen.heading("Now")
    if summary.work:
        asked_by = (
            f", from GpuMaintenance {summary.planned.maintenance}"
            if summary.planned and summary.planned.maintenance
            else ""
        )
        screen.say(f"{summary.work}{asked_by}.", indent=2)
    screen.say((f"{summary.reason}: ", "bold"), summary.message, indent=2)
    if summary.until and summary.until > explanation.time:
        screen.say(f"This ends, or is looked at again, in {age(summary.until, explanation.time)}.", indent=2)
    if explanation.plan:
        later = f"; if that fails, {', then '.join(explanation.plan[1:])}" if explanation.plan[1:] else ""
        which = "Step" if summary.state is State.REPAIRING or summary.planned else "Next step"
        screen.say(f"{which}: {explanation.plan[0]}{later}.", indent=2)
    if summary.advice:
        screen.heading("What to do")
        screen.say(summary.advice.text, indent=2)
        if summary.phase is Phase.QUARANTINED:
            screen.command(f"{PLUGIN} report {summary.node} > ticket.txt", 4)
        if summary.advice.command:
            screen.command(summary.advice.command, 4)
    if pods := explanation.running_pods:
        screen.say(f"Still running there: {some(pods, MOST)}.", indent=2)
        screen.say("To empty the node first, hold it. Its jobs may finish, unless you add --deadline.", indent=2)
        screen.command(f"{PLUGIN} maintain {summary.node} --step Hold", 4)


def _notes(fault: Fault) -> Iterator[str]:
    """Where a fault came from and how it clears, unless that is as for any GPU's."""
    if node_faults.lasts_until_reboot(fault):
        yield "It comes from the policy's nodeSignals, and lasts until the node reboots or is released."
    elif fault.source == Source.NODE_SIGNAL:
        yield "It comes from the policy's nodeSignals, and lasts while the Node shows it."
    elif fault.source == Source.EXPECT:
        yield "It comes from the policy's expect. No pod is evicted for it."
    elif fault.source == Source.KUBELET:
        yield "It lasts until the device plugin is restarted, or the node is released. No workload is evicted for it."
    elif fault.source == Source.NETWORK_TEST:
        yield "It lasts until the node passes a network test, or is released."
    elif not fault.is_gpu:
        yield f"Component: {fault.component}. It marks no GPU as faulty."
    if fault.preexisting:
        yield f"It is only reported until it is accepted. Its id is {fault.id}."
    if fault.needs_load:
        yield "An idle GPU cannot show it, so it stays until the GPU runs well under load, or the node is released."


def _grouped(things: Iterable[T], key: Callable[[T], Hashable], pci: Callable[[T], str | None]) -> list[list[T]]:
    """Those with the same key share a group, if they are on enough GPUs. A group stands where its first was."""
    things, alike = list(things), defaultdict(list)
    for thing in filter(pci, things):
        alike[key(thing)].append(thing)
    groups = []
    for thing in things:
        same = alike[key(thing)] if pci(thing) else []
        if len(set(map(pci, same))) < ALIKE:
            groups.append([thing])
        elif thing is same[0]:
            groups.append(same)
    return groups


def _fault_groups(explanation: Explanation, most: int | None) -> list[list[Fault]]:
    if most is None:
        return [[fault] for fault in explanation.faults]
    own = (fault for fault in explanation.faults if fault.id not in explanation.job_faults)
    # A preexisting fault is shown alone, with the id that `accept` takes.
    return _grouped(
        own, lambda f: (f.severity, f.label, f.source), lambda f: f.pci if f.is_gpu and not f.preexisting else None
    )


def _timeline_rows(moments: list[Moment], most: int | None) -> Iterator[tuple[str, str, str]]:
    for first, *rest in _grouped(moments, lambda m: m.fault_label, lambda m: m.pci if most else None):
        on_many = f"{first.fault_label} on {len({moment.pci for moment in (first, *rest)})} GPUs"
        yield clock(first.time), first.event, on_many if rest else first.message


def _faults(explanation: Explanation, screen: Screen, most: int | None) -> None:
    for group in _fault_groups(explanation, most)[:most]:
        fault, gpus = group[0], sorted({each.pci or "" for each in group})
        what = f"{label(fault)} on {len(gpus)} GPUs" if len(group) > 1 else title(fault)
        screen.heading(f"{fault.severity}: {what}", "bold" if fault.severity is Severity.INFO else BAD)
        count = sum(each.count for each in group)
        times = f", seen {count:,} times" if count > len(group) else ""
        process = f"; the first line names process {fault.process}" if fault.process else ""
        if len(group) > 1:
            screen.say(f"{', '.join(gpus)}. --all shows each.", indent=2)
        differ = any(each.message != fault.message for each in group)
        screen.say(f"The first, on {fault.pci}: " * differ, fault.message, indent=2)
        screen.say(f"Began {age(fault.first_seen, explanation.time)} ago{times}{process}.", indent=2)
        for note in _notes(fault):
            screen.say(note, indent=2)
        for line in (fault.evidence or [])[: most and 2]:
            screen.say((f"> {line}", FAINT), indent=2)


def _jobs(explanation: Explanation, screen: Screen) -> None:
    for job in explanation.jobs:
        screen.heading(f"Job {job.job}: {job.finding}", WARN)
        suspects = [suspect for suspect in job.suspects if suspect.node == explanation.standing.node]
        for suspect in suspects:
            screen.say(f"Its pod {suspect.pod} on this node is a suspect: {suspect.reason}", indent=2)
        if not suspects:
            screen.say(sentence(job.summary), " No pod on this node is a suspect.", indent=2)
        screen.command(f"{PLUGIN} explain {job.arguments}", 4)


def _gpu_row(gpu: Gpu, *, waits_in_job: bool, tainted: bool) -> list[str]:
    notes = ["tainted" * tainted, some(gpu.pods or []), f"held open by {some(gpu.holders)}" if gpu.holders else ""]
    notes.append(f"cannot be reset: {gpu.not_resettable_because}" if gpu.resettable is False else "")
    return [
        gpu.pci,
        "Waiting" if waits_in_job else gpu.state,
        gpu.model or "",
        "; ".join(filter(None, notes)) or "no pod",
    ]


def _past_rows(repairs: list[PastRepair]) -> list[list[str]]:
    return [
        [
            clock(each.started_at),
            each.phase,
            f"{each.fault}{f' in {each.process}' if each.process else ''}: {', '.join(each.steps) or 'no step'}",
        ]
        for each in repairs
    ]


def _planned_row(work: PastRepair) -> list[str]:
    return [clock(work.started_at), work.phase, f"{work.fault}: {work.versions}" if work.versions else work.fault]


def _what_is_out(standing: NodeSummary) -> str:
    why = f", because {standing.cordoned_for}" if standing.cordoned_for else ""
    if standing.held_gpu and not standing.cordoned:
        return f"GPU {standing.held_gpu} is out, and the others take pods."
    card = f" GPU {standing.held_gpu} is tainted." if standing.held_gpu else ""
    return f"Cordoned{why}.{card}" if standing.cordoned else "Not cordoned."


def render(explanation: Explanation, screen: Screen, *, everything: bool) -> None:
    most = None if everything else MOST
    verdict, style = _VERDICTS[explanation.standing.state]
    if explanation.standing.shared_incident:
        verdict = "shares its fault with other nodes"
    elif explanation.standing.state is State.HEALTHY and any(n.reason == SHORTFALL for n in explanation.notices):
        verdict, style = "has no fault, but less than its policy expects", WARN
    screen.say((f"{explanation.standing.node} {verdict}.", style))
    policy = f"Policy {explanation.policy}, mode {explanation.mode}." if explanation.policy else "No policy selects it."
    where = f" In {explanation.location}." if explanation.location else ""
    screen.say(f"{_what_is_out(explanation.standing)} {policy}{where}")
    show_notices(explanation.notices, screen, explanation.time)
    _what_next(explanation, screen)
    _jobs(explanation, screen)
    _faults(explanation, screen, most)
    if explanation.timeline:
        standing = explanation.standing
        kind = "Planned work" if standing.planned else "Repair" if standing.remediation else "Last repair"
        screen.heading(f"{kind} {explanation.remediation} (UTC)")
        screen.table((), _timeline_rows(explanation.timeline, most))
    if explanation.pods:
        screen.heading(f"Pods hit ({len(explanation.pods)})")
        screen.table((), [(p.state, f"{p.namespace}/{p.name}", p.owner or "no owner") for p in explanation.pods[:most]])
    if explanation.gpus:
        named = {fault.pci for fault in explanation.faults if fault.is_gpu and fault.id not in explanation.job_faults}
        named |= {explanation.standing.held_gpu}
        well = (
            g for g in explanation.gpus if g.state is GpuState.OK and g.resettable is not False and g.pci not in named
        )
        quiet = [] if most is None or len(explanation.gpus) <= MOST // 2 else list(well)
        screen.heading(f"GPUs ({len(explanation.gpus)}{f', of which {len(quiet)} are OK' if quiet else ''})")
        waiting = {fault.pci for fault in explanation.faults if fault.id in explanation.job_faults} - named
        shown, out = (gpu for gpu in explanation.gpus if gpu not in quiet), explanation.standing.held_gpu
        rows = [_gpu_row(gpu, waits_in_job=gpu.pci in waiting, tainted=gpu.pci == out) for gpu in shown]
        alike = _grouped(rows, lambda row: tuple(row[1:]), lambda row: row[0] if most else None)
        screen.table((), [[f"{len(same)} GPUs", *same[0][1:]] if same[1:] else same[0] for same in alike])
    hardware.show_load_tests(explanation.gpus, explanation.time, screen)
    hardware.show_ports(explanation.rdma_ports, explanation.faults, screen, everything=everything)
    hardware.show_checks(explanation.checks, screen, everything=everything)
    if explanation.earlier_repairs:
        screen.heading(f"Earlier repairs ({len(explanation.earlier_repairs)})")
        screen.table((), _past_rows(explanation.earlier_repairs[:most]))
    if done := explanation.earlier_planned_work:
        screen.heading(f"Earlier planned work ({len(done)})")
        screen.table((), map(_planned_row, done[:most]))
    lists: tuple[Sized, ...] = (_fault_groups(explanation, most), explanation.pods, explanation.earlier_repairs, done)
    if most and max(map(len, lists)) > most:
        screen.heading(f"Lists are cut at {most}; --all shows everything.", FAINT)
    screen.errors(explanation.errors)
