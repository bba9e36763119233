"""The CSV of `nvidia-smi --query-gpu` and `--query-remapped-rows`. Rows over time are a recording."""

import csv
import re
from dataclasses import replace
from datetime import UTC, datetime

from gpumend.api.vocabulary import Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.readings import Sample
from gpumend.offline import markup
from gpumend.offline.nvidia_smi import fields
from gpumend.offline.recording import RecordingReview
from gpumend.offline.review import Review

_LONGEST_ROW = 8192
_MOST_STRAY_LINES = 20
_COLUMN = re.compile(r"([a-z][\w ]{0,40}\.[\w. ]{1,80}?|[a-z]\w{1,80})(?: \[[^\]]{1,8}\])?", re.ASCII)
_COMMAND = re.compile(r"--query-(?:gpu|remapped-rows)[= ][\"']?([\w.,]+)")
_TIME = re.compile(r"(\d{4})[/-](\d\d)[/-](\d\d)[ T](\d\d):(\d\d):(\d\d)(\.\d{1,9})?", re.ASCII)
_REASON_PREFIX = re.compile(r"clocks_(?:throttle|event)_reasons\.")
_ALIASES = {
    "gpu_bus_id": "pci.bus_id",
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "power.draw.average": "power.draw",
    "power.draw.instant": "power.draw",
    "clocks.current.sm": "clocks.sm",
    "enforced.power.limit": "power.limit",
}
_SLOWDOWN_BITS = {"hw_slowdown": 0x8, "hw_thermal_slowdown": 0x40, "hw_power_brake_slowdown": 0x80}
_NUMERIC = ("index", "temperature.gpu", "utilization.gpu", "memory.used", "power.draw")
_VALUE = re.compile(r"\d|N/A|Not Supported|Unknown Error|GPU |Insufficient Permissions|ERR!|$")


class CsvReader:
    """The verdict is on each GPU's last row. What passed before then is reported, as Info."""

    def __init__(self, review: Review, stuck_after: float, *, one_job: bool) -> None:
        self._review = review
        self._recording = RecordingReview(stuck_after, one_job=one_job)
        self._columns: list[str] = []
        self._delimiter = ","
        self._stray_lines = 0
        self._holding: dict[str, dict[str, Finding]] = {}
        self._times: dict[str, float] = {}
        self._over_time = False

    @property
    def wants_next(self) -> bool:
        return bool(self._columns)

    def feed(self, line: str) -> None:
        line = line[:_LONGEST_ROW].strip()
        up_to_a_note = markup.without_note(line)
        # The pasted command may follow root's prompt, which looks like a comment.
        if not line or self._read_header(line if "--query" in line else up_to_a_note) or not self._columns:
            return
        cells = _cells(up_to_a_note, self._delimiter)
        if up_to_a_note != line and len(cells) < len(self._columns):
            cells = [markup.without_note(cell) for cell in _cells(line, self._delimiter)]
        cells = [cell.strip("[]") for cell in cells]
        values = dict(zip(self._columns, cells, strict=False))
        if len(cells) >= len(self._columns) and not any(cells[len(self._columns) :]) and _is_row(values):
            self._stray_lines = 0
            self._read_row(values)
            return
        self._stray_lines += 1
        if self._stray_lines > _MOST_STRAY_LINES:
            self._columns = []

    def finish(self) -> None:
        if self._over_time:
            recorded = self._recording.finish()
            for tally in recorded.faults.values():
                self._review.add(fields.named(tally.finding))
            self._review.notes += recorded.notes
        for holding in self._holding.values():
            for finding in holding.values():
                self._review.add(finding)

    def _read_header(self, line: str) -> bool:
        # With --format=csv,noheader only the pasted command names the columns.
        command = _COMMAND.search(line)
        delimiter = "," if command else max(",;\t", key=line.count)
        cells = _cells((command[1] if command else line).rstrip(delimiter), delimiter)
        names = [found[1].replace(" ", "_") if (found := _COLUMN.fullmatch(cell.lower())) else "" for cell in cells]
        columns = [_ALIASES.get(name, _REASON_PREFIX.sub("", name)) for name in names]
        # A spreadsheet may have added a column or two.
        if 3 * names.count("") > len(names) or "pid" in names or not fields.has_state(dict.fromkeys(columns, "")):
            return False
        self._columns, self._delimiter, self._stray_lines = columns, delimiter, 0
        return True

    def _read_row(self, values: dict[str, str]) -> None:
        gpu = self._name(values)
        self._review.add_gpu(gpu)
        holding = {finding.id: finding for finding in fields.findings(gpu, values)}
        held, self._holding[gpu] = self._holding.get(gpu, {}), holding
        if not _identified(values):
            # The next row may be another GPU's, so it cures nothing.
            self._holding[gpu] = holding | held
            return
        for name in held.keys() - holding.keys():
            message = printable(f"Ended in a later row: {held[name].message}")
            self._review.add(replace(held[name], severity=Severity.INFO, remedy=Remedy.NONE, message=message))
        if sample := _sample(gpu, values):
            self._over_time |= self._times.setdefault(gpu, sample.t) != sample.t
            self._recording.feed(sample)

    def _name(self, values: dict[str, str]) -> str:
        label = values.get("index") or values.get("uuid") or ""
        return fields.address(values.get("pci.bus_id", "")) or printable(f"GPU {label}".strip(), 48)


def _identified(values: dict[str, str]) -> bool:
    return any(name in values for name in ("pci.bus_id", "index", "uuid"))


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _is_row(values: dict[str, str]) -> bool:
    return any(values.values()) and all(
        _VALUE.match(fields.reading_in(values[name])) for name in _NUMERIC if name in values
    )


def _seconds(text: str) -> float | None:
    """nvidia-smi gives local time without a zone. Only differences matter here."""
    found = _TIME.match(text)
    if not found:
        return None
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp() + float(found[7] or 0)
    except ValueError:
        return None


def _sample(gpu: str, values: dict[str, str]) -> Sample | None:
    """None for a row without a time or without utilization."""

    def number(name: str, factor: float = 1) -> float | None:
        value = fields.number(values.get(name))
        return None if value is None else value * factor

    seconds, busy, memory_busy = (
        _seconds(values.get("timestamp", "")),
        number("utilization.gpu"),
        number("utilization.memory"),
    )
    if seconds is None or busy is None or memory_busy is None:
        return None
    return Sample(
        seconds,
        gpu,
        gpu_util=busy,
        memory_util=memory_busy,
        power_mw=number("power.draw", 1000),
        power_limit_mw=number("power.limit", 1000),
        sm_clock_mhz=number("clocks.sm"),
        clock_event_reasons=_clock_event_reasons(values),
        temperature_c=number("temperature.gpu"),
        memory_used_mib=number("memory.used"),
    )


def _clock_event_reasons(values: dict[str, str]) -> int | None:
    if re.fullmatch(r"0x[0-9A-Fa-f]{1,16}", values.get("active", "")):
        return int(values["active"], 16)
    asked = {name: bit for name, bit in _SLOWDOWN_BITS.items() if values.get(name) in ("Active", "Not Active")}
    return sum(bit for name, bit in asked.items() if values[name] == "Active") if asked else None
