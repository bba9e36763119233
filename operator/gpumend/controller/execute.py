"""Turns each action into its API call, and puts the answer straight into the Fleet."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import assert_never

from gpumend.api import keys
from gpumend.api.base import Condition, Json, merge_diff, timestamp
from gpumend.api.remediation import GpuRemediation
from gpumend.controller.details import DetailReader
from gpumend.controller.external import Remediators
from gpumend.controller.fleet import Fleet
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import HEALTHS, JOBS, NODES, PODS, REMEDIATIONS
from gpumend.observe.events import Events
from gpumend.plan import actions, story
from gpumend.plan.facts import CORDON_TAINT, NodeFacts, PodFacts, Refusal, View
from gpumend.plan.story import Notice

log = logging.getLogger(__name__)

JOB_KEPT_SECONDS = 86400


def condition_patch(node: NodeFacts, condition: Condition | None, now: datetime) -> Json:
    """A strategic merge, so the kubelet's conditions are left alone."""
    if condition is None:
        return {"status": {"conditions": [{"type": keys.NODE_CONDITION, "$patch": "delete"}]}}
    moment = timestamp(now.replace(microsecond=0))
    entry = {**condition.wire(), "lastHeartbeatTime": moment}
    if node.condition is None or node.condition[0] != condition.status:
        entry["lastTransitionTime"] = moment
    return {"status": {"conditions": [entry]}}


def check_job(action: actions.StartJob) -> Json:
    record = action.record
    template = action.spec.get("template") or {}
    pod = {"restartPolicy": "Never", **(template.get("spec") or {}), "nodeName": record.spec.node_name}
    pod["tolerations"] = [
        *pod.get("tolerations", []),
        *({"key": key, "operator": "Exists"} for key in (keys.TAINT, CORDON_TAINT)),
    ]
    owner = {"apiVersion": keys.API_VERSION, "kind": record.KIND, "name": record.name, "uid": record.metadata.uid}
    return {
        "metadata": {
            "name": action.name,
            "labels": {keys.REMEDIATION: record.metadata.uid},
            "ownerReferences": [owner],
        },
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": JOB_KEPT_SECONDS,
            **action.spec,
            "template": {**template, "spec": pod},
        },
    }


def refusal_message(error: ApiError) -> str:
    """The cause names the disruption budget; the message itself does not."""
    causes = [cause["message"] for cause in error.details.get("causes") or [] if cause.get("message")]
    return (" ".join(causes) or str(error))[:500]


class Executor:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        details: DetailReader,
        remediators: Remediators,
        events: Events,
        tell: Callable[[Notice], None],
    ) -> None:
        self._api, self._fleet, self._details = api, fleet, details
        self._remediators, self._events, self._tell = remediators, events, tell

    async def run(self, view: View, action: actions.Action) -> None:
        api, fleet, name = self._api, self._fleet, view.name
        match action:
            case actions.PatchNode(patch) if view.node:
                fleet.put(NODES, name, await api.patch(NODES, name, patch, if_version=view.node.version))
            case actions.SetCondition(condition) if view.node:
                patch = condition_patch(view.node, condition, view.now)
                fleet.put(NODES, name, await api.patch(NODES, name, patch, subresource="status", kind="strategic"))
            case actions.WriteSpec(spec) if view.health:
                patch, version = (
                    {"spec": merge_diff(view.health.spec.wire(), spec.wire())},
                    view.health.metadata.resource_version,
                )
                fleet.put(HEALTHS, name, await api.patch(HEALTHS, name, patch, if_version=version))
            case actions.PatchNode() | actions.SetCondition() | actions.WriteSpec():
                raise RuntimeError(f"{action} has no object to act on")
            case actions.CreateRecord(record_name):
                body: Json = {
                    "apiVersion": keys.API_VERSION,
                    "kind": GpuRemediation.KIND,
                    "metadata": {"name": record_name},
                }
                body["spec"] = {"nodeName": name, "trigger": "Fault"}
                fleet.put(REMEDIATIONS, record_name, await api.create(REMEDIATIONS, body))
            case actions.WriteStatus():
                await self._write_status(action)
            case actions.DeleteRecord(record):
                await api.delete(REMEDIATIONS, record.name, uid=record.metadata.uid)
                fleet.put(REMEDIATIONS, record.name, None)
            case actions.Evict():
                await asyncio.gather(*(self._evict(name, pod, action) for pod in action.pods))
            case actions.DeleteNode(uid):
                await api.delete(NODES, name, uid=uid)
                fleet.put(NODES, name, await api.get(NODES, name))
            case actions.StartExternal():
                await self._remediators.start(action)
            case actions.StopExternal():
                await self._remediators.stop(action)
            case actions.StartJob():
                await self._start_job(view, action)
            case actions.DeleteJob(job):
                await api.delete(JOBS.within(view.namespace), job.name, uid=job.uid, propagationPolicy="Background")
            case _:
                assert_never(action)

    async def _write_status(self, action: actions.WriteStatus) -> None:
        record = action.record
        # A new record has no phase stored, though the model shows it as Pending.
        patch = {"status": {**merge_diff(record.status.wire(), action.status.wire()), "phase": action.status.phase}}
        body = await self._api.patch(
            REMEDIATIONS, record.name, patch, subresource="status", if_version=record.metadata.resource_version
        )
        self._fleet.put(REMEDIATIONS, record.name, body)
        for notice in story.notices(record.status, record.but(status=action.status)):
            self._tell(notice)

    async def _evict(self, node: str, pod: PodFacts, action: actions.Evict) -> None:
        where, refusals = PODS.within(pod.namespace), self._details.refusals.setdefault(node, {})
        try:
            if action.past_budget:
                await self._api.delete(where, pod.name, uid=pod.uid)
            else:
                eviction: Json = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
                eviction["deleteOptions"] = {"preconditions": {"uid": pod.uid}}
                await self._api.request("POST", where.path(pod.name, "eviction"), eviction)
        except ApiError as error:
            if error.status == 0:
                raise
            if not error.stale:
                refusals[pod.uid] = Refusal(refusal_message(error), datetime.now(UTC))
            return
        refusals.pop(pod.uid, None)
        why = action.why + (", past its disruption budget" if action.past_budget else "")
        self._events.on_pod(pod.namespace, pod.name, pod.uid, "GpuRepairEviction", why)

    async def _start_job(self, view: View, action: actions.StartJob) -> None:
        try:
            await self._api.create(JOBS.within(view.namespace), check_job(action))
            self._details.job_problems.pop(view.name, None)
        except ApiError as error:
            if error.status in (400, 403, 422):
                self._details.job_problems[view.name] = str(error)[:500]
            elif error.status != 409:
                raise
