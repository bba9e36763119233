"""Whoever will lose a pod is told, with the time, and work that nothing would bring back gets time to be saved."""

from datetime import datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import MAINTENANCES, PODS, REMEDIATIONS
from tests.plan import test_one_gpu
from tests.plan.helpers import ROOMY, cordoned, die_after_each_write, needs_person, ran, waiting
from tests.plan.world import GPUS, Pod, World

A, B = GPUS
REBOOT = {"cure": "RebootNode", "remedy": "RebootNode"}
UNSAVED = {
    "bare": {"owner": None},
    "kubeflow": {"owner": "StatefulSet/nb", "labels": {"notebook-name": "nb"}},
    "by hand": {"owner": "StatefulSet/nb", "annotation": "never"},
}


def with_pods(*pods, nodes=1, **policy):
    world = World(nodes, **policy)
    world.boxes["n0"].pods += pods
    world.report("n0")
    return world


def notice(pod):
    """The reason of its condition, and the time in its annotation."""
    found = next((each for each in pod.conditions if each["type"] == keys.EVICTION_CONDITION), None)
    evict_at = pod.annotations.get(keys.EVICT_AT)
    assert found is None or (found["status"] == "False") == (found["reason"] == "Withdrawn")
    return found and (found["reason"], evict_at and datetime.fromisoformat(evict_at))


def after_cordon(world, **time):
    return datetime.fromisoformat(world.status("n0")["cordonedAt"]).replace(microsecond=0) + timedelta(**time)


def release(world, **options):
    world.patch(
        REMEDIATIONS, world.records("n0")[-1]["metadata"]["name"], {"spec": {"release": {"id": "1", **options}}}
    )


@pytest.mark.parametrize("crashes", [False, True])
def test_bystanders_are_told_their_deadline_after_the_cordon_and_again_when_it_moves(crashes):
    victim, job, web = Pod("victim", A), Pod("job", B, owner="Job/j"), Pod("web", None, owner="Deployment/web")
    world = with_pods(victim, job, web, drain={"bystandersFinishWithin": "72h"})
    if crashes:
        die_after_each_write(world)
    world.on_write = lambda request: request.kind != PODS or cordoned(world) or pytest.fail("before the cordon")
    world.fault("n0", **REBOOT)
    world.run(1)
    assert notice(job) == ("Deadline", after_cordon(world, hours=72)) and not job.dies_at
    assert notice(web) == ("AfterOthers", after_cordon(world, hours=72)) and not web.dies_at
    assert f"RebootNode at {after_cordon(world, hours=72):%Y-%m-%d %H:%M:%S} UTC" in job.conditions[0]["message"]
    assert victim.dies_at and notice(victim) is None

    world.set_policy(drain={"bystandersFinishWithin": "1h"})
    world.run(1)
    assert notice(job) == ("Deadline", after_cordon(world, hours=1))
    writes = world.writes
    world.run(50)
    assert world.writes == writes and not job.dies_at
    world.run(20)
    assert ran(world) == ["RebootNode"] and "notices" not in world.status("n0")


def test_a_plain_repair_by_reset_writes_to_no_pod():
    victim, other = Pod("victim", A, owner=None), Pod("other", B, owner=None)
    world = with_pods(victim, other)
    world.fault("n0")
    world.run(5)
    assert ran(world) == ["ResetGPU"] and victim.dies_at and not other.dies_at
    assert (victim.conditions, other.conditions) == ([], [])


@pytest.mark.parametrize("gpu", [B, None])
@pytest.mark.parametrize("kind", UNSAVED)
def test_unsaved_work_gets_the_whole_notice_period_from_when_the_ladder_reaches_it(kind, gpu):
    pod, victim = Pod("nb", gpu, **UNSAVED[kind]), Pod("victim", A, protected=True)
    world = with_pods(pod, victim)
    world.fault("n0", cure="RebootNode")
    world.run(45)
    assert notice(pod) is None and notice(victim)[0] == "Due"
    victim.protected = False
    while not notice(pod):
        world.run(0.5, 1)
    reason, evict_at = notice(pod)
    assert reason == "Deadline" and timedelta(minutes=29) < evict_at - world.now <= timedelta(minutes=30)
    assert "save that first" in pod.conditions[0]["message"]
    world.restart_operator()
    world.run(28)
    assert not pod.dies_at and ran(world) == ["ResetGPU"] and waiting(world) == "JobsFinishing"
    world.run(10)
    assert ran(world) == ["ResetGPU", "RebootNode"] and not cordoned(world)


@pytest.mark.parametrize(
    ("fault", "placed", "waits"),
    [({}, True, False), ({}, False, True), ({"source": "Drill"}, True, True), ({"severity": "Degraded"}, True, True)],
)
def test_only_a_gpu_that_is_known_to_be_dead_takes_the_notice_period_away(fault, placed, waits):
    pod = Pod("bare", A, owner=None, placed=placed)
    world = with_pods(pod, drain={"degradedFinishWithin": "0s"})
    world.fault("n0", **fault)
    world.run(5)
    assert (pod.dies_at is None) == waits


def test_a_worse_fault_moves_a_notebooks_time_up_only_with_new_notice():
    pod = Pod("nb", B, **UNSAVED["kubeflow"])
    world = with_pods(pod)
    world.fault("n0", severity="Degraded", **REBOOT)
    world.run(60)
    assert notice(pod) == ("Deadline", after_cordon(world, hours=4))
    world.fault("n0", kind="Lost", **REBOOT)
    world.run(28)
    assert notice(pod) == ("Deadline", after_cordon(world, minutes=90)) and not pod.dies_at
    world.run(10)
    assert ran(world) == ["RebootNode"]


def test_a_bare_pod_that_came_after_the_cordon_does_not_put_the_step_off():
    world = with_pods(Pod("first", None, owner=None))
    world.fault("n0", **REBOOT)
    world.run(25)
    world.boxes["n0"].pods.append(Pod("late", None, owner=None, created=world.now))
    world.run(10)
    assert ran(world) == ["RebootNode"]


@pytest.mark.parametrize(("owner", "waits"), [("StatefulSet/nb", True), ("Job/j", True), ("Deployment/web", False)])
def test_a_pod_without_a_gpu_gets_a_bystanders_time_unless_it_is_a_replica(owner, waits):
    pod = Pod("cpu", None, owner=owner)
    world = with_pods(pod, drain={"bystandersFinishWithin": "72h"})
    world.fault("n0", **REBOOT)
    world.run(71 * 60)
    assert (pod.dies_at is None) == waits
    world.run(120)
    assert ran(world) == ["RebootNode"]


@pytest.mark.parametrize("crashes", [False, True])
def test_planned_work_tells_of_its_deadline_and_takes_that_back_when_it_is_cancelled(crashes):
    bare, database = Pod("bare", None, owner=None), Pod("db", None, owner="StatefulSet/db")
    world = with_pods(bare, database)
    if crashes:
        die_after_each_write(world)
    world.maintain("RebootNode")
    world.run(120)
    assert (notice(bare), notice(database)) == (("NoDeadline", None), ("AfterOthers", None))
    assert not needs_person(world)
    world.patch(MAINTENANCES, "m", {"spec": {"deadline": "6h"}})
    world.run(1)
    assert notice(bare) == ("Deadline", after_cordon(world, hours=6))
    world.delete(MAINTENANCES, "m")
    world.run(1)
    assert notice(bare) == notice(database) == ("Withdrawn", None)
    assert not (cordoned(world) or bare.dies_at or database.dies_at or "notices" in world.status("n0"))


def test_a_roll_with_no_deadline_asks_for_a_person_while_it_waits_for_a_server():
    world = with_pods(Pod("serve", A, owner="ReplicaSet/serve"))
    world.maintain("RebootNode")
    world.run(1)
    assert (
        needs_person(world)
        and {c["type"]: c["status"] for c in world.progress()["conditions"]}["NeedsPerson"] == "True"
    )
    world.patch(MAINTENANCES, "m", {"spec": {"deadline": "6h"}})
    world.run(1)
    assert waiting(world) == "JobsFinishing" and not needs_person(world)


def test_a_pod_is_told_while_its_step_waits_for_a_window_and_not_after_a_release():
    pod = Pod("job", B, owner="Job/j")
    world = with_pods(pod, maintenanceWindows=[{"schedule": "0 3 * * *", "duration": "1h"}])
    world.fault("n0", **REBOOT)
    world.run(1)
    assert notice(pod) == ("Deadline", world.now.replace(hour=3, minute=0, second=0, microsecond=0))
    release(world, force=True)
    world.run(1)
    assert notice(pod) == ("Withdrawn", None) and not cordoned(world)


def test_a_queued_node_tells_its_pods_and_then_reads_them_no_more():
    pod, reads = Pod("job", A, owner="Job/j"), []
    world = with_pods(pod, budget={**ROOMY, "maxRepairing": 0})
    world.fault("n0")
    world.run(1)
    assert waiting(world) == "RepairBudget" and notice(pod)[0] == "Due"
    world.intercept = lambda request: request.kind == PODS and reads.append(request)
    world.run(30)
    assert not reads


def test_the_pod_on_a_tainted_card_is_told_and_its_neighbour_is_not():
    world = test_one_gpu.fleet()
    on_card, beside = test_one_gpu.pod_on(world, A), test_one_gpu.pod_on(world, B)
    world.fault("n0", severity="Degraded")
    world.run(1)
    assert not cordoned(world) and notice(on_card) == ("Deadline", after_cordon(world, hours=4))
    assert notice(beside) is None


def refuse_notices(request):
    if request.kind == PODS and request.method == "PATCH":
        raise ApiError(403, "no notices here")


@pytest.mark.promise(11)
def test_a_refused_notice_is_reported_and_holds_nothing_up():
    pod = Pod("bare", B, owner=None)
    world = with_pods(pod)
    world.intercept = refuse_notices
    world.fault("n0", **REBOOT)
    world.run(5)
    assert notice(pod) is None and "no notices here" in world.operator.nodes.blocked()["n0"]
    world.run(30, 60)
    assert ran(world) == ["RebootNode"] and not cordoned(world) and not world.operator.nodes.blocked()


def test_a_refused_withdrawal_keeps_no_node_out_and_is_made_up_for_after_a_restart():
    pod = Pod("job", A, owner="Job/j")
    world = with_pods(pod)
    world.maintain("RebootNode", deadline="1h")
    world.run(1)
    world.intercept = refuse_notices
    world.delete(MAINTENANCES, "m")
    world.run(1)
    assert not cordoned(world) and notice(pod)[0] == "Deadline"
    world.intercept = lambda _: None
    world.restart_operator()
    world.run(1)
    assert notice(pod) == ("Withdrawn", None)
