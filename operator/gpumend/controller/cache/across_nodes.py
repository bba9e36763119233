"""What one node's decision needs to know of the others: who falls short of `expect`, and who has the same fault."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.verdict import faults_of_boot
from gpumend.plan import remediations, shared
from gpumend.plan.expect import AgentCounts, Census
from gpumend.plan.shared import SharedFaults
from gpumend.plan.snapshot import Policy


def has_shareable_fault(body: Json | None) -> bool:
    """Whether a stored GpuHealth or GpuRemediation is worth parsing for sightings."""
    faults = ((body or {}).get("status") or {}).get("faults") or []
    return any(fault.get("mayBeShared") or fault.get("component") in shared.COMPONENTS for fault in faults)


class AcrossNodes:
    """Each method that takes a change returns the other nodes that must be looked at again."""

    def __init__(self) -> None:
        self.census = Census()
        self.shared = SharedFaults()
        self._agent_counts: dict[str, AgentCounts] = {}

    def put_agent_counts(self, name: str, health: Json | None) -> bool:
        """Keeps what a node's agent has counted. Returns whether that changed."""
        earlier = self._agent_counts.pop(name, None)
        if health:
            self._agent_counts[name] = AgentCounts.of(health.get("status") or {})
        return self._agent_counts.get(name) != earlier

    def count(self, name: str, node: NodeFacts | None, policy: Policy | None) -> set[str]:
        """Compares a node with its policy's `expect`."""
        owner, expect = (policy.name, policy.spec.expect) if policy else ("", None)
        return self.census.put(name, node, self._agent_counts.get(name), owner, expect)

    def note_faults(
        self, name: str, health: GpuHealth | None, records: Iterable[GpuRemediation], now: datetime, skew: timedelta
    ) -> set[str]:
        """Notes a node's faults that may be shared: those that are listed, and those of its open repair."""
        listed = faults_of_boot(health.status, health.status.boot_id) if health else []
        faults = [(fault, remediations.began(fault, now, skew)) for fault in listed]
        joined: list[str] = []
        for status in (record.status for record in records if not record.status.phase.closed):
            faults += [(fault, remediations.recorded_start(status, fault)) for fault in status.faults]
            joined += status.shared_incidents or []
        return self.shared.put(name, shared.sightings(faults, joined))
