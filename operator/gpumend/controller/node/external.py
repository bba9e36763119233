"""The External rung: an object stamped from a template, by the contract of medik8s's node health check."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import Json, timestamp
from gpumend.api.policy import Template
from gpumend.api.remediation import GpuRemediation
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import held_until, micro_time
from gpumend.kube.resources import LEASES, Collection
from gpumend.plan.actions import StartExternal, StopExternal
from gpumend.plan.snapshot import ChildStatus

MEDIK8S_LEASES = LEASES.within("medik8s-leases")
TIMED_OUT = "remediation.medik8s.io/nhc-timed-out"


def lease_holder(lease: Json | None, now: datetime) -> str | None:
    """Who holds a node's medik8s Lease, unless it is gpumend or the Lease has expired."""
    holder = ((lease or {}).get("spec") or {}).get("holderIdentity")
    return f"medik8s ({holder})" if lease and holder not in (None, keys.APP_NAME) and held_until(lease) > now else None


@dataclass(frozen=True)
class ExternalLookup:
    ours: ChildStatus | None = None
    other_owner: str | None = None
    template_problem: str | None = None


def _child_status(body: Json) -> ChildStatus:
    meta, conditions = body["metadata"], (body.get("status") or {}).get("conditions") or []
    verdict: Json = next((condition for condition in conditions if condition.get("type") == "Succeeded"), {})
    return ChildStatus(
        meta["name"],
        meta["uid"],
        succeeded={"True": True, "False": False}.get(verdict.get("status", "")),
        message=verdict.get("message") or verdict.get("reason", ""),
        deleting="deletionTimestamp" in meta,
        timed_out=TIMED_OUT in (meta.get("annotations") or {}),
    )


class Remediators:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._plurals: dict[tuple[str, str], str] = {}

    async def _collection(self, api_version: str, kind: str, namespace: str) -> Collection:
        if (api_version, kind) not in self._plurals:
            served = (await self._api.request("GET", f"/apis/{api_version}"))["resources"]
            self._plurals |= {(api_version, each["kind"]): each["name"] for each in served if "/" not in each["name"]}
        if (api_version, kind) not in self._plurals:
            raise ApiError(404, f"the cluster has no kind {kind} in {api_version}")
        return Collection(api_version, self._plurals[api_version, kind], namespace)

    async def _template_spec(self, template: Template) -> Json:
        where = await self._collection(template.api_version, template.kind, template.namespace)
        body = await self._api.request("GET", where.path(template.name))
        spec: Json = ((body.get("spec") or {}).get("template") or {}).get("spec") or {}
        return spec

    async def look(self, node: str, record: GpuRemediation | None, template: Template | None) -> ExternalLookup:
        made = record.status.external if record else None
        try:
            if made:
                where = await self._collection(made.api_version, made.kind, made.namespace)
            elif template:
                await self._template_spec(template)
                where = await self._collection(
                    template.api_version, template.kind.removesuffix("Template"), template.namespace
                )
            else:
                return ExternalLookup()
            body = await self._api.get(where, node)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return ExternalLookup(template_problem=f"the template cannot be used: {error}")
        if body is None:
            return ExternalLookup()
        if record and (body["metadata"].get("labels") or {}).get(keys.REMEDIATION) == record.metadata.uid:
            return ExternalLookup(ours=_child_status(body))
        return ExternalLookup(other_owner=f"another owner's {body['kind']}")

    async def _take_lease(self, node: str, until: datetime) -> None:
        now, name = self._api.now(), f"node-{node}"
        seconds = min(round((until - now + timedelta(minutes=1)).total_seconds()), 2**31 - 1)
        spec = {"holderIdentity": keys.APP_NAME, "leaseDurationSeconds": seconds, "renewTime": micro_time(now)}
        spec["acquireTime"] = spec["renewTime"]
        lease = await self._api.get(MEDIK8S_LEASES, name)
        if holder := lease_holder(lease, now):
            raise ApiError(409, f"{holder} holds the node's Lease")
        try:
            if lease:
                await self._api.replace(MEDIK8S_LEASES, {**lease, "spec": spec})
            else:
                await self._api.create(MEDIK8S_LEASES, {"metadata": {"name": name}, "spec": spec})
        except ApiError as error:
            if error.status != 404:  # Without that namespace there is nobody to lock out.
                raise

    async def start(self, action: StartExternal) -> None:
        template, record, node = action.template, action.record, action.record.spec.node_name
        spec, kind = await self._template_spec(template), template.kind.removesuffix("Template")
        await self._take_lease(node, action.until)
        owner = {"apiVersion": keys.API_VERSION, "kind": record.KIND, "name": record.name, "uid": record.metadata.uid}
        meta = {
            "name": node,
            "labels": {keys.REMEDIATION: record.metadata.uid, "app.kubernetes.io/part-of": keys.APP_NAME},
            "annotations": {
                "remediation.medik8s.io/node-name": node,
                "remediation.medik8s.io/template-name": template.name,
            },
            "ownerReferences": [{**owner, "controller": False}],
        }
        body = {"apiVersion": template.api_version, "kind": kind, "metadata": meta, "spec": spec}
        await self._api.create(await self._collection(template.api_version, kind, template.namespace), body)

    async def stop(self, action: StopExternal) -> None:
        made, child = action.external, action.child
        if child is None:
            name = f"node-{action.record.spec.node_name}"
            lease = await self._api.get(MEDIK8S_LEASES, name)
            if lease and lease["spec"].get("holderIdentity") == keys.APP_NAME:
                await self._api.delete(MEDIK8S_LEASES, name, uid=lease["metadata"]["uid"])
            return
        where = await self._collection(made.api_version, made.kind, made.namespace)
        if not (child.succeeded or child.timed_out):
            await self._api.patch(
                where, child.name, {"metadata": {"annotations": {TIMED_OUT: timestamp(self._api.now())}}}
            )
        if action.delete:
            await self._api.delete(where, child.name, uid=child.uid)
