"""Finds the nodes whose kubelets reject GPU pods. It watches only pods that have failed, and keeps none of them."""

import asyncio
import logging
import sys
import time
from collections import defaultdict
from contextlib import suppress

from gpumend.api.base import Json
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube.client import Api, ApiError
from gpumend.kube.resources import PODS
from gpumend.kube.store import Store
from gpumend.plan import rejected_pods
from gpumend.plan.rejected_pods import Admission, NodePods

log = logging.getLogger(__name__)

GATHER_FOR = 1.0
"""Seconds. A controller can have a node reject dozens of pods in one."""
JUDGE_AGAIN_AFTER = 30.0
MOST_UNJUDGED = 16
AT_ONCE = 8


class Rejections:
    def __init__(self, api: Api, fleet: Fleet) -> None:
        self._api, self._fleet = api, fleet
        self._store = Store("uid", self._take, lambda: None)
        self._node_of: dict[str, str] = {}
        """Of each failed pod, by UID."""
        self._unjudged: defaultdict[str, list[Admission]] = defaultdict(list)
        self._last_started: dict[str, Admission] = {}
        """By node, the latest GPU pod that it started and that has failed since."""
        self._news = asyncio.Event()

    def _take(self, uid: str, pod: Json | None) -> None:
        fleet = self._fleet
        if pod is None:
            if (gone_from := self._node_of.pop(uid, None)) is not None:
                fleet.failed_pods.counts[gone_from] -= 1
            return
        node = pod["spec"].get("nodeName")
        if not node or uid in self._node_of:
            return
        self._node_of[uid] = sys.intern(node)
        fleet.failed_pods.counts[node] += 1
        with suppress(ValueError, OverflowError):  # One odd pod must not stop the watch.
            self._note(node, rejected_pods.admission_of(pod, fleet.clock_skew(node)))

    def _note(self, node: str, found: Admission | None) -> None:
        if found is None or found.at <= self._api.now() - rejected_pods.WITHIN:
            return
        if found.refusal is None:
            self._last_started[node] = max(found, self._last_started.get(node, found), key=lambda each: each.order)
        else:
            self._unjudged[node] = sorted((*self._unjudged[node], found), key=lambda each: each.order)[-MOST_UNJUDGED:]
            self._news.set()

    async def _pods(self, name: str) -> NodePods:
        pages = self._api.pages(PODS, fieldSelector=f"spec.nodeName={name},status.phase!=Failed", resourceVersion="0")
        pods = [pod async for page in pages for pod in page["items"]] if name in self._fleet.policy_of else []
        return NodePods.of(pods, self._api.now(), self._fleet.clock_skew(name))

    async def _judge(self, name: str) -> None:
        """Counts the node's new rejections against it where they are its doing, and drops those that are outdated."""
        fleet, new = self._fleet, self._unjudged.pop(name, [])
        earlier = fleet.failed_pods.rejections.get(name, [])
        try:
            pods = await self._pods(name)
        except (ApiError, ValueError) as error:
            log.warning("%s: cannot tell why it rejects pods: %s", name, error)
            self._unjudged[name] = [*new, *self._unjudged[name]][-MOST_UNJUDGED:]
            return
        node, skew = fleet.nodes.get(name) if name in fleet.policy_of else None, fleet.clock_skew(name)
        counted = (each for each in new if node and rejected_pods.is_nodes_doing(each, node, pods, skew))
        admitted = filter(None, (*pods.admitted, self._last_started.get(name)))
        fleet.failed_pods.put_rejections(name, rejected_pods.in_a_row([*earlier, *counted], admitted, pods.now))

    async def _judge_all(self, names: list[str]) -> None:
        for start in range(0, len(names), AT_ONCE):
            await asyncio.gather(*map(self._judge, names[start : start + AT_ONCE]))

    def _forget_old(self) -> None:
        fleet, since = self._fleet, self._api.now() - rejected_pods.WITHIN
        self._last_started = {node: each for node, each in self._last_started.items() if each.at > since}
        fleet.failed_pods.counts = +fleet.failed_pods.counts
        for node in [node for node, counted in fleet.failed_pods.rejections.items() if counted[-1].at <= since]:
            fleet.failed_pods.put_rejections(node, [])

    async def _keep_judging(self) -> None:
        fleet = self._fleet
        while not self._store.listed:
            await asyncio.sleep(GATHER_FOR / 10)
        await self._judge_all(list(self._unjudged))
        fleet.failed_pods.known = True
        for name in [name for name, node in fleet.nodes.items() if node.condition and node.condition[0] == "False"]:
            fleet.touch(name)
        due = time.monotonic() + JUDGE_AGAIN_AFTER
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(due - time.monotonic()):
                    await self._news.wait()
            await asyncio.sleep(GATHER_FOR)
            self._news.clear()
            names = set(self._unjudged)
            if time.monotonic() >= due:  # A node that is still in service may have started a pod since.
                due = time.monotonic() + JUDGE_AGAIN_AFTER
                self._forget_old()
                names.update(filter(fleet.failed_pods.rejects_pods, fleet.failed_pods.rejections))
            await self._judge_all(list(names))

    async def run(self) -> None:
        """Keeps the Fleet's rejections up to date, for ever."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._api.feed(PODS, self._store, fields="status.phase=Failed"))
            tasks.create_task(self._keep_judging())
