"""What all parts of a soak share: the sandbox, the dice, the clock, the waits, and the notes for the checker."""

import asyncio
import itertools
import random
import time
from collections import Counter
from contextlib import suppress

from gpumend.api import keys
from gpumend.kube.client import ApiError
from gpumend.kube.resources import DEPLOYMENTS, HEALTHS, INCIDENTS, MAINTENANCES, REMEDIATIONS
from gpumend.sandbox import manifests

PATIENCE = 900
"""Seconds. A mild fault can be queued behind worse ones for several minutes."""
PATIENCE_AT_THE_END = 240
"""Counted from the last fault."""


class GaveUp(Exception):
    """A wait ran out."""


class Stage:
    def __init__(self, box, history, seed, faults, minutes, say):
        self.box, self.history, self.say = box, history, say
        self.random = random.Random(seed)
        self.tally, self.kinds = Counter(), Counter()
        self.episodes, self.stalls, self.refusals, self.mishaps, self.bad_links = [], [], [], [], {}
        self._faults, self._minutes = faults, minutes
        self._began, self._ended = time.monotonic(), None
        self._numbers = itertools.count()

    def begin(self):
        self._began = time.monotonic()

    @property
    def share_done(self):
        return max(self.tally["faults"] / self._faults, (time.monotonic() - self._began) / 60 / self._minutes)

    def is_over(self):
        if self._ended is None and self.share_done >= 1:
            self._ended = time.monotonic()
        return self._ended is not None

    def note_mishap(self, line):
        self.mishaps.append(line)
        self.say(line)

    # Waits

    async def comes_within(self, seconds, done):
        """The first true value of `done`, or None if there is none in time or soon after the last fault."""
        deadline = time.monotonic() + seconds
        while not (found := done()):
            if time.monotonic() > (min(deadline, self._ended + PATIENCE_AT_THE_END) if self.is_over() else deadline):
                return None
            await asyncio.sleep(0.3)
        return found

    async def until(self, what, done, nodes=()):
        """The first true value of `done`. If none comes, GaveUp says what was awaited, and how `nodes` stand."""
        began = time.monotonic()
        if found := await self.comes_within(PATIENCE, done):
            return found
        states = (
            f"; {node} has the faults {[fault['id'] for fault in self.history.serious_faults(node)]}"
            f" and waits for {self.history.waits(node)}"
            for node in nodes
        )
        raise GaveUp(f"waited {time.monotonic() - began:.0f} s in vain until {what}{''.join(states)}")

    async def pause(self, seconds):
        """Sleeps, but not past the last fault."""
        await self.comes_within(seconds, self.is_over)

    async def rounds(self, every):
        """Counts rounds that begin at least so many seconds apart, until the last fault. There is always one."""
        for number in itertools.count():
            due = time.monotonic() + every
            yield number
            await self.pause(due - time.monotonic())
            if self.is_over():
                return

    async def until_in_service(self, nodes):
        def well():
            return not any(self.history.open_records(node) or self.history.serious_faults(node) for node in nodes)

        await self.until(f"{', '.join(nodes)} are in service", well, nodes)

    async def until_one_pod_on_each(self, kubelets, namespace):
        """The namespace's pod on each node, once every agent has reported it."""

        def reported():
            found = []
            for kubelet in kubelets:
                tenants = [t for t in kubelet.machine.tenants.values() if t.path.startswith(f"{namespace}/")]
                gpus = self.history.status(HEALTHS, kubelet.name).get("gpus", [])
                if len(tenants) != 1 or not any(tenants[0].path in gpu.get("pods", []) for gpu in gpus):
                    return None
                found += tenants
            return found

        nodes = [kubelet.name for kubelet in kubelets]
        return await self.until(f"each of {', '.join(nodes)} runs one pod of {namespace}", reported, nodes)

    def has_open_incident(self, workload):
        incidents = (body for (plural, _), body in self.history.latest.items() if plural == INCIDENTS.plural)
        ours = (body for body in incidents if body["spec"]["workload"]["name"] == workload)
        return any(body.get("status", {}).get("phase") not in ("Restarted", "Ended") for body in ours)

    # What people do

    async def run_one_pod_on_each(self, kubelets, namespace):
        """Each has one GPU, and a Deployment with its node's name."""
        for kubelet in kubelets:
            pod = manifests.pod_spec(1, nodeSelector={"kubernetes.io/hostname": kubelet.name})
            await self.box.api.create(DEPLOYMENTS.within(namespace), manifests.deployment(kubelet.name, 1, pod))
        await self.until_one_pod_on_each(kubelets, namespace)

    async def release(self, record, *, replaced=False):
        release = {"id": str(time.monotonic()), "replaced": replaced}
        with suppress(ApiError):  # Whoever asked looks again.
            await self.box.api.patch(REMEDIATIONS, record["metadata"]["name"], {"spec": {"release": release}})

    async def ask_for_work(self, nodes, spec):
        """Creates a GpuMaintenance, and returns its name."""
        name, spec = f"work-{next(self._numbers)}", {"nodes": list(nodes), "maxUnavailable": 2, **spec}
        body = {"apiVersion": keys.API_VERSION, "kind": "GpuMaintenance", "metadata": {"name": name}, "spec": spec}
        await self.box.api.create(MAINTENANCES, body)
        self.tally["maintenances"] += 1
        return name

    def has_finished(self, work):
        return "finishedAt" in self.history.status(MAINTENANCES, work)

    async def maintain(self, nodes, spec, cancel_after=None):
        """Asks for planned work, and deletes it when it has finished or after so many seconds."""
        name = await self.ask_for_work(nodes, spec)
        try:
            if cancel_after:
                await self.comes_within(cancel_after, lambda: self.has_finished(name))
            else:
                await self.until(f"{name}, {spec}, has finished", lambda: self.has_finished(name), nodes)
        finally:
            await self.box.api.delete(MAINTENANCES, name)
