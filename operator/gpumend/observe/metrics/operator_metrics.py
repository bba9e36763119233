"""The operator's metrics: gauges read from its picture of the fleet, and counters fed by its notices."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Protocol

from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from pydantic import ValidationError

from gpumend.api.base import Json, span
from gpumend.api.incident import GpuJobIncident
from gpumend.api.maintenance import GpuMaintenance
from gpumend.api.nodes import NodeFacts
from gpumend.api.pause import FleetPause
from gpumend.api.remediation import Outcome, RemediationStatus, WaitReason
from gpumend.api.verdict import PREEXISTING
from gpumend.api.vocabulary import Kind, Phase, Source, StepKind
from gpumend.api.whole_node import PoolShortfall
from gpumend.observe import stuck
from gpumend.observe.metrics import job_metrics, lemon_metrics, planned_metrics, series
from gpumend.plan import remediations
from gpumend.plan.budget import BudgetUsage, Ledger, Shortage
from gpumend.plan.node.output.events import FAULT_FOUND, TAKEN_OUT, Notice
from gpumend.plan.shared import MEMBERS_WAIT_FOR, SharedFaults
from gpumend.plan.snapshot import Policy

MOST_WORKLOADS = 100
_HEALTH = {"True": "healthy", "False": "unhealthy", "Unknown": "unknown"}
_OUT_BY_PLAN = {WaitReason.IN_MAINTENANCE.value: "maintenance", WaitReason.NEW_NODE.value: "new"}
"""By the reason of GpuHealthy. Such a node may be down, and that hides no fault from anyone."""
_ENDINGS = (Phase.SUCCEEDED, Phase.QUARANTINED, Phase.CANCELLED, Phase.OBSERVED)
_STEPS = [step for step in StepKind if step is not StepKind.QUARANTINE]
_OUTCOMES = [outcome for outcome in Outcome if outcome is not Outcome.RUNNING]
Key = tuple[str, ...]


class StoredRecord(Protocol):
    @property
    def version(self) -> int: ...
    @property
    def notable(self) -> bool: ...
    def body(self) -> Json: ...


class AcrossNodesView(Protocol):
    shared: SharedFaults

    def shortfalls(self, policy: Policy) -> list[PoolShortfall]: ...


class PlannedView(Protocol):
    maintenances: dict[str, GpuMaintenance]


class FleetView(Protocol):
    nodes: dict[str, NodeFacts]
    policies: dict[str, Policy]
    policy_of: dict[str, str]
    leases: dict[str, datetime]
    ledger: Ledger
    now: Callable[[], datetime]

    @property
    def pause(self) -> FleetPause: ...
    @property
    def records(self) -> Mapping[str, Mapping[str, StoredRecord]]: ...
    @property
    def across(self) -> AcrossNodesView: ...
    @property
    def history(self) -> lemon_metrics.HistoryView: ...
    @property
    def planned(self) -> PlannedView: ...
    def budget_usage(self, policy: Policy | None, now: datetime) -> BudgetUsage: ...


class Erring(Protocol):
    errors: int


class Running(Protocol):
    @property
    def acting(self) -> bool: ...
    @property
    def fleet(self) -> FleetView: ...
    @property
    def queue(self) -> Sized: ...
    @property
    def reconciler(self) -> Erring: ...


@dataclass(frozen=True, slots=True)
class _Open:
    labels: Key
    workloads: tuple[str, ...]
    cause: str | None = None
    """Why the node has planned work. None for a repair, and once the node is quarantined."""

    @classmethod
    def of(cls, body: Json) -> "_Open":
        raw = body.get("status") or {}
        try:
            status = RemediationStatus.model_validate({k: raw[k] for k in ("phase", "policy", "waiting") if k in raw})
        except ValidationError:
            status = RemediationStatus()
        wait = status.waiting
        reason = wait.reason if wait and wait.reason in set(WaitReason) else "None"
        person = "true" if wait and wait.needs_person else "false"
        quarantined = any(step.get("rung") == StepKind.QUARANTINE for step in raw.get("steps") or [])
        cause = None if quarantined else (body["spec"].get("planned") or {}).get("cause")
        return cls((status.policy or "", status.phase, reason, person), tuple(stuck.waiting_workloads(status)), cause)

    def labels_as_member(self) -> Key:
        """Its labels if its node is in a shared incident, which stands for its members' usual waits."""
        policy, phase, reason, _ = self.labels
        return (policy, phase, WaitReason.SHARED_INCIDENT, "false") if reason in MEMBERS_WAIT_FOR else self.labels


def _shared_incidents(fleet: FleetView, node: str) -> dict[str, str]:
    """The domain of each incident that a node is a member of, by the incident's id."""
    policy = fleet.policies.get(fleet.policy_of.get(node, ""))
    return fleet.across.shared.of_node(node, span(policy.spec.timers.shared_within)) if policy else {}


class FleetMetrics(Collector):
    """The gauges. Only the leader describes the fleet, so that a sum over replicas counts each node once."""

    def __init__(
        self,
        operator: Running,
        open_incidents: Callable[[], Iterable[GpuJobIncident]] = tuple,
        all_incidents: Callable[[], Iterable[GpuJobIncident]] = tuple,
    ) -> None:
        self._operator = operator
        self._open_incidents, self._all_incidents = open_incidents, all_incidents
        self._read: dict[tuple[str, int], _Open] = {}
        """By name and version, so that a scrape unpacks only what has changed."""

    def collect(self) -> Iterator[Metric]:
        operator, now = self._operator, self._operator.fleet.now()
        yield series.LEADER.family({(): operator.acting})
        yield series.QUEUE.family({(): len(operator.queue)})
        yield series.ERRORS.family({(): operator.reconciler.errors})
        if operator.acting:
            yield series.PAUSED.family({(): bool(operator.fleet.pause.reasons)})
            yield from _of_policies(operator.fleet, now)
            yield from _of_nodes(operator.fleet, now)
            incidents = list(self._open_incidents())
            yield from self._of_repairs(operator.fleet, job_metrics.stuck_nodes(incidents))
            yield from job_metrics.incident_gauges(incidents)
            yield from planned_metrics.maintenance_gauges(operator.fleet.planned.maintenances.values())
            yield from lemon_metrics.lemon_gauges(operator.fleet, self._all_incidents(), now)

    def _of_repairs(self, fleet: FleetView, stuck_in_jobs: Counter[str]) -> Iterator[Metric]:
        self._read = {
            (name, stored.version): self._read.get((name, stored.version)) or _Open.of(stored.body())
            for of_node in fleet.records.values()
            for name, stored in of_node.items()
            if stored.notable
        }
        repairs, planned = Counter[Key](), Counter[Key]()
        for node, of_node in fleet.records.items():
            for each in (self._read[name, stored.version] for name, stored in of_node.items() if stored.notable):
                if each.cause:
                    policy, _, reason, person = each.labels
                    planned[policy, each.cause, reason, person] += 1
                else:
                    repairs[each.labels_as_member() if _shared_incidents(fleet, node) else each.labels] += 1
        yield series.PLANNED.family(planned)
        yield series.OPEN.family(repairs)
        stuck_in_repairs = Counter(name for each in self._read.values() for name in each.workloads)
        # Of a workload that both know, the larger count is taken, so that no node is counted twice.
        widest = (stuck_in_repairs | stuck_in_jobs).most_common(MOST_WORKLOADS)
        yield series.STUCK.family({tuple(name.split("/", 1)): nodes for name, nodes in widest})


def _of_policies(fleet: FleetView, now: datetime) -> Iterator[Metric]:
    usages = {name: fleet.budget_usage(policy, now) for name, policy in fleet.policies.items()}
    stopped: dict[Key, float] = {}
    used: dict[Key, float] = {}
    limits: dict[Key, float] = {}
    for name, policy in fleet.policies.items():
        usage = usages[name]
        reasons = {"Invalid": policy.problem, "Suspended": policy.spec.suspend, "FailureBrake": usage.failed_in_a_row}
        stopped |= {(name, reason): bool(holds) for reason, holds in reasons.items()}
        used |= {(name, "cordoned"): float(usage.cordoned), (name, "repairing"): usage.repairing}
        limits |= {(name, "cordoned"): usage.allowed.cordoned, (name, "repairing"): usage.allowed.repairing}
    yield series.POLICY.family({(name, policy.spec.mode): 1 for name, policy in fleet.policies.items()})
    yield series.STOPPED.family(stopped)
    yield series.BUDGET_USED.family(used)
    yield series.BUDGET_LIMIT.family(limits)
    whole = [claim for claim in fleet.ledger.claims.values() if claim.held and claim.share == 1]
    held, quarantined = Counter(c.policy for c in whole), Counter(c.policy for c in whole if c.quarantined)
    yield series.HELD.family({(name,): held[name] for name in usages})
    yield series.QUARANTINED.family({(name,): quarantined[name] for name in usages})
    yield series.TESTS_STOPPED.family({(name,): bool(usage.failed_tests) for name, usage in usages.items()})
    yield series.QUEUED.family({(name,): fleet.ledger.queued(name) for name in usages})
    shortfalls: dict[Key, float] = {
        (name, each.resource): each.nodes
        for name, policy in fleet.policies.items()
        for each in fleet.across.shortfalls(policy)
    }
    yield series.SHORTFALL.family(shortfalls)


def _of_nodes(fleet: FleetView, now: datetime) -> Iterator[Metric]:
    health = Counter[Key](dict.fromkeys(product(fleet.policies, (*_HEALTH.values(), *_OUT_BY_PLAN.values())), 0))
    silent, in_service, unaccepted = (Counter[Key]({(name,): 0 for name in fleet.policies}) for _ in range(3))
    members, tainted = Counter[Key](), Counter[Key](dict.fromkeys(product(fleet.policies, ("true", "false")), 0))
    for name, policy in fleet.policy_of.items():
        node = fleet.nodes[name]
        verdict, reason, _ = node.condition or ("Unknown", "", "")
        incidents = _shared_incidents(fleet, name)
        members.update((*incident, "true" if node.cordoned else "false") for incident in incidents.items())
        # The verdict's reason is the kind of the node's worst fault, and an incident's id ends in its kind.
        only_shared = any(incident.endswith(f"/{reason}") for incident in incidents)
        gate = fleet.policies[policy].spec.new_nodes
        kept_out = node.cordoned or (gate is not None and node.has_taint(gate.taint))
        if card := node.held_gpu:
            tainted[policy, "true" if card.quarantined else "false"] += 1
            claim = fleet.ledger.claims.get(name)
            kept_out |= not (claim and claim.waits_for is Shortage.CORDON)
        health[policy, _OUT_BY_PLAN.get(reason) or _HEALTH.get(verdict, "unknown")] += 1
        in_service[policy,] += verdict == "False" and not (kept_out or only_shared)
        unaccepted[policy,] += reason == PREEXISTING
        silent[policy,] += fleet.leases.get(name, now) <= now and reason not in _OUT_BY_PLAN
    yield series.NODES.family(health)
    yield series.TAINTED.family(tainted)
    yield series.SILENT.family(silent)
    yield series.IN_SERVICE.family(in_service)
    yield series.UNACCEPTED.family(unaccepted)
    yield series.SHARED.family(members)


class RepairMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self._faults, self._ended, self._steps, self._evicted = (
            each.counter(registry) for each in (series.FAULTS, series.ENDED, series.STEPS, series.EVICTED)
        )
        self._to_cordon = series.TO_CORDON.histogram(registry, 0.1, 0.5, 1, 5, 30, 300, 3600)
        self._to_return = series.TO_RETURN.histogram(registry, 30, 60, 120, 300, 600, 1200, 1800, 3600, 14400, 86400)
        self._planned = planned_metrics.PlannedWorkCounter(registry)
        # increase() cannot see the first event of a series that did not exist before it.
        for kind in Kind:
            self._faults.labels(kind)
        for ending in _ENDINGS:
            self._ended.labels(ending)
        for labels in product(_STEPS, _OUTCOMES):
            self._steps.labels(*labels)

    def on_notice(self, notice: Notice) -> None:
        status = notice.record.status
        if work := notice.record.spec.planned:
            if notice.reason in _ENDINGS and not _ended_before(status):
                self._planned.count_ending(work, status)
            return
        real = [fault for fault in status.faults if fault.source != Source.DRILL]
        if status.faults and not real:
            return
        if notice.reason == FAULT_FOUND:
            if notice.fault and notice.fault in real:
                self._faults.labels(notice.fault.kind).inc()
        elif notice.reason in TAKEN_OUT and real and status.cordoned_at and not remediations.only_stuck(status):
            began = min(remediations.recorded_start(status, fault) for fault in real)
            self._to_cordon.observe(max(0, (status.cordoned_at - began).total_seconds()))
        elif notice.reason in _ENDINGS and not _ended_before(status):
            self._count_ending(status)

    def _count_ending(self, status: RemediationStatus) -> None:
        self._ended.labels(status.phase).inc()
        if status.phase is Phase.OBSERVED:
            return
        for step in (step for step in status.steps if step.rung in _STEPS and step.outcome in _OUTCOMES):
            self._steps.labels(step.rung, step.outcome).inc()
        self._evicted.inc(len(status.evicted_pods))
        if status.phase is Phase.SUCCEEDED and status.cordoned_at and status.finished_at:
            self._to_return.observe((status.finished_at - status.cordoned_at).total_seconds())


def _ended_before(status: RemediationStatus) -> bool:
    """Whether this ending is the repair's second: a quarantine ends it, and a release ends it again."""
    quarantined = any(step.rung is StepKind.QUARANTINE for step in status.steps)
    return quarantined and (status.phase is not Phase.QUARANTINED or status.handled_release is not None)
