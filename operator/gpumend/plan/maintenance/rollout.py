"""One GpuMaintenance: which nodes get their turn next, and what its status says."""

import base64
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Literal

from gpumend.api.base import Condition, span, stamped
from gpumend.api.maintenance import (
    GpuMaintenance,
    MaintenancePhase,
    MaintenanceStatus,
    NodeProgress,
    PlannedEnd,
    PlannedStep,
)
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.plan import remediations
from gpumend.plan.budget import failed_in_a_row
from gpumend.plan.maintenance.questions import Obstacle
from gpumend.plan.waits import LONGEST_WAIT, needs_person

MOST_BLOCKED = 20
_DIGEST_LENGTH = 8
_SUCCEEDED: dict[MaintenancePhase, Literal["True", "False", "Unknown"]] = {
    MaintenancePhase.SUCCEEDED: "True",
    MaintenancePhase.FAILED: "False",
}
_FINAL = (PlannedEnd.COMPLETED, PlannedEnd.SKIPPED, PlannedEnd.RELEASED, "NodeGone", "Unreadable")
"""After any other end, but for a failure, the node gets another turn."""


@dataclass(frozen=True, slots=True)
class Turn:
    """What the choice of nodes needs of one GpuRemediation for planned work."""

    node: str
    began: datetime
    open: bool
    completed: bool = False
    reason: str | None = None
    message: str = ""
    needs_person: bool = False
    failed_at: datetime | None = None
    finished_at: datetime | None = None
    pool: str = ""
    """The name of the policy under which the node was taken. Empty until the record has a status."""

    @classmethod
    def of(cls, record: GpuRemediation) -> "Turn":
        status, wait = record.status, record.status.waiting
        ended = status.phase.closed or status.phase is Phase.QUARANTINED
        assert record.metadata.creation_timestamp
        return cls(
            node=record.spec.node_name,
            began=record.metadata.creation_timestamp,
            open=not (ended or status.failed_at),
            completed=remediations.completed(status),
            reason=status.reason,
            message=((status.message if ended else wait and wait.message) or status.phase)[:300],
            needs_person=bool(wait and wait.needs_person),
            failed_at=status.failed_at,
            finished_at=status.finished_at,
            pool=status.policy or "",
        )


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    pool: str
    """The name of its policy. Empty if it has none."""
    busy: bool = False
    """Its agent sees a pod on one of its GPUs."""


@dataclass(frozen=True)
class Rollout:
    start: tuple[str, ...]
    """The nodes whose turn has come."""
    status: MaintenanceStatus


def _digest(node: str) -> str:
    """48 bits, so a node is mistaken for one of 5,000 others about once in 50 billion times."""
    return base64.urlsafe_b64encode(hashlib.sha256(node.encode()).digest()).decode()[:_DIGEST_LENGTH]


def selection_of(nodes: Iterable[str]) -> str:
    """The value of `selectedNodes` for these nodes. It takes 8 bytes for each, where a cloud's node name takes 40."""
    return "".join(sorted(map(_digest, nodes)))


@lru_cache(8)
def _digests(selection: str) -> frozenset[str]:
    return frozenset(selection[start : start + _DIGEST_LENGTH] for start in range(0, len(selection), _DIGEST_LENGTH))


def is_selected(node: str, selection: str) -> bool:
    """Whether a value of `selectedNodes` includes this node."""
    return _digest(node) in _digests(selection)


def _selection(maintenance: GpuMaintenance) -> str | None:
    asked = maintenance.spec.selected_nodes
    return maintenance.status.selected_nodes if asked is None else asked


def awaits_selection(maintenance: GpuMaintenance) -> bool:
    """Whether the work has a selector, and the nodes that this matches have not been stored yet."""
    return maintenance.spec.node_selector is not None and _selection(maintenance) is None


def covers(maintenance: GpuMaintenance, node: NodeFacts) -> bool:
    """Whether a GPU node is one of those that the work is for."""
    spec, asked_at, selection = maintenance.spec, maintenance.metadata.creation_timestamp, _selection(maintenance)
    if spec.node_selector is None:
        return node.name in (spec.nodes or ())
    if (node.created and asked_at and node.created > asked_at) or not spec.node_selector.matches(node.labels):
        return False
    return selection is None or is_selected(node.name, selection)


def _had_turn(status: MaintenanceStatus) -> set[str]:
    return {*status.done, *(entry.node for entry in (*status.failed, *status.skipped, *status.active))}


def awaits_turn(maintenance: GpuMaintenance, node: NodeFacts) -> bool:
    """Whether the work has yet to take this node."""
    status = maintenance.status
    return not status.phase.finished and covers(maintenance, node) and node.name not in _had_turn(status)


def at_once(share: int | str, pool_size: int) -> int:
    """How many nodes of a pool may be held together."""
    return share if isinstance(share, int) else math.ceil(int(share.removesuffix("%")) * pool_size / 100)


def in_order(candidates: Iterable[Candidate]) -> list[Candidate]:
    """Idle nodes first."""
    return sorted(candidates, key=lambda candidate: (candidate.busy, candidate.name))


def tests_at_once(turns: Iterable[Turn], failure_limit: int) -> int:
    """How many tests may run together. It grows with each pass, so that a broken test meets few nodes."""
    return failure_limit + sum(turn.completed for turn in turns)


def _latest(turns: Iterable[Turn]) -> dict[str, Turn]:
    """Each node's turn that counts: one that settled the matter, or else one that is open."""
    ranked = sorted(turns, key=lambda turn: (bool(turn.failed_at) or turn.reason in _FINAL, turn.open, turn.began))
    return {turn.node: turn for turn in ranked}


def _entries(messages: Mapping[str, str]) -> list[NodeProgress]:
    return [NodeProgress(node=node, message=message) for node, message in sorted(messages.items())]


def _with_outcomes(stored: MaintenanceStatus, turns: Mapping[str, Turn]) -> MaintenanceStatus:
    """The stored outcomes and the new ones. They are kept in the status, since records expire."""
    done = set(stored.done)
    failed = {entry.node: entry.message for entry in stored.failed}
    skipped = {entry.node: entry.message for entry in stored.skipped}
    settled = done | failed.keys() | skipped.keys()
    active = {}
    for node, turn in turns.items():
        if turn.open:
            active[node] = turn.message
        elif node in settled:
            continue
        elif turn.failed_at:
            failed[node] = turn.message
        elif turn.completed:
            done.add(node)
        elif turn.reason in _FINAL:
            skipped[node] = turn.message
    # Its step may have run, and must not run twice.
    lost = {entry.node for entry in stored.active} - turns.keys() - settled
    skipped |= dict.fromkeys(lost, "its GpuRemediation was deleted")
    return stored.replace(
        done=sorted(done), failed=_entries(failed), skipped=_entries(skipped), active=_entries(active)
    )


def _stopped_by(turns: Iterable[Turn], limit: int, resumed_at: datetime | None) -> tuple[str, ...]:
    ends = ((turn.failed_at or turn.finished_at, turn) for turn in turns if turn.failed_at or turn.completed)
    counted = ((at, turn.node, turn.completed) for at, turn in ends if at and (resumed_at is None or at > resumed_at))
    return failed_in_a_row(counted, limit)


def _choose(
    waiting: Sequence[Candidate],
    held: Sequence[Candidate],
    share: int | str,
    pool_sizes: Mapping[str, int],
    most: int,
    obstacle: Callable[[str], Obstacle | None],
) -> tuple[list[str], dict[str, Obstacle]]:
    """The nodes to start, and those that were passed over. A count holds for all pools together, a share for each.

    A held node whose pool is not known counts against every pool.
    """

    def pool(candidate: Candidate) -> str:
        return "" if isinstance(share, int) else candidate.pool

    taken, start, blocked = Counter(map(pool, held)), [], {}
    for candidate in in_order(waiting):
        if taken.total() >= most:
            break
        unavailable = sum(taken[each] for each in {pool(candidate), ""})
        if candidate.pool and unavailable >= at_once(share, pool_sizes.get(candidate.pool, 0)):
            continue
        if found := obstacle(candidate.name):
            blocked[candidate.name] = found
        else:
            start.append(candidate.name)
            taken[pool(candidate)] += 1
    return start, blocked


def _tally(status: MaintenanceStatus) -> str:
    counts = {
        "done": len(status.done),
        "failed": len(status.failed),
        "skipped": len(status.skipped),
        "held": len(status.active),
        "waiting": status.waiting,
    }
    return ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "it covers no node"


def _conditions(status: MaintenanceStatus, stop: str | None, call: str | None) -> list[Condition]:
    holds = _SUCCEEDED.get(status.phase, "Unknown")
    succeeded = Condition(type="Succeeded", status=holds, reason=status.phase, message=stop or _tally(status))
    return [succeeded, needs_person(status.phase if stop else call and "Blocked", stop or call or "")]


def _call_for_person(turns: Iterable[Turn], blocked: Mapping[str, Obstacle], *, idle: bool) -> str | None:
    """What a person has to see to. A node that cannot be taken counts only once nothing else is left to do."""
    calls = [f"{turn.node}: {turn.message}" for turn in turns if turn.open and turn.needs_person]
    calls += [f"{node}: {found.message}" for node, found in blocked.items() if found.needs_person and idle]
    return min(calls, default=None)


def _phase(status: MaintenanceStatus, *, stopped: bool) -> MaintenancePhase:
    if status.active or status.waiting:
        return MaintenancePhase.STOPPED if stopped else MaintenancePhase.RUNNING
    return MaintenancePhase.FAILED if status.failed or not status.done else MaintenancePhase.SUCCEEDED


def roll(
    maintenance: GpuMaintenance,
    candidates: Sequence[Candidate],
    turns: Sequence[Turn],
    *,
    pool_sizes: Mapping[str, int],
    obstacle: Callable[[str], Obstacle | None],
    failure_limit: int,
    resumed_at: datetime | None,
    now: datetime,
) -> Rollout:
    """The next move of a GpuMaintenance. `candidates` are the nodes that it covers, and `turns` its records."""
    spec, stored = maintenance.spec, maintenance.status
    latest, by_name = _latest(turns), {candidate.name: candidate for candidate in candidates}
    status = _with_outcomes(stored, latest)
    had_turn = _had_turn(status)
    unknown = dict.fromkeys(set(spec.nodes or ()) - by_name.keys() - had_turn, "there is no such node")
    status = status.replace(skipped=[*status.skipped, *_entries(unknown)])
    waiting = [candidate for candidate in candidates if candidate.name not in had_turn]
    held = [by_name.get(entry.node, Candidate(entry.node, latest[entry.node].pool)) for entry in status.active]
    if awaits_selection(maintenance):
        status = status.replace(selected_nodes=selection_of(by_name))

    failures = _stopped_by(turns, failure_limit, resumed_at)
    most = tests_at_once(turns, failure_limit) if spec.step is PlannedStep.TEST else len(candidates) + len(held)
    # A record that is made while the stored phase is Stopped would be called off at once.
    if failures or stored.phase is MaintenancePhase.STOPPED:
        most = 0
    start, blocked = _choose(waiting, held, spec.max_unavailable, pool_sizes, most, obstacle)

    finished = len(status.done) + len(status.failed) + len(status.skipped)
    total = finished + len(held) + len(waiting)
    status = status.replace(
        observed_generation=maintenance.metadata.generation,
        total=total,
        waiting=len(waiting),
        progress=f"{finished}/{total}",
        blocked=_entries({node: found.message for node, found in blocked.items()})[:MOST_BLOCKED],
    )
    phase = _phase(status, stopped=bool(failures))
    status = status.replace(phase=phase, finished_at=now if phase.finished else None)
    stop = None
    if phase is MaintenancePhase.STOPPED:
        stop = f"{', '.join(failures)} failed in a row, so the work is suspect; find out, then `kubectl gpumend resume`"
    call = _call_for_person(latest.values(), blocked, idle=not (held or start))
    moves = (maintenance.metadata.creation_timestamp, *(turn.finished_at for turn in turns))
    if waiting and not (call or held or start) and now - max(filter(None, moves), default=now) >= span(LONGEST_WAIT):
        call = f"no node has had its turn for {LONGEST_WAIT}; see status.blocked and spec.maxUnavailable"
    conditions = stamped(stored.conditions, _conditions(status, stop, call), now, maintenance.metadata.generation)
    return Rollout(tuple(start), status.replace(conditions=conditions))
