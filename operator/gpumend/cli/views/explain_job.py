"""`explain` for a job, a workload or a pod: who waits for whom, why, since when, and what comes next."""

from datetime import datetime

from pydantic import Field

from gpumend.api.activity import ProcessInfo
from gpumend.api.base import Model, Time
from gpumend.api.incident import (
    GpuJobIncident,
    IncidentPhase,
    IncidentReason,
    NodeFault,
    Restart,
    SuspectEvidence,
    SuspectPod,
)
from gpumend.api.ranks import RankGroup
from gpumend.api.servers import HungServer
from gpumend.api.vocabulary import Mode
from gpumend.cli.reads.incidents import FoundJob
from gpumend.cli.reads.workloads import FoundWorkload
from gpumend.cli.views import pod_notices, stacks
from gpumend.cli.views.job_summary import JobSummary, summarize_job
from gpumend.cli.views.node_summary import State
from gpumend.cli.views.pod_notices import PodEvent, PodStanding
from gpumend.cli.views.screen import BAD, FAINT, GOOD, WARN, Screen, age, clock
from gpumend.observe.text import counted, sentence, some
from gpumend.plan.job.status import cost, gpu_hours, summary

MOST = 3
_FINDINGS: dict[str, tuple[str, str]] = {
    IncidentReason.HUNG: ("is hung", "it was hung"),
    IncidentReason.HARDWARE_FAULT: ("has met a hardware fault", "it met a hardware fault"),
    IncidentReason.IDLE: ("is idle", "it was idle"),
    IncidentReason.WORKING: ("waits for a rank that works", "it waited for a rank that worked"),
}
_ONLY_STUCK = ("has GPUs that look stuck", "some of its GPUs looked stuck")
_STATES = {
    State.NEEDS_PERSON: (", and needs a person", BAD),
    State.REPAIRING: (", and is being restarted", WARN),
    State.REPORTED: (", which is only reported", WARN),
}


class IncidentDetails(JobSummary):
    mode: Mode | None
    warning: str | None
    faults: list[NodeFault]
    nccl_problem: str | None
    restart: Restart | None
    finished_at: Time | None
    verdict: str | None
    proven: bool
    server: HungServer | None
    stacks: list[RankGroup]
    gpu_hours: float | None
    """What it has cost so far."""
    headline: str = Field(exclude=True)
    """The summary, with how long it has been so."""


class JobExplanation(Model):
    time: Time
    job: str
    namespace: str | None
    """Absent if the job has no incident, and every namespace was searched."""
    incidents: list[IncidentDetails]
    """The open ones, or else the last. Each group of a LeaderWorkerSet has its own."""
    earlier_incidents: list[IncidentDetails]
    other_jobs: list[str]
    """If this job has no incident, the jobs that have an open one."""
    pods: list[PodStanding] | None = None
    """Those that have not ended. Absent if they could not be read."""
    events: list[PodEvent] = []
    """What gpumend has said of its pods, for as long as the cluster keeps Events."""
    errors: list[str] = []


def _details(incident: GpuJobIncident, now: datetime) -> IncidentDetails:
    status = incident.status
    return IncidentDetails(
        **dict(summarize_job(incident)),
        mode=status.mode,
        warning=status.warning,
        faults=status.faults,
        nccl_problem=status.nccl_problem,
        restart=status.restart,
        finished_at=status.finished_at,
        verdict=status.verdict,
        proven=bool(status.proven),
        server=status.server,
        stacks=status.stacks or [],
        gpu_hours=None if (hours := gpu_hours(status, now)) is None else round(hours, 3),
        headline=summary(status, now) if status.stacks and not status.phase.closed else status.summary,
    )


def explain_job(found: FoundJob) -> JobExplanation:
    incidents = [_details(incident, found.now) for incident in found.incidents]
    current = max(1, sum(not each.phase.closed for each in incidents))
    return JobExplanation(
        time=found.now,
        job=str(found.name),
        namespace=incidents[0].namespace if incidents else found.namespace,
        incidents=incidents[:current],
        earlier_incidents=incidents[current:],
        other_jobs=[] if incidents else [other.path for other in found.others],
    )


def explain_workload(found: FoundWorkload) -> JobExplanation:
    return explain_job(found.job).replace(
        job=str(found.job.name).removeprefix("/"),
        pods=None if found.pods is None else pod_notices.standings(found.pods),
        events=pod_notices.history(found.events),
        errors=found.errors,
    )


def _headline(incident: IncidentDetails, now: datetime, screen: Screen) -> None:
    present, past = _FINDINGS.get(incident.finding, _ONLY_STUCK)
    if incident.phase.closed:
        screen.say((f"{incident.job} has no open incident.", GOOD))
        lasted = f", for {age(incident.since, incident.finished_at)}" if incident.finished_at else ""
        screen.say(f"At {clock(incident.since)} UTC {past}{lasted}.")
    else:
        state, style = _STATES.get(incident.state, ("", WARN))
        screen.say((f"{incident.job} {present}{state}.", style))
    members = incident.members
    if incident.stacks or not incident.suspects:
        screen.say(sentence(incident.headline))
    elif incident.finding == IncidentReason.HUNG:
        wait = "waited" if incident.phase.closed else "waits" if members.stuck_pods == 1 else "wait"
        whom = some([suspect.pod for suspect in incident.suspects], 1)
        screen.say(f"{members.stuck_pods:,} of its {counted(members.pods, 'pod')} {wait} for {whom}.")
    facts = [] if incident.phase.closed else [f"Since {clock(incident.since)} UTC, {age(incident.since, now)} ago."]
    if members.pods:
        size = f"{counted(members.pods, 'pod')} on {counted(members.nodes, 'node')}, {counted(members.gpus, 'GPU')}"
        facts.append(size + (f", {members.stuck_gpus:,} of them stuck." if members.stuck_gpus else "."))
    if incident.gpu_hours is not None:
        spent = cost(incident.gpu_hours)
        facts.append(f"That cost {spent}." if incident.phase.closed else f"That has cost {spent} so far.")
    if incident.server and incident.server.may_be_paused and not incident.proven:
        facts.append("The hang is not proven, because this server can be paused from outside.")
    elif incident.server and incident.proven:
        facts.append("The hang is proven: it has served before, and is neither asleep nor paused.")
    elif incident.proven:
        facts.append("The hang is proven: nothing outside the job could end its wait.")
    for fact in facts:
        screen.say(fact)


def _process(process: ProcessInfo) -> str:
    name = f" ({process.name})" if process.name else ""
    state = f" is in state {process.state}" if process.state else ""
    waits = f", in {process.wait_channel}" if process.wait_channel else ""
    return f"Process {process.pid}{name}{state}{waits}."


def _suspect(suspect: SuspectPod, screen: Screen, *, everything: bool) -> None:
    rank = f", rank {suspect.rank}" if suspect.rank is not None else ""
    gpu = f", GPU {suspect.gpu}" if suspect.gpu else ""
    node = f" on node {suspect.node}" if suspect.node else ""
    screen.say((suspect.pod, "bold"), node, rank, gpu, indent=2)
    screen.say(sentence(suspect.reason), indent=4)
    if suspect.process:
        # For a member that does not wait and whose line is not known, the reason is what its process does.
        if suspect.place or suspect.evidence != SuspectEvidence.NOT_WAITING:
            screen.say(_process(suspect.process), indent=4)
        for frame in (suspect.process.kernel_stack or []) if everything else []:
            screen.say((f"> {frame}", FAINT), indent=4)


def _evidence(incident: IncidentDetails, screen: Screen, *, everything: bool) -> None:
    most = None if everything else MOST
    suspects = incident.suspects
    if suspects:
        screen.heading("Suspect" if len(suspects) == 1 else f"Suspects ({len(suspects)}), best evidence first")
    for suspect in suspects[:most]:
        _suspect(suspect, screen, everything=everything)
    if incident.nccl_problem:
        screen.say(f"NCCL's status port was asked in vain: {incident.nccl_problem}", indent=2)
    stacks.render(incident.stacks, screen, everything=everything)
    shown = {suspect.node for suspect in suspects[:most]}
    faults = [fault for fault in incident.faults if everything or fault.node not in shown]
    if faults:
        screen.heading("Hardware faults under its pods")
        screen.table((), [(fault.node, fault.severity, fault.title) for fault in faults[:most]])
    if most and max(len(suspects), len(faults)) > most:
        screen.say((f"Lists are cut at {most}; --all shows everything.", FAINT), indent=2)


def _next(incident: IncidentDetails, now: datetime, screen: Screen) -> None:
    closed = incident.phase.closed
    mode = f" (mode {incident.mode})" if incident.mode and not closed else ""
    screen.heading("How it ended" if closed else f"Next{mode}")
    if incident.reason == IncidentPhase.OPEN:
        screen.say("The operator has not said yet.", indent=2)
    else:
        screen.say((incident.reason, "bold"), f": {incident.message}" if incident.message else "", indent=2)
    if incident.until and incident.until > now:
        screen.say(f"This ends, or is looked at again, in {age(incident.until, now)}.", indent=2)
    if restart := incident.restart:
        approved = f", approved by {restart.approved_by}" if restart.approved_by else ""
        screen.say(f"The restart began {age(restart.started_at, now)} ago{approved}.", indent=2)
    if incident.warning and not closed:
        screen.say((f"! {sentence(incident.warning)}", WARN), indent=2)
    if incident.advice:
        screen.say(incident.advice.text, indent=2)
        if incident.advice.command:
            screen.command(incident.advice.command, 4)


def _no_incident(found: JobExplanation, screen: Screen) -> None:
    where = f"namespace {found.namespace}" if found.namespace else "any namespace"
    screen.say((f"{found.job} has no incident in {where}.", GOOD))
    screen.say(
        "One is opened for a hardware fault under a job's pod, when its ranks have hung for a minute or been idle for"
        " ten, and when a server has left its requests waiting for two. Any other stuck pod gets the Event GpuStuck."
    )
    if found.other_jobs:
        screen.heading(f"These have an open incident: {some(found.other_jobs)}.", "")


def render(found: JobExplanation, screen: Screen, *, everything: bool) -> None:
    most = None if everything else MOST
    pods = found.pods or []
    if any(pod.reason for pod in pods) or not found.incidents:
        pod_notices.show_pods(pods, found.time, screen, everything=everything)
    if not found.incidents:
        if found.pods == []:
            screen.say(f"No running pod was found for {found.job}.")
        if not (found.events or found.errors or any(pod.reason for pod in pods)):
            _no_incident(found, screen)
    for incident in found.incidents[:most]:
        screen.gap()
        _headline(incident, found.time, screen)
        _evidence(incident, screen, everything=everything)
        _next(incident, found.time, screen)
    if most and len(found.incidents) > most:
        screen.heading(f"{len(found.incidents) - most:,} more are open; --all shows them.", FAINT)
    if found.earlier_incidents:
        screen.heading(f"Earlier incidents ({len(found.earlier_incidents):,}), UTC")
        screen.table((), [(clock(each.since), each.phase, each.summary) for each in found.earlier_incidents[:most]])
    standing = {(pod.name, pod.message) for pod in pods}
    past = [event for event in found.events if (event.pod, event.message) not in standing]
    pod_notices.show_history(past, screen, everything=everything)
    screen.errors(found.errors)
