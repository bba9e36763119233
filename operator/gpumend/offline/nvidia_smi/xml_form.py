"""The XML of `nvidia-smi -q -x`.

Each <gpu> element is parsed on its own, so the parser never sees a DTD, and no entity can be defined.
"""

from xml.parsers import expat

from gpumend.offline.nvidia_smi import fields
from gpumend.offline.review import Review

LARGEST_ELEMENT = 4 << 20
_PIECE = 64 << 10  # The parser reads an unfinished tag or comment again for each piece that it is given.
_DEEPEST = 16
_LONGEST_VALUE = 200
_START = "<gpu id="
# Process names come last. A tenant chooses them, and they may not be escaped.
_ENDS = ("<processes>", "</gpu>")

_NAMES = {
    "product_name": "name",
    "fan_speed": "fan.speed",
    "performance_state": "pstate",
    "gpu_recovery_action": "gpu_recovery_action",
    "gpu_reset_status/reset_required": "reset_status.reset_required",
    "gpu_reset_status/drain_and_reset_recommended": "reset_status.drain_and_reset_recommended",
    "mig_mode/current_mig": "mig.mode.current",
    "fb_memory_usage/used": "memory.used",
    "utilization/gpu_util": "utilization.gpu",
    "temperature/gpu_temp": "temperature.gpu",
    "power_readings/power_draw": "power.draw",
    "gpu_power_readings/power_draw": "power.draw",
    "gpu_power_readings/average_power_draw": "power.draw",
    "ecc_mode/current_ecc": "ecc.mode.current",
    "ecc_errors/volatile/dram_uncorrectable": f"{fields.UNCORRECTED}.dram",
    "ecc_errors/volatile/sram_uncorrectable": f"{fields.UNCORRECTED}.sram",
    "ecc_errors/volatile/sram_uncorrectable_parity": f"{fields.UNCORRECTED}.sram.parity",
    "ecc_errors/volatile/sram_uncorrectable_secded": f"{fields.UNCORRECTED}.sram.secded",
    "ecc_errors/volatile/double_bit/total": f"{fields.UNCORRECTED}.total",
    "ecc_errors/aggregate/sram_threshold_exceeded": "sram_threshold_exceeded",
    "ecc_errors/channel_repair_pending": "channel_repair_pending",
    "ecc_errors/tpc_repair_pending": "tpc_repair_pending",
    "ecc_errors/unrepairable_memory": "unrepairable_memory",
    "retired_pages/pending_retirement": "retired_pages.pending",
    "retired_pages/pending_blacklist": "retired_pages.pending",
    "remapped_rows/remapped_row_pending": "remapped_rows.pending",
    "remapped_rows/remapped_row_failure": "remapped_rows.failure",
    "fabric/state": "fabric.state",
    "fabric/status": "fabric.status",
    "fabric/health/summary": "fabric.health.summary",
    "fabric/health/bandwidth": "fabric.health.bandwidth",
    "fabric/health/route_unhealthy": "fabric.health.route_unhealthy",
    "clocks_event_reasons/clocks_event_reason_hw_slowdown": "hw_slowdown",
    "clocks_throttle_reasons/clocks_throttle_reason_hw_slowdown": "hw_slowdown",
}


class _GpuElement:
    def __init__(self) -> None:
        self.gpu = "GPU"
        self.values: dict[str, str] = {}
        self._size = 0
        self._pending = bytearray()
        self._path: list[str] = []
        self._text = ""
        self._parser = expat.ParserCreate()
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._characters

    def feed(self, text: str) -> None:
        """Raises ExpatError."""
        self._size += len(text) + 1
        if self._size > LARGEST_ELEMENT:
            raise expat.ExpatError(f"a GPU takes more than {LARGEST_ELEMENT >> 20} MiB")
        self._pending += text.encode(errors="replace") + b"\n"
        if len(self._pending) >= _PIECE:
            self.flush()

    def flush(self) -> None:
        """Raises ExpatError."""
        pending, self._pending = self._pending, bytearray()
        self._parser.Parse(pending)

    def close(self) -> None:
        """Frees the parser, whose handlers refer back to this object."""
        del self._parser

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        if not self._path:
            self.gpu = fields.address(attributes.get("id", "")) or self.gpu
        if len(self._path) >= _DEEPEST:
            raise expat.ExpatError("its elements are nested too deeply")
        self._path.append(name)
        self._text = ""

    def _characters(self, text: str) -> None:
        self._text = (self._text + text).lstrip()[:_LONGEST_VALUE]

    def _end(self, _: str) -> None:
        value = self._text.strip()
        name = _NAMES.get("/".join(self._path[1:]))
        if name is None and value.startswith((fields.LOST, fields.NEEDS_RESET)):
            name = "other"
        if name and self.values.get(name, "N/A") == "N/A":
            self.values[name] = value
        self._path.pop()
        self._text = ""


class XmlReader:
    def __init__(self, review: Review) -> None:
        self._review = review
        self._element: _GpuElement | None = None

    @property
    def wants_next(self) -> bool:
        return self._element is not None

    def feed(self, line: str) -> None:
        before, *starts = line.split(_START)
        self._read(before)
        for text in starts:
            self.finish()
            self._element = _GpuElement()
            self._read(_START + text)

    def finish(self) -> None:
        if self._element:
            self._review.doubt("the XML of nvidia-smi is cut short")
            self._read(_ENDS[-1])

    def _read(self, text: str) -> None:
        if self._element is None:
            return
        end = min((place for mark in _ENDS if (place := text.find(mark)) >= 0), default=None)
        try:
            self._element.feed(text[:end])
            if end is not None:
                self._element.flush()
        except expat.ExpatError as error:
            self._review.doubt(f"the XML of nvidia-smi cannot be read ({str(error).partition(':')[0]})")
            end = 0
        if end is not None:
            self._close(self._element)

    def _close(self, element: _GpuElement) -> None:
        self._element = None
        element.close()
        if element.values:
            fields.report(self._review, element.gpu, element.values)
