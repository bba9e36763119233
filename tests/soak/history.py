"""Follows the API server through a soak: every event in order, and the latest state."""

import asyncio
from collections import defaultdict

from gpumend.kube.client import ApiError
from gpumend.kube.resources import NODES, REMEDIATIONS

CLOSED = ("Succeeded", "Cancelled")


class History:
    def __init__(self, api):
        self.api = api
        self.events = []
        self.latest = {}
        """The last version of each object that exists, by plural and name."""
        self._open = defaultdict(dict)

    async def follow(self, where):
        listed = await self._list_from_cache(where)
        version = listed["metadata"]["resourceVersion"]
        for body in listed["items"]:
            self._note(where, "ADDED", body)
        while True:  # A gap in the history would be an ApiError, and end the run.
            async for event in self.api.watch(where, version):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(where, event["type"], event["object"])

    async def _list_from_cache(self, where):
        """A listing from etcd can be older than the start of a new CRD's watch cache, which then refuses the watch."""
        while True:
            try:
                return await self.api.request("GET", where.path(), params={"resourceVersion": "0"})
            except ApiError as error:
                if error.status != 429:  # The answer until the cache is ready.
                    raise
                await asyncio.sleep(0.2)

    def _note(self, where, kind, body):
        name = body["metadata"]["name"]
        body["metadata"].pop("managedFields", None)
        self.events.append((where.plural, kind, body))
        self.latest[where.plural, name] = body
        if kind == "DELETED":
            del self.latest[where.plural, name]
        if where is REMEDIATIONS:
            of_node = self._open[body["spec"]["nodeName"]]
            of_node[name] = body
            if kind == "DELETED" or body.get("status", {}).get("phase") in CLOSED:
                del of_node[name]

    def forget_the_past(self):
        """Makes the present state the one that the run begins with."""
        self.events = [(plural, "ADDED", body) for (plural, _), body in self.latest.items()]

    def open_records(self, node=None):
        groups = [self._open[node]] if node else self._open.values()
        return [record for group in groups for record in group.values()]

    async def version(self):
        """A resourceVersion between all earlier writes and all later ones."""
        listed = await self.api.request("GET", NODES.path(), params={"limit": "1"})
        return int(listed["metadata"]["resourceVersion"])
