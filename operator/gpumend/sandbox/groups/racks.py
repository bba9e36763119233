"""Racks and links: one failed NVLink, a failed switch tray, and a network test that finds a slow node."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from gpumend.api import keys
from gpumend.api.base import Json
from gpumend.api.maintenance import GpuMaintenance, MaintenanceStatus, PlannedStep
from gpumend.api.network_test import NetworkTestStatus
from gpumend.api.policy import PolicyStatus
from gpumend.api.remediation import WaitReason
from gpumend.api.verdict import worst_fault
from gpumend.api.vocabulary import Code, Phase
from gpumend.kube.resources import MAINTENANCES, POLICIES
from gpumend.sandbox import manifests, network_test, racks
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import (
    POLICY,
    Result,
    Row,
    Story,
    differences,
    poll,
    read_back,
    records_of,
    seconds_between,
)
from gpumend.sandbox.hardware import Machine
from gpumend.sandbox.incidents import Readback, steps_of

LINK, TRAY, SLOW = "nvl-*", "tray-*", "net-*"
NODES = {
    subject: [subject.replace("*", str(n)) for n in range(1, 5 if subject == SLOW else 4)]
    for subject in (LINK, TRAY, SLOW)
}
FAILED, SLOWED, TEST = NODES[LINK][0], NODES[SLOW][2], "pairs"
STORIES = (
    Story(
        "nvlink", LINK, "One NVLink fails, and every GPU of its rack logs an error", other_subjects=tuple(NODES[LINK])
    ),
    Story("switch-tray", TRAY, "A switch tray takes links from a whole rack", other_subjects=tuple(NODES[TRAY][:1])),
    Story("slow-link", SLOW, "A network test finds the slow node of four", other_subjects=(TEST, SLOWED)),
)
POOL = {"pool": "racks"}
_LABELS = {
    LINK: {racks.RACK_LABEL: "nvl72-a"},
    TRAY: {racks.RACK_LABEL: "nvl72-b"},
    SLOW: {racks.SWITCH_LABEL: "leaf-2"},
}
_POLICY: Json = {
    **POLICY,
    "priority": 1,
    "nodeSelector": {"matchLabels": POOL},
    "timers": {**manifests.SHORT_TIMERS["timers"], "sharedWithin": "6s", "clearFor": "1s"},
    "networkTest": {"job": network_test.JOB},
}


def _machines(sandbox: Sandbox, subject: str) -> list[Machine]:
    return [sandbox.nodes[node].machine for node in NODES[subject]]


async def _all_have_ended(sandbox: Sandbox, subject: str, at_least: int = 1) -> bool:
    records = [await records_of(sandbox, node) for node in NODES[subject]]
    return len(records[0]) >= at_least and all(each and all(r.status.finished_at for r in each) for each in records)


async def _all_wait_for(sandbox: Sandbox, nodes: Sequence[str], reason: WaitReason) -> bool:
    waits = [record.status.waiting for node in nodes for record in (await records_of(sandbox, node))[-1:]]
    return [wait and wait.reason for wait in waits] == [reason] * len(nodes)


async def _test_status(sandbox: Sandbox) -> MaintenanceStatus:
    body = await sandbox.api.get(MAINTENANCES, TEST)
    return GpuMaintenance.model_validate(body).status if body else MaintenanceStatus()


async def _test_network(sandbox: Sandbox) -> None:
    async def over() -> bool:
        return (await _test_status(sandbox)).phase.finished and await _all_wait_for(
            sandbox, [SLOWED], WaitReason.RECOVERY
        )

    sandbox.nodes[SLOWED].machine.slow_link()
    head = {"apiVersion": keys.API_VERSION, "kind": GpuMaintenance.KIND, "metadata": {"name": TEST}}
    spec = {"step": PlannedStep.NETWORK_TEST, "nodes": NODES[SLOW], "maxUnavailable": len(NODES[SLOW])}
    await sandbox.api.create(MAINTENANCES, {**head, "spec": spec})
    await poll(over)


def _row(subject: str, fault: str, steps: str, nodes: Sequence[Readback]) -> Row:
    statuses = [record.status for found in nodes for record in found.records]
    start = min((status.started_at for status in statuses if status.started_at), default=None)
    end = max((status.finished_at for status in statuses if status.finished_at), default=None)
    held = [found.node.name for found in nodes if found.node.cordoned]
    now = f"{len(held)} held" if held else "in service"
    return Row(subject, fault, steps, str(sum(found.evicted for found in nodes)), seconds_between(start, end), now)


@dataclass
class Racks:
    name: ClassVar[str] = "racks"
    title: ClassVar[str] = "Racks and links"
    stories: Sequence[Story] = STORIES
    incidents: dict[str, str] = field(default_factory=dict)
    """By subject, what the policy said of its rack."""

    def only(self, names: Collection[str]) -> "Racks":
        return Racks([story for story in self.stories if story.name in names])

    async def set_up(self, sandbox: Sandbox) -> None:
        await sandbox.api.create(POLICIES, manifests.policy(self.name, _POLICY))
        await asyncio.gather(
            *(
                sandbox.add_node(node, Machine(2) if each == SLOW else racks.rack_machine(), POOL | _LABELS[each])
                for each in (story.subject for story in self.stories)
                for node in NODES[each]
            )
        )

    async def _is_one_incident(self, sandbox: Sandbox, subject: str) -> bool:
        status = PolicyStatus.model_validate((await sandbox.api.request("GET", POLICIES.path(self.name)))["status"])
        for each in status.shared_incidents or ():
            if each.members == NODES[subject]:
                self.incidents[subject] = each.message
        return subject in self.incidents

    async def _play(self, sandbox: Sandbox, subject: str) -> None:
        rack = _machines(sandbox, subject)
        if subject == SLOW:
            await _test_network(sandbox)
        elif subject == LINK:
            racks.fail_link(rack[0], 0, rack)
            await poll(lambda: self._is_one_incident(sandbox, LINK))
            await poll(lambda: _all_have_ended(sandbox, LINK, at_least=2))
        else:
            racks.set_switch_tray(rack, up=False)
            await poll(lambda: self._is_one_incident(sandbox, TRAY))
            await poll(lambda: _all_wait_for(sandbox, NODES[TRAY], WaitReason.SHARED_INCIDENT))
            racks.set_switch_tray(rack, up=True)
            await poll(lambda: _all_have_ended(sandbox, TRAY))

    async def play(self, sandbox: Sandbox) -> None:
        await asyncio.gather(*(self._play(sandbox, story.subject) for story in self.stories))

    def _result_of_rack(self, subject: str, nodes: Sequence[Readback]) -> Result:
        records = [record for found in nodes for record in found.records]
        steps = [f"{record.spec.node_name} {steps_of(record)}" for record in records if record.status.steps]
        cordoned = sorted({record.spec.node_name for record in records if record.status.cordoned_at})
        worst = worst_fault(fault for record in records if record.status.cordoned_at for fault in record.status.faults)
        fault = "none" if worst is None else worst.code or f"Xid {worst.xid}"
        wanted = ([f"{FAILED} ResetGPU"], [FAILED]) if subject == LINK else ([], NODES[TRAY])
        problems = differences(
            {
                "the list of steps and cordons": ((steps, cordoned), wanted),
                "one incident": (subject in self.incidents, True),
                "cordoned now": ([found.node.name for found in nodes if found.node.cordoned], []),
            }
        )
        return Result(
            _row(subject, fault, ", ".join(steps) or "WaitForRecovery", nodes),
            problems,
            self.incidents.get(subject, ""),
        )

    async def _result(self, sandbox: Sandbox, subject: str) -> Result:
        nodes = [await read_back(sandbox, node) for node in NODES[subject]]
        if subject != SLOW:
            return self._result_of_rack(subject, nodes)
        status = await _test_status(sandbox)
        test, held = status.network_test or NetworkTestStatus(), [each for each in nodes if each.node.cordoned]
        open_records = [record for each in held for record in each.records if record.status.phase is Phase.WAITING]
        problems = differences(
            {
                "the list of convicted nodes": ([each.node for each in test.convicted], [SLOWED]),
                "the list of nodes that passed": (status.done, [node for node in NODES[SLOW] if node != SLOWED]),
                "cordoned now": ([each.node.name for each in held], [SLOWED]),
                "its fault": ([f.code for record in open_records for f in record.status.faults], [Code.NETWORK_TEST]),
            }
        )
        note = "; ".join(f"{each.node}: {each.message}" for each in test.convicted)
        return Result(_row(SLOW, Code.NETWORK_TEST, f"{len(test.pairs)} pairs tested", nodes), problems, note)

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        return [await self._result(sandbox, story.subject) for story in self.stories]
