"""The recipes for clouds and node-problem-detector, over days. The operator wakes only by events and its own timers."""

from datetime import timedelta

import pytest
import yaml

from gpumend.kube.resources import NODES
from tests.generated import ROOT
from tests.plan.helpers import cordoned, needs_person, ran, verdict, waiting
from tests.plan.whole_node import PORT_DOWN, busy_world, change_record, ending, pods_left, raise_on, set_condition

RECIPES = {
    path.stem: path for path in (*(ROOT / "examples/clouds").iterdir(), ROOT / "examples/node-problem-detector.yaml")
}
GKE_TIME = "cloud.google.com/scheduled-maintenance-time"
OKE = "oci.oraclecloud.com/MaintenanceFault"
EKS = "aws-node-termination-handler/scheduled-maintenance"
DAY = 24
IN_SERVICE, HELD, DRAINED = (False, 2), (True, 2), (True, 0)


def recipe(name):
    return yaml.safe_load(RECIPES[name].read_text())["spec"]


def only(**signal):
    """A policy's own entry for a cloud's key, with no other field."""
    return {"nodeSignals": [{"name": "notice", **signal}]}


def fleet(spec, nodes=1, **policy):
    world = busy_world(nodes, **spec, **policy)
    world.resync = False
    return world


def label(world, key, value, node="n0"):
    world.patch(NODES, node, {"metadata": {"labels": {key: value}}})


def taint(world, key):
    taints = [*world.node("n0").get("spec", {}).get("taints", []), {"key": key, "effect": "NoSchedule"}]
    world.patch(NODES, "n0", {"spec": {"taints": taints}})


def announce(world, hours, node="n0"):
    label(world, GKE_TIME, str(int((world.now + timedelta(hours=hours)).timestamp())), node)


def after(world, hours, node="n0"):
    """Whether the node is cordoned by then, and its pods. The last minutes pass slowly, for drains and checks."""
    world.run(hours * 60 - 5, 3)
    world.run(5, 8)
    return cordoned(world, node), pods_left(world, node)


# GKE


@pytest.mark.parametrize("spec", [recipe("gke"), only(label={"key": GKE_TIME})], ids=["recipe", "key alone"])
def test_a_node_works_until_hours_before_its_maintenance_and_returns_with_nobody_asked(spec):
    world = fleet(spec)
    announce(world, 7 * DAY)
    assert (after(world, 7 * DAY - 5.1), verdict(world)[0], world.records("n0")) == (IN_SERVICE, "True", [])
    assert after(world, 0.15) == HELD
    assert after(world, 3.8) == HELD
    assert after(world, 0.3) == DRAINED
    assert (after(world, 5), needs_person(world)) == (DRAINED, False)
    world.reboot("n0")
    label(world, GKE_TIME, None)
    assert (after(world, 0.1)[0], ending(world), ran(world)) == (False, ("Succeeded", "Recovered"), [])


@pytest.mark.parametrize(
    ("signal", "drain", "hours", "then"),
    [
        ({}, {"degradedFinishWithin": "24h"}, 25, HELD),
        ({"severity": "Critical"}, {}, 1, DRAINED),
        ({"leadTime": "2d", "evict": False}, {"degradedFinishWithin": "0s"}, 48, HELD),
    ],
)
def test_the_lead_time_follows_the_policy_and_outlasts_the_operator(signal, drain, hours, then):
    world = fleet(only(label={"key": GKE_TIME}, **signal), drain=drain)
    announce(world, 3 * DAY)
    assert after(world, 3 * DAY - hours - 0.1) == IN_SERVICE
    world.restart_operator()
    assert after(world, 0.2) == then


def test_a_lead_time_reads_any_taint():
    world = fleet(only(taint={"key": "example.com/due"}, leadTime="1h"))
    due = {"key": "example.com/due", "value": str(int(world.now.timestamp()) + 7200), "effect": "PreferNoSchedule"}
    world.patch(NODES, "n0", {"spec": {"taints": [due]}})
    assert (after(world, 0.9), after(world, 0.2)) == (IN_SERVICE, HELD)


def test_a_time_that_is_moved_or_removed_is_followed():
    world = fleet(recipe("gke"))
    announce(world, 7 * DAY)
    assert after(world, 1) == IN_SERVICE
    announce(world, 3)
    assert after(world, 0.1) == HELD
    announce(world, 2 * DAY)
    assert (after(world, 0.1), after(world, 2 * DAY - 5.3), after(world, 0.3)) == (IN_SERVICE, IN_SERVICE, HELD)
    label(world, GKE_TIME, None)
    assert (after(world, 0.1), after(world, DAY)) == (IN_SERVICE, IN_SERVICE)


def test_maintenance_that_is_late_holds_its_node_for_a_day_at_most():
    world = fleet(recipe("gke"))
    announce(world, -1)
    assert (after(world, 0.1), after(world, 22)) == (HELD, DRAINED)
    assert (after(world, 1.1)[0], after(world, DAY)[0], len(world.records("n0"))) == (False, False, 1)


@pytest.mark.parametrize("value", ["", "soon", "0", "1e9", "1578000000000", "9" * 63, "9999999999"])
def test_a_value_that_is_no_time_near_now_holds_no_node(value):
    world = fleet(recipe("gke"), 2)
    announce(world, 3, "n1")
    assert after(world, 0.1, "n1") == HELD
    for node in world.boxes:
        label(world, GKE_TIME, value, node)
    assert (after(world, 0.1, "n1"), after(world, DAY), world.records("n0")) == (IN_SERVICE, IN_SERVICE, [])


@pytest.mark.parametrize(
    "stop",
    [
        lambda world: label(world, "cloud.google.com/active-node-maintenance", "ONGOING"),
        lambda world: taint(world, "cloud.google.com/impending-node-termination"),
    ],
)
def test_a_node_that_gke_is_about_to_stop_is_drained_whatever_time_was_announced(stop):
    world = fleet(recipe("gke"))
    announce(world, 7 * DAY)
    stop(world)
    assert after(world, 0.1) == DRAINED


def test_an_announced_time_does_not_keep_a_dead_port_from_asking_for_a_person():
    world = fleet(recipe("gke"), drain={"degradedFinishWithin": "0s"})
    announce(world, 0.9)
    raise_on(world, PORT_DOWN)
    assert (after(world, 0.7), needs_person(world)) == (DRAINED, True)


@pytest.mark.parametrize("cloud", ["gke", "aks", "oke"])
def test_notices_that_fill_the_budget_make_way_for_a_dead_gpu(cloud):
    world, noticed = fleet(recipe(cloud), 4, budget={"maxCordoned": 2}), ("n0", "n1", "n2")
    for node in noticed:
        announce(world, 4, node)
        set_condition(world, "VMEventScheduled", "True", node)
        set_condition(world, OKE, "True", node)
    world.run(1, 2)
    for node in noticed:
        set_condition(world, OKE, "False", node)
    world.fault("n3")
    world.calm_down()
    assert cordoned(world, "n3") and sum(cordoned(world, node) for node in noticed) == 1
    world.run(10, 12)
    assert ending(world, "n3") == ("Succeeded", "Repaired")
    assert sorted((cordoned(world, node), pods_left(world, node)) for node in noticed) == [IN_SERVICE, HELD, HELD]


# Notices with no time


@pytest.mark.parametrize("spec", [recipe("aks"), only(condition={"type": "VMEventScheduled"})])
def test_aks_cordons_and_evicts_nothing_for_a_redeployment_ten_days_ahead(spec):
    world = fleet(spec)
    set_condition(world, "VMEventScheduled", "True")
    assert (after(world, 0.3), needs_person(world)) == (HELD, False)
    assert (after(world, 10 * DAY), needs_person(world)) == (HELD, True)
    set_condition(world, "VMEventScheduled", "False")
    assert after(world, 0.1) == IN_SERVICE


@pytest.mark.parametrize(
    ("spec", "then"),
    [
        (recipe("eks"), IN_SERVICE),
        (recipe("nebius"), IN_SERVICE),
        (only(taint={"key": EKS}), HELD),
        (only(taint={"key": EKS}, evict=True), DRAINED),
        (only(taint={"key": EKS}, severity="Critical"), DRAINED),
    ],
)
def test_where_the_cloud_drains_a_notice_is_reported_and_evicts_only_if_the_policy_says_so(spec, then):
    world = fleet(spec)
    taint(world, EKS)
    set_condition(world, "NebiusMaintenanceScheduled", "True")
    assert (after(world, 3 * DAY), verdict(world)[0]) == (then, "False")


@pytest.mark.parametrize("spec", [recipe("oke"), only(condition={"type": OKE})], ids=["recipe", "key alone"])
@pytest.mark.parametrize(
    "end", [lambda world: world.reboot("n0"), lambda world: change_record(world, release={"id": "1"})]
)
def test_oke_holds_its_node_past_the_start_of_the_maintenance_until_a_reboot_or_a_release(spec, end):
    world = fleet(spec)
    set_condition(world, OKE, "True")
    assert after(world, 14 * DAY) == HELD
    set_condition(world, OKE, "False")
    assert after(world, 0.2) == HELD
    world.restart_operator()
    assert (after(world, DAY), needs_person(world)) == (HELD, True)
    end(world)
    assert (after(world, 0.1), after(world, DAY), ran(world)) == (IN_SERVICE, IN_SERVICE, [])
    assert [record["status"]["phase"] for record in world.records("n0")] == ["Succeeded"]


@pytest.mark.parametrize(("hours", "then"), [(0.2, IN_SERVICE), (DAY, HELD)])
def test_a_reboot_was_okes_maintenance_only_if_the_notice_goes_soon_after(hours, then):
    world = fleet(recipe("oke"))
    set_condition(world, OKE, "True")
    after(world, 2)
    world.reboot("n0")
    assert after(world, hours) == HELD
    set_condition(world, OKE, "False")
    assert (after(world, 0.1), after(world, 3)) == (then, then)
    world.reboot("n0")
    assert after(world, 0.1) == IN_SERVICE


def test_a_gpu_that_is_reset_under_okes_notice_does_not_free_the_node():
    world = fleet(recipe("oke"))
    set_condition(world, OKE, "True")
    after(world, 1)
    set_condition(world, OKE, "False")
    world.fault("n0")
    world.run(10, 15)
    assert (ran(world), after(world, 3)) == (["ResetGPU"], (True, 1))
    world.reboot("n0")
    assert after(world, 0.1) == (False, 1)


def test_a_person_empties_a_node_under_okes_notice_with_a_hold_and_gets_it_back_afterwards():
    world = fleet(recipe("oke"))
    set_condition(world, OKE, "True")
    after(world, 2)
    world.maintain("Hold", nodes=["n0"], deadline="1m")
    assert after(world, 0.2) == DRAINED
    set_condition(world, OKE, "False")
    world.reboot("n0")
    assert after(world, 2) == DRAINED
    change_record(world, release={"id": "1"})
    assert (after(world, 0.1)[0], after(world, DAY)[0]) == (False, False)


# node-problem-detector


@pytest.mark.parametrize("condition", ["KernelDeadlock", "ReadonlyFilesystem", "XfsShutdown"])
def test_a_condition_that_a_tenant_can_set_reboots_only_when_approved(condition):
    world = fleet(recipe("node-problem-detector"), 2)
    set_condition(world, condition, "True")
    assert (after(world, DAY), waiting(world), ran(world)) == (HELD, "Approval", [])
    change_record(world, approval={"by": "someone", "upTo": "RebootNode"})
    world.run(3, 6)
    assert ran(world) == ["RebootNode"]


def test_a_fatal_hardware_error_lets_jobs_finish_and_quarantines():
    world = fleet(recipe("node-problem-detector"))
    set_condition(world, "CperHardwareErrorFatal", "True")
    assert (after(world, 3.5), after(world, 1), ending(world)[0]) == (HELD, DRAINED, "Quarantined")


@pytest.mark.parametrize("name", sorted(RECIPES))
def test_no_recipe_makes_a_policy_in_observe_act(name):
    world = fleet(recipe(name), mode="Observe")
    announce(world, 2)
    taint(world, EKS)
    for condition in ("VMEventScheduled", OKE, "NebiusMaintenanceScheduled", "KernelDeadlock"):
        set_condition(world, condition, "True")
    assert verdict(world)[0] == "True"
    assert (after(world, 6), verdict(world)[0]) == (IN_SERVICE, "False")
