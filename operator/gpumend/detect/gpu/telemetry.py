"""The telemetry format: one JSON object a line, one GPU at one moment."""

import json
from dataclasses import fields
from typing import Any

from gpumend.api.vocabulary import short_pci
from gpumend.detect.findings import printable
from gpumend.detect.readings import Sample

_FIELDS = tuple(field.name for field in fields(Sample))
_OPTIONAL = ("pids", "pod", "sm_clock_max_mhz")
"""Left out of a line when they are unknown."""
_NUMBERS = tuple(name for name in _FIELDS if name not in ("pci", "gpm", "pids", "pod"))
_LARGEST = 2.0**64


def parse_sample(line: str) -> Sample:
    """Reads one line of a recording.

    Raises ValueError, naming the field, for anything but a sample. Unknown fields are ignored.
    """
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        raise ValueError("it is not valid JSON") from None
    return sample_from(row)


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
    row = {name: getattr(sample, name) for name in _FIELDS}
    return json.dumps({name: value for name, value in row.items() if value is not None or name not in _OPTIONAL})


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
