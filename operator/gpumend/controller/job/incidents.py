"""The operator's copy of every GpuJobIncident."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident, Workload, read_incident
from gpumend.kube.client import Api
from gpumend.kube.resources import INCIDENTS
from gpumend.kube.store import Store

log = logging.getLogger(__name__)

HISTORY_LIMIT = 20
"""How many finished incidents a workload keeps that count for no limit."""


def _workload_key(namespace: str, workload: Workload) -> str:
    return f"{namespace}/{workload.kind}/{workload.name}"


class Incidents:
    def __init__(self, changed: Callable[[GpuJobIncident], None], restored: Callable[[], None]) -> None:
        """`changed` gets each incident that has changed or gone. `restored` hears when a version goes back."""
        self._changed = changed
        self.store = Store("uid", self._index, restored)
        self._by_uid: dict[str, GpuJobIncident] = {}
        self._by_workload: defaultdict[str, dict[str, GpuJobIncident]] = defaultdict(dict)

    def all(self) -> Iterable[GpuJobIncident]:
        return self._by_uid.values()

    def of(self, namespace: str, workload: Workload) -> list[GpuJobIncident]:
        """The incidents of every job that has had this kind and name, in whichever of its groups."""
        return list(self._by_workload.get(_workload_key(namespace, workload), {}).values())

    def put(self, uid: str, body: Json | None) -> GpuJobIncident | None:
        """Takes the answer to a write, or None after a deletion. Returns the incident that is held now."""
        self.store.put(uid, body)
        return self._by_uid.get(uid)

    async def relist(self, api: Api, namespace: str) -> None:
        """Reads one namespace's incidents again."""
        held = [uid for uid, each in self._by_uid.items() if each.metadata.namespace == namespace]
        await self.store.relist(held, api.pages(INCIDENTS.within(namespace)))

    def _index(self, uid: str, body: Json | None) -> None:
        if earlier := self._by_uid.pop(uid, None):
            key = _workload_key(earlier.metadata.namespace, earlier.spec.workload)
            del self._by_workload[key][uid]
            if not self._by_workload[key]:
                del self._by_workload[key]
            self._changed(earlier)
        if body is None:
            return
        try:
            incident = self._by_uid[uid] = read_incident(body)
        except ValueError as error:
            log.warning("cannot read GpuJobIncident %s: %s", body["metadata"]["name"], error)
            return
        self._by_workload[_workload_key(incident.metadata.namespace, incident.spec.workload)][uid] = incident
        self._changed(incident)

    def expired(self, now: datetime) -> list[GpuJobIncident]:
        """The incidents that may be deleted."""
        found: list[GpuJobIncident] = []
        by_job = defaultdict(list)
        for incident in self.all():
            by_job[incident.path].append(incident)
        for of_job in by_job.values():
            finished = [each for each in of_job if each.status.expires_at]
            minor = sorted((e for e in finished if not e.status.restart), key=lambda e: e.status.finished_at or now)
            surplus = {each.name for each in minor[:-HISTORY_LIMIT]}
            found += [each for each in finished if each.name in surplus or (each.status.expires_at or now) <= now]
            # One without a status was created by an operator that died, for a job that has since gone on.
            created = ((each, each.metadata.creation_timestamp) for each in of_job if not each.status.job_key)
            found += [each for each, at in created if at and (now - at).total_seconds() > 600]
        return found
