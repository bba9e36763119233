"""Kernel messages inside whatever a log collector or a person put around them.

A message is searched for only in a line whose own prefix does not settle who wrote it.
"""

import json
import re
from collections.abc import Iterator

from gpumend.detect.kernel.lines import ADDRESS
from gpumend.offline.kernel_log import formats
from gpumend.offline.kernel_log.formats import Message, RecordFormat

_LONGEST_NAME = 15
_LONGEST_SEARCH = 8192
_SHOWN_PREFIX = 100
_DEEPEST_JSON = 8

_JOURNAL_ENTRY = re.compile(r'"(?:_TRANSPORT|SYSLOG_IDENTIFIER|__CURSOR|__REALTIME_TIMESTAMP|pri)" ?:')
_JSON = re.compile(r'[\s>]*(?:\{\s*"|\[\s*["{\[]|"[^"]*" ?:|".*",?\s*$)')
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_REPEATED = re.compile(r"message repeated (\d{1,9}) times: \[ ?(.*)\]")
_INNER_PREFIX = r"\[ *\d+\.\d{6}\]|\[\w{3} \w{3} +\d+ [\d:]{8} \d{4}\]|kernel: "
_OPENING = re.compile(
    rf"(?P<prefix>{_INNER_PREFIX})"
    r"|(?P<xid>(?<![A-Za-z])(?:Xid |^(?:id |d | )?)(?=\((?:PCI:)?[0-9a-f:]{10,14}[ )]))|(?P<sxid>SXid (?=\(PCI))"
    rf"|NVRM[: ]|nvidia-nvswitch\d|nvidia: probe|nvidia-modeset: |\b[a-z][\w-]{{1,31}} {ADDRESS}[: ]"
    r"|INFO: task|BUG: |Oops: |general protection fault|kernel BUG at|Kernel panic|Watchdog detected"
    r"|Call [Tt]race:|</?(?:TASK|IRQ)>|RIP: |(?:\? )?\b[\w.]{3,80}\+0x[0-9a-f]+/0x"
    r"|EDAC |mce: |\{\d+\}\[Hardware|DMAR: |AMD-Vi: ",
    re.ASCII,
)
_DUMP_MARKS = ("Call ", "<")
# Lines that hold a name or a path of a tenant's choosing.
_QUOTES_A_TENANT = re.compile(
    r"\bsegfault at |\btraps: |\baudit[:(]|\bprocess '|\b[Cc]omm[=:]|\btask=|invoked oom-killer|<process_name>"
)


def messages(record: str, layout: RecordFormat) -> list[Message]:
    """The messages in one record of a saved log. A collector's JSON can hold several."""
    if layout is not formats.LINES:
        return [layout.read(record)]
    if not _JSON.match(record):
        return [_unwrap(record)]
    if _JOURNAL_ENTRY.search(record) and (entry := layout.read(record)).text:
        return [entry]
    return [_unwrap(line)._replace(wrapper=record) for line in _json_lines(record)]


def quotes_a_tenant(text: str) -> bool:
    return _QUOTES_A_TENANT.search(text, 0, _LONGEST_SEARCH) is not None


def _json_lines(record: str, depth: int = 0) -> Iterator[str]:
    """The lines of every string, so that neither the field's name nor the rest of the document matters."""
    for literal in _JSON_STRING.finditer(record):
        try:
            text = json.loads(literal[0], strict=False)
        except ValueError:
            text = literal[0].strip('"')
        if text.startswith('{"') and depth < _DEEPEST_JSON:
            yield from _json_lines(text, depth + 1)
        elif " " in text:
            yield from text.rstrip("\n").split("\n")


def _unwrap(line: str) -> Message:
    message = Message(line.strip()) if line.lstrip().startswith("{") else formats.read_line(line)
    if not message.from_kernel:
        return message
    if formats.starts_at_text(message):
        if repeated := _REPEATED.fullmatch(message.text):
            return message._replace(text=formats.read_line(repeated[2]).text, times=int(repeated[1]))
        return message
    found = _OPENING.search(message.text, 0, _LONGEST_SEARCH)
    before = message.text[: found.start()] if found else message.text
    if formats.has_program_tag(f"{message.prefix.strip()} {before}"):
        return message._replace(from_kernel=False)
    if not found or quotes_a_tenant(before):
        return message
    if not before and not found.lastgroup:
        return message
    if before and formats.is_kernel_message(Message(message.text)):
        return message
    return _from_opening(message, found, line)


def _from_opening(message: Message, found: re.Match[str], line: str) -> Message:
    text = message.text[found.start() :].rstrip('*`"|, ')
    if found["prefix"]:
        return formats.read_line(text)._replace(wrapper=line)
    if len(text) <= _LONGEST_NAME and not text.startswith(_DUMP_MARKS):
        return message
    # A paste can lose the first characters of its first line.
    if found["xid"] is not None:
        text = "NVRM: Xid " + text[len(found[0]) :]
    elif found["sxid"]:
        text = "nvidia-nvswitch: " + text
    prefix = f"{message.prefix} {message.text[: found.start()]}".strip()
    return Message(text, prefix=prefix[:_SHOWN_PREFIX], wrapper=line)
