"""Admission to the fleet's budgets.

The caller asks for a node's Room, decides, and enters the resulting Claim before it asks for any other node's. That
entry is the reservation.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import IntEnum

from gpumend.api.policy import Budget
from gpumend.api.remediation import Wait, WaitReason

DEFAULT_REPAIRING_SHARE = "10%"
DEFAULT_REPAIRING_CAP = 5


class Urgency(IntEnum):
    CRITICAL = 0
    DEGRADED = 1
    WORKLOAD = 2
    PLANNED = 3


@dataclass(frozen=True, slots=True)
class BudgetClaim:
    """What one node uses of its policy's budget, or waits for."""

    policy: str = ""
    held: bool = False
    quarantined: bool = False
    repairing: bool = False
    control_plane: bool = False
    wants_cordon: bool = False
    wants_repair: bool = False
    urgency: Urgency = Urgency.CRITICAL
    blocked: bool = False
    """It is held, and cannot go on because a write is refused. It counts like a quarantined node."""

    def covering(self, other: "BudgetClaim") -> "BudgetClaim":
        """A claim that is as large as both, for while it is not known which of them is true."""
        holding = [claim for claim in (self, other) if claim.held]
        return BudgetClaim(
            self.policy or other.policy,
            bool(holding),
            bool(holding) and all(claim.quarantined for claim in holding),
            self.repairing or other.repairing,
            self.control_plane or other.control_plane,
            self.wants_cordon,
            self.wants_repair,
            self.urgency,
            other.blocked and self.held,
        )


@dataclass(frozen=True)
class Allowance:
    cordoned: int
    repairing: int
    quarantined: int
    per_hour: int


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
    held: int = 0
    quarantined: int = 0
    repairing: int = 0
    begun_this_hour: int = 0
    cordon_queue: tuple[int, ...] = (0, 0, 0)
    """Waiting nodes, by urgency."""
    repair_queue: tuple[int, ...] = (0, 0, 0)
    control_plane_busy: bool = False
    failed_in_a_row: tuple[str, ...] = ()
    """The nodes that set off the failure brake."""
    last_node: str | None = None
    """Why the cluster cannot spare this node."""
    blocked: int = 0
    restarts_this_hour: int = 0
    """Restarts of workloads. They are counted apart, so that hung jobs cannot keep a dead GPU waiting."""
    failed_tests: tuple[str, ...] = ()
    """The nodes whose failures have stopped the periodic tests and those of new nodes."""

    @property
    def cordoned(self) -> int:
        """The nodes that count against maxCordoned."""
        return self.held - min(self.quarantined + self.blocked, self.allowed.quarantined)

    def refuse_cordon(self, urgency: Urgency) -> Wait | None:
        if self.cordoned + sum(self.cordon_queue[:urgency]) < self.allowed.cordoned:
            return None
        return Wait(
            reason=WaitReason.CORDON_BUDGET, message=f"queued: budget.maxCordoned allows {self.allowed.cordoned}"
        )

    def refuse_repair(
        self, urgency: Urgency, *, first: bool, control_plane: bool, restart: bool = False
    ) -> Wait | None:
        """The wait for a repair slot, or None if there is one. `first`: this repair has not had a slot before."""
        this_hour = self.restarts_this_hour if restart else self.begun_this_hour
        if first and self.failed_in_a_row:
            return Wait(reason=WaitReason.FAILURE_BRAKE, message=brake_message(self.failed_in_a_row), needs_person=True)
        if self.repairing + sum(self.repair_queue[:urgency]) >= self.allowed.repairing:
            message = f"queued: budget.maxRepairing allows {self.allowed.repairing} at once"
        elif first and this_hour >= self.allowed.per_hour:
            message = f"queued: budget.maxRepairsPerHour allows {self.allowed.per_hour}"
        elif control_plane and self.control_plane_busy:
            message = "queued: another control-plane node is being repaired"
        else:
            return None
        return Wait(reason=WaitReason.REPAIR_BUDGET, message=message)

    def refuse_planned(self, *, control_plane: bool) -> Wait | None:
        """The wait of planned work for a repair slot. It comes after every repair, and leaves them a slot if it can."""
        slots = self.allowed.repairing - (self.allowed.repairing > 1)
        if self.repairing + sum(self.repair_queue[: Urgency.PLANNED]) >= slots:
            message = f"queued: repairs go first, and budget.maxRepairing leaves {slots} at once for planned work"
            return Wait(reason=WaitReason.REPAIR_BUDGET, message=message)
        return self.refuse_repair(Urgency.PLANNED, first=False, control_plane=control_plane)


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


class Ledger:
    """Every node's claim, with running totals so that an answer costs the same in any fleet."""

    def __init__(self) -> None:
        self.claims: dict[str, BudgetClaim] = {}
        self._totals: Counter[tuple[str, str]] = Counter()
        self._begun: defaultdict[tuple[str, bool], dict[str, datetime]] = defaultdict(dict)
        """When each repair got its first slot, by policy and by whether it only restarts a workload."""

    @staticmethod
    def _entries(claim: BudgetClaim | None) -> list[tuple[str, str]]:
        if claim is None:
            return []
        counted = {
            (claim.policy, "held"): claim.held,
            (claim.policy, "quarantined"): claim.quarantined,
            (claim.policy, "blocked"): claim.blocked and not claim.quarantined,
            (claim.policy, "repairing"): claim.repairing,
            (claim.policy, "queued"): claim.wants_cordon or (claim.wants_repair and claim.urgency < Urgency.PLANNED),
            (claim.policy, f"cordon{claim.urgency}"): claim.wants_cordon,
            (claim.policy, f"repair{claim.urgency}"): claim.wants_repair,
            ("", "control-plane"): claim.repairing and claim.control_plane,
        }
        return [entry for entry, counts in counted.items() if counts]

    def enter(self, node: str, claim: BudgetClaim | None) -> bool:
        """Whether anything changed."""
        before, after = self._entries(self.claims.get(node)), self._entries(claim)
        self._totals.subtract(before)
        self._totals.update(after)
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
        return self._totals[policy, "queued"]

    def anyone_waits(self, policy: str) -> bool:
        """Whether a faulty node, or planned work, waits for budget."""
        return bool(self.queued(policy) or self._totals[policy, f"repair{Urgency.PLANNED}"])

    def budget_usage(
        self, policy: str, allowed: Allowance, now: datetime, *, without: str = "", repair: str = ""
    ) -> BudgetUsage:
        own = self._entries(self.claims.get(without))

        def total(what: str, owner: str = policy) -> int:
            return self._totals[owner, what] - ((owner, what) in own)

        return BudgetUsage(
            allowed,
            held=total("held"),
            quarantined=total("quarantined"),
            repairing=total("repairing"),
            blocked=total("blocked"),
            begun_this_hour=self._begun_this_hour(policy, False, now, repair),
            restarts_this_hour=self._begun_this_hour(policy, True, now, repair),
            cordon_queue=tuple(total(f"cordon{urgency}") for urgency in Urgency),
            repair_queue=tuple(total(f"repair{urgency}") for urgency in Urgency),
            control_plane_busy=total("control-plane", "") > 0,
        )
