"""`report NODE|CARD`: what a hardware vendor asks for. It leaves the cluster, so tenants' pod names stay out."""

import re
from collections.abc import Callable

from gpumend.api.base import Json, Model, Time
from gpumend.api.health import CheckStatus, Fault, Gpu, RdmaPort
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import GpuState, Phase, Source
from gpumend.cli.nodes import newest_records, reported
from gpumend.cli.problems import Problem
from gpumend.cli.state import ClusterState
from gpumend.cli.views import hardware
from gpumend.cli.views.period import Period, past_the_records, retention
from gpumend.cli.views.screen import WARN, Screen, clock
from gpumend.cli.views.timeline import Moment, timeline
from gpumend.observe.text import some
from gpumend.plan import queries
from gpumend.plan.remediations import is_drill, planned_work
from gpumend.plan.snapshot import NodeSnapshot


class Episode(Model):
    name: str
    node: str
    phase: Phase
    driver_version: str | None
    gpus: list[Gpu]
    """The faulty GPUs as they were then: a card may have been swapped since."""
    faults: list[Fault]
    timeline: list[Moment]
    kernel_lines: list[str]
    nvml: list[str]


class Card(Model):
    """The card that was asked for. The GPUs of one board have the same serial number."""

    name: str
    node: str
    present: bool
    """False if the node is only where it was last seen."""
    gpus: list[Gpu]


class Ticket(Model):
    time: Time
    node: str
    card: Card | None = None
    simulated: bool
    system: dict[str, str]
    gpus: list[Gpu]
    rdma_ports: list[RdmaPort] = []
    checks: list[CheckStatus] = []
    current_faults: list[Fault]
    episodes: list[Episode]
    warnings: list[str] = []
    errors: list[str]


def _redactor(node: NodeSnapshot) -> Callable[[str], str]:
    """A function that takes pods' names out of a text. It knows them by the namespaces that were seen on this node."""
    statuses = [record.status for record in node.records]
    gpus = [*reported(node).gpus, *(gpu for status in statuses if status.baseline for gpu in status.baseline.gpus)]
    namespaces = {path.partition("/")[0] for gpu in gpus for path in gpu.pods or []}
    namespaces |= {pod.namespace for status in statuses for pod in status.evicted_pods}
    pattern = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, namespaces))})/[\w./-]*\w")
    return lambda text: pattern.sub("(a pod)", text) if namespaces else text


def _card(gpu: Gpu, redact: Callable[[str], str]) -> Gpu:
    test = gpu.load_test
    return gpu.replace(pods=None, load_test=test.replace(message=redact(test.message)) if test else None)


def _episode(record: GpuRemediation, redact: Callable[[str], str]) -> Episode:
    status, baseline = record.status, record.status.baseline
    saved = [step.evidence for step in status.steps if step.evidence]
    lines = [*(x for e in saved for x in e.kernel_lines), *(x for f in status.faults for x in f.evidence or [])]
    faulty = {fault.pci for fault in status.faults if fault.is_gpu}
    return Episode(
        name=record.name,
        node=record.spec.node_name,
        phase=status.phase,
        driver_version=baseline.driver_version if baseline else None,
        gpus=[_card(gpu, redact) for gpu in baseline.gpus if gpu.pci in faulty] if baseline else [],
        faults=[fault.replace(message=redact(fault.message)) for fault in status.faults],
        timeline=[moment.replace(message=redact(moment.message)) for moment in timeline(record)],
        kernel_lines=list(dict.fromkeys(lines)),
        nvml=saved[0].nvml if saved else [],
    )


def _episodes(node: NodeSnapshot, period: Period) -> list[Episode]:
    redact = _redactor(node)
    real = (record for record in newest_records(node) if not (is_drill(record.status) or planned_work(record)))
    return [_episode(record, redact) for record in real if period.has(record.status)]


def ticket(cluster: ClusterState, node: NodeSnapshot, body: Json, period: Period) -> Ticket:
    """Gathers one node's ticket. `body` is the Node, or empty if it is gone."""
    info, health = (body.get("status") or {}).get("nodeInfo") or {}, reported(node)
    system = {
        "driverVersion": health.driver.version if health.driver else None,
        "instanceType": node.node.labels.get("node.kubernetes.io/instance-type") if node.node else None,
        "providerID": (body.get("spec") or {}).get("providerID"),
        **{key: info.get(key) for key in ("systemUUID", "osImage", "kernelVersion", "architecture")},
    }
    redact = _redactor(node)
    return Ticket(
        time=cluster.now,
        node=node.name,
        simulated=bool(health.agent and health.agent.simulated),
        system={key: value for key, value in system.items() if value},
        gpus=[_card(gpu, redact) for gpu in health.gpus],
        rdma_ports=health.rdma_ports or [],
        checks=health.checks or [],
        current_faults=[
            f.replace(message=redact(f.message)) for f in queries.current_faults(node) if f.source != Source.DRILL
        ],
        episodes=_episodes(node, period),
        warnings=past_the_records(retention([node.policy]), period, cluster.now),
        errors=cluster.errors,
    )


def _named(gpus: list[Gpu], name: str) -> list[Gpu]:
    """Those with this serial number or UUID. A UUID may be given without its `GPU-`."""
    wanted = name.strip().lower()
    return [
        g for g in gpus if wanted and {wanted, f"gpu-{wanted}"} & {(g.serial or "").lower(), (g.uuid or "").lower()}
    ]


def _recorded(record: GpuRemediation, name: str) -> list[Gpu]:
    return _named(record.status.baseline.gpus, name) if record.status.baseline else []


def find_card(cluster: ClusterState, name: str) -> Card | None:
    """Where the card with this serial number or UUID is, or was last seen."""
    listed = [(node, gpus) for node in cluster.present if (gpus := _named(reported(node).gpus, name))]
    # A node goes on listing a card that was taken out, as Missing.
    there = [(node, gpus) for node, gpus in listed if any(gpu.state is not GpuState.MISSING for gpu in gpus)]
    if there[1:]:
        raise Problem(f"{some([node.name for node, _ in there])} each have a GPU {name}. Name the node.")
    records = (record for node in cluster.nodes.values() for record in node.records if _recorded(record, name))
    if there or listed:
        node, gpus = (there or listed)[0]
    elif last := max(records, key=lambda record: record.status.started_at or cluster.now, default=None):
        node, gpus = cluster.nodes[last.spec.node_name], _recorded(last, name)
    else:
        return None
    return Card(name=name, node=node.name, present=bool(there), gpus=[_card(gpu, _redactor(node)) for gpu in gpus])


def of_card(of_node: Ticket, card: Card, cluster: ClusterState, period: Period) -> Ticket:
    """Narrows the ticket of a card's node to that card, and adds the card's episodes in other nodes."""
    nodes = (node for node in cluster.nodes.values() if any(_recorded(each, card.name) for each in node.records))
    episodes = [each for node in nodes for each in _episodes(node, period) if _named(each.gpus, card.name)]
    gpus = _named(of_node.gpus, card.name)
    slots = {None, *(gpu.pci for gpu in gpus)} if gpus else set()
    return of_node.replace(
        card=card,
        gpus=gpus,
        rdma_ports=[],
        current_faults=[fault for fault in of_node.current_faults if fault.is_gpu and fault.pci in slots],
        episodes=sorted(episodes, key=lambda each: max(fault.first_seen for fault in each.faults), reverse=True),
    )


def _cards(gpus: list[Gpu], screen: Screen, *, state: bool) -> None:
    for gpu in gpus:
        screen.say((gpu.pci, "bold"), f"  {gpu.model or 'model unknown'}", f"  {gpu.state}" * state, indent=2)
        screen.verbatim(f"serial {gpu.serial or 'not reported'}, VBIOS {gpu.vbios or 'not reported'}", indent=4)
        screen.verbatim(gpu.uuid or "UUID not reported", indent=4)


def _faults(faults: list[Fault], screen: Screen) -> None:
    screen.table((), [(clock(f.first_seen), f"{f.title}, {f.count:,}x: {f.message}") for f in faults])


def render(found: Ticket, screen: Screen) -> None:
    card, subject = found.card, f"node {found.node}"
    if card:
        subject = f"card {card.name}, {'in' if card.present else 'last seen in'} {subject}"
    screen.say((f"GPU report for {subject}, {clock(found.time)}. Times are UTC.", "bold"))
    if found.simulated:
        screen.say(("! These GPUs are simulated.", WARN))
    screen.warnings(found.warnings)
    screen.table((), found.system.items())
    screen.heading("The card" if card else f"GPUs now ({len(found.gpus)})")
    _cards(card.gpus if card else found.gpus, screen, state=bool(found.gpus))
    hardware.show_load_tests(found.gpus, found.time, screen)
    every_fault = [*found.current_faults, *(fault for episode in found.episodes for fault in episode.faults)]
    hardware.show_ports(found.rdma_ports, every_fault, screen, everything=True)
    hardware.show_checks(found.checks, screen, everything=False)
    screen.heading("Faults now" if found.current_faults else "No fault is listed now.")
    _faults(found.current_faults, screen)
    in_episodes = {line for episode in found.episodes for line in episode.kernel_lines}
    for line in (line for fault in found.current_faults for line in fault.evidence or [] if line not in in_episodes):
        screen.verbatim(line, indent=4)
    for episode in found.episodes:
        screen.heading(f"Episode {episode.name}: {episode.phase}, driver {episode.driver_version or 'unknown'}")
        _cards(episode.gpus, screen, state=False)
        _faults(episode.faults, screen)
        screen.table((), [(clock(m.time), m.event, m.message) for m in episode.timeline if m.event != "Fault"])
        for heading, lines in (
            ("Kernel log and readings:", episode.kernel_lines),
            ("NVML before the first step:", episode.nvml),
        ):
            if lines:
                screen.say(heading, indent=2)
            for line in lines:
                screen.verbatim(line, indent=4)
    screen.errors(found.errors)
