"""The HTTP session that kopf is given, so that it has no TLS, proxy or login set-up of its own.

These classes have the part of aiohttp's session and response that kopf uses.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from typing import Self
from urllib.parse import parse_qs, urlsplit

from gpumend.api.base import Json
from gpumend.controller.cache.reflector import Reflector, Reflectors
from gpumend.kube.client import Api, ApiError

log = logging.getLogger(__name__)

SERVER = "https://api-server.invalid"
"""Never connected to. Only the path and query of kopf's URLs are used."""


class _Response:
    status = 200

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None

    def close(self) -> None:
        """Does nothing, since the connections belong to the Api."""
        return


class _Document(_Response):
    def __init__(self, body: Json) -> None:
        self._body = body

    async def json(self) -> Json:
        return self._body


class _Watch(_Response):
    def __init__(self, reflector: Reflector, since: str) -> None:
        self._reflector, self._since = reflector, since

    @property
    def content(self) -> Self:
        return self

    def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        return self._reflector.watch(self._since)


class KopfSession:
    closed = False

    def __init__(self, api: Api, reflectors: Reflectors) -> None:
        self._api, self._reflectors = api, reflectors
        self.headers: dict[str, str] = {}

    async def request(self, method: str, url: str, **_: object) -> _Response:
        if method.upper() != "GET":
            raise RuntimeError(f"kopf is to deliver events only, but asked to {method} {url}")
        parts = urlsplit(url)
        reflector, query = self._reflectors.by_path.get(parts.path), parse_qs(parts.query)
        if reflector is None:
            return _Document(await self._discover(parts.path))
        if "watch" in query:
            return _Watch(reflector, query["resourceVersion"][0])
        return _Document({"metadata": {"resourceVersion": await reflector.list()}, "items": []})

    async def _discover(self, path: str) -> Json:
        while True:
            try:
                return await self._api.request("GET", path)
            except ApiError as error:
                log.warning("discovery: %s", error)
                await asyncio.sleep(1)

    async def close(self) -> None:
        """The connections belong to the Api."""
