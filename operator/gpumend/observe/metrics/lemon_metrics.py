"""The gauges that name the machines and cards that keep failing."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Protocol

from prometheus_client.core import Metric

from gpumend.api.incident import GpuJobIncident
from gpumend.api.nodes import NodeFacts
from gpumend.observe.metrics import series
from gpumend.plan import lemons
from gpumend.plan.lemons import HardwareHistory, KnownMachine, Slots
from gpumend.plan.snapshot import Policy

MOST_NAMED = 100


class HistoryView(Protocol):
    hardware: HardwareHistory
    slots: dict[str, Slots]


class MachinesView(Protocol):
    @property
    def nodes(self) -> Mapping[str, NodeFacts]: ...
    @property
    def policies(self) -> Mapping[str, Policy]: ...
    @property
    def policy_of(self) -> Mapping[str, str]: ...
    @property
    def history(self) -> HistoryView: ...


def lemon_gauges(fleet: MachinesView, incidents: Iterable[GpuJobIncident], now: datetime) -> Iterator[Metric]:
    """Reads only the operator's indexes, so a scrape unpacks no record."""
    history, hangs = fleet.history, lemons.hangs_by_node(incidents)
    nodes = Counter[tuple[str, ...]]({(name,): 0 for name in fleet.policies})
    named: dict[tuple[str, ...], float] = {}
    for name, policy in fleet.policy_of.items():
        machine = KnownMachine(name, history.slots.get(name, {}), fleet.nodes[name].created)
        tallies = history.hardware.lemons(machine, hangs.get(name, ()), now)
        nodes[policy,] += bool(tallies)
        for tally in tallies:
            part = (policy, name, tally.pci or "", tally.uuid or "")
            if tally.keeps_failing:
                named[*part, "HardwareEpisodes"] = len(tally.episodes)
            if tally.hangs_jobs:
                named[*part, "HungJobs"] = len(tally.hung_jobs)
    yield series.LEMON_NODES.family(nodes)
    yield series.LEMONS.family(dict(heapq.nsmallest(MOST_NAMED, named.items(), key=lambda item: (-item[1], item[0]))))
