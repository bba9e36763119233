"""What a Python stack says: whether it waits for other ranks, and which of its lines are the owner's."""

import hashlib
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpumend.api.ranks import MAX_FRAMES, MAX_OTHER_STACKS, RankStacks, Stack, WaitKind
from gpumend.api.text import escape_unprintable
from gpumend.detect.processes.readings import Frame, Frames

LONGEST_FILE = 160
LONGEST_FUNCTION = 60

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD = re.compile(r".*/lib(?:64)?/python\d\.\d+t?/|(?=<frozen )")
_C10D = "torch/distributed/distributed_c10d.py"
_COLLECTIVES = re.compile(
    r"_?(all_reduce|all_gather|all_to_all|reduce_scatter|broadcast|reduce|gather|scatter|(?:monitored_)?barrier"
    r"|i?send|i?recv)(?:_object|_object_list|_coalesced|_single|_tensor|_into_tensor|_base)?"
)
_POINT_TO_POINT = ("send", "recv", "isend", "irecv")
_RENDEZVOUS = ("init_process_group", "new_group", "split_group", "destroy_process_group", "_store_based_barrier")
_WAITING_FILES = {
    "torch/distributed/rendezvous.py": WaitKind.RENDEZVOUS,
    "torch/distributed/elastic/rendezvous/": WaitKind.RENDEZVOUS,
    "torch/distributed/elastic/utils/store.py": WaitKind.RENDEZVOUS,
    "jax/_src/distributed.py": WaitKind.RENDEZVOUS,
    "jax/experimental/multihost_utils.py": WaitKind.OTHER_LIBRARY,
    "horovod/torch/mpi_ops.py": WaitKind.OTHER_LIBRARY,
    "ray/util/collective/": WaitKind.OTHER_LIBRARY,
}
_POLLS_FOR_WORK = "vllm/distributed/device_communicators/shm_broadcast.py"
_AT_EXIT = (("threading.py", "_shutdown"), ("multiprocessing/util.py", "_exit_function"))
_POOLS = ("torch/utils/data/dataloader.py", "multiprocessing/pool.py", "concurrent/futures/")
_LOADS_A_BATCH = "torch/utils/data/_utils/fetch.py"


class Call(NamedTuple):
    kind: WaitKind
    name: str


def _library_file(frame: Frame) -> str | None:
    """The file's path inside its library. None for the owner's own code."""
    found = _INSTALLED.match(frame.file) or _STANDARD.match(frame.file)
    return frame.file[found.end() :] if found else None


def _function(frame: Frame) -> str:
    return frame.function.rpartition(".")[2]


def _called(stack: Frames) -> Frames:
    """The library frames under the innermost line of the owner's code."""
    return stack[: next((index for index, frame in enumerate(stack) if _library_file(frame) is None), len(stack))]


def waiting_call(stack: Frames) -> Call | None:
    """The call in which this thread waits for other ranks, if it is in one."""
    c10d = [_function(frame) for frame in stack if frame.file.endswith(_C10D)]
    if joining := next((name for name in c10d if name in _RENDEZVOUS), None):
        return Call(WaitKind.RENDEZVOUS, joining)
    # The innermost counts, since broadcast_object_list and its like are made of plain collectives.
    if named := next(filter(None, map(_COLLECTIVES.fullmatch, c10d)), None):
        return Call(WaitKind.COLLECTIVE, "send or recv" if named[1] in _POINT_TO_POINT else named[1])
    for frame in _called(stack):
        for path, kind in _WAITING_FILES.items():
            if path in frame.file:
                return Call(kind, _tail(_function(frame), LONGEST_FUNCTION))
    return None


def polls_for_work(stack: Frames) -> bool:
    """Whether this thread is in a loop that is known to burn CPU while it waits for a message."""
    return any(frame.file.endswith(_POLLS_FOR_WORK) for frame in stack[:3])


def has_ended(main: Frames) -> bool:
    """Whether a main thread has left its program, and only waits for other threads or for children to end."""
    return bool(main) and (_library_file(main[-1]), _function(main[-1])) in _AT_EXIT


def since_fork(stack: Frames) -> Frames:
    """A worker's stack without the frames that it inherited from its parent."""
    for index, frame in enumerate(stack):
        if frame.file.endswith("/multiprocessing/process.py") and _function(frame) == "_bootstrap":
            return stack[:index]
    return stack


def _has_work(stack: Frames) -> bool:
    """False for the threads that libraries keep, and for a pool's worker that waits for a task."""
    return any(_library_file(frame) is None or frame.file.endswith(_LOADS_A_BATCH) for frame in stack)


def _tail(text: str, limit: int) -> str:
    text = escape_unprintable(text[-limit:])
    return text if len(text) < limit else "..." + text[3 - limit :]


def _shown(frame: Frame) -> str:
    file = _library_file(frame) or frame.file
    return f"{_tail(file, LONGEST_FILE)}:{frame.line} in {_tail(frame.function, LONGEST_FUNCTION)}"


def own_frames(stack: Frames) -> list[Frame]:
    """The owner's frames. A program that is installed as a package has none by its path, so there it is guessed."""
    installed = [frame for frame in stack if _INSTALLED.match(frame.file) and "-packages/torch/" not in frame.file]
    own = [frame for frame in stack if _library_file(frame) is None]
    return (own if any(frame.file.endswith(".py") for frame in own) else installed) or own or list(stack)


def _stack(stack: Frames) -> Stack:
    own = own_frames(stack)
    return Stack(
        place=f"{_tail(own[0].file.rpartition('/')[2], LONGEST_FUNCTION)}:{own[0].line}",
        frames=[_shown(frame) for frame in own[:MAX_FRAMES]],
        library_frames=[_shown(frame) for frame in stack[: stack.index(own[0])][:MAX_FRAMES]],
    )


def rank_stacks(pid: int, main: Frames, threads: Sequence[Frames], workers: Sequence[Frames]) -> RankStacks:
    """A rank's stacks as they are shown. `threads` are its other threads, and `workers` those of its children."""
    helpers = list(filter(_has_work, (*workers, *threads)))
    waits_for_pool = any(pool in frame.file for frame in _called(main) for pool in _POOLS)
    ordered = [*helpers[:1], main, *helpers[1:]] if waits_for_pool else [main, *helpers]
    first, *others = {tuple(shown.frames): shown for shown in map(_stack, ordered)}.values()
    return RankStacks(pid=pid, stack=first, others=others[:MAX_OTHER_STACKS])


def digest(stack: Stack) -> str:
    """A short name for where a stack stands in the owner's code, which gives none of that code away."""
    return hashlib.sha256("\n".join(stack.frames).encode()).hexdigest()[:12]
