from datetime import UTC, datetime

import pytest

from gpumend.agent import report
from gpumend.agent.faults import FaultTracker
from gpumend.api.base import Condition
from gpumend.api.health import DriverStatus, Fault, Gpu, GpuHealth, HealthSpec, HealthStatus, Order
from gpumend.detect.readings import Usage

NOW = datetime(2026, 1, 1, tzinfo=UTC)
GPU = "0000:07:00"
OWN = HealthStatus(boot_id="b", gpus=[Gpu(pci=GPU)], driver=DriverStatus())
FAULT = Fault(id="mine/1", kind="Other", severity="Critical", remedy="ResetGPU", pci=GPU, first_seen=NOW)


def published(faults=(), conditions=(), order=None, unreadable=()):
    status = HealthStatus(boot_id="b", faults=faults, conditions=conditions)
    stored = GpuHealth(metadata={"name": "n"}, spec=HealthSpec(order=order), status=status)
    wanted = report.complete(OWN, stored, Usage(), NOW, *([unreadable] if unreadable else []))
    return wanted.conditions[0], wanted.gpus[0].state


@pytest.mark.parametrize(
    ("change", "healthy", "state"),
    [
        ({}, "False", "Faulty"),
        ({"pci": None}, "False", "Faulty"),
        ({"kind": "StuckUtilization"}, "True", "Faulty"),
        ({"pci": None, "component": "NIC"}, "False", "OK"),
    ],
)
def test_only_a_gpus_own_fault_marks_it_faulty(change, healthy, state):
    condition, shown = published([FAULT.replace(**change)])
    assert (condition.status, shown) == (healthy, state)


def test_a_fault_at_another_address_marks_no_gpu():
    assert published([FAULT.replace(pci="0000:99:00")])[1] == "OK"


def test_the_operators_verdict_stands():
    verdict = Condition(type="Healthy", status="True", reason="FaultStillListed", observed_generation=3)
    assert published([FAULT], [verdict]) == (verdict, "OK")


def test_false_does_not_improve_while_an_order_is_out():
    faulty = Condition(type="Healthy", status="False", reason="Hung")
    assert published([], [faulty], Order(id="1", action="Verify", boot_id="b"))[0] == faulty
    assert published([], [faulty])[0].status == "True"


def test_an_unreadable_fault_makes_health_unknown_but_hides_no_other():
    assert published(unreadable=["x"])[0].reason == "UnreadableFault"
    assert published([FAULT], unreadable=["x"])[0].status == "False"


def test_a_reset_of_every_gpu_leaves_a_nics_fault():
    own = FAULT.replace(source="KernelLog", boot_id="b")
    faults = FaultTracker("b", [own, own.replace(id="nic", pci=None, component="NIC")])
    faults.forget_gpus([])
    assert [fault.id for fault in faults.current()] == ["nic"]
