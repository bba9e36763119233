"""One process over the last few samples: what it has used, and where its stack has been."""

import math
from collections import Counter, deque
from typing import NamedTuple

from gpumend.api.ranks import WaitKind
from gpumend.detect.processes import frames
from gpumend.detect.processes.frames import Call
from gpumend.detect.processes.readings import Frames, ProcessSample, Threads

PAGE = 4096
STACKS_KEPT = 48
MOVING_STACKS = 3
"""This many different stacks among those kept are progress. A polling loop shows one or two."""


class Use(NamedTuple):
    """What processes have used in some time."""

    cpu_seconds: float = 0.0
    moved_bytes: float = 0.0
    new_pages: float = 0.0
    switches: float = 0.0


def _used(before: ProcessSample, now: ProcessSample) -> Use:
    # One fault can map a huge page, so growth counts too.
    pages = max(now.page_faults - before.page_faults, (now.resident_bytes - before.resident_bytes) / PAGE)
    changes = now.cpu_seconds - before.cpu_seconds, now.moved_bytes - before.moved_bytes, pages
    return Use(*(max(0, change) for change in (*changes, now.switches - before.switches)))


class ProcessHistory:
    def __init__(self, t: float, sample: ProcessSample, *, new: bool) -> None:
        """`new` says that the process has started since the last sample, so that all it has used is recent."""
        self.latest = sample
        self._uses = deque([(t, _used(ProcessSample(0, 0), sample))] if new else [])
        self._stacks: deque[tuple[float, Frames]] = deque(maxlen=STACKS_KEPT)
        self._places: deque[int] = deque(maxlen=STACKS_KEPT)
        """The last stacks however old, since one that a hot loop passes through briefly is seldom caught."""
        self._ran_at = t
        self.read_at = -math.inf
        """When its stacks were last asked for."""
        self.other_threads: Threads = ()

    def feed(self, t: float, sample: ProcessSample, forget_before: float) -> None:
        use, self.latest = _used(self.latest, sample), sample
        self._uses.append((t, use))
        self._ran_at = t if use.cpu_seconds or use.switches else self._ran_at
        while self._uses[0][0] <= forget_before:
            self._uses.popleft()

    def feed_stacks(self, t: float, threads: Threads | None, forget_before: float) -> None:
        """Takes one reading of its stacks, or None for a failed one."""
        self.read_at = t
        while self._stacks and self._stacks[0][0] <= forget_before:
            self._stacks.popleft()
        if threads:
            stack = frames.since_fork(threads[0])
            # The same object again, so that a deep stack is held once.
            self._stacks.append((t, next((known for _, known in self._stacks if known == stack), stack)))
            self._places.append(hash(threads))
            self.other_threads = threads[1:]

    @property
    def use(self) -> Use:
        return Use(*map(sum, zip(*(use for _, use in self._uses), strict=True)))

    @property
    def ran_since_read(self) -> bool:
        return self._ran_at > self.read_at

    @property
    def main(self) -> Frames:
        """Where its main thread has most often been, or of equals last. Empty if that is not known."""
        seen = Counter(stack for _, stack in reversed(self._stacks))
        return seen.most_common(1)[0][0] if seen else ()

    @property
    def stack_moves(self) -> bool:
        return len(set(self._places)) >= MOVING_STACKS

    @property
    def stays(self) -> bool:
        """Whether its main thread has been seen at one line of the owner's code only."""
        return len({frames.own_frames(stack)[0] for _, stack in self._stacks if stack}) == 1

    @property
    def call(self) -> Call | None:
        """The call for other ranks in which its main thread has stayed."""
        calls = [frames.waiting_call(stack) for _, stack in self._stacks]
        if not calls or None in calls:
            return None
        # A rendezvous polls, so its stack may change.
        polls = all(call and call.kind is not WaitKind.COLLECTIVE for call in calls)
        return calls[-1] if polls or len({stack for _, stack in self._stacks}) == 1 else None
