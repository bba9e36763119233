"""The RDMA ports that a node should have. The list in status is its own baseline, so it lasts across reboots."""

from collections.abc import Iterator, Sequence

from gpumend.api.health import RdmaPort
from gpumend.detect.rdma.readings import DeviceReading, PortReading, PortState, Presence, RdmaReading

PortKey = tuple[str, int]

IDLE = (PortState.IN_POD, PortState.SWITCHED_OFF)
"""The states of a port that is neither active nor faulty."""

_HIDDEN_STATES = {
    Presence.GONE: PortState.MISSING,
    Presence.NO_DRIVER: PortState.DOWN,
    Presence.NO_RDMA_DEVICE: PortState.DOWN,
    Presence.TAKEN: PortState.IN_POD,
}


def key_of(port: RdmaPort) -> PortKey:
    """Identifies a port by its PCI address where it has one, since names can change from boot to boot."""
    return port.pci or port.name, port.port


def port_readings(reading: RdmaReading) -> dict[PortKey, PortReading]:
    return {(device.pci or device.name, port.number): port for device in reading.devices for port in device.ports}


def usable(ports: Sequence[RdmaPort]) -> list[RdmaPort]:
    """The ports that work, or that nothing is known against because a pod has them or they are switched off.

    Where pods raise the ports, none has worked before the first pod. But a few Ethernet ports that were never raised,
    beside more InfiniBand ones, are spares, and must not make up for one of those.
    """
    untried = [port for port in ports if port.state == PortState.SWITCHED_OFF and not port.expected]
    spares = untried if len(untried) < sum(port.link_layer == "InfiniBand" for port in ports) else []
    return [port for port in ports if port.state in (PortState.ACTIVE, *IDLE) and port not in spares]


def _listed(device: DeviceReading, known: dict[PortKey, RdmaPort]) -> Iterator[RdmaPort]:
    for port in device.ports:
        entry = RdmaPort(name=device.name, port=port.number, pci=device.pci)
        # A port that is down shows a default rate.
        rate = port.rate_gbps if port.state is PortState.ACTIVE else None
        earlier = known.get(key_of(entry), entry)
        yield earlier.replace(
            name=device.name,
            link_layer=port.link_layer or earlier.link_layer,
            state=port.state,
            rate_gbps=rate,
            best_rate_gbps=max(rate or 0, earlier.best_rate_gbps or 0) or None,
        )


def _unlisted(port: RdmaPort, reading: RdmaReading) -> RdmaPort:
    if any(device.unreadable and _is_of(port, device) for device in reading.devices):
        state = PortState.UNKNOWN
    else:
        # Only the PCI bus can show that a NIC is gone. Short of that, the port counts as down.
        state = _HIDDEN_STATES[reading.hidden.get(port.pci or "", Presence.NO_RDMA_DEVICE)]
    return port.replace(state=state, rate_gbps=None)


def _is_of(port: RdmaPort, device: DeviceReading) -> bool:
    return port.pci == device.pci if port.pci and device.pci else port.name == device.name


def update_ports(earlier: Sequence[RdmaPort], reading: RdmaReading) -> list[RdmaPort]:
    """The node's ports after this reading. One that was expected stays in the list when it disappears."""
    left_out = [device for device in reading.devices if device.left_out]
    known = {key_of(port): port for port in earlier if not any(_is_of(port, device) for device in left_out)}
    listed = {
        key_of(port): port for device in reading.devices if not device.left_out for port in _listed(device, known)
    }
    unlisted = [_unlisted(port, reading) for key, port in known.items() if key not in listed]
    addresses = {port.pci for port in known.values()}
    taken = [
        RdmaPort(name=pci, pci=pci, state=PortState.IN_POD)
        for pci, presence in reading.hidden.items()
        if presence is Presence.TAKEN and pci not in addresses
    ]
    lost = [port for port in unlisted if port.expected and port.state in (PortState.MISSING, PortState.DOWN)]
    waiting = [port for port in unlisted if port.state in (PortState.IN_POD, PortState.UNKNOWN)]
    # A cloud machine may come back with its NICs at other addresses. Only a smaller number is a loss.
    for key, port in listed.items():
        if lost and key not in known:
            listed[key] = port.replace(expected=True)
            lost.remove(next((old for old in lost if old.name == port.name), lost[0]))
    return sorted([*listed.values(), *waiting, *taken, *lost], key=lambda port: (port.name, port.port))
