"""Hung jobs on a real control plane, with the real Job controller."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.pause import Pause, stored_end
from gpumend.kube.resources import DISRUPTION_BUDGETS, HEALTHS, NODES, POLICIES
from gpumend.sandbox import manifests
from gpumend.sandbox.hardware import Cure, Symptom
from tests.cluster import did, eventually
from tests.jobs.training import Training

QUICK = {"stuckAfter": "1s", "jobRestart": "1s"}


@pytest.mark.promise(13)
def test_a_hang_is_one_incident_that_names_the_rank_and_one_restart_with_no_cordon(cluster, pool):
    pool.policy(mode="Approve", timers=QUICK)
    job = Training(pool, 4)
    sleeper = job.nodes[2]
    cluster.call(sleeper.machine.number_rank, 0, 41)
    job.hang(sleeper)

    status = job.incident("Approval").status
    (suspect,) = status.suspects
    assert (status.reason, suspect.pod, suspect.node) == ("Hung", job.pods[sleeper.name], sleeper.name)
    assert (suspect.rank, suspect.gpu, suspect.process.wait_channel) == (41, "0000:07:00", "hrtimer_nanosleep")
    event = eventually(lambda: job.events("GpuJobHung"))[0]
    assert event["involvedObject"]["uid"] == job.uid and sleeper.name in event["message"]
    assert job.running() == job.pods and not any(did(node, "asked NCCL") for node in job.nodes)

    assert cluster.gpumend("approve", "job/train", "-n", pool.namespace, "--yes").returncode == 0
    assert job.incident("Restarted").status.restart.approved_by == "sandbox-admin"
    job.assert_restarted_for_free()
    assert sum(len(did(node, "asked NCCL")) for node in job.nodes) == 1
    job.assert_no_node_was_touched()
    eventually(lambda: not any(cluster.health(node.name).spec.queries for node in job.nodes))


def test_faults_written_by_hand_are_enough_and_the_first_event_warns_that_the_job_will_end(cluster, pool):
    pool.policy(timers={"stuckAfter": "35m", "jobRestart": "1s"})
    job = Training(pool, 4, agent=False, podFailurePolicy=None)
    began = timestamp(datetime.now(UTC) - timedelta(minutes=40))
    for node in job.nodes[1:]:
        stuck = {"kind": "StuckUtilization", "remedy": "RestartWorkload", "firstSeen": began}
        pool.write_fault(node, id="probe/stuck", **stuck)
    assert [suspect.node for suspect in job.incident("Restarted").status.suspects] == [job.nodes[0].name]
    assert "would end this Job" in eventually(lambda: job.events("GpuJobHung"))[0]["message"]
    job.assert_no_node_was_touched()


def test_ranks_that_crash_on_a_hardware_fault_before_any_eviction_are_restarted_for_free(cluster, pool):
    pool.policy(mode="Approve")
    job = Training(pool, 3)
    broken = job.nodes[1]
    pool.strike(broken, Symptom.LOST, Cure.REBOOT)
    eventually(lambda: job.marked() == set(job.pods.values()))
    for node in job.nodes:
        cluster.call(node.crash, job.pods[node.name])

    status = job.incident("Ended").status
    assert (status.reason, [suspect.node for suspect in status.suspects]) == ("HardwareFault", [broken.name])
    assert "Xid 79" in eventually(lambda: job.events("GpuHardwareFault"))[0]["message"]
    # The Job controller waits ten seconds and more after failures, also after those that it ignores.
    eventually(
        lambda: (
            not any(pod["metadata"].get("finalizers") for pod in job.pod_bodies() if pod["status"]["phase"] == "Failed")
        )
    )
    job.assert_no_failure_counted()


def test_a_lost_member_skips_the_timer(cluster, pool):
    pool.policy(timers={"stuckAfter": "35m", "jobRestart": "1s"})
    job = Training(pool, 3)
    for node in job.nodes[1:]:
        pool.strike(node, Symptom.SPIN, Cure.EVICTION)
    pool.strike(job.nodes[0], Symptom.LOST, Cure.REBOOT)
    status = job.incident("Restarted").status
    assert (status.reason, status.suspects[0].node) == ("HardwareFault", job.nodes[0].name)
    cluster.record(job.nodes[0].name, "Succeeded")
    job.assert_restarted_for_free()
    assert not any(cluster.records(node.name) for node in job.nodes[1:])


@pytest.mark.promise(13)
def test_a_sweep_loses_only_its_stuck_pod(cluster, pool):
    pool.policy(timers=QUICK)
    job = Training(pool, 3)
    pool.strike(job.nodes[0], Symptom.SPIN, Cure.EVICTION)
    status = job.incident("Restarted").status
    assert (status.members.pods, status.stacks[0].pod) == (1, job.pods[job.nodes[0].name])
    assert [node for node in job.nodes if job.running().get(node.name) != job.pods[node.name]] == job.nodes[:1]
    job.assert_no_node_was_touched()


def test_a_jobs_restart_does_not_call_off_the_repair_of_a_stuck_gpu_elsewhere(cluster, pool):
    pool.policy(mode="Approve", timers=QUICK)
    job = Training(pool, 2)
    apart = pool.node()
    cluster.kubectl("cordon", apart.name)  # Or the job's new pods could land on it.
    cluster.kubectl("annotate", "node", apart.name, f"{keys.PAUSED}=so that its repair stays Pending")
    pool.strike(apart, Symptom.SPIN, Cure.RESET)
    pending = cluster.record(apart.name, "Paused")
    job.hang(job.nodes[0])
    job.incident("Approval")
    assert cluster.gpumend("approve", "job/train", "-n", pool.namespace, "--yes").returncode == 0
    job.incident("Restarted")
    cluster.reconciled(apart.name)
    assert [(each.name, each.status.phase) for each in cluster.records(apart.name)] == [(pending.name, "Pending")]


@pytest.mark.promise(13)
@pytest.mark.parametrize("case", ["evaluation", "one member observed", "one member paused", "a budget"])
def test_a_job_that_may_not_be_restarted_is_reported_and_left_alone(cluster, pool, case):
    pool.policy(timers=QUICK)
    job = Training(pool, 3)
    first = job.nodes[0]
    if case == "one member observed":
        observe = manifests.policy(
            f"{pool.name}-observe",
            {"priority": 9, "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": first.name}}},
        )
        cluster.api.create(POLICIES, observe)
    elif case == "one member paused":
        cluster.api.patch(NODES, first.name, {"metadata": {"annotations": {keys.PAUSED: "mine"}}})
    elif case == "a budget":
        budget = manifests.disruption_budget("train", minAvailable=3)
        budget["spec"]["selector"] = {}
        cluster.api.create(DISRUPTION_BUDGETS.within(pool.namespace), budget)
    try:
        job.hang(first, works=case == "evaluation")
        waits = {"evaluation": "OthersWorking", "one member observed": "Observing", "one member paused": "Paused"}
        job.incident(waits.get(case, "EvictionRefused"))
        assert job.running() == job.pods
        job.assert_no_node_was_touched()
    finally:
        cluster.api.delete(POLICIES, f"{pool.name}-observe")


def test_a_hung_job_is_restarted_when_a_members_pause_expires(cluster, pool):
    pool.policy(timers=QUICK)
    job = Training(pool, 2)
    paused = job.nodes[0]
    cluster.api.patch(NODES, paused.name, {"metadata": {"annotations": {keys.PAUSED: "mine"}}})
    job.hang(paused)
    job.incident("Paused")

    pause = Pause("mine", datetime.now(UTC) + timedelta(seconds=3))
    cluster.api.patch(NODES, paused.name, {"metadata": {"annotations": {keys.PAUSED_UNTIL: stored_end(pause)}}})
    assert job.incident("Restarted").status.restart.started_at >= pause.until.replace(microsecond=0)


def test_a_job_that_hangs_on_a_failed_switch_is_restarted_only_when_the_switch_is_back(cluster, pool):
    pool.policy(timers=QUICK | {"sharedWithin": "1m"})
    job = Training(pool, 3, agent=False)
    began = timestamp(datetime.now(UTC) - timedelta(minutes=40))
    stuck = {"id": "probe/stuck", "kind": "StuckUtilization", "severity": "Critical", "remedy": "RestartWorkload"}
    stuck |= {"pci": "0000:07:00", "firstSeen": began}
    port = {"id": "probe/port", "kind": "LinkError", "severity": "Degraded", "remedy": "WaitForRecovery"}
    port |= {"component": "NIC", "firstSeen": timestamp(datetime.now(UTC))}

    def report(*faults):
        for node in job.nodes:
            cluster.api.patch(HEALTHS, node.name, {"status": {"faults": faults}}, subresource="status")

    for node in job.nodes:
        pool.write_fault(node, **port)
    job.incident("SharedIncident")
    report(port, stuck)
    eventually(lambda: job.incidents()[0].status.hung_since)
    assert job.incident("SharedIncident").status.restart is None and job.running() == job.pods

    report(stuck)
    job.incident("Restarted")


def test_an_elastic_job_that_carries_on_without_a_rank_loses_only_that_rank(cluster, pool):
    pool.policy(timers=QUICK)
    job = Training(pool, 3)
    pool.strike(job.nodes[0], Symptom.XID_119, Cure.RESET)
    cluster.record(job.nodes[0].name, "Succeeded")
    status = eventually(lambda: "has left" in job.incident("NodeRepair").status.waiting.message and job.incidents())[
        0
    ].status
    assert status.restart is None and all(job.running()[node.name] == job.pods[node.name] for node in job.nodes[1:])
