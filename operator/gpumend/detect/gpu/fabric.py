"""Rules for the NVSwitch fabric: its manager, and the health that each GPU reports for it."""

from dataclasses import replace

from gpumend.api.vocabulary import Code, Component, Kind, Remedy, Severity
from gpumend.detect.findings import Finding
from gpumend.detect.readings import GpuReading, Probe
from gpumend.detect.rule import CheckRule, Context, Debounce, RuleOutcome

# The health mask's two-bit fields, by their shift. In each, 0 means not supported, 1 yes and 2 no.
_FLAGS = {
    0: "degraded bandwidth",
    2: "routes being recovered",
    4: "unhealthy routes",
    6: "recovery from an access timeout",
}
_CONFIGURATION_SHIFT = 8
_FIRST_WRONG_CONFIGURATION = 2


def mask_problems(mask: int) -> list[str]:
    """What a fabric health mask reports. A healthy one is not zero."""
    problems = [description for shift, description in _FLAGS.items() if mask >> shift & 0b11 == 1]
    if mask >> _CONFIGURATION_SHIFT & 0b1111 >= _FIRST_WRONG_CONFIGURATION:
        problems.append("a wrong configuration")
    return problems


def _problems(gpu: GpuReading) -> list[str]:
    return mask_problems(gpu.fabric_health or 0) or (["an unhealthy state"] if gpu.fabric_unhealthy else [])


def fabric_finding(code: Code, message: str = "") -> Finding:
    """A fault of the switches, which may serve other nodes too."""
    return Finding(
        Kind.LINK_ERROR,
        Severity.DEGRADED,
        Remedy.WAIT_FOR_RECOVERY,
        message,
        code=code,
        component=Component.NVSWITCH,
        may_be_shared=True,
        then=Remedy.REBOOT_NODE,
    )


FABRIC_UNHEALTHY = fabric_finding(Code.FABRIC_UNHEALTHY)
FABRIC_MANAGER_GONE = fabric_finding(Code.FABRIC_MANAGER_GONE, "Fabric Manager ran on this node, and has stopped")


class FabricHealthRule(CheckRule[Probe]):
    def __init__(self, after: float = 90) -> None:
        self._debounce = Debounce(after)

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        masks = {gpu.pci: gpu.fabric_health for gpu in reading.gpus if gpu.fabric_health is not None}
        unhealthy = {gpu.pci: problems for gpu in reading.gpus if gpu.pci in masks and (problems := _problems(gpu))}
        suspected = []
        if unhealthy:
            problems = sorted({problem for listed in unhealthy.values() for problem in listed})
            message = f"{len(unhealthy)} GPU(s) report {', '.join(problems)} in the NVLink fabric"
            evidence = tuple(f"{pci}: health mask {masks[pci]:#x}" for pci in unhealthy)
            suspected.append(replace(FABRIC_UNHEALTHY, message=message, evidence=evidence[:5]))
        outcome = self._debounce.confirm(suspected, context)
        # A GPU that is outside its fabric gives no mask, which is no cure.
        all_joined = all(gpu.fabric_ready is not False for gpu in reading.gpus)
        if not masks and not context.raised:
            return RuleOutcome(not_applicable="no GPU reports the health of a fabric", complete=all_joined)
        return replace(outcome, complete=bool(masks) and all_joined)


class FabricManagerRule(CheckRule[bool]):
    """Finds a Fabric Manager that ran and has stopped.

    The reading is whether Fabric Manager runs. The GPUs go on reporting a ready fabric after it has died.
    """

    def __init__(self, after: float = 90, *, ran_before: bool = False) -> None:
        self._debounce = Debounce(after)
        self.ran_before = ran_before

    def accept(self, *, replaced: bool) -> None:
        self.ran_before &= not replaced

    def judge(self, reading: bool, context: Context) -> RuleOutcome:
        self.ran_before |= reading
        if not self.ran_before:
            return RuleOutcome(not_applicable="Fabric Manager has not been seen on this node")
        if not reading and not context.driver_ready:
            # It stops with the driver, as in an upgrade. The wait begins again when the driver is back.
            self._debounce.confirm([], context)
            return RuleOutcome(problem="Fabric Manager cannot run while the driver is not ready", complete=False)
        outcome = self._debounce.confirm([] if reading else [FABRIC_MANAGER_GONE], context)
        if outcome.findings and not context.raised and context.t < context.inventory.gpus_ready_at:
            return RuleOutcome(undecided=frozenset({FABRIC_MANAGER_GONE.id}), problem="still starting")
        return outcome
