"""When a line of a saved log was written, well enough to tell how far apart two lines are."""

import re

_LONGEST_SEARCH = 1000
# Months have names in every language, and many forms lack the year, so the count starts anew each month.
_DAY_AND_TIME = re.compile(r"(?<!\d)(\d\d?)[T ]{1,2}(\d\d):(\d\d)(?::(\d\d))?", re.ASCII)
_EPOCH = re.compile(r"(?<![\w.])(1\d{9})(?:\d{3}){0,3}\b", re.ASCII)
_UPTIME = re.compile(r"\[ {0,8}(\d{1,10}\.\d{1,9})[\] ]|\d,\d{1,20},(\d{1,20})[,;]", re.ASCII)


def seconds(text: str) -> float | None:
    """The time in a line's prefix or a collector's record. A date comes first, since each boot resets the uptime."""
    text = text[:_LONGEST_SEARCH]
    if found := _DAY_AND_TIME.search(text):
        day, hour, minute, second = (int(part or 0) for part in found.groups())
        return ((day * 24 + hour) * 60 + minute) * 60 + second
    if found := _UPTIME.search(text):
        return float(found[1]) if found[1] else int(found[2]) / 1e6
    found = _EPOCH.search(text)
    return int(found[1]) if found else None
