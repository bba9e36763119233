"""Under `isolation: GPU` a repair holds one card, and its node only while it must."""

import json
from datetime import timedelta

import pytest

from gpumend.api import keys
from gpumend.api.dra import rule_body
from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, INCIDENTS, MAINTENANCES, NODES, REMEDIATIONS
from tests.plan.dra import RULES, SLICES
from tests.plan.helpers import ROOMY, cordoned, die_after_each_write, needs_person, ran, steps, verdict, waiting
from tests.plan.other_controllers import POWER_CYCLES, TEMPLATE
from tests.plan.world import GPUS, Pod, World

BAD, GOOD = GPUS
RULE = "gpu-0.n0.gpumend.dev"
NO_REBOOT = {"rules": [{"steps": ["ResetGPU"]}]}


def fleet(nodes=2, **policy):
    world = World(nodes, **{"isolation": "GPU", "budget": ROOMY, **policy})
    for name in world.boxes:
        world.serve_by_dra(name)
    world.calm_down()
    return world


def pod_on(world, gpu, **options):
    """The agent has not seen it, so only its claim says where it is."""
    name = f"pod-{next(world.versions)}"
    return world.start_with_claim("n0", Pod(name, gpu, owner=f"Deployment/{name}", placed=False), **options)


def offers(world, minutes=5, rounds=20):
    """Each different set of cards that new claims could have got meanwhile, in order."""
    seen = []
    world.on_write = lambda _: seen.append(world.open_to_claims("n0"))
    world.run(minutes, rounds, lambda: seen.append(world.open_to_claims("n0")))
    world.on_write = lambda _: None
    seen.append(world.open_to_claims("n0"))
    return [each for each, before in zip(seen, [None, *seen], strict=False) if each != before]


def quarantined(**policy):
    world = fleet(**{**NO_REBOOT, **policy})
    world.fault("n0", cure="Nothing")
    world.run(5)
    assert world.status("n0")["phase"] == "Quarantined" and world.open_to_claims("n0") == [GOOD]
    return world


def release(world, index=0, **options):
    name = world.records("n0")[index]["metadata"]["name"]
    world.patch(REMEDIATIONS, name, {"spec": {"release": {"id": str(next(world.versions)), **options}}})


def phases(world):
    return [record["status"]["phase"] for record in world.records("n0")]


def assert_nothing_left(world):
    node = world.node("n0")
    assert not world.store[RULES] and not node["metadata"].get("annotations") and not node.get("spec")
    assert world.open_to_claims("n0") == list(GPUS)


# A repair


@pytest.mark.promise(8)
@pytest.mark.parametrize("crashes", [False, True])
def test_a_reset_costs_one_card_and_its_pod_and_no_cordon(crashes):
    world = fleet()
    _, neighbour = pod_on(world, BAD), pod_on(world, GOOD)
    if crashes:
        die_after_each_write(world)
    world.fault("n0")
    assert offers(world, 10, 40) == [list(GPUS), [GOOD], list(GPUS)]
    assert steps(world) == ["ResetGPU Succeeded"] and world.boxes["n0"].pods == [neighbour] and not neighbour.dies_at
    assert_nothing_left(world)


@pytest.mark.promise(8, 12)
@pytest.mark.parametrize("crashes", [False, True])
def test_the_taint_follows_a_card_that_a_reboot_renames(crashes):
    world = fleet()
    if crashes:
        die_after_each_write(world)
    world.fault("n0", cure="Nothing")
    assert offers(world, 20, 60) == [list(GPUS), [GOOD], [], [GOOD]]
    assert steps(world) == ["ResetGPU Failed", "RebootNode Failed", "Quarantine Succeeded"]
    assert world.tainted_devices("n0") == ["gpu-1"] and world.tainted("n0") == [BAD]
    assert verdict(world) == ("False", "GspTimeout") and needs_person(world)


@pytest.mark.promise(12)
def test_after_a_reboot_the_other_cards_return_only_on_evidence():
    world = fleet()
    world.fault("n0", cure="Nothing")
    while "RebootNode" not in ran(world):
        world.run(0.1, 1)
    world.boxes["n0"].broken[GOOD] = "Nothing"
    world.run(20)
    assert cordoned(world) and "its other GPUs have not passed" in world.status("n0")["isolation"]["cordonedFor"]
    del world.boxes["n0"].broken[GOOD]
    world.reboot("n0")
    world.run(5)
    assert world.open_to_claims("n0") == [GOOD]


def test_the_node_stays_held_while_a_reboot_that_began_may_still_come():
    world = fleet()
    world.fault("n0", cure="Nothing", remedy="RebootNode")
    while "RebootNode" not in ran(world):
        world.run(0.1, 1)
    world.boxes["n0"].running = None
    world.run(120, 30)
    assert world.status("n0")["phase"] == "Quarantined" and cordoned(world)


def test_the_node_stays_held_while_a_remediator_may_still_cycle_its_power():
    world = fleet(escalation={"external": TEMPLATE})
    world.remediator = lambda _: None
    world.fault("n0", cure="Nothing")
    world.boxes["n0"].agent_alive = False
    world.run(300, 60)
    world.boxes["n0"].agent_alive = True
    world.run(30)
    assert phases(world) == ["Quarantined"] and world.store[POWER_CYCLES] and cordoned(world)


def test_the_other_cards_work_while_a_reboot_waits_for_approval():
    world = fleet(mode="Approve")
    world.fault("n0", cure="RebootNode", remedy="RebootNode")
    assert offers(world)[-1] == [GOOD] and waiting(world) == "Approval"


def test_pods_that_came_after_the_taint_get_their_time_from_the_cordon():
    world = fleet(mode="Approve", drain={"bystandersFinishWithin": "1h"})
    world.fault("n0", cure="RebootNode", remedy="RebootNode")
    world.run(120)
    newcomer = pod_on(world, GOOD)
    approval = {"approval": {"upTo": "RebootNode", "by": "ada"}}
    world.patch(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"], {"spec": approval})
    world.run(50)
    assert waiting(world) == "JobsFinishing" and cordoned(world) and not newcomer.dies_at
    world.run(30, 30)
    assert steps(world) == ["RebootNode Succeeded"]


def test_each_mig_device_of_the_card_gets_a_rule():
    world = fleet(mode="Approve")
    world.boxes["n0"].mig = {BAD: 2, GOOD: 2}
    world.publish("n0")
    world.fault("n0")
    world.run(1)
    assert world.tainted_devices("n0") == ["gpu-0-mig-1g10gb-19-0", "gpu-0-mig-1g10gb-19-1"]
    world.boxes["n0"].mig = {}
    world.run(1)
    assert world.tainted_devices("n0") == ["gpu-0"]


def test_a_fault_written_by_hand_needs_no_agent_and_no_list_of_gpus():
    world = fleet()
    world.boxes["n0"].agent_alive = False
    world.fault("n0")
    world.patch(HEALTHS, "n0", {"status": {"gpus": None, "agent": None}})
    victim, neighbour = pod_on(world, BAD), pod_on(world, GOOD)
    world.run(1)
    assert world.open_to_claims("n0") == [GOOD] and victim.dies_at and not neighbour.dies_at


@pytest.mark.parametrize(
    ("why", "prepare"),
    [
        ("would not keep team/Deployment", lambda world: pod_on(world, BAD, shared=True)),
        ("covers other GPUs", lambda world: world.boxes["n0"].readings.update({BAD: {"resetsWith": [GOOD]}})),
    ],
)
def test_a_reset_that_a_taint_cannot_protect_takes_the_node(why, prepare):
    world = fleet()
    prepare(world)
    world.on_evict = world.on_run = lambda *_: cordoned(world) or pytest.fail("the node was not cordoned")
    world.fault("n0")
    world.run(10, 30)
    assert steps(world) == ["ResetGPU Succeeded"] and why in world.status("n0")["isolation"]["needsNode"]
    assert_nothing_left(world)


@pytest.mark.parametrize(("busy", "tested"), [(None, 1), ("running", 0), ("not seen by the agent yet", 0)])
def test_a_load_test_after_the_repair_runs_only_on_a_node_that_is_idle_and_cordoned(busy, tested):
    world = fleet(loadTest={"afterRepair": True})
    world.boxes["n0"].can_test()
    if busy:
        world.start_with_claim("n0", Pod("neighbour", GOOD, placed=busy == "running"))
    world.on_test = lambda *_: cordoned(world) or pytest.fail("a pod could land beside the load test")
    world.fault("n0")
    assert ([] in offers(world, 10, 30)) == (not busy)
    assert steps(world) == ["ResetGPU Succeeded"] and len(world.boxes["n0"].tested) == tested


def test_a_pod_that_the_scheduler_binds_just_after_the_cordon_calls_the_load_test_off():
    world = fleet(loadTest={"afterRepair": True})
    world.boxes["n0"].can_test()
    world.fault("n0")
    for _ in range(100):
        if not cordoned(world):
            world.run(0.02, 1)
    assert cordoned(world)
    world.run(0.02, 3)
    world.start_with_claim("n0", Pod("late", GOOD, placed=False))
    world.run(10, 30)
    assert (steps(world), world.boxes["n0"].tested, cordoned(world)) == (["ResetGPU Succeeded"], [], False)
    assert "the load test was left out" in world.status("n0")["message"]


@pytest.mark.promise(13)
@pytest.mark.parametrize("gpu", GPUS)
def test_a_job_is_told_of_a_fault_only_if_its_claim_has_that_card(gpu):
    world = fleet(mode="Approve")
    world.fault("n0")
    world.run(1)
    for index, name in enumerate(world.boxes):
        rank = Pod(f"train-{index}", gpu, owner="Job/train", index=index, placed=False, created=world.now)
        world.start_with_claim(name, rank)
    world.restart_operator()
    world.run(1)
    assert bool(world.store[INCIDENTS]) == bool(world.boxes["n0"].pods[0].conditions) == (gpu == BAD)


def test_observe_says_that_only_the_card_would_be_taken():
    world = fleet(mode="Observe")
    world.fault("n0")
    world.run(1)
    assert world.status("n0")["message"].startswith(f"Enforce would taint GPU {BAD},")
    assert_nothing_left(world)


# When the node is held instead


def device_plugin(world):
    gpus = {"nvidia.com/gpu": "2"}
    world.patch(NODES, "n0", {"status": {"capacity": gpus, "allocatable": gpus}})


def no_right(world):
    world.may_taint = False
    world.restart_operator()


@pytest.mark.parametrize(
    "prepare",
    [device_plugin, no_right, lambda world: world.delete(SLICES, "n0"), lambda world: world.set_policy(mode="Approve")],
)
def test_where_a_card_cannot_be_tainted_the_node_is_held(prepare):
    world = fleet(mode="Approve")
    prepare(world)
    world.calm_down()
    world.fault("n0")
    world.calm_down()
    assert cordoned(world) and not world.store[RULES] and "isolation" not in world.status("n0")


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize("other", [lambda w: w.fault("n0", GOOD), lambda w: w.set_port("n0", "Critical")])
def test_a_second_card_or_a_fault_of_no_card_holds_the_node(other, at_once):
    world = fleet(mode="Approve")
    world.fault("n0")
    if not at_once:
        world.run(1)
    other(world)
    world.run(1)
    assert cordoned(world) and len(world.records("n0")) == 1


@pytest.mark.promise(11)
def test_a_rule_that_is_refused_cordons_the_node_and_says_so():
    world = fleet()

    def refuse(request):
        if request.kind == RULES and request.writes:
            raise ApiError(403, "denied by a webhook")

    world.intercept = refuse
    world.fault("n0")
    world.run(1)
    assert cordoned(world) and not ran(world) and "cannot create a DeviceTaintRule" in str(world.status("n0"))
    world.intercept = lambda _: None
    world.run(10, 30)
    assert steps(world) == ["ResetGPU Succeeded"]
    assert_nothing_left(world)


def test_a_lemon_is_quarantined_whole():
    world = fleet(limits={"hardwareEpisodes": 2})
    for _ in range(2):
        world.fault("n0")
        world.run(10, 30)
        world.now += timedelta(days=2)
    assert world.status("n0")["reason"] == "Lemon" and cordoned(world)


# The taint is kept like a cordon


def edit_rule(world):
    world.patch(RULES, RULE, {"spec": {"deviceSelector": {"device": "gpu-1"}}})


def delete_record(world):
    world.delete(REMEDIATIONS, world.records("n0")[0]["metadata"]["name"])


@pytest.mark.promise(4, 8)
@pytest.mark.parametrize(
    "meddle",
    [
        lambda world: world.delete(RULES, RULE),
        edit_rule,
        delete_record,
        lambda world: world.patch(NODES, "n0", {"metadata": {"annotations": {keys.HELD_GPU: None}}}),
        lambda world: world.patch(NODES, "n0", {"metadata": {"annotations": {keys.HELD_GPU: "{"}}}),
        lambda world: world.restart_operator(),
        lambda world: world.register_again("n0", timedelta(minutes=1), world.calm_down),
    ],
)
def test_a_quarantined_card_stays_out(meddle):
    world = quarantined()
    meddle(world)
    world.run(1)
    assert world.open_to_claims("n0") == [GOOD] and phases(world) == ["Quarantined"]
    assert json.loads(world.node("n0")["metadata"]["annotations"][keys.HELD_GPU])["pci"] == BAD


@pytest.mark.promise(4)
def test_a_persons_rule_and_cordon_outlast_the_repair():
    world = quarantined()
    world.create(RULES, "mine", {"spec": rule_body("n0", "gpu-0")["spec"]})
    world.patch(NODES, "n0", {"spec": {"unschedulable": True}})
    world.reboot("n0")
    world.run(1)
    world.boxes["n0"].broken.clear()
    release(world)
    world.run(5)
    assert phases(world) == ["Succeeded"] and list(world.store[RULES]) == ["mine"] and cordoned(world)


def test_a_reboot_that_nobody_ordered_cordons_until_the_taint_has_moved():
    world = quarantined()
    world.reboot("n0")
    assert offers(world, 1) == [[], [GOOD]] and world.tainted_devices("n0") == ["gpu-1"]


def test_slices_from_before_a_reboot_are_not_believed():
    world = quarantined()
    old = world.store[SLICES]["n0"]["spec"]
    world.reboot("n0")
    world.create(SLICES, "n0", {"spec": old})
    world.now += timedelta(minutes=1)
    world.calm_down()
    assert cordoned(world) and "out of date" in world.status("n0")["isolation"]["cordonedFor"]


def test_the_name_of_a_card_that_is_gone_is_not_held_against_the_card_that_gets_it():
    world = quarantined()
    world.boxes["n0"].readings[BAD] = None
    world.reboot("n0")
    world.run(1)
    assert world.open_to_claims("n0") == [GOOD] and not world.store[RULES]


def test_the_rules_of_a_node_that_is_gone_are_deleted():
    world = quarantined()
    world.delete(NODES, "n0")
    world.restart_operator()
    world.calm_down()
    assert not world.store[RULES]


@pytest.mark.promise(12)
def test_a_release_checks_the_card_and_disturbs_no_neighbour():
    world = quarantined()
    neighbour = pod_on(world, GOOD)
    release(world)
    assert offers(world) == [[GOOD]] and world.status("n0")["reason"] == "ReleaseFailed"
    world.boxes["n0"].broken.clear()
    release(world)
    assert offers(world) == [[GOOD], list(GPUS)] and not neighbour.dies_at
    assert_nothing_left(world)


# Beside a card that is set aside


def test_a_second_card_is_repaired_with_the_node_held_and_the_first_stays_out():
    world = quarantined()
    world.fault("n0", GOOD)
    assert offers(world, 10, 30) == [[GOOD], [], [GOOD]]
    assert phases(world) == ["Quarantined", "Succeeded"] and world.boxes["n0"].ran[-1][1]["gpus"] == [GOOD]


def test_the_card_waits_for_the_quarantine_of_its_node():
    world = quarantined()
    world.fault("n0", GOOD, "Nothing")
    world.run(10, 30)
    world.boxes["n0"].broken.clear()
    release(world)
    world.run(5)
    assert phases(world) == ["Quarantined"] * 2 and cordoned(world)
    assert world.records("n0")[0]["status"]["waiting"]["reason"] == "OtherRepair"
    release(world, 1)
    world.run(10, 30)
    assert phases(world) == ["Succeeded"] * 2
    assert_nothing_left(world)


@pytest.mark.parametrize("step", ["RebootNode", "ResetGPU"])
def test_planned_work_goes_on_and_leaves_the_card_out(step):
    world = quarantined()
    world.maintain(step, nodes=["n0"])
    assert offers(world, 10, 30) == [[GOOD], [], [GOOD]]
    assert world.progress()["phase"] == "Succeeded" and phases(world) == ["Quarantined", "Succeeded"]
    assert world.boxes["n0"].ran[-1][1]["gpus"] == ([GOOD] if step == "ResetGPU" else [])


def test_a_hold_drains_the_node_for_a_swap():
    world = quarantined()
    neighbour = pod_on(world, GOOD)
    world.maintain("Hold", nodes=["n0"], deadline="0s")
    world.run(2)
    assert waiting(world) == "InMaintenance" and neighbour not in world.boxes["n0"].pods
    world.boxes["n0"].broken.clear()
    world.boxes["n0"].readings[BAD] = {"uuid": "new"}
    world.reboot("n0")
    assert offers(world) == [[]]
    for index in (0, 1):
        release(world, index, replaced=True)
    world.run(10, 30)
    assert phases(world) == ["Succeeded"] * 2
    assert_nothing_left(world)


@pytest.mark.parametrize("end", [release, lambda world: world.delete(MAINTENANCES, "m")])
def test_a_hold_of_one_gpu_lets_its_job_finish_and_keeps_only_that_card(end):
    world = fleet()
    job, neighbour = pod_on(world, BAD), pod_on(world, GOOD)
    world.maintain("Hold", nodes=["n0"], gpu=BAD)
    assert offers(world) == [list(GPUS), [GOOD]] and waiting(world) == "JobsFinishing" and not job.dies_at
    world.boxes["n0"].pods.remove(job)
    assert offers(world) == [[GOOD]] and waiting(world) == "InMaintenance" and not neighbour.dies_at
    end(world)
    world.run(5)
    assert_nothing_left(world)


@pytest.mark.promise(11)
def test_a_forgotten_hold_of_one_gpu_asks_for_a_person_though_another_repair_has_the_node():
    world = fleet(**NO_REBOOT)
    world.maintain("Hold", nodes=["n0"], gpu=BAD)
    world.run(1)
    world.fault("n0", GOOD, "Nothing")
    world.run(10)
    world.run(9 * 24 * 60, 2)
    wait = world.records("n0")[0]["status"]["waiting"]
    assert phases(world) == ["Waiting", "Quarantined"] and wait["reason"] == "InMaintenance" and wait["needsPerson"]


def test_a_fault_of_another_card_goes_before_a_hold_that_waits_for_a_job():
    world = fleet()
    pod_on(world, BAD)
    world.maintain("Hold", nodes=["n0"], gpu=BAD)
    world.run(1)
    world.fault("n0", GOOD)
    world.run(10, 30)
    assert ran(world) == ["ResetGPU"] and waiting(world) == "JobsFinishing" and world.open_to_claims("n0") == [GOOD]


# The budget


@pytest.mark.promise(5)
def test_a_card_counts_as_its_share_of_a_node():
    world = fleet(4, mode="Approve", budget={"maxCordoned": 1})
    for name in ("n0", "n1", "n2"):
        world.fault(name)
        world.run(1)
    assert [waiting(world, name) for name in ("n0", "n1", "n2")] == ["Approval", "Approval", "CordonBudget"]


@pytest.mark.promise(5)
def test_cards_that_all_need_their_node_take_turns():
    world = fleet(3, budget={"maxCordoned": 1, "maxRepairing": 9})
    for name in ("n0", "n1"):
        world.fault(name, cure="RebootNode")
    at_once = []
    world.run(30, 60, lambda: at_once.append(cordoned(world) + cordoned(world, "n1")))
    assert max(at_once) == 1 and steps(world) == steps(world, "n1") == ["ResetGPU Failed", "RebootNode Succeeded"]


# A GPU that the DRA driver has withdrawn


@pytest.mark.parametrize("world", [lambda: fleet(isolation="Node"), quarantined], ids=["alone", "beside a bad card"])
def test_a_gpu_that_the_driver_has_tainted_is_checked_and_comes_back_with_a_restart_of_the_driver(world):
    world = world()
    world.start_device_plugin("n0")
    before, pod = world.open_to_claims("n0"), pod_on(world, GOOD)
    world.boxes["n0"].withdrawn |= set(GPUS)
    world.publish("n0")
    world.run(5)
    assert world.status("n0")["reason"] == "DevicePluginRestarted" and "cordonedAt" not in world.status("n0")
    assert world.open_to_claims("n0") == before and not pod.dies_at


def test_a_gpu_that_fails_its_check_stays_withdrawn():
    world = fleet()
    world.start_device_plugin("n0")
    world.boxes["n0"].withdrawn.add(BAD)
    world.boxes["n0"].broken[BAD] = "Nothing"
    world.run(5)
    assert world.open_to_claims("n0") == [GOOD] and needs_person(world)
    assert verdict(world) == ("False", "GpuWithdrawn")
