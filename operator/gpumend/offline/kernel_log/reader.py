"""Feeds the messages of a saved kernel log to the agent's rules."""

import re

from gpumend.detect.kernel import LogDetector, xid
from gpumend.detect.kernel.traces import NAME_BYTE
from gpumend.offline.kernel_log.formats import Message
from gpumend.offline.review import Review

# A message that ends inside a process name: the name held a newline, and the log was saved without escaping it.
_TORN = re.compile(
    rf"(?:NVRM: Xid \([^)]*\): \d+, pid=\d+, name=|INFO: task ?"
    rf"|.{{0,14}}BUG: soft lockup - [^\[]*\[){NAME_BYTE}{{0,14}}"
)
_NAME_PIECE = re.compile(rf"{NAME_BYTE}{{0,14}}")
_MOST_PIECES = 16
_MENTION = re.compile(r"NVRM: Xid \(|SXid \(PCI")


class LogReview:
    def __init__(self) -> None:
        self._review = Review()
        self._detector = LogDetector()
        self._torn: list[Message] = []
        self._not_from_kernel = 0
        self.saw_the_driver = False

    @property
    def wants_next(self) -> bool:
        """Whether the next record matters even if it does not mention the driver."""
        return bool(self._torn) or self._detector.in_trace

    def feed(self, message: Message) -> None:
        if self._torn:
            if xid.parse(message.text) is None:
                self._torn.append(message)
                if _NAME_PIECE.fullmatch(message.text) and len(self._torn) < _MOST_PIECES:
                    return
            self._mend()
        if message.from_kernel and len(message.text) < 200 and _TORN.fullmatch(message.text):
            self._torn = [message]
        elif not (message.from_kernel and self._detect(message)) and _MENTION.search(message.text):
            self._not_from_kernel += 1

    def finish(self) -> Review:
        if self._torn:
            self._mend()
        if self._not_from_kernel:
            self._review.notes.append(
                f"Lines that mention an Xid but are not the driver's own were left out: {self._not_from_kernel}. "
                "If a log collector has wrapped the kernel's lines, remove its prefix."
            )
        return self._review

    def _mend(self) -> None:
        pieces, self._torn = self._torn, []
        self._detect(pieces[0]._replace(text=r"\x0a".join(piece.text for piece in pieces)))

    def _detect(self, message: Message) -> bool:
        findings = self._detector.feed(message.text)
        self.saw_the_driver = self.saw_the_driver or bool(findings) or message.text.startswith("NVRM")
        for finding in findings:
            self._review.add(finding, message.prefix)
        return bool(findings)
