"""The report of `nvidia-smi -q`. Pastes lose its indentation, so a value belongs to the latest heading."""

import re

from gpumend.offline.nvidia_smi import fields
from gpumend.offline.review import Review

_GPU = re.compile(r"GPU\s+([0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d)(?![\w:.])")
_HEADING = re.compile(r"[A-Z][\w ./-]{1,50}")
_UNNAMED = "GPU"
_MOST_STRAY_LINES = 4
_FIRST_LINES = ("Remapped Rows", "GPU Reset Status", "Fabric", "GPU Recovery Action")

_ANYWHERE = {
    "Product Name": "name",
    "Fan Speed": "fan.speed",
    "Performance State": "pstate",
    "GPU Recovery Action": "gpu_recovery_action",
    "Reset Required": "reset_status.reset_required",
    "Drain and Reset Recommended": "reset_status.drain_and_reset_recommended",
    "GPU Current Temp": "temperature.gpu",
    "Remapping Failure Occurred": "remapped_rows.failure",
    "Pending Page Blacklist": "retired_pages.pending",
    "Channel Repair Pending": "channel_repair_pending",
    "TPC Repair Pending": "tpc_repair_pending",
    "SRAM Threshold Exceeded": "sram_threshold_exceeded",
    "Unrepairable Memory": "unrepairable_memory",
    "HW Slowdown": "hw_slowdown",
    "HW Thermal Slowdown": "hw_thermal_slowdown",
    "HW Power Brake Slowdown": "hw_power_brake_slowdown",
}
_BY_HEADING = {
    ("ECC Mode", "Current"): "ecc.mode.current",
    ("Ecc Mode", "Current"): "ecc.mode.current",
    ("MIG Mode", "Current"): "mig.mode.current",
    ("FB Memory Usage", "Used"): "memory.used",
    ("Utilization", "Gpu"): "utilization.gpu",
    ("Utilization", "GPU"): "utilization.gpu",
    ("Power Readings", "Power Draw"): "power.draw",
    ("GPU Power Readings", "Power Draw"): "power.draw",
    ("GPU Power Readings", "Average Power Draw"): "power.draw",
    ("Remapped Rows", "Pending"): "remapped_rows.pending",
    ("Retired Pages", "Pending"): "retired_pages.pending",
    ("Volatile", "DRAM Uncorrectable"): f"{fields.UNCORRECTED}.dram",
    ("Volatile", "SRAM Uncorrectable"): f"{fields.UNCORRECTED}.sram",
    ("Volatile", "SRAM Uncorrectable Parity"): f"{fields.UNCORRECTED}.sram.parity",
    ("Volatile", "SRAM Uncorrectable SEC-DED"): f"{fields.UNCORRECTED}.sram.secded",
    ("Volatile Double Bit", "Total"): f"{fields.UNCORRECTED}.total",
    ("Fabric", "State"): "fabric.state",
    ("Fabric", "Status"): "fabric.status",
    ("Health", "Summary"): "fabric.health.summary",
    ("Health", "Bandwidth"): "fabric.health.bandwidth",
    ("Health", "Route Unhealthy"): "fabric.health.route_unhealthy",
}


class QueryReader:
    def __init__(self, review: Review) -> None:
        self._review = review
        self._gpu: str | None = None
        self._values: dict[str, str] = {}
        self._heading = ""
        self._volatile = False
        self._stray_lines = 0

    @property
    def wants_next(self) -> bool:
        return self._gpu is not None

    def feed(self, line: str) -> None:
        line = line[:400].strip()
        key, colon, value = line.partition(":")
        key, value = " ".join(key.split()).strip("_=[]"), fields.reading_in(value)
        if found := _GPU.match(line):
            self.finish()
            self._gpu = fields.address(found[1])
            return
        # The output of grep has no line for the GPU.
        if self._gpu is None and key in _FIRST_LINES:
            self._gpu = _UNNAMED
        if self._gpu is None or not line:
            return
        if not _HEADING.fullmatch(key):
            self._stray_lines += 1
            if self._stray_lines > _MOST_STRAY_LINES:
                self.finish()
            return
        self._stray_lines = 0
        if colon:
            self._read_value(self._gpu, key, value)
        else:
            self._read_heading(key)

    def finish(self) -> None:
        if self._gpu:
            fields.report(self._review, self._gpu, self._values)
        self._gpu, self._values, self._heading, self._stray_lines = None, {}, "", 0

    def _read_heading(self, heading: str) -> None:
        if heading in ("Volatile", "Aggregate"):
            self._volatile = heading == "Volatile"
        self._heading = f"Volatile {heading}" if self._volatile and heading == "Double Bit" else heading

    def _read_value(self, gpu: str, key: str, value: str) -> None:
        name = _ANYWHERE.get(key) or _BY_HEADING.get((self._heading, key))
        if name is None and value.startswith((fields.LOST, fields.NEEDS_RESET)):
            name = "other"
        if name is None:
            return
        if name in self._values and gpu == _UNNAMED:
            fields.report(self._review, gpu, self._values)
            self._values = {}
        # A MIG device repeats some of its GPU's headings, and so may the text that follows the report.
        if self._values.get(name, "N/A") == "N/A":
            self._values[name] = value
