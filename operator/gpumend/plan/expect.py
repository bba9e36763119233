"""Compares a node's GPUs and RDMA ports with the policy's `expect`, and tells a short node from a wrong policy."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto
from heapq import nsmallest
from itertools import filterfalse

from gpumend.api.base import Json
from gpumend.api.nodes import NodeFacts
from gpumend.api.whole_node import Expect, PoolShortfall
from gpumend.plan import other_controllers

GPUS, RDMA_PORTS = "gpus", "rdmaPorts"
NOUNS = {GPUS: "GPUs", RDMA_PORTS: "active RDMA ports"}
NEW_NODE_GRACE = timedelta(seconds=10)
"""Nodes join in batches, and the first of a batch must not be judged before the others are counted."""
MOST_NAMED = 50
SHORTFALL = "PoolFallsShort"
"""The reason under which commands and notifications report a shortfall."""
_WHOLE_GPU = "nvidia.com/gpu"


@dataclass(frozen=True, slots=True)
class AgentCounts:
    """What `expect` needs of a GpuHealth. It is small, because it is kept for every node."""

    boot_id: str = ""
    gpus: int | None = None
    rdma_ports: int | None = None
    mig: bool = False

    @classmethod
    def of(cls, status: Json) -> "AgentCounts":
        """Reads a GpuHealth's status as the API server stores it."""
        driver_ready = (status.get("driver") or {}).get("state", "Ready") == "Ready"
        return cls(
            boot_id=status.get("bootID", ""),
            gpus=(status.get("gpuCount") or None) if driver_ready else None,
            rdma_ports=status.get("rdmaPortCount"),
            mig=any(gpu.get("migEnabled") for gpu in status.get("gpus") or []),
        )


def _gpus_in_capacity(node: NodeFacts) -> int | None:
    """The physical GPUs that the Node's capacity shows, or None if it does not show them."""
    in_slices = any(count for name, count in node.capacity.items() if name.startswith("nvidia.com/mig-"))
    if in_slices or "-MIG-" in node.labels.get("nvidia.com/gpu.product", ""):
        return None
    if node.capacity.get(f"{_WHOLE_GPU}.shared"):
        return None
    label = node.labels.get("nvidia.com/gpu.replicas", "1")
    replicas = max(int(label), 1) if label.isdecimal() else 1
    gpus, rest = divmod(node.capacity.get(_WHOLE_GPU, 0), replicas)
    # No capacity means that the device plugin has not registered, and says nothing about the GPUs.
    return gpus if gpus and not rest else None


def counted(resource: str, node: NodeFacts, agent: AgentCounts | None) -> int | None:
    """How many of a resource the node has, or None if that is not known."""
    if not node.ready or other_controllers.driver_work(node):
        return None
    if agent is None or (node.boot_id and agent.boot_id not in ("", node.boot_id)):
        agent = AgentCounts(mig=bool(agent and agent.mig))
    if resource == RDMA_PORTS:
        return None if other_controllers.network_driver_work(node) else agent.rdma_ports
    in_capacity = None if agent.mig else _gpus_in_capacity(node)
    return min(filter(None, (agent.gpus, in_capacity)), default=None)


def expected(expect: Expect | None) -> dict[str, int]:
    """The counts that a policy asks for, by resource."""
    counts = {GPUS: expect.gpus, RDMA_PORTS: expect.rdma_ports} if expect else {}
    return {resource: count for resource, count in counts.items() if count}


class Standing(Enum):
    MEETS = auto()
    SHORT = auto()
    UNKNOWN = auto()


@dataclass(frozen=True)
class PoolCount:
    """How a policy's nodes compare with one of its expectations."""

    meet: int = 0
    short: int = 0
    unknown: int = 0

    def _many(self, nodes: int) -> bool:
        return nodes >= 3 and nodes * 10 > self.meet + self.short + self.unknown

    @property
    def falls_short(self) -> bool:
        """Whether so many nodes are short that the policy is the likelier fault."""
        return self._many(self.short)

    @property
    def in_doubt(self) -> bool:
        """Whether the pool falls short, or may yet: no node bears the policy out, and many are not counted."""
        return self.falls_short or (not self.meet and self._many(self.short + self.unknown))


@dataclass(frozen=True)
class Expectation:
    """One field of `expect`, as one node finds it."""

    expected: int
    counted: int | None
    pool: PoolCount

    @property
    def short(self) -> bool:
        return self.counted is not None and self.counted < self.expected


class Census:
    """Every node's standing against its policy's `expect`, with running totals for each pool."""

    def __init__(self) -> None:
        self._nodes: dict[str, tuple[str, Mapping[str, tuple[int, int | None]]]] = {}
        """Each node's policy, and for each resource the expected and the counted number."""
        self._totals: Counter[tuple[str, str, Standing]] = Counter()
        self._short: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def _pool(self, policy: str, resource: str) -> PoolCount:
        return PoolCount(*(self._totals[policy, resource, standing] for standing in Standing))

    def _tally(self, name: str, change: int) -> None:
        policy, counts = self._nodes.get(name, ("", {}))
        for resource, (wanted, found) in counts.items():
            standing = Standing.UNKNOWN if found is None else Standing.SHORT if found < wanted else Standing.MEETS
            self._totals[policy, resource, standing] += change
            if standing is Standing.SHORT:
                short = self._short[policy, resource]
                (short.add if change > 0 else short.discard)(name)

    def _judgement(self, pool: tuple[str, str]) -> tuple[bool, bool]:
        count = self._pool(*pool)
        return count.in_doubt, bool(count.meet)

    def put(
        self, name: str, node: NodeFacts | None, agent: AgentCounts | None, policy: str, expect: Expect | None
    ) -> set[str]:
        """Counts a node again, or forgets it if `node` is None. Returns the nodes whose verdict this may change."""
        counts = {key: (count, counted(key, node, agent)) for key, count in expected(expect).items()} if node else {}
        earlier_policy, earlier = self._nodes.get(name, (policy, {}))
        if (earlier_policy, earlier) == (policy, counts):
            return set()
        pools = {*((earlier_policy, key) for key in earlier), *((policy, key) for key in counts)}
        before = {pool: self._judgement(pool) for pool in pools}
        self._tally(name, -1)
        self._nodes.pop(name, None)
        if counts:
            self._nodes[name] = (policy, counts)
        self._tally(name, +1)
        changed = (pool for pool in pools if self._judgement(pool) != before[pool])
        return {member for pool in changed for member in self._short[pool]}

    def of_node(self, name: str) -> dict[str, Expectation]:
        """A node's expectations, by resource."""
        policy, counts = self._nodes.get(name, ("", {}))
        return {key: Expectation(wanted, found, self._pool(policy, key)) for key, (wanted, found) in counts.items()}

    def shortfalls(self, policy: str, expect: Expect | None, in_incident: Callable[[str], bool]) -> list[PoolShortfall]:
        """The expectations that so many of a policy's nodes miss that they only raise an alert.

        Ports that a node has lost in a shared incident cast no doubt on the policy.
        """
        found = []
        for resource, wanted in expected(expect).items():
            pool, short = self._pool(policy, resource), self._short[policy, resource]
            if resource == RDMA_PORTS:
                short = set(filterfalse(in_incident, short))
            if not PoolCount(pool.meet + pool.short - len(short), len(short), pool.unknown).falls_short:
                continue
            message = (
                f"{len(short)} nodes have fewer than {wanted} {NOUNS[resource]}."
                f" That is too many to cordon: check expect.{resource} in policy {policy}"
            )
            members = nsmallest(MOST_NAMED, short)
            found.append(
                PoolShortfall(resource=resource, expected=wanted, nodes=len(short), members=members, message=message)
            )
        return found
