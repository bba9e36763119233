"""Finds the job that a pod belongs to, and follows the pods of one job."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta

from gpumend.api.base import Json
from gpumend.api.pods import PodFacts
from gpumend.kube.client import Api
from gpumend.kube.dra import with_claimed_gpus
from gpumend.kube.owners import Owners
from gpumend.kube.resources import PODS
from gpumend.plan.job.grouping import JobRef, job_of, replicas_of
from gpumend.plan.job.snapshot import Member

log = logging.getLogger(__name__)

DELETED_KEPT_FOR = timedelta(minutes=20)
MOST_DELETED = 2048


class JobPods:
    """The pods of one job. A deleted pod is remembered for a while, since it may be the one that the others miss."""

    def __init__(self, api: Api, job: JobRef, changed: Callable[[], None]) -> None:
        self._api, self._job, self._changed = api, job, changed
        self.owners = Owners(api)
        self.members: dict[str, Member] = {}
        self.listed = False
        self._task: asyncio.Task[None] | None = None

    def follow(self) -> None:
        self._task = self._task or asyncio.create_task(self._follow())

    def stop(self) -> None:
        if self._task:
            self._task.cancel()

    async def take(self, uid: str, pod: Json | None) -> None:
        """Takes in one pod of the namespace, whichever job it belongs to; or the news that it is gone."""
        earlier = self.members.get(uid)
        if pod is None:
            if earlier and earlier.deleted_at is None:
                self.members[uid] = replace(earlier, deleted_at=self._api.now())
        elif (job_of(lineage := await self.owners.lineage(pod)) or replicas_of(PodFacts.of(pod))) == self._job:
            member = Member.of(pod, lineage)
            if member.pod.claims:
                known = earlier is not None and (earlier.pod.claims, earlier.node) == (member.pod.claims, member.node)
                counted = earlier.pod if earlier and known else await with_claimed_gpus(self._api, member.pod)
                member = replace(member, pod=member.pod.with_claimed(counted.claimed))
            self.members[uid] = member
        else:
            self.members.pop(uid, None)

    async def take_listing(self, pods: dict[str, Json | None]) -> None:
        """Takes in all the pods that the job's selector matches."""
        for count, (uid, pod) in enumerate({**dict.fromkeys(self.members), **pods}.items()):
            await self.take(uid, pod)
            if count % 100 == 99:
                await asyncio.sleep(0)  # A cordon elsewhere must not wait for a large job.
        self.listed = True

    async def drop_if_gone(self, member: Member) -> None:
        """Asks the API server whether a pod is still there, since the watch may be behind."""
        pod = await self._api.get(PODS.within(self._job.namespace), member.pod.name)
        if pod is None or pod["metadata"]["uid"] != member.pod.uid:
            await self.take(member.pod.uid, None)

    def forget_old(self) -> None:
        since = self._api.now() - DELETED_KEPT_FOR
        deleted = sorted((member.deleted_at, uid) for uid, member in self.members.items() if member.deleted_at)
        for index, (deleted_at, uid) in enumerate(deleted):
            if deleted_at < since or index < len(deleted) - MOST_DELETED:
                del self.members[uid]

    async def _follow(self) -> None:
        collection, selector = PODS.within(self._job.namespace), self._job.selector or ""
        while True:
            try:
                self.listed = False
                async with aclosing(self._api.changes(collection, labels=selector)) as changes:
                    async for batch in changes:
                        if self.listed:
                            for uid in list(batch):
                                await self.take(uid, batch[uid])
                        else:
                            await self.take_listing(batch)
                        batch.clear()
                        self._changed()
            except Exception as error:
                log.warning("the pods of %s/%s: %s", self._job.namespace, self._job.workload, error)
                await asyncio.sleep(2)
