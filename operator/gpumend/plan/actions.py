"""What a decision asks for. Actions run in order, and the first that fails ends the pass."""

from dataclasses import dataclass
from datetime import datetime

from gpumend.api.base import Condition, Json
from gpumend.api.dra import TaintRule
from gpumend.api.eviction_notices import NoticeReason
from gpumend.api.health import HealthSpec
from gpumend.api.maintenance import PlannedWork
from gpumend.api.pods import PodFacts
from gpumend.api.policy import Template
from gpumend.api.remediation import External, GpuRemediation, RemediationStatus
from gpumend.plan.budget import BudgetClaim
from gpumend.plan.snapshot import ChildStatus


@dataclass(frozen=True)
class PatchNode:
    """Only if the Node is unchanged since the snapshot."""

    patch: Json


@dataclass(frozen=True)
class SetCondition:
    condition: Condition | None


@dataclass(frozen=True)
class SetHealthCondition:
    """Sets the GpuHealth's Healthy condition, only if the object is unchanged since the snapshot."""

    condition: Condition


@dataclass(frozen=True)
class WriteSpec:
    """Only if the GpuHealth is unchanged since the snapshot."""

    spec: HealthSpec


@dataclass(frozen=True)
class CreateRecord:
    name: str
    planned: PlannedWork | None = None


@dataclass(frozen=True)
class WriteStatus:
    """Only if the record is unchanged since the snapshot."""

    record: GpuRemediation
    status: RemediationStatus


@dataclass(frozen=True)
class DeleteRecord:
    record: GpuRemediation


@dataclass(frozen=True)
class Evict:
    pods: tuple[PodFacts, ...]
    why: str
    past_budget: bool = False


@dataclass(frozen=True)
class PodNotice:
    pod: PodFacts
    reason: str
    message: str
    evict_at: datetime | None = None

    @property
    def withdrawn(self) -> bool:
        return self.reason == NoticeReason.WITHDRAWN


@dataclass(frozen=True)
class NotifyPods:
    """Each notice is tried, whatever becomes of the others."""

    notices: tuple[PodNotice, ...]


@dataclass(frozen=True)
class DeleteNode:
    uid: str


@dataclass(frozen=True)
class TaintDevice:
    device: str


@dataclass(frozen=True)
class DeleteTaintRule:
    rule: TaintRule


@dataclass(frozen=True)
class StartExternal:
    record: GpuRemediation
    template: Template
    until: datetime


@dataclass(frozen=True)
class StopExternal:
    """Tell it that its time is up, unless it succeeded; then, if asked, delete it and give up the node's Lease."""

    record: GpuRemediation
    external: External
    child: ChildStatus | None
    delete: bool


@dataclass(frozen=True)
class StartJob:
    record: GpuRemediation
    name: str
    spec: Json


@dataclass(frozen=True)
class DeleteJob:
    job: ChildStatus


Action = (
    PatchNode
    | SetCondition
    | SetHealthCondition
    | WriteSpec
    | CreateRecord
    | WriteStatus
    | DeleteRecord
    | Evict
    | NotifyPods
    | DeleteNode
    | TaintDevice
    | DeleteTaintRule
    | StartExternal
    | StopExternal
    | StartJob
    | DeleteJob
)


@dataclass(frozen=True)
class Decision:
    actions: tuple[Action, ...] = ()
    claim: BudgetClaim | None = None
    """What the node uses of the budget once the actions are done."""
    wake_at: datetime | None = None
    needs_details: bool = False
    """Nothing was decided: ask again with the node's OnDemandState."""
    needs_fresh: bool = False
    """Nothing was decided: what comes next cannot be undone, so ask again with a snapshot that no cache has touched."""
    watch_pods: bool = False
    admitted: tuple[str, datetime] | None = None
    """The repair and the time at which it first got a slot, for the hourly budget."""
    restarts_workload: bool = False
    """The admitted repair only restarts a workload, which the hourly budget counts apart."""
    housekeeping: tuple[Action, ...] | None = None
    """Those of `actions` that no repair depends on. None if the decision did not get as far as housekeeping."""
    still_blocked: bool = False
    """The write that was refused is not tried in this pass, because the budget has no room for it."""
