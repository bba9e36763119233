"""What a decision for one job is made from. A job can have a thousand nodes, so each is only a summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.activity import ActivityQuery, ActivityReport
from gpumend.api.base import Json
from gpumend.api.health import Fault
from gpumend.api.incident import GpuJobIncident, NodeFault, Workload
from gpumend.api.nodes import optional_time
from gpumend.api.pause import FleetPause, Pause, node_pause
from gpumend.api.pods import PodFacts
from gpumend.api.verdict import worst_first
from gpumend.api.vocabulary import Feature, Kind, Mode, Remedy, Severity, Source
from gpumend.plan import queries, shared
from gpumend.plan.job.grouping import JobRef
from gpumend.plan.job.retries import Controllers
from gpumend.plan.snapshot import NodeSnapshot, Policy, Refusal

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def _ended_at(status: Json) -> datetime | None:
    ends = ((each.get("state") or {}).get("terminated") or {} for each in status.get("containerStatuses") or [])
    times = [end["finishedAt"] for end in ends if end.get("finishedAt")]
    times = times or [c.get("lastTransitionTime") for c in status.get("conditions") or [] if c["type"] == "Ready"]
    return optional_time(max(filter(None, times), default=None))


@dataclass(frozen=True, slots=True)
class Member:
    """One pod of a job."""

    pod: PodFacts
    node: str
    """Empty until it is scheduled."""
    owner: Workload | None = None
    addresses: tuple[str, ...] = ()
    failed: bool = False
    ended_at: datetime | None = None
    """When its containers ended, on its node's clock."""
    deleted_at: datetime | None = None
    """When the pod was seen to be gone."""
    marked: bool = False
    """It has the GpuFault condition."""
    ask_nccl: str | None = None
    index: int | None = None

    @classmethod
    def of(cls, pod: Json) -> "Member":
        status, annotations = pod.get("status") or {}, pod["metadata"].get("annotations") or {}
        facts, index = PodFacts.of(pod), annotations.get(_COMPLETION_INDEX, "")
        conditions = status.get("conditions") or []
        return cls(
            pod=facts,
            node=pod["spec"].get("nodeName", ""),
            owner=facts.controller,
            addresses=tuple(each["ip"] for each in status.get("podIPs") or []),
            failed=status.get("phase") == "Failed",
            ended_at=_ended_at(status) if facts.finished else None,
            marked=any(each["type"] == keys.POD_CONDITION and each["status"] == "True" for each in conditions),
            ask_nccl=annotations.get(keys.ASK_NCCL),
            index=int(index) if index.isdecimal() and len(index) < 9 else None,
        )

    @property
    def present(self) -> bool:
        """Whether it may still have processes."""
        return not (self.pod.finished or self.deleted_at)

    @property
    def running(self) -> bool:
        """Whether it is on a node, and is neither over nor on its way out."""
        return bool(self.node) and self.present and self.pod.dies_at is None


@dataclass(frozen=True, slots=True)
class StuckGpu:
    id: str
    """The fault's id."""
    pci: str | None
    began: datetime
    """On the cluster's clock, like every time here but a fault's `first_seen`."""
    mode: Mode | None
    """None if the node's policy only reports it."""


@dataclass(frozen=True, slots=True)
class HardwareFault:
    record: NodeFault
    pci: str | None
    """None for a fault that affects every GPU of the node."""
    began: datetime
    acted_on: bool
    """The node's policy does more than observe it."""

    @property
    def critical(self) -> bool:
        return self.record.severity == Severity.CRITICAL


@dataclass(frozen=True, slots=True)
class MemberNode:
    """What matters to a job about one of its nodes."""

    name: str
    exists: bool = False
    policy: Policy | None = None
    pause: Pause | None = None
    has_agent: bool = False
    """An agent reports from it now."""
    had_agent: bool = False
    """An agent has reported from it, and may be silent now."""
    answers_queries: bool = False
    """That agent can say what GPUs are doing. A silent one is asked too, since it may only be late."""
    placed: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The pods that the agent sees on each GPU, as namespace/name."""
    stuck: tuple[StuckGpu, ...] = ()
    stuck_mode: Mode | None = None
    """The mode that a stuck GPU would have here."""
    hardware: tuple[HardwareFault, ...] = ()
    in_shared_incident: bool = False
    """It has a fault now that other nodes have too, as under a failed switch."""
    queries: Mapping[str, ActivityQuery] = field(default_factory=dict)
    activity: Mapping[str, ActivityReport] = field(default_factory=dict)
    clock_skew: timedelta = timedelta(0)

    def gpus_of(self, member: Member) -> list[str]:
        return [pci for pci, paths in self.placed.items() if member.pod.path in paths]


def _mode(fault: Fault, view: NodeSnapshot) -> Mode | None:
    response = queries.response_to(fault, view) if view.policy else None
    return response.mode if response else None


def _hardware(fault: Fault, view: NodeSnapshot) -> HardwareFault | None:
    severity = queries.severity(fault, view)
    if severity is Severity.INFO or fault.stale or fault.preexisting or queries.names_no_gpu(fault, view):
        return None
    mode = _mode(fault, view) or view.policy_spec.mode
    return HardwareFault(
        NodeFault(node=view.name, id=fault.id, first_seen=fault.first_seen, title=fault.title, severity=severity),
        pci=fault.pci if fault.is_gpu else None,
        began=min(queries.began(fault, view.now, view.clock_skew), view.now),
        acted_on=mode is not Mode.OBSERVE and not queries.needs_recheck(fault, view),
    )


def summarize_node(view: NodeSnapshot) -> MemberNode:
    """The part of a node's snapshot that the job planner needs."""
    status, spec = (view.health.status, view.health.spec) if view.health else (None, None)
    reported = {fault.key for fault in status.faults} if status and view.policy else set()
    faults = [fault for fault in queries.current_faults(view) if fault.key in reported] if reported else []
    stuck = [fault for fault in faults if fault.kind == Kind.STUCK_UTILIZATION]
    would_be_stuck = Fault(
        id="any",
        kind=Kind.STUCK_UTILIZATION,
        severity=Severity.CRITICAL,
        remedy=Remedy.RESTART_WORKLOAD,
        source=Source.PROBE,
        first_seen=view.now + view.clock_skew,
    )
    agent = status.agent if status else None
    return MemberNode(
        name=view.name,
        exists=view.node is not None,
        policy=view.policy,
        pause=node_pause(view.node.annotations, view.now) if view.node else None,
        has_agent=agent is not None and view.agent_answers,
        had_agent=agent is not None,
        answers_queries=agent is not None and Feature.ACTIVITY in (agent.features or ()),
        placed={gpu.pci: tuple(gpu.pods) for gpu in status.gpus if gpu.pods} if status else {},
        stuck=tuple(StuckGpu(f.id, f.pci, queries.began(f, view.now, view.clock_skew), _mode(f, view)) for f in stuck),
        stuck_mode=_mode(stuck[0] if stuck else would_be_stuck, view),
        hardware=tuple(filter(None, (_hardware(fault, view) for fault in worst_first(faults) if fault not in stuck))),
        in_shared_incident=any(shared.incident_id(fault) in view.shared_incidents for fault in faults),
        queries=(spec.queries if spec else None) or {},
        activity=(status.activity if status else None) or {},
        clock_skew=view.clock_skew,
    )


@dataclass(frozen=True)
class QueryRound:
    """One round of questions to the agents of the members that are not known to be stuck."""

    id: str
    started_at: datetime
    nodes: frozenset[str]
    final: bool = False
    """It is the last look before a restart."""


@dataclass(frozen=True)
class JobSnapshot:
    """One job, now."""

    job: JobRef
    now: datetime
    members: Sequence[Member]
    """Its pods, also those that have ended or were deleted a short while ago."""
    nodes: Mapping[str, MemberNode]
    incidents: Sequence[GpuJobIncident] = ()
    """Those of this workload, also of earlier objects with its name."""
    pause: FleetPause = FleetPause()  # noqa: RUF009
    settled: bool = True
    """The set of stuck GPUs has stopped changing. The nodes of a job report within seconds of each other."""
    round: QueryRound | None = None
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """The last refused eviction of each pod, by UID."""
    controllers: Controllers = field(default_factory=dict)
    """The objects that decide whether it outlives an eviction."""
    node_restarts: Sequence[tuple[datetime, datetime]] = ()
    """Restarts of the workload by repairs of single nodes, as (fault began, evicted)."""
    refused: str | None = None
    """A call for this job that keeps failing, and the API server's answer."""

    def node_of(self, member: Member) -> MemberNode:
        return self.nodes.get(member.node) or MemberNode(member.node)

    @property
    def own_incidents(self) -> list[GpuJobIncident]:
        return [incident for incident in self.incidents if incident.status.job_key == self.job.key]

    @property
    def incident(self) -> GpuJobIncident | None:
        """The open one."""
        return next((incident for incident in self.own_incidents if not incident.status.phase.closed), None)
