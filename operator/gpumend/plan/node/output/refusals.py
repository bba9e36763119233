"""What is said, and given back, when a call for a node's repair keeps failing."""

from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import Phase
from gpumend.plan import queries
from gpumend.plan.actions import Action, CreateRecord, Decision, SetCondition, WriteStatus
from gpumend.plan.node import claims, records
from gpumend.plan.node.output import conditions
from gpumend.plan.node.phases.pending import take_faults
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot


def _filled_in(repair: Repair) -> Repair:
    """The repair with its start and its faults, which a record that was only just created lacks."""
    if repair.status.started_at is None:
        repair = records.begin(repair)
    lacks_faults = repair.status.phase is Phase.PENDING and not repair.status.faults
    return take_faults(repair) if lacks_faults else repair


def report_refusal(snapshot: NodeSnapshot) -> Decision:
    """The writes that tell of `snapshot.refused`. Each is worth trying even if another is refused too."""
    actions: list[Action] = []
    record = queries.active_record(snapshot)
    if record:
        repair = _filled_in(Repair(snapshot, record, record.status))
        repair = repair.wait(WaitReason.WRITE_REFUSED, snapshot.refused or "", person=True)
        # The refusal replaces an earlier one, which `with_conditions` would keep.
        status = conditions.with_conditions(
            Repair(snapshot, record.replace(status=repair.status), repair.status)
        ).status
        if status != record.status:
            actions.append(WriteStatus(record, status))
    elif snapshot.node and (snapshot.node.hold or queries.responses(snapshot)):
        actions.append(CreateRecord(records.draft(snapshot).name))
    condition = conditions.node_condition(snapshot, None)
    if snapshot.node and not snapshot.node.shows(condition):
        actions.append(SetCondition(condition))
    return Decision(tuple(actions), claims.stored_claim(snapshot))
