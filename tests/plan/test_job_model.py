"""Jobs that hang, evaluate and lose members, under crashes and stale reads, with promise 13 checked after each step."""

from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, INCIDENTS, NODES, PODS, POLICIES
from tests.plan.helpers import die_after_each_write
from tests.plan.histories import in_parts, run_part
from tests.plan.job_promises import AT_WORK, SEEN_STALLS, STALLS, JobPromises
from tests.plan.jobs import Job
from tests.plan.world import GPUS, KINDS, World

POLICY = {"timers": {"stuckAfter": "8m"}, "limits": dict.fromkeys(("restarts", "resets", "recoveries"), 99)}
NODE_NAMES = ["n0", "n1", "n2", "n3"]
nodes, jobs = st.sampled_from(NODE_NAMES), st.sampled_from([0, 0, 1])


def progresses(job):
    return all(pod.doing == "working" and not pod.dies_at for pod in job.ranks.values())


class JobModel(RuleBasedStateMachine):
    """Two jobs of one name, in two namespaces, share four nodes."""

    def __init__(self):
        super().__init__()
        self.world = World(nodes=4, **POLICY)
        self.world.resync = False
        self.promises = JobPromises(self.world)
        self.frozen = None

    @initialize(
        kind=st.tuples(st.booleans(), st.booleans(), st.booleans()),
        agents=st.sampled_from(["new", "new", "old", "mixed"]),
        how=st.sampled_from(("checkpoint", *STALLS, *SEEN_STALLS)),
        protected=st.booleans(),
        minutes=st.sampled_from([1, 7]),
    )
    def begin(self, kind, agents, how, protected, minutes):
        self.start_jobs(*kind, agents=agents)
        self.disruption_budget_changes(0, "n2", protected)
        self.stall(0, "n2", how, minutes)

    def start_jobs(self, sweep, labelled, numbered=True, agents="old"):
        self.sees_ranks = agents == "new"
        for name in {"new": NODE_NAMES, "mixed": NODE_NAMES[1:3], "old": []}[agents]:
            self.world.boxes[name].can_see_ranks()
        labels = {keys.JOB: "train"} if labelled else {}
        self.world.start_job(Job("train", "team", NODE_NAMES, GPUS[0], labels=labels))
        self.world.start_job(
            Job("train", "other", NODE_NAMES, GPUS[1], independent=sweep, numbered=numbered, labels=labels)
        )
        self.world.now += timedelta(minutes=30)

    # What happens to the jobs.

    @rule(number=jobs, name=nodes, how=st.sampled_from(STALLS + SEEN_STALLS), minutes=st.sampled_from([0, 1, 5, 9]))
    def stall(self, number, name, how, minutes):
        job = self.world.jobs[number]
        if progresses(job):
            self.everything_runs(1)  # So that this stall is not taken for the end of the last.
            self.promises.stall(job, name, how if self.sees_ranks or how in STALLS else "hang")
            self.time_passes(minutes)

    @rule(number=jobs)
    def job_goes_on(self, number):
        """By itself, if it still has all its ranks. The operator cannot know until the agents have told it."""
        world, job = self.world, self.world.jobs[number]
        if self.promises.is_whole(job):
            world.resume(job)
            for name in NODE_NAMES:
                world.agent(name)
            self.watches_catch_up()

    @rule(number=jobs, doing=st.sampled_from(["saving", "saving", "sleeping", "polling"]), reported=st.booleans())
    def odd_rank_turns_to(self, number, doing, reported):
        """Unless its agent reports that at once, only a new look can tell, and the last one gets too old to act on."""
        world, job = self.world, self.world.jobs[number]
        if self.sees_ranks and self.promises.is_whole(job) and any(pod.doing == "waiting" for pod in job.stalled):
            self.promises.odd_rank_turns_to(job, doing)
            if reported:
                for name in NODE_NAMES:
                    world.agent(name)
                self.watches_catch_up()
            else:
                self.time_passes(0.5)

    @rule(number=jobs, name=nodes, protected=st.booleans())
    def disruption_budget_changes(self, number, name, protected):
        self.world.jobs[number].ranks[name].protected = protected

    @rule(name=nodes, how=st.sampled_from(["never", "Observe", "paused", None]))
    def member_forbids_a_restart(self, name, how):
        world, job = self.world, self.world.jobs[0]
        if not progresses(job):
            return
        self.allow_restarts()
        if how == "never":
            job.ranks[name].annotation = "never"
        elif how == "paused":
            world.patch(NODES, name, {"metadata": {"annotations": {keys.PAUSED: "why"}}})
        elif how == "Observe":
            world.patch(NODES, name, {"metadata": {"labels": {"pool": "new"}}})
            spec = {**POLICY, "mode": "Observe", "priority": 1, "nodeSelector": {"matchLabels": {"pool": "new"}}}
            world.create(POLICIES, "new", {"spec": spec})
        self.promises.forbids = (name, job.ranks[name]) if how else None
        self.watches_catch_up()

    def allow_restarts(self):
        self.promises.forbids = None
        self.world.delete(POLICIES, "new")
        for name, box in self.world.boxes.items():
            self.world.patch(NODES, name, {"metadata": {"annotations": {keys.PAUSED: None}, "labels": {"pool": None}}})
            for pod in box.pods:
                pod.annotation = None

    @rule(name=nodes)
    def node_moves(self, name):
        self.world.move(name)

    @rule(minutes=st.sampled_from([1 / 3, 2 / 3, 1, 2]))
    def everything_runs(self, minutes):
        self.promises.run(minutes)

    @rule(minutes=st.sampled_from([0.05, 0.5, 5, 9]))
    def time_passes(self, minutes):
        """Evicted pods go first, and orders are answered. Either one, if overdue, would rightly lead to a reboot."""
        for name in NODE_NAMES:
            leaving = any(pod.dies_at for pod in self.world.boxes[name].pods)
            self.world.kubelet(name)
            if leaving:
                self.world.agent(name)  # It sees that the GPU is free.
            if "order" in self.world.store[HEALTHS][name].get("spec", {}):
                self.world.agent(name)  # It begins the order,
                self.world.agent(name)  # and ends it.
        self.world.now += timedelta(minutes=minutes)

    # What happens to the operator.

    @rule(kind=st.sampled_from([*KINDS[:3], PODS]), count=st.integers(1, 4))
    def deliver(self, kind, count):
        self.world.deliver(kind, count)

    def watches_catch_up(self):
        for kind in (*KINDS, PODS):
            self.world.deliver(kind)

    @rule(name=nodes)
    def reconcile_from_a_stale_cache(self, name):
        self.world.reconcile(name)
        self.world.reconcile_jobs()

    @rule(writes=st.integers(0, 4), freezes=st.booleans())
    def leader_stops_at_a_write(self, writes, freezes):
        """It dies or freezes after so many more writes."""
        world, last = self.world, self.world.writes + writes
        unsent = world.freeze_leader(lambda: self.everything_runs(1), lambda r: r.writes and world.writes >= last)
        # An eviction that a frozen leader has in hand names its pod, and nothing can call it off.
        if freezes and unsent and unsent.subresource != "eviction":
            self.frozen = unsent

    @rule()
    def leader_wakes(self):
        if self.frozen:
            with suppress(ApiError):
                self.world.serve(self.frozen)
            self.frozen = None

    @rule(write=st.integers(1, 4))
    def answer_is_lost(self, write):
        self.world.loses_answer_to = self.world.writes + write
        self.everything_runs(1)
        self.world.loses_answer_to = None

    # What must hold.

    @invariant()
    def a_job_is_one_thing(self):
        self.promises.a_job_is_one_thing()

    def teardown(self):
        """Once nothing forbids it, every job runs again, and no incident or query is left open."""
        world = self.world
        self.allow_restarts()
        for job in world.jobs:
            for pod in job.ranks.values():
                pod.protected = False
        unhung = [
            number
            for number, job in enumerate(world.jobs)
            if any(pod.doing in AT_WORK for pod in job.stalled) or {pod.doing for pod in job.stalled} == {"sleeping"}
        ]
        if unhung:  # They go on only after every timer has run out.
            for minutes in (9, 20):
                self.time_passes(minutes)
                self.everything_runs(1)
        for number in unhung:
            self.job_goes_on(number)
        for _ in range(8):
            self.promises.run(2)
            if all(map(progresses, world.jobs)) and not self.promises.left_open():
                return
            self.time_passes(9)
        assert all(map(progresses, world.jobs)) and not self.promises.left_open(), self.promises.left_open()


@in_parts
def test_random_histories(part):
    run_part(JobModel, steps=25, steps_if_long=50)


def stalled(how, *, number=0, crashes=False, forbidden=None, agents="old", numbered=True):
    """The model a quarter of an hour after a stall on n2."""
    model = JobModel()
    model.start_jobs(sweep=True, labelled=False, numbered=numbered, agents=agents)
    model.member_forbids_a_restart("n1", forbidden)
    job = model.world.jobs[number]
    before = dict(job.ranks)
    if crashes:
        die_after_each_write(model.world)
    model.stall(number, "n2", how, 0)
    for minutes in (5, 4):
        model.everything_runs(1)
        model.time_passes(minutes)
    # A new leader takes a step to settle, so a look stays fresh across a crash only if the steps are short.
    model.world.run(5, 60 if crashes else 15, model.a_job_is_one_thing)
    return model, job, [name for name, pod in before.items() if pod.dies_at]


@pytest.mark.parametrize("crashes", [False, True], ids=["undisturbed", "crashing"])
@pytest.mark.parametrize(
    ("how", "agents"),
    [*((how, a) for how in STALLS if how != "evaluation" for a in ("old", "new")), ("deadlock", "new")],
)
def test_a_hung_job_is_one_incident_and_one_restart(how, agents, crashes):
    model, job, _ = stalled(how, crashes=crashes, agents=agents)
    (incident,) = model.world.incidents(job)
    assert incident["status"]["phase"] == "Restarted" and progresses(job)
    assert {suspect["node"] for suspect in incident["status"]["suspects"]} == {"n2"}
    assert model.world.incidents(model.world.jobs[1]) == []


@pytest.mark.parametrize(
    ("how", "agents", "forbidden", "reason"),
    [
        ("evaluation", "old", None, "OthersWorking"),
        ("evaluation", "new", None, "OthersWorking"),
        ("checkpoint", "new", None, "OthersWorking"),
        ("hang", "old", "never", "WorkloadProtected"),
        ("deadlock", "new", "never", "WorkloadProtected"),
        ("hang", "old", "Observe", "Observing"),
        ("hang", "old", "paused", "Paused"),
    ],
)
def test_a_job_that_works_or_is_protected_is_only_reported(how, agents, forbidden, reason):
    model, job, evicted = stalled(how, forbidden=forbidden, agents=agents)
    (incident,) = model.world.incidents(job)
    assert (incident["status"]["waiting"]["reason"], evicted) == (reason, [])


@pytest.mark.promise(13)
@pytest.mark.parametrize(("agents", "numbered"), [("old", False), ("new", False), ("new", True)])
def test_a_sweep_loses_only_its_stuck_pod(agents, numbered):
    _, job, evicted = stalled("hang", number=1, agents=agents, numbered=numbered)
    assert evicted == ["n2"] and progresses(job)


def test_a_job_that_goes_on_while_its_eviction_is_refused_loses_no_pod():
    model = JobModel()
    model.start_jobs(sweep=False, labelled=False)
    model.disruption_budget_changes(0, "n2", protected=True)
    model.stall(0, "n2", "hang", 9)
    model.everything_runs(3)
    (incident,) = model.world.incidents(model.world.jobs[0])
    assert incident["status"]["waiting"]["reason"] == "EvictionRefused"
    model.time_passes(0.5)
    model.job_goes_on(0)
    model.disruption_budget_changes(0, "n2", protected=False)
    model.teardown()


def test_a_leader_that_froze_as_it_decided_on_a_restart_cannot_begin_a_second():
    model = JobModel()
    model.start_jobs(sweep=False, labelled=False)
    model.stall(0, "n2", "hang", 9)
    model.frozen = model.world.freeze_leader(
        lambda: model.everything_runs(5), lambda request: "restart" in (request.body or {}).get("status", {})
    )
    (incident,) = model.world.incidents(model.world.jobs[0])
    assert model.frozen and incident["status"]["phase"] == "Restarted"
    model.leader_wakes()
    model.a_job_is_one_thing()


def test_a_restarted_job_gets_no_incident_for_a_dead_gpu_beside_its_old_pod():
    model = JobModel()
    model.start_jobs(sweep=False, labelled=True)
    model.disruption_budget_changes(0, "n2", protected=True)
    model.stall(0, "n2", "dead GPU", 7)
    model.stall(1, "n0", "crash", 9)
    model.everything_runs(1)
    model.teardown()
    assert [incident["status"]["reason"] for incident in model.world.incidents(model.world.jobs[1])] == ["Hung"]


@pytest.mark.parametrize("behind", ["the watch of pods", "the watch of GpuHealths"])
def test_a_stuck_gpu_that_its_pods_end_has_freed_cordons_no_node(behind):
    model = JobModel()
    model.start_jobs(sweep=False, labelled=False)
    model.stall(0, "n2", "hang", 9)
    ranks = list(model.world.jobs[0].ranks.values())
    for _ in range(10):
        for name in NODE_NAMES:
            model.world.agent(name)
        model.world.calm_down()
        model.world.now += timedelta(seconds=1)
    assert all(pod.dies_at for pod in ranks)
    world = model.world
    for _ in range(5 if behind == "the watch of GpuHealths" else 1):
        if behind == "the watch of pods":  # The pods have only just gone, and no agent has seen it.
            for name in NODE_NAMES:
                world.kubelet(name)
            world.now += timedelta(minutes=5)
        else:
            model.time_passes(5)
        world.deliver(HEALTHS if behind == "the watch of pods" else PODS)
        world.reconcile_jobs()
        for name in NODE_NAMES * 3:
            world.reconcile(name)
            model.a_job_is_one_thing()
    model.teardown()


def test_an_old_incident_that_cannot_be_deleted_keeps_no_other():
    world = stalled("hang")[0].world
    ((key, incident),) = world.store[INCIDENTS].items()
    world.create(INCIDENTS, "lab/train-1", {part: incident[part] for part in ("spec", "status")})

    def webhook(request):
        if request.method == "DELETE" and request.key == key:
            raise ApiError(403, "refused by the test")

    world.intercept = webhook
    world.now += timedelta(days=200)
    world.run(1, 2)
    assert list(world.store[INCIDENTS]) == [key]
    world.intercept = lambda _: None
    world.run(1, 2)
    assert not world.store[INCIDENTS]
