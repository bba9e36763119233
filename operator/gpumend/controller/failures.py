"""Keeps track of calls that fail for a node, and says when they have failed for long enough to be reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.kube.client import ApiError
from gpumend.plan import actions

PERSISTENT_AFTER = timedelta(seconds=3)
RACES = 5
"""This many conflicts in a row are still taken for lost races."""
LONGEST_BACKOFF = 15.0
REMEMBERED_FOR = timedelta(seconds=30)
"""How long a run of failures outlasts a wait in which the write is not tried. Two hiccups far apart are no run."""

_DOING: dict[type, str] = {
    actions.PatchNode: "patch the Node",
    actions.SetCondition: "set the Node's condition",
    actions.SetHealthCondition: "set the GpuHealth's condition",
    actions.WriteSpec: "write the GpuHealth's spec",
    actions.CreateRecord: "create a GpuRemediation",
    actions.WriteStatus: "write the GpuRemediation's status",
    actions.DeleteRecord: "delete an old GpuRemediation",
    actions.Evict: "evict a pod",
    actions.NotifyPods: "write a pod's eviction notice",
    actions.DeleteNode: "delete the Node",
    actions.TaintDevice: "create a DeviceTaintRule",
    actions.DeleteTaintRule: "delete a DeviceTaintRule",
    actions.StartExternal: "start the external remediation",
    actions.StopExternal: "end the external remediation",
    actions.StartJob: "create the check Job",
    actions.DeleteJob: "delete the check Job",
}


@dataclass(frozen=True)
class Failure:
    """An unbroken run of failed passes over one node or one job."""

    doing: str
    message: str
    """What could not be done, and why."""
    count: int
    since: datetime
    persistent: bool
    """It has lasted too long to be a lost race or a hiccup."""
    raced: bool
    last: datetime

    @property
    def backoff(self) -> float:
        """Seconds until the next try."""
        return float(min(0.01 * 2 ** min(self.count, 12), LONGEST_BACKOFF))

    def is_of(self, kind: type[actions.Action]) -> bool:
        return self.doing == _DOING[kind]

    def still_stands(self, done: Sequence[actions.Action], now: datetime) -> bool:
        """Whether it is recent, and none of the writes that have since succeeded is of the kind that failed."""
        succeeded = {_DOING[type(action)] for action in done}
        return not self.raced and self.doing not in succeeded and now - self.last <= REMEMBERED_FOR


def failed(earlier: Failure | None, action: actions.Action | None, error: Exception, now: datetime) -> Failure:
    """The run after one more failure. `action` is the write that failed, or None if reading or deciding did."""
    return failed_at(earlier, _DOING[type(action)] if action else "read the node's objects", error, now)


def failed_at(earlier: Failure | None, doing: str, error: Exception, now: datetime) -> Failure:
    """The run after one more failure to do something."""
    cause = str(error) if isinstance(error, ApiError) else repr(error)
    count, since = (earlier.count + 1, earlier.since) if earlier else (1, now)
    raced = isinstance(error, ApiError) and error.stale and count < RACES
    # The first answer is kept, since one that differs each time would cost a write each time.
    repeated = earlier is not None and earlier.persistent and earlier.doing == doing
    message = earlier.message if earlier and repeated else f"cannot {doing}: {cause[:500]}"
    return Failure(doing, message, count, since, not raced and now - since >= PERSISTENT_AFTER, raced, now)
