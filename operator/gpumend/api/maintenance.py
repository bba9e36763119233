"""GpuMaintenance: planned work that is rolled over some nodes, a few at a time."""

from enum import StrEnum
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from gpumend.api.base import Conditions, Duration, Model, Resource, Time, cel
from gpumend.api.network_test import NetworkTestStatus
from gpumend.api.policy import Selector, Share
from gpumend.api.versions import VersionTally
from gpumend.api.vocabulary import PCI_PATTERN
from gpumend.api.vocabulary import PlannedStep as PlannedStep

DEFAULT_UNAVAILABLE = "5%"
NodeName = Annotated[str, Field(min_length=1, max_length=253)]
NodeDigests = Annotated[str, Field(max_length=400_000)]


class MaintenancePhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    STOPPED = "Stopped"
    """So many nodes failed in a row that the work itself is suspect."""
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    """Every node has had its turn, and some failed."""

    @property
    def finished(self) -> bool:
        return self in (MaintenancePhase.SUCCEEDED, MaintenancePhase.FAILED)


class PlannedEnd(StrEnum):
    """The reasons with which a GpuRemediation for planned work ends, beside those of any other."""

    COMPLETED = "Completed"
    STEP_FAILED = "StepFailed"
    CHECKS_FAILED = "ChecksFailed"
    SKIPPED = "Skipped"
    """The step cannot run on this node, or the test came to no verdict."""
    RELEASED = "Released"
    CALLED_OFF = "CalledOff"
    """What asked for the work is gone or has stopped."""
    SUPERSEDED = "Superseded"
    """A fault or a person's request goes first."""
    GAVE_WAY = "GaveWay"
    """A pod needs the node that a periodic test had taken."""


class PlannedWork(Model):
    cause: Literal["Maintenance", "NewNode", "Schedule"]
    """A GpuMaintenance, the policy's `newNodes`, or its `loadTest.every`."""
    step: PlannedStep
    """What is done to the node."""
    gpu: str | None = None
    """The one card that a Hold is for."""
    batch: str | None = None
    """Under a deadline: the key of the job for whose sake nodes are taken together, or else the node's name."""
    maintenance: str | None = None
    """The GpuMaintenance's name."""
    maintenance_uid: str | None = None
    """Its UID. When it is gone, the work is called off."""


def _unchanged(field: str) -> tuple[str, str]:
    same = f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
    return same, f"{field} cannot be changed; delete the GpuMaintenance and make another"


class MaintenanceSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            (
                "has(self.nodes) != has(self.nodeSelector)",
                "exactly one of nodes and nodeSelector is required; `nodeSelector: {}` selects every GPU node",
            ),
            ("!has(self.testFor) || self.step == 'Test'", "testFor is only for the step Test"),
            (
                "!has(self.gpu) || (self.step == 'Hold' && has(self.nodes) && size(self.nodes) == 1)",
                "gpu is only for the step Hold, with one node in nodes",
            ),
            (
                "self.step != 'NetworkTest' || type(self.maxUnavailable) != int || self.maxUnavailable != 1",
                "maxUnavailable must leave room for a pair of nodes, for the step NetworkTest",
            ),
            *map(_unchanged, ("step", "gpu", "nodes", "nodeSelector", "selectedNodes")),
        )
    )
    step: PlannedStep
    """RebootNode, ResetGPU (all GPUs), Test (the load test), NetworkTest (the policy's `networkTest.job` on pairs of
    nodes), or Hold (drain, and keep the node for a person)."""
    nodes: Annotated[list[NodeName], Field(min_length=1, max_length=5000)] | None = None
    """The nodes, by name."""
    gpu: Annotated[str, Field(pattern=PCI_PATTERN, max_length=14)] | None = None
    """For a Hold: only the card at this PCI address is held, where the policy's `isolation` can do that."""
    node_selector: Selector | None = None
    """The GPU nodes with these labels. A node that joins later, or gets the labels later, is left out."""
    selected_nodes: NodeDigests | None = None
    """Written by `maintain`: digests of the names of the nodes in its plan. `nodeSelector` takes no other node."""
    reason: Annotated[str, Field(max_length=500)] = ""
    """Why. It is shown on each node."""
    deadline: Duration | None = None
    """How long after a node's cordon its GPU pods, jobs, notebooks and pods with no controller may keep running.
    Unset, none is ever evicted."""
    max_unavailable: Share = DEFAULT_UNAVAILABLE
    """Nodes held at once: a count, or a share of their policy's nodes rounded up, for a NetworkTest to at least two.
    With 0, no more are taken."""
    test_for: Duration | None = None
    """How long the load test runs, from 5s to 1h. Unset, it is the policy's `loadTest.duration`."""


class NodeProgress(Model):
    node: str
    """The node's name."""
    message: str = ""
    """What it waits for, or how it ended."""


class MaintenanceStatus(Model):
    observed_generation: int = -1
    """The generation that this status describes."""
    phase: MaintenancePhase = MaintenancePhase.PENDING
    """For people. Programs should use the conditions."""
    progress: str = ""
    """Finished nodes and all nodes, such as 3/16."""
    total: int = 0
    """Nodes that it covers."""
    selected_nodes: NodeDigests | None = None
    """Unless the spec has them: digests of the names of the nodes that `nodeSelector` matched at the start."""
    waiting: int = 0
    """Nodes whose turn has not come."""
    active: list[NodeProgress] = []
    """The nodes that it holds now."""
    blocked: list[NodeProgress] = []
    """Up to 20 of the waiting nodes that cannot be taken now, and why."""
    done: list[str] = []
    """The nodes that are finished."""
    failed: list[NodeProgress] = []
    """The nodes on which the step, or the checks after it, failed. Or that a NetworkTest convicted."""
    skipped: list[NodeProgress] = []
    """The nodes on which the step could not run, came to no verdict, or was called off by a person."""
    versions: list[VersionTally] | None = None
    """For RebootNode and Hold: the kernels and drivers that the finished nodes had before and after."""
    network_test: NetworkTestStatus | None = None
    """The pairs of a NetworkTest, and what they show."""
    finished_at: Time | None = None
    """When the last node was finished."""
    conditions: Conditions = []
    """Succeeded is Unknown while it runs. NeedsPerson is True when someone has to act."""


class GpuMaintenance(Resource):
    """Planned work on some GPU nodes, a few at a time. Deleting it cancels the work and gives its nodes back."""

    KIND: ClassVar[str] = "GpuMaintenance"
    spec: MaintenanceSpec
    """What is asked."""
    status: MaintenanceStatus = MaintenanceStatus()
    """How far it has come."""
