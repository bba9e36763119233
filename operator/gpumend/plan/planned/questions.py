"""Questions about one node that both the choice of nodes and a node's own turn ask."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.maintenance import GpuMaintenance, PlannedStep, PlannedWork
from gpumend.api.pause import node_pause
from gpumend.api.pods import PodFacts, WaitingPod
from gpumend.api.vocabulary import Feature, OrderAction, Phase
from gpumend.plan import other_controllers, queries
from gpumend.plan.job import grouping
from gpumend.plan.snapshot import NodeSnapshot

NEW_WORK_WITHIN = timedelta(minutes=1)
"""A pod that has waited longer than this beside an idle node evidently cannot use that node."""


def maintenance_of(work: PlannedWork, view: NodeSnapshot) -> GpuMaintenance | None:
    """The GpuMaintenance that asked for this work, unless it has been deleted."""
    found = view.maintenances.get(work.maintenance or "")
    return found if found and found.metadata.uid == work.maintenance_uid else None


def has_startup_taint(view: NodeSnapshot) -> bool:
    """Whether the node has the taint that its policy's `newNodes` names."""
    new_nodes = view.policy.spec.new_nodes if view.policy else None
    return bool(new_nodes and view.node and view.node.has_taint(new_nodes.taint))


def may_be_in_job(pod: PodFacts) -> bool:
    """Whether a pod without a GPU may be part of a job that has some, as a launcher or a Ray head is."""
    return grouping.may_be_in_job(grouping.Lineage.of_facts(pod))


def arrived_pod(view: NodeSnapshot, since: datetime) -> WaitingPod | None:
    """A GPU pod that has come about then or later, has no node, and may fit this one."""
    labels = view.node.labels.items() if view.node else {}.items()
    new = (pod for pod in view.waiting_pods if pod.created >= since - NEW_WORK_WITHIN)
    return next((pod for pod in new if pod.node_selector.items() <= labels), None)


def cannot_test(view: NodeSnapshot) -> str | None:
    """Why the load test cannot run on this node as it is set up."""
    agent = view.health.status.agent if view.health else None
    if view.health is None or agent is None:
        return "no agent has run on this node"
    if OrderAction.VERIFY not in agent.actions:
        return "the agent was installed to watch only"
    if Feature.LOAD_TEST not in (agent.features or ()):
        return "the node's agent has no load test, or has it switched off"
    if any(gpu.mig_enabled for gpu in view.health.status.gpus):
        return "the load test cannot run while MIG is on"
    return None


@dataclass(frozen=True)
class Obstacle:
    message: str
    needs_person: bool = False


def obstacle(view: NodeSnapshot, step: PlannedStep) -> Obstacle | None:
    """Why a node cannot have its turn now."""
    if view.node is None or view.policy is None:
        return Obstacle("no policy selects it", needs_person=True)
    if record := queries.active_record(view):
        quarantined = record.status.phase is Phase.QUARANTINED
        return Obstacle("it is quarantined" if quarantined else f"GpuRemediation {record.name} has it", quarantined)
    if view.node.hold or queries.responses(view):
        return Obstacle("a fault goes first")
    if has_startup_taint(view):
        return Obstacle("it has not passed its test as a new node")
    if node_pause(view.node.annotations, view.now):
        return Obstacle("it is paused")
    if work := other_controllers.at_work(view.node):
        return Obstacle(work)
    if step is not PlannedStep.HOLD and not view.agent_answers:
        return Obstacle("its agent is not reporting", needs_person=True)
    return None
