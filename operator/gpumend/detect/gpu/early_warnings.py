"""Early warnings, which are only ever reported: a narrow PCIe link, rising error counters, and heat."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from gpumend.api.vocabulary import Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding
from gpumend.detect.gpu.links import LinkRecoveries
from gpumend.detect.readings import Probe
from gpumend.detect.rule import CheckRule, Context, Debounce, Increase, RuleOutcome

ERROR_WINDOW = 600.0
ERROR_LIMITS = {
    "pcie-replays": (310, "PCIe replays"),
    "nvlink-crc-errors": (60_000, "NVLink CRC errors"),
    "nvlink-replays": (0, "NVLink replays"),
    "nvlink-recoveries": (0, "NVLink recoveries"),
    "nvlink-failed-recoveries": (0, "failed NVLink recoveries"),
}
"""For each of a reading's `error_counts`: the rise within ERROR_WINDOW above which it is reported, and its name."""
COOLED_BY = 5.0
"""Degrees below its limit at which a hot GPU is no longer reported, so that one at the limit does not come and go."""


def _info(kind: Kind, code: str) -> Finding:
    return Finding(kind, Severity.INFO, Remedy.NONE, "", code=code)


PCIE_NARROW = _info(Kind.LINK_ERROR, "pcie-narrow")
RISING_ERRORS = {code: _info(Kind.LINK_ERROR, code) for code in ERROR_LIMITS}
GPU_HOT = _info(Kind.OTHER, "hot")
MEMORY_HOT = _info(Kind.OTHER, "memory-hot")


class PcieWidthRule(CheckRule[Probe]):
    """Compares a link with the widest that it has been. An idle GPU gives no width, which cures nothing."""

    def __init__(self, widest: Mapping[str, int] | None = None, after: float = 90) -> None:
        """`widest` has the most lanes that each GPU has had, by UUID."""
        self._widest = dict(widest or {})
        self._debounce = Debounce(after)

    def accept(self, *, replaced: bool) -> None:
        if replaced:
            self._widest.clear()

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        narrow, idle = [], set()
        for gpu in reading.gpus:
            finding = replace(PCIE_NARROW, pci=gpu.pci)
            if not gpu.pcie_lanes or not gpu.uuid:
                idle.add(finding.id)
                continue
            widest = self._widest[gpu.uuid] = max(gpu.pcie_lanes, self._widest.get(gpu.uuid, 0))
            if gpu.pcie_lanes < widest:
                message = f"The GPU's PCIe link has {gpu.pcie_lanes} lanes under load, and had {widest} before"
                narrow.append(replace(finding, message=message))
        outcome = self._debounce.confirm(narrow, context)
        return replace(outcome, undecided=outcome.undecided | (idle & context.raised))


class ErrorRateRule(CheckRule[Probe]):
    """Judges rises and never totals, since links collect errors while they train."""

    def __init__(self) -> None:
        self._rises: defaultdict[tuple[str, str], Increase] = defaultdict(lambda: Increase(ERROR_WINDOW))
        self._links = LinkRecoveries()

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        if not any(gpu.error_counts for gpu in reading.gpus):
            return RuleOutcome(not_applicable="no GPU reports error counters")
        findings = []
        for gpu in reading.gpus:
            for code, (limit, description) in ERROR_LIMITS.items():
                count = (gpu.error_counts or {}).get(code)
                rise = self._rises[gpu.pci, code].feed(context.t, count, ignore=context.starting)
                if rise > limit:
                    message = f"The GPU has had {rise:,} {description} within {format_duration(ERROR_WINDOW)}"
                    findings.append(replace(RISING_ERRORS[code], pci=gpu.pci, message=message))
        of_links = self._links.judge(reading, context)
        return replace(of_links, findings=[*findings, *of_links.findings])


class TemperatureRule(CheckRule[Probe]):
    """Reports a GPU or its memory above the highest operating temperature that the card itself gives."""

    def __init__(self, after: float = 90) -> None:
        self._debounce = Debounce(after)

    def judge(self, reading: Probe, context: Context) -> RuleOutcome:
        hot, sensors = [], 0
        for gpu in reading.gpus:
            for fault, part, degrees, limit in (
                (GPU_HOT, "The GPU", gpu.sample and gpu.sample.temperature_c, gpu.temperature_limit_c),
                (MEMORY_HOT, "The GPU's memory", gpu.memory_temperature_c, gpu.memory_temperature_limit_c),
            ):
                # A card without the sensor, or without a limit, may give zero for it.
                if not degrees or not limit:
                    continue
                sensors += 1
                message = f"{part} is at {degrees:.0f} C, and its limit is {limit:.0f} C"
                finding = replace(fault, pci=gpu.pci, message=message)
                if degrees > limit - (COOLED_BY if finding.id in context.raised else 0):
                    hot.append(finding)
        if not sensors:
            return RuleOutcome(not_applicable="no GPU reports a temperature and its limit")
        return self._debounce.confirm(hot, context)
