"""An index of all GpuRemediations, with what the fleet-wide limits need from them."""

import sys
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.remediation import GpuRemediation, Outcome, RemediationStatus, read_remediation
from gpumend.api.vocabulary import Phase
from gpumend.plan import precedence, remediations
from gpumend.plan.budget import failed_in_a_row
from gpumend.plan.lemons import HardwareHistory, MachineRecord, Slots
from gpumend.plan.node.drain import workloads
from gpumend.plan.steps import STEPS, Start

_BULKY = ("baseline", "conditions", "waiting", "drain", "checks", "scope")


def _without_bulk(body: Json) -> GpuRemediation:
    """The record without the parts that no limit needs. They would take most of the time to parse."""
    status = {key: value for key, value in (body.get("status") or {}).items() if key not in _BULKY}
    return read_remediation({"metadata": {"name": body["metadata"]["name"]}, "spec": body["spec"], "status": status})


def _slots(holder: Json | None) -> Slots:
    """Of a stored baseline or GpuHealth status. The same few strings recur in each record of a machine."""
    gpus = (holder or {}).get("gpus") or []
    return {sys.intern(gpu["pci"]): sys.intern(gpu["uuid"]) if gpu.get("uuid") else None for gpu in gpus}


class History:
    def __init__(self) -> None:
        self.restarts: defaultdict[str, dict[str, tuple[datetime, datetime]]] = defaultdict(dict)
        """For each workload, and each repair that restarted it: when the fault began, and the restart."""
        self.admitted: dict[str, tuple[str, datetime]] = {}
        """Each repair's policy, and when it first got a slot."""
        self.only_restarts: set[str] = set()
        """The admitted repairs that did no more than restart a workload."""
        self._workloads: dict[str, set[str]] = {}
        self._failures: dict[str, tuple[str, datetime, str]] = {}
        self._successes: dict[str, tuple[str, datetime]] = {}
        self._unfinished: dict[str, set[str]] = {}
        """The GPUs of each repair that ended only because its Node went."""
        self._continues: dict[str, str] = {}
        self.hardware = HardwareHistory()
        self.slots: dict[str, Slots] = {}
        """The cards that each node has now, by which its machine is found in `hardware`."""

    def put_slots(self, node: str, health: Json | None) -> None:
        if health:
            self.slots[node] = _slots(health.get("status"))
        else:
            self.slots.pop(node, None)

    def put(self, name: str, body: Json | None) -> None:
        """Indexes a record, or forgets it if `body` is None."""
        self._forget(name)
        if body is None:
            return
        record = _without_bulk(body)
        status, policy = record.status, record.status.policy or ""
        self.hardware.put(name, MachineRecord.of(record, _slots((body.get("status") or {}).get("baseline"))))
        if status.admitted_at:
            self.admitted[name] = (policy, status.admitted_at)
        if status.admitted_at and remediations.only_restarts(status):
            self.only_restarts.add(name)
        if status.continues:
            self._continues[name] = status.continues
        if precedence.left_unfinished(status):
            self._unfinished[name] = remediations.uuids(read_remediation(body).status)
        if not status.faults or remediations.is_drill(status) or record.spec.planned:
            return
        cured = status.phase is Phase.SUCCEEDED and remediations.hardware_step_had(status, Outcome.SUCCEEDED)
        if status.failed_at:
            self._failures[name] = (policy, status.failed_at, record.spec.node_name)
        elif cured and status.finished_at:
            self._successes[name] = (policy, status.finished_at)
        self._put_restart(name, status)

    def _forget(self, name: str) -> None:
        for index in (self.admitted, self._failures, self._successes, self._unfinished, self._continues):
            index.pop(name, None)
        self.only_restarts.discard(name)
        self.hardware.put(name, None)
        for workload in self._workloads.pop(name, ()):
            del self.restarts[workload][name]
            if not self.restarts[workload]:
                del self.restarts[workload]

    def _put_restart(self, name: str, status: RemediationStatus) -> None:
        evictions = (step for step in status.steps if STEPS[step.rung].start is Start.EVICTION)
        restart = next((step for step in evictions if step.outcome is not Outcome.SKIPPED), None)
        if restart is None:
            return
        began = min(restart.started_at, *(remediations.recorded_start(status, fault) for fault in status.faults))
        evicted = (pod for pod in status.evicted_pods if pod.gpus)
        self._workloads[name] = {workloads.key(pod.namespace, pod.owner) for pod in evicted if pod.owner}
        for workload in self._workloads[name]:
            self.restarts[workload][name] = (began, restart.started_at)

    def unfinished(self, uuids: Iterable[str]) -> str | None:
        """The repair that a machine with these GPUs left unfinished, unless another has taken it up."""
        present = set(uuids) if self._unfinished else set()
        matching = (name for name, known in self._unfinished.items() if known & present)
        return next((name for name in matching if name not in self._continues.values()), None)

    def brake(self, policy: str, limit: int, since: datetime) -> tuple[str, ...]:
        """The nodes whose repairs failed in a row and set off the failure brake."""
        failures = [(at, node, False) for owner, at, node in self._failures.values() if owner == policy and at > since]
        if len(failures) < limit:
            return ()
        first, last = min(failures)[0], max(failures)[0]
        between = [(at, "", True) for owner, at in self._successes.values() if owner == policy and first < at < last]
        return failed_in_a_row([*failures, *between], limit)
