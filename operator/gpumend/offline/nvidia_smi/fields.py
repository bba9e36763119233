"""One GPU's values, by the names of `nvidia-smi --query-gpu`, as a reading and as findings."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from gpumend.api.vocabulary import Kind, Remedy, Severity, short_pci
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.probes import judge_reading
from gpumend.detect.readings import GpuReading
from gpumend.offline.review import Review

Values = Mapping[str, str]

LOST = "GPU is lost"
NEEDS_RESET = "GPU requires reset"
UNCORRECTED = "ecc.errors.uncorrected.volatile"

_ERRORS = ("ERR!", "Unknown Error")
# A fan or a power sensor fails on cards that work. These do not.
_BASICS = (
    "name",
    "temperature.gpu",
    "pstate",
    "utilization.gpu",
    "memory.used",
    f"{UNCORRECTED}.total",
    "mig.mode.current",
)
_SENSORS = ("fan.speed", "power.draw")
_RECOVERY_ACTIONS = {"reset": 1, "reboot": 2, "drain p2p": 3, "drain and reset": 4, "recover imex domain": 5}
_ACTION_WORDS = re.compile(r"\b(?:gpu|node|required)\b")
_PENDING = ("remapped_rows.pending", "retired_pages.pending", "channel_repair_pending", "tpc_repair_pending")
_WORN_OUT = ("sram_threshold_exceeded", "unrepairable_memory")
_SLOWDOWNS = ("hw_slowdown", "hw_thermal_slowdown", "hw_power_brake_slowdown")
_STATE = frozenset((*_BASICS, *_SENSORS, *_PENDING, "remapped_rows.failure", "gpu_recovery_action", "fabric.state")) - {
    "name"
}
_NO_ANSWER = ("", "n/a", "not supported")
_NUMBER = re.compile(r"\d{1,18}(?:\.\d{1,9})?(?![\dx])", re.ASCII)
_READING = re.compile(
    r"(?:(?!-\d)[\W_])*+((?:Yes|Success|None|Completed)(?![^\W_])|ERR!|(?:[^\W_]|[-_./ ](?=[^\W_]))*+)", re.ASCII
)


def address(text: str) -> str | None:
    try:
        return short_pci(text)
    except ValueError:
        return None


def number(text: str | None) -> float | None:
    """The value without its unit, or None for N/A and errors."""
    found = _NUMBER.match(text or "")
    return float(found[0]) if found else None


@lru_cache(maxsize=256)
def reading_in(text: str) -> str:
    """The value without what a person put around it or after it. nvidia-smi's own have single spaces and few signs."""
    return _READING.match(text)[1]  # type: ignore[index]


def has_state(values: Values) -> bool:
    """Whether the values say anything about the GPU's health, as a list of names does not."""
    return any(name in _STATE for name in values)


def report(review: Review, gpu: str, values: Values) -> None:
    """Judges one GPU, which is named by its address or, without one, as in "GPU 3"."""
    found = findings(gpu, values)
    if found or has_state(values):
        review.add_gpu(gpu)
    for finding in found:
        review.add(finding)


def findings(gpu: str, values: Values) -> list[Finding]:
    values = {name: reading_in(value) for name, value in values.items()}
    read = reading(gpu, values)
    if not (found := [*judge_reading(read), *_beyond_nvml(read, values)]):
        return []
    evidence = tuple(printable(f"nvidia-smi: {name} is {value}") for name, value in _notable(values)[:5])
    return [named(replace(finding, evidence=evidence)) for finding in found]


def named(finding: Finding) -> Finding:
    """Moves a GPU's name out of `pci` if it is no address."""
    return finding if address(finding.pci or "") else replace(finding, pci=None, device=finding.pci)


def reading(gpu: str, values: Values) -> GpuReading:
    # Cards without ECC answer the questions on memory with nonsense.
    memory = {} if values.get("ecc.mode.current") == "Disabled" else values
    counts = [count for name in memory if name.startswith(UNCORRECTED) and (count := number(memory[name])) is not None]
    fabric_error = _fabric_error(values)
    return GpuReading(
        gpu,
        model=values.get("name"),
        lost=_why_lost(values),
        recovery_action=_recovery_action(values),
        uncorrected_errors=int(max(counts)) if counts else None,
        remap_pending=_flag(memory, *_PENDING),
        worn_out=_flag(values, *_WORN_OUT),
        remap_failed=_flag(memory, "remapped_rows.failure"),
        fabric_ready=False if fabric_error or values.get("fabric.state") in ("In Progress", "Not Started") else None,
        fabric_error=fabric_error,
    )


def _flag(values: Values, *names: str) -> bool | None:
    answers = {values.get(name) for name in names}
    return True if answers & {"Yes", "1"} else False if answers & {"No", "0"} else None


def _failing(values: Values, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if values.get(name) in _ERRORS]


def _why_lost(values: Values) -> str | None:
    if any(value.startswith(LOST) for value in values.values()):
        return "nvidia-smi says that it is lost"
    if _recovery_action(values):
        return None
    asked = tuple(name for name in (*_BASICS, *_SENSORS) if values.get(name, "").lower() not in _NO_ANSWER)
    basics = _failing(values, _BASICS)
    if len(basics) >= 2 or (basics and 2 <= len(asked) == len(_failing(values, asked))):
        return "nvidia-smi gets an error for its basic readings"
    return None


def _recovery_action(values: Values) -> int | None:
    asked_for = " ".join(_ACTION_WORDS.sub("", values.get("gpu_recovery_action", "").lower()).split())
    if asked_for in _RECOVERY_ACTIONS:
        return _RECOVERY_ACTIONS[asked_for]
    if _flag(values, "reset_status.reset_required") or NEEDS_RESET in values.values():
        return _RECOVERY_ACTIONS["reset"]
    if _flag(values, "reset_status.drain_and_reset_recommended"):
        return _RECOVERY_ACTIONS["drain and reset"]
    return 0 if asked_for == "none" else None


def _fabric_error(values: Values) -> str | None:
    status = values.get("fabric.status", "")
    if values.get("fabric.state") == "Completed" and status.lower() not in (*_NO_ANSWER, "success", "nvml_success"):
        # A GPU that cannot be asked at all has its own fault.
        return None if status.startswith((LOST, NEEDS_RESET)) else status
    if values.get("fabric.health.summary") == "Unhealthy" or values.get("fabric.health.route_unhealthy") == "True":
        return "its health is Unhealthy"
    return None


def _beyond_nvml(gpu: GpuReading, values: Values) -> Iterator[Finding]:
    """What the rules for NVML do not ask about, or judge only over time."""

    def info(kind: Kind, message: str, code: str) -> Finding:
        return Finding(kind, Severity.INFO, Remedy.NONE, message, gpu.pci, code=code)

    if not (gpu.lost or gpu.recovery_action) and (failing := _failing(values, (*_BASICS, *_SENSORS))):
        yield info(Kind.OTHER, f"The GPU answers, but gives an error for {' and '.join(failing)}", "sensor")
    if gpu.fabric_ready is False and not gpu.fabric_error:
        yield info(
            Kind.LINK_ERROR, "The GPU has not joined the NVSwitch fabric: is Fabric Manager running?", "no-fabric"
        )
    if values.get("fabric.health.bandwidth") == "Degraded":
        yield info(Kind.LINK_ERROR, "The GPU has less than its full bandwidth to the fabric", "fabric-bandwidth")
    if any(values.get(name) == "Active" for name in _SLOWDOWNS):
        yield info(Kind.OTHER, "The hardware had cut the GPU's clock at that moment, for heat or power", "slowdown")


def _notable(values: Values) -> list[tuple[str, str]]:
    def notable(name: str, value: str) -> bool:
        if value.startswith((*_ERRORS, LOST, NEEDS_RESET)) or value in ("Yes", "Active", "Unhealthy", "Degraded"):
            return True
        if name.startswith((UNCORRECTED, "remapped_rows")):
            return bool(number(value))
        return name.startswith(("gpu_rec", "fabric.st")) and value.lower() not in (*_NO_ANSWER, "none", "success")

    return [(name, value) for name, value in values.items() if notable(name, value)]
