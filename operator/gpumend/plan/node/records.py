"""How a node's GpuRemediation begins, what becomes of it when its Node goes, and when it may be deleted."""

import hashlib
from dataclasses import replace
from datetime import datetime, timedelta

from gpumend.api.base import Meta, span
from gpumend.api.hold import Hold
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationSpec, RemediationStatus, WaitReason
from gpumend.api.vocabulary import Phase, Source, StepKind
from gpumend.plan import convictions, lemons, precedence, queries, rejected_pods, remediations
from gpumend.plan.maintenance import schedule
from gpumend.plan.node import extent
from gpumend.plan.node.phases.quarantined import quarantine
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify.baseline import baseline
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.steps import ORDERED, End, Start

MOST_MINOR_RECORDS = 50
"""How many finished records a node keeps that count for no limit. A flapping probe could make any number."""


def draft(snapshot: NodeSnapshot) -> GpuRemediation:
    """The record that a new repair would have.

    Its name follows from the node's earlier records, so creating it twice from a stale cache is a conflict.
    """
    taken = sorted(record.name for record in snapshot.records)
    hold = snapshot.node.hold if snapshot.node else None
    digest = hashlib.sha256(
        " ".join((snapshot.name, snapshot.node.uid if snapshot.node else "", *taken)).encode()
    ).hexdigest()
    name = f"{snapshot.name[:240].rstrip('.-')}-{digest[:6]}"
    card = snapshot.node.held_gpu if snapshot.node else None
    holders = (each.remediation for each in (hold, card) if each)
    name = next((holder for holder in holders if holder and holder not in taken), name)
    return GpuRemediation(metadata=Meta(name=name), spec=RemediationSpec(node_name=snapshot.name, trigger="Fault"))


def _take_over(repair: Repair, hold: Hold) -> Repair:
    """Picks up where the deleted record of a node that is still held left off."""
    snapshot = repair.snapshot
    order = snapshot.health.spec.order if snapshot.health else None
    running = next((kind for kind, action in ORDERED.items() if order and order.action is action), None)
    if hold.tried is None and running is None:
        return repair
    lost = "before its GpuRemediation was deleted"
    repair = repair.add_faults(response.fault for response in repair.faults.new)
    repair = repair.replace(cordoned_at=snapshot.now, admitted_at=snapshot.now, isolation=extent.begin(repair))
    if hold.tried is StepKind.QUARANTINE:
        return quarantine(repair, "NoStepLeft", f"it was quarantined {lost}")
    if hold.tried:
        repair = repair.add_step(hold.tried, Outcome.FAILED, f"tried {lost}")
    if not (order and running and snapshot.health) or running is hold.tried:
        return repair.enter(Phase.WAITING)
    repair = repair.add_step(
        running,
        Outcome.RUNNING,
        gpus=order.gpus,
        order_id=order.id,
        boot_id=order.boot_id,
        target_uid=snapshot.health.metadata.uid,
        deadline=order.expires or repair.after(repair.policy.timers.reboot),
    )
    return repair.enter(Phase.REPAIRING, rung=running, boot_id=order.boot_id)


def begin(repair: Repair) -> Repair:
    """Fills in a new record: when it began, and the state that its checks will compare the node with."""
    snapshot = repair.snapshot
    skew = round(snapshot.clock_skew.total_seconds()) or None
    before = repair.status.baseline or baseline(snapshot)
    repair = repair.replace(started_at=snapshot.now, boot_id=snapshot.boot_id, baseline=before, clock_skew_seconds=skew)
    if snapshot.unfinished and (
        repair.purpose.for_person or precedence.claimant(repair.record) is precedence.Claimant.FAULT
    ):
        repair = replace(repair, status=precedence.inherited(snapshot.unfinished, repair.current))
    if not repair.purpose.repairs:
        return repair
    if snapshot.node is None or not repair.held:
        return repair
    card, hold = snapshot.node.held_gpu, snapshot.node.hold or Hold(remediation=repair.record.name)
    quarantined = card and card.quarantined and card.remediation == repair.record.name
    return _take_over(repair, hold.replace(tried=StepKind.QUARANTINE) if quarantined else hold)


def with_health_uid(repair: Repair) -> Repair:
    """Notes which GpuHealth has listed the agent's faults, once one has listed them all."""
    health, known = repair.snapshot.health, repair.status.health_uid
    if health is None or known == health.metadata.uid or any(map(repair.faults.is_forgotten, repair.status.faults)):
        return repair
    probed = any(fault.source == Source.PROBE for fault in repair.status.faults)
    return repair.replace(health_uid=health.metadata.uid) if probed else repair


def unreadable(repair: Repair) -> Repair | None:
    """Ends a record that a newer release wrote and this one cannot read whole. A node that it holds stays held."""
    if not repair.record.unreadable or repair.was_quarantined:
        return None
    message = "its GpuRemediation holds a value that this release does not know"
    node = repair.snapshot.node
    holders = {each.remediation for each in ((node.hold, node.held_gpu) if node else ()) if each}
    repair = repair.finish_step(Outcome.INTERRUPTED, message)
    if holders & {"", repair.record.name}:
        return quarantine(repair.replace(cordoned_at=repair.status.cordoned_at or repair.now), "Unreadable", message)
    return repair.end(Phase.CANCELLED, "Unreadable", message)


def _replaced(repair: Repair) -> Repair:
    message = "the Node was deleted, to be replaced"
    return repair.finish_step(Outcome.SUCCEEDED, message).end(Phase.SUCCEEDED, "Replaced", message)


def node_changed(repair: Repair) -> Repair | None:
    """What follows when the Node is gone, or is another machine. None while it is the same one."""
    snapshot, status, step, step_type = repair.snapshot, repair.status, repair.running, repair.running_type
    before = remediations.uuids(status)
    present = {gpu.uuid for gpu in snapshot.health.status.gpus if gpu.uuid} if snapshot.health else set()
    # A held node is the one that we hold, even after every card in it was swapped.
    other_machine = bool(before and present and not before & present) and not repair.held
    deleting = step is not None and step_type is not None and step_type.end is End.NODE_GONE
    if step and deleting and (snapshot.node is None or snapshot.node.uid != step.target_uid or other_machine):
        return _replaced(repair)
    if snapshot.node and not other_machine:
        return None

    deadline = repair.waiting_since(WaitReason.NODE_GONE) + span(repair.policy.timers.node_return)
    awaited = precedence.outlives_its_node(repair.current) and repair.maintenance is not None and not repair.release
    gone_for_good = other_machine or (snapshot.now >= deadline and not awaited)
    if step and step.target_uid and step_type and step_type.start is Start.EXTERNAL_OBJECT:
        deletes_machine = status.external is not None and status.external.kind == "MachineDeletionRemediation"
        if gone_for_good or deletes_machine:
            return _replaced(repair)
    if gone_for_good or not (status.faults or status.cordoned_at or remediations.needs_checks(status)):
        message = "another machine has the node's name" if other_machine else f"there is no Node {snapshot.name}"
        return repair.finish_step(Outcome.INTERRUPTED, message).end(Phase.CANCELLED, WaitReason.NODE_GONE, message)
    if status.phase in (Phase.WAITING, Phase.DRAINING):
        repair = repair.enter(Phase.PENDING, drain=None)
    return repair.wait(WaitReason.NODE_GONE, "the Node was deleted; it may register again", deadline)


def _counts_for_limits(status: RemediationStatus) -> bool:
    ran_steps = bool(status.steps) and status.phase is not Phase.OBSERVED
    return ran_steps or status.cordoned_at is not None or status.device_plugin is not None


def expiry(snapshot: NodeSnapshot, record: GpuRemediation, spec: PolicySpec) -> datetime | None:
    """When a record may be deleted. None while it is open, or keeps a listed fault from starting again."""
    status, limits = record.status, spec.limits
    if not (status.phase.closed and status.finished_at):
        return None
    listed = {
        fault.key
        for fault in (*(snapshot.health.status.faults if snapshot.health else ()), *queries.listed_faults(snapshot))
    }
    if (status.answered or status.phase is Phase.OBSERVED) and any(fault.key in listed for fault in status.faults):
        return None
    if convictions.is_remembered_by(record, snapshot.network_verdict):
        return None
    if record.spec.planned and record.spec.planned.cause == "Schedule" and not status.failed_at:
        return status.finished_at + schedule.rest(spec)  # The result stays in the GpuHealth.
    at_least = lemons.PERIOD if limits.hardware_episodes and lemons.MachineRecord.of(record) else timedelta(0)
    if any(fault.id == rejected_pods.FAULT_ID for fault in status.faults):
        at_least = max(at_least, rejected_pods.WITHIN)  # Or the same pods would count again.
    if _counts_for_limits(status):
        periods = (spec.timers.retention, limits.reboots_within, limits.resets_within, limits.restarts_within)
        return status.finished_at + max(*map(span, periods), at_least)
    if len(snapshot.records) > MOST_MINOR_RECORDS:
        finished = (other.status.finished_at for other in snapshot.records if not _counts_for_limits(other.status))
        if sum(time > status.finished_at for time in finished if time) >= MOST_MINOR_RECORDS:
            return status.finished_at
    return status.finished_at + max(span(spec.timers.retention), at_least)
