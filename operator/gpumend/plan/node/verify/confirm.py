"""A fault is cured only when whatever raised it says so: the agent's check, another probe, or the Node itself."""

from gpumend.api.health import Fault, FaultRef
from gpumend.api.remediation import RecoveryProgress
from gpumend.api.vocabulary import AGENT_SOURCES, NODE_SOURCES, CheckName, CheckState, Code, Kind, Phase, Source
from gpumend.plan import triage
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify.baseline import CheckOutcome, CheckResult, replaced

_SLOW_TO_COME_UP = {CheckName.RDMA, CheckName.FABRIC_MANAGER, CheckName.FABRIC_HEALTH, CheckName.SWITCH_LINKS}


def needs_load(fault: Fault) -> bool:
    """Whether only a load test or a person can show a fault cured. An idle GPU cools, so a slowdown always seems so."""
    return fault.kind == Kind.SLOWDOWN or bool(fault.needs_load)


def subjects(repair: Repair) -> list[Fault]:
    """The faults that the current checks are to confirm as cured."""
    if repair.status.phase is Phase.QUARANTINED and not repair.release:
        return []  # The checks are of the other GPUs.
    step, awaited = repair.running, repair.faults.awaited
    without_step = step is None and (repair.purpose.only_waits or not repair.purpose.repairs)
    if repair.release or repair.was_quarantined or without_step:
        return [*repair.faults.for_step, *(response.fault for response in awaited)]
    # A port that is down says nothing against a GPU's reset, and must not lead to a reboot.
    treated = (response.fault for response in awaited if step and step.rung in response.ladder)
    return [*repair.faults.for_step, *treated]


def checks_to_run(repair: Repair) -> list[str]:
    """The agent's checks that raised those faults. After planned work, also those of the network and the fabric."""
    names = {fault.check for fault in subjects(repair) if fault.check}
    if not repair.purpose.repairs and repair.snapshot.health:
        running = (check.name for check in repair.snapshot.health.status.checks or () if check.state is CheckState.OK)
        names |= {name for name in running if name in _SLOW_TO_COME_UP}
    return sorted(names)


def vouched(repair: Repair) -> bool:
    """Whether a person's release stands in for a load test."""
    tested = repair.status.checks is not None and repair.status.checks.load_seconds is not None
    return repair.release is not None and not tested and any(map(needs_load, subjects(repair)))


def _clears_itself(repair: Repair, fault: Fault) -> bool:
    """Whether the fault's source takes it off the list when it is cured."""
    if fault.source in NODE_SOURCES:
        return True
    if vouched(repair) or replaced(repair):
        return False  # The agent takes a new baseline, and its answer may come before its next report.
    if fault.source == Source.PROBE and fault.check not in triage.GPU_CHECKS:
        return True
    if repair.release and fault.source in AGENT_SOURCES:
        return False  # A line in the kernel log never goes away.
    return any(response.fault.id == fault.id and response.waits_first for response in repair.faults.responses)


def _has_miscalculated(repair: Repair, fault: Fault) -> bool:
    """Whether a card that gave a wrong result is still there. The record knows that even if the agent has forgotten."""
    if fault.code != Code.WRONG_RESULT or fault.check != CheckName.LOAD_TEST or replaced(repair):
        return False
    before, health = repair.status.baseline, repair.snapshot.health
    card = next((gpu.uuid for gpu in (before.gpus if before else ()) if gpu.pci == fault.pci), None)
    return card is None or health is None or any(gpu.uuid in (card, None) for gpu in health.status.gpus)


def objection(repair: Repair) -> CheckResult | None:
    """Why a node whose GPUs pass their checks is not yet known to be cured. None if it is."""
    for fault in subjects(repair):
        if _clears_itself(repair, fault) and repair.faults.is_listed(fault):
            outcome = CheckOutcome.FAILING if repair.running else CheckOutcome.FAILED
            return CheckResult(outcome, f"{fault.title} is still there")
        if _has_miscalculated(repair, fault):
            return CheckResult(
                CheckOutcome.FAILED, f"{fault.title} stands until the card is replaced, whatever it passes"
            )
    return None


def after_cure(repair: Repair) -> Repair:
    """Notes that the faults which needed a step are cured, so that only the awaited ones are left."""
    progress, confirmed = repair.status.recovery or RecoveryProgress(started_at=repair.now), subjects(repair)
    cured = [*(progress.cured or ()), *(FaultRef(id=fault.id, first_seen=fault.first_seen) for fault in confirmed)]
    return repair.replace(recovery=progress.replace(cured=cured), checks=None, checks_failed=None, drain=None)
