"""Names the process that a hung job waits for, from the answers of NCCL's status port (RAS).

An answer is a tenant's input. It is bounded in size, takes linear time to read, and may be untrue.
"""

from gpumend.detect.ranks.parse import LARGEST_ANSWER, parse_status
from gpumend.detect.ranks.status import InvalidStatus, RankProcess, Status
from gpumend.detect.ranks.suspects import Reason, Suspect, find_suspects

__all__ = [
    "LARGEST_ANSWER",
    "InvalidStatus",
    "RankProcess",
    "Reason",
    "Status",
    "Suspect",
    "find_suspects",
    "parse_status",
]
