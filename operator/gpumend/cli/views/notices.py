"""What is to be said of the fleet as a whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from pydantic import Field

from gpumend.api.base import Model, Time, find_condition
from gpumend.api.remediation import WaitReason
from gpumend.api.vocabulary import format_duration
from gpumend.cli.nodes import is_held, planned_work_of, reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views.screen import BAD, PLUGIN, WARN, Screen, age
from gpumend.observe.text import counted, some
from gpumend.plan import node_faults, queries, remediations
from gpumend.plan.expect import SHORTFALL
from gpumend.plan.policies import TESTING
from gpumend.plan.snapshot import NodeSnapshot

SIMULATED = "Simulated"
IDLE_SIGNAL = "SignalDoesNotCount"


class FleetNotice(Model):
    """About the fleet as a whole."""

    reason: str
    message: str
    needs_person: bool = False
    command: str | None = None
    policy: str | None = Field(default=None, exclude=True)
    """The one policy that it is about, if it is about one."""
    nodes: int | None = None
    """How many nodes it is about, if it is about hardware and not about gpumend."""
    incident: str | None = None
    """The id of the shared incident that it is about."""
    domain: str | None = None
    """That incident's rack or switch."""
    until: Time | None = None
    """When it ends by itself."""


def _faulty_and_queued(cluster: ClusterState, node: NodeSnapshot) -> bool:
    record = queries.active_record(node)
    if not (record and record.status.waiting and record.status.waiting.reason == WaitReason.CORDON_BUDGET):
        return False
    faults = record.status.faults
    all_shared = faults and all(cluster.shared_incident(node, fault) for fault in faults)
    return not (all_shared or remediations.only_stuck(record.status))


def _is_silent(node: NodeSnapshot) -> bool:
    """A node that is down for planned work, or is still starting, is meant to be."""
    if node.agent_answers:
        return False
    work = planned_work_of(node)
    return not (work and (is_held(node) or work.cause == "NewNode"))


def idle_signals(nodes: Iterable[NodeSnapshot]) -> Iterator[FleetNotice]:
    """One notice for each signal whose time is still far off, and one for each whose time is of no use."""
    groups = defaultdict(list)
    for node in nodes:
        for signal, sighting in node_faults.sightings(node):
            if not sighting.counts(node.now):
                groups[signal.name, sighting.unusable].append((node, sighting))
    for (name, unusable), group in groups.items():
        node, first = min(group, key=lambda each: (each[1].starts or each[0].now, each[0].name))
        what = "is ignored" if unusable else f"begins to count in {age(first.starts, node.now)}"
        more = f" It is also set on {counted(len(group) - 1, 'other node')}." if group[1:] else ""
        yield FleetNotice(reason=IDLE_SIGNAL, message=f"Signal {name} {what} on {node.name}: {first.message}.{more}")


def missing_permissions(policy: str, missing: list[str]) -> str:
    values = {"agent.actions" if name in ("cordon", "evict") else f"operator.permissions.{name}" for name in missing}
    return f"Policy {policy} needs rights that the operator lacks. Set the chart's {' and '.join(sorted(values))}."


def _about_many_nodes(cluster: ClusterState) -> Iterator[FleetNotice]:
    """One notice for each shared incident, and one for each pool that falls short of `expect`."""
    for each in cluster.shared_incidents.values():
        lasted = format_duration(max(0, (cluster.now - each.since).total_seconds()))
        message = f"{each.message}. It began {lasted} ago, on {some(each.members, total=each.nodes)}."
        yield FleetNotice(
            reason=WaitReason.SHARED_INCIDENT,
            message=message,
            needs_person=not each.handled,
            nodes=each.nodes,
            incident=each.id,
            domain=each.domain,
        )
    for policy, status in cluster.policies:
        for short in status.shortfalls or []:
            message = f"{short.message}. They are {some(short.members, total=short.nodes)}."
            yield FleetNotice(
                reason=SHORTFALL, message=message, needs_person=True, policy=policy.name, nodes=short.nodes
            )


def notices(cluster: ClusterState) -> list[FleetNotice]:
    found, nodes = list(_about_many_nodes(cluster)), cluster.present
    if cluster.leader is None:
        message = (
            f"No operator holds the Lease in namespace {cluster.fleet.namespace}: nothing is repaired or released."
        )
        command = f"kubectl -n {cluster.fleet.namespace} get pods"
        found.append(FleetNotice(reason="NoOperator", message=message, needs_person=True, command=command))
    if cluster.fleet.pause.reasons:
        message = f"The fleet is paused: {'; '.join(cluster.fleet.pause.reasons)}"
        found.append(
            FleetNotice(reason="Paused", message=message, until=cluster.fleet.pause.until, command=f"{PLUGIN} resume")
        )
    if not cluster.policies:
        found.append(
            FleetNotice(reason="NoPolicy", message="There is no GpuRemediationPolicy: faults are only reported.")
        )
    for policy, status in cluster.policies:
        ready = find_condition(status.conditions, "Ready")
        if ready and ready.status == "False" and ready.reason != "Paused":
            message = f"Policy {policy.name} starts no repair: {ready.message.replace('`', '')}"
            person = ready.reason != "Suspended"
            found.append(FleetNotice(reason=ready.reason, message=message, needs_person=person, policy=policy.name))
        if (testing := find_condition(status.conditions, TESTING)) and testing.status == "False":
            message = f"Policy {policy.name} tests no node: {testing.message.replace('`', '')}"
            found.append(FleetNotice(reason=testing.reason, message=message, needs_person=True, policy=policy.name))
        if status.missing_permissions and policy.spec.acts:
            message = missing_permissions(policy.name, status.missing_permissions)
            found.append(
                FleetNotice(reason="MissingPermission", message=message, needs_person=True, policy=policy.name)
            )
    if queued := sum(_faulty_and_queued(cluster, node) for node in nodes):
        message = f"The cordon budget is used up, so {counted(queued, 'faulty node')} can still be given pods."
        found.append(FleetNotice(reason=WaitReason.CORDON_BUDGET, message=message))
    if cluster.maintenances is None and any(work and work.maintenance for work in map(planned_work_of, nodes)):
        message = "The progress of planned work is not shown, because its GpuMaintenance could not be listed."
        found.append(FleetNotice(reason="MaintenancesUnread", message=message))
    if silent := sum(map(_is_silent, nodes)):
        message = f"No agent reports from {counted(silent, 'node')}, so a fault there goes unseen."
        found.append(
            FleetNotice(reason="AgentSilent", message=message, needs_person=silent == len(nodes) + cluster.unread.nodes)
        )
    found += idle_signals(nodes)
    agents = (status.agent for status in map(reported, nodes) if status.agent)
    if simulated := cluster.unread.simulated + sum(bool(agent.simulated) for agent in agents):
        found.append(FleetNotice(reason=SIMULATED, message=f"The GPUs of {counted(simulated, 'node')} are simulated."))
    return found


def show_notices(found: list[FleetNotice], screen: Screen, now: datetime) -> None:
    for notice in found:
        left = f". That ends in {age(notice.until, now)}." if notice.until else ""
        screen.say((f"! {notice.message}{left}", BAD if notice.needs_person else WARN))
        if notice.command:
            screen.command(notice.command, 4)
