"""The writes for a node that no repair depends on: its conditions, its pods' notices, and finished records."""

from datetime import datetime

from gpumend.api.base import find_condition
from gpumend.api.remediation import Aftermath, GpuRemediation, RemediationStatus
from gpumend.api.vocabulary import Phase
from gpumend.plan import node_faults, other_controllers, queries, remediations, withdrawn
from gpumend.plan.actions import (
    Action,
    DeleteRecord,
    NotifyPods,
    SetCondition,
    SetHealthCondition,
    WriteSpec,
    WriteStatus,
)
from gpumend.plan.node import records
from gpumend.plan.node.facts import OnDemandStateNeeded
from gpumend.plan.node.output import conditions, eviction_notices
from gpumend.plan.node.phases.recovery import join_incidents
from gpumend.plan.node.repair import Repair, RepairState
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.waits import NEEDS_PERSON


def why_let_go(snapshot: NodeSnapshot, repair: Repair | None) -> str | None:
    """Why the agent must keep no handle on the driver. Under a Hold of the whole node, a person may unload it."""
    held = repair is not None and repair.state is RepairState.IN_MAINTENANCE and repair.status.isolation is None
    work = other_controllers.gpu_driver_work(snapshot.node) if snapshot.node else None
    return work or ("the node is held for a person" if held else None)


def _for_node(snapshot: NodeSnapshot, status: RemediationStatus | None, repair: Repair | None) -> list[Action]:
    if snapshot.node is None:
        return []
    actions: list[Action] = []
    condition = conditions.node_condition(snapshot, status)
    if not snapshot.node.shows(condition):
        actions.append(SetCondition(condition))
    # Both of these are conditional on the GpuHealth's version, so they take a pass each.
    let_go = why_let_go(snapshot, repair)
    network_work = other_controllers.network_driver_work(snapshot.node)
    spec = snapshot.health.spec if snapshot.health else None
    topology = dict(snapshot.location.labels) or (spec.topology if spec else None)
    wanted = spec and spec.replace(let_go=let_go, network_work=network_work, topology=topology)
    if wanted and wanted != spec:
        actions.append(WriteSpec(wanted))
    elif healthy := conditions.health_condition(snapshot, status):
        actions.append(SetHealthCondition(healthy))
    return actions


def _aftermath(snapshot: NodeSnapshot, status: RemediationStatus) -> Aftermath | None:
    """Dates the end of observed faults. A record of 0.2.0 gets no date, since its faults may have gone long ago."""
    if status.aftermath is None or snapshot.node is None or snapshot.health is None:
        return status.aftermath
    listed = queries.listed_faults(snapshot)
    if any(remediations.goes_on(fault, listed) for fault in status.faults):
        return Aftermath()
    rebooted = status.boot_id != snapshot.boot_id
    if status.aftermath.ended_at or not (rebooted or snapshot.agent_answers):
        return status.aftermath
    return Aftermath(ended_at=snapshot.now, rebooted=rebooted)


def _kept_up(snapshot: NodeSnapshot, record: GpuRemediation) -> RemediationStatus:
    """A closed record's status, with the ends of its signals, and NeedsPerson only while its node is left faulty."""
    status = record.status.replace(faults=node_faults.with_ends(snapshot, record.status.faults))
    if status.phase is not Phase.OBSERVED:
        return status
    status = status.replace(aftermath=_aftermath(snapshot, status))
    # The first nodes of a shared incident are recorded before there is one.
    if snapshot.shared_incidents and Repair(snapshot, record, status).faults.remain:
        status = join_incidents(Repair(snapshot, record, status)).status
    repair, stored = Repair(snapshot, record, record.status), find_condition(status.conditions, NEEDS_PERSON)
    if stored and (stored.status == "True") != conditions.observed_fault_in_service(repair):
        return status.replace(conditions=conditions.with_conditions(repair).status.conditions)
    return status


def _for_closed_records(snapshot: NodeSnapshot) -> list[Action]:
    lasting = (record for record in snapshot.records if record.status.answered or record.status.phase is Phase.OBSERVED)
    updates = ((record, _kept_up(snapshot, record)) for record in lasting if not record.unreadable)
    return [WriteStatus(record, status) for record, status in updates if status != record.status]


def _for_pods(snapshot: NodeSnapshot, repair: Repair | None) -> list[Action]:
    """Corrects the pods' notices. After that, a closed record no longer has to say that it left some."""
    closed = (record for record in snapshot.records if record.status.phase.closed and not record.unreadable)
    left_some = [record for record in closed if record.status.notices]
    if left_some and snapshot.details is None:
        raise OnDemandStateNeeded
    if notices := eviction_notices.corrections(snapshot, repair):
        return [NotifyPods(tuple(notices))]
    return [WriteStatus(record, record.status.replace(notices=None)) for record in left_some]


def housekeeping(snapshot: NodeSnapshot, status: RemediationStatus | None) -> tuple[list[Action], datetime | None]:
    """The writes, and when there will next be one. `status` is the active repair's, as this pass leaves it."""
    expiries = {record.name: records.expiry(snapshot, record, snapshot.policy_spec) for record in snapshot.records}
    expired = [record for record in snapshot.records if (expiry := expiries[record.name]) and expiry <= snapshot.now]
    active = queries.active_record(snapshot)
    repair = Repair(snapshot, active, status) if active and status else None
    for_pods = _for_pods(snapshot, repair)
    actions = _for_node(snapshot, status, repair)
    # A record is written once in a pass, and is kept while a pod shows its notice.
    if not any(record.status.notices for record in snapshot.records if record.status.phase.closed and for_pods):
        actions += map(DeleteRecord, expired) if expired else _for_closed_records(snapshot)
    actions += for_pods
    due = (queries.next_rule_change(snapshot), withdrawn.plugin_overdue_at(snapshot), node_faults.next_change(snapshot))
    times = (*expiries.values(), *due)
    return actions, min((time for time in times if time and time > snapshot.now), default=None)
