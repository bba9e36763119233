"""What the ranks of a job amount to. The operator and `gpumend inspect` both judge by it."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gpumend.api.ranks import Departure, RankActivity, RankState, Verdict, WaitKind
from gpumend.api.servers import HungServer

_STATES = {state.value: state for state in RankState}


@dataclass(frozen=True, slots=True)
class Rank:
    """One rank as it is judged. The fields without a docstring are those of `RankActivity`."""

    state: RankState
    pod_uid: str = ""
    pod: str | None = None
    node: str | None = None
    pid: int | None = None
    rank: int | None = None
    world_size: int | None = None
    gpu: str | None = None
    spins: bool = False
    waits_in: str | None = None
    call: str | None = None
    active: bool = False
    departure: str | None = None
    restarts_left: bool = False
    stack_digest: str | None = None
    on_stuck_gpu: bool = False
    """Its GPU spins, whoever's kernel that is."""
    seen: bool = True
    """Its process could be seen. Otherwise only its GPU speaks for it."""
    lost: bool = False
    """It is Gone with its whole pod, or with its GPU."""
    server: HungServer | None = None
    """The server in its pod, if that hangs."""

    @classmethod
    def of(
        cls, seen: RankActivity, stuck: Collection[str], uid: str = "", pod: str | None = None, node: str | None = None
    ) -> "Rank":
        """The rank that an agent has reported. `stuck` are the GPUs that spin."""
        return cls(
            _STATES.get(seen.state, RankState.UNKNOWN),
            pod_uid=uid,
            pod=pod,
            node=node,
            pid=seen.pid,
            rank=seen.rank,
            world_size=seen.world_size,
            gpu=seen.gpu,
            spins=bool(seen.spins),
            waits_in=seen.waits_in,
            call=seen.call,
            active=bool(seen.active),
            departure=seen.departure,
            restarts_left=bool(seen.restarts_left),
            stack_digest=seen.stack_digest,
            on_stuck_gpu=seen.gpu in stuck,
        )

    def in_server(self) -> "Rank":
        """The same rank of a program that is not meant to end.

        There, workers wait in a collective for the next request, and a front end takes requests beside a hung engine.
        """
        if self.on_stuck_gpu and self.state in (RankState.WORKING, RankState.BUSY):
            return replace(self, state=RankState.WAITING)
        if self.state is RankState.WAITING and not self.spins:
            return replace(self, state=RankState.STILL)
        return self


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    ranks: Sequence[Rank]
    proven: bool = False
    """Nothing outside the job could end its wait."""
    suspects: Sequence[Rank] = ()
    """The ranks that the others wait for."""

    def having(self, state: RankState) -> list[Rank]:
        return [rank for rank in self.ranks if rank.state is state]

    @property
    def server(self) -> HungServer | None:
        return next((rank.server for rank in self.ranks if rank.server), None)

    @property
    def half_spin(self) -> bool:
        return _half(self.ranks, sum(rank.on_stuck_gpu and not rank.lost for rank in self.ranks))


def _half(ranks: Sequence[Rank], count: int) -> bool:
    return count > 0 and 2 * count >= sum(not rank.lost for rank in ranks)


def _world_is_complete(ranks: Sequence[Rank]) -> bool:
    """Whether every rank of the world is among these. Without a size, that is taken to be so only of a job's pods."""
    size = max(rank.world_size or 0 for rank in ranks)
    if not size:
        return any(rank.lost for rank in ranks)
    numbers = [rank.rank for rank in ranks]
    return len(set(numbers) - {None}) + numbers.count(None) >= size


def _is_proven(ranks: Sequence[Rank]) -> bool:
    gone = [rank for rank in ranks if rank.state is RankState.GONE]
    others = [rank for rank in ranks if rank.state is not RankState.GONE]
    blocked = (r.state is RankState.WAITING and r.waits_in in (None, WaitKind.COLLECTIVE) for r in others)
    if len(ranks) < 2 or not all(blocked) or any(rank.active for rank in others) or not _world_is_complete(ranks):
        return False
    if gone:
        replaceable = all(rank.lost or rank.departure == Departure.EXITED for rank in gone)
        return not (replaceable and any(rank.restarts_left for rank in ranks))
    # A rank whose stack is not known could be in the same collective.
    return len({rank.call for rank in others if rank.call or rank.stack_digest}) > 1


def _odd_ones(waiting: Sequence[Rank]) -> list[Rank]:
    """Where all wait: those that do so in another call than most. Of two equal groups, the one in a named call."""
    counts = Counter(rank.call for rank in waiting if rank.call or rank.stack_digest)
    ranked = sorted((count, call is None, call) for call, count in counts.items())
    if len(ranked) < 2 or ranked[0][:2] == ranked[1][:2]:
        return []
    return [rank for rank in waiting if rank.call == ranked[0][2] and (rank.call or rank.stack_digest)]


def _with_hung_server(ranks: Sequence[Rank], serving: Sequence[Rank], *, ends: bool) -> Judgement:
    """For ranks of which none works, while their server's requests wait. In a job, a trainer may have paused it."""
    gone, still = ([rank for rank in ranks if rank.state is state] for state in (RankState.GONE, RankState.STILL))
    spin = any(rank.spins for rank in ranks)
    may_be_paused = ends or any(rank.active or (rank.server and rank.server.may_be_paused) for rank in ranks)
    return Judgement(Verdict.HUNG, ranks, not may_be_paused or _is_proven(ranks), gone or (spin and still) or serving)


def judge(ranks: Sequence[Rank], *, worked: bool, ends: bool) -> Judgement:
    """Judges a job by its ranks. `worked` says that it has worked before, and `ends` that it is meant to end."""
    ranks = ranks if ends else [rank.in_server() for rank in ranks]
    found = {state: [rank for rank in ranks if rank.state is state] for state in RankState}
    waiting, serving = found[RankState.WAITING], [rank for rank in ranks if rank.server]
    if working := found[RankState.WORKING]:
        return Judgement(Verdict.WORKING, ranks, suspects=working if waiting else ())
    if unclear := [*found[RankState.UNKNOWN], *found[RankState.BUSY]]:
        return Judgement(Verdict.UNKNOWN, ranks, suspects=unclear if waiting or serving else ())
    # An idle GPU alone does not show that its process does nothing, so it takes half of the job to outweigh it.
    if not all(rank.seen or rank.lost for rank in ranks) and not _half(ranks, len(waiting)):
        return Judgement(Verdict.UNKNOWN, ranks)
    if serving:
        return _with_hung_server(ranks, serving, ends=ends)
    if not waiting:
        return Judgement(Verdict.IDLE, ranks)
    suspects = [*found[RankState.GONE], *found[RankState.STILL]] or _odd_ones(waiting)
    return Judgement(Verdict.HUNG, ranks, worked and _is_proven(ranks), suspects)
