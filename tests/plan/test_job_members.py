"""A job with a member whose agent is late or silent, whose node has planned work, or that is replaced at once."""

from dataclasses import replace
from datetime import timedelta

import pytest

from gpumend.api.base import timestamp
from gpumend.kube.resources import HEALTHS, REMEDIATIONS
from tests.plan.helpers import cordoned, ran, waiting
from tests.plan.job_promises import JobPromises
from tests.plan.jobs import Job
from tests.plan.world import GPUS, World


class Stall:
    """A job on four nodes. Its promises are checked whenever the world runs."""

    def __init__(self):
        self.world = World(nodes=4, timers={"stuckAfter": "12m"})
        self.promises = JobPromises(self.world)
        self.job = self.world.start_job(Job("train", "team", list(self.world.boxes), GPUS[0]))
        self.pods = dict(self.job.ranks)
        self.world.now += timedelta(minutes=30)

    def begin(self, how, minutes):
        self.promises.stall(self.job, "n2", how)
        self.promises.run(minutes)

    def agent_lives_and_does_not_answer(self, name):
        answer = self.world._answer_queries
        self.world._answer_queries = lambda node: node == name or answer(node)

    def agents_answer(self):
        del self.world._answer_queries

    def lease_is_not_seen(self, name):
        """As when the agent has started since the operator last listed the Leases."""
        list_leases = self.world._list_leases

        def without_it():
            self.world.fleet.leases[name] = self.world.now + timedelta(days=1)
            list_leases()
            del self.world.fleet.leases[name]

        self.world._list_leases = without_it

    @property
    def status(self):
        (incident,) = self.world.incidents(self.job)
        return incident["status"]

    @property
    def suspects(self):
        return {suspect["node"]: suspect["reason"] for suspect in self.status.get("suspects", [])}

    @property
    def evicted(self):
        return [name for name, pod in self.pods.items() if pod.dies_at]


def test_a_member_whose_agent_is_alive_and_late_is_no_suspect_until_the_answer_comes():
    stall = Stall()
    stall.agent_lives_and_does_not_answer("n2")
    stall.begin("hang", 15)
    waiting = stall.status["waiting"]
    assert (waiting["reason"], stall.suspects, stall.evicted) == ("CannotTell", {}, [])
    assert "has not answered" in waiting["message"] and "n2" in waiting["message"]

    stall.agents_answer()
    stall.promises.run(4)
    assert stall.status["phase"] == "Restarted" and "its GPU is idle" in stall.suspects["n2"]


def test_a_member_that_works_is_spared_though_its_agents_lease_has_not_been_seen():
    stall = Stall()
    stall.lease_is_not_seen("n2")
    stall.begin("evaluation", 15)
    assert (stall.status["waiting"]["reason"], stall.suspects, stall.evicted) == ("OthersWorking", {}, [])


@pytest.mark.parametrize(("ever_ran", "why"), [(True, "agent does not answer"), (False, "has no agent")])
def test_a_job_is_hung_if_the_member_that_is_not_stuck_has_no_live_agent(ever_ran, why):
    stall = Stall()
    stall.world.boxes["n2"].agent_alive = False
    if not ever_ran:
        stall.world.delete(HEALTHS, "n2")
    stall.begin("hang", 16)
    assert stall.status["phase"] == "Restarted" and list(stall.suspects) == ["n2"] and why in stall.suspects["n2"]


def test_a_suspect_whose_agent_comes_back_gets_that_agents_evidence():
    stall = Stall()
    stall.world.boxes["n2"].agent_alive = False
    stall.begin("hang", 7)
    assert "does not answer" in stall.suspects["n2"]
    stall.world.boxes["n2"].agent_alive = True
    stall.promises.run(1)
    assert "its GPU is idle" in stall.suspects["n2"]


@pytest.mark.promise(13)
@pytest.mark.parametrize("step", ["RebootNode", "Hold"])
@pytest.mark.parametrize("node", ["n1", "n2"], ids=["under a rank that waits", "under the suspect"])
def test_planned_work_that_waits_for_a_job_neither_holds_up_its_restart_nor_ends_for_it(node, step):
    stall = Stall()
    world = stall.world
    stall.promises.may_be_held.add(node)
    world.maintain(step, nodes=[node])
    stall.promises.run(1)
    assert waiting(world, node) == "JobsFinishing" and cordoned(world, node)

    stall.begin("hang", 18)
    assert (stall.status["phase"], stall.status["reason"], list(stall.suspects)) == ("Restarted", "Hung", ["n2"])
    assert stall.evicted == list(world.boxes)
    (record,) = world.store[REMEDIATIONS].values()
    assert record["spec"]["planned"]["step"] == step
    assert waiting(world, node) == "InMaintenance" if step == "Hold" else ran(world, node) == [step]


def test_a_job_that_loses_a_member_to_a_deadline_is_restarted_while_the_node_stays_held():
    stall = Stall()
    world = stall.world
    world.on_evict = lambda *_: None  # The deadline allows evicting a pod that works.
    stall.promises.may_be_held.add("n2")
    world.maintain("Hold", nodes=["n2"], deadline="1m")
    stall.promises.run(3)
    assert stall.evicted == ["n2"]

    stall.begin("hang", 16)
    assert stall.status["phase"] == "Restarted" and stall.evicted == list(world.boxes)
    assert waiting(world, "n2") == "InMaintenance"


def test_a_pod_that_is_replaced_under_its_name_within_the_faults_second_is_a_new_pod():
    stall = Stall()
    world, old = stall.world, stall.pods["n1"]
    world.on_evict = lambda *_: None
    world.now = world.now.replace(microsecond=0) + timedelta(seconds=1.1)
    world.fault("n2", GPUS[0])
    world.calm_down()
    assert old.conditions

    world.now += timedelta(seconds=0.5)
    for box in world.boxes.values():
        box.pods.clear()
    new = replace(old, created=world.now.replace(microsecond=0), conditions=[])
    world.boxes["n0"].pods.append(new)  # On another node, which gives it another UID.
    world.calm_down()
    world.now += timedelta(seconds=5)
    world.calm_down()
    assert not new.conditions and stall.status["phase"] == "Ended"


def test_a_second_fault_under_a_pod_that_has_left_opens_no_second_incident():
    stall = Stall()
    world = stall.world
    world.on_evict = lambda *_: None
    world.fault("n2", GPUS[0])
    world.calm_down()
    for pod in stall.pods.values():
        pod.failed_at = world.now
    world.calm_down()
    assert stall.status["phase"] == "Ended"

    world.now += timedelta(seconds=1)
    world.fault("n2", GPUS[0], id="the same, as NVML sees it")
    world.calm_down()
    assert len(world.incidents(stall.job)) == 1


@pytest.mark.parametrize("log_is_late_by", [-1, 0, 1])
def test_a_lost_gpu_is_named_after_its_xid_whether_the_log_or_nvml_saw_it_first(log_is_late_by):
    stall = Stall()
    world, lost = stall.world, {"kind": "Lost", "remedy": "RebootNode"}
    logged = timestamp(world.now + timedelta(milliseconds=log_is_late_by))
    stall.promises.stall(stall.job, "n2", "dead GPU")
    world.fault("n2", id="a", code="unreachable", source="Probe", **lost)
    world.fault("n2", id="b", xid=79, firstSeen=logged, **lost)
    stall.promises.run(8)
    named = f"Lost (Xid 79) on {GPUS[0]}"
    assert (world.status("n2")["summary"], stall.suspects) == (named, {"n2": f"its node has {named}"})


def test_a_suspect_has_the_words_of_the_probe_that_found_its_fault():
    stall = Stall()
    stall.promises.stall(stall.job, "n2", "sleep")
    stall.promises.may_be_held.add("n2")
    stall.world.fault("n2", kind="Other", source="my-probe", message="bandwidth test failed")
    stall.promises.run(8)
    assert stall.suspects == {"n2": f"its node has Other on {GPUS[0]}: bandwidth test failed"}
