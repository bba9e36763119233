"""No decision compares two machines' clocks."""

from datetime import UTC, datetime, timedelta

from gpumend.sandbox.hardware import Cure, Machine, Symptom
from tests.cluster import did, steps

SKEWS = [timedelta(minutes=-5), timedelta(hours=-7), timedelta(hours=7)]


def skewed(pool, skew):
    """Adds a node whose clock is off."""
    machine, name = Machine(2), f"{pool.name}-n{len(pool.nodes)}"
    machine.clock_skew = skew
    pool.nodes.append(name)
    return pool.cluster.wait(pool.cluster.sandbox.add_node(name, machine, {"pool": pool.name}))


def test_repairs_take_the_same_steps_and_the_same_time_whatever_the_nodes_clock_says(cluster, pool):
    pool.policy(escalation={"replaceNode": True}, timers={"stuckAfter": "12s", "agent": "1s", "settle": "2s"})
    broken, stuck = ([skewed(pool, skew) for skew in SKEWS] for _ in range(2))
    for node in stuck:
        pool.deploy(node, f"job-{node.name}")
    struck = datetime.now(UTC)
    for node in broken:
        pool.strike(node, Symptom.XID_119, Cure.REBOOT)
    for node in stuck:
        pool.strike(node, Symptom.SPIN, Cure.EVICTION)

    for node in broken:
        record = cluster.record(node.name, "Succeeded")
        assert steps(record) == ["ResetGPU Failed", "RebootNode Succeeded"] and record.status.checks_failed is None
        assert record.status.finished_at - did(node, "booted")[0].at >= timedelta(seconds=2)

    for node in stuck:
        record = cluster.record(node.name, "Succeeded")
        assert steps(record) == ["RestartWorkload Succeeded"]
        # The smallest skew would make it five minutes, or none.
        assert timedelta(seconds=10) < record.status.cordoned_at - struck < timedelta(minutes=2)
