"""The connection to the API server, through the async client of the `kubernetes` package.

Requests go through its `ApiClient.call_api` with raw JSON. These parts are ours, and kopf's watches share them:

- The TLS context and the connection pool. The client builds its context once, and never loads a renewed certificate.
- The choice of proxy. The client would read the environment and ~/.netrc for each request, and take no CIDR range
  in NO_PROXY.
- The headers. The client keeps them in a dict, which cannot repeat Impersonate-Group.

The agent sends the same requests with aiohttp alone, because importing the package takes 20 MB.
"""

import json
from typing import Protocol

import aiohttp
from multidict import CIMultiDict

from gpumend.api.base import Json
from gpumend.kube.login import Credentials

Headers = CIMultiDict[str]


class Transport(Protocol):
    async def send(
        self, method: str, url: str, headers: Headers, body: Json | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse: ...

    async def close(self) -> None: ...


def _connector(who: Credentials) -> aiohttp.TCPConnector:
    return aiohttp.TCPConnector(ssl=who.tls(), limit=0, keepalive_timeout=75)


class KubernetesTransport:
    def __init__(self, who: Credentials) -> None:
        from kubernetes.aio import client

        self._connector = _connector(who)
        settings = client.Configuration(host=who.server, ssl_ca_cert=who.ca_file)
        settings.tls_server_name = who.server_name
        settings.proxy = who.proxy
        settings.retries = None
        settings.client_session_kwargs = {"connector": self._connector, "trust_env": False, "read_bufsize": 2**16}
        self._client = client.ApiClient(settings)

    async def send(
        self, method: str, url: str, headers: Headers, body: Json | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        answer = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
        response: aiohttp.ClientResponse = answer.response
        return response

    async def close(self) -> None:
        await self._client.close()
        await self._connector.close()


class AiohttpTransport:
    def __init__(self, who: Credentials) -> None:
        self._session = aiohttp.ClientSession(connector=_connector(who), proxy=who.proxy)
        self._server_name = who.server_name

    async def send(
        self, method: str, url: str, headers: Headers, body: Json | None, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        data = None if body is None else json.dumps(body)
        return await self._session.request(
            method, url, headers=headers, data=data, timeout=timeout, server_hostname=self._server_name
        )

    async def close(self) -> None:
        await self._session.close()
