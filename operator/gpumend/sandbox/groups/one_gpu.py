"""One dead card of eight, on a node whose GPUs DRA serves."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from gpumend.api.vocabulary import Phase
from gpumend.kube.resources import DEPLOYMENTS, POLICIES
from gpumend.sandbox import dra, manifests
from gpumend.sandbox.cluster import Sandbox
from gpumend.sandbox.groups.base import (
    POLICY,
    TEAM,
    Result,
    Row,
    Story,
    differences,
    poll,
    read_back,
    records_of,
    seconds_between,
    until_in_use,
)
from gpumend.sandbox.hardware import Cure, Machine, Symptom
from gpumend.sandbox.incidents import steps_of

NODE, GPUS, BAD = "dra-1", 8, 3
LABELS = {"pool": "dra"}
DEAD_CARD = Story("one-gpu", NODE, "One card of eight stays dead through a reset and a reboot")


def _in_use(sandbox: Sandbox) -> list[int]:
    """The indexes of the GPUs that have a pod."""
    machine = sandbox.nodes[NODE].machine
    taken = {pci for tenant in machine.tenants.values() for pci in tenant.gpus}
    return [index for index, gpu in enumerate(machine.gpus) if gpu.pci in taken]


@dataclass(frozen=True)
class OneGpu:
    name: ClassVar[str] = "dra"
    title: ClassVar[str] = "One GPU out, and not its node"
    stories: Sequence[Story] = (DEAD_CARD,)

    def only(self, names: Collection[str]) -> "OneGpu":
        return OneGpu([story for story in self.stories if story.name in names])

    async def set_up(self, sandbox: Sandbox) -> None:
        api, spec = sandbox.api, {**POLICY, "isolation": "GPU", "priority": 1, "nodeSelector": {"matchLabels": LABELS}}
        await api.create(POLICIES, manifests.policy("dra", {**spec, "escalation": {"lastNode": "Allow"}}))
        await sandbox.add_node(NODE, Machine(GPUS, dra=True), LABELS)
        pod = await dra.claim_gpus(api, TEAM, manifests.pod_spec(1, nodeSelector=LABELS))
        await api.create(DEPLOYMENTS.within(TEAM), manifests.deployment(f"serve-{NODE}", GPUS, pod))
        await until_in_use(sandbox, [NODE])

    async def play(self, sandbox: Sandbox) -> None:
        async def over() -> bool:
            ended = any(record.status.finished_at for record in await records_of(sandbox, NODE))
            return ended and len(_in_use(sandbox)) >= GPUS - 1

        sandbox.nodes[NODE].machine.break_gpu(BAD, Symptom.XID_119, Cure.NOTHING)
        await poll(over)

    async def results(self, sandbox: Sandbox) -> Sequence[Result]:
        found, bad = await read_back(sandbox, NODE), sandbox.nodes[NODE].machine.gpus[BAD]
        if not found.records:
            return [Result(Row(NODE, "none", "none", "0", "", ""), ["there is no repair"])]
        record, card = found.records[0], found.node.held_gpu
        compared = {
            "steps": (steps_of(record), "ResetGPU failed, RebootNode failed, Quarantine"),
            "phase": (record.status.phase, Phase.QUARANTINED),
            "the card that is out": (card and card.uuid, bad.uuid),
            "cordoned": (found.node.cordoned, False),
            "GPUs with a pod": (_in_use(sandbox), [index for index in range(GPUS) if index != BAD]),
        }
        seconds = seconds_between(record.status.started_at, record.status.finished_at)
        row = Row(NODE, "Xid 119", steps_of(record), str(found.evicted), seconds, f"{len(_in_use(sandbox))} of {GPUS}")
        note = f"the reboot renamed the card from gpu-{BAD} to gpu-{bad.minor}, and its taint went with it"
        return [Result(row, differences(compared), note)]
