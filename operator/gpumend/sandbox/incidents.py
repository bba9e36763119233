"""The incidents that the demo plays, and what must come of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gpumend.api.health import GpuHealth
from gpumend.api.nodes import NodeFacts
from gpumend.api.remediation import GpuRemediation
from gpumend.api.vocabulary import Kind
from gpumend.node.host import CanaryResult, CanaryVerdict
from gpumend.sandbox.hardware import Cure, Machine, Symptom

OLD_PTX = CanaryResult(
    CanaryVerdict.INCONCLUSIVE, "CUDA error 222: the driver does not take this PTX version", harmless=True
)


@dataclass(frozen=True)
class Incident:
    node: str
    story: str
    model: str
    symptom: Symptom
    cure: Cure
    kind: Kind
    repairs: tuple[str, ...]
    """The steps of each repair that must follow. The fault strikes once for each."""
    evictions: int
    refuses_reset: bool = False
    canary: CanaryResult | None = None
    gpus_per_pod: int = 1
    name: str = ""
    """What `gpumend demo NAME` plays it by."""

    def machine(self) -> Machine:
        machine = Machine(2, self.model)
        machine.gpus[0].canary = self.canary
        return machine

    def inject(self, machine: Machine) -> None:
        machine.break_gpu(0, self.symptom, self.cure, refuses_reset=self.refuses_reset)

    @property
    def ends_in_quarantine(self) -> bool:
        return "Quarantine" in "".join(self.repairs)


_RESET = "ResetGPU"
_REBOOT = "ResetGPU failed, RebootNode"
_GIVE_UP = "ResetGPU failed, RebootNode skipped, Quarantine"
INCIDENTS = (
    Incident(
        "gpu-1",
        "A profiling query hangs an A40, and the reset fails",
        "A40",
        Symptom.GSP_TIMEOUT,
        Cure.REBOOT,
        Kind.GSP_TIMEOUT,
        (_REBOOT,),
        2,
        refuses_reset=True,
        name="failing-reset",
    ),
    Incident(
        "gpu-2",
        "An inference server spins at 100% on an A30",
        "A30",
        Symptom.SPIN,
        Cure.EVICTION,
        Kind.STUCK_UTILIZATION,
        ("RestartWorkload",),
        1,
        name="stuck",
    ),
    Incident(
        "gpu-3",
        "One A100 of a two-GPU job keeps falling to 0%",
        "A100",
        Symptom.LAG,
        Cure.NOTHING,
        Kind.STALLED_UTILIZATION,
        (),
        0,
        gpus_per_pod=2,
        name="lag",
    ),
    Incident(
        "gpu-4",
        "After a reset, the check cannot run: CUDA error 222",
        "A100",
        Symptom.XID_119,
        Cure.RESET,
        Kind.GSP_TIMEOUT,
        (_RESET,),
        1,
        canary=OLD_PTX,
        name="canary",
    ),
    Incident(
        "gpu-5",
        "The driver hangs, and logs nothing",
        "H100",
        Symptom.HANG,
        Cure.RESET,
        Kind.HUNG,
        (_RESET,),
        1,
        name="hang",
    ),
    Incident(
        "gpu-6",
        "An Xid 119 that a reset cures",
        "H100",
        Symptom.XID_119,
        Cure.RESET,
        Kind.GSP_TIMEOUT,
        (_RESET,),
        1,
        name="xid",
    ),
    Incident(
        "gpu-7",
        "An Xid 119 survives each reset, and keeps coming back",
        "A40",
        Symptom.GSP_TIMEOUT,
        Cure.REBOOT,
        Kind.GSP_TIMEOUT,
        (_REBOOT, _REBOOT, _GIVE_UP),
        2,
        refuses_reset=True,
        name="quarantine",
    ),
)


def steps_of(record: GpuRemediation) -> str:
    quiet = ("Succeeded", "Running")
    return ", ".join(s.rung + ("" if s.outcome in quiet else f" {s.outcome.lower()}") for s in record.status.steps)


@dataclass(frozen=True)
class Readback:
    """What the API server holds for an incident's node."""

    node: NodeFacts
    health: GpuHealth
    records: Sequence[GpuRemediation]
    pod_events: Sequence[str]
    """Reasons of the Events that gpumend gave the node's workload."""

    @property
    def evicted(self) -> int:
        return sum(len(record.status.evicted_pods) for record in self.records)


def differences(compared: Mapping[str, tuple[object, object]]) -> list[str]:
    """A sentence for each pair of a found and a wanted value that differ."""
    return [f"{what} is {got!r}, not {wanted!r}" for what, (got, wanted) in compared.items() if got != wanted]


def wrong(incident: Incident, found: Readback) -> list[str]:
    faults = [fault for record in found.records for fault in record.status.faults] or found.health.status.faults
    ending = "Quarantined" if incident.ends_in_quarantine else "Succeeded"
    last = found.records[-1].status if found.records else None
    compared = {
        "steps": (tuple(map(steps_of, found.records)), incident.repairs),
        "ending": (last and last.phase.value, ending if incident.repairs else None),
        "pods evicted": (found.evicted, incident.evictions),
        f"a {incident.kind} fault": (any(fault.kind == incident.kind for fault in faults), True),
        "cordoned": (found.node.cordoned, incident.ends_in_quarantine),
        "held": (found.node.hold is not None, incident.ends_in_quarantine),
        "an Event for the pod's owner": (bool(found.pod_events), True),
        "a note on the canary": (bool(last and "Inconclusive" in (last.message or "")), incident.canary is not None),
    }
    return differences(compared)
