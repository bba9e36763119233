"""Reads the objects above pods: their owners, and their PodGroups."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from gpumend.api.base import Json
from gpumend.api.incident import Workload
from gpumend.api.pod_groups import ObjectRef, PodGroup, is_gang
from gpumend.api.pods import PodFacts, controller_of
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection
from gpumend.plan.job.grouping import JobRef, Lineage, depends_on_groups, job_of, parent_to_read, replicas_of
from gpumend.plan.job.retries import Controllers, controller_to_read, deciding_owner, trimmed

log = logging.getLogger(__name__)


class Owners:
    """Reads each object once, so a pod's job stays the same for as long as this lives."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: dict[tuple[str, ObjectRef, str | None], Json | None] = {}
        """By namespace, reference, and the UID of the owner for whose sake it was read."""
        self._forbidden: set[tuple[str, str]] = set()

    async def _get(self, namespace: str, ref: ObjectRef) -> Json | None:
        for api_version in ref.api_versions:
            try:
                if body := await self._api.get(Collection(api_version, ref.plural, namespace), ref.name):
                    return trimmed(body)
            except ApiError as error:
                if error.status != 403:
                    raise
                if (namespace, ref.plural) not in self._forbidden:
                    log.warning("%s", error)
                self._forbidden.add((namespace, ref.plural))
                break
        return None

    async def _get_cached(self, namespace: str, ref: ObjectRef, owner: Workload | None = None) -> Json | None:
        key = namespace, ref, owner.uid if owner else None
        if key not in self._cache:
            body = await self._get(namespace, ref)
            # A later object of the same name is not the pod's owner.
            later = body and owner and ref.name == owner.name and body["metadata"]["uid"] != owner.uid
            self._cache[key] = None if later else body
        return self._cache[key]

    async def _groups(self, pod: Lineage) -> tuple[PodGroup, ...]:
        if not depends_on_groups(pod):
            return pod.groups
        sources = [
            await self._get_cached(pod.namespace, group.source) if group.source else None for group in pod.groups
        ]
        return tuple(
            replace(group, gang=is_gang(group, source)) if source else group
            for group, source in zip(pod.groups, sources, strict=True)
        )

    async def lineage(self, pod: Json) -> Lineage:
        """The pod's lineage, with its parent and with all that its job depends on."""
        lineage = Lineage.of(pod)
        if (ref := parent_to_read(lineage)) and (body := await self._get_cached(lineage.namespace, ref, lineage.owner)):
            lineage = replace(lineage, parent=controller_of(body))
        return replace(lineage, groups=await self._groups(lineage))

    async def job_of(self, pod: Json) -> JobRef | None:
        return job_of(await self.lineage(pod))

    async def replicas_of(self, pod: PodFacts) -> JobRef:
        """The replicas that a pod in no job is one of, named after their Deployment if they have one."""
        owner = pod.controller
        if owner is None or owner.kind != "ReplicaSet":
            return replicas_of(pod)
        body = await self._get_cached(pod.namespace, ObjectRef((owner.api_version,), "replicasets", owner.name), owner)
        return replicas_of(pod, controller_of(body) if body else None)

    async def with_gangs(self, pod: PodFacts) -> PodFacts:
        """The pod with its groups' sizes read, if it has no GPU and only they can tell whether it is in a job."""
        if pod.gpus or not pod.groups:
            return pod
        return replace(pod, groups=await self._groups(Lineage.of_facts(pod)))

    async def controllers(
        self, namespace: str, owners: Iterable[Workload | None], known: Controllers | None = None
    ) -> Controllers:
        """These owners of pods and the objects above them, as far as retries go. Those in `known` are not read.

        It never raises for a call that fails, since a warning must not hold up a restart.
        """
        found: dict[str | None, Json | None] = {}

        async def add(owner: Workload) -> None:
            if owner.uid in found or (ref := controller_to_read(owner)) is None:
                return
            try:
                body = (known or {}).get(owner.uid) or await self._get_cached(namespace, ref, owner)
            except ApiError as error:
                log.warning("%s", error)
                found[owner.uid] = None
                return
            if body or (namespace, ref.plural) in self._forbidden:
                found[owner.uid] = body

        for owner in {owner.uid: owner for owner in owners if owner}.values():
            await add(owner)
            await add(deciding_owner(owner, found))
        return found
