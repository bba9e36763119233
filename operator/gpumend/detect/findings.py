"""What a detector reports. The agent adds times, counts and a boot ID to make a fault of it."""

from dataclasses import dataclass

from gpumend.api.text import escape_unprintable
from gpumend.api.vocabulary import Component, Kind, Remedy, Severity


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    severity: Severity
    remedy: Remedy
    message: str
    """Printable, one line, at most 500 characters."""
    pci: str | None = None
    xid: int | None = None
    sxid: int | None = None
    code: str | None = None
    """Tells apart findings of one kind on one GPU that have no Xid or SXid."""
    process: str | None = None
    evidence: tuple[str, ...] = ()
    """At most 5 printable lines of at most 500 characters."""
    since: float | None = None
    """For a condition that had to last before it counted: when it began, on the samples' clock."""
    recovered: bool = False
    """The driver takes back the earlier finding with this id."""
    component: Component = Component.GPU
    device: str | None = None
    """Which one of that component, such as mlx5_0. A GPU is named by `pci`."""
    may_be_shared: bool = False
    """Its cause may lie outside the node, as in a switch or a rack's power."""
    then: Remedy | None = None
    """With WaitForRecovery: the remedy to go on to when recovery takes too long."""
    needs_load: bool = False
    """An idle GPU does not show it, so neither a reset nor a reboot proves a cure."""
    confirmed_by: str | None = None
    """The check that confirms its cure, if that is not the one that found it."""
    link: int | None = None
    """Which of the GPU's NVLinks."""

    @property
    def id(self) -> str:
        code = next((str(code) for code in (self.xid, self.sxid, self.code) if code is not None), None)
        link = None if self.link is None else str(self.link)
        return "/".join(filter(None, (self.pci or self.device or "node", self.kind, code, link)))


def printable(text: str, limit: int = 500) -> str:
    """One line that is safe to show: a tenant chooses its process's name, terminal escapes and all."""
    text = escape_unprintable(text[: limit + 1])
    return text if len(text) <= limit else text[: limit - 3] + "..."
