"""Which GpuRemediation is a node's active one, how one begins, and when it may go."""

import hashlib
from datetime import datetime

from gpumend.api.base import Meta, span
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationSpec, Why
from gpumend.api.vocabulary import Action, Phase, Rung
from gpumend.plan import checks, ladder
from gpumend.plan.facts import View
from gpumend.plan.phases.verifying import quarantine
from gpumend.plan.repair import Repair


def open_records(view: View) -> list[GpuRemediation]:
    """The active one first: the one that holds the node, then a person's request, then the oldest."""
    hold = view.node.hold if view.node else None
    return sorted(
        (record for record in view.records if not record.status.phase.closed),
        key=lambda record: (
            record.status.phase is Phase.PENDING,
            not (hold and hold.remediation == record.name),
            record.spec.trigger != "Request",
            record.metadata.creation_timestamp or view.now,
            record.name,
        ),
    )


def draft(view: View) -> GpuRemediation:
    """Its name follows from the node's earlier records, so creating it twice from a stale cache is a conflict."""
    taken = sorted(record.name for record in view.records)
    hold = view.node.hold if view.node else None
    digest = hashlib.sha256(" ".join((view.name, view.node.uid if view.node else "", *taken)).encode()).hexdigest()
    name = f"{view.name[:240].rstrip('.-')}-{digest[:6]}"
    if hold and hold.remediation and hold.remediation not in taken:
        name = hold.remediation
    return GpuRemediation(metadata=Meta(name=name), spec=RemediationSpec(node_name=view.name, trigger="Fault"))


def begin(repair: Repair) -> Repair:
    """A new record. If the node is held already, it picks up where a deleted one left off."""
    view = repair.view
    repair = repair.but(started_at=view.now, boot_id=view.boot_id, baseline=checks.baseline(view))
    hold = view.node.hold if view.node else None
    if hold is None:
        return repair
    order = view.health.spec.order if view.health else None
    running = Rung(order.action) if order and order.action is not Action.VERIFY else None
    if hold.tried is None and running is None:
        return repair
    lost = "before its GpuRemediation was deleted"
    repair = repair.but(faults=[t.fault for t in repair.news], cordoned_at=view.now, admitted_at=view.now)
    if hold.tried is Rung.QUARANTINE:
        return quarantine(repair, "NoStepLeft", f"it was quarantined {lost}")
    if hold.tried:
        repair = repair.add_step(hold.tried, Outcome.FAILED, f"tried {lost}")
    if not (order and running and view.health) or running is hold.tried:
        return repair.enter(Phase.WAITING)
    ordered = {"order_id": order.id, "boot_id": order.boot_id, "target_uid": view.health.metadata.uid}
    repair = repair.add_step(running, Outcome.RUNNING, gpus=order.gpus, **ordered)
    repair = repair.update_step(deadline=order.expires or repair.after(repair.policy.timers.reboot))
    return repair.enter(Phase.REPAIRING, rung=running, boot_id=order.boot_id)


def node_changed(repair: Repair) -> Repair | None:
    """What follows when the Node is gone, or is another machine. None while it is the same one."""
    view, status, step = repair.view, repair.status, repair.running
    before = ladder.uuids(repair.record.but(status=status))
    now = {gpu.uuid for gpu in view.health.status.gpus if gpu.uuid} if view.health else set()
    # A held node is the one that we hold, even after every card in it was swapped.
    other_machine = bool(before and now and not before & now) and not repair.held
    deleted_by_us = step and step.rung is Rung.REPLACE_NODE and (view.node is None or view.node.uid != step.target_uid)
    if view.node and not other_machine and not deleted_by_us:
        return None
    if step and step.rung in (Rung.REPLACE_NODE, Rung.EXTERNAL) and (deleted_by_us or other_machine):
        message = "the Node was deleted, to be replaced"
        return repair.finish_step(Outcome.SUCCEEDED, message).end(Phase.SUCCEEDED, "Replaced", message)
    deadline = repair.waiting_since(Why.NODE_GONE) + span(repair.policy.timers.node_return)
    if other_machine or view.now >= deadline or not (status.faults or status.cordoned_at):
        message = "another machine has the node's name" if other_machine else f"there is no Node {view.name}"
        return repair.finish_step(Outcome.INTERRUPTED, message).end(Phase.CANCELLED, "NodeGone", message)
    if status.phase in (Phase.WAITING, Phase.DRAINING):
        repair = repair.enter(Phase.PENDING, drain=None)
    return repair.wait(Why.NODE_GONE, "the Node was deleted; it may register again", deadline)


def expiry(view: View, record: GpuRemediation, spec: PolicySpec) -> datetime | None:
    """None while it is open, or is what keeps a fault that is still listed from starting again."""
    status, limits = record.status, spec.limits
    listed = {fault.key for fault in view.health.status.faults} if view.health else set()
    if not (status.phase.closed and status.finished_at) or any(fault.key in listed for fault in status.faults):
        return None
    needed = (limits.reboots_within, limits.resets_within, limits.restarts_within) if status.steps else ()
    return status.finished_at + max(map(span, (spec.timers.retention, *needed)))
