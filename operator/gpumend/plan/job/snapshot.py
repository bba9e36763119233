"""What a decision for one job is made from. A job can have a thousand nodes, so each is only a summary."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from gpumend.api import keys
from gpumend.api.activity import ActivityQuery, ActivityReport
from gpumend.api.base import Json
from gpumend.api.health import Fault
from gpumend.api.incident import GpuJobIncident, NodeFault, Workload
from gpumend.api.nodes import optional_time
from gpumend.api.pause import FleetPause, Pause, node_pause
from gpumend.api.pods import PodFacts
from gpumend.api.ranks import RankState, Stall
from gpumend.api.servers import HungServer
from gpumend.api.verdict import worst_first
from gpumend.api.vocabulary import Feature, Kind, Mode, Remedy, Severity, Source
from gpumend.plan import isolation, queries, remediations, shared
from gpumend.plan.gpu_users import GpuUsers, hosted
from gpumend.plan.job.grouping import JobRef, Lineage, are_replicas, has_ray_parent, job_of, meant_to_end
from gpumend.plan.job.retries import Controllers
from gpumend.plan.job.verdict import Rank
from gpumend.plan.snapshot import NodeSnapshot, Policy, Refusal

_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def is_batch_job(workload: Workload) -> bool:
    return (workload.api_version.partition("/")[0], workload.kind) == ("batch", "Job")


def _ended_at(status: Json) -> datetime | None:
    ends = ((each.get("state") or {}).get("terminated") or {} for each in status.get("containerStatuses") or [])
    times = [end["finishedAt"] for end in ends if end.get("finishedAt")]
    times = times or [c.get("lastTransitionTime") for c in status.get("conditions") or [] if c["type"] == "Ready"]
    return optional_time(max(filter(None, times), default=None))


def restarted_at(status: Json) -> datetime | None:
    """When a container last ended, in a pod that goes on."""
    containers = status.get("containerStatuses") or []
    states = ["lastState"] if status.get("phase") == "Succeeded" else ["lastState", "state"]
    ends = ((each.get(state) or {}).get("terminated") or {} for each in containers for state in states)
    return optional_time(max((end["finishedAt"] for end in ends if end.get("finishedAt")), default=None))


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
    marked: str | None = None
    """The reason of its GpuFault condition, while that holds."""
    marked_at: datetime | None = None
    started: bool = True
    """False while it has no node, or its kubelet says that its containers are not running yet."""
    disrupted: bool = False
    """It was evicted or preempted."""
    ends: bool = True
    """Its work is meant to end, unlike a server's."""
    hosts: str | None = None
    """What it is, if people start their own programs in it."""
    idle_after: str | None = None
    stacks: str | None = None
    ask_nccl: str | None = None
    index: int | None = None
    replica: bool = False
    """It is in no job, and runs apart from its owner's other pods."""
    ready_since: datetime | None = None
    """On its node's clock."""
    restarted_at: datetime | None = None
    """When one of its containers last ended before the pod did, on its node's clock."""

    @classmethod
    def of(cls, pod: Json, lineage: Lineage) -> "Member":
        status, annotations = pod.get("status") or {}, pod["metadata"].get("annotations") or {}
        facts, index = PodFacts.of(pod), annotations.get(_COMPLETION_INDEX, "")
        conditions = {each["type"]: each for each in status.get("conditions") or [] if each["status"] == "True"}
        mark = conditions.get(keys.POD_CONDITION, {})
        return cls(
            pod=facts,
            node=pod["spec"].get("nodeName", ""),
            owner=facts.controller,
            addresses=tuple(each["ip"] for each in status.get("podIPs") or []),
            failed=status.get("phase") == "Failed",
            ended_at=_ended_at(status) if facts.finished else None,
            marked=mark.get("reason", "True") if mark else None,
            marked_at=optional_time(mark.get("lastTransitionTime")),
            started=bool(pod["spec"].get("nodeName")) and (facts.started or facts.finished),
            disrupted="DisruptionTarget" in conditions,
            ends=meant_to_end(lineage),
            hosts=hosted(facts, in_ray_job=has_ray_parent(lineage)),
            idle_after=annotations.get(keys.IDLE_AFTER),
            stacks=annotations.get(keys.STACKS),
            ask_nccl=annotations.get(keys.ASK_NCCL),
            index=int(index) if index.isdecimal() and len(index) < 9 else None,
            replica=job_of(lineage) is None,
            ready_since=optional_time(conditions.get("Ready", {}).get("lastTransitionTime")),
            restarted_at=restarted_at(status),
        )

    @property
    def identity(self) -> tuple[str, int | None]:
        """Its place in the job, which a pod that replaces it has too: its index, or else its name."""
        return (self.owner.name, self.index) if self.owner and self.index is not None else (self.pod.name, None)

    @property
    def has_failure_policy(self) -> bool:
        """Whether its owner is a batch Job, which alone can tell failures apart by a pod's conditions."""
        return self.owner is not None and is_batch_job(self.owner)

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
class PodStall:
    """A `Stall`, with its times on the cluster's clock."""

    path: str
    since: datetime
    quiet_since: datetime
    unchanged_since: datetime
    worked: bool | None
    idle: bool
    standalone: bool
    stuck_gpus: int
    ranks: tuple[Rank, ...]
    server: HungServer | None = None

    @classmethod
    def of(cls, uid: str, stall: Stall, snapshot: NodeSnapshot) -> "PodStall":
        name = stall.pod.partition("/")[2]
        server = stall.server and stall.server.replace(since=stall.server.since - snapshot.clock_skew)
        ranks = (Rank.of(rank, stall.stuck_gpus, uid, name, snapshot.name) for rank in stall.ranks)
        return cls(
            stall.pod,
            stall.since - snapshot.clock_skew,
            stall.quiet_since - snapshot.clock_skew,
            stall.unchanged_since - snapshot.clock_skew,
            stall.worked,
            bool(stall.idle),
            bool(stall.standalone),
            len(stall.stuck_gpus),
            tuple(replace(rank, server=server) if server else rank for rank in ranks),
            server,
        )

    def matters(self, *, ends: bool = True) -> bool:
        """Whether it is a reason to look at the pod's job, and not listed only because the operator has asked."""
        waits = any(rank.spins or (ends and rank.state is RankState.WAITING) for rank in self.ranks)
        return waits or self.server is not None or (ends and self.idle)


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
    """The pods on each GPU, as namespace/name."""
    devices: Mapping[str, str] = field(default_factory=dict)
    """While it has a fault: the address behind each name in a DRA claim."""
    all_stuck: bool = False
    """No pod is placed, but each of the node's GPU pods must be on a stuck GPU."""
    stuck: tuple[StuckGpu, ...] = ()
    stalls: Mapping[str, PodStall] = field(default_factory=dict)
    """By pod UID. What an agent listed before it fell silent is left out."""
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

    def with_users(self, users: GpuUsers, *, may_deduce: bool = True) -> "MemberNode":
        """The summary with the placement that was worked out from the node's pods."""
        placed = {pci: set(paths) - users.others for pci, paths in self.placed.items()}
        for pod in users.pods:
            for pci in users.placed.get(pod.uid, ()):
                placed.setdefault(pci, set()).add(pod.path)
        return replace(
            self,
            placed={pci: tuple(sorted(paths)) for pci, paths in placed.items() if paths},
            all_stuck=may_deduce and users.are_all_on(len(self.stuck)),
        )


def _mode(fault: Fault, snapshot: NodeSnapshot) -> Mode | None:
    response = queries.response_to(fault, snapshot) if snapshot.policy else None
    return response.mode if response else None


def _hardware(fault: Fault, snapshot: NodeSnapshot) -> HardwareFault | None:
    severity = queries.severity(fault, snapshot)
    if severity is Severity.INFO or fault.stale or fault.preexisting or queries.names_no_gpu(fault, snapshot):
        return None
    mode = _mode(fault, snapshot) or snapshot.policy_spec.mode
    title = fault.title + fault.probe_says
    return HardwareFault(
        NodeFault(node=snapshot.name, id=fault.id, first_seen=fault.first_seen, title=title, severity=severity),
        pci=fault.pci if fault.is_gpu else None,
        began=min(remediations.began(fault, snapshot.now, snapshot.clock_skew), snapshot.now),
        acted_on=mode is not Mode.OBSERVE and not queries.needs_recheck(fault, snapshot),
    )


def summarize_node(snapshot: NodeSnapshot) -> MemberNode:
    """The part of a node's snapshot that the job planner needs."""
    status, spec = (snapshot.health.status, snapshot.health.spec) if snapshot.health else (None, None)
    reported = {fault.key for fault in status.faults} if status and snapshot.policy else set()
    faults = [fault for fault in queries.current_faults(snapshot) if fault.key in reported] if reported else []
    stuck = [fault for fault in faults if fault.kind == Kind.STUCK_UTILIZATION]
    agent = status.agent if status else None
    # An agent of an earlier release leaves the field as it finds it.
    keeps_stalls = snapshot.agent_answers and agent is not None and Feature.STALLS in (agent.features or ())
    stalls = (status.stalls if status and snapshot.policy and keeps_stalls else None) or {}
    would_be_stuck = Fault(
        id="any",
        kind=Kind.STUCK_UTILIZATION,
        severity=Severity.CRITICAL,
        remedy=Remedy.RESTART_WORKLOAD,
        source=Source.PROBE,
        first_seen=min((stall.since for stall in stalls.values()), default=snapshot.now + snapshot.clock_skew),
    )
    return MemberNode(
        name=snapshot.name,
        exists=snapshot.node is not None,
        policy=snapshot.policy,
        pause=node_pause(snapshot.node.annotations, snapshot.now) if snapshot.node else None,
        has_agent=agent is not None and snapshot.agent_answers,
        had_agent=agent is not None,
        answers_queries=agent is not None,
        placed={gpu.pci: tuple(gpu.pods) for gpu in status.gpus if gpu.pods} if status else {},
        devices=isolation.addresses_by_device(snapshot) if faults and snapshot.dra.devices else {},
        stuck=tuple(
            StuckGpu(f.id, f.pci, remediations.began(f, snapshot.now, snapshot.clock_skew), _mode(f, snapshot))
            for f in stuck
        ),
        stalls={uid: PodStall.of(uid, stall, snapshot) for uid, stall in stalls.items() if stall.ranks},
        stuck_mode=_mode(stuck[0] if stuck else would_be_stuck, snapshot),
        hardware=tuple(
            filter(None, (_hardware(fault, snapshot) for fault in worst_first(faults) if fault not in stuck))
        ),
        in_shared_incident=any(shared.is_put_down_to(fault, snapshot.shared_incidents) for fault in faults),
        queries=(spec.queries if spec else None) or {},
        activity=(status.activity if status else None) or {},
        clock_skew=snapshot.clock_skew,
    )


@dataclass(frozen=True)
class QueryRound:
    """One round of questions to the agents of some members."""

    id: str
    started_at: datetime
    pods: frozenset[str]
    """The UIDs of the members that are asked about."""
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
    """Those of this workload, also of its other groups, and of earlier objects with its name."""
    pause: FleetPause = FleetPause()  # noqa: RUF009
    settled: bool = True
    """Its stalled pods and stuck GPUs have stopped changing. Its nodes report within seconds of each other."""
    rounds: Mapping[str, QueryRound] = field(default_factory=dict)
    """By `key`."""
    refusals: Mapping[str, Refusal] = field(default_factory=dict)
    """The last refused eviction of each pod, by UID."""
    controllers: Controllers = field(default_factory=dict)
    """The objects that decide whether it outlives an eviction."""
    refused: str | None = None
    """A call for this job that keeps failing, and the API server's answer."""
    alone: str | None = None
    """The UID of the one pod that this snapshot is narrowed to, because it waits for no other."""
    apart: frozenset[str] = frozenset()
    """The UIDs of the pods that are left out of the job's verdict for that reason."""
    peers: Sequence[Member] = ()
    """The pods that the snapshot had before it was narrowed."""

    def node_of(self, member: Member) -> MemberNode:
        return self.nodes.get(member.node) or MemberNode(member.node)

    @cached_property
    def key(self) -> str:
        """The key of its queries in a GpuHealth."""
        return self.job.key + (f".{hashlib.sha256(self.alone.encode()).hexdigest()[:12]}" if self.alone else "")

    @property
    def is_of_replicas(self) -> bool:
        """Whether its pods are no job, but copies of a server that only share an owner."""
        return are_replicas(self.job)

    @property
    def is_plain_job(self) -> bool:
        return is_batch_job(self.job.workload)

    @cached_property
    def job_incidents(self) -> list[GpuJobIncident]:
        """Those of this very job, and of its pods that were judged alone."""
        return [incident for incident in self.incidents if incident.status.job_key == self.job.key]

    @cached_property
    def own_incidents(self) -> list[GpuJobIncident]:
        return [incident for incident in self.job_incidents if incident.status.pod_uid == self.alone]

    @cached_property
    def incident(self) -> GpuJobIncident | None:
        """The open one."""
        return next((incident for incident in self.own_incidents if not incident.status.phase.closed), None)
