"""What one node's decision needs to know of the others: where they stand, what they lack, and who has its fault."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.verdict import faults_of_boot
from gpumend.api.whole_node import PoolShortfall
from gpumend.plan import remediations, shared
from gpumend.plan.expect import AgentCounts, Census
from gpumend.plan.shared import SharedFaults
from gpumend.plan.snapshot import Policy, shared_within
from gpumend.plan.topology import NOWHERE, Labels, Location, locate


def has_shareable_fault(body: Json | None) -> bool:
    """Whether a stored GpuHealth or GpuRemediation is worth parsing for sightings."""
    return any(
        fault.get("mayBeShared") or fault.get("component") in shared.COMPONENTS or fault.get("xid") in shared.XIDS
        for fault in ((body or {}).get("status") or {}).get("faults") or []
    )


class AcrossNodes:
    """Each method that takes a change returns the other nodes that must be looked at again."""

    def __init__(self) -> None:
        self.census = Census()
        self.shared = SharedFaults()
        self.with_faults: set[str] = set()
        """The nodes with faults that are shared, or would be if the node stood elsewhere."""
        self._agent_counts: dict[str, AgentCounts] = {}
        self._locations: dict[str, Location] = {}
        self._stored_labels: dict[str, Labels] = {}

    def put_health(self, name: str, health: Json | None) -> bool:
        """Keeps what a node's agent has counted, and where the node last stood. Returns whether that changed."""
        earlier = self._agent_counts.pop(name, None), self._stored_labels.pop(name, None)
        if health:
            self._agent_counts[name] = AgentCounts.of(health.get("status") or {})
            if labels := (health.get("spec") or {}).get("topology"):
                self._stored_labels[name] = labels
        return (self._agent_counts.get(name), self._stored_labels.get(name)) != earlier

    def location(self, name: str) -> Location:
        return self._locations.get(name, NOWHERE)

    def locate(self, name: str, node: NodeFacts | None, policy: Policy | None) -> bool:
        """Works out where a node stands. Returns whether that changed."""
        earlier = self._locations.pop(name, NOWHERE)
        if node and policy:
            sources = node.labels, dict(earlier.labels), self._stored_labels.get(name, {})
            self._locations[name] = locate(policy.spec.topology, *sources)
        return self.location(name) != earlier

    def count(self, name: str, node: NodeFacts | None, policy: Policy | None) -> set[str]:
        """Compares a node with its policy's `expect`."""
        owner, expect = (policy.name, policy.spec.expect) if policy else ("", None)
        return self.census.put(name, node, self._agent_counts.get(name), owner, expect)

    def shortfalls(self, policy: Policy) -> list[PoolShortfall]:
        window = shared_within(policy)
        return self.census.shortfalls(
            policy.name, policy.spec.expect, lambda node: bool(self.shared.of_node(node, window))
        )

    def note_faults(
        self, name: str, health: GpuHealth | None, records: Sequence[GpuRemediation], now: datetime, skew: timedelta
    ) -> set[str]:
        """Notes a node's faults that may be shared: those that are listed, and those of its repairs."""
        answered = {fault.key for record in records if record.status.answered for fault in record.status.faults}
        listed = faults_of_boot(health.status, health.status.boot_id) if health else []
        listed = [fault for fault in listed if not (shared.is_nvlink_error(fault) and fault.key in answered)]
        faults, ended = [(fault, remediations.began(fault, now, skew)) for fault in listed], []
        joined: list[str] = []
        for status in (record.status for record in records):
            recorded = [(fault, remediations.recorded_start(status, fault)) for fault in status.faults]
            if status.phase.closed:
                ended += [each for each in recorded if shared.is_nvlink_error(each[0])]
            else:
                faults += recorded
                joined += status.shared_incidents or []
        shareable = any(shared.may_be_shared(fault) or shared.is_nvlink_error(fault) for fault, _ in (*faults, *ended))
        (self.with_faults.add if shareable else self.with_faults.discard)(name)
        where = self.location(name)
        seen = shared.sightings(ended, where, over=True) | shared.sightings(faults, where, joined)
        return self.shared.put(name, seen)
