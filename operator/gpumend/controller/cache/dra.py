"""The GPUs that DRA serves on each node, and gpumend's DeviceTaintRules. A cluster may have neither."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, TypeVar

from gpumend.api import dra
from gpumend.api.base import Json
from gpumend.api.dra import NodeDevices, Slice, TaintRule
from gpumend.kube.client import Api
from gpumend.kube.dra import Served, slices_of
from gpumend.kube.store import Store
from gpumend.plan import isolation
from gpumend.plan.snapshot import NodeSnapshot

log = logging.getLogger(__name__)

T = TypeVar("T", Slice, TaintRule)
NO_RIGHT = "the operator may not write DeviceTaintRules; set the chart's operator.permissions.deviceTaints"


class _ByNode(Generic[T]):
    def __init__(self, read: Callable[[Json], T | None], changed: Callable[[str], None]) -> None:
        self._read: Callable[[Json], T | None] = read
        self._changed = changed
        self._node_of: dict[str, str] = {}
        self.on: dict[str, dict[str, T]] = {}
        """By node, then by name."""
        self.store = Store("name", self._take, lambda: None)

    def _take(self, name: str, body: Json | None) -> None:
        try:
            found = self._read(body) if body else None
        except (KeyError, ValueError) as error:  # One odd object must not stop the watch.
            log.warning("cannot read %s: %r", name, error)
            found = None
        node = self._node_of.pop(name, None)
        earlier = self.on[node].pop(name) if node else None
        if node and not self.on[node]:
            del self.on[node]
        if found:
            self._node_of[name], self.on.setdefault(found.node, {})[name] = found.node, found
        if found != earlier:
            for each in {each.node for each in (earlier, found) if each}:
                self._changed(each)

    def clear(self) -> None:
        for name in list(self.store.versions):
            self.store.put(name, None)


class DraCache:
    def __init__(self, changed: Callable[[str], None]) -> None:
        """`changed` gets the name of each node whose devices or rules have changed."""
        self.served = Served()
        """What may be read, and of rules also written."""
        self.no_rules: str | None = dra.NOT_SERVED
        self.slices, self.rules = _ByNode(Slice.of, changed), _ByNode(TaintRule.of, changed)

    def use(self, served: Served, *, may_taint: bool) -> None:
        """Takes what the cluster serves, and forgets what can no longer be kept up to date."""
        self.no_rules = dra.NOT_SERVED if served.rules is None else None if may_taint else NO_RIGHT
        self.served = served if may_taint else served._replace(rules=None)
        if self.served.slices is None:
            self.slices.clear()
        if self.served.rules is None:
            self.rules.clear()

    def of_node(self, name: str) -> NodeDevices:
        return NodeDevices.of(
            self.slices.on.get(name, {}).values(), self.rules.on.get(name, {}).values(), self.no_rules
        )

    async def reread(self, api: Api, snapshot: NodeSnapshot) -> None:
        """Reads the devices and rules of a node with a card out from the API server again."""
        (slices, rules), node = self.served, snapshot.name
        if not (slices and rules and (snapshot.dra.rules or isolation.held_gpu(snapshot))):
            return
        await self.slices.store.relist(self.slices.on.get(node, {}), api.pages(slices, fieldSelector=slices_of(node)))
        devices = {*(rule.device for rule in snapshot.dra.rules), *isolation.wanted_rules(snapshot)}
        names = (dra.rule_name(node, device) for device in devices)
        await asyncio.gather(*(self.rules.store.reread(name, api.get(rules, name)) for name in names))

    async def taint(self, api: Api, node: str, device: str) -> None:
        if where := self.served.rules:
            self.rules.store.put(dra.rule_name(node, device), await api.create(where, dra.rule_body(node, device)))

    async def delete(self, api: Api, rule: TaintRule) -> None:
        if where := self.served.rules:
            await api.delete(where, rule.name, uid=rule.uid)
            await self.rules.store.reread(rule.name, api.get(where, rule.name))
