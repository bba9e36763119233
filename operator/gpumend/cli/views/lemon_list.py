"""The part of `report` about lemons: the machines and cards that keep failing. No I/O."""

from collections.abc import Iterator

from gpumend.api.base import Model, Time
from gpumend.api.health import Gpu
from gpumend.cli.reads.cluster import GpuNode, Snapshot
from gpumend.cli.views.screen import Screen
from gpumend.observe.text import counted, some
from gpumend.plan import lemons
from gpumend.plan.lemons import Entry, HardwareHistory, Machine, Tally


class Lemon(Model):
    node: str
    gone: bool = False
    """The machine has left the cluster, and this was its name."""
    pci: str | None = None
    """Absent for the machine as a whole."""
    uuid: str | None = None
    serial: str | None = None
    episodes: int
    faults: list[str]
    last_episode: Time | None
    hung_jobs: list[str]
    """The jobs in whose hangs it was the suspect, as namespace/Kind/name."""


def _last_seen_with(node: GpuNode) -> list[Gpu]:
    baselines = (record.status.baseline for record in reversed(node.records))
    return next((baseline.gpus for baseline in baselines if baseline and baseline.gpus), [])


def _machines(snapshot: Snapshot) -> Iterator[tuple[GpuNode, list[Gpu]]]:
    """Each machine once, with its GPUs. One that has had several names goes by its last."""
    yield from ((node, node.seen.gpus or _last_seen_with(node)) for node in snapshot.present)
    known = {gpu.uuid for node in snapshot.present for gpu in node.seen.gpus if gpu.uuid}
    gone = (node for node in snapshot.nodes.values() if node.records and not (node.facts or node.health))
    for node in sorted(gone, key=lambda node: node.records[-1].status.started_at or snapshot.now, reverse=True):
        gpus = _last_seen_with(node)
        uuids = {gpu.uuid for gpu in gpus if gpu.uuid}
        if not uuids or 2 * len(uuids & known) < len(uuids):
            yield node, gpus
        known |= uuids


def _lemon(node: GpuNode, gpus: list[Gpu], tally: Tally) -> Lemon:
    failures = [failure for episode in tally.episodes for failure in episode]
    return Lemon(
        node=node.name,
        gone=not (node.facts or node.health),
        pci=tally.pci,
        uuid=tally.uuid,
        serial=next((gpu.serial for gpu in gpus if gpu.pci == tally.pci), None),
        episodes=len(tally.episodes),
        faults=sorted({failure.label for failure in failures}),
        last_episode=max((failure.began for failure in failures), default=None),
        hung_jobs=tally.hung_jobs,
    )


def find(snapshot: Snapshot) -> list[Lemon]:
    """The worst machine first, each followed by its cards."""
    history, hangs = HardwareHistory(), lemons.hangs_by_node(snapshot.incidents)
    for record in (record for node in snapshot.nodes.values() for record in node.records):
        history.put(record.name, Entry.of(record))
    by_machine = []
    for node, gpus in _machines(snapshot):
        machine = Machine(node.name, lemons.slots_of(gpus), node.facts.created if node.facts else None)
        if tallies := history.lemons(machine, hangs.get(node.name, ()), snapshot.now):
            by_machine.append([_lemon(node, gpus, tally) for tally in tallies])
    by_machine.sort(key=lambda found: (found[0].gone, -found[0].episodes, -len(found[0].hung_jobs), found[0].node))
    return [lemon for found in by_machine for lemon in found]


def _row(lemon: Lemon) -> list[str]:
    hangs = f"the suspect in hangs of {some(lemon.hung_jobs)}" if lemon.hung_jobs else ""
    return [
        lemon.node + " (gone)" * lemon.gone,
        lemon.pci or "machine",
        lemon.serial or "",
        str(lemon.episodes),
        "; ".join(filter(None, (", ".join(lemon.faults), hangs))),
    ]


def render(found: list[Lemon], screen: Screen, most: int | None) -> None:
    if found:
        machines = counted(len({lemon.node for lemon in found}), "machine")
        screen.heading(f"Lemons in the last {lemons.PERIOD.days} days ({machines})")
        screen.table(("NODE", "PART", "SERIAL", "EPISODES", "WHY"), map(_row, found[:most]))
