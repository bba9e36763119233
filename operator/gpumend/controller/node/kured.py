"""kured's lock: an annotation on its DaemonSet that names the node it reboots, or lists several."""

import json
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpumend.api import keys
from gpumend.api.base import Json


def _has_expired(lock: Json, now: datetime) -> bool:
    nanoseconds = lock.get("TTL") or 0
    return nanoseconds > 0 and now - datetime.fromisoformat(lock["created"]) >= timedelta(seconds=nanoseconds / 1e9)


@dataclass(frozen=True)
class KuredLock:
    """Where the lock is: kured's --ds-namespace, --ds-name and --lock-annotation."""

    namespace: str = keys.KURED_NAMESPACE
    daemon_set: str = keys.KURED_DAEMON_SET
    annotation: str = keys.KURED_LOCK

    def is_held(self, daemon_set: Json | None, node: str, now: datetime) -> bool:
        """Whether kured has the lock for this node. `now` is on the node's clock, by which kured dated the lock."""
        try:
            lock = json.loads((daemon_set or {})["metadata"]["annotations"][self.annotation])
            return any(each["nodeID"] == node and not _has_expired(each, now) for each in lock.get("locks", [lock]))
        except (KeyError, ValueError, AttributeError, TypeError):
            return False
