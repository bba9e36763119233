"""Names the members that a job waits for, best evidence first."""

from collections.abc import Iterable, Sequence

from gpumend.api.activity import NcclReport, PodActivity, ProcessInfo
from gpumend.api.incident import MAX_SUSPECTS, SuspectEvidence, SuspectPod
from gpumend.api.ranks import RankGroup, RankState, Verdict
from gpumend.plan.job import rounds, stacks
from gpumend.plan.job.evidence import JobFinding
from gpumend.plan.job.groups import doing
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import HardwareFault, Member, QueryRound
from gpumend.plan.job.verdict import Rank

_ORDER = [evidence.value for evidence in SuspectEvidence]


def _suspect(
    member: Member,
    evidence: SuspectEvidence,
    reason: str,
    gpu: str | None = None,
    process: ProcessInfo | None = None,
) -> SuspectPod:
    # A pod's index is its rank only where each pod runs one rank.
    rank = process.rank if process and process.rank is not None else member.index if member.pod.gpus == 1 else None
    return SuspectPod(
        pod=member.pod.name,
        pod_uid=member.pod.uid,
        node=member.node,
        evidence=evidence,
        reason=reason,
        rank=rank,
        gpu=gpu,
        process=process,
    )


def _under(faults: Iterable[tuple[Member, HardwareFault]]) -> list[SuspectPod]:
    return [
        _suspect(member, SuspectEvidence.HARDWARE_FAULT, f"its node has {fault.record.title}", fault.pci)
        for member, fault in faults
    ]


def on_faulty_hardware(job: Membership) -> list[SuspectPod]:
    """The members with a hardware or network fault under them."""
    return [] if job.snapshot.alone else _under(job.under_faults)


def _gone(member: Member) -> SuspectPod:
    if member.running:
        return _suspect(member, SuspectEvidence.GONE, "its Node is gone")
    if member.failed and not member.disrupted:
        return _suspect(member, SuspectEvidence.GONE, "its pod has failed")
    completed = member.pod.finished and not member.failed
    reason = "its pod has completed without the others" if completed else "its pod was deleted"
    return _suspect(member, SuspectEvidence.GONE, reason).replace(node_cleared=True)


def _idle_gpu(job: Membership, member: Member, idle: list[str], answer: PodActivity | None) -> SuspectPod:
    """The suspect for a member of which only its GPUs are known."""
    if answer is None:
        why = "its node's agent does not answer" if job.snapshot.node_of(member).had_agent else "its node has no agent"
        return _suspect(member, SuspectEvidence.NOT_WAITING, f"no GPU of it is reported stuck, and {why}")
    on_idle_gpu = [process for process in answer.processes or [] if set(process.gpus) & set(idle)]
    # A process may have a context on several GPUs. The one that has no stuck GPU is the likelier.
    process = min(on_idle_gpu, key=lambda process: len(set(process.gpus) - set(idle)), default=None)
    gpu = next((pci for pci in idle if process is None or pci in process.gpus), None)
    if process:
        where = f" in {process.wait_channel}" if process.wait_channel else ""
        reason = f"its GPU is idle, and process {process.pid} ({process.name}) is {process.state}{where}"
        return _suspect(member, SuspectEvidence.NOT_WAITING, reason, gpu, process)
    if answer.processes is None:
        return _suspect(member, SuspectEvidence.NOT_WAITING, "its GPU is idle", gpu)
    return _suspect(member, SuspectEvidence.GONE, "no process is left on its GPU", gpu)


def _process_of(job: Membership, member: Member, rank: Rank, earlier: Sequence[SuspectPod]) -> ProcessInfo | None:
    """What /proc showed of a rank, in any answer about its pod."""
    activity = job.snapshot.node_of(member).activity
    reports = filter(None, map(activity.get, (job.snapshot.key, stacks.key(job.snapshot))))
    answered = (
        each for report in reports for pod in report.pods if pod.uid == rank.pod_uid for each in pod.processes or ()
    )
    stored = (suspect.process for suspect in earlier if suspect.pod_uid == rank.pod_uid and suspect.process)
    return next((process for process in (*stored, *answered) if process.pid == rank.pid), None)


def _seen_rank(member: Member, rank: Rank, process: ProcessInfo | None, groups: Sequence[RankGroup]) -> SuspectPod:
    alike = (g for g in groups if (g.state, g.call, g.stack_digest) == (rank.state, rank.call, rank.stack_digest))
    group = next(alike, RankGroup(state=rank.state, count=1)).replace(count=1, departure=rank.departure)
    name = "its process" if rank.rank is None else f"rank {rank.rank}"
    evidence = {RankState.GONE: SuspectEvidence.GONE, RankState.WAITING: SuspectEvidence.OTHER_CALL}
    suspect = _suspect(
        member, evidence.get(rank.state, SuspectEvidence.NOT_WAITING), f"{name} {doing(group)}", rank.gpu
    )
    # A process that is blocked in the kernel may be waiting for its node's driver or disk.
    in_own_code = (rank.stack_digest or rank.state is RankState.BUSY) and not (
        process and process.state.startswith("D")
    )
    return suspect.replace(
        rank=suspect.rank if rank.rank is None else rank.rank,
        process=process,
        place=group.stack.place if group.stack else None,
        node_cleared=bool(in_own_code) or None,
    )


def _by_ranks(
    job: Membership, finding: JobFinding, asked: QueryRound, groups: Sequence[RankGroup], earlier: Sequence[SuspectPod]
) -> list[SuspectPod]:
    by_pod: dict[str, list[Rank]] = {}
    for rank in finding.judgement.suspects:
        if not rank.lost and rank.state is not RankState.UNKNOWN:
            by_pod.setdefault(rank.pod_uid, []).append(rank)
    found = []
    for member in [member for member in job.ranks if member.pod.uid in by_pod][:MAX_SUSPECTS]:
        ranks, answer = by_pod[member.pod.uid], rounds.answer_for(job.snapshot, asked, member)
        if ranks[0].seen:
            found.append(_seen_rank(member, ranks[0], _process_of(job, member, ranks[0], earlier), groups))
        # If every pod has an idle GPU, the job just does not use them all.
        elif len(by_pod) < len(job.ranks) and (answer or member.pod.uid not in job.stuck):
            found.append(_idle_gpu(job, member, [rank.gpu for rank in ranks if rank.gpu], answer))
    return found


def of_finding(
    job: Membership, finding: JobFinding, asked: QueryRound, groups: Sequence[RankGroup], earlier: Sequence[SuspectPod]
) -> list[SuspectPod]:
    """The suspects of a stalled job, without touching the job. `earlier` are those that its incident has."""
    if finding.verdict in (Verdict.WORKING, Verdict.IDLE):
        return merged(on_faulty_hardware(job))
    replaces = "it replaces a member that is gone"
    found = [
        *(_gone(member) for member in job.gone if member.pod.uid not in job.on_dead_gpus or not member.running),
        *(_suspect(m, SuspectEvidence.GONE, replaces).replace(node_cleared=True) for m in job.unexplained_replacements),
        *_by_ranks(job, finding, asked, groups, earlier),
    ]
    named = {suspect.pod_uid for suspect in found} | job.on_dead_gpus
    # A fault under a member that waits like all the others explains the hang only if nothing else does.
    faulty = _under(pair for pair in job.under_faults if pair[0].pod.uid in named or (pair[0].present and not named))
    cleared = {member.pod.uid for member in job.snapshot.members} - named
    repaired = [e for e in earlier if e.evidence == SuspectEvidence.HARDWARE_FAULT and e.pod_uid not in cleared]
    return merged([*faulty, *repaired, *found, *(each for each in earlier if each.evidence == SuspectEvidence.NCCL)])


def named_by_nccl(job: Membership, report: NcclReport) -> list[SuspectPod]:
    """The members that NCCL's answer points to. It is the tenant's word, so it can name only pods of this job."""
    found = []
    for named in report.suspects:
        # Pods with hostNetwork on one node share an address, and then none of them can be told.
        matching = [member for member in job.with_gpus if member.present and named.host in member.addresses]
        if len(matching) == 1:
            process = ProcessInfo(pid=named.pid, rank=named.rank)
            found.append(_suspect(matching[0], SuspectEvidence.NCCL, f"NCCL: {named.reason}", process=process))
    return found


def merged(suspects: Iterable[SuspectPod]) -> list[SuspectPod]:
    """One entry for each pod, with its best evidence, and any detail that only weaker evidence has."""
    by_pod: dict[str, SuspectPod] = {}
    for suspect in sorted(suspects, key=lambda each: _ORDER.index(each.evidence) if each.evidence in _ORDER else 99):
        best = by_pod.setdefault(suspect.pod_uid or suspect.pod, suspect)
        rank = suspect.rank if best.rank is None else best.rank
        details = {"rank": rank, "gpu": best.gpu or suspect.gpu, "process": best.process or suspect.process}
        by_pod[suspect.pod_uid or suspect.pod] = best.replace(**details, place=best.place or suspect.place)
    return list(by_pod.values())[:MAX_SUSPECTS]
