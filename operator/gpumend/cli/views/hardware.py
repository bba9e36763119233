"""A node's load tests, RDMA ports and checks, as `explain` and a ticket show them."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from gpumend.api.health import CheckStatus, Fault, Gpu, RdmaPort
from gpumend.api.load import LoadOutcome, LoadTestResult
from gpumend.api.vocabulary import CheckState
from gpumend.cli.views.screen import BAD, WARN, Part, Screen, age

_IN_USE = ("Active", "InPod")


def _load_test_details(result: LoadTestResult, now: datetime) -> str:
    if result.outcome != LoadOutcome.PASSED:
        return result.message + (f"; it last passed {age(result.passed_at, now)} ago" if result.passed_at else "")
    speeds = result.speeds
    figures = ((speeds.tensor_tflops, "TFLOP/s"), (speeds.memory_gbps, "GB/s in memory")) if speeds else ()
    return ", ".join(f"{value:,.0f} {unit}" for value, unit in figures if value is not None) or result.message


def _load_test_row(gpu: Gpu, now: datetime) -> list[Part]:
    if (result := gpu.load_test) is None:
        return [gpu.pci, "never tested", "", ""]
    style = {LoadOutcome.PASSED.value: "", LoadOutcome.INCONCLUSIVE.value: WARN}.get(result.outcome, BAD)
    return [gpu.pci, (result.outcome, style), f"{age(result.time, now)} ago", _load_test_details(result, now)]


def show_load_tests(gpus: Sequence[Gpu], now: datetime, screen: Screen) -> None:
    """Each GPU's last load test, if any GPU has had one."""
    if any(gpu.load_test for gpu in gpus):
        screen.heading("Last load test")
        screen.table((), [_load_test_row(gpu, now) for gpu in gpus])


def is_named(port: RdmaPort, faults: Iterable[Fault]) -> bool:
    """Whether one of the faults is about this port, or about its whole card."""
    card = (port.pci or "").partition(".")[0]
    places = (port.device, port.name, port.pci, card)
    return any(not fault.is_gpu and (fault.device or fault.pci or "node") in places for fault in faults)


def _rate(port: RdmaPort) -> str:
    if port.rate_gbps is None or port.state not in _IN_USE:
        return f"was {port.best_rate_gbps:g} Gb/s" if port.best_rate_gbps else ""
    slower = port.best_rate_gbps is not None and port.rate_gbps < port.best_rate_gbps
    return f"{port.rate_gbps:g} Gb/s" + (f", was {port.best_rate_gbps:g}" if slower else "")


def _state(port: RdmaPort) -> str:
    return port.state if port.expected or port.state in _IN_USE else f"{port.state}, never used"


def _is_well(port: RdmaPort, faults: Sequence[Fault]) -> bool:
    return (port.state in (*_IN_USE, "SwitchedOff") or not port.expected) and not is_named(port, faults)


def show_port(port: RdmaPort, screen: Screen, *, zeros: bool) -> None:
    """One port, and under it its error counters. Those at zero are left out unless `zeros` is set."""
    facts = (f"port {port.port}", port.pci or "no PCI address", port.link_layer, _state(port), _rate(port))
    screen.say((port.name, "bold"), " ", "  ".join(filter(None, facts)), indent=2)
    counters = [f"{name}={count}" for name, count in sorted((port.counters or {}).items()) if count or zeros]
    if counters:
        screen.say(" ".join(counters), indent=4)


def show_ports(ports: Sequence[RdmaPort], faults: Sequence[Fault], screen: Screen, *, everything: bool) -> None:
    """The ports that are not well, or all of them."""
    if not ports:
        return
    shown = [port for port in ports if everything or not _is_well(port, faults)]
    active = sum(port.state in _IN_USE for port in ports)
    screen.heading(f"RDMA ports ({len(ports)}, of which {active} {'is' if active == 1 else 'are'} active)")
    for port in shown:
        show_port(port, screen, zeros=everything and not _is_well(port, faults))


def show_checks(checks: Sequence[CheckStatus], screen: Screen, *, everything: bool) -> None:
    """The checks that cannot run or are switched off, or all of them."""
    shown = [check for check in checks if everything or check.state in (CheckState.UNKNOWN, CheckState.OFF)]
    if not shown:
        return
    screen.heading("Checks" if everything else "Checks that do not run")
    rows = [(c.name, (c.state, WARN if c.state is CheckState.UNKNOWN else ""), c.message or "") for c in shown]
    screen.table((), rows)
