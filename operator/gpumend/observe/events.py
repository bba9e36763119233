"""Kubernetes Events. They are written in the background, and dropped rather than let delay a repair."""

import asyncio
import hashlib
import logging

from gpumend.api import keys
from gpumend.api.base import Json, find_condition, timestamp
from gpumend.api.health import Fault, HealthStatus
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase, MaintenanceStatus
from gpumend.api.vocabulary import Kind, Phase
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import EVENTS, PODS
from gpumend.observe.text import plain
from gpumend.plan.job.events import JobNotice
from gpumend.plan.node.output.events import CORDONED, Notice

log = logging.getLogger(__name__)

BACKLOG = 5000
REMEMBERED = 20000
MESSAGE_LENGTH = 1000
_FOR_THE_NODE_TOO = {CORDONED, Phase.SUCCEEDED, Phase.QUARANTINED, Phase.CANCELLED, Phase.OBSERVED}
_POD_REASONS = {Kind.STUCK_UTILIZATION.value: "GpuStuck", Kind.STALLED_UTILIZATION.value: "GpuLagging"}


class Events:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._queue: asyncio.Queue[Json] = asyncio.Queue(BACKLOG)
        self._sent: dict[str, None] = {}

    def _add(self, about: Json, reason: str, message: str, *, warning: bool, occasion: str) -> None:
        """Queues an Event. It is named after its content, so that no replica writes the same one twice."""
        digest = hashlib.sha256(f"{about} {reason} {occasion}".encode()).hexdigest()[:16]
        if digest in self._sent or self._queue.full():
            return
        self._sent[digest] = None
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        now = timestamp(self._api.now().replace(microsecond=0))
        self._queue.put_nowait(
            {
                "metadata": {"name": f"{about['name'][:230].rstrip('.-')}.{digest}"},
                "involvedObject": about,
                "reason": reason,
                "message": message[:MESSAGE_LENGTH],
                "type": "Warning" if warning else "Normal",
                "source": {"component": keys.APP_NAME},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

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
        about = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": uid}
        self._add(about, reason, message, warning=True, occasion=occasion)

    def on_slow_pods(self, node: str, status: HealthStatus) -> None:
        for fault in (fault for fault in status.faults if fault.kind in _POD_REASONS):
            for path in (path for gpu in status.gpus if gpu.pci == fault.pci for path in gpu.pods or []):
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

    async def run(self) -> None:
        while True:
            event = await self._queue.get()
            try:
                await self._write(event)
            except ApiError as error:
                if not error.stale:
                    log.warning("Event %s was not written: %s", event["reason"], error)


def _for_owner(node: str, fault: Fault) -> str:
    message = f"GPU {fault.pci} on node {node}: {fault.message.rstrip('.')}."
    if fault.kind == Kind.STUCK_UTILIZATION:
        message += f" The pod may be evicted for it; if this is expected, annotate it {keys.STUCK_AFTER}=never."
    return message
