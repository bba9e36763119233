"""The network test in the model, and against the other things that can happen to its nodes."""

import pytest

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import JOBS, MAINTENANCES, NODES, REMEDIATIONS
from tests.plan.helpers import ROOMY, cordoned, die_after_each_write, needs_person, ran, verdict, waiting
from tests.plan.network import NETWORK_TEST, USUAL, is_test_pod
from tests.plan.promises import NodePromises
from tests.plan.test_planned import finished, job_on, names, release, resume, run_until, untouched
from tests.plan.test_racks import label
from tests.plan.world import GPUS, Pod, World


def network(nodes=4, speeds=None, **policy):
    world = World(nodes, **{"budget": ROOMY, **NETWORK_TEST, **policy})
    world.resync, world.speeds = False, speeds or {}
    world.promises = NodePromises(world)
    return world


def run_test(world, name="m", check=lambda: None, **spec):
    world.maintain("NetworkTest", name, **{"maxUnavailable": 4, **spec})
    run_until(world, finished(world, name), check)
    world.run(1, 4)
    return world.progress(name)


def held(world):
    return [name for name in world.boxes if cordoned(world, name)]


def pairs(world, name="m"):
    return world.progress(name).get("networkTest", {}).get("pairs", [])


def until_pods_run(world, *nodes):
    run_until(world, lambda: all(any(map(is_test_pod, world.boxes[node].pods)) for node in nodes))


def convicted_world(speed=10, **policy):
    world = network(speeds={"n0": speed}, **policy)
    assert names(run_test(world)["failed"]) == ["n0"]
    return world


def test_good_nodes_run_once_and_nothing_is_left():
    world = network(5)
    status = run_test(world)
    assert (status["phase"], status["progress"], len(status["done"])) == ("Succeeded", "5/5", 5)
    assert [(pair["outcome"], pair["speed"]) for pair in pairs(world)] == [("Passed", USUAL)] * 3
    assert all(untouched(world, name) for name in world.boxes) and not world.test_jobs()
    assert {record["status"]["phase"] for record in world.store[REMEDIATIONS].values()} == {"Succeeded"}


@pytest.mark.parametrize("crashes", [False, True], ids=["undisturbed", "crashing"])
@pytest.mark.parametrize("speed", [10, 0, None], ids=["slow", "fails", "hangs"])
@pytest.mark.parametrize("at_once", [2, 4, "5%"])
def test_a_bad_node_is_convicted_and_held_within_max_unavailable(speed, at_once, crashes):
    world = network(speeds={"n1": speed})
    if crashes:
        die_after_each_write(world)

    def within_the_limit():
        turns = [
            r
            for r in world.store[REMEDIATIONS].values()
            if "planned" in r["spec"] and "finishedAt" not in r.get("status", {})
        ]
        assert len(turns) <= (4 if at_once == 4 else 2)

    status = run_test(world, check=within_the_limit, maxUnavailable=at_once)
    assert (status["phase"], names(status["failed"]), status["done"]) == ("Failed", ["n1"], ["n0", "n2", "n3"])
    assert (held(world), verdict(world, "n1"), needs_person(world, "n1")) == (["n1"], ("False", "LinkError"), True)
    assert not any(ran(world, name) for name in world.boxes)
    assert not any(pod.gpu for box in world.boxes.values() for pod in box.pods), "a test's pod still runs"


def test_a_suspect_is_never_in_service_between_its_runs_if_there_is_room():
    world, states = network(speeds={"n1": 0}), []
    world.on_write = lambda _: states.append(cordoned(world, "n1"))
    run_test(world)
    assert all(states[states.index(True) :])


def test_a_conviction_outlasts_its_test_a_reboot_and_the_operator():
    world = convicted_world()
    world.delete(MAINTENANCES, "m")
    world.reboot("n0")
    world.restart_operator()
    world.run(60 * 24 * 40)
    assert (held(world), waiting(world), ran(world)) == (["n0"], "WaitForRecovery", [])


@pytest.mark.parametrize("speed", [10, 0])
def test_only_a_test_that_it_passes_clears_a_node_even_as_a_lone_pair(speed):
    world = convicted_world(speed)
    world.delete(MAINTENANCES, "m")
    assert run_test(world, "again", nodes=["n0", "n2"])["phase"] == "Failed"
    assert held(world) == ["n0"]
    world.speeds = {}
    assert run_test(world, "mended", nodes=["n0", "n2"])["phase"] == "Succeeded"
    world.run(5)
    assert (held(world), verdict(world), world.status("n0")["phase"]) == ([], ("True", "NoFault"), "Succeeded")


def test_a_release_clears_it_for_as_long_as_the_test_is_kept_and_a_new_test_convicts_again():
    world = convicted_world()
    release(world)
    world.run(5)
    assert held(world) == []
    world.run(60 * 24 * 90)
    assert held(world) == [] and verdict(world) == ("True", "NoFault")
    assert names(run_test(world, "again")["failed"]) == held(world) == ["n0"]


def test_another_machine_with_the_name_of_a_convicted_one_is_not_held():
    world = convicted_world()
    world.delete(NODES, "n0")
    world.run(5)
    world.replace_machine("n0")
    world.run(5)
    assert held(world) == []


def test_a_convicted_node_waits_for_the_cordon_budget_like_any_faulty_one():
    world = network(8, {"n0": 0, "n5": 0}, budget={"maxCordoned": 1})
    world.maintain("NetworkTest", maxUnavailable=4)
    world.run(10, 40)
    assert names(world.progress()["failed"]) == ["n0", "n5"]
    assert sorted(waiting(world, name) for name in ("n0", "n5")) == ["CordonBudget", "WaitForRecovery"]


def test_failures_under_one_switch_blame_the_switch_and_hold_no_node():
    world = network(8, dict.fromkeys(("n4", "n5", "n6", "n7"), 0))
    label(world, switch={"a": range(4), "b": range(4, 8)})
    status = run_test(world)
    assert (status["phase"], status["failed"], names(status["skipped"])) == ("Failed", [], ["n4", "n5", "n6", "n7"])
    assert status["networkTest"]["blamed"] == [
        {"domain": "switch b", "message": "4 of 4 nodes failed: look at switch b"}
    ]
    assert "look at switch b" in status["conditions"][0]["message"] and held(world) == []


def test_no_test_runs_beside_a_job_and_its_idle_partner_stays_in_service():
    world = network(2)
    job = job_on(world, "n1")
    world.maintain("NetworkTest")
    world.run(600)
    assert (held(world), waiting(world, "n1"), job.dies_at, world.test_jobs()) == (["n1"], "JobsFinishing", None, [])
    world.boxes["n1"].pods.clear()
    run_until(world, finished(world))
    assert world.progress()["done"] == ["n0", "n1"]


def test_a_pod_that_ignores_the_cordon_ends_the_run_which_counts_for_nothing():
    world = network(2, {"n0": None})
    world.maintain("NetworkTest")
    until_pods_run(world, "n0", "n1")
    world.boxes["n0"].pods.append(intruder := Pod("intruder", GPUS[1]))
    world.run(10)
    assert not world.test_jobs() and [pair["outcome"] for pair in pairs(world)] == ["Waiting"]
    world.speeds = {}
    world.boxes["n0"].pods.remove(intruder)
    run_until(world, finished(world))
    assert world.progress()["phase"] == "Succeeded"


def test_a_fault_goes_first_and_the_node_is_tested_after_its_repair():
    world = network(2, {"n0": None})
    world.maintain("NetworkTest")
    until_pods_run(world, "n0", "n1")
    world.fault("n0")
    world.promises.was_faulty.add("n0")
    world.run(0.2, 1)
    world.speeds = {}
    run_until(world, finished(world))
    assert (ran(world), [pair["outcome"] for pair in pairs(world)], held(world)) == (["ResetGPU"], ["Passed"], [])


@pytest.mark.parametrize("stop", ["cancel", "pause", "release"])
def test_a_person_can_stop_a_run(stop):
    world = network(2, {"n0": None})
    world.maintain("NetworkTest")
    until_pods_run(world, "n0", "n1")
    if stop == "cancel":
        world.delete(MAINTENANCES, "m")
    elif stop == "pause":
        world.patch(NODES, "n0", {"metadata": {"annotations": {keys.PAUSED: "why"}}})
    else:
        release(world)
    world.run(1)
    if stop == "cancel":  # Its Jobs go with their owner.
        assert [job["metadata"]["ownerReferences"][0]["name"] for job in world.test_jobs()] == ["m", "m"]
    else:
        assert not world.test_jobs()
    assert held(world) == (["n0", "n1"] if stop == "pause" else [])
    assert stop != "release" or names(world.progress()["skipped"]) == ["n0", "n1"]


def test_a_node_that_has_passed_and_is_then_released_is_not_taken_again():
    world = network(3)
    world.maintain("NetworkTest")
    until_pods_run(world, "n2")
    (partner,) = set(held(world)) - {"n2"}
    release(world, partner)
    turns = len(world.records(partner))
    run_until(world, finished(world))
    assert len(world.records(partner)) == turns and world.progress()["done"] == ["n0", "n1", "n2"]


@pytest.mark.parametrize("node", ["n0", "n1"])
def test_a_pod_that_never_starts_convicts_nobody_and_its_partner_runs_with_another(node):
    world = network()
    world.cannot_pull = {node}
    status = run_test(world)
    assert status["skipped"] == [{"node": node, "message": f"the test did not run on {node}: ImagePullBackOff"}]
    assert (len(status["done"]), status["failed"], held(world), world.test_jobs()) == (3, [], [], [])


def test_a_job_that_the_api_server_refuses_says_why():
    world = network(2)

    def refuse(request):
        if (request.method, request.kind) == ("POST", JOBS):
            raise ApiError(422, "spec.template.spec.containers: Required value")

    world.intercept = refuse
    status = run_test(world)
    assert "containers: Required value" in status["skipped"][0]["message"]
    assert (status["phase"], held(world)) == ("Failed", [])


@pytest.mark.parametrize("job", [{"template": "text"}, {"template": {"spec": {"containers": [3]}}}])
def test_a_job_of_the_wrong_shape_holds_no_node(job):
    world = network(2, networkTest={"job": job})
    assert "is no Job's spec" in run_test(world)["skipped"][0]["message"] and held(world) == []


def test_without_a_job_or_the_right_to_run_it_no_node_is_taken():
    world = network(2, networkTest={})
    assert {each["message"] for each in run_test(world)["skipped"]} == {"policy p has no networkTest.job"}
    world.set_policy(**NETWORK_TEST)
    world.fleet.denied = frozenset({"checkJobs"})
    world.maintain("NetworkTest", "second")
    world.run(5)
    assert "checkJobs" in world.progress("second")["conditions"][1]["message"] and not world.store[REMEDIATIONS]


def test_a_job_that_fails_everywhere_evicts_the_jobs_of_three_pairs_until_a_person_resumes():
    world = network(10, {f"n{index}": 0 for index in range(10)})
    jobs = [job_on(world, name) for name in world.boxes]
    world.maintain("NetworkTest", deadline="0s", maxUnavailable=10)
    world.run(10, 40)
    assert (world.progress()["phase"], sum(job.dies_at is not None for job in jobs), held(world)) == ("Stopped", 6, [])
    world.speeds = {}
    resume(world)
    run_until(world, finished(world))
    assert len(world.progress()["done"]) == 10


def test_in_observe_each_node_waits_for_approval():
    world = network(2, mode="Observe")
    world.maintain("NetworkTest")
    world.run(5)
    assert ([waiting(world, name) for name in world.boxes], held(world), world.test_jobs()) == (
        ["Approval"] * 2,
        [],
        [],
    )
