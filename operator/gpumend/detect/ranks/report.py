"""From one answer of a hung job's status port to what the agent reports."""

from gpumend.api.activity import NcclReport, NcclSuspect
from gpumend.detect.findings import printable
from gpumend.detect.ranks.parse import parse_status
from gpumend.detect.ranks.status import InvalidStatus
from gpumend.detect.ranks.suspects import find_suspects

MOST_SUSPECTS = 16
NO_PORT = "no process of the pod listens on NCCL's status port"


def report_of(answer: str) -> NcclReport:
    try:
        suspects = find_suspects([parse_status(answer)], known_hung=True)
    except InvalidStatus as error:
        return NcclReport(problem=printable(f"the port's answer is not NCCL's status: {error}", 200))
    return NcclReport(
        suspects=[
            NcclSuspect(host=process.host, pid=process.pid, rank=rank, reason=reason.meaning)
            for process, reason, rank in suspects[:MOST_SUSPECTS]
        ]
    )
