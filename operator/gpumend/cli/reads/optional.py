"""Reads that a command can do without: of what the user may not see, or what an older chart did not install."""

from collections.abc import Awaitable
from typing import TypeVar

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import Collection

T = TypeVar("T")


async def if_allowed(read: Awaitable[T]) -> T | None:
    """The result of a read, or None if it is forbidden."""
    try:
        return await read
    except ApiError as error:
        if error.status != 403:
            raise
        return None


async def is_served(api: Api, where: Collection) -> bool:
    """Whether the cluster has the CRD. Every user may ask that."""
    try:
        listed = await api.request("GET", f"/apis/{keys.API_VERSION}")
    except ApiError as error:
        if error.status != 404:
            raise
        return False
    return any(resource["name"] == where.plural for resource in listed["resources"])


async def list_if_served(api: Api, where: Collection) -> list[Json] | None:
    """None if the cluster's gpumend is older than this resource."""
    try:
        return await api.list(where)
    except ApiError as error:
        # An older chart's roles do not name the resource, so there the answer is 403 and not 404.
        if error.status in (403, 404) and not await is_served(api, where):
            return None
        raise
