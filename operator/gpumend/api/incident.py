"""GpuJobIncident: one hang of one job, or one hardware fault under it, while it lasts and afterwards."""

from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field, ValidationError
from pydantic.json_schema import SkipJsonSchema

from gpumend.api.activity import ProcessInfo
from gpumend.api.base import Conditions, Json, Meta, Model, Resource, Time, cel
from gpumend.api.ranks import MAX_GROUPS, RankGroup
from gpumend.api.remediation import Wait, WaitReason
from gpumend.api.servers import HungServer
from gpumend.api.tolerant import validate_tolerantly
from gpumend.api.vocabulary import Mode

MAX_SUSPECTS = 16
MAX_NODES = 2048


class IncidentReason(StrEnum):
    HUNG = "Hung"
    HARDWARE_FAULT = "HardwareFault"
    IDLE = "Idle"
    WORKING = "Working"


class IncidentPhase(StrEnum):
    OPEN = "Open"
    RESTARTING = "Restarting"
    RESTARTED = "Restarted"
    ENDED = "Ended"

    @property
    def closed(self) -> bool:
        return self in (IncidentPhase.RESTARTED, IncidentPhase.ENDED)


class IncidentEnding(StrEnum):
    RECOVERED = "Recovered"
    RESTARTED = "Restarted"
    PODS_ENDED = "PodsEnded"
    UNKNOWN = "Unknown"


JobWait = WaitReason


class SuspectEvidence(StrEnum):
    """What points to a suspect, best first."""

    HARDWARE_FAULT = "HardwareFault"
    GONE = "Gone"
    NOT_WAITING = "NotWaiting"
    OTHER_CALL = "OtherCall"
    NCCL = "Nccl"


class Workload(Model):
    api_version: str = ""
    """Its group and version. Empty for a job that only the label gpumend.dev/job holds together."""
    kind: str
    """Its kind, or Label."""
    name: str
    """Its name, or the label's value."""
    uid: str | None = None
    """Its UID."""
    group: str | None = None
    """Which of its groups of pods, where each is a job of its own."""

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}" + (f" (group {self.group})" if self.group else "")


class RestartApproval(Model):
    by: Annotated[str, Field(min_length=1)]
    """Who approves. The admission policy requires the caller's own user name, and the verb `approve`."""


class IncidentSpec(Model):
    workload: Annotated[Workload, Field(json_schema_extra=cel(("self == oldSelf", "workload cannot be changed")))]
    """The job. This is a record, and never an instruction: gpumend acts on faults and pods alone."""
    approval: RestartApproval | None = None
    """Lets a restart that waits for approval go on."""


class SuspectPod(Model):
    pod: str
    """The member that the others wait for."""
    node: str
    """Its node."""
    reason: str
    """Why it is suspected, for a person."""
    evidence: str = ""
    """The same in one word: HardwareFault, Gone, NotWaiting, OtherCall or Nccl."""
    pod_uid: str | None = None
    """The pod's UID."""
    rank: int | None = None
    """Its rank in the job."""
    gpu: str | None = None
    """The PCI address of its GPU."""
    process: ProcessInfo | None = None
    """What /proc showed of its process."""
    place: str | None = None
    """The line of its owner's code at which it stands, as FILE:LINE."""
    node_cleared: bool | None = None
    """The cause is known to lie in the job or in an eviction, so this hang does not count against the node."""


class NodeFault(Model):
    node: str
    """The node."""
    id: str
    """The fault's id in that node's GpuHealth."""
    first_seen: Time
    """When this episode began, on the node's clock."""
    title: str = ""
    """The fault in a few words."""
    severity: str = ""
    """Critical or Degraded."""


class Members(Model):
    pods: int = 0
    """The job's running pods with GPUs."""
    nodes: int = 0
    """The nodes that they are on."""
    gpus: int = 0
    """Their GPUs."""
    ranks: int | None = None
    """The ranks that were judged."""
    stuck_pods: int = 0
    """The pods with a rank that waits."""
    stuck_gpus: int = 0
    """The GPUs that are stuck."""


class Restart(Model):
    started_at: Time
    """When the restart was decided. There is one for each incident at most."""
    created_before: Time
    """Only members that were created before this are evicted. Later ones are their replacements."""
    pods: int | None = None
    """How many of those were running then."""
    rest_evicted_at: Time | None = None
    """When the members that the job's controller had left were evicted."""
    approved_by: str | None = None
    """Who approved it."""
    trial: bool | None = None
    """Other replicas of its server hang too, and wait to see whether this restart helps."""
    helped: bool | None = None
    """For a trial: the new pods became ready, and did not hang."""


class ObservedRestart(Model):
    at: Time
    """When the restart would have begun."""
    policy: str
    """The policy whose mode held it back. Of several, the one with most of the job's pods."""


class IncidentStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    reason: str = ""
    """Hung, HardwareFault, Idle, or Working for a job that has waited long for a rank that works."""
    phase: IncidentPhase = IncidentPhase.OPEN
    """For people. Programs should use the conditions."""
    summary: str = ""
    """Who waits for whom, in one line."""
    suspects: Annotated[list[SuspectPod], Field(max_length=MAX_SUSPECTS)] = []
    """Best evidence first. Empty if every rank waits and nothing else is known."""
    verdict: str | None = None
    """What its ranks amount to: Working, Hung, Idle or Unknown. Absent while they have not stalled."""
    proven: bool | None = None
    """Nothing outside the job could end its wait."""
    server: HungServer | None = None
    """Its server, if that is what hangs. `since` is on the cluster's clock."""
    stacks: Annotated[list[RankGroup], Field(max_length=MAX_GROUPS)] | None = None
    """Its ranks, grouped by stack, suspects first. They stay after the restart."""
    waiting: Wait | None = None
    """What comes next, and what that waits for."""
    warning: str | None = None
    """What the owner should know before a restart, such as that one eviction ends this Job."""
    message: str | None = None
    """How it ended."""
    mode: Mode | None = None
    """The weakest mode among the members' nodes."""
    members: Members = Members()
    """The job's size, and how much of it was stuck."""
    gpus_by_node: dict[str, int] | None = None
    """How many of `members.gpus` are on each node, for up to 2,048 nodes."""
    faults: list[NodeFault] = []
    """The hardware faults under the job's pods."""
    nccl_problem: str | None = None
    """Why NCCL's status port was asked in vain."""
    nccl_asked_at: Time | None = None
    """When NCCL's status port was asked. It is asked once."""
    restart: Restart | None = None
    """The restart, once it is decided."""
    would_restart: ObservedRestart | None = None
    """The restart that Enforce would have made, and Observe did not."""
    ending: str | None = None
    """Recovered: the same pods went on, or completed, with no container restarted. PodsEnded: one failed, was deleted
    or had a container restarted. Restarted: by gpumend. Unknown: as when an agent fell silent."""
    job_key: str = ""
    """Tells this job from any other, also from a later one of the same name."""
    pod_uid: str | None = None
    """The one pod that this is about, where the job's pods do not wait for each other."""
    selector: str | None = None
    """A label selector that all of the job's pods match."""
    started_at: Time | None = None
    """When the operator took it up."""
    stalled_since: Time | None = None
    """When its first GPU stopped making progress."""
    hung_since: Time | None = None
    """Since when the job has been hung. Absent if it never was, as far as is known."""
    finished_at: Time | None = None
    """When it ended."""
    expires_at: Time | None = None
    """When this record is deleted."""
    conditions: Conditions = []
    """Resolved is False while it lasts. NeedsPerson is True when someone has to act."""


class NamespacedMeta(Meta):
    namespace: str = ""


class GpuJobIncident(Resource):
    """A job that hangs, or that has a hardware fault under one of its pods. It lies in the job's namespace."""

    KIND: ClassVar[str] = "GpuJobIncident"

    metadata: NamespacedMeta
    spec: IncidentSpec
    """The job."""
    status: IncidentStatus = IncidentStatus()
    """Who is suspected, and what comes next."""
    unreadable: SkipJsonSchema[bool] = Field(default=False, exclude=True)
    """It holds a value from a newer release, which was left out. Not a stored field."""

    @property
    def path(self) -> str:
        """The job, as namespace/Kind/name."""
        return f"{self.metadata.namespace}/{self.spec.workload}"


def read_incident(body: Json) -> GpuJobIncident:
    """The incident without the values that this release cannot read. An unknown phase reads as Ended."""
    try:
        return GpuJobIncident.model_validate(body)
    except ValidationError:
        return validate_tolerantly(GpuJobIncident, body, {"status.phase": IncidentPhase.ENDED}).replace(unreadable=True)
