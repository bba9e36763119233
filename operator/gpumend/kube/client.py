"""Plain JSON over HTTPS, with a deadline on every call and no retry of its own.

A 409 or a 429 is an ordinary answer to a conditional write or an eviction, so the caller decides what follows.
"""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from datetime import datetime
from typing import Any, Literal, Self

import aiohttp

import gpumend
from gpumend.api.base import Json
from gpumend.kube.clock import ServerClock
from gpumend.kube.login import Credentials, LoginError
from gpumend.kube.resources import Collection

log = logging.getLogger(__name__)

PAGE = 500
LOGIN_LASTS = 300.0
"""A projected token is replaced on disk long before it expires."""
WATCH_SECONDS = 120
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class ApiError(Exception):
    """`status` is the HTTP status, or 0 when no answer came, in which case a write may still have happened."""

    def __init__(self, status: int, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = details or {}

    @property
    def stale(self) -> bool:
        """The object changed, appeared or went since it was read."""
        return self.status in (404, 409)


def _refusal(status: int, body: bytes) -> ApiError:
    try:
        answer = json.loads(body)
        return ApiError(status, answer["message"], answer.get("details"))
    except (ValueError, KeyError, TypeError):
        return ApiError(status, body.decode(errors="replace").strip()[:300] or f"HTTP {status}")


class Api:
    def __init__(self, login: Callable[[], Credentials], *, manager: str = "gpumend", timeout: float = 20) -> None:
        self._login = login
        self._manager = manager
        self._timeout = timeout
        self._session: aiohttp.ClientSession | None = None
        self.credentials = login()
        self._tls = self.credentials.tls()
        self._logged_in = time.monotonic()
        self.extra_headers: list[tuple[str, str]] = []
        self._clock = ServerClock()

    def now(self) -> datetime:
        """The API server's time. Until its first answer, this machine's."""
        return self._clock.now()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _log_in_again(self) -> None:
        self._logged_in = time.monotonic()
        try:
            self.credentials = await asyncio.to_thread(self._login)
        except LoginError as error:
            log.warning("keeping the old credentials: %s", error)

    async def _open(self, method: str, path: str, headers: dict[str, str], **options: Any) -> aiohttp.ClientResponse:
        if time.monotonic() - self._logged_in > LOGIN_LASTS:
            await self._log_in_again()
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls, limit=0, keepalive_timeout=75),
                headers={"User-Agent": f"{self._manager}/{gpumend.__version__}"},
            )
        who, sent = self.credentials, time.monotonic()
        response = await self._session.request(
            method,
            who.server.rstrip("/") + path,
            headers=[
                *headers.items(),
                *self.extra_headers,
                *([("Authorization", who.authorization)] if who.authorization else []),
            ],
            server_hostname=who.server_name,
            proxy=who.proxy,
            **options,
        )
        if response.status < 500:  # A load balancer's error page has the load balancer's time.
            self._clock.observe(response.headers.get("Date", ""), time.monotonic() - sent)
        if response.status == 401:
            self._logged_in -= LOGIN_LASTS
        if response.status >= 400:
            async with response:
                raise _refusal(response.status, await response.read())
        return response

    def _unreachable(self, error: Exception) -> ApiError:
        return ApiError(0, f"no answer from {self.credentials.server}: {str(error) or 'timed out'}")

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float | None = None,
    ) -> Json:
        try:
            async with await self._open(
                method,
                path,
                {"Content-Type": content_type, "Accept": accept},
                params=params,
                data=None if body is None else json.dumps(body),
                timeout=aiohttp.ClientTimeout(total=timeout or self._timeout),
            ) as response:
                answer: Json = json.loads(await response.read())
                return answer
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._unreachable(error) from error

    async def get(self, where: Collection, name: str) -> Json | None:
        try:
            return await self.request("GET", where.path(name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, where: Collection, accept: str = "application/json", **params: str) -> AsyncIterator[Json]:
        params = {"limit": str(PAGE), **{key: value for key, value in params.items() if value}}
        while True:
            page = await self.request("GET", where.path(), params=params, accept=accept)
            yield page
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def at_least(self, where: Collection, fields: str) -> list[Json]:
        """The matching objects, or all of them: before Kubernetes 1.31 a CRD's own fields cannot be selected."""
        try:
            return await self.list(where, fields=fields)
        except ApiError as error:
            if error.status != 400:
                raise
            return await self.list(where)

    async def list(self, where: Collection, *, fields: str = "", labels: str = "") -> list[Json]:
        """A consistent read."""
        pages = self.pages(where, fieldSelector=fields, labelSelector=labels)
        return [item async for page in pages for item in page["items"]]

    async def names(self, where: Collection) -> set[str]:
        """Asked for as a table, the only form that leaves out the objects and their managed fields."""
        pages = self.pages(where, "application/json;as=Table;v=v1;g=meta.k8s.io", includeObject="None")
        return {row["cells"][0] async for page in pages for row in page["rows"] or []}

    async def create(self, where: Collection, body: Json) -> Json:
        return await self.request("POST", where.path(), body)

    async def replace(self, where: Collection, body: Json) -> Json:
        return await self.request("PUT", where.path(body["metadata"]["name"]), body)

    async def patch(
        self,
        where: Collection,
        name: str,
        patch: Json,
        *,
        subresource: str = "",
        if_version: str = "",
        kind: Literal["merge", "strategic", "apply"] = "merge",
    ) -> Json:
        meta = {"name": name, **({"resourceVersion": if_version} if if_version else {})}
        patch = {**patch, "metadata": {**patch.get("metadata", {}), **meta}}
        params = {"fieldManager": self._manager, **({"force": "true"} if kind == "apply" else {})}
        path = where.path(name, subresource)
        return await self.request("PATCH", path, patch, params=params, content_type=PATCH_TYPES[kind])

    async def delete(self, where: Collection, name: str, *, uid: str = "", **options: Any) -> None:
        """An object that is gone already is no error."""
        try:
            await self.request("DELETE", where.path(name), {"preconditions": {"uid": uid} if uid else {}, **options})
        except ApiError as error:
            if error.status != 404:
                raise

    async def watch(self, where: Collection, since: str, *, fields: str = "") -> AsyncIterator[Json]:
        """The events of one watch request. A history that has expired is an ApiError with status 410."""
        params = {
            "watch": "true",
            "resourceVersion": since,
            "fieldSelector": fields,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        try:
            timeout = aiohttp.ClientTimeout(total=WATCH_SECONDS + 10, connect=self._timeout)
            async with await self._open("GET", where.path(), {}, params=params, timeout=timeout) as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for event in map(json.loads, lines):
                        if event["type"] == "ERROR":
                            raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                        yield event
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._unreachable(error) from error

    async def changes(self, where: Collection, *, fields: str = "") -> AsyncGenerator[dict[str, Json | None], None]:
        """For ever: objects by UID, None for one that went. The first batch is all of them."""
        known: set[str] = set()
        delay = 0.25
        while True:
            try:
                listed: dict[str, Json | None] = {}
                async for page in self.pages(where, fieldSelector=fields):
                    listed |= {item["metadata"]["uid"]: item for item in page["items"]}
                    version = page["metadata"]["resourceVersion"]
                yield {**dict.fromkeys(known - listed.keys()), **listed}
                known = set(listed)
                while True:
                    async for event in self.watch(where, version, fields=fields):
                        delay, meta = 0.25, event["object"]["metadata"]
                        version = meta["resourceVersion"]
                        if event["type"] == "DELETED":
                            known.discard(meta["uid"])
                            yield {meta["uid"]: None}
                        elif event["type"] != "BOOKMARK":
                            known.add(meta["uid"])
                            yield {meta["uid"]: event["object"]}
                    await asyncio.sleep(0.05)
            except ApiError as error:
                log.log(logging.DEBUG if error.status == 410 else logging.WARNING, "watch %s: %s", where.plural, error)
                await asyncio.sleep(delay)
                delay = min(delay * 1.5, 10)
