"""The lines that nvidia-smi prints in place of a GPU's readings."""

import re
from dataclasses import replace

from gpumend.api.vocabulary import Kind, Remedy, Severity
from gpumend.detect.findings import Finding, printable
from gpumend.detect.gpu.probes import judge_reading
from gpumend.detect.readings import GpuReading
from gpumend.offline.nvidia_smi import fields
from gpumend.offline.review import Review

_BUS_ID = r"[0-9A-Fa-f]{1,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d"
_WHOLE_BUS_ID = re.compile(rf"\b(?=\w{{4}}){_BUS_ID}\b")  # a time of day has the same shape, but for its length
_NO_HANDLE = re.compile(
    r"Unable to (?:determine|detect) the device handle for (?:GPU|gpu) ?(?:(?P<index>\d{1,4}): )?"
    rf"(?:(?P<bus>{_BUS_ID})|\S{{0,24}}?):? +(?P<why>[A-Z].{{0,120}})"
)
_NOT_ALLOWED = ("Insufficient Permissions", "GPU access blocked")
_NO_DRIVER = re.compile(
    r"^\W{0,8}(No devices were found)|(NVIDIA-SMI has failed because it couldn't communicate)"
    r"|(Failed to initialize NVML: [\w /]{1,60})"
)
_ERROR_CELL = re.compile(rf"\[({fields.LOST}|{fields.NEEDS_RESET})\]")
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu ({_BUS_ID})")
_MISMATCH = (
    "NVML does not match the loaded driver, so no GPU could be asked: reload the driver, or repair the installation"
)


class ErrorReader:
    wants_next = False

    def __init__(self, review: Review) -> None:
        self._review = review
        self._cells: dict[str, str] = {}

    def feed(self, line: str) -> None:
        evidence = (printable(line.strip()),)
        if found := _NO_HANDLE.search(line):
            self._no_handle(found, evidence)
        elif found := _NO_DRIVER.search(line):
            if "version mismatch" in found[0]:
                entry = (Kind.INIT_FAILED, Severity.INFO, Remedy.QUARANTINE, _MISMATCH)
                self._review.add(Finding(*entry, code="version-mismatch", evidence=evidence))
            else:
                words = "".join(filter(None, found.groups()))
                self._review.doubt(f'nvidia-smi could not ask any GPU ("{words}"), and the kernel log may say why')
        elif found := _INFOROM.search(line):
            entry = (
                Kind.OTHER,
                Severity.INFO,
                Remedy.NONE,
                "The GPU's infoROM is corrupt; the card usually still works",
            )
            self._review.add(Finding(*entry, fields.address(found[1]), code="inforom", evidence=evidence))
        elif errors := _ERROR_CELL.findall(line):
            self._row_without_header(line, errors)

    def finish(self) -> None:
        # Rows that had a header have been judged already, and by their end.
        if not self._review.basis.gpus:
            for gpu, error in self._cells.items():
                fields.report(self._review, gpu, {"a value": error})

    def _no_handle(self, found: re.Match[str], evidence: tuple[str, ...]) -> None:
        gpu = fields.address(found["bus"] or "") or f"GPU {found['index'] or ''}".strip()
        why = found["why"].partition(".")[0]
        if why.startswith(_NOT_ALLOWED):
            self._review.doubt(f"nvidia-smi was not allowed to ask {gpu}")
            return
        self._review.add_gpu(gpu)
        reading = (
            GpuReading(gpu, recovery_action=1) if why.startswith(fields.NEEDS_RESET) else GpuReading(gpu, lost=why)
        )
        for finding in judge_reading(reading):
            self._review.add(fields.named(replace(finding, evidence=evidence)))

    def _row_without_header(self, line: str, errors: list[str]) -> None:
        bus, index = _WHOLE_BUS_ID.search(line), re.match(r"\s*(\d{1,2}), ", line)
        # One such cell alone is short enough to be a process name.
        if (bus or index or len(errors) > 1) and len(self._cells) < 64:
            gpu = (bus and fields.address(bus[0])) or (f"GPU {index[1]}" if index else "GPU")
            self._cells[gpu] = errors[0]
