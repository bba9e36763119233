"""Turns what the readers of a job's output found into suspects and faults."""

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.ranks import Status, Suspect, find_suspects
from gpumend.detect.ranks.suspects import MOST_SUSPECTS
from gpumend.offline.jobs.nccl import NcclReader
from gpumend.offline.jobs.pytorch import PytorchReader
from gpumend.offline.review import JobSuspect, Review

_LEVEL_COUNTS = (
    "No rank is behind for good. That does not prove progress: NCCL does not count sends, receives or CUDA graphs, "
    "and a rank whose own kernel never ends has launched its collective."
)
_NO_ODD_RANK = (
    "Collectives timed out, but no rank stands out: give every rank's log, and check the nodes and the network"
)
_MANY_CUDA_ERRORS = "CUDA errors single out no rank: check the program, and the nodes' kernel logs"


class JobReaders:
    def __init__(self) -> None:
        self.nccl = NcclReader()
        self.pytorch = PytorchReader()

    @property
    def records_read(self) -> int:
        return self.nccl.count + self.pytorch.messages + (self.nccl.problem is not None)

    def report(self, review: Review) -> None:
        if self.nccl.problem:
            review.doubt(f"an answer of NCCL's status port cannot be read: {self.nccl.problem}")
        if not (self.nccl.count or self.pytorch.messages):
            return
        review.basis.nccl_answers = self.nccl.count
        review.basis.ranks = self.pytorch.ranks if self.pytorch.messages else 0
        from_status = [_from_status(suspect) for suspect in find_suspects(list(self.nccl.answers))]
        named = {suspect.rank for suspect in from_status}
        from_logs = [suspect for suspect in self.pytorch.suspects() if suspect.rank not in named]
        review.suspects = [*from_status, *from_logs][:MOST_SUSPECTS]
        evidence = self.pytorch.first_timeout or self.pytorch.cuda_error
        for suspect in review.suspects:
            review.add(_hang(suspect, evidence if suspect in from_logs else None))
        if not review.suspects:
            self._explain_no_suspect(review)

    def _explain_no_suspect(self, review: Review) -> None:
        if self.pytorch.first_timeout:
            review.add(_info("job-timeout", _NO_ODD_RANK, self.pytorch.first_timeout))
        if self.pytorch.cuda_error:
            review.add(_info("job-cuda-error", _MANY_CUDA_ERRORS, self.pytorch.cuda_error))
        elif self.pytorch.first_error and not self.pytorch.first_timeout:
            review.add(_info("job-error", "NCCL reported an error; a peer may have ended", self.pytorch.first_error))
        if not self.nccl.answers:
            return
        last = self.nccl.answers[-1]
        if last.incomplete or last.failed:
            message = "NCCL reports errors or missing ranks, and names no process; `verbose status` lists more"
            review.add(_info("job-error", message))
        elif self.nccl.count == 1 and (suspects := find_suspects([last], known_hung=True)):
            names = ", ".join(_name(_from_status(suspect)) for suspect in suspects[:8])
            advice = "One answer cannot tell a slow rank from a hung one: append a second, taken some seconds later"
            review.add(_info("job-behind", f"Behind in this answer: {names}. {advice}"))
        elif _differs(last) and last.communicators == self.nccl.answers[0].communicators:
            review.add(
                _info("job-behind", "Counts differ between ranks, but no process stands out; JSON names them all")
            )
        else:
            review.notes.append(_LEVEL_COUNTS)


def _differs(status: Status) -> bool:
    return any(len(counts) > 1 for each in status.communicators.values() for counts in each.counts.values())


def _from_status(suspect: Suspect) -> JobSuspect:
    return JobSuspect(suspect.reason.meaning, suspect.process.host, suspect.process.pid, suspect.rank)


def _name(suspect: JobSuspect) -> str:
    parts = [f"rank {suspect.rank}"] if suspect.rank is not None else []
    parts += [f"process {suspect.pid} on {suspect.host}"] if suspect.host else []
    parts += [f"pod {suspect.pod}"] if suspect.pod else []
    return parts[0] + "".join(f" ({part})" for part in parts[1:])


def _hang(suspect: JobSuspect, evidence: str | None) -> Finding:
    return Finding(
        Kind.HUNG,
        Severity.CRITICAL,
        Remedy.RESTART_WORKLOAD,
        printable(f"The job waits for {_name(suspect)}, which {suspect.reason}"),
        code="job",
        evidence=(evidence,) if evidence else (),
        device=f"{suspect.host}:{suspect.pid}" if suspect.host else f"rank {suspect.rank}",
    )


def _info(code: str, message: str, evidence: str | None = None) -> Finding:
    lines = (evidence,) if evidence else ()
    return Finding(Kind.HUNG, Severity.INFO, Remedy.NONE, printable(message), code=code, evidence=lines, device="job")
