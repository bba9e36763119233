"""Reads saved files to one verdict."""

import re
from typing import IO, TYPE_CHECKING

from gpumend.api.vocabulary import Severity
from gpumend.offline import files, markup
from gpumend.offline.review import Review, Unreadable
from gpumend.offline.text_file import TextFile

if TYPE_CHECKING:
    from gpumend.offline.jobs.reader import JobReaders
    from gpumend.offline.tools import ToolReaders

_SAMPLE = re.compile(rb'(?:\s*+(?:#|//|```).*\n)*+\s*+\{[^\n]*"(?:gpu_util|pci)"\s*:')
_SAMPLES_IN_A_DOCUMENT = re.compile(rb'\s*+(?:\[\s*+\{|\{[ \t\r]*+\n)[^}]*"gpu_util"')
_NO_KERNEL_LINES = "it is a log with no line from the kernel; `journalctl -k` or `dmesg` gives those"
_UNKNOWN_KIND = (
    "it is neither a kernel log (dmesg, journalctl -k, syslog, nvidia-bug-report) nor a recording from "
    "`gpumend record`, and has no output of nvidia-smi, Fabric Manager, NCCL's status port or PyTorch's watchdog"
)


class _Empty(Unreadable):
    """The file has nothing in it."""


def review(stream: IO[bytes], stuck_after: float, *, one_job: bool = False) -> Review:
    """The verdict on one file. Raises Unreadable."""
    analysis = Analysis(stuck_after, one_job=one_job)
    analysis.read(stream)
    return analysis.finish()


class Analysis:
    """Files about one node or one job. Its readers are loaded as they are needed, to keep start-up short."""

    def __init__(self, stuck_after: float, *, one_job: bool = False) -> None:
        self._stuck_after = stuck_after
        self._one_job = one_job
        self._review = Review()
        self._jobs: JobReaders | None = None
        self._without_evidence: list[str] = []

    def read(self, stream: IO[bytes], name: str | None = None) -> None:
        """`name` tells several files apart. Raises Unreadable, or OSError if the stream fails."""
        job_lines = self._job_lines()
        try:
            found, if_nothing = self._read(stream)
        except _Empty as error:
            found, if_nothing = Review(), str(error)
        if not (found.basis or found.faults or found.doubts or self._job_lines() > job_lines):
            self._without_evidence.append(f"{name}: {if_nothing}" if name else if_nothing)
        self._review.merge(found, name)

    def finish(self) -> Review:
        """Raises Unreadable if nothing above Info was found, and a clean verdict would rest on too little."""
        result = self._review
        if self._jobs:
            self._jobs.report(result)
        # A rank that hangs may well have logged nothing.
        doubts = result.doubts + (self._without_evidence if result.suspects is None else [])
        if not (doubts or result.basis or result.faults):
            doubts = [_UNKNOWN_KIND]
        if doubts and result.severity is Severity.INFO:
            raise Unreadable("; ".join(doubts[:3]))
        result.notes += [f"Not judged: {reason}" for reason in (*result.doubts, *self._without_evidence)]
        return result

    def _read(self, stream: IO[bytes]) -> tuple[Review, str]:
        """The file's verdict, and what to say if it rests on nothing."""
        source = files.chunks(stream)
        head = next((chunk for chunk in source if chunk.strip(b"\0 \t\r\n")), None)
        if head is None:
            raise _Empty("it is empty. (Without root, dmesg may print nothing.)")
        if _SAMPLES_IN_A_DOCUMENT.match(head):
            raise Unreadable(
                "a recording has one sample on each line; `jq -c` writes it that way (`jq -c '.[]'` for a list)"
            )
        source = files.prepend(head, source)
        if _SAMPLE.match(head):
            from gpumend.offline import recording

            lines = (line for block in files.blocks(source, b"\n") for line in block.records(b"\n"))
            lines = ("" if line.startswith(("```", "//")) else markup.plain(line) for line in lines)
            samples = recording.RecordingReview(self._stuck_after, one_job=self._one_job)
            return recording.read_lines(lines, samples), _UNKNOWN_KIND
        text = TextFile(head, self._open_tools)
        return text.read(source), _NO_KERNEL_LINES if text.is_log else _UNKNOWN_KIND

    def _open_tools(self, found: Review) -> "ToolReaders":
        from gpumend.offline.jobs.reader import JobReaders
        from gpumend.offline.tools import ToolReaders

        self._jobs = self._jobs or JobReaders()
        return ToolReaders(found, self._jobs, self._stuck_after, one_job=self._one_job)

    def _job_lines(self) -> int:
        return self._jobs.records_read if self._jobs else 0
