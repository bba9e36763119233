"""What the fleet-wide limits need from all GpuRemediations, without parsing them all again."""

from collections import defaultdict
from datetime import datetime

from gpumend.api.base import Json
from gpumend.api.vocabulary import Phase, Rung, Source
from gpumend.plan import workloads
from gpumend.plan.budget import failed_in_a_row

_HARDWARE = {Rung.RESET_GPU, Rung.REBOOT_NODE, Rung.EXTERNAL, Rung.REPLACE_NODE}


class History:
    def __init__(self) -> None:
        self.restarts: defaultdict[str, dict[str, tuple[datetime, datetime]]] = defaultdict(dict)
        self.admitted: dict[str, tuple[str, datetime]] = {}
        """Each repair's policy, and when it first got a slot."""
        self._workloads: dict[str, set[str]] = {}
        self._failures: dict[str, tuple[str, datetime, str]] = {}
        self._successes: dict[str, tuple[str, datetime]] = {}

    def put(self, name: str, body: Json | None) -> None:
        for index in (self.admitted, self._failures, self._successes):
            index.pop(name, None)
        for workload in self._workloads.pop(name, ()):
            del self.restarts[workload][name]
            if not self.restarts[workload]:
                del self.restarts[workload]
        status = (body or {}).get("status") or {}
        policy, steps, faults = status.get("policy", ""), status.get("steps") or [], status.get("faults") or []
        if "admittedAt" in status:
            self.admitted[name] = (policy, datetime.fromisoformat(status["admittedAt"]))
        real = [fault for fault in faults if fault.get("source") != Source.DRILL]
        if not (body and real):
            return
        cured = any(step["rung"] in _HARDWARE and step.get("outcome") == "Succeeded" for step in steps)
        if "failedAt" in status:
            self._failures[name] = (policy, datetime.fromisoformat(status["failedAt"]), body["spec"]["nodeName"])
        elif cured and status.get("phase") == Phase.SUCCEEDED and "finishedAt" in status:
            self._successes[name] = (policy, datetime.fromisoformat(status["finishedAt"]))
        restart = next((s for s in steps if s["rung"] == Rung.RESTART_WORKLOAD and s.get("outcome") != "Skipped"), None)
        if restart:
            began = min(datetime.fromisoformat(fault["firstSeen"]) for fault in real)
            evicted = [pod for pod in status.get("evictedPods") or [] if pod.get("owner") and pod.get("gpus")]
            self._workloads[name] = {workloads.key(pod["namespace"], pod["owner"]) for pod in evicted}
            for workload in self._workloads[name]:
                self.restarts[workload][name] = (began, datetime.fromisoformat(restart["startedAt"]))

    def brake(self, policy: str, limit: int, since: datetime) -> tuple[str, ...]:
        failures = [(at, node, False) for owner, at, node in self._failures.values() if owner == policy and at > since]
        if len(failures) < limit:
            return ()
        first, last = min(failures)[0], max(failures)[0]
        between = [(at, "", True) for owner, at in self._successes.values() if owner == policy and first < at < last]
        return failed_in_a_row([*failures, *between], limit)
