"""Plain JSON over HTTPS, with a deadline on every call and no retry of its own.

A 409 or a 429 is an ordinary answer to a conditional write or an eviction, so the caller decides what follows.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, Literal, Self
from urllib.parse import urlencode
from weakref import WeakSet

import aiohttp
from pydantic_core import from_json

import gpumend
from gpumend.api.base import Json
from gpumend.kube.informer import WatchState, batches, list_and_watch, read_events
from gpumend.kube.login import Credentials
from gpumend.kube.resources import Collection
from gpumend.kube.store import Store
from gpumend.kube.transport import ApiError as ApiError
from gpumend.kube.transport import Transport

PAGE = 500
WATCH_SECONDS = 120
PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}


class Api:
    """A connection to the API server."""

    def __init__(
        self, login: Callable[[], Credentials], *, manager: str = "gpumend", timeout: float = 20, connections: int = 0
    ) -> None:
        """`connections` is the most that are open at once, or 0 for any number."""
        self._manager, self._timeout = manager, timeout
        self.transport = Transport(login, f"{manager}/{gpumend.__version__}", connections)
        self.extra_headers: list[tuple[str, str]] = []
        self._watch_states: WeakSet[WatchState] = WeakSet()

    def now(self) -> datetime:
        """The API server's time. Until its first answer, this machine's."""
        return self.transport.clock.now()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.transport.close()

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
        """One call. `timeout` is in seconds, and replaces the one that the Api was made with."""
        target = f"{path}?{urlencode(params)}" if params else path
        headers = [("Content-Type", content_type), ("Accept", accept), *self.extra_headers]
        deadline = aiohttp.ClientTimeout(total=timeout or self._timeout)
        with self.transport.as_api_errors():
            async with await self.transport.send(method, target, headers, body, deadline) as response:
                answer: Json = from_json(await response.read())
                return answer

    async def get(self, collection: Collection, name: str) -> Json | None:
        """Reads an object, or returns None if there is none."""
        try:
            return await self.request("GET", collection.path(name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, collection: Collection, accept: str = "application/json", **params: str
    ) -> AsyncIterator[Json]:
        """Lists objects a page at a time."""
        params = {"limit": str(PAGE), **{key: value for key, value in params.items() if value}}
        while True:
            page = await self.request("GET", collection.path(), params=params, accept=accept)
            yield page
            if not page["metadata"].get("continue"):
                return
            params.pop("resourceVersion", None)
            params["continue"] = page["metadata"]["continue"]

    async def at_least(self, collection: Collection, fields: str) -> list[Json]:
        """The matching objects, or all of them: before Kubernetes 1.31 a CRD's own fields cannot be selected."""
        try:
            return await self.list(collection, fields=fields)
        except ApiError as error:
            if error.status != 400:
                raise
            return await self.list(collection)

    async def list(
        self, collection: Collection, *, fields: str = "", labels: str = "", cached: bool = False
    ) -> list[Json]:
        """Lists objects with a consistent read, or else as the API server's cache has them."""
        pages = self.pages(
            collection, fieldSelector=fields, labelSelector=labels, resourceVersion="0" if cached else ""
        )
        return [item async for page in pages for item in page["items"]]

    async def names(self, collection: Collection, *, fields: str = "", labels: str = "") -> set[str]:
        """Lists the objects' names. They are asked for as a table, the only form that leaves out the objects."""
        table = "application/json;as=Table;v=v1;g=meta.k8s.io"
        pages = self.pages(collection, table, includeObject="None", fieldSelector=fields, labelSelector=labels)
        return {row["cells"][0] async for page in pages for row in page["rows"] or []}

    async def create(self, collection: Collection, body: Json) -> Json:
        return await self.request("POST", collection.path(), body)

    async def replace(self, collection: Collection, body: Json) -> Json:
        return await self.request("PUT", collection.path(body["metadata"]["name"]), body)

    async def patch(
        self,
        collection: Collection,
        name: str,
        patch: Json,
        *,
        subresource: str = "",
        if_version: str = "",
        kind: Literal["merge", "strategic", "apply"] = "merge",
    ) -> Json:
        """Patches an object. With `if_version`, only if it is still at that resourceVersion."""
        meta = {"name": name, **({"resourceVersion": if_version} if if_version else {})}
        patch = {**patch, "metadata": {**patch.get("metadata", {}), **meta}}
        params = {"fieldManager": self._manager, **({"force": "true"} if kind == "apply" else {})}
        path = collection.path(name, subresource)
        return await self.request("PATCH", path, patch, params=params, content_type=PATCH_TYPES[kind])

    async def delete(self, collection: Collection, name: str, *, uid: str = "", **options: Any) -> None:
        """Deletes an object. One that is gone already is no error."""
        try:
            await self.request(
                "DELETE", collection.path(name), {"preconditions": {"uid": uid} if uid else {}, **options}
            )
        except ApiError as error:
            if error.status != 404:
                raise

    @asynccontextmanager
    async def _open_watch(
        self, collection: Collection, version: str, seconds: int, *, fields: str, labels: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One watch request, which the API server ends after `seconds`."""
        params = {
            "watch": "true",
            "resourceVersion": version,
            "fieldSelector": fields,
            **({"labelSelector": labels} if labels else {}),
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        target = f"{collection.path()}?{urlencode(params)}"
        deadline = aiohttp.ClientTimeout(total=seconds + 5, connect=self._timeout)
        with self.transport.as_api_errors():
            async with await self.transport.send("GET", target, self.extra_headers, None, deadline) as response:
                yield response

    async def watch(
        self, collection: Collection, version: str, *, fields: str = "", labels: str = ""
    ) -> AsyncIterator[Json]:
        """The events of one watch request. A history that has expired is an ApiError with status 410."""
        async with self._open_watch(collection, version, WATCH_SECONDS, fields=fields, labels=labels) as response:
            async for event in read_events(response):
                yield event

    def watch_state(
        self, collection: Collection, seconds: int = WATCH_SECONDS, changed: Callable[[], None] = lambda: None
    ) -> WatchState:
        """The state for a new watch, which `relist_all` reaches."""
        self._watch_states.add(state := WatchState(collection.plural, seconds, changed))
        return state

    def relist_all(self) -> None:
        """Makes every watch of this connection start from a new listing."""
        for state in self._watch_states:
            state.relist()

    def _informer(
        self, collection: Collection, fields: str, labels: str, state: WatchState
    ) -> AsyncGenerator[Json, None]:
        pages = partial(self.pages, collection, fieldSelector=fields, labelSelector=labels)
        return list_and_watch(pages, partial(self._open_watch, collection, fields=fields, labels=labels), state)

    def changes(
        self, collection: Collection, *, fields: str = "", labels: str = ""
    ) -> AsyncGenerator[dict[str, Json | None], None]:
        """Yields batches of objects by UID for ever, with None for one that went. The first batch is all of them."""
        return batches(self._informer(collection, fields, labels, self.watch_state(collection)))

    async def feed(
        self, collection: Collection, store: Store, *, fields: str = "", state: WatchState | None = None
    ) -> None:
        """Keeps a store up to date, for ever."""
        async with aclosing(self._informer(collection, fields, "", state or self.watch_state(collection))) as events:
            async for event in events:
                store.apply(event)
