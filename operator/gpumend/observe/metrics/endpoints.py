"""/metrics, /healthz and /readyz. Liveness is that the event loop answers, whatever the GPU or the API server do."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest


def parse_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (port.isdigit() and int(port) < 65536):
        raise ValueError(f"{address!r} is not an address such as 127.0.0.1:8080")
    return host.strip("[]"), int(port)


@asynccontextmanager
async def serving(address: str | None, registry: CollectorRegistry, ready: Callable[[], bool]) -> AsyncIterator[None]:
    if not address:
        yield
        return

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok") if ready() else web.Response(text="not ready", status=503)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", healthz), web.get("/readyz", readyz)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, port = parse_address(address)
        await web.TCPSite(runner, host or None, port).start()
        yield
    finally:
        await runner.cleanup()
