"""Reading and writing the times in a Lease."""

from datetime import UTC, datetime, timedelta

from gpumend.api.base import Json

DEFAULT_SECONDS = 180


def micro_time(moment: datetime) -> str:
    """The API server takes exactly six decimals here."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def expiry(lease: Json) -> datetime:
    spec = lease.get("spec") or {}
    renewed = datetime.fromisoformat(spec.get("renewTime") or lease["metadata"]["creationTimestamp"])
    return renewed + timedelta(seconds=spec.get("leaseDurationSeconds") or DEFAULT_SECONDS)
