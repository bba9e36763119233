"""Questions about one node that both the choice of nodes and a node's own turn ask."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.maintenance import PlannedStep
from gpumend.api.nodes import NodeFacts
from gpumend.api.pause import node_pause
from gpumend.api.pods import PodFacts, WaitingPod
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import CheckName, Feature, OrderAction, Phase
from gpumend.plan import convictions, isolation, other_controllers, precedence, queries
from gpumend.plan.gpu_users import Role, role_of
from gpumend.plan.job import grouping
from gpumend.plan.snapshot import NodeSnapshot, Policy

NEW_WORK_WITHIN = timedelta(minutes=1)
"""A pod that has waited longer than this beside an idle node evidently cannot use that node."""


def has_startup_taint(snapshot: NodeSnapshot) -> bool:
    """Whether the node has the taint that its policy's `newNodes` names."""
    new_nodes = snapshot.policy.spec.new_nodes if snapshot.policy else None
    return bool(new_nodes and snapshot.node and snapshot.node.has_taint(new_nodes.taint))


def may_be_in_job(pod: PodFacts) -> bool:
    """Whether a pod without a GPU may be part of a job that has some, as a launcher or a Ray head is."""
    return grouping.may_be_in_job(grouping.Lineage.of_facts(pod))


def is_server(pod: PodFacts) -> bool:
    """Whether a pod has GPUs for work that is not meant to end, as a Deployment's has."""
    is_workload = bool(pod.gpus) and not pod.daemon and role_of(pod) is Role.WORKLOAD
    return is_workload and not grouping.meant_to_end(grouping.Lineage.of_facts(pod))


def arrived_pod(snapshot: NodeSnapshot, since: datetime) -> WaitingPod | None:
    """A GPU pod that has come about then or later, has no node, and may fit this one."""
    labels = snapshot.node.labels.items() if snapshot.node else {}.items()
    new = (pod for pod in snapshot.waiting_pods if pod.created >= since - NEW_WORK_WITHIN)
    return next((pod for pod in new if pod.node_selector.items() <= labels), None)


def cannot_test(snapshot: NodeSnapshot) -> str | None:
    """Why the load test cannot run on this node as it is set up."""
    agent = snapshot.health.status.agent if snapshot.health else None
    if snapshot.health is None or agent is None:
        return "no agent has run on this node"
    if OrderAction.VERIFY not in agent.actions:
        return "the agent was installed to watch only"
    if Feature.LOAD_TEST not in (agent.features or ()):
        return "the node's agent has no load test, or has it switched off"
    if any(gpu.mig_enabled for gpu in snapshot.health.status.gpus):
        return "the load test cannot run while MIG is on"
    if pci := isolation.set_aside_address(snapshot):
        return f"the load test needs every GPU, and {pci} is out"
    for fault, _ in queries.forced_faults(snapshot):
        if fault.check == CheckName.LOAD_TEST:
            return f"a person has accepted {fault.title}, which it would only report again"
    return None


@dataclass(frozen=True)
class Obstacle:
    message: str
    needs_person: bool = False


def _left_alone(node: NodeFacts, now: datetime) -> Obstacle | None:
    why = "it is paused" if node_pause(node.annotations, now) else other_controllers.at_work(node)
    return Obstacle(why) if why else None


def awaits_new_test(snapshot: NodeSnapshot) -> bool:
    """Whether the node is held and drained for a conviction alone. A network test then needs no turn of it."""
    record = queries.active_record(snapshot)
    wait = record.status.waiting if record else None
    if not (record and record.status.phase is Phase.WAITING and wait and wait.reason == WaitReason.RECOVERY):
        return False
    faults = [each.fault for each in queries.responses(snapshot)] or record.status.faults
    return {fault.id for fault in faults} == {convictions.FAULT_ID}


def cannot_test_network(policy: Policy | None) -> str | None:
    """Why a network test can never run on this policy's nodes."""
    return f"policy {policy.name} has no networkTest.job" if policy and not policy.spec.network_test.job else None


def missing_right(step: PlannedStep, denied: frozenset[str]) -> Obstacle | None:
    """Why no node can have this step until the chart gives the operator a further right."""
    if step is PlannedStep.NETWORK_TEST and "checkJobs" in denied:
        return Obstacle("the operator may not create Jobs: set operator.permissions.checkJobs", needs_person=True)
    return None


def obstacle(snapshot: NodeSnapshot, step: PlannedStep, gpu: str | None = None) -> Obstacle | None:
    """Why a node, or the one card that a Hold is for, cannot have its turn now."""
    if snapshot.node is None or snapshot.policy is None:
        return Obstacle("no policy selects it", needs_person=True)
    if gpu and gpu == isolation.set_aside_address(snapshot):
        return Obstacle(f"GPU {gpu} is out already", needs_person=True)
    if step is PlannedStep.NETWORK_TEST and awaits_new_test(snapshot):
        paused = snapshot.pause.reasons or snapshot.policy.spec.suspend
        return Obstacle("it is paused") if paused else _left_alone(snapshot.node, snapshot.now)
    newcomer, records = precedence.claimant_of_step(step, gpu), queries.open_records(snapshot)
    if record := next((record for record in records if not precedence.admits(newcomer, record)), None):
        if record.status.phase is Phase.QUARANTINED:
            return Obstacle("it is quarantined", needs_person=True)
        wait = record.status.waiting
        return Obstacle(f"GpuRemediation {record.name} has it", needs_person=bool(wait and wait.needs_person))
    # Whether a stuck workload goes first depends on its pods, which the node's own turn looks at.
    faulty = newcomer is not precedence.Claimant.HOLD and any(not each.stuck for each in queries.responses(snapshot))
    if faulty or (not records and (snapshot.node.hold or snapshot.unfinished)):
        return Obstacle("a fault goes first")
    if has_startup_taint(snapshot) and newcomer is not precedence.Claimant.HOLD:
        return Obstacle("it has not passed its test as a new node")
    if found := _left_alone(snapshot.node, snapshot.now):
        return found
    if step not in (PlannedStep.HOLD, PlannedStep.NETWORK_TEST) and not snapshot.agent_answers:
        return Obstacle("its agent is not reporting", needs_person=True)
    return None
