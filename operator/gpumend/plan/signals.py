"""Turns the Node conditions, labels and taints that a policy names into faults."""

from collections.abc import Collection
from datetime import datetime

from gpumend.api.health import Fault
from gpumend.api.nodes import NodeFacts
from gpumend.api.vocabulary import Component, Kind, Remedy, Source
from gpumend.api.whole_node import ConditionSignal, NodeSignal


def _condition_seen(wanted: ConditionSignal, node: NodeFacts, *, was_set: bool) -> str | None:
    for kind, status, reason in node.conditions:
        if kind != wanted.type:
            continue
        if status == wanted.status and wanted.reason in (None, reason):
            return f"the Node's condition {kind} is {status}" + (f" ({reason})" if reason else "")
        if status == "Unknown" and was_set:
            return f"the Node's condition {kind} is Unknown, which is no cure"
    return None


def seen(signal: NodeSignal, node: NodeFacts, *, was_set: bool = False) -> str | None:
    """What the Node shows of a signal, for a person. None if the signal is not set."""
    if signal.condition:
        return _condition_seen(signal.condition, node, was_set=was_set)
    if signal.label:
        value = node.labels.get(signal.label.key)
        matches = value is not None and signal.label.value in (None, value)
        return f"the Node has the label {signal.label.key}={value}" if matches else None
    wanted = signal.taint
    for taint in node.taints:
        if not wanted or taint["key"] != wanted.key:
            continue
        if wanted.value in (None, taint.get("value", "")) and wanted.effect in (None, taint.get("effect")):
            return f"the Node has the taint {wanted.key}"
    return None


def fault_of(signal: NodeSignal, node: NodeFacts, now: datetime, under_repair: Collection[str]) -> Fault | None:
    """The signal's fault, if it is set. `under_repair` has the ids of the faults that the node is held for."""
    message = seen(signal, node, was_set=f"signal/{signal.name}" in under_repair)
    return None if message is None else as_fault(signal, now, message)


def as_fault(signal: NodeSignal, now: datetime, message: str = "") -> Fault:
    """The fault that a signal raises when it is set."""
    return Fault(
        id=f"signal/{signal.name}",
        kind=Kind.OTHER,
        component=Component.GPU if signal.remedy is Remedy.RESET_GPU else Component.HOST,
        code=signal.name,
        severity=signal.severity,
        remedy=signal.remedy,
        source=Source.NODE_SIGNAL,
        first_seen=now,
        message=message,
    )
