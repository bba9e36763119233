"""One example of each whole-node fault that gpumend raises, to try a policy's rules on."""

from datetime import UTC, datetime
from typing import NamedTuple

from gpumend.api.health import Fault
from gpumend.api.network_test import Conviction
from gpumend.api.policy import PolicySpec
from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.plan import convictions, rejected_pods, signals
from gpumend.plan.agent_faults import FAULTS

_ANY_TIME = datetime.fromtimestamp(0, UTC)


class Example(NamedTuple):
    """What a warning says of a fault."""

    code: str
    component: str
    severity: Severity
    source: str


def examples(spec: PolicySpec) -> dict[Example, Fault]:
    """The agent's faults, the operator's and those of node signals. Only the fields that a rule matches are true."""
    blank = Fault(id="example", kind=Kind.OTHER, severity=Severity.INFO, remedy=Remedy.NONE, first_seen=_ANY_TIME)
    of_agent = [
        blank.replace(
            component=component,
            source=source,
            kind=kind,
            code=code,
            severity=Severity.INFO if info else Severity.DEGRADED,
        )
        for component, source, kind, code, info in FAULTS
    ]
    of_signals = (signals.as_fault(signal, _ANY_TIME) for signal in spec.node_signals or ())
    convicted = convictions.as_fault(Conviction(node="", time=_ANY_TIME, message=""))
    faults = [*of_agent, rejected_pods.as_fault(_ANY_TIME), convicted, *of_signals]
    return {
        Example(str(fault.code), str(fault.component), fault.severity, str(fault.source)): fault for fault in faults
    }
