"""`gpumend inspect --port`: whether a server of this machine works, idles or hangs."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from gpumend.agent.inspection import watch_processes, watch_server
from gpumend.api.base import Json
from gpumend.api.ranks import Verdict
from gpumend.api.servers import HungServer
from gpumend.cli import verdict
from gpumend.detect.processes.stalls import shows_server_at_work
from gpumend.detect.processes.watch import RankWatch
from gpumend.detect.servers.kinds import ServerKind
from gpumend.detect.servers.pages import Failure
from gpumend.detect.servers.watch import ServerState, ServerWatch
from gpumend.node.nvml.prober import Prober
from gpumend.node.procfs.counters import descendants
from gpumend.node.servers.ports import find_ports
from gpumend.plan.job.groups import server_summary
from gpumend.plan.job.verdict import Judgement, Rank, judge

_PROC = Path("/proc")
_NO_METRICS: dict[Failure | None, str] = {
    None: "has none of the metrics that are looked for; name them with --progress and --waiting",
    Failure.SILENT: "does not answer, and no request is known to wait for it",
    Failure.NOT_FOUND: "has no page /metrics",
    Failure.NOT_HTTP: "does not speak HTTP",
    Failure.LOADING: "is still loading",
    Failure.OTHER: "gives no metrics that can be read: it refuses, redirects, or sends too much or too slowly",
}


@dataclass(frozen=True)
class InspectedServer:
    watch: ServerWatch
    states: Sequence[ServerState]
    hung: HungServer | None
    """Its requests have waited in vain for the whole time."""

    def as_json(self) -> Json:
        kind = {"kind": self.watch.kind.name} if self.watch.kind and self.watch.kind.name else {}
        return {"port": self.watch.port, **kind, **(self.hung.wire() if self.hung else {})}

    def _unless_hung(self) -> tuple[Verdict, str]:
        last = self.states[-1]
        if ServerState.WORKING in self.states:
            return Verdict.WORKING, "serves requests"
        if last is ServerState.WAITING:
            return Verdict.UNKNOWN, "has requests waiting, but has never served one, or has not had them all the time"
        if last is ServerState.UNKNOWN:
            return Verdict.UNKNOWN, _NO_METRICS[self.watch.failure]
        return Verdict.IDLE, "is asleep or paused" if last is ServerState.PAUSED else "has no request to serve"

    def judge(self, ranks: Sequence[Rank], processes: RankWatch) -> tuple[Judgement, str]:
        """The verdict, and what the server does in a few words."""
        name = f"the server on port {self.watch.port}"
        if processes.is_frozen:
            return Judgement(Verdict.UNKNOWN, ranks), f"{name} is in a frozen cgroup"
        found, doing = self._unless_hung()
        if found is Verdict.UNKNOWN and shows_server_at_work(processes.ranks(), processes):
            return Judgement(Verdict.WORKING, ranks), f"{name} computes, loads or compiles"
        if self.hung:
            serving = [replace(rank, server=self.hung) for rank in ranks]
            return judge(serving, worked=True, ends=False), server_summary(self.hung)
        return Judgement(found, ranks), f"{name} {doing}"


async def inspect_server(
    pids: Collection[int], number: int, kinds: Sequence[ServerKind], seconds: float, prober: Prober, *, stacks: bool
) -> tuple[RankWatch, InspectedServer]:
    """Watches the processes, and the server that one of them has on this port. Raises OSError."""
    ports = find_ports(_PROC, descendants(_PROC, pids), [number])
    if not ports:
        verdict.give_up(f"none of these processes is seen to listen on port {number}; for another user's, try as root")
    watch, began = ServerWatch(number, kinds, seconds), datetime.now(UTC)
    processes, states = await asyncio.gather(
        watch_processes(pids, seconds, prober, stacks=stacks, server=watch), watch_server(ports[0], watch, seconds)
    )
    since = began - timedelta(microseconds=began.microsecond)
    return processes, InspectedServer(watch, states, watch.hung(watch.asked_at, since, worked=True))
