"""What a decision for one node is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from gpumend.api.base import span
from gpumend.api.dra import NodeDevices
from gpumend.api.health import GpuHealth
from gpumend.api.load import Speeds
from gpumend.api.maintenance import GpuMaintenance, PlannedWork
from gpumend.api.nodes import NodeFacts
from gpumend.api.pause import FleetPause
from gpumend.api.pods import PodFacts, WaitingPod
from gpumend.api.policy import PolicySpec
from gpumend.api.remediation import GpuRemediation
from gpumend.plan.budget import BudgetUsage
from gpumend.plan.convictions import NetworkVerdict
from gpumend.plan.expect import Expectation
from gpumend.plan.lemons import MachineRecord
from gpumend.plan.rejected_pods import Admission
from gpumend.plan.topology import NOWHERE, Location

_DEFAULT_POLICY = PolicySpec()


@dataclass(frozen=True)
class Policy:
    name: str
    spec: PolicySpec
    acting_since: datetime | None = None
    problem: str | None = None
    """What the API server could not check: a schedule or a time zone. An invalid policy allows nothing."""
    warnings: tuple[str, ...] = ()
    """About rules that do less than they say. They stop nothing."""


def shared_within(policy: Policy | None) -> timedelta:
    """How close together the faults of a shared incident begin."""
    return span((policy.spec if policy else _DEFAULT_POLICY).timers.shared_within)


@dataclass(frozen=True)
class Refusal:
    """An eviction that did not happen."""

    message: str
    at: datetime
    by_budget: bool = True
    """A disruption budget refused it. Nothing else may be overruled by deleting the pod."""


@dataclass(frozen=True)
class ChildStatus:
    """An object that does something for a repair: an external remediation, or a check Job."""

    name: str
    uid: str
    succeeded: bool | None = None
    message: str = ""
    finished_at: datetime | None = None
    deleting: bool = False
    timed_out: bool = False


@dataclass(frozen=True)
class OnDemandState:
    """What is not watched for the whole fleet, and so is read only for a node that needs it."""

    pods: Sequence[PodFacts] = ()
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """The last refused eviction of each pod, by UID."""
    lock_holder: str | None = None
    """Who holds kured's lock or medik8s's Lease for this node."""
    template_problem: str | None = None
    external: ChildStatus | None = None
    job: ChildStatus | None = None
    job_problem: str | None = None


class AgentLiveness(Enum):
    LIVE = auto()
    SILENT = auto()
    NEVER = auto()
    """There is no Lease: no agent has run on this node."""


@dataclass(frozen=True)
class NodeSnapshot:
    """One node, now."""

    name: str
    now: datetime
    node: NodeFacts | None
    health: GpuHealth | None
    policy: Policy | None
    records: Sequence[GpuRemediation]
    agent: AgentLiveness
    budget: BudgetUsage
    namespace: str
    unreadable: Sequence[str] = ()
    pause: FleetPause = FleetPause()  # noqa: RUF009
    restarts: Mapping[str, Mapping[str, tuple[datetime, datetime]]] = field(default_factory=dict)
    """For each workload in the fleet, and each repair that restarted it: when the fault began, and the restart."""
    details: OnDemandState | None = None
    fresh: bool = False
    """Read from the API server for this decision, not from a cache."""
    clock_skew: timedelta = timedelta(0)
    """How far the node's clock is ahead of the API server's, which `now` is on. Zero if it is not known to be off."""
    refused: str | None = None
    """A call for this node's repair that keeps failing, and the API server's answer."""
    refused_housekeeping: str | None = None
    """The same for a write that no repair depends on. It is shown on the Node, and decides nothing."""
    unfinished: GpuRemediation | None = None
    """A repair of a machine with these GPUs, which ended only because its Node was deleted."""
    job_faults: frozenset[str] = frozenset()
    """The ids of the stuck faults that belong to a job. They are the job planner's to deal with."""
    jobs_judged: bool = True
    """False while some of `job_faults` are there only because their pods or their job have not been looked at yet."""
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    """How the node and its pool compare with the policy's `expect`, by resource."""
    shared_incidents: frozenset[str] = frozenset()
    """The ids of the shared incidents that the node's faults are part of now."""
    location: Location = NOWHERE
    network_verdict: NetworkVerdict | None = None
    """The latest that a GpuMaintenance has of this node."""
    in_network_test: bool = False
    """A network test that goes on still needs the node."""
    may_evict_jobs: bool = True
    """False while jobs whose nodes were taken earlier need the repair slots."""
    maintenances: Mapping[str, GpuMaintenance] = field(default_factory=dict)
    """Every GpuMaintenance, by name."""
    waiting_pods: Sequence[WaitingPod] = ()
    """GPU pods that have no node yet. They are followed only while a policy has periodic tests."""
    usual_speeds: Mapping[str, Speeds] = field(default_factory=dict)
    """The median results of the fleet's load tests, by GPU model."""
    hardware_history: Sequence[MachineRecord] = ()
    """What the records say of this machine and its cards, also under other node names."""
    rejections: Sequence[Admission] | None = ()
    """The last GPU pods that its kubelet has wrongly rejected, if it has started none since. None if not known."""
    dra: NodeDevices = NodeDevices()  # noqa: RUF009

    @property
    def policy_spec(self) -> PolicySpec:
        """The node's policy. Without one, the defaults see a step through that is under way."""
        return self.policy.spec if self.policy else _DEFAULT_POLICY

    def maintenance_of(self, work: PlannedWork) -> GpuMaintenance | None:
        """The GpuMaintenance that asked for this work, unless it has been deleted."""
        found = self.maintenances.get(work.maintenance or "")
        return found if found and found.metadata.uid == work.maintenance_uid else None

    @property
    def boot_id(self) -> str:
        return (self.node.boot_id if self.node else "") or (self.health.status.boot_id if self.health else "")

    @property
    def agent_answers(self) -> bool:
        """An agent is alive in the Node's current boot."""
        return (
            self.agent is AgentLiveness.LIVE and self.health is not None and self.health.status.boot_id == self.boot_id
        )
