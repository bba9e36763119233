"""Admission to the fleet's budgets.

The caller asks for the usage as one node finds it, decides, and enters the resulting claim before it asks for any other
node's. That entry is the reservation.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, IntEnum, auto
from fractions import Fraction

from gpumend.api.policy import Budget
from gpumend.api.remediation import Wait, WaitReason

DEFAULT_REPAIRING_SHARE = "10%"
DEFAULT_REPAIRING_CAP = 5
Nodes = int | Fraction
"""A number of nodes, in which a lone GPU counts as its share of one."""


class Urgency(IntEnum):
    CRITICAL = 0
    DEGRADED = 1
    WORKLOAD = 2
    PLANNED = 3


class Shortage(Enum):
    """What a queued node lacks. Each has a queue of its own."""

    CORDON = auto()
    SLOT = auto()
    DRAIN = auto()
    """A slot is free, but its drain would evict a working pod while other nodes' pods are still leaving."""
    OTHER = auto()
    """The hourly budget, or the one slot of the control plane."""


@dataclass(frozen=True, slots=True)
class BudgetClaim:
    """What one node uses of its policy's budget, or waits for."""

    policy: str = ""
    held: bool = False
    quarantined: bool = False
    repairing: bool = False
    draining: bool = False
    """It has given up its slot, and the pods that it evicted are still leaving."""
    control_plane: bool = False
    waits_for: Shortage | None = None
    urgency: Urgency = Urgency.CRITICAL
    can_give_way: bool = False
    """It can be uncordoned and queued again, for a Critical fault."""
    blocked: bool = False
    """It is held, and cannot go on because a write is refused. It counts like a quarantined node."""
    share: Nodes = 1
    """How much of the node is held."""

    def covering(self, other: "BudgetClaim") -> "BudgetClaim":
        """A claim that is as large as both, for while it is not known which of them is true."""
        holding = [claim for claim in (self, other) if claim.held]
        return replace(
            self,
            policy=self.policy or other.policy,
            held=bool(holding),
            quarantined=bool(holding) and all(claim.quarantined for claim in holding),
            repairing=self.repairing or other.repairing,
            draining=self.draining or other.draining,
            control_plane=self.control_plane or other.control_plane,
            can_give_way=bool(holding) and holding[0].can_give_way,
            blocked=other.blocked and self.held,
            share=max((claim.share for claim in holding), default=1),
        )


@dataclass(frozen=True, slots=True)
class SlotRequest:
    urgency: Urgency
    first: bool = False
    """It counts in the hourly budget, since this repair has not had a slot before."""
    control_plane: bool = False
    restart: bool = False
    """It only restarts a workload."""
    evicts: bool = False
    """Its drain evicts a working pod."""


@dataclass(frozen=True)
class Allowance:
    cordoned: int
    repairing: int
    quarantined: int
    per_hour: int

    @property
    def planned(self) -> int:
        """The repair slots that planned work may have. It leaves repairs one if it can."""
        return self.repairing - (self.repairing > 1)


def allowance(budget: Budget, nodes: int) -> Allowance:
    def count(share: int | str) -> int:
        return share if isinstance(share, int) else math.ceil(int(share.removesuffix("%")) * nodes / 100)

    unset = min(count(DEFAULT_REPAIRING_SHARE), DEFAULT_REPAIRING_CAP)
    repairing = unset if budget.max_repairing is None else count(budget.max_repairing)
    return Allowance(
        count(budget.max_cordoned), repairing, count(budget.max_quarantined), count(budget.max_repairs_per_hour)
    )


@dataclass(frozen=True)
class BudgetUsage:
    """A policy's budget as one node finds it, its own claim left out."""

    allowed: Allowance
    held: Nodes = 0
    quarantined: Nodes = 0
    repairing: int = 0
    begun_this_hour: int = 0
    draining: int = 0
    planned: int = 0
    """The slots that planned work has."""
    milder: Nodes = 0
    """The held nodes that have no Critical fault."""
    can_give_way: Nodes = 0
    giving_way: Nodes = 0
    """Those of them whose uncordon is being written."""
    queues: Mapping[Shortage, tuple[int, ...]] = field(default_factory=dict)
    """Waiting nodes, by what they lack and by urgency."""
    control_plane_busy: bool = False
    failed_in_a_row: tuple[str, ...] = ()
    """The nodes that set off the failure brake."""
    last_node: str | None = None
    """Why the cluster cannot spare this node."""
    blocked: Nodes = 0
    restarts_this_hour: int = 0
    """Restarts of workloads. They are counted apart, so that hung jobs cannot keep a dead GPU waiting."""
    failed_tests: tuple[str, ...] = ()
    """The nodes whose failures have stopped the periodic tests and those of new nodes."""

    @property
    def cordoned(self) -> Nodes:
        """The nodes that count against maxCordoned."""
        return self.held - min(self.quarantined + self.blocked, self.allowed.quarantined)

    def _ahead(self, shortage: Shortage, urgency: Urgency) -> int:
        return sum(self.queues.get(shortage, ())[:urgency])

    def refuse_cordon(self, urgency: Urgency) -> Wait | None:
        """The wait for a cordon, or None if less than the limit is out.

        Asking for a whole node's room would let a few lone GPUs keep each other from their reboots for ever.
        """
        limit = self.allowed.cordoned
        if self.cordoned + self._ahead(Shortage.CORDON, urgency) < limit:
            return None
        behind_milder = urgency is Urgency.CRITICAL and self.cordoned - self.milder < limit
        cannot_pass = behind_milder and self.cordoned - self.can_give_way >= limit
        why = ", and milder faults that have those places cannot make way" if cannot_pass else ""
        message = f"queued: budget.maxCordoned allows {limit}{why}"
        return Wait(reason=WaitReason.CORDON_BUDGET, message=message, needs_person=cannot_pass)

    @property
    def needs_cordon_back(self) -> bool:
        """Whether a Critical fault would get its cordon sooner if the node that is left out here gave way."""
        critical, limit = self._ahead(Shortage.CORDON, Urgency.DEGRADED), self.allowed.cordoned
        return (
            bool(critical) and self.cordoned - self.can_give_way < limit <= self.cordoned - self.giving_way + critical
        )

    def _slots(self, urgency: Urgency) -> int:
        return self.allowed.planned if urgency is Urgency.PLANNED else self.allowed.repairing

    def _hour_is_used_up(self, request: SlotRequest) -> bool:
        begun = self.restarts_this_hour if request.restart else self.begun_this_hour
        return request.first and begun >= self.allowed.per_hour

    def shortage(self, request: SlotRequest) -> Shortage | None:
        """What a request for a slot lacks."""
        if self._hour_is_used_up(request) or (request.control_plane and self.control_plane_busy):
            return Shortage.OTHER
        free = self._slots(request.urgency) - self.repairing - self._ahead(Shortage.SLOT, request.urgency)
        if free <= 0:
            return Shortage.SLOT
        drains = self.draining + self._ahead(Shortage.DRAIN, request.urgency)
        return Shortage.DRAIN if request.evicts and free <= drains else None

    def refuse_slot(self, request: SlotRequest) -> Wait | None:
        """The wait for a repair slot, or None if there is one."""
        if request.first and self.failed_in_a_row:
            return Wait(reason=WaitReason.FAILURE_BRAKE, message=brake_message(self.failed_in_a_row), needs_person=True)
        shortage, slots = self.shortage(request), self._slots(request.urgency)
        if shortage is None:
            return None
        if self._hour_is_used_up(request):
            why = f"budget.maxRepairsPerHour allows {self.allowed.per_hour}"
        elif shortage is Shortage.OTHER:
            why = "another control-plane node is being repaired"
        elif request.urgency is Urgency.PLANNED:
            why = f"repairs go first, and budget.maxRepairing leaves {slots} at once for planned work"
        else:
            why = f"budget.maxRepairing allows {slots} at once"
        return Wait(reason=WaitReason.REPAIR_BUDGET, message=f"queued: {why}")


def stopped_tests_message(nodes: Iterable[str]) -> str:
    return f"{', '.join(nodes)} failed within an hour, so the test is suspect; find out, then `kubectl gpumend resume`"


def failed_together(failures: Iterable[tuple[datetime, str]], limit: int) -> tuple[str, ...]:
    """The first `limit` nodes among (when, node) that failed within an hour of each other."""
    recent: dict[str, datetime] = {}
    for at, node in sorted(failures):
        recent = {other: then for other, then in recent.items() if at - then <= timedelta(hours=1)} | {node: at}
        if len(recent) >= limit:
            return tuple(recent)
    return ()


def brake_message(nodes: Iterable[str]) -> str:
    return f"repairs failed in a row on {', '.join(nodes)}; find the common cause, then `kubectl gpumend resume`"


def failed_in_a_row(outcomes: Iterable[tuple[datetime, str, bool]], limit: int) -> tuple[str, ...]:
    """The first run of `limit` failed nodes among (when, node, succeeded). No later success undoes it."""
    run: dict[str, None] = {}
    for _, node, succeeded in sorted(outcomes):
        run = {} if succeeded else {**run, node: None}
        if len(run) >= limit:
            return tuple(run)
    return ()


_BY_SHARE = frozenset({"held", "quarantined", "blocked", "milder", "can give way", "giving way"})
_QUEUES = {shortage: [f"{shortage.name} {urgency.name}" for urgency in Urgency] for shortage in Shortage}


class Ledger:
    """Every node's claim, with running totals so that an answer costs the same in any fleet."""

    def __init__(self) -> None:
        self.claims: dict[str, BudgetClaim] = {}
        self._totals: defaultdict[tuple[str, str], Nodes] = defaultdict(int)
        self._begun: defaultdict[tuple[str, bool], dict[str, datetime]] = defaultdict(dict)
        """When each repair got its first slot, by policy and by whether it only restarts a workload."""

    @staticmethod
    def _entries(claim: BudgetClaim | None) -> dict[tuple[str, str], Nodes]:
        if claim is None:
            return {}
        policy, urgency, waits_for = claim.policy, claim.urgency, claim.waits_for
        counted = {
            (policy, "held"): claim.held,
            (policy, "quarantined"): claim.quarantined,
            (policy, "blocked"): claim.blocked and not claim.quarantined,
            (policy, "milder"): claim.held
            and urgency is not Urgency.CRITICAL
            and not (claim.quarantined or claim.blocked),
            (policy, "can give way"): claim.can_give_way,
            (policy, "giving way"): claim.can_give_way and waits_for is Shortage.CORDON,
            (policy, "repairing"): claim.repairing,
            (policy, "draining"): claim.draining and not claim.repairing,
            (policy, "planned"): (claim.repairing or claim.draining) and urgency is Urgency.PLANNED,
            (policy, "waiting"): waits_for is not None,
            (policy, "queued"): waits_for is not None and urgency is not Urgency.PLANNED,
            ("", "control-plane"): claim.repairing and claim.control_plane,
        }
        if waits_for:
            counted[policy, _QUEUES[waits_for][urgency]] = True
        return {entry: claim.share if entry[1] in _BY_SHARE else 1 for entry, counts in counted.items() if counts}

    def enter(self, node: str, claim: BudgetClaim | None) -> bool:
        """Whether anything changed."""
        before, after = self._entries(self.claims.get(node)), self._entries(claim)
        for entry in before.keys() | after.keys():
            self._totals[entry] += after.get(entry, 0) - before.get(entry, 0)
        if claim and after:
            self.claims[node] = claim
        else:
            self.claims.pop(node, None)
        return before != after

    def begin(self, policy: str, repair: str, at: datetime, restart: bool = False) -> None:
        """Counts a repair against the hourly budget."""
        self._begun[policy, not restart].pop(repair, None)
        self._begun[policy, restart][repair] = at

    def _begun_this_hour(self, policy: str, restart: bool, now: datetime, without: str) -> int:
        begun, hour_ago = self._begun[policy, restart], now - timedelta(hours=1)
        if begun and min(begun.values()) <= hour_ago:
            begun = self._begun[policy, restart] = {name: at for name, at in begun.items() if at > hour_ago}
        return len(begun) - (without in begun)

    def queued(self, policy: str) -> int:
        """The faulty nodes that wait for budget."""
        return int(self._totals[policy, "queued"])

    def anyone_waits(self, policy: str) -> bool:
        """Whether a faulty node, or planned work, waits for budget."""
        return bool(self._totals[policy, "waiting"])

    def anyone_can_give_way(self, policy: str) -> bool:
        return bool(self._totals[policy, "can give way"])

    def next_to_move(self, policy: str, usage: BudgetUsage, most: int) -> list[str]:
        """The first nodes of each queue that has room, and the mildest ones that a Critical fault waits for."""
        free = usage.allowed.repairing - usage.repairing
        has_room = {
            Shortage.CORDON: usage.cordoned < usage.allowed.cordoned,
            Shortage.SLOT: free > 0,
            Shortage.OTHER: free > 0,
            Shortage.DRAIN: free > usage.draining,
        }
        queues: defaultdict[Shortage | None, list[tuple[int, str]]] = defaultdict(list)
        displaces = usage.needs_cordon_back
        for node, claim in self.claims.items():
            if claim.policy != policy:
                continue
            if claim.waits_for and has_room[claim.waits_for]:
                queues[claim.waits_for].append((claim.urgency, node))
            if displaces and claim.can_give_way:
                queues[None].append((-claim.urgency, node))
        return [node for queue in queues.values() for _, node in heapq.nsmallest(most, queue, key=lambda each: each[0])]

    def budget_usage(
        self, policy: str, allowed: Allowance, now: datetime, *, without: str = "", repair: str = ""
    ) -> BudgetUsage:
        own = self._entries(self.claims.get(without))

        def share(what: str, owner: str = policy) -> Nodes:
            return self._totals[owner, what] - own.get((owner, what), 0)

        def total(what: str, owner: str = policy) -> int:
            return int(share(what, owner))

        return BudgetUsage(
            allowed,
            held=share("held"),
            quarantined=share("quarantined"),
            repairing=total("repairing"),
            blocked=share("blocked"),
            begun_this_hour=self._begun_this_hour(policy, False, now, repair),
            restarts_this_hour=self._begun_this_hour(policy, True, now, repair),
            draining=total("draining"),
            planned=total("planned"),
            milder=share("milder"),
            can_give_way=share("can give way"),
            giving_way=share("giving way"),
            queues={
                shortage: tuple(map(total, names)) for shortage, names in _QUEUES.items() if self.anyone_waits(policy)
            },
            control_plane_busy=total("control-plane", "") > 0,
        )
