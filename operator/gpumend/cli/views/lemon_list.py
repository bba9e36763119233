"""The part of `report` about lemons: the machines and cards that keep failing."""

from collections.abc import Iterator

from gpumend.api.base import Model, Time
from gpumend.api.health import Gpu
from gpumend.cli.nodes import exists, newest_records, reported
from gpumend.cli.state import ClusterState
from gpumend.cli.views.sheet import Sheet
from gpumend.observe.text import counted, some
from gpumend.plan import lemons
from gpumend.plan.lemons import KnownMachine, Tally
from gpumend.plan.snapshot import NodeSnapshot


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


def _last_seen_with(node: NodeSnapshot) -> list[Gpu]:
    baselines = (record.status.baseline for record in newest_records(node))
    return next((baseline.gpus for baseline in baselines if baseline and baseline.gpus), [])


def _machines(cluster: ClusterState) -> Iterator[tuple[NodeSnapshot, list[Gpu]]]:
    """Each machine once, with its GPUs. One that has had several names goes by its last."""
    yield from ((node, reported(node).gpus or _last_seen_with(node)) for node in cluster.present)
    known = {gpu.uuid for node in cluster.present for gpu in reported(node).gpus if gpu.uuid}
    gone = (node for node in cluster.nodes.values() if node.records and not exists(node))
    for node in sorted(gone, key=lambda node: newest_records(node)[0].status.started_at or cluster.now, reverse=True):
        gpus = _last_seen_with(node)
        uuids = {gpu.uuid for gpu in gpus if gpu.uuid}
        if not uuids or 2 * len(uuids & known) < len(uuids):
            yield node, gpus
        known |= uuids


def _lemon(node: NodeSnapshot, gpus: list[Gpu], tally: Tally) -> Lemon:
    failures = [failure for episode in tally.episodes for failure in episode]
    return Lemon(
        node=node.name,
        gone=not exists(node),
        pci=tally.pci,
        uuid=tally.uuid,
        serial=next((gpu.serial for gpu in gpus if gpu.pci == tally.pci), None),
        episodes=len(tally.episodes),
        faults=sorted({failure.label for failure in failures}),
        last_episode=max((failure.began for failure in failures), default=None),
        hung_jobs=tally.hung_jobs,
    )


def find(cluster: ClusterState) -> list[Lemon]:
    """The worst machine first, each followed by its cards."""
    history, hangs = cluster.fleet.history.hardware, lemons.hangs_by_node(cluster.incidents)
    by_machine = []
    for node, gpus in _machines(cluster):
        machine = KnownMachine(node.name, lemons.slots_of(gpus), node.node.created if node.node else None)
        if tallies := history.lemons(machine, hangs.get(node.name, ()), cluster.now):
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


def render(found: list[Lemon], sheet: Sheet, most: int | None) -> None:
    if found:
        machines = counted(len({lemon.node for lemon in found}), "machine")
        sheet.heading(f"Lemons in the last {lemons.PERIOD.days} days ({machines})")
        sheet.table(("NODE", "PART", "SERIAL", "EPISODES", "WHY"), map(_row, found[:most]))
