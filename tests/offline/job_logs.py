"""Lines in the forms that PyTorch's watchdog, its reports and torchrun write."""

DEFAULT = "ID 0 PG GUID 0(default_pg)"


def _start(rank):
    return f"[rank{rank}]:[E1225 04:10:59.1 ProcessGroupNCCL.cpp:1]"


def timed_out(rank, operation="ALLREDUCE", sizes=(8, 8), group=DEFAULT, local=None):
    """`group` is None for the versions that name none."""
    local = rank if local is None else local
    caught = (
        f"{_start(rank)} [Rank {local}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, "
        f"OpType={operation}, NumelIn={sizes[0]}, NumelOut={sizes[1]}, Timeout(ms)=10) ran for 11 milliseconds.\n"
    )
    detected = f"{_start(rank)} [PG {group} Rank {local}]  failure detected by watchdog at work sequence id: 5\n"
    return caught + detected if group else caught


def all_but(missing, size, **call):
    return "".join(timed_out(rank, **call) for rank in range(size) if rank not in missing)


def in_group(members, missing=(), group="ID 2 PG GUID 7(tp)", **call):
    places = enumerate(members)
    return "".join(timed_out(rank, group=group, local=place, **call) for place, rank in places if rank not in missing)


def signalled(rank, enqueued, completed=4, signal="a dump signal due to a collective timeout from another rank"):
    return (
        f"{_start(rank)} [PG {DEFAULT} Rank {rank}] Received {signal}. "
        f"Last enqueued NCCL work: {enqueued}, last completed NCCL work: {completed}.\n"
    )


def signalled_itself(ranks, enqueued=5, signal="a dump signal due to a collective timeout from this local rank"):
    return "".join(signalled(rank, enqueued, signal=signal) for rank in ranks)


def idle(ranks):
    return "".join(signalled(rank, enqueued=4) for rank in ranks)


def desync(author, joined=None, absent=None, never=None):
    lines = [f"- [{author}] Timeout at collective: ALLREDUCE, #5"]
    lines += [f"- ranks [{never}] are the lagging ranks. They never joined any collectives"] if never else []
    lines += [f"  - [{joined}] joined but didn't finish collective #4 (count from 1)"] if joined else []
    lines += [f"    [{absent}] finished collective #4, but didn't join collective #5"] if absent else []
    return "".join(f"\t {line}\n" for line in lines)


def entry(missing=None, members="{0, 1, 2, 3}", group="0:default_pg", culprits=None, state="scheduled"):
    """What the flight recorder's analyzer prints on one collective."""
    errors = ", ".join(f"Culprit rank {rank}; Error type: {error}" for rank, error in (culprits or {}).items())
    lines = [
        "Not all ranks joining collective, sequence number: 5"
        if missing
        else "Collective sequence number: 5 has errors",
        f"group info: {group}",
        missing and f"missing ranks: {missing}",
        "input sizes: [[8]]",
        f"expected ranks: {members}",
        f"collective state: {state}",
        errors and f"error msg: {errors}",
        "collective stack trace: ",
    ]
    return "".join(f"{line}\n" for line in lines if line)


def raised(ranks, error):
    return "".join(f"[rank{n}]: Traceback (most recent call last):\n[rank{n}]: RuntimeError: {error}\n" for n in ranks)


def root_cause(rank, code=1):
    return (
        "Root Cause (first observed failure):\n[0]:\n  time      : 2026-12-25_04:10:59\n  host      : gpu-7\n"
        f"  rank      : {rank} (local_rank: {rank % 8})\n  exitcode  : {code} (pid: 81)\n"
    )
