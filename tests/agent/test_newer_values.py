import copy
from datetime import UTC, datetime

import pytest

from gpumend.agent import orders
from gpumend.api.health import read_health
from gpumend.api.vocabulary import GpuState, OrderAction, OrderState

FAULT = {"id": "a", "kind": "Other", "severity": "Critical", "remedy": "ResetGPU", "firstSeen": "2026-01-01T00:00:00Z"}
NEWER = {
    "metadata": {"name": "n"},
    "spec": {"order": {"id": "7", "action": "Flash", "bootID": "b"}, "fence": {"id": "f", "faults": [{"id": "x"}]}},
    "status": {
        "agent": {"actions": ["Flash", "Verify", "LoadTest"]},
        "driver": {"state": "Upgrading"},
        "gpus": [{"pci": "0000:07:00", "state": "Resting"}, {"pci": "0000:17:00", "state": "Faulty"}],
        "order": {"id": "6", "state": "Deferred", "action": "Flash"},
        "conditions": [{"type": "Healthy", "status": "Maybe"}],
        "faults": [FAULT],
    },
}


def test_values_from_a_newer_release_read_as_unknown():
    body = copy.deepcopy(NEWER)
    health, unreadable = read_health(body)
    status = health.status
    assert status.agent.actions == [OrderAction.VERIFY]
    assert status.driver.state == "Unavailable"
    assert [gpu.state for gpu in status.gpus] == [GpuState.UNKNOWN, GpuState.FAULTY]
    assert (status.order.id, status.order.state, status.order.action) == ("6", OrderState.INCONCLUSIVE, None)
    assert status.conditions[0].status == "Unknown"
    assert ([fault.id for fault in status.faults], unreadable) == (["a"], [])
    assert body == NEWER


@pytest.mark.parametrize("field", ["kind", "severity", "remedy"])
def test_a_fault_from_a_newer_release_is_named_as_unreadable(field):
    health, unreadable = read_health({**NEWER, "status": {"faults": [FAULT, {**FAULT, "id": "b", field: "New"}]}})
    assert ([fault.id for fault in health.status.faults], unreadable) == (["a"], ["b"])


@pytest.mark.parametrize("change", [{"action": "Flash"}, {"action": "RebootNode", "expires": "soon"}])
def test_an_order_that_cannot_be_read_keeps_its_id_and_is_not_begun(change):
    order = read_health({**NEWER, "spec": {"order": {"id": "7", "bootID": "b", **change}}})[0].spec.order
    assert order.wire()["action"] == change["action"]
    answer = orders.refusal(order, frozenset(OrderAction), "b", datetime.now(UTC))
    assert (answer.id, answer.state, answer.reason) == ("7", OrderState.INCONCLUSIVE, "NotBegun")
