"""A proxy on loopback between an operator and the sandbox's API server, which fails as a test tells it to."""

import asyncio
import json
import re
from contextlib import suppress

import aiohttp
from aiohttp import web

_VERSION = re.compile(rb'"resourceVersion":"(\d+)"')


class Proxy:
    def __init__(self, plane):
        self._plane = plane
        self.watch_fault = {}
        """By plural: an HTTP status, "error" for an ERROR event, "expire" for one with code 410, or "stall"."""
        self.refuse = lambda request: None
        self.requests = []
        self.failed = 0
        self.failed_paths = set()
        self.version_offset = 0
        """Added to every resourceVersion. To lower it is to restore etcd, as far as a client can tell."""
        self._watches = set()

    async def start(self, tls):
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._plane.credentials("t").tls()))
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def stop(self):
        await self._runner.cleanup()
        await self._session.close()

    def end_watches(self):
        for upstream in self._watches:
            upstream.close()

    def _shifted(self, text, sign):
        return _VERSION.sub(lambda m: b'"resourceVersion":"%d"' % (int(m[1]) + sign * self.version_offset), text)

    async def _handle(self, request):
        query, watching = dict(request.query), "watch" in request.query
        self.requests.append(request)
        fault = self.watch_fault.get(request.path.rpartition("/")[2]) if watching else self.refuse(request)
        if fault:
            self.failed += 1
            self.failed_paths.add(request.path)
            if fault == "stall":
                await web.StreamResponse().prepare(request)
                await asyncio.Event().wait()
            status = {
                "kind": "Status",
                "message": "made to fail",
                "code": {"error": 500, "expire": 410}.get(fault, fault),
            }
            if isinstance(fault, int):
                return web.json_response(status, status=fault)
            return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
        if query.get("resourceVersion", "0") != "0":
            query["resourceVersion"] = str(abs(int(query["resourceVersion"]) - self.version_offset))
        headers = {
            key: request.headers[key] for key in ("Authorization", "Content-Type", "Accept") if key in request.headers
        }
        body = self._shifted(re.sub(rb'"resourceVersion": ', b'"resourceVersion":', await request.read()), -1)
        url = self._plane.server + request.path
        async with self._session.request(
            request.method, url, params=query, headers=headers, data=body or None
        ) as upstream:
            if not watching:
                text = self._shifted(await upstream.read(), 1)
                return web.Response(body=text, status=upstream.status, content_type="application/json")
            response = web.StreamResponse(status=upstream.status)
            self._watches.add(upstream)
            with suppress(aiohttp.ClientError, ConnectionError, asyncio.TimeoutError):
                await response.prepare(request)
                async for line in upstream.content:
                    await response.write(self._shifted(line, 1))
            self._watches.discard(upstream)
            return response
