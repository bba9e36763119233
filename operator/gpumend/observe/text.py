"""Text from a node or a tenant, made safe to show."""

import re

from gpumend.api.text import escape_unprintable

# Chat services read these as links, mentions or markup, whatever format the text is said to have.
_MARKUP = str.maketrans("<>[]`*@&~|", "‹›()'∗＠＆∼¦")  # noqa: RUF001
_EMPHASIS = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
_LINK = re.compile(r"(?<=:)(?=//)|(?<=www)(?=\.)", re.IGNORECASE)


def plain(text: str) -> str:
    """One line, with control characters, terminal escapes and direction overrides spelled out."""
    return escape_unprintable(text.replace("\n", " ").replace("\t", " "))


def inert(text: str, most: int = 300) -> str:
    """One short line, with nothing that a chat service or a mail reader takes for a URL, a mention or markup."""
    line = plain(text if len(text) <= most else f"{text[:most]}…").translate(_MARKUP)
    return _LINK.sub(" ", _EMPHASIS.sub("＿", line))  # noqa: RUF001


def sentence(text: str) -> str:
    """Ends the text with a full stop, and begins it with a capital unless its first word may be a name."""
    first_word = text.partition(" ")[0]
    capitalized = text[:1].upper() + text[1:] if first_word.isalpha() else text
    return capitalized if not text or text.endswith((".", "!", "?")) else f"{capitalized}."


def some(names: list[str], most: int = 3, *, total: int = 0) -> str:
    """Lists the first few names, and counts the rest. It lists fewer if they are long, as a cloud's node names are.

    `total` is how many there are, if `names` has only some of them.
    """
    if 1 < most < len(names):
        most = max(1, min(most, most * 20 // max(map(len, names[:most]))))
    rest = max(total, len(names)) - len(names[:most])
    return ", ".join(names[:most]) + (f" and {rest:,} more" if rest else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
