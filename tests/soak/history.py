"""Follows the API server through a soak: every event in order, and the latest state."""

import asyncio
from collections import defaultdict

from gpumend.kube.client import ApiError
from gpumend.kube.resources import HEALTHS, NODES, REMEDIATIONS

CLOSED = ("Succeeded", "Cancelled")


class History:
    def __init__(self, api):
        self.api = api
        self.events = []
        self.latest = {}
        """The last version of each object that exists, by plural and name."""
        self.gaps = []
        self._known = defaultdict(dict)
        """The same, by collection and UID."""
        self._open = defaultdict(dict)

    async def follow(self, where):
        version, _ = await self._catch_up(where)
        while True:
            try:
                async for event in self.api.watch(where, version):
                    version = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] != "BOOKMARK":
                        self._note(where, event["type"], event["object"])
            except ApiError as error:
                if error.status == 410:  # The version of a kind that has long been quiet expires, with nothing missed.
                    version, missed = await self._catch_up(where)
                    if missed:
                        self.gaps.append(f"the watch of {where.path()} missed changes to {missed} objects")
                else:
                    await asyncio.sleep(0.5)

    async def _catch_up(self, where):
        """Notes how a listing differs from the events so far. Returns its version, and how many objects differed."""
        listed, before = await self._list_from_cache(where), len(self.events)
        version, known = listed["metadata"]["resourceVersion"], dict(self._known[where])
        for body in listed["items"]:
            earlier = known.pop(body["metadata"]["uid"], None)
            if not earlier or earlier["metadata"]["resourceVersion"] != body["metadata"]["resourceVersion"]:
                self._note(where, "MODIFIED" if earlier else "ADDED", body)
        for body in known.values():
            self._note(where, "DELETED", {**body, "metadata": {**body["metadata"], "resourceVersion": version}})
        return version, len(self.events) - before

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
        self.latest[where.plural, name] = self._known[where][body["metadata"]["uid"]] = body
        if kind == "DELETED":
            del self.latest[where.plural, name], self._known[where][body["metadata"]["uid"]]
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

    def status(self, where, name):
        """Empty if there is no such object."""
        return self.latest.get((where.plural, name), {}).get("status", {})

    def serious_faults(self, node):
        return [fault for fault in self.status(HEALTHS, node).get("faults", []) if fault["severity"] != "Info"]

    def waits(self, node=None):
        """What each open GpuRemediation waits for."""
        return [record.get("status", {}).get("waiting", {}) for record in self.open_records(node)]

    async def version(self):
        """A resourceVersion between all earlier writes and all later ones."""
        listed = await self.api.request("GET", NODES.path(), params={"limit": "1"})
        return int(listed["metadata"]["resourceVersion"])
