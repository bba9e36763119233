"""Which boot each fault of another probe belongs to, where the probe does not say. No I/O.

The answer goes in `status.faultBoots`. Written into the fault, it would be a field that the agent owns: it would
outlive a new `firstSeen`, and keep the probe's server-side apply from removing the entry.
"""

import json
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.health import FaultBoot, HealthStatus
from gpumend.api.vocabulary import AGENT_SOURCES

_AGENT_MANAGER = "gpumend-agent"
_TIME_PRECISION = timedelta(seconds=1)


def _owners(body: Json, field: str) -> dict[str, list[Json]]:
    """The managedFields entries that own this field of a fault, by the fault's id."""
    owners: dict[str, list[Json]] = {}
    for entry in body["metadata"].get("managedFields") or []:
        faults = (entry.get("fieldsV1") or {}).get("f:status", {}).get("f:faults", {})
        for key, fields in faults.items():
            if key.startswith("k:") and f"f:{field}" in fields:
                owners.setdefault(json.loads(key.removeprefix("k:"))["id"], []).append(entry)
    return owners


def _written_before(owners: list[Json], moment: datetime) -> bool:
    times = (datetime.fromisoformat(owner["time"]) for owner in owners if owner.get("time"))
    return any(written + _TIME_PRECISION <= moment for written in times)


def fault_boots(body: Json, stored: HealthStatus, boot_id: str, booted_at: datetime) -> list[FaultBoot]:
    """The entries for the GpuHealth `body`, whose status reads as `stored`. `booted_at` is on the API server's clock.

    An episode keeps the boot that it was first given. One that the agent meets only after a reboot belongs to this
    boot, unless the API server shows that it was written before.
    """
    others = [fault for fault in stored.faults if fault.source not in AGENT_SOURCES]
    if not others:
        return []
    known = {entry.key: entry.boot_id for entry in stored.fault_boots or ()}
    named = {fault["id"] for fault in body["status"]["faults"] if fault.get("bootID")}
    # 0.1.0 wrote the boot into the fault itself.
    stamped = {name for name, by in _owners(body, "bootID").items() if all(o["manager"] == _AGENT_MANAGER for o in by)}
    writers = _owners(body, "firstSeen")
    entries = []
    for fault in others:
        if fault.id in named - stamped:
            continue
        earlier_boot = fault.boot_id or stored.boot_id
        is_old = earlier_boot and _written_before(writers.get(fault.id, []), booted_at)
        boot = known.get(fault.key) or (earlier_boot if is_old else boot_id)
        entries.append(FaultBoot(id=fault.id, first_seen=fault.first_seen, boot_id=boot))
    return sorted(entries, key=lambda entry: entry.id)
