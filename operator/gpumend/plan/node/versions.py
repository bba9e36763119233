"""Notes a node's kernel and driver before and after the planned work that can change them."""

from gpumend.api.maintenance import PlannedStep
from gpumend.api.remediation import RemediationStatus
from gpumend.api.versions import VersionChange, Versions
from gpumend.api.vocabulary import Phase
from gpumend.plan import remediations
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot


def _current(snapshot: NodeSnapshot) -> Versions:
    """What the node runs now. A kubelet or an agent that is silent may have left an earlier boot's report."""
    node = snapshot.node
    driver = snapshot.health.status.driver if snapshot.health and snapshot.agent_answers else None
    return Versions(
        kernel=(node.kernel or None) if node and node.ready else None,
        driver=driver.version if driver and driver.state == "Ready" else None,
    )


def _has_begun(status: RemediationStatus) -> bool:
    return status.in_maintenance_since is not None or remediations.step_ran(status)


def with_versions(repair: Repair) -> Repair:
    """Takes `before` when the reboot or the hold begins, and `after` when the work ends."""
    work, status = repair.record.spec.planned, repair.status
    if work is None or work.step not in (PlannedStep.REBOOT_NODE, PlannedStep.HOLD) or status.isolation:
        return repair
    ended = status.phase.closed or status.phase is Phase.QUARANTINED
    if status.versions is None:
        begins = _has_begun(status) and not _has_begun(repair.record.status)
        return repair.replace(versions=VersionChange(before=_current(repair.snapshot))) if begins else repair
    if ended and repair.record.status.phase is not status.phase:
        return repair.replace(versions=status.versions.replace(after=_current(repair.snapshot)))
    return repair
