"""The sandbox's etcd, through its JSON gateway."""

from base64 import b64decode, b64encode

import aiohttp


def _encoded(text):
    return b64encode(text.encode()).decode()


class Etcd:
    MOST_AT_ONCE = 50

    def __init__(self, plane):
        flags = dict(word.split("=", 1) for word in plane.processes["etcd"].command[1:])
        self._session = aiohttp.ClientSession(flags["--listen-client-urls"], raise_for_status=True)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self._session.close()

    async def _call(self, method, body):
        async with self._session.post(f"/v3/kv/{method}", json=body) as response:
            return await response.json()

    async def get(self, key):
        (found,) = (await self._call("range", {"key": _encoded(key)}))["kvs"]
        return b64decode(found["value"]).decode()

    async def put(self, values):
        puts = [{"requestPut": {"key": _encoded(key), "value": _encoded(value)}} for key, value in values.items()]
        await self._call("txn", {"success": puts})
