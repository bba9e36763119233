"""No decision compares two machines' clocks."""

from datetime import UTC, datetime, timedelta

import pytest

from gpumend.sandbox.hardware import Cure, Machine, Symptom
from tests.cluster import did, steps


@pytest.fixture(params=[-5 / 60, -7, 7], ids=["5 minutes slow", "hours behind", "hours ahead"])
def skewed(request, cluster, pool):
    """Adds a node whose clock is off."""

    def add():
        machine, name = Machine(2), f"{pool.name}-n{len(pool.nodes)}"
        machine.clock_skew = timedelta(hours=request.param)
        pool.nodes.append(name)
        return cluster.wait(cluster.sandbox.add_node(name, machine, {"pool": pool.name}))

    return add


def test_repairs_take_the_same_steps_and_the_same_time_whatever_the_nodes_clock_says(cluster, pool, skewed):
    pool.policy(escalation={"replaceNode": True}, timers={"stuckAfter": "12s", "agent": "1s", "settle": "2s"})
    broken, stuck = skewed(), skewed()
    pool.deploy(stuck, "job")
    struck = datetime.now(UTC)
    pool.strike(broken, Symptom.XID_119, Cure.REBOOT)
    pool.strike(stuck, Symptom.SPIN, Cure.EVICTION)

    record = cluster.record(broken.name, "Succeeded")
    assert steps(record) == ["ResetGPU Failed", "RebootNode Succeeded"] and record.status.checks_failed is None
    assert record.status.finished_at - did(broken, "booted")[0].at >= timedelta(seconds=2)

    record = cluster.record(stuck.name, "Succeeded")
    assert steps(record) == ["RestartWorkload Succeeded"]
    assert timedelta(seconds=10) < record.status.cordoned_at - struck < timedelta(seconds=30)
