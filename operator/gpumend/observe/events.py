"""Kubernetes Events. They are written in the background, and dropped rather than let delay a repair."""

import asyncio
import hashlib
import logging
import time

from gpumend.api import keys
from gpumend.api.base import Json, find_condition, timestamp
from gpumend.api.health import Fault, HealthStatus
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, MaintenanceStatus
from gpumend.api.pods import PodFacts
from gpumend.api.vocabulary import Kind, Phase
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import EVENTS, PODS
from gpumend.observe.text import plain
from gpumend.plan.actions import PodNotice
from gpumend.plan.job.events import JobNotice
from gpumend.plan.node.output.events import TAKEN_OUT, Notice

log = logging.getLogger(__name__)

BACKLOG = 5000
REMEMBERED = 20000
LATE_AFTER = 15.0
WRITERS_WHEN_LATE = 8
"""One Event is written at a time, which leaves the API server to the repairs. Late ones are written this many."""
MESSAGE_LENGTH = 1000
_FOR_THE_NODE_TOO = {*TAKEN_OUT, Phase.SUCCEEDED, Phase.QUARANTINED, Phase.CANCELLED, Phase.OBSERVED}
POD_STUCK = "GpuStuck"
"""A GPU of the pod is stuck."""
POD_LAGS = "GpuLagging"
"""One GPU keeps falling idle while the others work. Nothing is evicted for it."""
POD_EVICTED = "GpuRepairEviction"
"""The pod was evicted for a repair."""
POD_WARNED = "GpuRepairEvictionPlanned"
"""The pod will be evicted for a repair or for planned work. The message says when."""
POD_SPARED = "GpuRepairEvictionCancelled"
"""The pod no longer has to leave."""
_POD_REASONS = {Kind.STUCK_UTILIZATION.value: POD_STUCK, Kind.STALLED_UTILIZATION.value: POD_LAGS}


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queue: asyncio.Queue[tuple[float, Json]] = asyncio.Queue(BACKLOG)
        """Each Event, with the monotonic time at which it was queued."""
        self._dropping = False
        self._told: dict[str, None] = {}
        """Each look at a node finds its slow pods again, and the notices that were refused."""

    def _add(
        self, about: Json, reason: str, message: str, *, warning: bool, occasion: str, workload: str | None = None
    ) -> None:
        """Queues an Event. It is named after its content, so that no replica writes the same one twice."""
        if self._queue.full():
            if not self._dropping:
                log.warning("%d Events wait for the API server, so further ones are dropped", BACKLOG)
            self._dropping = True
            return
        now = timestamp(self._api.now().replace(microsecond=0))
        name = f"{about['name'][:230].rstrip('.-')}.{_digest(about, reason, occasion)}"
        event = {
            "metadata": {"name": name, "annotations": {keys.WORKLOAD: workload} if workload else {}},
            "involvedObject": about,
            "reason": reason,
            "message": plain(message)[:MESSAGE_LENGTH],
            "type": "Warning" if warning else "Normal",
            "source": {"component": keys.APP_NAME},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._queue.put_nowait((time.monotonic(), event))

    def on_repair(self, notice: Notice) -> None:
        record, node = notice.record, notice.record.spec.node_name
        occasion = f"{record.metadata.uid} {len(record.status.steps)} {notice.needs_person} {notice.message}"
        about = {"apiVersion": keys.API_VERSION, "kind": record.KIND, "name": record.name, "uid": record.metadata.uid}
        if record.metadata.uid:  # Or else it could not be created, which is what the notice says.
            self._add(about, notice.reason, notice.message, warning=notice.warning, occasion=occasion)
        if notice.needs_person or notice.reason in _FOR_THE_NODE_TOO:
            # The kubelet gives a Node's name as its UID, and `kubectl describe node` looks for that.
            about = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node}
            message = f"{notice.message} (GpuRemediation {record.name})"
            self._add(about, f"GpuRepair{notice.reason}", message, warning=notice.warning, occasion=occasion)

    def on_job(self, notice: JobNotice, about: Json) -> None:
        """Writes the notice about its incident, and about the object that the job's owner created.

        `about` has that object's apiVersion, kind, name, uid and namespace. It is empty if there is no such object.
        """
        incident = notice.incident
        message = plain(notice.message)
        occasion = f"{incident.metadata.uid} {message}"
        namespace = incident.metadata.namespace
        if about.get("uid"):
            see = f" (GpuJobIncident {incident.name})"
            on_job = message[: MESSAGE_LENGTH - len(see)] + see
            self._add(
                about | {"namespace": namespace}, notice.reason, on_job, warning=notice.warning, occasion=occasion
            )
        if incident.metadata.uid:
            itself = {"apiVersion": keys.API_VERSION, "kind": incident.KIND, "namespace": namespace}
            itself |= {"name": incident.name, "uid": incident.metadata.uid}
            self._add(itself, notice.reason, message, warning=notice.warning, occasion=occasion)

    def on_maintenance(self, maintenance: GpuMaintenance, status: MaintenanceStatus) -> None:
        """Writes an Event when a GpuMaintenance changes its phase."""
        succeeded = find_condition(status.conditions, "Succeeded")
        if succeeded and status.phase is not maintenance.status.phase:
            meta = maintenance.metadata
            about = {"apiVersion": keys.API_VERSION, "kind": maintenance.KIND, "name": meta.name, "uid": meta.uid}
            warning = status.phase in (MaintenancePhase.STOPPED, MaintenancePhase.FAILED)
            self._add(about, status.phase, succeeded.message, warning=warning, occasion=status.progress)

    def on_pod(self, namespace: str, name: str, uid: str, reason: str, message: str, occasion: str = "") -> None:
        self._add(_about_pod(namespace, name, uid), reason, message, warning=True, occasion=occasion)

    def on_eviction(self, pod: PodFacts, why: str) -> None:
        about = _about_pod(pod.namespace, pod.name, pod.uid)
        self._add(about, POD_EVICTED, why, warning=True, occasion="", workload=pod.owner)

    def on_pod_notice(self, notice: PodNotice) -> None:
        pod, stands = notice.pod, not notice.withdrawn
        about, reason = _about_pod(pod.namespace, pod.name, pod.uid), POD_WARNED if stands else POD_SPARED
        occasion = f"{pod.notice} {notice.message}"
        if self._is_new(pod.uid, occasion):
            self._add(about, reason, notice.message, warning=stands, occasion=occasion, workload=pod.owner)

    def _is_new(self, *parts: object) -> bool:
        """Whether an Event about this has yet to be queued, and can be. It then counts as told."""
        told = _digest(*parts)
        if told in self._told or self._queue.full():
            return False
        self._told[told] = None
        if len(self._told) > REMEMBERED:
            del self._told[next(iter(self._told))]
        return True

    def on_slow_pods(self, node: str, status: HealthStatus) -> None:
        for fault in (fault for fault in status.faults if fault.kind in _POD_REASONS):
            for path in (path for gpu in status.gpus if gpu.pci == fault.pci for path in gpu.pods or []):
                if not self._is_new(path, fault.key):
                    continue
                namespace, _, name = path.partition("/")
                self.on_pod(namespace, name, "", _POD_REASONS[fault.kind], _for_owner(node, fault), str(fault.key))

    async def _write(self, event: Json) -> None:
        about = event["involvedObject"]
        namespace = about.get("namespace", "default")
        if not about["uid"]:
            pod = await self._api.get(PODS.within(namespace), about["name"])
            if pod is None:
                return
            about["uid"] = pod["metadata"]["uid"]
        await self._api.create(EVENTS.within(namespace), event)

    async def _try_to_write(self, event: Json) -> None:
        try:
            await self._write(event)
        except ApiError as error:
            if not error.stale:
                log.warning("Event %s was not written: %s", event["reason"], error)

    async def run(self) -> None:
        """Writes the queued Events, oldest first."""
        writing: set[asyncio.Task[None]] = set()
        async with asyncio.TaskGroup() as tasks:
            while True:
                queued_at, event = await self._queue.get()
                self._dropping = self._dropping and not self._queue.empty()
                while len(writing) >= (WRITERS_WHEN_LATE if time.monotonic() - queued_at > LATE_AFTER else 1):
                    _, writing = await asyncio.wait(writing, return_when=asyncio.FIRST_COMPLETED)
                writing.add(tasks.create_task(self._try_to_write(event)))


def _about_pod(namespace: str, name: str, uid: str) -> Json:
    return {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}


def _digest(*parts: object) -> str:
    return hashlib.sha256(" ".join(map(str, parts)).encode()).hexdigest()[:16]


def _for_owner(node: str, fault: Fault) -> str:
    message = f"GPU {fault.pci} on node {node}: {fault.message.rstrip('.')}."
    if fault.kind == Kind.STUCK_UTILIZATION:
        message += f" The pod may be evicted for it; if this is expected, annotate it {keys.STUCK_AFTER}=never."
    return message
