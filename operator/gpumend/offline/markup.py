"""Takes out what people add to pasted output to draw the eye: arrows, emphasis, signs and notes."""

import re

_TAG = "(?:b|i|u|em|strong|mark|ins|code)"
# One set of characters at its start makes a pattern quick to search for. Most lines cost only this.
_ANY_MARK = re.compile(
    r"[*`^!<>#/(](?:(?<=[*`^])|(?<=<)[-~=< ]|(?<=[-~=>]>)|(?<=[\s(]!)|(?<=\s[#/])[\s/]|(?<=\s\s\()"
    rf"|(?<=<)/?{_TAG}>)"
)
_BULLETS = ("- ", "+ ", "!")

# The other patterns are compiled on first use, which most runs never come to.
_SIGNS = "\xab\xbb\u203c\u2190-\u21ff\u2300-\u23ff\u25a0-\u27ff\u2900-\u297f\u2b00-\u2bff\ufe0f\U0001f300-\U0001faff"
_LEFT_SIGNS = "\xab\u2190\u21d0\u21e6\u25c0\u25c4\u27f5\u27f8\u2b05\U0001f448"
_RIGHT_SIGNS = "\xbb\u2192\u21d2\u21e8\u25b6\u25ba\u27f6\u27f9\u27a1\U0001f449"
_UP_SIGNS = "\u2191\u2b06\u261d\U0001f446"
_WIDE_MARK = rf"[{_SIGNS}\u2013\u2014\u2022]"
_LEFT = rf"(?:<{{1,99}}+(?:[-~\u2013\u2014]{{1,99}}+|={{2,99}}+|(?<=<<))|[{_LEFT_SIGNS}]{{1,9}}+\ufe0f?+)"
_RIGHT = rf"(?:[-=~\u2013\u2014]{{1,99}}+>{{1,99}}+|>{{2,99}}+|[{_RIGHT_SIGNS}]{{1,9}}+\ufe0f?+)"
_SIGN = rf"(?:(?!{_LEFT})[{_SIGNS}]{{1,99}}+|\(!{{1,9}}\)|[!*]{{1,99}}+(?!\S))"

_UNDERLINE = rf"\s*+[\^{_UP_SIGNS}][\^~{_UP_SIGNS}\ufe0f-]*+(?!\S)"
_EMPHASIS = rf"`|(?<=[^\s*])\*++|(?<!\*)\*++(?=\S)|</?{_TAG}>"
_PAIR = rf"{_RIGHT} ?([^<>{_SIGNS}]{{1,60}}?) ?{_LEFT}(?= ?[\w,;:|])"
_AT_THE_START = rf"^(\s*+)(?:(?:{_RIGHT}|{_SIGN}|[-+\u2022](?=\s)) ?){{1,4}}"
_BEFORE_A_VALUE = rf"(?<=[:,;|])(\s++)(?:{_RIGHT}|{_SIGN}) ?"
_AFTER_A_VALUE = rf" ?(?:{_LEFT}|{_SIGN}(?<![\w(]!))(?= ?[,;:]|</|[^|]{{0,80}}\|)"
_REMARK = r"(?<=\s\s)\([A-Za-z ,'!?]{2,99}\)$"
_NOTE = rf"{_LEFT}|[{_SIGNS}]|(?<=\s)(?:{_RIGHT}|{_SIGN}|(?:<=?|#|//)(?!\S))|{_REMARK}"


def may_be_marked(line: str) -> bool:
    """False for a line that the functions below leave as it is."""
    if line.startswith(_BULLETS) or _ANY_MARK.search(line):
        return True
    return not line.isascii() and re.search(_WIDE_MARK, line) is not None


def without_marks(line: str) -> str:
    """Loses no words, unless the whole line only points at the one above."""
    if not may_be_marked(line):
        return line
    if re.match(_UNDERLINE, line):
        return ""
    line = re.sub(_AT_THE_START, r"\1", re.sub(_PAIR, r"\1", re.sub(_EMPHASIS, "", line)))
    # In indented JSON, what follows the comma is a note.
    field, comma, rest = line.rpartition(",") if line.lstrip().startswith('"') and "," in line else (line, "", "")
    return re.sub(_AFTER_A_VALUE, "", re.sub(_BEFORE_A_VALUE, r"\1", field) + comma + rest)


def without_note(line: str, start: int = 0) -> str:
    """Cuts off an arrow, a sign or a comment, and the words after it. None begins the line, or before `start`."""
    if not may_be_marked(line):
        return line
    found = re.compile(_NOTE).search(line, max(start, len(line) - len(line.lstrip()) + 1))
    return line[: found.start()].rstrip() if found else line


def plain(line: str) -> str:
    return without_note(without_marks(line)) if may_be_marked(line) else line
