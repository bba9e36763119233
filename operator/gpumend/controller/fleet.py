"""The operator's picture of the cluster. Everything in it can be rebuilt from the API server.

GpuHealths and GpuRemediations are kept as compressed JSON and parsed for one node at a time: as models, those of
5,000 nodes would take most of a gigabyte.
"""

import json
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

from gpumend.api import keys
from gpumend.api.base import Json, span
from gpumend.api.health import GpuHealth, read_health
from gpumend.api.pause import FleetPause, read_pause
from gpumend.api.policy import Budget
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Phase
from gpumend.controller.history import History
from gpumend.controller.queue import Priority
from gpumend.kube.client import Api
from gpumend.kube.clock import local_now
from gpumend.kube.resources import CONFIG_MAPS, HEALTHS, NODES, POLICIES, REMEDIATIONS, Collection
from gpumend.plan import policies
from gpumend.plan.budget import Claim, Ledger, Room, allowance
from gpumend.plan.decide import stored_claim
from gpumend.plan.facts import Details, NodeFacts, Policy, Presence, View, is_gpu_resource

_CLOSED = {phase.value for phase in Phase if phase.closed}


@dataclass(frozen=True, slots=True)
class Packed:
    version: int
    data: bytes
    notable: bool
    """A GpuHealth with faults, or a GpuRemediation that is open."""

    @classmethod
    def of(cls, body: Json, notable: bool) -> "Packed":
        meta = body["metadata"]
        kept = {key: meta[key] for key in ("name", "uid", "resourceVersion", "generation", "creationTimestamp")}
        slim: Json = {"metadata": kept, **{part: body[part] for part in ("spec", "status") if part in body}}
        return cls(int(meta["resourceVersion"]), zlib.compress(json.dumps(slim).encode(), 1), notable)

    def body(self) -> Json:
        body: Json = json.loads(zlib.decompress(self.data))
        return body


# A node under repair is looked at dozens of times, and most of its objects have not changed in between.
@lru_cache(128)
def _record(packed: Packed) -> GpuRemediation:
    return GpuRemediation.model_validate(packed.body())


@lru_cache(32)
def _health(packed: Packed) -> tuple[GpuHealth, list[str]]:
    return read_health(packed.body())


class Fleet:
    def __init__(
        self, namespace: str, changed: Callable[[str, Priority], None], now: Callable[[], datetime] = local_now
    ) -> None:
        self.now = now
        self.namespace = namespace
        self._changed = changed
        self.nodes: dict[str, NodeFacts] = {}
        self.healths: dict[str, Packed] = {}
        self.records: dict[str, dict[str, Packed]] = {}
        """By node, then by name."""
        self.policies: dict[str, Policy] = {}
        self.policy_bodies: dict[str, Json] = {}
        self.pause = FleetPause()
        self.leases: dict[str, datetime] = {}
        """When each agent's Lease expires."""
        self.ledger = Ledger()
        self.history = History()
        self.covered: Counter[str] = Counter()
        self.policy_of: dict[str, str] = {}
        self._node_of_record: dict[str, str] = {}
        self._pause_version = 0
        self._schedulable: set[str] = set()
        self._control_plane: set[str] = set()

    def names(self, where: Collection) -> set[str]:
        if where.plural == CONFIG_MAPS.plural:
            return {keys.PAUSE_CONFIG_MAP} if self._pause_version else set()
        held: dict[Collection, Iterable[str]] = {
            NODES: self.nodes,
            HEALTHS: self.healths,
            REMEDIATIONS: self._node_of_record,
            POLICIES: self.policies,
        }
        return set(held[where])

    def _entry(self, where: Collection, name: str) -> object:
        if where is REMEDIATIONS:
            return self.records.get(self._node_of_record.get(name, ""), {}).get(name)
        held: dict[Collection, Mapping[str, object]] = {
            NODES: self.nodes,
            HEALTHS: self.healths,
            POLICIES: self.policy_bodies,
        }
        return held[where].get(name) if where in held else self.pause

    async def reread(self, api: Api, where: Collection, name: str) -> None:
        before = self._entry(where, name)
        body = await api.get(where, name)
        if body or self._entry(where, name) is before:  # Or else it was created while "not found" was on its way.
            self.put(where, name, body)

    def put(self, where: Collection, name: str, body: Json | None) -> None:
        """None for an object that is gone. An older version is dropped, since our writes outrun the watch."""
        {
            NODES.plural: self._put_node,
            HEALTHS.plural: self._put_health,
            REMEDIATIONS.plural: self._put_record,
            POLICIES.plural: self._put_policy,
            CONFIG_MAPS.plural: self._put_pause,
        }[where.plural](name, body)

    def priority(self, name: str) -> Priority:
        node, health = self.nodes.get(name), self.healths.get(name)
        held = node is not None and keys.HOLD in node.annotations
        if not held and health and health.notable:
            return Priority.CORDON
        return Priority.REPAIR if held or self.has_open_record(name) else Priority.ROUTINE

    def has_open_record(self, name: str) -> bool:
        return any(record.notable for record in self.records.get(name, {}).values())

    def touch(self, name: str) -> None:
        self._changed(name, self.priority(name))

    def touch_all(self) -> None:
        for name in self.nodes.keys() | self.records.keys():
            self.touch(name)

    def _assign(self, name: str) -> None:
        node = self.nodes.get(name)
        has_gpus = node and (name in self.healths or any(map(is_gpu_resource, node.capacity)) or node.hold)
        policy = policies.choose(self.policies.values(), node) if node and has_gpus else None
        if earlier := self.policy_of.pop(name, None):
            self.covered[earlier] -= 1
        if policy:
            self.policy_of[name] = policy.name
            self.covered[policy.name] += 1

    def _put_node(self, name: str, body: Json | None) -> None:
        earlier = self.nodes.get(name)
        if body and earlier and int(body["metadata"]["resourceVersion"]) <= int(earlier.version):
            return
        node = NodeFacts.of(body) if body else None
        if node:
            self.nodes[name] = node
        else:
            self.nodes.pop(name, None)
        if node != earlier:
            (self._schedulable.add if node and node.schedulable else self._schedulable.discard)(name)
            (self._control_plane.add if node and node.control_plane else self._control_plane.discard)(name)
            self._assign(name)
            self.touch(name)

    def _put_health(self, name: str, body: Json | None) -> None:
        earlier = self.healths.get(name)
        if body is None:
            if self.healths.pop(name, None) is None:
                return
        elif earlier and int(body["metadata"]["resourceVersion"]) <= earlier.version:
            return
        else:
            self.healths[name] = Packed.of(body, bool((body.get("status") or {}).get("faults")))
        if not (earlier and body):
            self._assign(name)
        self.touch(name)

    def _put_record(self, name: str, body: Json | None) -> None:
        node = self._node_of_record.get(name)
        earlier = self.records[node][name] if node else None
        if body and earlier and int(body["metadata"]["resourceVersion"]) <= earlier.version:
            return
        if node:
            del self._node_of_record[name], self.records[node][name]
            if not self.records[node]:
                del self.records[node]
            self.touch(node)
        self.history.put(name, body)
        if body:
            node = self._node_of_record[name] = body["spec"]["nodeName"]
            still_open = (body.get("status") or {}).get("phase") not in _CLOSED
            self.records.setdefault(node, {})[name] = Packed.of(body, still_open)
            self.touch(node)

    def _put_policy(self, name: str, body: Json | None) -> None:
        earlier = self.policy_bodies.get(name)
        if body is None:
            if self.policy_bodies.pop(name, None) is None:
                return
            del self.policies[name]
        else:
            old, new = earlier["metadata"] if earlier else {}, body["metadata"]
            if int(new["resourceVersion"]) <= int(old.get("resourceVersion", 0)):
                return
            self.policy_bodies[name] = body
            same_object = old.get("uid") == new["uid"]
            if same_object and old["generation"] == new["generation"]:
                return
            self.policies[name] = policies.read_policy(body, self.policies[name] if same_object else None, self.now())
        for node in self.nodes:
            self._assign(node)
        self.touch_all()

    def _put_pause(self, name: str, body: Json | None) -> None:
        version = int(body["metadata"]["resourceVersion"]) if body else 0
        if name != keys.PAUSE_CONFIG_MAP or 0 < version <= self._pause_version:
            return
        earlier, self.pause, self._pause_version = self.pause, read_pause((body or {}).get("data") or {}), version
        if self.pause != earlier:
            for node in filter(self.has_open_record, self.records):
                self.touch(node)

    def put_lease(self, name: str, expires: datetime, now: datetime) -> None:
        earlier = self.leases.get(name)
        self.leases[name] = max(expires, earlier or expires)
        if name in self.nodes and (earlier is None or earlier <= now < expires):
            self.touch(name)

    def presence(self, name: str, now: datetime) -> Presence:
        if name in self.leases:
            return Presence.LIVE if self.leases[name] > now else Presence.SILENT
        health = self.healths.get(name)
        return Presence.SILENT if health and (health.body().get("status") or {}).get("agent") else Presence.NEVER

    def room(self, policy: Policy | None, now: datetime, node: str = "", repair: str = "") -> Room:
        name, budget = (policy.name, policy.spec.budget) if policy else ("", Budget())
        room = self.ledger.room(name, allowance(budget, self.covered[name]), now, without=node, repair=repair)
        since = (
            max(now - span(policy.spec.timers.retention), self.pause.resumed_at or datetime.min.replace(tzinfo=UTC))
            if policy
            else now
        )
        last_node: str | None
        if self._control_plane == {node}:
            last_node = "it is the only control-plane node"
        else:
            last_node = None if len(self._schedulable) > (node in self._schedulable) else "no other node is schedulable"
        return replace(
            room, failed_in_a_row=self.history.brake(name, budget.max_failures_in_a_row, since), last_node=last_node
        )

    def recount(self, now: datetime) -> None:
        """The ledger from what is stored, with no reservation in it."""
        ledger = Ledger()
        for name in self.nodes.keys() | self.records.keys():
            if self.has_open_record(name) or (name in self.nodes and self.nodes[name].hold):
                try:
                    ledger.enter(name, stored_claim(self.view(name, now)))
                except ValueError:  # Unreadable, so it is assumed to use all that one node can.
                    ledger.enter(name, Claim(self.policy_of.get(name, ""), held=True, repairing=True))
        for repair, (policy, at) in self.history.admitted.items():
            ledger.begin(policy, repair, at)
        self.ledger = ledger

    def records_of(self, node: str) -> list[GpuRemediation]:
        return [_record(packed) for packed in self.records.get(node, {}).values()]

    def open_records(self) -> Iterator[GpuRemediation]:
        for of_node in self.records.values():
            yield from (GpuRemediation.model_validate(packed.body()) for packed in of_node.values() if packed.notable)

    def view(self, name: str, now: datetime, details: Details | None = None, *, fresh: bool = False) -> View:
        packed = self.healths.get(name)
        health, unreadable = _health(packed) if packed else (None, [])
        records = self.records_of(name)
        active = next((record for record in records if not record.status.phase.closed), None)
        # A deleted Node has no labels to select it by, but its repair still needs that policy's timers.
        orphaned = active.status.policy if active and name not in self.nodes else None
        policy = self.policies.get(orphaned or self.policy_of.get(name, ""))
        return View(
            name=name,
            now=now,
            node=self.nodes.get(name),
            health=health,
            unreadable=unreadable,
            policy=policy,
            records=records,
            agent=self.presence(name, now),
            room=self.room(policy, now, name, active.name if active else ""),
            namespace=self.namespace,
            pause=self.pause,
            restarts=self.history.restarts,
            details=details,
            fresh=fresh,
        )
