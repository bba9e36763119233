"""Counts a GpuMaintenance's nodes by the versions that they had before and after."""

from collections.abc import Mapping, Sequence

from gpumend.api.versions import VersionChange, VersionTally

MOST_NAMED = 20


def with_changes(
    stored: Sequence[VersionTally] | None, changes: Mapping[str, VersionChange | None]
) -> list[VersionTally] | None:
    """The tallies with these nodes added, the largest first."""
    tallies = {str(each): each for each in stored or ()}
    for node, change in changes.items():
        if change and change.after:
            known = tallies.get(str(change)) or VersionTally(**dict(change), count=0, nodes=[])
            tallies[str(change)] = known.replace(count=known.count + 1, nodes=[*known.nodes, node][:MOST_NAMED])
    return sorted(tallies.values(), key=lambda each: -each.count) or None
