"""The fleet's pause ConfigMap. Each party has a key of its own, so that one cannot lift another's by accident."""

import re
from datetime import datetime

from gpumend.api import keys, pause
from gpumend.api.base import Json
from gpumend.cli.session import Session
from gpumend.kube.client import PATCH_TYPES, ApiError
from gpumend.kube.resources import CONFIG_MAPS

UNINSTALL = f"{pause.PREFIX}uninstall"


def key_of(user: str) -> str:
    return f"{pause.PREFIX}user.{re.sub(r'[^A-Za-z0-9_-]+', '-', user)}"[:120]


def pauses(data: dict[str, str], now: datetime | None = None) -> dict[str, str]:
    """Each pause's reason, by its key. Given the time, only of those that still hold."""
    return {key: each.reason for key, each in pause.stored_pauses(data).items() if now is None or each.holds(now)}


def entries(key: str, new: pause.Pause | None) -> dict[str, str | None]:
    """What to write to set a party's pause, or to lift it."""
    return {key: new.reason if new else None, pause.END_PREFIX + key: pause.stored_end(new) if new else None}


async def read(session: Session) -> dict[str, str]:
    found = await session.api.get(CONFIG_MAPS.within(await session.namespace()), keys.PAUSE_CONFIG_MAP)
    return (found or {}).get("data") or {}


async def write(session: Session, data: dict[str, str | None]) -> Json:
    """Also drops the owners that an uninstall gave it, or what is written now would go with the operator."""
    where, name = CONFIG_MAPS.within(await session.namespace()), keys.PAUSE_CONFIG_MAP
    try:
        return await session.api.patch(where, name, {"metadata": {"ownerReferences": None}, "data": data})
    except ApiError as error:
        if error.status != 404:
            raise
    # RBAC can hold an apply to one name, and a create it cannot. A manager for each key keeps a race harmless.
    values = {key: value for key, value in data.items() if value is not None}
    return await session.api.request(
        "PATCH",
        where.path(name),
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": values},
        params={"fieldManager": min(values), "force": "true"},
        content_type=PATCH_TYPES["apply"],
    )
