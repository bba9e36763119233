"""When the agent lists a stalled pod, with its default timers, on made-up samples."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.api.activity import GpuUse
from gpumend.detect.gpu.activity import GpuProgress
from gpumend.detect.processes.frames import rank_stacks, waiting_call
from gpumend.detect.processes.readings import Frame, Launch, PodSample, ProcessSample
from gpumend.detect.processes.stalls import PodTracker, StallTimers
from gpumend.detect.processes.trees import rank_trees

BOOT, PACE = datetime(2026, 1, 1, tzinfo=UTC), Intervals()
STACK = (Frame("/app/train.py", 212, "step"),)
C10D = "/venv/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"


class Pod:
    """Two ranks, each on a GPU of its own unless `shared`."""

    def __init__(self, *, shared=False, busy_pids=None):
        timers = StallTimers(PACE.stall_after, PACE.idle_after, PACE.stuck_after)
        self.tracker, self.t, self.busy_pids = PodTracker("ns/p", 0, timers, from_start=True), 0, busy_pids
        self.gpus = ["a", "a" if shared else "b"]
        self.ranks = [ProcessSample(10 + n, n, launch=Launch(n, world_size=4), gpus=(self.gpus[n],)) for n in range(2)]
        self.worked_at, self.stacks = 0, [STACK, STACK]
        self.strangers, self.beside_another_pod = (), False

    def run(self, seconds, *doing, asked=False):
        """Each rank trains, spins, saves, sleeps or has exited. Returns the stall after each probe."""
        listed = []
        for _ in range(int(seconds / PACE.probe)):
            self.t += PACE.probe
            self.worked_at = self.t if "trains" in doing else self.worked_at
            for n, what in enumerate(doing):
                cpu, moved = PACE.probe * (what != "sleeps"), (1 << 24) * (what in ("saves", "spins and serves"))
                rank = self.ranks[n]
                self.ranks[n] = replace(rank, cpu_seconds=rank.cpu_seconds + cpu, moved_bytes=rank.moved_bytes + moved)
            alive = [rank for rank, what in zip(self.ranks, doing, strict=True) if what != "exited"]
            gpus = {pci: self._gpu(pci, doing, alive) for pci in self.gpus}
            self.tracker.feed_gpus(self.t, BOOT + timedelta(seconds=self.t), gpus, shared=self.beside_another_pod)
            if self.tracker.paused:
                self.tracker.feed_processes(self.t, PodSample("uid", tuple(alive)))
            if watch := self.tracker.watch_for_stacks(self.t):
                for process in watch.stacks_to_read():
                    stack = self.stacks[process.inner_pid]
                    watch.feed_stacks(process, stack and (stack,))
            self.tracker.judge(self.t)
            listed.append(self.tracker.stall(self.t, asked=asked))
        return listed

    def _gpu(self, pci, doing, alive):
        here = [what for gpu, what in zip(self.gpus, doing, strict=True) if gpu == pci]
        use = GpuUse.WORKING if "trains" in here else GpuUse.STUCK if "spins" in str(here) else GpuUse.IDLE
        pids = (*(rank.pid for rank in alive if pci in rank.gpus), *self.strangers)
        return GpuProgress(use, self.worked_at, pids, self.busy_pids)


def trained(**options):
    pod = Pod(**options)
    assert not any(pod.run(60, "trains", "trains"))
    return pod


def seconds_until_listed(listed):
    return PACE.probe * (1 + next(index for index, stall in enumerate(listed) if stall))


def states(stall):
    return [rank.state for rank in stall.ranks]


def test_a_rank_that_waits_is_listed_after_45_seconds_and_then_never_changes():
    listed = trained().run(3600, "spins", "sleeps")
    assert seconds_until_listed(listed) == 45 and states(listed[-1]) == ["Waiting", "Still"]
    assert all(stall == listed[-1] for stall in filter(None, listed))


def test_a_pod_that_does_nothing_is_listed_after_ten_minutes_if_it_has_worked():
    assert seconds_until_listed(trained().run(700, "sleeps", "sleeps")) == 600
    assert not any(Pod().run(7200, "sleeps", "sleeps"))


@pytest.mark.parametrize(("pause", "told", "waits"), [(600, 2100, 1800), (900, 2100, 2100), (600, None, 150)])
def test_a_pause_that_has_ended_before_gets_three_times_as_long(pause, told, waits):
    pod = trained()
    pod.tracker.longest_wait = told
    assert any(pod.run(pause, "spins", "spins"))
    pod.run(60, "trains", "trains")
    assert waits <= seconds_until_listed(pod.run(2400, "spins", "spins")) <= waits + 15


def test_the_quiet_begins_when_the_last_rank_stops_working():
    pod = trained()
    pod.run(3000, "spins", "saves")
    assert pod.tracker.waits_for_own_rank
    stall = pod.run(60, "spins", "sleeps")[-1]
    assert stall.quiet_since - stall.since >= timedelta(seconds=3000) and not pod.tracker.waits_for_own_rank


def test_a_program_that_is_not_python_and_spins_while_it_serves_waits():
    pod = trained()
    pod.stacks = [None, None]
    (rank, _) = pod.run(60, "spins and serves", "sleeps")[-1].ranks
    assert (rank.state, rank.active, rank.stack_digest) == ("Waiting", True, None)


@pytest.mark.parametrize("busy_pids", [None, (10,)], ids=["the driver does not say whose kernel", "it does"])
@pytest.mark.parametrize(("doing", "state"), [("saves", "Working"), ("sleeps", "Still")])
def test_on_a_shared_gpu_only_the_rank_whose_kernel_spins_waits(busy_pids, doing, state):
    assert states(trained(shared=True, busy_pids=busy_pids).run(60, "spins", doing, asked=True)[-1]) == [
        "Waiting",
        state,
    ]


@pytest.mark.parametrize("stranger", ["stays", "was another pod's, and ends"])
def test_a_process_from_outside_the_pod_is_never_a_rank_that_has_gone(stranger):
    pod = Pod()
    pod.strangers, pod.beside_another_pod = (99,), stranger != "stays"
    pod.run(60, "trains", "trains")
    pod.strangers, pod.beside_another_pod = (99,) if stranger == "stays" else (), False
    assert [rank.state for rank in pod.run(60, "sleeps", "sleeps", asked=True)[-1].ranks] == ["Still", "Still"]


def test_a_rank_that_exits_as_the_job_stalls_is_gone():
    assert states(trained().run(60, "spins", "exited")[-1]) == ["Waiting", "Gone"]


@pytest.mark.parametrize("held", [{"state": "t"}, {"frozen": True}], ids=["by a debugger", "by a frozen cgroup"])
def test_a_rank_that_someone_holds_is_still(held):
    pod = trained()
    pod.ranks[1] = replace(pod.ranks[1], **held)
    assert states(pod.run(60, "spins", "spins")[-1]) == ["Waiting", "Still"]


def test_a_gpu_that_spins_for_a_process_that_cannot_be_seen_is_left_to_the_gpus_rule():
    pod = trained()
    pod.ranks[0] = replace(pod.ranks[0], gpus=())
    assert not any(pod.run(120, "spins", "sleeps", asked=True)) and not pod.tracker.watched


def test_ranks_are_told_from_launchers_and_helpers():
    def process(pid, parent, variables, *gpus):
        return pid, ProcessSample(pid, pid, parent, launch=Launch.of(variables), gpus=gpus)

    first, second = ({"RANK": str(8 + n), "LOCAL_RANK": str(n)} for n in range(2))
    processes = dict(
        [
            process(1, 0, {"RANK": "1"}),  # torchrun, with its pod's number.
            process(2, 1, first, "a"),
            process(3, 2, first, "a"),  # A worker with a context of its own.
            process(4, 1, second),  # It has not opened its GPU yet.
            process(5, 4, second),
            process(6, 0, {"RANK": "1"}),  # A sidecar.
        ]
    )
    ranks, others = rank_trees(processes, python=processes, waiting=())
    assert ([[each.pid for each in tree] for tree in ranks], others) == ([[2, 3], [4, 5]], [])


@pytest.mark.parametrize(
    ("functions", "call"),
    [
        (["broadcast", "broadcast_object_list"], ("Collective", "broadcast")),
        (["all_gather_into_tensor"], ("Collective", "all_gather")),
        (["reduce_scatter_tensor"], ("Collective", "reduce_scatter")),
        (["recv"], ("Collective", "send or recv")),
        (["barrier", "new_group"], ("Rendezvous", "new_group")),
        (["get_rank"], None),
    ],
)
def test_the_call_that_a_stack_waits_in(functions, call):
    assert waiting_call((*(Frame(C10D, 1, name) for name in functions), *STACK)) == call
    assert waiting_call(tuple(Frame("/app/mine.py", 1, name) for name in functions)) is None


def test_a_stack_is_bounded_and_printable_and_the_owners_frames_come_first():
    hostile = Frame("/app/" + "\x1b[2J\n" * 500 + ".py", 7, "\u202e" * 400)
    stack = rank_stacks(1, (Frame(C10D, 9, "barrier"), *[hostile] * 100), (), ()).stack
    assert stack.library_frames == ["torch/distributed/distributed_c10d.py:9 in barrier"]
    assert stack.place.endswith(".py:7") and len(stack.frames) == 12
    assert all(text.isprintable() for text in (stack.place, *stack.frames))
