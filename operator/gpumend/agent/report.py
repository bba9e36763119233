"""The status that the agent wants to see, and how soon it is worth a write. No I/O."""

from collections.abc import Sequence
from datetime import datetime

from gpumend.api.base import Condition, Json, find_condition, merge_diff, stamped
from gpumend.api.health import MAX_FAULTS, Evidence, Fault, Gpu, GpuHealth, HealthStatus
from gpumend.api.verdict import (
    HEALTHY,
    HealthFacts,
    agent_verdict,
    faults_of_boot,
    health_verdict,
    is_operators,
)
from gpumend.api.vocabulary import AGENT_SOURCES, GpuState, Severity, Source
from gpumend.detect.readings import Usage

COUNTS_EVERY = 10.0
CHANGES_EVERY = 1.0
MOST_PODS = 256
"""On one GPU. Above that the mapping is left out as unknown, since a drain would miss pods in a shortened one."""
MOST_HOLDERS = 16
MOST_EVIDENCE_LINES = 50
LONGEST_LINE = 1000


def bounded_evidence(evidence: Evidence) -> Evidence:
    """Cuts the evidence to what an API object has room for."""

    def bounded(lines: list[str]) -> list[str]:
        return [line[:LONGEST_LINE] for line in lines[:MOST_EVIDENCE_LINES]]

    return Evidence(
        kernel_lines=bounded(evidence.kernel_lines), nvml=bounded(evidence.nvml), processes=bounded(evidence.processes)
    )


def _serious(faults: Sequence[Fault]) -> list[Fault]:
    return sorted(
        (f for f in faults if f.severity is not Severity.INFO), key=lambda f: (-f.severity.rank, f.first_seen)
    )


def _with_state(gpu: Gpu, serious: Sequence[Fault], usage: Usage, answering: bool) -> Gpu:
    if gpu.state is GpuState.MISSING:
        state = GpuState.MISSING
    elif any(fault.pci in (None, gpu.pci) for fault in serious):
        state = GpuState.FAULTY
    else:
        state = GpuState.OK if answering else GpuState.UNKNOWN
    pods, holders = sorted(usage.pods.get(gpu.pci, ())), sorted(usage.holders.get(gpu.pci, ()))
    opened_by = list(usage.opened_by.get(gpu.pci, ()))[:MOST_PODS]
    return gpu.replace(
        state=state, pods=pods or None, holders=holders[:MOST_HOLDERS] or None, opened_by=opened_by or None
    )


def _foreign_faults(stored: GpuHealth, own: HealthStatus) -> list[Fault]:
    """The stored faults that are not the agent's own, and that stay.

    Other probes' faults are theirs to clear. A drill has no probe, so it ends with its repair or its boot.
    """
    answered = {fault.key for fault in stored.spec.fence.faults} if stored.spec.fence else set()
    ours = {fault.id for fault in own.faults}
    boots = {entry.key: entry.boot_id for entry in own.fault_boots or ()}
    others = [
        fault.replace(boot_id=boots.get(fault.key, fault.boot_id))
        for fault in stored.status.faults
        if fault.source not in AGENT_SOURCES and fault.id not in ours
    ]
    return [
        f for f in others if f.source != Source.DRILL or (f.key not in answered and f.boot_id in (None, own.boot_id))
    ]


def _healthy(status: HealthStatus, stored: GpuHealth, unreadable: Sequence[str], now: datetime) -> Condition:
    """The Healthy condition to store."""
    earlier = find_condition(stored.status.conditions, HEALTHY)
    if earlier and is_operators(earlier):
        return earlier
    verdict = agent_verdict(status)
    if unreadable and verdict.status != "False":
        unknown = ("UnreadableFault", f"this release cannot understand fault {unreadable[0]}")
        verdict = health_verdict(HealthFacts(unknown=unknown))
    # A reset or reboot wipes the fault before any check has shown that it is cured.
    if earlier and earlier.status == "False" and verdict.status != "False" and stored.spec.order:
        return earlier
    return stamped(stored.status.conditions, [verdict], now)[0]


def complete(
    own: HealthStatus, stored: GpuHealth, usage: Usage, now: datetime, unreadable: Sequence[str] = ()
) -> HealthStatus:
    """The agent's own findings, joined with other probes' faults, the GPUs' states and the Healthy condition."""
    faults = [*own.faults, *_foreign_faults(stored, own)]
    status = own.replace(faults=faults)
    current = faults_of_boot(status, own.boot_id)
    healthy = _healthy(status.replace(faults=current), stored, unreadable, now)
    if any(len(pods) > MOST_PODS for pods in usage.pods.values()):
        usage = Usage(holders=usage.holders, opened_by=usage.opened_by)
    overruled = is_operators(healthy) and healthy.status == "True"
    gpu_faults = [] if overruled else [fault for fault in _serious(current) if fault.is_gpu]
    answering = own.driver is not None and own.driver.state == "Ready"
    return own.replace(
        faults=faults,
        gpus=[_with_state(gpu, gpu_faults, usage, answering) for gpu in own.gpus],
        gpu_count=sum(gpu.state is not GpuState.MISSING for gpu in own.gpus),
        conditions=[healthy],
    )


def _stalled(status: HealthStatus) -> set[tuple[str, bool]]:
    """Each stalled pod's UID with False, and once more with True if its server hangs."""
    return {(uid, each) for uid, stall in (status.stalls or {}).items() for each in (False, stall.server is not None)}


def write_delay(stored: HealthStatus, wanted: HealthStatus) -> float | None:
    """Seconds that must have passed since the last write. None when there is nothing to write."""

    def comparable(status: HealthStatus, *, counts: bool) -> HealthStatus:
        faults = status.faults if counts else [fault.replace(count=0, last_seen=None) for fault in status.faults]
        return status.replace(log_position=None, faults=sorted(faults, key=lambda fault: fault.id))

    if comparable(stored, counts=True) == comparable(wanted, counts=True):
        return None
    became_unhealthy = _serious(wanted.faults) and not _serious(stored.faults)
    urgent = stored.order != wanted.order or stored.activity != wanted.activity
    # A restart must not rest on a stall that is over.
    urgent = urgent or bool(_stalled(stored) - _stalled(wanted))
    if became_unhealthy or urgent or stored.boot_id != wanted.boot_id:
        return 0
    return COUNTS_EVERY if comparable(stored, counts=False) == comparable(wanted, counts=False) else CHANGES_EVERY


def _ended_with_its_boot(fault: Json, boot_id: str) -> bool:
    # A newer agent's own fault has nobody left to clear it.
    return fault.get("source") in AGENT_SOURCES and fault.get("bootID") != boot_id


def _without_boot(fault: Json) -> Json:
    """Another probe's fault without the bootID that 0.1.0 wrote into it."""
    return {key: value for key, value in fault.items() if key != "bootID"}


def _faults_to_store(raw: list[Json], stored: HealthStatus, wanted: HealthStatus) -> list[Json]:
    """The list of faults to write, as JSON.

    Other probes' entries go back exactly as they came, so that the agent comes to own none of their fields.
    """
    own = [fault.wire() for fault in wanted.faults if fault.source in AGENT_SOURCES]
    readable = {fault.id for fault in stored.faults}
    kept = {fault.id for fault in wanted.faults if fault.source not in AGENT_SOURCES}
    boot_is_listed = {entry.id for entry in wanted.fault_boots or ()}
    taken = {fault["id"] for fault in own}
    unreadable = {fault["id"] for fault in raw if not _ended_with_its_boot(fault, wanted.boot_id)} - readable - taken
    others = [
        _without_boot(fault) if fault["id"] in boot_is_listed else fault
        for fault in raw
        if fault["id"] in kept or fault["id"] in unreadable
    ]
    faults = [*own, *others]
    if len(faults) > MAX_FAULTS:
        faults.sort(key=lambda fault: fault.get("severity") == Severity.INFO)
    return faults[:MAX_FAULTS]


def patch(raw: Json, stored: HealthStatus, wanted: HealthStatus) -> Json:
    """The merge patch from the status `raw`, which reads as `stored`, to `wanted`."""
    new = wanted.wire()
    changed = merge_diff(stored.wire(), new).keys() - {"faults"}
    # Against what is really there: `stored` lacks the values that this release cannot read.
    change = merge_diff(
        {key: raw[key] for key in changed & raw.keys()}, {key: new[key] for key in changed & new.keys()}
    )
    raw_faults = raw.get("faults") or []
    if (faults := _faults_to_store(raw_faults, stored, wanted)) != raw_faults:
        change["faults"] = faults
    return {"status": change}
