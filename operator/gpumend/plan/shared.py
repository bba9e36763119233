"""Tells when the same fault on several nodes has one cause outside them, such as a switch or a rack's power."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timedelta

from gpumend.api.health import Fault
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import NODE_SOURCES, Component, Kind, Severity, Source
from gpumend.api.whole_node import SharedIncident

LEAST_NODES = 3
MOST_NAMED = 50
COMPONENTS = (Component.NIC, Component.NVSWITCH)
MEMBERS_WAIT_FOR = (
    WaitReason.SHARED_INCIDENT,
    WaitReason.MAY_BE_SHARED,
    WaitReason.RECOVERY,
    WaitReason.CORDON_BUDGET,
    WaitReason.REPAIR_BUDGET,
)
"""The waits that are reported for the incident as a whole, and not for each of its members."""


def may_be_shared(fault: Fault) -> bool:
    """Whether other nodes may have this fault for the same cause."""
    if fault.source in NODE_SOURCES:
        return False
    if fault.sxid is not None and fault.source == Source.KERNEL_LOG:
        return False  # The switch that logs an SXid is inside the node.
    return bool(fault.may_be_shared) or fault.component in COMPONENTS


def incident_id(fault: Fault) -> str:
    """What faults must have in common to be one incident. A dying switch shows as several codes, on any port."""
    return f"{fault.component or Component.GPU}/{fault.kind}"


def needs_release(incident: str) -> bool:
    """Whether its nodes stay held after the cause is mended.

    Only load shows a power brake gone, and no load is put on a rack that lacks power. Dead firmware is a line in the
    kernel log, which never goes away.
    """
    return incident in (f"{Component.GPU}/{Kind.SLOWDOWN}", f"{Component.NIC}/{Kind.HUNG}")


def sightings(faults: Iterable[tuple[Fault, datetime]], joined: Collection[str] = ()) -> dict[str, datetime]:
    """For each incident that these faults of one node could be part of: when the latest of them began.

    In an incident that the node has `joined` it keeps its first time, or a port that flaps would drift out of it.
    """
    found: dict[str, datetime] = {}
    for fault, began in faults:
        if may_be_shared(fault) and fault.severity is not Severity.INFO and not fault.preexisting:
            key = incident_id(fault)
            found[key] = (min if key in joined else max)(began, found.get(key, began))
    return found


class SharedFaults:
    """The nodes with each fault that may be shared, in order of time, so that a node looks only at its neighbours."""

    def __init__(self) -> None:
        self._of_node: dict[str, Mapping[str, datetime]] = {}
        self._in_order: defaultdict[str, list[tuple[datetime, str]]] = defaultdict(list)

    def __contains__(self, node: str) -> bool:
        return node in self._of_node

    def put(self, node: str, seen: Mapping[str, datetime]) -> set[str]:
        """Replaces a node's sightings. Returns the nodes that this may have made members of an incident."""
        earlier = self._of_node.pop(node, {})
        if seen:
            self._of_node[node] = seen
        if seen == earlier:
            return set()
        for key, began in earlier.items():
            entries = self._in_order[key]
            del entries[bisect_left(entries, (began, node))]
        for key, began in seen.items():
            insort(self._in_order[key], (began, node))
        return {other for key, began in seen.items() for _, other in self._around(key, began, node)}

    def _around(self, key: str, began: datetime, node: str) -> list[tuple[datetime, str]]:
        entries = self._in_order[key]
        index = bisect_left(entries, (began, node))
        return entries[max(index - LEAST_NODES + 1, 0) : index + LEAST_NODES]

    def _is_member(self, key: str, began: datetime, node: str, window: timedelta) -> bool:
        times = [time for time, _ in self._around(key, began, node)]
        return any(last - first <= window for first, last in zip(times, times[LEAST_NODES - 1 :], strict=False))

    def of_node(self, node: str, window: timedelta) -> frozenset[str]:
        """The ids of the incidents that a node is a member of."""
        seen = self._of_node.get(node, {})
        return frozenset(key for key, began in seen.items() if self._is_member(key, began, node, window))

    def incidents(self, window: timedelta, policy: str, policy_of: Mapping[str, str]) -> list[SharedIncident]:
        """The incidents that have a member under this policy."""
        found = []
        for key, entries in sorted(self._in_order.items()):
            members = [(began, node) for began, node in entries if self._is_member(key, began, node, window)]
            if not any(policy_of.get(node) == policy for _, node in members):
                continue
            names = sorted(node for _, node in members)
            message = f"{len(names)} nodes have the fault {key}. Look for a common cause, such as a switch or power"
            if needs_release(key):
                message += ". Once it is mended, give the nodes back with `kubectl gpumend release`"
            found.append(
                SharedIncident(
                    id=key, since=members[0][0], nodes=len(names), members=names[:MOST_NAMED], message=message
                )
            )
        return found
