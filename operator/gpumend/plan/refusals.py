"""What is said, and given back, when a call for a node's repair keeps failing."""

from gpumend.api.remediation import Why
from gpumend.api.vocabulary import Phase
from gpumend.plan import claims, conditions, queries, records
from gpumend.plan.actions import Action, CreateRecord, Decision, SetCondition, WriteStatus
from gpumend.plan.facts import View
from gpumend.plan.phases.pending import take_faults
from gpumend.plan.repair import Repair


def _filled_in(repair: Repair) -> Repair:
    """The repair with its start and its faults, which a record that was only just created lacks."""
    if repair.status.started_at is None:
        repair = records.begin(repair)
    return take_faults(repair) if repair.status.phase is Phase.PENDING and not repair.status.faults else repair


def report_refusal(view: View) -> Decision:
    """The writes that tell of `view.refused`. Each is worth trying even if another is refused too."""
    actions: list[Action] = []
    record = queries.active_record(view)
    if record:
        repair = _filled_in(Repair(view, record, record.status))
        repair = repair.wait(Why.WRITE_REFUSED, view.refused or "", person=True)
        # The refusal replaces an earlier one, which `described` would keep.
        status = conditions.described(Repair(view, record.but(status=repair.status), repair.status)).status
        if status != record.status:
            actions.append(WriteStatus(record, status))
    elif view.node and (view.node.hold or queries.treatments(view)):
        actions.append(CreateRecord(records.draft(view).name))
    condition = conditions.node_condition(view, None)
    if view.node and not view.node.shows(condition):
        actions.append(SetCondition(condition))
    return Decision(tuple(actions), claims.stored_claim(view))
