"""Text from a node or a tenant, made safe to show. Standard library only."""


def plain(text: str) -> str:
    """One line, with control characters, terminal escapes and direction overrides spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c in "\n\t" else c.encode("unicode_escape").decode() for c in text)


def some(names: list[str], most: int = 3) -> str:
    """Fewer of them if they are long, as a cloud's node names are."""
    if 1 < most < len(names):
        most = max(1, min(most, most * 20 // max(map(len, names[:most]))))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
