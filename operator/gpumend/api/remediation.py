"""GpuRemediation: one repair of one node, while it runs and afterwards."""

from enum import StrEnum
from typing import Annotated, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, ValidationError, WithJsonSchema, model_validator
from pydantic.json_schema import SkipJsonSchema

from gpumend.api.base import Conditions, Json, Model, Resource, Time, cel, merge_diff
from gpumend.api.eviction_notices import EvictionNotices
from gpumend.api.health import Evidence, Fault, FaultRef, Gpu
from gpumend.api.hold import Card
from gpumend.api.maintenance import PlannedWork
from gpumend.api.tolerant import validate_tolerantly
from gpumend.api.versions import VersionChange
from gpumend.api.vocabulary import PCI_PATTERN, Mode, Phase, Remedy, StepKind

_WAIT = StepKind.WAIT_FOR_RECOVERY
StoredStep = Annotated[
    StepKind, WithJsonSchema({"type": "string", "enum": [step.value for step in StepKind if step is not _WAIT]})
]
"""A step that a person can ask for."""


class WaitReason(StrEnum):
    """What a repair or a job's incident can wait for. `gpumend.plan.waits` describes each."""

    AGENT_SILENT = "AgentSilent"
    APPROVAL = "Approval"
    ASKING_AGENTS = "AskingAgents"
    CANNOT_TELL = "CannotTell"
    CHECKS = "Checks"
    CORDON_BUDGET = "CordonBudget"
    DEVICE_PLUGIN = "DevicePlugin"
    EVICTION_REFUSED = "EvictionRefused"
    FAILURE_BRAKE = "FailureBrake"
    FEW_STUCK = "FewStuck"
    IDLE = "Idle"
    INVALID_POLICY = "InvalidPolicy"
    IN_MAINTENANCE = "InMaintenance"
    JOBS_FINISHING = "JobsFinishing"
    JOB_CONTROLLER = "JobController"
    MAINTENANCE_WINDOW = "MaintenanceWindow"
    MAY_BE_SHARED = "MayBeShared"
    MONITORS_STOPPING = "MonitorsStopping"
    NETWORK_TEST = "NetworkTest"
    NEW_NODE = "NewNode"
    NODE_GONE = "NodeGone"
    NODE_REPAIR = "NodeRepair"
    NOT_STARTED = "NotStarted"
    NO_POLICY = "NoPolicy"
    OBSERVING = "Observing"
    OLD_NEWS = "OldNews"
    OTHERS_WORKING = "OthersWorking"
    OTHER_CONTROLLER = "OtherController"
    OTHER_REPLICA = "OtherReplica"
    OTHER_REPAIR = "OtherRepair"
    OWN_TIMEOUTS = "OwnTimeouts"
    PAUSED = "Paused"
    PODS_LEAVING = "PodsLeaving"
    POD_KEEPS_RETURNING = "PodKeepsReturning"
    RECOVERY = "WaitForRecovery"
    REJECTS_PODS = "RejectsPods"
    RELEASE = "Release"
    REPAIR_BUDGET = "RepairBudget"
    RESTART_LIMIT = "RestartLimit"
    SHARED_INCIDENT = "SharedIncident"
    SLURM_DRAIN = "SlurmDrain"
    STEP_RUNNING = "StepRunning"
    STUCK_WORKLOAD = "StuckWorkload"
    WORKLOAD_PRESENT = "WorkloadPresent"
    WORKLOAD_PROTECTED = "WorkloadProtected"
    WRITE_REFUSED = "WriteRefused"


class Outcome(StrEnum):
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    NOT_RUN = "NotRun"
    INTERRUPTED = "Interrupted"


class Approval(Model):
    up_to: StepKind
    """The strongest step that is approved. A stronger one asks again."""
    by: Annotated[str, Field(min_length=1)]
    """Who approves. The admission policy requires the caller's own user name, and the verb `approve`."""
    gpus: list[str] | None = None
    """The GPUs that the approver was shown. A restart or reset that grows to others asks again. Empty means all."""


class Release(Model):
    id: Annotated[str, Field(min_length=1)]
    """Any new value asks again."""
    by: str = ""
    """Who asks."""
    replaced: bool = False
    """A card was replaced or removed: start a new baseline, and forget earlier repairs in the repeat limits."""
    force: bool = False
    """Skip the checks. An order that is running is still waited for."""


class RemediationSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(("self.trigger != 'Planned' || has(self.planned)", "the trigger Planned needs planned"))
    )
    node_name: Annotated[
        str,
        Field(min_length=1, max_length=253, json_schema_extra=cel(("self == oldSelf", "nodeName cannot be changed"))),
    ]
    """The node to repair."""
    trigger: Annotated[
        Literal["Request", "Fault", "Planned"],
        Field(json_schema_extra=cel(("self == oldSelf", "trigger cannot be changed"))),
    ] = "Request"
    """Request: a person asks for this repair. The operator makes the others, for a fault or planned work."""
    step: StoredStep = StepKind.RESET_GPU
    """For a request, the step to start at."""
    gpus: list[Annotated[str, Field(pattern=PCI_PATTERN)]] = []
    """For a request, PCI addresses such as 0000:07:00. Empty means every GPU."""
    reason: str = ""
    """For a request, why."""
    planned: PlannedWork | None = None
    """This is planned work, and no repair. Only the operator sets it."""
    approval: Approval | None = None
    """Lets a repair that waits for approval go on."""
    release: Release | None = None
    """Asks to check the node and give it back, from a quarantine or in place of further steps."""


class WorkloadRef(Model):
    namespace: str
    """The workload's namespace."""
    kind: str
    """Its kind, or Pod for a pod with no owner."""
    name: str
    """Its name."""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"


class StepScope(Model):
    whole_node: bool = False
    """The step takes the node down, so every pod but DaemonSet and mirror pods must leave."""
    gpus: list[str] = []
    """The GPUs whose pods must leave. Empty means all."""


class Wait(Model):
    reason: str
    """What the repair waits for, in one CamelCase word."""
    message: str = ""
    """The same for a person, with names."""
    since: Time | None = None
    """When this wait began."""
    until: Time | None = None
    """When it ends or is looked at again, if that is known."""
    needs_person: bool = False
    """It will not end, or has not ended in time, without someone's help."""
    summary: str | None = None
    """The message without the command that it ends in, if it ends in one."""
    workloads: list[WorkloadRef] | None = None
    """The stuck workloads that the wait is about."""


class Step(Model):
    rung: StepKind
    """What was tried."""
    outcome: Outcome = Outcome.RUNNING
    """Succeeded means that the checks passed too. NotRun and Interrupted steps are tried again."""
    message: str = ""
    """What happened."""
    gpus: list[str] = []
    """The GPUs that it covered."""
    started_at: Time
    """When the node was drained and the step began."""
    finished_at: Time | None = None
    """When the outcome was known."""
    deadline: Time | None = None
    """When an unanswered step fails."""
    order_id: str | None = None
    """The order that carries it out."""
    boot_id: str | None = None
    """The boot in which it was ordered."""
    target_uid: str | None = None
    """UID of the object that the step acts through. An order is never written again to a re-created one."""
    approved_by: str | None = None
    """Who approved it."""
    evidence: Evidence | None = None
    """What the agent saved before it acted."""


class AffectedPod(Model):
    namespace: str
    """The pod's namespace."""
    name: str
    """The pod's name."""
    uid: str = ""
    """The pod's UID."""
    owner: str | None = None
    """Its workload, as Kind/name."""
    gpus: int = 0
    """GPUs that it asked for."""
    state: Literal["Evicting", "Evicted", "CannotDie", "WouldEvict"] = "Evicting"
    """WouldEvict is what Observe records."""
    may_return: bool | None = None
    """It tolerates the cordon, so its controller may put it back."""


class DrainProgress(Model):
    started_at: Time
    """When this attempt began."""
    refused_since: Time | None = None
    """Since when a pod that is still in the way has blocked the drain."""
    refused_pods: dict[str, Time] | None = None
    """Since when its disruption budget has refused each pod's eviction, by the pod's UID."""
    empty_since: Time | None = None
    """Since when no pod has been in the way."""
    retry_at: Time | None = None
    """When a drain that gave up its slot is tried again."""
    pods_leaving_until: Time | None = None
    """Until when the evicted pods may take to leave. So long the drain counts against `budget.maxRepairing`."""
    monitors_paused_at: Time | None = None
    """When monitors were told to stop."""
    keep_taint: bool | None = None
    """The taint is what keeps a DaemonSet off the GPU, so it stays on during the reset."""


class CheckProgress(Model):
    started_at: Time
    """When the checks began."""
    order_id: str | None = None
    """The Verify order."""
    release_id: str | None = None
    """The release request that they are for."""
    ordered_at: Time | None = None
    """When the Verify order was last renewed."""
    passed_at: Time | None = None
    """When the checks were seen to pass, and the settling time began."""
    deadline: Time | None = None
    """When the checks end, if that is later than `timers.verify` after their start."""
    load_seconds: float | None = None
    """They include a load test of this length."""
    load_skipped: str | None = None
    """Why they do not include the load test that the policy asks for."""
    job_ran: bool | None = None
    """A container of the policy's check Job was seen to run."""


class DevicePluginRestart(Model):
    started_at: Time
    """When the device plugin's pod was asked to leave."""
    pods: list[str] = []
    """The UIDs of the pods that were asked."""
    ready_at: Time | None = None
    """For a node that rejected pods: when a new pod was seen to be ready."""


class RecoveryProgress(Model):
    started_at: Time
    """When the repair began to wait for recovery."""
    clear_since: Time | None = None
    """Since when the faults have stayed away."""
    relapses: int = 0
    """How often they have come back during the wait."""
    checks_failed: str | None = None
    """Why the last checks did not confirm the recovery."""
    load_tested_at: Time | None = None
    """When a load test was last begun to see whether a slowdown has gone."""
    cured: list[FaultRef] | None = None
    """The faults that a step of this repair has cured. Present once a step has passed its checks."""


class StoredWait(Model):
    rung: bool = False
    """It is the current step."""
    plan: bool = False
    """It comes before the rungs in `plan`."""
    faults: list[str] = []
    """The ids of the faults whose remedy it is. They are stored with the remedy None."""


class CarriedOver(Model):
    quarantine: str | None = None
    """Why the node was in quarantine. Only a release ends that."""
    failed_load_test: bool | None = None
    """The node had failed a load test, so its checks include one."""


class Isolation(Card):
    needs_node: str | None = None
    """Why the node is held too, until the repair ends or the other GPUs have passed their checks."""
    cordoned_for: str | None = None
    """Why the node is cordoned now. Absent while its other GPUs take pods."""
    cordoned_at: Time | None = None
    """Since when."""
    cordoned_seconds: float = 0
    """How long its earlier cordons lasted."""


class Baseline(Model):
    gpus: list[Gpu] = []
    """The node's GPUs, with model, serial and VBIOS."""
    devices: dict[str, int] = {}
    """Extended resources that must be allocatable again."""
    allocatable: dict[str, int] | None = None
    """How many of them were allocatable when the repair began."""
    driver_version: str | None = None
    """The driver at the time."""


class External(Model):
    api_version: str
    """Group and version of the object that was made from the template."""
    kind: str
    """Its kind."""
    namespace: str
    """Its namespace. It is named after the node."""


class Aftermath(Model):
    ended_at: Time | None = None
    """When the last of the faults went. Absent while one lasts."""
    rebooted: bool | None = None
    """The node had rebooted by then."""


class RemediationStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    phase: Phase = Phase.PENDING
    """For people. Programs should use the conditions."""
    summary: str = ""
    """The worst fault, in a few words."""
    reason: str | None = None
    """Why it ended, in one CamelCase word."""
    message: str | None = None
    """Why it ended, for a person."""
    waiting: Wait | None = None
    """What it waits for."""
    policy: str | None = None
    """The policy that applies."""
    mode: Mode | None = None
    """The mode that applies."""
    faults: list[Fault] = []
    """The faults that this repair answers."""
    plan: list[StepKind] = []
    """The steps that are left, the next one first."""
    rung: StepKind | None = None
    """The current step."""
    scope: StepScope | None = None
    """What the current step covers."""
    steps: list[Step] = []
    """What was tried or skipped, in order."""
    evicted_pods: list[AffectedPod] = []
    """Pods that had to leave."""
    notices: EvictionNotices | None = None
    """Pods that are told that they have to leave. It stays until the last notice has been withdrawn."""
    versions: VersionChange | None = None
    """For a planned reboot or a Hold of the node: its kernel and driver before and after."""
    drain: DrainProgress | None = None
    """The drain for the current step."""
    checks: CheckProgress | None = None
    """The checks under way."""
    recovery: RecoveryProgress | None = None
    """The wait for faults to go by themselves."""
    wait_for_recovery: StoredWait | None = None
    """No longer written. In a record from 0.2.0, it says where WaitForRecovery belongs."""
    shared_incidents: list[str] | None = None
    """The ids of the shared incidents that the node is or was a member of. The policy's status describes them."""
    checks_failed: str | None = None
    """Why the last checks failed, until a step has been run."""
    baseline: Baseline | None = None
    """The last healthy state, which the checks compare with."""
    external: External | None = None
    """The external remediation, until it is deleted."""
    device_plugin: DevicePluginRestart | None = None
    """The restart of a device plugin that had withdrawn a GPU, or under which pods were rejected."""
    continues: str | None = None
    """An earlier repair of this machine, which ended when its Node was deleted or a Hold took it over."""
    carried_over: CarriedOver | None = None
    """What that repair had against the machine, beside its faults."""
    health_uid: str | None = None
    """The GpuHealth that listed the agent's faults. One that is made anew may have forgotten them."""
    retest_at: Time | None = None
    """When a new node whose test came to no verdict is tested again."""
    clock_skew_seconds: int | None = None
    """How far the node's clock, which dates its faults, was ahead of the cluster's."""
    boot_id: str | None = None
    """The boot in which the faults were seen, or that was last checked."""
    started_at: Time | None = None
    """When the operator took it up."""
    cordoned_at: Time | None = None
    """When the node was cordoned, or the one card was tainted."""
    isolation: Isolation | None = None
    """The one card that is tainted in place of a cordon."""
    in_maintenance_since: Time | None = None
    """When a Hold had drained the node. From then on nothing is done to it until the hold ends."""
    admitted_at: Time | None = None
    """When it first got a repair slot."""
    failed_at: Time | None = None
    """When it ran out of steps after trying a reset or more; or when planned work failed."""
    finished_at: Time | None = None
    """When it ended."""
    aftermath: Aftermath | None = None
    """What became of faults that were only observed."""
    answered: bool | None = None
    """These episodes of these faults start nothing again."""
    handled_release: str | None = None
    """The last spec.release.id that was dealt with."""
    conditions: Conditions = []
    """Succeeded is Unknown while it runs. NeedsPerson is True when someone has to act."""

    @model_validator(mode="after")
    def _with_stored_wait(self) -> Self:
        """Puts WaitForRecovery where it belongs, in a status that 0.2.0 stored."""
        stored = self.wait_for_recovery
        if stored is None:
            return self
        waiting = [fault for fault in self.faults if fault.id in stored.faults and fault.remedy is Remedy.NONE]
        return self.replace(
            rung=self.rung or (_WAIT if stored.rung else None),
            plan=[_WAIT, *self.plan] if stored.plan and _WAIT not in self.plan else self.plan,
            faults=[f.replace(remedy=Remedy.WAIT_FOR_RECOVERY) if f in waiting else f for f in self.faults],
        )

    def patch_to(self, new: "RemediationStatus") -> Json:
        """The merge patch that stores `new` in place of this status."""
        before, after = self.wire(), new.wire()
        # The model shows values that are not stored: a new record's phase, and what `wait_for_recovery` stands for.
        implied = ("phase", "rung", "plan", "faults") if self.wait_for_recovery else ("phase",)
        return merge_diff(before, after) | {key: after.get(key) for key in implied}


class GpuRemediation(Resource):
    """One repair of one node, and afterwards its record. Create one to ask for a repair."""

    KIND: ClassVar[str] = "GpuRemediation"
    spec: RemediationSpec
    """What is asked."""
    status: RemediationStatus = RemediationStatus()
    """What has happened, and what it waits for."""
    unreadable: SkipJsonSchema[bool] = Field(default=False, exclude=True)
    """It holds a value from a newer release, which was left out. Not a stored field."""


def read_remediation(body: Json) -> GpuRemediation:
    """The record without the values that this release cannot read. If there are any, it is marked `unreadable`."""
    try:
        return GpuRemediation.model_validate(body)
    except ValidationError:
        finished = "finishedAt" in (body.get("status") or {})
        fallbacks = {"status.phase": Phase.CANCELLED if finished else Phase.PENDING}
        return validate_tolerantly(GpuRemediation, body, fallbacks).replace(unreadable=True)
