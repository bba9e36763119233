"""`status`: do I have to act, which nodes are out, and what does each wait for?"""

import asyncio
import time
from collections import Counter, defaultdict
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import Model, Time
from gpumend.api.vocabulary import Mode, Phase
from gpumend.cli.oncall.options import Output
from gpumend.cli.oncall.session import Session, explain_error
from gpumend.cli.oncall.snapshot import Snapshot, gather
from gpumend.cli.oncall.views.node_summary import PLUGIN, FleetNotice, NodeSummary, State, notices, summarize_node
from gpumend.cli.oncall.views.screen import BAD, FAINT, GOOD, WARN, Part, Screen, age
from gpumend.kube.client import ApiError
from gpumend.observe.text import counted, some

MOST_ROWS = 8
ALIKE = 4
"""This many nodes with the same story share a row."""
SHORT_NAME = 20
WATCH_SECONDS = 2.0
_SECTIONS = {
    State.NEEDS_PERSON: ("Needs a person", BAD),
    State.REPAIRING: ("Being repaired", "bold"),
    State.WAITING: ("Waiting", "bold"),
    State.UNKNOWN: ("Health unknown", "bold"),
    State.REPORTED: ("Reported only", "bold"),
}


class Totals(Model):
    nodes: int
    gpus: int
    out_of_service: int
    needs_person: int
    healthy: int
    repaired_last_day: int


class PolicyUse(Model):
    name: str
    mode: Mode
    nodes: int
    cordoned: int
    max_cordoned: int
    repairing: int
    max_repairing: int
    quarantined: int
    queued: int


class FleetStatus(Model):
    time: Time
    needs_person: bool
    leader: str | None
    totals: Totals
    notices: list[FleetNotice]
    nodes: list[NodeSummary]
    """Every node that is not healthy, most pressing first."""
    paused_nodes: list[str]
    policies: list[PolicyUse]
    errors: list[str]


def summarize(snapshot: Snapshot) -> FleetStatus:
    now, present, order = snapshot.now, snapshot.present, list(State)
    standings = [
        summarize_node(node, now) for node in snapshot.nodes.values() if node.facts or node.health or node.active
    ]
    states = Counter(each.state for each in standings)
    ended = (record.status for node in snapshot.nodes.values() for record in node.records)
    told = notices(snapshot)
    return FleetStatus(
        time=now,
        needs_person=bool(states[State.NEEDS_PERSON]) or any(notice.needs_person for notice in told),
        leader=snapshot.leader or None,
        totals=Totals(
            nodes=len(present),
            gpus=sum(len(node.seen.gpus) for node in present),
            out_of_service=sum(node.held for node in present),
            needs_person=states[State.NEEDS_PERSON],
            healthy=states[State.HEALTHY],
            repaired_last_day=sum(
                s.phase is Phase.SUCCEEDED and now - (s.finished_at or now) < timedelta(days=1) for s in ended
            ),
        ),
        notices=told,
        nodes=sorted(
            (each for each in standings if each.state is not State.HEALTHY),
            key=lambda each: (order.index(each.state), each.since or now, each.node),
        ),
        paused_nodes=[node.name for node in present if node.facts and keys.PAUSED in node.facts.annotations],
        policies=[
            PolicyUse.model_validate({**status.wire(), "name": policy.name, "mode": policy.spec.mode})
            for policy, status in snapshot.policies
        ],
        errors=snapshot.errors,
    )


def _groups(nodes: list[NodeSummary], everything: bool) -> list[list[NodeSummary]]:
    """Largest first. Nodes are merged by reason alone when their stories would still not fit."""
    if everything or len(nodes) < ALIKE:
        return [[node] for node in nodes]
    for by_message in (True, False):
        alike = defaultdict(list)
        for node in nodes:
            alike[node.reason, node.message if by_message else ""].append(node)
        least = ALIKE if by_message else 2
        groups = [part for same in alike.values() for part in ([same] if len(same) >= least else [[n] for n in same])]
        if len(groups) <= MOST_ROWS:
            break
    return sorted(groups, key=len, reverse=True)


def _row(group: list[NodeSummary], now: datetime) -> list[Part]:
    first = group[0]
    faults = {node.fault_label or "" for node in group}
    same = all(node.message == first.message for node in group)
    story = f"{first.reason}: " + (first.message if same else f"for example, {first.message}")
    if len(group) > 1:
        story += f" [{some([node.node for node in group])}]" if len(first.node) <= SHORT_NAME else ""
    elif first.until and first.until > now and first.state is State.WAITING:
        story += f" ({age(first.until, now)} left)"
    out = {node.cordoned for node in group}
    return [
        (first.node if len(group) == 1 else counted(len(group), "node"), "bold"),
        "some" if len(out) > 1 else "yes" if first.cordoned else "no",
        age(first.since, now),
        faults.pop() if len(faults) == 1 else f"{len(faults)} kinds",
        story.removesuffix(": "),
    ]


def _what_to_do(nodes: list[NodeSummary], screen: Screen) -> None:
    by_advice = defaultdict[tuple[str, str], dict[str, None]](dict)
    for node in nodes:
        if node.advice:
            by_advice[node.reason, node.advice.text] |= {node.advice.command: None} if node.advice.command else {}
    for (reason, text), commands in by_advice.items():
        screen.gap()
        more = f" For the first of {len(commands):,}:" if len(commands) > ALIKE else ""
        screen.say((f"{reason}: ", "bold"), text + more, indent=2)
        for command in list(commands)[: 1 if more else None]:
            screen.command(command, 4)


def show_notices(told: list[FleetNotice], screen: Screen) -> None:
    for notice in told:
        screen.say((f"! {notice.message}", BAD if notice.needs_person else WARN))
        if notice.command:
            screen.command(notice.command, 4)


def show_errors(errors: list[str], screen: Screen) -> None:
    if errors:
        screen.heading("This is incomplete", BAD)
        for error in errors[:MOST_ROWS]:
            screen.say(error, indent=2)


def _headline(status: FleetStatus) -> Part:
    count = status.totals.needs_person
    if count:
        return f"{counted(count, 'node')} need{'s' * (count == 1)} a person.", BAD
    if status.needs_person:
        return "gpumend itself needs a person.", BAD
    return ("Nothing that could be read needs a person.", WARN) if status.errors else ("Nothing needs a person.", GOOD)


def render(status: FleetStatus, screen: Screen, *, everything: bool) -> None:
    totals, shortened = status.totals, False
    screen.say(_headline(status))
    screen.say(
        f"{counted(totals.nodes, 'node')}, {counted(totals.gpus, 'GPU')}: {totals.healthy:,} healthy, "
        f"{totals.out_of_service:,} out of service. {counted(totals.repaired_last_day, 'repair')} in 24h."
    )
    show_notices(status.notices, screen)
    if status.paused_nodes:
        screen.say((f"! Paused: {some(status.paused_nodes, MOST_ROWS)}", WARN))
    for state, (heading, style) in _SECTIONS.items():
        if nodes := [node for node in status.nodes if node.state is state]:
            groups = _groups(nodes, everything)
            shortened |= len(groups) < len(nodes)
            screen.heading(f"{heading} ({len(nodes):,})", style)
            screen.table(("NODE", "OUT", "FOR", "FAULT", "WHY"), (_row(group, status.time) for group in groups))
            _what_to_do(nodes, screen)
    screen.gap()
    screen.table(
        ("POLICY", "MODE", "NODES", "CORDONED", "REPAIRING", "QUARANTINED", "QUEUED"),
        (
            (
                *(p.name, p.mode, str(p.nodes)),
                *(f"{p.cordoned} of {p.max_cordoned}", f"{p.repairing} of {p.max_repairing}"),
                *(str(p.quarantined), str(p.queued)),
            )
            for p in status.policies
        ),
        indent=0,
    )
    if status.nodes:
        screen.gap()
        screen.say((f"One node's story: {PLUGIN} explain NODE" + ". Every node: --all" * shortened, FAINT))
    show_errors(status.errors, screen)


async def watch(session: Session, *, everything: bool) -> None:
    """In a terminal it redraws. Elsewhere it prints again whenever something has changed."""
    last: FleetStatus | None = None
    while True:
        began, screen = time.monotonic(), Screen()
        live = screen.console.is_terminal and session.flags.output is Output.TEXT
        try:
            status = summarize(await gather(session))
        except ApiError as error:
            if last is None:
                raise
            session.tell(f"error: {explain_error(error)} Trying again.")
        else:
            if live:
                render(status, screen, everything=everything)
                screen.redraw(f"{status.time:%H:%M:%S} UTC. Ctrl-C ends it.")
            elif last is None or status != last.replace(time=status.time):
                if session.flags.output is not Output.JSON:
                    print(f"--- # {status.time:%H:%M:%S} UTC", flush=True)
                session.show(status, lambda s, on: render(s, on, everything=everything))
            last = status
        await asyncio.sleep(max(WATCH_SECONDS, 5 * (time.monotonic() - began)))  # A large fleet is read less often.
