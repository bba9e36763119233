"""A pod's processes and NCCL's status port, with real processes in namespaces that the test makes."""

import asyncio
import os
import signal
import stat
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from gpumend.detect.ranks.report import NO_PORT
from gpumend.node.nccl import ask
from gpumend.node.nccl.ask import loopback_addresses
from gpumend.node.procfs import environment
from gpumend.node.procfs.inspect import inspect_pods
from tests.node.machine import gpu
from tests.node.pods import Pods, children

JOBS = Path(__file__).parents[1] / "data" / "jobs"
ONE_QUESTION = ["connection", "set format json", "verbose status"]


class Job(Pods):
    def start(self, behaviour="closed", answer=b"", *, host="127.0.0.1", port=28028, network_of=None, **variables):
        device, path = self.root / "nvidia0", self.root / "answer"
        if not device.exists():
            os.mknod(device, stat.S_IFCHR, os.stat(os.devnull).st_rdev)
        path.write_bytes(answer)
        script = Path(__file__).with_name("standin_rank.py")
        command = [sys.executable, "-IS", script, device, host, str(port), behaviour, path]
        pod = self.launch(command, variables, network_of)
        assert pod.line() == "ready"
        return self.show(pod)

    def ask(self, *pods, seconds=ask.PORT_SECONDS):
        return asyncio.run(ask.NcclAsker(self.proc, seconds).ask([pod.uid for pod in pods], []))

    def inspect(self, *pods):
        gpus = [gpu(0, [pod.pid for pod in pods]), gpu(1)]
        return asyncio.run(inspect_pods(self.proc, [pod.uid for pod in pods], gpus))


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    job.close()


def heard(pod):
    """All that its port has been sent so far."""
    pod.tell("end")
    return list(iter(pod.line, "end"))


def recorded(name):
    """The first of a file's two answers."""
    text = (JOBS / name).read_bytes()
    return text.split(b"OK\n")[1] if name.endswith(".json") else text[: text.rindex(b"NCCL version")]


def named(report):
    assert report.problem is None
    return [(suspect.host, suspect.pid, suspect.rank) for suspect in report.suspects]


def test_a_pod_shows_its_own_gpu_processes_and_only_their_rank(job):
    stopped, waiting = job.start(RANK="5", TOKEN="hunter2"), job.start(RANK="\x1b[2J", LOCAL_RANK="1")
    job.start(RANK="7")
    stopped.stop()
    found = job.inspect(stopped, waiting)
    assert found.keys() == {stopped.uid, waiting.uid}
    (first,), (second,) = found[stopped.uid], found[waiting.uid]
    assert (first.pid, first.rank, first.gpus, first.state) == (2, 5, ["0000:00:00"], "T (stopped)")
    assert (second.pid, second.rank) == (2, None)
    assert "hunter2" not in repr(found)
    if Path("/proc/self/stack").exists():
        assert first.wait_channel in first.kernel_stack


def test_a_worker_that_inherited_the_gpu_is_no_rank(job):
    pod = job.start("forking")
    assert len(children(pod.pid)) == 1
    assert [process.pid for process in job.inspect(pod)[pod.uid]] == [2]


def test_a_pod_whose_rank_died_has_no_process_and_an_unseen_pod_is_unknown(job):
    pod, unseen = job.start(), job.launch(["true"])
    os.kill(pod.pid, signal.SIGKILL)
    while Path(f"/proc/{pod.pid}").exists():
        time.sleep(0.01)
    assert job.inspect(pod, unseen) == {pod.uid: []}


def test_an_environment_that_blocks_costs_only_that_rank(job, monkeypatch):
    monkeypatch.setattr(environment, "DEADLINE", 1)
    blocked, other = job.start(RANK="0"), job.start(RANK="1")
    (job.proc / f"{blocked.pid}/environ").unlink()
    os.mkfifo(job.proc / f"{blocked.pid}/environ")
    before = children(os.getpid())
    found = job.inspect(blocked, other)
    assert [process.rank for pod in (blocked, other) for process in found[pod.uid]] == [None, 1]
    assert set(children(os.getpid())) <= set(before)


@pytest.mark.parametrize(("behaviour", "file"), [("new", "two-ranks-asleep.json"), ("old", "two-ranks-asleep.txt")])
def test_the_first_pod_with_a_port_is_asked_once(job, behaviour, file):
    closed, first, second = job.start(), job.start(behaviour, recorded(file)), job.start(behaviour, recorded(file))
    assert named(job.ask(closed, first, second)) == [("127.0.0.1", 672, 1)]
    assert (heard(first), heard(second)) == (ONE_QUESTION, [])


@pytest.mark.parametrize("own", ["closed", "new"])
def test_another_jobs_listener_in_the_same_network_is_never_reached(job, own):
    foreign = job.start("new", recorded("two-ranks-asleep.json"))
    member = job.start(own, recorded("two-ranks-asleep.json"), network_of=foreign)
    assert job.ask(member).problem == ask.SHARED
    assert heard(foreign) == heard(member) == []


def test_the_child_looks_again_at_whose_port_it_is(job):
    pod = job.start("new")
    stale = ask.Port(pod.pid, loopback_addresses("127.0.0.1:28028")[0], {1})
    assert "no longer the pod's" in asyncio.run(ask.NcclAsker(job.proc)._ask(stale, 20)).problem
    assert heard(pod) == []


def test_a_stopped_rank_is_passed_over(job):
    stopped, awake = job.start("new"), job.start("new", recorded("one-host-stopped.json"))
    stopped.stop()
    assert job.ask(stopped).problem == ask.STOPPED
    assert [pid for _, pid, _ in named(job.ask(stopped, awake))] == [1097]


@pytest.mark.skipif(not Path("/proc/net/if_inet6").exists(), reason="no IPv6")
def test_the_jobs_own_loopback_address_is_honoured(job):
    pod = job.start("new", recorded("two-ranks-asleep.json"), host="::1", port=4000, NCCL_RAS_ADDR="[::1]:4000")
    assert named(job.ask(pod)) == [("127.0.0.1", 672, 1)]


def test_no_other_address_is(job):
    pod = job.start("new", host="0.0.0.0", NCCL_RAS_ADDR="0.0.0.0:28028")
    assert job.ask(pod).problem == ask.NOT_LOOPBACK
    assert heard(pod) == []


@pytest.mark.parametrize("setting", ["192.0.2.1:28028", "example.invalid:28028", "[2001:db8::1]:1", "localhost", ":"])
def test_what_is_not_a_loopback_address(setting):
    assert loopback_addresses(setting) == []


@pytest.mark.parametrize(
    ("behaviour", "answer", "seconds", "words"),
    [
        ("closed", b"", 9, NO_PORT),
        ("silent", b"", 0.3, "did not finish an answer"),
        ("dripping", b"", 0.3, "did not finish an answer"),
        ("endless", b"", 9, "longer than 32 MiB"),
        ("new", b"\xff\x1b[2J", 9, "not NCCL's status"),
        ("new", b'{"communicators": ' + b"[" * 100_000, 9, "not NCCL's status"),
    ],
    ids=["closed", "silent", "dripping", "endless", "noise", "nested"],
)
def test_a_bad_port_costs_only_that_evidence(job, behaviour, answer, seconds, words):
    pod = job.start(behaviour, answer)
    tracemalloc.start()
    report = job.ask(pod, seconds=seconds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert words in report.problem
    assert report.suspects == []
    assert peak < 8 << 20


@pytest.mark.parametrize(("factor", "seconds"), [("", 12), ("2", 24), ("1000", 30), ("0.1", 12), ("nan", 12)])
def test_the_port_gets_as_long_as_nccl_may_take(job, monkeypatch, factor, seconds):
    started, child = [], ask.Child
    monkeypatch.setattr(ask, "Child", lambda command: started.append(command) or child(command))
    job.ask(job.start("new", recorded("two-ranks-asleep.json"), NCCL_RAS_TIMEOUT_FACTOR=factor))
    assert f"{seconds:.1f}" in started[0]
