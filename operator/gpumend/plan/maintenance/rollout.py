"""One GpuMaintenance: which nodes get their turn next, and what its status says."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Literal

from gpumend.api.base import Condition, span, stamped
from gpumend.api.maintenance import (
    GpuMaintenance,
    MaintenancePhase,
    MaintenanceSpec,
    MaintenanceStatus,
    NodeProgress,
    PlannedEnd,
    PlannedStep,
)
from gpumend.api.network_test import NetworkTestStatus
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation, WaitReason
from gpumend.api.versions import VersionChange
from gpumend.api.vocabulary import Phase
from gpumend.plan import remediations
from gpumend.plan.budget import failed_in_a_row
from gpumend.plan.maintenance import batches, pairing
from gpumend.plan.maintenance.batches import Candidate, Nodes, Room
from gpumend.plan.maintenance.pair_results import Results
from gpumend.plan.maintenance.questions import Obstacle
from gpumend.plan.maintenance.version_tally import with_changes
from gpumend.plan.waits import LONGEST_WAIT, needs_person

MOST_BLOCKED = 20
_DIGEST_LENGTH = 8
_SUCCEEDED: dict[MaintenancePhase, Literal["True", "False", "Unknown"]] = {
    MaintenancePhase.SUCCEEDED: "True",
    MaintenancePhase.FAILED: "False",
}
_FINAL = (PlannedEnd.COMPLETED, PlannedEnd.SKIPPED, PlannedEnd.RELEASED, "NodeGone", "Unreadable")
"""After any other end, but for a failure, the node gets another turn."""
_ON_ITS_WAY = (
    WaitReason.JOBS_FINISHING,
    WaitReason.REPAIR_BUDGET,
    WaitReason.PODS_LEAVING,
    WaitReason.STEP_RUNNING,
    WaitReason.MONITORS_STOPPING,
)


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
    batch: str | None = None
    has_evicted: bool = False
    needs_slot: bool = False
    """It has a repair slot, or is on its way to one."""
    ready: bool = False
    """It is held for a network test, and has no workload."""
    versions: VersionChange | None = None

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
            batch=record.spec.planned.batch if record.spec.planned else None,
            has_evicted=bool(status.evicted_pods or status.steps),
            needs_slot=wait is None or wait.reason in _ON_ITS_WAY or bool(status.steps and status.checks),
            ready=not ended and wait is not None and wait.reason == WaitReason.NETWORK_TEST,
            versions=status.versions,
        )


@dataclass(frozen=True)
class Rollout:
    start: Mapping[str, str | None]
    """The nodes whose turn has come, each with its batch."""
    status: MaintenanceStatus


@dataclass(frozen=True)
class Limits:
    pool_sizes: Mapping[str, int]
    failures: int
    """The lowest `budget.maxFailuresInARow` of the work's policies."""
    resumed_at: datetime | None = None


@dataclass(frozen=True)
class _Choice:
    status: MaintenanceStatus
    start: Mapping[str, str | None]
    blocked: Mapping[str, Obstacle]
    stop: str | None
    """Why the work itself is suspect."""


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


def without_turn(status: MaintenanceStatus, nodes: Iterable[str]) -> set[str]:
    """Those of these nodes that the work has not taken."""
    return set(nodes) - _had_turn(status)


def awaits_turn(maintenance: GpuMaintenance, node: NodeFacts) -> bool:
    """Whether the work has yet to take this node."""
    status = maintenance.status
    return not status.phase.finished and covers(maintenance, node) and node.name not in _had_turn(status)


def takes_jobs_together(spec: MaintenanceSpec) -> bool:
    """Whether the work can evict jobs, and is free to choose which nodes go together."""
    return spec.deadline is not None and spec.step is not PlannedStep.NETWORK_TEST


def room_of(spec: MaintenanceSpec, pool_sizes: Mapping[str, int], most: int | None = None) -> Room:
    """The work's room, with nothing taken."""
    return Room(spec.max_unavailable, pool_sizes, least=2 if spec.step is PlannedStep.NETWORK_TEST else 1, most=most)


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
    ended = sorted((done | failed.keys()) - settled)
    versions = with_changes(stored.versions, {node: turns[node].versions for node in ended})
    return stored.replace(
        versions=versions,
        done=sorted(done),
        failed=_entries(failed),
        skipped=_entries(skipped),
        active=_entries(active),
    )


def _stopped_by(turns: Iterable[Turn], limit: int, resumed_at: datetime | None) -> tuple[str, ...]:
    ends = ((turn.failed_at or turn.finished_at, turn) for turn in turns if turn.failed_at or turn.completed)
    counted = ((at, turn.node, turn.completed) for at, turn in ends if at and (resumed_at is None or at > resumed_at))
    return failed_in_a_row(counted, limit)


def _take_turns(
    maintenance: GpuMaintenance, status: MaintenanceStatus, nodes: Nodes, turns: Sequence[Turn], limits: Limits
) -> _Choice:
    """For a step that each node gets once."""
    spec, had_turn = maintenance.spec, _had_turn(status)
    failures = _stopped_by(turns, limits.failures, limits.resumed_at)
    most = tests_at_once(turns, limits.failures) if spec.step is PlannedStep.TEST else None
    # A record that is made while the stored phase is Stopped would be called off at once.
    stopped = failures or status.phase is MaintenancePhase.STOPPED
    room = _room(room_of(spec, limits.pool_sizes, most), nodes, turns)
    waiting = [] if stopped else [node for node in nodes.covered if node.name not in had_turn]
    # A batch that was begun and has evicted nothing yet is completed first, as after a restart of the operator.
    open_turns = [turn for turn in turns if turn.open]
    begun = {turn.batch for turn in open_turns} - {turn.batch for turn in open_turns if turn.has_evicted}
    late = {node.name: job for node in waiting for job in node.jobs if job in begun}
    joining, blocked = batches.choose(
        [replace(node, jobs=()) for node in waiting if node.name in late], room, nodes.obstacle
    )
    chosen, more = batches.choose([node for node in waiting if node.name not in late], room, nodes.obstacle)
    start: dict[str, str | None] = {node.name: late[node.name] for (node,) in joining}
    for batch in chosen:
        name = next(iter(batch[0].jobs), batch[0].name) if spec.deadline and batch[0].busy else None
        start |= dict.fromkeys((node.name for node in batch), name)
    stop = f"{', '.join(failures)} failed in a row, so the work is suspect" if failures else None
    return _Choice(status, start, blocked | more, stop)


def _room(room: Room, nodes: Nodes, turns: Iterable[Turn]) -> Room:
    """The room with the open turns taken."""
    by_name = {node.name: node for node in nodes.covered}
    for turn in (turn for turn in turns if turn.open):
        room.take([by_name.get(turn.node) or Candidate(turn.node, turn.pool)], stuck=turn.needs_person)
    return room


def _test_pairs(
    maintenance: GpuMaintenance,
    status: MaintenanceStatus,
    nodes: Nodes,
    turns: Sequence[Turn],
    limits: Limits,
    now: datetime,
) -> _Choice:
    """For a network test. A node has a turn for as long as its runs follow each other, and may have several."""
    room = partial(room_of, maintenance.spec, limits.pool_sizes)
    skipped, held = {entry.node: entry.message for entry in status.skipped}, {entry.node for entry in status.active}
    # A node that has passed is not skipped. But if a person has taken it back, it is nobody's partner either.
    out = {turn.node: turn.message for turn in turns if turn.reason in _FINAL} | skipped
    free = replace(nodes, cannot_run=out, obstacle=cache(lambda name: None if name in held else nodes.obstacle(name)))
    stored = status.network_test or NetworkTestStatus()
    move = pairing.advance(stored, free, room(), failure_limit=limits.failures, resumed_at=limits.resumed_at, now=now)
    skipped = {name: why for name, why in (move.no_verdict | skipped).items() if name not in move.passed}
    failed = {each.node: each.message for each in move.test.convicted}
    status = status.replace(
        network_test=move.test,
        done=sorted(move.passed - failed.keys()),
        failed=_entries(failed),
        skipped=_entries(skipped),
    )
    by_name, wanted = {node.name: node for node in nodes.covered}, []
    for pair in (pair for pair in move.test.pairs if pair.is_open and status.phase is not MaintenancePhase.STOPPED):
        # An idle node stays in service until its partner's jobs have ended.
        missing = [by_name[name] for name in pair.nodes if name not in nodes.ready]
        wanted += [node for node in [each for each in missing if each.busy] or missing if node.name not in held]
    chosen, _ = batches.choose([replace(node, jobs=()) for node in wanted], _room(room(), nodes, turns), free.obstacle)
    stop = "no pair has passed, so the test's Job is suspect" if move.stopped else None
    return _Choice(status, {node.name: None for batch in chosen for node in batch}, move.blocked, stop)


def due_to_evict(turns: Iterable[Turn], slots: Mapping[str, int]) -> set[str]:
    """The nodes of the earliest batches that the repair slots of their pool have room for.

    If later ones took slots as they came free, each job would lose its nodes one after the other.
    """
    sizes, due = defaultdict(list), set[str]()
    for turn in sorted((turn for turn in turns if turn.batch and turn.open), key=lambda turn: (turn.began, turn.batch)):
        sizes[turn.batch].append(turn)
    used = Counter[str]()
    for batch in sizes.values():
        pool, needed = batch[0].pool, sum(turn.needs_slot for turn in batch)
        if not used[pool] or used[pool] + needed <= slots.get(pool, 0):
            due.update(turn.node for turn in batch)
        used[pool] += needed
    return due


def _tally(status: MaintenanceStatus) -> str:
    counts = {
        "done": len(status.done),
        "failed": len(status.failed),
        "skipped": len(status.skipped),
        "held": len(status.active),
        "waiting": status.waiting,
    }
    tally = ", ".join(f"{count} {word}" for word, count in counts.items() if count) or "it covers no node"
    blamed = status.network_test.blamed if status.network_test else []
    return "; ".join((tally, *(each.message for each in blamed[:MOST_BLOCKED])))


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
    unexplained = status.network_test and Results.of(status.network_test.pairs).failing
    return MaintenancePhase.FAILED if status.failed or unexplained or not status.done else MaintenancePhase.SUCCEEDED


def _with_progress(
    maintenance: GpuMaintenance, choice: _Choice, covered: Iterable[str], now: datetime
) -> MaintenanceStatus:
    status = choice.status
    finished = {*status.done, *(entry.node for entry in (*status.failed, *status.skipped))}
    waiting = without_turn(status, covered)
    total = len(_had_turn(status)) + len(waiting)
    status = status.replace(
        observed_generation=maintenance.metadata.generation,
        total=total,
        waiting=len(waiting),
        progress=f"{len(finished)}/{total}",
        blocked=_entries({node: found.message for node, found in choice.blocked.items()})[:MOST_BLOCKED],
    )
    phase = _phase(status, stopped=bool(choice.stop))
    return status.replace(phase=phase, finished_at=now if phase.finished else None)


def roll(maintenance: GpuMaintenance, nodes: Nodes, turns: Sequence[Turn], limits: Limits, now: datetime) -> Rollout:
    """The next move of a GpuMaintenance. `turns` are its records."""
    spec, stored, covered = maintenance.spec, maintenance.status, {node.name for node in nodes.covered}
    tests_network = spec.step is PlannedStep.NETWORK_TEST
    if tests_network:  # Its pairs say how a node did, and a turn that has ended settles nothing.
        turns = [replace(turn, completed=False, reason=None) if turn.completed else turn for turn in turns]
    latest = _latest(turns)
    status = _with_outcomes(stored, latest)
    unknown = dict.fromkeys(set(spec.nodes or ()) - covered, "there is no such node")
    had_turn = _had_turn(status)
    cannot = {name: why for name, why in (unknown | dict(nodes.cannot_run)).items() if name not in had_turn}
    status = status.replace(skipped=[*status.skipped, *_entries(cannot)])
    if awaits_selection(maintenance):
        status = status.replace(selected_nodes=selection_of(covered))

    if tests_network:
        choice = _test_pairs(maintenance, status, nodes, turns, limits, now)
    else:
        choice = _take_turns(maintenance, status, nodes, turns, limits)
    status, stop = _with_progress(maintenance, choice, covered, now), None
    if status.phase is MaintenancePhase.STOPPED:
        stop = f"{choice.stop}; find out, then `kubectl gpumend resume`"
    idle = not (status.active or choice.start)
    call = _call_for_person(latest.values(), choice.blocked, idle=idle)
    moves = (maintenance.metadata.creation_timestamp, *(turn.finished_at for turn in turns))
    if status.waiting and idle and not call and now - max(filter(None, moves), default=now) >= span(LONGEST_WAIT):
        call = f"no node has had its turn for {LONGEST_WAIT}; see status.blocked and spec.maxUnavailable"
    conditions = stamped(stored.conditions, _conditions(status, stop, call), now, maintenance.metadata.generation)
    return Rollout(choice.start, status.replace(conditions=conditions))
