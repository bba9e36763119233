"""Tells when an RDMA port that is down may only be coming up."""

import math

from gpumend.api.health import RdmaPort
from gpumend.detect.rdma.inventory import IDLE
from gpumend.detect.rdma.readings import PortReading, PortState, Presence, RdmaReading
from gpumend.detect.rule import Context


class Graces:
    """The time that one port gets to come up, after its driver has gone or come, or its interface was switched on."""

    def __init__(self, for_driver: float, for_link: float, *, just_arrived: bool) -> None:
        """`just_arrived`: the port was not there at an earlier reading."""
        self._for_driver, self._for_link = for_driver, for_link
        self._until = -math.inf
        self._is_new = just_arrived
        self._away_since: float | None = None
        self._instance: int | None = None
        self._was_idle = False

    def feed(self, port: RdmaPort, own: PortReading | None, reading: RdmaReading, context: Context) -> bool:
        """Whether the port is within a grace now."""
        t = context.t
        if own is None and port.state in (PortState.DOWN, PortState.MISSING):
            return self._may_return(port, reading, context)
        if own:
            instance = next(device.instance for device in reading.devices if device.name == port.name)
            if self._is_new or self._away_since is not None or self._instance not in (None, instance):
                self._until = max(self._until, t + self._for_driver)
            self._instance = instance
        if port.state == PortState.UNKNOWN:
            return t < self._until
        # A NIC may pass from one pod to the next between two readings, and then its link trains again.
        if self._was_idle:
            self._until = max(self._until, t + self._for_link)
        self._was_idle = port.state in IDLE or bool(own and own.in_pod and port.state == PortState.ACTIVE)
        self._is_new, self._away_since = False, None
        return t < self._until

    def _may_return(self, port: RdmaPort, reading: RdmaReading, context: Context) -> bool:
        """Whether a port that has no RDMA device still gets time to come back."""
        all_gone = all(device.left_out for device in reading.devices)
        # A driver that is built on the node can outlast the grace of a boot. A single NIC has no such excuse.
        if self._away_since is None or (all_gone and context.starting):
            self._away_since = context.t
        unloaded = all_gone or reading.hidden.get(port.pci or "") is Presence.NO_DRIVER
        grace = self._for_driver if unloaded else self._for_link
        return port.state == PortState.DOWN and context.t < self._away_since + grace
