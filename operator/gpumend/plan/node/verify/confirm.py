"""A fault is cured only when whatever raised it says so: the agent's check, another probe, or the Node itself."""

from gpumend.api.health import Fault
from gpumend.api.vocabulary import CheckName, CheckState, Feature, Kind, Source
from gpumend.plan import node_faults, triage
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify.baseline import CheckOutcome, CheckResult, replaced

_SLOW_TO_COME_UP = {CheckName.RDMA.value, CheckName.FABRIC_MANAGER.value, CheckName.FABRIC_HEALTH.value}


def is_agents(fault: Fault) -> bool:
    return fault.source in (Source.KERNEL_LOG, Source.PROBE)


def needs_word(fault: Fault) -> bool:
    """Whether only a load test or a person can show a fault cured. An idle GPU cools, so a slowdown always seems so."""
    return fault.kind == Kind.SLOWDOWN or bool(fault.needs_load)


def subjects(repair: Repair) -> list[Fault]:
    """The faults that the current checks are to confirm as cured."""
    step, awaited = repair.running, repair.awaited
    if repair.release or repair.was_quarantined or (repair.only_waits and step is None):
        return [*repair.faults_for_step, *(response.fault for response in awaited)]
    # A port that is down says nothing against a GPU's reset, and must not lead to a reboot.
    treated = (response.fault for response in awaited if step and step.rung in response.ladder)
    return [*repair.faults_for_step, *treated]


def checks_to_run(repair: Repair) -> list[str]:
    """The agent's checks that raised those faults. After planned work, also those of the network and the fabric."""
    names = {fault.check for fault in subjects(repair) if fault.check}
    if repair.planned and repair.snapshot.health:
        running = (check.name for check in repair.snapshot.health.status.checks or () if check.state is CheckState.OK)
        names |= set(running) & _SLOW_TO_COME_UP
    return sorted(names)


def vouched(repair: Repair) -> bool:
    """Whether a person's release stands in for a load test."""
    tested = repair.status.checks is not None and repair.status.checks.load_seconds is not None
    return repair.release is not None and not tested and any(map(needs_word, subjects(repair)))


def _clears_itself(repair: Repair, fault: Fault) -> bool:
    """Whether the fault's source takes it off the list when it is cured."""
    if fault.source in node_faults.SOURCES:
        return True
    if vouched(repair) or replaced(repair):
        return False  # The agent takes a new baseline, and its answer may come before its next report.
    if fault.source == Source.PROBE and fault.check not in triage.GPU_CHECKS:
        return True
    if repair.release and is_agents(fault):
        return False  # A line in the kernel log never goes away.
    return any(response.fault.id == fault.id and response.waits_first for response in repair.responses)


def objection(repair: Repair) -> CheckResult | None:
    """Why a node whose GPUs pass their checks is not yet known to be cured. None if it is."""
    agent = repair.snapshot.health.status.agent if repair.snapshot.health else None
    by_check = agent is not None and Feature.VERIFY_BY_CHECK in (agent.features or ())
    for fault in subjects(repair):
        if _clears_itself(repair, fault) and repair.is_listed(fault):
            mark = CheckOutcome.FAILING if repair.running else CheckOutcome.FAILED
            return CheckResult(mark, f"{fault.title} is still there")
        if fault.check not in triage.GPU_CHECKS and not by_check:
            return CheckResult(CheckOutcome.INCONCLUSIVE, f"the node's agent has no {fault.check} check")
    return None
