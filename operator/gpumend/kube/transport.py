"""The connection to the API server: TLS, proxy, credentials that are renewed, and errors.

It is plain aiohttp. The Kubernetes client never loads a renewed certificate, takes no CIDR range in NO_PROXY, cannot
repeat Impersonate-Group, and would cost each agent 20 MB.
"""

import asyncio
import json
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import aiohttp
from yarl import URL

from gpumend.api.base import Json
from gpumend.kube.clock import ServerClock
from gpumend.kube.login import Credentials, LoginError

log = logging.getLogger(__name__)

LOGIN_LASTS = 300.0
"""A projected token is replaced on disk long before it expires."""
LOGIN_LASTS_WHEN_UNREACHABLE = 2.0
LONGEST_REQUEST = 240.0


class ApiError(Exception):
    """A call that failed.

    `status` is the HTTP status, or 0 when no answer came, in which case a write may still have happened.
    """

    def __init__(self, status: int, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.details = details or {}

    @property
    def stale(self) -> bool:
        """Whether the object changed, appeared or went since it was read."""
        return self.status in (404, 409)


def _api_error(status: int, body: bytes) -> ApiError:
    try:
        answer = json.loads(body)
        return ApiError(status, answer["message"], answer.get("details"))
    except (ValueError, KeyError, TypeError):
        return ApiError(status, body.decode(errors="replace").strip()[:300] or f"HTTP {status}")


class Transport:
    """Makes the sessions through which every request goes, kopf's included."""

    def __init__(self, login: Callable[[], Credentials], user_agent: str, connections: int = 0) -> None:
        self._login, self._user_agent, self._connections = login, user_agent, connections
        self.credentials = login()
        self.credentials.tls()  # A certificate that cannot be loaded is an error here, not at each request.
        self.fingerprint = self.credentials.fingerprint()
        """A session that was made under another value has old certificates."""
        self._logged_in, self._login_lasts = time.monotonic(), LOGIN_LASTS
        self._session: aiohttp.ClientSession | None = None
        self._retired: list[tuple[float, aiohttp.ClientSession]] = []
        """Sessions with old certificates, and since when. Their requests are left to finish."""
        self.clock = ServerClock()

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        """A session with the present certificates, which raises an ApiError for a status of 400 or more."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.credentials.tls(), limit=self._connections, keepalive_timeout=75),
            proxy=self.credentials.proxy,
            headers={"User-Agent": self._user_agent},
            middlewares=(*middlewares, self._round_trip),
            read_bufsize=2**16,
        )

    async def send(
        self,
        method: str,
        target: str,
        headers: list[tuple[str, str]],
        body: Json | None,
        deadline: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        await self.renew_credentials()
        self._session = self._session or self.new_session()
        url, data = self.credentials.server.rstrip("/") + target, None if body is None else json.dumps(body)
        return await self._session.request(method, url, headers=headers, data=data, timeout=deadline)

    async def _round_trip(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        credentials, sent = self.credentials, time.monotonic()
        request.server_hostname = credentials.server_name
        server, url = URL(credentials.server), request.url
        redirected = (url.scheme, url.host, url.port) != (server.scheme, server.host, server.port)
        if credentials.authorization and not redirected:
            request.headers["Authorization"] = credentials.authorization
        try:
            response = await send(request)
        except aiohttp.ClientConnectionError:  # A renewed CA or an expired client certificate looks like this.
            self._login_lasts = LOGIN_LASTS_WHEN_UNREACHABLE
            raise
        if response.status < 500:  # A load balancer's error page has the load balancer's time.
            self.clock.observe(response.headers.get("Date", ""), time.monotonic() - sent)
        if response.status == 401:
            self._login_lasts = 0
        if response.status >= 400:
            async with response:
                raise _api_error(response.status, await response.read())
        return response

    @contextmanager
    def as_api_errors(self) -> Iterator[None]:
        """Turns a broken connection, a time-out or an answer that is no JSON into an ApiError with status 0."""
        try:
            yield
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise ApiError(0, f"no answer from {self.credentials.server}: {str(error) or 'timed out'}") from error

    def _load_credentials(self) -> tuple[Credentials, bytes]:
        credentials = self._login()
        fingerprint = credentials.fingerprint()
        if fingerprint != self.fingerprint:
            credentials.tls()  # Fails if only one of certificate and key has been replaced so far.
        return credentials, fingerprint

    async def renew_credentials(self) -> None:
        """Loads the credentials again, if they are old or a request has cast doubt on them."""
        if time.monotonic() - self._logged_in <= self._login_lasts:
            return
        self._logged_in, self._login_lasts = time.monotonic(), LOGIN_LASTS
        try:
            self.credentials, fingerprint = await asyncio.to_thread(self._load_credentials)
        except (LoginError, OSError) as error:
            log.warning("keeping the old credentials: %s", error)
            return
        if fingerprint != self.fingerprint:
            self.fingerprint = fingerprint
            self._retire_session()
        await self._close_retired(older_than=LONGEST_REQUEST)

    def _retire_session(self) -> None:
        if self._session:
            self._retired.append((time.monotonic(), self._session))
            self._session = None

    async def _close_retired(self, older_than: float) -> None:
        while self._retired and time.monotonic() - self._retired[0][0] >= older_than:
            await self._retired.pop(0)[1].close()

    async def close(self) -> None:
        self._retire_session()
        await self._close_retired(older_than=0)
