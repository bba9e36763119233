"""The many ways that people save a kernel log, back to the kernel's own messages.

A prefix is recognised from the start of its line, never searched for, so that a line which merely quotes a driver
message is not taken for one.
"""

import json
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from gpumend.offline import markup


class Message(NamedTuple):
    text: str
    from_kernel: bool = True
    """False where the log shows that a program wrote it."""
    prefix: str = ""
    wrapper: str = ""
    """The other program's record that it was found inside, which proves nothing about who wrote it."""
    times: int = 1
    """More where a syslog daemon has folded its repeats."""


class RecordFormat(NamedTuple):
    separator: bytes
    """What comes between two records."""
    read: Callable[[str], Message]


_NOTHING = Message("", from_kernel=False)
JOURNAL_BYTES = ('"MESSAGE":[', '"MESSAGE": [', '"MESSAGE" : [')
"""How the journal's JSON begins a message that it writes as numbers, in which no word can be found."""

_LEVEL = r"(?:emerg|alert|crit|err|error|warn|warning|notice|info|debug)\b"
_USER_FACILITY = r"(?:user|mail|daemon|auth|authpriv|syslog|lpr|news|uucp|cron|ftp|local\d)"
_FACILITY = rf"(?:kern|{_USER_FACILITY}) *+[:.] *+{_LEVEL}(?: *+:)?"
# Uptime, date, delta or caller id, in whichever language, or the dots that someone put in their place.
_BRACKETED = r"\[(?=[^\]]{0,47}\d|\.\.\.)[\w\s:.,+<>/-]{1,48}\]:?"
_ISO = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d++)?(?:Z|[+-]\d\d:?\d\d)?"
_SYSLOG_TIME = r"\w{2,5}\.? +\d{1,2} \d\d:\d\d:\d\d(?:\.\d++)?"
_MARK = rf"(?:<\d{{1,3}}>(?:1 )?|{_FACILITY}|{_BRACKETED}|{_ISO}|{_SYSLOG_TIME})"
_KERNEL_TAG = r"kernel(?:\[\d+\])?(?::| - - -)"
_ORIGIN = rf"(?:[\w./-]++:|\d++-){{1,2}}\s*+(?={_MARK})"  # a file, line or host: grep, pdsh, Talos
_KMSG = r"\d{1,4},\d+,\d+(?:,[^;]{0,100})?;"
# Before the tag come a time in any form and a host, but no other program's tag, which would end in a colon.
_BEFORE_TAG = (
    rf"(?:{_MARK}\s*+){{1,4}}(?:[\w.-]++\s++)?(?:{_FACILITY}\s*+)?|(?:[\w.,:+/-]{{1,81}}+(?<=[\w.])\s++){{0,7}}?"
)
_PREFIX = re.compile(
    rf"(?:{_ORIGIN})??(?:{_KMSG}|(?:{_BEFORE_TAG}){_KERNEL_TAG}(?:\s*+{_MARK}){{0,4}}|(?:\s*+{_MARK}){{1,5}})"
    r"|\d+:(?=NVRM)"
)
_LONGEST_PREFIX = 400
_DEBRIS = re.compile(r"(?:[^!-~\w]|> ){0,400}")  # indentation, quoting, stray bytes
_PRIORITY = re.compile(r"(?:^|[ :])(?:<(\d+)>|(\d+),\d+,\d+[,;])")
_WRITTEN_BY_A_PROGRAM = re.compile(rf"(?:^|[ :]){_USER_FACILITY} *[:.] *{_LEVEL}")
_FIELD = re.compile(r"(?: {4})?([A-Z_][A-Z0-9_]*)=(.*)")
_ZONED_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.,]+(?:Z|[+-]\d\d:?\d\d)")

# What a log with no driver message in it can be known by, even without prefixes.
_SYSLOG_LINE = re.compile(rf"(?:<\d+>(?:1 )?)?(?:{_ISO}|{_SYSLOG_TIME}) [\w.-]+ [\w./()@-]+(?:\[\d+\])?: ")
_KERNEL_PREFIX = re.compile(
    rf"kern|^{_KMSG}|^<\d+>|\[ *+[+<]? *+\d++\.\d{{3}}|\[\w+\.? +\w+\.? +\d+ [\d:]+ \d+\]|,\d{{6}}[+-]"
)
_KERNEL_TALK = re.compile(
    r"NVRM|nvidia[-_ ]?[\w.:]*: |Start of NVIDIA bug report|Linux version \d|Command line: |ACPI: |\[drm|Call Trace:"
    r"|[\w-]+ [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d|usb \d+-[\d.]+: |audit: |systemd\[1\]: |EXT4-fs|XFS \(|IPv6: "
    r"|NET: |INFO: task |watchdog: |Out of memory: |eth\d+: |[\w.]+\+0x[0-9a-f]+/0x"
)
_NOT_THE_KERNEL = re.compile(
    r"Start of|NVRM version|systemd|GPU |nvidia(?![-_](?:uvm|nvlink|nvswitch|modeset|drm|peermem)|: | [0-9a-f]{4})"
)
_MESSAGE_FOLLOWS = re.compile(r"(?:kernel\S{0,14}:|- - -|;|\.\d{3,9}>?\]|:\d\d \d{4}\]|\[ *[CT]\d+\])$")
_PROGRAM_TAG = re.compile(rf"(?:{_ISO}|{_SYSLOG_TIME}) [\w.-]+ (?!kernel|NVRM)[A-Za-z/(][\w./()@-]*(?:\[\d+\])?: ")


def read_line(line: str) -> Message:
    """dmesg in any form, /dev/kmsg, syslog, or journalctl's one-line forms."""
    line = line[_DEBRIS.match(line).end() :].rstrip()  # type: ignore[union-attr]
    if line.startswith("{"):
        return _read_json(line.removesuffix(","))
    found = _PREFIX.match(line, 0, _LONGEST_PREFIX)
    if not found:
        return Message(line)
    prefix = found[0]
    priority = _PRIORITY.search(prefix)
    by_program = (priority and int(priority[1] or priority[2]) >= 8) or _WRITTEN_BY_A_PROGRAM.search(prefix)
    return Message(line[found.end() :].lstrip(), not by_program, prefix)


def _read_json(record: str) -> Message:
    entry = _parsed(record) or _parsed("\n".join(map(markup.plain, record.split("\n"))))
    return _read_entry(entry) if isinstance(entry, dict) else _NOTHING


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _read_entry(entry: Mapping[str, object]) -> Message:
    """A journal entry, or one of `dmesg --json`."""
    text = entry.get("MESSAGE", entry.get("msg"))
    if isinstance(text, list) and all(type(byte) is int and 0 <= byte < 256 for byte in text):
        text = bytes(text).decode(errors="replace")  # the journal's form for anything unprintable
    if not isinstance(text, str):
        return _NOTHING
    priority = entry.get("pri", 0)
    from_kernel = (
        entry.get("_TRANSPORT", entry.get("SYSLOG_IDENTIFIER", "kernel")) == "kernel"
        and entry.get("SYSLOG_FACILITY", entry.get("fac")) in (None, "0", 0, "kern")
        and not (isinstance(priority, int) and priority >= 8)
    )
    prefix = f"[{entry['time']!s:.48}]" if isinstance(entry.get("time"), int | float | str) else "kernel:"
    if re.fullmatch(r"[0-9]{1,17}", microseconds := str(entry.get("__REALTIME_TIMESTAMP"))):
        prefix = datetime.fromtimestamp(int(microseconds) / 1e6, UTC).isoformat(timespec="seconds") + " kernel:"
    return Message(text.replace("\n", r"\x0a").strip(), from_kernel, prefix)


def _read_indented_json(record: str) -> Message:
    start = max(record.rfind("{\n"), record.rfind("{\r\n"))
    return _read_json(record[start:] + "\n}") if start >= 0 else _NOTHING


def _read_fields(record: str) -> Message:
    """`journalctl -o export` or `-o verbose`. A line that is no field goes on with the one before it."""
    entry: dict[str, list[str]] = {}
    name = ""
    for line in record.split("\n"):
        field = _FIELD.match(line) or (not line.startswith(" ") and _FIELD.match(markup.without_marks(line)))
        if field:
            name = field[1]
            entry.setdefault(name, [field[2].rstrip("\r")])
        elif name and line.startswith(" ") and markup.without_marks(line):
            entry[name].append(line.strip())
    return _read_entry({name: "\n".join(value) for name, value in entry.items()})


LINES = RecordFormat(b"\n", read_line)


def layout_of(head: bytes) -> RecordFormat:
    """Judged by the start of the file."""
    if found := re.match(rb'\s*\{\s*"dmesg": *\[\r?\n( {0,16})\{', head):
        return RecordFormat(b"\n" + found[1] + b"}", _read_indented_json)
    if re.match(rb'\s*\{\r?\n\s+"[A-Z_]+"', head):
        return RecordFormat(b"\n}", _read_indented_json)
    if head.startswith(b"__CURSOR="):
        return RecordFormat(b"\n__CURSOR=", _read_fields)
    if re.match(rb"(?:-- .*\n)?\w+ [\d-]+ [\d:.]+ \S+ \[s=", head):
        return RecordFormat(b" [s=", _read_fields)
    return LINES


def is_log_record(record: str, layout: RecordFormat) -> bool:
    message = layout.read(record)
    if layout is not LINES or record.lstrip().startswith("{"):
        return bool(message.text)
    return bool(_KERNEL_PREFIX.search(message.prefix) or _KERNEL_TALK.match(message.text) or _SYSLOG_LINE.match(record))


def is_kernel_message(message: Message) -> bool:
    """Whether its prefix or its wording shows it to be the kernel's."""
    if not message.from_kernel:
        return False
    if _KERNEL_PREFIX.search(message.prefix):
        # "kernel: 6.8.0" is a line of a report form.
        return message.prefix != "kernel:" or " " in message.text
    return bool(_KERNEL_TALK.match(message.text)) and not _NOT_THE_KERNEL.match(message.text)


def starts_at_text(message: Message) -> bool:
    """Whether its prefix is one that the kernel's own words follow directly."""
    return _MESSAGE_FOLLOWS.search(message.prefix.rstrip()[-20:]) is not None


def has_program_tag(line: str) -> bool:
    """Whether a syslog daemon or the journal names a program as the line's author."""
    return _PROGRAM_TAG.search(line, 0, _LONGEST_PREFIX) is not None


def logged_at(prefix: str) -> str | None:
    """In UTC, where the prefix has a date and a zone. Most have only an uptime or a local time."""
    found = _ZONED_TIME.search(prefix)
    try:
        return found and datetime.fromisoformat(found[0]).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except (ValueError, OverflowError):
        return None
