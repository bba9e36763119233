"""Names the members that a job waits for, best evidence first."""

from collections.abc import Iterable

from gpumend.api.activity import GpuUse, NcclReport, PodActivity, ProcessInfo
from gpumend.api.incident import MAX_SUSPECTS, SuspectEvidence, SuspectPod
from gpumend.plan.job.diagnosis import activity_of
from gpumend.plan.job.members import Membership
from gpumend.plan.job.snapshot import Member, QueryRound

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


def on_faulty_hardware(job: Membership) -> list[SuspectPod]:
    """The members with a hardware or network fault under them."""
    return [
        _suspect(member, SuspectEvidence.HARDWARE_FAULT, f"its node has {fault.record.title}", fault.pci)
        for member, fault in job.under_faults
    ]


def _how_it_went(member: Member) -> str:
    if member.running:
        return "its Node is gone"
    if member.pod.finished:
        return "its pod has failed" if member.failed else "its pod has completed without the others"
    return "its pod was deleted"


def _gone(job: Membership) -> list[SuspectPod]:
    without_node = (member for member in job.running if not job.view.node_of(member).exists)
    found = [_suspect(member, SuspectEvidence.GONE, _how_it_went(member)) for member in (*job.ended, *without_node)]
    reason = "it replaces a member that is gone"
    return found or [_suspect(member, SuspectEvidence.GONE, reason) for member in job.replacements]


def _idle(member: Member, activity: PodActivity) -> SuspectPod | None:
    idle = [gpu.pci for gpu in activity.gpus if gpu.use == GpuUse.IDLE]
    if not idle:
        return None
    on_idle_gpu = [process for process in activity.processes or [] if set(process.gpus) & set(idle)]
    # A process may have a context on several GPUs. The one that has no stuck GPU is the likelier.
    process = min(on_idle_gpu, key=lambda process: len(set(process.gpus) - set(idle)), default=None)
    gpu = next((pci for pci in idle if process is None or pci in process.gpus), None)
    if process:
        where = f" in {process.wait_channel}" if process.wait_channel else ""
        reason = f"its GPU is idle, and process {process.pid} ({process.name}) is {process.state}{where}"
        return _suspect(member, SuspectEvidence.NOT_WAITING, reason, gpu, process)
    if activity.processes is None:
        return _suspect(member, SuspectEvidence.NOT_WAITING, "its GPU is idle", gpu)
    return _suspect(member, SuspectEvidence.GONE, "no process is left on its GPU", gpu)


def _not_waiting(job: Membership, asked: QueryRound) -> list[SuspectPod]:
    found = []
    for member in job.not_stuck:
        if activity := activity_of(job.view, asked, member):
            found.append(_idle(member, activity))
        elif member.pod.uid not in job.stuck:
            why = "its node's agent does not answer" if job.view.node_of(member).had_agent else "its node has no agent"
            found.append(_suspect(member, SuspectEvidence.NOT_WAITING, f"no GPU of it is reported stuck, and {why}"))
    suspects = list(filter(None, found))
    # If every pod has an idle GPU, the job just does not use them all.
    return suspects if len(suspects) < len(job.ranks) else []


def with_late_answers(job: Membership, asked: QueryRound, earlier: list[SuspectPod]) -> list[SuspectPod]:
    """The suspects, where one that was named for its agent's silence is judged again by what that agent now says."""
    members = {member.pod.uid: member for member in job.ranks}

    def judged(suspect: SuspectPod) -> SuspectPod | None:
        named_for_silence = suspect.evidence == SuspectEvidence.NOT_WAITING and suspect.gpu is None
        member = members.get(suspect.pod_uid or "") if named_for_silence else None
        activity = activity_of(job.view, asked, member) if member else None
        return _idle(member, activity) if member and activity else suspect

    return list(filter(None, map(judged, earlier)))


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


def find_suspects(job: Membership, asked: QueryRound) -> list[SuspectPod]:
    """The suspects of a hung job from its pods and GPUs alone, without touching the job."""
    return [*_gone(job), *_not_waiting(job, asked)]


def merged(suspects: Iterable[SuspectPod]) -> list[SuspectPod]:
    """One entry for each pod, with its best evidence, and any detail that only weaker evidence has."""
    by_pod: dict[str, SuspectPod] = {}
    for suspect in sorted(suspects, key=lambda each: _ORDER.index(each.evidence) if each.evidence in _ORDER else 99):
        best = by_pod.setdefault(suspect.pod_uid or suspect.pod, suspect)
        rank = suspect.rank if best.rank is None else best.rank
        details = {"rank": rank, "gpu": best.gpu or suspect.gpu, "process": best.process or suspect.process}
        by_pod[suspect.pod_uid or suspect.pod] = best.replace(**details)
    return list(by_pod.values())[:MAX_SUSPECTS]
