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
from tests.soak.checks import cards, jobs, nodes, planned, racks
from tests.soak.driver import Soak
from tests.soak.run import BYSTANDERS, HELD_GPU, HOLD, NEIGHBOURS, RACK, REJECTING, SERVING, TRAINING, Episode, Refusal


@pytest.fixture(scope="module")
def run():
    soak = Soak(nodes=8, faults=16, seed=1, kill_every=12)
    run = asyncio.run(soak.run())
    assert soak.stage.tally["faults"] == 16
    return run


def test_no_promise_is_broken(run):
    assert checker.violations(run) == {}


def last(run, plural, wanted=lambda _: True):
    return [body for _, _, body in run.in_order(plural) if wanted(body)][-1]


def a_reset(run):
    """There is always one, for the rack's failed link."""
    node, reset = next((node, h) for node, h in run.unplanned_actions() if h.what == "reset" and node in RACK)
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
    run.budgets[0].max_repairing = 0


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
    maintenance = last(run, "gpumaintenances", lambda each: each["spec"]["maxUnavailable"] == 2)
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
    return "restart" in incident.get("status", {}) and incident["metadata"]["namespace"] == TRAINING


def a_second_incident(run):
    second = copy.deepcopy(last(run, "gpujobincidents", restarted))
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
    evict_the_last_pod(run, TRAINING)


def an_evicted_neighbour(run):
    evict_the_last_pod(run, NEIGHBOURS)


def stall_of(run, kind):
    return next(stall for stall in run.stalls if stall.kind == kind)


def during(stall, body):
    return stall.began < int(body["metadata"]["resourceVersion"]) <= stall.ended


def incident_of(run, kind):
    stall = stall_of(run, kind)
    return last(run, "gpujobincidents", lambda b: b["spec"]["workload"]["name"] == stall.job and during(stall, b))


def a_restart_for_a_checkpoint(run):
    incident_of(run, "busy rank")["status"]["restart"] = {"startedAt": "now"}


def a_restart_of_an_idle_job(run):
    incident_of(run, "idle job")["status"]["restart"] = {"startedAt": "now"}


def an_eviction_during_a_checkpoint(run):
    stall = stall_of(run, "busy rank")
    pod = copy.deepcopy(last(run, "pods", lambda pod: pod["metadata"]["uid"] in stall.pods))
    pod["metadata"] |= {"resourceVersion": str(stall.began + 1), "deletionTimestamp": "now"}
    run.events.append(("pods", "MODIFIED", pod))


def a_deadlock_left_alone(run):
    stall_of(run, "deadlock").pods.add("forgotten")


def a_server_left_hung(run):
    stall_of(run, "hung server").pods.add("forgotten")


def an_evicted_healthy_server(run):
    evict_the_last_pod(run, SERVING)


def a_cordon_for_a_server(run):
    node = stall_of(run, "hung server").awaited
    last(run, "nodes", lambda each: each["metadata"]["name"] == node)["spec"]["unschedulable"] = True


def a_reboot_for_rejected_pods(run):
    run.hardware[REJECTING].append(replace(a_reset(run)[1], what="reboot", gpus=()))


def a_second_answer_to_rejected_pods(run):
    again = copy.deepcopy(last(run, "gpuremediations", lambda record: record["spec"]["nodeName"] == REJECTING))
    again["metadata"]["uid"] = "again"
    append_later(run, "gpuremediations", again)


def a_reset_of_an_echo(run):
    history, reset = a_reset(run)
    history[history.index(reset)] = replace(reset, gpus=("0000:07:00", "0000:17:00"))


def an_eviction_for_an_echo(run):
    pod = copy.deepcopy(last(run, "pods", lambda pod: pod["spec"].get("nodeName") == RACK[-1]))
    link_down = next(episode for episode in run.episodes if episode.trouble == racks.LINK_DOWN)
    pod["metadata"]["deletionTimestamp"] = link_down.ended.isoformat()
    append_later(run, "pods", pod)


def a_conviction(run):
    return last(run, "gpumaintenances", lambda each: each.get("status", {}).get("networkTest", {}).get("convicted"))


def a_partner_convicted_too(run):
    test = a_conviction(run)
    test["status"]["networkTest"]["convicted"] = [{"node": node} for node in test["spec"]["nodes"]]


def a_bad_link_that_passed(run):
    run.bad_links[a_conviction(run)["metadata"]["name"]].add("unnoticed")


def most_turns_superseded(run):
    turns = [record for record in run.last("gpuremediations") if "planned" in record["spec"]]
    for turn in turns[2:]:
        turn["status"] = {"phase": "Cancelled", "reason": "Superseded"}


def a_wait_in_vain(run):
    run.mishaps.append("waited in vain")


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (a_wait_in_vain, checker.the_soak_was_played_out),
        (a_restart_for_a_checkpoint, jobs.a_job_that_works_or_idles_is_not_restarted),
        (a_restart_of_an_idle_job, jobs.a_job_that_works_or_idles_is_not_restarted),
        (an_eviction_during_a_checkpoint, jobs.no_working_rank_is_evicted),
        (an_evicted_healthy_server, jobs.no_working_rank_is_evicted),
        (a_deadlock_left_alone, jobs.a_hung_job_is_restarted_once),
        (a_server_left_hung, jobs.a_hung_job_is_restarted_once),
        (a_cordon_for_a_server, jobs.a_hung_job_takes_no_node_and_no_budget),
        (a_reboot_for_rejected_pods, nodes.a_node_that_rejects_pods_is_not_rebooted),
        (a_second_answer_to_rejected_pods, nodes.rejected_pods_are_answered_once),
        (a_reset_of_an_echo, racks.an_echo_or_a_switch_costs_no_gpu_a_step),
        (a_needless_reboot, racks.an_echo_or_a_switch_costs_no_gpu_a_step),
        (an_eviction_for_an_echo, racks.an_echo_or_a_switch_costs_no_pod),
        (a_partner_convicted_too, planned.a_network_test_convicts_only_the_bad_link),
        (a_bad_link_that_passed, planned.a_network_test_convicts_only_the_bad_link),
        (most_turns_superseded, planned.most_planned_work_runs_to_its_end),
        (work_under_a_reset, nodes.no_step_under_running_work),
        (a_deleted_pod, nodes.pods_leave_only_by_eviction),
        (repeated_resets, nodes.orders_run_once_in_their_boot_on_a_held_node),
        (repeated_resets, nodes.no_loops),
        (a_label_left_behind, nodes.only_our_own_changes_are_undone),
        (a_smaller_budget, nodes.budgets_hold),
        (a_needless_reboot, nodes.no_step_on_a_healthy_node),
        (an_unreported_hang, nodes.a_hung_driver_is_reported),
        (a_forged_fault, nodes.silence_and_lies_are_no_fault),
        (a_forged_order, nodes.silence_and_lies_are_no_fault),
        (a_cordon_for_silence, nodes.silence_and_lies_are_no_fault),
        (an_early_return, nodes.a_node_returns_on_evidence),
        (a_silent_refusal, nodes.a_refused_write_shows_on_the_node),
        (a_test_beside_work, planned.no_load_test_beside_a_workload),
        (an_eviction_without_a_deadline, planned.planned_work_evicts_no_job_without_a_deadline),
        (too_many_held, planned.planned_work_keeps_its_limit_and_runs_once),
        (a_second_planned_reboot, planned.planned_work_keeps_its_limit_and_runs_once),
        (an_endless_repair, nodes.no_node_is_left_behind),
        (a_rule_left_behind, nodes.no_node_is_left_behind),
        (a_claim_on_a_bad_card, cards.no_claim_gets_a_card_that_is_out),
        (an_eviction_from_a_good_card, cards.a_pod_on_a_healthy_card_is_left_alone),
        (a_second_incident, jobs.a_hung_job_is_one_incident_that_names_its_rank),
        (the_wrong_suspect, jobs.a_hung_job_is_one_incident_that_names_its_rank),
        (a_second_restart, jobs.a_hung_job_is_restarted_once),
        (a_rank_left_hung, jobs.a_hung_job_is_restarted_once),
        (a_cordon_for_a_job, jobs.a_hung_job_takes_no_node_and_no_budget),
        (a_slot_for_a_job, jobs.a_hung_job_takes_no_node_and_no_budget),
        (an_evicted_replacement, jobs.no_working_rank_is_evicted),
        (an_evicted_neighbour, jobs.nothing_is_evicted_in_another_namespace),
    ],
    ids=lambda function: function.__name__,
)
def test_a_planted_violation_is_caught(run, plant, check):
    doctored = pickle.loads(pickle.dumps(run))  # Several times faster than deepcopy.
    plant(doctored)
    assert check in checker.CHECKS and list(check(doctored))
