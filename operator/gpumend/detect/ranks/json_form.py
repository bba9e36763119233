"""The JSON answer of NCCL 2.28.7 and later, which lists every rank of every communicator."""

import json
import re
from collections import defaultdict
from typing import Any, NamedTuple, TypeVar

from gpumend.detect.ranks.status import HOST, Communicator, Count, InvalidStatus, RankProcess, Status, agreed_ranks

MOST_VALUES = 1_000_000
"""A parsed value takes far more memory than its text. This is enough for 45,000 ranks over all communicators."""

# NCCL 2.28.9 leaves out this comma in the entry of a missing rank.
_MISSING_COMMA = re.compile(r'("nvml_dev": ?-?\d{1,9})(?=\s{0,40}"status")')
_HOST = re.compile(HOST, re.ASCII)
_NAME = re.compile(r"[A-Za-z]{1,32}")
_IN_PROGRESS = 7  # ncclInProgress, which is no error
_T = TypeVar("_T")


class _Rank(NamedTuple):
    number: int
    process: RankProcess
    gpu: int
    counts: dict[str, int] | None
    """None for a rank that gave no data."""
    unresponsive: bool
    left: bool
    failed: bool


def parse(text: str) -> Status:
    """Raises InvalidStatus."""
    if sum(map(text.count, ",[{")) > MOST_VALUES:
        raise InvalidStatus(f"it has more than {MOST_VALUES:,} values")
    try:
        document, _ = json.JSONDecoder().raw_decode(_MISSING_COMMA.sub(r"\1,", text))
    except (ValueError, RecursionError):
        raise InvalidStatus("it is not valid JSON, or is cut short") from None
    members = {_identity(entry): _members(entry) for entry in _field(document, "communicators", list)}
    all_ranks = [rank for ranks in members.values() for rank in ranks]
    return Status(
        {name: _communicator(ranks) for name, ranks in members.items()},
        unresponsive=frozenset(rank.process for rank in all_ranks if rank.unresponsive),
        incomplete=any(rank.unresponsive for rank in all_ranks),
        failed=any(rank.failed for rank in all_ranks),
        global_ranks=_global_ranks(list(members.values())),
    )


def _field(entry: object, name: str, kind: type[_T], default: _T | None = None) -> _T:
    value: Any = entry.get(name, default) if isinstance(entry, dict) else None
    if not isinstance(value, kind) or (isinstance(value, int) and abs(value) >= 1 << 64):
        raise InvalidStatus(f"its field {name!r} is missing or has the wrong type")
    return value


def _identity(entry: object) -> str:
    # Communicators that were split from one parent can share their first hash.
    return f"{_field(entry, 'hash', str)} {_field(entry, 'secondary_hash', str, '')}"


def _members(entry: object) -> list[_Rank]:
    present = [_rank(rank, missing=False) for rank in _field(entry, "ranks", list)]
    missing = [_rank(rank, missing=True) for rank in _field(entry, "missing_ranks", list, [])]
    return [rank for rank in (*present, *missing) if rank]


def _rank(entry: object, *, missing: bool) -> _Rank | None:
    """None for a rank whose process NCCL does not know."""
    process = RankProcess(_field(entry, "host", str), _field(entry, "pid", int))
    if not _HOST.fullmatch(process.host) or process.pid <= 0:
        return None
    status = _field(entry, "status", dict, {})
    counts = _field(entry, "collective_counts", dict, {})
    unresponsive = missing and bool(status.get("unresponsive", True) or status.get("considered_dead"))
    ended = any(status.get(flag) for flag in ("finalize_called", "destroy_flag", "abort_flag"))
    return _Rank(
        _field(entry, "rank", int),
        process,
        _field(entry, "cuda_dev", int, 0),
        None if missing else {name: _field(counts, name, int) for name in counts if _NAME.fullmatch(name)},
        unresponsive,
        left=not unresponsive and (missing or ended),
        failed=any(status.get(name, 0) not in (0, _IN_PROGRESS) for name in ("init_state", "async_error")),
    )


def _communicator(ranks: list[_Rank]) -> Communicator:
    groups: defaultdict[str, defaultdict[int, list[RankProcess]]] = defaultdict(lambda: defaultdict(list))
    for rank in ranks:
        for collective, launched in (rank.counts or {}).items():
            groups[collective][launched].append(rank.process)
    counts = {
        collective: tuple(Count(launched, len(group), frozenset(group)) for launched, group in sorted(by_count.items()))
        for collective, by_count in groups.items()
    }
    left = [rank.process for rank in ranks if rank.left]
    return Communicator(counts, frozenset(left if 2 * len(left) < len(ranks) else ()))


def _global_ranks(communicators: list[list[_Rank]]) -> dict[RankProcess, int]:
    gpus = len({(rank.process, rank.gpu) for ranks in communicators for rank in ranks})
    claims: defaultdict[RankProcess, set[int]] = defaultdict(set)
    for ranks in communicators:
        for rank in ranks if len(ranks) == gpus else ():
            claims[rank.process].add(rank.number)
    return agreed_ranks(claims)
