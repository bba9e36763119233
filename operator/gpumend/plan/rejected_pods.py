"""Tells when a node turns every GPU pod away: its kubelet rejects them, though it has the GPUs that they ask for.

The Node looks well meanwhile, so the scheduler keeps sending more.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api.base import Json
from gpumend.api.gpu_requests import extended_limits
from gpumend.api.health import Fault
from gpumend.api.nodes import NodeFacts, is_gpu_resource, optional_time
from gpumend.api.remediation import GpuRemediation, Outcome
from gpumend.api.text import escape_unprintable
from gpumend.api.vocabulary import Code, Component, Kind, Remedy, Severity, Source
from gpumend.plan import other_controllers
from gpumend.plan.steps import STEPS

ENOUGH = 3
WITHIN = timedelta(minutes=10)
FAULT_ID = f"node/{Kind.OTHER}/{Code.REJECTS_PODS}"
_CHANGES_WITHIN = timedelta(seconds=30)
"""A new device plugin registers, and a node's free GPUs may be others, within this time."""
_NONE_FREE = re.compile("devices unavailable|no healthy devices")
_REASON = "UnexpectedAdmissionError"
_NOT_THE_GPUS_FAULT = re.compile(
    r"cpus|memorymanager|preempt"  # The kubelet's other managers.
    r"|maximum request size"  # NVIDIA's plugin, to a pod that asks for several time slices.
    r"|no binding pod",  # HAMi's, to a pod that went past its scheduler.
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Admission:
    """A kubelet's verdict on one GPU pod."""

    pod: str
    created: datetime
    at: datetime
    version: int
    """Orders the verdicts of one second."""
    gpus: Mapping[str, int]
    refusal: str | None = None
    """The kubelet's words, if it rejected the pod for its devices."""
    holds_gpus: bool = False

    @property
    def order(self) -> tuple[datetime, int]:
        return self.at, self.version


def _is_for_gpus(message: str, limits: Mapping[str, int]) -> bool:
    named = [name for name in limits if name in message]
    return not _NOT_THE_GPUS_FAULT.search(message) and (not named or any(map(is_gpu_resource, named)))


def _has_run(status: Json) -> bool:
    containers = (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ()))
    return any(each.get("containerID") or "waiting" not in (each.get("state") or {}) for each in containers)


def admission_of(pod: Json, skew: timedelta) -> Admission | None:
    """None unless it is a GPU pod that its kubelet has started, or has rejected for its GPUs.

    A pod that ran before a restart of the kubelet, and is rejected after it, is neither.
    """
    meta, status, limits = pod["metadata"], pod.get("status") or {}, extended_limits(pod)
    gpus = {name: count for name, count in limits.items() if count and is_gpu_resource(name)}
    phase, message, rejected = status.get("phase"), status.get("message") or "", status.get("reason") == _REASON
    if rejected:
        counts = phase == "Failed" and not _has_run(status) and _is_for_gpus(message, limits)
    else:
        counts = phase in ("Running", "Succeeded") or _has_run(status) or (phase == "Pending" and "startTime" in status)
    if not (gpus and counts):
        return None
    created, started = datetime.fromisoformat(meta["creationTimestamp"]), optional_time(status.get("startTime"))
    return Admission(
        pod=f"{meta['namespace']}/{meta['name']}",
        created=created,
        at=started - skew if started else created,
        version=int(meta["resourceVersion"]) if meta["resourceVersion"].isdecimal() else 0,
        gpus=gpus,
        refusal=escape_unprintable(message[:500]) if rejected else None,
        holds_gpus=phase in ("Pending", "Running"),
    )


def _plugin_changed_at(pod: Json, skew: timedelta) -> datetime | None:
    """When a device plugin's pod last came, went or changed its readiness. None for any other pod."""
    paths = ((volume.get("hostPath") or {}).get("path", "") for volume in pod["spec"].get("volumes") or ())
    if not any(path.rstrip("/").endswith("/device-plugins") for path in paths):
        return None
    meta, conditions = pod["metadata"], (pod.get("status") or {}).get("conditions") or ()
    ready = (optional_time(each.get("lastTransitionTime")) for each in conditions if each["type"] == "Ready")
    stamped = map(optional_time, (meta["creationTimestamp"], meta.get("deletionTimestamp")))
    return max((*filter(None, stamped), *(time - skew for time in ready if time)))


@dataclass(frozen=True)
class NodePods:
    """What a node's pods that have not failed show at one moment."""

    now: datetime
    admitted: Sequence[Admission]
    plugin_changed_at: datetime | None

    @classmethod
    def of(cls, pods: Sequence[Json], now: datetime, skew: timedelta) -> "NodePods":
        changes = filter(None, (_plugin_changed_at(pod, skew) for pod in pods))
        return cls(now, list(filter(None, (admission_of(pod, skew) for pod in pods))), max(changes, default=None))


def is_nodes_doing(rejection: Admission, node: NodeFacts, pods: NodePods, skew: timedelta) -> bool:
    """Whether the node should have taken the pod."""
    # A pod from before a reboot meets a device plugin that has not registered yet.
    is_new = node.ready and (node.ready_since is None or rejection.created > node.ready_since - skew)
    if not is_new or node.hold or other_controllers.driver_work(node):
        return False
    if pods.plugin_changed_at and rejection.at < pods.plugin_changed_at + _CHANGES_WITHIN:
        return False
    # The pods that filled the node then may have gone since.
    if _NONE_FREE.search(rejection.refusal or "") and pods.now > rejection.at + _CHANGES_WITHIN:
        return False
    used = Counter[str]()
    for other in pods.admitted:
        used.update(other.gpus if other.holds_gpus else {})
    return all(used[name] + count <= node.allocatable.get(name, 0) for name, count in rejection.gpus.items())


def in_a_row(rejections: Iterable[Admission], admitted: Iterable[Admission], now: datetime) -> list[Admission]:
    """The latest rejections, as far as they are recent and no pod has been started since. The oldest is first."""
    last_start = max((each.order for each in admitted), default=(now - WITHIN, 0))
    recent = (each for each in rejections if each.order > last_start and each.at > now - WITHIN)
    return sorted(recent, key=lambda each: each.order)[-ENOUGH:]


def as_fault(first_seen: datetime, message: str = "", boot_id: str | None = None) -> Fault:
    return Fault(
        id=FAULT_ID,
        kind=Kind.OTHER,
        component=Component.GPU,
        code=Code.REJECTS_PODS,
        severity=Severity.CRITICAL,
        remedy=Remedy.WAIT_FOR_RECOVERY,
        source=Source.KUBELET,
        boot_id=boot_id,
        first_seen=first_seen,
        message=message,
    )


def _is_mended(fault: Fault, record: GpuRemediation, boot_id: str) -> bool:
    """Whether something has given the node a new device plugin, or a person has answered for it."""
    status = record.status
    steps = (step for step in status.steps if step.outcome not in (Outcome.NOT_RUN, Outcome.SKIPPED))
    repaired = any(STEPS[step.rung].repairs_hardware and step.started_at >= fault.first_seen for step in steps)
    restarted = status.device_plugin is not None and status.device_plugin.ready_at is not None
    return repaired or restarted or record.spec.release is not None or (fault.boot_id or boot_id) != boot_id


def listed(
    rejections: Sequence[Admission] | None,
    records: Sequence[GpuRemediation],
    *,
    began: datetime | None,
    now: datetime,
    boot_id: str,
) -> Fault | None:
    """The fault, if the node has it. `began` is the start of a recorded episode that has not ended.

    A cordoned node gets no pod to reject, so there the fault lasts until something is done about it.
    """
    recorded = [(fault, record) for record in records for fault in record.status.faults if fault.id == FAULT_ID]
    for fault, record in recorded:
        if record.status.cordoned_at and not record.status.phase.closed:
            return None if _is_mended(fault, record, boot_id) else fault
    if rejections is None:
        return next((fault for fault, _ in recorded if fault.first_seen == began), None)
    answered = (record.status.finished_at for record in records if record.status.answered)
    since = max((now - WITHIN, *filter(None, answered)))
    if len(rejections) < ENOUGH or rejections[0].at <= since:
        return None
    message = f"the kubelet has rejected {ENOUGH} GPU pods in a row; of {rejections[-1].pod}: {rejections[-1].refusal}"
    return as_fault(began or now, message, boot_id or None)
