"""The fleet's pause, kept in a ConfigMap that no chart manages.

Each key that starts with `pause.` is one party's pause, and its value is the reason. `resumedAt` is when a person last
lifted the failure brake.
"""

from dataclasses import dataclass
from datetime import UTC, datetime

PREFIX = "pause."
RESUMED_AT = "resumedAt"


@dataclass(frozen=True)
class FleetPause:
    reasons: tuple[str, ...] = ()
    resumed_at: datetime | None = None


def read_pause(data: dict[str, str]) -> FleetPause:
    """Parses the data of the pause ConfigMap."""
    reasons = tuple(value or key for key, value in sorted(data.items()) if key.startswith(PREFIX))
    try:
        resumed_at = datetime.fromisoformat(data.get(RESUMED_AT, ""))
    except ValueError:
        return FleetPause(reasons)
    return FleetPause(reasons, resumed_at if resumed_at.tzinfo else resumed_at.replace(tzinfo=UTC))
