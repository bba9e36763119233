"""Reads GpuMaintenances."""

from gpumend.api.base import Json
from gpumend.api.maintenance import GpuMaintenance, MaintenancePhase
from gpumend.api.tolerant import validate_tolerantly
from gpumend.cli.reads.optional import list_if_served
from gpumend.kube.client import Api
from gpumend.kube.resources import MAINTENANCES


def read_maintenance(body: Json) -> GpuMaintenance:
    return validate_tolerantly(GpuMaintenance, body, {"status.phase": MaintenancePhase.RUNNING})


async def list_maintenances(api: Api) -> list[GpuMaintenance]:
    return list(map(read_maintenance, await list_if_served(api, MAINTENANCES) or ()))
