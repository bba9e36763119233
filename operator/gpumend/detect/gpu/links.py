"""Rules for NVLinks that end at a switch, and for a link that keeps having to recover."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from gpumend.api.health import Gpu
from gpumend.api.vocabulary import Code, GpuState, Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.fabric import fabric_finding
from gpumend.detect.gpu.probes import waits_for_fabric
from gpumend.detect.readings import Probe
from gpumend.detect.rule import CheckRule, Context, Debounce, Inventory, RuleOutcome

SWITCH_LINKS_DOWN = fabric_finding(Code.SWITCH_LINKS_DOWN)
UNSTABLE_LINK = Finding(Kind.LINK_ERROR, Severity.INFO, Remedy.NONE, "", code="nvlink-unstable")
UNSTABLE_WINDOW = 7 * 86400.0
UNSTABLE_RISES = 3
"""A link is unstable when its recoveries have risen at this many readings in a week. A healthy link has none."""


def has_switch(inventory: Inventory) -> bool:
    return inventory.has_nvswitch or any(gpu.fabric_expected for gpu in inventory.gpus)


def lost_to_switch(gpus: Sequence[Gpu]) -> bool:
    """Whether every one of several GPUs lacks links. No card's fault does that to the others."""
    present = [gpu for gpu in gpus if gpu.state is not GpuState.MISSING and gpu.nvlinks is not None]
    return len(present) > 1 and all((gpu.nvlinks or 0) < (gpu.nvlinks_expected or 0) for gpu in present)


class SwitchLinksRule(CheckRule[Probe]):
    def __init__(self, after: float = 90) -> None:
        self._debounce = Debounce(after)

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        gpus = context.inventory.gpus
        if not (has_switch(context.inventory) or context.raised):
            return RuleOutcome(not_applicable="no GPU has a link to a switch")
        if not lost_to_switch(gpus):
            return replace(self._debounce.confirm([], context), complete=any(gpu.nvlinks is not None for gpu in gpus))
        counts = sorted({f"{gpu.nvlinks} of {gpu.nvlinks_expected}" for gpu in gpus if gpu.nvlinks is not None})
        message = f"Every GPU has lost NVLinks to the switch: {', '.join(counts)} are up"
        outcome = self._debounce.confirm([replace(SWITCH_LINKS_DOWN, message=message)], context)
        if not context.raised and context.t < context.inventory.gpus_ready_at:
            why = "the links are training" if any(map(waits_for_fabric, reading.gpus)) else "still starting"
            return RuleOutcome(undecided=frozenset({SWITCH_LINKS_DOWN.id}), problem=why)
        return outcome


class LinkRecoveries:
    """Finds the links whose count of recoveries keeps rising."""

    def __init__(self) -> None:
        self._first_read: float | None = None
        self._counts: dict[tuple[str, int], int] = {}
        self._rises: defaultdict[tuple[str, int], deque[float]] = defaultdict(lambda: deque(maxlen=UNSTABLE_RISES))

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        training = context.starting or context.t < context.inventory.gpus_ready_at
        first_read = self._first_read = context.t if self._first_read is None else self._first_read
        findings, undecided = [], set()
        for gpu in reading.gpus:
            for link, count in gpu.link_recoveries:
                key, finding = (gpu.pci, link), replace(UNSTABLE_LINK, pci=gpu.pci, link=link)
                if count > self._counts.get(key, count) and not training:
                    self._rises[key].append(context.t)
                self._counts[key] = count
                recent = [t for t in self._rises.get(key, ()) if t > context.t - UNSTABLE_WINDOW]
                if len(recent) == UNSTABLE_RISES:
                    message = (
                        f"NVLink {link} keeps having to recover, and may fail: {UNSTABLE_RISES} times within"
                        f" {format_duration(context.t - recent[0])}, and {count:,} times in all"
                    )
                    findings.append(replace(finding, device=f"{gpu.pci} link {link}", message=message))
                elif recent or first_read > context.t - UNSTABLE_WINDOW:  # An earlier agent may have seen the rises.
                    undecided.add(finding.id)
        return RuleOutcome(findings, frozenset(undecided) & context.raised)
