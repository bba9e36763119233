"""The part of the operator's picture that planned work needs: GpuMaintenances, their records, and who is idle."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.load import Speeds
from gpumend.api.maintenance import GpuMaintenance, PlannedWork
from gpumend.api.pods import WaitingPod
from gpumend.api.remediation import read_remediation
from gpumend.plan.budget import failed_together
from gpumend.plan.maintenance import schedule
from gpumend.plan.maintenance.rollout import Turn
from gpumend.plan.maintenance.schedule import NodeUse

_IDLE, _BUSY = NodeUse(), NodeUse(busy=True)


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
        self.changes = 0
        """Grows with each change of a GpuMaintenance or of one of these records."""
        self._failed_tests: dict[str, tuple[str | None, datetime, str]] = {}
        self._usual_speeds: dict[str, Speeds] | None = {}

    def put_maintenance(self, name: str, body: Json | None) -> set[str]:
        """Returns the nodes that must be looked at again."""
        earlier = self.maintenances.pop(name, None)
        self.changes += 1
        if body:
            new = self.maintenances[name] = GpuMaintenance.model_validate(body)
            if earlier and _bearing(earlier) == _bearing(new):
                return set()
        return {each.turn.node for each in self.records.values() if each.work.maintenance == name and each.turn.open}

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
        earlier = self.uses.pop(name, _IDLE)
        use = NodeUse.of(body.get("status") or {}) if body else _IDLE
        if body:
            self.uses[name] = next((shared for shared in (_IDLE, _BUSY) if shared == use), use)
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
