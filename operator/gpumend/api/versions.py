"""The software of a node, before and after planned work."""

from gpumend.api.base import Model


class Versions(Model):
    kernel: str | None = None
    """As the kubelet reports it. Absent if unknown."""
    driver: str | None = None
    """NVIDIA's driver, as the agent reports it. Absent if unknown."""


def _change(before: str | None, after: str | None) -> str:
    if before == after:
        return f"{before}, unchanged" if before else "unknown"
    return f"{before or 'unknown'} -> {after or 'unknown'}"


class VersionChange(Model):
    before: Versions
    """When the step or the hold began."""
    after: Versions | None = None
    """When the checks ended."""

    def __str__(self) -> str:
        before, after = self.before, self.after
        if after is None:
            return f"kernel {before.kernel or 'unknown'}; driver {before.driver or 'unknown'}"
        return f"kernel {_change(before.kernel, after.kernel)}; driver {_change(before.driver, after.driver)}"


class VersionTally(VersionChange):
    count: int
    """How many nodes went from the one to the other."""
    nodes: list[str]
    """The first 20 of them."""
