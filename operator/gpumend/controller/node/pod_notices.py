"""Writes an eviction notice, or its withdrawal, on a pod."""

import asyncio

from gpumend.api import keys
from gpumend.api.base import timestamp
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import PODS
from gpumend.plan.actions import PodNotice

TIMEOUT = 3.0
"""The node's next pass waits for these writes, so a webhook that hangs gets little time."""


async def _patch(api: Api, notice: PodNotice) -> None:
    pod, where = notice.pod, PODS.within(notice.pod.namespace)
    condition = {
        "type": keys.EVICTION_CONDITION,
        "status": "False" if notice.withdrawn else "True",
        "reason": notice.reason,
        "message": notice.message,
    }
    if notice.withdrawn or pod.notice is None:
        condition["lastTransitionTime"] = timestamp(api.now().replace(microsecond=0))
    evict_at = notice.evict_at and timestamp(notice.evict_at.replace(microsecond=0))
    meta = {"uid": pod.uid, "annotations": {keys.EVICT_AT: evict_at}}
    patch = {"metadata": meta, "status": {"conditions": [condition]}}
    try:
        await api.patch(where, pod.name, patch, subresource="status", kind="strategic")
    except ApiError:
        current = await api.get(where, pod.name)
        if current and current["metadata"]["uid"] == pod.uid:
            raise


async def write_notice(api: Api, notice: PodNotice) -> None:
    """Sets the pod's condition and annotation in one write. A pod that is gone is no error."""
    try:
        async with asyncio.timeout(TIMEOUT):
            await _patch(api, notice)
    except TimeoutError:
        raise ApiError(0, f"no answer for {notice.pod.path} in {TIMEOUT:g}s") from None
