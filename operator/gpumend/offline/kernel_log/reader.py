"""Feeds the messages of a saved kernel log to the agent's rules."""

import re
from collections import deque
from dataclasses import replace

from gpumend.detect.findings import printable
from gpumend.detect.kernel import LogDetector, detector, xid
from gpumend.detect.kernel.traces import NAME_BYTE
from gpumend.offline import markup
from gpumend.offline.kernel_log import formats, times, wrappers
from gpumend.offline.kernel_log.formats import Message
from gpumend.offline.review import Review

# A message that ends inside a process name: the name held a newline, and the log was saved without escaping it.
_TORN = re.compile(
    rf"(?:NVRM: Xid \([^)]*\): \d+, pid=\d+, name=|INFO: task ?"
    rf"|.{{0,14}}BUG: soft lockup - [^\[]*\[){NAME_BYTE}{{0,14}}"
)
_NAME_PIECE = re.compile(rf"{NAME_BYTE}{{0,14}}")
_MOST_PIECES = 16
_UP_TO_A_NAME = re.compile(rf"(?:name=|task[: ]|s! \[|Comm: ){NAME_BYTE}{{0,15}}")
_MENTION = re.compile(r"NVRM: Xid \(|SXid \(PCI")
# In a line of the kernel's, only a mention that is too long for a process name counts.
_LONG_MENTION = re.compile(r"NVRM: Xid \(PCI:[0-9a-fx]|SXid \(PCI:[0-9a-f]{4}:[0-9a-f]")
_MENTION_WORDS = (*(name + mark for name in ("Xid", "XID") for mark in " :=#"), "(PCI:", "fallen off the bus")
_LOOSE_MENTION = re.compile(
    r"NVRM: Xid|Xid \(PCI|\bS?(?:Xid|XID)(?: [Ee]rror)?[ :=#]{1,3}(\d{1,5})\b|fallen off the bus"
)
_MOST_UNREAD = 64
_LINES_BACK_TO_A_TIME = 8

WORDS = (*detector.WORDS, *_MENTION_WORDS, *formats.JOURNAL_BYTES)
"""A record that holds none of these matters only if the reader asks for it."""


def _plain(text: str) -> str:
    """A note cannot begin in a process name, or a tenant could hide the rest of the line."""
    text = markup.without_marks(text)
    name = _UP_TO_A_NAME.search(text)
    return markup.without_note(text, name.end() if name else 0)


class LogReview:
    def __init__(self) -> None:
        self._review = Review()
        self._detector = LogDetector()
        self._torn: list[Message] = []
        self._latest: deque[Message] = deque(maxlen=_LINES_BACK_TO_A_TIME)
        self._not_from_kernel = 0
        self._wrapped = 0
        self._unread: dict[int | None, str] = {}
        """By the code that it mentions, the first line that speaks of an Xid and is not in the driver's form."""
        self.saw_the_driver = False

    @property
    def wants_next(self) -> bool:
        """Whether the next record matters even if it does not mention the driver."""
        return bool(self._torn) or self._detector.in_trace

    @property
    def in_name(self) -> bool:
        """Whether the next record goes on with a process name."""
        return bool(self._torn)

    @property
    def kernel_lines(self) -> int:
        return self._review.basis.kernel_lines

    def feed(self, message: Message) -> None:
        if self._torn:
            if xid.parse(message.text) is None:
                self._torn.append(message)
                if _NAME_PIECE.fullmatch(message.text) and len(self._torn) < _MOST_PIECES:
                    return
                self._mend()
                return
            self._mend()
        if message.from_kernel and len(message.text) < 200 and _TORN.fullmatch(message.text):
            self._torn = [message]
        elif not (message.from_kernel and self._detect(message)):
            self._note_mention(message)

    def finish(self) -> Review:
        if self._torn:
            self._mend()
        review = self._review
        for finding in self._detector.unresolved():
            # The line itself has been counted already, unless it raised nothing then.
            counted = finding.id in review.faults
            review.add(finding)
            review.faults[finding.id].count -= counted
        if self._not_from_kernel:
            review.notes.append(
                f"Lines that mention an Xid but are not the driver's own were left out: {self._not_from_kernel}. "
                "If a log collector has wrapped the kernel's lines, remove its prefix."
            )
        if self._wrapped:
            review.notes.append(
                f"Faults in lines that were wrapped in other text, or cut: {self._wrapped}. "
                "The file cannot prove that the kernel wrote them."
            )
        read = {code for tally in review.faults.values() for code in (tally.finding.xid, tally.finding.sxid) if code}
        for code, line in self._unread.items():
            if code not in read:
                review.doubt(f"a line speaks of an Xid or a lost GPU, but not in a form that can be read: {line}")
        return review

    def _note_mention(self, message: Message) -> None:
        text = message.text
        if not (("X" in text or "fallen" in text) and (found := _LOOSE_MENTION.search(text))):
            return
        if not message.from_kernel or wrappers.quotes_a_tenant(text):
            self._not_from_kernel += bool(_MENTION.search(text))
        elif self._may_be_a_fault(message) and len(self._unread) < _MOST_UNREAD:
            self._unread.setdefault(int(found[1]) if found[1] else None, printable(text[found.start() :], 120))

    def _may_be_a_fault(self, message: Message) -> bool:
        if message.text.startswith("NVRM: Xid ("):
            return True
        return not formats.is_kernel_message(message) or _LONG_MENTION.search(message.text) is not None

    def _mend(self) -> None:
        pieces, self._torn = self._torn, []
        self._detect(pieces[0]._replace(text=r"\x0a".join(piece.text for piece in pieces)))

    def _logged_at(self) -> float | None:
        """The time of the latest message that has one. `dmesg -H` dates only the first line of each minute."""
        found = (
            times.seconds(text) for message in reversed(self._latest) for text in (message.prefix, message.wrapper)
        )
        return next((t for t in found if t is not None), None)

    def _detect(self, message: Message) -> bool:
        self._latest.append(message)
        text = _plain(message.text) if markup.may_be_marked(message.text) else message.text
        findings = self._detector.feed(text, self._logged_at, message.times)
        self.saw_the_driver = self.saw_the_driver or bool(findings) or message.text.startswith("NVRM")
        self._review.basis.kernel_lines += bool(findings) or formats.is_kernel_message(message)
        for finding in findings:
            if text != message.text:
                finding = replace(finding, evidence=(*finding.evidence[:-1], printable(message.text)))
            self._review.add(finding, message.prefix)
        self._wrapped += bool(message.wrapper and findings)
        return bool(findings)
