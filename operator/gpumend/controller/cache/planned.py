"""The part of the operator's picture that planned work needs: GpuMaintenances, their records, and who is idle."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gpumend.api.base import Json
from gpumend.api.load import Speeds
from gpumend.api.maintenance import GpuMaintenance, PlannedWork
from gpumend.api.pods import WaitingPod
from gpumend.api.remediation import read_remediation
from gpumend.plan import convictions
from gpumend.plan.budget import failed_together
from gpumend.plan.convictions import NetworkVerdict
from gpumend.plan.maintenance import schedule
from gpumend.plan.maintenance.rollout import Turn
from gpumend.plan.maintenance.schedule import NodeUse


class _NetworkTest(NamedTuple):
    needed: set[str]
    verdicts: dict[str, NetworkVerdict]


_NO_TEST = _NetworkTest(set(), {})


@dataclass(frozen=True, slots=True)
class PlannedRecord:
    work: PlannedWork
    policy: str | None
    turn: Turn


class PlannedIndex:
    def __init__(self) -> None:
        self.maintenances: dict[str, GpuMaintenance] = {}
        self.records: dict[str, PlannedRecord] = {}
        self.uses: dict[str, NodeUse] = {}
        self.waiting_pods: list[WaitingPod] = []
        self.due_to_evict: dict[str, set[str]] = {}
        """By a GpuMaintenance's UID, the nodes whose batch may have the repair slots."""
        self._network_tests: dict[str, _NetworkTest] = {}
        self.changes = 0
        """Grows with each change of a GpuMaintenance or of one of these records."""
        self._failed_tests: dict[str, tuple[str | None, datetime, str]] = {}
        self._usual_speeds: dict[str, Speeds] | None = {}

    def put_maintenance(self, name: str, body: Json | None) -> set[str]:
        """Returns the nodes that must be looked at again."""
        earlier, test = self.maintenances.pop(name, None), self._network_tests.pop(name, _NO_TEST)
        self.changes += 1
        if body:
            self.keep(GpuMaintenance.model_validate(body))
        new, now = self.maintenances.get(name), self._network_tests.get(name, _NO_TEST)
        moved = (test.needed ^ now.needed) | {node for node, _ in test.verdicts.items() ^ now.verdicts.items()}
        if earlier and new and _bearing(earlier) == _bearing(new):
            return moved
        ours = (each.turn for each in self.records.values() if each.work.maintenance == name)
        return moved | {turn.node for turn in ours if turn.open}

    def keep(self, maintenance: GpuMaintenance) -> None:
        self.maintenances[maintenance.name] = maintenance
        if test := maintenance.status.network_test:
            self._network_tests[maintenance.name] = _NetworkTest(test.needed, convictions.verdicts(test))

    def network_verdict(self, node: str) -> NetworkVerdict | None:
        found = (test.verdicts[node] for test in self._network_tests.values() if node in test.verdicts)
        return max(found, key=lambda verdict: verdict.time, default=None)

    def is_needed_by_test(self, node: str, work: PlannedWork | None) -> bool:
        return work is not None and node in self._network_tests.get(work.maintenance or "", _NO_TEST).needed

    def may_evict_jobs(self, node: str, work: PlannedWork | None) -> bool:
        return work is None or work.batch is None or node in self.due_to_evict.get(work.maintenance_uid or "", ())

    def put_record(self, name: str, body: Json | None) -> None:
        self.changes += self.records.pop(name, None) is not None
        self._failed_tests.pop(name, None)
        if not (body and "planned" in body["spec"]):
            return
        record = read_remediation(body)
        if work := record.spec.planned:
            self.changes += 1
            self.records[name] = PlannedRecord(work, record.status.policy, Turn.of(record))
            if record.status.failed_at and work.cause != "Maintenance":
                self._failed_tests[name] = (record.status.policy, record.status.failed_at, record.spec.node_name)

    def put_health(self, name: str, body: Json | None) -> None:
        earlier = self.uses.pop(name, NodeUse())
        use = NodeUse.of(body.get("status") or {}) if body else NodeUse()
        if body:
            self.uses[name] = use
        if use.speeds != earlier.speeds:
            self._usual_speeds = None

    def open_turns(self, cause: str) -> Iterator[Turn]:
        return (each.turn for each in self.records.values() if each.work.cause == cause and each.turn.open)

    def usual_speeds(self) -> dict[str, Speeds]:
        if self._usual_speeds is None:
            self._usual_speeds = schedule.usual_speeds(self.uses.values())
        return self._usual_speeds

    def failed_tests(self, policy: str, limit: int, since: datetime) -> tuple[str, ...]:
        """The nodes whose failures have stopped a policy's periodic tests and those of its new nodes."""
        ours = ((at, node) for owner, at, node in self._failed_tests.values() if owner == policy and at > since)
        return failed_together(ours, limit)


def _bearing(maintenance: GpuMaintenance) -> object:
    """What of a GpuMaintenance bears on the nodes that it holds."""
    return maintenance.metadata.uid, maintenance.spec, maintenance.status.phase
