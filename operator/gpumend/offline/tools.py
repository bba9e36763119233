"""Hands the lines that are not the kernel's to the readers of other programs' output."""

import re
from typing import Protocol

from gpumend.offline import words
from gpumend.offline.fabric_manager import FabricManagerReader
from gpumend.offline.jobs.reader import JobReaders
from gpumend.offline.lspci import LspciReader
from gpumend.offline.nvidia_smi.csv_form import CsvReader
from gpumend.offline.nvidia_smi.errors import ErrorReader
from gpumend.offline.nvidia_smi.query import QueryReader
from gpumend.offline.nvidia_smi.table import TableReader
from gpumend.offline.nvidia_smi.xml_form import XmlReader
from gpumend.offline.review import Review

# Quoting in Markdown, and what kubectl, a container runtime, Slurm, pdsh and the journal put before a line.
_PREFIX = re.compile(
    r"(?:> ?|\[pod/[^\]]{1,400}\] |\d{4}-\d\d-\d\dT\S{8,30} (?:std(?:out|err) [FP] |[\w.-]+ \S+\[\d+\]: )?"
    r"|\w{3} +\d+ [\d:]{8} [\w.-]+ \S+: | {0,5}\d{1,6}: |[a-z][\w.-]{0,60}\d: ){0,4}"
)


class Reader(Protocol):
    @property
    def wants_next(self) -> bool:
        """Whether the next line matters even if it has none of the reader's words."""

    def feed(self, line: str) -> None: ...

    def finish(self) -> None:
        """Called at the end of each file."""


class ToolReaders:
    """The readers of one file. Those of jobs are shared, since each rank may have a file of its own."""

    def __init__(self, review: Review, jobs: JobReaders, stuck_after: float, *, one_job: bool) -> None:
        self._pytorch = jobs.pytorch
        self._without_prefix: list[tuple[Reader, tuple[str, ...]]] = [
            (TableReader(review), words.SMI_TABLE),
            (QueryReader(review), words.SMI_QUERY),
            (XmlReader(review), words.SMI_XML),
            (CsvReader(review, stuck_after, one_job=one_job), words.SMI_CSV),
            (ErrorReader(review), words.SMI_ERRORS),
            (LspciReader(review), words.LSPCI),
            (jobs.nccl, words.NCCL_STATUS),
        ]
        self._with_prefix: list[tuple[Reader, tuple[str, ...]]] = [
            (FabricManagerReader(review), words.FABRIC_MANAGER),
            (jobs.pytorch, words.PYTORCH),
        ]

    @property
    def wants_next(self) -> bool:
        return self._pytorch.wants_next or any(reader.wants_next for reader, _ in self._without_prefix)

    def feed(self, line: str) -> None:
        line = line.rstrip()
        prefix = _PREFIX.match(f"{line} ")
        bare = line[prefix.end() :] if prefix else line
        for readers, text in ((self._without_prefix, bare), (self._with_prefix, line)):
            for reader, its_words in readers:
                if reader.wants_next or any(word in text for word in its_words):
                    reader.feed(text)

    def finish(self) -> None:
        for reader, _ in (*self._without_prefix, *self._with_prefix):
            reader.finish()
