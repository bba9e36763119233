"""Faults beyond one GPU: a flapping port, a failed switch, a throttled GPU and a maintenance notice."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from gpumend.api.base import Json, span
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import RemediationStatus, WaitReason
from gpumend.api.vocabulary import Code, Phase
from gpumend.kube.resources import POLICIES
from gpumend.sandbox import manifests, notices
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import (
    POLICY,
    Result,
    Row,
    Story,
    poll,
    read_back,
    records_of,
    seconds_between,
    serve_on,
)
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.incidents import Readback, differences
from gpumend.sandbox.racks import SWITCH_LABEL

FLAPPING, THROTTLED, MAINTAINED = "gpu-8", "gpu-9", "gpu-10"
SWITCH = "rack-*"
RACK = tuple(f"rack-{number}" for number in range(1, 9))
POOL = "whole-node"
SHARED_WITHIN = "6s"
STORIES = (
    Story("port-flap", FLAPPING, "An InfiniBand port flaps for a while"),
    Story("heat", THROTTLED, "An H100 overheats, and runs at 345 MHz"),
    Story("notice", MAINTAINED, "The cloud gives notice of maintenance"),
    Story("switch", SWITCH, "A switch fails under eight nodes, and recovers", other_subjects=RACK[:1]),
)
_CODES = {FLAPPING: Code.PORT_FLAPPING, THROTTLED: Code.THERMAL_SLOWDOWN, MAINTAINED: "maintenance"}

_POLICY: Json = {
    **POLICY,
    "priority": 1,
    "nodeSelector": {"matchLabels": {"pool": POOL}},
    "timers": {**manifests.SHORT_TIMERS["timers"], "sharedWithin": SHARED_WITHIN, "clearFor": "1s"},
    # Only the shared incident keeps the rack's pods from being evicted.
    "drain": {**manifests.SHORT_TIMERS["drain"], "degradedFinishWithin": "0s"},
}


def _waits_drained(status: RemediationStatus) -> bool:
    return bool(status.evicted_pods and status.waiting and status.waiting.reason == WaitReason.RECOVERY)


def _is_member(status: RemediationStatus) -> bool:
    return bool(status.waiting and status.waiting.reason == WaitReason.SHARED_INCIDENT)


def _has_ended(status: RemediationStatus) -> bool:
    return status.finished_at is not None


async def _is(sandbox: Sandbox, node: str, state: Callable[[RemediationStatus], bool]) -> bool:
    return any(state(record.status) for record in await records_of(sandbox, node))


async def _until(sandbox: Sandbox, node: str, state: Callable[[RemediationStatus], bool]) -> None:
    await poll(lambda: _is(sandbox, node, state))


async def _flap(sandbox: Sandbox) -> None:
    """Flaps a port until its node is drained."""
    while not await _is(sandbox, FLAPPING, _waits_drained):
        sandbox.nodes[FLAPPING].machine.flap_port(0)
        await asyncio.sleep(1)


async def _throttle(sandbox: Sandbox) -> None:
    sandbox.nodes[THROTTLED].machine.throttle_gpu(0)
    await _until(sandbox, THROTTLED, _waits_drained)


async def _maintain(sandbox: Sandbox) -> None:
    await notices.give(sandbox.api, MAINTAINED)
    await _until(sandbox, MAINTAINED, _waits_drained)
    await notices.give(sandbox.api, MAINTAINED, given=False)
    await _until(sandbox, MAINTAINED, _has_ended)


def _problems(found: Readback, code: str, evictions: int, *, returns: bool) -> list[str]:
    statuses = [record.status for record in found.records]
    asks = any(status.waiting and status.waiting.needs_person for status in statuses)
    return differences(
        {
            "the fault": ({fault.code for status in statuses for fault in status.faults}, {code}),
            "the phase": ([status.phase for status in statuses], [Phase.SUCCEEDED if returns else Phase.WAITING]),
            "the list of other steps": ([step.rung for status in statuses for step in status.steps], []),
            "pods evicted": (found.evicted, evictions),
            "cordoned before": (any(status.cordoned_at for status in statuses), True),
            "cordoned": (found.node.cordoned, not returns),
            "asking for a person": (asks, not returns),
        }
    )


def _row(name: str, found: Sequence[Readback]) -> Row:
    statuses = [record.status for each in found for record in each.records]
    faults = [fault for status in statuses for fault in status.faults]
    start = min((fault.first_seen for fault in faults), default=None)
    end = max((status.finished_at for status in statuses if status.finished_at), default=None)
    return Row(
        node=name,
        fault=(faults[0].code or faults[0].kind) if faults else "none",
        steps=", ".join(sorted({status.rung for status in statuses if status.rung})) or "none",
        evicted=str(sum(each.evicted for each in found)),
        time=seconds_between(start, end),
        now="held" if any(each.node.cordoned for each in found) else "in service",
    )


@dataclass
class WholeNode:
    name: ClassVar[str] = "node"
    title: ClassVar[str] = "Faults beyond the GPU"
    stories: Sequence[Story] = STORIES
    incident_sizes: list[int] = field(default_factory=list)
    """The number of nodes in each shared incident that the policy listed while the switch was down."""

    def only(self, names: Collection[str]) -> "WholeNode":
        return WholeNode([story for story in self.stories if story.name in names])

    @property
    def _nodes(self) -> list[str]:
        return [node for story in self.stories for node in (RACK if story.subject == SWITCH else [story.subject])]

    async def set_up(self, sandbox: Sandbox) -> None:
        async def add(node: str) -> None:
            machine = Machine(2)
            machine.connect_rdma(2)
            await sandbox.add_node(node, machine, {"pool": POOL, SWITCH_LABEL: "leaf-1"})
            await serve_on(sandbox, node, gpus_per_pod=2, may_move=False)

        await sandbox.api.create(POLICIES, manifests.policy(POOL, _POLICY))
        await asyncio.gather(*map(add, self._nodes))

    async def _fail_switch(self, sandbox: Sandbox) -> None:
        for node in RACK:
            sandbox.nodes[node].machine.set_port(1, up=False)
        for node in RACK:
            await _until(sandbox, node, _is_member)
        await asyncio.sleep(span(SHARED_WITHIN).total_seconds() + 1)  # A node on its own would now be drained.
        policy = await sandbox.api.request("GET", POLICIES.path(POOL))
        incidents = PolicyStatus.model_validate(policy["status"]).shared_incidents
        self.incident_sizes = [incident.nodes for incident in incidents or []]
        for node in RACK:
            sandbox.nodes[node].machine.set_port(1, up=True)

    async def _play_network(self, sandbox: Sandbox) -> None:
        # One after the other, or the flapping port would be put down to the switch.
        if FLAPPING in self._nodes:
            await _flap(sandbox)
        if RACK[0] in self._nodes:
            await self._fail_switch(sandbox)
        for node in {FLAPPING, *RACK} & set(self._nodes):
            await _until(sandbox, node, _has_ended)

    async def play(self, sandbox: Sandbox) -> None:
        alone = {THROTTLED: _throttle, MAINTAINED: _maintain}
        await asyncio.gather(self._play_network(sandbox), *(alone[n](sandbox) for n in self._nodes if n in alone))

    async def _result_of_switch(self, sandbox: Sandbox) -> Result:
        rack = [await read_back(sandbox, node) for node in RACK]
        problems = differences({"the size of each shared incident": (self.incident_sizes, [len(RACK)])})
        for found in rack:
            problems += [f"{found.node.name}: {each}" for each in _problems(found, Code.PORT_DOWN, 0, returns=True)]
        sizes = " and ".join(map(str, self.incident_sizes))
        return Result(_row(SWITCH, rack), problems, sizes and f"{sizes} nodes were one shared incident")

    async def _result(self, sandbox: Sandbox, subject: str) -> Result:
        if subject == SWITCH:
            return await self._result_of_switch(sandbox)
        found = await read_back(sandbox, subject)
        note = "it is held until a person releases it" if found.node.cordoned else ""
        return Result(_row(subject, [found]), _problems(found, _CODES[subject], 1, returns=subject != THROTTLED), note)

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        return [await self._result(sandbox, story.subject) for story in self.stories]
