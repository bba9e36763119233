"""The table that plain `nvidia-smi` prints."""

import re

from gpumend.offline.nvidia_smi import fields
from gpumend.offline.review import Review

_ERROR = "ERR!"
# Each GPU has two or three rows of three cells. A paste may have lost the outer bars.
_FIRST_ROW = re.compile(
    r"\|? *\d{1,4} +(?P<name>[^|]{1,60})"
    r"\| *(?P<bus>[0-9A-Fa-f]{4,8}:[0-9A-Fa-f:]{5}\.\d)[^|]{0,20}\|(?P<ecc>[^|]{1,40})"
)
_SECOND_ROW = re.compile(
    r"\|? *(?P<fan>\d+%|N/A|ERR!) *(?P<temperature>\d+C|N/A|ERR!) *(?P<pstate>P\d+|N/A|ERR!)"
    r" +(?P<power>[^|/]{1,20}|N/A *)/"
    r"[^|]{0,20}\|(?P<memory>[^|]{1,40})\| *(?P<utilization>\S+)"
)
_THIRD_ROW = re.compile(r"\|? *\| *\| *(\S+)")


class TableReader:
    def __init__(self, review: Review) -> None:
        self._review = review
        self._gpu: str | None = None
        self._values: dict[str, str] = {}

    @property
    def wants_next(self) -> bool:
        return self._gpu is not None

    def feed(self, line: str) -> None:
        line = " ".join(line[:400].split()).strip("`")
        if not line:
            return
        if self._gpu and (row := _SECOND_ROW.match(line)):
            self._values |= {
                "fan.speed": row["fan"],
                "temperature.gpu": row["temperature"],
                "pstate": row["pstate"],
                "power.draw": row["power"].strip(),
                "memory.used": _cell(row["memory"]),
                "utilization.gpu": row["utilization"],
            }
            return
        if self._gpu and (row := _THIRD_ROW.match(line)):
            self._values["mig.mode.current"] = row[1]
        self.finish()
        if row := _FIRST_ROW.match(line):
            self._gpu = fields.address(row["bus"])
            self._values = {"name": _cell(row["name"]), f"{fields.UNCORRECTED}.total": _cell(row["ecc"])}

    def finish(self) -> None:
        if self._gpu:
            fields.report(self._review, self._gpu, self._values)
        self._gpu = None


def _cell(text: str) -> str:
    """A cell can hold two values, or an error that its width has cut."""
    errors = (_ERROR, "Unknown Error", fields.LOST, fields.NEEDS_RESET)
    return next((error for error in errors if error in text), text.strip())
