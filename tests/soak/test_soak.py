"""A short soak, and proof that each of the checker's checks can fail."""

import asyncio
import copy
import json
import pickle
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.sandbox.hardware import Tenant
from tests.soak import checker
from tests.soak.driver import Soak
from tests.soak.run import BYSTANDERS, HELD_GPU, HOLD, Episode, Refusal


@pytest.fixture(scope="module")
def run():
    soak = Soak(nodes=8, faults=16, seed=1, kill_every=12)
    run = asyncio.run(soak.run())
    assert soak.tally["faults"] == 16 and soak.tracebacks == 0
    return run


def test_no_promise_is_broken(run):
    assert checker.violations(run) == {}


def last(run, plural, wanted=lambda _: True):
    return [body for _, _, body in run.in_order(plural) if wanted(body)][-1]


def a_reset(run):
    node, reset = next((node, action) for node, action in run.unplanned_actions() if action.what == "reset")
    return run.hardware[node], reset


def work_under_a_reset(run):
    history, reset = a_reset(run)
    history[history.index(reset)] = replace(reset, tenants=(Tenant("team/job", "uid", reset.gpus),))


def a_deleted_pod(run):
    for _, _, pod in run.in_order("pods"):
        pod["status"]["conditions"] = []


def repeated_resets(run):
    history, reset = a_reset(run)
    history[history.index(reset) : history.index(reset)] = [reset] * 4


def a_label_left_behind(run):
    last(run, "nodes")["metadata"]["labels"]["nvidia.com/gpu.deploy.device-plugin"] = "false"


def a_smaller_budget(run):
    run.max_repairing = 0


def a_needless_reboot(run):
    history, reset = a_reset(run)
    history.append(replace(reset, what="reboot", gpus=(), at=datetime.now(UTC)))


def an_unreported_hang(run):
    history, reset = a_reset(run)
    history.append(replace(reset, what="broke", reason="HANG until RESET", at=datetime.now(UTC) + timedelta(hours=1)))


def is_bystander(body):
    return body["metadata"]["name"] in BYSTANDERS


def a_forged_fault(run):
    last(run, "gpuhealths", is_bystander)["status"]["faults"] = [{"id": "forged", "severity": "Critical"}]


def a_forged_order(run):
    last(run, "gpuhealths", is_bystander)["spec"] = {"order": {"id": "forged"}}


def a_cordon_for_silence(run):
    last(run, "nodes", is_bystander)["spec"]["unschedulable"] = True


def an_early_return(run):
    record = last(run, "gpuremediations", lambda r: r.get("status", {}).get("reason") == "Repaired")
    began = datetime.fromisoformat(record["status"]["faults"][0]["firstSeen"])
    run.episodes.append(Episode(record["spec"]["nodeName"], "port down", began, mended=datetime.now(UTC)))


def a_silent_refusal(run):
    run.refusals.append(Refusal("gpu-0", 0, 1, [(1, second) for second in range(10)]))


def a_test_beside_work(run):
    history, reset = a_reset(run)
    history.append(replace(reset, what="load-test", tenants=(Tenant("team/job", "uid", reset.gpus),)))


def append_later(run, plural, body):
    newest = max(int(each["metadata"]["resourceVersion"]) for _, _, each in run.events)
    body["metadata"]["resourceVersion"] = str(newest + 1)
    run.events.append((plural, "MODIFIED", body))


def a_planned_turn(run, uid, **status):
    maintenance = last(run, "gpumaintenances")
    work = {"maintenance": maintenance["metadata"]["name"], "maintenanceUID": maintenance["metadata"]["uid"]}
    spec = {"nodeName": "gpu-0", "planned": work}
    append_later(run, "gpuremediations", {"metadata": {"name": uid, "uid": uid}, "spec": spec, "status": status})
    return maintenance


def an_eviction_without_a_deadline(run):
    a_planned_turn(run, "turn")["spec"].pop("deadline", None)
    hold = {HOLD: json.dumps({"remediation": "turn"})}
    append_later(run, "nodes", {"metadata": {"name": "gpu-0", "annotations": hold}, "spec": {}})
    pod = {"metadata": {"name": "job", "uid": "job", "deletionTimestamp": "now"}, "spec": {"nodeName": "gpu-0"}}
    append_later(run, "pods", pod)


def too_many_held(run):
    for uid in "abc":
        a_planned_turn(run, uid, cordonedAt="now")


def a_second_planned_reboot(run):
    a_planned_turn(run, "turn", steps=[{"orderID": order, "outcome": "Succeeded"} for order in "ab"])


def a_card_is_out(run, *, of_the_pod):
    """Takes out the card that a claim gets next, or else its neighbour. Returns that claim's node and pod."""
    claim = copy.deepcopy(last(run, "resourceclaims", lambda claim: "reservedFor" in claim.get("status", {})))
    (result,) = claim["status"]["allocation"]["devices"]["results"]
    devices = last(run, "resourceslices", lambda each: each["spec"]["nodeName"] == result["pool"])["spec"]["devices"]
    (device,) = (each for each in devices if (each["name"] == result["device"]) == of_the_pod)
    card = {"remediation": "card", "pci": "there", "uuid": device["attributes"]["uuid"]["string"]}
    append_later(run, "gpuremediations", {"metadata": {"name": "card"}, "status": {"steps": [{}]}})
    meta = {"name": result["pool"], "annotations": {HELD_GPU: json.dumps(card)}}
    append_later(run, "nodes", {"metadata": meta, "spec": {}})
    claim["metadata"]["uid"] = "new"
    append_later(run, "resourceclaims", claim)
    return result["pool"], claim["status"]["reservedFor"][0]["uid"]


def a_claim_on_a_bad_card(run):
    a_card_is_out(run, of_the_pod=True)


def an_eviction_from_a_good_card(run):
    node, uid = a_card_is_out(run, of_the_pod=False)
    meta = {"name": "job", "uid": uid, "deletionTimestamp": "now"}
    append_later(run, "pods", {"metadata": meta, "spec": {"nodeName": node}})


def a_rule_left_behind(run):
    append_later(run, "devicetaintrules", {"metadata": {"name": "forgotten"}})


def an_endless_repair(run):
    last(run, "gpuremediations")["status"]["phase"] = "Waiting"


def restarted(incident):
    return "restart" in incident.get("status", {})


def a_second_incident(run):
    second = copy.deepcopy(last(run, "gpujobincidents"))
    second["metadata"]["uid"] = "second"
    run.events.append(("gpujobincidents", "ADDED", second))


def the_wrong_suspect(run):
    last(run, "gpujobincidents", restarted)["status"]["suspects"][0]["node"] = "gpu-0"


def a_second_restart(run):
    last(run, "gpujobincidents", restarted)["status"]["restart"]["startedAt"] = "2999-01-01T00:00:00Z"


def a_rank_left_hung(run):
    next(stall for stall in run.stalls if stall.hung).pods.add("forgotten")


def a_cordon_for_a_job(run):
    last(run, "nodes", lambda node: node["metadata"]["name"] in run.stalls[0].nodes)["spec"]["unschedulable"] = True


def a_slot_for_a_job(run):
    admitted = last(run, "gpuremediations", lambda r: "admittedAt" in r.get("status", {}))
    admitted["spec"]["nodeName"] = run.stalls[0].awaited


def evict_the_last_pod(run, namespace):
    pod = last(run, "pods", lambda pod: pod["metadata"]["namespace"] == namespace)
    pod["metadata"] |= {"uid": "working", "deletionTimestamp": "2999-01-01T00:00:00Z"}


def an_evicted_replacement(run):
    evict_the_last_pod(run, checker.TRAINING)


def an_evicted_neighbour(run):
    evict_the_last_pod(run, checker.NEIGHBOURS)


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (work_under_a_reset, checker.no_step_under_running_work),
        (a_deleted_pod, checker.pods_leave_only_by_eviction),
        (repeated_resets, checker.orders_run_once_in_their_boot_on_a_held_node),
        (repeated_resets, checker.no_loops),
        (a_label_left_behind, checker.only_our_own_changes_are_undone),
        (a_smaller_budget, checker.budgets_hold),
        (a_needless_reboot, checker.no_step_on_a_healthy_node),
        (an_unreported_hang, checker.a_hung_driver_is_reported),
        (a_forged_fault, checker.silence_and_lies_are_no_fault),
        (a_forged_order, checker.silence_and_lies_are_no_fault),
        (a_cordon_for_silence, checker.silence_and_lies_are_no_fault),
        (an_early_return, checker.a_node_returns_on_evidence),
        (a_silent_refusal, checker.a_refused_write_shows_on_the_node),
        (a_test_beside_work, checker.no_load_test_beside_a_workload),
        (an_eviction_without_a_deadline, checker.planned_work_evicts_no_job_without_a_deadline),
        (too_many_held, checker.planned_work_keeps_its_limit_and_runs_once),
        (a_second_planned_reboot, checker.planned_work_keeps_its_limit_and_runs_once),
        (an_endless_repair, checker.no_node_is_left_behind),
        (a_rule_left_behind, checker.no_node_is_left_behind),
        (a_claim_on_a_bad_card, checker.no_claim_gets_a_card_that_is_out),
        (an_eviction_from_a_good_card, checker.a_pod_on_a_healthy_card_is_left_alone),
        (a_second_incident, checker.a_hung_job_is_one_incident_that_names_its_rank),
        (the_wrong_suspect, checker.a_hung_job_is_one_incident_that_names_its_rank),
        (a_second_restart, checker.a_hung_job_is_restarted_once),
        (a_rank_left_hung, checker.a_hung_job_is_restarted_once),
        (a_cordon_for_a_job, checker.a_hung_job_takes_no_node_and_no_budget),
        (a_slot_for_a_job, checker.a_hung_job_takes_no_node_and_no_budget),
        (an_evicted_replacement, checker.no_working_rank_is_evicted),
        (an_evicted_neighbour, checker.nothing_is_evicted_in_another_namespace),
    ],
    ids=lambda function: function.__name__,
)
def test_a_planted_violation_is_caught(run, plant, check):
    doctored = pickle.loads(pickle.dumps(run))  # Several times faster than deepcopy.
    plant(doctored)
    assert check in checker.CHECKS and list(check(doctored))
