"""Text from a node or a tenant, made safe to show."""

from gpumend.api.text import escape_unprintable


def plain(text: str) -> str:
    """One line, with control characters, terminal escapes and direction overrides spelled out."""
    return escape_unprintable(text.replace("\n", " ").replace("\t", " "))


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
