"""Turns the Node conditions, labels and taints that a policy names into faults."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from gpumend.api.base import span
from gpumend.api.health import Fault
from gpumend.api.nodes import NodeFacts
from gpumend.api.policy import PolicySpec
from gpumend.api.vocabulary import Component, Kind, Remedy, Severity, Source
from gpumend.api.whole_node import ConditionSignal, NodeSignal

EMPTY_BEFORE = timedelta(hours=1)
"""By default, pods are evicted this long before an announced time."""
STALE_AFTER = timedelta(days=1)
"""Maintenance can start late and take hours. A time that is further past was left behind, and holds no node."""

_GKE_TIME = "cloud.google.com/scheduled-maintenance-time"
_OKE_NOTICE = "oci.oraclecloud.com/MaintenanceFault"
_DAYS_AHEAD_WITHOUT_TIME = (_OKE_NOTICE, "VMEventScheduled", "aws-node-termination-handler/scheduled-maintenance")
_UNIX_TIME = re.compile(r"[0-9]{1,10}")


def fault_id(signal: NodeSignal) -> str:
    return f"signal/{signal.name}"


def signal_of(fault: Fault, spec: PolicySpec) -> NodeSignal | None:
    """The policy's signal that raised a fault."""
    wanted = spec.node_signals if fault.source == Source.NODE_SIGNAL else None
    return next((signal for signal in wanted or () if fault_id(signal) == fault.id), None)


# A signal's settings, with the defaults for the clouds' own keys


def lead_time(signal: NodeSignal, spec: PolicySpec) -> timedelta | None:
    """How long before the time in its value a signal begins to count. None if its value is no time."""
    if signal.lead_time:
        return span(signal.lead_time)
    if not (signal.label and signal.label.key == _GKE_TIME):
        return None
    lets_finish = signal.severity is not Severity.CRITICAL
    return EMPTY_BEFORE + (span(spec.drain.degraded_finish_within) if lets_finish else timedelta(0))


def evicts(signal: NodeSignal) -> bool:
    """Whether pods must leave while the node waits for the signal to go."""
    if signal.evict is not None:
        return signal.evict
    return signal.severity is Severity.CRITICAL or signal.key not in _DAYS_AHEAD_WITHOUT_TIME


def lasts_until_reboot(signal: NodeSignal) -> bool:
    """Whether the signal goes when the maintenance begins, so that its going is no cure."""
    if signal.until_reboot is not None:
        return signal.until_reboot
    return signal.key == _OKE_NOTICE and signal.remedy is Remedy.WAIT_FOR_RECOVERY


# What the Node shows


@dataclass(frozen=True)
class Sighting:
    """A signal that is set on a Node."""

    message: str
    starts: datetime | None = None
    """When it begins to count, if it announces a time."""
    ends: datetime | None = None
    unusable: bool = False
    """Its value should be a time, and is none, or one that is long past."""

    def counts(self, now: datetime) -> bool:
        return not self.unusable and (self.starts is None or self.starts <= now)


def _condition_seen(wanted: ConditionSignal, node: NodeFacts, *, was_set: bool) -> Sighting | None:
    for kind, status, reason in node.conditions:
        if kind != wanted.type:
            continue
        if status == wanted.status and wanted.reason in (None, reason):
            return Sighting(f"the Node's condition {kind} is {status}" + (f" ({reason})" if reason else ""))
        if status == "Unknown" and was_set:
            return Sighting(f"the Node's condition {kind} is Unknown, which is no cure")
    return None


def _value(signal: NodeSignal, node: NodeFacts) -> str | None:
    """The value of the signal's label or taint, if the Node has one that matches."""
    if signal.label:
        value = node.labels.get(signal.key)
        return value if signal.label.value in (None, value) else None
    wanted = signal.taint
    for taint in node.taints:
        if not wanted or taint["key"] != wanted.key:
            continue
        if wanted.value in (None, taint.get("value", "")) and wanted.effect in (None, taint.get("effect")):
            return str(taint.get("value", ""))
    return None


def _announcement(message: str, value: str, lead: timedelta, now: datetime) -> Sighting:
    if not _UNIX_TIME.fullmatch(value):
        return Sighting(f"{message}, whose value is no Unix time", unusable=True)
    due = datetime.fromtimestamp(int(value), UTC)
    message = f"{message}, which announces {due:%Y-%m-%d %H:%M} UTC"
    if now >= due + STALE_AFTER:
        return Sighting(f"{message}, over a day ago", unusable=True)
    return Sighting(message, due - lead, due + STALE_AFTER)


def seen(
    signal: NodeSignal, spec: PolicySpec, node: NodeFacts, now: datetime, *, was_set: bool = False
) -> Sighting | None:
    """What the Node shows of a signal. None if it is not set."""
    if signal.condition:
        return _condition_seen(signal.condition, node, was_set=was_set)
    value, lead = _value(signal, node), lead_time(signal, spec)
    if value is None:
        return None
    message = f"the Node has the label {signal.key}={value}" if signal.label else f"the Node has the taint {signal.key}"
    return Sighting(message) if lead is None else _announcement(message, value, lead, now)


def as_fault(signal: NodeSignal, now: datetime, message: str = "") -> Fault:
    """The fault that a signal raises when it is set."""
    return Fault(
        id=fault_id(signal),
        kind=Kind.OTHER,
        component=Component.GPU if signal.remedy is Remedy.RESET_GPU else Component.HOST,
        code=signal.name,
        severity=signal.severity,
        remedy=signal.remedy,
        source=Source.NODE_SIGNAL,
        first_seen=now,
        message=message,
    )
