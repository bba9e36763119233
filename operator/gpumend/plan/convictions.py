"""The fault of a node that a network test has convicted. Only a later pass or a person ends it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from gpumend.api.health import Fault
from gpumend.api.network_test import Conviction, NetworkTestStatus, PairOutcome
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Code, Component, Kind, Phase, Remedy, Severity, Source
from gpumend.plan import remediations

FAULT_ID = f"node/{Kind.LINK_ERROR}/{Code.NETWORK_TEST}"


class NetworkVerdict(NamedTuple):
    time: datetime
    conviction: Conviction | None
    """None if the node passed."""


def verdicts(test: NetworkTestStatus) -> dict[str, NetworkVerdict]:
    """What a test has found, by node."""
    passes = {
        node: NetworkVerdict(pair.finished_at, None)
        for pair in test.pairs
        if pair.finished_at and pair.outcome is PairOutcome.PASSED
        for node in pair.nodes
    }
    return passes | {each.node: NetworkVerdict(each.time, each) for each in test.convicted}


def as_fault(conviction: Conviction) -> Fault:
    return Fault(
        id=FAULT_ID,
        kind=Kind.LINK_ERROR,
        component=Component.NIC,
        code=Code.NETWORK_TEST,
        severity=Severity.DEGRADED,
        remedy=Remedy.WAIT_FOR_RECOVERY,
        source=Source.NETWORK_TEST,
        first_seen=conviction.time,
        message=conviction.message,
        usual_speed=conviction.usual_speed,
    )


def _ends(record: GpuRemediation, fault: Fault, now: datetime) -> Iterator[datetime | None]:
    """The times at which a record saw its conviction end. It remembers them when the GpuMaintenance has gone."""
    status = record.status
    yield fault.last_seen
    yield status.recovery.clear_since if status.recovery else None
    yield status.finished_at if status.answered else None
    yield now if remediations.is_being_released(record) else None


def listed(
    verdict: NetworkVerdict | None, records: Sequence[GpuRemediation], node: NodeFacts, now: datetime
) -> Fault | None:
    """The fault, if the node has it."""
    recorded = [(record, fault) for record in records for fault in record.status.faults if fault.id == FAULT_ID]
    episodes = [
        fault for record, fault in recorded if not record.status.phase.closed or record.status.phase is Phase.OBSERVED
    ]
    ends = [end for record, fault in recorded for end in _ends(record, fault, now) if end]
    if verdict and verdict.conviction is None:
        ends.append(verdict.time)
    elif verdict and verdict.conviction and not (node.created and node.created > verdict.time):
        episodes.append(as_fault(verdict.conviction))
    return next((fault for fault in episodes if all(fault.first_seen > end for end in ends)), None)


def is_remembered_by(record: GpuRemediation, verdict: NetworkVerdict | None) -> bool:
    """Whether the node would be convicted anew without this record."""
    return bool(verdict and verdict.conviction) and any(fault.id == FAULT_ID for fault in record.status.faults)
