"""Which notices are worth a message, and how any number of them become one. No I/O."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpumend.api.base import find_condition
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, MaintenanceStatus, PlannedEnd, PlannedWork
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Phase
from gpumend.observe import stuck
from gpumend.observe.text import counted, inert, some
from gpumend.plan import remediations, shared
from gpumend.plan.expect import SHORTFALL
from gpumend.plan.job import events as job_events
from gpumend.plan.job.events import JobNotice
from gpumend.plan.job.names import command_arguments
from gpumend.plan.node.output.events import TAKEN_OUT, Notice
from gpumend.plan.policies import TESTING

MOST_LINES = 12
ALIKE = 4
OVER = "Over"
_WORTH_SENDING = {*TAKEN_OUT, Phase.SUCCEEDED, Phase.OBSERVED, WaitReason.CORDON_BUDGET, WaitReason.STUCK_WORKLOAD}
_NAME_THE_FAULT = (*TAKEN_OUT, WaitReason.STUCK_WORKLOAD)
_JOB_ENDINGS = (job_events.RESTARTED, job_events.ENDED)
_GOOD_NEWS = (Phase.SUCCEEDED, OVER, *_JOB_ENDINGS)


@dataclass(frozen=True)
class Item:
    subject: str
    """A node; or for a stuck job its workload, on however many nodes."""
    reason: str
    text: str
    """As it came, like the subject. `digest` makes both safe to show."""
    needs_person: bool = False
    workload: bool = False
    resolved: bool = False
    """It only takes back what was said of the subject."""
    arguments: str = ""
    """How `explain` names the subject, if that is a job."""
    many_nodes: bool = False
    """The subject is a shared incident, a pool or a GpuMaintenance."""
    incident: str = ""
    """The id of the shared incident that would say all this, if the node were a member."""


@dataclass(frozen=True)
class Digest:
    title: str
    body: str
    severity: str
    """One of Apprise's notification types."""


def _possible_incident(notice: Notice) -> str:
    fault = worst_fault(notice.record.status.faults)
    usual = notice.reason in (*shared.MEMBERS_WAIT_FOR, *TAKEN_OUT, Phase.OBSERVED, Phase.SUCCEEDED, Phase.CANCELLED)
    shareable = fault and (shared.may_be_shared(fault) or shared.is_nvlink_error(fault))
    return shared.incident_id(fault) if usual and fault and shareable else ""


def _of_many_nodes(policy: str, status: PolicyStatus) -> dict[str, Item]:
    found = [
        (each.name, WaitReason.SHARED_INCIDENT.value, each.message, each.members, each.nodes, not each.handled)
        for each in status.shared_incidents or []
    ]
    found += [
        (f"{policy}/expect.{each.resource}", SHORTFALL, each.message, each.members, each.nodes, True)
        for each in status.shortfalls or []
    ]
    return {
        subject: Item(subject, reason, f"{message} ({some(names, total=count)})", person, many_nodes=True)
        for subject, reason, message, names, count, person in found
    }


def policy_items(policy: str, before: PolicyStatus, after: PolicyStatus) -> tuple[list[Item], list[Item]]:
    """The shared incidents and shortfalls that have begun or ended, and those that go on."""
    earlier, current = _of_many_nodes(policy, before), _of_many_nodes(policy, after)
    known = {(subject, item.needs_person) for subject, item in earlier.items()}
    begun = [item for subject, item in current.items() if (subject, item.needs_person) not in known]
    over = "too few nodes are left with it to count as one problem"
    ended = [Item(subject, OVER, over, resolved=True, many_nodes=True) for subject in earlier if subject not in current]
    return [*begun, *ended], [item for subject, item in current.items() if subject in earlier]


def stopped_tests_item(policy: str, before: PolicyStatus, after: PolicyStatus) -> Item | None:
    """For failed load tests that have stopped further ones, and for the end of that."""
    was, stop = (find_condition(status.conditions, TESTING) for status in (before, after))
    subject = f"{policy}/loadTest"
    if stop and not was:
        return Item(subject, stop.reason, stop.message, True, many_nodes=True)
    return Item(subject, OVER, "load tests go on", resolved=True, many_nodes=True) if was and not stop else None


def _maintenance_subject(maintenance: GpuMaintenance) -> str:
    return f"{maintenance.KIND}/{maintenance.name}"


def deleted_maintenance_item(maintenance: GpuMaintenance) -> Item | None:
    """Takes back the alert of a GpuMaintenance that had stopped."""
    if maintenance.status.phase is not MaintenancePhase.STOPPED:
        return None
    text = f"{maintenance.spec.step}: cancelled"
    return Item(_maintenance_subject(maintenance), OVER, text, resolved=True, many_nodes=True)


def maintenance_item(maintenance: GpuMaintenance, status: MaintenanceStatus) -> Item | None:
    """For a GpuMaintenance that stops, goes on again, or ends with failures."""
    subject, before = _maintenance_subject(maintenance), maintenance.status.phase
    if status.phase is before:
        return None
    succeeded = find_condition(status.conditions, "Succeeded")
    text = f"{maintenance.spec.step}: {succeeded.message if succeeded else status.progress}"
    if status.phase is MaintenancePhase.STOPPED:
        return Item(subject, status.phase, text, True, many_nodes=True)
    if status.phase is MaintenancePhase.FAILED:
        return Item(subject, status.phase, text, resolved=True, many_nodes=True)
    return Item(subject, OVER, text, resolved=True, many_nodes=True) if before is MaintenancePhase.STOPPED else None


def _is_routine(notice: Notice, work: PlannedWork) -> bool:
    """Whoever asks for maintenance is told that it needs approval. A fault that takes over has its own notices."""
    if notice.needs_person:
        return work.cause == "Maintenance" and notice.reason == WaitReason.APPROVAL
    return not (notice.reason == Phase.CANCELLED and notice.record.status.reason == PlannedEnd.STEP_FAILED)


def items(notice: Notice) -> list[Item]:
    status, node = notice.record.status, notice.record.spec.node_name
    if (work := remediations.planned_work(notice.record)) and _is_routine(notice, work):
        return []
    returned = notice.reason == Phase.CANCELLED and status.cordoned_at is not None
    if not (notice.needs_person or returned or notice.reason in _WORTH_SENDING):
        return []
    text = notice.message if notice.reason in _NAME_THE_FAULT else f"{status.summary}: {notice.message}"
    about_the_node = status.phase is Phase.QUARANTINED or any(step.order_id for step in status.steps)
    if not remediations.only_stuck(status) or about_the_node:
        return [Item(node, notice.reason, text, notice.needs_person, incident=_possible_incident(notice))]
    owners = stuck.workloads(status)
    # A cordon or a place in the queue names no workload, and a hung job would bring hundreds of them.
    if not owners and (notice.needs_person or notice.reason not in (*TAKEN_OUT, WaitReason.CORDON_BUDGET)):
        return [Item(node, notice.reason, text, notice.needs_person)]
    return [Item(owner, notice.reason, f"{text} ({node})", notice.needs_person, True) for owner in owners]


def job_item(notice: JobNotice) -> Item:
    """One item for the job, on however many nodes. It names the suspect, since it may replace an unsent one."""
    incident, status = notice.incident, notice.incident.status
    ended = notice.reason in _JOB_ENDINGS
    text = notice.message
    if ended or notice.reason == job_events.NEEDS_PERSON:
        text = f"{status.summary}: {text}"
    needs_person = not status.phase.closed and bool(status.waiting and status.waiting.needs_person)
    arguments = command_arguments(incident)
    return Item(incident.path, notice.reason, text, needs_person, workload=True, arguments=arguments)


def resolutions(notice: Notice, mentioned: Iterable[str]) -> list[Item]:
    """For a repair that is over: its node, its workloads, and the subjects that were `mentioned` on its way."""
    status = notice.record.status
    workloads = stuck.workloads(status) if remediations.only_stuck(status) else []
    subjects = {notice.record.spec.node_name, *workloads, *mentioned}
    return [Item(subject, notice.reason, notice.message, resolved=True) for subject in sorted(subjects)]


def latest(told: Iterable[Item]) -> list[Item]:
    """The last word on each subject: a node that is back already needs nobody."""
    return list({item.subject: item for item in told}.values())


def _lines(group: list[Item]) -> list[str]:
    first = group[0]
    if len(group) < ALIKE or first.many_nodes:
        return [f"{inert(item.subject)}: {inert(item.reason)}: {inert(item.text)}" for item in group]
    count = counted(len(group), "workload" if first.workload else "node")
    subjects = inert(some([item.subject for item in group], 5))
    return [f"{inert(first.reason)}: {count} ({subjects}). The first: {inert(first.text)}"]


def _command(told: list[Item]) -> str:
    """The command that says more. It names a subject only in words that a chat service leaves as they are."""
    first = told[0]
    explained = first.arguments if first.workload or first.many_nodes else shlex.quote(first.subject)
    if len(told) == 1 and explained and inert(explained, len(explained)) == explained:
        return f"kubectl gpumend explain {explained}"
    return "kubectl gpumend status"


def digest(told: list[Item], cluster: str = "") -> Digest:
    groups = defaultdict(list)
    for item in sorted(told, key=lambda item: not item.needs_person):
        groups[item.reason, item.needs_person, item.workload].append(item)
    lines = [line for group in groups.values() for line in _lines(group)]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"and {counted(len(lines) - MOST_LINES, 'more line')}"]
    urgent, first = sum(item.needs_person for item in told), told[0]
    if len(told) == 1:
        title = f"{inert(first.subject)}: {inert(first.reason)}" + ", needs a person" * urgent
    else:
        title = f"{len(told):,} updates, {f'{urgent:,}' if urgent else 'none'} of them for a person to act on"
    lines.append(_command(told))
    good = all(item.reason in _GOOD_NEWS for item in told)
    severity = "failure" if urgent else "success" if good else "warning"
    return Digest(f"gpumend{f' ({cluster})' if cluster else ''}: {title}", "\n".join(lines), severity)
