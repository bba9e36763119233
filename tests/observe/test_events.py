"""The queue of Events, in front of a real API server that answers only when a test lets it."""

import asyncio
from datetime import UTC, datetime

import pytest

from gpumend.api.health import Fault, Gpu, HealthStatus
from gpumend.kube.resources import PODS
from gpumend.observe import events as module
from gpumend.observe.events import WRITERS_WHEN_LATE, Events
from tests.cluster import eventually

MANY = 3 * WRITERS_WHEN_LATE
UNSCHEDULED = {"schedulerName": "none", "containers": [{"name": "main", "image": "none"}]}


class HeldApi:
    """Counts the Events that are being written, and holds them back while `answering` is clear."""

    def __init__(self, api):
        self.now, self.get, self._create = api.now, api.get, api.create
        self.answering = asyncio.Event()
        self.asked = self.at_once = self.most_at_once = 0

    async def create(self, *arguments):
        self.asked += 1
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            await self.answering.wait()
            await self._create(*arguments)
        finally:
            self.at_once -= 1


@pytest.fixture
def api(cluster):
    return HeldApi(cluster.sandbox.api)


@pytest.fixture
def start(cluster, api):
    """Starts the writer of a new queue."""
    tasks = []

    def start():
        events = Events(api)
        tasks.append(cluster.call(asyncio.create_task, events.run()))
        return events

    yield start
    for task in tasks:
        cluster.call(task.cancel)


def tell(events, namespace, numbers):
    for number in numbers:
        events.on_pod(namespace, f"pod-{number}", f"uid-{number}", "Told", "Something happened.")


def pods_told(cluster, namespace, reason="Told"):
    return {event["involvedObject"]["name"] for event in cluster.events(namespace) if event["reason"] == reason}


@pytest.mark.parametrize(("late_after", "writers"), [(3600, 1), (-1, WRITERS_WHEN_LATE)])
def test_only_late_events_are_written_side_by_side(cluster, pool, api, start, monkeypatch, late_after, writers):
    monkeypatch.setattr(module, "LATE_AFTER", late_after)
    cluster.call(tell, start(), pool.name, range(MANY))
    eventually(lambda: api.at_once >= writers)
    cluster.call(api.answering.set)

    eventually(lambda: len(pods_told(cluster, pool.name)) == MANY)
    assert api.most_at_once == writers


def test_a_full_queue_warns_once_each_time_it_fills(cluster, pool, api, start, monkeypatch, caplog):
    monkeypatch.setattr(module, "BACKLOG", 2)
    events = start()
    cluster.call(api.answering.set)

    cluster.call(tell, events, pool.name, range(5))
    eventually(lambda: pods_told(cluster, pool.name) == {"pod-0", "pod-1"})
    assert caplog.text.count("are dropped") == 1

    cluster.call(tell, events, pool.name, range(5, 10))
    eventually(lambda: pods_told(cluster, pool.name) == {"pod-0", "pod-1", "pod-5", "pod-6"})
    assert caplog.text.count("are dropped") == 2


def test_a_stuck_pod_is_told_once_however_often_its_node_is_looked_at(cluster, pool, api, start):
    name = f"{pool.name}-stuck"
    cluster.api.create(PODS.within(pool.name), {"metadata": {"name": name}, "spec": UNSCHEDULED})
    pci = "0000:07:00"
    fault = Fault(
        id=f"{pci}/StuckUtilization",
        first_seen=datetime.now(UTC),
        kind="StuckUtilization",
        severity="Degraded",
        remedy="RestartWorkload",
        pci=pci,
    )
    status = HealthStatus(faults=[fault], gpus=[Gpu(pci=pci, pods=[f"{pool.name}/{name}"])])
    events = start()
    cluster.call(api.answering.set)

    for _ in range(3):
        cluster.call(events.on_slow_pods, "node", status)
    cluster.call(tell, events, pool.name, [0])

    eventually(lambda: pods_told(cluster, pool.name))
    assert pods_told(cluster, pool.name, "GpuStuck") == {name}
    assert api.asked == 2


def test_an_event_is_one_line_that_cannot_control_a_terminal(cluster, pool, api, start):
    cluster.call(api.answering.set)
    cluster.call(start().on_pod, pool.name, "pod", "uid", "Told", "in python\x1b[2J\nWarning \u202eforged")
    (event,) = eventually(lambda: [each for each in cluster.events(pool.name) if each["reason"] == "Told"])
    assert event["message"] == r"in python\x1b[2J Warning \u202eforged"
