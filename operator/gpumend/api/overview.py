"""What the leading operator notes on its Lease, so that `status` need not read every node of a large fleet."""

from pydantic import ValidationError

from gpumend.api import keys
from gpumend.api.base import Json, Model

ANNOTATION = f"{keys.GROUP}/overview"


class HealthyTotals(Model):
    """The nodes about which there is nothing to say but that they are healthy."""

    nodes: int = 0
    gpus: int = 0
    simulated: int = 0
    repaired_last_day: int = 0


class Overview(Model):
    renew_time: str = ""
    """The renewal that it belongs to. An operator that writes no overview leaves the last one there."""
    healthy: HealthyTotals
    others: list[str]
    """Every other node, also one that has changed since the operator last looked at it."""


def read_overview(lease: Json) -> Overview | None:
    """The overview of the Lease's last renewal, if that had one."""
    try:
        found = Overview.model_validate_json((lease["metadata"].get("annotations") or {}).get(ANNOTATION, ""))
    except ValidationError:
        return None
    return found if found.renew_time == lease["spec"].get("renewTime") else None
