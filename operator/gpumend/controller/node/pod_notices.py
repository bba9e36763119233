"""Writes an eviction notice, or its withdrawal, on a pod."""

import asyncio

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.client import Api, ApiError
from gpumend.kube.pods import set_condition
from gpumend.plan.actions import PodNotice

TIMEOUT = 3.0
"""The node's next pass waits for these writes, so a webhook that hangs gets little time."""


async def _patch(api: Api, notice: PodNotice) -> None:
    condition = {
        "type": keys.EVICTION_CONDITION,
        "status": "False" if notice.withdrawn else "True",
        "reason": notice.reason,
        "message": notice.message,
    }
    if notice.withdrawn or notice.pod.notice is None:
        condition["lastTransitionTime"] = timestamp(api.now().replace(microsecond=0))
    evict_at = notice.evict_at and timestamp(notice.evict_at.replace(microsecond=0))
    await set_condition(api, notice.pod, condition, {keys.EVICT_AT: evict_at})


async def write_notice(api: Api, notice: PodNotice) -> None:
    """Sets the pod's condition and annotation in one write. A pod that is gone is no error."""
    try:
        async with asyncio.timeout(TIMEOUT):
            await _patch(api, notice)
    except TimeoutError:
        raise ApiError(0, f"no answer for {notice.pod.path} in {TIMEOUT:g}s") from None
