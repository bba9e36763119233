"""Leader election by Lease.

A replica leads only until a moment on its own clock that it moves forward with each renewal, so one that froze knows
on waking that it no longer does. A write that was already on its way is stopped by its resourceVersion instead.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.overview import ANNOTATION, Overview
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import micro_time
from gpumend.kube.resources import LEASES
from gpumend.kube.versions import older

log = logging.getLogger(__name__)


class Leader:
    """One replica's part in the election."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        identity: str,
        duration: float,
        *,
        eligible: Callable[[], bool],
        restored: Callable[[], None],
        overview: Callable[[], Overview | None] = lambda: None,
    ) -> None:
        """It leads only while `eligible`. `restored` is called when the Lease's version has gone back."""
        self._eligible, self._restored, self._overview = eligible, restored, overview
        self._newest_version = ""
        self._api, self._leases, self._identity, self._duration = api, LEASES.within(namespace), identity, duration
        self._renew_deadline = 0.0
        self._observed = ("", 0.0)
        """The Lease's version, and when it was first seen. Other machines' clocks play no part."""
        self.term = 0
        """Counts the times that this replica took over. Whatever it knew in an earlier term may be out of date."""

    @property
    def leading(self) -> bool:
        return time.monotonic() < self._renew_deadline

    def _note_version(self, lease: Json) -> None:
        earlier, self._newest_version = self._newest_version, lease["metadata"]["resourceVersion"]
        if older(self._newest_version, earlier):
            self._restored()

    def _with_overview(self, lease: Json, renew_time: str) -> Json:
        notes = {key: text for key, text in (lease["metadata"].get("annotations") or {}).items() if key != ANNOTATION}
        if overview := self._overview():
            notes[ANNOTATION] = overview.replace(renew_time=renew_time).model_dump_json(by_alias=True)
        return {**lease, "metadata": {**lease["metadata"], "annotations": notes}}

    async def _acquire_or_renew(self) -> None:
        began = time.monotonic()
        lease = await self._api.get(self._leases, keys.LEADER_LEASE)
        spec = (lease or {}).get("spec") or {}
        if lease:
            self._note_version(lease)
        if lease and lease["metadata"]["resourceVersion"] != self._observed[0]:
            self._observed = (lease["metadata"]["resourceVersion"], time.monotonic())
        ours = spec.get("holderIdentity") == self._identity
        if spec.get("holderIdentity") and not ours:
            self._renew_deadline = 0
            if time.monotonic() < self._observed[1] + spec.get("leaseDurationSeconds", self._duration):
                return
        elif lease is None and self._observed[0] and not self.leading and began < self._observed[1] + self._duration:
            return  # Someone deleted the Lease, and its holder may not have noticed yet.
        if not self._eligible():
            await self.resign()
            return
        now = micro_time(self._api.now())
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self._duration),
            "acquireTime": spec.get("acquireTime", now) if ours else now,
            "renewTime": now,
            "leaseTransitions": spec.get("leaseTransitions", 0) + (not ours),
        }
        if lease:
            written = await self._api.replace(self._leases, {**self._with_overview(lease, now), "spec": spec})
        else:
            written = await self._api.create(self._leases, {"metadata": {"name": keys.LEADER_LEASE}, "spec": spec})
        self._note_version(written)
        if not self.leading:
            self.term += 1
            log.info("%s is the leader", self._identity)
        self._renew_deadline = began + self._duration * 2 / 3

    async def campaign(self) -> None:
        """Takes the Lease when it is free and renews it while it is ours, for ever."""
        while True:
            try:
                async with asyncio.timeout(self._duration / 2):
                    await self._acquire_or_renew()
            except (ApiError, TimeoutError) as error:
                log.warning("leader election: %s", str(error) or "timed out")
            await asyncio.sleep(self._duration / (6 if self.leading else 15))

    async def resign(self) -> None:
        """Gives up the Lease, so that the next replica need not wait for it to expire."""
        leading, self._renew_deadline = self.leading, 0
        with suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._api.get(self._leases, keys.LEADER_LEASE) if leading else None
                if lease and lease["spec"].get("holderIdentity") == self._identity:
                    await self._api.replace(self._leases, {**lease, "spec": {**lease["spec"], "holderIdentity": None}})
