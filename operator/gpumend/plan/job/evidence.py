"""Gathers a job's ranks from what its agents list and answer, and has them judged."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto

from gpumend.api.activity import GpuActivity, GpuUse
from gpumend.api.ranks import RankState, Verdict
from gpumend.plan.job import rounds
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member, QueryRound
from gpumend.plan.job.verdict import Judgement, Rank, judge

LONGEST_LAST_STEP = timedelta(minutes=1)
"""The rank that hangs may have worked this much longer than those that wait for it."""
LEAST_WATCHED = timedelta(minutes=4)

_STATES = {GpuUse.WORKING: RankState.WORKING, GpuUse.STUCK: RankState.WAITING, GpuUse.IDLE: RankState.STILL}


class Unjudged(Enum):
    """Why a job has no verdict."""

    NOT_STALLED = auto()
    ASKING = auto()
    """Reports are still coming in."""
    INDEPENDENT = auto()
    """Its pods do not wait for each other, so each stalled one is judged alone."""


@dataclass(frozen=True)
class JobFinding:
    """A job's verdict, with the times that its timers count from."""

    judgement: Judgement
    since: datetime
    """When its first GPU stopped making progress."""
    quiet_since: datetime
    """When a rank was last seen to do anything."""
    unchanged_since: datetime
    worked: bool
    idle: bool
    """It is meant to end, has worked, and its agents say that it has done nothing for long."""

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict


def _use_since(gpu: GpuActivity, began: datetime, asked_at: datetime) -> GpuUse:
    """What a GPU has done since the stall began."""
    age = max(asked_at - began, timedelta(0))
    if gpu.use not in (GpuUse.IDLE, GpuUse.STUCK):
        return GpuUse.WORKING if gpu.use == GpuUse.WORKING else GpuUse.UNKNOWN
    if gpu.worked_seconds_ago is not None:
        worked_after = age - timedelta(seconds=gpu.worked_seconds_ago)
        # An idle GPU that worked meanwhile may do so again. One that spins has joined those that wait.
        worked = gpu.use == GpuUse.IDLE and worked_after > min(LONGEST_LAST_STEP, age / 2)
        return GpuUse.WORKING if worked else GpuUse(gpu.use)
    watched_enough = timedelta(seconds=gpu.watched_seconds) >= min(LEAST_WATCHED, age / 2)
    return GpuUse(gpu.use) if watched_enough else GpuUse.UNKNOWN


def _unseen(member: Member, use: GpuUse, pci: str | None = None) -> Rank:
    """The rank that one GPU stands for, where its process is not known."""
    stuck, state = use is GpuUse.STUCK, _STATES.get(use, RankState.UNKNOWN)
    return Rank(
        state, member.pod.uid, member.pod.name, member.node, gpu=pci, spins=stuck, on_stuck_gpu=stuck, seen=False
    )


def _ranks_of(job: Membership, asked: QueryRound, member: Member, began: datetime) -> list[Rank]:
    node, uid = job.snapshot.node_of(member), member.pod.uid
    if stall := job.stalls.get(uid):
        silent = asked.final and uid in asked.pods and rounds.answer_for(job.snapshot, asked, member) is None
        return [*stall.ranks, _unseen(member, GpuUse.UNKNOWN)] if silent else list(stall.ranks)
    stuck = [_unseen(member, GpuUse.STUCK, gpu.pci) for gpu in job.stuck.get(uid, ())][: job.gpus(member)]
    answer, others = rounds.answer_for(job.snapshot, asked, member), job.gpus(member) - len(stuck)
    if not others or (node.answers_queries and uid not in asked.pods):
        return stuck
    if answer is None:
        # A node whose agent is down has most likely gone down with its ranks.
        return stuck + [_unseen(member, GpuUse.UNKNOWN if node.has_agent else GpuUse.IDLE)] * others
    if answer.watched or not answer.gpus:
        # A watched pod would be listed if it had not just made progress. But a silent agent's list is not believed.
        return [*stuck, _unseen(member, GpuUse.WORKING if answer.watched and node.has_agent else GpuUse.UNKNOWN)]
    rest = (gpu for gpu in answer.gpus if all(gpu.pci != rank.gpu for rank in stuck))
    return stuck + [_unseen(member, _use_since(gpu, began, asked.started_at), gpu.pci) for gpu in rest]


def _lost_ranks(job: Membership) -> list[Rank]:
    """A rank for each GPU of each member that is lost."""
    return [
        replace(_unseen(member, GpuUse.IDLE), state=RankState.GONE, lost=True)
        for member in (*job.lost, *job.unexplained_replacements)
        for _ in range(job.gpus(member))
    ]


def _is_independent(job: Membership, asked: QueryRound, ranks: list[Rank]) -> bool:
    """Whether few pods stall while the others' GPUs work on, and no launcher says that they share a world."""
    if job.half_stalled or any(rank.world_size for rank in ranks):
        return False
    # Actors that wait for work are idle too, so only the trials of a plain Job are.
    if not (job.snapshot.is_plain_job or any(rank.state is RankState.WAITING for rank in ranks)):
        return False
    stalled = {member.pod.uid for member in job.stalled}
    spinning = {rank.pod_uid for rank in ranks if rank.spins} - stalled
    return sum(rounds.gpu_works(job, asked, member) for member in job.unreported) > len(spinning)


def find(job: Membership, asked: QueryRound) -> JobFinding | Unjudged:
    """What a stalled job's ranks amount to, given the answers to this round of questions."""
    if rounds.awaited(job, asked):
        return Unjudged.ASKING
    began = job.began or job.snapshot.now
    ranks = [rank for member in job.ranks for rank in _ranks_of(job, asked, member, began)]
    if _is_independent(job, asked, ranks):
        return Unjudged.INDEPENDENT
    # A replacement has no part in the hang, but it is not evicted while it works.
    starting = (
        rank for new in job.replacements if new.running for rank in _ranks_of(job, asked, new, job.snapshot.now)
    )
    # Nor is one that saves what it can on dead hardware.
    dying = (rank for uid in job.on_dead_gpus & job.stalls.keys() for rank in job.stalls[uid].ranks)
    ranks += [rank for rank in (*starting, *dying) if rank.state is RankState.WORKING]
    stalls = [job.stalls[member.pod.uid] for member in job.ranks if member.pod.uid in job.stalls]
    faults = [gpu.began for m in job.ranks if m.pod.uid not in job.stalls for gpu in job.stuck.get(m.pod.uid, ())]
    served_until = [stall.server.since for stall in stalls if stall.server]
    worked = bool(faults or served_until) or any(stall.worked for stall in stalls)
    quiet_since = max((*faults, *served_until, *(stall.quiet_since for stall in stalls)), default=began)
    unchanged_since = max((*faults, *(stall.unchanged_since for stall in stalls)), default=began)
    return JobFinding(
        judge([*ranks, *_lost_ranks(job)], worked=worked, ends=job.ends),
        since=max((began, *served_until)),
        quiet_since=quiet_since,
        # A hung server still takes requests, which its stacks may show.
        unchanged_since=quiet_since if served_until else unchanged_since,
        worked=worked,
        idle=job.ends and worked and all(stall.idle for stall in stalls if stall.worked),
    )


def look(job: Membership) -> tuple[JobFinding | Unjudged, QueryRound | None]:
    """The job's verdict, and the round of questions that it rests on."""
    snapshot = job.snapshot
    if not (job.stalled or any(map(job.is_being_restarted, job.judged))):
        return Unjudged.NOT_STALLED if snapshot.settled else Unjudged.ASKING, None
    few_to_ask = job.half_stalled and len({member.node for member in rounds.askable(job)}) <= rounds.SAMPLED_NODES
    if not (snapshot.settled or few_to_ask):
        return Unjudged.ASKING, snapshot.rounds.get(snapshot.key)
    asked = rounds.current_round(job)
    finding = find(job, asked)
    # No later report can undo that a rank works.
    works = isinstance(finding, JobFinding) and finding.verdict is Verdict.WORKING
    return finding if snapshot.settled or works else Unjudged.ASKING, asked
