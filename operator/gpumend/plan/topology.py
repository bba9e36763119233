"""The rack and the switch of each node. Shared incidents, planned work and the network test all go by these."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpumend.api.topology import TopologyLabels

Labels = Mapping[str, str]


@dataclass(frozen=True, slots=True, order=True)
class Location:
    """Each part is the name of a domain, such as `rack 7a1c.32766`, or empty if it is not known."""

    rack: str = ""
    switch: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    """The labels that say so."""

    @property
    def on_network(self) -> str:
        """The domain in which a NIC or a cable fails together with others."""
        return self.switch or self.rack

    @property
    def on_nvlink(self) -> str:
        """The same for NVLink and for power."""
        return self.rack or self.switch

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.rack, self.switch)))


NOWHERE = Location()


def locate(spec: TopologyLabels, *sources: Labels) -> Location:
    """Reads a location from a node's labels, and what they lack from those that it had before, newest first.

    The clique's label goes whenever the fabric is not ready, which is when it is needed.
    """
    found = {
        level: next(((key, labels[key]) for labels in sources for key in keys if labels.get(key)), None)
        for level, keys in (("rack", spec.rack), ("switch", spec.switch))
    }
    rack, switch = (f"{level} {label[1]}" if label else "" for level, label in found.items())
    return Location(rack, switch, tuple(filter(None, found.values()))) if rack or switch else NOWHERE
