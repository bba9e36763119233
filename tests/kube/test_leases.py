from datetime import UTC, datetime, timedelta

import pytest

from gpumend.api import keys
from gpumend.controller.cache.fleet import Fleet
from gpumend.kube import leases
from gpumend.kube.resources import LEASES
from gpumend.plan.snapshot import AgentLiveness

HOUR = timedelta(hours=1)


def renew(cluster, pool, skew, name="n"):
    """The Lease as the API server stores it for a holder whose clock is off."""
    spec = {
        "holderIdentity": name,
        "leaseDurationSeconds": 60,
        "renewTime": leases.micro_time(datetime.now(UTC) + skew),
    }
    where = LEASES.within(pool.namespace)
    if cluster.api.get(where, name):
        return cluster.api.patch(where, name, {"spec": spec})
    return cluster.api.create(where, {"metadata": {"name": name}, "spec": spec})


@pytest.mark.parametrize("skew", [-5 * HOUR, timedelta(minutes=-5), timedelta(0), 5 * HOUR])
def test_an_agent_is_live_for_its_lease_duration_whatever_its_clock_says(cluster, pool, skew):
    fleet, lease, now = Fleet("gpumend", print), renew(cluster, pool, skew), datetime.now(UTC)
    soon, later = now + timedelta(seconds=55), now + timedelta(seconds=65)
    for moment, presence in ((now, AgentLiveness.LIVE), (soon, AgentLiveness.LIVE), (later, AgentLiveness.SILENT)):
        fleet.put_lease_body(lease, moment)
        assert fleet.snapshot("n", moment).agent is presence
    assert soon < leases.held_until(lease) < later

    restarted = Fleet("gpumend", print)
    restarted.put_lease_body(lease, later)
    assert restarted.presence("n", later) is AgentLiveness.SILENT

    measured = fleet.snapshot("n", now).clock_skew
    assert abs(measured - skew) <= (timedelta(seconds=2) if skew else skew)
    fleet.put_lease_body(renew(cluster, pool, skew - timedelta(seconds=3)), later)  # A slow request.
    assert (fleet.presence("n", later), fleet.clock_skew("n")) == (AgentLiveness.LIVE, measured)
    fleet.put_lease_body(lease, later + HOUR)  # From a cache that is behind.
    assert fleet.presence("n", later + HOUR) is AgentLiveness.SILENT


@pytest.mark.parametrize("skew", [-HOUR, HOUR])
def test_the_plugin_sees_a_leader_whose_clock_is_off(cluster, pool, skew):
    renew(cluster, pool, skew, keys.LEADER_LEASE)
    done = cluster.gpumend("status", "-n", pool.namespace)
    assert done.stdout and "No operator holds the Lease" not in done.stdout
