"""A storm cannot take the fleet, and old news starts nothing."""

import asyncio
import time
from datetime import UTC, datetime

import pytest

from gpumend.agent.report import COUNTS_EVERY
from gpumend.api import keys, pause
from gpumend.api.base import timestamp
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, LEASES, REMEDIATIONS
from gpumend.sandbox.hardware import Cure, Symptom, gsp_timeout_line
from tests.cluster import did, eventually, stays

PAUSES = CONFIG_MAPS.within("gpumend")


@pytest.mark.promise(5)
def test_a_storm_is_queued_and_the_brake_lifts_by_itself(cluster, pool):
    pool.policy(budget={"maxRepairing": 1, "maxCordoned": "30%"})
    nodes = pool.add(6)
    for node in nodes:
        pool.strike(node, Symptom.XID_119, Cure.RESET)

    statuses = [cluster.record(node.name, "Succeeded").status for node in nodes]
    for since, most in (("cordoned_at", 2), ("admitted_at", 1)):
        spans = [(getattr(status, since), status.finished_at) for status in statuses]
        assert max(sum(start <= moment < end for start, end in spans) for moment, _ in spans) == most
    eventually(lambda: {"nodes": 6, "maxCordoned": 2, "maxRepairing": 1}.items() <= pool.policy_status().items())


@pytest.mark.promise(5)
def test_failed_repairs_in_a_row_stop_new_ones_until_resume(cluster, pool):
    pool.policy(limits={"reboots": 0}, budget={"maxCordoned": 1, "maxQuarantined": 3})
    *doomed, last = pool.add(4)
    for node in doomed:
        pool.strike(node, Symptom.XID_119, Cure.NOTHING, refuses_reset=True)
        cluster.record(node.name, "Quarantined")
    pool.strike(last, Symptom.XID_119, Cure.RESET)

    assert doomed[0].name in cluster.record(last.name, "FailureBrake").status.waiting.message
    assert cluster.node(last.name).cordoned and did(last, "reset") == []
    eventually(lambda: pool.policy_status()["conditions"][0]["reason"] == "FailureBrake")
    body = {"apiVersion": "v1", "kind": "ConfigMap", "data": {pause.RESUMED_AT: timestamp(datetime.now(UTC))}}
    cluster.api.patch(PAUSES, keys.PAUSE_CONFIG_MAP, body, kind="apply")
    cluster.record(last.name, "Succeeded")


@pytest.mark.promise(7)
def test_faults_from_before_enforce_count_only_if_the_gpu_fails_its_check(cluster, pool):
    pool.policy(mode="Observe")
    well, broken = pool.add(2)
    pods = pool.deploy(well, "training")
    cluster.call(well.machine.log, gsp_timeout_line("0000:07:00"))
    pool.strike(broken, Symptom.XID_119, Cure.RESET)
    for node in (well, broken):
        cluster.record(node.name, "Observed")

    pool.policy()
    cluster.record(broken.name, "Succeeded")
    assert cluster.record(well.name, "Cancelled").status.cordoned_at is None
    assert pool.running(well) == pods and did(well, "reset") == []
    eventually(lambda: cluster.health(well.name).status.faults == [])


@pytest.mark.promise(7)
def test_a_line_from_before_the_agent_started_is_read_and_an_old_one_is_only_checked(cluster, pool):
    pool.policy()
    recent, old = pool.add(2)
    for node, age in ((recent, 0), (old, 2 * 3600)):
        cluster.call(node.kill_agent, restart=False)
        eventually(lambda node=node: not node.machine.handle_open)
        cluster.call(node.machine.log, gsp_timeout_line("0000:07:00"), age)
        cluster.call(node.kill_agent)

    cluster.record(recent.name, "Succeeded")
    record = cluster.record(old.name, "Cancelled")
    assert record.status.faults[0].stale and did(old, "reset") == []


def xids_once_the_log_is_read(cluster, node, harmless_xid):
    """Logs one more Xid. When the agent reports that, it has read every line before it."""

    def xids():
        return {fault.xid for fault in cluster.health(node.name).status.faults}

    cluster.call(node.machine.log_xid, 1, harmless_xid)
    eventually(lambda: harmless_xid in xids())
    return xids()


@pytest.mark.promise(7)
def test_a_restarted_agent_does_not_replay_what_a_repair_has_cleared(cluster, pool):
    pool.policy()
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    cluster.record(node.name, "Succeeded")
    killed = cluster.sandbox.agents[node.name]
    cluster.call(node.kill_agent)
    eventually(lambda: cluster.sandbox.agents[node.name] is not killed)
    assert xids_once_the_log_is_read(cluster, node, 13) == {13}

    # Even with its place in the log lost.
    cluster.call(node.kill_agent, restart=False)
    eventually(lambda: not node.machine.handle_open)
    cluster.api.delete(HEALTHS, node.name)
    cluster.call(node.kill_agent)
    eventually(lambda: cluster.api.get(HEALTHS, node.name))
    xids_once_the_log_is_read(cluster, node, 31)
    cluster.reconciled(node.name)
    eventually(lambda: all(record.status.phase.closed for record in cluster.records(node.name)))
    assert [bool(record.status.cordoned_at) for record in cluster.records(node.name)].count(True) == 1
    stays(lambda: len(did(node, "reset")) == 1 and not cluster.node(node.name).cordoned, 1)


@pytest.mark.promise(5)
def test_a_flood_of_lines_costs_a_handful_of_writes(cluster, pool):
    pool.policy(mode="Observe")
    node = pool.node()
    before = int(cluster.health(node.name).metadata.resource_version)
    lines = [
        f"NVRM: Xid (PCI:0000:07:00): 95, pid={pid}, Uncontained: LTC TAG (0x2, 0x1). RST: Yes" for pid in range(29)
    ]
    monitor, began = cluster.sandbox.agents[node.name].monitor, time.monotonic()

    async def flood():
        """In a hundred bursts, each of which the agent reads before the next."""
        for _ in range(100):
            last = monitor.position + 400
            for index in range(400):
                node.machine.log(lines[index % 29])
            while monitor.position < last:
                await asyncio.sleep(0.02)

    cluster.wait(flood())
    eventually(lambda: [fault.count for fault in cluster.health(node.name).status.faults] == [40_000])
    allowed = 5 + (time.monotonic() - began) / COUNTS_EVERY

    async def writes():
        count = 0
        async for event in cluster.sandbox.api.watch(HEALTHS, str(before), fields=f"metadata.name={node.name}"):
            count += event["type"] == "MODIFIED"
            if [fault["count"] for fault in event["object"].get("status", {}).get("faults", [])] == [40_000]:
                return count
        return None

    assert cluster.wait(writes()) <= allowed


@pytest.mark.promise(9)
def test_a_missing_driver_is_unknown_and_a_healthy_node_writes_nothing_but_its_lease(cluster, pool):
    pool.policy()
    node = pool.node()
    node.machine.driver_problem = "library and driver differ"
    eventually(
        lambda: cluster.node(node.name).condition == ("Unknown", "DriverUnavailable", "library and driver differ")
    )
    node.machine.driver_problem = None
    eventually(lambda: cluster.node(node.name).condition[0] == "True")

    def versions():
        return cluster.node(node.name).version, cluster.health(node.name).metadata.resource_version

    cluster.reconciled(node.name)
    settled = versions()
    stays(lambda: versions() == settled, 2)
    assert cluster.records(node.name) == []
    assert cluster.api.get(LEASES.within("gpumend"), node.name)["spec"]["holderIdentity"] == node.name


def test_finished_repairs_are_deleted_when_their_time_is_up(cluster, pool):
    brief = dict.fromkeys(("rebootsWithin", "resetsWithin", "restartsWithin"), "1s")
    pool.policy(timers={"retention": "2s"}, limits=brief)
    node = pool.node()
    pool.strike(node, Symptom.XID_119, Cure.RESET)
    record = cluster.record(node.name, "Succeeded")
    eventually(lambda: cluster.api.get(REMEDIATIONS, record.name) is None)
