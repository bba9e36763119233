"""One fault of each sort that the agent's checks raise, and the planner's list of the whole-node ones among them."""

from datetime import UTC, datetime

from gpumend.agent.checks.table import CHECKS
from gpumend.api.health import Fault
from gpumend.api.vocabulary import CheckName, Severity, Source
from gpumend.detect import catalog
from gpumend.detect.kernel import LogDetector
from gpumend.plan import triage
from tests.docs import fault_reference
from tests.docs.fault_reference import GPU

NOW = datetime(2026, 1, 1, tzinfo=UTC)
HEADER = '''# Made from the agent's checks by `make generate`.
"""The agent's whole-node faults, as component, source, kind, code, and whether the severity is Info."""'''


def kernel_findings():
    lines = [*fault_reference.KERNEL_LINES, *(f"NVRM: Xid (PCI:{GPU}): {code}, x" for code in catalog.XIDS)]
    for example in lines + [line.replace("[nvidia]", "[mlx5_core]") for line in lines if "[nvidia]" in line]:
        detector = LogDetector()
        yield from (finding for line in example.split("\n") for finding in detector.feed(line))


def real_faults():
    findings = [
        *((CheckName.KERNEL_LOG, finding) for finding in kernel_findings()),
        *((CheckName.NVML, finding) for finding in fault_reference._from_nvml()),
        *((check.name, finding) for check in CHECKS for finding in check.faults),
    ]
    assert {check for check, _ in findings} == set(CheckName)
    fields = ("id", "kind", "severity", "remedy", "component", "xid", "sxid", "code", "then")
    return [
        Fault(
            **{name: getattr(finding, name) for name in fields},
            check=check,
            source=Source.KERNEL_LOG if check is CheckName.KERNEL_LOG else Source.PROBE,
            first_seen=NOW,
        )
        for check, finding in findings
    ]


def whole_node_module():
    """The planner may not import the detectors, so it gets their faults as a file."""
    rows = {
        (fault.component or "GPU", fault.source, fault.kind, fault.code, fault.severity is Severity.INFO)
        for fault in real_faults()
        if triage.is_whole_node(fault)
    }
    lines = ['    ("{}", "{}", "{}", "{}", {}),\n'.format(*row) for row in sorted(rows)]
    return f"{HEADER}\n\nFAULTS = [\n{''.join(lines)}]\n"
