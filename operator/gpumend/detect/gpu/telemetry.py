"""The telemetry format: one JSON object a line, one GPU at one moment."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gpumend.api.vocabulary import short_pci
from gpumend.detect.findings import printable
from gpumend.detect.readings import GpuReading, Probe, ProbeState, Sample

_FIELDS = tuple(field.name for field in fields(Sample))
_OPTIONAL = ("pids", "pod", "sm_clock_max_mhz")
"""Left out of a line when they are unknown."""
_NUMBERS = tuple(name for name in _FIELDS if name not in ("pci", "gpm", "pids", "pod"))
_MEASURED = tuple(name for name in _FIELDS if name not in ("t", "pci"))
_LARGEST = 2.0**64
STATE = (
    *("model", "architecture", "lost", "unreadable", "recovery_action", "mig_enabled", "inforom_corrupt"),
    *("uncorrected_errors", "remap_pending", "remap_failed", "worn_out"),
    *("nvlinks", "nvlink_peers", "nvswitch", "without_nvlink"),
    *("fabric_ready", "fabric_error", "fabric_unsupported", "fabric_health", "fabric_unhealthy"),
)
"""The fields of a GpuReading that a line has as its `state`."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class DriverTrouble:
    state: ProbeState
    """Answered (but not for every GPU), Hung, Crashed or Unavailable."""
    message: str = ""
    """What went wrong."""
    hung_on: str | None = None
    """The GPU that was being asked when the driver stopped answering."""

    def __post_init__(self) -> None:
        if self.hung_on and short_pci(self.hung_on) != self.hung_on:
            raise ValueError("hung_on should be an address like those of the lines")


@dataclass(frozen=True)
class Line:
    """A line of a recording. One that was written by hand or by 0.2.0 has only its sample."""

    sample: Sample
    state: GpuReading | None = None
    driver: DriverTrouble | None = None

    @property
    def has_sample(self) -> bool:
        return not (self.state or self.driver) or any(getattr(self.sample, name) is not None for name in _MEASURED)


_READING, _TROUBLE = TypeAdapter(GpuReading), TypeAdapter(DriverTrouble)


def parse_sample(line: str) -> Sample:
    return parse_line(line).sample


def parse_line(line: str) -> Line:
    """Reads one line of a recording.

    Raises ValueError, naming the field, for anything but a sample. Unknown fields are ignored.
    """
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    sample, state, driver = sample_from(row), row.get("state"), row.get("driver")
    # People's own lines may use these names for something else.
    known = {name: state[name] for name in STATE if name in state} if isinstance(state, dict) else None
    return Line(
        sample,
        _validated("state", _READING, known | {"pci": sample.pci}) if known is not None else None,
        _validated("driver", _TROUBLE, driver) if isinstance(driver, dict) and "state" in driver else None,
    )


def _validated(name: str, adapter: TypeAdapter[Value], row: dict[str, Any]) -> Value:
    try:
        return adapter.validate_python(row)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(printable(f"{'.'.join([name, *map(str, first['loc'])])} is wrong: {first['msg']}")) from None


def sample_from(row: object) -> Sample:
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object")
    for name in ("t", "pci"):
        if row.get(name) is None:
            raise ValueError(f"it has no {name!r}")
    values: dict[str, Any] = {name: _number(name, row.get(name)) for name in _NUMBERS}
    for name in ("gpu_util", "memory_util"):
        if (values[name] or 0) > 100:
            raise _wrong(name, values[name], "a percentage")
    pci, gpm, pids, pod = (row.get(name) for name in ("pci", "gpm", "pids", "pod"))
    if not isinstance(pci, str) or len(pci) > 32:
        raise _wrong("pci", pci, "a PCI address")
    if not isinstance(pod, str | None):
        raise _wrong("pod", pod, "a name")
    if pids is not None and not (isinstance(pids, list) and all(type(pid) is int for pid in pids)):
        raise _wrong("pids", pids, "a list of process numbers")
    return Sample(pci=short_pci(pci), gpm=_counters(gpm), pids=None if pids is None else tuple(pids), pod=pod, **values)


def format_sample(sample: Sample) -> str:
    return format_line(Line(sample))


def format_line(line: Line) -> str:
    left_out = _OPTIONAL if line.has_sample else _FIELDS
    row = {name: getattr(line.sample, name) for name in _FIELDS}
    row = {name: value for name, value in row.items() if value is not None or name not in left_out}
    if line.state:
        row["state"] = _READING.dump_python(line.state, include=set(STATE), exclude_defaults=True)
    if line.driver:
        row["driver"] = _TROUBLE.dump_python(line.driver, exclude_defaults=True)
    return json.dumps(row)


def lines_of(probe: Probe, start: float, known: Collection[str]) -> Iterator[Line]:
    """A line for each GPU that the probe has, and for each of the `known` that it lacks. Times count from `start`."""
    answered, listed = probe.state is ProbeState.ANSWERED, {gpu.pci: gpu for gpu in probe.gpus}
    trouble = None if answered and not probe.message else DriverTrouble(probe.state, probe.message, probe.hung_on)
    for pci in sorted({*known, *listed}):
        gpu = listed.get(pci) or (GpuReading(pci, lost="it is no longer listed") if answered else None)
        sample = gpu.sample if gpu and gpu.sample else Sample(probe.t, pci)
        yield Line(replace(sample, t=round(sample.t - start, 2)), gpu, trouble)


def _number(name: str, value: Any) -> Any:
    if value is not None and not (type(value) in (int, float) and 0 <= value <= _LARGEST):
        raise _wrong(name, value, "a number, zero or more")
    return value


def _counters(gpm: object) -> dict[str, float] | None:
    """Reads a sample's GPM counters. One that could not be read is left out."""
    if gpm is None:
        return None
    if not isinstance(gpm, dict):
        raise _wrong("gpm", gpm, "an object or null")
    for name, value in gpm.items():
        if value is not None and type(value) not in (int, float):
            raise _wrong(f"gpm.{name}", value, "a number")
    return {name: value for name, value in gpm.items() if value is not None and abs(value) <= _LARGEST}


def _wrong(name: str, value: object, wanted: str) -> ValueError:
    return ValueError(f"{printable(name, 40)} is {printable(repr(value), 40)}, and should be {wanted}")
