"""Periodic load tests: which idle nodes are due, and what the fleet's results say is usual."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median

from gpumend.api.base import Json, span
from gpumend.api.load import LoadOutcome, LoadTestResult, Speeds
from gpumend.api.maintenance import DEFAULT_UNAVAILABLE, PlannedStep
from gpumend.api.policy import PolicySpec
from gpumend.api.vocabulary import GpuState, Mode
from gpumend.plan import queries
from gpumend.plan.maintenance import questions
from gpumend.plan.maintenance.batches import at_once
from gpumend.plan.maintenance.rollout import Turn, tests_at_once
from gpumend.plan.snapshot import NodeSnapshot

LONGEST_REST = timedelta(hours=1)
FEWEST_FOR_USUAL = 3
_NEVER = datetime.min.replace(tzinfo=UTC)


def rest(spec: PolicySpec) -> timedelta:
    """How long the record of a periodic test is kept, and so how soon the node can be taken again."""
    return min(span(spec.load_test.every), LONGEST_REST) if spec.load_test.every else LONGEST_REST


def _median_speeds(measured: Sequence[Speeds], fewest: int = 1) -> Speeds:
    known = {name: [v for each in measured if (v := getattr(each, name))] for name in Speeds.model_fields}
    return Speeds(**{name: median(values) for name, values in known.items() if len(values) >= fewest})


def _judged_at(result: LoadTestResult | None) -> datetime:
    if result is None:
        return _NEVER
    return (result.passed_at or _NEVER) if result.outcome == LoadOutcome.INCONCLUSIVE else result.time


@dataclass(frozen=True, slots=True)
class NodeUse:
    """What planned work needs of a GpuHealth. It is small, because it is kept for every node."""

    pods: int | None = None
    """A hash of the pods on its GPUs. None if it has none."""
    hardware: str = ""
    """The number and the model of its GPUs."""
    tested_at: datetime = _NEVER
    """When the GPU that has gone longest without a verdict last had one."""
    speeds: tuple[tuple[str, Speeds], ...] = ()
    """The median of the GPUs that passed, by model."""

    @property
    def busy(self) -> bool:
        return self.pods is not None

    @classmethod
    def of(cls, status: Json) -> "NodeUse":
        """Reads a GpuHealth's status as the API server stores it."""
        gpus = [gpu for gpu in status.get("gpus") or [] if gpu.get("state") != GpuState.MISSING]
        results = [LoadTestResult.model_validate(gpu["loadTest"]) if "loadTest" in gpu else None for gpu in gpus]
        passed: defaultdict[str, list[Speeds]] = defaultdict(list)
        for gpu, result in zip(gpus, results, strict=True):
            if result and result.speeds and result.outcome == LoadOutcome.PASSED and gpu.get("model"):
                passed[gpu["model"]].append(result.speeds)
        return cls(
            pods=hash(pods) if (pods := frozenset(path for gpu in gpus for path in gpu.get("pods") or ())) else None,
            hardware=sys.intern(f"{len(gpus)} {max((gpu.get('model', '') for gpu in gpus), default='')}"),
            tested_at=min(map(_judged_at, results), default=_NEVER),
            speeds=tuple((model, _median_speeds(each)) for model, each in passed.items()),
        )


def usual_speeds(uses: Iterable[NodeUse]) -> dict[str, Speeds]:
    """The median over the nodes, for each GPU model that enough nodes have measured."""
    by_model: defaultdict[str, list[Speeds]] = defaultdict(list)
    for model, speeds in (entry for use in uses for entry in use.speeds):
        by_model[model].append(speeds)
    enough = {model: each for model, each in by_model.items() if len(each) >= FEWEST_FOR_USUAL}
    return {model: _median_speeds(each, FEWEST_FOR_USUAL) for model, each in enough.items()}


def is_free(snapshot: NodeSnapshot) -> bool:
    """Whether a node is healthy and in service, can be tested, and is wanted by no waiting pod."""
    if snapshot.node is None or not snapshot.node.schedulable or questions.obstacle(snapshot, PlannedStep.TEST):
        return False
    if questions.cannot_test(snapshot) or questions.arrived_pod(snapshot, snapshot.now):
        return False
    return queries.health(snapshot).status == "True"


def due_for_test(
    spec: PolicySpec,
    pool: Mapping[str, NodeUse],
    turns: Sequence[Turn],
    *,
    held: int,
    is_free: Callable[[str], bool],
    now: datetime,
) -> list[str]:
    """The nodes to test now, the longest untested first.

    `turns` are the pool's periodic tests that are still on record, and `held` its nodes under any planned work.
    """
    if spec.load_test.every is None or spec.mode is Mode.OBSERVE:
        return []
    running = sum(turn.open for turn in turns)
    spare = min(
        at_once(DEFAULT_UNAVAILABLE, len(pool)) - held,
        tests_at_once(turns, spec.budget.max_failures_in_a_row) - running,
    )
    resting = {turn.node for turn in turns if turn.finished_at is None or turn.finished_at + rest(spec) > now}
    last_due = now - span(spec.load_test.every)
    due = [(use.tested_at, name) for name, use in pool.items() if use.tested_at <= last_due and not use.busy]
    chosen: list[str] = []
    for _, name in sorted(due) if spare > 0 else ():
        if len(chosen) < spare and name not in resting and is_free(name):
            chosen.append(name)
    return chosen
