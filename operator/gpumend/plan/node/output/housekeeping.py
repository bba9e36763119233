"""The writes for a node that no repair depends on: its conditions, and the upkeep of finished records."""

from datetime import datetime

from gpumend.api.base import find_condition
from gpumend.api.remediation import GpuRemediation, RemediationStatus
from gpumend.api.vocabulary import Phase
from gpumend.plan import node_faults, other_controllers, queries, withdrawn
from gpumend.plan.actions import Action, DeleteRecord, SetCondition, SetHealthCondition, WriteSpec, WriteStatus
from gpumend.plan.node import records
from gpumend.plan.node.output import conditions
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot


def _for_node(view: NodeSnapshot, status: RemediationStatus | None) -> list[Action]:
    if view.node is None:
        return []
    actions: list[Action] = []
    condition = conditions.node_condition(view, status)
    if not view.node.shows(condition):
        actions.append(SetCondition(condition))
    # Both of these are conditional on the GpuHealth's version, so they take a pass each.
    driver_work = other_controllers.driver_work(view.node)
    if view.health and view.health.spec.let_go != driver_work:
        actions.append(WriteSpec(view.health.spec.replace(let_go=driver_work)))
    elif healthy := conditions.health_condition(view, status):
        actions.append(SetHealthCondition(healthy))
    return actions


def _kept_up(view: NodeSnapshot, record: GpuRemediation) -> RemediationStatus:
    """A closed record's status, with the ends of its signals, and NeedsPerson only while its node is left faulty."""
    status = record.status.replace(faults=node_faults.with_ends(view, record.status.faults))
    if status.phase is not Phase.OBSERVED:
        return status
    repair, stored = Repair(view, record, record.status), find_condition(status.conditions, "NeedsPerson")
    if stored and (stored.status == "True") != conditions.observed_fault_in_service(repair):
        return status.replace(conditions=conditions.with_conditions(repair).status.conditions)
    return status


def _for_closed_records(view: NodeSnapshot) -> list[Action]:
    lasting = (record for record in view.records if record.status.answered or record.status.phase is Phase.OBSERVED)
    updates = ((record, _kept_up(view, record)) for record in lasting if not record.unreadable)
    return [WriteStatus(record, status) for record, status in updates if status != record.status]


def housekeeping(view: NodeSnapshot, status: RemediationStatus | None) -> tuple[list[Action], datetime | None]:
    """The writes, and when there will next be one. `status` is the active repair's, as this pass leaves it."""
    expiries = {record.name: records.expiry(view, record, view.policy_spec) for record in view.records}
    expired = [record for record in view.records if (expiry := expiries[record.name]) and expiry <= view.now]
    actions = [*_for_node(view, status), *(map(DeleteRecord, expired) if expired else _for_closed_records(view))]
    due = (queries.next_rule_change(view), withdrawn.plugin_overdue_at(view), node_faults.judged_from(view))
    times = (*expiries.values(), *due)
    return actions, min((time for time in times if time and time > view.now), default=None)
