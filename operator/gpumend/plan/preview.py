"""What Enforce would do to a node for its whole-node faults and its preexisting ones."""

from dataclasses import dataclass

from gpumend.api.health import Fault
from gpumend.api.vocabulary import Severity, StepKind
from gpumend.plan import expect, node_faults, queries, triage
from gpumend.plan.snapshot import NodeSnapshot


@dataclass(frozen=True)
class Consequence:
    finding: str
    """What was found, for a person."""
    fault: Fault | None = None
    """None for a shortfall that raises no fault, because too many nodes of the pool have it."""
    steps: tuple[StepKind, ...] = ()
    """The node would be cordoned, and these tried. Empty if it is only reported."""
    evicts: bool = False
    needs_acceptance: bool = False
    """It is preexisting, so the steps follow only once a person accepts it."""


def _of_fault(fault: Fault, snapshot: NodeSnapshot) -> Consequence:
    response = queries.response_to(fault.replace(preexisting=None), snapshot)
    return Consequence(
        finding=f"{fault.title}: {fault.message}",
        fault=fault,
        steps=response.ladder if response else (),
        evicts=response is not None and not node_faults.only_cordons(fault, snapshot.policy_spec),
        needs_acceptance=response is not None and bool(fault.preexisting),
    )


def consequences(snapshot: NodeSnapshot) -> list[Consequence]:
    """One entry for each such fault that is above Info or would be acted on, and for each shortfall in doubt."""
    found = [
        _of_fault(fault, snapshot)
        for fault in queries.current_faults(snapshot)
        if triage.is_whole_node(fault) or fault.preexisting
        if fault.severity is not Severity.INFO or queries.response_to(fault, snapshot)
    ]
    for resource, each in snapshot.expectations.items():
        if each.short and each.pool.in_doubt:
            finding = f"the node has {each.counted} {expect.NOUNS[resource]}, and the policy expects {each.expected}"
            found.append(Consequence(finding))
    return found
