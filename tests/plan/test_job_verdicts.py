"""A job's verdict from its ranks, and what the real reconcilers then do, in the model."""

from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.incident import read_incident
from gpumend.api.ranks import RankState, Verdict
from gpumend.kube.resources import HEALTHS, INCIDENTS, NODES
from gpumend.plan.job.events import is_owners_matter
from gpumend.plan.job.groups import ranges, rank_groups, summary
from gpumend.plan.job.verdict import Rank, judge
from gpumend.plan.lemons import hangs_by_node
from tests.plan.jobs import Job
from tests.plan.machines import Pod
from tests.plan.world import GPUS, World

SPINS = {"state": RankState.WAITING, "spins": True, "on_stuck_gpu": True, "stack_digest": "a"}
BARRIER = {"state": RankState.WAITING, "waits_in": "Collective", "call": "barrier", "stack_digest": "b"}
EXITED = {"state": RankState.GONE, "departure": "Exited"}
STILL, WORKS, BUSY = ({"state": state} for state in (RankState.STILL, RankState.WORKING, RankState.BUSY))
VERDICTS = {
    "one works": ([WORKS, BUSY, EXITED, SPINS], "Working", False),
    "one is busy": ([BUSY, EXITED, SPINS], "Unknown", False),
    "one is still": ([STILL, SPINS, SPINS], "Hung", False),
    "one is still, and one gone": ([STILL, EXITED, SPINS], "Hung", False),
    "one has exited": ([EXITED, SPINS, SPINS], "Hung", True),
    "its launcher will replace it": ([EXITED, SPINS | {"restarts_left": True}], "Hung", False),
    "no launcher replaces a stopped one": (
        [EXITED | {"departure": "Stopped"}, SPINS | {"restarts_left": True}],
        "Hung",
        True,
    ),
    "another call": ([BARRIER, SPINS, SPINS], "Hung", True),
    "the same call from another line": ([BARRIER, BARRIER | {"stack_digest": "c"}], "Hung", False),
    "the others' stacks are not known": ([BARRIER, SPINS | {"stack_digest": None}], "Hung", False),
    "all spin": ([SPINS, SPINS | {"stack_digest": "c"}], "Hung", False),
    "a rendezvous": ([BARRIER | {"waits_in": "Rendezvous"}, SPINS], "Hung", False),
    "another library": ([BARRIER | {"waits_in": "OtherLibrary"}, EXITED], "Hung", False),
    "a checkpoint behind a receive": ([BARRIER, SPINS | {"active": True}], "Hung", False),
    "part of a world": ([BARRIER | {"world_size": 3}, SPINS], "Hung", False),
    "a world of unknown size": ([BARRIER | {"world_size": None}, SPINS | {"world_size": None}], "Hung", False),
    "ranks that share their pod's number": ([BARRIER, SPINS | {"rank": 0}], "Hung", False),
    "one rank": ([SPINS], "Hung", False),
    "nobody waits": ([STILL, EXITED], "Idle", False),
    "few wait beside unseen ones": ([SPINS, STILL | {"seen": False}, STILL], "Unknown", False),
    "half wait beside unseen ones": ([SPINS, STILL | {"seen": False}], "Hung", False),
}


def ranks_of(described):
    return [Rank(**{"pid": 9, "rank": n, "world_size": len(described)} | each) for n, each in enumerate(described)]


@pytest.mark.parametrize(("described", "verdict", "proven"), VERDICTS.values(), ids=VERDICTS)
def test_the_verdict(described, verdict, proven):
    judgement = judge(ranks_of(described), worked=True, ends=True)
    assert (judgement.verdict, judgement.proven) == (verdict, proven)
    assert not judge(ranks_of(described), worked=False, ends=True).proven


def test_a_server_may_wait_in_a_collective_and_its_front_end_does_not_hide_a_spin():
    assert judge(ranks_of([BARRIER, STILL]), worked=True, ends=False).verdict is Verdict.IDLE
    assert judge(ranks_of([SPINS, WORKS | {"on_stuck_gpu": True}]), worked=True, ends=False).verdict is Verdict.HUNG


def test_the_group_that_waits_is_kept_however_many_suspects_there_are():
    judgement = judge(
        ranks_of([*(STILL | {"stack_digest": str(n)} for n in range(40)), *[SPINS] * 24]), worked=True, ends=True
    )
    groups = rank_groups(judgement, lambda _: None)
    assert len(groups) == 16 and summary(groups, 64) == "rank 0 does nothing; ranks 40-63 wait; 39 more are elsewhere"
    assert ranges([7, 0, 1, 2, 9, 8]) == "0-2,7-9" and len(ranges(range(0, 9999, 2))) <= 256


class Scene:
    """A job that has worked for half an hour, with agents that see its ranks."""

    def __init__(self, nodes=4, *, sees_ranks=True, policy=None, **job):
        self.world = World(nodes=nodes, **(policy or {}))
        for box in self.world.boxes.values() if sees_ranks else ():
            box.can_see_ranks()
        self.job = self.world.start_job(Job("train", "team", list(self.world.boxes), GPUS[0], **job))
        self.pods = dict(self.job.ranks)
        self.world.now += timedelta(minutes=30)

    def annotate(self, key, value):
        for pod in self.job.ranks.values():
            pod.annotations[key] = value

    def wait_for(self, node, doing, minutes):
        self.world.wait_for(self.job, node, doing)
        return self.run(minutes)

    def run(self, minutes):
        """In steps that an agent can answer within, once a long stretch has been skipped."""
        while minutes > 0:
            self.world.run(min(minutes, 2), 12)
            skipped = min(max(minutes - 4, 0), 20)
            self.world.now += timedelta(minutes=skipped)
            minutes -= 2 + skipped
        return self

    @property
    def statuses(self):
        return [read_incident(body).status for body in self.world.incidents(self.job)]

    @property
    def status(self):
        (status,) = self.statuses
        return status

    @property
    def evicted(self):
        return [name for name, pod in self.pods.items() if pod.dies_at]

    def told(self, reason):
        return [notice.message for notice in self.world.notices if notice.reason == reason]


@pytest.mark.parametrize("nodes", [2, 4, 40])
def test_a_hang_is_told_with_its_line_after_a_minute_and_restarted_after_stuck_after(nodes):
    scene = Scene(nodes).wait_for("n1", "sleeping", 2)
    others = "rank 0 on n0 waits" if nodes == 2 else f"the other {nodes - 1} wait"
    (message,) = scene.told("GpuJobHung")
    assert message.startswith("Rank 1 on n1 has been at data.py:88 for 1m")
    assert f"; {others} at train.py:212. That has cost " in message
    assert not scene.run(32).evicted and len(scene.run(3).evicted) == nodes
    assert [(group.count, group.stack.place) for group in scene.status.stacks] == [
        (1, "data.py:88"),
        (nodes - 1, "train.py:212"),
    ]
    assert "stacks" not in str(scene.world.store[HEALTHS]) and not hangs_by_node(
        map(read_incident, scene.world.incidents(scene.job))
    )
    assert not any(node.get("spec", {}).get("unschedulable") for node in scene.world.store[NODES].values())


@pytest.mark.parametrize(
    ("timers", "annotation", "minutes"),
    [
        ({}, None, 2),
        ({"stuckAfter": "20m"}, None, 2),
        ({"stuckAfter": "45m"}, None, 45),
        ({"stuckAfter": "45m", "deadlockAfter": "5m"}, None, 5),
        ({"deadlockAfter": "5m"}, "1h", 60),
    ],
)
def test_how_long_a_proven_hang_is_left_alone(timers, annotation, minutes):
    scene = Scene(policy={"timers": timers})
    for pod in scene.pods.values():
        pod.annotation = annotation
    scene.wait_for("n2", "barrier", minutes - 0.1)
    assert scene.status.proven and not scene.evicted
    assert len(scene.run(1.5).evicted) == 4


@pytest.mark.promise(13)
def test_a_job_that_works_is_told_of_late_and_never_evicted_and_its_end_of_work_starts_the_timer():
    scene = Scene().wait_for("n0", "saving", 30)
    assert scene.statuses == [] and not any(scene.world.faults(node) for node in scene.pods)
    assert scene.run(10).status.summary == "rank 0 on n0 works at train.py:228; the other 3 wait at train.py:212"
    assert is_owners_matter(scene.status) and scene.status.hung_since is None
    assert scene.run(70).status.waiting.needs_person and not is_owners_matter(scene.status)
    scene.world.set_doing(scene.pods["n0"], "sleeping")
    assert not scene.run(33).evicted and len(scene.run(4).evicted) == 4


def test_a_long_pause_costs_the_operator_a_few_writes_a_node():
    scene = Scene(12)
    scene.run(1)
    before = scene.world.writes
    scene.wait_for("n0", "saving", 30)
    scene.world.resume(scene.job)
    scene.run(2)
    assert scene.world.writes - before <= 3 * 12 and not any(
        h.get("spec", {}).get("queries") for h in scene.world.store[HEALTHS].values()
    )


def test_a_rank_that_only_uses_cpu_gets_three_times_as_long():
    scene = Scene().wait_for("n2", "polling", 100)
    assert (scene.status.verdict, scene.evicted) == ("Unknown", [])
    assert len(scene.run(8).evicted) == 4


@pytest.mark.parametrize("asks", [None, "owner", "policy"])
def test_an_idle_job_is_told_of_after_ten_minutes_and_restarted_only_if_asked(asks):
    scene = Scene(policy={"timers": {"idleAfter": "20m"}} if asks == "policy" else None)
    scene.annotate(keys.IDLE_AFTER, "20m") if asks == "owner" else None
    scene.wait_for("n0", "sleeping", 0)
    for pod in scene.pods.values():
        scene.world.set_doing(pod, "sleeping")
    assert scene.run(9).statuses == []
    assert is_owners_matter(scene.run(3).status) and not scene.evicted
    assert scene.told("GpuJobIdle")[0].startswith("All 4 ranks have been at data.py:88 for 10m")
    assert len(scene.run(60).evicted) == (4 if asks else 0)


@pytest.mark.parametrize("who", ["owner", "policy"])
def test_stacks_that_are_switched_off_are_never_asked_for(who):
    scene = Scene(policy={"jobs": {"stacks": "Never"}} if who == "policy" else None)
    scene.annotate(keys.STACKS, "never") if who == "owner" else None
    asked = []
    scene.world.on_write = lambda request: asked.append(str(request.body))
    scene.wait_for("n1", "sleeping", 3)
    assert scene.status.summary == "rank 1 on n1 does nothing; the other 3 wait" and "stacksOf" not in str(asked)


def test_a_job_in_one_pod_gets_an_incident_and_no_cordon():
    scene = Scene(1, policy={"timers": {"stuckAfter": "8m"}})
    scene.world.on_evict = lambda *_: scene.world.set_doing(scene.pods["n0"], "sleeping")
    scene.wait_for("none", "waiting", 12)
    assert scene.statuses[0].phase == "Restarted" and scene.evicted == ["n0"] and scene.world.records("n0") == []


def test_a_notebook_is_only_reported():
    scene = Scene(2, labels={keys.JOB: "train", "notebook-name": "mine"}).wait_for("n1", "barrier", 10)
    assert (scene.status.waiting.reason, scene.evicted) == ("WorkloadProtected", [])


def test_a_stuck_notebook_that_is_in_no_job_is_only_reported_too():
    world = World(nodes=1, timers={"stuckAfter": "1m"})
    world.boxes["n0"].pods.append(
        pod := Pod("mine-0", GPUS[0], owner="StatefulSet/mine", labels={"notebook-name": "mine"})
    )
    world.fault("n0", cure="RestartWorkload")
    world.run(10)
    assert (world.status("n0")["waiting"]["reason"], pod.dies_at) == ("WorkloadProtected", None)


# Who belongs to a job, and who is to blame.


@pytest.mark.parametrize("sees_ranks", [False, True])
@pytest.mark.parametrize("knows_when", [False, True])
def test_a_pod_that_failed_long_ago_is_no_suspect_and_shortens_no_wait(sees_ranks, knows_when):
    scene = Scene(sees_ranks=sees_ranks)
    old = Pod(
        "rejected",
        GPUS[0],
        owner="Job/train",
        index=1,
        created=scene.pods["n1"].created,
        failed_at=scene.pods["n1"].created,
    )
    body = old.body
    old.body = body if knows_when else lambda node: body(node) | {"status": {"phase": "Failed"}}
    scene.world.boxes["n1"].pods.append(old)
    scene.wait_for("none", "waiting", 30)
    assert (scene.status.suspects, scene.status.proven, scene.evicted) == ([], None, [])


@pytest.mark.parametrize("sees_ranks", [False, True])
def test_a_job_with_a_new_pod_that_has_not_started_is_only_reported(sees_ranks):
    scene = Scene(2, sees_ranks=sees_ranks).wait_for("none", "waiting", 10)
    new = Pod("third", GPUS[1], owner="Job/train", index=2, created=scene.world.now)
    body = new.body
    new.body = lambda node: body("") | {"status": {"phase": "Pending"}}
    scene.world.boxes["n0"].pods.append(new)
    assert (scene.run(60).status.waiting.reason, scene.status.suspects, scene.evicted) == ("NotStarted", [], [])


@pytest.mark.promise(13)
@pytest.mark.parametrize("sees_ranks", [False, True])
def test_a_restart_that_a_budget_has_held_up_spares_the_pods_that_work_again(sees_ranks):
    scene = Scene(6, sees_ranks=sees_ranks, policy={"timers": {"stuckAfter": "8m"}})
    for pod in scene.pods.values():
        pod.protected = True
    assert scene.wait_for("none", "waiting", 12).status.waiting.reason == "EvictionRefused"
    for pod in list(scene.pods.values())[1:]:
        pod.doing = "working"
    scene.run(0.3)
    for pod in scene.pods.values():
        pod.protected = False
    assert set(scene.run(3).evicted) <= {"n0"} and scene.statuses[0].phase == "Ended"


@pytest.mark.parametrize("sees_ranks", [False, True])
def test_a_sweeps_stuck_pod_is_restarted_alone_while_other_trials_come_and_go(sees_ranks):
    scene = Scene(6, sees_ranks=sees_ranks, independent=True, numbered=False, policy={"timers": {"stuckAfter": "12m"}})
    scene.world.set_doing(scene.pods["n0"], "waiting")
    scene.run(7)
    for node in list(scene.pods)[1:]:
        scene.world.boxes[node].pods.clear()
    assert scene.run(8).evicted == ["n0"] and not any(pod.dies_at for pod in scene.job.ranks.values())


def test_each_stuck_trial_of_a_sweep_has_its_own_incident_and_timer():
    scene = Scene(3, independent=True, policy={"timers": {"stuckAfter": "8m"}})
    scene.pods["n0"].annotation = "never"
    for node in ("n0", "n1"):
        scene.world.set_doing(scene.pods[node], "waiting")
    assert scene.run(12).evicted == ["n1"] and sorted(each.phase for each in scene.statuses) == ["Open", "Restarted"]


def test_the_incident_of_one_idle_pod_says_why_it_ends_when_the_others_stall_too():
    scene = Scene(3, numbered=False)
    scene.world.set_doing(scene.pods["n0"], "sleeping")
    assert scene.run(13).status.pod_uid
    for node in ("n1", "n2"):
        scene.world.set_doing(scene.pods[node], "waiting")
    alone, whole = scene.run(4).statuses
    assert (alone.phase, whole.pod_uid) == ("Ended", None) and "judged as a whole" in alone.message


def test_a_pod_that_stays_terminating_does_not_hide_the_next_hang():
    scene = Scene()
    scene.pods["n2"].grace = timedelta(days=1)
    scene.wait_for("n2", "barrier", 5)
    scene.world._start_rank(scene.job, "n2", "working")
    scene.world.resume(scene.job)
    scene.run(2).wait_for("n1", "barrier", 5)
    assert [[suspect.node for suspect in each.suspects] for each in scene.statuses if each.restart] == [["n2"], ["n1"]]


def test_a_member_that_was_replaced_for_a_fault_is_no_suspect_of_the_next_hang():
    scene = Scene()
    scene.world.fault("n0", GPUS[0])
    scene.run(2)
    while scene.job.ranks["n0"] is scene.pods["n0"]:
        scene.run(0.5)
    scene.run(1).wait_for("n3", "sleeping", 2)
    assert [(each.reason, [suspect.node for suspect in each.suspects]) for each in scene.statuses] == [
        ("HardwareFault", ["n0"]),
        ("Hung", ["n3"]),
    ]


def test_the_restart_limit_counts_only_this_jobs_own_hangs_and_never_refuses_dead_hardware():
    scene = Scene(policy={"limits": {"restarts": 1}}).wait_for("n1", "barrier", 6)
    _, earlier = scene.world.store[INCIDENTS].popitem()
    earlier["metadata"]["name"], earlier["status"]["jobKey"] = "earlier", "a deleted Job of the same name"
    scene.world.store[INCIDENTS]["team/earlier"] = earlier
    scene.world.restart_operator()
    assert scene.wait_for("n1", "barrier", 6).statuses[-1].phase == "Restarted"
    assert scene.wait_for("n1", "barrier", 6).statuses[-1].waiting.reason == "RestartLimit"
    scene.world.resume(scene.job)
    scene.run(2).world.fault("n2", GPUS[0])
    assert scene.wait_for("n2", "sleeping", 6).statuses[-1].restart


def test_a_hang_that_follows_an_eviction_makes_no_lemon():
    scene = Scene()
    scene.world.maintain("Hold", nodes=["n2"], deadline="1m")
    scene.run(1.5).wait_for("n2", "sleeping", 6)
    assert [suspect.node for suspect in scene.status.suspects] == ["n2"]
    assert not hangs_by_node(map(read_incident, scene.world.incidents(scene.job)))


def test_a_failure_with_more_faults_than_are_recorded_is_one_incident():
    scene = Scene(6, policy={"mode": "Observe"})
    for node in scene.pods:
        for port in range(8):
            scene.world.fault(node, None, None, id=f"port-{port}", kind="LinkError", component="NIC", source="probe")
    scene.run(1)
    scene.job.nodes.clear()
    for pod in scene.pods.values():
        pod.failed_at = scene.world.now
    assert scene.run(3).status.phase == "Ended"


@pytest.mark.parametrize("cause", ["a hang", "a Degraded fault", "planned work"])
def test_every_member_is_marked_before_any_is_evicted_and_only_for_a_while(cause):
    scene = Scene(policy={"drain": {"degradedFinishWithin": "0s"}})
    marked = []
    scene.world.on_evict = lambda *_: marked.append([bool(pod.conditions) for pod in scene.pods.values()])
    if cause == "a hang":
        scene.wait_for("n1", "barrier", 0)
    elif cause == "planned work":
        scene.world.maintain("Hold", nodes=["n1"], deadline="1s")
    else:
        scene.world.fault("n1", GPUS[0], severity="Degraded")
    assert scene.run(4) and marked[0] == [True] * 4
    survivors = [pod for pod in scene.run(25).pods.values() if not pod.dies_at]
    assert [pod.conditions[0]["status"] for pod in survivors] == ["False"] * (0 if cause == "a hang" else 3)


def test_a_restart_that_a_budget_has_held_up_goes_back_to_the_long_timer_if_its_proof_falls_away():
    scene = Scene()
    scene.pods["n1"].protected = True
    assert scene.wait_for("n1", "barrier", 4).status.waiting.reason == "EvictionRefused"
    scene.pods["n1"].doing = "sleeping"
    scene.run(0.5).pods["n1"].protected = False
    assert (scene.run(20).status.waiting.reason, scene.evicted) == ("OwnTimeouts", [])
    assert len(scene.run(14).evicted) == 4


def test_a_hang_that_ends_by_itself_keeps_its_stacks_and_its_cost_while_its_nodes_resume_one_by_one():
    scene = Scene(policy={"mode": "Observe"}).wait_for("n1", "sleeping", 40)
    for pod in scene.pods.values():
        pod.doing = "working"
        scene.run(0.5)
    assert (scene.status.phase, scene.status.verdict, scene.status.stacks[0].stack.place) == (
        "Ended",
        "Hung",
        "data.py:88",
    )
    assert scene.status.hung_since


@pytest.mark.promise(13)
@pytest.mark.parametrize("agent", ["has just died", "is rolled back"])
def test_a_stall_that_nobody_keeps_current_evicts_nothing(agent):
    scene = Scene(1, policy={"timers": {"stuckAfter": "3m"}}).wait_for("none", "waiting", 2)
    if agent == "has just died":  # Its Lease has not run out yet.
        scene.world.agent = lambda name: None
    else:
        scene.world.boxes["n0"].features = ("Activity",)
    scene.world.resume(scene.job)
    assert scene.run(4).evicted == []


def test_an_incident_whose_agents_fall_silent_does_not_say_that_the_job_carried_on():
    scene = Scene(2).wait_for("n1", "sleeping", 2)
    for box in scene.world.boxes.values():
        box.agent_alive = False
    scene.run(4)
    assert "no longer answers" in scene.status.message and not scene.evicted


def test_the_old_answer_of_an_agent_that_has_fallen_silent_does_not_show_that_its_rank_works():
    scene = Scene(2).wait_for("n1", "sleeping", 2)
    scene.world.boxes["n1"].agent_alive = False
    assert scene.run(4).status.waiting.reason == "CannotTell" and not scene.evicted
    scene.world.boxes["n1"].agent_alive = True
    assert scene.run(2).status.verdict == "Hung"
