"""Watches the API server from outside, and notes when each thing was seen."""

import asyncio
import os
import time
from collections import Counter, defaultdict
from pathlib import Path

from gpumend.kube.resources import EVENTS, HEALTHS, NODES, PODS, POLICIES, REMEDIATIONS


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


class Witness:
    def __init__(self, api):
        self._api = api
        self._changed = asyncio.Event()
        self._tasks = []
        self._allocatable = {}
        self.seen = defaultdict(list)
        """For each node, (time, what)."""
        self.records = defaultdict(list)
        """For each node, the names of its repairs."""
        self.writes = Counter()
        """By the name of a node or policy, and the kind of object. Events and Leases aside."""
        self.events = 0

    async def start(self, *kinds):
        self.stop()
        for collection in kinds or (NODES, HEALTHS, REMEDIATIONS, POLICIES, PODS, EVENTS):
            listed = await self._api.request("GET", collection.path(), params={"limit": "1"})
            self._tasks.append(asyncio.create_task(self._watch(collection, listed["metadata"]["resourceVersion"])))

    def stop(self):
        while self._tasks:
            self._tasks.pop().cancel()

    async def _watch(self, collection, version):
        while True:
            async for event in self._api.watch(collection, version):
                version = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._note(collection, event["type"], event["object"])
                    self._changed.set()

    def _note(self, collection, kind, body):
        spec, status = body.get("spec", {}), body.get("status", {})
        node, facts = spec.get("nodeName", body["metadata"]["name"]), []
        if collection is EVENTS:
            self.events += body.get("source", {}).get("component") == "gpumend"
        elif collection is PODS:
            meta = body["metadata"]
            works = status.get("phase") == "Running" and meta["namespace"] == "team" and "deletionTimestamp" not in meta
            facts = ["pod gone"] if kind == "DELETED" else ["job running"] if works else []
        elif collection is NODES:
            gpus = status["allocatable"].get("nvidia.com/gpu")
            by_kubelet = self._allocatable.setdefault(node, status["capacity"].get("nvidia.com/gpu")) != gpus
            self._allocatable[node] = gpus
            self.writes[node, collection.plural] += not by_kubelet
            facts = ["cordoned" if spec.get("unschedulable") else "uncordoned"]
            facts += ["check passed"] if by_kubelet and gpus != "0" else []
        elif kind != "DELETED":
            self.writes[node, collection.plural] += 1
            if collection is REMEDIATIONS and kind == "ADDED":
                self.records[node].append(body["metadata"]["name"])
            order, answer = spec.get("order", {}), status.get("order", {})
            facts = ["ordered"] if order.get("action") == "ResetGPU" else []
            if order.get("action") == "Verify" and (answer.get("id"), answer.get("state")) == (
                order["id"],
                "Succeeded",
            ):
                facts = ["check passed"]
            facts += ["succeeded"] if status.get("phase") == "Succeeded" else []
        self.seen[node] += [(time.perf_counter(), fact) for fact in facts]

    def times(self, node, what, after):
        return [at for at, fact in self.seen[node] if fact == what and at >= after]

    async def first(self, node, what, after):
        async with asyncio.timeout(120):
            while not (times := self.times(node, what, after)):
                self._changed.clear()
                await self._changed.wait()
        return times[0]
