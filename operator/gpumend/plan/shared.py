"""Tells when the same fault on several nodes has one cause outside them, such as a switch or a rack's power."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from gpumend.api.health import Fault
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import NODE_SOURCES, Component, Kind, Severity, Source
from gpumend.api.whole_node import SharedIncident
from gpumend.plan.topology import Location

LEAST_NODES = 3
LEAST_DOMAINS = 5
"""The same fault in this many racks or under this many switches has a cause above them, however few nodes each has."""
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

XIDS = LINK_DOWN_XID, ECHO_XID = 149, 145
NVLINK_ERRORS = f"{Component.GPU}/{Kind.LINK_ERROR}"
"""The incident of two or more nodes of one clique with either of those Xids."""
LINKS_DOWN = f"{Component.NVSWITCH}/LinkDown"
"""Counts the nodes of that incident whose own links went down. From LEAST_NODES on, the switch is to blame."""


def may_be_shared(fault: Fault) -> bool:
    """Whether other nodes may have this fault for the same cause, wherever its node stands."""
    if fault.source in NODE_SOURCES:
        return False
    if fault.sxid is not None and fault.source == Source.KERNEL_LOG:
        return False  # The switch that logs an SXid is inside the node.
    return bool(fault.may_be_shared) or fault.component in COMPONENTS


def is_nvlink_error(fault: Fault) -> bool:
    """Whether it is one of the Xids that spread over a clique."""
    return fault.xid in XIDS and fault.is_gpu and fault.source != Source.DRILL


def is_echo(fault: Fault, location: Location) -> bool:
    """Whether a GPU may have logged this only because another GPU's link failed."""
    return bool(location.rack) and is_nvlink_error(fault) and fault.xid == ECHO_XID


def is_link_down(fault: Fault, location: Location) -> bool:
    """Whether a GPU has lost a link whose switch also serves other nodes."""
    return bool(location.rack) and is_nvlink_error(fault) and fault.xid == LINK_DOWN_XID


def incident_id(fault: Fault) -> str:
    """What faults must have in common to be one incident. A dying switch shows as several codes, on any port."""
    return NVLINK_ERRORS if is_nvlink_error(fault) else f"{fault.component or Component.GPU}/{fault.kind}"


def domain_of(fault: Fault, location: Location) -> str:
    """The domain in which other nodes could have this fault for the same cause."""
    return location.on_network if fault.component == Component.NIC else location.on_nvlink


def _incidents_of(fault: Fault, location: Location) -> set[str]:
    """The ids of the incidents that a fault could be part of."""
    if is_link_down(fault, location):
        return {NVLINK_ERRORS, LINKS_DOWN}
    return {incident_id(fault)} if may_be_shared(fault) or is_echo(fault, location) else set()


def is_put_down_to(fault: Fault, incidents: Collection[str]) -> bool:
    """Whether one of the incidents with these ids explains a fault."""
    return (may_be_shared(fault) or is_nvlink_error(fault)) and incident_id(fault) in incidents


def needs_release(incident: str) -> bool:
    """Whether its nodes stay held after the cause is mended.

    Only load shows a power brake gone, and no load is put on a rack that lacks power. Dead firmware is a line in the
    kernel log, which never goes away.
    """
    return incident in (f"{Component.GPU}/{Kind.SLOWDOWN}", f"{Component.NIC}/{Kind.HUNG}")


class Sighting(NamedTuple):
    """A node's part in an incident."""

    began: datetime
    domain: str = ""
    over: bool = False
    """Its repair has ended. It still counts, since a GPU that only echoed is checked within seconds."""


def sightings(
    faults: Iterable[tuple[Fault, datetime]], location: Location, joined: Collection[str] = (), *, over: bool = False
) -> dict[str, Sighting]:
    """For each incident that these faults of one node could be part of: when the latest of them began.

    In an incident that the node has `joined` it keeps its first time, or a port that flaps would drift out of it.
    """
    found: dict[str, Sighting] = {}
    for fault, began in faults:
        if fault.severity is not Severity.INFO and not fault.preexisting:
            new = Sighting(began, domain_of(fault, location), over)
            for key in _incidents_of(fault, location):
                found[key] = (min if key in joined else max)(new, found.get(key, new))
    return found


class _Timeline:
    """Names in order of time, so that whether one is part of a burst depends only on its neighbours."""

    def __init__(self, least: int) -> None:
        self._least = least
        self.entries: list[tuple[datetime, str]] = []

    def move(self, name: str, before: datetime | None, after: datetime | None) -> None:
        if before:
            del self.entries[bisect_left(self.entries, (before, name))]
        if after:
            insort(self.entries, (after, name))

    @property
    def first(self) -> datetime | None:
        return self.entries[0][0] if self.entries else None

    def around(self, began: datetime, name: str) -> list[tuple[datetime, str]]:
        index = bisect_left(self.entries, (began, name))
        return self.entries[max(index - self._least + 1, 0) : index + self._least]

    def has_burst(self, window: timedelta, around: tuple[datetime, str] | None = None) -> bool:
        """Whether enough entries lie within the window: around this one, or anywhere."""
        entries = self.around(*around) if around else self.entries
        spans = zip(entries, entries[self._least - 1 :], strict=False)
        return any(last - first <= window for (first, _), (last, _) in spans)


def _is_of_clique(key: str, domain: str) -> bool:
    return key in (NVLINK_ERRORS, LINKS_DOWN) and domain.startswith("rack ")


class SharedFaults:
    """The nodes with each fault that may be shared, by domain and in order of time."""

    def __init__(self) -> None:
        self._of_node: dict[str, Mapping[str, Sighting]] = {}
        self._nodes: dict[tuple[str, str], _Timeline] = {}
        """By incident and domain."""
        self._domains: defaultdict[str, _Timeline] = defaultdict(lambda: _Timeline(LEAST_DOMAINS))
        """By incident, when each domain first had it."""

    def _move(self, key: str, domain: str, node: str, before: datetime | None, after: datetime | None) -> None:
        least = 2 if key == NVLINK_ERRORS and _is_of_clique(key, domain) else LEAST_NODES
        nodes = self._nodes.setdefault((key, domain), _Timeline(least))
        first = nodes.first
        nodes.move(node, before, after)
        if domain:
            self._domains[key].move(domain, first, nodes.first)
        if not nodes.entries:
            del self._nodes[key, domain]

    def _neighbours(self, key: str, seen: Sighting, node: str) -> Iterator[str]:
        nodes = self._nodes[key, seen.domain]
        yield from (other for _, other in nodes.around(seen.began, node))
        if seen.domain and nodes.first == seen.began:
            for _, domain in self._domains[key].around(seen.began, seen.domain):
                yield from (other for _, other in self._nodes[key, domain].entries[:LEAST_NODES])

    def put(self, node: str, seen: Mapping[str, Sighting]) -> set[str]:
        """Replaces a node's sightings. Returns the nodes that this may have made members of an incident."""
        earlier = self._of_node.pop(node, {})
        if seen:
            self._of_node[node] = seen
        if seen == earlier:
            return set()
        for key, each in earlier.items():
            self._move(key, each.domain, node, each.began, None)
        for key, each in seen.items():
            self._move(key, each.domain, node, None, each.began)
        return {other for key, each in seen.items() for other in self._neighbours(key, each, node)}

    def _domain_of_incident(self, key: str, node: str, window: timedelta) -> str | None:
        """The domain of the incident that a node is a member of, which may be empty. None if it is no member."""
        began, domain, _ = self._of_node[node][key]
        nodes = self._nodes[key, domain]
        if nodes.has_burst(window, (began, node)):
            return domain
        if not domain or _is_of_clique(key, domain):
            return None
        # A node that was booting when its switch failed shows that late.
        if nodes.has_burst(window):
            return domain
        return "" if self._domains[key].has_burst(window, (nodes.first or began, domain)) else None

    def of_node(self, node: str, window: timedelta) -> dict[str, str]:
        """The domain of each incident that a node is a member of now, by id. One that is `handled` is left out."""
        current = (key for key, each in self._of_node.get(node, {}).items() if not (each.over or key == LINKS_DOWN))
        found = {key: domain for key in current if (domain := self._domain_of_incident(key, node, window)) is not None}
        if _is_of_clique(NVLINK_ERRORS, found.get(NVLINK_ERRORS, "")):
            down = self._links_down(found[NVLINK_ERRORS], self._of_node[node][NVLINK_ERRORS].began, window)
            if len(down) < LEAST_NODES:
                del found[NVLINK_ERRORS]
        return found

    def _links_down(self, domain: str, around: datetime, window: timedelta) -> set[str]:
        """The nodes of a clique whose own links went down about then."""
        nodes = self._nodes.get((LINKS_DOWN, domain))
        return {node for began, node in (nodes.entries if nodes else ()) if abs(began - around) <= window}

    def incidents(self, window: timedelta, policy: str, policy_of: Mapping[str, str]) -> list[SharedIncident]:
        """The incidents that go on, and have a member under this policy."""
        members: defaultdict[tuple[str, str], dict[str, Sighting]] = defaultdict(dict)
        for node, seen in self._of_node.items():
            for key, each in seen.items():
                if (domain := self._domain_of_incident(key, node, window)) is not None:
                    members[key, domain][node] = each
        found = []
        for (key, domain), nodes in sorted(members.items()):
            since = min((each.began for each in nodes.values() if not each.over), default=None)
            if key == LINKS_DOWN or since is None:
                continue
            current = {node: each for node, each in nodes.items() if each.began >= since - window}
            if any(policy_of.get(node) == policy for node in current):
                down = self._links_down(domain, since, window) if _is_of_clique(key, domain) else None
                found.append(_described(key, domain, current, down))
        return found


def _described(key: str, domain: str, nodes: Mapping[str, Sighting], down: set[str] | None) -> SharedIncident:
    """`down` has the nodes whose own link went down, if this is an incident of NVLink errors in a clique."""
    who = f"{len(nodes)} nodes" + (f" of {domain}" if domain else "")
    if down is None:
        message = f"{who} have the fault {key}. Look for a common cause, such as a switch or power"
        if needs_release(key):
            message += ". Once it is mended, give the nodes back with `kubectl gpumend release`"
    elif len(down) >= LEAST_NODES:
        message = f"{who} have NVLink errors. Links went down on {len(down)}, so look at the rack's switches"
    elif down:
        message = f"{who} have NVLink errors. A link went down on {' and '.join(sorted(down))}, and others echo it"
    else:
        message = f"{who} have NVLink errors. No link went down, so their GPUs are only checked"
    return SharedIncident(
        id=key,
        domain=domain or None,
        since=min(each.began for each in nodes.values()),
        nodes=len(nodes),
        members=sorted(nodes)[:MOST_NAMED],
        message=message,
        handled=(down is not None and len(down) < LEAST_NODES) or None,
    )
