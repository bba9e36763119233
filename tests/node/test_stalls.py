"""Real processes that hang or work, judged by `gpumend inspect` and by the agent's real code. They need no GPU."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.node.procfs.counters import sample_process
from gpumend.node.stacks import reader
from tests.cluster import eventually
from tests.node.watched import SimulatedCard, session, watching

PROGRAM = Path(__file__).with_name("standin_job.py")
PROC = Path("/proc")
PACE = Intervals(probe=0.2, usage=0.2, stall_after=2.4, idle_after=3, boot_grace=0)


def may_read_memory():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    return os.geteuid() == 0 or not scope.exists() or scope.read_text().strip() == "0"


pytestmark = pytest.mark.skipif(not may_read_memory(), reason="the kernel lets this user read no other process")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can confine a process")


def line(mark):
    (number,) = (n for n, text in enumerate(PROGRAM.read_text().splitlines(), 1) if text.endswith(f"# {mark}"))
    return f"standin_job.py:{number}"


class Job:
    def __init__(self, launcher, folder):
        self.launcher, self._folder = launcher, folder
        files = [folder / f"pid{rank}" for rank in range(3)]
        eventually(lambda: all(file.exists() and file.read_text() for file in files))
        self.pids = [int(file.read_text()) for file in files]

    @property
    def works(self):
        return not (self._folder / "go").exists()

    def stall(self):
        (self._folder / "go").touch()
        eventually(lambda: len(list(self._folder.glob("stalled*"))) == 3)


@contextmanager
def running(case, folder):
    with session([sys.executable, PROGRAM, case, folder]) as launcher:
        yield Job(launcher.pid, folder)


def inspect(*arguments):
    command = [sys.executable, "-m", "gpumend", "inspect", "--watch=2s", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


CASES = {
    "lock": ("Hung", False, [1]),
    "lock_and_log": ("Hung", False, [1]),
    "pool_worker": ("Hung", False, [1]),
    "not_python": ("Hung", False, [1]),
    "other_call": ("Hung", True, [1]),
    "other_call_with_upload": ("Hung", False, [1]),
    "same_call": ("Hung", False, []),
    "rendezvous": ("Hung", False, [1]),
    "stopped": ("Hung", True, [1]),
    "main_thread_ends": ("Hung", True, [1]),
    "main_thread_ends_before_its_child": ("Hung", True, [1]),
    "pool_worker_everywhere": ("Idle", False, []),
    "polling": ("Unknown", False, [1]),
    "checkpoint": ("Working", False, [1]),
    "computing": ("Working", False, [1]),
    "children_that_come_and_go": ("Working", False, [1]),
    "main_thread_ends_and_upload_goes_on": ("Working", False, [1]),
}


@pytest.mark.parametrize("case", CASES)
def test_inspect_judges_the_ranks_of_a_launcher_and_shows_their_lines(case, tmp_path):
    with running(case, tmp_path) as job:
        job.stall()
        done = inspect(job.launcher, "-o", "json")
    answer, (verdict, _, suspects) = json.loads(done.stdout), CASES[case]
    assert (answer["verdict"], answer["proven"], [each["rank"] for each in answer["suspects"]]) == CASES[case], answer
    assert [each["pid"] for each in answer["suspects"]] == [job.pids[rank] for rank in suspects]
    assert done.returncode == {"Hung": 1, "Unknown": 2}.get(verdict, 0)
    if f"# {case}\n" in PROGRAM.read_text():
        assert [(group["ranks"], group["stack"]["place"]) for group in answer["stacks"]] == [
            ("1", line(case)),
            ("0,2", line("waiting")),
        ]
    assert "hunter2" not in done.stdout


def test_a_rank_that_has_exited_is_named_by_the_number_that_its_world_lacks(tmp_path):
    with running("lock", tmp_path) as job:
        job.stall()
        os.kill(job.pids[1], signal.SIGKILL)  # Its launcher does not reap it.
        done = inspect(*job.pids)
    assert "proven" in done.stdout and done.returncode == 1
    assert f"rank 1 has exited; the other 2 wait in all_reduce at {line('waiting')}" in done.stdout.lower()


def test_part_of_a_world_proves_nothing_and_without_stacks_no_line_is_shown(tmp_path):
    with running("other_call", tmp_path) as job:
        job.stall()
        part, blind = inspect(*job.pids[:2], "-ojson"), inspect(job.launcher, "--no-stacks", "-ojson")
    assert (json.loads(part.stdout)["verdict"], json.loads(part.stdout)["proven"]) == ("Hung", False)
    assert json.loads(blind.stdout)["verdict"] == "Idle" and "standin_job" not in blind.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([2**22 + 1], "there is no process 4194305"), ([1, "--watch=2h"], "at most 1h"), (["me"], "Invalid value")],
)
def test_bad_input_is_refused_at_once(arguments, words):
    done = inspect(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and words in done.stderr


def test_the_agent_reads_no_stack_while_the_gpu_works_and_then_finds_the_line(tmp_path):
    async def scenario(job):
        async with watching(job.launcher, SimulatedCard(lambda: job.works, lambda: job.pids), PACE) as watched:
            await asyncio.sleep(PACE.stall_after * 1.5)
            assert (watched.stack_reads, watched.stall) == ([], None)
            await asyncio.to_thread(job.stall)
            await watched.until_stalled(60)
            return watched.judged(), watched.stall

    with running("other_call", tmp_path) as job:
        (judgement, sentence), stall = asyncio.run(scenario(job))
    assert judgement.proven and stall.standalone
    assert (
        sentence
        == f"rank 1 waits in broadcast at {line('other_call')}; the other 2 wait in all_reduce at {line('waiting')}"
    )
    assert "standin_job" not in json.dumps(stall.wire())


def stacks_of(*samples):
    async def read():
        return [threads async for _, threads in reader.read_stacks(samples)]

    return asyncio.run(read())


def test_a_pid_that_is_another_process_by_now_is_not_read(tmp_path):
    with running("lock", tmp_path) as job:
        sample = sample_process(PROC, job.pids[0])
        same, other = stacks_of(sample, type(sample)(sample.pid, sample.pid, started=sample.started - 1))
    assert same[0][-1].file == str(PROGRAM) and other is None


def test_without_py_spy_there_is_no_stack_and_the_agent_goes_on(monkeypatch):
    monkeypatch.setattr(reader.importlib.metadata, "distributions", lambda name: [])
    reader._py_spy.cache_clear()
    assert stacks_of(sample_process(PROC, os.getpid())) == [None]


REPORTER = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <sys/resource.h>
static void tell(const char *text) { printf("{\"filename\":\"%s\",\"line\":0,\"name\":\"\"},", text); }
static void tell_lines(const char *path) {
    char text[4096];
    for (FILE *file = fopen(path, "r"); file && fgets(text, sizeof text, file);) {
        for (char *at = text; *at; at++) if (*at < ' ' || *at == '"' || *at == '\\') *at = ' ';
        tell(text);
    }
}
int main(int count, char **words, char **environment) {
    struct rlimit limit;
    if (HANGS) pause();
    printf("[{\"thread_name\":\"MainThread\",\"frames\":[");
    tell_lines("/proc/self/status");
    tell_lines("/proc/self/net/dev");
    int none = access("/etc", F_OK) && access("/run", F_OK) && access("/proc/1/root/etc", F_OK);
    tell(none ? "Files: none" : "Files: some");
    tell(*environment ? "Variables: some" : "Variables: none");
    getrlimit(RLIMIT_DATA, &limit);
    tell(limit.rlim_cur < 1 << 30 ? "Memory: capped" : "Memory: unlimited");
    printf("{\"filename\":\"end\",\"line\":0,\"name\":\"\"}]}]");
}
"""


@pytest.fixture
def in_place_of_py_spy(tmp_path, monkeypatch):
    """Has the reader run a program that reports on its own confinement, or that never ends."""

    def build(*, hangs):
        command = ["cc", "-static", f"-DHANGS={int(hangs)}", "-xc", "-", "-o", tmp_path / "reporter"]
        try:
            subprocess.run(command, input=REPORTER, text=True, check=True, capture_output=True)
        except (FileNotFoundError, subprocess.CalledProcessError):
            pytest.skip("this needs a C compiler and a static libc")
        monkeypatch.setattr(reader, "_py_spy", lambda: str(tmp_path / "reporter"))

    return build


@contextmanager
def tenant(uid):
    """A Python process that has become this user, and has no capability."""
    program = (
        f"import ctypes, os, time; os.setgroups([]); os.setgid({uid}); os.setuid({uid}); "
        "ctypes.CDLL(None).prctl(4, 1); print(flush=True); time.sleep(60)"  # It is dumpable, as after an exec.
    )
    with session([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield sample_process(PROC, process.pid)


@as_root
def test_the_reader_has_the_tenants_user_and_no_capability_network_or_file(in_place_of_py_spy):
    in_place_of_py_spy(hangs=False)
    with tenant(54321) as sample:
        ((stack,),) = stacks_of(sample)
    told = {name.strip(): rest.split() for name, _, rest in (frame.file.partition(":") for frame in stack)}
    assert (told["Uid"], told["Gid"], told["Groups"], told["NoNewPrivs"]) == (["54321"] * 4, ["54321"] * 4, [], ["1"])
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    needs_ptrace = scope.exists() and scope.read_text().strip() != "0"
    assert int(told["CapPrm"][0], 16) == needs_ptrace << 19
    assert (told["Variables"], told["Memory"]) == (["none"], ["capped"])
    assert needs_ptrace or told["Files"] == ["none"]
    devices = [counters for counters in told.values() if len(counters) == 16]
    assert devices and all(set(counters) == {"0"} for counters in devices)  # Its network has carried nothing.


@as_root
def test_a_reader_that_never_ends_is_killed(in_place_of_py_spy, monkeypatch):
    in_place_of_py_spy(hangs=True)
    with tenant(54321) as sample:
        began = time.monotonic()
        assert stacks_of(sample) == [None]
    assert time.monotonic() - began < 60  # The tenant's own life.
