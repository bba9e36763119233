"""The least that any operator could do: watch GpuHealths, and cordon a node that has a fault."""

import asyncio
import sys

from gpumend.kube.client import Api
from gpumend.kube.login import login
from gpumend.kube.resources import HEALTHS, NODES


async def main(prefix):
    async with Api(login, timeout=120) as api, asyncio.TaskGroup() as tasks:
        slots = asyncio.Semaphore(16)

        async def cordon(name):
            async with slots:
                await api.patch(NODES, name, {"spec": {"unschedulable": True}})

        version = (await api.request("GET", HEALTHS.path(), params={"limit": "1"}))["metadata"]["resourceVersion"]
        print("watching", flush=True)
        while True:
            async for event in api.watch(HEALTHS, version):
                body = event["object"]
                version = body["metadata"]["resourceVersion"]
                if body.get("status", {}).get("faults") and body["metadata"]["name"].startswith(prefix):
                    tasks.create_task(cordon(body["metadata"]["name"]))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
