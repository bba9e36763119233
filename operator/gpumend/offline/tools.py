"""Hands the lines that are not the kernel's to the readers of other programs' output."""

from typing import Protocol

from gpumend.offline import lines, markup, words
from gpumend.offline.fabric_manager import FabricManagerReader
from gpumend.offline.jobs.reader import JobReaders
from gpumend.offline.lspci import LspciReader
from gpumend.offline.nvidia_smi.csv_form import CsvReader
from gpumend.offline.nvidia_smi.errors import ErrorReader
from gpumend.offline.nvidia_smi.query import QueryReader
from gpumend.offline.nvidia_smi.table import TableReader
from gpumend.offline.nvidia_smi.xml_form import XmlReader
from gpumend.offline.review import Review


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
        self._without_note: list[tuple[Reader, tuple[str, ...]]] = [
            (TableReader(review), words.SMI_TABLE),
            (QueryReader(review), words.SMI_QUERY),
            (XmlReader(review), words.SMI_XML),
            (ErrorReader(review), words.SMI_ERRORS),
            (LspciReader(review), words.LSPCI),
            (jobs.nccl, words.NCCL_STATUS),
        ]
        # A note may be on any cell of a row.
        self._without_prefix: list[tuple[Reader, tuple[str, ...]]] = [
            (CsvReader(review, stuck_after, one_job=one_job), words.SMI_CSV)
        ]
        self._with_prefix: list[tuple[Reader, tuple[str, ...]]] = [
            (FabricManagerReader(review), words.FABRIC_MANAGER),
            (jobs.pytorch, words.PYTORCH),
        ]
        self._all = [reader for reader, _ in (*self._without_note, *self._without_prefix, *self._with_prefix)]

    @property
    def wants_next(self) -> bool:
        return any(reader.wants_next for reader in self._all)

    def feed(self, line: str) -> None:
        line = markup.without_marks(line).rstrip()
        prefix = lines.prefix_of(line)
        bare = markup.without_marks(line[len(prefix) :]) if prefix else line
        has_a_word = words.ANY.search(line) or (bare != line and words.ANY.search(bare))
        for readers, text in (
            (self._without_note, markup.without_note(bare)),
            (self._without_prefix, bare),
            (self._with_prefix, line),
        ):
            for reader, its_words in readers:
                if reader.wants_next or (has_a_word and any(word in text for word in its_words)):
                    reader.feed(text)

    def finish(self) -> None:
        for reader in self._all:
            reader.finish()
