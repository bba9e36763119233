"""The operator's copy of every GpuJobIncident."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.incident import GpuJobIncident, Workload, read_incident
from gpumend.kube.versions import older

log = logging.getLogger(__name__)

MOST_WITHOUT_RESTART = 20
"""How many finished incidents a workload keeps that count for no limit."""


def _workload_key(namespace: str, workload: Workload) -> str:
    return f"{namespace}/{workload}"


class Incidents:
    def __init__(self) -> None:
        self._by_uid: dict[str, GpuJobIncident] = {}
        self._by_workload: defaultdict[str, dict[str, GpuJobIncident]] = defaultdict(dict)

    def all(self) -> Iterable[GpuJobIncident]:
        return self._by_uid.values()

    def of(self, namespace: str, workload: Workload) -> list[GpuJobIncident]:
        """The incidents of every job that has had this kind and name."""
        return list(self._by_workload.get(_workload_key(namespace, workload), {}).values())

    def put(self, uid: str, body: Json | None, *, consistent: bool = False) -> GpuJobIncident | None:
        """Takes in a change, and returns the incident that it was about. An older version is dropped."""
        earlier = self._by_uid.get(uid)
        version = body["metadata"]["resourceVersion"] if body else ""
        if earlier and body and not consistent and older(version, earlier.metadata.resource_version):
            return None
        if earlier:
            key = _workload_key(earlier.metadata.namespace, earlier.spec.workload)
            del self._by_uid[uid], self._by_workload[key][uid]
            if not self._by_workload[key]:
                del self._by_workload[key]
        if body is None:
            return earlier
        try:
            incident = self._by_uid[uid] = read_incident(body)
        except ValueError as error:
            log.warning("cannot read GpuJobIncident %s: %s", body["metadata"]["name"], error)
            return None
        self._by_workload[_workload_key(incident.metadata.namespace, incident.spec.workload)][uid] = incident
        return incident

    def replace(self, namespace: str, bodies: list[Json]) -> None:
        """Takes in a consistent listing of one namespace."""
        listed = {body["metadata"]["uid"]: body for body in bodies}
        gone = [uid for uid, each in self._by_uid.items() if each.metadata.namespace == namespace and uid not in listed]
        for uid, body in {**dict.fromkeys(gone), **listed}.items():
            self.put(uid, body, consistent=True)

    def expired(self, now: datetime) -> list[GpuJobIncident]:
        """The incidents that may be deleted."""
        found: list[GpuJobIncident] = []
        for of_workload in self._by_workload.values():
            finished = [each for each in of_workload.values() if each.status.expires_at]
            minor = sorted((e for e in finished if not e.status.restart), key=lambda e: e.status.finished_at or now)
            surplus = {each.name for each in minor[:-MOST_WITHOUT_RESTART]}
            found += [each for each in finished if each.name in surplus or (each.status.expires_at or now) <= now]
            # One without a status was created by an operator that died, for a job that has since gone on.
            created = (
                (each, each.metadata.creation_timestamp) for each in of_workload.values() if not each.status.job_key
            )
            found += [each for each, at in created if at and (now - at).total_seconds() > 600]
        return found
