"""Compares a node with its state when the repair began.

Only a reading that a step touched and made worse can fail that step. An unknown or unchanged one never does.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum, auto

from gpumend.api.base import span
from gpumend.api.health import Gpu
from gpumend.api.remediation import Baseline, CheckProgress
from gpumend.api.vocabulary import Code, GpuState
from gpumend.plan import isolation, withdrawn
from gpumend.plan.node.repair import Repair
from gpumend.plan.snapshot import NodeSnapshot
from gpumend.plan.steps import Scope

MISSING_GPU_GRACE = timedelta(seconds=45)
"""How long after the checks began a driver that answers may still list too few GPUs."""


class CheckOutcome(Enum):
    PASSED = auto()
    FAILED = auto()
    FAILING = auto()
    """A bad reading that may still come right. At the deadline it fails the step."""
    UNKNOWN = auto()
    """There is no reading yet. At the deadline the node is quarantined, without a stronger step."""
    INCONCLUSIVE = auto()
    """The reading says nothing about the step. At the deadline it ends like UNKNOWN."""
    SETTLING = auto()
    """It passes at a known time, unless something else happens first."""


@dataclass(frozen=True)
class CheckResult:
    outcome: CheckOutcome
    message: str
    until: datetime | None = None


def baseline(snapshot: NodeSnapshot) -> Baseline:
    """The node's state now. A GPU that the device plugin has withdrawn already still counts in `devices`."""
    status = snapshot.health.status if snapshot.health else None
    capacity, allocatable = withdrawn.resources(snapshot)
    devices = allocatable | {name: count for name, count in capacity.items() if withdrawn.counts_gpus(name)}
    devices = {name: count for name, count in devices.items() if count}
    return Baseline(
        gpus=[gpu.replace(pods=None, holders=None, opened_by=None) for gpu in (status.gpus if status else [])],
        devices=devices,
        allocatable={name: allocatable.get(name, 0) for name in devices},
        driver_version=status.driver.version if status and status.driver else None,
    )


def replaced(repair: Repair) -> bool:
    """Whether the checks are for a release after a card was replaced or removed."""
    release, checks = repair.record.spec.release, repair.status.checks
    return bool(release and checks and release.replaced and checks.release_id == release.id)


def _concerns(repair: Repair, pci: str) -> bool:
    """Whether the running step touched this GPU. With no step: whether the repair is about it."""
    step, step_type = repair.running, repair.running_type
    if step_type and not step_type.repairs_hardware:
        return False
    gpus = step.gpus if step else [] if repair.status.continues else repair.purpose.gpus
    return not gpus or pci in gpus


def _gpu_problem(gpu: Gpu) -> str | None:
    if gpu.nvlinks is not None and gpu.nvlinks < (gpu.nvlinks_expected or 0):
        return f"{gpu.nvlinks} of {gpu.nvlinks_expected} NVLinks of {gpu.pci} are up"
    return f"{gpu.pci} has not joined its fabric" if gpu.fabric_ready is False else None


def _compare_gpus(repair: Repair, before: Baseline, progress: CheckProgress) -> CheckResult | None:
    aside = isolation.set_aside(repair.snapshot)
    listed, had = (
        [g for g in gpus if not (aside and isolation.is_card(g, aside))] for gpus in (repair.gpus, before.gpus)
    )
    present = [gpu for gpu in listed if gpu.state is not GpuState.MISSING]
    expected = [gpu for gpu in had if gpu.state is not GpuState.MISSING or _concerns(repair, gpu.pci)]
    if len(present) < len(expected) and not replaced(repair):
        message = f"{len(present)} of {len(expected)} GPUs are there"
        fails_at = progress.started_at + MISSING_GPU_GRACE
        return (
            CheckResult(CheckOutcome.FAILED, message)
            if fails_at <= repair.now
            else CheckResult(CheckOutcome.FAILING, message, fails_at)
        )
    earlier = {gpu.pci: _gpu_problem(gpu) for gpu in before.gpus}
    # That fault holds the node by itself, and says nothing against a step.
    lost_to_switch = any(each.fault.code == Code.SWITCH_LINKS_DOWN for each in repair.faults.present)
    for gpu in present:
        if gpu.state is GpuState.UNKNOWN:
            return CheckResult(CheckOutcome.UNKNOWN, f"{gpu.pci} does not answer")
        if problem := _gpu_problem(gpu.replace(nvlinks=None) if lost_to_switch else gpu):
            concerned, changed = _concerns(repair, gpu.pci), problem != earlier.get(gpu.pci)
            if concerned or changed:
                return CheckResult(
                    CheckOutcome.FAILING if concerned and changed else CheckOutcome.INCONCLUSIVE, problem
                )
    return None


def _compare_device(repair: Repair, before: Baseline, progress: CheckProgress, name: str) -> CheckResult | None:
    step, step_type = repair.running, repair.running_type
    allocatable = withdrawn.resources(repair.snapshot)[1].get(name, 0)
    expected = 1 if replaced(repair) and withdrawn.counts_gpus(name) else before.devices[name]
    if allocatable >= expected:
        return None
    if step_type and not (
        step_type.scope is Scope.NODE or (step_type.repairs_hardware and withdrawn.counts_gpus(name))
    ):
        return None  # The step did not touch this device plugin.
    message = f"{allocatable} of {expected} {name} are allocatable"
    at_start = (before.allocatable or before.devices).get(name, 0)
    if allocatable < at_start:
        # A stronger step cannot bring a MIG layout back.
        blames_step = step is not None and not name.startswith("nvidia.com/mig-")
        return CheckResult(CheckOutcome.FAILING if blames_step else CheckOutcome.INCONCLUSIVE, message)
    if step and step.gpus and allocatable >= at_start + len(step.gpus):
        return None
    # It is no worse than before. What has not come back in time is dealt with as a withdrawn GPU.
    timers = repair.policy.timers
    until = progress.started_at + min(span(timers.monitors), span(timers.verify))
    return CheckResult(CheckOutcome.SETTLING, message, until) if until > repair.now else None


def compare_with_baseline(repair: Repair, progress: CheckProgress) -> CheckResult | None:
    """The first way in which the node falls short of its baseline, or None."""
    before = repair.status.baseline or Baseline()
    devices = (_compare_device(repair, before, progress, name) for name in before.devices)
    return _compare_gpus(repair, before, progress) or next(filter(None, devices), None)
