"""What happened in one repair, in order of time, for `explain` and for a ticket."""

from datetime import datetime

from pydantic import Field

from gpumend.api.base import Model, Time
from gpumend.api.health import Fault
from gpumend.api.maintenance import PlannedEnd
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus
from gpumend.api.vocabulary import StepKind
from gpumend.cli.views.node_summary import label, title
from gpumend.plan import remediations


class Moment(Model):
    time: Time
    event: str
    message: str = ""
    fault_label: str | None = Field(default=None, exclude=True)
    """For a GPU's fault: the fault without its place, by which moments are grouped."""
    pci: str | None = Field(default=None, exclude=True)


def _fault_moment(fault: Fault, began: datetime) -> Moment:
    said = fault.probe_says
    moment = Moment(time=began, event="Fault", message=title(fault) + said)
    return moment.replace(fault_label=label(fault) + said, pci=fault.pci) if fault.is_gpu and fault.pci else moment


def steps_in_brief(status: RemediationStatus) -> list[str]:
    """Each step with its outcome, and the quarantine and the release, without which a failed step seems to succeed."""
    quarantines = [step for step in status.steps if step.rung is StepKind.QUARANTINE]
    steps = ["Quarantined" if step in quarantines else f"{step.rung} {step.outcome}" for step in status.steps]
    return [*steps, "Released"] if status.phase.closed and status.reason == PlannedEnd.RELEASED else steps


def timeline(record: GpuRemediation) -> list[Moment]:
    status = record.status
    moments = [_fault_moment(fault, remediations.recorded_start(status, fault)) for fault in status.faults]
    found: list[tuple[datetime | None, str, str]] = []
    if record.spec.trigger == "Request":
        found.append((status.started_at, "Requested", record.spec.reason or record.spec.step))
    if record.spec.planned:
        found.append((status.started_at, "Planned", status.summary))
    if card := status.isolation:
        found += [(status.cordoned_at, "GpuTainted", card.pci), (card.cordoned_at, "Cordoned", card.cordoned_for or "")]
    else:
        found.append((status.cordoned_at, "Cordoned", ""))
    found.append((status.admitted_at, "Draining", ""))
    found.append((status.in_maintenance_since, "InMaintenance", "it is drained, and held for a person"))
    for step in status.steps:
        if step.rung is StepKind.QUARANTINE:
            found.append((step.started_at, "Quarantined", step.message))
            continue
        if step.outcome is not Outcome.SKIPPED:
            approved = f", approved by {step.approved_by}" if step.approved_by else ""
            found.append((step.started_at, step.rung, f"began on {', '.join(step.gpus) or 'the node'}{approved}"))
        found.append((step.finished_at, step.rung, f"{step.outcome}: {step.message}"))
    if status.device_plugin:
        found.append((status.device_plugin.started_at, "DevicePlugin", "its pod was evicted, to restart it"))
    if status.checks:
        found.append((status.checks.started_at, "Verifying", "the checks began"))
    if status.phase.closed:
        found.append((status.finished_at, status.phase, status.message or ""))
    if versions := status.versions:
        began = status.in_maintenance_since or next((step.started_at for step in status.steps), None)
        found.append((status.finished_at if versions.after else began, "Versions", str(versions)))
    moments += [Moment(time=time, event=event, message=message) for time, event, message in found if time]
    return sorted(moments, key=lambda moment: moment.time)
