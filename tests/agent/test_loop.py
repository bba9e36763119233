"""Real agents against the real API server, with the test in the operator's place."""

import asyncio
import itertools
import time
from datetime import UTC, datetime, timedelta

import pytest

from gpumend.agent.intervals import Intervals
from gpumend.agent.loop import Agent
from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.api.health import read_health
from gpumend.api.vocabulary import OrderAction
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import clock_skew, expiry, held_until
from gpumend.kube.resources import HEALTHS, LEASES, NODES
from gpumend.sandbox.hardware import Cure, LoadTrouble, Machine, Symptom
from tests.cluster import eventually

NAMESPACE = keys.DEFAULT_NAMESPACE
INTERVALS = Intervals(probe=0.1, usage=0.25, lease=1, boot_grace=0, reset_grace=0)
SLOW_LEASE = Intervals(probe=0.1, usage=0.25, lease=60, boot_grace=0, reset_grace=0)
FAULT = {"id": "mine/1", "kind": "Other", "severity": "Critical", "remedy": "ResetGPU", "pci": "0000:07:00"}
_numbers = itertools.count()


class Proxy:
    """An agent's client. It counts status writes, and can refuse them or shift the GpuHealth's resourceVersions."""

    def __init__(self, api):
        self._api, self.writes, self.refusal, self.offset = api, 0, None, 0

    def __getattr__(self, name):
        return getattr(self._api, name)

    def _shifted(self, body):
        if not body or body.get("kind") != "GpuHealth":
            return body
        version = str(int(body["metadata"]["resourceVersion"]) + self.offset)
        return {**body, "metadata": {**body["metadata"], "resourceVersion": version}}

    async def get(self, where, name):
        return self._shifted(await self._api.get(where, name))

    async def create(self, where, body):
        return self._shifted(await self._api.create(where, body))

    async def patch(self, where, name, patch, **options):
        if where == HEALTHS:
            self.writes += 1
            if self.refusal:
                raise ApiError(self.refusal, "denied")
            options["if_version"] = str(abs(int(options["if_version"]) - self.offset))
        return self._shifted(await self._api.patch(where, name, patch, **options))

    async def changes(self, where, **options):
        async for batch in self._api.changes(where, **options):
            yield {uid: self._shifted(body) for uid, body in batch.items()}


class Node:
    def __init__(self, cluster):
        self.cluster, self.api, self.machine = cluster, cluster.api, Machine()
        self.name = f"agent-{next(_numbers)}"
        self.tasks = []
        self.api.create(NODES, {"metadata": {"name": self.name}})

    def start(self, machine=None, intervals=INTERVALS, offset=0, wait=True):
        machine, proxy = machine or self.machine, Proxy(None)
        proxy.offset = offset

        async def run():
            async with Api(self.cluster.plane.credentials, manager="gpumend-agent") as proxy._api:
                allowed = frozenset(OrderAction)
                proxy.agent = Agent(
                    proxy, machine, node=self.name, namespace=NAMESPACE, allowed=allowed, intervals=intervals
                )
                await proxy.agent.run()

        self.tasks.append(self.cluster.call(lambda: asyncio.create_task(run())))
        if wait:
            eventually(lambda: hasattr(proxy, "agent") and proxy.agent.monitor and proxy.agent.monitor.last_probe)
            self.until(lambda status: status.boot_id == machine.boot_id() and status.driver.state == "Ready")
        return proxy

    def stop(self, tasks=None):
        async def cancel():
            for task in tasks or self.tasks:
                task.cancel()
            await asyncio.gather(*tasks or self.tasks, return_exceptions=True)

        self.cluster.wait(cancel())

    def reboot(self):
        self.stop()
        self.cluster.call(self.machine.boot)

    def raw(self):
        return self.api.get(HEALTHS, self.name)

    def until(self, look, seconds=20):
        def found():
            status = read_health(raw)[0].status if (raw := self.raw()) else None
            return status if status and status.agent and look(status) else None

        return eventually(found, seconds)

    def healthy(self, verdict):
        return self.until(lambda status: status.conditions[0].status == verdict)

    def lease(self):
        return self.api.get(LEASES.within(NAMESPACE), self.name)

    def alive(self):
        return expiry(self.lease()) > datetime.now(UTC)

    def apply(self, status, manager="my-probe"):
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": self.name}}
        self.api.request(
            "PATCH",
            HEALTHS.path(self.name, "status"),
            body if status is None else {**body, "status": status},
            params={"fieldManager": manager},
            content_type="application/apply-patch+yaml",
        )

    def raise_fault(self, minute=0, **changes):
        self.apply({"faults": [{**FAULT, "firstSeen": f"2026-01-01T00:0{minute}:00Z", **changes}]})

    def order(self, action, **fields):
        order = {"id": f"order-{next(_numbers)}", "action": action, "bootID": self.machine.boot_id(), **fields}
        self.api.patch(HEALTHS, self.name, {"spec": {"order": order}})
        ended = self.until(lambda s: s.order and s.order.id == order["id"] and s.order.state != "Started")
        return ended.order

    def strike(self):
        self.cluster.call(self.machine.break_gpu, 0, Symptom.XID_119, Cure.RESET)


@pytest.fixture
def node(plane):
    node = Node(plane)
    yield node
    node.stop()


@pytest.mark.parametrize("cleared", [{"faults": []}, {}, None])
@pytest.mark.parametrize("agent", [True, False])
def test_a_probe_clears_its_only_fault(node, cleared, agent):
    if agent:
        node.start()
    else:
        node.api.create(HEALTHS, {"apiVersion": keys.API_VERSION, "kind": "GpuHealth", "metadata": {"name": node.name}})
    node.raise_fault()
    if agent:
        node.healthy("False")
    node.apply(cleared)
    assert node.cluster.health(node.name).status.faults == []
    if agent:
        assert node.healthy("True").gpu_count == 2


def test_a_probe_clears_its_fault_and_nobody_elses(node):
    node.start()
    node.apply({"faults": []})
    node.raise_fault()
    node.strike()
    node.until(lambda status: len(status.faults) == 2)
    node.apply(None)
    assert [fault["source"] for fault in node.raw()["status"]["faults"]] == ["KernelLog"]


@pytest.mark.parametrize("agent_first", [True, False])
def test_a_fault_renewed_after_a_reboot_is_a_new_episode_and_can_still_be_cleared(node, agent_first):
    node.start()
    node.raise_fault()
    node.healthy("False")
    node.reboot()
    if agent_first:
        node.start()
        assert node.healthy("True").faults
    node.raise_fault(minute=1)
    if not agent_first:
        node.start()
    assert node.healthy("False").faults[0].boot_id == node.machine.boot_id()
    node.raise_fault(minute=2, bootID=node.machine.boot_id())
    node.apply({"faults": []})
    assert node.healthy("True").faults == []


def test_a_fault_written_before_a_reboot_with_no_agent_belongs_to_that_boot(node):
    node.start()
    node.stop()
    node.raise_fault()
    time.sleep(1)  # The API server keeps whole seconds.
    node.reboot()
    node.start()
    assert node.healthy("True").faults


def test_a_boot_that_an_earlier_release_wrote_into_a_fault_is_taken_out(node):
    node.start()
    node.stop()
    node.raise_fault()
    stamped = {"status": {"faults": [{**node.raw()["status"]["faults"][0], "bootID": "an earlier boot"}]}}
    path, merge = HEALTHS.path(node.name, "status"), "application/merge-patch+json"
    node.api.request("PATCH", path, stamped, params={"fieldManager": "gpumend-agent"}, content_type=merge)
    node.raise_fault(minute=1)
    node.start()
    node.healthy("False")
    node.apply({"faults": []})
    assert node.healthy("True").faults == []


def test_a_fault_is_reported_after_resource_versions_have_gone_back(node):
    proxy = node.start(offset=10**9)
    proxy.offset = 0
    node.strike()
    assert node.healthy("False").faults[0].xid == 119


@pytest.mark.parametrize("refusal", [403, 409])
def test_an_agent_that_cannot_publish_does_not_look_alive_until_it_can(node, refusal):
    proxy = node.start()
    eventually(node.alive)
    proxy.refusal = refusal
    node.strike()
    eventually(lambda: not node.alive(), 20)
    proxy.refusal = None
    node.healthy("False")
    eventually(node.alive)


def test_an_agent_that_crashes_at_every_start_does_not_look_alive(node):
    async def crash():
        raise RuntimeError("a defect")

    node.start(intervals=SLOW_LEASE)
    node.machine.usage = crash
    eventually(node.tasks[-1].done)
    eventually(lambda: not node.alive(), 10)
    node.start(intervals=SLOW_LEASE, wait=False)
    eventually(node.tasks[-1].done)
    eventually(lambda: not node.alive(), 10)


def test_a_start_that_publishes_nothing_is_not_taken_for_a_renewal(node):
    async def crash():
        raise RuntimeError("a defect")

    node.start(intervals=SLOW_LEASE)
    node.machine.usage = crash
    eventually(node.tasks[-1].done)
    eventually(lambda: held_until(node.lease()) + timedelta(seconds=2) < datetime.now(UTC), 10)
    before = node.lease()
    node.start(intervals=SLOW_LEASE, wait=False)
    eventually(node.tasks[-1].done)
    after = node.lease()
    assert after["spec"]["leaseTransitions"] > before["spec"]["leaseTransitions"]
    assert (held_until(after), clock_skew(after)) == (held_until(before), timedelta(0))


def test_values_from_a_newer_release_stop_no_report_and_start_no_reboot(node, plane):
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuhealths.gpumend.dev"
    schema = "/spec/versions/0/schema/openAPIV3Schema/properties"
    enums = ("spec/properties/order/properties/action", "status/properties/agent/properties/actions/items")
    widen = [{"op": "add", "path": f"{schema}/{path}/enum/-", "value": "Flash"} for path in enums]
    plane.api.request("PATCH", crd, widen, content_type="application/json-patch+json")
    node.machine.on_reboot = lambda: None
    node.start()
    node.stop()

    def stored():
        try:
            newer = {"status": {"agent": {"actions": ["Flash"]}}}
            return node.api.patch(HEALTHS, node.name, newer, subresource="status")
        except ApiError:
            return None

    eventually(stored)
    node.start(wait=False)
    answer = node.order("Flash")
    assert (answer.state, answer.reason, node.machine.history) == ("Inconclusive", "NotBegun", [])
    node.strike()
    node.healthy("False")


@pytest.mark.parametrize("shared_lock", [True, False])
def test_two_agents_run_an_order_once_and_do_not_fight(node, shared_lock):
    other = node.machine if shared_lock else Machine(boot_id=node.machine.boot_id())
    older, newer = node.start(), node.start(other)
    node.strike()
    assert node.order("ResetGPU").state == "Succeeded"
    renewals = set()
    eventually(lambda: renewals.add(node.lease()["spec"]["renewTime"]) or len(renewals) > 3)
    resets = [entry for machine in {node.machine, other} for entry in machine.history if entry.what == "reset"]
    assert len(resets) == 1
    assert older.writes + newer.writes < 15
    node.stop(node.tasks[1:])
    node.strike()
    node.healthy("False")


@pytest.mark.parametrize("hours", [-5, 5])
def test_an_orders_deadline_is_on_the_api_servers_clock_and_faults_are_on_the_nodes(node, hours):
    skew = node.machine.clock_skew = timedelta(hours=hours)
    node.start()
    node.strike()
    first_seen = node.healthy("False").faults[0].first_seen
    now, minute = datetime.now(UTC), timedelta(minutes=1)
    assert node.order("ResetGPU", expires=timestamp(now - minute)).reason == "NotBegun"
    answer = node.order("ResetGPU", expires=timestamp(now + minute))
    assert answer.state == "Succeeded"
    for stamp in (first_seen, answer.time, datetime.fromisoformat(node.lease()["spec"]["renewTime"])):
        assert abs(stamp - skew - now) < minute


def test_a_load_tests_result_and_fault_come_with_its_answer_and_outlast_a_reboot(node):
    node.start()
    node.machine.spoil_load(1, LoadTrouble.MISCALCULATES)
    order = {"id": "load", "action": "Verify", "bootID": node.machine.boot_id(), "load": {"seconds": 60}}
    node.api.patch(HEALTHS, node.name, {"spec": {"order": order}})
    answered = node.until(lambda status: status.order)
    assert "LoadTest" in answered.agent.features and answered.order.state == "Failed"
    assert [gpu.load_test.outcome for gpu in answered.gpus] == ["Passed", "WrongResult"]
    (fault,) = answered.faults
    node.reboot()
    node.start()
    after = node.healthy("False")
    assert (after.gpus, [each.key for each in after.faults]) == (answered.gpus, [fault.key])
    fence = {"id": "released", "faults": [{"id": fault.id, "firstSeen": timestamp(fault.first_seen)}]}
    node.api.patch(HEALTHS, node.name, {"spec": {"order": None, "fence": fence}})
    assert node.healthy("True").faults == []


def test_the_numbers_of_an_earlier_boot_are_not_reported_for_gpus_that_cannot_be_read(node):
    node.start()
    assert [gpu.minor for gpu in node.healthy("True").gpus] == [0, 1]
    node.machine.break_gpu(1, Symptom.LOST, Cure.NOTHING)
    node.reboot()
    node.start()
    assert [gpu.minor for gpu in node.healthy("False").gpus] == [0, None]


def test_the_agent_goes_on_reporting_under_load_and_stops_it_when_the_order_is_replaced(node):
    node.start()
    node.machine.load_seconds = 3600
    order = {"id": "load", "action": "Verify", "bootID": node.machine.boot_id(), "load": {"seconds": 60}}
    node.api.patch(HEALTHS, node.name, {"spec": {"order": order}})
    eventually(lambda: node.machine.under_load)
    renewed = node.lease()["spec"]["renewTime"]
    node.cluster.call(node.machine.log_xid, 0, 13)
    node.until(lambda status: status.faults)
    eventually(lambda: node.lease()["spec"]["renewTime"] != renewed)
    assert node.machine.under_load
    assert (node.order("Verify", load=None).state, node.machine.under_load) == ("Succeeded", ())
