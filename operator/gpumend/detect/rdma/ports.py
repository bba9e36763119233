"""Finds RDMA ports that are down, flapping, slow or missing, against what each port was when it was healthy."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpumend.api.health import RdmaPort
from gpumend.api.vocabulary import Code, Component, Kind, Remedy, Severity, format_duration
from gpumend.detect.findings import Finding, printable
from gpumend.detect.rdma.graces import Graces
from gpumend.detect.rdma.inventory import IDLE, PortKey, key_of, port_readings, update_ports, usable
from gpumend.detect.rdma.readings import PortReading, PortState, RdmaReading
from gpumend.detect.rule import CheckRule, Context, Debounce, Increase, Inventory, RuleOutcome

FLAPS = 3
"""A port is flapping when it goes down this often within the window."""
ERROR_WINDOW = 3600.0
# A tenant or a peer can cause retries, timeouts and discards, so those counters are not here.
ERROR_LIMITS = {
    "symbol_error": 120,
    "link_error_recovery": 5,
    "local_link_integrity_errors": 0,
    "excessive_buffer_overrun_errors": 0,
}
"""The rise within ERROR_WINDOW above which a counter is reported."""

_WAIT = (Kind.LINK_ERROR, Severity.DEGRADED, Remedy.WAIT_FOR_RECOVERY)
_REPORT = (Kind.LINK_ERROR, Severity.INFO, Remedy.NONE)
_VERDICTS = {
    Code.PORT_DOWN: _WAIT,
    Code.PORT_FLAPPING: _WAIT,
    Code.PORT_SLOW: _WAIT,
    Code.NIC_MISSING: (Kind.LOST, Severity.CRITICAL, Remedy.REBOOT_NODE),
    "port-initializing": _REPORT,
    "port-errors": _REPORT,
}


def _finding(port: RdmaPort, code: str, what: str = "", reading: PortReading | None = None) -> Finding:
    kind, severity, remedy = _VERDICTS[code]
    evidence = []
    if reading:
        evidence.append(f"state {reading.state}, physical state {reading.physical_state or 'unknown'}")
    if reading and reading.counters:
        evidence.append(", ".join(f"{name} {count}" for name, count in reading.counters.items()))
    address = f" ({port.pci})" if port.pci else ""
    return Finding(
        kind,
        severity,
        remedy,
        printable(f"Port {port.port} of {port.name}{address} {what}"),
        code=code,
        component=Component.NIC,
        device=port.device,
        evidence=tuple(map(printable, evidence)),
        may_be_shared=severity is not Severity.INFO,
    )


PORT_FAULTS = tuple(_finding(RdmaPort(name=""), code) for code in _VERDICTS)


def too_few_ports(ports: Sequence[RdmaPort], active: int, expected: int) -> Finding:
    """The finding for a node with fewer active ports than a person says that it has."""
    others = [f"{port.device} is {port.state}" for port in ports if port not in usable(ports)]
    message = f"{active} of {expected} expected RDMA ports are active" + (f": {', '.join(others)}" if others else "")
    return Finding(*_WAIT, printable(message), code="too-few-ports", component=Component.NIC)


class _PortHistory:
    """One port's recent past, since this rule first saw it."""

    def __init__(self, t: float, flap_window: float, graces: Graces) -> None:
        self.first_seen = t
        self.active_since: float | None = None
        self.in_grace = False
        self.downs = 0
        """How often it went down within the flap window."""
        self.errors: list[str] = []
        """The counters that are over their limit."""
        self._graces = graces
        self._total_downs = 0
        self._recent_downs = Increase(flap_window)
        self._link_downed: int | None = None
        self._counters = {name: Increase(ERROR_WINDOW) for name in ERROR_LIMITS}

    def feed(self, port: RdmaPort, own: PortReading | None, reading: RdmaReading, context: Context) -> None:
        self.in_grace = self._graces.feed(port, own, reading, context)
        counters, excused = own.counters if own else {}, self.in_grace or port.state in IDLE
        # The counter sees drops between two readings, but it stops at 255 and RoCE lacks it.
        before, now = self._link_downed, counters.get("link_downed")
        counted = max(0, now - before) if before is not None and now is not None else 0
        seen = self.active_since is not None and port.state in (PortState.DOWN, PortState.INITIALIZING)
        # A device that keeps vanishing would otherwise live from one grace to the next.
        vanished = seen and own is None
        self._total_downs += vanished if excused else max(counted, seen)
        self._link_downed = now
        self.downs = self._recent_downs.feed(context.t, self._total_downs, ignore=context.starting)
        rises = {
            name: rise.feed(context.t, counters.get(name), ignore=context.starting or excused)
            for name, rise in self._counters.items()
        }
        self.errors = [name for name, rise in rises.items() if rise > ERROR_LIMITS[name]]
        if port.state != PortState.ACTIVE:
            self.active_since = None
        elif self.active_since is None:
            self.active_since = context.t


class RdmaRule(CheckRule[RdmaReading]):
    def __init__(
        self,
        known: Sequence[RdmaPort] = (),
        active: int | None = None,
        *,
        down_after: float = 15,
        missing_after: float = 60,
        flap_window: float = 600,
        driver_grace: float = 600,
        trust_counters: bool = False,
    ) -> None:
        """`known` are the ports of the stored status, and `active` is its count.

        With `trust_counters`, a port that is down at the first reading is a fault if its counter shows that it was up.
        """
        self._ports = list(known)
        self._active = active
        """How many ports are usable. None while that is not known."""
        self._left_out: dict[str, str] = {}
        self._down_after, self._flap_window, self._trust_counters = down_after, flap_window, trust_counters
        self._links, self._missing = Debounce(down_after), Debounce(missing_after)
        self._driver_grace, self._link_grace = driver_grace, missing_after
        self._histories: dict[PortKey, _PortHistory] = {}
        self._has_read = False
        self._first_reading = True
        self._accepting = False

    def add_to(self, inventory: Inventory, *, current: bool) -> Inventory:
        active = self._active if current else None
        return replace(inventory, ports=self._ports, active_ports=active, rdma_left_out=self._left_out)

    def accept(self, *, replaced: bool) -> None:
        self._accepting = True

    def judge(self, reading: RdmaReading, context: Context) -> RuleOutcome:
        earlier, readings = {key_of(port): port for port in self._ports}, port_readings(reading)
        problem = next((f"{d.name} cannot be read: {d.unreadable}" for d in reading.devices if d.unreadable), None)
        self._left_out = {device.name: device.left_out for device in reading.devices if device.left_out}
        ports = self._follow(self._ports, reading, context)
        # Ports that are still coming up, or that cannot be read, must not be taken for the baseline.
        if self._accepting and not (problem or context.starting or self._coming_up(ports)):
            self._histories, self._first_reading = {}, True
            self._accepting = self._trust_counters = self._has_read = False
            context = replace(context, raised=frozenset())
            ports = self._follow([], reading, context)
        ports = [self._learn(port, readings.get(key_of(port)), context) for port in ports]
        self._first_reading &= not ports

        outcome = self._outcome(ports, readings, context)
        changed = {finding.device for finding in outcome.findings if finding.id not in context.raised}
        self._ports = [
            _with_counters(port, earlier.get(key_of(port)), readings.get(key_of(port)), port.device in changed)
            for port in ports
        ]
        self._active = self._count(outcome, context) if problem is None else None
        if not ports and not problem:
            return RuleOutcome(not_applicable="the node has no RDMA port that jobs use")
        return replace(outcome, problem=problem or outcome.problem)

    def _follow(self, known: Sequence[RdmaPort], reading: RdmaReading, context: Context) -> list[RdmaPort]:
        """The ports after this reading, each with its history brought up to date."""
        ports, readings = update_ports(known, reading), port_readings(reading)
        self._histories = {key: self._histories.get(key) or self._new_history(context) for key in map(key_of, ports)}
        self._has_read = True
        for port in ports:
            self._histories[key_of(port)].feed(port, readings.get(key_of(port)), reading, context)
        return ports

    def _new_history(self, context: Context) -> _PortHistory:
        graces = Graces(self._driver_grace, self._link_grace, just_arrived=self._has_read)
        return _PortHistory(context.t, self._flap_window, graces)

    def _coming_up(self, ports: Sequence[RdmaPort]) -> bool:
        down = (port for port in ports if port.state in (PortState.DOWN, PortState.INITIALIZING))
        return any(self._histories[key_of(port)].in_grace for port in down)

    def _count(self, outcome: RuleOutcome, context: Context) -> int | None:
        if context.starting or self._coming_up(self._ports):
            return None
        # A drop that is too short to be a fault must not make the node fall short of `expect` either.
        briefly_down = {port.device for port in self._ports if _finding(port, Code.PORT_DOWN).id in outcome.undecided}
        briefly_down &= {port.device for port in self._ports if port.state == PortState.DOWN}
        return len({port.device for port in usable(self._ports)} | briefly_down)

    def _learn(self, port: RdmaPort, reading: PortReading | None, context: Context) -> RdmaPort:
        """Marks the port as expected once it has worked. One that never has is taken for uncabled."""
        history = self._histories[key_of(port)]
        active_since = history.active_since
        is_first_reading = self._first_reading and not (context.starting or history.in_grace)
        if active_since is not None:
            has_worked = is_first_reading or context.t - active_since >= self._down_after
        else:
            has_worked = is_first_reading and self._trust_counters and _was_up(reading)
        return port.replace(expected=True) if has_worked and not port.expected else port

    def _outcome(self, ports: list[RdmaPort], readings: dict[PortKey, PortReading], context: Context) -> RuleOutcome:
        expected = [port for port in ports if port.expected]
        suspected = [finding for port in expected if (finding := _judge_link(port, readings.get(key_of(port))))]
        links = self._links.confirm(suspected, context)
        in_grace = {port.device for port in expected if self._histories[key_of(port)].in_grace}
        early = {f.id: f.device for f in suspected if f.device in in_grace and f.id not in context.raised}
        gone = [port for port in expected if port.state == PortState.MISSING]
        missing = self._missing.confirm((_finding(p, Code.NIC_MISSING, "is gone from PCIe") for p in gone), context)
        over_time = [f for port in expected for f in self._judge_history(port, readings.get(key_of(port)), context)]
        findings = [*(finding for finding in links.findings if finding.id not in early), *missing.findings, *over_time]
        # Only an active port shows that its fault is over.
        unproven = {
            _finding(port, code).id
            for port in ports
            for code in _VERDICTS
            if port.expected and port.state != PortState.ACTIVE and _VERDICTS[code] is not _REPORT
        }
        held = (unproven & context.raised) - {finding.id for finding in findings}
        # The moment that a link takes to train is not worth a change of the node's health.
        problem = next(
            (f"{device} is still starting" for name, device in early.items() if name not in links.undecided), None
        )
        return RuleOutcome(findings, links.undecided.union(missing.undecided, held, early), problem)

    def _judge_history(self, port: RdmaPort, reading: PortReading | None, context: Context) -> Iterator[Finding]:
        history = self._histories[key_of(port)]
        what = f"went down {FLAPS} times or more within {format_duration(self._flap_window)}"
        flapping = _finding(port, Code.PORT_FLAPPING, what, reading)
        # The fault ends after a whole window without a drop, which a new run of the agent has yet to see.
        unsettled = history.downs or context.t - history.first_seen < self._flap_window
        if history.downs >= FLAPS or (flapping.id in context.raised and unsettled):
            yield flapping
        if history.errors:
            yield _finding(port, "port-errors", f"has rising error counters: {', '.join(history.errors)}", reading)


def _was_up(reading: PortReading | None) -> bool:
    """Whether a port that is down has had a link in this boot, and was not switched off."""
    if reading is None or reading.state is not PortState.DOWN or reading.physical_state == "Disabled":
        return False
    return reading.counters.get("link_downed", 0) > 0


def _judge_link(port: RdmaPort, reading: PortReading | None) -> Finding | None:
    if port.state == PortState.DOWN:
        what = "is down, and was active before" if reading else "was active before, and its RDMA device is gone"
        return _finding(port, Code.PORT_DOWN, what, reading)
    if port.state == PortState.INITIALIZING:
        return _finding(port, "port-initializing", "has a link, and waits for the subnet manager", reading)
    if port.rate_gbps and port.best_rate_gbps and port.rate_gbps < port.best_rate_gbps:
        what = f"runs at {port.rate_gbps:g} Gb/s, and ran at {port.best_rate_gbps:g} before"
        return _finding(port, Code.PORT_SLOW, what, reading)
    return None


def _with_counters(port: RdmaPort, earlier: RdmaPort | None, reading: PortReading | None, new_fault: bool) -> RdmaPort:
    """Updates the counters only along with another change, so that a healthy node writes nothing."""
    if reading and (new_fault or port != earlier):
        return port.replace(counters=dict(reading.counters) or None)
    return port
