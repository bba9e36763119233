"""Reads GpuMaintenances."""

from gpumend.api.base import Json
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase
from gpumend.api.tolerant import validate_tolerantly
from gpumend.cli.reads.incidents import is_served
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import MAINTENANCES


def read_maintenance(body: Json) -> GpuMaintenance:
    return validate_tolerantly(GpuMaintenance, body, {"status.phase": MaintenancePhase.RUNNING})


async def list_maintenances(api: Api) -> list[GpuMaintenance] | None:
    """None if the cluster's gpumend is older than this resource."""
    try:
        bodies = await api.list(MAINTENANCES)
    except ApiError as error:
        if error.status in (403, 404) and not await is_served(api, MAINTENANCES):
            return None
        raise
    return list(map(read_maintenance, bodies))
