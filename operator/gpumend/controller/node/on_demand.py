"""Reads what is not watched for the whole fleet: one node's pods, other controllers' locks, and our Jobs."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from datetime import datetime

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.gpu_requests import ClaimedDevices
from gpumend.api.pods import PodFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.controller.cache.fleet import Fleet
from gpumend.controller.node.external import MEDIK8S_LEASES, Remediators, lease_holder
from gpumend.controller.node.kured import KuredLock
from gpumend.kube.client import Api, ApiError
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.resources import DAEMON_SETS, JOBS, PODS, Collection
from gpumend.plan import queries
from gpumend.plan.node.repair import Repair
from gpumend.plan.node.verify import checks
from gpumend.plan.snapshot import ChildStatus, NodeSnapshot, OnDemandState, Refusal

LOCK_CACHE_SECONDS = 5.0
"""Seconds for which a look at the locks is reused. Before an order or a release they are always read again."""


def job_status(job: Json) -> ChildStatus:
    conditions = (job.get("status") or {}).get("conditions") or []
    end = next((c for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None)
    name, uid = job["metadata"]["name"], job["metadata"]["uid"]
    if end is None:
        return ChildStatus(name, uid)
    message = f"{name}: {end.get('message', '')}"
    ended, timed_out = datetime.fromisoformat(end["lastTransitionTime"]), end.get("reason") == "DeadlineExceeded"
    return ChildStatus(name, uid, end["type"] == "Complete", message, ended, timed_out=timed_out)


class _PodWatch:
    def __init__(self, api: Api, node: str, fields: str, changed: Callable[[str], None]) -> None:
        self.pods: dict[str, PodFacts] | None = None
        self.task = asyncio.create_task(self._follow(api, node, fields, changed))

    async def _follow(self, api: Api, node: str, fields: str, changed: Callable[[str], None]) -> None:
        async with aclosing(api.changes(PODS, fields=fields)) as changes:
            async for batch in changes:
                earlier = self.pods
                kept = {uid: pod for uid, pod in (earlier or {}).items() if uid not in batch}
                self.pods = kept | {uid: PodFacts.of(pod) for uid, pod in batch.items() if pod}
                if self.pods != earlier:
                    changed(node)


class OnDemandReader:
    def __init__(
        self,
        api: Api,
        fleet: Fleet,
        remediators: Remediators,
        changed: Callable[[str], None],
        kured: KuredLock | None = None,
    ) -> None:
        self._api, self._fleet, self._remediators, self._changed = api, fleet, remediators, changed
        self._kured = kured or KuredLock()
        self._watches: dict[str, _PodWatch] = {}
        self._locks: dict[str, tuple[datetime, str | None]] = {}
        self._claimed: dict[str, dict[str, ClaimedDevices]] = {}
        self._owners: dict[str, Owners] = {}
        self.refusals: dict[str, dict[str, Refusal]] = {}
        self.accepted: dict[str, set[str]] = {}
        """By node, the UIDs of the pods whose eviction the API server has accepted."""
        self.job_problems: dict[str, str] = {}
        self.noticed: dict[str, dict[str, str | None]] = {}
        """By node and UID, the eviction notices that were written and have not been read back yet."""

    def watch_pods(self, node: str, wanted: bool) -> None:
        if wanted and node not in self._watches:
            self._watches[node] = _PodWatch(self._api, node, self._fleet.failed_pods.selector(node), self._changed)
        elif not wanted and node in self._watches:
            self._watches.pop(node).task.cancel()

    def watching(self, node: str) -> bool:
        return node in self._watches

    def forget(self, node: str) -> None:
        of_pods = (self._claimed, self._owners, self.refusals, self.accepted, self.noticed)
        for known in (self._locks, self.job_problems, *of_pods):
            known.pop(node, None)

    async def _pods(self, node: str, fresh: bool) -> list[PodFacts]:
        watch = self._watches.get(node)
        if watch and watch.pods is not None and not fresh:
            return list(watch.pods.values())
        # Version 0 comes from the API server's cache. A consistent read may scan every pod in the cluster.
        pages = self._api.pages(
            PODS, fieldSelector=self._fleet.failed_pods.selector(node), resourceVersion="" if fresh else "0"
        )
        return [PodFacts.of(pod) async for page in pages for pod in page["items"]]

    async def _if_allowed(self, where: Collection, name: str) -> Json | None:
        try:
            return await self._api.get(where, name)
        except ApiError as error:
            if error.status == 403:
                return None
            raise

    async def _with_claims(self, node: str, pods: list[PodFacts]) -> list[PodFacts]:
        """The pods, with the GPUs of their DRA claims counted. A running pod's claims do not change."""
        known = self._claimed.get(node, {})
        for pod in pods:
            if pod.claims and pod.uid not in known:
                known[pod.uid] = (await with_claimed_gpus(self._api, pod)).claimed
        if not known:
            return pods
        self._claimed[node] = {pod.uid: known[pod.uid] for pod in pods if pod.uid in known}
        return [pod.with_claimed(known[pod.uid]) if pod.uid in known else pod for pod in pods]

    def _with_notices(self, node: str, pods: list[PodFacts]) -> list[PodFacts]:
        """The pods with the notices that they were last given, which a cache may not show yet."""
        written = self.noticed.pop(node, {})
        behind = {pod.uid: written[pod.uid] for pod in pods if written.get(pod.uid, pod.notice) != pod.notice}
        if behind:
            self.noticed[node] = behind
        return [replace(pod, notice=behind[pod.uid]) if pod.uid in behind else pod for pod in pods]

    async def _lock_holder(self, snapshot: NodeSnapshot, fresh: bool) -> str | None:
        read_at, holder = self._locks.get(snapshot.name, (None, None))
        if fresh or read_at is None or abs((snapshot.now - read_at).total_seconds()) > LOCK_CACHE_SECONDS:
            kured, lease = await asyncio.gather(
                self._if_allowed(DAEMON_SETS.within(self._kured.namespace), self._kured.daemon_set),
                self._if_allowed(MEDIK8S_LEASES, f"node-{snapshot.name}"),
            )
            by_kured = self._kured.is_held(kured, snapshot.name, snapshot.now + snapshot.clock_skew)
            holder = "kured" if by_kured else lease_holder(lease, snapshot.now)
            self._locks[snapshot.name] = (snapshot.now, holder)
        return holder

    async def _job(self, snapshot: NodeSnapshot, record: GpuRemediation | None) -> ChildStatus | None:
        if not (
            record and record.status.phase is Phase.VERIFYING and snapshot.policy and snapshot.policy.spec.checks.job
        ):
            return None
        job = await self._if_allowed(
            JOBS.within(snapshot.namespace), checks.job_name(Repair(snapshot, record, record.status))
        )
        return (
            job_status(job) if job and job["metadata"]["labels"].get(keys.REMEDIATION) == record.metadata.uid else None
        )

    async def read(self, snapshot: NodeSnapshot, *, fresh: bool = False) -> OnDemandState:
        record = queries.active_record(snapshot)
        verifying = record is not None and record.status.phase is Phase.VERIFYING
        may_release = (
            verifying and record is not None and checks.answer(Repair(snapshot, record, record.status)) is not None
        )
        template = snapshot.policy.spec.escalation.external if snapshot.policy else None
        pods, holder, job, external = await asyncio.gather(
            self._pods(snapshot.name, fresh),
            self._lock_holder(snapshot, fresh or may_release),
            self._job(snapshot, record),
            self._remediators.look(snapshot.name, record, template),
        )
        refusals = self.refusals.get(snapshot.name, {})
        for uid in refusals.keys() - {pod.uid for pod in pods}:
            del refusals[uid]
        if record and record.spec.planned:
            owners = self._owners.setdefault(snapshot.name, Owners(self._api))
            pods = [await owners.with_gangs(pod) for pod in pods]
        else:
            self._owners.pop(snapshot.name, None)
        return OnDemandState(
            pods=await self._with_claims(snapshot.name, self._with_notices(snapshot.name, pods)),
            refusals=refusals,
            lock_holder=holder or external.other_owner,
            template_problem=external.template_problem,
            external=external.ours,
            job=job,
            job_problem=self.job_problems.get(snapshot.name),
        )
