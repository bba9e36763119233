"""The one rule for what makes text from a node or a tenant safe to show. Standard library only."""


def escape_unprintable(text: str) -> str:
    """The text with line breaks, other control characters and direction overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
