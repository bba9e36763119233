"""Turns each action into its API call, and puts the answer straight into the Fleet."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from typing import assert_never

from gpumend.api import keys
from gpumend.api.base import Condition, Json, merge_diff, stamped, timestamp
from gpumend.api.health import HealthStatus
from gpumend.api.nodes import NodeFacts
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.node.external import Remediators
from gpumend.controller.node.on_demand import OnDemandReader
from gpumend.controller.node.pod_notices import write_notice
from gpumend.kube.client import Api, ApiError
from gpumend.kube.eviction import evict, refusal_message, refused_by_budget
from gpumend.kube.jobs import job_on
from gpumend.kube.resources import HEALTHS, JOBS, NODES, PODS, REMEDIATIONS
from gpumend.observe.events import Events
from gpumend.plan import actions
from gpumend.plan.node.output import events
from gpumend.plan.node.output.events import Notice
from gpumend.plan.snapshot import NodeSnapshot, Refusal

log = logging.getLogger(__name__)


def condition_patch(node: NodeFacts, condition: Condition | None, now: datetime) -> Json:
    """The strategic merge patch that sets or removes GpuHealthy, and leaves the kubelet's conditions alone."""
    if condition is None:
        return {"status": {"conditions": [{"type": keys.NODE_CONDITION, "$patch": "delete"}]}}
    moment = timestamp(now.replace(microsecond=0))
    entry = {**condition.wire(), "lastHeartbeatTime": moment}
    if node.condition is None or node.condition[0] != condition.status:
        entry["lastTransitionTime"] = moment
    return {"status": {"conditions": [entry]}}


def health_condition_patch(status: HealthStatus, healthy: Condition, now: datetime) -> Json:
    """The patch that sets a GpuHealth's Healthy condition and keeps any other."""
    others = [condition for condition in status.conditions if condition.type != healthy.type]
    return {"status": {"conditions": [each.wire() for each in (*stamped(status.conditions, [healthy], now), *others)]}}


def new_record(node: str, action: actions.CreateRecord) -> Json:
    """The GpuRemediation that the operator creates for a fault or for planned work."""
    spec: Json = {"nodeName": node, "trigger": "Planned" if action.planned else "Fault"}
    if action.planned:
        spec["planned"] = action.planned.wire()
    return {
        "apiVersion": keys.API_VERSION,
        "kind": GpuRemediation.KIND,
        "metadata": {"name": action.name},
        "spec": spec,
    }


class Executor:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        details: OnDemandReader,
        remediators: Remediators,
        events: Events,
        tell: Callable[[Notice], None],
    ) -> None:
        self._api, self._fleet, self._details = api, fleet, details
        self._remediators, self._events, self._tell = remediators, events, tell

    async def run(self, snapshot: NodeSnapshot, action: actions.Action) -> None:
        api, fleet, name = self._api, self._fleet, snapshot.name
        match action:
            case actions.PatchNode(patch) if snapshot.node:
                fleet.put(NODES, name, await api.patch(NODES, name, patch, if_version=snapshot.node.version))
            case actions.SetCondition(condition) if snapshot.node:
                patch = condition_patch(snapshot.node, condition, snapshot.now)
                fleet.put(NODES, name, await api.patch(NODES, name, patch, subresource="status", kind="strategic"))
            case actions.WriteSpec(spec) if snapshot.health:
                patch = {"spec": merge_diff(snapshot.health.spec.wire(), spec.wire())}
                version = snapshot.health.metadata.resource_version
                fleet.put(HEALTHS, name, await api.patch(HEALTHS, name, patch, if_version=version))
            case actions.SetHealthCondition(healthy) if snapshot.health:
                patch = health_condition_patch(snapshot.health.status, healthy, snapshot.now)
                version = snapshot.health.metadata.resource_version
                fleet.put(
                    HEALTHS, name, await api.patch(HEALTHS, name, patch, subresource="status", if_version=version)
                )
            case actions.PatchNode() | actions.SetCondition() | actions.SetHealthCondition() | actions.WriteSpec():
                raise RuntimeError(f"{action} has no object to act on")
            case actions.CreateRecord():
                fleet.put(REMEDIATIONS, action.name, await api.create(REMEDIATIONS, new_record(name, action)))
            case actions.WriteStatus():
                await self._write_status(action)
            case actions.DeleteRecord(record):
                await api.delete(REMEDIATIONS, record.name, uid=record.metadata.uid)
                fleet.put(REMEDIATIONS, record.name, None)
            case actions.Evict():
                await asyncio.gather(*(self._evict(name, pod, action) for pod in action.pods))
            case actions.NotifyPods(notices):
                results = await asyncio.gather(*(self._notify(name, each) for each in notices), return_exceptions=True)
                if error := next(filter(None, results), None):
                    raise error
            case actions.DeleteNode(uid):
                await api.delete(NODES, name, uid=uid)
                fleet.put(NODES, name, await api.get(NODES, name))
            case actions.TaintDevice(device):
                await fleet.dra.taint(api, name, device)
            case actions.DeleteTaintRule(rule):
                await fleet.dra.delete(api, rule)
            case actions.StartExternal():
                await self._remediators.start(action)
            case actions.StopExternal():
                await self._remediators.stop(action)
            case actions.StartJob():
                await self._start_job(snapshot, action)
            case actions.DeleteJob(job):
                await api.delete(JOBS.within(snapshot.namespace), job.name, uid=job.uid, propagationPolicy="Background")
            case _:
                assert_never(action)

    async def _write_status(self, action: actions.WriteStatus) -> None:
        record = action.record
        patch = {"status": record.status.patch_to(action.status)}
        body = await self._api.patch(
            REMEDIATIONS, record.name, patch, subresource="status", if_version=record.metadata.resource_version
        )
        self._fleet.put(REMEDIATIONS, record.name, body)
        for notice in events.notices(record.status, record.replace(status=action.status)):
            self._tell(notice)

    async def _is_alive(self, pod: PodFacts) -> bool:
        body = await self._api.get(PODS.within(pod.namespace), pod.name)
        return body is not None and body["metadata"]["uid"] == pod.uid and "deletionTimestamp" not in body["metadata"]

    async def _evict(self, node: str, pod: PodFacts, action: actions.Evict) -> None:
        """Asks one pod to leave. A refusal is kept for the planner, and does not end the pass."""
        refusals = self._details.refusals.setdefault(node, {})
        accepted = self._details.accepted.setdefault(node, set())
        try:
            if pod.uid in accepted and not await self._is_alive(pod):
                return  # The watch is behind.
            await evict(self._api, pod, past_budget=action.past_budget)
        except ApiError as error:
            # A webhook can deny with any status, also with those that usually mean that the pod is gone.
            if not error.stale or await self._is_alive(pod):
                refusals[pod.uid] = Refusal(refusal_message(error), self._api.now(), refused_by_budget(error))
            return
        if pod.uid in accepted:
            refusals[pod.uid] = Refusal("the eviction is accepted, and the pod stays", self._api.now(), by_budget=False)
            return
        refusals.pop(pod.uid, None)
        accepted.add(pod.uid)
        why = action.why + (", past its disruption budget" if action.past_budget else "")
        self._events.on_eviction(pod, why)

    async def _notify(self, node: str, notice: actions.PodNotice) -> None:
        """The Event comes first, so that the owner is told even if the write to the pod is refused."""
        self._events.on_pod_notice(notice)
        await write_notice(self._api, notice)
        self._details.noticed.setdefault(node, {})[notice.pod.uid] = None if notice.withdrawn else notice.message

    async def _start_job(self, snapshot: NodeSnapshot, action: actions.StartJob) -> None:
        try:
            job = job_on(snapshot.name, action.name, action.spec, action.record, keys.REMEDIATION)
            await self._api.create(JOBS.within(snapshot.namespace), job)
            self._details.job_problems.pop(snapshot.name, None)
        except ApiError as error:
            if error.status in (400, 422):
                self._details.job_problems[snapshot.name] = str(error)[:500]
            elif error.status != 409 or not await self._api.get(JOBS.within(snapshot.namespace), action.name):
                raise
